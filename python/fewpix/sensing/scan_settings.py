"""The settings of a scan: its stopping rule, its number of rounds and its region of interest."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real

import numpy as np

from fewpix.core.errors import FewpixError
from fewpix.sensing.multiplexing import get_group_limit
from fewpix.sensing.operator import Size

DEFAULT_RATIO = 0.1
DEFAULT_ROUNDS = 20
# A multiplexed scan has fewer rounds, as a small round has small groups.
_MULTIPLEXED_ROUNDS = 10


@dataclass(frozen=True, eq=False)
class ScanSettings:
    """The validated options that determine which measurements a scan requests.

    Attributes:
        ratio: The maximum sampling ratio, above 0 and up to 1. By default it is 0.1 or, with
            `target_psnr`, 1.
        uniform: Whether every tile gets the same kernels, in one round without feedback.
        rounds: The maximum number of rounds; by default 20, or 10 with `multiplex`.
        target_psnr: The estimated PSNR, in dB, at which the scan stops.
        roi: The region of interest: a box (top, left, height, width) in pixels, or an array
            (height, width) with the non-negative weight of each pixel's squared error.
        multiplex: As for `Patterns`. The rounds are selected so that they form large groups.
    """

    ratio: float | None = None
    uniform: bool = False
    rounds: int | None = None
    target_psnr: float | None = None
    roi: Sequence[int] | np.ndarray | None = None
    multiplex: bool | int | None = None

    def __post_init__(self) -> None:
        get_group_limit(self.multiplex)
        ratio, rounds, target = self.ratio, self.rounds, self.target_psnr
        if ratio is not None and not (isinstance(ratio, Real) and 0 < ratio <= 1):
            raise FewpixError(
                f"`ratio=` is measurements over pixels, above 0 and up to 1, not {ratio!r}"
            )
        if rounds is not None and not (isinstance(rounds, Integral) and rounds >= 1):
            raise FewpixError(f"`rounds=` must be an integer from 1, not {rounds!r}")
        if target is not None and not (isinstance(target, Real) and 0 < target < math.inf):
            raise FewpixError(f"`target_psnr=` must be a number of dB above 0, not {target!r}")
        conflicts = {
            "target_psnr": target,
            "roi": self.roi,
            "rounds": None if rounds == 1 else rounds,
        }
        for name, value in conflicts.items():
            if self.uniform and value is not None:
                raise FewpixError(
                    f"`uniform=True` measures the same kernels of every tile in one round, and "
                    f"excludes `{name}=`"
                )
        if target is not None and rounds == 1:
            raise FewpixError("`target_psnr=` needs feedback, and so at least `rounds=2`")

    @property
    def max_ratio(self) -> float:
        """`ratio`, or its default."""
        return float(self.ratio or (DEFAULT_RATIO if self.target_psnr is None else 1))

    @property
    def max_rounds(self) -> int:
        """`rounds`, or its default."""
        default = _MULTIPLEXED_ROUNDS if self.group_limit > 1 else DEFAULT_ROUNDS
        return 1 if self.uniform else int(self.rounds or default)

    @property
    def group_limit(self) -> int:
        """The maximum number of tiles in one frame, which is 1 without `multiplex`."""
        return get_group_limit(self.multiplex)

    def build_pixel_weights(self, size: Size) -> np.ndarray:
        """Return `roi` as float32 weights of shape `size`, whose maximum is 1.

        Raises:
            FewpixError: `roi` is neither a box within the image nor valid weights of its size.
        """
        if self.roi is None:
            return np.broadcast_to(np.float32(1), size)
        roi = np.asarray(self.roi)
        if roi.shape == (4,) and roi.dtype.kind in "iu":
            top, left, height, width = roi.tolist()
            if not (0 <= top < top + height <= size[0] and 0 <= left < left + width <= size[1]):
                raise FewpixError(
                    f"the box of `roi=` (top {top}, left {left}, height {height}, width {width}) "
                    f"must be non-empty and within the {size[0]}x{size[1]} image"
                )
            weights = np.zeros(size, np.float32)
            weights[top : top + height, left : left + width] = 1
            return weights
        if roi.shape != tuple(size) or roi.dtype.kind not in "fiub":
            raise FewpixError(
                "`roi=` must be four integers (top, left, height, width) or weights of the "
                f"image's shape {tuple(size)}, not {roi.dtype} of shape {roi.shape}"
            )
        if not (np.isfinite(roi).all() and roi.min() >= 0 and roi.any()):
            raise FewpixError("the weights of `roi=` must be finite, non-negative and not all 0")
        return (roi / roi.max()).astype(np.float32)
