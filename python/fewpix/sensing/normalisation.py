"""Scaling a capture into a decoder's range, and the decoded planes back into one image.

A decoder expects a scene that peaks near white, and in fixed point has 256 output levels. Any other
scene is decoded twice: at a gain that cannot saturate, to measure its peak, and then at the gain
that makes this peak white. Every target, baseline and driver decodes through this module.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import DTypeLike

from fewpix.core.errors import FewpixError
from fewpix.sensing import colour
from fewpix.sensing.brightness import estimate_brightness, get_peak_lower_bound
from fewpix.sensing.capture import Capture
from fewpix.sensing.completion import complete_measurements
from fewpix.sensing.masked_input import MAX_NOISE, pack_decoder_input
from fewpix.sensing.operator import Size

_UINT8, _UINT16, _FLOAT32 = map(np.dtype, ("uint8", "uint16", "float32"))
# For each image type, the peak below which a scene is amplified. 1 is white.
_DIM_THRESHOLDS = {_UINT8: 0.25, _UINT16: 0.7, _FLOAT32: 0.7}
# A scene is brighter than white if its lower bound, or its peak with ringing, exceeds these.
_MAX_LOWER_BOUND, _MAX_PEAK = 1.01, 1.2
# The scene's peak as a fraction of the decoded one, which overshoots on the validation images.
_OVERSHOOT_CORRECTION = 0.98
# Estimated gains are rounded to this many steps per octave, for reproducibility across machines.
_GAIN_STEPS = 4
# A scene below this peak is treated as black, since its gain must fit in float32.
_MIN_PEAK = 1e-30
# The maximum contribution of one unit of chroma to a colour channel.
_CHROMA_WEIGHT = 1.772


class DecoderInput(NamedTuple):
    """Measurements (tile rows, tile columns, M), scaled by `gain` and clipped to their limits.

    For a masked capture, `y` is the result of `pack_decoder_input`.
    """

    y: np.ndarray
    size: Size
    gain: float = 1.0


class DecoderFrame(Protocol):
    """An image that a target decodes in passes, as `NormalisedCapture` describes."""

    inputs: list[DecoderInput]
    image: np.ndarray
    dtype: np.dtype
    clipped: int
    is_metering: bool

    def submit_outputs(self, outputs: Iterable[np.ndarray]) -> None:
        """Accept the decoded `inputs`, and replace them with those of the next pass."""


def decode_passes(frame: DecoderFrame, decode_input: Callable[[DecoderInput], np.ndarray]) -> None:
    """Complete `frame` with `decode_input`, which returns the grey levels of one plane."""
    while frame.inputs:
        frame.submit_outputs(map(decode_input, frame.inputs))


class NormalisedCapture:
    """The decoding of one calibrated capture into an image of type `dtype`.

    While `inputs` is not empty, decode its items and pass the results to `submit_outputs`.

    Attributes:
        inputs: The planes to decode in the next pass.
        is_metering: Whether the next pass measures the scene's peak.
        image: The result, which is set once `inputs` is empty.
        clipped: The number of measurements outside their limits.

    Raises:
        FewpixError: A measurement is far outside its limits, and `dtype` is not float32, which
            accepts any positive scale.
    """

    image: np.ndarray

    def __init__(self, capture: Capture, dtype: np.dtype) -> None:
        self.capture, self.dtype, self._planes = capture, dtype, capture.planes
        self._completed = [_complete_plane(plane) for plane in self._planes]
        self._lower_bound = get_peak_lower_bound(capture.y, capture.sensing)
        self._metered_image: np.ndarray | None = None
        # The decoder is equivariant to scale, so attenuation keeps the noise in its trained range.
        self._max_gain = MAX_NOISE / capture.noise if capture.noise else math.inf
        metering_gain = self._select_metering_gain()
        if self._max_gain < (metering_gain or 1):
            metering_gain = self._max_gain
        self.is_metering, gain = metering_gain is not None, metering_gain or 1.0
        self.inputs: list[DecoderInput] = []
        self.clipped = 0
        for measured, plane in zip(self._planes, self._completed, strict=True):
            y, clipped_count = measured.clip_to_limits(min(gain, 1))
            self.clipped += clipped_count
            if gain == 1:
                y = y if plane is measured else plane.y.clip(*plane.sensing.limits)
                self.inputs.append(_build_input(plane, y, gain))
        if gain != 1:
            self.inputs = self._scale_planes(gain)

    def submit_outputs(self, outputs: Iterable[np.ndarray]) -> None:
        """Accept the decoded `inputs`: uint8 or float32 grey levels, possibly padded."""
        pairs = zip(self.inputs, outputs, strict=False)
        planes = [output[: plane.size[0], : plane.size[1]] for plane, output in pairs]
        gain, block, self.inputs = self.inputs[0].gain, self.capture.chroma_block, []
        if not self.is_metering and self._metered_image is None:
            self.image = np.ascontiguousarray(colour.join_planes(planes, block, self.dtype))
            return
        image = colour.join_planes(planes, block, _FLOAT32)
        saturated = image >= 1
        image /= np.float32(gain)
        if self._metered_image is not None:
            np.maximum(image, self._metered_image, out=image, where=saturated)
        elif (final_gain := self._select_final_gain(float(image.max()))) != gain:
            self._metered_image, self.inputs = image, self._scale_planes(final_gain)
        self.is_metering = False
        if not self.inputs:
            self.image = colour.convert_levels(image, self.dtype, white_level=1)

    def _select_metering_gain(self) -> float | None:
        """Return a gain that cannot saturate, or None if one pass at a gain of 1 suffices."""
        threshold, is_clipped = _DIM_THRESHOLDS[self.dtype], self.dtype != _FLOAT32
        if is_clipped and self._lower_bound >= threshold:
            return None
        if not all(np.isfinite(plane.y).all() for plane in self._planes):
            return None
        sensing, arrays = self.capture.sensing, [plane.y for plane in self._completed]
        intensities = arrays[:1] if self.capture.chroma_block else arrays
        ceilings = (estimate_brightness(y, sensing).ceiling for y in intensities)
        ceiling = max(*ceilings, self._lower_bound)
        if self.capture.chroma_block:
            chroma = estimate_brightness(np.stack(arrays[1:]) - self._measure_neutral(), sensing)
            ceiling += _CHROMA_WEIGHT * max(-chroma.minimum, chroma.peak)
        if ceiling < _MIN_PEAK or (self.dtype == _UINT8 and ceiling >= threshold):
            return None
        gain = float(2 ** (math.floor(-math.log2(ceiling) * _GAIN_STEPS) / _GAIN_STEPS))
        return max(gain, 1.0) if is_clipped else gain

    def _select_final_gain(self, decoded_peak: float) -> float:
        """Return the gain that makes the scene's peak white, or 1 if it is well exposed."""
        peak = max(decoded_peak * _OVERSHOOT_CORRECTION, self._lower_bound)
        is_dim = _MIN_PEAK < peak < _DIM_THRESHOLDS[self.dtype]
        is_bright = self._lower_bound > _MAX_LOWER_BOUND or peak > _MAX_PEAK
        # Three significant digits, so that rounding in the lower bound does not change the pixels.
        is_rescaled = is_dim or (is_bright and self.dtype == _FLOAT32)
        return min(float(f"{1 / peak:.3g}") if is_rescaled else 1.0, self._max_gain)

    def _scale_planes(self, gain: float) -> list[DecoderInput]:
        """Scale the scene by `gain`. Chroma is scaled about its neutral level."""
        inputs = []
        for index, plane in enumerate(self._completed):
            y = plane.y * np.float32(gain)
            if index and self.capture.chroma_block:
                y += self._measure_neutral() * np.float32(1 - gain)
            inputs.append(_build_input(plane, y.clip(*plane.sensing.limits), gain))
        return inputs

    def _measure_neutral(self) -> np.ndarray:
        """Return the measurements of a chroma plane at the neutral level."""
        neutral = np.float32(colour.NEUTRAL_LEVEL / colour.WHITE_LEVEL)
        return self.capture.sensing.forward(np.full(self._planes[-1].size, neutral))


def _complete_plane(plane: Capture) -> Capture:
    """Return `plane`, with an estimate of each missing DC coefficient marked as measured."""
    if plane.mask is None or plane.basis is None or plane.mask[..., 0].all():
        return plane
    mask = plane.mask.copy()
    mask[..., 0] = True
    return replace(plane, y=complete_measurements(plane.y, plane.mask, plane.basis), mask=mask)


def _build_input(plane: Capture, y: np.ndarray, gain: float) -> DecoderInput:
    """Return the input for `y`, which is `plane.y` scaled by `gain`."""
    if plane.mask is not None:
        y = pack_decoder_input(y, plane.mask, plane.noise * gain)
    return DecoderInput(y, plane.size, gain)


def validate_dtype(dtype: DTypeLike) -> np.dtype:
    """Return `dtype` as a NumPy type. Raise FewpixError unless an image can have that type."""
    with suppress(TypeError):
        if np.dtype(dtype) in _DIM_THRESHOLDS:
            return np.dtype(dtype)
    raise FewpixError(f"dtype must be uint8, uint16 or float32, not {dtype!r}")
