"""Estimating a whole-image `Calibration` from the exposures of `BasisCalibrationPatterns`."""

import math
from dataclasses import replace

import numpy as np
import scipy.fft

from fewpix.optics.basis_calibration_patterns import BasisCalibrationPatterns
from fewpix.optics.basis_demodulation import compute_measurements
from fewpix.optics.basis_exposures import BasisExposures
from fewpix.optics.slm_response import estimate_response, fit_gamma
from fewpix.sensing.band_correction import (
    MIN_ILLUMINATION,
    WHOLE_IMAGE_KERNELS,
    WHOLE_IMAGE_MODEL,
)
from fewpix.sensing.calibration import Calibration, Levels
from fewpix.sensing.operator import SLM_LEVELS, Size
from fewpix.sensing.slm import invert_response

# A DCT coefficient of the flat field is kept only if it exceeds this many standard deviations.
_MIN_SIGNIFICANCE = 3.5
# The light of a Hadamard frame of a mid-grey scene, relative to the all-on frame of a white one.
_TYPICAL_LIGHT = 0.25


def create_calibration(size: Size) -> Calibration:
    """Return the whole-image calibration that corrects nothing."""
    arrays = np.ones(1), np.zeros(1), np.ones((1, 1))
    return Calibration(WHOLE_IMAGE_KERNELS, size, *arrays, model=WHOLE_IMAGE_MODEL)


def calibrate_from_basis_ramps(exposures: BasisExposures) -> Calibration:
    """Return the result of `calibrate_from_ramps`. The bands of a spectrum are averaged."""
    patterns = exposures.manifest.patterns
    assert isinstance(patterns, BasisCalibrationPatterns)
    values = exposures.values.reshape(len(exposures.values), -1).mean(1)
    ramp, grid_values = np.split(values, [len(patterns.ramp_levels)])
    pairs, drive_levels = ramp.reshape(-1, 2), patterns.ramp_levels[::2]
    response = estimate_response(drive_levels, pairs.sum(1))
    levels = _fit_levels(pairs, drive_levels, math.prod(patterns.size))
    # The frames of a pair are equal, so their difference is noise: read noise plus shot noise.
    variances = np.square(levels.compute_difference(pairs))
    variance = np.polyval(np.polyfit(response[drive_levels], variances, 1), _TYPICAL_LIGHT)
    return replace(
        create_calibration(patterns.size),
        flat=1 / _estimate_illumination(patterns, grid_values, levels),
        table=invert_response(response),
        levels=levels,
        detector="photodiode",
        gamma=fit_gamma(response),
        noise=round(255 * math.sqrt(max(variance, 0) / math.prod(patterns.size)), 4),
    )


def _fit_levels(pairs: np.ndarray, drive_levels: np.ndarray, pixel_count: int) -> Levels:
    """Return the levels from the ramp's `pairs`, (pairs, 2), of uniform frames.

    An error in the balance or the dark offset is common to all measurements, so both are fitted to
    the whole ramp.
    """
    means = pairs.mean(1)
    slope, intercept = np.polyfit(means, np.diff(pairs).ravel(), 1)
    dark, bright = (means[drive_levels == level].mean() for level in (0, SLM_LEVELS))
    white, offset = (bright - dark) * (1 - slope / 2) / pixel_count, (slope * dark + intercept) / 2
    return Levels(float(white), float((2 + slope) / (2 - slope)), (dark - offset, dark + offset))


def _estimate_illumination(
    patterns: BasisCalibrationPatterns, values: np.ndarray, levels: Levels
) -> np.ndarray:
    """Return each cell's illumination over the mean, from the exposures `values` of the grid."""
    operator = patterns.grid_patterns.operator
    y, noise = compute_measurements(patterns.grid_patterns, values[:, None], levels)
    areas = np.bincount(patterns.pixel_cells.ravel()).reshape(operator.size)
    cells = operator.adjoint(y[:, 0] / np.square(operator.norms)) / areas
    coefficients = scipy.fft.dctn(cells - 1, norm="ortho")
    deviation = 0 if noise is None else noise.item() / 255 / areas.mean()
    coefficients[np.abs(coefficients) < _MIN_SIGNIFICANCE * deviation] = 0
    return np.asarray(1 + scipy.fft.idctn(coefficients, norm="ortho")).clip(MIN_ILLUMINATION)
