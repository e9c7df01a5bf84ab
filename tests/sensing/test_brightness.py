"""Estimating a scene's brightness from its measurements."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fewpix
from fewpix.sensing.brightness import estimate_brightness, get_peak_lower_bound

MODEL = fewpix.load("fast-10")


@given(st.integers(0, 2**32 - 1), st.integers(1, 40), st.floats(1e-3, 1))
def test_lower_bound_never_exceeds_peak(seed, height, peak):
    scene = np.random.default_rng(seed).random((height, 24)).round() * peak
    assert get_peak_lower_bound(MODEL.sensing.forward(scene), MODEL.sensing) <= peak * 1.0001


def test_uniform_scene_brightness():
    estimate = estimate_brightness(MODEL.measure(np.full((48, 48), 0.1)).y, MODEL.sensing)
    assert estimate == pytest.approx((0.1, 0.1, 0.1), rel=0.06)


def test_kernel_batch_size_does_not_change_estimate(monkeypatch):
    y = MODEL.sensing.forward(np.random.default_rng(0).random((32, 48)))
    expected = estimate_brightness(y, MODEL.sensing)
    monkeypatch.setattr("fewpix.sensing.operator._BATCH_WEIGHTS", 7 * MODEL.sensing.kernels[0].size)
    # The weights are cached by operator, so a copy recomputes them.
    assert estimate_brightness(y, replace(MODEL.sensing)) == pytest.approx(expected, rel=1e-6)
