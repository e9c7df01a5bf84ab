"""Interrupted, unpaired, repeated and spectral recordings of a model's tile patterns."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from skimage.data import camera

import fewpix
from fewpix import Bench, Exposures, FewpixError
from fewpix.metrics import compute_psnr
from fewpix.whole_image.decoder import decode_bands

SCENE = camera()[60:380:5, 140:380:5] / 255
DARK, GAIN = 300, 7
load_model = cache(fewpix.load)


@cache
def record_scene(name, order=None, detector="photodiode", size=SCENE.shape):
    """Return the manifest and the exposures of `SCENE` in the detector's units."""
    options = {"ratio": 0.1} if load_model(name).is_adaptive else {}
    patterns = load_model(name).patterns(size, detector, order=order, **options)
    light = Bench(detector).collect_light(patterns, SCENE[: size[0], : size[1]])
    return patterns.build_manifest(), DARK + GAIN * light.squeeze()


def read_capture(manifest, raw, **options):
    return Exposures.read(manifest, raw, full_scale=np.inf, **options).capture(white=GAIN)


@pytest.mark.parametrize(
    "setup",
    [
        ("dmd-10",),
        ("dmd-10", "coarse-to-fine"),
        ("fast-10", "coarse-to-fine"),
        ("fast-10", None, "array"),
        ("hadamard-fast",),
    ],
    ids=str,
)
def test_short_recording_keeps_its_measurements(setup):
    manifest, raw = record_scene(*setup)
    with pytest.warns(UserWarning, match="stopped early"):
        exposures = Exposures.read(manifest, raw[: len(raw) * 3 // 5 | 1])
    y, expected = exposures.capture(white=GAIN).y, read_capture(manifest, raw).y
    recorded = tuple(manifest.indices[exposures.recorded].T)
    assert 0.4 < exposures.recorded.mean() < 0.8
    np.testing.assert_allclose(y[recorded], expected[recorded], atol=1e-5)


def test_missing_measurements_are_masked_but_not_saturated():
    manifest, raw = record_scene("hadamard-fast")
    with pytest.warns(UserWarning, match="100 of"):
        capture = read_capture(manifest, np.where(np.arange(len(raw)) < 101, raw, np.nan))
    assert capture.measurement_count == 50
    assert capture.acquisition.progress.saturated == ()


def test_estimates_are_better_than_zeros():
    model, (manifest, raw) = load_model("dmd-10"), record_scene("dmd-10", "coarse-to-fine")
    with pytest.warns(UserWarning, match="stopped early"):
        capture = read_capture(manifest, raw[: 2 * 12 * 7])
    zero_filled = replace(capture, y=capture.y * (np.arange(26) < 7))
    expected = np.rint(255 * SCENE).astype(np.uint8)
    psnr, zero_psnr = (compute_psnr(model.reconstruct(x), expected) for x in (capture, zero_filled))
    assert psnr > zero_psnr + 1


@pytest.mark.parametrize("setup", [("dmd-10",), ("fast-10", "coarse-to-fine")], ids=str)
@pytest.mark.parametrize(
    ("corrupt", "options"),
    [
        (lambda raw: np.delete(raw, len(raw) - 1), {}),
        (lambda raw: np.delete(raw, 200)[:450], {}),
        (lambda raw: np.delete(raw, [200, 201])[:450], {}),
        (lambda raw: np.delete(raw.reshape(-1, 2)[:, ::-1], 200)[:450], {"positive_first": True}),
        (lambda raw: raw[6:], {}),
        (lambda raw: raw[1::2] - raw[::2], {}),
        (lambda raw: raw[1::2], {}),
        (lambda raw: raw.repeat(2)[:450], {}),
        (lambda raw: raw.repeat(3), {"samples": 4}),
        (lambda raw: (raw[1::2] - raw[::2])[:200], {"subtracted": True}),
    ],
)
def test_misaligned_recording_is_refused(setup, corrupt, options):
    manifest, raw = record_scene(*setup)
    with pytest.raises(FewpixError, match="`partial=True`"):
        read_capture(manifest, corrupt(raw), **options)


@pytest.mark.parametrize("order", [None, "coarse-to-fine"])
@pytest.mark.parametrize(("name", "size"), [("dmd-4", SCENE.shape), ("dmd-10", (64, 32))])
def test_run_of_other_patterns_is_refused(name, size, order):
    with pytest.raises(FewpixError, match="these patterns take"):
        read_capture(record_scene("dmd-10", order)[0], record_scene(name, order, size=size)[1])


@pytest.mark.parametrize(
    "setup", [("dmd-10",), ("dmd-10", None, "array"), ("hadamard-fast",)], ids=str
)
@pytest.mark.parametrize(("dark", "tolerance"), [(0, 1e-4), (DARK, 0.05)])
def test_unpaired_frames(setup, dark, tolerance):
    manifest, raw = record_scene(*setup)
    capture = read_capture(manifest, raw[1::2] - DARK + dark, unpaired=True)
    np.testing.assert_allclose(capture.y, read_capture(manifest, raw).y, atol=tolerance)


def test_unpaired_grey_frames_are_refused():
    manifest, raw = record_scene("fast-10", "coarse-to-fine")
    with pytest.raises(FewpixError, match="needs binary patterns"):
        read_capture(manifest, raw[1::2], unpaired=True)


def test_repeats_give_noise_of_subtracted_pairs():
    manifest, raw = record_scene("hadamard-fast")
    differences = raw[1::2] - raw[::2]
    errors = np.random.default_rng(0).normal(0, 12 / 255 * 16 * GAIN, (4, len(differences)))
    capture = read_capture(manifest, differences + errors, subtracted=True, repeats=4)
    assert capture.noise == pytest.approx(12 / 2, rel=0.1)


@pytest.mark.parametrize("name", ["dmd-10", "hadamard-fast"])
def test_spectra_give_cube(name):
    (manifest, raw), gains = record_scene(name), np.array([1, 1e-6])
    wavelengths = np.array([500, 600])
    capture = read_capture(manifest, np.outer(raw, gains), wavelengths=wavelengths)
    strong, weak = decode_bands(capture, "mmse")
    np.testing.assert_array_equal(capture.wavelengths, wavelengths)
    np.testing.assert_allclose(weak / gains[1], strong, atol=1e-3)
    assert np.abs(strong - SCENE).mean() < 0.08


def test_averaged_bands_give_tile_capture():
    manifest, raw = record_scene("dmd-10")
    capture = read_capture(manifest, np.outer(raw, [0.5, 1.5]), average_bands=True)
    np.testing.assert_allclose(capture.y, read_capture(manifest, raw).y, atol=1e-5)


def test_invalid_spectra_are_refused():
    manifest, raw = record_scene("dmd-10")
    spectra = np.outer(raw, [0.5, 1.5])
    with pytest.raises(FewpixError, match="saturated"):
        Exposures.read(manifest, spectra.clip(0, 2000), spectra=True, full_scale=2000)
    with pytest.raises(FewpixError, match="negative scene"):
        read_capture(manifest, spectra, spectra=True, positive_first=True)
