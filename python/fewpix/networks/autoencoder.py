"""AE-FD and AE-FDR, of Wu et al., "Compressed Sensing via a Deep Convolutional Auto-encoder"."""

from itertools import pairwise, product

import torch
from torch import Tensor, nn

from fewpix.networks.closed_form import compute_measurement_rms, compute_synthesis_kernels
from fewpix.networks.encoder import SensingModule
from fewpix.networks.factorise import (
    ORIGIN,
    STRIDE,
    collapse_stack,
    factorise_bank,
    reflect_borders,
)
from fewpix.sensing.operator import SensingOperator, Tiling, round_to_slm_levels

# The channel counts of the hidden layers, from pixels to measurements.
WIDTHS = (64, 128, 256)
BLOCK_COUNT = 4
# The initial bias of a refiner block's output, so that its ReLU passes corrections of either sign.
BLOCK_BIAS = 0.25
# A factorised decoder keeps only the channels whose singular value exceeds this.
MIN_SINGULAR_VALUE = 0.01


class LayeredEncoder(SensingModule):
    """Four linear convolutions. They have no bias, since an optical measurement has none."""

    # The border kernels end at the edge of the tile grid; reflection only fills a partial tile.
    tiling = Tiling(STRIDE, ORIGIN, "reflect")

    def __init__(self, kernel_count: int) -> None:
        super().__init__()
        self.stack = nn.ParameterList(
            nn.init.kaiming_normal_(torch.empty(outputs, inputs, 4, 4), nonlinearity="linear")
            for inputs, outputs in pairwise((1, *WIDTHS, kernel_count))
        )

    def get_kernels(self) -> Tensor:
        """Return the kernels (M, 46, 46) that equal the four layers on an interior tile."""
        return collapse_stack(list(self.stack))

    def forward(self, scenes: Tensor) -> Tensor:
        """Return the measurements of `scenes`, after padding them to whole tiles."""
        padding = Tiling(STRIDE, border="reflect")
        for axis in (2, 3):
            sources = padding.get_source_indices(scenes.shape[axis], STRIDE)
            scenes = scenes.index_select(axis, torch.as_tensor(sources, device=scenes.device))
        for weight in self.stack:
            scenes = nn.functional.conv2d(scenes, weight, stride=2, padding=1)
        return scenes

    @torch.no_grad()
    def to_operator(self) -> SensingOperator:
        """Return the operator with all 4x4 border cases, rounded to the levels of an 8-bit SLM."""
        kernels = [collapse_stack(list(self.stack), *case) for case in product(range(4), repeat=2)]
        rounded = round_to_slm_levels(torch.stack(kernels).unflatten(0, (4, 4)).cpu().numpy())
        return SensingOperator(rounded[0, 0], self.tiling, rounded)


class Refiner(nn.Module):
    """13 densely connected convolutions: each block reads the image and every earlier block."""

    def __init__(self) -> None:
        super().__init__()
        blocks = [nn.Sequential() for _ in range(BLOCK_COUNT)]
        for block_inputs, block in enumerate(blocks, 1):
            for inputs, outputs in pairwise((block_inputs, 64, 32, 1)):
                block.extend([nn.Conv2d(inputs, outputs, 3, padding=1), nn.ReLU(inplace=True)])
        self.blocks = nn.ModuleList(blocks)
        self.merge = nn.Conv2d(BLOCK_COUNT + 1, 1, 3, padding=1)

    def forward(self, image: Tensor) -> Tensor:
        """Return the refined `image`, (batch, 1, height, width)."""
        for block in self.blocks:
            image = torch.cat([image, block(image)], 1)
        with torch.autocast(image.device.type, enabled=False):
            refined: Tensor = self.merge(image.float())
        return refined

    def initialise_as_identity(self) -> None:
        """Set the weights so that the output is the input plus a small term from each block."""
        for block in self.blocks:
            first_weight, *_, last_weight, last_bias = block.parameters()
            first_weight.sub_(first_weight.mean((2, 3), keepdim=True))
            last_weight.mul_(0.01)
            last_bias.fill_(BLOCK_BIAS)
        self.merge.weight.zero_()
        self.merge.weight[0, :, 1, 1] = torch.tensor([1, *[1 / BLOCK_COUNT] * BLOCK_COUNT])
        self.merge.get_parameter("bias").fill_(-BLOCK_BIAS)


class AeDecoder(nn.Module):
    """The four transposed convolutions of AE-FD, followed for AE-FDR by the refiner."""

    def __init__(self, kernel_count: int, has_refiner: bool) -> None:
        super().__init__()
        self.deconvs = nn.ModuleList(
            nn.ConvTranspose2d(inputs, outputs, 4, stride=2, padding=1)
            for inputs, outputs in pairwise((kernel_count, *WIDTHS[::-1], 1))
        )
        self.norms = nn.ModuleList(nn.BatchNorm2d(width) for width in WIDTHS[::-1])
        self.refiner = Refiner() if has_refiner else nn.Identity()
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
                nn.init.kaiming_normal_(layer.weight)
                layer.get_parameter("bias").data.zero_()

    def forward(self, features: Tensor) -> Tensor:
        """Return images (batch, 1, height, width) for measurements (batch, M, rows, columns)."""
        for deconv, norm in zip(self.deconvs, self.norms, strict=False):
            features = norm(deconv(features)).relu_()
        image: Tensor = self.refiner(self.deconvs[-1](features))
        return image


@torch.no_grad()
def build_network(
    kernel_count: int, initial: SensingOperator | None, has_refiner: bool
) -> tuple[LayeredEncoder, AeDecoder]:
    """Return AE-FD or, with `has_refiner`, AE-FDR. The weights are random if `initial` is None.

    Otherwise the layers start as a factorisation of its kernels and of their linear MMSE decoder.
    """
    encoder, decoder = LayeredEncoder(kernel_count), AeDecoder(kernel_count, has_refiner)
    if initial is None:
        return encoder, decoder
    kernels, border = torch.tensor(initial.kernels), initial.border_kernels
    border_kernels = reflect_borders(kernels) if border is None else torch.tensor(border)
    stack, _ = factorise_bank(border_kernels, torch.ones(kernel_count), WIDTHS, threshold=1e-4)
    # Channels that the kernels do not need keep their random weights, and are not read yet.
    for parameter, weight in zip(encoder.stack, stack, strict=True):
        parameter[: len(weight)] = 0
        parameter[: len(weight), : weight.shape[1]] = weight
    padding = [STRIDE - side_length // 2 for side_length in kernels.shape[1:]] * 2
    _initialise_decoder(decoder, nn.functional.pad(kernels, padding))
    if isinstance(decoder.refiner, Refiner):
        decoder.refiner.initialise_as_identity()
    return encoder, decoder


def _initialise_decoder(decoder: AeDecoder, kernels: Tensor) -> None:
    """Set the transposed convolutions to the linear MMSE decoder of `kernels`, (M, 32, 32).

    Each linear channel passes through the ReLU as two channels, since relu(x) - relu(-x) = x.
    """
    synthesis = reflect_borders(compute_synthesis_kernels(kernels, margin=1))
    input_rms, widths = compute_measurement_rms(kernels), [width // 2 for width in WIDTHS]
    stack, singular_values = factorise_bank(synthesis, input_rms, widths, MIN_SINGULAR_VALUE)
    # Splitting each singular value evenly between weights and activations limits both ranges.
    gains = [torch.ones(1), *(0.5 / s.sqrt() for s in singular_values), torch.ones(len(kernels))]
    layer_rms = [*(0.5 * s.sqrt() for s in singular_values), input_rms.float()]
    for level, (deconv, weight) in enumerate(zip(decoder.deconvs[::-1], stack, strict=True)):
        weight = weight * (gains[level] / gains[level + 1][:, None])[..., None, None]
        parameter, rms = deconv.get_parameter("weight"), layer_rms[level]
        if level > 0:
            weight = torch.cat([weight, -weight], 1)
        if level < len(WIDTHS):
            weight, rms = torch.cat([weight, -weight]), rms.repeat(2)
        # Unused channels start as small random features, scaled so that no input dominates them.
        parameter.normal_(0, 0.1 / len(parameter) ** 0.5)
        parameter[: len(rms)] /= rms.clamp(min=0.2)[:, None, None, None] / 0.5
        parameter[:, : weight.shape[1]] = 0
        parameter[: len(weight), : weight.shape[1]] = weight
