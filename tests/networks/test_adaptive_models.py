"""The quality of the shipped adaptive models."""

import numpy as np
import pytest
from skimage import data

from fewpix.metrics import compute_psnr
from round_trip import load_shipped

SCENE = data.camera()[64:160, 160:256]
# About 0.3 dB below the measured PSNR of SCENE at 10 %, in six rounds.
MIN_PSNR = {
    "adaptive-fast": 30.4,
    "adaptive-best": 30.4,
    "hadamard-fast": 29.7,
    "hadamard-best": 29.9,
}


@pytest.mark.parametrize("name", MIN_PSNR)
def test_psnr_on_bundled_image(name):
    model = load_shipped(name)
    image = model.reconstruct(model.measure(SCENE, ratio=0.1, rounds=6))
    assert compute_psnr(image, SCENE) > MIN_PSNR[name]


@pytest.mark.parametrize("name", MIN_PSNR)
@pytest.mark.parametrize("level", [0, 77, 200, 255])
def test_uniform_scene_is_exact(name, level):
    model, scene = load_shipped(name), np.full((48, 48), level, np.uint8)
    image = model.reconstruct(model.measure(scene, ratio=0.1, rounds=2))
    np.testing.assert_array_equal(image, scene)


def test_noise_above_trained_range_is_removed():
    model, scene = load_shipped("adaptive-fast"), np.full((96, 96), 128, np.uint8)
    capture = model.measure(scene, noise=120, ratio=0.1, rounds=4)
    # Without denoising, the RMS error is 120 * sqrt(0.1), or 38 grey levels.
    assert np.std(model.reconstruct(capture) - scene.astype(float)) < 10
