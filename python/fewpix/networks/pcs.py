"""The network of Xie et al., "Perceptual Compressive Sensing", as its authors defined it."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from fewpix.core.errors import FewpixError
from fewpix.networks.closed_form import compute_synthesis_kernels
from fewpix.networks.encoder import TrainableEncoder
from fewpix.sensing.operator import SensingOperator, Tiling

STRIDE, KERNEL_SIDE = 16, 32
# The scene is zero-padded by a whole stride, so each axis has one extra tile.
TILING = Tiling(STRIDE, origin=STRIDE, border="zero", extra_tiles=1)


class PcsDecoder(nn.Module):
    """One transposed convolution and one residual block, without biases."""

    def __init__(self, kernel_count: int) -> None:
        super().__init__()
        self.deconv = _OverlapAddDeconv(
            kernel_count, 1, KERNEL_SIDE, STRIDE, padding=STRIDE, bias=False
        )
        self.block = nn.Sequential(
            _SingleInputConv(1, 64, 11, padding=5, bias=False),
            nn.ReLU(inplace=True),
            nn.Conv2d(64, 32, 1, bias=False),
            nn.ReLU(inplace=True),
            _SingleOutputConv(32, 1, 7, padding=3, bias=False),
        )

    def forward(self, y: Tensor) -> Tensor:
        """Return images (batch, 1, height, width) for `y`, (batch, M, tile rows, tile columns)."""
        with torch.autocast(y.device.type, enabled=False):
            initial = self.deconv(y)
        return torch.add(initial, self.block(initial))


@torch.no_grad()
def build_network(
    kernel_count: int, initial: SensingOperator | None
) -> tuple[TrainableEncoder, PcsDecoder]:
    """Return an encoder and a decoder, with random weights if `initial` is None.

    Otherwise they start as the kernels of `initial` and their linear MMSE decoder, and the output
    of the residual block is close to zero.
    """
    decoder, shape = PcsDecoder(kernel_count), (KERNEL_SIDE, KERNEL_SIDE)
    if initial is None:
        return TrainableEncoder(torch.randn(kernel_count, *shape) / KERNEL_SIDE, TILING), decoder
    if initial.kernels.shape[1:] != shape:
        raise FewpixError(f"the pcs network needs a parent with {shape[0]}x{shape[1]} kernels")
    encoder = TrainableEncoder(torch.tensor(initial.kernels), TILING)
    decoder.deconv.weight.copy_(compute_synthesis_kernels(encoder.get_kernels())[:, None])
    first_weight, _, last_weight = decoder.block.parameters()
    first_weight.sub_(first_weight.mean((2, 3), keepdim=True))
    last_weight.mul_(0.01)
    return encoder, decoder


# Convolution libraries vectorise over channels, so they are slow on a layer with one input or one
# output channel. In training mode, the following layers compute the same result 3 times faster.


class _OverlapAddDeconv(nn.ConvTranspose2d):
    """Computes a transposed convolution as a matrix product followed by an overlap-add."""

    def forward(self, input: Tensor, output_size: list[int] | None = None) -> Tensor:
        if not self.training:
            return super().forward(input)
        size = tuple((tile_count - 1) * STRIDE for tile_count in input.shape[2:])
        patches = self.weight.flatten(1).T @ input.flatten(2)
        return functional.fold(patches, size, KERNEL_SIDE, padding=STRIDE, stride=STRIDE)


class _SingleInputConv(nn.Conv2d):
    """Treats the horizontal shifts of the input as channels."""

    def forward(self, input: Tensor) -> Tensor:
        if not self.training:
            return super().forward(input)
        side_length = self.kernel_size[0]
        padded = functional.pad(input[:, 0], (side_length // 2, side_length // 2))
        shifts = padded.unfold(2, side_length, 1).contiguous().permute(0, 3, 1, 2)
        return functional.conv2d(shifts, self.weight.transpose(1, 3), padding=(side_length // 2, 0))


class _SingleOutputConv(nn.Conv2d):
    """Computes one channel per kernel column, then shifts and adds the channels."""

    def forward(self, input: Tensor) -> Tensor:
        if not self.training:
            return super().forward(input)
        side_length, width = self.kernel_size[0], input.shape[3]
        columns = functional.conv2d(
            input, self.weight.transpose(0, 3), padding=(side_length // 2, 0)
        )
        padded = functional.pad(columns.float().contiguous(), (side_length // 2, side_length // 2))
        shifted = [part.narrow(3, shift, width) for shift, part in enumerate(padded.split(1, 1))]
        return sum(shifted[1:], shifted[0])
