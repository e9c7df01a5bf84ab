"""The measurement residual of an image, and a feasibility test for measurements."""

from collections.abc import Iterable

import numpy as np

from fewpix.baselines.fista import Operator, iterate_fista
from fewpix.baselines.masked import MaskedOperator
from fewpix.sensing.capture import Capture

# In grey levels. On a correctly working bench, the residual of a photograph is below the warning
# threshold, and every capture has a scene whose residual is at most `FEASIBLE_RESIDUAL`.
# The noise that a capture declares is added to both in quadrature.
RESIDUAL_WARNING_THRESHOLD, FEASIBLE_RESIDUAL = 20.0, 10.0
_MAX_STEPS = 200


def compute_rms_error(error: np.ndarray, sensing: Operator) -> float:
    """Return the RMS of a measurement `error` (..., M), in grey levels times a kernel's L2 norm."""
    return float(255 * np.sqrt(np.square(error / sensing.norms).mean()))


def compute_residual(image: np.ndarray, capture: Capture) -> float:
    """Return the RMS of `A image - y` over all colour planes of `capture`, in grey levels."""
    square_sum = sum(
        _sum_squared_errors(scene, plane)
        for scene, plane in zip(capture.split_planes(image), capture.planes, strict=True)
    )
    return float(np.sqrt(square_sum / max(capture.measurement_count, 1)))


def is_feasible(image: np.ndarray, capture: Capture) -> bool:
    """Return whether FISTA from `image` finds a scene in [0, 1] within `FEASIBLE_RESIDUAL`.

    The residual of `image` alone is insufficient: the reconstruction of a binary chart overshoots
    black and white, and clipping it raises the residual.
    """
    return all(map(_is_plane_feasible, capture.split_planes(image), capture.planes, strict=True))


def _get_operator(plane: Capture) -> Operator:
    basis, mask = plane.basis, plane.mask
    return plane.sensing if basis is None or mask is None else MaskedOperator(basis, mask)


def _sum_squared_errors(scene: np.ndarray, plane: Capture) -> float:
    sensing = _get_operator(plane)
    return compute_rms_error(sensing.forward(scene) - plane.y, sensing) ** 2 * plane.y.size


def _is_plane_feasible(initial: np.ndarray, plane: Capture) -> bool:
    scenes = iterate_fista(plane.y, _get_operator(plane), initial)
    return reaches_feasible_residual((compute_residual(x, plane) for x in scenes), plane.noise)


def reaches_feasible_residual(residuals: Iterable[float], noise: float) -> bool:
    """Return whether the `residuals` of a solver's steps fall to `FEASIBLE_RESIDUAL` plus `noise`.

    It stops early if the residual, extrapolated linearly to the last step, stays too large.
    """
    previous, limit = np.inf, np.hypot(FEASIBLE_RESIDUAL, noise)
    for remaining_steps, residual in zip(range(_MAX_STEPS, 0, -1), residuals, strict=False):
        if residual <= limit:
            return True
        if residual - remaining_steps * (previous - residual) > limit:
            break
        previous = residual
    return False
