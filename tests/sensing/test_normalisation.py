"""Decoding dim and bright scenes, to each output type."""

import copy
import pickle
from dataclasses import replace

import numpy as np
import pytest
from skimage.data import astronaut, camera

import fewpix
from graphs import build_small_model

MODEL = fewpix.load("fast-10")
SCENE = camera()[60:316:2, 150:406:2] / np.float32(255)
COLOUR = astronaut()[:256:4, 100:356:4] / np.float32(255)
WHITE = {"uint16": 65535, "float32": 1}


def compute_unit_psnr(image, scene):
    return -10 * np.log10(np.square(image - scene).mean())


def decode_scaled(scene, scale, dtype="float32", on="fixed", **options):
    image = MODEL.reconstruct(MODEL.measure(scene * scale, **options), on, dtype=dtype)
    assert image.dtype == dtype
    return image / WHITE[dtype] / scale


@pytest.mark.parametrize("on", ["fixed", "float"])
@pytest.mark.parametrize("dtype", WHITE)
@pytest.mark.parametrize("scale", [0.02, 0.3, 0.6])
def test_dim_scene_matches_full_brightness(scale, dtype, on):
    expected = compute_unit_psnr(MODEL.reconstruct(MODEL.measure(SCENE), on) / 255, SCENE)
    assert compute_unit_psnr(decode_scaled(SCENE, scale, dtype, on), SCENE) > expected - 0.3


@pytest.mark.parametrize("chroma", [None, 2])
def test_dim_colour_matches_full_brightness(chroma):
    expected = compute_unit_psnr(
        MODEL.reconstruct(MODEL.measure(COLOUR, chroma=chroma)) / 255, COLOUR
    )
    assert compute_unit_psnr(decode_scaled(COLOUR, 0.02, chroma=chroma), COLOUR) > expected - 0.5


@pytest.mark.parametrize("method", ["mmse", "tv"])
def test_baseline_decodes_dim_scene(method):
    scene = SCENE[:48, :48]
    expected = compute_unit_psnr(fewpix.baseline(MODEL.measure(scene), method).image / 255, scene)
    image = fewpix.baseline(MODEL.measure(scene * 0.02), method, dtype="float32").image
    assert compute_unit_psnr(image / 0.02, scene) > expected - 0.5


@pytest.mark.parametrize("scale", [1e-12, 1.15, 3, 4e4])
def test_float32_keeps_measurement_units(scale):
    capture = MODEL.measure(SCENE)
    expected = compute_unit_psnr(MODEL.reconstruct(capture) / 255, SCENE)
    result = MODEL.decode(capture.y * np.float32(scale), dtype=np.float32)
    assert compute_unit_psnr(result.image / scale, SCENE) > expected - 0.5
    assert result.image.max() > 0.95 * scale
    assert result.explicable


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_integer_output_refuses_counts(dtype):
    with pytest.raises(fewpix.FewpixError, match="ADC counts"):
        MODEL.reconstruct(MODEL.measure(SCENE).y * 255, dtype=dtype)


@pytest.mark.parametrize("scale", [0.27, 1])
def test_well_exposed_capture_is_not_rescaled(scale):
    scene = COLOUR * np.float32([scale, 0.1, 0.01])
    capture = MODEL.measure(scene)
    expected = np.stack([MODEL.fixed_runtime.decode_pixels(y) for y in capture.y], -1)
    np.testing.assert_array_equal(MODEL.reconstruct(capture), expected)


def test_types_agree_on_well_exposed_capture():
    capture = MODEL.measure(SCENE * 0.9)
    expected = MODEL.reconstruct(capture).astype(int)
    np.testing.assert_array_equal(MODEL.reconstruct(capture, dtype="uint16"), expected * 257)
    np.testing.assert_allclose(MODEL.reconstruct(capture, dtype="float32"), expected / 255, 1e-6)


def test_float_target_is_not_quantised():
    image = MODEL.reconstruct(MODEL.measure(SCENE), "float", dtype="uint16")
    assert len(np.unique(image)) > 5000


def test_dim_point_source_is_not_clipped():
    model, scene = fewpix.load("best-25"), np.zeros((64, 64), np.float32)
    scene[20, 41] = 1
    expected = model.reconstruct(model.measure(scene)).max() / 255
    image = model.reconstruct(model.measure(scene * 0.02), dtype="float32")
    assert image.max() / 0.02 == pytest.approx(expected, rel=0.3)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
def test_black_scene_is_black(dtype):
    assert not MODEL.reconstruct(MODEL.measure(np.zeros((20, 30))), dtype=dtype).any()


def test_nan_is_refused_in_dim_capture():
    capture = MODEL.measure(SCENE * 0.02)
    y = capture.y.copy()
    y[1, 2, 3] = np.nan
    with pytest.raises(fewpix.FewpixError, match="NaN"):
        MODEL.reconstruct(replace(capture, y=y), dtype="float32")


@pytest.mark.parametrize("dtype", ["float64", "twelve", int])
def test_unknown_dtype_is_refused(dtype):
    with pytest.raises(fewpix.FewpixError, match="uint8, uint16 or float32"):
        MODEL.reconstruct(MODEL.measure(SCENE), dtype=dtype)


@pytest.mark.parametrize("on", ["rtl", "sim-board", "hls"])
def test_hardware_equals_fixed_on_dim_frames(on):
    model = build_small_model()
    captures = [model.measure(SCENE[:12, :20] * scale) for scale in (1, 0.02, 0.01, 1)]
    for result, capture in zip(model.stream(captures, on, dtype="uint16"), captures, strict=True):
        np.testing.assert_array_equal(result.image, model.reconstruct(capture, dtype="uint16"))


@pytest.mark.parametrize(
    "copy_model", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))]
)
def test_model_is_copied_after_decoding(copy_model):
    capture = MODEL.measure(SCENE)
    expected = MODEL.reconstruct(capture)
    np.testing.assert_array_equal(copy_model(MODEL).reconstruct(capture), expected)
