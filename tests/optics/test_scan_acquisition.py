"""The closed loop on devices, on the virtual bench, and through pattern directories."""

from pathlib import Path

import numpy as np
import pytest
from skimage.data import camera

import fewpix
from fewpix import Bench, Capture, FewpixError, Slm, acquire
from fewpix.metrics import compute_psnr
from fewpix.optics.acquisition import read_frame
from fewpix.optics.response_calibration import calibrate_bench
from graphs import build_small_masked_model

MODEL = build_small_masked_model()
PIXELS = camera()[100:164:2, 200:280:2]
SCENE = PIXELS / 255
OPTIONS = {"size": SCENE.shape, "ratio": 0.05, "rounds": 3}


class FakePhotodiode:
    """Records each frame, and raises KeyboardInterrupt after `max_count` exposures."""

    def __init__(self, max_count=None):
        self.max_count, self.frames = max_count, []

    def __call__(self, frame):
        if len(self.frames) == self.max_count:
            raise KeyboardInterrupt
        self.frames.append(frame.tobytes())
        return (frame / 255 * SCENE).sum()


def test_scan_on_devices_equals_measure(tmp_path):
    device, counts = FakePhotodiode(), []
    options = OPTIONS | {"white": 1, "on_round": lambda scan: counts.append(scan.spent_count)}
    capture = acquire(MODEL, tmp_path / "scan.npz", device, **options)
    expected = MODEL.measure(SCENE, ratio=0.05, rounds=3)
    np.testing.assert_allclose(Capture.load(tmp_path / "scan.npz").y, expected.y, atol=1e-5)
    assert (len(counts), 2 * counts[-1], capture.noise) == (3, len(device.frames), 0)
    with pytest.raises(FewpixError, match="give another name"):
        acquire(MODEL, tmp_path / "scan.npz", device, **OPTIONS)


@pytest.mark.parametrize("max_count", [0, 7, 24, 61])
def test_resume_exposes_each_frame_once(max_count, tmp_path):
    whole, first, second = FakePhotodiode(), FakePhotodiode(max_count), FakePhotodiode()
    expected = acquire(MODEL, tmp_path / "whole.npz", whole, **OPTIONS)
    with pytest.raises(KeyboardInterrupt):
        acquire(MODEL, tmp_path / "scan.npz", first, **OPTIONS)
    capture = acquire(MODEL, tmp_path / "scan.npz", second, **OPTIONS)
    assert first.frames + second.frames == whole.frames
    np.testing.assert_array_equal(capture.y, expected.y)


def test_interrupted_scan_saves_complete_rounds(tmp_path):
    first_count = len(MODEL.start_scan(SCENE.shape, ratio=0.05, rounds=3).request_indices())
    with pytest.raises(KeyboardInterrupt):
        acquire(MODEL, tmp_path / "scan.npz", FakePhotodiode(2 * first_count + 1), **OPTIONS)
    assert Capture.load(tmp_path / "scan.npz").measurement_count == first_count
    with pytest.raises(FewpixError, match="with these settings"):
        acquire(MODEL, tmp_path / "scan.npz", FakePhotodiode(), **OPTIONS | {"ratio": 0.1})


def test_policy_sees_calibrated_measurements(tmp_path):
    bench = Bench("array", imbalance=0.05, dark=3, adc_bits=16, adc_range=300)
    calibration = calibrate_bench(bench, MODEL.sensing, SCENE.shape)
    images = []
    options = {"calibration": calibration, "on_round": lambda x: images.append(x.get_image())}
    capture = acquire(MODEL, tmp_path / "scan.npz", bench, scene=PIXELS, **OPTIONS, **options)
    expected = MODEL.sensing.forward(SCENE) * capture.mask
    np.testing.assert_allclose(capture.apply_calibration().y, expected, atol=0.01)
    assert compute_psnr(images[-1], MODEL.reconstruct(capture)) > 50


def test_saturated_exposures_are_not_requested_again(tmp_path):
    device = FakePhotodiode()
    with pytest.warns(UserWarning, match="saturated measurements were left out"):
        capture = acquire(
            MODEL, tmp_path / "scan.npz", lambda x: min(device(x), 130), full_scale=130, **OPTIONS
        )
    assert capture.measurement_count < len(device.frames) / 2 == 64
    assert len(set(device.frames[1::2])) == 64


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": None}, "size="),
        ({"scene": SCENE}, "devices exclude"),
        ({"ratio": 2}, "ratio="),
        ({"white": 0}, "white not 0"),
        ({"full_scale": -1}, "full_scale="),
        ({"slm": Slm((8, 8))}, "does not fit"),
        ({"colour": True}, "one channel"),
    ],
)
def test_invalid_option_is_refused_before_exposure(options, message, tmp_path):
    with pytest.raises(FewpixError, match=message):
        acquire(MODEL, tmp_path / "scan.npz", FakePhotodiode(0), **OPTIONS | options)
    assert not list(tmp_path.iterdir())


def record_directory(directory):
    frames = map(read_frame, sorted(Path(directory, "frames").iterdir()))
    np.savetxt("raw.csv", [(frame / 255 * SCENE).sum() for frame in frames])


def test_command_line_rounds_equal_measure(run_command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    MODEL.save("small.fewpix")
    run_command("patterns -m small.fewpix --size 32x40 --ratio 0.05 --rounds 3 -o round1")
    record_directory("round1")
    run_command("import round1 raw.csv --white 1 -o scan.npz")
    for directory in ("round2", "round3"):
        run_command(f"patterns -m small.fewpix --previous scan.npz -o {directory}")
        record_directory(directory)
        assert "--previous" in run_command(f"import {directory} raw.csv -o scan.npz", 1).output
        run_command(f"import {directory} raw.csv --previous scan.npz -o scan.npz")
    assert "complete" in run_command("patterns -m small.fewpix --previous scan.npz -o end").output
    assert sorted(path.parent.name for path in tmp_path.glob("*/packed")) == [
        "round1",
        "round2",
        "round3",
    ]
    expected = MODEL.measure(SCENE, ratio=0.05, rounds=3)
    np.testing.assert_allclose(Capture.load("scan.npz").y, expected.y, atol=1e-5)


def test_uniform_round_trip_matches_measure(run_command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_command("patterns -m adaptive-fast --size 32x40 --ratio 0.1 --uniform -o uniform")
    record_directory("uniform")
    run_command("import uniform raw.csv -o scan.npz")
    model = fewpix.load("adaptive-fast")
    captures = Capture.load("scan.npz"), model.measure(SCENE, ratio=0.1, uniform=True)
    actual, expected = (compute_psnr(model.reconstruct(x), PIXELS) for x in captures)
    assert actual == pytest.approx(expected, abs=0.05)


def test_fixed_model_refuses_ratio(run_command):
    result = run_command("patterns -m fast-10 --size 32x32 --ratio 0.1 --dry-run", 1)
    assert "--ratio needs an adaptive model" in result.output
