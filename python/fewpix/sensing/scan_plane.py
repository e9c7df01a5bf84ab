"""Decoding one plane of a scan between rounds, and predicting its remaining error."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fewpix.core.threads import limit_blas_threads
from fewpix.sensing.basis import TILE_SIDE
from fewpix.sensing.brightness import get_peak_lower_bound
from fewpix.sensing.capture import Capture
from fewpix.sensing.colour import WHITE_LEVEL
from fewpix.sensing.masked_input import MAX_NOISE
from fewpix.sensing.policy import ROUNDING_VARIANCE, ErrorPrediction, SamplingPolicy

# Decodes a capture into a uint8 image of the capture's size.
DecodeFunction = Callable[[Capture], np.ndarray]

# A scene whose peak has a lower bound below `_DIM_BOUND` is amplified to about `_AMPLIFIED_BOUND`.
_DIM_BOUND, _AMPLIFIED_BOUND = 0.25, 0.7
_MAX_GAIN = 2.0**40
# The gain is halved while more than this fraction of the amplified pixels saturates.
_MAX_SATURATED_FRACTION = 1e-4


@dataclass(frozen=True, eq=False)
class PlaneEstimate:
    """The decoded image of a plane's whole tile grid, at the brightness that the policy expects.

    Attributes:
        capture: The plane's capture, multiplied by `gain`.
        image: Its uint8 image.
        gain: The factor by which a dim scene was amplified, or a very noisy one attenuated.
        policy: The policy that predicts the error of `image`.
    """

    capture: Capture
    image: np.ndarray
    gain: float
    policy: SamplingPolicy

    @cached_property
    def coefficients(self) -> np.ndarray:
        """The coefficients of `image`, in the units of `capture.y`."""
        assert self.capture.basis
        return self.capture.basis.analyse_image(self.image) / np.float32(WHITE_LEVEL)

    @cached_property
    def error(self) -> ErrorPrediction:
        """The predicted error, in the units of the scene before amplification."""
        capture = self.capture
        assert capture.mask is not None
        with limit_blas_threads():
            inputs = self.coefficients, capture.y, capture.mask, min(capture.noise, MAX_NOISE)
            log_variance, tile_mse = self.policy.predict_error(*inputs)
        if self.gain == 1:
            return ErrorPrediction(log_variance, tile_mse)
        tile_mse = (tile_mse - ROUNDING_VARIANCE) / self.gain**2 + ROUNDING_VARIANCE
        return ErrorPrediction(log_variance - np.float32(2 * math.log(self.gain)), tile_mse)


def estimate_plane(
    plane: Capture, decode: DecodeFunction, policy: SamplingPolicy, neutral: float = 0
) -> PlaneEstimate:
    """Decode the calibrated single-channel capture `plane`, amplified if it is dim.

    `neutral` is the level, from 0 to 1, that amplification keeps: 0, or that of zero chroma.
    """
    size = plane.sensing.tiling.get_full_size((plane.y.shape[0], plane.y.shape[1]))
    assert plane.mask is not None
    offset = np.zeros_like(plane.y)
    offset[..., 0] = plane.mask[..., 0] * neutral * TILE_SIDE
    signal = plane.y - offset
    bound = get_peak_lower_bound(np.abs(signal), plane.sensing) / (1 - neutral)
    gain = _select_gain(bound, plane.noise)
    while True:
        y = (signal * np.float32(gain) + offset).clip(*plane.sensing.limits)
        amplified = replace(plane, y=y, size=size, noise=plane.noise * gain)
        image = decode(amplified)
        saturated = (image == WHITE_LEVEL) | (image == 0) & (neutral > 0)
        if gain <= 1 or saturated.mean() <= _MAX_SATURATED_FRACTION:
            return PlaneEstimate(amplified, image, gain, policy)
        gain = max(gain / 2, 1)


def _select_gain(bound: float, noise: float) -> float:
    """Return the gain for a lower `bound` on the peak and a `noise` level in grey levels."""
    if noise > MAX_NOISE:
        return MAX_NOISE / noise
    if not 0 < bound < _DIM_BOUND:
        return 1
    gain = min(_AMPLIFIED_BOUND / bound, MAX_NOISE / noise if noise else _MAX_GAIN, _MAX_GAIN)
    return max(float(2 ** (math.floor(2 * math.log2(gain)) / 2)), 1)
