"""Read one file of a recording, and arrange its samples in time order."""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fewpix.core.errors import FewpixError
from fewpix.core.files import PathLike
from fewpix.io.array_io import is_text_table, read_numeric_array, select_column
from fewpix.io.csv_header import is_increasing
from fewpix.io.delimited_text import read_header
from fewpix.io.instrument_files import map_raw_samples
from fewpix.io.recording_format import RecordingFormat
from fewpix.io.spectra import HEADER, read_wavelengths, select_bands, split_header
from fewpix.sensing.operator import Size

# The number of columns from which a table of exposures is spectra by default.
_MIN_BAND_COUNT = 6
# Columns are samples if they differ by less than this fraction of their standard deviation.
_MAX_SAMPLE_SCATTER = 0.05
# The number of rows from which a strictly increasing column is a time or an index.
_MIN_COUNTER_ROWS = 12
_MAX_LISTED_COLUMNS = 8


class Samples(NamedTuple):
    """The (samples, height, width, channels) `frames` of a file. Bands are channels."""

    frames: np.ndarray
    is_spectral: bool = False
    wavelengths: np.ndarray | None = None


def read_recorded_array(
    source: np.ndarray | PathLike, options: RecordingFormat, row_count: int | None = None
) -> np.ndarray:
    """Return the array that the file options select in `source`, in its stored shape and type.

    `row_count` is the expected number of rows of a text file, if it is known.
    """
    if not isinstance(source, str | os.PathLike):
        return select_column(np.asarray(source), options.column, "the recording")
    if options.raw_dtype:
        geometry = options.raw_offset or 0, options.raw_channels or 1
        samples = map_raw_samples(source, options.raw_dtype, *geometry, options.partial)
        return select_column(samples, options.column, source)
    return read_numeric_array(
        source,
        options.column,
        "y",
        variable=options.variable,
        row_count=row_count,
        colour=True,
        allow_complex=True,
    )


class SampleReader:
    """Reads the file or array `source`, of a detector with `cells` (rows, columns).

    `exposure_count` is the number of exposures in a run, or None if any is valid. `is_bare` is as
    for `read_recording`.
    """

    def __init__(
        self,
        source: np.ndarray | PathLike,
        options: RecordingFormat,
        exposure_count: int | None,
        cells: Size,
        is_bare: bool,
    ) -> None:
        self._source, self._options, self._cells = source, options, cells
        self._exposure_count, self._is_bare = exposure_count, is_bare
        self._sample_count = exposure_count and (
            exposure_count * options.samples * options.repeat_count
        )
        self._path = Path(source) if isinstance(source, str | os.PathLike) else None
        is_text = self._path and not options.raw_dtype and is_text_table(self._path)
        self._text_path = self._path if is_text and not options.column else None

    def read_samples(self) -> Samples:
        """Return the samples of all runs, in time order.

        Raises:
            FewpixError: The file cannot be read, or its shape is ambiguous or invalid.
        """
        options = self._options
        row_count = self._sample_count if options.start is None else None
        raw = read_recorded_array(self._source, options, row_count)
        if not raw.size:
            raise FewpixError(f"the recording has shape {raw.shape}, and so no values")
        if raw.dtype.kind not in "fiub":
            raise FewpixError(f"the recording holds {raw.dtype}, not real numbers")
        if raw.ndim == 2 and options.layout == "columns":
            raw = raw.T
        if self._cells == (1, 1) and (samples := self._read_spectra(raw)):
            return samples
        if options.declares_spectra:
            raise FewpixError(
                "spectra need a single detector and an array of shape (exposures, bands), not "
                f"{raw.shape} for {self._cells[0]}x{self._cells[1]} cells"
            )
        return Samples(self._split_frames(raw))

    def _read_spectra(self, raw: np.ndarray) -> Samples | None:
        """Return `raw` as spectra, or None if it is a series of single values or of frames."""
        options, wavelengths = self._options, None
        if raw.ndim == 3 and (options.declares_spectra or self._is_bare):
            raw = self._merge_leading_axes(raw)
        elif raw.ndim != 2 or (not options.declares_spectra and self._is_time_series(raw)):
            return None
        is_header = isinstance(options.wavelengths, str) and options.wavelengths == HEADER
        if is_header or self._text_path:
            names_path = None if options.layout == "columns" else self._text_path
            raw, wavelengths = split_header(raw, names_path, is_header)
        if not is_header and (wavelengths is None or options.wavelengths is not None):
            wavelengths = read_wavelengths(options.wavelengths, self._path)
        if wavelengths is None and not options.spectra:
            self._check_bands(raw)
        raw, wavelengths = select_bands(raw, wavelengths, options.wavelength_range)
        return Samples(raw[:, None, None], True, wavelengths)

    def _is_time_series(self, table: np.ndarray) -> bool:
        """Return whether the options explain the shape of `table` without a spectral axis."""
        options, (row_count, column_count) = self._options, table.shape
        if 1 in table.shape or options.layout == "rows":
            return True
        if options.layout == "columns" and (table.size == self._sample_count or column_count == 2):
            return True
        has_row_per_sample = row_count == self._sample_count
        has_run_axis = options.repeat_count in table.shape
        return not has_row_per_sample and (column_count == options.samples or has_run_axis)

    def _merge_leading_axes(self, raw: np.ndarray) -> np.ndarray:
        """Return (repeats, exposures, bands) or (exposures, samples, bands) as a matrix."""
        options = self._options
        has_pair_axis = options.layout == "rows" and raw.shape[1] == 2
        if not (
            len(raw) == options.repeat_count or raw.shape[1] == options.samples or has_pair_axis
        ):
            raise FewpixError(
                f"the recording has shape {raw.shape}; give `repeats={len(raw)}` if its axes are "
                f"run, exposure and band, or `samples={raw.shape[1]}` for exposure, sample and band"
            )
        return raw.reshape(-1, raw.shape[-1])

    def _check_bands(self, table: np.ndarray) -> None:
        """Raise FewpixError unless the columns of `table` are evidently the bands of spectra."""
        options, (row_count, column_count) = self._options, table.shape
        is_signed = self._is_bare and not (options.declares_pairs or options.unpaired)
        # Fewer columns are more probably a time axis and an oscilloscope's channels.
        is_ambiguous = column_count < _MIN_BAND_COUNT or (not self._is_bare and _are_samples(table))
        has_counter = row_count >= _MIN_COUNTER_ROWS and is_increasing(table).any()
        has_other_layout = row_count != self._sample_count and (
            table.size == self._sample_count or column_count == self._exposure_count
        )
        if not self._exposure_count and column_count > row_count and _is_transposed(table):
            raise FewpixError(
                f"the {row_count} rows of {column_count} numbers seem to have a measurement per "
                f'column; give `layout="columns"` if the rows are bands, `repeats={row_count}` if '
                "they are runs, or `spectra=True` if each row is a spectrum"
            )
        if (
            has_counter
            or has_other_layout
            or (is_ambiguous and not (is_signed or options.average_bands))
        ):
            raise FewpixError(self._describe_shape_error(row_count, column_count))

    def _split_frames(self, raw: np.ndarray) -> np.ndarray:
        """Return `raw` as (samples, height, width, channels) in time order."""
        if raw.ndim < 3:
            raw = self._split_table(raw)
        elif raw.ndim > 3 and len(raw) == self._options.repeat_count > 1:
            raw = raw.reshape(-1, *raw.shape[2:])
        elif raw.ndim in (3, 4) and len(raw) != self._sample_count == raw.shape[-1]:
            raw = np.moveaxis(raw, -1, 0)  # MATLAB stacks frames along the last axis.
        if raw.ndim == 3:
            raw = raw[..., None]
        if raw.ndim != 4 or raw.shape[3] not in (1, 3):
            raise FewpixError(
                f"camera frames must have shape (exposures, height, width), with a last axis of 3 "
                f"for colour, not {raw.shape}"
            )
        return raw

    def _split_table(self, table: np.ndarray) -> np.ndarray:
        """Return a vector or a matrix as (samples, cell rows, cell columns)."""
        options, cell_count = self._options, self._cells[0] * self._cells[1]
        if table.ndim == 2 and 1 not in table.shape and options.layout not in ("rows", "columns"):
            if cell_count == 1 and len(table) != options.repeat_count == table.shape[1]:
                if options.samples == options.repeat_count:
                    raise FewpixError(self._describe_shape_error(*table.shape))
                table = table.T
            elif cell_count > 1 and table.shape[1] not in (
                cell_count,
                options.samples * cell_count,
            ):
                raise FewpixError(self._describe_shape_error(*table.shape))
        if table.size % cell_count:
            raise FewpixError(
                f"{table.size} values do not form whole frames of {self._cells} cells"
            )
        return table.reshape(-1, *self._cells)

    def _describe_shape_error(self, row_count: int, column_count: int) -> str:
        """Return the error message for a matrix, with the keywords that its shape suggests."""
        cell_count, exposure_count = self._cells[0] * self._cells[1], self._exposure_count
        remedy = f"select a `column=` ({self._list_columns(column_count)})"
        if cell_count == 1:
            remedy += ", or give `spectra=True` if the columns are bands"
        if exposure_count is None:
            remedy += ', or `layout="rows"` if each row is a pair'
        elif row_count * column_count == (self._sample_count or 0) * cell_count:
            remedy = 'give `layout="rows"` if the rows are in time order, or `layout="columns"`'
        elif cell_count == 1 and column_count == exposure_count:
            remedy = (
                f'to average each column, give `layout="columns"` `samples={row_count}`, or '
                f'`repeats={row_count}` if the rows are runs; if they are bands, `layout="columns"`'
            )
        elif cell_count == 1 and row_count == exposure_count:
            remedy += f", or `samples={column_count}` to average each row"
        if self._text_path:
            remedy += "; write decimals with a point"
        message = f"there are {row_count} rows of {column_count} numbers"
        if exposure_count:
            message += f", and this detector gives {self._sample_count} of {cell_count}"
        return f"{message}; {remedy}"

    def _list_columns(self, column_count: int) -> str:
        """Return the numbers of the selectable columns, with their names if the table has any."""
        if not (names := read_header(self._text_path) if self._text_path else []):
            return f"1 to {column_count}"
        entries = [f"{number} {name[:24]!r}" for number, name in enumerate(names, 1) if name]
        is_abridged = len(entries) > _MAX_LISTED_COLUMNS
        return ", ".join(entries[:_MAX_LISTED_COLUMNS]) + f", up to {len(names)}" * is_abridged


def _are_samples(table: np.ndarray) -> bool:
    """Return whether most columns of `table` equal the last, as the samples of exposures do."""
    differences = np.nanstd(table - table[:, -1:].astype(float), 0)
    return bool(np.median(differences[:-1]) < _MAX_SAMPLE_SCATTER * np.nanstd(table[:, -1]))


def _is_transposed(table: np.ndarray) -> bool:
    """Return whether the DC measurement, the most extreme, is in the first columns, not rows."""
    deviations = np.abs(table - np.nanmedian(table))
    return bool(deviations[:, :2].mean() > 2 * deviations[:2].mean())
