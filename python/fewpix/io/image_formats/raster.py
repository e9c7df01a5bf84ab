"""Read and write PNG, JPEG, BMP, GIF and WebP with Pillow; 16-bit colour PNG with imagecodecs."""

import io
import logging
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps, PngImagePlugin, UnidentifiedImageError

from fewpix.core.errors import FewpixError
from fewpix.core.files import PathLike
from fewpix.io.image_formats import UINT16_MAX, Page, apply_orientation

# Pillow opens other formats too, but misreads some: FITS without BZERO or additional planes.
_READ_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "PPM", "WEBP")
_SAVE_OPTIONS: dict[str, dict[str, Any]] = {
    "PNG": {"compress_level": 1},
    "JPEG": {"quality": 95, "subsampling": 0},
    "WEBP": {"lossless": True},
}
# File offsets in a PNG.
_IHDR_START, _IHDR_END = 8, 33

# libpng's warnings about ancillary chunks would otherwise go to standard error.
logging.getLogger("imagecodecs").addHandler(logging.NullHandler())


def open_image(path: PathLike) -> ImageFile.ImageFile:
    """Open `path` with Pillow, or raise FewpixError if its format is unsupported."""
    try:
        return Image.open(path, formats=_READ_FORMATS)
    except UnidentifiedImageError as error:
        raise FewpixError(
            "it has no valid PNG, TIFF, JPEG, BMP, PGM, PPM, WebP, GIF or .npy header; if it is "
            "in another format, such as FITS, convert it to TIFF or .npy"
        ) from error


def count_pages(path: PathLike) -> int:
    """Return the number of frames in the file."""
    with open_image(path) as file:
        return _count_frames(file)


def read_pages(path: PathLike) -> Iterator[Page]:
    """Yield each frame of the file."""
    with open_image(path) as file:
        is_16_bit_png = file.format == "PNG" and any(";16" in str(t.args) for t in file.tile)
        for index in range(_count_frames(file)):
            file.seek(index)
            yield _read_16_bit_png(path, file) if is_16_bit_png else convert_image(file)


def convert_image(file: Image.Image) -> Page:
    """Return the current frame of `file`, oriented by EXIF, with palettes and CMYK as RGB."""
    image = ImageOps.exif_transpose(file)
    if image.mode[0] in "IF":
        return Page(np.asarray(image))
    if image.has_transparency_data:
        return Page.from_samples(np.asarray(image.convert("RGBA")))
    return Page(np.asarray(image if image.mode in ("L", "RGB") else image.convert("RGB")))


def write(file: IO[bytes], pixels: np.ndarray, suffix: str = ".png") -> None:
    """Write uint8 `pixels` in the format of `suffix`, or uint16 `pixels` as PNG."""
    if pixels.dtype == np.uint16:
        from imagecodecs import png_encode

        content = memoryview(png_encode(np.ascontiguousarray(pixels), level=1))
        file.write(content[:_IHDR_END])
        PngImagePlugin.putchunk(file, b"sBIT", bytes([16] * (1 if pixels.ndim == 2 else 3)))
        file.write(content[_IHDR_END:])
        return
    # Given the format's name, Pillow loads only its most common plugins.
    name = "PNG" if suffix == ".png" else Image.registered_extensions()[suffix]
    Image.fromarray(pixels).save(file, name, **_SAVE_OPTIONS.get(name, {}))


def _count_frames(file: Image.Image) -> int:
    # The additional images in a multi-picture JPEG (MPO) are depth maps or previews.
    return 1 if file.format == "MPO" else getattr(file, "n_frames", 1)


def _read_16_bit_png(path: PathLike, file: Image.Image) -> Page:
    """Return the current frame of `file`, with the white level that its sBIT chunk implies."""
    if file.mode.startswith("I"):
        page = convert_image(file)
    else:
        # Pillow keeps only the top 8 bits of colour and of grey with alpha.
        from imagecodecs import apng_decode

        samples = apng_decode(Path(path).read_bytes(), index=file.tell())
        samples = apply_orientation(samples, file.getexif().get(ExifTags.Base.Orientation, 1))
        page = Page.from_samples(samples)
    bit_depth = _read_significant_bits(path)
    if not 0 < bit_depth < 16:
        return replace(page, white_level=UINT16_MAX if bit_depth == 16 else None)
    # The standard scales sBIT data to 16 bits, but some cameras do not. Dark data whose low bits
    # are 0 (or 1, after rounding) can be either.
    is_dark = page.pixels.max() < 2**bit_depth
    if is_dark and (page.pixels % 2 ** (16 - bit_depth) <= 1).all():
        return page
    return replace(page, white_level=2**bit_depth - 1 if is_dark else UINT16_MAX)


def _read_significant_bits(path: PathLike) -> int:
    """Return the largest colour depth in the sBIT chunk of a PNG, or 0 if it has none."""
    with open(path, "rb") as file:
        file.seek(_IHDR_START)
        chunks = PngImagePlugin.ChunkStream(file)
        while (chunk := chunks.read())[0] != b"IDAT":
            name, _, length = chunk
            if name == b"sBIT":
                return max(file.read(3 if length >= 3 else 1))
            file.seek(length + 4, io.SEEK_CUR)
    return 0
