"""Decoding whole-image Hadamard measurements with the tile decoder of a Walsh model.

Each whole-image Walsh function is one tile kernel under the signs of a Walsh function of the tile
grid. A kernel that was measured under all signs is therefore known exactly in every tile. One that
was measured under some is an initial estimate, whose consistency gain is that fraction. The host
restores the measurements after each of two passes; on the validation images, a third gains nothing.
"""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np

from fewpix.sensing import masked_input
from fewpix.sensing.basis import BASES, TILE_SIDE
from fewpix.sensing.colour import WHITE_LEVEL
from fewpix.sensing.normalisation import DecoderInput
from fewpix.sensing.walsh import transform_walsh

# The decoder's white relative to the peak of its input, which it sharpens.
_HEADROOM = 1.1


class WalshFrame:
    """The decoding of one band, as a `DecoderFrame`.

    Args:
        y: The measurements, (M,), of patterns of plus and minus 1, in any units.
        indices: Their flat indices in the sequency plane of `size`.
        size: The image's (height, width), which are powers of two.
        noise: The standard deviation of a measurement, over its pattern's norm and times 255.

    Attributes:
        inputs: The plane to decode in the next pass; empty after the last.
        is_metering: Whether the next pass is the first.
        image: The current estimate, float32 in the units of `y`.
    """

    # Every target rounds the decoder's output to grey levels, so that all agree bit for bit.
    dtype: np.dtype = np.dtype(np.uint8)
    clipped = 0
    inputs: list[DecoderInput]

    def __init__(
        self, y: np.ndarray, indices: np.ndarray, size: tuple[int, int], noise: float = 0
    ) -> None:
        self._coefficients, self._mask = np.zeros(size, np.float32), np.zeros(size, bool)
        self._coefficients.flat[indices] = y / math.sqrt(self._mask.size)
        self._mask.flat[indices] = True
        self._noise, self.is_metering = noise, True
        self._fractions = compute_measured_fractions(self._mask)
        # The decoder requires the mean of every tile.
        self._fractions[0] = 1
        self.image = transform_walsh(self._coefficients)
        if not self._mask[0, 0]:
            self.image -= self.image.min()
        self._prepare_pass(self.image)

    def submit_outputs(self, outputs: Iterable[np.ndarray]) -> None:
        """Accept the decoded `inputs`: grey levels, possibly padded."""
        height, width = self._mask.shape
        levels = next(iter(outputs))[:height, :width].astype(np.float32)
        decoded = levels * np.float32(self._white / WHITE_LEVEL)
        residual = transform_walsh((self._coefficients - transform_walsh(decoded)) * self._mask)
        gain = masked_input.compute_consistency_gain(np.array(self._noise / self._white))
        self.image, self.inputs = decoded + np.float32(gain) * residual, []
        if self.is_metering:
            self.is_metering = False
            self._prepare_pass(decoded + residual)

    def _prepare_pass(self, estimate: np.ndarray) -> None:
        """Set `inputs` to the tile coefficients of `estimate`, scaled to the decoder's range."""
        white = max(float(np.abs(estimate).max()) * _HEADROOM, self._noise / masked_input.MAX_NOISE)
        # Three significant digits, so that rounding in the peak does not change the pixels.
        self._white = float(f"{white:.3g}") or 1.0
        y = BASES["walsh"].analyse_image(estimate / np.float32(self._white))
        packed = masked_input.pack_decoder_input(y, self._fractions, self._noise / self._white)
        gains, step_count = (
            packed[..., masked_input.GAIN_CHANNELS],
            2**masked_input.GAIN_FRACTION_BITS,
        )
        gains[...] = np.rint(gains * step_count) / step_count
        self.inputs = [DecoderInput(packed, (len(estimate), estimate.shape[1]))]


def compute_measured_fractions(mask: np.ndarray) -> np.ndarray:
    """Return the fraction of each tile kernel's grid signs, (256,), in the sequency plane `mask`.

    >>> mask = np.zeros((32, 32), bool)
    >>> mask[:2, :3] = True
    >>> compute_measured_fractions(mask)[:3].tolist()
    [1.0, 0.5, 0.0]
    """
    # An axis shorter than a tile is mirrored, which multiplies its sequencies.
    for axis, length in enumerate(mask.shape):
        mask = mask.repeat(max(TILE_SIDE // length, 1), axis)
    return mask.reshape(TILE_SIDE, len(mask) // TILE_SIDE, TILE_SIDE, -1).mean((1, 3)).ravel()
