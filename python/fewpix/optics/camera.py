"""Binning a camera's pixels into the detector's cells, and masking hot pixels."""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from fewpix.core.errors import FewpixError
from fewpix.sensing.operator import Size

# The (top, left, height, width) of the cell grid in a camera frame, in camera pixels.
Region = tuple[float, float, float, float]
# Frames may be memory-mapped, so temporary arrays are limited to chunks of this many values.
_CHUNK_SIZE = 2**22


class CellGrid:
    """The detector's cells on a stack of camera frames.

    Args:
        frames: (exposures, samples, height, width, channels).
        cells: The number of cell rows and columns.
        region: The part of a frame that the cells cover, or None for all of it.

    Attributes:
        hot_mask: (height, width), true for the hot pixels, which are excluded from every cell.
        channel_count: The number of channels.
    """

    def __init__(self, frames: np.ndarray, cells: Size, region: Region | None) -> None:
        self._frames, self.channel_count = frames, frames.shape[-1]
        self._chunks = np.array_split(frames, min(frames.size // _CHUNK_SIZE + 1, len(frames)))
        self._vertical, self._horizontal = _compute_weights(frames.shape[2:4], cells, region)
        self._region_mask = np.outer(self._vertical.any(0), self._horizontal.any(0))
        self._maximum = frames.max((0, 1)).astype(float)
        hot = _find_hot_pixels(frames.min((0, 1)).astype(float), self._maximum)
        # A cell that has only hot pixels cannot be interpolated, so they are not masked.
        hot &= self._vertical.T @ (self._sum_cells(~hot) == 0) @ self._horizontal == 0
        self.hot_mask = hot & self._region_mask

    def bin_channel(self, channel: int, samples: slice = slice(None)) -> np.ndarray:
        """Return (exposures, cell rows, cell columns): each cell's sum, averaged over `samples`.

        A hot pixel is replaced by the mean of the other pixels of its cell.
        """
        valid = ~self.hot_mask
        gain = self._sum_cells(np.ones(valid.shape)) / self._sum_cells(valid)
        means = (chunk[:, samples, ..., channel].mean(1, float) for chunk in self._chunks)
        return np.concatenate([self._sum_cells(mean * valid) for mean in means]) * gain

    def sample_brightest(self, channel: int) -> np.ndarray:
        """Return (exposures, samples, cell rows, cell columns) of each cell's brightest pixel."""
        stack = self._frames[..., channel]
        # The mean breaks ties between pixels whose maxima are equal because they are clipped.
        score = self._maximum[..., channel] + 1e-3 * stack.mean((0, 1), float)
        score[self.hot_mask] = -np.inf
        pixels = np.empty((2, len(self._vertical), len(self._horizontal)), int)
        for row, column in np.ndindex(pixels.shape[1:]):
            rows, columns = map(np.flatnonzero, (self._vertical[row], self._horizontal[column]))
            top, left = divmod(score[np.ix_(rows, columns)].argmax(), len(columns))
            pixels[:, row, column] = rows[top], columns[left]
        return stack[:, :, pixels[0], pixels[1]].astype(float)

    def compute_extrema(self) -> np.ndarray:
        """Return (exposures, 2): the minimum and maximum over the unmasked pixels of the cells."""
        pixels = (chunk[:, :, self._region_mask & ~self.hot_mask] for chunk in self._chunks)
        extrema = [np.stack([x.min((1, 2, 3)), x.max((1, 2, 3))], 1) for x in pixels]
        return np.concatenate(extrema, dtype=float)

    def find_clipped_cells(self, limit: float) -> np.ndarray:
        """Return (exposures, cell rows, cell columns): whether any magnitude reaches `limit`."""
        masks = (((x >= limit) | (x <= -limit)).any((1, 4)) for x in self._chunks)
        return np.concatenate([self._sum_cells(mask & ~self.hot_mask) > 0 for mask in masks])

    def _sum_cells(self, image: np.ndarray) -> np.ndarray:
        return np.asarray(self._vertical @ image @ self._horizontal.T)


def _find_hot_pixels(minimum: np.ndarray, maximum: np.ndarray) -> np.ndarray:
    """Return a (height, width) mask, from the (height, width, channels) extrema over time.

    A hot pixel stays far above its neighbours' dark level, and responds to the patterns no more
    than they do. A point source fails one of the two conditions.
    """
    footprint = np.ones((3, 3, 1), bool)
    footprint[1, 1] = False
    # The reference is the third highest neighbour, to detect clusters of up to three pixels.
    excess = minimum - ndimage.rank_filter(minimum, -3, footprint=footprint, mode="mirror")
    amplitude = maximum - minimum
    adjacent_amplitude = ndimage.maximum_filter(amplitude, footprint=footprint, mode="mirror")
    threshold = max(10 * np.median(np.abs(excess)), 0.02 * (maximum.max() - minimum.min()))
    hot = (excess > threshold) & (excess > amplitude / 10) & (amplitude <= 2 * adjacent_amplitude)
    hot &= minimum > 0  # In subtracted frames, a black pixel has the highest minimum.
    # Resolved scenes have many such pixels if no pattern is dark there; sensor defects are rare.
    return np.asarray(hot.any(2) & (hot.any(2).sum() <= max(4, 0.02 * hot[..., 0].size)))


def _compute_weights(
    shape: tuple[int, ...], cells: Size, region: Region | None
) -> Iterator[np.ndarray]:
    """Yield, for each axis of a frame of `shape`, the (cells, pixels) fractions of overlap."""
    if region is None and (shape[0] % cells[0] or shape[1] % cells[1]):
        raise FewpixError(
            f"frames of {shape[0]}x{shape[1]} do not divide into the detector's {cells[0]}x"
            f"{cells[1]} cells; give the part of a frame that the cells cover as `region=`"
        )
    box = region or (0, 0, *shape)
    for pixel_count, cell_count, start, length in zip(shape, cells, box[:2], box[2:], strict=True):
        if not (start >= 0 and cell_count <= length <= pixel_count - start):
            raise FewpixError(
                f"the region {box} must lie in the frame of {shape[0]}x{shape[1]}, and have a "
                f"pixel for each of the {cells[0]}x{cells[1]} cells"
            )
        edges = np.linspace(start, start + length, cell_count + 1)[:, None]
        yield np.diff((edges - np.arange(pixel_count)).clip(0, 1), axis=0)
