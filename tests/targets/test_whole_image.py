"""Whole-image captures through a model, the baselines and the tile decoder's targets."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from skimage.data import astronaut

import fewpix
from fewpix import FewpixError
from fewpix.metrics import compute_psnr
from fewpix.sensing.basis import BASES
from fewpix.sensing.masked_input import GAIN_CHANNELS, MEASUREMENT_CHANNELS
from fewpix.sensing.walsh_frame import WalshFrame
from graphs import build_small_masked_model

PHOTO = astronaut()[:256, 128:384].reshape(64, 4, 64, 4, 3).mean((1, 3)).round().astype(np.uint8)
SCENE = PHOTO[..., 1]
CAPTURE = fewpix.measure(SCENE, "hadamard", 0.2)


@pytest.fixture(scope="module")
def model():
    return fewpix.load("hadamard-fast")


def test_complete_kernels_convert_exactly():
    packed = WalshFrame(CAPTURE.y, CAPTURE.operator.indices, CAPTURE.size).inputs[0].y
    is_complete = packed[0, 0, GAIN_CHANNELS] == 1
    actual = packed[..., MEASUREMENT_CHANNELS][..., is_complete]
    expected = BASES["walsh"].analyse_image(SCENE / 255)[..., is_complete]
    assert is_complete.sum() > 10
    assert_allclose(actual * expected.max() / actual.max(), expected, atol=1e-4)


@pytest.mark.parametrize(("on", "target"), [(None, "float"), ("fixed", "fixed")])
def test_decoder_improves_on_mmse(model, on, target):
    result = model.decode(CAPTURE, on)
    assert result.target == target
    assert result.misfit < 3
    baseline = fewpix.baseline(CAPTURE, "mmse").image
    assert compute_psnr(result.image, SCENE) > compute_psnr(baseline, SCENE) + 0.3


@pytest.mark.parametrize("on", ["float", "fixed"])
@pytest.mark.parametrize("size", [(8, 8), (4, 32), (32, 64)])
def test_complete_measurements_reproduce_scene(model, size, on):
    scene = PHOTO[: size[0], : size[1]]
    assert_array_equal(model.reconstruct(fewpix.measure(scene, "hadamard", 1), on), scene)


def test_fixed_keeps_precision_of_weak_band(model):
    cube = replace(CAPTURE, y=CAPTURE.y[:, None] * [1, 1e-6])
    image = model.reconstruct(cube, "fixed")
    assert_allclose(image[..., 1] * 1e6, image[..., 0], atol=0.02)


def test_stream_mixes_tiles_and_files(model, tmp_path):
    CAPTURE.save(tmp_path / "whole.npz")
    sources = [CAPTURE, model.measure(SCENE, uniform=True), tmp_path / "whole.npz"]
    expected = [model.reconstruct(source) for source in sources]
    assert_array_equal([result.image for result in model.stream(sources)], expected)


def test_inexplicable_measurements(model):
    assert not model.decode(replace(CAPTURE, y=CAPTURE.y * 3)).explicable
    assert model.decode(replace(CAPTURE, y=CAPTURE.y * 3), dtype="float32").explicable


def test_binary_chart_is_explicable():
    chart = (np.indices((32, 32)) // 5).sum(0) % 2.0
    assert fewpix.baseline(fewpix.measure(chart, "fourier", 0.1), "inverse").explicable


def test_tile_readers_refuse_whole_image_file(model, tmp_path):
    CAPTURE.save(tmp_path / "whole.npz")
    with pytest.raises(FewpixError, match="whole-image patterns"):
        model.start_scan(tmp_path / "whole.npz")


@pytest.mark.parametrize("name", ["fast-10", "dmd-10", "adaptive-fast"])
def test_tile_inverse_is_least_norm_solution(name):
    capture = fewpix.load(name).measure(SCENE[:32, :32])
    inverse, mmse = (fewpix.baseline(capture, x, dtype="float32") for x in ("inverse", "mmse"))
    assert inverse.misfit < 1.5
    assert np.linalg.norm(inverse.image) < np.linalg.norm(mmse.image)


@pytest.mark.slow
@pytest.mark.parametrize("on", ["hls", "rtl", "sim-board"])
def test_hardware_equals_fixed(on):
    model = build_small_masked_model(stages=1)
    captures = [fewpix.measure(x, "hadamard", 0.2, noise=3) for x in (PHOTO[:32], SCENE[:8, :8])]
    for result, capture in zip(model.stream(captures, on), captures, strict=True):
        assert_array_equal(result.image, model.reconstruct(capture, "fixed"))
