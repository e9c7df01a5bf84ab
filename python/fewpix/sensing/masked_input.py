"""The input tensor of a masked decoder, which carries the mask and the noise level in band.

One graph therefore decodes any subset of a basis at any noise level, and no table is reloaded.
"""

from __future__ import annotations

import numpy as np

from fewpix.sensing.basis import KERNEL_COUNT

# The channels of each tile: the measurements, their consistency gains, and the noise level.
MEASUREMENT_CHANNELS = slice(0, KERNEL_COUNT)
GAIN_CHANNELS = slice(KERNEL_COUNT, 2 * KERNEL_COUNT)
NOISE_CHANNEL = 2 * KERNEL_COUNT
CHANNEL_COUNT = NOISE_CHANNEL + 1
# The side of the pixel block at one position of the decoder's feature maps.
CELL_SIDE = 4
# A consistency gain is a multiple of 2**-GAIN_FRACTION_BITS, from 0 to 1.
GAIN_FRACTION_BITS = 4
# The largest noise level in training, in grey levels. A noisier scene is attenuated to it.
MAX_NOISE = 48.0
# The noise level in grey levels at which the gain is halfway between 1 and `_MIN_GAIN`.
_NOISE_KNEE, _MIN_GAIN = 8.0, 0.125


def compute_consistency_gain(noise: np.ndarray) -> np.ndarray:
    """Return the fraction of a correction that is removed from each measured coefficient.

    It is 1 at a `noise` of 0 grey levels, where the image reproduces its measurements.
    """
    gain = _MIN_GAIN + (1 - _MIN_GAIN) / (1 + (noise / _NOISE_KNEE) ** 2)
    return np.rint(gain * 2**GAIN_FRACTION_BITS) / 2**GAIN_FRACTION_BITS


def pack_decoder_input(y: np.ndarray, mask: np.ndarray, noise: float | np.ndarray) -> np.ndarray:
    """Return the float32 input, (tile rows, tile columns, `CHANNEL_COUNT`), of a masked decoder.

    Args:
        y: The coefficients, (tile rows, tile columns, 256), for a scene in which 1 is white. Where
            `mask` is false they are an initial estimate, usually 0, that the decoder may change.
        mask: Whether each coefficient was measured, or the fraction of it that was.
        noise: The standard deviation of a measurement in grey levels, for all tiles or for each.
    """
    noise = np.minimum(np.broadcast_to(noise, y.shape[:2]), MAX_NOISE).astype(np.float32)
    packed = np.empty((*y.shape[:2], CHANNEL_COUNT), np.float32)
    # A decoder's output is the grey level divided by 256, and its input has the same scale.
    packed[..., MEASUREMENT_CHANNELS] = y * np.float32(255 / 256)
    packed[..., GAIN_CHANNELS] = mask * compute_consistency_gain(noise)[..., None]
    packed[..., NOISE_CHANNEL] = noise / 256
    return packed


def unpack_decoder_input(packed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the `y` and the `mask` that `pack_decoder_input` was given."""
    return packed[..., MEASUREMENT_CHANNELS] * np.float32(256 / 255), packed[..., GAIN_CHANNELS] > 0
