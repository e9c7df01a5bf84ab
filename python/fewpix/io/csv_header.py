"""Determine the order of a table's columns and rows from its header."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from fewpix.core.errors import FewpixError
from fewpix.core.files import PathLike

# A 1-based line number in the file, and the cells of that line.
Row = tuple[int, list[str]]

# Splits a column name into prefix, last integer and suffix: k12, Var3, Dev1/ai0, CH2 (V) or 7.
_NUMBERED_NAME = re.compile(r"(|.*\D)(\d{1,9})(\D*)", re.ASCII)
# The range in nm within which the numbers of a header can be wavelengths.
_MIN_WAVELENGTH, _MAX_WAVELENGTH = 150, 30_000
# The largest ratio between two intervals of a spectrometer's wavelength axis.
_MAX_INTERVAL_RATIO = 2
_INDEX_SUFFIX = r"[ _.-]?(id|idx|index|no|nr|num|number|count|counter)\.?"
_FRAME_NAME = rf"frames?({_INDEX_SUFFIX})?|(exposure|pattern){_INDEX_SUFFIX}"
# The alternative sort keys of the rows, by priority. Each has one name regex per index column.
_SORT_KEYS = (
    (r"(tile|block)?[ _]?(row|y)", r"(tile|block)?[ _]?(col|column|x)"),
    (_FRAME_NAME,),
    (rf"(tile|block|kernel)({_INDEX_SUFFIX})?",),
)


def find_numbered_columns(header: Sequence[str]) -> list[int]:
    """Return the largest group of columns whose names differ only in a number, sorted by it.

    The result is empty unless there are at least two, numbered consecutively from 0 or 1.

    >>> find_numbered_columns(["time", "k1", "k0", "k2"])
    [2, 1, 3]
    """
    groups: dict[tuple[str, str], list[tuple[int, int]]] = defaultdict(list)
    for column, name in enumerate(header):
        if match := _NUMBERED_NAME.fullmatch(name):
            groups[match[1], match[3]].append((int(match[2]), column))
    largest = max(map(sorted, groups.values()), key=len, default=[])
    numbers = [number for number, _ in largest]
    is_consecutive = any(numbers == list(range(start, start + len(numbers))) for start in (0, 1))
    return [column for _, column in largest] if is_consecutive and len(numbers) > 1 else []


def find_row_order(
    names: list[str], rows: list[Row], path: PathLike
) -> tuple[list[int], list[int]]:
    """Return the permutation that sorts `rows` by their index columns, and those columns.

    Without index columns, return the identity permutation and an empty list.

    Raises:
        FewpixError: A frame counter in the file `path` has a gap or an invalid value.
    """
    for regexes in _SORT_KEYS:
        columns = [
            column
            for regex in regexes
            for column, name in enumerate(names)
            if re.fullmatch(regex, name, re.I)
        ]
        if len(columns) != len(regexes) or min(len(cells) for _, cells in rows) <= max(columns):
            continue
        keys = [tuple(_parse_index(cells[column]) for column in columns) for _, cells in rows]
        grid_size = math.prod(len(set(axis)) for axis in zip(*keys, strict=True))
        is_grid = min(map(min, keys)) >= 0 and len(set(keys)) == len(keys) == grid_size
        is_counter = regexes == (_FRAME_NAME,) and len(names) > 1
        if is_counter or (is_grid and len(columns) == 1 < len(names)):
            _check_counter(names[columns[0]], columns[0], rows, path)
        if is_counter or is_grid:
            return sorted(range(len(rows)), key=keys.__getitem__), columns
    return list(range(len(rows))), []


def _check_counter(name: str, column: int, rows: list[Row], path: PathLike) -> None:
    """Raise FewpixError unless `column` counts from 0 or 1, with equally many rows per index."""
    counts = Counter(_parse_index(cells[column]) for _, cells in rows)
    source, label = f"the {name!r} column of {path}", re.split("[^a-z]", name.lower())[0]
    if -1 in counts:
        line, cells = next(row for row in rows if _parse_index(row[1][column]) < 0)
        raise FewpixError(f"{source} has {cells[column]!r} in line {line}, not an index from 0")
    if (first := min(counts)) > 1:
        raise FewpixError(
            f"{source} starts at {label} {first}, not at 0 or 1, so the recording started late; if "
            f"{label} {first} is the first one, renumber the column"
        )
    ((expected, _),) = Counter(counts.values()).most_common(1)
    for index in range(first, max(counts) + 1):
        if not (count := counts[index]):
            raise FewpixError(f"{label} {index} is missing from {source}")
        if count != expected:
            raise FewpixError(
                f"{label} {index} has {count} rows in {source}, and others {expected}"
            )


def select_columns(values: np.ndarray, header: list[str], index_columns: list[int]) -> np.ndarray:
    """Sort the numbered columns of `values`, and drop the `index_columns`.

    If there are numbered columns, any other strictly increasing column, such as a counter or a
    timestamp, is dropped too.
    """
    numbered = find_numbered_columns(header)
    sources = dict(zip(sorted(numbered), numbered, strict=True))
    is_counter = is_increasing(values) & bool(numbered)
    dropped = {*index_columns, *np.flatnonzero(is_counter)} - set(numbered)
    return values[:, [sources.get(c, c) for c in range(values.shape[1]) if c not in dropped]]


def is_increasing(values: np.ndarray) -> np.ndarray:
    """Return, for each column of `values`, whether it is strictly increasing."""
    return np.asarray((values[1:] > values[:-1]).all(0))


def are_wavelengths(values: np.ndarray) -> bool:
    """Return whether `values` are distinct, and within the range of optical wavelengths in nm."""
    is_distinct = len(np.unique(values)) == len(values)
    return bool(is_distinct and ((values >= _MIN_WAVELENGTH) & (values <= _MAX_WAVELENGTH)).all())


def is_evenly_spaced(values: np.ndarray) -> bool:
    """Return whether at least four `values` are monotonic, with nearly equal intervals."""
    if len(values) < 4:
        return False
    intervals = np.diff(values.astype(float)) * (1 if values[-1] > values[0] else -1)
    return bool(0 < intervals.max() <= _MAX_INTERVAL_RATIO * intervals.min())


def _parse_index(cell: str) -> int:
    """Return the non-negative integer in `cell`, or -1 if it contains anything else."""
    try:
        number = float(cell.replace(",", "."))
    except ValueError:
        return -1
    return int(number) if number.is_integer() and number >= 0 else -1
