"""Requests on the virtual bench, and their import, noise estimate, saturation and calibration."""

from dataclasses import replace

import numpy as np
import pytest
from skimage.data import camera

from fewpix import Bench, Capture, Exposures, FewpixError, calibrate_from_scenes
from fewpix.optics.bench_sensor import BenchSensor
from fewpix.optics.response_calibration import calibrate_bench
from fewpix.optics.scene_calibration import estimate_gamma_and_balance
from fewpix.sensing.basis import BASES, UNIFORM_ORDER
from fewpix.sensing.request import RequestPatterns

WALSH = BASES["walsh"].operator
SCENE = camera()[100:196:2, 200:296:2] / 255
parametrize_bases = pytest.mark.parametrize(
    "sensing", [x.operator for x in BASES.values()], ids=list(BASES)
)


def build_request(sensing=WALSH, ranks=slice(26), detector="photodiode", round_index=0):
    indices = [(*tile, kernel) for tile in np.ndindex(3, 3) for kernel in UNIFORM_ORDER[ranks]]
    return RequestPatterns(sensing, SCENE.shape, indices, detector, "", round_index)


def record_scene(patterns, scene=SCENE, **settings):
    bench = Bench(patterns.layout.detector, **settings)
    return bench.detect_light(bench.collect_light(patterns, scene), np.random.default_rng(0))


def import_recording(patterns, raw, full_scale=None, **options):
    return Exposures.read(patterns.build_manifest(), raw, full_scale=full_scale).capture(**options)


def compute_error(capture, scene=SCENE):
    """Return the RMS error of the measurements, in grey levels."""
    return 255 * np.sqrt(np.square(capture.y - capture.sensing.forward(scene))[capture.mask].mean())


@pytest.mark.parametrize("detector", ["photodiode", "array"])
def test_sensor_equals_import_of_bench_exposures(detector):
    patterns, settings = build_request(detector=detector), {"photons": 1e5, "imbalance": 0.01}
    sensor = BenchSensor(Bench(detector, **settings), WALSH, SCENE, np.random.default_rng(0))
    capture = import_recording(patterns, record_scene(patterns, **settings), white=1)
    values = sensor.measure_request(patterns.indices)
    np.testing.assert_allclose(values, capture.y[tuple(patterns.indices.T)], atol=1e-6)
    assert (sensor.measure_request(patterns.indices) != values).mean() > 0.9


@pytest.mark.parametrize(
    "settings",
    [{"photons": 1e4}, {"read_noise": 2, "dark": 9}, {"flicker": 0.01}, {"adc_bits": 8}],
)
def test_sensor_noise_matches_error(settings):
    indices = build_request().indices
    sensor = BenchSensor(Bench(**settings), WALSH, SCENE, np.random.default_rng(0))
    error = sensor.measure_request(indices) - WALSH.forward(SCENE)[tuple(indices.T)]
    assert sensor.noise == pytest.approx(255 * error.std(), rel=0.2)


@parametrize_bases
def test_noise_is_estimated_from_exposures(sensing):
    patterns = build_request(sensing)
    capture = import_recording(patterns, record_scene(patterns, photons=3e4), white=1)
    assert capture.noise == pytest.approx(compute_error(capture), rel=0.3)


@parametrize_bases
@pytest.mark.parametrize("scene", [SCENE, np.random.default_rng(0).random(SCENE.shape)])
def test_noise_free_import_equals_operator(sensing, scene):
    patterns = build_request(sensing)
    capture = import_recording(patterns, record_scene(patterns, scene).astype(np.float32))
    assert capture.noise == 0
    assert compute_error(capture, scene) < 0.6


def test_estimated_white_is_independent_of_rounds():
    whole = build_request()
    expected = import_recording(whole, 700 * record_scene(whole))
    capture = None
    for index, ranks in enumerate([slice(1), slice(1, 5), slice(5, 26)]):
        patterns = build_request(ranks=ranks, round_index=index)
        capture = import_recording(patterns, 700 * record_scene(patterns), previous=capture)
    assert capture.acquisition.levels.white == pytest.approx(700 * SCENE.max(), rel=0.25)
    np.testing.assert_allclose(capture.y, expected.y, rtol=2e-3, atol=1e-5)


def test_inconsistent_rounds_are_refused():
    first, second = build_request(ranks=slice(1)), build_request(ranks=slice(1, 2), round_index=1)
    capture, raw = import_recording(first, record_scene(first), white=1), record_scene(second)
    with pytest.raises(FewpixError, match="round 2 of a scan"):
        import_recording(second, raw)
    with pytest.raises(FewpixError, match="import each round once"):
        import_recording(first, record_scene(first), previous=capture)
    with pytest.raises(FewpixError, match="differ from those of the earlier rounds"):
        import_recording(second, raw, previous=capture, white=2)
    with pytest.raises(FewpixError, match="in order"):
        import_recording(build_request(ranks=slice(1, 2), round_index=2), raw, previous=capture)


@pytest.mark.parametrize("detector", ["photodiode", "array"])
@pytest.mark.parametrize(("rail", "full_scale"), [(130, 130), (9.9e37, None)])
def test_saturated_measurements_are_left_out(detector, rail, full_scale, tmp_path):
    patterns = build_request(detector=detector)
    raw = record_scene(patterns)
    capture = import_recording(patterns, np.where(raw > 130, rail, raw), full_scale, white=1)
    capture.save(tmp_path / "capture.npz")
    saturated = Capture.load(tmp_path / "capture.npz").acquisition.progress.saturated
    assert len(saturated) == np.count_nonzero(raw > 130) > 0
    assert capture.measurement_count == len(patterns.indices) - len(saturated)
    assert compute_error(capture) < 0.01


def test_unknown_rail_is_detected_in_first_round():
    scene = camera()[::4, ::4] / 255
    patterns = RequestPatterns(WALSH, scene.shape, np.argwhere(np.ones((8, 8, 1))))
    raw = record_scene(patterns, scene, read_noise=0.3, dark=5)
    capture = import_recording(patterns, raw.clip(max=170), white=1)
    assert capture.measurement_count == np.count_nonzero(raw[1::2] < 170) < 64


@parametrize_bases
@pytest.mark.parametrize("ranks", [slice(1), slice(4), slice(4, 7)])
def test_periodic_chart_is_not_saturated(sensing, ranks):
    chart = np.kron(np.indices((8, 8)).sum(0) % 2, np.ones((8, 8)))
    indices = [(*tile, kernel) for tile in np.ndindex(4, 4) for kernel in UNIFORM_ORDER[ranks]]
    patterns = RequestPatterns(sensing, chart.shape, indices)
    assert Exposures.read(patterns.build_manifest(), record_scene(patterns, chart)).saturated == ()


def test_saturation_of_every_dc_is_refused():
    patterns = build_request(ranks=slice(1))
    with pytest.raises(FewpixError, match="saturated"):
        import_recording(patterns, record_scene(patterns).clip(max=1), full_scale=1)


def test_virtual_calibration_of_basis_finds_bench():
    bench = Bench(blur=0.7, shift_down=0.5, imbalance=0.02, photons=1e7)
    calibration = calibrate_bench(bench, WALSH, SCENE.shape)
    assert calibration.blur == pytest.approx(0.7, abs=0.1)
    assert calibration.levels.balance == pytest.approx(1.02, abs=0.002)
    # Only the vertical shift decorrelates a frequency, so only the horizontal one is amplified.
    assert calibration.gain[16 * 15] == 1
    assert calibration.gain[15] > 1.05


def test_reference_scene_with_mask_gives_gains():
    patterns = build_request()
    capture = import_recording(patterns, record_scene(patterns, imbalance=0.02), white=1)
    light = np.linspace(0.8, 1.2, 9).reshape(3, 3, 1)
    references = [(replace(capture, y=capture.y * light), SCENE)]
    calibration = calibrate_from_scenes(references)
    error = compute_error(references[0][0].apply_calibration(calibration))
    assert error < compute_error(references[0][0]) / 5
    assert estimate_gamma_and_balance(
        [(capture, SCENE)], replace(calibration, flat=np.ones((3, 3)))
    )[1] == pytest.approx(1.02, abs=0.003)
