"""Estimating the process noise: the variance of the change that motion does not predict.

A coefficient's change is modelled as `a * distortion + b * novelty`. The distortion is the local
power of the predicted image, weighted towards high frequencies, and models inexact motion. The
novelty is a generic spectrum, and models new content. Each tile has a posterior over a grid of
hypotheses (a, b), from its innovations, those of its neighbours and its previous posterior.
"""

from __future__ import annotations

import numpy as np

from fewpix.sensing.basis import KERNEL_COUNT, KERNEL_FREQUENCIES, TILE_SIDE
from fewpix.sensing.video_motion import Observations
from fewpix.sensing.video_warp import sum_neighbourhood

_HYPOTHESES = np.array(
    np.meshgrid([0, 0.002, 0.01, 0.05, 0.2, 0.7, 2], [0, 1e-4, 1e-3, 0.01, 0.1, 1, 10]), np.float32
).reshape(2, -1)
_FREQUENCIES = (1 + KERNEL_FREQUENCIES).astype(np.float32)
_IS_AC = KERNEL_FREQUENCIES > 0
_DISTORTION_SPECTRUM = _FREQUENCIES**2 / (_FREQUENCIES**2 + 8**2)
_NOVELTY_SPECTRUM = (0.4 / _FREQUENCIES**2 + 0.0015) * np.where(_IS_AC, 1, 4).astype(np.float32)
# The degrees of freedom of the Student's t distribution of an innovation.
_DEGREES_OF_FREEDOM = 4
# The exponents of an adjacent tile's likelihood, and of the previous frame's posterior.
_NEIGHBOUR_WEIGHT, _HISTORY_WEIGHT = 0.35, 0.3
# The measured innovations understate the others, since the motion was fitted to them.
_INFLATION = 3.0
# The weight of an adjacent tile, and of an adjacent frequency, in the local power.
_TILE_WEIGHT, _FREQUENCY_DECAY = 0.1, 0.35


def _build_smoothing_matrix() -> np.ndarray:
    """Return the (256, 256) matrix that averages AC power over frequency, after whitening."""
    weights = _FREQUENCY_DECAY ** np.abs(np.subtract.outer(*[np.arange(TILE_SIDE)] * 2))
    weights, whitening = np.kron(weights, weights) * _IS_AC[:, None], _FREQUENCIES**2.8
    return np.asarray(weights / weights.sum(0) * whitening[:, None] / whitening, np.float32)


_SMOOTHING_MATRIX = _build_smoothing_matrix()


def compute_local_power(coefficients: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """Return the expected square of each coefficient, from the AC coefficients near it."""
    power = (coefficients**2 + variance).reshape(-1, KERNEL_COUNT) @ _SMOOTHING_MATRIX
    power = sum_neighbourhood(power.reshape(variance.shape), _TILE_WEIGHT)
    return power / (1 + 2 * _TILE_WEIGHT) ** 2


def estimate_change(
    innovations: Observations,
    variance: np.ndarray,
    predicted: np.ndarray,
    power: np.ndarray,
    peak: float,
    history: np.ndarray | None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the variance of each coefficient's change, and each tile's posterior.

    Args:
        innovations: The measurements minus their prediction.
        variance: The variance of each innovation, if nothing has changed.
        predicted: The predicted coefficients, (tile rows, tile columns, 256).
        power: Their `compute_local_power`.
        peak: The level of the scene's brightest tile.
        history: The previous frame's posterior, if it had a prediction.
    """
    distortion = (power + predicted**2 * _IS_AC) / 2 * _DISTORTION_SPECTRUM
    novelty = _NOVELTY_SPECTRUM * np.float32(peak**2)
    shapes = innovations.gather_values(distortion), novelty[innovations.indices % KERNEL_COUNT]
    total = variance[:, None] + np.stack(shapes, 1) @ _HYPOTHESES
    excess = np.log1p(innovations.y[:, None] ** 2 / _DEGREES_OF_FREEDOM / total)
    costs = np.log(total) + (_DEGREES_OF_FREEDOM + 1) * excess
    log_likelihood = innovations.sum_tiles(costs, power.shape[:2]) / -2

    log_prior = _NEIGHBOUR_WEIGHT * (sum_neighbourhood(log_likelihood, 1) - log_likelihood)
    log_prior += np.log(_apply_softmax(log_likelihood).mean((0, 1)) + 1e-4)
    if history is not None:
        log_prior += _HISTORY_WEIGHT * np.log(history + 1e-3)
    # A tile may differ from its neighbours and its past, so no hypothesis is excluded.
    prior = _apply_softmax(log_prior)
    posterior = _apply_softmax(log_likelihood + np.log(prior + 0.05 * prior.mean((0, 1)) + 1e-6))
    factors = _INFLATION * posterior @ _HYPOTHESES.T
    return factors[..., :1] * distortion + factors[..., 1:] * novelty, posterior


def _apply_softmax(logits: np.ndarray) -> np.ndarray:
    weights = np.exp(logits - logits.max(-1, keepdims=True))
    return np.asarray(weights / weights.sum(-1, keepdims=True))
