"""The bench encoder, against `Model.measure`."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from skimage.data import camera

import fewpix
from fewpix.networks.bench_encoder import BenchEncoder
from fewpix.optics.bench import load_bench

SCENE = camera()[::2, ::2] / np.float32(255)


@pytest.mark.parametrize("preset", ["lab", "lab-array"])
def test_measurements_and_noise_match_virtual_bench(preset):
    model = fewpix.load("fast-4")
    noisy = replace(load_bench(preset), falloff=0, photons=1e5, read_noise=0.3, flicker=0.002)
    noiseless = replace(noisy, photons=np.inf, read_noise=0, flicker=0, adc_bits=0)
    torch.manual_seed(0)
    actual, expected = [], []
    for bench in (noiseless, noisy):
        y = BenchEncoder(model.sensing, bench)(torch.from_numpy(SCENE)[None, None])
        actual.append(y[0].permute(1, 2, 0).numpy())
        expected.append(model.measure(SCENE, bench=bench).y)
    assert np.abs(expected[0] - model.measure(SCENE).y).max() > 1
    np.testing.assert_allclose(actual[0], expected[0], atol=0.003)
    assert np.std(actual[1] - actual[0]) == pytest.approx(
        np.std(expected[1] - expected[0]), rel=0.1
    )
