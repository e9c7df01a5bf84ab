"""Patterns, their export as SLM frames, and the manifest that describes them."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from skimage.data import camera

import fewpix
from fewpix import Exposures, FewpixError, Patterns, Slm, write_patterns
from fewpix.metrics import compute_psnr
from fewpix.optics.pattern_export import estimate_cost
from fewpix.sensing.layout import DETECTORS
from fewpix.sensing.manifest import PatternDirectory
from fewpix.sensing.operator import BORDERS, SensingOperator, Tiling, round_to_slm_levels
from fewpix.sensing.slm import compute_gamma_response, invert_response

FIXTURES = Path(__file__).parents[1] / "fixtures"


def build_operator(binary=False, count=3):
    kernels = np.random.default_rng(0).normal(size=(count, 4, 4))
    kernels = np.sign(kernels) if binary else round_to_slm_levels(kernels)
    return SensingOperator(kernels, Tiling(2, 1))


def expose_files(directory, scene):
    """Return each cell's exposures of `scene`, computed from the files in `directory` alone."""
    record = json.loads(Path(directory, "manifest.json").read_text())
    edges = [np.maximum(record[axis]["edges"][:-1], 0) for axis in ("rows", "columns")]
    frames = (np.asarray(Image.open(Path(directory, frame["file"]))) for frame in record["frames"])
    light = np.stack([frame / 255 * scene for frame in frames])
    return np.add.reduceat(np.add.reduceat(light, edges[0], 1), edges[1], 2)


@st.composite
def draw_operator(draw):
    stride, height, width = (draw(st.integers(1, maximum)) for maximum in (5, 11, 11))
    tiling = Tiling(
        stride,
        draw(st.integers(0, 7)),
        draw(st.sampled_from(BORDERS)),
        draw(st.integers(0, 1)),
    )
    kernels = np.random.default_rng(draw(st.integers(0, 99))).normal(size=(4, 4, 2, height, width))
    return SensingOperator(kernels[0, 0], tiling, kernels if draw(st.booleans()) else None)


@given(
    draw_operator(), st.tuples(st.integers(1, 14), st.integers(1, 14)), st.sampled_from(DETECTORS)
)
def test_frames_match_operator_within_quantisation(sensing, size, detector):
    patterns = Patterns(sensing, size, detector)
    scene, manifest = np.random.default_rng(0).random(size), patterns.build_manifest()
    raw = np.array(
        [patterns.layout.bin_to_cells(frame / 255 * scene) for frame in patterns.iterate_frames()]
    )
    assert len(raw) == patterns.exposure_count
    error = Exposures.read(manifest, raw).capture(white=1).y - sensing.forward(scene)
    assert (np.abs(error) <= manifest.scales * sensing.kernels[0].size / 510 + 1e-5).all()
    np.testing.assert_allclose(
        fewpix.Bench(detector).collect_light(patterns, scene), raw, atol=1e-9
    )


@pytest.mark.parametrize("detector", DETECTORS)
@pytest.mark.parametrize("name", ["fast-10", "aefd-10", "pcs-mse-10"])
def test_written_frames_match_simulation(name, detector, tmp_path):
    model, image = fewpix.load(name), camera()[120:153, 230:280]
    write_patterns(model.patterns(image.shape, detector), tmp_path)
    capture = Exposures.read(tmp_path, expose_files(tmp_path, image / 255)).capture()
    expected = model.measure(image)
    np.testing.assert_allclose(capture.y, expected.y, atol=0.03)
    optical, simulated = (compute_psnr(model.reconstruct(x), image) for x in (capture, expected))
    assert abs(optical - simulated) < 0.05


@pytest.mark.parametrize(
    ("name", "size", "detector", "exposures"),
    [
        ("fast-10", (64, 64), "photodiode", 832),
        ("fast-10", (256, 256), "photodiode", 13312),
        ("fast-10", (480, 640), "array", 208),
        ("aefd-10", (64, 96), "array", 468),
    ],
)
def test_exposure_count(name, size, detector, exposures):
    assert fewpix.load(name).patterns(size, detector).exposure_count == exposures


def test_interior_tile_has_negative_then_positive_part():
    model = fewpix.load("fast-10")
    patterns = model.patterns((48, 64))
    _, rows, columns, levels = patterns.get_patch((1, 2))
    assert (rows, columns) == (slice(8, 40), slice(24, 56))
    weights = levels * patterns.get_scales((1, 2)).repeat(2)[:, None, None] / 255
    np.testing.assert_allclose(weights[0::2], np.maximum(-model.sensing.kernels, 0), atol=1e-7)
    np.testing.assert_allclose(weights[1::2], np.maximum(model.sensing.kernels, 0), atol=1e-7)


@pytest.mark.parametrize(("corner", "top", "left"), [(None, 4, 7), ((0, 1), 0, 1)])
def test_slm_geometry_and_table_are_applied(corner, top, left, tmp_path):
    patterns = Patterns(build_operator(), (4, 5), "array")
    write_patterns(patterns, tmp_path, Slm((20, 30), 3, corner, range(255, -1, -1)), "bmp")
    for file, frame in zip(
        PatternDirectory.load(tmp_path).files, patterns.iterate_frames(), strict=True
    ):
        expected = np.full((20, 30), 255)
        expected[top : top + 12, left : left + 15] -= np.kron(frame, np.ones((3, 3), int))
        with Image.open(file) as image:
            assert image.format == "BMP"
            np.testing.assert_array_equal(image, expected)


def test_binary_frames_are_packed_in_grb_order(tmp_path):
    patterns = Patterns(build_operator(binary=True, count=5), (4, 6), "array")
    write_patterns(patterns, tmp_path)
    packed = np.stack([Image.open(path) for path in sorted(tmp_path.glob("packed/*"))])
    planes = np.unpackbits(packed[..., [1, 0, 2]], axis=3, bitorder="little")
    planes = np.moveaxis(planes, 3, 1).reshape(48, 4, 6)
    np.testing.assert_array_equal(planes[:40] * 255, list(patterns.iterate_frames()))
    assert not planes[40:].any()
    write_patterns(Patterns(build_operator(), (4, 6), "array"), tmp_path)
    assert not (tmp_path / "packed").exists()


def test_disk_usage_estimate(tmp_path):
    patterns, slm = Patterns(build_operator(), (4, 6), "array"), Slm((200, 300))
    write_patterns(patterns, tmp_path, slm, "bmp")
    byte_count = sum(path.stat().st_size for path in tmp_path.glob("frames/*"))
    assert estimate_cost(patterns, slm, "bmp").disk_bytes == pytest.approx(byte_count, rel=0.1)


@pytest.mark.parametrize("name", ["exposures.csv", "frames/camera.png"])
def test_unlisted_files_are_preserved(name, tmp_path):
    patterns = Patterns(build_operator(), (2, 2))
    write_patterns(patterns, tmp_path)
    (tmp_path / name).write_text("recording")
    with pytest.raises(FewpixError, match=f"holds {name}"):
        write_patterns(patterns, tmp_path)
    assert (tmp_path / name).read_text() == "recording"


@pytest.mark.parametrize("slm", [Slm((7, 20), 2), Slm((8, 12), 2, (0, 1)), Slm(corner=(-1, 0))])
def test_image_outside_slm_is_refused(slm, tmp_path):
    with pytest.raises(FewpixError, match="does not fit"):
        write_patterns(Patterns(build_operator(), (4, 6)), tmp_path / "frames", slm)
    assert not list(tmp_path.iterdir())


def test_table_linearises_gamma():
    response = compute_gamma_response(2.2)
    assert np.abs(response[invert_response(response)] - compute_gamma_response(1)).max() < 1.1 / 255


@pytest.mark.parametrize(
    ("corrupt_record", "message"),
    [
        (lambda record: record.update(version=4), "upgrade fewpix"),
        (lambda record: record.update(kernels="0"), "other kernels"),
        (lambda record: record["frames"].reverse(), "negative one first"),
        (lambda record: record.update(frames=record["frames"][2:]), "each kernel once"),
        (lambda record: record["frames"][0].update(file="../x.png"), "outside its directory"),
        (lambda record: record["scales"].pop(), "scales"),
        (lambda record: record.pop("rows"), "damaged"),
    ],
)
def test_corrupt_manifest_is_refused(corrupt_record, message, tmp_path):
    write_patterns(Patterns(build_operator(), (4, 4), "array"), tmp_path)
    record = json.loads((tmp_path / "manifest.json").read_text())
    corrupt_record(record)
    (tmp_path / "manifest.json").write_text(json.dumps(record))
    with pytest.raises(FewpixError, match=message):
        PatternDirectory.load(tmp_path)


def test_format_1_directory_is_imported():
    scene = np.random.default_rng(0).random((3, 4))
    directory = FIXTURES / "patterns-1"
    capture = Exposures.read(directory, expose_files(directory, scene)).capture()
    assert capture.model == "tiny"
    assert capture.size == (3, 4)
    assert capture.y.shape == (2, 2, 1)
    np.testing.assert_allclose(capture.y, capture.sensing.forward(scene), atol=0.02)
