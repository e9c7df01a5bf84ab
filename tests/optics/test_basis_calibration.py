"""Calibrating a bench for whole-image patterns."""

from dataclasses import replace

import numpy as np
import pytest

import fewpix
from basis_scenes import create_scene
from fewpix import BasisCalibrationPatterns, BasisExposures, Bench, FewpixError
from fewpix.optics.basis_bench import expose_scene
from fewpix.optics.basis_calibration import calibrate_basis_bench
from fewpix.sensing.band_correction import interpolate_grid

SIZE = (32, 32)
SCENES = [create_scene(SIZE, seed) for seed in range(3)]
OPTICS = Bench(blur=0.8, shift_down=0.5, shift_right=-1, falloff=0.4)
BENCH = replace(OPTICS, gamma=2.2, contrast=500, imbalance=0.02, dark=30, photons=1e8)


def compute_rms_error(capture, scene, **options):
    """Return the error of the plain inverse in grey levels, without the two outermost pixels."""
    image = fewpix.reconstruct(capture, baseline="inverse", dtype="float32", **options)
    return 255 * np.sqrt(np.square(image - scene)[2:-2, 2:-2].mean())


def calibrate_from_frames(bench, size=SIZE):
    patterns = BasisCalibrationPatterns(size)
    values = expose_scene(bench, patterns, np.ones(size), np.random.default_rng(0))
    return fewpix.calibrate_from_ramps(BasisExposures.read(patterns, values))


@pytest.mark.parametrize("size", [SIZE, pytest.param((21, 26), marks=pytest.mark.slow)])
def test_bench_parameters_are_recovered(size):
    result = calibrate_basis_bench(BENCH, size)
    assert (result.gamma, result.levels.balance) == pytest.approx((2.2, 1.02), rel=0.002)
    assert (result.blur, *result.shift) == pytest.approx((0.8, 0.5, -1), abs=0.03)
    expected = BENCH.illuminate_scene(np.ones(size))
    actual = interpolate_grid(1 / result.flat, size) * result.levels.white
    np.testing.assert_allclose(actual, expected, rtol=0.015)


@pytest.mark.parametrize(
    "basis", ["hadamard", "haar", pytest.param("fourier", marks=pytest.mark.slow)]
)
def test_one_calibration_corrects_every_basis(basis, tmp_path):
    calibration = calibrate_basis_bench(BENCH, SIZE)
    fewpix.measure(SCENES[0], basis, 1, bench=BENCH, calibration=calibration).save(
        tmp_path / "a.npz"
    )
    assert compute_rms_error(tmp_path / "a.npz", SCENES[0]) < 4
    assert compute_rms_error(fewpix.measure(SCENES[0], basis, 1, bench=BENCH), SCENES[0]) > 20


def test_noise_does_not_enter_flat_field():
    result = calibrate_from_frames(Bench(read_noise=5))
    assert result.flat.std() < 0.03
    assert result.noise == pytest.approx(255 * 5 * np.sqrt(2) / 32, rel=0.2)


def test_saturated_calibration_frames_are_refused():
    patterns = BasisCalibrationPatterns(SIZE)
    values = expose_scene(Bench(), patterns, np.ones(SIZE), np.random.default_rng(0))
    with pytest.raises(FewpixError, match="saturated"):
        fewpix.calibrate_from_ramps(BasisExposures.read(patterns, values.clip(max=900)))


def import_counts(scene, basis, ratio, **options):
    """Return the capture of `scene` through `OPTICS`, by a detector with a gain of 300."""
    patterns = fewpix.BasisPatterns.create(basis, SIZE, ratio)
    values = 300 * expose_scene(OPTICS, patterns, scene, np.random.default_rng(0))
    return BasisExposures.read(patterns, values).capture(**options)


def test_scenes_calibrate_any_units():
    known = [
        (import_counts(SCENES[1], "hadamard", 0.3), SCENES[1]),
        (import_counts(SCENES[2], "haar", 0.3, white=7), SCENES[2]),
    ]
    result = fewpix.calibrate_from_scenes(known)
    assert (result.blur, *result.shift) == pytest.approx((0.8, 0.5, -1), abs=0.03)
    assert compute_rms_error(import_counts(SCENES[0], "haar", 1, levels=result), SCENES[0]) < 4
    capture = import_counts(SCENES[0], "haar", 1, white=50)
    assert compute_rms_error(capture, SCENES[0], calibration=result) < 4


@pytest.mark.parametrize(
    ("scene", "message"),
    [(SCENES[1], "does not correlate"), (SCENES[0][1:], "resample"), (np.zeros(SIZE), "black")],
)
def test_wrong_reference_is_refused(scene, message):
    with pytest.raises(FewpixError, match=message):
        fewpix.calibrate_from_scenes([(fewpix.measure(SCENES[0], "hadamard", 0.3), scene)])


def test_other_size_is_refused():
    with pytest.raises(FewpixError, match="calibrate at that size"):
        import_counts(SCENES[0], "haar", 0.1, levels=calibrate_from_frames(Bench(), (16, 16)))
