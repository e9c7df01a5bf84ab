"""The temporal filter of adaptive video: a Kalman filter per coefficient, around the still decoder.

For each frame it predicts the coefficients from the previous frame, and decodes the measurements
together with the reliable predictions. Each coefficient is then a mean of its prediction and of its
measurement or the decoder's estimate, weighted by their variances. The result depends only on the
previous state and on the frame's capture, so a stored clip decodes as its scan did.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike

from fewpix.core.errors import FewpixError
from fewpix.core.threads import limit_blas_threads
from fewpix.sensing import colour
from fewpix.sensing.basis import TILE_SIDE, Basis
from fewpix.sensing.capture import Capture
from fewpix.sensing.colour import WHITE_LEVEL
from fewpix.sensing.normalisation import validate_dtype
from fewpix.sensing.policy import ROUNDING_VARIANCE, ErrorPrediction, SamplingPolicy
from fewpix.sensing.scan_plane import DecodeFunction, estimate_plane
from fewpix.sensing.separable import SeparableTransform
from fewpix.sensing.video_change import compute_local_power, estimate_change
from fewpix.sensing.video_motion import Observations, estimate_motion
from fewpix.sensing.video_warp import ReferenceFrame, compute_outside_fraction, warp_variance

# A prediction is decoded as a measurement if its variance is below this fraction of its power.
_RELIABLE_FRACTION = 0.15
# The decoder's variance includes this fraction of the excess of its squared difference from the
# prediction over the prediction's variance.
_DISAGREEMENT_WEIGHT = 0.6
# The variances are conservative: a frame's actual MSE is about this fraction of their mean.
_ERROR_CALIBRATION = 0.65
# Selection favours overestimated variances, so those of the innovations are scaled by this.
_SELECTION_BIAS = 0.3
# The benefit of a measurement grows with this power of its lifetime, up to that many frames.
_LIFETIME_EXPONENT, _MAX_LIFETIME = 0.25, 10
# The RMS error of an innovation that interpolation and rounding cause, relative to the peak.
_MODEL_ERROR = 0.0015
# A darker scene is treated as having this peak, which keeps every variance within float32.
_MIN_PEAK, _MIN_VARIANCE = 1e-6, 1e-24


@dataclass(frozen=True, eq=False)
class PlaneState:
    """The estimate of one plane of one frame, for a scene in which 1 is white.

    Attributes:
        basis: The basis of `coefficients`.
        coefficients: float32 (tile rows, tile columns, 256).
        variance: The variance of their errors.
        error_scale: For each tile, the factor that converts its mean `variance` to a pixel's MSE.
        motion: The motion vectors from the previous frame, (tile rows, tile columns, 2).
        change: The variance of the change from the previous frame that `motion` does not predict.
        posterior: The second result of `estimate_change`, or None for the first frame.
    """

    basis: Basis
    coefficients: np.ndarray
    variance: np.ndarray
    error_scale: np.ndarray
    motion: np.ndarray
    change: np.ndarray | float = 0
    posterior: np.ndarray | None = None

    @cached_property
    def image(self) -> np.ndarray:
        """The float32 image of the whole tile grid."""
        transform = SeparableTransform(self.basis.functions.astype(np.float32), self.basis.tiling)
        size = self.basis.tiling.get_full_size((len(self.motion), self.motion.shape[1]))
        with limit_blas_threads():
            return transform.adjoint(self.coefficients, size)

    @cached_property
    def error(self) -> ErrorPrediction:
        """The predicted error of `image` in 8 bits, with `rank_coefficients` as log variance."""
        tile_mse = self.variance.mean(2) * self.error_scale + ROUNDING_VARIANCE
        return ErrorPrediction(self.rank_coefficients(self.variance), tile_mse)

    @cached_property
    def reference(self) -> ReferenceFrame:
        """`image`, prepared for the prediction of the next frame."""
        return ReferenceFrame(self.basis, self.image)

    @cached_property
    def power(self) -> np.ndarray:
        """The local power of `coefficients`."""
        return compute_local_power(self.coefficients, self.variance)

    @cached_property
    def extrapolated_variance(self) -> np.ndarray:
        """`variance` at the next frame's positions, if `motion` continues."""
        return warp_variance(self.basis, self.variance, self.motion)

    def rank_coefficients(self, variance: np.ndarray) -> np.ndarray:
        """Return the log benefit of measuring each coefficient, given its error `variance`.

        A measurement also serves the later frames, until `change` has restored the variance.
        """
        variance = variance + _MIN_VARIANCE
        lifetime = variance / (variance / _MAX_LIFETIME + self.change)
        return np.asarray(np.log(variance) + _LIFETIME_EXPONENT * np.log(lifetime))


class TemporalDecoder:
    """Decodes the frames of an adaptive video in order, with one call of `decode` a plane.

    Args:
        policy: The model's sampling policy.
        decode: The function that decodes a capture into a uint8 image.

    Attributes:
        states: The estimate of each plane of the last frame; empty before the first.
    """

    def __init__(self, policy: SamplingPolicy, decode: DecodeFunction) -> None:
        self._policy, self._decode = policy, decode
        self.states: list[PlaneState] = []

    def decode_frame(self, capture: Capture, dtype: DTypeLike = np.uint8) -> np.ndarray:
        """Return the image of the next frame, from its calibrated `capture`, and keep its state."""
        image_type = validate_dtype(dtype)
        self.states = self.estimate_planes(capture)
        return render_image(self.states, capture, image_type)

    def estimate_planes(self, capture: Capture) -> list[PlaneState]:
        """Return the states that the calibrated `capture` gives, and leave `states` unchanged.

        Raises:
            FewpixError: `capture` has no mask, other planes than the last frame, or a measurement
                that is far out of range.
        """
        planes, shapes = capture.planes, [state.variance.shape for state in self.states]
        if capture.mask is None or shapes not in ([], [plane.y.shape for plane in planes]):
            raise FewpixError(
                f"every frame of an adaptive video needs a mask and the first frame's size and "
                f"colour format, but this one is {capture} with the kernels of {capture.model}"
            )
        planes = [replace(plane, y=plane.clip_to_limits()[0]) for plane in planes]
        levels = [0, *[colour.NEUTRAL_LEVEL / WHITE_LEVEL if capture.chroma_block else 0] * 2]
        with limit_blas_threads():
            if self.states:
                return list(map(self._update_state, self.states, planes, levels))
            return list(map(self._decode_state, planes, levels))

    def _decode_state(self, plane: Capture, neutral: float) -> PlaneState:
        """Return the still decoder's estimate of `plane`, whose zero signal is at `neutral`."""
        assert plane.basis and plane.mask is not None
        estimate = estimate_plane(plane, self._decode, self._policy, neutral)
        coefficients, offset = estimate.coefficients.copy(), neutral * TILE_SIDE
        coefficients[..., 0] += offset * (estimate.gain - 1)
        coefficients /= estimate.gain
        if not plane.noise:
            np.copyto(coefficients, plane.y, where=plane.mask)
        log_variance, tile_mse = estimate.error
        variance = np.exp(log_variance.clip(max=4))
        variance[plane.mask] = (plane.noise / WHITE_LEVEL) ** 2
        # The term in both makes the scale 1 for a tile whose error is negligible.
        floor = ROUNDING_VARIANCE / estimate.gain**2
        error_scale = ((tile_mse - ROUNDING_VARIANCE).clip(0) + floor) / (variance.mean(2) + floor)
        motion = np.zeros((*tile_mse.shape, 2))
        return PlaneState(plane.basis, coefficients, variance, error_scale, motion)

    def _update_state(self, prior: PlaneState, plane: Capture, neutral: float) -> PlaneState:
        """Return the estimate of `plane`, given the estimate `prior` of the previous frame."""
        assert plane.mask is not None
        mask, noise_variance = plane.mask, (plane.noise / WHITE_LEVEL) ** 2
        predicted = _predict_state(prior, plane)
        variance = predicted.variance
        is_reliable = mask | (variance < _RELIABLE_FRACTION * predicted.power)
        # The decoder gets the raw measurements. Filtered ones are shrunk towards the prediction,
        # and the policy would take that for an absence of detail.
        inputs = np.where(mask, plane.y, predicted.coefficients)
        spatial = self._decode_state(replace(plane, y=inputs, mask=is_reliable), neutral)

        difference = predicted.coefficients - spatial.coefficients
        excess = (difference**2 - variance).clip(0)
        spatial_variance = spatial.variance + _DISAGREEMENT_WEIGHT * excess
        weight = spatial_variance / (spatial_variance + variance + _MIN_VARIANCE)
        # Both estimates come from the same earlier measurements, so their errors add coherently.
        fused_variance = (weight * variance**0.5 + (1 - weight) * spatial_variance**0.5) ** 2
        coefficients = np.where(is_reliable, inputs, spatial.coefficients + weight * difference)
        fused_variance[is_reliable] = variance[is_reliable]

        # The Kalman update. Denoising is biased, so its share falls with the gain.
        prediction, y = predicted.coefficients[mask], plane.y[mask]
        gain = variance[mask] / (variance[mask] + noise_variance)
        denoised = y + gain * (spatial.coefficients[mask] - y)
        coefficients[mask] = denoised + (1 - gain) * (prediction - denoised)
        fused_variance[mask] = gain * noise_variance
        return replace(
            predicted,
            coefficients=coefficients,
            variance=fused_variance,
            error_scale=spatial.error_scale * _ERROR_CALIBRATION,
        )


def render_image(states: Sequence[PlaneState], capture: Capture, dtype: np.dtype) -> np.ndarray:
    """Return the image of `dtype` from the `states` of the planes of `capture`."""
    sizes = (plane.size for plane in capture.planes)
    planes = [
        state.image[:height, :width] * np.float32(WHITE_LEVEL)
        for state, (height, width) in zip(states, sizes, strict=True)
    ]
    return np.ascontiguousarray(colour.join_planes(planes, capture.chroma_block, dtype))


def _predict_state(prior: PlaneState, plane: Capture) -> PlaneState:
    """Return `prior`, advanced by the motion and the change that the measurements `plane` show."""
    assert plane.mask is not None
    observations = Observations(np.flatnonzero(plane.mask), plane.y[plane.mask])
    dc = max(np.abs(y[..., 0]).max() for y in (prior.coefficients, plane.y))
    peak = max(float(dc) / TILE_SIDE, _MIN_PEAK)
    floor = (plane.noise / WHITE_LEVEL) ** 2 + (_MODEL_ERROR * peak) ** 2

    residual_variance = observations.gather_values(prior.extrapolated_variance) + floor
    measured_power = observations.gather_values(prior.power)
    motion, motion_variance = estimate_motion(
        prior.reference, observations, residual_variance, measured_power, prior.motion
    )
    predicted, *derivatives = prior.reference.predict(motion)
    variance = warp_variance(prior.basis, prior.variance, motion)
    power = compute_local_power(predicted, variance)
    variance += compute_outside_fraction(motion) * power

    innovations = observations._replace(y=observations.y - observations.gather_values(predicted))
    static_variance = _SELECTION_BIAS * observations.gather_values(variance) + floor
    change, posterior = estimate_change(
        innovations, static_variance, predicted, power, peak, prior.posterior
    )
    for axis, derivative in enumerate(derivatives):
        change += motion_variance[..., axis, None].astype(np.float32) * derivative**2
    variance += change + _MIN_VARIANCE
    return PlaneState(
        prior.basis, predicted, variance, prior.error_scale, motion, change, posterior
    )
