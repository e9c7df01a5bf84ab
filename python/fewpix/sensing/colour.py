"""Splitting an image into single-channel planes for sensing, and joining the decoded planes.

The planes of a colour image are red, green and blue, or JPEG's full-range luma and chroma. Chroma
is subsampled: each of its pixels is the mean of `block` by `block` image pixels.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from fewpix.sensing.operator import Size

_RED, _GREEN, _BLUE = 0.299, 0.587, 0.114
_TO_CHROMA = np.array([[-_RED, -_GREEN, 1 - _BLUE], [1 - _RED, -_GREEN, -_BLUE]])
_TO_CHROMA /= 2 * _TO_CHROMA.max(1, keepdims=True)
_FROM_CHROMA = np.linalg.inv([[_RED, _GREEN, _BLUE], *_TO_CHROMA])[:, 1:].astype(np.float32)
# The grey levels of zero chroma and of white.
NEUTRAL_LEVEL, WHITE_LEVEL = 128, 255
_LANCZOS_LOBES = 3
# Chroma is converted in horizontal strips of this many pixels, which bounds the working memory.
_STRIP_PIXELS = 2**21


def convert_to_unit_range(pixels: np.ndarray) -> np.ndarray:
    """Return `pixels` as float32 from 0 to 1.

    uint8 and uint16 are divided by their maximum value. Any other type is clipped.
    """
    values = pixels.astype(np.float32)
    if pixels.dtype.kind == "u" and pixels.itemsize <= 2:
        values /= np.float32(np.iinfo(pixels.dtype).max)
        return values
    return values.clip(0, 1, out=values)


def get_chroma_size(size: Size, block: int) -> Size:
    """Return the (height, width) of the chroma of an image of `size`, subsampled by `block`."""
    return -(-size[0] // block), -(-size[1] // block)


def compute_luma(image: np.ndarray) -> np.ndarray:
    """Return the float32 luma, from 0 to 1, of a (height, width, 3) `image`."""
    luma = np.zeros(image.shape[:2], np.float32)
    for channel, weight in zip(np.moveaxis(image, 2, 0), (_RED, _GREEN, _BLUE), strict=True):
        values = convert_to_unit_range(channel)
        values *= np.float32(weight)
        luma += values
    return luma


def split_planes(image: np.ndarray, block: int | None = None) -> Iterator[np.ndarray]:
    """Yield the planes of `image`, from 0 to 1: its channels, or with `block` its luma and chroma.

    They are computed lazily, since all the planes of a large image may not fit in memory.
    """
    channels = np.moveaxis(np.atleast_3d(image), 2, 0)
    if image.ndim == 2 or block is None:
        yield from map(convert_to_unit_range, channels)
        return
    yield compute_luma(image)
    planes = np.empty((2, *get_chroma_size(image.shape[:2], block)), np.float32)
    for chroma_rows, rows in _iterate_strips(image.shape[:2], block):
        means = [_downsample_plane(convert_to_unit_range(x[rows]), block) for x in channels]
        for plane, weights in zip(planes, _TO_CHROMA.astype(np.float32), strict=True):
            chroma = weights[0] * means[0] + weights[1] * means[1] + weights[2] * means[2]
            plane[chroma_rows] = np.clip(chroma + np.float32(NEUTRAL_LEVEL / WHITE_LEVEL), 0, 1)
    yield from planes


def convert_levels(
    levels: np.ndarray, dtype: np.dtype, white_level: int = WHITE_LEVEL
) -> np.ndarray:
    """Convert uint8 or float grey levels to `dtype`. float32 has white at 1, and is not clipped."""
    if dtype.kind == "f":
        return np.divide(levels, white_level, dtype=np.float32)
    if levels.dtype == dtype:
        return levels
    white = np.iinfo(dtype).max
    scaled = levels * np.float32(white / white_level)
    return np.rint(scaled, out=scaled).clip(0, white, out=scaled).astype(dtype)


def join_planes(planes: Sequence[np.ndarray], block: int | None, dtype: np.dtype) -> np.ndarray:
    """Invert `split_planes`: return an image of `dtype` from uint8 or float32 grey levels."""
    if len(planes) == 1:
        return convert_levels(planes[0], dtype)
    if block is None:
        return np.stack([convert_levels(plane, dtype) for plane in planes], -1)
    luma, (height, width) = planes[0], planes[0].shape
    image = np.empty((height, width, 3), dtype)
    for chroma_rows, rows in _iterate_strips((height, width), block):
        margin = min(chroma_rows.start, _LANCZOS_LOBES)
        support = slice(chroma_rows.start - margin, chroma_rows.stop + _LANCZOS_LOBES)
        blue, red = (plane[support] for plane in planes[1:])
        for channel, weights in enumerate(_FROM_CHROMA):
            difference = weights[0] * blue + weights[1] * red - NEUTRAL_LEVEL * weights.sum()
            levels = _upsample_rows(_upsample_rows(difference.T, block)[:width].T, block)
            levels = levels[margin * block :][: len(luma[rows])]
            levels += luma[rows]
            image[rows, :, channel] = convert_levels(levels, dtype)
    return image


def _iterate_strips(size: Size, block: int) -> Iterator[tuple[slice, slice]]:
    """Yield the chroma rows and the image rows of each strip of an image of `size`."""
    row_count = max(_STRIP_PIXELS // (size[1] * block), 1)
    for start in range(0, get_chroma_size(size, block)[0], row_count):
        yield slice(start, start + row_count), slice(start * block, (start + row_count) * block)


def _downsample_plane(plane: np.ndarray, block: int) -> np.ndarray:
    """Return the mean of each `block` by `block` pixels, or of a partial block at an edge."""
    for _ in "rows", "columns":
        total = plane[::block].copy()
        for start in range(1, block):
            total[: len(plane[start::block])] += plane[start::block]
        counts = np.minimum(len(plane) - block * np.arange(len(total)), block)
        plane = (total / counts[:, None].astype(np.float32)).T
    return plane


def _upsample_rows(plane: np.ndarray, block: int) -> np.ndarray:
    """Upsample axis 0 by `block` with a Lanczos filter. The board driver has no imaging library."""
    lobes = _LANCZOS_LOBES
    distance = np.arange(-lobes, lobes + 1) - ((np.arange(block) + 0.5) / block - 0.5)[:, None]
    weights = np.sinc(distance) * np.sinc(distance / lobes) * (np.abs(distance) < lobes)
    weights = (weights / weights.sum(1, keepdims=True)).astype(np.float32)
    padded = np.ascontiguousarray(np.pad(plane, ((lobes, lobes), (0, 0)), "symmetric"))
    windows = np.lib.stride_tricks.sliding_window_view(padded, 2 * lobes + 1, 0)
    return (weights @ windows.swapaxes(1, 2)).reshape(-1, plane.shape[1])
