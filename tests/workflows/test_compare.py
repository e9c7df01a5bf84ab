"""`fewpix compare`: its simulation, its recommendation and the noise of a real bench."""

import json
from dataclasses import replace

import numpy as np
import pytest

import fewpix
from fewpix import Bench
from fewpix.io.images import write_image
from fewpix.optics.basis_calibration import calibrate_basis_bench
from fewpix.optics.response_calibration import calibrate_bench
from fewpix.workflows.compare_inputs import (
    apply_calibration_noise,
    apply_capture_noise,
    load_scenes,
)
from fewpix.workflows.compare_ranking import Comparison, Trial
from round_trip import load_shipped

SIZE, NOISY = (32, 32), Bench(read_noise=2)
(SCENE,) = load_scenes(None, SIZE, 1)


def create_trial(name, psnr, seconds, multiplex=1):
    return Trial(name, "fixed", 0.1, multiplex, psnr, 60 * seconds, 1, seconds, 0, "")


TRIALS = (
    create_trial("quick", 20, 1),
    create_trial("medium", 25, 5),
    create_trial("multiplexed", 30.05, 20, multiplex=16),
    create_trial("slow", 30, 20),
)


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        ({}, ("slow", True)),
        ({"max_seconds": 10}, ("medium", True)),
        ({"max_seconds": 0.5}, ("quick", False)),
        ({"target_psnr": 22}, ("medium", True)),
        ({"target_psnr": 30.02}, ("multiplexed", True)),
        ({"target_psnr": 28, "max_seconds": 10}, ("medium", False)),
    ],
)
def test_recommendation_follows_limits(limits, expected):
    result = Comparison(TRIALS, {}, SIZE, Bench(), 1, **limits)
    assert (result.recommended.name, result.meets_limits) == expected


@pytest.mark.parametrize(
    ("bench", "expected"), [(Bench(read_noise=8), 4), (Bench(flicker=0.02), 1)]
)
def test_multiplexing_is_recommended_only_for_detector_noise(bench, expected):
    result = fewpix.compare(SIZE, bench=bench, models=["dmd-10"], image_count=1)
    assert result.recommended.multiplex == expected


def test_trials_match_evaluate(tmp_path):
    write_image(path := tmp_path / "scene.png", SCENE)
    options = {"models": ["hadamard-fast"], "ratios": [0.04], "multiplex": [True]}
    for trial in fewpix.compare(SIZE, path, bench=NOISY, **options).trials:
        scan = {"ratio": 0.04, "uniform": trial.sampling == "uniform", "multiplex": True}
        expected = fewpix.evaluate("hadamard-fast", path, bench=NOISY, **scan)
        assert trial.psnr == pytest.approx(expected.psnr, abs=0.02)


@pytest.mark.parametrize("options", ["-m dmd-4 --multiplex 2", "--basis haar --ratio 25%"])
def test_command_writes_recommended_patterns(run_command, options):
    output = run_command(f"compare --size 32x32 --image-count 1 --speed 200 {options} --json")
    trial = json.loads(output.stdout)["recommended"]
    line = trial["command"].removeprefix("fewpix ")
    cost = json.loads(run_command(f"{line} --dry-run --json").stdout)
    assert cost["exposures"] == trial["exposures"]
    assert 1 / cost["frames_per_second"] == pytest.approx(trial["seconds"])


def test_dmd_omits_grey_models(run_command):
    output = run_command("compare --size 16x16 --image-count 1 --speed 22000 -m fast-4 -m dmd-4")
    assert "Omitted fast-4: its patterns are grey" in output.stdout
    assert "Use dmd-4" in output.stdout


def test_saturated_candidate_is_omitted():
    bench = Bench(adc_bits=12, adc_range=256, dark=5)
    result = fewpix.compare((64, 64), bench=bench, models=["dmd-4"], image_count=1)
    assert "saturated" in result.skipped["dmd-4 --multiplex"]
    assert result.recommended.psnr > 19


@pytest.mark.slow
def test_default_candidates_fill_time_budget():
    result = fewpix.compare(SIZE, bench="lab", max_seconds=5, image_count=1)
    assert not result.skipped
    assert 4.5 < result.recommended.seconds <= 5


@pytest.mark.parametrize(
    "measure",
    [
        lambda: load_shipped("hadamard-fast").measure(SCENE, bench=NOISY, uniform=True),
        lambda: load_shipped("adaptive-fast").measure(
            SCENE, bench=NOISY, uniform=True, multiplex=True
        ),
        lambda: fewpix.measure(SCENE, "hadamard", 0.5, bench=NOISY),
    ],
)
def test_capture_gives_read_noise(measure):
    assert apply_capture_noise(Bench(), measure()).read_noise == pytest.approx(2, rel=0.15)


@pytest.mark.parametrize(
    "calibrate",
    [
        lambda: calibrate_bench(NOISY, load_shipped("dmd-4").sensing, SIZE, "dmd-4"),
        lambda: calibrate_basis_bench(NOISY, SIZE),
    ],
)
def test_calibration_gives_read_noise(calibrate):
    assert apply_calibration_noise(Bench(), calibrate()).read_noise == pytest.approx(2, rel=0.25)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ratios": [2]}, "ratio="),
        ({"max_seconds": np.nan}, "max_seconds="),
        ({"speed": 0}, "speed"),
        ({"models": ["fast-4"], "dmd": True}, "no candidate"),
        ({"bases": ["hadamard"], "bench": replace(NOISY, detector="array")}, "no candidate"),
    ],
)
def test_invalid_arguments_are_refused(options, message):
    with pytest.raises(fewpix.FewpixError, match=message):
        fewpix.compare(SIZE, image_count=1, **options)


def test_capture_without_noise_is_refused():
    with pytest.raises(fewpix.FewpixError, match="no noise level"):
        fewpix.compare(SIZE, capture=load_shipped("dmd-4").measure(SCENE))
