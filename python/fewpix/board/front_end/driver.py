"""The driver of the acquisition front end, which triggers the SLM and samples the photodiode."""

import itertools
import warnings
from collections.abc import Callable, Generator
from dataclasses import replace
from typing import Any

import numpy as np

from fewpix.board.decoder import Decoder
from fewpix.board.dma import check_timeout
from fewpix.board.front_end.controller import FrontEndController
from fewpix.board.front_end.masked import build_masked_capture, get_corrections
from fewpix.board.front_end.setup import Setup
from fewpix.board.front_end.shot import Shot, validate_frame
from fewpix.board.front_end.wiring import FrontEndConfig
from fewpix.core.errors import FewpixError
from fewpix.core.files import PathLike
from fewpix.sensing.calibration import Calibration, Levels
from fewpix.sensing.capture import Capture
from fewpix.sensing.manifest import PatternDirectory
from fewpix.sensing.masks import find_basis


class FrontEnd:
    """Acquire single-pixel exposures on the FPGA, and decode them there.

    The SLM must hold the pattern sequence, and be at its start. Levels are in ADC codes. For
    an adaptive model's patterns, the processor corrects the exposures and omits the saturated ones.

    Args:
        decoder: The `Decoder` of a design that was built with a front end.
        patterns: The directory that `fewpix patterns` wrote.
        calibration: A `Calibration`, its file, or `Levels`. By default, the calibration stored
            with the patterns. Without one, exposures are recorded and not decoded.
        timeout: The timeout for one image, in seconds. By default, four image periods plus 1 s.
        **wiring: The keywords below. Only `slm_hz` is required.

    Keyword Args:
        slm_hz: The SLM's frame rate.
        trigger: "lead" (the default) triggers the SLM, "confirm" also waits for its
            acknowledgement, and "follow" takes triggers from a free-running SLM.
        marker: Whether the SLM marks the first frame of its sequence.
        settle: Seconds from a trigger to the first sample. By default, half a frame period.
        samples: Conversions per exposure, from 1 to 4,096. By default, a quarter period's worth.
        subtracted: Whether a differential amplifier subtracts each pair of exposures.
        zero: The detector's level in the dark or, with `subtracted`, for a difference of 0.
        lamp: The lamp monitor's nominal level, to which each exposure is normalised.
        lamp_zero: The lamp monitor's level with the lamp off.

    Raises:
        MismatchError: The design has no compatible front end, or its model has other kernels.
        FewpixError: The timing, the patterns or the calibration exceed the hardware's limits.
    """

    def __init__(
        self,
        decoder: Decoder,
        patterns: PathLike,
        calibration: Calibration | Levels | PathLike | None = None,
        *,
        timeout: float | None = None,
        **wiring: Any,
    ) -> None:
        check_timeout(timeout)
        self.decoder, self.config = decoder, FrontEndConfig(**wiring)
        self.manifest = PatternDirectory.load(patterns).manifest
        if not (calibration is None or isinstance(calibration, Levels)):
            calibration = Calibration.load(calibration)
        self._calibration, self._weights = calibration or self.manifest.calibration, decoder.weights
        try:
            self.setup = self._build_setup()
        except FewpixError as error:
            if calibration or not self._calibration:
                raise
            # Patterns that exceed the front end's tables can still be recorded.
            warnings.warn(f"the exposures are recorded and not decoded: {error}", stacklevel=2)
            self._calibration = None
            self.setup = self._build_setup()
        self._controller = FrontEndController(decoder, self.config, timeout)
        self._controller.check_transfer_length(self.setup)

    def take(self, start: Callable[[], object] | None = None) -> Shot:
        """Acquire one image. `start` and the errors are those of `stream`."""
        (shot,) = self.stream(1, start)
        return shot

    def stream(
        self, count: int | None = None, start: Callable[[], object] | None = None
    ) -> Generator[Shot, None, None]:
        """Yield a `Shot` for each image. The next is acquired while the caller processes one.

        Args:
            count: The number of images, or None for no limit.
            start: A function that restarts the SLM's sequence. It is called before the first
                trigger is sent or, for a free-running SLM, once the front end is armed.

        Raises:
            TriggerError: The SLM's position is unknown, or synchronisation was lost.
            LightError: The exposures are saturated or far out of range, or the lamp is too dim.
            StallError: No image arrived within the timeout.
        """
        if count is not None and not (isinstance(count, int | np.integer) and count >= 1):
            raise FewpixError(f"count must be a positive integer, not {count!r}")
        if self._weights is not self.decoder.weights:
            self.setup, self._weights = self._build_setup(), self.decoder.weights
        if self._calibration and find_basis(self.manifest.sensing):
            yield from self._stream_masked(self._calibration, count, start)
            return
        size = self.manifest.size if self._calibration else None
        yield from self._controller.stream_shots(self.setup, size, count, start, self._build_shot)

    def _stream_masked(
        self,
        calibration: Calibration | Levels,
        count: int | None,
        start: Callable[[], object] | None,
    ) -> Generator[Shot, None, None]:
        """Alternate acquisition and decoding, since a running front end blocks the DMA's input."""
        manifest, decoder = self.manifest, self.decoder
        corrections = get_corrections(calibration, manifest.sensing, manifest.size, manifest.table)
        for _ in itertools.islice(itertools.count(), count):
            (shot,) = self._controller.stream_shots(self.setup, None, 1, start, self._build_shot)
            image = decoder.reconstruct(build_masked_capture(shot, manifest, corrections))
            yield replace(shot, image=image, clipped=decoder.clipped)
            if self.config.marker or not self.config.is_free_running:
                start = None

    def _build_shot(self, raw: np.ndarray, image: np.ndarray | None) -> Shot:
        frac_bits = self._weights.measurement_frac_bits
        shot = validate_frame(raw, image, self.setup, self.manifest, frac_bits)
        if shot.saturated:
            warnings.warn(shot.describe_saturation(), stacklevel=4)
        return shot

    def _build_setup(self) -> Setup:
        manifest, decoder = self.manifest, self.decoder
        if self._calibration is None:
            return Setup.for_recording(manifest, self.config, decoder.clock_mhz)
        if find_basis(manifest.sensing) and manifest.purpose == "image":
            if manifest.round_index:
                raise FewpixError(
                    f"these patterns are only round {manifest.round_index + 1} of a scan; record "
                    "them with no calibration, or use `AdaptiveFrontEnd`"
                )
            get_corrections(self._calibration, manifest.sensing, manifest.size, manifest.table)
            y = np.zeros((*manifest.layout.tiles, manifest.sensing.kernel_count), np.float32)
            decoder.validate_capture(Capture(y, manifest.size, manifest.sensing, manifest.model))
            return Setup.for_recording(manifest, self.config, decoder.clock_mhz)
        frac_bits, clock_mhz = decoder.weights.measurement_frac_bits, decoder.clock_mhz
        setup = Setup.for_decoding(manifest, self.config, clock_mhz, self._calibration, frac_bits)
        # `scales` has the shape of the measurements, which is all that the check needs.
        capture = Capture(manifest.scales, manifest.size, manifest.sensing, manifest.model)
        decoder.validate_capture(capture)
        return setup
