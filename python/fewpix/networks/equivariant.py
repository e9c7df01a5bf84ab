"""Convolutions that are equivariant under the dihedral group D4: reflections and 90° rotations.

Channels come in groups of eight, one per group element, and an eighth of the weights determines
the rest. Each patch then trains all eight orientations, so training needs several times fewer
patches. The layer is exported as an ordinary convolution, so no other package depends on this.
"""

import math

import torch
from torch import Tensor, nn

from fewpix.networks.reparameterised import Reparameterised

D4_ORDER = 8
# The first four elements of D4 are the subgroup that does not transpose the image.
FLIP_ORDER = 4


class EquivariantConv(Reparameterised):
    """A convolution whose weights are shared among the elements of D4, or of its flip subgroup.

    Args:
        in_channels: A multiple of 8, or a square number with `from_pixels`.
        out_channels: A multiple of 8, or a square number with `to_pixels`.
        side_length: The kernel's side length.
        padding: The zero padding on each side.
        gain: A factor on the random initial weights.
        order: `D4_ORDER`, or `FLIP_ORDER`, which trains twice as many weights.
        from_pixels: The input channels are the pixels of a space-to-depth block, in raster order.
        to_pixels: The same, for the output channels.
        has_bias: Whether the layer adds a bias. Only such a layer converts to and from a `Conv2d`.
    """

    # For each weight of the full convolution, the index of the parameter that it shares.
    index: Tensor

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        side_length: int,
        *,
        padding: int = 0,
        gain: float = 1,
        order: int = D4_ORDER,
        from_pixels: bool = False,
        to_pixels: bool = False,
        has_bias: bool = True,
    ) -> None:
        super().__init__()
        self.shape, self.padding = (out_channels, side_length, side_length, in_channels), padding
        positions = torch.arange(math.prod(self.shape)).view(
            -1, in_channels, side_length, side_length
        )
        free_positions = positions[:, ::order] if to_pixels else positions[::order]
        parameter_indices = torch.full([positions.numel()], -1)
        parameter_indices[free_positions.flatten()] = torch.arange(free_positions.numel())
        # Exactly one group element maps each weight to a free one.
        outputs = _list_permutations(out_channels, to_pixels)
        inputs = _list_permutations(in_channels, from_pixels)
        orbit = [_apply_d4(positions[outputs[g]][:, inputs[g]], g) for g in range(order)]
        index = parameter_indices[torch.stack(orbit)].amax(0)
        self.register_buffer("index", index.permute(0, 2, 3, 1).flatten(), persistent=False)

        weight = (
            (2 * torch.rand(free_positions.shape) - 1) * gain / (side_length * in_channels**0.5)
        )
        if from_pixels:  # Zero-mean filters reject the DC level, which far exceeds the detail.
            weight -= weight.mean((1, 2, 3), keepdim=True)
        self.weight = nn.Parameter(weight)
        self.has_bias = has_bias
        if has_bias:
            self.bias = nn.Parameter(torch.zeros(1 if to_pixels else out_channels // order))

    def forward(self, features: Tensor) -> Tensor:
        """Convolve `features`, (batch, in_channels, height, width)."""
        bias = self._expand_bias() if self.has_bias else None
        return nn.functional.conv2d(features, self.expand_weight(), bias, padding=self.padding)

    def to_conv(self) -> nn.Module:
        """Return the `Conv2d` in which each shared weight is repeated."""
        conv = nn.Conv2d(self.shape[-1], self.shape[0], self.shape[1], padding=self.padding)
        conv.load_state_dict({"weight": self.expand_weight(), "bias": self._expand_bias()})
        return conv

    @torch.no_grad()
    def load_from_conv(self, conv: nn.Module) -> None:
        """Set each parameter to the mean of the weights of `conv` that share it."""
        self.load_weight(conv.get_parameter("weight"))
        self.bias.copy_(conv.get_parameter("bias").view(len(self.bias), -1).mean(1))

    @torch.no_grad()
    def load_weight(self, weight: Tensor) -> None:
        """Invert `expand_weight`, averaging the weights that share a parameter."""
        weight = weight.to(self.weight.device).permute(0, 2, 3, 1).flatten()
        sums = weight.new_zeros(self.weight.numel()).index_add_(0, self.index, weight)
        self.weight.copy_(sums.view(self.weight.shape) * (len(sums) / len(weight)))

    def expand_weight(self) -> Tensor:
        """Return the weights of the full convolution, (out, in, height, width)."""
        weight = self.weight.flatten().index_select(0, self.index).view(self.shape)
        return weight.permute(0, 3, 1, 2)

    def _expand_bias(self) -> Tensor:
        return self.bias.repeat_interleave(self.shape[0] // len(self.bias))


def _apply_d4(square: Tensor, element: int) -> Tensor:
    """Apply `element`, whose bits 0, 1 and 2 flip the columns, flip the rows and transpose."""
    square = square.flip([axis for axis in (-1, -2) if element & -axis])
    return square.mT if element & 4 else square


def _list_permutations(channel_count: int, are_pixels: bool) -> list[Tensor]:
    """Return for each element of D4 the source channel of each channel of the transformed image."""
    elements, channels = range(D4_ORDER), torch.arange(channel_count)
    if are_pixels:
        block = channels.view(math.isqrt(channel_count), -1)
        return [_apply_d4(block, element).flatten() for element in elements]
    # An element is identified by its action on a 2x2 square, which gives the group's Cayley table.
    squares = [_apply_d4(torch.arange(4).view(2, 2), element) for element in elements]
    keys = [square.tolist() for square in squares]
    table = [[keys.index(_apply_d4(s, g).tolist()) for s in squares] for g in elements]
    return [channels.view(-1, D4_ORDER)[:, row].flatten() for row in torch.tensor(table).argsort()]
