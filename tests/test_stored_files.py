"""Files that released versions wrote still work, and the keys of each stored format are fixed.

Every file in `fixtures` was written by a released version, and must never be regenerated.
"""

import hashlib
import json
from pathlib import Path

import numpy as np
import pytest

import fewpix
from fewpix.board.design import Design, Weights
from fewpix.compiler.backend import get_backend
from fewpix.compiler.boards import load_board
from fewpix.compiler.ip import pack_weights, write_rtl

FIXTURES = Path(__file__).parent / "fixtures"
# For each stored design and a model that it accepts, what the release's `pack_weights` returned.
REGISTER_WRITES = json.loads((FIXTURES / "register-writes.json").read_text())

SENSING_KEYS = "sensing.stride sensing.origin sensing.border sensing.extra_tiles"
LEVELS_KEYS = "white balance dark"
# By file: the keys of its JSON, nested ones as dotted paths, and the names of its arrays.
STORED_KEYS = {
    "model.fewpix": (f"name recipe {SENSING_KEYS}", "kernels decoder reference"),
    "capture.npz": (f"model size axes {SENSING_KEYS}", "y kernels"),
    "adaptive.fewpix": (
        f"name recipe basis {SENSING_KEYS}",
        "decoder reference policy.input policy.output policy.calibration policy.bias policy.skip "
        "policy.level_gains",
    ),
    "masked.npz": (f"model size axes {SENSING_KEYS}", "y mask noise kernels"),
    "clip.npz": (f"model size axes chroma_block fps {SENSING_KEYS}", "y chroma kernels"),
    "imported.npz": (
        f"model size axes {SENSING_KEYS} acquisition.detector acquisition.table acquisition.white "
        "acquisition.balance acquisition.dark acquisition.white_estimated",
        "y kernels",
    ),
    "calibration.npz": (
        f"model kernels size detector gamma noise blur shift {LEVELS_KEYS}",
        "gain offset flat table",
    ),
    "patterns/kernels.npz": (SENSING_KEYS, "kernels"),
    "patterns/manifest.json": (
        "purpose model kernels size detector rows.edges rows.phases rows.cells columns.edges "
        "columns.phases columns.cells slm.size slm.magnification slm.corner slm.table scales "
        "frames.file frames.phase frames.kernel frames.sign",
        "",
    ),
    "design/weights/small.npz": (
        f"model design identity reading_frac {SENSING_KEYS}",
        "writes kernels",
    ),
    "design/design.json": (
        "identity model board clock_mhz max_width max_readings pixel_lanes backend frame "
        "plan.max_width plan.dsp_port plan.choices.lanes plan.choices.depths plan.choices.fold "
        "plan.choices.fold.simd plan.choices.fold.pe plan.choices.fold.in_luts "
        "plan.choices.fold.cascade_length plan.choices.styles.input0 plan.choices.styles.rows "
        "plan.choices.styles.weights "
        "plan.choices.fold.parallel_rows plan.choices.fold.parallel_columns",
        "",
    ),
}


def load_model(name="model-1.fewpix"):
    """Load a model from `fixtures`, or else the shipped model `name`."""
    return fewpix.load(FIXTURES / name if name.endswith(".fewpix") else name)


def import_exposures():
    """Convert the stored exposures into a capture, with the stored pattern directory."""
    exposures = np.load(FIXTURES / "patterns-1-results.npz")["exposures"]
    return fewpix.Exposures.read(FIXTURES / "patterns-1", exposures).capture()


def collect_keys(value, path=()):
    """Return the dotted path of each leaf of a JSON value. A list of objects adds no level."""
    if isinstance(value, dict):
        return {key for name in value for key in collect_keys(value[name], (*path, name))}
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return {key for item in value for key in collect_keys(item, path)}
    return {".".join(path)}


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    """A directory with one file of each format, written by the current code."""
    directory, model = tmp_path_factory.mktemp("formats"), load_model()
    model.save(directory / "model.fewpix")
    fewpix.Capture.load(FIXTURES / "capture-1.npz").save(directory / "capture.npz")
    load_model("model-2.fewpix").save(directory / "adaptive.fewpix")
    fewpix.Capture.load(FIXTURES / "capture-4.npz").save(directory / "masked.npz")
    fewpix.Clip.load(FIXTURES / "capture-2.npz").save(directory / "clip.npz")
    import_exposures().save(directory / "imported.npz")
    fewpix.Calibration.load(FIXTURES / "calibration-2.npz").save(directory / "calibration.npz")
    fewpix.write_patterns(model.patterns((4, 4)), directory / "patterns")
    write_rtl(model, load_board("pynq-z2"), 16, directory / "design")
    return directory


@pytest.mark.parametrize("name", STORED_KEYS)
def test_stored_keys_are_unchanged(output_directory, name):
    path, (expected_keys, expected_arrays) = output_directory / name, STORED_KEYS[name]
    arrays = {"header": path.read_text()} if path.suffix == ".json" else dict(np.load(path))
    header = json.loads(str(arrays.pop("header")))
    assert collect_keys(header) == {"format", "version", *expected_keys.split()}
    assert set(arrays) == set(expected_arrays.split())


@pytest.mark.parametrize(
    ("name", "version"),
    [("model.fewpix", 1), ("adaptive.fewpix", 2), ("capture.npz", 1), ("masked.npz", 4)],
)
def test_lowest_version_is_written(output_directory, name, version):
    assert json.loads(str(np.load(output_directory / name)["header"]))["version"] == version


@pytest.mark.parametrize(
    ("model", "capture", "output"),
    [
        ("model-1", "capture-1", "image-1"),
        ("model-1", "capture-2", "video-2"),
        ("model-2", "capture-4", "image-4"),
    ],
)
def test_stored_model_decodes_stored_capture(model, capture, output):
    pixels = load_model(f"{model}.fewpix").reconstruct(FIXTURES / f"{capture}.npz")
    np.testing.assert_array_equal(pixels, np.load(FIXTURES / f"{output}.npy"))


@pytest.mark.parametrize("basis", ["hadamard", "fourier", "haar"])
def test_stored_whole_image_capture_inverts(basis):
    capture = fewpix.Capture.load(FIXTURES / f"capture-5-{basis}.npz")
    expected = np.arange(64).reshape(4, 8, 2) ** 2 % 11 / 10
    np.testing.assert_allclose(fewpix.baseline(capture, "inverse").image, expected, atol=1e-5)
    assert capture.wavelengths.tolist() == [500, 600]


def test_stored_pattern_directory_imports_exposures():
    capture, expected = import_exposures(), fewpix.Capture.load(FIXTURES / "patterns-1-capture.npz")
    assert capture.sensing.identity == expected.sensing.identity
    np.testing.assert_allclose(capture.y, expected.y, rtol=1e-6)


@pytest.mark.parametrize("name", ["calibration-1", "calibration-2"])
def test_stored_calibration_corrects_measurements(name):
    capture = fewpix.Capture.load(FIXTURES / "patterns-1-capture.npz")
    corrected = capture.apply_calibration(fewpix.Calibration.load(FIXTURES / f"{name}.npz"))
    expected = np.load(FIXTURES / "patterns-1-results.npz")[name]
    np.testing.assert_allclose(corrected.y, expected, rtol=1e-6)


@pytest.mark.parametrize("expected", REGISTER_WRITES, ids="{0[design]}:{0[model]}".format)
def test_stored_design_accepts_its_models(expected):
    directory = FIXTURES / expected["design"]
    backend = get_backend(Design.load(directory).backend)
    weights = backend.pack_weights(load_model(expected["model"]), directory)
    assert weights.design == expected["design_identity"]
    assert weights.identity == expected["weights_identity"]
    digest = hashlib.sha256(weights.writes.astype("<u4").tobytes()).hexdigest()
    assert digest == expected["writes_sha256"]


def test_stored_weights_match_their_design_and_model():
    directory, model = FIXTURES / "design-1", load_model()
    design, weights = Design.load(directory), Weights.load(directory / "weights" / "small.npz")
    assert (design.max_width, design.max_measurements, design.fixed_size) == (16, 5, None)
    assert weights.design == design.identity
    assert weights.writes[-2, 1] == weights.identity
    assert weights.sensing.identity == model.sensing.identity
    np.testing.assert_array_equal(weights.writes, pack_weights(model, directory).writes)


def test_shipped_kernels_are_unchanged():
    expected = json.loads((FIXTURES / "kernels.json").read_text())
    expected |= json.loads((FIXTURES / "kernels-adaptive.json").read_text())
    assert {name: fewpix.load(name).sensing.identity for name in fewpix.shipped()} == expected


def test_newer_capture_version_is_refused(tmp_path):
    arrays = dict(np.load(FIXTURES / "capture-1.npz"))
    arrays["header"] = json.dumps(json.loads(str(arrays["header"])) | {"version": 99})
    np.savez(tmp_path / "newer.npz", **arrays)
    with pytest.raises(fewpix.FewpixError, match="upgrade fewpix"):
        fewpix.Capture.load(tmp_path / "newer.npz")


def test_stored_channelwise_model_keeps_identity_and_pixels():
    model, expected = load_model("model-3.fewpix"), np.load(FIXTURES / "model-3-results.npz")
    assert model.identity == expected["identity"]
    np.testing.assert_array_equal(
        model.fixed_runtime.decode_pixels(expected["y"]), expected["image"]
    )
