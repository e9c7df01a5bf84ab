"""Detecting a pile-up: the excess of values that clipping leaves at the end of a distribution."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import betainc

# Significance levels. That for a noisy pile-up is stricter, because many widths are tested.
_EXACT_P_VALUE, _NOISY_P_VALUE = 2e-4, 1e-6
# The maximum width of a noisy pile-up, as a fraction of the range of the values.
_MAX_WIDTH = 0.06
_MIN_DENSITY_RATIO = 2.5


@dataclass(frozen=True, eq=False)
class PileUp:
    """A cluster of values at the maximum of an array.

    Attributes:
        members: The mask of the values in the cluster.
        deviation: The standard deviation of those values.
        step: The quantisation step of the array.
    """

    members: np.ndarray
    deviation: float
    step: float

    @property
    def is_exact(self) -> bool:
        """Whether all members are equal."""
        return self.deviation == 0

    @property
    def tolerance(self) -> float:
        """The maximum difference between two values that noise and quantisation can cause."""
        return 3 * self.deviation + self.step

    def has_repeated_rows(self, series: np.ndarray, fraction: float) -> bool:
        """Return whether `fraction` of the rows of `series` equal another, within this noise."""
        distances = np.sort(cdist(series[:256], series[:256]), 1)[:, 1] / np.sqrt(series.shape[1])
        return bool(np.quantile(distances, fraction) <= 2 * self.deviation + self.step / 2)

    def has_excess_ties(self, others: np.ndarray, max_count: float = np.inf) -> bool:
        """Return whether the members are equal, and thrice as many as any repeat in `others`.

        A periodic scene, or coarse quantisation, would make other values equal as well. At most
        `max_count` members are counted.
        """
        if not self.is_exact or not others.any():
            return False
        # Rounding errors of a simulation must not separate equal values.
        counts = np.unique(np.round(others / np.abs(others).max(), 9), return_counts=True)[1]
        return bool(min(self.members.sum(), max_count) >= 3 * counts.max())


def find_pileups(values: np.ndarray) -> list[PileUp]:
    """Return the significant pile-ups at the maximum of `values`: an exact one, and a noisy one.

    The null hypothesis is that the highest values are no denser than those just below them.
    """
    distances = np.sort(values.max() - values, None)
    if not distances[-1]:
        return []
    step = _estimate_step(np.unique(distances))
    # Each candidate ends where the value changes, and is compared with as many following values.
    counts = np.flatnonzero(np.diff(distances)) + 1
    reference_counts = np.minimum(np.maximum(counts, 8), len(distances) - counts)
    widths = distances[counts - 1] + step
    fractions = widths / (distances[counts + reference_counts - 1] + step)
    p_values = betainc(np.maximum(counts - 1, 1e-9), reference_counts + 1, fractions)
    is_dense = counts * (1 - fractions) > _MIN_DENSITY_RATIO * reference_counts * fractions
    is_narrow = (widths - step <= _MAX_WIDTH * distances[-1]) & (counts >= 6)
    candidates = np.flatnonzero(is_dense & is_narrow & (p_values < _NOISY_P_VALUE))
    selected = {0} if is_dense[0] and p_values[0] < _EXACT_P_VALUE else set()
    if len(candidates):
        selected.add(candidates[p_values[candidates].argmin()])
    return [
        PileUp(values.max() - values <= distances[count - 1], float(distances[:count].std()), step)
        for count in counts[sorted(selected)]
    ]


def _estimate_step(levels: np.ndarray) -> float:
    """Return the approximate common divisor of the differences of the first sorted `levels`."""
    differences = np.sort(np.diff(levels[:64]))[:8]
    steps = differences[0] / np.arange(1, 257)
    multiples = differences / steps[:, None]
    is_divisor = (np.abs(multiples - multiples.round()) < 0.05).all(1)
    return float(steps[is_divisor.argmax() if is_divisor.any() else -1])
