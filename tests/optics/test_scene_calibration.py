"""Calibration from captures of reference scenes."""

from dataclasses import replace

import numpy as np
import pytest
from skimage.data import brick, camera

import fewpix
from fewpix import (
    Bench,
    Capture,
    FewpixError,
    calibrate_from_scenes,
)
from fewpix.baselines.residual import compute_rms_error
from fewpix.optics.response_calibration import calibrate_bench
from fewpix.optics.scene_calibration import estimate_gamma_and_balance

MODEL = fewpix.load("fast-10")
SIZE = (64, 96)
IMAGES = [camera()[100:292:3, 150:438:3], brick()[:64, :96], camera()[300:364, 250:346]]
SCENES = [image / np.float32(255) for image in IMAGES]


def measure_in_counts(scene, seed=0):
    """Return a capture with per-tile and per-kernel gains, offsets and 3 grey levels of noise."""
    rng = np.random.default_rng(7)
    light, gain = rng.uniform(0.8, 1.2, (4, 6, 1)), rng.uniform(80, 120, 26)
    y = MODEL.measure(scene, 3, seed).y * light * gain + rng.normal(0, 20, 26)
    return Capture(y, SIZE, MODEL.sensing, MODEL.name)


def test_gains_generalise_to_unseen_scene():
    scenes = [*SCENES[:2], 1 - SCENES[0][::-1]]
    result = calibrate_from_scenes(
        [(measure_in_counts(x, seed), x) for seed, x in enumerate(scenes, 1)]
    )
    assert result.noise == pytest.approx(3, rel=0.15)
    error = measure_in_counts(SCENES[2]).apply_calibration(result).y - MODEL.measure(SCENES[2]).y
    assert compute_rms_error(error, MODEL.sensing) < 5
    with pytest.raises(FewpixError, match="ADC counts"):
        MODEL.reconstruct(measure_in_counts(SCENES[2]))
    without_flat = calibrate_from_scenes(
        [(measure_in_counts(x), x) for x in scenes], flat_field=False
    )
    assert (without_flat.flat == 1).all()
    assert without_flat.noise > 5 * result.noise


def test_unconstrained_gains_equal_common_gain():
    scene = np.ones(SIZE, np.float32)
    capture = MODEL.measure(scene)
    result = calibrate_from_scenes([(replace(capture, y=capture.y * 50), scene)])
    np.testing.assert_allclose(result.gain, 1 / 50, rtol=1e-3)
    scene = np.where(np.arange(96) < 48, 0, SCENES[0])
    result = calibrate_from_scenes([(MODEL.measure(scene, 2), scene)])
    np.testing.assert_allclose(result.flat, 1, atol=0.05)


def test_gamma_and_balance_are_estimated():
    bench = Bench(gamma=1.8, imbalance=0.02, contrast=500, photons=1e7)
    pairs = [(MODEL.measure(scene, bench=bench), scene) for scene in SCENES]
    gamma, balance = estimate_gamma_and_balance(pairs, calibrate_from_scenes(pairs))
    assert gamma == pytest.approx(1.8, abs=0.1)
    assert balance == pytest.approx(1.02, abs=0.005)


def test_refinement_keeps_table_and_levels():
    initial = calibrate_bench("lab", MODEL.sensing, SIZE)
    pairs = [(MODEL.measure(x, bench="lab", calibration=initial), x) for x in SCENES]
    refined = calibrate_from_scenes(pairs, initial)
    assert (refined.table == initial.table).all()
    assert refined.levels == initial.levels
    # Blur attenuates the kernels of highest frequency, which a uniform scene does not reveal.
    assert refined.gain[-1] > 1.1 * refined.gain[0]


@pytest.mark.parametrize(("blur", "shift"), [(0, (0, 0)), (0, (0.4, 0)), (1.2, (-2.5, 0.7))])
def test_blur_and_shift_are_estimated(blur, shift):
    bench = Bench(gamma=2, blur=blur, shift_down=shift[0], shift_right=shift[1], photons=1e6)
    initial = calibrate_bench(bench, MODEL.sensing, SIZE)
    pairs = [(MODEL.measure(x, bench=bench, calibration=initial), x) for x in SCENES]
    # The measurements may have arbitrary units, such as amperes.
    pairs = [(replace(capture, y=capture.y * 1e-9), scene) for capture, scene in pairs]
    refined = calibrate_from_scenes(pairs, initial)
    for result in (initial, refined):
        assert result.blur == pytest.approx(blur, abs=0.1)
        assert result.shift == pytest.approx(shift, abs=0.05)
    np.testing.assert_allclose(refined.gain * 1e-9, initial.gain, rtol=0.2)


def test_invalid_reference_pairs_are_refused():
    capture = MODEL.measure(SCENES[0])
    for pairs, message in (
        ([], "at least one"),
        ([(capture, SCENES[1])], "does not correlate with its image"),
        ([(capture, SCENES[0][:60])], "resample"),
        ([(capture, SCENES[0] * 0)], "black"),
        ([(capture, SCENES[0]), (MODEL.measure(SCENES[0][:32]), SCENES[0][:32])], "not 64x96"),
    ):
        with pytest.raises(FewpixError, match=message):
            calibrate_from_scenes(pairs)
