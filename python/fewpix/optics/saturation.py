"""Detecting saturation: at a declared full scale, at an ADC's limit, or at an unknown rail.

An unknown rail causes a pile-up of values at one end of their range. So can a scene with a uniform
background or a black area, so a pile-up is reported only if it contradicts the patterns.
"""

from dataclasses import dataclass, field

import numpy as np

from fewpix.core.errors import FewpixError
from fewpix.optics.camera import CellGrid
from fewpix.optics.exposure_model import ExposureModel, compute_correlation, compute_rms
from fewpix.optics.multiplexed_exposures import is_group_clipped
from fewpix.optics.pileup import PileUp, find_pileups
from fewpix.sensing.manifest import Manifest

# The limits of unsigned ADCs, of those left-aligned in 16 bits, and of signed ADCs.
_ADC_MAXIMA = {2**bits - 1 for bits in (8, *range(10, 33))}
_ADC_MAXIMA |= {2**16 - 2 ** (16 - bits) for bits in (10, 12, 14)}
_ADC_MINIMA = {-(2 ** (bits - 1)) for bits in (12, 14, 16, 24, 32)}
# Instruments report an overload as 9.9e37.
_OVERLOAD_LIMIT = 9e37


@dataclass(frozen=True, eq=False)
class Saturation:
    """A set of clipped exposures.

    Attributes:
        mask: (exposures, cells), true for the clipped values.
        rail: The value at which they are clipped, in the detector's units.
        is_dark: Whether the rail is at the dark end of the detector's range.
    """

    mask: np.ndarray = field(repr=False)
    rail: float
    is_dark: bool = False

    @classmethod
    def from_mask(cls, mask: np.ndarray, rail: float, is_dark: bool = False) -> Saturation:
        """Return the saturation of the true values in `mask`, (exposures, ...) by cell."""
        return cls(mask.reshape(len(mask), -1), float(rail) + 0.0, is_dark)

    @property
    def indices(self) -> tuple[int, ...]:
        """The indices, from 0, of the exposures with a clipped value."""
        return tuple(np.flatnonzero(self.mask.any(1)).tolist())

    def format_message(self, exposure_count: int) -> str:
        """Return the error message, for a recording of `exposure_count` exposures."""
        remedy = "reduce the illumination, the gain or the exposure time"
        if self.is_dark:
            remedy = "adjust the offset so that the dark level is inside the detector's range"
        return (
            f"{len(self.indices)} of {exposure_count} exposures are saturated, from number "
            f"{self.indices[0]} on: they are clipped at {self.rail:g}; {remedy}, and record again "
            "(if the detector is linear there, give its `full_scale=`, or inf to skip this check)"
        )


def check_full_scale(full_scale: float | None) -> None:
    """Raise FewpixError unless `full_scale` is None or above 0."""
    if full_scale is not None and not full_scale > 0:
        raise FewpixError(f"`full_scale=` must be above 0, not {full_scale}")


def find_clipping_limit(values: np.ndarray, full_scale: float | None) -> float | None:
    """Return the signed limit that `values` reach, if any: `full_scale`, an ADC's or overload."""
    low, high = float(values.min()), float(values.max())
    peak = high if high >= -low else low
    is_adc_limit = abs(peak) in _ADC_MAXIMA or peak in _ADC_MINIMA
    limit = min(full_scale or (abs(peak) if is_adc_limit else np.inf), _OVERLOAD_LIMIT)
    return float(np.copysign(limit, peak)) if abs(peak) >= limit else None


def find_saturation(
    model: ExposureModel, grid: CellGrid, sums: list[np.ndarray], full_scale: float | None
) -> Saturation | None:
    """Return the first saturation that is detected in any channel of a recording, or None.

    Args:
        model: The constraints of the frames.
        grid: The recording.
        sums: `grid.bin_channel` of each channel.
        full_scale: The detector's limit, None to detect it, or infinity to skip the detection.
    """
    if (limit := find_clipping_limit(grid.compute_extrema(), full_scale)) is not None:
        return Saturation.from_mask(grid.find_clipped_cells(abs(limit)), limit)
    if full_scale == np.inf:
        return None
    for channel, values in enumerate(sums):
        if saturation := _find_rail(model, grid.sample_brightest(channel), values, full_scale):
            return saturation
    return None


def _find_rail(
    model: ExposureModel, samples: np.ndarray, sums: np.ndarray, full_scale: float | None
) -> Saturation | None:
    """Search `samples`, (exposures, samples, cell rows, cell columns), for a rail.

    `samples` are of one pixel in each cell, and `sums` (exposures, cell rows, cell columns) are of
    the whole cells. With `full_scale`, the only possible rails are 0 and +-`full_scale`.
    """
    is_subtracted, means = len(samples) < model.exposure_count, samples.mean(1)
    is_resolved = compute_correlation(means - means.mean(0), sums - sums.mean(0)) < 0.95
    dark_saturation = None
    for sign in (1, -1):
        values = (sign * samples).max(1).reshape(len(samples), -1)
        for pileup in find_pileups(values):
            rail = np.median(values[pileup.members])
            distance = min(abs(rail), abs(abs(rail) - full_scale)) if full_scale else 0
            if distance > pileup.tolerance + 1e-3 * np.ptp(values):
                continue
            is_dark = not is_subtracted and model.is_dark_side(values)
            # A pixel that resolves the patterns has the same value wherever they are open.
            if is_resolved and (is_dark or not pileup.is_exact or pileup.members.any(0).sum() < 3):
                continue
            saturation = Saturation.from_mask(pileup.members, sign * rail, is_dark)
            if multiplexing := model.manifest.multiplexing:
                if not is_subtracted and is_group_clipped(multiplexing, values, pileup.members):
                    return saturation
            elif is_subtracted:
                is_complete = len(values) == len(model.manifest.pairs)
                if is_complete and _is_difference_clipped(model.manifest, values, pileup):
                    return saturation
            elif not is_dark:
                if model.is_bright_clipped(values - values.min(), pileup):
                    return saturation
            # A bright rail takes precedence, since it also distorts the sums that this test uses.
            elif model.is_dark_clipped(rail - values, pileup):
                dark_saturation = saturation
    return dark_saturation


def _is_difference_clipped(manifest: Manifest, values: np.ndarray, pileup: PileUp) -> bool:
    """Return whether a pile-up at the maximum of subtracted pairs, (pairs, cells), is a rail.

    The tiles of a uniform background agree in their other measurements too; clipped ones do not.
    """
    order, kernels = np.lexsort(manifest.pairs.T[::-1]), manifest.sensing.kernels
    if manifest.request is not None:
        groups = manifest.layout.group_by_tile(manifest.request).values()
        sequences = {tuple(manifest.request[rows, 2]) for rows in groups}
        if len(sequences) > 1:
            return False  # Tiles can be compared only if they display the same kernels.
        kernels = kernels[list(sequences.pop())]
    is_at_zero = abs(values.max()) <= pileup.tolerance
    if manifest.purpose != "image" or (is_at_zero and kernels.min() * kernels.max() >= 0):
        return False
    # The matrices have one row for each phase and cell, and one column for each kernel.
    matrix, members = (x[order].T.reshape(-1, len(kernels)) for x in (values, pileup.members))
    # Black tiles give 0 for every kernel, so they are excluded.
    illuminated = np.ptp(matrix, axis=1) > 10 * pileup.tolerance
    rows, columns = members.any(1) & illuminated, members.any(0)
    if not rows.any() or not (0.25 if is_at_zero else 0) < members[rows].mean() < 0.75:
        return False
    if pileup.has_excess_ties(matrix[illuminated][~members[illuminated]]):
        return True
    # A periodic scene causes a pile-up in the one or two kernels of its frequency.
    is_periodic = columns.sum() < 4 and not columns[np.abs(kernels.sum((1, 2))).argmax()]
    if manifest.layout.detector != "photodiode" or is_periodic:
        return False
    deviations = matrix[rows] - np.median(matrix[rows], 0)
    low, median, high = np.quantile([compute_rms(row) for row in deviations], (0.2, 0.5, 0.8))
    # A bar chart has equal mean and contrast in many tiles. In a photograph both vary continuously.
    kernel = members.sum(0).argmax()
    bin_width = 2 * pileup.tolerance + 0.03 * np.ptp(values)
    level_count = len(np.unique(np.round(matrix[~members[:, kernel], kernel] / bin_width)))
    if level_count < 4 and (high <= 1.5 * low or pileup.has_repeated_rows(deviations, 0.2)):
        return False
    return bool(median > pileup.tolerance + 0.005 * np.ptp(values))
