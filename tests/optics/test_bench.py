"""The virtual bench: its optics, its noise and its configuration files."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from fewpix import Bench, FewpixError
from fewpix.optics.bench import PRESETS, load_bench
from graphs import build_small_model


def detect_constant_light(bench, level=100.0):
    return bench.detect_light(np.full((20000, 1, 2), level), np.random.default_rng(0))[:, 0]


@pytest.mark.parametrize("shape", [(9, 14), (9, 14, 3)])
@pytest.mark.parametrize("bench", ["ideal", Bench("array", dark=5, adc_bits=16, adc_range=32)])
def test_ideal_bench_matches_operator(bench, shape):
    model, scene = build_small_model(), np.random.default_rng(0).random(shape)
    expected = model.measure(scene).y
    np.testing.assert_allclose(model.measure(scene, bench=bench).y, expected, atol=0.02)


@pytest.mark.parametrize(("detector", "cell_area"), [("photodiode", 40 * 60), ("array", 16)])
def test_leakage_is_proportional_to_cell_area(detector, cell_area):
    patterns = build_small_model().patterns((40, 60), detector)
    light = Bench(detector, contrast=100).collect_light(patterns, np.ones((40, 60)))
    ideal = Bench(detector).collect_light(patterns, np.ones((40, 60)))
    np.testing.assert_allclose(light, cell_area / 100 + 0.99 * ideal)


def test_gamma_response():
    np.testing.assert_allclose(Bench(gamma=2).get_transmittance()[[0, 51, 255]], [0, 0.04, 1])


def test_blur_shift_and_falloff():
    point = np.zeros((31, 41))
    point[15, 20] = 1
    light = Bench(blur=2, shift_down=1.5, shift_right=-0.5).illuminate_scene(point)
    coordinates = np.indices(point.shape).reshape(2, -1)
    np.testing.assert_allclose(np.average(coordinates, 1, light.ravel()), [16.5, 19.5], atol=0.01)
    covariance = np.cov(coordinates, aweights=light.ravel(), ddof=0)
    np.testing.assert_allclose(covariance, 4 * np.eye(2), atol=0.02)
    light = Bench(falloff=0.2).illuminate_scene(np.ones((301, 401)))
    np.testing.assert_allclose([light[150, 200], light[0, 0], light[-1, -1]], [1, 0.8, 0.8], 0.01)


def test_noise_deviations():
    assert detect_constant_light(Bench(photons=1e4), 1024).std() == pytest.approx(10.24, rel=0.02)
    assert detect_constant_light(Bench(read_noise=3)).std() == pytest.approx(3, rel=0.02)
    flicker = detect_constant_light(Bench(flicker=0.02))
    assert flicker.std() == pytest.approx(2, rel=0.02)
    np.testing.assert_array_equal(flicker[:, 0], flicker[:, 1])


def test_imbalance_dark_level_and_adc():
    assert detect_constant_light(Bench(imbalance=0.1, dark=2))[:2, 0] == pytest.approx([102, 112])
    assert detect_constant_light(Bench(imbalance=0.1, adc_bits=8, adc_range=105))[
        :2, 0
    ].tolist() == [243, 255]


def test_saturation_is_refused():
    with pytest.raises(FewpixError, match="saturated"):
        build_small_model().measure(np.ones((4, 4)), bench=Bench(adc_bits=4, adc_range=1))


def test_seed_determines_noise():
    model, scene = build_small_model(), np.ones((4, 8))
    first, repeated, other = (model.measure(scene, 0, seed, bench="dim").y for seed in (1, 1, 2))
    np.testing.assert_array_equal(first, repeated)
    assert (first != other).any()


def test_file_overrides_preset(tmp_path):
    (tmp_path / "bench.toml").write_text('preset = "lab"\ngamma = 1\ncontrast = inf\n')
    expected = replace(Bench(**PRESETS["lab"]), gamma=1, contrast=np.inf)
    assert load_bench(tmp_path / "bench.toml") == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("gama = 2", "gama: Extra inputs"),
        ('gamma = "2.2"', "gamma: .* valid number"),
        ("gamma = nan", "gamma: .* equal to"),
        ("falloff = 20", "falloff: .* less than or equal to 0.99"),
        ("adc_bits = 11.5", "adc_bits: .* valid integer"),
        ("blur = true", "blur: .* valid number"),
        ('detector = "ccd"', "photodiode or array"),
        ('preset = "dark"', "preset must be one of"),
        ("gamma: 2", "line 1"),
    ],
)
def test_invalid_file_is_refused(text, message, tmp_path):
    (tmp_path / "bench.toml").write_text(text)
    with pytest.raises(FewpixError, match=message):
        load_bench(tmp_path / "bench.toml")


@pytest.mark.parametrize("setting", [{"gamma": 0}, {"adc_bits": 8.0}, {"detector": "ccd"}])
def test_invalid_argument_is_refused(setting):
    with pytest.raises(FewpixError, match=next(iter(setting))):
        replace(Bench(), **setting)


def test_import_does_not_load_pydantic():
    script = "import sys, fewpix.optics.bench; assert 'pydantic' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
