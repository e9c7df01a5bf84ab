"""Importing and acquiring the exposures of whole-image bases."""

import numpy as np
import pytest

import fewpix
from basis_scenes import (
    GROUPED_SCHEMES,
    SCENE,
    SCHEMES,
    compute_error,
    create_patterns,
    create_scene,
    expose_frames,
)
from fewpix import BasisExposures, BasisPatterns, Bench, FewpixError
from fewpix.optics.basis_bench import expose_scene, measure_on_bench

HADAMARD = create_patterns("hadamard")
RAW = expose_frames(HADAMARD.iterate_frames())
CUBE = np.stack([create_scene(seed=band) * 10.0**-band for band in range(6)], 2)


def expose_patterns(patterns, scene=SCENE, seed=0, **settings):
    return expose_scene(Bench(**settings), patterns, scene, np.random.default_rng(seed))


@pytest.mark.parametrize("scheme", SCHEMES)
def test_dark_level_and_gain_cancel(scheme):
    patterns = create_patterns(scheme)
    raw = 100 - 3 * expose_patterns(patterns)
    assert compute_error(BasisExposures.read(patterns, raw).capture(white=-3)) < 0.2


@pytest.mark.parametrize("scheme", SCHEMES)
def test_every_prefix_gives_its_measurements(scheme):
    patterns = create_patterns(scheme, 0.05)
    raw = expose_patterns(patterns)
    for count in range(patterns.min_exposure_count, len(raw) + 1):
        capture = BasisExposures.from_values(patterns, raw[:count]).capture()
        assert capture.measurement_count == (patterns.frame_stops <= count).sum()
        assert compute_error(capture) < 0.3
    with pytest.raises(FewpixError, match="need at least"):
        BasisExposures.from_values(patterns, raw[: patterns.min_exposure_count - 1])


@pytest.mark.parametrize("scheme", GROUPED_SCHEMES)
def test_short_recording_needs_alignment(scheme):
    patterns = create_patterns(scheme)
    raw = expose_patterns(patterns, dark=5)[:301]
    with pytest.warns(UserWarning, match="stopped early"):
        assert compute_error(BasisExposures.read(patterns, raw).capture()) < 0.3
    with pytest.raises(FewpixError, match="`partial=True`"):
        BasisExposures.read(patterns, np.delete(raw, 100))


@pytest.mark.parametrize("scheme", [*GROUPED_SCHEMES, "hadamard-unpaired", "fourier-unpaired"])
def test_noise_is_estimated(scheme):
    patterns, rng = create_patterns(scheme), np.random.default_rng(0)
    scenes = np.repeat(SCENE[..., None], 8, 2)
    capture = measure_on_bench(patterns, scenes, Bench(photons=1e6, read_noise=0.2), rng)
    noise = np.sqrt(np.square(capture.noise).mean())
    assert noise == pytest.approx(compute_error(capture, scenes), rel=0.25)


def test_repeats_give_noise_of_subtracted_pairs():
    runs = [np.diff(expose_patterns(HADAMARD, seed=i, read_noise=1))[::2] for i in range(3)]
    capture = BasisExposures.read(HADAMARD, np.hstack(runs), subtracted=True, repeats=3).capture()
    assert capture.noise == pytest.approx(compute_error(capture), rel=0.2)


@pytest.mark.parametrize(
    ("raw", "options"),
    [
        (RAW.reshape(-1, 2)[:, ::-1].ravel(), {"positive_first": True}),
        (RAW[1::2] - RAW[::2], {"subtracted": True}),
        (RAW[1::2], {"unpaired": True}),
        (np.stack([0 * RAW, RAW, RAW], 1), {"samples": 3, "skip": 1}),
        (RAW[:, None, None] * np.full((4, 4), 1 / 16), {}),
    ],
    ids=["positive_first", "subtracted", "unpaired", "samples", "camera"],
)
def test_recording_layouts(raw, options):
    assert compute_error(BasisExposures.read(HADAMARD, raw, **options).capture()) < 0.01


def test_swapped_pairs_are_refused():
    with pytest.raises(FewpixError, match=r"negative scene.*positive_first"):
        BasisExposures.read(HADAMARD, RAW, positive_first=True).capture()


def test_pair_options_are_refused_for_three_steps():
    patterns = create_patterns("three-step")
    with pytest.raises(FewpixError, match="not in pairs"):
        BasisExposures.read(patterns, expose_patterns(patterns), positive_first=True)


@pytest.mark.parametrize(("gain", "expected"), [(1, True), (0.5, True), (0.1, False), (2, False)])
def test_unit_scale_is_detected(gain, expected):
    assert BasisExposures.read(HADAMARD, gain * RAW).capture().is_scale_known == expected


@pytest.mark.parametrize("imbalance", [0, 0.02, -0.05])
def test_balance_is_estimated(imbalance):
    raw = expose_patterns(HADAMARD, imbalance=imbalance, dark=50, read_noise=0.05)
    exposures = BasisExposures.read(HADAMARD, raw)
    assert not exposures.saturation
    assert exposures.capture().acquisition.levels.balance == pytest.approx(1 + imbalance, abs=0.002)


def test_bright_first_pixel_is_not_an_imbalance():
    scene = np.full(SCENE.shape, 0.05)
    scene[0, 0] = 1
    capture = BasisExposures.read(HADAMARD, expose_patterns(HADAMARD, scene)).capture()
    assert compute_error(capture, scene) < 0.01


def test_unpaired_reference_error_is_removed():
    patterns = create_patterns("hadamard-unpaired")
    raw = expose_patterns(patterns)
    raw[1:8:2] *= 1.01
    y = BasisExposures.read(patterns, raw).capture().y
    np.testing.assert_allclose(y[1:], patterns.operator.forward(SCENE)[1:], atol=0.003 * y[0])


@pytest.mark.parametrize("is_declared", [True, False])
@pytest.mark.parametrize("scheme", GROUPED_SCHEMES)
def test_saturated_exposures_are_inferred(scheme, is_declared):
    patterns = create_patterns(scheme)
    raw = expose_patterns(patterns, dark=20)
    rail = 20 + 0.6 * (raw.max() - 20)
    exposures = BasisExposures.read(
        patterns, raw.clip(max=rail), full_scale=is_declared * rail or None
    )
    assert exposures.saturated == tuple(np.flatnonzero(raw >= rail))
    assert compute_error(exposures.capture()) < 0.3


def test_measurement_without_valid_exposure_is_left_out():
    raw = RAW.copy()
    raw[10:12] = 9.9e37
    capture = BasisExposures.read(HADAMARD, raw).capture()
    assert capture.operator.indices.tolist() == np.delete(HADAMARD.operator.indices, 5).tolist()
    assert compute_error(capture) < 0.01


def test_saturated_all_on_frame_is_inferred():
    patterns = create_patterns("hadamard-unpaired")
    raw = expose_patterns(patterns)
    assert compute_error(BasisExposures.read(patterns, raw.clip(max=0.7 * raw.max())).capture()) < 8


def test_lost_dc_is_refused():
    with pytest.raises(FewpixError, match="saturated"):
        BasisExposures.read(HADAMARD, RAW.clip(max=0.3 * RAW.max())).capture()


@pytest.mark.parametrize("scheme", SCHEMES)
def test_noise_is_not_saturation(scheme):
    patterns, point = create_patterns(scheme), np.eye(1, SCENE.size, 77).reshape(SCENE.shape)
    scenes = np.stack([SCENE, 0 * SCENE, 0 * SCENE + 1, point], 2)
    for settings in ({}, {"photons": 1e4, "read_noise": 1, "flicker": 0.02, "gamma": 2.2}):
        assert not BasisExposures.from_values(
            patterns, expose_patterns(patterns, scenes, **settings)
        ).saturation


def test_spectra_keep_weak_bands():
    raw, wavelengths = expose_frames(HADAMARD.iterate_frames(), CUBE), np.arange(400, 700, 50)
    capture = BasisExposures.read(HADAMARD, raw + 100, wavelengths=wavelengths).capture()
    assert capture.wavelengths.tolist() == wavelengths.tolist()
    expected = HADAMARD.operator.forward(1e5 * CUBE[..., 5])
    np.testing.assert_allclose(1e5 * capture.y[:, 5], expected, atol=1e-3)


def test_saturated_band_does_not_affect_others():
    raw = expose_frames(HADAMARD.iterate_frames(), CUBE).clip(max=60)
    with pytest.warns(UserWarning, match="1 bands, from number 0 on, are saturated"):
        capture = BasisExposures.read(HADAMARD, raw, full_scale=60).capture()
    assert compute_error(capture, CUBE * (np.arange(6) > 0)) < 0.01


class Spectrometer:
    """Returns the spectrum of `CUBE` under each frame, and is interrupted after `limit` frames."""

    def __init__(self, limit=np.inf):
        self.count, self.limit = 0, limit

    def __call__(self, frame):
        if self.count == self.limit:
            raise KeyboardInterrupt
        self.count += 1
        return expose_frames([frame], CUBE)[0]


def test_acquisition_resumes_at_incomplete_triple(tmp_path):
    patterns, output = create_patterns("three-step", 0.1), tmp_path / "cube.npz"
    with pytest.raises(KeyboardInterrupt):
        fewpix.acquire(patterns, output, Spectrometer(2 + 3 + 2))
    assert fewpix.Capture.load(output).y.shape == (3, 6)
    with pytest.raises(FewpixError, match="not an interrupted run"):
        fewpix.acquire(HADAMARD, output, Spectrometer())
    fewpix.acquire(patterns, output, device := Spectrometer())
    assert device.count == patterns.exposure_count - 5
    assert compute_error(fewpix.Capture.load(output), CUBE) < 0.2
    with pytest.raises(FewpixError, match="not an interrupted run"):
        fewpix.acquire(patterns, output, Spectrometer())


def test_directory_acquisition_records_spectra(tmp_path):
    directory, raw = tmp_path / "frames", tmp_path / "raw.npy"
    fewpix.write_patterns(BasisPatterns.create("haar", SCENE.shape, 0.03), directory)
    fewpix.acquire(directory, raw, Spectrometer())
    assert compute_error(fewpix.Exposures.read(directory, raw).capture(), CUBE) < 0.01


def test_virtual_acquisition_matches_measure(tmp_path):
    capture = fewpix.acquire(HADAMARD, tmp_path / "a.npz", "lab", scene=SCENE, seed=3)
    expected = fewpix.measure(SCENE, "hadamard", 0.5, bench="lab", seed=3)
    np.testing.assert_allclose(capture.y, expected.y, atol=1e-3)
