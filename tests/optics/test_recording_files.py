"""Recordings in the files that instruments, spreadsheets and MATLAB write."""

import struct

import h5py
import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat
from scipy.sparse import csc_array

from fewpix import Exposures, FewpixError
from fewpix.io.array_io import read_kernels, read_numeric_array
from fewpix.io.measurement_files import open_measurements
from graphs import build_small_model

MODEL = build_small_model()
MANIFEST = MODEL.patterns((8, 11)).build_manifest()
VALUES = np.random.default_rng(0).random(MANIFEST.exposure_count).round(6)


def read_values(path, **options):
    return Exposures.read(MANIFEST, path, **options).values.ravel()


def write_lines(directory, lines, name="run.csv"):
    (directory / name).write_text("\n".join(map(str, lines)))
    return directory / name


@pytest.mark.parametrize("column_name", ["frame", "Frame No.", "frame_idx"])
@pytest.mark.parametrize("column", [None, 2])
@pytest.mark.parametrize(
    ("frames", "message"),
    [
        ([*range(40), *range(41, 61)], "frame 40 is missing"),
        ([*range(40), *range(41, 60)], "frame 40 is missing"),
        (range(5, 65), "starts at frame 5"),
        ([*range(30), *range(29, 59)], "frame 29 has 2 rows"),
        (range(-1, 59), "'-1' in line 2"),
    ],
)
def test_invalid_frame_counter_is_refused(column_name, column, frames, message, tmp_path):
    path = write_lines(tmp_path, [f"{column_name},volts", *(f"{frame},0.5" for frame in frames)])
    with pytest.raises(FewpixError, match=message):
        Exposures.read(MANIFEST, path, column=column)


def test_repeated_frames_are_averaged(tmp_path):
    rows = [f"{i},{value + error}" for error in (-1, 1) for i, value in enumerate(VALUES, 1)]
    np.testing.assert_allclose(
        read_values(write_lines(tmp_path, ["frame,volts", *rows]), samples=2), VALUES
    )


def test_gap_in_image_numbers_is_refused(tmp_path):
    for number in {*range(61)} - {17}:
        Image.new("L", (1, 1), number).save(tmp_path / f"cam2_{number}.png")
    with pytest.raises(FewpixError, match="frame 17 is missing"):
        Exposures.read(MANIFEST, tmp_path)


@pytest.mark.parametrize("lamp", ["", "\t1.0"])
@pytest.mark.parametrize("decimal", ".,")
def test_labview_with_empty_time_column(lamp, decimal, tmp_path):
    end = "***End_of_Header***\t"
    header = ["Writer_Version\t2", end, "Samples\t60\t60", end, "X_Value\tDiode\tComment"]
    rows = [f"\t{value}{lamp}".replace(".", decimal) for value in VALUES]
    np.testing.assert_allclose(
        read_values(write_lines(tmp_path, header + rows, "run.lvm"), column=2), VALUES
    )


@pytest.mark.parametrize(
    "header", [["x-axis,1,2"], ["x-axis,1,2", "s,Volt,Volt"], ["x-axis,2,4", "s,Volt,Volt"]]
)
def test_channel_numbers_are_header_rows(header, tmp_path):
    path = write_lines(tmp_path, header + [f"{i},{value},3.3" for i, value in enumerate(VALUES)])
    np.testing.assert_allclose(read_values(path, column=2), VALUES)
    with pytest.raises(FewpixError, match="column="):
        Exposures.read(MANIFEST, path)


@pytest.mark.parametrize("first", [["n/a"], ["volts", "0.3l4"], ["#DIV/0!"]])
def test_invalid_first_value_is_named(first, tmp_path):
    with pytest.raises(FewpixError, match=f"line {len(first)} has '{first[-1]}'"):
        Exposures.read(MANIFEST, write_lines(tmp_path, [*first, *VALUES[1:]]))


def test_overload_in_measurements_is_refused(tmp_path):
    np.save(tmp_path / "y.npy", np.full((2, 3, 5), 9.9e37))
    with pytest.raises(FewpixError, match="overload"):
        open_measurements(tmp_path / "y.npy", MODEL.sensing)


def append_matlab_object(path):
    """Append a datetime: an element of class mxOPAQUE, which has no dimensions."""

    def pack_element(kind, data):
        return struct.pack("<II", kind, len(data)) + data + bytes(-len(data) % 8)

    def pack_flags(matlab_class):
        return pack_element(6, struct.pack("<II", matlab_class, 0))

    metadata = (
        pack_flags(13)
        + pack_element(5, struct.pack("<ii", 2, 1))
        + pack_element(1, b"")
        + pack_element(6, bytes(8))
    )
    names = b"".join(pack_element(1, name) for name in (b"taken", b"MCOS", b"datetime"))
    path.write_bytes(
        path.read_bytes() + pack_element(14, pack_flags(17) + names + pack_element(14, metadata))
    )


@pytest.mark.parametrize("compressed", [False, True])
def test_matlab_object_is_ignored(compressed, tmp_path):
    savemat(tmp_path / "run.mat", {"volts": VALUES}, do_compression=compressed)
    append_matlab_object(tmp_path / "run.mat")
    np.testing.assert_allclose(read_values(tmp_path / "run.mat"), VALUES)


def test_variable_selects_an_array(tmp_path):
    table = np.stack([np.arange(60), VALUES], 1)
    content = {"table": table, "sparse": csc_array(VALUES[None]), "run": {"volts": VALUES}}
    savemat(path := tmp_path / "run.mat", content)
    np.testing.assert_allclose(read_values(path, variable="table", column=2), VALUES)
    np.testing.assert_allclose(read_values(path, variable="sparse"), VALUES)
    np.testing.assert_allclose(read_values(path, variable="run.volts"), VALUES)
    with pytest.raises(
        FewpixError, match=r"table, sparse, run\.volts; select one with `variable=`"
    ):
        read_numeric_array(path)
    with pytest.raises(FewpixError, match="no numeric variable 'volts'"):
        read_numeric_array(path, variable="volts")


def test_matlab_v73_object_and_structure(tmp_path):
    with h5py.File(path := tmp_path / "run.mat", "w", userblock_size=512) as file:
        file.create_group("run").attrs["MATLAB_class"] = np.bytes_("struct")
        file["run/volts"], file["taken"] = VALUES[None], np.ones((1, 6), "u4")
        file["taken"].attrs["MATLAB_object_decode"] = 3
    with open(path, "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    np.testing.assert_allclose(read_values(path), VALUES)


@pytest.mark.parametrize("name", ["run.mat", "run.npz"])
def test_variable_selects_measurements(name, tmp_path):
    y = MODEL.measure(VALUES.reshape(6, 10)).y
    savemat(tmp_path / "run.mat", {"y": 0 * y, "bucket": y})
    np.savez(tmp_path / "run.npz", y=0 * y, bucket=y)
    capture = open_measurements(tmp_path / name, MODEL.sensing, variable="bucket")
    np.testing.assert_array_equal(capture.y, y)


@pytest.mark.parametrize("axes", ["mhw", "mwh", "hwm", "whm"])
@pytest.mark.parametrize("flattened", [False, True])
def test_kernel_axes(axes, flattened, tmp_path):
    kernels = VALUES[:48].reshape(3, 4, 4)
    stored = np.einsum(f"mhw->{axes}", kernels)
    if flattened:
        stored = stored.reshape((3, 16) if axes[0] == "m" else (16, 3))
    savemat(tmp_path / "run.mat", {"masks": stored, "bucket": VALUES})
    np.testing.assert_array_equal(read_kernels(tmp_path / "run.mat", "masks", axes), kernels)


@pytest.mark.parametrize(
    ("text", "column"),
    [
        ("1.5\n-2\n3e2\n", None),
        ("\ufeffScope 7\r\nvolts\r\n1.5\r\n\r\n-2 # low\r\n+3.0E+02\r\n", None),
        ("1.5, -2, 300,\n", None),
        ('"1.5"\t"-2"\t"300"', None),
        ("time;volts\n12:00;1,5\n12:01;-2\n12:02;300\n;\n", 2),
        ("0 1.5\n1  -2\n2 300", 2),
    ],
)
def test_delimited_text_dialects(text, column, tmp_path):
    (tmp_path / "list.csv").write_bytes(text.encode())
    assert read_numeric_array(tmp_path / "list.csv", column).ravel().tolist() == [1.5, -2, 300]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", b"1\nn/a\n3", "line 2 .* 'n/a'"),
        ("a.csv", b"1,5\n2\n3,5", "line 2 .* decimals with a point"),
        ("a.csv", b"1\n#DIV/0!\n3", "line 2 .* '#DIV/0!'"),
        ("a.csv", b"", "no numbers"),
        ("a.csv", b"\xff\xfe1\x00", "not UTF-8"),
        ("a.npy", b"\x93NUMPY", "damaged"),
        ("a.mat", b"MATLAB", "truncated"),
    ],
)
def test_unreadable_file_is_refused(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(FewpixError, match=message):
        read_numeric_array(tmp_path / name)


def test_raw_measurements_load_from_matlab_and_csv(tmp_path):
    capture = MODEL.measure(np.random.default_rng(0).random((8, 11)))
    savemat(tmp_path / "y.mat", {"y": capture.y})
    np.savetxt(
        tmp_path / "y.csv", capture.y.reshape(6, -1), delimiter=",", header="one tile per row"
    )
    capture.save(tmp_path / "a capture.csv")
    for name in ("y.mat", "y.csv", "a capture.csv"):
        image = MODEL.reconstruct(tmp_path / name, size=capture.size)
        np.testing.assert_array_equal(image, MODEL.reconstruct(capture))
    for size, message in ((None, "size="), ((8, 8), "6 rows, .* 4 tiles")):
        with pytest.raises(FewpixError, match=message):
            MODEL.reconstruct(tmp_path / "y.csv", size=size)
