"""`patterns`, `import` and `calibrate` with whole-image bases."""

import json

import numpy as np
import pytest
from PIL import Image

import fewpix
from basis_scenes import SCENE, compute_error, expose_frames
from fewpix.optics.acquisition import read_frame
from fewpix.optics.pattern_export import list_frame_files

pytestmark = pytest.mark.usefixtures("working_directory")


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def get_record(run_command):
    """Return a function that runs a command line with --json, and returns its JSON object."""
    return lambda line: json.loads(run_command(f"{line} --json").stdout)


def record_counts(directory, scene, output, limit=np.inf):
    """Simulate a bench with gamma 2.2, a dark level, 2 % imbalance and integer counts."""
    frames = np.array([read_frame(file) for file in list_frame_files(directory)])
    signal = expose_frames(255 * (frames / 255) ** 2.2, scene)
    signal[1::2] *= 1.02
    np.savetxt(output, np.rint(200 * signal + 500).clip(max=limit), "%d", header="counts")


def test_calibration_travels_to_capture(run_command, get_record):
    run_command("patterns --basis fourier --size 8x16 --for-calibration -o ramps")
    record_counts("ramps", np.ones((8, 16)), "ramps.csv")
    summary = get_record("calibrate --exposures ramps ramps.csv -o bench.cal")
    values = [summary[name] for name in ("gamma", "white", "balance")] + summary["dark"]
    assert values == pytest.approx([2.2, 200, 1.02, 500, 500], rel=0.002)
    run_command(
        "patterns --basis fourier --size 8x16 --ratio 0.25 --calibration bench.cal -o frames"
    )
    record_counts("frames", SCENE[:8, :16], "raw.csv")
    assert get_record("import frames raw.csv -o a.npz")["calibrated"]
    assert compute_error(fewpix.Capture.load("a.npz"), SCENE[:8, :16]) < 2


def test_import_reports_saturation_and_balance(run_command):
    run_command("patterns --basis hadamard --size 16x32 --ratio 0.5 -o frames")
    record_counts("frames", SCENE, "raw.csv", limit=40_000)
    result = run_command("import frames raw.csv --white 200 -o a.npz")
    assert "1 exposures are saturated at 40000" in result.stderr
    assert "256 of 256 measurements" in result.stderr
    record_counts("frames", SCENE, "raw.csv")
    assert "balance of 1.020" in run_command("import frames raw.csv -o a.npz").stdout


def test_known_scene_refines_virtual_calibration(run_command, get_record):
    Image.fromarray(np.rint(255 * SCENE).astype(np.uint8)).save("a.png")
    run_command("calibrate --bench lab --basis haar --size 16x32 -o lab.cal")
    run_command("measure a.png --basis haar --ratio 1 --bench lab --calibration lab.cal -o a.npz")
    summary = get_record("calibrate --known a.npz a.png -o refined.cal")
    values = summary["gamma"], summary["blur"], *summary["shift"]
    assert values == pytest.approx((2.2, 0.7, 0.5, 0.5), abs=0.1)


@pytest.mark.parametrize(
    ("options", "exposure_count", "binary"),
    [
        ("hadamard", 2 * 409, True),
        ("haar --ratio 1/4 --no-pairs", 8 + 1024, True),
        ("fourier --ratio 0.1 --steps 3", 2 + 3 * 204, False),
        ("fourier --order diamond --dither --magnify 2", 2 * 409, True),
    ],
)
def test_dry_run_counts_exposures(options, exposure_count, binary, get_record):
    record = get_record(f"patterns --size 64x64 --dry-run --basis {options}")
    assert (record["exposures"], record["binary"]) == (exposure_count, binary)


def test_order_file_selects_patterns(get_record):
    np.savetxt("order.csv", [0, 5, 2], "%d")
    record = get_record("patterns --basis hadamard --order order.csv --size 4x4 --dry-run")
    assert record["measurements"] == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--dither", "--dither needs --basis"),
        ("--no-pairs", "--no-pairs needs --basis"),
        ("--basis haar --steps 3", "--steps needs --basis fourier"),
        ("--basis haar -m fast-10", "--basis or --model"),
        ("--basis haar --rounds 2", "--rounds needs a model"),
        ("--basis haar --multiplex 4", "--multiplex needs a model"),
        ("--basis haar --detector array", "single detector"),
        ("--basis haar --for-calibration --ratio 0.1", "--ratio excludes --for-calibration"),
        ("--order coarse-to-fine --for-calibration", "--order excludes --for-calibration"),
    ],
)
def test_contradictory_options_are_refused(options, message, run_command):
    assert message in run_command(f"patterns --size 16x16 --dry-run {options}", 1).stderr
