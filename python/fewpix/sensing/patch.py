"""One tile's part of the SLM's frames: its grey levels, and the display order of its kernels."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from fewpix.sensing.basis import UNIFORM_ORDER
from fewpix.sensing.masks import find_basis
from fewpix.sensing.operator import SLM_LEVELS, SensingOperator, Size


class Patch(NamedTuple):
    """One tile's part of the frames of its phase. `levels` is uint8 (frames, `rows`, `columns`)."""

    tile: Size
    rows: slice
    columns: slice
    levels: np.ndarray


@lru_cache(maxsize=2)
def compute_kernel_ranks(sensing: SensingOperator) -> np.ndarray:
    """Return (M,): each kernel's position in the order of increasing mean spatial frequency."""
    if find_basis(sensing):
        return np.argsort(UNIFORM_ORDER)
    frequencies = np.hypot(*np.ix_(*map(np.fft.fftfreq, 2 * np.array(sensing.kernels.shape[1:]))))
    # The mirrored kernel has no discontinuity at the tile's edge.
    padding = [(0, length) for length in sensing.kernels.shape[1:]]
    spectra = (np.abs(np.fft.fft2(np.pad(x, padding, "symmetric"))) ** 2 for x in sensing.kernels)
    means = [(x * frequencies).sum() / x.sum() if x.any() else np.inf for x in spectra]
    # Rounding makes the order of equal frequencies independent of the machine.
    return np.argsort(np.argsort(np.round(means, 5), kind="stable"))


def round_with_error_diffusion(levels: np.ndarray) -> np.ndarray:
    """Round `levels`, (M, height, width), and carry each error to the next pixel in raster order.

    A border tile's kernels are rounded again after mapping. Independent errors would leak the
    scene's mean into each measurement, which is significant at an adaptive model's high ratios.
    """
    sums = np.rint(levels.reshape(len(levels), -1).cumsum(1))
    return np.diff(sums, prepend=0).clip(-SLM_LEVELS, SLM_LEVELS).reshape(levels.shape)


def split_by_sign(
    kernels: np.ndarray, round_levels: Callable[[np.ndarray], np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the interleaved negative and positive levels (2M, height, width), and scales (M,)."""
    scales = np.abs(kernels).max((1, 2))
    signed = round_levels(SLM_LEVELS * kernels / np.where(scales, scales, 1)[:, None, None])
    levels = np.stack([-signed, signed], 1).clip(0).astype(np.uint8)
    # All patterns of one operator and size share this array.
    levels.flags.writeable = False
    return levels.reshape(-1, *kernels.shape[1:]), scales
