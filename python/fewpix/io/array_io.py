"""Read numeric arrays from delimited text, NumPy and MATLAB files, and image stacks."""

import math
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from fewpix.core import files
from fewpix.core.errors import FewpixError
from fewpix.core.files import PathLike
from fewpix.core.npy_stream import map_npy
from fewpix.io.delimited_text import read_table
from fewpix.io.images import IMAGE_SUFFIXES, find_images, read_camera_frames, sort_naturally
from fewpix.io.instrument_files import read_tdms_channels
from fewpix.io.matlab import open_variables
from fewpix.sensing.colour import compute_luma

# The supported axis orders of kernel index m, height h and width w, slowest-varying first.
KERNEL_AXES = ("mhw", "mwh", "hwm", "whm")
# The variables that hold the wavelengths of a recording in the same file.
WAVELENGTH_VARIABLES = ("wavelengths", "wavelength")
_WORKBOOK_SUFFIXES = (".xlsx", ".xls", ".ods")
# SCPI instruments report an overload as 9.9e37, and an invalid value as 9.91e37.
_OVERLOAD_MIN, _OVERLOAD_MAX = 9e37, 1e38


class MissingVariableError(FewpixError):
    """A file does not contain the requested array."""


def read_numeric_array(
    path: PathLike,
    column: int | None = None,
    name: str = "",
    *,
    variable: str | None = None,
    row_count: int | None = None,
    colour: bool = False,
    allow_complex: bool = False,
) -> np.ndarray:
    """Return the array in a file, or the stack of a directory's images.

    Args:
        path: A text, `.npy`, `.npz`, `.mat`, `.tdms` or image file, or a directory of images.
        column: The 1-based column to select from a table or a matrix.
        name: The preferred variable of a file with several, if `variable` is None.
        variable: The variable to select from a `.mat` or `.npz` file, or a TDMS `group/channel`.
        row_count: The expected number of rows of a text file; see `read_table`.
        colour: Whether colour images keep a last axis of 3, instead of being converted to luma.
        allow_complex: Whether the array may be complex.

    Raises:
        FewpixError: The file is corrupt, too large or not numeric, or the selection is invalid.
    """
    suffix, is_directory = Path(path).suffix.lower(), Path(path).is_dir()
    if not is_directory and suffix == ".mat":
        with open_variables(path) as (variables, is_transposed):
            values = _select_array(variables, path, name, variable)
        values = values.T if is_transposed else values
    elif not is_directory and suffix == ".tdms":
        values = _select_array(read_tdms_channels(path), path, name, variable)
    elif suffix in _WORKBOOK_SUFFIXES:
        raise FewpixError(f"{path} is a workbook; save its sheet as CSV")
    elif not is_directory and (suffix == ".npz" or files.is_archive(path)):
        error_context = files.translate_decode_errors(path, "a .npz of numbers", OSError)
        with open(path, "rb") as file, error_context, files.Archive(file) as arrays:
            values = _select_array(arrays, path, name, variable)
    elif variable is not None:
        raise FewpixError(f"`variable=` selects from a .mat, .npz or .tdms file, not from {path}")
    elif is_directory or suffix in IMAGE_SUFFIXES:
        values = read_camera_frames(_list_frames(path) if is_directory else [Path(path)])
        values = convert_to_luma(values) if values.ndim == 4 and not colour else values
    elif suffix == ".npy":
        values = map_npy(path)
    else:
        return read_table(path, column, row_count)
    if values.dtype.kind not in "fiub" + "c" * allow_complex:
        raise FewpixError(f"{path} holds {values.dtype}, not real numbers")
    return select_column(values, column, path)


def select_column(values: np.ndarray, column: int | None, source: PathLike) -> np.ndarray:
    """Return the 1-based `column` of the matrix `values` from `source`, or all if it is None."""
    if column and (values.ndim != 2 or column > values.shape[1]):
        raise FewpixError(f"{source} has shape {values.shape}, so it has no column {column}")
    return values[:, column - 1 : column] if column else values


def has_variables(path: PathLike) -> bool:
    """Return whether `path` is a `.mat`, `.npz` or `.tdms` file, whose arrays have names."""
    is_named = Path(path).suffix.lower() in (".mat", ".npz", ".tdms")
    return not Path(path).is_dir() and (is_named or files.is_archive(path))


def is_text_table(path: PathLike) -> bool:
    """Return whether `read_numeric_array` reads `path` as delimited text."""
    is_binary = Path(path).suffix.lower() in (".npy", *IMAGE_SUFFIXES, *_WORKBOOK_SUFFIXES)
    return not (is_binary or Path(path).is_dir() or has_variables(path))


def read_optional_variable(path: PathLike, name: str) -> np.ndarray | None:
    """Return the array `name` of a `.mat` or `.npz` file, or None if the file has no such array."""
    with suppress(MissingVariableError):
        if has_variables(path):
            return read_numeric_array(path, variable=name)
    return None


def check_overload(values: np.ndarray, label: str) -> None:
    """Raise FewpixError if `values` contains an instrument's overload value.

    `label` names the entries along axis 0 in the message, such as "exposure".
    """
    if values.dtype.kind != "f" or not values.ndim:
        return
    axes = tuple(range(1, values.ndim))
    peaks = np.maximum(values.max(axes, initial=0), -values.min(axes, initial=0), dtype=float)
    if len(indices := np.flatnonzero((peaks >= _OVERLOAD_MIN) & (peaks <= _OVERLOAD_MAX))):
        raise FewpixError(
            f"{label} {indices[0]} holds {peaks[indices[0]]:.3g}, an instrument's overload value "
            f"({len(indices)} of {len(peaks)} do): the input was saturated; select a larger range "
            "or dim the light, and record again"
        )


def convert_to_luma(values: np.ndarray) -> np.ndarray:
    """Return the luma of RGB `values`, (..., 3), in the same units."""
    weights = compute_luma(np.eye(3)[None])[0].astype(float)
    return np.asarray(values @ (weights / weights.sum()))


def read_kernels(
    source: np.ndarray | PathLike,
    variable: str | None = None,
    kernel_axes: str | None = None,
    size: tuple[int, int] | None = None,
) -> np.ndarray:
    """Read sensing kernels as (M, height, width).

    Args:
        source: An array, which is returned unchanged, or a file. A file may also contain a matrix
            of flattened square kernels, or convolution weights (M, 1, height, width).
        variable: The variable to select from a `.mat` or `.npz` file.
        kernel_axes: The file's axis order, one of `KERNEL_AXES`. The default is "mhw".
        size: The (height, width) of flattened kernels that are not square.

    Raises:
        FewpixError: The shape is unsupported, or is ambiguous without `kernel_axes`.
    """
    if not isinstance(source, str | os.PathLike):
        return np.asarray(source)
    if kernel_axes not in (None, *KERNEL_AXES):
        raise FewpixError(f"`kernel_axes=` is one of {', '.join(KERNEL_AXES)}, not {kernel_axes!r}")
    kernels = read_numeric_array(source, name="kernels", variable=variable)
    shape, is_matlab = kernels.shape, Path(source).suffix.lower() == ".mat"
    if kernel_axes is None and kernels.ndim == 2 and is_matlab:
        raise FewpixError(
            f"{source} holds a matrix of shape {shape}, whose pixel order is ambiguous; reshape it "
            'to (M, height, width), or give `kernel_axes="mwh"` if each row is a kernel(:), whm if '
            "each column is, and mhw or hwm if the pixels are in row-major order"
        )
    if kernel_axes is None and kernels.ndim == 3 and shape[0] == shape[1] != shape[2]:
        permuted = "permute(kernels, [3 1 2])" if is_matlab else "kernels.transpose(2, 0, 1)"
        raise FewpixError(
            f"{source} has shape {shape}, and kernels are (M, height, width); save {permuted} or "
            'give `kernel_axes="hwm"`, or give `kernel_axes="mhw"` if they are in that order'
        )
    axes = kernel_axes or "mhw"
    if kernels.ndim == 4 and shape[1] == 1:
        kernels = kernels[:, 0]
    elif kernels.ndim == 2:
        pixel_count = shape[1] if axes[0] == "m" else shape[0]
        is_sized = size is not None and math.prod(size) == pixel_count
        height, width = size if size and is_sized else (math.isqrt(pixel_count),) * 2
        if 0 < pixel_count == height * width:
            kernels = kernels.reshape([{"m": -1, "h": height, "w": width}[axis] for axis in axes])
    if kernels.ndim != 3:
        raise FewpixError(
            f"{source} has shape {shape}; kernels are (M, height, width), or a table with a square "
            "kernel in each row; `kernel_axes=` selects another order"
        )
    return kernels.transpose([axes.index(axis) for axis in "mhw"])


def _list_frames(directory: PathLike) -> list[Path]:
    """Return a directory's images in numeric order. Raise FewpixError if a frame is missing."""
    paths = sort_naturally(find_images(directory))
    numbers = [int(match[0]) for path in paths if (match := re.search(r"\d+(?=\D*$)", path.stem))]
    gaps = [(before, after) for before, after in pairwise(numbers) if after != before + 1]
    # Timestamps, and numbers that restart in each subdirectory, are not frame counters.
    if gaps and numbers == sorted(set(numbers)) and len(gaps) < len(numbers) / 4:
        skip = "the file numbers skip from {} to {}".format(*gaps[0])
        raise FewpixError(f"frame {gaps[0][0] + 1} is missing from {directory}: {skip}")
    return paths


def _select_array(
    arrays: Mapping[str, Any], path: PathLike, name: str, variable: str | None
) -> np.ndarray:
    """Return the array `variable`, or else `name`, or else the only non-scalar numeric one."""

    def is_numeric(array: Any) -> bool:
        return getattr(array, "size", 0) > 1 and array.dtype.kind not in "OSUVMm"

    key = name if variable is None else variable
    # A TDMS channel whose name is unique needs no group.
    if variable and len(channels := [x for x in arrays if x.endswith(f"/{variable}")]) == 1:
        key = channels[0]
    if key not in arrays:
        keys = [key for key in arrays if is_numeric(arrays[key])]
        candidates = [key for key in keys if key not in WAVELENGTH_VARIABLES] or keys
        # The fields of a structure are a default only if there is no plain array.
        defaults = [key for key in candidates if "." not in key or "/" in key] or candidates
        if variable is not None or len(defaults) != 1:
            problem = f"must hold one array{f', or one named {name!r}' if name else ''}"
            if variable is not None:
                problem = f"has no numeric variable {variable!r}"
            remedy = "; select one with `variable=`" if keys else ""
            contents = ", ".join(keys) or "none"
            raise MissingVariableError(f"{path} {problem}, and holds {contents}{remedy}")
        key = defaults[0]
    array = arrays[key]
    files.check_array_size(getattr(array, "nbytes", 0), f"the array in {path}")
    return np.asarray(array)
