"""Correcting a scan's predicted error with probes: measurements of randomly sampled coefficients.

The policy cannot predict texture at frequencies that it never requests. The squared error of a
probe, divided by its sampling probability, is an unbiased estimate of the total squared error.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

# The probability of a probe is its predicted variance to this exponent. Below 1, it limits the
# weight of an error that the policy did not predict.
_VARIANCE_EXPONENT = 0.5
# The number of latest probes from which the correction is computed.
_WINDOW_LENGTH = 400
# A regression of the estimate's error on the probes' mean ratio, both in dB, on photographs: the
# slope for many probes, the probe count that halves it, and the ratio that needs no correction.
_MAX_SLOPE, _HALF_SLOPE_COUNT, _NEUTRAL_RATIO = 0.68, 70, 1.11
# Beyond this ratio the prediction is far off, as in early rounds, and the slope is 1.
_TYPICAL_RATIO = 2
# A lower bound on the mean ratio, which subtracting the noise could make negative.
_MIN_RATIO = 0.1


class Probes(NamedTuple):
    """The probes of one round.

    Attributes:
        indices: Their flat coefficient indices, possibly repeated.
        predictions: Their values in the image that was decoded before the round.
        weights: The factors that convert each squared error into an estimate of the true error
            divided by the predicted error, over the coefficients that the policy did not select.
    """

    indices: np.ndarray
    predictions: np.ndarray
    weights: np.ndarray


class ErrorCorrection(NamedTuple):
    """The ratios of true to predicted error that the latest probes gave."""

    ratios: np.ndarray = np.empty(0)

    @property
    def factor(self) -> float:
        """The factor on the predicted MSE, which is 1 without probes."""
        if not (count := len(self.ratios)):
            return 1
        ratio = max(float(self.ratios.mean()), _MIN_RATIO) / _NEUTRAL_RATIO
        typical_ratio = min(max(ratio, 1 / _TYPICAL_RATIO), _TYPICAL_RATIO)
        factor = typical_ratio**_MAX_SLOPE * ratio / typical_ratio
        return float(factor ** (count / (count + _HALF_SLOPE_COUNT)))

    def add_probes(self, probes: Probes, values: np.ndarray, noise: float) -> ErrorCorrection:
        """Return the correction after `probes` measured `values`, which are NaN where invalid.

        `noise` is the standard deviation of a value.
        """
        ratios = ((values - probes.predictions) ** 2 - noise**2) * probes.weights
        return ErrorCorrection(
            np.append(self.ratios, ratios[np.isfinite(ratios)])[-_WINDOW_LENGTH:]
        )


def sample_coefficients(scores: np.ndarray, count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return `count` flat indices of the log variances `scores`, and the probability of each.

    The sample is stratified and in random order, and omits the scores that are minus infinity.

    >>> indices, probabilities = sample_coefficients(np.array([0, -np.inf, 0]), count=2, seed=0)
    >>> sorted(indices.tolist()), probabilities.tolist()
    ([0, 2], [0.5, 0.5])
    """
    weights = np.exp(_VARIANCE_EXPONENT * (scores.ravel() - scores.max()))
    cumulative, rng = np.cumsum(weights, dtype=np.float64), np.random.default_rng(seed)
    quantiles = (rng.permutation(count) + rng.random(count)) / count
    indices = np.searchsorted(cumulative, quantiles * cumulative[-1], "right")
    return indices, weights[indices] / cumulative[-1]
