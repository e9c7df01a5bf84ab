"""Splitting colour images into planes, and joining the decoded planes."""

from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from skimage.data import astronaut

import fewpix
from fewpix.io.images import quantise_to_uint8
from fewpix.metrics import compute_psnr
from fewpix.sensing.colour import get_chroma_size, join_planes, split_planes
from graphs import build_small_model

SCENE = astronaut()[60:157, 170:300]
LENGTHS = st.integers(1, 40)


def split_and_join(image, block):
    planes = [quantise_to_uint8(plane) for plane in split_planes(image, block)]
    return join_planes(planes, block, np.dtype(np.uint8))


def test_planes_match_jpeg_ycbcr():
    expected = np.asarray(Image.fromarray(SCENE).convert("YCbCr"))
    assert np.abs(255 * np.dstack(list(split_planes(SCENE, 1))) - expected).max() < 1.1
    assert np.abs(split_and_join(SCENE, 1).astype(int) - SCENE).max() <= 1


@given(LENGTHS, LENGTHS, st.integers(1, 16), st.tuples(*[st.integers(0, 255)] * 3))
def test_uniform_colour_is_preserved(height, width, block, colour):
    image = np.full((height, width, 3), colour, np.uint8)
    shapes = [plane.shape for plane in split_planes(image, block)]
    assert shapes == [(height, width), *[get_chroma_size((height, width), block)] * 2]
    assert np.abs(split_and_join(image, block).astype(int) - image).max() <= 2


@pytest.mark.parametrize("block", [2, 3, 4])
def test_chroma_resampling_has_no_shift(block):
    rows, columns = np.mgrid[:48, :60]
    image = np.dstack([5 * rows, 0 * rows + 128, 4 * columns]).astype(np.uint8)
    error = (split_and_join(image, block).astype(int) - image)[12:-12, 12:-12]
    assert np.abs(error).max() <= 2
    assert np.abs(error.mean((0, 1))).max() < 0.5


def test_rgb_equals_separate_channels():
    model = fewpix.load("fast-10")
    channels = [model.reconstruct(model.measure(SCENE[..., channel])) for channel in range(3)]
    np.testing.assert_array_equal(model.reconstruct(model.measure(SCENE)), np.dstack(channels))


def test_subsampled_chroma_ratio_and_quality(tmp_path):
    model = fewpix.load("fast-10")
    model.measure(SCENE, chroma=2).save(tmp_path / "a.npz")
    stored, result = np.load(tmp_path / "a.npz"), model.decode(tmp_path / "a.npz")
    assert stored["y"].shape == (7, 9, 26)
    assert stored["chroma"].shape == (2, 4, 5, 26)
    assert result.capture.rate == (7 * 9 + 2 * 4 * 5) * 26 / SCENE.size
    rgb_result, psnr = model.decode(model.measure(SCENE)), compute_psnr(result.image, SCENE)
    assert psnr > compute_psnr(rgb_result.image, SCENE) - 0.5
    assert result.misfit < rgb_result.misfit
    assert compute_psnr(fewpix.baseline(result.capture).image, SCENE) > psnr - 3


def test_invalid_chroma_is_refused():
    model = build_small_model()
    capture = model.measure(SCENE, chroma=4)
    capture.chroma[1, 2, 3, 4] = np.nan
    with pytest.raises(fewpix.FewpixError, match="NaN"):
        model.reconstruct(capture)
    with pytest.raises(fewpix.FewpixError, match="only the luma"):
        capture.clip_to_limits()
    with pytest.raises(fewpix.FewpixError, match="shape"):
        fewpix.Capture(capture.y, capture.size, model.sensing, "", capture.chroma, 2)


@given(st.integers(1, 70), st.integers(1, 20), st.integers(1, 6), st.integers(1, 500))
def test_strip_size_does_not_change_result(height, width, block, strip_pixels):
    image = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    planes = list(split_planes(image, block))
    levels = [np.rint(255 * plane).astype(np.uint8) for plane in planes]
    expected = join_planes(levels, block, np.dtype(np.uint8))
    with patch("fewpix.sensing.colour._STRIP_PIXELS", strip_pixels):
        np.testing.assert_equal(list(split_planes(image, block)), planes)
        np.testing.assert_array_equal(join_planes(levels, block, np.dtype(np.uint8)), expected)
