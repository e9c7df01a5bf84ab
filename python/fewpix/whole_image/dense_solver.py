"""The solver of patterns that are not orthogonal, such as speckle, by matrix factorisations."""

from copy import copy

import numpy as np
from scipy import linalg

from fewpix.whole_image.noise import estimate_spectral_noise
from fewpix.whole_image.solver import compute_dct, compute_prior_spectrum, invert_dct

# A component whose variance is below this fraction of the largest is rounding error.
_RANK_TOLERANCE = 1e-13


class DenseSolver:
    """The `Solver` of `patterns`, (M, height, width), which may be linearly dependent.

    The components are the eigenvectors of the measurements' prior covariance, by decreasing
    variance. A Cholesky factor orthonormalises their patterns in that order, so that one
    factorisation serves every noise level. Speckle is too ill-conditioned for float32.

    Attributes:
        variances: As for `Solver`. Those of redundant measurements are 0.
        rank: The number of leading components that the estimates use.
    """

    def __init__(self, patterns: np.ndarray) -> None:
        self.size = patterns.shape[1], patterns.shape[2]
        self._spectrum = compute_prior_spectrum(self.size).ravel()
        rows = compute_dct(patterns.astype(np.float64)).reshape(len(patterns), -1)
        norms = np.sqrt(np.vecdot(rows, rows))
        self._weights = 1 / np.where(norms, norms, 1)
        rows *= self._weights[:, None]
        self._reduction: np.ndarray | None = None
        if len(rows) > rows.shape[1]:
            self._reduction, rows = linalg.qr(rows, overwrite_a=True, mode="economic")
        self._rows = rows
        whitened = rows * np.sqrt(self._spectrum)
        variances, vectors = np.linalg.eigh(whitened @ whitened.T)
        self.variances = np.where(variances > _RANK_TOLERANCE * variances[-1], variances, 0)[::-1]
        self._rotation = np.ascontiguousarray(vectors.T[::-1])
        self.rank = int(np.count_nonzero(self.variances))
        rotation = self._rotation[: self.rank]
        factor = np.linalg.cholesky(rotation @ (rows @ rows.T) @ rotation.T)
        # This matrix maps the measurements of `_rows` to orthonormal coefficients.
        self._whitening = linalg.solve_triangular(factor, rotation, lower=True)
        self._noise_variances = np.vecdot(self._whitening, self._whitening)

    @property
    def noise_gain(self) -> float:
        """As for `Solver`."""
        return float(np.sqrt(self._noise_variances[: self.rank].mean()))

    def build_orthonormal_patterns(self) -> np.ndarray:
        """Return the patterns, (rank, height, width), whose measurements `whiten` computes."""
        return self._synthesise(self._whitening[: self.rank] @ self._rows)

    def whiten(self, y: np.ndarray) -> np.ndarray:
        """Return the orthonormal coefficients, (..., rank), of the measurements `y`."""
        return np.asarray(self._reduce(y) @ self._whitening[: self.rank].T)

    def compute_components(self, y: np.ndarray) -> np.ndarray:
        """As for `Solver`."""
        return np.asarray(self._reduce(y) @ self._rotation.T)

    def estimate_noise(self, y: np.ndarray) -> float:
        """As for `Solver`. Any leading axes of `y` are pooled."""
        return estimate_spectral_noise(self.compute_components(y), self.variances)

    def discard_components(self, min_variance: float) -> DenseSolver:
        """As for `Solver`. The result shares this solver's matrices."""
        solver = copy(self)
        solver.rank = max(int(np.count_nonzero(self.variances[: self.rank] >= min_variance)), 1)
        return solver

    def invert(self, y: np.ndarray) -> np.ndarray:
        """Return the pseudo-inverse of `y`."""
        return self._synthesise(self.whiten(y) @ self._whitening[: self.rank] @ self._rows)

    def project(self, images: np.ndarray) -> np.ndarray:
        """As for `Solver`."""
        vectors = compute_dct(images.astype(np.float64)).reshape(*images.shape[:-2], -1)
        whitening = self._whitening[: self.rank]
        return self._synthesise(vectors @ self._rows.T @ whitening.T @ whitening @ self._rows)

    def estimate(self, y: np.ndarray, noise: float = 0) -> np.ndarray:
        """As for `Solver`."""
        components = self.compute_components(y)[..., : self.rank]
        weights = components / (self.variances[: self.rank] + (noise / 255) ** 2)
        return self._synthesise(weights @ self._rotation[: self.rank] @ self._rows * self._spectrum)

    def apply_estimate_adjoint(self, images: np.ndarray) -> np.ndarray:
        """Apply the transpose of `estimate` at a noise of 0."""
        vectors = compute_dct(images.astype(np.float64)).reshape(*images.shape[:-2], -1)
        rotation, variances = self._rotation[: self.rank], self.variances[: self.rank]
        y = (vectors * self._spectrum @ self._rows.T @ rotation.T / variances) @ rotation
        return np.asarray((y if self._reduction is None else y @ self._reduction.T) * self._weights)

    def _reduce(self, y: np.ndarray) -> np.ndarray:
        """Return the measurements of `_rows`, which are at most as many as the pixels."""
        y = y * self._weights
        return y if self._reduction is None else y @ self._reduction

    def _synthesise(self, vectors: np.ndarray) -> np.ndarray:
        """Return the float32 images of flattened DCT coefficients."""
        return invert_dct(vectors.reshape(*vectors.shape[:-1], *self.size)).astype(np.float32)
