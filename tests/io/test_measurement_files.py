"""Measurement tables, and the classification of measurement files."""

import numpy as np
import pytest
from skimage.data import astronaut

from fewpix import Capture, FewpixError
from fewpix.io.measurement_files import open_measurements
from fewpix.sensing.clip import Clip
from graphs import build_small_model

MODEL = build_small_model()
CAPTURE = MODEL.measure(astronaut()[100:108, 200:212, 0])
TABLE = CAPTURE.y.reshape(6, 5)


def open_file(path, **options):
    return open_measurements(path, MODEL.sensing, size=CAPTURE.size, **options)


def encode_table(format_row, preamble="", newline="\n", encoding="utf-8"):
    """Return `TABLE` as text, with `format_row(index, cells)` for each line."""
    lines = [format_row(index, list(map(repr, row))) for index, row in enumerate(TABLE.tolist())]
    return (preamble + newline.join(lines) + newline).encode(encoding)


def write_table(path, header, tile_order, prefix=""):
    """Write the columns that `header` names, after `prefix`, with the rows in `tile_order`."""

    def format_cell(tile, name):
        metadata = {"tile": tile + 1, "row": tile // 3, "col": tile % 3, "time": tile / 8, "": ""}
        return str(metadata[name] if name in metadata else TABLE[tile, int(name[-1])].item())

    rows = (",".join(format_cell(tile, name) for name in header.split(",")) for tile in tile_order)
    path.write_text("\n".join([prefix + header, *rows]))
    return path


@pytest.mark.parametrize(
    "content",
    [
        encode_table(lambda i, row: ",".join(row), "\ufeffRun 7\r\n\r\n", "\r\n"),
        encode_table(lambda i, row: ",".join([str(i / 8), *row]), "t (µs),a,b\n", "\n", "cp1252"),
        encode_table(lambda i, row: f"1.2.2026 12:0{i};" + ";".join(row).replace(".", ",")),
        encode_table(lambda i, row: "\t".join(row).replace(".", ","), "***End_of_Header***\n"),
        encode_table(lambda i, row: ",".join(row), "0,1,2,3,4\n"),
        encode_table(lambda i, row: ",".join([str(i), *row]), ",0,1,2,3,4\n"),
    ],
    ids=["spreadsheet", "seconds", "timestamps", "labview", "pandas", "pandas-index"],
)
def test_table_dialects_give_equal_measurements(tmp_path, content):
    (tmp_path / "a.csv").write_bytes(content)
    np.testing.assert_array_equal(open_file(tmp_path / "a.csv").y, CAPTURE.y)


@pytest.mark.parametrize(
    ("header", "tile_order", "prefix"),
    [
        ("k0,k2,k1,k4,k3", range(6), ""),
        ("k0,k2,k1,k4,k3", range(6), "# "),
        ("4,3,2,1,0", range(6), ""),
        ("0,2,1,4,3,time", range(6), ""),
        ("Dev1/ai0,Dev1/ai1,time,Dev1/ai4,Dev1/ai3,Dev1/ai2", range(6), ""),
        (",k0,k1,k2,k3,k4,", range(6), ""),
        ("tile,k0,k1,k2,k3,k4", [5, 0, 3, 2, 1, 4], ""),
        ("col,row,k0,k1,k2,k4,k3", [0, 3, 1, 4, 2, 5], ""),
    ],
)
def test_header_determines_order(tmp_path, header, tile_order, prefix):
    path = write_table(tmp_path / "a.csv", header, tile_order, prefix)
    np.testing.assert_array_equal(open_file(path).y, CAPTURE.y)


@pytest.mark.parametrize(
    ("header", "tile_order", "message"),
    [
        ("time,k0,k1,k2,k3", range(6), "with its 5 measurements"),
        ("time,k0,k1,k2,k3,k4", range(5, -1, -1), "one column more"),
        ("tile,k0,k1,k2,k3,k4", [0, 1, 1, 3, 4, 5], "one column more"),
    ],
)
def test_counter_is_not_read_as_measurement(tmp_path, header, tile_order, message):
    with pytest.raises(FewpixError, match=message):
        open_file(write_table(tmp_path / "a.csv", header, tile_order))


def test_increasing_measurement_is_not_read_as_counter(tmp_path):
    ramp = np.arange(6)[:, None] / 8
    np.savetxt(tmp_path / "a.csv", np.hstack([ramp, np.zeros((6, 4)), 8 * ramp]))
    with pytest.raises(FewpixError, match="one column more"):
        open_file(tmp_path / "a.csv")


@pytest.mark.parametrize(
    ("leading_shape", "fps", "expected_type"),
    [
        ((), 5, Capture),
        ((3,), None, Capture),
        ((3,), 5, Clip),
        ((2,), None, Clip),
        ((3, 3), None, Clip),
    ],
)
def test_npy_shape_selects_capture_or_clip(tmp_path, leading_shape, fps, expected_type):
    np.save(tmp_path / "a.npy", np.broadcast_to(CAPTURE.y, leading_shape + CAPTURE.y.shape))
    assert type(open_file(tmp_path / "a.npy", fps=fps)) is expected_type


def test_capture_is_recognised_by_content(tmp_path):
    CAPTURE.save(tmp_path / "a.npz")
    path = (tmp_path / "a.npz").rename(tmp_path / "a.csv")
    np.testing.assert_array_equal(open_measurements(path).y, CAPTURE.y)


@pytest.mark.parametrize("name", ["capture.npz", "clip.npz", "frame.npy", "stack.npy"])
def test_variable_is_refused_for_file_without_variables(tmp_path, name):
    CAPTURE.save(tmp_path / "capture.npz")
    Clip([CAPTURE]).save(tmp_path / "clip.npz")
    np.save(tmp_path / "frame.npy", CAPTURE.y)
    np.save(tmp_path / "stack.npy", [CAPTURE.y] * 2)
    with pytest.raises(FewpixError, match="no named variables"):
        open_file(tmp_path / name, variable="y")
