"""Define what the image format modules share. `fewpix.io.images` selects a module for a file.

Each format module has `read_pages(path)`, `count_pages(path)` and `write(file, pixels)`.
"""

from dataclasses import dataclass

import numpy as np

from fewpix.core.errors import FewpixError

UINT16_MAX = 2**16 - 1
# Pillow's decompression bomb limit, applied to every compressible format.
MAX_PIXELS = 178_956_970
# Declares full-range uint16 data in formats that have no field for the bit depth.
FULL_DEPTH_MARKER = "fewpix bit depth: 16"


@dataclass(frozen=True)
class Page:
    """One frame of a file, with its orientation applied, in its stored type and units.

    Attributes:
        pixels: (height, width) or (height, width, 3).
        white_level: The integer value that the file declares to be white, if any.
        alpha: Straight (not premultiplied) alpha, (height, width), in the units of `pixels`.
    """

    pixels: np.ndarray
    white_level: int | None = None
    alpha: np.ndarray | None = None

    @classmethod
    def from_samples(cls, samples: np.ndarray, white_level: int | None = None) -> Page:
        """Create a page from grey, grey-alpha, RGB or RGBA `samples`, (height, width, 1 to 4)."""
        pixels = samples[..., 0] if samples.shape[2] <= 2 else samples[..., :3]
        return cls(pixels, white_level, None if samples.shape[2] % 2 else samples[..., -1])


def check_pixel_count(height: int, width: int) -> None:
    """Raise FewpixError if a frame of this size exceeds `MAX_PIXELS`."""
    if height * width > MAX_PIXELS:
        raise FewpixError(f"a frame of {height}x{width} exceeds limit of {MAX_PIXELS} pixels")


def apply_orientation(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Return a view of `pixels` transformed by the TIFF or EXIF `orientation`, 1 to 8."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    row_step = -1 if orientation in (3, 4, 7, 8) else 1
    column_step = -1 if orientation in (2, 3, 6, 7) else 1
    return pixels[::row_step, ::column_step]
