"""Distinguishing a run that stopped early from a recording that is short for another reason.

A dropped sample, a wrong number of samples or another set of patterns also leaves too few values,
but then they do not match the patterns. A *series* is the sequence of one detector cell's exposures
of one part of the scene, in which an exposure is about the dark level plus a fixed multiple of its
frame's open area. That holds closely for the sum of a pair, and for both exposures of a DC pair.
"""

import math
from itertools import product

import numpy as np

from fewpix.baselines.prior import PRIOR_MEAN, compute_cross_covariance
from fewpix.sensing.manifest import Manifest
from fewpix.sensing.masks import find_basis
from fewpix.sensing.operator import SensingOperator

# A group is a DC group if its frames' areas differ by this fraction of their sum.
_MIN_DC_CONTRAST = 0.3
# The tolerated error in DC groups, as fractions of their total signal and of the largest one.
_DC_TOLERANCE, _DC_PEAK_TOLERANCE = 0.15, 0.05
# The largest DC signal must exceed the median error of a group's sum by this factor.
_MIN_DC_SIGNIFICANCE = 8
# The log ratio of two errors is clipped to this, and has about this standard deviation by chance.
_MAX_LOG_RATIO, _LOG_RATIO_STD = 3, 1.5
# The number of standard deviations from which a shift of the exposures fits significantly better.
_MIN_SHIFT_SIGNIFICANCE = 3.5
# Tiles are clearly adjacent if the steps at their edges are below this fraction of others'.
_MAX_EDGE_RATIO = 0.5
# The sampling ratios of the fixed-pattern models.
_MODEL_RATIOS = 0.01, 0.04, 0.1, 0.25


def matches_patterns(
    exposures: np.ndarray, areas: np.ndarray, group_size: int = 2, labels: np.ndarray | None = None
) -> bool:
    """Return whether `exposures` are evidently those of frames with these `areas`, none dropped.

    The result is False without evidence, such as for subtracted pairs or a black scene.

    Args:
        exposures: (n,), or (n, cells), in whole groups.
        areas: Each frame's open area in any unit, of the same shape.
        group_size: The number of frames in a group, whose sum is nearly constant in a series.
        labels: The series of each exposure, numbered from 1, and 0 if it is not illuminated. By
            default there is one series.

    >>> signal = 10 + np.array([0, 8, 3, 5, 6, 2, 4.5, 3.5])
    >>> areas = np.array([0, 2, 1, 1, 1, 1, 1, 1])
    >>> matches_patterns(signal[:6], areas[:6]), matches_patterns(signal[1:7], areas[:6])
    (True, False)
    """
    if group_size < 2 or len(exposures) < 3 * group_size:
        return False
    labels = np.ones(exposures.shape, int) if labels is None else labels
    exposures, areas, labels = (x.reshape(len(x), -1) for x in (exposures, areas, labels))
    dark, light = _fit_series(exposures, areas, labels)
    signals, areas = exposures - dark, _split_groups(areas, group_size)
    labels, light = _split_groups(labels, group_size)[:, 0], _split_groups(light, group_size)
    errors = (_split_groups(signals, group_size) - light)[is_lit := labels > 0]
    is_dc = (np.ptp(areas, axis=1) > _MIN_DC_CONTRAST * areas.sum(1))[is_lit]
    if not _match_dc_groups(np.ptp(light, axis=1)[is_lit], errors, is_dc):
        return False
    # Predicting from each series' first group keeps a later shift from biasing the prediction.
    _, first, series = np.unique(labels, return_index=True, return_inverse=True)
    sums, areas = _split_groups(signals, group_size).sum(1), areas.sum(1)
    expected = areas * (sums[first] / np.maximum(areas[first], 1e-9))[series]
    # A reader reverses the pairs that were recorded with their positive exposure first.
    reversed_signals = signals.reshape(-1, group_size, signals.shape[1])[:, ::-1].reshape(
        signals.shape
    )
    for sequence, shift in product((signals, reversed_signals), range(1, group_size + 1)):
        shifted = _split_groups(np.roll(sequence, shift, 0), group_size).sum(1)
        # The first group has no predecessor.
        is_valid = is_lit & (np.arange(len(labels)) >= exposures.shape[1])
        residuals = np.stack([sums - expected, shifted - expected])[:, is_valid]
        if _prefer_shift(residuals, labels[is_valid], 1e-6 * np.abs(sums).max()):
            return False
    return True


def is_other_complete_run(manifest: Manifest, y: np.ndarray, recorded: np.ndarray) -> bool:
    """Return whether the `recorded` measurements of `y` may be a complete run of other patterns.

    Equally many measurements of every tile suit a fixed-pattern model of a lower ratio. Whole tiles
    in raster order suit any image width that divides their number, unless the width in `manifest`
    gives the most continuous image.
    """
    shape, sensing = (*manifest.layout.tiles, manifest.sensing.kernel_count), manifest.sensing
    grid, counts = np.zeros(shape), np.zeros(shape[:2], int)
    grid[tuple(manifest.indices[recorded].T)] = y[recorded]
    np.add.at(counts, tuple(manifest.indices[recorded, :2].T), 1)
    if np.ptp(counts[counts > 0]):
        return False
    if counts.all():
        model_counts = np.rint(np.multiply(_MODEL_RATIOS, sensing.tiling.stride**2))
        return find_basis(sensing) is None and counts.max() in model_counts
    if manifest.layout.detector != "photodiode":
        return False
    tiles, width = grid.reshape(-1, shape[2])[: np.count_nonzero(counts)], shape[1]
    borders = _estimate_borders(tiles, sensing)
    # A stop exactly between two tiles of a row is improbable, and a square image is probable.
    is_suspect = len(tiles) % width or math.isqrt(len(tiles)) ** 2 == len(tiles)
    limit = _MAX_EDGE_RATIO if is_suspect else 1
    expected = _compare_edges(borders, width)
    for other_width in range(2, len(tiles)):
        if other_width != width and not len(tiles) % other_width:
            other = _compare_edges(borders, other_width)
            errors = [
                np.mean([first[edge] for edge in first.keys() - second.keys()])
                for first, second in ((expected, other), (other, expected))
                if first.keys() - second.keys()
            ]
            # A single row of tiles has too few edges to be evidence.
            if len(tiles) <= width or len(errors) < 2 or errors[0] >= limit * errors[1]:
                return True
    return False


def _estimate_borders(tiles: np.ndarray, sensing: SensingOperator) -> np.ndarray:
    """Return the left, right, top and bottom pixels of `tiles`, (n, M), as (4, n, side length)."""
    kernels, stride = sensing.kernels, sensing.tiling.stride
    # Unlike the pseudo-inverse, the MMSE estimate does not fade where lapped kernels do.
    cross = compute_cross_covariance(kernels, 0) + PRIOR_MEAN**2 * kernels.sum(
        (1, 2), keepdims=True
    )
    gram = np.tensordot(cross, kernels, ((1, 2), (1, 2)))
    inverse = np.tensordot(np.linalg.pinv(gram), cross, 1)
    top, left = (max(length - stride, 0) // 2 for length in kernels.shape[1:])
    length = min(stride, *kernels.shape[1:])
    blocks = inverse[:, top : top + length, left : left + length]
    return np.asarray(
        tiles @ np.stack([blocks[..., 0], blocks[..., -1], blocks[:, 0], blocks[:, -1]])
    )


def _compare_edges(borders: np.ndarray, width: int) -> dict[tuple[int, int], float]:
    """Return the mean step across the edge between each two adjacent tiles, in rows of `width`."""
    left, right, top, bottom = borders
    steps = {(i - 1, i): right[i - 1] - left[i] for i in range(len(left)) if i % width}
    steps |= {(i - width, i): bottom[i - width] - top[i] for i in range(width, len(left))}
    return {edge: float(np.abs(step).mean()) for edge, step in steps.items()}


def _split_groups(values: np.ndarray, group_size: int) -> np.ndarray:
    """Return `values`, (exposures, cells), as (groups * cells, `group_size`) in time order."""
    return values.reshape(-1, group_size, values.shape[1]).swapaxes(1, 2).reshape(-1, group_size)


def _fit_series(
    exposures: np.ndarray, areas: np.ndarray, labels: np.ndarray
) -> tuple[float, np.ndarray]:
    """Return the dark level and each exposure's light, with a brightness for each series."""
    energies = np.maximum(np.bincount(labels.ravel(), np.square(areas).ravel()), 1e-12)

    def project_values(values: np.ndarray) -> np.ndarray:
        gains = np.bincount(labels.ravel(), (areas * values).ravel()) / energies
        return np.asarray(areas * gains[labels])

    residual_offset = (labels > 0) * (1 - project_values(np.ones(areas.shape)))
    dark = np.sum(residual_offset * exposures) / max(np.square(residual_offset).sum(), 1e-12)
    return float(dark), project_values(exposures - dark)


def _match_dc_groups(contrasts: np.ndarray, errors: np.ndarray, is_dc: np.ndarray) -> bool:
    """Return whether the DC groups are significant, and every final part of them fits.

    `contrasts` is the expected range of each group, and `errors` is (groups, group size).
    """
    noise, peak = np.median(np.abs(errors.sum(1))), contrasts[is_dc].max(initial=0)
    excess = np.abs(errors[is_dc]).sum(1) - _DC_TOLERANCE * contrasts[is_dc] - 2 * noise
    is_significant = peak > _MIN_DC_SIGNIFICANCE * noise + 1e-9 * np.abs(errors).max()
    return bool(is_significant and excess[::-1].cumsum().max() < _DC_PEAK_TOLERANCE * peak)


def _prefer_shift(residuals: np.ndarray, labels: np.ndarray, tolerance: float) -> bool:
    """Apply `is_shift_significant` to `residuals`, and to their changes within each series.

    A drifting source does not affect the changes.
    """
    order, changes = np.argsort(labels, kind="stable"), np.zeros_like(residuals)
    changes[:, order[1:]] = np.diff(residuals[:, order]) * (np.diff(labels[order]) == 0)
    return any(is_shift_significant(errors, tolerance) for errors in (residuals, changes))


def is_shift_significant(errors: np.ndarray, tolerance: float) -> bool:
    """Return whether, from some group on, `errors[1]` is significantly below `errors[0]`.

    Differences below `tolerance` are rounding errors.
    """
    aligned, shifted = np.log(np.abs(errors) + tolerance)
    totals = (aligned - shifted).clip(-_MAX_LOG_RATIO, _MAX_LOG_RATIO)[::-1].cumsum()
    deviations = _LOG_RATIO_STD * np.sqrt(np.arange(1, len(totals) + 1))
    return bool((totals > _MIN_SHIFT_SIGNIFICANCE * deviations).any())
