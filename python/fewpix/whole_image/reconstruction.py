"""The result of decoding a whole-image capture, and the check of its measurement residual."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from tempfile import TemporaryFile
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from fewpix.baselines import residual
from fewpix.baselines.fista import iterate_fista
from fewpix.sensing.band_correction import correct_band
from fewpix.sensing.normalisation import validate_dtype
from fewpix.sensing.white_level import estimate_white_level, join_bands
from fewpix.whole_image.capture import WholeImageCapture
from fewpix.whole_image.decoder import Projection, get_solver, prepare_problem
from fewpix.whole_image.solver import Solver

_MAX_RESIDENT_VALUES = 2**26


@dataclass(frozen=True, eq=False)
class WholeImageReconstruction:
    """A reconstructed image or cube, with the attributes of a `Reconstruction`.

    Attributes:
        decoded: The decoder's output, float32 (bands, height, width), before any calibration.
        capture: The capture as it was decoded.
        dtype: The data type of `image`.
        target: The target that decoded it.
        cycles: The clock cycles that a hardware simulation took, or None for another target.
    """

    decoded: np.ndarray = field(repr=False)
    capture: WholeImageCapture = field(repr=False)
    dtype: np.dtype
    target: str = "float"
    cycles: int | None = None
    # No measurement is clipped, because each band is scaled into the decoder's range.
    clipped = 0

    @classmethod
    def collect_bands(
        cls, bands: Iterable[np.ndarray], capture: WholeImageCapture, dtype: DTypeLike | None
    ) -> Self:
        """Return the result for the decoded `bands` of `capture`.

        If `dtype` is None, a cube is float32 and an image uint8.
        """
        default_dtype = np.float32 if capture.is_cube else np.uint8
        image_dtype = validate_dtype(default_dtype if dtype is None else dtype)
        return cls(_stack_bands(bands, capture), capture, image_dtype)

    @cached_property
    def bands(self) -> np.ndarray:
        """The calibrated scene in the measurements' units, float32 (bands, height, width)."""
        calibration, acquisition = self.capture.calibration, self.capture.acquisition
        if calibration is None:
            return self.decoded
        corrected = (correct_band(band, calibration, acquisition) for band in self.decoded)
        return _stack_bands(corrected, self.capture)

    @cached_property
    def white(self) -> float:
        """The value in the measurements' units that is white in an integer `image`."""
        return 1.0 if self.capture.is_scale_known else estimate_white_level(self.bands)

    @cached_property
    def image(self) -> np.ndarray:
        """The pixels of type `dtype`: (height, width) or (height, width, bands)."""
        bands = self.bands if self.capture.y.ndim == 2 else self.bands[0]
        return join_bands(bands, self.dtype, self.white)

    @cached_property
    def misfit(self) -> float:
        """The RMS measurement residual of the scene from black to white, in grey levels."""
        operator, limit = self.capture.operator, self._limit
        pairs = zip(self.decoded, self.capture.bands, strict=True)
        errors = ((operator.forward(band.clip(0, limit)) - y) / limit for band, y in pairs)
        return 255 * math.sqrt(fmean(np.square(x / operator.norms).mean() for x in errors))

    @property
    def explicable(self) -> bool:
        """Whether any non-negative scene fits the capture, within the noise.

        If the capture's scale is known, the scene must not exceed white either.
        """
        capture = self.capture
        noise = None if capture.noise is None else float(np.max(capture.noise))
        if self.misfit <= np.hypot(residual.RESIDUAL_WARNING_THRESHOLD, (noise or 0) / self._limit):
            return True
        # The mean of feasible bands is feasible.
        solver, y = get_solver(capture.operator), capture.bands.mean(0)
        problem = prepare_problem(solver, y, _bound_noise(solver, y) if noise is None else noise)
        scale = self._limit / problem.scale
        # The gradient of the projection is well conditioned for any patterns.
        projection, target = Projection(problem.solver), problem.solver.project(problem.initial)
        limits = 0, scale if capture.is_scale_known else np.inf
        scenes = iterate_fista(target, projection, problem.initial, limits=limits)
        # This factor gives the error of an orthonormal coefficient, relative to white.
        gain = 1 / math.sqrt(min(capture.rate, 1)) / scale
        errors = (gain * (projection.forward(scene) - target) for scene in scenes)
        residuals = (residual.compute_rms_error(error, projection) for error in errors)
        return residual.reaches_feasible_residual(residuals, problem.image_noise / scale)

    @cached_property
    def _limit(self) -> float:
        """The value of `decoded` above which `image` is clipped, or else its peak."""
        peak = float(self.decoded.max())
        if self.capture.calibration:
            return peak if peak > 0 else 1
        return max(self.white, peak) if self.dtype.kind == "f" else self.white


def _bound_noise(solver: Solver, y: np.ndarray) -> float:
    """Return an upper bound on the noise of `y`, as for a capture: its weakest components' RMS."""
    is_weak = solver.variances <= np.quantile(solver.variances, 1 / 3)
    components = solver.compute_components(y)[..., is_weak]
    return 255 * float(np.sqrt(np.square(components, dtype=float).mean()))


def _stack_bands(bands: Iterable[np.ndarray], capture: WholeImageCapture) -> np.ndarray:
    """Return the `bands` of `capture` as one array. A large one is mapped to a temporary file."""
    shape = capture.band_count, *capture.size
    if math.prod(shape) <= _MAX_RESIDENT_VALUES:
        stack = np.empty(shape, np.float32)
    else:
        with TemporaryFile() as file:
            stack = np.memmap(file, np.float32, "w+", shape=shape)
    for index, band in enumerate(bands):
        stack[index] = band
    return stack
