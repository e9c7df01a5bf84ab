"""Estimating the detector's dark level in single exposures of non-negative patterns.

No difference cancels it, and a decoder would amplify it: a constant is not the measurements of any
smooth scene, unless all patterns have the same sum, and then it only adds to the image's mean.
"""

import warnings
from dataclasses import replace

import numpy as np

from fewpix.whole_image.capture import WholeImageCapture
from fewpix.whole_image.decoder import get_solver

# The minimum number of measurements, and of standard errors by which an estimate differs from 0.
_MIN_COUNT, _MIN_SIGNIFICANCE = 32, 5
# A smaller fraction of a quantity is rounding error.
_TOLERANCE = 1e-4


def subtract_dark_level(capture: WholeImageCapture) -> WholeImageCapture:
    """Return `capture` without each band's significant constant. Warn if there is one."""
    if capture.measurement_count < _MIN_COUNT or not (dark := _estimate_dark_level(capture)).any():
        return capture
    warnings.warn(
        f"the measurements contain a dark level of {dark[dark != 0].mean():.4g}, which was "
        "subtracted; if the detector has none, check their order against the patterns', or give "
        "`subtracted=True`",
        stacklevel=2,
    )
    return replace(capture, y=capture.y - dark.reshape(capture.y.shape[1:]))


def _estimate_dark_level(capture: WholeImageCapture) -> np.ndarray:
    """Return each band's constant, or 0, by generalised least squares under the image prior."""
    solver, sums = get_solver(capture.operator), capture.operator.forward(np.ones(capture.size))
    if np.ptp(sums) <= _TOLERANCE * sums.max():
        return np.zeros(capture.band_count)
    variances = np.maximum(solver.variances, solver.variances[solver.variances > 0].min())
    peaks = np.maximum(np.abs(capture.bands).max(1), np.finfo(np.float32).tiny)
    rows = np.vstack([sums, np.ones_like(sums), capture.bands / peaks[:, None]])
    rows = solver.compute_components(rows) / np.sqrt(variances, dtype=float)
    regressors, bands = rows[:2].T, rows[2:].T
    # The scene's mean is a regressor too, so that it is not mistaken for a constant.
    inverse = np.linalg.pinv(regressors)
    coefficients = inverse @ bands
    residuals, leverages = bands - regressors @ coefficients, np.vecdot(regressors, inverse.T)
    # The jackknife error (HC3) holds for unequal variances, and the pooled one for few components.
    factors = inverse[1] / np.maximum(1 - leverages, _TOLERANCE)
    errors = np.maximum(
        np.linalg.norm(factors[:, None] * residuals, axis=0),
        np.linalg.norm(inverse[1]) * residuals.std(0),
    )
    is_significant = np.abs(coefficients[1]) > _MIN_SIGNIFICANCE * errors + _TOLERANCE
    return np.where(is_significant, coefficients[1] * peaks, 0)
