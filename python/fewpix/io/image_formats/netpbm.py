"""Read and write PGM and PPM images, whose `maxval` is the white level."""

from collections.abc import Iterator
from typing import IO

import numpy as np
from netpbmfile import NetpbmFile, imwrite

from fewpix.core.errors import FewpixError
from fewpix.core.files import PathLike
from fewpix.io.image_formats import FULL_DEPTH_MARKER, UINT16_MAX, Page, check_pixel_count


def count_pages(path: PathLike) -> int:
    """Return 1, the only supported page count."""
    return 1


def read_pages(path: PathLike) -> Iterator[Page]:
    """Yield the image. Raise FewpixError if the file contains several."""
    with NetpbmFile(path) as file:
        check_pixel_count(file.height, file.width)
        if file.frames > 1:
            raise FewpixError("it contains several images; save each as a separate file")
        pixels = file.asarray().astype(file.dtype.newbyteorder("="))
        # Most writers set maxval to 65535 whatever the sensor's depth, so that declares nothing.
        is_declared = file.maxval != UINT16_MAX or FULL_DEPTH_MARKER in file.header
    yield Page(pixels, file.maxval if is_declared else None)


def write(file: IO[bytes], pixels: np.ndarray) -> None:
    """Write uint8 or uint16 `pixels` as binary PGM if they are grey, or else as binary PPM."""
    comment = FULL_DEPTH_MARKER if pixels.dtype == np.uint16 else None
    magic_number = "P5" if pixels.ndim == 2 else "P6"
    maxval = np.iinfo(pixels.dtype).max
    imwrite(file, pixels, magicnumber=magic_number, maxval=maxval, comment=comment)  # type: ignore[arg-type]
