"""Read and write `.npy` images.

A marker after the data, which NumPy ignores, declares that dark uint16 data has 16 bits.
"""

import os
from collections.abc import Iterator
from typing import IO

import numpy as np

from fewpix.core.files import PathLike
from fewpix.core.npy_stream import read_array
from fewpix.io.image_formats import FULL_DEPTH_MARKER, UINT16_MAX, Page
from fewpix.io.image_formats.depth import is_depth_ambiguous

_MARKER = FULL_DEPTH_MARKER.encode()


def count_pages(path: PathLike) -> int:
    """Return 1, the only supported page count."""
    return 1


def read_pages(path: PathLike) -> Iterator[Page]:
    """Yield the array as one page."""
    with open(path, "rb") as file:
        pixels = read_array(file)
    yield create_page(pixels, read_white_level(path))


def create_page(pixels: np.ndarray, white_level: int | None) -> Page:
    """Return a page of `pixels` in native byte order."""
    return Page(pixels.astype(pixels.dtype.newbyteorder("="), copy=False), white_level)


def read_white_level(path: PathLike) -> int | None:
    """Return the white level that `declare_depth` wrote to a valid `.npy` file, if any."""
    with open(path, "rb") as file:
        file.seek(-len(_MARKER), os.SEEK_END)
        return UINT16_MAX if file.read() == _MARKER else None


def write(file: IO[bytes], pixels: np.ndarray) -> None:
    """Write `pixels`, followed by the bit depth marker if it is needed."""
    np.save(file, pixels)
    declare_depth(file, pixels.max())


def declare_depth(file: IO[bytes], peak: np.generic) -> None:
    """Append the marker if the data's maximum `peak` is uint16 and its depth would be ambiguous."""
    if isinstance(peak, np.uint16) and is_depth_ambiguous(int(peak)):
        file.write(_MARKER)
