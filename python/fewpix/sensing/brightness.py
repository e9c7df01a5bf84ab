"""Estimating the brightness of a scene from its measurements, without decoding them."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from fewpix.sensing.operator import SensingOperator

# The prior is a constant plus a separable exponential correlation of equal variance, with this
# length in pixels. The noise variance is relative to that variance, for a kernel of unit norm.
_CORRELATION_LENGTH, _NOISE_VARIANCE = 40, 0.01
# The maximum number of positions along each axis of a tile at which the estimate is evaluated.
_MAX_SAMPLES = 32
# The number of tiles that are estimated at once, which bounds the working memory.
_BATCH_TILES = 4096
# A neural decoder sharpens the linear estimate. With contrast c = 1 - tile mean / tile peak, it
# raises a photograph's peak by up to 0.4 c and a point source's by up to 4 c**8, as measured on the
# validation images and on synthetic star fields.
_DETAIL_HEADROOM, _POINT_HEADROOM, _POINT_EXPONENT = 0.4, 4, 8


class Brightness(NamedTuple):
    """The estimated range of a decoded scene, where 1 is white.

    Attributes:
        minimum: The lowest pixel value.
        peak: The highest pixel value, if the scene is a photograph.
        ceiling: An upper bound that is at least `peak`, and is also valid for point sources.
    """

    minimum: float
    peak: float
    ceiling: float


def get_peak_lower_bound(y: np.ndarray, sensing: SensingOperator) -> float:
    """Return a lower bound on the peak of any non-negative scene with measurements `y` (..., M)."""
    return float((y * sensing.inverse_limits).max())


def estimate_brightness(y: np.ndarray, sensing: SensingOperator) -> Brightness:
    """Estimate the range of the scene with measurements `y` (..., M), tile by tile."""
    weights, rows = _compute_tile_weights(sensing), y.reshape(-1, sensing.kernel_count)
    batches = np.split(rows, range(_BATCH_TILES, len(rows), _BATCH_TILES))
    estimates = (batch @ weights for batch in batches)
    minima, means, maxima = np.hstack([(x.min(1), x.mean(1), x.max(1)) for x in estimates])
    contrast = 1 - np.divide(means.clip(0), maxima, out=np.ones_like(means), where=maxima > 0)
    peak = (maxima * (1 + _DETAIL_HEADROOM * contrast)).max()
    point_peak = (maxima * (1 + _POINT_HEADROOM * contrast**_POINT_EXPONENT)).max()
    return Brightness(float(minima.min()), float(peak), float(max(peak, point_peak)))


@lru_cache(maxsize=4)
def _compute_tile_weights(sensing: SensingOperator) -> np.ndarray:
    """Return the linear MMSE weights, (M, samples), of the pixels at the centre of a tile."""
    norms = sensing.norms[:, None, None].astype(np.float64)
    correlations, samples = [], []
    for kernel_length in sensing.kernels.shape[1:]:
        index, length = np.arange(kernel_length), min(kernel_length, sensing.tiling.stride)
        correlations.append(np.exp(-np.abs(index[:, None] - index) / _CORRELATION_LENGTH))
        start = (kernel_length - length) // 2
        samples.append(index[start : start + length : -(-length // _MAX_SAMPLES)])
    count, batches = sensing.kernel_count, sensing.list_kernel_batches()
    # The Gram matrix, augmented by the covariance of each measurement with each sampled pixel.
    system = np.empty((count, count + len(samples[0]) * len(samples[1])))
    gram, cross = system[:, :count], system[:, count:]
    for rows in batches:
        kernels = sensing.kernels[rows] / norms[rows]
        covariance = correlations[0] @ kernels @ correlations[1]
        covariance += kernels.sum((1, 2), keepdims=True)
        cross[rows] = covariance[:, samples[0][:, None], samples[1]].reshape(len(kernels), -1)
        for columns in batches:
            other = (sensing.kernels[columns] / norms[columns]).reshape(-1, kernels[0].size)
            gram[rows, columns] = covariance.reshape(len(kernels), -1) @ other.T
    gram[np.diag_indices(count)] += _NOISE_VARIANCE
    # Block Gauss-Jordan elimination in place, since one call of `solve` would copy all of `gram`.
    for pivot in batches:
        remainder = system[:, min(pivot.stop, count) :]
        remainder[pivot] = np.linalg.solve(gram[pivot, pivot], remainder[pivot])
        for rows in batches:
            if rows != pivot:
                remainder[rows] -= gram[rows, pivot] @ remainder[pivot]
    return (cross / sensing.norms[:, None]).astype(np.float32)
