"""The frames of whole-image bases, their directory, and their light on the virtual bench."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import fewpix
from basis_scenes import SCENE, SCHEMES, compute_error, create_patterns, expose_frames
from fewpix import BasisCalibrationPatterns, BasisPatterns, Bench, FewpixError, Slm, write_patterns
from fewpix.metrics import compute_psnr
from fewpix.optics.acquisition import read_frame
from fewpix.optics.basis_bench import expose_scene, measure_on_bench
from fewpix.optics.basis_manifest import BasisManifest
from fewpix.optics.pattern_export import list_frame_files
from fewpix.sensing.slm import compute_gamma_response, invert_response, pack_bit_planes

FIXTURE = Path(__file__).parents[1] / "fixtures/patterns-3-basis"


def read_frames(directory):
    return np.array([read_frame(file) for file in list_frame_files(directory)])


@pytest.mark.parametrize("scheme", SCHEMES)
def test_file_round_trip_matches_measure(scheme, tmp_path):
    patterns, expected = create_patterns(scheme, 0.1), np.rint(255 * SCENE).astype(np.uint8)
    write_patterns(patterns, tmp_path)
    imported = fewpix.Exposures.read(tmp_path, expose_frames(read_frames(tmp_path))).capture()
    direct = fewpix.measure(SCENE, patterns.operator.basis, 0.1, levels=patterns.operator.levels)
    images = (fewpix.reconstruct(capture, baseline="mmse") for capture in (imported, direct))
    actual_psnr, expected_psnr = (compute_psnr(image, expected) for image in images)
    assert actual_psnr == pytest.approx(expected_psnr, abs=0.05)


@pytest.mark.parametrize("basis", ["hadamard", "haar", "fourier"])
def test_pair_is_negative_then_positive(basis):
    patterns = BasisPatterns.create(basis, (8, 16))
    frames = np.array(list(patterns.iterate_frames())) / 255
    expected = patterns.operator.render_patterns()
    np.testing.assert_allclose(frames[1::2] - frames[::2], expected, atol=2 / 255)


@pytest.mark.parametrize("size", [(1, 1), (5, 7), (6, 9), (8, 8)])
@pytest.mark.parametrize("steps", [3, 4])
def test_fourier_takes_any_size(size, steps):
    scene = np.random.default_rng(0).random(size)
    patterns = BasisPatterns.create("fourier", size, steps=steps)
    exposures = expose_frames(patterns.iterate_frames(), scene)
    assert (
        compute_error(fewpix.BasisExposures.from_values(patterns, exposures).capture(), scene) < 1
    )


def test_three_steps_use_pairs_for_unrelated_measurements():
    # The DC, a sine before its cosine, and then a cosine before its sine.
    patterns = BasisPatterns.create("fourier", (4, 4), order=[0, 3, 1, 4, 12], steps=3)
    assert patterns.frame_counts.tolist() == [2, 2, 2, 3, 0]


@pytest.mark.parametrize("scheme", SCHEMES)
def test_transform_matches_frames_on_bench(scheme):
    patterns, bench = create_patterns(scheme, 0.2), Bench(gamma=2.2, contrast=20)
    table = invert_response(compute_gamma_response(1.5)).clip(10, 240)
    transmittances = bench.get_transmittance(table)[np.array(list(patterns.iterate_frames()))]
    values = expose_scene(bench, patterns, SCENE, np.random.default_rng(0), table)
    np.testing.assert_allclose(values, np.tensordot(transmittances, SCENE), rtol=1e-5)


def test_calibration_frames_match_bench():
    patterns, scene = BasisCalibrationPatterns((5, 19)), SCENE[:5, :19]
    values = expose_scene(Bench(), patterns, scene, np.random.default_rng(0))
    np.testing.assert_allclose(values, expose_frames(patterns.iterate_frames(), scene))


@pytest.mark.parametrize("scheme", ["haar", "four-step"])
def test_scene_drifts_between_exposures(scheme):
    patterns, bench = create_patterns(scheme, 0.05), Bench(speed=20, drift_right=1)
    frames = enumerate(patterns.iterate_frames())
    expected = [(frame / 255 * bench.illuminate_scene(SCENE, i)).sum() for i, frame in frames]
    values = expose_scene(bench, patterns, SCENE, np.random.default_rng(0))
    np.testing.assert_allclose(values, expected, atol=0.05)


def test_array_bench_is_refused():
    with pytest.raises(FewpixError, match="need a bench with a photodiode"):
        measure_on_bench(create_patterns("haar"), SCENE, "lab-array", np.random.default_rng(0))


def test_magnification_lowers_dither_error():
    rng, errors = np.random.default_rng(0), []
    for factor in (1, 4):
        patterns = BasisPatterns.create(
            "fourier", SCENE.shape, 0.2, dither=True, magnification=factor
        )
        capture = measure_on_bench(patterns, SCENE, Bench(), rng)
        errors.append(compute_error(capture))
        assert capture.noise == pytest.approx(errors[-1], rel=0.4)
    assert errors[1] < errors[0] / 2


def test_dither_is_at_slm_resolution(tmp_path):
    patterns = BasisPatterns.create("fourier", (8, 8), 0.25, dither=True)
    slm = Slm((40, 50), 4, (3, 5))
    write_patterns(patterns, tmp_path, slm)
    frames = read_frames(tmp_path)
    np.testing.assert_array_equal(frames, list(patterns.iterate_drive_levels(slm)))
    assert set(np.unique(frames)) == {0, 255}
    assert np.ptp(frames[3, 3:35, 5:37].reshape(8, 4, 8, 4), axis=(1, 3)).any()
    assert BasisManifest.load(tmp_path).patterns.magnification == 4
    packed = np.asarray(Image.open(tmp_path / "packed/000001.png"))
    np.testing.assert_array_equal(packed, pack_bit_planes(frames[24:]))


def test_manifest_size_is_constant(tmp_path):
    for name, ratio in (("few", 0.05), ("many", 1)):
        write_patterns(BasisPatterns.create("hadamard", (8, 8), ratio), tmp_path / name)
    few, many = ((tmp_path / name / "manifest.json").stat().st_size for name in ("few", "many"))
    assert many - few < 10


def test_directory_is_replaced_unless_it_has_other_files(tmp_path):
    write_patterns(BasisPatterns.create("hadamard", (4, 4)), tmp_path, format="bmp")
    write_patterns(BasisPatterns.create("fourier", (4, 4), 0.25), tmp_path)
    assert len([path for path in tmp_path.rglob("*") if path.is_file()]) == 8 + 2
    (tmp_path / "frames/000008.png").write_bytes(b"")
    with pytest.raises(FewpixError, match=r"holds frames/000008\.png"):
        write_patterns(BasisPatterns.create("haar", (4, 4)), tmp_path)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("exposures", 6, "damaged"),
        ("identity", "0", "other patterns"),
        ("size", None, "damaged"),
        ("version", 99, "upgrade fewpix"),
        ("file_format", "../x", "png or bmp"),
    ],
)
def test_invalid_manifest_is_refused(key, value, message, tmp_path):
    write_patterns(BasisPatterns.create("hadamard", (4, 4), 0.25), tmp_path)
    path = tmp_path / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {key: value}))
    with pytest.raises(FewpixError, match=message):
        list_frame_files(tmp_path)


@pytest.mark.parametrize(
    ("basis", "options", "message"),
    [
        ("haar", {"steps": 3}, 'needs `basis="fourier"`'),
        ("hadamard", {"dither": True}, 'needs `basis="fourier"`'),
        ("fourier", {"steps": 5}, "3 or 4"),
        ("fourier", {"steps": 3, "pairs": False}, "omit `steps=`"),
        ("haar", {"order": "raster", "ratio": 0.1, "pairs": False}, "all coarser Haar patterns"),
    ],
)
def test_invalid_options_are_refused(basis, options, message):
    with pytest.raises(FewpixError, match=message):
        BasisPatterns.create(basis, (8, 8), **options)


def test_stored_directory_imports():
    scene = SCENE[:4, :8]
    capture = fewpix.Exposures.read(FIXTURE, expose_frames(read_frames(FIXTURE), scene)).capture()
    assert capture.calibration.kernels == "whole-image"
    assert compute_error(capture, scene) < 0.5
