"""Testing whether a pile-up of exposures is consistent with the patterns, or must be clipping.

A *series* is the sequence of one cell's exposures in one phase, or in one multiplexed group.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from fewpix.optics.multiplexed_exposures import iterate_group_areas
from fewpix.optics.pileup import PileUp
from fewpix.sensing.manifest import Manifest
from fewpix.sensing.operator import SLM_LEVELS
from fewpix.sensing.patterns import Patch
from fewpix.sensing.request import restore_patterns

# The number of calibration frames that display each level of the ramp.
_RAMP_REPEATS = 16
# The number of exposures from which a request's series determines its tile's mean brightness.
_MIN_SERIES_LENGTH = 16


class ExposureModel:
    """The constraints that the patterns in `manifest` impose on the exposures of any scene.

    All arguments named `values` or `light` have shape (exposures, cells). `pair_count` is the
    number of pairs that were recorded, by default all.
    """

    def __init__(self, manifest: Manifest, pair_count: int | None = None) -> None:
        self.manifest = manifest
        self.exposure_count = 2 * pair_count if pair_count else manifest.exposure_count
        self._is_calibration = manifest.purpose == "calibration"

    def is_dark_side(self, values: np.ndarray) -> bool:
        """Return whether `values` decrease as the patterns pass more light.

        Without a significant trend, as in a black scene, the dark side is the one nearer to 0.
        """
        trend = self._correlate_with_areas(values)
        is_significant = abs(trend) * np.sqrt(values.size) > 4
        return bool(trend < 0 if is_significant else abs(values.max()) < abs(values.min()))

    def is_bright_clipped(self, light: np.ndarray, pileup: PileUp) -> bool:
        """Return whether the exposures in `pileup`, at the maximum of `light`, should differ."""
        (labels, areas, complementary), members = self.statistics, pileup.members
        related = np.isin(labels, labels[members]) & ~members
        if self.manifest.request is not None:
            if complementary[members].any():
                members = members & complementary
            elif np.median(np.bincount(labels.ravel())[labels[members]]) < _MIN_SERIES_LENGTH:
                return pileup.is_exact and _is_tie_inexplicable(light, areas, members)
        if complementary[members].all():
            residual = compute_rms(self._compute_pair_residuals(light)[members])
            return residual > (1 if pileup.is_exact else 2) * pileup.tolerance + 1e-3 * light.max()
        if self._is_calibration:
            # Without noise, any number of uniformly lit tiles are equal, as are the ramp's repeats.
            if pileup.has_excess_ties(light[~members & (light > 0)], max_count=_RAMP_REPEATS):
                return True
            if not pileup.is_exact and np.ptp(labels[members]) == 0:
                return False  # The SLM's response may be flat at its highest levels.
            expected, error = areas * light.max(), 0.0
        # A cell of one pixel has the same value in every pattern that is open there.
        elif areas[members].max() <= 1 or self._is_periodic(light, pileup):
            return False
        elif pileup.has_excess_ties(light[related & (light > 0)]):
            return True
        else:
            # An exposure is about its pattern's area times the mean brightness of its series.
            mean_areas = _average_by_label(areas, labels).clip(1e-9)
            expected = areas * _average_by_label(light, labels) / mean_areas
            error = compute_rms((light - expected)[related])
        spread = np.ptp(np.quantile(expected[members], (0.1, 0.9)))
        return bool(spread > 3 * pileup.tolerance + 0.04 * light.max() + error)

    def is_dark_clipped(self, light: np.ndarray, pileup: PileUp) -> bool:
        """Return whether the exposures in `pileup`, at a `light` of 0, should be positive."""
        if self._is_calibration and not pileup.is_exact:
            return False  # The SLM's response may be flat at its lowest levels.
        if self._correlate_with_areas(light) < 0.3:
            return False  # The scene is black, and only its noise is clipped at 0.
        if not self._is_calibration and self._is_periodic(light, pileup):
            return False
        (_, _, complementary), members, peak = self.statistics, pileup.members, light.max()
        tolerance = max(pileup.tolerance, light[members].max())
        results = [
            _test_dark_series(light[index], patterns, members[index], tolerance, peak)
            for index, patterns in self._iterate_series()
            if light[index].max() > 5 * tolerance + 0.01 * peak
        ]
        if any(is_impossible for is_impossible, _ in results):
            return True
        if complementary[members].all():
            residuals = self._compute_pair_residuals(light)
            affected = np.repeat(members[::2] | members[1::2], 2, 0)
            limit = 4 * compute_rms(residuals[~affected]) + 5 * tolerance + 0.01 * peak
            return affected.mean() < 0.5 and compute_rms(residuals[affected]) > limit
        unlikely_count = sum(is_unlikely for _, is_unlikely in results)
        return unlikely_count > max(len(results) / 3, 2) and pileup.has_excess_ties(light[~members])

    def _is_periodic(self, light: np.ndarray, pileup: PileUp) -> bool:
        """Return whether `pileup` is a small part of series that repeat, to within its noise."""
        labels = self.statistics[0]
        selected = np.setdiff1d(labels[pileup.members], [0])[:256]
        if len(selected) < 4 or pileup.members[np.isin(labels, selected)].mean() > 0.1:
            return False
        series = [light[labels == x] for x in selected]
        # The series of a request have different lengths.
        length = min(map(len, series))
        return pileup.has_repeated_rows(np.stack([x[:length] for x in series]), 0.7)

    def _correlate_with_areas(self, values: np.ndarray) -> float:
        """Return the within-series correlation of `values` with the patterns' open areas."""
        labels, areas, _ = self.statistics
        return compute_correlation(*(x - _average_by_label(x, labels) for x in (areas, values)))

    def _compute_pair_residuals(self, light: np.ndarray) -> np.ndarray:
        """Return the deviation of each pair's sum from its series' mean, at the fitted balance.

        For complementary patterns that is only noise, for any scene.
        """
        labels = self.statistics[0][::2]
        negative, positive = (x - _average_by_label(x, labels) for x in (light[::2], light[1::2]))
        balance = -np.sum(negative * positive) / max(np.sum(negative**2), np.finfo(float).tiny)
        return np.repeat(positive + np.clip(balance, 0.8, 1.25) * negative, 2, 0)

    @cached_property
    def statistics(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Three (exposures, cells) arrays: labels, open areas in pixels, and complementarity.

        A label numbers the series from 1, and is 0 for a cell that is not illuminated. A series is
        complementary if all its pairs sum to the same pattern.
        """
        shape = self.exposure_count, int(np.prod(self.manifest.layout.cells))
        labels, areas, complementary = np.zeros(shape, int), np.zeros(shape), np.ones(shape, bool)
        for label, (index, patterns) in enumerate(self._iterate_series(), 1):
            sums = patterns[::2] + patterns[1::2]
            labels[index], areas[index] = label, patterns.sum(1)
            complementary[index] = len(sums) > 2 and (sums == sums[0]).all()
        return labels, areas, complementary

    def _iterate_series(self) -> Iterator[tuple[tuple[np.ndarray, int], np.ndarray]]:
        """Yield each series' index into (exposures, cells), and its patterns.

        The patterns are the (exposures, pixels) transmittance, 0 to 1, in the cell's field of view.
        A multiplexed group has the open area of each part of each tile in place of its pixels.
        """
        if multiplexing := self.manifest.multiplexing:
            for exposures, areas in iterate_group_areas(self.manifest, multiplexing):
                if (is_recorded := exposures < self.exposure_count).any():
                    yield (exposures[is_recorded], 0), areas[is_recorded]
            return
        layout = self.manifest.layout
        cell_indices = np.arange(np.prod(layout.cells)).reshape(layout.cells)
        for exposures, (tile, rows, columns, levels) in self._iterate_patches():
            if not (is_recorded := exposures < self.exposure_count).all():
                exposures, levels = exposures[is_recorded], levels[is_recorded]
            if not len(exposures):
                continue
            row_masks, column_masks = (x > 0 for x in layout.get_cell_weights(rows, columns))
            for cell in cell_indices[layout.get_tile_cells(tile)].ravel():
                row, column = divmod(cell, layout.cells[1])
                visible = levels
                if not self._is_calibration:
                    visible = levels[:, row_masks[row]][..., column_masks[column]]
                yield (exposures, cell), visible.reshape(len(exposures), -1) / SLM_LEVELS

    def _iterate_patches(self) -> Iterator[tuple[np.ndarray, Patch]]:
        """Yield each tile's exposure indices and patch. A calibration frame is one grey level."""
        manifest, patterns = self.manifest, restore_patterns(self.manifest)
        if manifest.request is not None:
            yield from patterns.iterate_patches()
            return
        phases = manifest.pairs[:, :2].repeat(2, 0)
        for row, column in np.ndindex(manifest.layout.tiles):
            patch = patterns.get_patch((row, column))
            phase = manifest.layout.get_tile_phase(patch.tile)
            exposures = np.flatnonzero((phases == phase).all(1))
            levels = manifest.pairs[exposures // 2, 2]
            if not self._is_calibration:
                levels = patch.levels[2 * levels + exposures % 2]
            yield exposures, patch._replace(levels=levels)


def _is_tie_inexplicable(light: np.ndarray, areas: np.ndarray, members: np.ndarray) -> bool:
    """Return whether no uniform or periodic noise-free scene explains that `members` are equal.

    In such a scene the other exposures of their pairs are also equal, unless the scene is white
    only under patterns of one area. That is improbable for DC, which covers most of its tile.
    """
    partners = members[np.arange(len(members)) ^ 1]
    counts = np.unique(np.round(light[partners] / light.max(), 6), return_counts=True)[1]
    is_dc = areas[members].sum() > 3 * areas[partners].sum()
    has_equal_areas = np.ptp(areas[members]) <= 0.05 * areas[members].max()
    return bool(2 * counts.max() < counts.sum() and (is_dc or not has_equal_areas))


def _test_dark_series(
    light: np.ndarray, patterns: np.ndarray, members: np.ndarray, tolerance: float, peak: float
) -> tuple[bool, bool]:
    """Return whether it is impossible, and whether it is unlikely, that `members` had no light.

    `light` is one series, accurate to `tolerance`, of a recording whose maximum is `peak`.
    """
    if not patterns[members].any():
        return False, False
    # The SLM's response may be uncorrected, so any gamma from 1 to 3 is allowed.
    responses = patterns, patterns * patterns**2
    bound = np.max([_bound_light(response, members) for response in responses], 0)
    excess = (light - (bound + 5) * tolerance).max() / peak
    areas = patterns.sum(1)
    # Noise that is clipped at 0 also exceeds the bound, but does not correlate with the areas.
    is_signal = members.mean() >= 0.5 and compute_correlation(areas, light) > 0.6
    illuminated = ~members & (areas > 0)
    brightness = light[illuminated] / areas[illuminated]
    is_uniform = members.mean() < 0.25 and brightness.std() < 0.35 * brightness.mean()
    expected = is_uniform and responses[1][members].sum(1).max() * brightness.mean()
    return bool(excess > (0.01 if is_signal else 0.15)), bool(expected > 5 * tolerance)


def _bound_light(patterns: np.ndarray, members: np.ndarray) -> np.ndarray:
    """Return an upper bound on the light through each of `patterns`, if each member passes 1."""
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = np.where(patterns > 0, patterns / patterns[members].sum(0), 0)
    return np.asarray(ratios.max(1, initial=0) * max(members.sum(), 1))


def compute_correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Return Pearson's correlation coefficient, or 0 if either array is constant."""
    scale = first.std() * second.std()
    return float(np.mean((first - first.mean()) * second) / scale) if scale else 0.0


def compute_rms(values: np.ndarray) -> float:
    """Return the root mean square of `values`, or 0 if there are none."""
    return float(np.sqrt(np.square(values).sum() / max(values.size, 1)))


def _average_by_label(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return, for each of `values`, the mean of all values with the same label."""
    sums = np.bincount(labels.ravel(), values.ravel())
    return np.asarray((sums / np.bincount(labels.ravel()).clip(1))[labels])
