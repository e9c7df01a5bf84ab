"""Estimating the noise level from the measurements alone.

Both estimators err low, because a decoder loses more to an overestimate than to an underestimate.
Their constants were chosen for the decoded PSNR of validation scenes.
"""

from collections.abc import Callable

import numpy as np
from scipy import ndimage

# Fewer components than this give no evidence.
_MIN_COUNT = 16

# The fraction of the components, the weakest ones, from which the detail image is synthesised.
DETAIL_SHARE = 0.8
# The number of components in the window of a local energy.
_WINDOW_COUNT = 6
# The quantiles of the local energy, from which a line is extrapolated by `_EXTRAPOLATION` of their
# difference. The margin is the upper quantile times `_MARGIN` over the root of the component count.
_QUANTILES, _EXTRAPOLATION, _MARGIN = (0.1, 0.5), 0.6, 7.5
_REFERENCE_COUNT = 8
# The median magnitude of a standard normal variable.
_NORMAL_MEDIAN = 0.6745

# The components are pooled into bins of this width in the logarithm of their variance.
_BIN_WIDTH = 0.4
# The standard deviation of a bin's log energy about a power law, and the prior of its exponent.
_MODEL_ERROR, _EXPONENT_MEAN, _EXPONENT_STD = 0.3, 0.78, 0.17
_EXPONENTS = _EXPONENT_MEAN + _EXPONENT_STD * np.linspace(-3, 3, 13)
# The noise's variance over that of the scene's weakest component, and the posterior's quantile.
_NOISE_RATIOS, _POSTERIOR_QUANTILE = np.append(0, np.geomspace(1e-1, 1e12, 90)), 0.15
# The prior weight of no noise, relative to that of each other ratio.
_NOISELESS_WEIGHT = 8


class SpatialNoiseEstimator:
    """Finds noise as the floor of the local energy of an image's detail.

    Noise is uniform over the image, whereas a scene has smooth regions. This requires components
    that are ordered by scale, as those of a Hadamard, Fourier or Haar basis are.

    Args:
        variances: The prior variance of each component, (R,).
        synthesise: Maps components, (..., R), to images.
    """

    def __init__(
        self, variances: np.ndarray, synthesise: Callable[[np.ndarray], np.ndarray]
    ) -> None:
        self._synthesise = synthesise
        self._is_detail = variances <= np.quantile(variances, DETAIL_SHARE)
        self._weights = self._is_detail * np.sqrt(np.median(variances) / variances)
        samples = np.random.default_rng(0).standard_normal((_REFERENCE_COUNT, len(variances)))
        squares = np.stack([self._compute_squares(sample) for sample in samples])
        window_area = _WINDOW_COUNT * squares[0].size / self._is_detail.sum()
        self._window_std = np.sqrt(window_area / (4 * np.pi))
        # A partly measured Haar level covers only part of the image.
        self._coverage = ndimage.gaussian_filter(squares.mean(0), 3 * self._window_std) + 1e-12
        self._reference = self._compute_quantiles(squares)

    def estimate_noise(self, components: np.ndarray) -> float:
        """Return the standard deviation of the noise in `components`, (R,), in their units."""
        if (count := self._is_detail.sum()) < _MIN_COUNT:
            return 0
        low, middle = self._compute_quantiles(self._compute_squares(components)) / self._reference
        variance = low - _EXTRAPOLATION * max(middle - low, 0) - _MARGIN * middle / np.sqrt(count)
        # A grating is uniform over the image too, but is confined to a few components.
        limit = np.median(np.abs(components[self._is_detail])) / _NORMAL_MEDIAN
        return float(min(np.sqrt(max(variance, 0)), limit))

    def _compute_squares(self, components: np.ndarray) -> np.ndarray:
        return np.square(self._synthesise((components * self._weights).astype(np.float32)))

    def _compute_quantiles(self, squares: np.ndarray) -> np.ndarray:
        energies = ndimage.gaussian_filter(squares, self._window_std, axes=(-2, -1))
        return np.asarray(np.quantile(energies / self._coverage, _QUANTILES))


def estimate_spectral_noise(components: np.ndarray, variances: np.ndarray) -> float:
    """Return the standard deviation of the noise in `components`, (..., R), in their units.

    A scene's energy is a power of the prior's `variances`, (R,), and that of noise is constant. The
    result is a low quantile of the posterior over both. A variance of 0 denotes pure noise.
    """
    squares = np.square(components, dtype=np.float64).reshape(-1, len(variances))
    if len(redundant := squares[:, variances == 0].ravel()) >= _MIN_COUNT:
        return float(np.sqrt(redundant.mean()))
    # The strongest component is the mean, which does not follow the power law.
    is_detail = (variances > 0) & (variances < variances.max())
    if squares[:, is_detail].size < _MIN_COUNT or not squares[:, is_detail].any():
        return 0
    centres, counts, energies = _pool_components(squares[:, is_detail], variances[is_detail])
    # The axes are the noise ratio, the exponent and the bin. `1 / counts` removes the log's bias.
    models = np.log(np.add.outer(_NOISE_RATIOS, np.exp(np.outer(_EXPONENTS, centres))))
    errors = np.log(energies + 1e-14 * squares.max()) + 1 / counts - models
    weights = 1 / (_MODEL_ERROR**2 + 4 / counts)
    log_scales = errors @ weights / weights.sum()
    costs = (errors - log_scales[..., None]) ** 2 @ weights
    costs += np.square((_EXPONENTS - _EXPONENT_MEAN) / _EXPONENT_STD)
    posterior = np.exp((costs.min() - costs) / 2)
    posterior[0] *= _NOISELESS_WEIGHT
    levels = np.sqrt(_NOISE_RATIOS[:, None] * np.exp(log_scales))
    return float(np.quantile(levels, _POSTERIOR_QUANTILE, method="inverted_cdf", weights=posterior))


def _pool_components(squares: np.ndarray, variances: np.ndarray) -> list[np.ndarray]:
    """Return each occupied bin's mean log variance above the weakest, count and mean square."""
    log_variances = np.log(variances / variances.min())
    bins = (log_variances / _BIN_WIDTH).astype(int)
    counts = np.bincount(bins)
    centres, energies = (
        np.bincount(bins, values)[counts > 0] / counts[counts > 0]
        for values in (log_variances, squares.mean(0))
    )
    return [centres, counts[counts > 0] * len(squares), energies]
