import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from skimage.data import camera, page

import fewpix
from fewpix.baselines.residual import RESIDUAL_WARNING_THRESHOLD
from fewpix.io.images import write_image
from fewpix.metrics import compute_psnr
from fewpix.optics.acquisition import read_frame
from fewpix.sensing.manifest import PatternDirectory
from graphs import build_small_model

IMAGE = camera()[100:196:3, 200:344:3]


@pytest.fixture(autouse=True)
def scene_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_image("scenes/a.png", IMAGE)


@pytest.fixture
def run_json(run_command):
    return lambda line: json.loads(run_command(f"{line} --json").stdout)


@pytest.fixture
def measure_psnr(run_command):
    """Return a function from the arguments of `reconstruct` to the PSNR of its image."""

    def measure(arguments):
        run_command(f"reconstruct {arguments} -o out.png")
        return compute_psnr(np.asarray(Image.open("out.png")), IMAGE)

    return measure


def record_exposures(directory, scene, output):
    """Simulate a bench with gamma 2.2, a dark level, 2 % imbalance and integer counts."""
    frames = np.stack([read_frame(file) for file in PatternDirectory.load(directory).files])
    signal = ((frames / 255) ** 2.2 * scene).sum((1, 2))
    signal[1::2] *= 1.02
    np.savetxt(output, np.rint(200 * signal + 500), "%d", header="counts")


def test_calibrated_round_trip(run_command, run_json, measure_psnr):
    run_command("measure scenes/a.png -o clean.npz")
    run_command("patterns --size 32x48 --for-calibration -o ramps")
    record_exposures("ramps", 1, "ramps.csv")
    summary = run_json("calibrate --exposures ramps ramps.csv -o bench.cal")
    values = [summary[name] for name in ("gamma", "white", "balance")] + summary["dark"]
    assert values == pytest.approx([2.2, 200, 1.02, 500, 500], rel=0.002)
    run_command("patterns --size 32x48 --calibration bench.cal -o frames")
    record_exposures("frames", IMAGE / 255, "raw.csv")
    assert not run_command("import frames raw.csv --calibration bench.cal -o real.npz").stderr
    assert measure_psnr("real.npz --calibration bench.cal") > measure_psnr("clean.npz") - 0.05

    run_command("patterns --size 32x48 --gamma 2.2 -o frames")
    record_exposures("frames", IMAGE / 255, "raw.csv")
    assert "out of range" in run_command("import frames raw.csv --white 1 -o counts.npz").stderr
    line = "import frames raw.csv --white 200 --balance 1.02 -o real.npz"
    assert "saturated" in run_command(f"{line} --full-scale 20000", 1).stderr
    run_command(line)
    assert measure_psnr("real.npz") > measure_psnr("clean.npz") - 0.1
    overwrite_result = run_command("import frames raw.csv -o frames/kernels.npz", 1)
    assert "is an input" in overwrite_result.stderr


def test_patterns_reports_cost(run_command, run_json):
    line = "patterns --size 64x64 --speed 1400 --dry-run"
    assert all(
        text in run_command(line).stdout for text in ("10.16%", "832 grey", "MB", "1.68 frames")
    )
    assert run_json(f"{line} --detector array")["cells"] == [5, 5]
    assert [path.name for path in Path().iterdir()] == ["scenes"]


def test_reference_scenes_calibrate_bare_measurements(run_command, run_json, measure_psnr):
    run_command("measure scenes/a.png -o clean.npz")
    np.save("counts.npy", fewpix.Capture.load("clean.npz").y * 300)
    summary = run_json("calibrate --known counts.npy scenes/a.png -m fast-10 -o cal")
    assert summary["uncorrected_gamma"] == pytest.approx(1, abs=0.02)
    for decoder in ("--on float", "--baseline mmse"):
        calibrated = measure_psnr(f"counts.npy -m fast-10 --calibration cal {decoder}")
        assert calibrated == pytest.approx(measure_psnr(f"clean.npz {decoder}"), abs=0.02)
    run_command("measure scenes/a.png --bench lab -o lab.npz")
    warning = run_command("calibrate --known lab.npz scenes/a.png -o cal").stderr
    assert float(warning.partition("--gamma")[2]) == pytest.approx(2.2, abs=0.3)


def test_single_pixel_calibration(run_json):
    assert run_json("calibrate --bench lab --size 1x1 -o cal")["blur"] == 0


def test_baseline_and_residual_warning(run_command, run_json):
    build_small_model().measure(IMAGE).save("foreign.npz")
    assert run_json("reconstruct foreign.npz --baseline tv -o out.png")["misfit"] < 3
    np.save("y.npy", np.roll(fewpix.load("fast-10").measure(IMAGE).y * 0.8, 1, 2))
    assert (
        "measurement residual is" in run_command("reconstruct y.npy -m fast-10 -o out.png").stderr
    )


@pytest.mark.parametrize("model", ["fast-1", "fast-10", "dmd-10"])
def test_binary_chart_gives_no_warning(model, run_command, run_json):
    rows, columns = np.indices((80, 90))
    for chart in ((rows // 5 + columns // 5) % 2, columns // 7 % 2, columns // 3 % 2):
        fewpix.load(model).measure(chart.astype(float), noise=3).save("chart.npz")
        assert not run_command("reconstruct chart.npz -o out.png").stderr
    assert run_json("reconstruct chart.npz -o out.png")["misfit"] > RESIDUAL_WARNING_THRESHOLD


def test_evaluate_with_bench_and_baselines(run_command, run_json):
    noise_free = run_json("evaluate scenes --baseline mmse --baseline tv")
    assert [entry["model"] for entry in noise_free["baselines"]] == ["mmse", "tv"]
    assert noise_free["psnr"] > noise_free["baselines"][0]["psnr"] > noise_free["psnr"] - 3
    assert "mmse dB" in run_command("evaluate scenes --baseline mmse").stdout
    run_command("calibrate --bench lab --size 32x48 -o cal")
    raw, *calibrated = (
        run_json(f"evaluate scenes --bench lab {arguments}")["psnr"]
        for arguments in ("", "--calibrate", "--calibration cal")
    )
    assert noise_free["psnr"] > calibrated[0] == calibrated[1] > raw + 3


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("patterns --size 32x32 -o scenes", "holds a.png"),
        ("patterns --size 32x32 --slm 20x40 -o out", "does not fit"),
        ("patterns --size 32x32 --detector ccd -o out", "photodiode or array"),
        ("patterns --size 32x32 --format jpg -o out", "png or bmp"),
        ("patterns --size 32x32 --gamma 2 --for-calibration -o out", "not both"),
        ("import scenes scenes/a.png -o out", "no manifest.json"),
        ("calibrate -o out", "give --known"),
        ("calibrate --known c.npz scenes/a.png -o c.npz", "is an input"),
        ("calibrate --known c.npz scenes/a.png -m aefd-10 -o out", "kernels of fast-10"),
        ("measure scenes/a.png --bench moon -o out", "ideal, lab"),
        ("measure scenes/a.png --calibration c.npz -o out", "--bench"),
        ("reconstruct c.npz --calibration c.npz -o out", "not a calibration"),
        ("reconstruct c.npz --baseline tv --on rtl -o out", "only on the CPU"),
        ("evaluate scenes --calibrate", "needs --bench"),
    ],
)
def test_invalid_arguments_are_refused(line, cause, run_command):
    run_command("measure scenes/a.png -o c.npz")
    result = run_command(line, 1)
    assert result.stderr.count("\n") == 1
    assert cause in result.stderr
    assert not Path("out").exists()


def test_known_scene_variable_is_selected(run_command, run_json):
    y = fewpix.load("fast-10").measure(IMAGE).y
    np.savez("run.npz", signal=y, monitor=np.ones_like(y))
    line = "calibrate --known run.npz scenes/a.png -m fast-10 --variable signal -o cal"
    assert run_json(line)["noise"] < 1
    assert "--samples needs --exposures" in run_command(f"{line} --samples 3", 1).stderr


def test_constant_channel_gives_warning(run_command):
    run_command("patterns -m dmd-4 --size 16x16 -o frames")
    np.savetxt("trigger.csv", np.full(20, 3.3))
    assert "--column" in run_command("import frames trigger.csv -o c.npz").stderr


def test_printed_text_keeps_white_of_one(run_command, run_json):
    run_command("patterns --size 64x64 -o frames")
    frames = np.stack([read_frame(path) for path in PatternDirectory.load("frames").files])
    np.save("text.npy", (frames / 255 * (page()[20:84, 100:164] / 255)).sum((1, 2)))
    assert run_json("import frames text.npy -o c.npz")["white"] == 1
