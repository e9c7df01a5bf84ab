"""The spatial light modulator (SLM): the image's position on it, and its drive levels."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fewpix.core.errors import FewpixError
from fewpix.sensing.operator import SLM_LEVELS, Size, validate_size

# The maximum number of pixels of an SLM, and therefore of the image on it.
MAX_FRAME_PIXELS = 2**26
LEVELS = np.arange(SLM_LEVELS + 1)
# The colour channel and bit of each of a packed frame's 24 patterns, in the order of TI's DLPC350.
PLANES = tuple(f"{colour}{bit}" for colour in "GRB" for bit in range(8))


@dataclass(frozen=True)
class Slm:
    """The geometry and the look-up table of a spatial light modulator.

    Attributes:
        size: The SLM's (height, width) in pixels. The default is that of the magnified image.
        magnification: The side length of one image pixel, in SLM pixels.
        corner: The image's (top, left) in SLM pixels. The default centres the image.
        table: 256 drive levels. `table[i]` gives a transmittance of `i / 255`.

    >>> Slm((1080, 1920), magnification=8).resolve_geometry((64, 64)).corner
    (284, 704)
    """

    size: Size | None = None
    magnification: int = 1
    corner: Size | None = None
    table: Sequence[int] = tuple(LEVELS.tolist())

    def __post_init__(self) -> None:
        if not isinstance(self.magnification, int) or self.magnification < 1:
            raise FewpixError(f"the magnification must be an integer from 1: {self.magnification}")
        object.__setattr__(self, "table", tuple(validate_table(self.table).tolist()))

    def resolve_geometry(self, image_size: Size) -> Slm:
        """Return a copy whose `size` and `corner` are set for an image of `image_size`.

        Raises:
            FewpixError: The magnified image does not fit on the SLM.
        """
        height, width = (length * self.magnification for length in image_size)
        size = validate_size(self.size or (height, width), MAX_FRAME_PIXELS)
        top, left = self.corner or (max(size[0] - height, 0) // 2, max(size[1] - width, 0) // 2)
        if not (0 <= top <= size[0] - height and 0 <= left <= size[1] - width):
            raise FewpixError(
                f"the image covers {height}x{width} SLM pixels from row {top} and column {left}, "
                f"which does not fit on an SLM {size[0]} high and {size[1]} wide"
            )
        return replace(self, size=size, corner=(top, left))

    def embed_frame(self, frame: np.ndarray, background: int = 0) -> np.ndarray:
        """Return a uint8 frame of the SLM's size: the magnified `frame` on a `background` level."""
        slm = self.resolve_geometry((frame.shape[0], frame.shape[1]))
        assert slm.size and slm.corner
        magnified = frame.repeat(self.magnification, 0).repeat(self.magnification, 1)
        result, (top, left) = np.full(slm.size + frame.shape[2:], background, np.uint8), slm.corner
        result[top : top + len(magnified), left : left + magnified.shape[1]] = magnified
        return result

    def to_drive_levels(self, frame: np.ndarray) -> np.ndarray:
        """Return the SLM's uint8 drive levels for a (height, width) `frame` of grey levels."""
        return self.embed_frame(np.array(self.table, np.uint8)[frame], self.table[0])

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON object for a manifest."""
        geometry = {"size": self.size, "magnification": self.magnification, "corner": self.corner}
        return {**geometry, "table": self.table}

    @classmethod
    def from_dict(cls, record: Mapping[str, Any]) -> Slm:
        """Return the SLM that `to_dict` serialised."""
        return cls(record["size"], record["magnification"], record["corner"], record["table"])


def pack_bit_planes(frames: Sequence[np.ndarray]) -> np.ndarray:
    """Pack up to 24 binary `frames` into the bit planes of one RGB frame, in `PLANES` order."""
    packed = np.zeros((*frames[0].shape, 3), np.uint8)
    for frame, (colour, bit) in zip(frames, map(tuple, PLANES), strict=False):
        packed[..., "RGB".index(colour)] |= (frame > 0).astype(np.uint8) << int(bit)
    return packed


def validate_table(values: Sequence[float] | np.ndarray) -> np.ndarray:
    """Return `values` as a uint8 look-up table. Raise FewpixError unless they are drive levels."""
    table = np.asarray(values)
    if table.shape != LEVELS.shape:
        raise FewpixError(f"a look-up table has {len(LEVELS)} drive levels, not {table.shape}")
    if len(invalid := np.flatnonzero(~np.isin(table, LEVELS))):
        raise FewpixError(
            f"entry {invalid[0]} of the look-up table is {table[invalid[0]]:g}, not an integer "
            f"drive level from 0 to {SLM_LEVELS}"
        )
    if table[0] == table[-1]:
        raise FewpixError(f"the look-up table maps both black and white to {table[0]:g}")
    return table.astype(np.uint8)


def invert_response(response: np.ndarray) -> np.ndarray:
    """Return the look-up table that linearises `response`, the transmittance by drive level."""
    return np.abs(response - LEVELS[:, None] / SLM_LEVELS).argmin(1).astype(np.uint8)


def compute_gamma_response(gamma: float) -> np.ndarray:
    """Return the transmittance `(level / 255) ** gamma` at each of the 256 drive levels."""
    return (LEVELS / SLM_LEVELS) ** gamma
