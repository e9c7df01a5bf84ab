"""The measurement residual."""

from dataclasses import replace

import numpy as np
import pytest
from skimage.data import camera

import fewpix
from fewpix.baselines.residual import RESIDUAL_WARNING_THRESHOLD, compute_residual

IMAGE = camera()[100:228:2, 180:340:2]


def test_residual_is_in_noise_units():
    model = fewpix.load("fast-10")
    assert compute_residual(IMAGE, model.measure(IMAGE)) < 1e-3
    assert compute_residual(IMAGE, model.measure(IMAGE, noise=10)) == pytest.approx(10, rel=0.1)
    capture = model.measure(IMAGE, noise=10)
    assert model.decode(capture).misfit < RESIDUAL_WARNING_THRESHOLD
    assert (
        model.decode(replace(capture, y=np.roll(capture.y, 1, 2))).misfit
        > RESIDUAL_WARNING_THRESHOLD
    )
