"""Reading the raw exposures of whole-image patterns, and converting them to a capture."""

import math
import os
import warnings
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fewpix.core.errors import FewpixError
from fewpix.core.files import PathLike
from fewpix.io.recording import RecordingSource
from fewpix.io.recording_format import RecordingFormat
from fewpix.optics import basis_demodulation as demodulation
from fewpix.optics.basis_manifest import BasisManifest, resolve_manifest
from fewpix.optics.basis_patterns import BasisPatterns, WholeImagePatterns
from fewpix.optics.basis_recording import (
    Form,
    bin_frames,
    check_distinct_sources,
    estimate_run_scatter,
    find_limit_saturation,
    read_frames,
    require_measurement,
    revise_saturation,
)
from fewpix.optics.camera import Region
from fewpix.optics.saturation import Saturation, check_full_scale
from fewpix.optics.unpaired import subtract_all_on
from fewpix.sensing.calibration import Acquisition, Calibration, Levels
from fewpix.whole_image.capture import WholeImageCapture

type PatternSource = WholeImagePatterns | BasisManifest | PathLike

# A band of a cube that loses more than this fraction of its measurements is set to 0, since leaving
# those measurements out would degrade all other bands.
_MAX_LOST_FRACTION = 0.05
# An estimated noise below this fraction of the scene's RMS value is recorded as 0, as is that of
# rounding a photograph to 8 bits.
_MIN_RELATIVE_NOISE = 0.002


@dataclass(frozen=True, eq=False)
class BasisExposures:
    """The detector's values for the first frames, or all frames, of whole-image patterns.

    Attributes:
        manifest: The description of the frames.
        values: (exposures,) or (exposures, bands), in display order and the detector's units.
        saturation: The clipping that was detected, if any. Its mask is (exposures, bands).
        wavelengths: The wavelength of each band in nanometres.
        form: "frames" for a value for each frame. With one value for each pair, "subtracted" if it
            is positive minus negative, or "unpaired" if it is of the positive frame.
        hot_pixels: The (row, column) of each camera pixel that was masked.
        scatter: The standard error of an exposure in each band, if there are repeated runs.

    >>> patterns = BasisPatterns.create("hadamard", (8, 8), ratio=0.5)
    >>> raw = [frame.sum() / 255 for frame in patterns.iterate_frames()]
    >>> BasisExposures.from_values(patterns, raw[:7]).capture().y.tolist()
    [64.0, 0.0, 0.0]
    """

    manifest: BasisManifest
    values: np.ndarray = field(repr=False)
    saturation: Saturation | None = None
    wavelengths: np.ndarray | None = field(default=None, repr=False)
    form: Form = "frames"
    hot_pixels: tuple[tuple[int, int], ...] = ()
    scatter: np.ndarray | None = field(default=None, repr=False)

    @property
    def saturated(self) -> tuple[int, ...]:
        """The indices, from 0, of the exposures that are clipped at a rail of the detector."""
        return self.saturation.indices if self.saturation else ()

    @property
    def is_complete(self) -> bool:
        """Whether the run reached the last frame."""
        frame_count = len(self.values) * (1 if self.form == "frames" else 2)
        return frame_count == self.manifest.patterns.exposure_count

    @classmethod
    def from_values(
        cls, patterns: PatternSource, values: ArrayLike, full_scale: float | None = None
    ) -> Self:
        """Return the exposures so far, (n,) or (n, bands), and detect saturation.

        The exposures of an incomplete last measurement are ignored. `read` has the other arguments.

        Raises:
            FewpixError: `values` has another shape, is not finite, or completes no measurement.
        """
        check_full_scale(full_scale)
        manifest, array = resolve_manifest(patterns), np.asarray(values, float)
        count = manifest.patterns.exposure_count
        if array.ndim not in (1, 2) or not array.size or len(array) > count:
            raise FewpixError(
                f"`values=` has shape {array.shape}, not (n[, bands]) with n <= {count}"
            )
        if not np.isfinite(array).all():
            raise FewpixError("`values=` has an exposure that is NaN or infinite")
        array = array[: require_measurement(manifest.patterns, len(array))]
        bands = array.reshape(len(array), -1)
        saturation = find_limit_saturation(bands[:, None, None, None], full_scale)
        if full_scale is None:
            saturation = revise_saturation(manifest.patterns, bands, saturation)
        return cls(manifest, array, saturation)

    @classmethod
    def read(
        cls,
        patterns: PatternSource,
        raw: RecordingSource,
        *,
        region: Region | None = None,
        full_scale: float | None = None,
        **options: Any,
    ) -> Self:
        """Read a number, a spectrum or a camera frame for each exposure, and detect saturation.

        Args:
            patterns: Whole-image patterns, their directory or its manifest.
            raw: The recording: an array, a file, or a directory of camera frames.
            region: The (top, left, height, width) of the part of a camera frame that is summed.
            full_scale: The magnitude at which the detector saturates. By default it is detected
                from the data. Infinity disables the detection.
            **options: The fields of `RecordingFormat`, such as `column` or `positive_first`.

        Raises:
            FewpixError: The recording cannot be read, or does not match the patterns.
        """
        check_full_scale(full_scale)
        manifest, settings = resolve_manifest(patterns), RecordingFormat(**options)
        if isinstance(patterns, str | os.PathLike):
            check_distinct_sources(Path(patterns), raw)
        recording, form = read_frames(manifest.patterns, raw, settings)
        if form == "frames":
            count = require_measurement(manifest.patterns, len(recording.frames))
            recording = replace(recording, frames=recording.frames[:count])
        values, saturation, hot_pixels = bin_frames(recording.frames, region, full_scale)
        if full_scale is None and form == "frames":
            saturation = revise_saturation(manifest.patterns, values, saturation)
        is_averaged = settings.average_bands or (values.shape[1] == 1 and not recording.is_spectral)
        if is_averaged:
            values = values.mean(1)
            saturation = saturation and replace(saturation, mask=saturation.mask.any(1)[:, None])
        wavelengths = None if is_averaged else recording.wavelengths
        scatter = None if saturation or region else estimate_run_scatter(recording, is_averaged)
        return cls(manifest, values, saturation, wavelengths, form, hot_pixels, scatter)

    def check_saturation(self) -> None:
        """Raise FewpixError if any exposure is saturated."""
        if self.saturation:
            raise FewpixError(self.saturation.format_message(len(self.values)))

    def describe_saturation(self, capture: WholeImageCapture) -> str:
        """Return the warning for saturated exposures, from which `capture` was computed."""
        patterns, count = self.manifest.patterns, len(self.values)
        assert self.saturation
        assert isinstance(patterns, BasisPatterns)
        if self.form == "frames":
            count = int(np.count_nonzero(patterns.frame_stops <= count))
        return (
            f"{len(self.saturated)} exposures are saturated at {self.saturation.rail:g} and are "
            f"not used, which leaves {capture.measurement_count} of {count} measurements; "
            "reduce the illumination"
        )

    def capture(
        self,
        levels: Calibration | Levels | None = None,
        *,
        white: float | None = None,
        balance: float | None = None,
        noise: float | None = None,
    ) -> WholeImageCapture:
        """Return the signed measurements.

        No saturated exposure is used. Its measurement is computed from the other frames of its
        group if their sum is known, and is otherwise left out.

        Args:
            levels: A calibration, by default the manifest's, or only the detector's levels.
            white: Overrides `Levels.white`. Without either, `y` is in the detector's units, and its
                scale counts as known only if the scene then peaks between 0.25 and 1.
            balance: Overrides `Levels.balance`. Without either, it is estimated from the pairs.
            noise: The noise in grey levels. By default it is estimated from the pairs, or else it
                is the calibration's, or else it is left to the decoder.

        Raises:
            FewpixError: The DC measurement is lost to saturation, the scene is negative, the
                calibration is incompatible, or the frames are calibration frames.
        """
        patterns = self.manifest.patterns
        if not isinstance(patterns, BasisPatterns):
            raise FewpixError("these are exposures of calibration frames; give them to `calibrate`")
        calibration = self.manifest.calibration
        if not isinstance(levels, Levels):
            calibration = self.manifest.select_calibration(levels)
            levels = calibration.levels if calibration and calibration.detector else None
        has_white = bool(levels or calibration) or white is not None
        levels = self._resolve_levels(patterns, levels, white, balance)
        y, estimated_noise = self._demodulate(patterns, levels)
        capture = self._select_valid(patterns, y)
        if estimated_noise is None and self.scatter is not None:
            estimated_noise = self._propagate_scatter(patterns, capture) / abs(levels.white)
        if noise is None:
            noise = _select_noise(patterns, capture, estimated_noise, calibration)
        acquisition = Acquisition("photodiode", levels, self.manifest.table, not has_white)
        capture = replace(capture, noise=noise, calibration=calibration, acquisition=acquisition)
        if not has_white:
            return demodulation.detect_unit_scale(capture)
        # A calibration's white level is the mean of all bands, which some of a cube's exceed.
        is_relative = white is None and calibration is not None and capture.is_cube
        return replace(capture, is_scale_known=not is_relative)

    @cached_property
    def _unclipped_values(self) -> np.ndarray:
        """`values` as (exposures, bands), with NaN for the saturated ones."""
        values = self.values.reshape(len(self.values), -1)
        return np.where(self.saturation.mask, np.nan, values) if self.saturation else values

    def _resolve_levels(
        self,
        patterns: BasisPatterns,
        levels: Levels | None,
        white: float | None,
        balance: float | None,
    ) -> Levels:
        """Return `levels` with the overrides. A balance that neither provides is estimated."""
        has_pairs = patterns.is_differential and self.form == "frames"
        if balance is not None and not has_pairs:
            raise FewpixError("`balance=` needs the two exposures of each pair")
        if levels is None and balance is None and has_pairs:
            levels = demodulation.estimate_balance(patterns, self._unclipped_values)
        levels = levels or Levels()
        white = levels.white if white is None else white
        return Levels(white, levels.balance if balance is None else balance, levels.dark)

    def _propagate_scatter(self, patterns: BasisPatterns, capture: WholeImageCapture) -> np.ndarray:
        """Return each band's noise in grey levels at a white level of 1, from `scatter`."""
        assert self.scatter is not None
        has_groups = self.form == "frames" and patterns.pairs
        gain = math.sqrt(2) if has_groups else 1 if self.form == "subtracted" else 2
        return np.asarray(255 * gain * self.scatter * np.sqrt(np.mean(capture.operator.norms**-2)))

    def _demodulate(
        self, patterns: BasisPatterns, levels: Levels
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the result of `compute_measurements` for exposures of any `form`."""
        values = self._unclipped_values
        if self.form == "frames":
            return demodulation.compute_measurements(patterns, values, levels)
        if self.form == "unpaired":
            is_dc = patterns.operator.indices[: len(values)] == 0
            if patterns.operator.basis == "haar" or not is_dc.any():
                raise FewpixError(
                    "`unpaired=True` needs Hadamard or Fourier patterns that include the all-on "
                    "frame; write the patterns with `pairs=False`"
                )
            is_reliable = ~is_dc & ~np.isnan(values).any(1)
            values = subtract_all_on(values, np.full(len(values), is_dc.argmax()), is_reliable)
        return values / levels.white, None

    def _select_valid(self, patterns: BasisPatterns, y: np.ndarray) -> WholeImageCapture:
        """Return the capture of the measurements among `y`, (m, bands), that are not NaN."""
        is_lost, is_dc = np.isnan(y), patterns.operator.indices[: len(y)] == 0
        is_clipped_band = (is_lost.mean(0) > _MAX_LOST_FRACTION) | is_lost[is_dc].any(0)
        is_cube = self.wavelengths is not None or y.shape[1] > 3
        if is_cube and 0 < is_clipped_band.mean() < 0.5:
            y, is_lost = np.where(is_clipped_band, 0, y), is_lost & ~is_clipped_band
            bands = np.flatnonzero(is_clipped_band)
            message = f"{len(bands)} bands, from number {bands[0]} on, are saturated and set to 0"
            warnings.warn(message, stacklevel=3)
        if is_lost[is_dc].any() or is_lost.any(1).all():
            self.check_saturation()
        valid = np.flatnonzero(~is_lost.any(1))
        operator = patterns.operator
        if len(valid) < operator.measurement_count:
            operator = operator.select_measurements(valid)
        demodulation.check_sign(operator, y[valid], patterns.is_differential)
        y = y[valid].reshape(len(valid), *self.values.shape[1:])
        return WholeImageCapture(y, operator, wavelengths=self.wavelengths)


def _select_noise(
    patterns: BasisPatterns,
    capture: WholeImageCapture,
    estimates: np.ndarray | None,
    calibration: Calibration | None,
) -> Any:
    """Return the noise of `capture`, from each band's `estimates` or else from `calibration`."""
    if estimates is not None:
        estimates = np.hypot(estimates, demodulation.estimate_dither_noise(patterns, capture))
        coefficients = capture.bands / capture.operator.norms
        rms = 255 * np.linalg.norm(coefficients, axis=1) / math.sqrt(math.prod(capture.size))
        estimates = np.where(estimates < _MIN_RELATIVE_NOISE * rms, 0, estimates)
        return estimates if capture.y.ndim == 2 else estimates.item()
    # A calibration's noise is that of a Hadamard pair, with one band.
    if calibration and patterns.operator.basis == "hadamard" and capture.y.ndim == 1:
        return calibration.noise / abs(calibration.gain.item()) * math.sqrt(2 - patterns.pairs)
    return None
