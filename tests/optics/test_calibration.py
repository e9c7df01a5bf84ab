"""Calibration from dark, white and ramp frames."""

from dataclasses import replace

import numpy as np
import pytest
from skimage.data import camera

import fewpix
from fewpix import (
    Bench,
    CalibrationPatterns,
    FewpixError,
    calibrate_from_ramps,
)
from fewpix.baselines.residual import compute_rms_error
from fewpix.metrics import compute_psnr
from fewpix.optics.response_calibration import calibrate_bench
from fewpix.sensing.layout import DETECTORS

MODEL = fewpix.load("fast-10")
SIZE = (64, 96)
IMAGE = camera()[100:292:3, 150:438:3]


def expose_ramps(bench, scene=None, table=range(256)):
    patterns = CalibrationPatterns(MODEL.sensing, SIZE, bench.detector)
    scene = np.ones(SIZE) if scene is None else scene
    return bench.expose_scene(patterns, scene, np.random.default_rng(0), table)


@pytest.mark.parametrize("detector", DETECTORS)
def test_ramps_recover_bench_settings(detector):
    bench = Bench(detector, 2.2, 1000, falloff=0.3, photons=1e7, dark=20, imbalance=0.03)
    bench = replace(bench, adc_bits=16, adc_range=512)
    result = calibrate_from_ramps(expose_ramps(bench))
    light = bench.illuminate_scene(np.ones(SIZE)).reshape(4, 16, 6, 16).mean((1, 3))
    assert result.gamma == pytest.approx(2.2, abs=0.02)
    assert result.levels.balance == pytest.approx(1.03, abs=0.001)
    assert result.levels.white == pytest.approx(128 * light.mean(), rel=0.01)
    assert result.levels.dark[0] / 128 == pytest.approx(23, abs=3)
    np.testing.assert_allclose(result.flat, light.mean() / light, rtol=0.02)

    raw = MODEL.measure(IMAGE, bench=bench)
    capture = MODEL.measure(IMAGE, bench=bench, calibration=result)
    ideal_psnr = compute_psnr(MODEL.reconstruct(MODEL.measure(IMAGE)), IMAGE)
    assert compute_psnr(MODEL.reconstruct(raw), IMAGE) < ideal_psnr - 5
    assert compute_psnr(MODEL.reconstruct(capture, calibration=result), IMAGE) > ideal_psnr - 0.25


@pytest.mark.parametrize("bench", [Bench(photons=1e5), Bench("array", read_noise=0.5)])
def test_ramps_predict_noise(bench):
    grey = np.full((128, 128), 0.5)
    error = MODEL.measure(grey, bench=bench).y - MODEL.measure(grey).y
    result = calibrate_bench(bench, MODEL.sensing, grey.shape)
    expected = compute_rms_error(error[1:-1, 1:-1], MODEL.sensing)
    assert result.noise == pytest.approx(expected, rel=0.2)


def test_invalid_ramps_are_refused():
    half_lit, non_monotonic = np.ones(SIZE), np.minimum(np.arange(256) * 2, 400 - np.arange(256))
    half_lit[:, 64:] = 0
    image = Bench().expose_scene(MODEL.patterns(SIZE), half_lit, np.random.default_rng(0))
    for exposures, message in (
        (expose_ramps(Bench(adc_bits=8, adc_range=100)), "saturated"),
        (expose_ramps(Bench(read_noise=1), np.zeros(SIZE)), "do not differ from the dark"),
        (expose_ramps(Bench(), np.zeros(SIZE)), "do not differ from the dark"),
        (expose_ramps(Bench(), half_lit), "must fill the field"),
        (expose_ramps(Bench(), table=non_monotonic.clip(0, 255)), "not monotonic"),
        (image, "patterns --for-calibration"),
    ):
        with pytest.raises(FewpixError, match=message):
            calibrate_from_ramps(exposures)
    with pytest.raises(FewpixError, match="give them to `calibrate`"):
        expose_ramps(Bench()).capture()


def test_released_import_path():
    from fewpix.optics.calibration import Calibration, Levels

    assert Calibration is fewpix.Calibration
    assert Levels is fewpix.Levels
