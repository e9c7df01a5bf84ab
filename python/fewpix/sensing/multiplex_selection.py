"""Selecting a multiplexed round, whose noise grows with the most measurements of any one tile.

A group has distinct tiles, so a round that concentrates on a few tiles has small, noisy groups.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from fewpix.sensing.multiplex_matrices import ORDER_STEP
from fewpix.sensing.scan_selection import select_largest

# The candidate limits of a tile's measurements in a round, relative to the mean of all tiles.
_LOAD_FACTORS = (1, 1.5, 2, 4, 8, math.inf)
# The cost of a measurement's noise variance, relative to the variance that it removes. It was
# selected on validation images, and exceeds 1 because a later round can still measure a tile.
_NOISE_WEIGHT = 3
# Without a noise level, the noise variance in a full group is taken to be this fraction of the
# mean predicted variance of a round.
_DEFAULT_NOISE_FRACTION = 0.03


def align_schedule(schedule: list[int], tile_count: int) -> list[int]:
    """Round a scan's cumulative measurement counts so that its rounds fill their groups.

    >>> align_schedule([90, 162, 264, 409], tile_count=16)
    [96, 160, 256, 408]
    """
    total = max(schedule[-1] - schedule[-1] % ORDER_STEP, min(schedule[-1], tile_count))
    counts = {max(round(count / tile_count), 1) * tile_count for count in schedule[:-1]}
    counts = {-(-count // ORDER_STEP) * ORDER_STEP for count in counts}
    return [*sorted(count for count in counts if count + tile_count <= total), total]


def select_multiplexed(
    scores: np.ndarray,
    weights: np.ndarray,
    count: int,
    spent: np.ndarray,
    noise: float,
    group_limit: int,
) -> np.ndarray:
    """Return the ascending flat indices of the `count` measurements that remove the most error.

    The limit for each tile balances their predicted variances against the noise of their groups.

    Args:
        scores: (tiles, 256): the logarithm of each coefficient's variance times its tile's weight,
            or minus infinity to exclude it.
        weights: (tiles,): the weight of each tile's error.
        count: The size of the round.
        spent: (tiles, 256): the measurements so far.
        noise: Their standard deviation, where 1 is white, or 0 if it is unknown.
        group_limit: The maximum group size.
    """
    # The variance of a measurement that is not multiplexed, from the mean group size so far.
    variance = noise**2 * _estimate_group_size(spent.sum(1), group_limit)
    best, max_benefit = np.empty(0, np.intp), -math.inf
    for selection in _list_selections(scores, count):
        tiles = selection // scores.shape[1]
        error, weight = np.exp(scores.flat[selection].astype(float)).mean(), weights[tiles].mean()
        if not variance:
            variance = _DEFAULT_NOISE_FRACTION * error / weight * min(len(scores), group_limit)
        cost = weight * variance / _estimate_group_size(np.bincount(tiles), group_limit)
        if (benefit := error - _NOISE_WEIGHT * cost) > max_benefit:
            best, max_benefit = selection, benefit
    return best


def _list_selections(scores: np.ndarray, count: int) -> Iterator[np.ndarray]:
    """Yield the `count` largest `scores` under each feasible limit for a tile, the lowest first."""
    tile_count, kernel_count = scores.shape
    ranks = np.argsort(np.argsort(-scores, 1, kind="stable"), 1)
    loads = {math.ceil(min(factor * count / tile_count, kernel_count)) for factor in _LOAD_FACTORS}
    for load in sorted(loads):
        candidates = np.where(ranks < load, scores, -np.inf)
        if load == kernel_count or np.isfinite(candidates).sum() >= count:
            yield select_largest(candidates, count)


def _estimate_group_size(loads: np.ndarray, group_limit: int) -> float:
    """Return the mean group size for tiles that have `loads` measurements each."""
    return float(min(loads.sum() / max(loads.max(), 1), group_limit))
