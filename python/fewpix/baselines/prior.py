"""The Gaussian image prior, and the covariances of pixels and measurements that follow from it.

A scene is a stationary field with mean `PRIOR_MEAN`, where 1 is white. Two pixels at a distance
`d` have the covariance `PRIOR_STD**2 * exp(-d / CORRELATION_LENGTH)`, with `d` in pixels. The MMSE
baseline, the initial decoders of `fit` and the closed-form network weights all use this prior.
"""

from collections.abc import Sequence

import numpy as np
from scipy import fft

from fewpix.sensing.border_mapping import BorderMapping

PRIOR_MEAN, PRIOR_STD, CORRELATION_LENGTH = 0.5, 0.25, 40
# Maximum number of float64 values in one batch of FFTs.
_FFT_LIMIT = 2**17

# The rows and the columns of a rectangle of pixels.
type Region = tuple[slice, slice]


def compute_covariance(kernels: np.ndarray, region: Region) -> np.ndarray:
    """Return the covariance (M, rows, columns) of each measurement with each pixel in `region`.

    `kernels` is (M, height, width). `region` is relative to their first pixel, and may be negative.
    """
    kernel_count, height, width = kernels.shape
    row_lags = np.arange(region[0].start - height + 1, region[0].stop)
    column_lags = np.arange(region[1].start - width + 1, region[1].stop)
    # A circular convolution of this shape wraps around only outside the region.
    shape = fft.next_fast_len(len(row_lags), True), fft.next_fast_len(len(column_lags), True)
    correlation = np.exp(-np.hypot(row_lags[:, None], column_lags) / CORRELATION_LENGTH)
    spectrum = fft.rfft2(PRIOR_STD**2 * correlation, shape)
    covariance = np.empty((kernel_count, len(row_lags) - height + 1, len(column_lags) - width + 1))
    batch_size = max(_FFT_LIMIT // (shape[0] * shape[1]), 1)
    for start in range(0, kernel_count, batch_size):
        batch = slice(start, start + batch_size)
        full = fft.irfft2(fft.rfft2(kernels[batch].astype(np.float64), shape) * spectrum, shape)
        covariance[batch] = full[:, height - 1 : len(row_lags), width - 1 : len(column_lags)]
    return covariance


def compute_dct_spectrum(size: tuple[int, int]) -> np.ndarray:
    """Return the variance of each orthonormal DCT-II coefficient of a mirrored scene of `size`."""
    rows, columns = (np.pi * CORRELATION_LENGTH * np.arange(length) / length for length in size)
    peak = 2 * np.pi * (PRIOR_STD * CORRELATION_LENGTH) ** 2
    return np.asarray(peak * (1 + rows[:, None] ** 2 + columns**2) ** -1.5)


def compute_cross_covariance(kernels: np.ndarray, margin: int) -> np.ndarray:
    """Return `compute_covariance` for the area of `kernels` and `margin` pixels on every side."""
    rows, columns = (slice(-margin, side_length + margin) for side_length in kernels.shape[1:])
    return compute_covariance(kernels, (rows, columns))


def shift_region(region: Region, top: int, left: int) -> Region:
    """Return `region` relative to the pixel (`top`, `left`)."""
    rows, cols = region
    return slice(rows.start - top, rows.stop - top), slice(cols.start - left, cols.stop - left)


def accumulate_gram(
    gram_rows: np.ndarray, cross: np.ndarray, tiles: Sequence[BorderMapping], top: int, left: int
) -> None:
    """Add `cross A'` to `gram_rows` in place, where `A` takes the measurements of `tiles`.

    Args:
        gram_rows: Rows of the Gram matrix `A C A'`, (count, tiles * M).
        cross: The same rows of `A C`, as images (count, height, width) that contain every tile.
        tiles: The kernels of each tile and their position in the scene.
        top: The scene row of the first pixel of `cross`.
        left: The scene column of the first pixel of `cross`.
    """
    for tile, block in zip(tiles, np.split(gram_rows, len(tiles), axis=1), strict=True):
        pixels = cross[:, *shift_region((tile.rows, tile.columns), top, left)]
        block += pixels.reshape(len(cross), -1) @ tile.kernels.reshape(len(tile.kernels), -1).T


def compute_moments(
    tiles: Sequence[BorderMapping], size: tuple[int, int], noise: np.ndarray | float = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Return the second moments about zero of the measurements `y` of a scene `x`.

    Args:
        tiles: The kernels of each tile and their position in the scene.
        size: The scene's height and width.
        noise: The standard deviation of the noise on a measurement, one value or (M,).

    Returns:
        `E[y y']`, (tiles * M, tiles * M), and `E[y x']`, (tiles * M, height, width).
    """
    margin, scene = max(size), (slice(0, size[0]), slice(0, size[1]))
    tables = {
        key: compute_cross_covariance(kernels, margin)
        + PRIOR_MEAN**2 * kernels.sum((1, 2), keepdims=True)
        for key, kernels in {tile.kernel_set: tile.kernels for tile in tiles}.items()
    }
    cross = np.concatenate(
        [slice_table(tables[tile.kernel_set], margin, tile, scene) for tile in tiles]
    )
    gram = np.diag(np.resize(np.square(noise), len(cross)).astype(np.float64))
    accumulate_gram(gram, cross, tiles, 0, 0)
    return gram, cross


def slice_table(table: np.ndarray, margin: int, tile: BorderMapping, region: Region) -> np.ndarray:
    """Return the scene `region` of `table`, which covers `tile` and `margin` pixels around it."""
    return table[:, *shift_region(region, tile.rows.start - margin, tile.columns.start - margin)]
