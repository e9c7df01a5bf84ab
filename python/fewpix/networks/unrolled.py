"""The unrolled decoder of `fast`, `best` and `dmd`: refinement alternating with data consistency.

Images are in space-to-depth layout until the last layer, with 4x4 pixels as 16 channels. The data
consistency step lets the kernels exchange some low frequencies for a part of the high ones.

The attribute names of the layers (`expand`, `sense`, `back`, `stages`, `enter`, `blocks`, `leave`)
are stored data. They become node names in model files, which the recipe keys `parent` and
`layer_rates` match, so they must not be renamed.
"""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional

from fewpix.networks.encoder import LappedEncoder, mirror_border
from fewpix.networks.reparameterised import Reparameterised

SHUFFLE_FACTOR = 4
IMAGE_CHANNELS = SHUFFLE_FACTOR**2
# Factors on the initial weights of a residual block's second convolution, and of a stage's tail.
BLOCK_GAIN, TAIL_GAIN = 0.3, 0.01


class UnrolledDecoder(nn.Module):
    """Maps measurements to an initial reconstruction plus a data-consistent correction.

    Data consistency uses only the `sensed` highest-frequency kernels, since the network learns to
    avoid the others. It pads with zeros, as a correction is too small for reflection to matter.

    Attributes:
        expand: The synthesis layer, from measurements to the initial reconstruction.
        sense: The negated measurements of a correction.
        back: The back-projection of those measurements.
        stages: The refinement stages.
    """

    signs: Tensor

    def __init__(self, encoder: LappedEncoder, sensed: int, stages: Iterable[Stage]) -> None:
        super().__init__()
        self.register_buffer("signs", encoder.signs.clone(), persistent=False)
        self.expand = TiedConv(encoder, len(encoder.weight), transposed=True, mirrored=True)
        self.sense = TiedConv(encoder, sensed, transposed=False)
        self.back = TiedConv(encoder, sensed, transposed=True)
        self.stages = nn.ModuleList(stages)

    def forward(self, y: Tensor) -> Tensor:
        """Return images (batch, 1, height, width) for `y`, (batch, M, tile rows, tile columns)."""
        first_stage, *later_stages = self.stages.children()
        # Bfloat16 is precise enough for a correction, but loses the fine detail of a whole image.
        with torch.autocast(y.device.type, enabled=False):
            initial = self.expand(mirror_border(y, self.signs))
            features = first_stage.get_submodule("enter")(initial)
        sense, back_project = _bind_weights(self.sense), _bind_weights(self.back)
        features, correction = first_stage(features)
        for stage in later_stages:
            update = stage.get_submodule("enter")(back_project(sense(correction)))
            features, correction = stage(features + update)
        # With the additions in this order, only one tensor needs a FIFO during data consistency.
        image = initial + correction + back_project(sense(correction))
        return functional.pixel_shuffle(image, SHUFFLE_FACTOR)


class Stage(nn.Module):
    """One refinement stage.

    Attributes:
        enter: The head, from an image to features. `UnrolledDecoder` applies it.
        blocks: The branches of the residual blocks.
        leave: The tail, from features to a correction of the image.
    """

    def __init__(self, head: nn.Module, blocks: Iterable[nn.Module], tail: nn.Module) -> None:
        super().__init__()
        self.enter, self.blocks, self.leave = head, nn.ModuleList(blocks), tail

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return the refined features, and the correction that the tail computes from them."""
        for block in self.blocks:
            residual = block(features)
            features = (features.to(residual.dtype) if self.training else features) + residual
        return features, self.leave(features)


def build_block(build_conv: Callable[..., nn.Module], channels: int, hidden: int) -> nn.Module:
    """Return two 2x2 convolutions, whose `hidden` features lie on a grid offset by half a position.

    For the same number of multiplications, they have more ReLUs than 3x3 ones and a higher PSNR.
    """
    expansion = build_conv(channels, hidden, 2, padding=1)
    projection = build_conv(hidden, channels, 2, gain=BLOCK_GAIN)
    return nn.Sequential(expansion, nn.ReLU(inplace=True), projection)


class TiedConv(Reparameterised):
    """A convolution in space-to-depth layout whose weights are tied to the encoder's kernels.

    Its parameters are an offset from the tied weights, and are initially zero.

    Args:
        encoder: The source of the kernels, which may change during training.
        kernel_count: The number of kernels to use, counted from the last.
        transposed: Synthesise an image from measurements, instead of computing negated ones.
        mirrored: The input includes the border that `mirror_border` adds.
    """

    def __init__(
        self, encoder: LappedEncoder, kernel_count: int, transposed: bool, mirrored: bool = False
    ) -> None:
        super().__init__()
        # The tuple keeps PyTorch from registering the encoder as a submodule.
        self.encoder, self.transposed, self.mirrored = (encoder,), transposed, mirrored
        self.stride = stride = encoder.tiling.stride // SHUFFLE_FACTOR
        # The padding is the kernels' overhang, plus any mirrored tile.
        self.padding = stride // 2 + mirrored * stride
        self.weight = nn.Parameter(torch.zeros(kernel_count, IMAGE_CHANNELS, *[2 * stride] * 2))

    def forward(self, tensor: Tensor) -> Tensor:
        """Convolve `tensor`, an image or, if `transposed`, measurements."""
        return _bind_weights(self)(tensor)

    @torch.no_grad()
    def to_conv(self) -> nn.Module:
        """Return a `Conv2d` or a `ConvTranspose2d` with the current weights."""
        conv_class = nn.ConvTranspose2d if self.transposed else nn.Conv2d
        inputs, outputs = self.weight.shape[:2][:: 1 if self.transposed else -1]
        conv = conv_class(inputs, outputs, 2 * self.stride, self.stride, self.padding, bias=False)
        conv.weight.copy_(self.weight + self.compute_tied_weight())
        return conv

    @torch.no_grad()
    def load_from_conv(self, conv: nn.Module) -> None:
        """Set the offset so that this layer equals `conv`."""
        self.weight.copy_(conv.get_parameter("weight") - self.compute_tied_weight())

    @torch.no_grad()
    def load_kernels(self, kernels: Tensor) -> None:
        """Set the offset so that `kernels`, (M, height, width), replace those of the encoder."""
        self.weight.copy_(self._pack_kernels(kernels) - self.compute_tied_weight())

    def compute_tied_weight(self) -> Tensor:
        """Return the part of the weight that the encoder's kernels determine."""
        kernels = self.encoder[0].get_kernels()[-len(self.weight) :].to(self.weight.device)
        norms = kernels.norm(dim=(1, 2), keepdim=True)
        return self._pack_kernels(kernels / norms ** (2 if self.mirrored else 1))

    def _pack_kernels(self, kernels: Tensor) -> Tensor:
        """Apply space-to-depth. Missing kernels are zero, so one design runs lower ratios too."""
        weight = functional.pixel_unshuffle(kernels[-len(self.weight) :, None], SHUFFLE_FACTOR)
        weight = functional.pad(weight, [0] * 7 + [len(self.weight) - len(weight)])
        return weight if self.transposed else -weight


def _bind_weights(layer: nn.Module) -> Callable[[Tensor], Tensor]:
    """Return `layer` as a function, computing any tied weights once for several calls."""
    if not isinstance(layer, TiedConv):
        return layer
    convolve = functional.conv_transpose2d if layer.transposed else functional.conv2d
    weight = layer.weight + layer.compute_tied_weight()
    return lambda tensor: convolve(tensor, weight, None, layer.stride, layer.padding)
