"""The redundancy of multiplexed exposures: all pairs of a group have one sum, in any scene."""

from collections.abc import Iterator

import numpy as np

from fewpix.sensing.manifest import Manifest
from fewpix.sensing.multiplexing import Multiplexing
from fewpix.sensing.operator import SLM_LEVELS
from fewpix.sensing.request import restore_patterns

# The minimum number of differences between pair sums from which a variance is estimated.
_MIN_SAMPLE_COUNT = 6
# Aligned sums vary by less than this fraction of the variance of sums across two pairs.
_MAX_VARIANCE_RATIO = 0.5
# The number of final differences that are tested only together with earlier ones.
_MIN_TAIL_LENGTH = 24
# The t statistic from which pair sums depend significantly on the clipped pairs.
_MIN_SIGNIFICANCE = 5
# The precision of an exposure without noise, relative to the largest.
_RELATIVE_PRECISION = 1e-5


def iterate_group_areas(
    manifest: Manifest, multiplexing: Multiplexing
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each group's exposure indices, and the open area of each of its parts in each frame.

    The areas are (exposures, 2 * members), in pixels.
    """
    patterns, areas = restore_patterns(manifest), np.empty(manifest.exposure_count)
    for frames, patch in patterns.iterate_patches():
        areas[frames] = patch.levels.sum((1, 2)) / SLM_LEVELS
    attenuations = (manifest.scales / patterns.build_manifest().scales.clip(1e-30)).reshape(-1, 1)
    areas = areas.reshape(-1, 2) / attenuations.clip(1)
    for group in multiplexing.groups:
        (negative, positive), parts = areas[group.members].T, group.parts
        exposures = np.arange(2 * group.pairs.start, 2 * group.pairs.stop)
        yield exposures, np.hstack([(1 - parts) * negative, parts * positive])


def estimate_group_noise(
    manifest: Manifest, multiplexing: Multiplexing, values: np.ndarray, valid: np.ndarray
) -> float:
    """Return `estimate_noise` of multiplexed exposures, which is the noise after demultiplexing.

    A pair's sum has the noise of its difference. Consecutive sums are compared, so that a slow
    drift cancels, and the part that an imbalance causes is removed.
    """
    is_valid = valid[np.concatenate(multiplexing.members)]
    is_inner = _find_inner_pairs(multiplexing, len(values)) & is_valid[1:]
    if is_inner.sum() < _MIN_SAMPLE_COUNT:
        return 0.0
    negative, positive = np.diff(values.reshape(-1, 2), axis=0)[is_inner].T
    residuals = _remove_component(positive + negative, positive - negative)
    variance = residuals @ residuals / (2 * (len(residuals) - 1))
    gains = manifest.sum_by_measurement(np.ones((len(values), 1, 1))) * manifest.scales**2
    return 255 * float(np.sqrt(variance * gains.ravel()[valid].mean()))


def is_group_clipped(multiplexing: Multiplexing, values: np.ndarray, members: np.ndarray) -> bool:
    """Return whether the exposures `members`, at the maximum of `values`, are clipped.

    Both are (exposures, 1). Clipping lowers the sums of the pairs that have large differences.
    """
    (negative, positive), is_affected = values.reshape(-1, 2).T, members.reshape(-1, 2).any(1)
    is_inner = _find_inner_pairs(multiplexing, len(negative))
    differences = np.diff(positive - negative)[is_inner]
    sums = _remove_component(np.diff(positive + negative)[is_inner], differences)
    for magnitudes in (np.abs(positive - negative), np.abs(positive - negative) * is_affected):
        regressor = _remove_component(np.diff(magnitudes)[is_inner], differences)
        deviation = np.linalg.norm(_remove_component(sums, regressor)) / np.sqrt(max(len(sums), 1))
        deviation = max(deviation, _RELATIVE_PRECISION * np.abs(values).max())
        if -(sums @ regressor) > _MIN_SIGNIFICANCE * deviation * np.linalg.norm(regressor):
            return len(sums) >= _MIN_SAMPLE_COUNT
    return False


def has_aligned_pairs(multiplexing: Multiplexing, exposures: np.ndarray) -> bool:
    """Return whether `exposures`, (pairs, 2), are evidently the first frames, with none dropped.

    After a dropped exposure, it is the sums across two pairs that are constant in a group.
    """
    is_inner = _find_inner_pairs(multiplexing, len(exposures))
    is_inner = is_inner[:-1] & is_inner[1:]
    if is_inner.sum() < _MIN_SAMPLE_COUNT:
        return False
    aligned, shifted = (
        np.square(np.diff(sums))[is_inner][::-1].cumsum()
        for sums in (exposures[:-1].sum(1), exposures[:-1, 1] + exposures[1:, 0])
    )
    # Every final part must fit, so a recording whose end is only noise is not evidently aligned.
    is_fitting = (aligned < shifted)[min(_MIN_TAIL_LENGTH, len(aligned) - 1) :]
    return bool(aligned[-1] < _MAX_VARIANCE_RATIO * shifted[-1] and is_fitting.all())


def _remove_component(values: np.ndarray, regressor: np.ndarray) -> np.ndarray:
    """Return the residual of the least-squares fit of `values` by a multiple of `regressor`."""
    energy = regressor @ regressor
    return np.asarray(values - regressor * (values @ regressor) / energy) if energy else values


def _find_inner_pairs(multiplexing: Multiplexing, pair_count: int) -> np.ndarray:
    """Return (`pair_count` - 1,): whether each pair and the next are in one group."""
    sizes = list(map(len, multiplexing.members))
    return np.asarray(np.diff(np.repeat(np.arange(len(sizes)), sizes)[:pair_count]) == 0)
