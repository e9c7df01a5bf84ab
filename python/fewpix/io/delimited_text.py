"""Parse numeric tables in delimited text from oscilloscopes, DAQ software and spreadsheets."""

import csv
import re
from collections import Counter
from itertools import filterfalse, takewhile
from pathlib import Path

import numpy as np

from fewpix.core.errors import FewpixError
from fewpix.core.files import PathLike
from fewpix.io.csv_header import (
    Row,
    are_wavelengths,
    find_numbered_columns,
    find_row_order,
    is_evenly_spaced,
    select_columns,
)

# The file size limit. The parsed cells need about ten times as much memory.
MAX_TEXT_BYTES = 2**28
# The number of lines before the first data row that are searched for the header.
_HEADER_SEARCH_LINES = 4
_NUMBER = re.compile(r"[-+]?((\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?|nan|inf)", re.ASCII | re.I)
_TIMESTAMP = re.compile(r"\d+(:\d+|[-/.]\d+[-/.]\d+)[-\d:.,+TZ APM]*", re.ASCII)
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}", re.ASCII)
# A spreadsheet's #DIV/0! or #N/A is an invalid value, not a comment.
_COMMENT = re.compile(r"#(?![A-Z/0]+[!?]|N/A).*")
_LABVIEW_HEADER_END = "***End_of_Header***"
_NUMBER_FORMAT_HINT = "write decimals with a point, and no thousands separator"


def read_table(
    path: PathLike, column: int | None = None, row_count: int | None = None
) -> np.ndarray:
    """Read a table that is delimited by commas, semicolons, tabs or spaces.

    Empty lines, `#` comments, a preamble of titles or settings, and leading columns of timestamps
    are skipped. A header with numbered columns or index columns determines the order.

    Args:
        path: A UTF-8 text file.
        column: The 1-based column to select. By default all numeric columns are read.
        row_count: The expected number of rows. If the table has one fewer, the last line of the
            preamble is reported as a possibly invalid first value.

    Returns:
        The float64 values, (rows, columns).

    Raises:
        FewpixError: A cell is not a number or is ambiguous, or the rows differ in length.
    """
    lines = _read_lines(path)
    rows, delimiter = _split_rows(lines, path)
    last_row = rows[-1][1] if rows else [""]
    start = _count_timestamp_columns(rows)
    selection = slice(column - 1, column) if column else slice(start, None)
    preamble_length = _count_preamble_rows(rows, selection)
    if not (body := rows[preamble_length:]):
        location = f"in column {column}" if column else "in a line without other text"
        excerpt = (delimiter or " ").join(last_row)[:60]
        raise FewpixError(f"{path} has no numbers {location}; its last line is {excerpt!r}")
    selected = [(line, cells[selection] or [""]) for line, cells in body]
    values = _parse_numbers(selected, delimiter, path, suggest_column=bool(row_count))

    # NumPy writes its header as a comment, and an oscilloscope writes a row of units below it.
    for line in range(body[0][0] - 1, 0, -1)[:_HEADER_SEARCH_LINES]:
        header = _split_cells(lines[line - 1].lstrip("# "), delimiter, line, path)[: len(last_row)]
        order, index_columns = find_row_order(header, body, path)
        if len(header) == len(last_row) and (index_columns or find_numbered_columns(header)):
            if not column:
                values = select_columns(values, header[start:], [c - start for c in index_columns])
            values = values[order]
            break
    if preamble_length and len(values) + 1 == row_count:
        line, cells = rows[preamble_length - 1]
        text = next(filterfalse(_NUMBER.fullmatch, cells[selection]), cells[0])
        raise FewpixError(
            f"{path} has {len(values)} rows of numbers, and {row_count} are expected; line {line} "
            f"has {text[:60]!r}, so either that is an invalid first value or a row is missing"
        )
    return values


def read_header(path: PathLike) -> list[str]:
    """Return the name of each column of the table in `path`, or an empty list if it has none.

    The names are the first of the lines directly above the numbers that have a cell for each
    column, as a row of units may follow them.
    """
    lines = _read_lines(path)
    rows, delimiter = _split_rows(lines, path)
    body = rows[_count_preamble_rows(rows, slice(_count_timestamp_columns(rows), None)) :]
    header: list[str] = []
    for line in range(body[0][0] - 1 if body else 0, 0, -1)[:_HEADER_SEARCH_LINES]:
        cells = _split_cells(lines[line - 1].lstrip("# "), delimiter, line, path)
        if len(cells) == len(body[-1][1]):
            header = cells
        elif header:
            break
    return header


def _count_timestamp_columns(rows: list[Row]) -> int:
    """Return the number of leading columns that are empty or hold a date or a time."""
    last_row = rows[-1][1] if rows else [""]
    return len(list(takewhile(lambda cell: not cell or _TIMESTAMP.fullmatch(cell), last_row)))


def _read_lines(path: PathLike) -> list[str]:
    if Path(path).stat().st_size > MAX_TEXT_BYTES:
        raise FewpixError(f"{path} is larger than {MAX_TEXT_BYTES >> 20} MiB; use .npy or .mat")
    # The numbers are ASCII, even if a title has a µs or °C in another encoding.
    text = Path(path).read_text(encoding="utf-8-sig", errors="replace")
    if "\0" in text:
        raise FewpixError(
            f"{path} is not UTF-8 text, .npy, .npz, .mat, .tdms or an image; raw binary "
            "needs `raw_dtype=`"
        )
    # Some locales write U+2212 for minus, which would make a first row look like a title.
    return text.replace("\u2212", "-").splitlines()


def _split_rows(lines: list[str], path: PathLike) -> tuple[list[Row], str | None]:
    """Return the non-empty rows, and the delimiter of the last one: None for spaces."""
    uncommented = enumerate((_COMMENT.sub("", text) for text in lines), 1)
    content = [(line, text) for line, text in uncommented if text.strip(' \t,;"')]
    last_text = content[-1][1].rstrip() if content else ""
    # A LabVIEW file has a file header and a segment header, and its time column may be empty.
    if header_ends := [line for line, text in content if text.startswith(_LABVIEW_HEADER_END)]:
        content = [(line, text) for line, text in content if line > header_ends[:2][-1]]
    else:
        last_text = last_text.lstrip()
    delimiter = next((character for character in ";\t," if character in last_text), None)
    return [(line, _split_cells(text, delimiter, line, path)) for line, text in content], delimiter


def _split_cells(text: str, delimiter: str | None, line: int, path: PathLike) -> list[str]:
    """Return the unquoted cells of `text`, which is line number `line` of `path`."""
    text = text.rstrip(" \t,;")
    if not delimiter:
        return [cell.strip('"') for cell in text.split()] or [""]
    try:
        cells = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))
    except csv.Error as error:
        raise FewpixError(f"cannot read line {line} of {path}: {error}") from error
    return [cell.strip() for cell in cells] or [""]


def _count_preamble_rows(rows: list[Row], selection: slice) -> int:
    """Return the number of title, setting and header rows before the data in `selection`."""

    def is_preamble(index: int) -> bool:
        cells, last_row = rows[index][1], rows[-1][1]
        if index + 1 < len(rows) and _is_numeric_header(cells, rows[index + 1][1]):
            return True
        text_count = sum(not _NUMBER.fullmatch(cell) for cell in cells[selection] or [""])
        # One invalid cell in a row of numbers must be reported, not skipped.
        if text_count == 1 and len(cells[selection]) == len(last_row[selection]) > 2:
            return False
        # A setting, such as "Record Length,1000" above rows of time and voltage.
        is_setting = _NUMBER.fullmatch(last_row[0]) and not _NUMBER.fullmatch(cells[0])
        return bool(text_count or is_setting)

    return len(list(takewhile(is_preamble, range(len(rows)))))


def _is_numeric_header(cells: list[str], next_cells: list[str]) -> bool:
    """Return whether any numbers in `cells` are column names.

    They are in pandas' "0,1,2", in "time,1,2", in "x-axis,1,3" above a row of units, and in
    "time,400,410,420,430", which names wavelengths.
    """
    if not any(map(_NUMBER.fullmatch, (cells[0], *next_cells))):
        return True
    numbers = [cell for cell in cells if _NUMBER.fullmatch(cell)]
    if not _NUMBER.fullmatch(cells[0]) and len(numbers) == len(cells) - 1:
        values = np.array([float(cell.replace(",", ".")) for cell in numbers])
        if are_wavelengths(values) and is_evenly_spaced(values):
            return True
    is_consecutive = len(find_numbered_columns(numbers)) == len(numbers) > 1
    return is_consecutive and (("0" in numbers and len(numbers) > 2) or len(numbers) < len(cells))


def _parse_numbers(
    rows: list[Row], delimiter: str | None, path: PathLike, suggest_column: bool
) -> np.ndarray:
    """Convert `rows` to a matrix. `suggest_column` adds `column=` to the error for a text cell."""
    ((width, _),) = Counter(len(cells) for _, cells in rows).most_common(1)
    for line, cells in rows:
        if (text := next(filterfalse(_NUMBER.fullmatch, cells), None)) is not None:
            hint = "; if its column is text, select another with `column=`"
            hint = hint if suggest_column and width > 1 else ""
            raise FewpixError(f"line {line} of {path} has {text!r} where a number should be{hint}")
        if len(cells) != width:
            problem = f"has {len(cells)} numbers and the others have {width}"
            raise FewpixError(f"line {line} of {path} {problem}; {_NUMBER_FORMAT_HINT}")
    # A comma in a cell is a decimal mark, unless the table also has decimal points or every such
    # comma could be a thousands separator. Semicolon delimiters imply decimal commas.
    if comma_cells := [(line, cell) for line, cells in rows for cell in cells if "," in cell]:
        is_ambiguous = delimiter != ";" and all(_THOUSANDS.fullmatch(c) for _, c in comma_cells)
        if is_ambiguous or any("." in cell for _, cells in rows for cell in cells):
            line, cell = comma_cells[0]
            raise FewpixError(f"line {line} of {path} has {cell!r}; {_NUMBER_FORMAT_HINT}")
    return np.array([[float(cell.replace(",", ".")) for cell in cells] for _, cells in rows])
