"""Baseline decoders, which need no training and use only the kernels stored in a capture."""

import numpy as np
from numpy.typing import DTypeLike

from fewpix.baselines.fista import Operator, select_tv_weight, solve_total_variation
from fewpix.baselines.inverse import invert_masked, solve_least_norm
from fewpix.baselines.masked import MaskedOperator, solve_masked_mmse
from fewpix.baselines.mmse import solve_mmse
from fewpix.baselines.reconstruction import Reconstruction
from fewpix.core.errors import FewpixError
from fewpix.core.files import PathLike
from fewpix.sensing.calibration import Calibration
from fewpix.sensing.capture import Capture
from fewpix.sensing.colour import WHITE_LEVEL
from fewpix.sensing.masked_input import unpack_decoder_input
from fewpix.sensing.normalisation import (
    DecoderInput,
    NormalisedCapture,
    decode_passes,
    validate_dtype,
)

_METHODS = "inverse", "mmse", "tv"
# Lower bound on the assumed noise in grey levels, which keeps the linear systems well conditioned.
_MIN_NOISE = 1.0


def check_baseline(method: str) -> None:
    """Raise FewpixError unless `method` is the name of a baseline."""
    if method not in _METHODS:
        raise FewpixError(f"there is no baseline {method!r}; choose from {', '.join(_METHODS)}")


def decode_tile_baseline(
    capture: Capture,
    method: str,
    noise: float | None,
    calibration: Calibration | PathLike | None,
    dtype: DTypeLike,
) -> Reconstruction:
    """Reconstruct a capture of tiles. The arguments are those of `fewpix.baseline`."""
    calibration = capture.calibration if calibration is None else Calibration.load(calibration)
    noise_level = noise or max(
        capture.noise, calibration.get_noise(capture.acquisition) if calibration else 0
    )

    def decode_plane(plane: DecoderInput) -> np.ndarray:
        scaled_noise = max(noise_level * plane.gain, _MIN_NOISE)
        if plane.gain != 1:
            # Each dim frame has a different gain, and the MMSE solver is cached by noise level.
            # Rounding to half an octave lets the frames of a video share one solver.
            scaled_noise = 2 ** (round(2 * np.log2(scaled_noise)) / 2)
        sensing: Operator
        if basis := capture.basis:
            y, mask = unpack_decoder_input(plane.y)
            sensing = MaskedOperator(basis, mask)
            if method == "inverse":
                return invert_masked(y, sensing, plane.size) * WHITE_LEVEL
            scene = solve_masked_mmse(y, sensing, plane.size, scaled_noise)
        else:
            y, sensing = plane.y, capture.sensing
            if method == "inverse":
                return solve_least_norm(y, sensing, plane.size) * WHITE_LEVEL
            scene = solve_mmse(y, sensing, plane.size, scaled_noise)
        if method == "tv":
            scene = solve_total_variation(y, sensing, scene, select_tv_weight(scaled_noise))
        return scene * WHITE_LEVEL

    frame = NormalisedCapture(capture.apply_calibration(calibration), validate_dtype(dtype))
    decode_passes(frame, decode_plane)
    return Reconstruction.from_frame(frame)
