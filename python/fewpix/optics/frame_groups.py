"""The redundancy of whole-image frames, which reveals noise, saturation and misalignment.

A *group* is the pair of frames of one measurement, or the three of one Fourier frequency. The mean
frame of a group transmits half of the light on its support. All groups with one support therefore
have the same mean exposure, whatever the scene.
"""

from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np

from fewpix.optics.basis_patterns import BasisPatterns
from fewpix.optics.early_stop import is_shift_significant

# The standard deviation of a normal distribution over its median absolute deviation.
MAD_TO_STD = 1.4826
# The minimum number of differences between groups from which the noise is estimated.
_MIN_SAMPLE_COUNT = 16
# The largest squared differences are excluded as outliers. This is the fraction that is kept, and
# the mean of that fraction for a standard normal distribution.
_TRIM_QUANTILE, _TRIMMED_VARIANCE = 0.95, 0.7588
# In an aligned recording, the groups of a support differ by less than this fraction of the range,
# or by their noise.
_MAX_ALIGNED_RATIO = 0.1
# A clipped group's sum is low by this many standard deviations, plus a fraction of the range of the
# exposures for the detector's nonlinearity, plus at most another fraction for an imbalance.
_MIN_SIGNIFICANCE, _NONLINEARITY, _MAX_IMBALANCE = 6, 0.01, 0.03
# Values within this many standard deviations of an unknown rail count as clipped.
_RAIL_WIDTH = 4


@dataclass(frozen=True, eq=False)
class FrameGroups:
    """The complete groups of a recording. Each attribute is (groups,).

    The methods take exposures, (n, bands), that end with a group. NaN marks a clipped exposure.

    Attributes:
        starts: The index of the first exposure.
        counts: The number of exposures, 2 or 3.
        labels: The index of the support, from 0.
        sensitivities: The noise of a measurement over its pattern's norm, per unit exposure noise.
    """

    starts: np.ndarray
    counts: np.ndarray
    labels: np.ndarray
    sensitivities: np.ndarray

    @classmethod
    def from_patterns(cls, patterns: BasisPatterns, exposure_count: int) -> Self:
        """Return the groups in the first `exposure_count` frames of `patterns`, which has pairs."""
        stops, counts = patterns.frame_stops, patterns.frame_counts
        selected = np.flatnonzero((counts > 0) & (stops <= exposure_count))
        counts, labels = counts[selected], patterns.support_labels[selected]
        labels = (np.bincount(labels) > 0).cumsum()[labels] - 1
        sensitivities = np.sqrt(np.where(counts == 3, 8 / 3, 2)) / patterns.operator.norms[selected]
        return cls(stops[selected] - counts, counts, labels, sensitivities)

    def compute_means(self, values: np.ndarray) -> np.ndarray:
        """Return the mean exposure of each group, (groups, bands)."""
        sums: np.ndarray = np.add.reduceat(values, self.starts)
        return sums / self.counts.reshape(-1, 1)

    def estimate_noise(self, values: np.ndarray) -> np.ndarray | None:
        """Return each band's RMS noise of a measurement over its pattern's norm, if it is known."""
        deviations, groups = self.compute_deviations(self.compute_means(values))
        squares = (deviations * self.sensitivities[groups, None]) ** 2
        noise = np.zeros(values.shape[1])
        for band, samples in enumerate(squares.T):
            if len(samples := samples[~np.isnan(samples)]) < _MIN_SAMPLE_COUNT:
                return None
            kept = samples[samples <= np.quantile(samples, _TRIM_QUANTILE)]
            noise[band] = np.sqrt(kept.mean() / _TRIMMED_VARIANCE)
        return noise

    def is_aligned(self, values: np.ndarray) -> bool:
        """Return whether the groups have equal means, which no shift of the exposures improves."""
        values = values.sum(1, keepdims=True)
        deviations, groups = self.compute_deviations(self.compute_means(values))
        span, order = np.ptp(values), np.argsort(groups)
        if not len(groups):
            return False
        noise_bound = _MIN_SIGNIFICANCE * MAD_TO_STD * np.median(np.abs(deviations))
        limit = max(_MAX_ALIGNED_RATIO * span, noise_bound)
        if span <= 2 * noise_bound or np.abs(deviations).max() >= limit:
            return False
        sequences = [values]
        if (self.counts == 2).all():
            # A reader reverses the pairs that were recorded with their positive exposure first.
            sequences.append(values.reshape(-1, 2)[:, ::-1].reshape(-1, 1))
        for sequence, shift in product(sequences, range(1, self.counts.max() + 1)):
            shifted, _ = self.compute_deviations(self.compute_means(np.roll(sequence, shift, 0)))
            if is_shift_significant(np.hstack([deviations, shifted])[order].T, 1e-6 * span):
                return False
        return True

    def find_rails(self, values: np.ndarray) -> np.ndarray:
        """Return the value from which each band is clipped, or infinity, (bands,).

        The brightest exposure clips first, so only the sum of its group is tested.
        """
        means, rails = self.compute_means(values), np.full(values.shape[1], np.inf)
        if not len(deviations := self.compute_deviations(means)[0]):
            return rails
        noise = MAD_TO_STD * np.median(np.abs(deviations), 0)
        peaks = np.maximum.reduceat(values, self.starts)
        for band, (rail, span) in enumerate(zip(values.max(0), np.ptp(values, 0), strict=True)):
            candidates = np.flatnonzero(peaks[:, band] >= rail - _RAIL_WIDTH * noise[band])
            group = candidates[means[candidates, band].argmin()]
            others = np.flatnonzero(self.labels == self.labels[group])
            if len(others := others[others != group]) < 2:
                continue
            sums = 2 * means[others, band]
            median = np.median(sums)
            spread = max(MAD_TO_STD * np.median(np.abs(sums - median)), np.sqrt(2) * noise[band])
            imbalance = abs(np.median(sums - 2 * values[self.starts[others], band]))
            tolerance = _NONLINEARITY * span + min(imbalance, _MAX_IMBALANCE * span)
            if median - 2 * means[group, band] > _MIN_SIGNIFICANCE * spread + tolerance:
                rails[band] = rail - min(_RAIL_WIDTH * noise[band], _NONLINEARITY * span)
        return rails

    def restore_clipped(self, values: np.ndarray) -> np.ndarray:
        """Return `values`, with each group's only NaN inferred from the groups of its support."""
        values, is_clipped = values.copy(), np.isnan(values)
        owners = np.repeat(np.arange(len(self.starts)), self.counts)
        for band in np.flatnonzero(is_clipped.any(0)):
            clipped_counts = np.bincount(owners, is_clipped[:, band])
            sums, is_valid = (
                np.bincount(owners, np.nan_to_num(values[:, band])),
                clipped_counts == 0,
            )
            with np.errstate(invalid="ignore"):
                means = np.bincount(self.labels, sums * is_valid)
                means /= np.bincount(self.labels, self.counts * is_valid)
            restored = np.where(
                clipped_counts == 1, self.counts * means[self.labels] - sums, np.nan
            )
            values[is_clipped[:, band], band] = restored[owners[is_clipped[:, band]]]
        return values

    def compute_deviations(self, means: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the differences between successive `means` of one support, and the later groups.

        They are scaled to the noise of one exposure. A slow drift of the lamp cancels in them.
        """
        order = np.argsort(self.labels, stable=True)
        is_related = np.diff(self.labels[order]) == 0
        earlier, later = order[:-1][is_related], order[1:][is_related]
        scales = np.sqrt(1 / self.counts[earlier] + 1 / self.counts[later])
        return (means[later] - means[earlier]) / scales[:, None], later
