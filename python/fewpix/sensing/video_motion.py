"""Estimating a frame's motion from its measurements, with no image of that frame.

Gauss-Newton iterations minimise a robust sum of the squared differences between the measurements
and their prediction, plus the total variation of the motion field. Each iteration expects a smaller
error of the vectors, and so gives more weight to high frequencies: the search is coarse to fine.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fewpix.sensing.basis import KERNEL_COUNT, KERNEL_FREQUENCIES, TILE_SIDE
from fewpix.sensing.video_warp import MAX_MOTION, ReferenceFrame, sum_neighbourhood

# The RMS error of a vector, in pixels, that each iteration expects.
_EXPECTED_ERRORS = 4.0, 2.0, 1.0, 0.5, 0.25
# The largest step of an iteration, in multiples of its expected error.
_MAX_STEP = 3
# A measurement's weight is 1 / (its variance + this factor * its squared residual).
_OUTLIER_FACTOR = 0.15
# The penalties per pixel of difference between adjacent vectors, and for a vector that is not 0.
_SMOOTHNESS, _SPARSITY = 2.0, 0.3
_JACOBI_STEP_COUNT = 8
# The largest RMS error of a final vector, relative to its length.
_MAX_RELATIVE_ERROR = 2.5
# The expected phase error, in radians, at which a measurement's weight is halved.
_PHASE_LIMIT = 1.0
# Each kernel's squared change for a shift of one pixel, relative to its power.
_SHIFT_SENSITIVITY = ((KERNEL_FREQUENCIES + 0.5) * np.pi / TILE_SIDE) ** 2 / 2


class Observations(NamedTuple):
    """The measurements of one plane, in ascending order of their flat `indices` in the grid."""

    indices: np.ndarray
    y: np.ndarray

    def gather_values(self, coefficients: np.ndarray) -> np.ndarray:
        """Return the measured elements of `coefficients`, (tile rows, tile columns, 256)."""
        return np.asarray(coefficients.take(self.indices))

    def sum_tiles(self, values: np.ndarray, grid: tuple[int, ...]) -> np.ndarray:
        """Return each tile's sum, (*`grid`, k), of `values`, (measurements, k)."""
        tiles = self.indices // KERNEL_COUNT
        starts = np.flatnonzero(np.diff(tiles, prepend=-1))
        sums = np.zeros((grid[0] * grid[1], values.shape[1]), values.dtype)
        sums[tiles[starts]] = np.add.reduceat(values, starts)
        return sums.reshape(*grid, -1)


def estimate_motion(
    reference: ReferenceFrame,
    observations: Observations,
    variance: np.ndarray,
    power: np.ndarray,
    initial: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the motion vectors and their variances, each (tile rows, tile columns, 2).

    Args:
        reference: The previous frame.
        observations: The measurements of this frame.
        variance: The variance of each measurement's residual, if the motion is exact.
        power: The expected square of each measurement.
        initial: The previous frame's motion. Each tile starts from it or from 0.
    """
    grid = initial.shape[:2]
    sensitivity = _SHIFT_SENSITIVITY[observations.indices % KERNEL_COUNT]
    shift_variance = power * sensitivity

    def compute_cost(motion: np.ndarray) -> np.ndarray:
        predicted = observations.gather_values(reference.predict(motion).coefficients)
        cost = np.log1p((observations.y - predicted) ** 2 / (variance + 0.1 * shift_variance))
        return sum_neighbourhood(observations.sum_tiles(cost[:, None], grid), 0.7)

    motion = initial * (compute_cost(initial) < compute_cost(np.zeros_like(initial)))
    for error in _EXPECTED_ERRORS:
        predicted, vertical, horizontal = map(observations.gather_values, reference.predict(motion))
        residual = observations.y - predicted
        weight = 1 / (variance + error**2 * shift_variance + _OUTLIER_FACTOR * residual**2)
        # The linearisation fails for a kernel whose phase the expected error changes too much.
        weight /= 1 + (sensitivity * (error / _PHASE_LIMIT) ** 2) ** 2
        left = np.stack([vertical, horizontal, vertical, vertical, horizontal], 1)
        right = np.stack([vertical, horizontal, horizontal, residual, residual], 1)
        sums = observations.sum_tiles(left * weight[:, None] * right, grid)
        diagonal, cross, gradient = np.split(sums, [2, 3], 2)
        solution, uncertainty = _solve_motion(motion, diagonal, cross, gradient, error)
        step = (solution - motion).clip(-_MAX_STEP * error, _MAX_STEP * error)
        motion = (motion + step).clip(-MAX_MOTION, MAX_MOTION)
    # A tile whose vector is near 0 is taken to be static.
    return motion, np.minimum(uncertainty, (_MAX_RELATIVE_ERROR * _compute_length(motion)) ** 2)


def _solve_motion(
    motion: np.ndarray, diagonal: np.ndarray, cross: np.ndarray, gradient: np.ndarray, error: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the vectors that minimise the linearised cost, and their variances.

    Args:
        motion: The vectors at which the cost was linearised.
        diagonal: The diagonal of each tile's 2x2 Hessian, and `cross` its other element.
        gradient: The right-hand side of each tile's normal equations for a step.
        error: The expected error of `motion`, in pixels.
    """
    target = gradient + diagonal * motion + cross * motion[..., ::-1]
    # The common translation is solved first, since Jacobi steps converge slowly on it.
    totals = diagonal.sum((0, 1)) * (1 + 1e-9) + 0.01, cross.sum(), gradient.sum((0, 1))
    motion = motion + _solve_symmetric(*totals)
    edge_weights = [
        _SMOOTHNESS / max(error, 1) ** 2 / np.hypot(_compute_length(steps), 0.1 + error / 2)
        for steps in (np.diff(motion, axis=0), np.diff(motion, axis=1))
    ]

    def sum_neighbours(vectors: np.ndarray) -> np.ndarray:
        total = np.zeros_like(vectors)
        total[1:] += edge_weights[0] * vectors[:-1]
        total[:-1] += edge_weights[0] * vectors[1:]
        total[:, 1:] += edge_weights[1] * vectors[:, :-1]
        total[:, :-1] += edge_weights[1] * vectors[:, 1:]
        return total

    shrinkage = _SPARSITY * error / (10 * _compute_length(motion) ** 2 + error**2)
    diagonal = diagonal + sum_neighbours(np.ones_like(motion)) + shrinkage
    for _ in range(_JACOBI_STEP_COUNT):
        motion = _solve_symmetric(diagonal, cross, target + sum_neighbours(motion))
    return motion, 1 / (diagonal - cross**2 / diagonal[..., ::-1])


def _solve_symmetric(diagonal: np.ndarray, cross: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Solve 2x2 systems whose `diagonal` and right-hand side `target` are on the last axis."""
    swapped = diagonal[..., ::-1]
    solution = (swapped * target - cross * target[..., ::-1]) / (diagonal * swapped - cross**2)
    return np.asarray(solution)


def _compute_length(vectors: np.ndarray) -> np.ndarray:
    return np.asarray(np.hypot(vectors[..., :1], vectors[..., 1:]))
