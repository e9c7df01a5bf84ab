"""Scale 10-, 12- and 14-bit data in 16-bit containers to the full range of their type."""

from collections.abc import Iterable

import numpy as np

from fewpix.core.errors import FewpixError
from fewpix.io.image_formats import UINT16_MAX, Page


def is_depth_ambiguous(peak: int) -> bool:
    """Return whether uint16 data with maximum `peak` could be a sensor's 14 bits or fewer."""
    return 0 < peak < 2**14


def find_peak(pages: Iterable[Page]) -> tuple[int, int | None]:
    """Return the maximum of the uint16 `pages`, and the white level of the page that holds it.

    The search ends at the first page that needs all 16 bits.
    """
    peak, white_level = 0, None
    for page in pages:
        if page.pixels.dtype == np.uint16 and (maximum := int(page.pixels.max())) > peak:
            peak, white_level = maximum, page.white_level
        if peak >= 2**15:
            break
    return peak, white_level


def select_white_level(declared: int | None, peak: int, bit_depth: int | None) -> int:
    """Return the value that is white in uint16 data, or raise FewpixError if it is ambiguous.

    Args:
        declared: The white level in the file's metadata, if any.
        peak: The maximum of the whole image or video.
        bit_depth: The bit depth that the user specified, if any.
    """
    if declared and peak <= declared < UINT16_MAX:
        return declared
    # Many writers declare 16 bits by default, so `bit_depth` overrides that declaration.
    if bit_depth and peak < 2**bit_depth:
        return 2**bit_depth - 1
    # Data that exceeds its declared depth is aligned to the most significant bit.
    if declared == UINT16_MAX or (declared and not is_depth_ambiguous(peak)):
        return UINT16_MAX
    if bit_depth:
        raise FewpixError(f"its value {peak} does not fit in `bit_depth={bit_depth}`")
    if is_depth_ambiguous(peak):
        depth = next(bits for bits in (8, 10, 12, 14) if peak < 2**bits)
        raise FewpixError(
            f"its 16-bit values reach only {peak} and its bit depth is unknown; give "
            f"`bit_depth={depth}` for {depth}-bit data, or `bit_depth=16` if it is a dark image"
        )
    return UINT16_MAX


def scale_to_full_range(pixels: np.ndarray, white_level: int) -> np.ndarray:
    """Return uint8 or uint16 `pixels` with `white_level` mapped to the maximum of their type."""
    maximum = np.iinfo(pixels.dtype).max
    if white_level == maximum:
        return pixels
    if pixels.max() > white_level:
        raise FewpixError(f"its value {pixels.max()} exceeds its declared maximum {white_level}")
    table = np.rint(np.arange(white_level + 1) * (maximum / white_level)).astype(pixels.dtype)
    return table[pixels]
