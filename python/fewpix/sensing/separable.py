"""A separable block transform and its adjoint, in time proportional to the number of pixels."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fewpix.sensing.operator import Size, Tiling


class SeparableTransform(NamedTuple):
    """The operator whose kernel `n * u + v` is the outer product of the functions `u` and `v`.

    Attributes:
        functions: The one-dimensional functions, (n, length). Their type sets the precision, and
            `length` is a multiple of the stride.
        tiling: The positions of the tiles, which must not overlap a zero border.

    >>> haar = SeparableTransform(np.array([[1.0, 1.0], [1.0, -1.0]]), Tiling(stride=2))
    >>> haar.forward(np.eye(2)).tolist()
    [[[2.0, 0.0, 0.0, 2.0]]]
    """

    functions: np.ndarray
    tiling: Tiling

    def forward(self, image: np.ndarray) -> np.ndarray:
        """Return the coefficients, (tile rows, tile columns, n * n), of a (height, width) image."""
        plane, side = image.astype(self.functions.dtype, copy=False), len(self.functions)
        plane = self.analyse_axis(self.analyse_axis(plane.T).T)
        tiles = plane.reshape(len(plane) // side, side, -1, side).swapaxes(1, 2)
        return tiles.reshape(*tiles.shape[:2], -1)

    def adjoint(self, y: np.ndarray, size: Size) -> np.ndarray:
        """Return the back-projection of `y` to an image of `size`: the transpose of `forward`."""
        side = len(self.functions)
        plane = y.reshape(*y.shape[:2], side, side).transpose(1, 3, 0, 2).reshape(-1, len(y) * side)
        return self._synthesise_axis(self._synthesise_axis(plane, size[1]).T, size[0])

    def analyse_axis(self, values: np.ndarray) -> np.ndarray:
        """Transform axis 0 of `values`, (pixels, m), into (tiles * n, m)."""
        length = self.functions.shape[1]
        padded = values[self.tiling.get_source_indices(len(values), length)]
        windows = sliding_window_view(padded, length, 0)[:: self.tiling.stride]
        return (self.functions @ windows.swapaxes(1, 2)).reshape(-1, values.shape[1])

    def _synthesise_axis(self, values: np.ndarray, pixel_count: int) -> np.ndarray:
        """Apply the transpose of `analyse_axis`, and return (`pixel_count`, m)."""
        (side, length), stride, width = self.functions.shape, self.tiling.stride, values.shape[1]
        tiles = np.ascontiguousarray(values, self.functions.dtype).reshape(-1, side, width)
        sources = self.tiling.get_source_indices(pixel_count, length)
        blocks = np.zeros((len(sources) // stride, stride, width), tiles.dtype)
        for offset, taps in enumerate(np.split(self.functions.T, length // stride)):
            blocks[offset : offset + len(tiles)] += taps @ tiles
        padded, start = blocks.reshape(-1, width), self.tiling.origin
        pixels = padded[start : start + pixel_count]
        for row in (*range(start), *range(start + pixel_count, len(padded))):
            pixels[sources[row]] += padded[row]
        return pixels
