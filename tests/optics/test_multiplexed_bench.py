"""Multiplexed patterns and a drifting scene, from the frames to the decoded image."""

import numpy as np
import pytest
from skimage.data import camera
from skimage.transform import downscale_local_mean

import fewpix
from fewpix import Bench, Exposures
from fewpix.metrics import compute_psnr
from fewpix.optics.acquisition import read_frame
from fewpix.optics.bench_sensor import BenchSensor
from fewpix.sensing.manifest import PatternDirectory
from round_trip import load_shipped

SCENE = downscale_local_mean(camera(), 8) / 255
NOISY = Bench(read_noise=4)
# The noise of a Walsh measurement on NOISY, in grey levels, in a group of 16.
EXPECTED_NOISE = 255 * 4 * np.sqrt(2) / 16 / 4


def compute_capture_psnr(model, capture, scene=SCENE):
    return compute_psnr(model.reconstruct(capture), np.rint(255 * scene).astype(np.uint8))


def record_directory(directory, scene):
    """Save a photodiode's exposures of the frame files, and return the file's name."""
    frames = map(read_frame, PatternDirectory.load(directory).files)
    np.savetxt(path := f"{directory}.csv", [7 + (frame * scene).sum() / 255 for frame in frames])
    return path


def record_patterns(name, bench=NOISY, scene=SCENE):
    """Return the manifest and the exposures of multiplexed patterns at 10 %."""
    model = load_shipped(name)
    patterns = model.patterns(scene.shape, ratio=0.1 if model.is_adaptive else None, multiplex=True)
    raw = bench.detect_light(bench.collect_light(patterns, scene), np.random.default_rng(0))
    return patterns.build_manifest(), raw.ravel()


@pytest.mark.parametrize(
    ("name", "options", "scan"),
    [
        ("dmd-10", "--multiplex", {}),
        ("fast-10", "--multiplex", {}),
        ("fast-10", "--order coarse-to-fine", {}),
        ("adaptive-fast", "--multiplex 4 --uniform", {"uniform": True}),
    ],
)
def test_written_patterns_match_measure(tmp_path, run_command, name, options, scan):
    model, scene, directory = load_shipped(name), SCENE[:32, :40], tmp_path / "frames"
    run_command(f"patterns -m {name} --size 32x40 {options} -o {directory}")
    capture = Exposures.read(directory, record_directory(directory, scene)).capture(white=1)
    expected = compute_capture_psnr(model, model.measure(scene, **scan), scene)
    assert compute_capture_psnr(model, capture, scene) == pytest.approx(expected, abs=0.05)


def test_rounds_stay_multiplexed(tmp_path, monkeypatch, run_command):
    monkeypatch.chdir(tmp_path)
    model, scene = load_shipped("hadamard-fast"), SCENE[:32, :32]
    run_command("patterns -m hadamard-fast --size 32x32 --rounds 2 --multiplex -o first")
    run_command(f"import first {record_directory('first', scene)} --white 1 -o scan.npz")
    assert "groups of up to" in run_command("patterns --previous scan.npz -o second").stdout
    run_command(
        f"import second {record_directory('second', scene)} --previous scan.npz -o scan.npz"
    )
    expected = model.measure(scene, rounds=2, multiplex=True)
    np.testing.assert_allclose(fewpix.Capture.load("scan.npz").y, expected.y, atol=1e-5)


@pytest.mark.parametrize(("name", "gamma"), [("dmd-4", 2), ("fast-4", 1), ("fast-4", 2)])
def test_bench_matches_frames(name, gamma):
    bench, scene = Bench(gamma=gamma, contrast=50), SCENE[:40, :48]
    patterns = load_shipped(name).patterns(scene.shape, multiplex=True)
    expected = [(bench.get_transmittance()[x] * scene).sum() for x in patterns.iterate_frames()]
    np.testing.assert_allclose(bench.collect_light(patterns, scene).ravel(), expected, atol=0.05)


def test_read_noise_falls_by_root_of_group_size():
    model = load_shipped("hadamard-fast")
    capture = model.measure(SCENE, bench=NOISY, uniform=True, multiplex=True)
    errors = (capture.y - model.sensing.forward(SCENE))[capture.mask]
    assert capture.noise == pytest.approx(EXPECTED_NOISE)
    assert 255 * errors.std() == pytest.approx(EXPECTED_NOISE, rel=0.1)


@pytest.mark.parametrize("name", ["hadamard-fast", "adaptive-fast"])
def test_import_estimates_demultiplexed_noise(name):
    capture = Exposures.read(*record_patterns(name)).capture(white=1)
    errors = (capture.y - capture.sensing.forward(SCENE))[capture.mask]
    assert capture.noise == pytest.approx(255 * errors.std(), rel=0.15)


@pytest.mark.parametrize("subtracted", [False, True])
def test_calibration_does_not_restore_unmultiplexed_noise(subtracted):
    manifest, raw = record_patterns("hadamard-fast")
    gains = np.ones(256), np.zeros(256), np.ones((4, 4))
    calibration = fewpix.Calibration(
        manifest.sensing.identity, SCENE.shape, *gains, noise=4 * EXPECTED_NOISE
    )
    exposures = Exposures.read(
        manifest, np.diff(raw)[::2] if subtracted else raw, subtracted=subtracted
    )
    capture = exposures.capture(calibration)
    assert capture.apply_calibration().noise == pytest.approx(EXPECTED_NOISE, rel=0.15)


def test_adaptive_scan_keeps_the_advantage():
    model, bench = load_shipped("hadamard-fast"), Bench(read_noise=8)
    multiplexed = model.measure(SCENE, bench=bench, multiplex=True)
    plain = model.measure(SCENE, bench=bench, uniform=True)
    assert multiplexed.noise < 0.28 * plain.noise
    assert compute_capture_psnr(model, multiplexed) > compute_capture_psnr(model, plain) + 2


def test_scan_favours_region_of_interest():
    options = {"bench": Bench(read_noise=1), "rounds": 3, "roi": (16, 16, 16, 32)}
    counts = load_shipped("hadamard-fast").measure(SCENE, multiplex=True, **options).mask.sum(2)
    assert counts[1, 1:3].min() > 2 * counts.mean()


def test_acquire_matches_measure(tmp_path):
    model, scene, options = load_shipped("hadamard-fast"), SCENE[:32, :32], {"rounds": 3}
    options |= {"multiplex": True}
    bench = Bench(drift_right=0.2)
    capture = fewpix.acquire(model, tmp_path / "scan.npz", bench, scene=scene, **options)
    np.testing.assert_allclose(capture.y, model.measure(scene, bench=bench, **options).y, atol=1e-5)


def test_clipped_exposure_spoils_only_its_group():
    manifest, raw = record_patterns("hadamard-fast")
    raw[5 * 32 + 3] = 4095
    capture = Exposures.read(manifest, raw).capture(white=1)
    missing = np.flatnonzero(~capture.mask[tuple(manifest.request.T)])
    np.testing.assert_array_equal(missing, np.sort(manifest.multiplexing.members[5]))


@pytest.mark.parametrize("quantile", [0.5, 0.95])
@pytest.mark.parametrize("name", ["dmd-10", "fast-10"])
def test_unknown_rail_is_detected(name, quantile):
    manifest, raw = record_patterns(name, Bench(read_noise=1))
    with pytest.raises(fewpix.FewpixError, match="saturated"):
        Exposures.read(manifest, raw.clip(max=np.quantile(raw, quantile))).capture()


@pytest.mark.parametrize("read_noise", [0, 1])
@pytest.mark.parametrize("period", [8, 32, 128])
def test_chart_is_not_saturated(period, read_noise):
    chart = np.tile(np.arange(64) % period < period // 2, (64, 1)).astype(float)
    bench = Bench(read_noise=read_noise, imbalance=0.01)
    assert Exposures.read(*record_patterns("dmd-10", bench, chart)).saturation is None


def test_stopped_run_keeps_complete_groups():
    manifest, raw = record_patterns("hadamard-fast", Bench(read_noise=1))
    with pytest.warns(UserWarning, match="stop"):
        capture = Exposures.read(manifest, raw[: 6 * 32 + 10]).capture(white=1)
    np.testing.assert_array_equal(capture.mask.sum(2), 6)


@pytest.mark.parametrize("read_noise", [0, 8])
@pytest.mark.parametrize("index", [0, 150])
def test_dropped_exposure_is_refused(index, read_noise):
    manifest, raw = record_patterns("hadamard-fast", Bench(read_noise=read_noise))
    with pytest.raises(fewpix.FewpixError, match="partial"):
        Exposures.read(manifest, np.delete(raw, index)[:500])


def test_noise_without_bench_warns():
    with pytest.warns(UserWarning, match="after demultiplexing"):
        load_shipped("dmd-4").measure(SCENE, noise=5, multiplex=True)


@pytest.mark.parametrize("velocity", [3, 40])
@pytest.mark.parametrize(
    ("name", "options"),
    [("dmd-4", {}), ("fast-4", {"multiplex": True}), ("dmd-4", {"multiplex": True})],
)
def test_drift_follows_exposure_order(name, options, velocity):
    bench = Bench(gamma=2, blur=1, speed=100, drift_down=velocity, drift_right=-velocity / 2)
    patterns, scene = load_shipped(name).patterns((32, 32), **options), SCENE[:32, :32]
    expected = [
        (bench.get_transmittance()[frame] * bench.illuminate_scene(scene, index)).sum()
        for index, frame in enumerate(patterns.iterate_frames())
    ]
    np.testing.assert_allclose(bench.collect_light(patterns, scene).ravel(), expected, atol=0.15)


def test_drift_continues_across_rounds():
    sensing, indices = load_shipped("hadamard-fast").sensing, np.argwhere(np.ones((2, 2, 5)))
    whole, split = (
        BenchSensor(Bench(drift_right=2), sensing, SCENE[:32, :32], np.random.default_rng(0))
        for _ in range(2)
    )
    actual = np.concatenate([split.measure_request(part) for part in np.split(indices, [7])])
    np.testing.assert_allclose(actual, whole.measure_request(indices), atol=1e-6)
