"""The solver of a user's kernels on a grid of tiles, which may overlap."""

from copy import copy
from functools import cached_property

import numpy as np

from fewpix.baselines.mmse import solve_mmse
from fewpix.sensing.operator import SensingOperator
from fewpix.whole_image.dense import TiledOperator
from fewpix.whole_image.dense_solver import DenseSolver
from fewpix.whole_image.solver import solve_conjugate_gradients

# Partial and overlapping tiles make the Gram matrix singular, so it gets this multiple of identity.
_RIDGE = 1e-4
# The lowest noise level in grey levels at which `solve_mmse` is well conditioned.
_MIN_NOISE = 0.25


class TiledSolver:
    """The `Solver` of `operator`, whose components are those of each tile in turn.

    It orthonormalises the kernels, after which conjugate gradients need one step for whole tiles
    that do not overlap.
    """

    def __init__(self, operator: TiledOperator) -> None:
        self.operator, self._tile = operator, DenseSolver(operator.sensing.kernels)

    @property
    def variances(self) -> np.ndarray:
        """As for `Solver`, for one tile."""
        return self._tile.variances

    @property
    def noise_gain(self) -> float:
        """As for `Solver`."""
        return self._tile.noise_gain

    def compute_components(self, y: np.ndarray) -> np.ndarray:
        """Return the components, (..., tile rows, tile columns, R)."""
        return self._tile.compute_components(self._reshape_to_grid(y))

    def estimate_noise(self, y: np.ndarray) -> float:
        """As for `Solver`, from all tiles together."""
        return self._tile.estimate_noise(self._reshape_to_grid(y))

    def discard_components(self, min_variance: float) -> TiledSolver:
        """As for `Solver`."""
        if (tile := self._tile.discard_components(min_variance)).rank == self._tile.rank:
            return self
        solver = copy(self)
        solver._tile = tile
        vars(solver).pop("_orthonormal", None)
        return solver

    def invert(self, y: np.ndarray) -> np.ndarray:
        """As for `Solver`."""
        return self._solve_least_norm(self._whiten(y))

    def project(self, images: np.ndarray) -> np.ndarray:
        """As for `Solver`."""
        return self._solve_least_norm(self._orthonormal.forward(images))

    def estimate(self, y: np.ndarray, noise: float = 0) -> np.ndarray:
        """As for `Solver`, with each block from the tiles that touch it."""
        operator, coefficients = self._orthonormal, self._whiten(y)
        level = max(noise * self.noise_gain, _MIN_NOISE)
        # The prior of `solve_mmse` has a fixed mean, so the scene is scaled to peak near white.
        scale = 1 if noise else np.abs(self._tile.estimate(self._reshape_to_grid(y))).max()
        grids = coefficients.reshape(-1, *operator.grid_shape) / (scale or 1)
        estimates = [solve_mmse(grid, operator.sensing, operator.size, level) for grid in grids]
        images = scale * np.reshape(estimates, (*y.shape[:-1], *operator.size))
        if not noise:
            images += self._solve_least_norm(coefficients - operator.forward(images))
        return images.astype(np.float32)

    @cached_property
    def _orthonormal(self) -> TiledOperator:
        kernels = self._tile.build_orthonormal_patterns()
        sensing = SensingOperator(kernels, self.operator.sensing.tiling)
        return TiledOperator(sensing, self.operator.size)

    def _reshape_to_grid(self, y: np.ndarray) -> np.ndarray:
        return y.reshape(*y.shape[:-1], *self.operator.grid_shape)

    def _whiten(self, y: np.ndarray) -> np.ndarray:
        """Return the measurements of `_orthonormal`."""
        coefficients = self._tile.whiten(self._reshape_to_grid(y))
        return coefficients.reshape(*y.shape[:-1], -1).astype(np.float32)

    def _solve_least_norm(self, coefficients: np.ndarray) -> np.ndarray:
        operator = self._orthonormal
        weights = solve_conjugate_gradients(
            lambda vector: operator.forward(operator.adjoint(vector)) + _RIDGE * vector,
            coefficients,
        )
        return operator.adjoint(weights) * np.float32(1 + _RIDGE)
