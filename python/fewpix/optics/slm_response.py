"""Estimating an SLM's response from the exposures of a ramp of grey levels."""

import numpy as np
from scipy.interpolate import PchipInterpolator
from scipy.optimize import minimize_scalar

from fewpix.core.errors import FewpixError
from fewpix.sensing.operator import SLM_LEVELS
from fewpix.sensing.slm import LEVELS, compute_gamma_response


def estimate_response(drive_levels: np.ndarray, light: np.ndarray) -> np.ndarray:
    """Return the transmittance, 0 to 1, at all 256 levels, from the `light` at `drive_levels`."""
    steps, index = np.unique(drive_levels, return_inverse=True)
    means = np.bincount(index, light) / np.bincount(index)
    signal, deviation = means[-1] - means[0], (light - means[index]).std()
    if not abs(signal) > 3 * deviation:
        raise FewpixError(
            "the white frames do not differ from the dark frames; check the illumination, and that "
            "the exposures are in the manifest's order"
        )
    response = (means - means[0]) / signal
    envelope = np.maximum.accumulate(response)
    if (decrease := envelope - response).max() > 0.02 + 3 * deviation / abs(signal):
        raise FewpixError(
            f"the response is not monotonic at drive level {steps[decrease.argmax()]}; configure "
            f"the SLM so that its transmittance increases from level 0 to {SLM_LEVELS}"
        )
    return PchipInterpolator(steps, envelope.clip(0, 1))(LEVELS)


def fit_gamma(response: np.ndarray) -> float:
    """Return the exponent of the power law that fits `response` in least squares."""

    def compute_cost(gamma: float) -> float:
        return float(np.square(compute_gamma_response(gamma) - response).sum())

    return float(minimize_scalar(compute_cost, bounds=(0.1, 10)).x)
