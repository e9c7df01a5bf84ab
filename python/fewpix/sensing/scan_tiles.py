"""The planes of a capture as one list of tiles, over which a scan ranks its coefficients."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fewpix.sensing import colour
from fewpix.sensing.basis import KERNEL_COUNT, TILE_SIDE
from fewpix.sensing.capture import Capture, validate_chroma_block
from fewpix.sensing.operator import SensingOperator, Size, validate_size
from fewpix.sensing.scan_selection import (
    sum_tile_weights,
)
from fewpix.sensing.scan_settings import ScanSettings

# The mean squared error of red, green and blue that a unit error of Y, Cb or Cr causes.
_LUMA_CHROMA_WEIGHTS = 1.0, 1.086, 0.825


def join_planes(arrays: Sequence[Any]) -> np.ndarray:
    """Concatenate the `arrays` (..., 256) that are not None into a new array (tiles, 256)."""
    return np.concatenate([x.reshape(-1, KERNEL_COUNT) for x in arrays if x is not None])


def join_measurements(capture: Capture) -> tuple[np.ndarray, np.ndarray]:
    """Return copies, (tiles, 256), of the measurements and the mask of all planes."""
    masks = capture.mask, capture.chroma_mask
    return join_planes([capture.y, capture.chroma]), join_planes(masks)


def list_plane_scales(capture: Capture) -> list[tuple[int, float]]:
    """Return each plane's tile side in image pixels, and its weight in the image's MSE."""
    if capture.chroma_block:
        sides = TILE_SIDE, *[TILE_SIDE * capture.chroma_block] * 2
        return list(zip(sides, _LUMA_CHROMA_WEIGHTS, strict=True))
    return [(TILE_SIDE, 1.0)] if capture.y.ndim == 3 else [(TILE_SIDE, 1 / 3)] * 3


def compute_tile_weights(capture: Capture, settings: ScanSettings) -> np.ndarray:
    """Return the weight of each tile's mean squared error in that of the region of interest."""
    pixels = settings.build_pixel_weights(capture.size)
    sums = [sum_tile_weights(pixels, side) * weight for side, weight in list_plane_scales(capture)]
    return np.concatenate([x.ravel() for x in sums]) / pixels.sum(dtype=np.float64)


def create_empty_capture(
    sensing: SensingOperator, size: Size, is_colour: bool, chroma: int | None
) -> Capture:
    """Return a capture with no measurements: grey, RGB, or with `chroma` luma and chroma."""
    size = validate_size(size)
    mask: np.ndarray = np.zeros((*sensing.tiling.count_tiles(size), KERNEL_COUNT), bool)
    if chroma is None:
        mask = np.stack([mask] * 3) if is_colour else mask
        return Capture(mask.astype(np.float32), size, sensing, mask=mask)
    tiles = sensing.tiling.count_tiles(colour.get_chroma_size(size, validate_chroma_block(chroma)))
    chroma_mask = np.zeros((2, *tiles, KERNEL_COUNT), bool)
    y, chroma_y = mask.astype(np.float32), chroma_mask.astype(np.float32)
    return Capture(y, size, sensing, "", chroma_y, chroma, mask=mask, chroma_mask=chroma_mask)
