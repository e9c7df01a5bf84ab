"""Tensor shapes that are symbolic in the frame size, and convolution geometry along one axis."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fewpix.core.errors import FewpixError


class Extent(NamedTuple):
    """The length of a spatial axis, as `scale * tile_count + offset`."""

    scale: int = 1
    offset: int = 0

    def get_length(self, tile_count: int) -> int:
        """Return the length for a frame that has `tile_count` tiles along this axis."""
        return self.scale * tile_count + self.offset


class Shape(NamedTuple):
    """The shape of a tensor, without the batch axis."""

    channels: int
    rows: Extent
    columns: Extent

    @property
    def positions_per_tile(self) -> int:
        """The number of feature-map positions for each tile of a large frame."""
        return self.rows.scale * self.columns.scale

    def get_size(self, tiles: tuple[int, ...]) -> tuple[int, int]:
        """Return (rows, columns) for a frame of `tiles`, (tile rows, tile columns)."""
        return self.rows.get_length(int(tiles[0])), self.columns.get_length(int(tiles[1]))


@dataclass(frozen=True)
class Window:
    """The geometry of a convolution along one axis, in polyphase form.

    Each output is a dot product of `taps` adjacent inputs, whether or not the convolution is
    transposed. The window advances by `step` inputs after every `phases` outputs, and each phase
    has separate weights.

    Attributes:
        kernel: The kernel length.
        stride: The downsampling factor, or the upsampling factor if `transposed`.
        before: The leading input padding, or the leading output cropping if `transposed`.
        after: The trailing input padding, or the trailing output cropping if `transposed`.
        transposed: Whether the convolution is transposed.
    """

    kernel: int
    stride: int = 1
    before: int = 0
    after: int = 0
    transposed: bool = False

    @property
    def phases(self) -> int:
        """The number of outputs for each window position."""
        return self.stride if self.transposed else 1

    @property
    def step(self) -> int:
        """The distance between window positions, in inputs."""
        return 1 if self.transposed else self.stride

    @property
    def taps(self) -> int:
        """The number of inputs in a window."""
        return -(-self.kernel // self.phases)

    def get_phase(self, output: int) -> int:
        """Return the phase of the output at index `output`."""
        return (output + self.before) % self.phases

    def get_first_input(self, output: int) -> int:
        """Return the input index of the first tap of `output`; it is negative in the padding."""
        if self.transposed:
            return (output + self.before) // self.stride - self.taps + 1
        return output * self.stride - self.before

    def get_last_input(self, output: int) -> int:
        """Return the input index of the last tap of `output`."""
        return self.get_first_input(output) + self.taps - 1

    def get_kernel_indices(self) -> np.ndarray:
        """Return each tap's kernel index, as (phases, taps). From `kernel` up, it has no weight."""
        taps = np.arange(self.taps)
        if self.transposed:
            return np.arange(self.stride)[:, None] + taps[::-1] * self.stride
        return taps[None]

    def check_step(self, node_name: str, source: Extent) -> None:
        """Raise FewpixError unless every tile of an input of extent `source` has the same phase."""
        if source.scale % self.step:
            raise FewpixError(
                f"{node_name}: stride {self.step} does not divide the {source.scale} input "
                "positions per tile"
            )

    def get_output_extent(self, source: Extent) -> Extent:
        """Return the extent of the output for an input of extent `source`."""
        padding = self.before + self.after
        if self.transposed:
            offset = (source.offset - 1) * self.stride + self.kernel - padding
            return Extent(source.scale * self.stride, offset)
        offset = (source.offset + padding - self.kernel) // self.stride + 1
        return Extent(source.scale // self.stride, offset)
