"""The policy's NumPy evaluation, which shares products among orientations and works in strips."""

import numpy as np
import pytest

from fewpix.sensing import policy
from graphs import generate_policy

RNG = np.random.default_rng(0)
BLOCK_SHAPES = {"reduce0": (8, 2), "context0": (18, 8), "expand0": (8, 8), "project0": (8, 8)}
WEIGHTS = dict(generate_policy(RNG).weights)
for name, shape in (BLOCK_SHAPES | {"skip": (256,)}).items():
    WEIGHTS[name] = (0.3 * RNG.normal(size=shape)).astype(np.float32)
ESTIMATE = RNG.normal(size=(37, 3, 256)).astype(np.float32)
MASK = RNG.random(ESTIMATE.shape) < 0.3


def predict_error():
    return policy.SamplingPolicy(WEIGHTS).predict_error(ESTIMATE, ESTIMATE * MASK, MASK, 5)


def reorient_coefficients(tensor, transposes, step):
    if transposes:
        blocks = tensor.reshape(*tensor.shape[:2], 16, 16).transpose(1, 0, 3, 2)
        tensor = blocks.reshape(*blocks.shape[:2], 256)
    return tensor[::step, ::step]


def test_prediction_is_mean_of_four_orientations():
    predictions, weights = [], WEIGHTS | policy.CONSTANTS
    for orientation in ((False, 1), (False, -1), (True, 1), (True, -1)):
        estimate, mask = (reorient_coefficients(x, *orientation) for x in (ESTIMATE, MASK * 1.0))
        result = policy.run_policy(np, weights, estimate, estimate * mask, mask, 5 / 255)
        predictions.append(reorient_coefficients(result.log_variance, *orientation))
    np.testing.assert_allclose(predict_error().log_variance, np.mean(predictions, 0), atol=1e-4)


@pytest.mark.parametrize("field", policy.ErrorPrediction._fields)
def test_strips_equal_whole_grid(monkeypatch, field):
    expected = getattr(predict_error(), field)
    monkeypatch.setattr(policy, "_STRIP_TILES", 1)
    np.testing.assert_allclose(getattr(predict_error(), field), expected, rtol=1e-5, atol=1e-5)
