"""The front end in an adaptive scan, whose patterns are loaded into the SLM for each round."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from numbers import Integral
from typing import Any

import numpy as np

from fewpix.board.decoder import Decoder
from fewpix.board.dma import check_timeout
from fewpix.board.front_end.controller import FrontEndController
from fewpix.board.front_end.masked import build_masked_capture, get_corrections
from fewpix.board.front_end.setup import Setup
from fewpix.board.front_end.shot import Shot, unpack_shot
from fewpix.board.front_end.wiring import FrontEndConfig
from fewpix.core.errors import FewpixError
from fewpix.core.files import PathLike
from fewpix.sensing.calibration import Calibration, Levels
from fewpix.sensing.capture import Capture, load_tile_capture
from fewpix.sensing.operator import Size, validate_size
from fewpix.sensing.patterns import Patterns
from fewpix.sensing.request import RequestPatterns
from fewpix.sensing.scan import Scan
from fewpix.sensing.slm import Slm
from fewpix.sensing.video_scan import VideoScan


class AdaptiveFrontEnd:
    """Measure the requests of an adaptive scan with the front end.

    The front end triggers the SLM and sums the samples. The processor converts the sums to
    measurements, and the decoder IP decodes them between rounds::

        camera = AdaptiveFrontEnd(decoder, (256, 256), load_frames, "bench.cal", slm_hz=1400)
        scan = camera.start_scan(ratio=0.1)
        capture = scan.run(camera.measure_request)

    Args:
        decoder: The `Decoder` of an adaptive model's design that was built with a front end.
        size: The image's (height, width).
        load_frames: A function of `(frames, frame_count)` that replaces the SLM's sequence.
            `frames` is an iterator of uint8 drive levels of the SLM's size. When it returns, an
            externally triggered SLM must show the first frame at the next trigger.
        calibration: A `Calibration`, its file, or `Levels`.
        slm: The SLM's geometry and look-up table. By default it has the size of the image, and
            the look-up table of `calibration`.
        start: A function that starts the loaded sequence, as for `FrontEnd.stream`. A free-running
            SLM needs this or `marker`.
        max_frames: The number of frames that the SLM can store. A longer request is loaded and
            acquired in parts. By default there is no limit.
        timeout: The timeout for one loaded sequence, in seconds. By default, four times its
            duration plus 1 s. It excludes the time in `load_frames`.
        multiplex: True to illuminate all tiles at once under Hadamard signs, or the maximum number
            of tiles in a frame.
        **wiring: The keywords of `FrontEnd`. Only `slm_hz` is required.

    Attributes:
        shot: The exposures of the latest request, or None before the first.

    Raises:
        MismatchError: The model is not adaptive, or the design has no front end or is too narrow.
        FewpixError: The timing, the SLM or the calibration does not match.
    """

    def __init__(
        self,
        decoder: Decoder,
        size: Size,
        load_frames: Callable[[Iterator[np.ndarray], int], object],
        calibration: Calibration | Levels | PathLike,
        *,
        slm: Slm | None = None,
        start: Callable[[], object] | None = None,
        max_frames: int | None = None,
        timeout: float | None = None,
        multiplex: bool | int | None = None,
        **wiring: Any,
    ) -> None:
        check_timeout(timeout)
        self.decoder, self.size = decoder, validate_size(size)
        self.config = FrontEndConfig(**wiring)
        self.config.compute_registers(decoder.clock_mhz)
        decoder.check_scan_size(self.size)
        if max_frames is not None and not (isinstance(max_frames, Integral) and max_frames >= 2):
            raise FewpixError(f"`max_frames=` must be an integer from 2, not {max_frames!r}")
        if self.config.is_free_running and not (start or self.config.marker):
            raise FewpixError('`trigger="follow"` needs `start=` or `marker=True`')
        if not isinstance(calibration, Levels):
            calibration = Calibration.load(calibration)
        self._sensing, self._model = decoder.weights.sensing, decoder.weights.model
        self.slm = (slm or Slm()).resolve_geometry(self.size)
        if isinstance(calibration, Calibration) and self.slm.table == Slm().table:
            self.slm = replace(self.slm, table=calibration.table.tolist())
        patterns = Patterns(self._sensing, self.size, multiplex=multiplex)
        table = None if patterns.binary else self.slm.table
        corrections = get_corrections(calibration, self._sensing, self.size, table)
        acquisition = replace(corrections.acquisition, multiplex=patterns.max_group_size)
        self._corrections = corrections._replace(acquisition=acquisition)
        self._multiplex = multiplex
        self._load_frames, self._start, self._max_frames = load_frames, start, max_frames
        self._controller = FrontEndController(decoder, self.config, timeout)
        self.shot: Shot | None = None

    def start_scan(
        self, ratio: float | None = None, resume: Capture | PathLike | None = None, **options: Any
    ) -> Scan:
        """Return a scan with this bench's size and calibration.

        Args:
            ratio: The maximum sampling ratio, as for `Model.start_scan`.
            resume: The capture of an earlier scan on this bench, or its file, to continue.
            **options: The other keywords of `Model.start_scan`, for a grey image.
        """
        if resume is not None:
            resume = resume if isinstance(resume, Capture) else load_tile_capture(resume)
            resume.check_compatible(self._sensing, self._model, self.size)
            levels = self._corrections.acquisition.levels
            if resume.acquisition and resume.acquisition.levels != levels:
                raise FewpixError(
                    f"the detector levels of `resume=` ({resume.acquisition.levels}) differ from "
                    f"those of `calibration=` ({levels})"
                )
        options = self._add_bench_options(options)
        _check_monochrome(scan := self.decoder.start_scan(resume or self.size, ratio, **options))
        return scan

    def start_video_scan(self, ratio: float | None = None, **options: Any) -> VideoScan:
        """Return a video's scan, with the size, the calibration and the options of `start_scan`."""
        options = self._add_bench_options(options)
        _check_monochrome(scan := self.decoder.start_video_scan(self.size, ratio, **options))
        return scan

    def measure_request(self, indices: np.ndarray) -> np.ndarray:
        """Display and measure the patterns `indices`. This ends any stream of the decoder.

        After an error or an interruption, the scan keeps its completed rounds and repeats the
        request.

        Args:
            indices: The result of `Scan.request_indices`.

        Returns:
            float32 (n,) for `Scan.submit_measurements`. A saturated measurement is NaN.

        Raises:
            TriggerError: Synchronisation with the SLM was lost.
            LightError: Most tiles are saturated, the measurements are far out of range, or the
                lamp is too dim.
            StallError: The exposures did not arrive within the timeout.
        """
        patterns = RequestPatterns(
            self._sensing, self.size, indices, model=self._model, multiplex=self._multiplex
        )
        frames, count = map(self.slm.to_drive_levels, patterns.iterate_frames()), len(indices) * 2
        step = self._max_frames // 2 * 2 if self._max_frames else count
        lengths = [min(step, count - offset) for offset in range(0, count, step)]
        self.shot = _join_shots([self._acquire_sequence(frames, length) for length in lengths])
        capture = build_masked_capture(self.shot, patterns.build_manifest(), self._corrections)
        if self.shot.saturated:
            warnings.warn(self.shot.describe_saturation(), stacklevel=2)
        assert capture.mask is not None
        return np.where(capture.mask, capture.y, np.float32(np.nan))[tuple(patterns.indices.T)]

    def _add_bench_options(self, options: dict[str, Any]) -> dict[str, Any]:
        """Return a scan's `options` with this bench's corrections and multiplexing."""
        if "multiplex" in options:
            raise FewpixError("give `multiplex=` to `AdaptiveFrontEnd`, which displays the frames")
        return dict(**options, **self._corrections._asdict(), multiplex=self._multiplex)

    def _acquire_sequence(self, frames: Iterator[np.ndarray], frame_count: int) -> Shot:
        """Load the next `frame_count` of `frames` into the SLM, and record their exposures."""
        setup = Setup.for_exposures(frame_count, self.config, self.decoder.clock_mhz)
        self._controller.check_transfer_length(setup)
        # An open stream could otherwise trigger the SLM while it is loaded.
        self.decoder.transport.make_idle()
        sequence = islice(frames, frame_count)
        self._load_frames(sequence, frame_count)
        if missing_count := sum(1 for _ in sequence):
            raise FewpixError(
                f"`load_frames` returned after reading {frame_count - missing_count} of "
                f"{frame_count} frames; it must load all of them"
            )
        self._controller.is_desynchronised = False
        (shot,) = self._controller.stream_shots(
            setup, None, 1, self._start, lambda raw, _: unpack_shot(raw, setup)
        )
        return shot


def _check_monochrome(scan: Scan) -> None:
    if len(scan.get_capture().planes) > 1:
        raise FewpixError("the front end reads one monochrome photodiode, and scans no colour")


def _join_shots(shots: list[Shot]) -> Shot:
    """Return the shot that has the exposures of all `shots`, in order."""
    offsets = np.cumsum([0, *(len(shot.exposures) for shot in shots[:-1])]).tolist()
    pairs = zip(shots, offsets, strict=True)
    saturated = tuple(offset + index for shot, offset in pairs for index in shot.saturated)
    exposures = np.concatenate([shot.exposures for shot in shots])
    return Shot(None, exposures, np.concatenate([shot.lamp for shot in shots]), saturated)
