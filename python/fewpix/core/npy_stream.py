"""Read and write `.npy` arrays one frame at a time, along their first axis."""

import math
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import IO, Generic, TypeVar

import numpy as np
from numpy.lib import format as npy

from fewpix.core.files import PathLike, check_array_size, translate_decode_errors

Frame = TypeVar("Frame")


@dataclass(frozen=True)
class ReiterableFrames(Generic[Frame]):
    """An iterable that calls `create_iterator` for each iteration, and so stores no frames.

    >>> frames = ReiterableFrames(lambda: iter(range(2)))
    >>> list(frames), list(frames)
    ([0, 1], [0, 1])
    """

    create_iterator: Callable[[], Iterator[Frame]]

    def __iter__(self) -> Iterator[Frame]:
        return self.create_iterator()


def read_npy_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """Return (shape, is_fortran_order, dtype), and leave `file` at the start of the data."""
    is_version_1 = npy.read_magic(file) == (1, 0)
    return (npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0)(file)


def read_array(file: IO[bytes]) -> np.ndarray:
    """Read the whole array.

    Raises:
        FewpixError: The header declares more than `MAX_ARRAY_BYTES`.
        ValueError: The file is truncated, or contains pickled objects.
    """
    shape, _, dtype = read_npy_header(file)
    check_array_size(math.prod(shape) * dtype.itemsize, f"an array of shape {shape}")
    file.seek(0)
    return npy.read_array(file)


def read_frames(file: IO[bytes]) -> Iterator[np.ndarray]:
    """Yield each frame. In C order, the size limit of `read_array` applies to one frame only."""
    shape, is_fortran_order, dtype = read_npy_header(file)
    if is_fortran_order:
        # A frame is not contiguous in the file, so the whole array is loaded.
        file.seek(0)
        yield from read_array(file)
        return
    frame_bytes = math.prod(shape[1:]) * dtype.itemsize
    check_array_size(frame_bytes, f"a frame of shape {shape[1:]}")
    for _ in range(shape[0]):
        yield np.frombuffer(file.read(frame_bytes), dtype).reshape(shape[1:]).copy()


def map_npy(path: PathLike) -> np.ndarray:
    """Memory-map a `.npy` file of any size as a read-only array."""
    with translate_decode_errors(path, "a .npy array of numbers"):
        return np.asarray(npy.open_memmap(path, "r"))


def read_npy_frames(path: PathLike) -> Iterator[np.ndarray]:
    """Yield each frame of a `.npy` file. Raise FewpixError if the file is corrupt."""
    with translate_decode_errors(path, "a .npy array of numbers"), open(path, "rb") as file:
        yield from read_frames(file)


class FrameWriter:
    """Buffer frames of one shape and type in a scratch file, and then write them as `.npy`.

    The buffer is needed because the `.npy` header, which comes first, contains the frame count.

    Attributes:
        frame_count: The number of frames appended.
    """

    def __init__(self, scratch: IO[bytes]) -> None:
        self._scratch, self._header, self.frame_count = scratch, {"shape": ()}, 0

    def append(self, frame: np.ndarray) -> None:
        """Append `frame` to the scratch file."""
        frame = np.asarray(frame, order="C")
        self._header = npy.header_data_from_array_1_0(frame)
        self._scratch.write(frame.tobytes())
        self.frame_count += 1

    def write(self, file: IO[bytes]) -> None:
        """Write the header and all appended frames to `file`."""
        shape = (self.frame_count, *self._header["shape"])
        npy.write_array_header_1_0(file, {**self._header, "shape": shape})
        self._scratch.seek(0)
        shutil.copyfileobj(self._scratch, file)
