"""The resumable closed loop of an adaptive model, on devices or on a virtual bench."""

import hashlib
import json
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import count, islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fewpix.core.errors import FewpixError
from fewpix.core.files import PathLike, open_atomic
from fewpix.io.images import read_scene, validate_image
from fewpix.optics.bench import Bench
from fewpix.optics.bench_sensor import BenchSensor
from fewpix.optics.camera import Region
from fewpix.optics.exposure_log import count_recorded_exposures, record_exposures
from fewpix.optics.exposures import Exposures, check_full_scale
from fewpix.optics.pattern_export import find_calibration_mismatch, prepare_display
from fewpix.optics.rounds import (
    AdaptiveModel,
    get_progress,
    restore_scan,
    serialise_settings,
)
from fewpix.sensing.calibration import Calibration, Levels
from fewpix.sensing.capture import Capture
from fewpix.sensing.colour import convert_to_unit_range
from fewpix.sensing.operator import Size, check_noise
from fewpix.sensing.patterns import Patterns
from fewpix.sensing.request import RequestPatterns
from fewpix.sensing.scan import Scan
from fewpix.sensing.slm import Slm

type ExposureFunction = Callable[[np.ndarray], ArrayLike]

# This file exists in the directory of exposures while the scan is incomplete.
_MARKER_FILE = "unfinished"


def acquire_scan(
    model: AdaptiveModel,
    output: PathLike,
    source: ExposureFunction | Bench,
    *,
    size: Size | None = None,
    scene: np.ndarray | PathLike | None = None,
    seed: int = 0,
    slm: Slm | None = None,
    detector_type: str | None = None,
    calibration: Calibration | PathLike | None = None,
    white: float | None = None,
    balance: float | None = None,
    noise: float | None = None,
    full_scale: float | None = None,
    region: Region | None = None,
    on_round: Callable[[Scan], object] | None = None,
    **scan_options: Any,
) -> Capture:
    """Run every round of a scan, and save and return its capture. `acquire` has the parameters."""
    if calibration is not None and (white is not None or balance is not None):
        raise FewpixError("`calibration=` has the detector levels; omit `white=` and `balance=`")
    Levels(1 if white is None else white, 1 if balance is None else balance)
    check_full_scale(full_scale)
    check_noise(noise or 0)
    calibration = None if calibration is None else Calibration.load(calibration)
    pixels = _read_virtual_scene(source, scene, size)
    if (size := size if pixels is None else (pixels.shape[0], pixels.shape[1])) is None:
        raise FewpixError("give the image's (height, width) as `size=`")
    scan = model.start_scan(size, **scan_options)
    initial = scan.get_capture()
    if len(initial.planes) > 1:
        raise FewpixError("`acquire` measures one channel; omit `colour=` and `chroma=`")

    if isinstance(source, Bench):
        detector, full_scale = source.detector, source.full_scale
    else:
        detector = detector_type or (calibration and calibration.detector) or "photodiode"
    all_patterns = Patterns(
        initial.sensing, initial.size, detector, multiplex=scan.settings.multiplex
    )
    slm, corrections = prepare_display(all_patterns, slm, calibration)
    if calibration and (mismatch := find_calibration_mismatch(all_patterns, calibration)):
        warnings.warn(f"only the look-up table is used: {mismatch}", stacklevel=3)
    sensor = None
    if isinstance(source, Bench) and pixels is not None:
        rng = np.random.default_rng(seed)
        sensor = BenchSensor(source, initial.sensing, pixels, rng, corrections["calibration"])
        white = sensor.acquisition.levels.white if white is None else white

    def expose_round(patterns: RequestPatterns, start: int) -> Iterable[ArrayLike]:
        if sensor is None:
            assert callable(source)
            frames = islice(patterns.iterate_frames(), start, None)
            return (source(slm.to_drive_levels(frame)) for frame in frames)
        # A seed for each round makes a resumed scan equal to an uninterrupted one.
        sensor.rng = np.random.default_rng([seed, patterns.round_index])
        sensor.exposure_count = exposure_count
        return iter(sensor.expose_patterns(patterns, np.array(slm.table))[start:])

    settings = serialise_settings(scan.settings)
    digest = hashlib.sha256(scan.settings.build_pixel_weights(initial.size).tobytes())
    digest.update(repr([model.identity, initial.size, detector, slm]).encode())
    digest.update(json.dumps(settings).encode())
    log, capture = _ScanLog.open(Path(output), digest.hexdigest()), None
    exposure_count = 0
    try:
        for round_index, indices in log.iterate_requests(scan):
            arguments = initial.sensing, initial.size, indices, detector, initial.model
            patterns = RequestPatterns(
                *arguments, round_index, settings, multiplex=scan.settings.multiplex
            )
            raw, is_new = log.record_round(patterns, expose_round)
            exposure_count += patterns.exposure_count
            manifest = replace(patterns.build_manifest(), **corrections)
            exposures = Exposures.read(manifest, raw, region=region, full_scale=full_scale)
            level = noise
            if sensor and noise is None:
                sensor.update_noise(manifest, exposures.values)
                level = sensor.noise
            capture = exposures.capture(white=white, balance=balance, noise=level, previous=capture)
            restore_scan(scan, capture)
            if on_round and is_new:
                on_round(scan)
    finally:
        if capture:
            capture.save(output)
    assert capture
    log.close()
    if saturated := get_progress(capture).saturated:
        message = f"{len(saturated)} saturated measurements were left out; reduce the illumination"
        warnings.warn(message, stacklevel=3)
    return capture


def _read_virtual_scene(
    source: object, scene: np.ndarray | PathLike | None, size: Size | None
) -> np.ndarray | None:
    """Return the grey `scene` of a virtual bench from 0 to 1, or None if `source` is a device."""
    if isinstance(source, Bench) == (scene is None):
        raise FewpixError("a virtual bench needs `scene=`, and devices exclude it")
    if scene is None:
        return None
    if isinstance(scene, np.ndarray):
        pixels = convert_to_unit_range(validate_image(scene))
    else:
        pixels = read_scene(scene, grey=True)
    if pixels.shape != tuple(size or pixels.shape[:2]):
        raise FewpixError(f"`scene=` must be grey and match `size=`, not of shape {pixels.shape}")
    return pixels


@dataclass(frozen=True)
class _ScanLog:
    """The directory that stores each round's request and exposures, and the scan's `digest`."""

    directory: Path
    digest: str

    @classmethod
    def open(cls, output: Path, digest: str) -> _ScanLog:
        """Return the log for the capture `output`, which must be new or of an interrupted scan."""
        if output.suffix != ".npz":
            raise FewpixError(f"a scan's output is a capture; end {output} in .npz")
        directory = output.with_suffix(".exposures")
        marker = directory / _MARKER_FILE
        existing = next(filter(Path.exists, (output, directory)), None)
        if existing and not (marker.is_file() and marker.read_text() == digest):
            raise FewpixError(
                f"{existing} is not an interrupted scan with these settings; give another name"
            )
        return cls(directory, digest)

    def iterate_requests(self, scan: Scan) -> Iterator[tuple[int, np.ndarray]]:
        """Yield each round's index and request: the stored ones, and then those of `scan`.

        A stored request is not recomputed, since the policy's rounding may depend on the machine.
        """
        for round_index in count():
            path = self._get_path("request", round_index)
            indices = np.load(path) if path.exists() else scan.request_indices()
            if indices is None:
                return
            yield round_index, indices

    def record_round(
        self,
        patterns: RequestPatterns,
        expose_round: Callable[[RequestPatterns, int], Iterable[ArrayLike]],
    ) -> tuple[np.ndarray, bool]:
        """Return all exposures of `patterns`, and whether any of them was still pending.

        `expose_round` yields the exposures from a start index on.
        """

        def save_request() -> None:
            if not (marker := self.directory / _MARKER_FILE).exists():
                marker.write_text(self.digest)
            with open_atomic(self._get_path("request", patterns.round_index)) as staged:
                np.save(staged, patterns.indices)

        path = self._get_path("exposures", patterns.round_index)
        pending = range(count_recorded_exposures(path), patterns.exposure_count)
        exposures = expose_round(patterns, pending.start) if pending else ()
        return record_exposures(path, exposures, pending, save_request), bool(pending)

    def close(self) -> None:
        """Mark the scan as complete, so that no later call resumes it."""
        (self.directory / _MARKER_FILE).unlink()

    def _get_path(self, kind: str, round_index: int) -> Path:
        return self.directory / f"{round_index + 1:03}-{kind}.npy"
