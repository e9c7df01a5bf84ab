"""Reading the new samples of a recording that another program is writing."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from fewpix.core.errors import FewpixError
from fewpix.core.npy_stream import map_npy
from fewpix.io.array_io import is_text_table, select_column
from fewpix.io.recording_format import RecordingFormat
from fewpix.io.recording_samples import read_recorded_array
from fewpix.optics.exposure_log import count_recorded_exposures
from fewpix.workflows.live.sources import SampleStream

# The fields of `RecordingFormat` that the follower applies, with their defaults.
FILE_OPTIONS = dict.fromkeys(("column", "raw_dtype", "raw_offset", "raw_channels", "start"))
_POLL_INTERVAL = 0.05
# The number of leading bytes by which a rewritten file is recognised.
_PREFIX_BYTES = 4096
# A `.npy` file that cannot be read may be incomplete for this many seconds.
_WRITE_TIMEOUT = 2
# A text file is an error if it has this many lines and no number. Fewer may be its header.
_MAX_HEADER_LINES = 100


class _ArrayReader:
    """Reads a raw binary file, or a `.npy` file whose pending samples are NaN."""

    def __init__(self, path: Path, options: RecordingFormat) -> None:
        self._path, self._options, self._count = path, replace(options, partial=True), 0

    def read_new_samples(self) -> np.ndarray:
        options, path = self._options, self._path
        if not options.raw_dtype:
            try:
                stored = map_npy(path)[: count_recorded_exposures(path)]
            except FewpixError, ValueError, EOFError:
                if time.time() - path.stat().st_mtime > _WRITE_TIMEOUT:
                    raise
                return np.empty(0)
            stored = select_column(stored, options.column, path)
        # No number type has more than 16 bytes.
        elif path.stat().st_size < (options.raw_offset or 0) + 16 * (options.raw_channels or 1):
            return np.empty(0)
        else:
            stored = read_recorded_array(path, options)
        samples, self._count = np.array(stored[self._count :]), len(stored)
        return samples


class _TextReader:
    """Reads the complete lines of a table. It parses new lines behind the file's first ones."""

    def __init__(self, path: Path, options: RecordingFormat) -> None:
        self._path, self._options = path, options
        self._offset, self._head, self._head_row_count = 0, b"", 0

    def read_new_samples(self) -> np.ndarray:
        with self._path.open("rb") as file:
            file.seek(self._offset)
            data = file.read()
        # A carriage return also ends a line, and a line feed after it is then an empty line.
        if not (data := data[: max(data.rfind(b"\n"), data.rfind(b"\r")) + 1]):
            return np.empty(0)
        text = self._head + data
        try:
            rows = self._parse_table(text)
        except FewpixError:
            if self._head_row_count or len(text.splitlines()) > _MAX_HEADER_LINES:
                raise
            return np.empty(0)
        samples = rows[self._head_row_count :]
        if not self._head_row_count:
            self._head = b"".join(text.splitlines(keepends=True)[:_MAX_HEADER_LINES])
            self._head_row_count = len(self._parse_table(self._head))
        self._offset += len(data)
        return samples

    def _parse_table(self, text: bytes) -> np.ndarray:
        with TemporaryDirectory() as directory:
            (copy := Path(directory, self._path.name)).write_bytes(text)
            try:
                return read_recorded_array(copy, self._options)
            except FewpixError as error:
                message = str(error).replace(str(copy), str(self._path))
                if self._offset > len(self._head):
                    message += f" (counting the first {_MAX_HEADER_LINES} lines, then the new ones)"
                raise FewpixError(message) from error


def stream_file(path: Path, options: RecordingFormat) -> SampleStream:
    """Yield the samples of `path` as they are written. It may be created or replaced later.

    Raises:
        FewpixError: The format cannot be followed, or a sample is invalid.
    """
    is_array = options.raw_dtype or path.suffix.lower() == ".npy"
    while not path.exists():
        yield np.empty(0)
        time.sleep(_POLL_INTERVAL)
    if path.is_dir() or not (is_array or is_text_table(path)):
        raise FewpixError(
            f"`follow=` reads text, .npy or, with `raw_dtype=`, raw files, not {path}"
        )
    if path.is_dir() or not (is_array or is_text_table(path)):
        raise FewpixError(
            f"`follow=` reads text, .npy or, with `raw_dtype=`, raw files: not {path}"
        )
    while True:
        reader = (_ArrayReader if is_array else _TextReader)(path, options)
        pending_skip = options.start or 0
        for _ in _poll_until_replaced(path):
            try:
                samples = reader.read_new_samples()
            except FileNotFoundError:
                samples = np.empty(0)
            yield samples[pending_skip:]
            pending_skip = max(pending_skip - len(samples), 0)
        yield None


def _poll_until_replaced(path: Path) -> Iterator[None]:
    """Yield periodically, until `path` shrinks or its first bytes change."""
    previous_size, previous_prefix = 0, b""
    while True:
        size, prefix = 0, b""
        with suppress(FileNotFoundError), path.open("rb") as file:
            prefix, size = file.read(_PREFIX_BYTES), file.seek(0, os.SEEK_END)
        if size < previous_size or not prefix.startswith(previous_prefix):
            return
        previous_size, previous_prefix = size, prefix
        yield
        time.sleep(_POLL_INTERVAL)
