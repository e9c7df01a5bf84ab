"""The linear algebra that a decoder needs of an operator, and its form for orthogonal patterns.

The prior is that of `baselines/prior.py` on a mirrored scene, which the DCT diagonalises. Its mean
is a variance of the DC coefficient here, so that every estimate is linear in the measurements.
"""

from collections.abc import Callable
from functools import cached_property, lru_cache, partial
from typing import Protocol

import numpy as np
from scipy import fft

from fewpix.baselines import prior
from fewpix.sensing.operator import Size
from fewpix.whole_image.noise import DETAIL_SHARE, SpatialNoiseEstimator
from fewpix.whole_image.operator import WholeImageOperator

# The number of random scenes from which each coefficient's prior variance is estimated.
_PROBE_COUNT = 24
# Conjugate gradients stop at this relative residual, or after `_MAX_STEPS`.
_TOLERANCE, _MAX_STEPS = 0.01, 60
# The inverse of the unmeasured part's precision is approximated by this power of the covariance.
_PRECONDITIONER_EXPONENT = 0.6


class Solver(Protocol):
    """The linear estimates of an operator. Arrays may have leading batch axes.

    `y` is in the operator's units. A *component* is a combination of measurements that has the
    noise of a pattern of unit norm, and that the prior nearly decorrelates from the others.
    """

    @property
    def variances(self) -> np.ndarray:
        """Each component's variance under the prior, for a scene in which 1 is white."""

    @property
    def noise_gain(self) -> float:
        """The RMS noise of the orthonormal coefficients of `invert`, over that of a component."""

    def compute_components(self, y: np.ndarray) -> np.ndarray:
        """Return the components of `y`, whose last axis is that of `variances`."""

    def estimate_noise(self, y: np.ndarray) -> float:
        """Return the standard deviation of a component's noise in `y`, (M,), in its units."""

    def discard_components(self, min_variance: float) -> Solver:
        """Return a solver without the components below `min_variance` that amplify noise."""

    def invert(self, y: np.ndarray) -> np.ndarray:
        """Return the image of least norm that fits `y`."""

    def project(self, images: np.ndarray) -> np.ndarray:
        """Return the orthogonal projection of `images` onto the span of the patterns."""

    def estimate(self, y: np.ndarray, noise: float = 0) -> np.ndarray:
        """Return the linear MMSE estimate. If `noise`, in grey levels, is not 0, 1 is white."""


class OrthogonalSolver:
    """The solver of an `operator` whose patterns are orthogonal. It stores no matrix."""

    noise_gain = 1.0

    def __init__(self, operator: WholeImageOperator) -> None:
        self.operator = operator
        self._spectrum = compute_prior_spectrum(operator.size).astype(np.float32)
        self._weights = (1 / operator.norms).astype(np.float32)

    @cached_property
    def variances(self) -> np.ndarray:
        """Each measurement's mean square over seeded random scenes, to about 30 %."""
        rng, amplitudes = np.random.default_rng(0), np.sqrt(self._spectrum)
        squares = np.zeros(len(self._weights), np.float32)
        for _ in range(_PROBE_COUNT):
            is_negative = rng.integers(2, size=amplitudes.shape, dtype=bool)
            scene = invert_dct(np.where(is_negative, -amplitudes, amplitudes))
            squares += np.square(self._analyse(scene))
        return np.maximum(squares / _PROBE_COUNT, self._spectrum.min())

    @cached_property
    def is_multiscale(self) -> bool:
        """Whether a few patterns besides the mean have most of the variance.

        That holds for Hadamard, Fourier and Haar patterns, but not for scrambled ones.
        """
        detail_sum = self.variances.sum(dtype=np.float64) - self.variances.max()
        return bool(np.quantile(self.variances, DETAIL_SHARE) * len(self.variances) < detail_sum)

    def compute_components(self, y: np.ndarray) -> np.ndarray:
        """Return `y` for patterns of unit norm."""
        return np.asarray(y * self._weights, np.float32)

    def estimate_noise(self, y: np.ndarray) -> float:
        """Return the noise of a component, or 0 unless `is_multiscale`."""
        components = self.compute_components(y)
        return self._noise_estimator.estimate_noise(components) if self.is_multiscale else 0

    def discard_components(self, min_variance: float) -> Solver:
        """Return this solver, since none of its components amplifies noise."""
        return self

    def invert(self, y: np.ndarray) -> np.ndarray:
        """Return the inverse transform, with 0 for each coefficient that was not measured."""
        return self._synthesise(self.compute_components(y))

    def project(self, images: np.ndarray) -> np.ndarray:
        """Return the measured part of `images`."""
        return self._synthesise(self._analyse(images))

    def estimate(self, y: np.ndarray, noise: float = 0) -> np.ndarray:
        """Return the scene of the greatest posterior probability, by conjugate gradients."""
        components = self.compute_components(y)
        if noise:
            variance = np.float32((noise / 255) ** 2)
            weights = solve_conjugate_gradients(
                lambda w: (
                    self._analyse(_filter(self._synthesise(w), self._spectrum)) + variance * w
                ),
                components,
                lambda residual: residual / (self.variances + variance),
            )
            # The estimate also interpolates its own denoised components.
            components = components - variance * weights
        return self._interpolate(self._synthesise(components))

    def apply_estimate_adjoint(self, images: np.ndarray) -> np.ndarray:
        """Apply the transpose of `estimate` at a noise of 0, to its tolerance."""
        if len(self._weights) < self._spectrum.size:
            unmeasured = self._solve_unmeasured(images - self.project(images))
            images = images - _filter(unmeasured, 1 / self._spectrum)
        return np.asarray(self._analyse(images) * self._weights)

    def _interpolate(self, images: np.ndarray) -> np.ndarray:
        """Add to `images` the unmeasured part that makes them most probable under the prior."""
        if len(self._weights) == self._spectrum.size:
            return images
        filtered = _filter(images, 1 / self._spectrum)
        return np.asarray(images + self._solve_unmeasured(self.project(filtered) - filtered))

    def _solve_unmeasured(self, images: np.ndarray) -> np.ndarray:
        """Invert the prior's precision within the unmeasured subspace, which contains `images`."""

        def filter_unmeasured(response: np.ndarray, vectors: np.ndarray) -> np.ndarray:
            filtered = _filter(vectors.reshape(images.shape), response)
            return np.reshape(filtered - self.project(filtered), (*images.shape[:-2], -1))

        apply_precision = partial(filter_unmeasured, 1 / self._spectrum)
        precondition = partial(filter_unmeasured, self._spectrum**_PRECONDITIONER_EXPONENT)
        vectors = images.reshape(*images.shape[:-2], -1)
        solution = solve_conjugate_gradients(apply_precision, vectors, precondition)
        solution = solution.reshape(images.shape)
        # For a uniform image, the solution is amplified rounding error in the measured part.
        return np.asarray(solution - self.project(solution))

    @cached_property
    def _noise_estimator(self) -> SpatialNoiseEstimator:
        return SpatialNoiseEstimator(self.variances, self._synthesise)

    def _analyse(self, images: np.ndarray) -> np.ndarray:
        return self.compute_components(self.operator.forward(images))

    def _synthesise(self, components: np.ndarray) -> np.ndarray:
        return self.operator.adjoint(components * self._weights)


@lru_cache(maxsize=4)
def compute_prior_spectrum(size: Size) -> np.ndarray:
    """Return the mean square of each orthonormal DCT coefficient of a scene of `size`."""
    spectrum = prior.compute_dct_spectrum(size)
    spectrum[0, 0] = (prior.PRIOR_MEAN**2 + prior.PRIOR_STD**2) * spectrum.size
    return spectrum


def compute_dct(images: np.ndarray) -> np.ndarray:
    """Return the orthonormal DCT-II along the last two axes."""
    return np.asarray(fft.dctn(images, axes=(-2, -1), norm="ortho"))


def invert_dct(coefficients: np.ndarray) -> np.ndarray:
    """Invert `compute_dct`."""
    return np.asarray(fft.idctn(coefficients, axes=(-2, -1), norm="ortho"))


def _filter(images: np.ndarray, response: np.ndarray) -> np.ndarray:
    return invert_dct(compute_dct(images) * response)


def solve_conjugate_gradients(
    apply_matrix: Callable[[np.ndarray], np.ndarray],
    right_side: np.ndarray,
    precondition: Callable[[np.ndarray], np.ndarray] = np.copy,
) -> np.ndarray:
    """Solve a positive definite system for each vector along the last axis of `right_side`.

    Unlike SciPy's, it advances a batch together, and measures the residual in the norm of the
    preconditioner, in which a large DC does not hide the error of the other elements.
    """

    def divide(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
        return np.divide(numerator, denominator, np.zeros_like(numerator), where=denominator > 0)

    solution, residual = np.zeros_like(right_side), right_side.copy()
    direction = precondition(residual)
    norm = np.vecdot(residual, direction, keepdims=True)
    limit = _TOLERANCE**2 * norm
    for _ in range(_MAX_STEPS):
        if (norm <= limit).all():
            break
        change = apply_matrix(direction)
        step_size = divide(norm, np.vecdot(direction, change, keepdims=True)) * (norm > limit)
        solution += step_size * direction
        residual -= step_size * change
        step = precondition(residual)
        norm, previous_norm = np.vecdot(residual, step, keepdims=True), norm
        direction = step + divide(norm, previous_norm) * direction
    return solution
