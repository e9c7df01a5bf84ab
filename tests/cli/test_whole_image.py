"""The commands `measure`, `reconstruct` and `evaluate` with whole-image patterns."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from skimage.data import astronaut

import fewpix
from fewpix.io.images import read_pixels, write_image
from fewpix.metrics import compute_psnr

PHOTO = astronaut()[:256:8, 128:384:8]


@pytest.fixture(autouse=True)
def user_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_image("photo.png", PHOTO)
    capture = fewpix.measure(PHOTO[..., 1], "hadamard", 1)
    np.save("y.npy", capture.y * 1e4)
    spectra = capture.y[:, None] * [1, 2, 4, 8]
    fewpix.WholeImageCapture(spectra, capture.operator, 0, [400, 500, 600, 700]).save("cube.npz")


def test_evaluate_equals_measure_and_reconstruct(run_command):
    options = "photo.png --basis fourier --ratio 0.25 --noise 4"
    run_command(f"measure {options} -o capture.npz")
    record = json.loads(run_command("reconstruct capture.npz -o out.png --json").stdout)
    scores = json.loads(run_command(f"evaluate {options} --baseline inverse --json").stdout)
    assert (record["target"], record["rate"], record["bands"]) == ("float", 0.25, 3)
    assert record["model"] == fewpix.load("whole-best").name
    assert scores["psnr"] == pytest.approx(compute_psnr(read_pixels("out.png"), PHOTO))
    assert scores["baselines"][0]["model"] == "inverse"


def test_calibration_improves_bench_image(run_command):
    line = "evaluate photo.png --basis hadamard --ratio 1 --size 16x16 --bench lab --json"
    plain, calibrated = (json.loads(run_command(x).stdout) for x in (line, f"{line} --calibrate"))
    assert calibrated["psnr"] > plain["psnr"] + 3


def test_estimated_white_is_reported(run_command):
    result = run_command("reconstruct y.npy --basis hadamard --size 32x32 -o out.png")
    assert "white is" in result.stdout
    assert read_pixels("out.png").max() == 255


def test_several_files_are_averaged(run_command):
    np.save("y2.npy", 3 * np.load("y.npy"))
    options = "--basis hadamard --size 32x32 --baseline inverse --dtype float32"
    run_command(f"reconstruct y.npy y2.npy {options} -o out.npy")
    assert_allclose(np.load("out.npy") / 2e4, PHOTO[..., 1] / 255, atol=1e-4)


def test_cube_band_selection(run_command):
    line = "reconstruct cube.npz --baseline inverse --wavelength-range 450-650"
    run_command(f"{line} -o cube.npy")
    run_command(f"{line} --average-bands --dtype float32 -o mean.npy")
    assert_allclose(np.load("cube.npy"), PHOTO[..., 1:2] / 255 * [2, 4], atol=1e-4)
    assert_allclose(np.load("mean.npy"), PHOTO[..., 1] / 255 * 3, atol=1e-4)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("measure photo.png --basis haar --rounds 2", "--rounds applies to"),
        ("measure photo.png --basis haar -m fast-10", "--model applies to"),
        ("measure photo.png --order zigzag", "--order needs --basis"),
        ("measure photo.png --basis hadamard --size 24x24", "16x16 and 32x32"),
        ("reconstruct cube.npz --basis haar", "has its own patterns"),
        ("reconstruct cube.npz --dtype uint8", "a cube is float32"),
        ("reconstruct cube.npz --samples 2", "describes a recording"),
        ("reconstruct cube.npz --size 16x16", "is 32x32"),
        ("reconstruct y.npy --basis hadamard --size 16x16", "take 256"),
    ],
)
def test_invalid_options_write_nothing(run_command, line, message):
    output = "out.npz" if line.startswith("measure") else "out.npy"
    assert message in run_command(f"{line} -o {output}", 1).stderr
    assert list(Path().glob("out*")) == []


def test_output_cannot_replace_kernels(run_command):
    result = run_command("reconstruct cube.npz --kernels y.npy -o y.npy", 1)
    assert "is an input" in result.stderr
