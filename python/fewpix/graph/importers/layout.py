"""The arrangements in which an ONNX tensor can hold a feature map."""

from dataclasses import dataclass

import numpy as np

from fewpix.sensing.operator import Size

_CANONICAL_AXES = "NCHW"


@dataclass(frozen=True)
class Layout:
    """The correspondence between an ONNX tensor and *planes*, (channels, rows, columns).

    Attributes:
        axes: The tensor's axes, of N (batch), C, H and W. An omitted axis has length 1.
        tiles: None if the batch is one frame. Otherwise the batch has one block for each tile, in
            raster order, and this is (tile rows, tile columns).

    Examples:
        >>> Layout("NC", tiles=(2, 3)).to_planes(np.zeros((6, 10))).shape
        (10, 2, 3)
    """

    axes: str = _CANONICAL_AXES
    tiles: Size | None = None

    def to_planes(self, tensor: np.ndarray) -> np.ndarray:
        """Return `tensor` as (channels, rows, columns), with its blocks side by side."""
        axes = self._complete_axes
        tensor = tensor.reshape(tensor.shape + (1,) * (len(axes) - tensor.ndim))
        tensor = tensor.transpose([axes.index(axis) for axis in _CANONICAL_AXES])
        (rows, columns), (_, channels, height, width) = self.tiles or (1, 1), tensor.shape
        blocks = tensor.reshape(rows, columns, channels, height, width)
        return blocks.transpose(2, 0, 3, 1, 4).reshape(channels, rows * height, columns * width)

    def from_planes(self, planes: np.ndarray) -> np.ndarray:
        """Invert `to_planes`."""
        (rows, columns), (channels, height, width) = self.tiles or (1, 1), planes.shape
        blocks = planes.reshape(channels, rows, height // rows, columns, width // columns)
        tensor = blocks.transpose(1, 3, 0, 2, 4).reshape(-1, channels, *blocks.shape[2::2])
        tensor = tensor.transpose([_CANONICAL_AXES.index(axis) for axis in self._complete_axes])
        return tensor.reshape(tensor.shape[: len(self.axes)])

    @property
    def _complete_axes(self) -> str:
        return self.axes + "".join(axis for axis in _CANONICAL_AXES if axis not in self.axes)
