"""Measurements and kernels in NumPy, MATLAB and text files."""

import h5py
import numpy as np
import pytest
from scipy.io import savemat
from skimage.data import astronaut

from fewpix import FewpixError
from fewpix.io.array_io import check_overload, read_kernels
from fewpix.io.measurement_files import open_measurements
from graphs import build_small_model

MODEL = build_small_model()
KERNELS = MODEL.sensing.kernels


def save_matlab_v73(path, arrays):
    """Write HDF5 with reversed axes, after a user block that contains the MATLAB file header."""
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, array in arrays.items():
            is_text = isinstance(array, str)
            file[name] = np.frombuffer(array.encode("utf-16le"), "u2") if is_text else array.T
            file[name].attrs["MATLAB_class"] = np.bytes_("char" if is_text else "single")
    with open(path, "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


WRITERS = {
    "a.npy": lambda path, array: np.save(path, np.asfortranarray(array, ">f8")),
    "a.npz": np.savez,
    "b.npz": lambda path, array: np.savez_compressed(path, data=array, gain=2, note="lamp on"),
    "a.MAT": lambda path, array: savemat(path, {"data": array, "gain": 2, "note": "lamp on"}),
    "b.mat": lambda path, array: save_matlab_v73(path, {"data": array, "note": "lamp on"}),
}


@pytest.mark.parametrize("name", WRITERS)
def test_measurements_round_trip(tmp_path, name):
    y = MODEL.measure(astronaut()[100:108, 200:212, 0]).y
    WRITERS[name](tmp_path / name, y)
    np.testing.assert_array_equal(open_measurements(tmp_path / name, MODEL.sensing).y, y)


@pytest.mark.parametrize("name", WRITERS)
def test_kernels_round_trip(tmp_path, name):
    WRITERS[name](tmp_path / name, KERNELS)
    np.testing.assert_array_equal(read_kernels(tmp_path / name), KERNELS)


def test_flattened_kernels_are_reshaped(tmp_path):
    np.savetxt(tmp_path / "a.csv", KERNELS.reshape(5, -1), delimiter=",")
    np.testing.assert_array_equal(read_kernels(tmp_path / "a.csv"), KERNELS)


def test_convolution_weights_are_accepted(tmp_path):
    np.save(tmp_path / "a.npy", KERNELS[:, None])
    np.testing.assert_array_equal(read_kernels(tmp_path / "a.npy"), KERNELS)


@pytest.mark.parametrize(
    ("name", "array", "message"),
    [
        ("a.MAT", KERNELS.reshape(5, -1), "reshape"),
        ("a.MAT", KERNELS.transpose(1, 2, 0), "permute"),
        ("a.npy", KERNELS.transpose(1, 2, 0), "transpose"),
    ],
)
def test_ambiguous_axis_order_is_refused(tmp_path, name, array, message):
    WRITERS[name](tmp_path / name, array)
    with pytest.raises(FewpixError, match=message):
        read_kernels(tmp_path / name)


def test_ambiguous_variable_is_refused(tmp_path):
    np.savez(tmp_path / "a.npz", a=KERNELS, b=KERNELS)
    with pytest.raises(FewpixError, match="named 'kernels'"):
        read_kernels(tmp_path / "a.npz")


@pytest.mark.parametrize("value", [9.9e37, -9.9e37, 9.91e37])
def test_overload_value_is_refused(value):
    with pytest.raises(FewpixError, match=r"^row 1 .* overload value \(1 of 2"):
        check_overload(np.array([[1, 2], [3, value]]), "row")
