"""Captures with a mask: their invariants, their files, and the masks of bare arrays."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.io import savemat

from fewpix import Calibration, Capture, FewpixError
from fewpix.io.measurement_files import open_measurements
from fewpix.sensing.basis import BASES
from fewpix.sensing.capture import read_capture
from fewpix.sensing.masks import find_basis, infer_mask
from fewpix.sensing.operator import SensingOperator, Tiling

SENSING, SIZE = BASES["walsh"].operator, (20, 40)
FIXED_SENSING = SensingOperator(SENSING.kernels[:5], SENSING.tiling)


def create_capture(layout="grey"):
    """Return a capture of random values in which about 30 % are measured, with NaN elsewhere."""
    rng = np.random.default_rng(0)

    def generate_arrays(*tiles):
        mask = rng.random((*tiles, 256)) < 0.3
        return np.where(mask, rng.random(mask.shape), np.nan), mask

    y, mask = generate_arrays(3, 2, 3) if layout == "rgb" else generate_arrays(2, 3)
    chroma, chroma_mask = generate_arrays(2, 1, 2) if layout == "chroma" else (None, None)
    block = 2 if layout == "chroma" else None
    masks = {"mask": mask, "chroma_mask": chroma_mask}
    return Capture(y, SIZE, SENSING, "name", chroma, block, **masks, noise=0.3)


@pytest.mark.parametrize("basis", BASES.values(), ids=BASES)
def test_find_basis(basis):
    kernels = basis.operator.kernels
    assert find_basis(SensingOperator(kernels * (1 + 1e-6), basis.tiling)) is basis
    assert find_basis(SensingOperator(kernels[::-1], basis.tiling)) is None
    assert find_basis(SensingOperator(kernels, Tiling(8))) is None


@pytest.mark.parametrize("layout", ["grey", "rgb", "chroma"])
def test_only_measured_values_count(layout):
    capture = create_capture(layout)
    for plane in capture.planes:
        np.testing.assert_array_equal(plane.y != 0, plane.mask)
        assert plane.noise == 0.3
    count = sum(np.count_nonzero(plane.y) for plane in capture.planes)
    assert capture.measurement_count == count
    assert capture.rate == count / (800 * len(capture.planes))


@pytest.mark.parametrize("layout", ["grey", "rgb", "chroma"])
def test_file_round_trip(layout, tmp_path):
    capture = create_capture(layout)
    capture.save(path := tmp_path / "capture.npz")
    np.testing.assert_equal(Capture.load(path).to_arrays(), capture.to_arrays())
    with np.load(path) as arrays:
        assert (arrays["y"].dtype, arrays["mask"].dtype) == (np.float32, bool)
    assert path.stat().st_size < 50_000


def test_file_without_mask_is_refused(tmp_path):
    create_capture().save(path := tmp_path / "capture.npz")
    np.savez(path, **{name: array for name, array in np.load(path).items() if name != "mask"})
    with pytest.raises(FewpixError, match=r"damaged.*mask"):
        Capture.load(path)


def test_default_mask_selects_everything():
    assert Capture(np.zeros((2, 3, 256)), SIZE, SENSING).measurement_count == 6 * 256


def test_calibration_corrects_only_measured_values():
    capture, ones = create_capture(), np.ones(256)
    calibration = Calibration(SENSING.identity, SIZE, 2 * ones, ones, np.ones((2, 3)), noise=4)
    corrected = capture.apply_calibration(calibration)
    np.testing.assert_allclose(corrected.y, (2 * capture.y + 1) * capture.mask)
    assert corrected.noise == 4


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"mask": np.ones((2, 3), bool)}, r"mask has shape \(2, 3\)"),
        ({"mask": np.full((2, 3, 256), 0.5)}, "only booleans"),
        ({"chroma_mask": np.ones((2, 1, 2, 256), bool)}, "no chroma"),
        ({"noise": np.nan}, "noise must be"),
        ({"sensing": FIXED_SENSING, "y": np.zeros((2, 3, 5))}, "has fixed patterns"),
    ],
)
def test_invalid_fields_are_refused(changes, message):
    with pytest.raises(FewpixError, match=message):
        replace(create_capture(), **changes)


def test_mismatched_model_kind_is_refused():
    with pytest.raises(FewpixError, match=r"has a mask.*fixed-pattern model other cannot"):
        create_capture().check_compatible(FIXED_SENSING, "other")
    with pytest.raises(FewpixError, match=r"has no mask.*adaptive model other cannot"):
        Capture(np.zeros((2, 3, 5)), SIZE, FIXED_SENSING).check_compatible(SENSING, "other")


def test_tile_of_zeros_is_black():
    y = np.array([[1.0, 2, 3, 0], [4, 5, 0, 0], [0, 0, 0, 0]])
    assert infer_mask(y).tolist() == [[1, 1, 1, 0], [1, 1, 0, 0], [1, 1, 0, 0]]
    assert infer_mask(0 * y).tolist() == [[1, 0, 0, 0]] * 3


@pytest.mark.parametrize("name", ["zeros.npy", "nan.npy", "y.npz", "y.mat", "table.npz"])
def test_bare_array_keeps_its_mask(name, tmp_path):
    expected, path = create_capture(), tmp_path / name
    y, mask = expected.y, expected.mask
    if name.endswith(".npy"):
        np.save(path, np.where(mask, y, np.nan if name == "nan.npy" else 0))
    else:
        shape = (6, 256) if name == "table.npz" else y.shape
        arrays = {"y": np.where(mask, y, 9.9e37).reshape(shape), "mask": mask.reshape(shape)}
        savemat(path, arrays) if name.endswith(".mat") else np.savez(path, **arrays)
    capture = open_measurements(path, SENSING, "name", SIZE)
    np.testing.assert_array_equal(capture.mask, mask)
    np.testing.assert_array_equal(capture.y, y)


def test_mask_of_one_tile_is_broadcast(tmp_path):
    np.savez(path := tmp_path / "y.npz", y=np.zeros((2, 3, 256)), mask=np.arange(256) < 7)
    assert Capture.from_measurements(read_capture(path), SENSING).measurement_count == 6 * 7


def test_unrelated_mask_is_ignored_for_fixed_patterns(tmp_path):
    np.savez(path := tmp_path / "y.npz", y=np.zeros((2, 3, 5)), mask=np.eye(9))
    assert open_measurements(path, FIXED_SENSING).mask is None
