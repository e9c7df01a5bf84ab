"""Saturation detection: clipping at any rail is detected, without false positives."""

from functools import cache

import numpy as np
import pytest
import tifffile
from skimage.data import camera

import fewpix
from fewpix import Bench, Exposures, FewpixError
from fewpix.optics.calibration import calibrate_from_ramps
from fewpix.optics.response_calibration import CalibrationPatterns

SIZE = (64, 64)
ROWS, COLUMNS = np.indices(SIZE)
PHOTO = camera()[::8, ::8] / 255
SCENES = {
    "photo": PHOTO,
    "black": np.zeros(SIZE),
    "white": np.ones(SIZE),
    "point": (ROWS == 20) & (COLUMNS == 23),
    "square": (abs(ROWS - 20) < 6) & (abs(COLUMNS - 32) < 5),
    "bars": COLUMNS // 3 % 2,
    "checkerboard": (ROWS // 8 + COLUMNS // 8) % 2,
    "white background": (3 * PHOTO).clip(0, 1),
}
BENCHES = [("fast-10", "photodiode"), ("dmd-10", "photodiode"), ("aefd-10", "array")]


@cache
def collect_light(model="fast-10", detector="photodiode", scene="photo"):
    """Return the manifest and the noise-free exposures, with a maximum of 1."""
    patterns = fewpix.load(model).patterns(SIZE, detector)
    if scene == "calibration":
        patterns = CalibrationPatterns(patterns.sensing, SIZE, detector)
    light = Bench(detector).collect_light(
        patterns, SCENES.get(scene, SCENES["white"]).astype(float)
    )
    return patterns.build_manifest(), light / (light.max() or 1)


def add_noise(values, deviation):
    return values + deviation * np.random.default_rng(0).standard_normal(values.shape)


@pytest.mark.parametrize("bench", BENCHES)
@pytest.mark.parametrize(("gain", "offset"), [(13.7, 0), (-4.1, 5), (-2, 0)])
@pytest.mark.parametrize("noise", [0, 0.001])
def test_bright_rail_is_detected(bench, gain, offset, noise):
    manifest, light = collect_light(*bench)
    exposures = Exposures.read(manifest, gain * add_noise(light.clip(0, 0.6), noise) + offset)
    assert set(exposures.saturated) >= set(np.flatnonzero(light.max((1, 2)) > 0.6)[:2])
    assert exposures.saturation.rail == pytest.approx(0.6 * gain + offset, abs=0.005 * abs(gain))


@pytest.mark.parametrize("bench", BENCHES[:2])
@pytest.mark.parametrize("full_scale", [None, 10])
def test_dark_rail_is_detected(bench, full_scale):
    manifest, light = collect_light(*bench)
    exposures = Exposures.read(manifest, (light - 0.15).clip(0), full_scale=full_scale)
    with pytest.raises(FewpixError, match=r"saturated.* clipped at 0; adjust the offset"):
        exposures.capture()


@pytest.mark.parametrize(
    ("low", "high", "noise"), [(-1, 0.6, 0), (-1, 0.6, 1e-3), (-1, 0.1, 1e-4), (0, 1, 0)]
)
def test_subtracted_rail_is_detected(low, high, noise):
    manifest, light = collect_light()
    differences = add_noise((light[1::2] - light[::2]).clip(low, high), noise)
    assert Exposures.read(manifest, differences, subtracted=True).saturated


def test_clipping_of_noisy_uniform_scene_is_detected():
    manifest, light = collect_light(scene="white")
    assert Exposures.read(manifest, add_noise(light, 0.002).clip(None, 0.8)).saturated


def test_rail_in_some_samples_is_detected():
    manifest, light = collect_light()
    trace = add_noise(light.ravel().repeat(4), 0.05).clip(None, 0.8)
    assert Exposures.read(manifest, trace, samples=4).saturated


@pytest.mark.parametrize("bench", BENCHES)
@pytest.mark.parametrize("scene", SCENES)
def test_linear_data_is_not_flagged(bench, scene):
    manifest, light = collect_light(*bench, scene)
    recordings = {
        "noise-free": light,
        "coarse": np.rint(50 * light),
        "noise clipped at 0": np.rint(3000 * add_noise(light, 0.002)).clip(0),
    }
    flagged = [name for name, raw in recordings.items() if Exposures.read(manifest, raw).saturated]
    assert not flagged
    assert not Exposures.read(manifest, light[1::2] - light[::2], subtracted=True).saturated


@pytest.mark.parametrize("limit", [255, 4095, 65520, 32767, -32768])
def test_single_adc_limit_is_flagged(limit):
    manifest, light = collect_light()
    counts = np.rint(light * 0.9 * limit)
    counts[7] = limit
    assert Exposures.read(manifest, counts).saturated == (7,)


@pytest.mark.parametrize(
    ("full_scale", "is_saturated"), [(5, True), (6.001, True), (6.5, False), (np.inf, False)]
)
def test_full_scale_overrides_detection(full_scale, is_saturated):
    manifest, light = collect_light()
    exposures = Exposures.read(manifest, (10 * light).clip(0, 6), full_scale=full_scale)
    assert bool(exposures.saturated) == is_saturated


@pytest.mark.parametrize("value", [9.9e37, -9.9e37, 9.91e37])
def test_overload_value_is_refused(value):
    manifest, light = collect_light()
    raw = light.astype(np.float32)
    raw[5] = value
    with pytest.raises(FewpixError, match=r"exposure 5 holds 9\.91?e\+37, .* overload"):
        Exposures.read(manifest, raw)


@pytest.mark.parametrize("noise", [0, 0.001])
def test_clipped_calibration_frames_are_refused(noise):
    manifest, light = collect_light(scene="calibration")
    raw = add_noise(light.clip(0, 0.6 * light[light > 0].max()), noise)
    with pytest.raises(FewpixError, match="saturated"):
        calibrate_from_ramps(Exposures.read(manifest, raw))


@pytest.mark.parametrize("gamma", [0.5, 2.2])
def test_slm_response_is_not_a_rail(gamma):
    patterns = CalibrationPatterns(fewpix.load("fast-10").sensing, (96, 120))
    light = Bench(gamma=gamma).collect_light(patterns, np.ones(patterns.size))
    assert not Exposures.read(patterns.build_manifest(), np.rint(light)).saturated


def render_frames(scene="photo"):
    """Return the manifest and camera frames with 4x4 pixels in each cell, from 0 to 1."""
    manifest, light = collect_light("fast-10", "array", scene)
    return manifest, np.kron(light, np.ones((4, 4)))


def render_resolved_frames(model, scene):
    """Return the manifest and camera frames with one pixel for each of the scene's."""
    patterns = fewpix.load(model).patterns(SIZE, "array")
    edges = patterns.layout.rows.edges
    margins = (-edges[0], edges[-1] - SIZE[0])
    frames = [np.pad(frame / 255 * SCENES[scene], margins) for frame in patterns.iterate_frames()]
    return patterns.build_manifest(), np.stack(frames)


@pytest.mark.parametrize("channel", range(3))
@pytest.mark.parametrize("rail", [255, 240])
def test_rail_in_one_colour_channel_is_detected(channel, rail, tmp_path):
    manifest, frames = render_frames()
    gains = np.where(np.arange(3) == channel, 400, 150)
    pixels = np.rint(frames[..., None] * gains).clip(0, rail).astype(np.uint8)
    tifffile.imwrite(tmp_path / "frames.tif", pixels, photometric="rgb")
    assert Exposures.read(manifest, tmp_path / "frames.tif").saturation.rail == rail


@pytest.mark.parametrize("model", ["fast-10", "dmd-10"])
@pytest.mark.parametrize("scene", ["photo", "checkerboard"])
@pytest.mark.parametrize("noise", [0, 0.005])
def test_resolved_patterns_are_not_flagged(model, scene, noise):
    manifest, frames = render_resolved_frames(model, scene)
    exposures = Exposures.read(manifest, add_noise(frames, noise) + 0.1)
    assert not exposures.saturated
    assert not exposures.hot_pixels


@pytest.mark.parametrize("model", ["fast-10", "dmd-10"])
def test_rail_in_resolved_patterns_is_detected(model):
    manifest, frames = render_resolved_frames(model, "photo")
    counts = np.rint(3000 * add_noise(frames, 0.004) + 100).clip(0, 2000)
    assert Exposures.read(manifest, counts).saturated


@pytest.mark.parametrize("scene", ["photo", "calibration"])
@pytest.mark.parametrize("offset", [1500, 4095])
def test_hot_pixels_are_masked(scene, offset):
    manifest, frames = render_frames(scene)
    counts = np.rint(3000 * frames + 100)
    expected = Exposures.read(manifest, counts).values
    hot = (0, 0), (7, 9), (7, 10)
    for row, column in hot:
        counts[:, row, column] = (counts[:, row, column] + offset).clip(0, 4095)
    exposures = Exposures.read(manifest, counts)
    assert exposures.hot_pixels == hot
    assert not exposures.saturated
    np.testing.assert_allclose(exposures.values, expected)


def test_stuck_cell_is_not_masked():
    manifest, light = collect_light("fast-10", "array")
    counts = np.rint(3000 * light)
    counts[:, 2, 2] = 4095
    assert len(Exposures.read(manifest, counts).saturated) == len(counts)
