"""Open captures, clips, and measurement arrays in NumPy, MATLAB or delimited text files."""

import os
import zipfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np

from fewpix.core.errors import FewpixError
from fewpix.core.files import DECODE_ERRORS, PathLike, is_archive
from fewpix.core.npy_stream import ReiterableFrames, read_npy_frames, read_npy_header
from fewpix.io.array_io import check_overload, read_numeric_array, read_optional_variable
from fewpix.io.csv_header import is_increasing
from fewpix.io.images import list_numbered_files
from fewpix.sensing.capture import Capture, load_tile_capture, read_capture
from fewpix.sensing.clip import Clip, is_clip
from fewpix.sensing.masks import attach_mask
from fewpix.sensing.operator import SensingOperator, Size

MeasurementSource = Capture | np.ndarray | PathLike
# A "capture" or a "clip" is a fewpix archive. A "stack" is a `.npy` array of several frames, and
# "npy" one of a single frame. "external" is any other `.npz`, MATLAB or text file.
_FileType = Literal["capture", "clip", "stack", "npy", "external"]

_EXTERNAL_SUFFIXES = (".mat", ".csv", ".tsv", ".txt", ".dat", ".lvm")


def read_measurements(
    source: MeasurementSource, variable: str | None = None
) -> Capture | np.ndarray:
    """Read one frame: a `Capture`, or the measurement array of a file with no capture header.

    If such a file also has an array named `mask`, the result is a `numpy.ma.MaskedArray`.

    Args:
        source: A file. A `Capture` or an array is returned unchanged.
        variable: The variable to select from a `.mat` or `.npz` file.
    """
    if not isinstance(source, str | os.PathLike):
        return source
    return _read_frame(source, _classify_file(source, variable), variable)


def convert_to_capture(
    source: MeasurementSource,
    sensing: SensingOperator | None,
    model: str,
    size: Size | None = None,
    variable: str | None = None,
) -> Capture:
    """Return one frame as a capture that is compatible with `sensing`.

    Args:
        source: A capture, a measurement array or a file of either. An array is (tile rows, tile
            columns, M), with a leading axis of 3 for colour, or a table of (tiles, M).
        sensing: The expected operator. None accepts a capture's operator, and refuses an array.
        model: The model's name, for error messages and for the capture of an array.
        size: The image's (height, width), which a table requires.
        variable: The variable to select from a `.mat` or `.npz` file.

    Raises:
        FewpixError: The measurements are invalid, or do not match `sensing` or `size`.
    """
    frame = read_measurements(source, variable)
    if not isinstance(frame, Capture):
        if sensing is None:
            raise FewpixError(
                "a measurement array does not identify its kernels; give `model=`, "
                "`basis=` or `kernels=`"
            )
        y = frame if np.ma.isMaskedArray(frame) else np.asarray(frame)
        check_overload(np.ma.filled(y, 0), "row")
        y = _reshape_table(y, sensing, size) if y.ndim == 2 else y
        frame = Capture.from_measurements(y, sensing, size, model)
    frame.check_compatible(sensing or frame.sensing, model, size)
    return frame


def open_measurements(
    path: PathLike,
    sensing: SensingOperator | None = None,
    model: str = "",
    size: Size | None = None,
    fps: float | None = None,
    variable: str | None = None,
) -> Capture | Clip:
    """Open a single frame as a `Capture`, or several as a `Clip` that reads them lazily.

    A clip file, a `.npy` stack and a directory of single-frame files give a clip, whose frame rate
    `fps` overrides. The other arguments are those of `convert_to_capture`.
    """

    def convert_frame(source: MeasurementSource) -> Capture:
        return convert_to_capture(source, sensing, model, size, variable)

    def convert_file(file: Path) -> Capture:
        try:
            return convert_frame(file)
        except FewpixError as error:
            raise FewpixError(f"{file.name}: {error}") from error

    if Path(path).is_dir():
        files = list_frame_files(path)
        return Clip(ReiterableFrames(lambda: map(convert_file, files)), fps)
    file_type = _classify_file(path, variable, fps)
    if file_type == "stack":
        return Clip(ReiterableFrames(lambda: map(convert_frame, read_npy_frames(path))), fps)
    if file_type == "clip":
        clip = Clip.load(path)
        frames = ReiterableFrames(lambda: map(convert_frame, clip.frames))
        return replace(clip, frames=frames, fps=fps or clip.fps)
    return convert_frame(_read_frame(path, file_type, variable))


def list_frame_files(directory: PathLike) -> list[Path]:
    """Return the measurement files in `directory`, in natural order.

    Only the first suffix that is present counts, so that a text log is not read as a frame among
    `.npz` captures.
    """
    for suffix in (".npz", ".npy", *_EXTERNAL_SUFFIXES):
        if files := list_numbered_files(directory, {suffix}):
            return files
    raise FewpixError(f"{directory} holds no captures, and no .npy, .mat or .csv measurement files")


def is_capture_file(path: PathLike) -> bool:
    """Return whether `path` is a fewpix archive of a still or a clip, and not a bare array."""
    if not (Path(path).is_file() and is_archive(path)):
        return False
    with suppress(*DECODE_ERRORS), zipfile.ZipFile(path) as archive:
        return "header.npy" in archive.namelist()
    return False


def _classify_file(path: PathLike, variable: str | None, fps: float | None = None) -> _FileType:
    """Determine a file's type from its header, or else its suffix, without reading its data.

    A `.npy` array of three planes is one colour frame, unless there is a frame rate `fps`.

    Raises:
        FewpixError: There is a `variable`, and this type of file has none.
    """
    file_type: _FileType = "external" if Path(path).suffix.lower() in _EXTERNAL_SUFFIXES else "npy"
    # The reader of the resulting type reports a corrupt header.
    with open(path, "rb") as file, suppress(OSError, *DECODE_ERRORS):
        if file.peek(4).startswith(b"PK\x03\x04"):
            file_type = "external"
            if "header.npy" in zipfile.ZipFile(file).namelist():
                file_type = "clip" if is_clip(path) else "capture"
        elif len(shape := read_npy_header(file)[0]) in (4, 5):
            file_type = "npy" if len(shape) == 4 and shape[0] == 3 and fps is None else "stack"
    if variable is not None and file_type != "external":
        raise FewpixError(f'{path} has no named variables; omit `variable="{variable}"`')
    return file_type


def _read_frame(path: PathLike, file_type: _FileType, variable: str | None) -> Capture | np.ndarray:
    """Read a classified file as a single frame. A clip is refused."""
    if file_type == "external":
        y = read_numeric_array(path, name="y", variable=variable)
        return attach_mask(y, read_optional_variable(path, "mask"))
    return load_tile_capture(path) if file_type in ("capture", "clip") else read_capture(path)


def _reshape_table(y: np.ndarray, sensing: SensingOperator, size: Size | None) -> np.ndarray:
    """Reshape a table with one row per tile, in raster order, to (tile rows, tile columns, M).

    An additional first column is dropped if it is a counter or a timestamp.
    """
    kernel_count = sensing.kernel_count
    if y.shape[1] == kernel_count + 1:
        if is_increasing(y[:, [0, -1]]).tolist() != [True, False]:
            raise FewpixError(
                f"the table has one column more than a tile's {kernel_count} measurements, and the "
                "first is not clearly an increasing counter or time; remove the extra column, or "
                "name it `tile` if it is the tile index"
            )
        y = y[:, 1:]
    if y.shape[1] != kernel_count:
        raise FewpixError(
            f"the table has shape {y.shape}, and needs a row for each tile, with its "
            f"{kernel_count} measurements; `fewpix import` takes a list of raw exposures"
        )
    if size is None:
        raise FewpixError(f"a table of shape {y.shape} needs the image's `size=`")
    rows, columns = sensing.tiling.count_tiles(size)
    if len(y) != rows * columns:
        expected = f"a {size[0]}x{size[1]} image has {rows * columns} tiles"
        raise FewpixError(f"the table has {len(y)} rows, and {expected}")
    if len(y) == kernel_count and _is_transposed(y, sensing):
        raise FewpixError(
            "this square table seems to have a column for each tile; transpose it, or save the "
            "measurements as .npy of (tile rows, tile columns, M)"
        )
    return y.reshape(rows, columns, -1)


def _is_transposed(y: np.ndarray, sensing: SensingOperator) -> bool:
    """Return whether the columns of a square table resemble tiles' measurements more than its rows.

    In a natural image, nearly all of a tile's energy is along the measurements of a uniform tile.
    """
    y, uniform = np.ma.filled(y, 0), sensing.kernels.sum((1, 2), dtype=float)
    with np.errstate(all="ignore"):
        total = np.square(y, dtype=float).sum() * (uniform @ uniform)
        row_fraction, column_fraction = (np.square(t @ uniform).sum() / total for t in (y, y.T))
    return bool(column_fraction > max(2 * row_fraction, 0.5))
