"""Estimating blur and shift from reference scenes. A uniform scene reveals neither."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.optimize import least_squares

from fewpix.baselines.prior import compute_cross_covariance
from fewpix.optics.bench import Bench
from fewpix.sensing.basis import TILE_SIDE
from fewpix.sensing.masks import find_basis
from fewpix.sensing.operator import SensingOperator

# The search bounds in pixels. A narrower Gaussian has negligible weight on an adjacent pixel.
_MIN_BLUR, _MAX_BLUR, _MAX_SHIFT = 0.3, 10, 20
# The minimum significant decrease in the residual sum of squares, in residual variances.
_MIN_IMPROVEMENT = 30
# The minimum attenuation factor. Compensating for a smaller one would mainly amplify noise.
_MIN_ATTENUATION = 0.25
# The finite-difference step in pixels, which is large because measurements are float32.
_STEP = 0.01


class PointSpread(NamedTuple):
    """A shifted Gaussian point spread function.

    Attributes:
        blur: The standard deviation, in pixels.
        shift: The scene's displacement (down, right), in pixels.
    """

    blur: float = 0.0
    shift: tuple[float, float] = (0.0, 0.0)

    @property
    def bench(self) -> Bench:
        """A virtual bench with this point spread and no other defect."""
        return Bench(blur=self.blur, shift_down=self.shift[0], shift_right=self.shift[1])

    def measure_scenes(self, sensing: SensingOperator, scenes: Sequence[np.ndarray]) -> np.ndarray:
        """Return the measurements (scenes, tile rows, tile columns, M) of `scenes` on `bench`."""
        blurred_scenes = map(self.bench.illuminate_scene, scenes)
        return np.stack([sensing.forward(scene) for scene in blurred_scenes]).astype(np.float64)

    def get_attenuation(self, sensing: SensingOperator) -> np.ndarray:
        """Return (M,): the factor by which the blur scales each measurement of a natural image.

        A complete basis has frequencies that the shift decorrelates from the scene. Amplifying them
        would increase the error, so their factor is divided by that correlation.
        """
        margin = int(4 * self.blur + 1)
        kernels = np.pad(sensing.kernels.astype(float), [(0, 0), (margin,) * 2, (margin,) * 2])
        blurred = ndimage.gaussian_filter(kernels, (0, self.blur, self.blur))
        covariance = compute_cross_covariance(sensing.kernels, margin)
        attenuated, ideal = ((x * covariance).sum((1, 2)) + 1e-30 for x in (blurred, kernels))
        attenuation = np.asarray(attenuated / ideal).clip(_MIN_ATTENUATION, 1)
        if find_basis(sensing):
            phases = np.outer(np.abs(self.shift), np.arange(TILE_SIDE) / TILE_SIDE).clip(max=0.5)
            attenuation /= np.outer(*np.cos(np.pi * phases)).ravel()
        return attenuation.clip(max=1)


def estimate_point_spread(
    sensing: SensingOperator,
    scenes: Sequence[np.ndarray],
    compute_error: Callable[[np.ndarray], np.ndarray],
) -> PointSpread:
    """Fit a point spread by least squares. Return the ideal one unless the fit is significant.

    Args:
        sensing: The operator that measured `scenes`.
        scenes: The (height, width) reference scenes.
        compute_error: Maps a result of `PointSpread.measure_scenes` to the difference between the
            actual measurements and that prediction, which is 0 where there is no measurement.
    """

    def compute_residuals(psf: PointSpread) -> np.ndarray:
        return np.ravel(compute_error(psf.measure_scenes(sensing, scenes)) / sensing.norms)

    # A single pixel is invariant under blur and shift.
    return PointSpread() if scenes[0].size == 1 else fit_point_spread(compute_residuals)


def fit_point_spread(evaluate_fit: Callable[[PointSpread], np.ndarray]) -> PointSpread:
    """Return the point spread that minimises `evaluate_fit`'s residuals, if significantly."""

    def compute_residuals(parameters: np.ndarray) -> np.ndarray:
        blur, down, right = parameters
        return evaluate_fit(PointSpread(blur, (down, right)))

    def compute_jacobian(parameters: np.ndarray) -> np.ndarray:
        perturbed = np.stack([compute_residuals(x) for x in parameters + _STEP * np.eye(3)], 1)
        return np.asarray((perturbed - compute_residuals(parameters)[:, None]) / _STEP)

    baseline = compute_residuals(np.zeros(3))
    bounds = [_MIN_BLUR, -_MAX_SHIFT, -_MAX_SHIFT], [_MAX_BLUR, _MAX_SHIFT, _MAX_SHIFT]
    tolerances = {"ftol": 1e-3, "xtol": 1e-2, "gtol": None, "max_nfev": 12}
    fit = least_squares(compute_residuals, [0.7, 0, 0], compute_jacobian, bounds, **tolerances)
    if (baseline @ baseline - 2 * fit.cost) * np.count_nonzero(
        baseline
    ) <= _MIN_IMPROVEMENT * 2 * fit.cost:
        return PointSpread()
    blur, down, right = (float(value) + 0.0 for value in fit.x.round(3))
    return PointSpread(blur if blur > _MIN_BLUR + 0.05 else 0.0, (down, right))
