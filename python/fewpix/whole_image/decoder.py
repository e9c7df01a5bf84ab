"""Decoding the bands of a whole-image capture, by a masked decoder or by a baseline."""

from collections.abc import Iterator
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fewpix.baselines.fista import select_tv_weight, solve_total_variation
from fewpix.sensing.masked_input import MAX_NOISE
from fewpix.sensing.operator import Size
from fewpix.whole_image.capture import WholeImageCapture
from fewpix.whole_image.dense import DenseOperator, TiledOperator
from fewpix.whole_image.dense_solver import DenseSolver
from fewpix.whole_image.operator import WholeImageOperator
from fewpix.whole_image.passes import Pass, average_passes, restore_measurements
from fewpix.whole_image.solver import OrthogonalSolver, Solver
from fewpix.whole_image.tiled_solver import TiledSolver

if TYPE_CHECKING:
    from fewpix.inference.projected import ProjectedDecoder

# A component is discarded if its prior variance is below this fraction of the noise's.
MIN_SIGNAL_TO_NOISE = 0.25
# A scene is signed if this quantile of its estimate is below minus `_MAX_UNDERSHOOT` of the peak.
_DARK_QUANTILE, _MAX_UNDERSHOOT = 0.1, 0.1
# The patterns do not measure the mean if a uniform image has less of its energy in their span.
_MIN_MEAN_ENERGY = 1e-4
# Without the mean, this quantile of the image is set to 0.
BLACK_QUANTILE = 0.01
# The baselines assume at least this noise in grey levels, as they do for tiles.
_MIN_BASELINE_NOISE = 1.0


class Problem(NamedTuple):
    """The measurements of one band, scaled so that the scene peaks near white.

    Attributes:
        solver: The solver, without the components that are mostly noise.
        y: The scaled measurements.
        initial: The linear estimate that reproduces `y`.
        noise: The noise of a component of the scaled measurements, in grey levels.
        scale: The factor that restores the units of the measurements.
    """

    solver: Solver
    y: np.ndarray
    initial: np.ndarray
    noise: float
    scale: float

    @property
    def image_noise(self) -> float:
        """The noise of an orthonormal coefficient of `initial`, in grey levels."""
        return self.noise * self.solver.noise_gain

    @property
    def black_level(self) -> float:
        """The least pixel value: 0, or minus infinity for a scene that is evidently signed."""
        limit = -_MAX_UNDERSHOOT * self.initial.max()
        return 0 if np.quantile(self.initial, _DARK_QUANTILE) >= limit else -np.inf


def decode_bands(
    capture: WholeImageCapture, method: ProjectedDecoder | str
) -> Iterator[np.ndarray]:
    """Yield each band of `capture` as a float32 image, unclipped, in the measurements' units.

    If no pattern measures the scene's mean, the darkest part of the image is 0.

    Args:
        capture: The measurements. If its `noise` is None, that is estimated for each band.
        method: A masked decoder, or the baseline "inverse", "mmse" or "tv".
    """
    solver = get_solver(capture.operator)
    has_mean = measures_mean(solver, capture.operator.size)
    for index, y in enumerate(capture.bands):
        if method == "inverse" or not y.any():
            yield solver.invert(y)
            continue
        problem = prepare_problem(solver, y, capture.get_band_noise(index))
        if isinstance(method, str):
            image = _solve_baseline(problem, method)
        else:
            image = _refine_repeatedly(problem, method)
        image = image if has_mean else image - np.quantile(image, BLACK_QUANTILE)
        yield image * np.float32(problem.scale)


def measures_mean(solver: Solver, size: Size) -> bool:
    """Return whether the patterns of `solver` measure the mean of an image of `size`."""
    return bool(solver.project(np.ones(size, np.float32)).mean() > _MIN_MEAN_ENERGY)


@lru_cache(maxsize=1)
def get_solver(operator: WholeImageOperator) -> Solver:
    """Return the solver of `operator`. The last one is cached, for the frames of a video."""
    if isinstance(operator, TiledOperator):
        return TiledSolver(operator)
    solver = OrthogonalSolver(operator)
    if isinstance(operator, DenseOperator) and not (
        operator.is_orthogonal and solver.is_multiscale
    ):
        return DenseSolver(operator.patterns)
    return solver


def prepare_problem(solver: Solver, y: np.ndarray, noise: float | None) -> Problem:
    """Scale the measurements `y` of one band, whose `noise` is as for a capture, or None."""
    # The first scaling keeps the squares of weak measurements within the range of float32.
    unit = float(np.abs(y).max()) or 1
    y = y / unit
    if noise is None:
        noise = 255 * unit * solver.estimate_noise(y)
    noise /= unit
    if noise and solver.noise_gain > 1:
        # Amplified noise would dominate the peak, so it comes from the strongest components.
        strongest = solver.discard_components(np.quantile(solver.variances, 0.9))
        relative_noise = noise / 255 / (np.abs(strongest.estimate(y)).max() or 1)
        solver = solver.discard_components(MIN_SIGNAL_TO_NOISE * relative_noise**2)
    initial = solver.estimate(y)
    peak = max(float(np.abs(initial).max()), noise * solver.noise_gain / MAX_NOISE) or 1
    return Problem(solver, y / peak, initial / peak, noise / peak, unit * peak)


def _refine_repeatedly(problem: Problem, decoder: ProjectedDecoder) -> np.ndarray:
    """Return the mean of the decoder's passes after the first."""
    solver, initial, black_level = problem.solver, problem.initial, problem.black_level

    def refine_image(image: np.ndarray, offset: Size) -> np.ndarray:
        step = Pass(solver, initial.shape, problem.image_noise, offset)
        padded = decoder.refine_image(step.pad_images(image), step.project, step.noise)
        return step.crop_images(padded)

    return average_passes(
        initial, refine_image, lambda x: restore_measurements(x, initial, solver, black_level)
    )


class Projection(NamedTuple):
    """The projection of `solver` as an operator, on which FISTA converges for any patterns."""

    solver: Solver
    norms: np.ndarray = np.ones((), np.float32)

    def forward(self, scene: np.ndarray) -> np.ndarray:
        """Return the measured part of `scene`."""
        return self.solver.project(scene)

    def adjoint(self, y: np.ndarray, size: Size) -> np.ndarray:
        """Return `y`, which is in the range of `forward`."""
        return y


def _solve_baseline(problem: Problem, method: str) -> np.ndarray:
    solver = problem.solver
    image = solver.estimate(problem.y, problem.noise) if problem.noise else problem.initial
    if method == "mmse":
        return image
    weight = select_tv_weight(max(problem.image_noise, _MIN_BASELINE_NOISE))
    target, limits = solver.project(problem.initial), (problem.black_level, np.inf)
    return solve_total_variation(target, Projection(solver), image, weight, limits=limits)
