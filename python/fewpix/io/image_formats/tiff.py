"""Read and write TIFF with tifffile, which supports any sample type and reads in linear time."""

import logging
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import IO, Any

import numpy as np
import tifffile
from PIL import Image
from tifffile import EXTRASAMPLE, PHOTOMETRIC, TiffFile, TiffPage

from fewpix.core.errors import FewpixError
from fewpix.core.files import PathLike, check_array_size
from fewpix.io.image_formats import UINT16_MAX, Page, apply_orientation, check_pixel_count
from fewpix.io.image_formats.raster import convert_image

_ORIENTATION, _MAX_SAMPLE_VALUE = 274, 281
_GREY = PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE

# tifffile logs corruption to standard error and continues; `_list_pages` raises an error instead.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


def open_tiff(path: PathLike) -> TiffFile:
    """Open a TIFF file for reading."""
    # tifffile would extrapolate a ScanImage file's pages, and not follow their offsets.
    return TiffFile(path, is_scanimage=False)


def count_pages(path: PathLike) -> int:
    """Return the number of frames, without previews and masks, and without decoding any."""
    with open_tiff(path) as file:
        return sum(count * page.imagedepth for page, count in _list_pages(file))


def read_pages(path: PathLike) -> Iterator[Page]:
    """Yield each frame that is not a preview or a mask."""
    with open_tiff(path) as file:
        # OME states one depth for each image, and a regex matches it without parsing the XML.
        depths = re.findall(r"""SignificantBits=["'](\d\d?)["']""", file.ome_metadata or "")
        ome_depth = max(map(int, depths), default=0)
        for page, count in _list_pages(file):
            check_pixel_count(page.imagelength, page.imagewidth)
            check_array_size(page.nbytes, "a page")
            if not _is_decodable(page):
                with Image.open(path, formats=["TIFF"]) as image:
                    image.seek(page.index)
                    yield convert_image(image)
                continue
            white_level = _get_white_level(page, ome_depth)
            for index in range(count):
                for samples in _read_samples(page, index):
                    yield _convert_samples(samples, page, white_level)


def write(file: IO[bytes], pixels: np.ndarray) -> None:
    """Write `pixels` as one uncompressed page."""
    tifffile.imwrite(file, pixels, metadata=None, **get_write_options(pixels))


def get_write_options(pixels: np.ndarray) -> dict[str, Any]:
    """Return tifffile's arguments for a page of `pixels`, which declare the depth of uint16."""
    tags = []
    if pixels.dtype == np.uint16:
        maxima = (UINT16_MAX,) * (1 if pixels.ndim == 2 else 3)
        tags.append((_MAX_SAMPLE_VALUE, "H", len(maxima), maxima, False))
    return {"photometric": "minisblack" if pixels.ndim == 2 else "rgb", "extratags": tags}


def _list_pages(file: TiffFile) -> Iterator[tuple[TiffPage, int]]:
    """Yield each page that is not a preview or a mask, and the number of frames it describes."""
    page_count, handle = len(file.pages), file.filehandle
    handle.seek(file.pages.next_page_offset or 0)
    if not page_count or handle.read(file.tiff.offsetsize) != bytes(file.tiff.offsetsize):
        raise FewpixError(f"it is truncated or damaged after {page_count} pages")
    frame_count = 0
    for page in (entry.aspage() for entry in file.pages):
        # A single page with no SubIFDs is the image, however it is flagged.
        if (page.is_reduced or page.is_mask) and (page_count > 1 or page.subifds):
            continue
        count = 1
        # In a truncated series (ImageJ past 4 GiB, MetaMorph), the frames follow the first page.
        if page_count == 1 or '"truncated": true' in page.description:
            for series in file.series:
                if series.is_truncated and series.keyframe.offset == page.offset:
                    count = series.size // page.size
        frame_count += count
        yield page, count
    if not frame_count:
        raise FewpixError("all its pages are marked as previews")
    # Bio-Formats counts each sample of an RGB page as an image.
    expected = (file.imagej_metadata or {}).get("images", 0)
    if frame_count < expected != frame_count * page.samplesperpixel:
        raise FewpixError(
            f"it is truncated: it has {frame_count} of the {expected} frames in its ImageJ header"
        )


def _is_decodable(page: TiffPage) -> bool:
    """Return whether tifffile decodes `page` to grey, palette indices or RGB; not CMYK or Lab."""
    if page.photometric == PHOTOMETRIC.YCBCR:
        return page.compression == tifffile.COMPRESSION.JPEG
    return page.photometric in (*_GREY, PHOTOMETRIC.RGB, PHOTOMETRIC.PALETTE)


def _get_white_level(page: TiffPage, ome_depth: int) -> int | None:
    """Return the white level of unsigned samples, from the first field that declares one."""
    if page.dtype not in (np.uint8, np.uint16) or not isinstance(page.bitspersample, int):
        return None
    if page.bitspersample != 16:
        return 2**page.bitspersample - 1
    if 0 < ome_depth <= 16:
        return 2**ome_depth - 1
    # MaxSampleValue can also be the maximum pixel value, which does not imply a depth.
    maximum = int(np.max(page.tags.valueof(_MAX_SAMPLE_VALUE, 0)))
    return maximum if maximum in (2**depth - 1 for depth in range(8, 17)) else None


def _read_samples(page: TiffPage, index: int) -> np.ndarray:
    """Return frame `index` of those that `page` describes, as (depth, height, width, samples)."""
    handle = page.parent.filehandle
    # Decompressors can return part of a strip without an error.
    ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))
    if page.compression != tifffile.COMPRESSION.NONE and max(ends) > handle.size:
        raise FewpixError(f"it is truncated in page {page.index + 1}")
    if index:
        assert page.dtype is not None
        handle.seek(page.dataoffsets[0] + index * page.nbytes)
        samples = handle.read_array(page.parent.byteorder + page.dtype.char, page.size)
    else:
        samples = page.asarray()
    planes, *size, interleaved = page.shaped
    samples = np.moveaxis(samples.reshape(page.shaped), 0, -1)
    return samples.reshape(*size, planes * interleaved)


def _convert_samples(samples: np.ndarray, page: TiffPage, white_level: int | None) -> Page:
    """Return the oriented grey or RGB page of `samples` (height, width, samples)."""
    samples = apply_orientation(samples, page.tags.valueof(_ORIENTATION, 1))
    if samples.dtype == bool:
        samples = samples * np.uint8(1 if page.photometric == PHOTOMETRIC.PALETTE else 255)
    maximum = white_level or (np.iinfo(samples.dtype).max if samples.dtype.kind == "u" else 1)
    extra_sample = page.extrasamples[0] if len(page.extrasamples) else EXTRASAMPLE.UNSPECIFIED
    channel_count = 1 if page.photometric in (*_GREY, PHOTOMETRIC.PALETTE) else 3
    has_alpha = extra_sample != EXTRASAMPLE.UNSPECIFIED
    result = Page.from_samples(samples[..., : channel_count + has_alpha], white_level)
    if channel_count == 1 < samples.shape[2] and not has_alpha:
        # Some writers label RGB samples as grey.
        result = Page(samples, white_level)

    if extra_sample == EXTRASAMPLE.ASSOCALPHA:
        straight = result.pixels.T * (maximum / np.maximum(samples[..., channel_count].T, 1e-9))
        if samples.dtype.kind == "u":
            straight = np.rint(straight.clip(0, maximum))
        return replace(result, pixels=straight.T.astype(samples.dtype))
    if page.photometric == PHOTOMETRIC.PALETTE:
        assert page.colormap is not None
        # Some writers store an 8-bit colour map without scaling it to 16 bits.
        colours = page.colormap.T >> (8 if page.colormap.max() > 255 else 0)
        return Page(colours.astype(np.uint8)[result.pixels], None, result.alpha)
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        if samples.dtype.kind != "u" or result.pixels.max() > maximum:
            raise FewpixError("its zero is white and its black is undefined; save it as MinIsBlack")
        return replace(result, pixels=maximum - result.pixels)
    return result
