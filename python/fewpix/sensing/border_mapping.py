"""Mapping each tile's kernels to image pixels. A weight on padding is added to its source pixel."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fewpix.sensing.operator import SensingOperator, Size, Tiling, get_border_index


class BorderMapping(NamedTuple):
    """One tile's effective kernels.

    Attributes:
        rows: The image rows that the kernels cover.
        columns: The image columns that the kernels cover.
        kernel_set: An index that is equal for tiles that share one `kernels` array.
        kernels: float64 (M, rows, columns).
    """

    rows: slice
    columns: slice
    kernel_set: int
    kernels: np.ndarray


def map_borders(sensing: SensingOperator, size: Size) -> dict[Size, BorderMapping]:
    """Return the effective kernels in an image of `size`, by (tile row, tile column)."""
    axes = zip(size, sensing.kernels.shape[1:], strict=True)
    vertical, horizontal = (list(_map_axis(sensing.tiling, *lengths)) for lengths in axes)
    kernel_sets: dict[object, tuple[int, np.ndarray]] = {}
    mappings = {}
    for row, column in np.ndindex(len(vertical), len(horizontal)):
        (rows, left), (columns, right) = vertical[row], horizontal[column]
        index = get_border_index(row, len(vertical)), get_border_index(column, len(horizontal))
        if (key := (left.tobytes(), right.tobytes(), index)) not in kernel_sets:
            border = sensing.border_kernels
            kernels = sensing.kernels if border is None else border[index]
            mapped = np.empty((len(kernels), len(left), len(right)))
            for batch in sensing.list_kernel_batches():
                mapped[batch] = left @ kernels[batch].astype(np.float64) @ right.T
            kernel_sets[key] = len(kernel_sets), mapped
        mappings[row, column] = BorderMapping(rows, columns, *kernel_sets[key])
    return mappings


def get_tile_spans(tiling: Tiling, length: int, kernel_length: int) -> list[slice]:
    """Return the non-empty range of pixels that each tile covers along an axis of `length`."""
    return [span for span, _ in _map_axis(tiling, length, kernel_length)]


def _map_axis(
    tiling: Tiling, length: int, kernel_length: int
) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield each tile's span, and the (span, `kernel_length`) mask from weights to pixels."""
    windows = sliding_window_view(tiling.get_source_indices(length, kernel_length), kernel_length)
    for pixels in windows[:: tiling.stride]:
        inside = pixels[pixels < length] if (pixels < length).any() else np.zeros(1)
        span = slice(int(inside.min()), int(inside.max()) + 1)
        yield span, pixels == np.arange(span.start, span.stop)[:, None]
