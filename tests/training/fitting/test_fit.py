"""`fit` with custom kernels and with a pretrained model."""

import itertools
import json
from types import SimpleNamespace

import numpy as np
import pytest
from skimage import data

import fewpix
from fewpix.cli import fit as fit_command
from fewpix.compiler.boards import load_board
from fewpix.compiler.ip import pack_weights, write_rtl
from fewpix.io.images import write_image
from fewpix.metrics import compute_psnr
from fewpix.optics.response_calibration import calibrate_bench
from fewpix.training import loop
from fewpix.training.fitting import fit as fitting
from fewpix.training.fitting import fitter

KERNELS = np.random.default_rng(0).standard_normal((9, 11, 13))
IMAGE = data.camera()[60:316:2, 140:396:2]


@pytest.fixture(autouse=True)
def clock(tmp_path, monkeypatch):
    """Return a fake clock that advances one second per call, so machine load has no effect."""
    fake_time = SimpleNamespace(monotonic=itertools.count().__next__)
    for module in (fitting, fitter, loop, fit_command):
        monkeypatch.setattr(module, "time", fake_time)
    monkeypatch.setattr(fitting, "SAMPLE_COUNT", 32)
    monkeypatch.setattr(fitter, "CALIBRATION_PATCH_COUNT", 16)
    monkeypatch.chdir(tmp_path)
    for name in ("astronaut", "chelsea", "coffee"):
        write_image(f"photos/{name}.png", getattr(data, name)()[::2, ::2, 1])
    np.save("kernels.npy", KERNELS)
    return fake_time


def test_new_decoder_outperforms_mmse_within_time_limit(clock, run_command):
    line = "fit --kernels kernels.npy --stride 8 --snr 20 --minutes 4 --data photos -o m --json"
    result = run_command(line)
    assert 220 < clock.monotonic() <= 240
    record = json.loads(result.stdout)
    assert (record["origin"], record["border"]) == (1, "reflect")
    assert record["psnr"] > record["start_psnr"] + 0.05
    model = fewpix.load("m")
    np.testing.assert_array_equal(model.sensing.kernels, KERNELS.astype(np.float32))
    capture = model.measure(IMAGE, noise=12)
    linear = fewpix.baseline(capture, noise=12).image
    assert compute_psnr(model.reconstruct(capture), IMAGE) > compute_psnr(linear, IMAGE)


def test_refit_corrects_shift_and_keeps_design():
    pretrained, bench = fewpix.load("fast-4"), fewpix.Bench(gamma=2.2, blur=0.7, shift_right=1.5)
    calibration = calibrate_bench(bench, pretrained.sensing, IMAGE.shape)
    result = fewpix.fit("photos", model=pretrained, calibration=calibration, minutes=1)
    capture = pretrained.measure(IMAGE, bench=bench, calibration=calibration)
    before, after = (
        compute_psnr(model.reconstruct(capture, calibration=calibration), IMAGE)
        for model in (pretrained, result.model)
    )
    ideal = compute_psnr(pretrained.reconstruct(pretrained.measure(IMAGE)), IMAGE)
    assert before + 1 < ideal - 0.6
    assert after > ideal - 0.6
    design = write_rtl(pretrained, load_board("pynq-z2"), 64, "ip")
    assert pack_weights(result.model, "ip").design == design.identity


@pytest.mark.filterwarnings("ignore:training diverged")
def test_psnr_never_falls_below_initial_psnr(monkeypatch):
    monkeypatch.setattr(fitter, "NEW_FILTER_RATE", 30)
    result = fewpix.fit("photos", kernels=KERNELS, stride=12, minutes=0.5)
    assert result.steps
    assert result.psnr >= result.start_psnr
    assert result.start_psnr > 18


def test_expired_time_limit_warns_and_keeps_linear_decoder():
    sensing = fewpix.load("fast-1").sensing
    fewpix.Capture(sensing.forward(IMAGE / 255), IMAGE.shape, sensing).save("capture.npz")
    with pytest.warns(UserWarning, match="no time to train"):
        result = fewpix.fit("photos", kernels="capture.npz", minutes=0.001)
    assert compute_psnr(result.model.reconstruct("capture.npz"), IMAGE) > 18


@pytest.mark.parametrize(
    "options, message",
    [
        ("", "give either"),
        ("--kernels kernels.npy", "need a --stride"),
        ("--kernels kernels.npy --stride 8 -m fast-10", "give either"),
        ("--kernels kernels.npy --stride 8 --origin 11", "outside their tiles"),
        ("--kernels kernels.npy --stride 500", "strides up to"),
        ("--kernels zeros.npy --stride 4", "all zero"),
        ("--kernels nan.npy --stride 4", "not finite"),
        ("--kernels kernels.npy --stride 8 -o kernels.npy", "is an input"),
        ("-m fast-10 -o .", "is a directory"),
        ("-m fast-10 -o kernels.npy/m", "cannot write"),
        ("-m fast-10 --minutes 0", "above 0"),
        ("-m fast-10 --snr nan", "SNR"),
        ("-m fast-10 --bench lab --snr 20", "not both"),
        ("-m fast-10 --calibrate", "needs a --bench"),
        ("-m fast-10 --calibration other.cal", "the calibration is for the kernels"),
        ("-m fast-10 --data nowhere", "not a directory"),
    ],
)
def test_invalid_options_give_one_line_and_no_model(tmp_path, run_command, options, message):
    np.save("zeros.npy", np.zeros((2, 4, 4)))
    np.save("nan.npy", np.full((2, 4, 4), np.nan))
    fewpix.Calibration("other", (16, 16), [1], [0], [[1]]).save("other.cal")
    # An option may be given only once, so a case replaces the default.
    for option, default in ("--data", "photos"), ("-o", "m"):
        if option not in options.split():
            options += f" {option} {default}"
    result = run_command(f"fit {options}", exit_code=1)
    assert message in result.stderr
    assert result.stderr.count("\n") == 1
    assert not (tmp_path / "m").exists()


@pytest.mark.slow
@pytest.mark.parametrize("stride", [6, 11])
def test_fitted_decoder_is_exact_in_rtl(stride):
    model = fewpix.fit("photos", kernels=KERNELS, stride=stride, minutes=1).model
    capture = model.measure(IMAGE[:29, :47])
    np.testing.assert_array_equal(model.reconstruct(capture, "rtl"), model.reconstruct(capture))
