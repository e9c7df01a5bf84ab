"""`measure` and `evaluate` with an adaptive model."""

import json
from pathlib import Path

import numpy as np
import pytest
from skimage import data

import fewpix
from fewpix.io.images import read_pixels, write_image
from graphs import build_small_masked_model


@pytest.fixture
def run_scan(fewpix_command):
    build_small_masked_model().save("small.fewpix")

    def run_line(command, options, fails=False):
        output = "-o y.npz" * (command == "measure")
        return fewpix_command(f"{command} scene.png -m small.fewpix {output} {options}", fails)

    return run_line


@pytest.mark.parametrize(
    ("text", "count"), [("", 185), ("--ratio 26/256", 187), ("--ratio 4%", 74)]
)
def test_measure_reports_ratio_and_rounds(run_scan, text, count):
    record = json.loads(run_scan("measure", f"{text} --rounds 3 --json"))
    assert (record["sampling"], record["rounds"], record["readings"]) == ("adaptive", 3, count)
    assert record["rate"] == fewpix.Capture.load("y.npz").rate


@pytest.mark.parametrize(
    ("option", "label"), [("--rounds 2", "adaptive"), ("--uniform", "uniform")]
)
def test_figures_are_labelled(run_scan, option, label):
    assert f"; {label}, " in run_scan("measure", option)
    assert f"{label} dB" in run_scan("evaluate", option)
    assert json.loads(run_scan("evaluate", f"{option} --json"))["sampling"] == label


def test_previews_replace_only_earlier_previews(run_scan):
    run_scan("measure", "--rounds 3 --previews rounds")
    Path("rounds/notes.txt").write_text("notes")
    run_scan("measure", "--rounds 2 --previews rounds")
    expected = ["error-01.png", "error-02.png", "image-01.png", "image-02.png", "notes.txt"]
    assert sorted(path.name for path in Path("rounds").iterdir()) == expected
    image = build_small_masked_model().reconstruct("y.npz")
    np.testing.assert_array_equal(read_pixels("rounds/image-02.png"), image)


def test_roi_file_equals_box(run_scan):
    weights = np.zeros((37, 50), np.uint8)
    weights[:16, 16:32] = 255
    write_image("roi.png", weights)
    run_scan("measure", "--rounds 2 --roi roi.png")
    expected = fewpix.Capture.load("y.npz").mask
    run_scan("measure", "--rounds 2 --roi 0,16,16,16")
    np.testing.assert_array_equal(fewpix.Capture.load("y.npz").mask, expected)


def test_capture_records_noise(run_scan):
    run_scan("measure", "--rounds 2 --noise 10")
    assert fewpix.Capture.load("y.npz").noise == 10
    run_scan("measure", "--rounds 2 --bench lab")
    assert fewpix.Capture.load("y.npz").noise > 0


def test_missed_target_warns(run_scan, run_command):
    line = "measure scene.png -m small.fewpix --ratio 0.02 --rounds 2 --target-psnr 90 -o y.npz"
    assert "before --target-psnr" in run_command(line).stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--ratio 10", "up to 1"),
        ("--ratio 1/0", "up to 1"),
        ("--ratio 1e-6", "at least 1/1850"),
        ("--uniform --rounds 3", "excludes --rounds"),
        ("--roi 0,0,99,99", "within the 37x50 image"),
        ("--roi 1,2,3", "TOP,LEFT,HEIGHT,WIDTH"),
        ("--previews scene.png", "must be a directory"),
    ],
)
def test_invalid_options_are_refused(run_scan, options, message):
    assert message in run_scan("measure", options, fails=True)


@pytest.mark.parametrize("command", ["measure scene.png -o y.npz", "evaluate scene.png"])
def test_fixed_model_refuses_ratio(fewpix_command, command):
    assert "--ratio needs an adaptive model" in fewpix_command(f"{command} --ratio 0.2", fails=True)


def test_video_flag_reuses_earlier_frames_of_directory(run_command, tmp_path):
    (directory := tmp_path / "frames").mkdir()
    for index in range(3):
        write_image(directory / f"{index}.png", data.camera()[100:132, 200:232])
    line = f"evaluate {directory} -m adaptive-fast --ratio 0.1 --rounds 2 --json"
    stills, video = (json.loads(run_command(line + flag).stdout) for flag in ("", " --video"))
    assert video["images"][-1]["psnr"] > stills["images"][-1]["psnr"] + 1
