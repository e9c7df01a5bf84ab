"""Ranking the coefficients of a tile grid, and selecting those that a round measures."""

from __future__ import annotations

import numpy as np

from fewpix.sensing.basis import KERNEL_COUNT, KERNEL_FREQUENCIES, TILE_SIDE, UNIFORM_ORDER
from fewpix.sensing.operator import Size

# The log variance of each kernel before any measurement: a photograph's spectrum, with DC first.
_PRIOR = np.where(KERNEL_FREQUENCIES > 0, -2.8 * np.log1p(KERNEL_FREQUENCIES), 30.0)
# It decreases strictly along `UNIFORM_ORDER`, in steps that exceed the dither between tiles.
_PRIOR -= 1e-6 * np.argsort(UNIFORM_ORDER)
_DITHER_AMPLITUDE = 5e-7
# The steps of the R2 low-discrepancy sequence: the inverse powers of the plastic number.
_DITHER_STEPS = 0.7548776662466927, 0.5698402909980532


def compute_prior_scores(tiles: Size) -> np.ndarray:
    """Return scores (*`tiles`, 256) that rank by frequency, and then by a spatial dither."""
    rows, columns = (np.arange(n) - n // 2 for n in tiles)
    dither = np.add.outer(rows * _DITHER_STEPS[0], columns * _DITHER_STEPS[1]) % 1
    return np.asarray(_PRIOR - _DITHER_AMPLITUDE * dither[..., None])


def select_largest(scores: np.ndarray, count: int) -> np.ndarray:
    """Return the ascending flat indices of the `count` largest `scores`; ties go to the first.

    >>> select_largest(np.array([1.0, 3.0, 1.0, 2.0]), 3).tolist()
    [0, 1, 3]
    """
    if count <= 0:
        return np.empty(0, np.intp)
    scores = scores.ravel()
    threshold = np.partition(scores, -count)[-count]
    selected = scores > threshold
    selected[np.flatnonzero(scores == threshold)[: count - np.count_nonzero(selected)]] = True
    return np.flatnonzero(selected)


def select_uniform(tiles: Size, budget: int) -> np.ndarray:
    """Return the mask, (*`tiles`, 256), with the same lowest frequencies in every tile.

    A `budget` below the tile count selects the DC of evenly spread tiles.
    """
    mask = np.zeros((*tiles, KERNEL_COUNT), bool)
    mask[..., UNIFORM_ORDER[: budget // (tiles[0] * tiles[1])]] = True
    if not mask.any():
        mask[..., 0].flat[select_largest(compute_prior_scores(tiles)[..., 0], budget)] = True
    return mask


def sum_tile_weights(weights: np.ndarray, side: int = TILE_SIDE) -> np.ndarray:
    """Return the sum of the pixel `weights` in each tile of `side` pixels, complete or partial."""
    for axis in (0, 1):
        weights = np.add.reduceat(weights, np.arange(0, weights.shape[axis], side), axis)
    return weights
