"""The wavelengths of a spectral recording, and the selection of its bands."""

import os
import re
from pathlib import Path

import numpy as np

from fewpix.core.errors import FewpixError
from fewpix.core.files import PathLike
from fewpix.io.array_io import (
    WAVELENGTH_VARIABLES,
    has_variables,
    read_numeric_array,
    read_optional_variable,
)
from fewpix.io.csv_header import are_wavelengths, is_evenly_spaced
from fewpix.io.delimited_text import read_header

# The value of `wavelengths=` that selects the first row of a table.
HEADER = "header"
_WAVELENGTH_NAME = re.compile(r"\D*?(\d+(?:[.,]\d+)?(?:e[-+]?\d+)?) ?(?:nm)?\W*", re.ASCII | re.I)


def read_wavelengths(
    source: np.ndarray | PathLike | None, recording_path: PathLike | None = None
) -> np.ndarray | None:
    """Return the wavelengths that `source` specifies, as float64 (bands,).

    Args:
        source: An array, a file with one row or column, or a variable of `recording_path`. None
            selects that file's variable `wavelengths`, and gives None if there is none.
        recording_path: The file of the spectra.

    Raises:
        FewpixError: The wavelengths are missing, or are not a vector of distinct positive numbers.
    """
    is_container = recording_path is not None and has_variables(recording_path)
    if source is None:
        names = WAVELENGTH_VARIABLES if is_container else ()
        arrays = (read_optional_variable(recording_path or "", name) for name in names)
        if (source := next((array for array in arrays if array is not None), None)) is None:
            return None
    if isinstance(source, str | os.PathLike):
        if Path(source).is_file():
            source = read_numeric_array(source, name=WAVELENGTH_VARIABLES[0])
        elif recording_path is not None and is_container:
            source = read_numeric_array(recording_path, variable=os.fspath(source))
        else:
            raise FewpixError(f'`wavelengths="{source}"` is not a file, a variable or "{HEADER}"')
    values = np.atleast_1d(np.squeeze(source)).astype(float)
    if values.ndim != 1:
        raise FewpixError(f"`wavelengths=` must be one row or column, not of shape {values.shape}")
    if not (np.isfinite(values) & (values > 0)).all() or len(np.unique(values)) < len(values):
        raise FewpixError("`wavelengths=` must be distinct, finite and above 0")
    return values


def split_header(
    table: np.ndarray, text_path: PathLike | None, is_required: bool
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the spectra in `table`, and the wavelengths in its header or None.

    Args:
        table: The numbers of a table, (rows, columns).
        text_path: The text file of `table`, whose column names may be wavelengths, or None.
        is_required: Whether the first row is wavelengths if the column names are not.

    Raises:
        FewpixError: A column before the wavelengths is not a time or an index, which is dropped.
    """
    names = read_header(text_path)[-table.shape[1] :] if text_path else []
    matches = [_WAVELENGTH_NAME.fullmatch(name) for name in names]
    numbers = np.array([float(match[1].replace(",", ".")) for match in matches if match])
    if len(numbers) > 1 and all(matches[-len(numbers) :]) and are_wavelengths(numbers):
        is_counter = (np.diff(table[:, : -len(numbers)], axis=0) >= 0).all(0)
        if not is_counter.all():
            raise FewpixError(
                f"column {names[is_counter.argmin()]!r} of {text_path} is not named by a "
                "wavelength, and is not a time or an index; rename or remove it"
            )
        return table[:, -len(numbers) :], read_wavelengths(numbers)
    is_axis = len(table) > 2 and are_wavelengths(table[0]) and is_evenly_spaced(table[0])
    if is_required or (is_axis and not any(map(is_evenly_spaced, table[1:3]))):
        return table[1:], read_wavelengths(table[0])
    return table, None


def select_bands(
    values: np.ndarray, wavelengths: np.ndarray | None, wavelength_range: tuple[float, float] | None
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return `values`, (..., bands), and `wavelengths` within the inclusive `wavelength_range`.

    >>> select_bands(np.array([[1, 2, 3]]), np.array([400, 500, 600]), (450, 700))
    (array([[2, 3]]), array([500, 600]))

    Raises:
        FewpixError: There is not one wavelength for each band, or no band is in the range.
    """
    if wavelengths is not None and len(wavelengths) != values.shape[-1]:
        raise FewpixError(
            f"there are {len(wavelengths)} wavelengths, and each spectrum has {values.shape[-1]} "
            'bands; `layout="columns"` reads a spectrum from each column'
        )
    if wavelength_range is None:
        return values, wavelengths
    if wavelengths is None:
        raise FewpixError("`wavelength_range=` needs the bands' `wavelengths=`")
    low, high = wavelength_range
    if not (selected := (wavelengths >= low) & (wavelengths <= high)).any():
        raise FewpixError(
            f"no band is in `wavelength_range={low:g}-{high:g}`: the wavelengths are from "
            f"{wavelengths.min():g} to {wavelengths.max():g}"
        )
    return values[..., selected], wavelengths[selected]
