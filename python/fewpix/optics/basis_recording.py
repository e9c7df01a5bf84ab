"""Reading a recording of whole-image frames, and finding its clipped exposures."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np

from fewpix.core.errors import FewpixError
from fewpix.io.recording import (
    Recording,
    RecordingSource,
    estimate_scatter,
    list_source_paths,
    read_recording,
)
from fewpix.io.recording_format import RecordingFormat
from fewpix.optics import basis_demodulation as demodulation
from fewpix.optics.basis_calibration_patterns import BasisCalibrationPatterns
from fewpix.optics.basis_patterns import BasisPatterns, WholeImagePatterns
from fewpix.optics.camera import CellGrid, Region
from fewpix.optics.early_stop import matches_patterns
from fewpix.optics.frame_groups import FrameGroups
from fewpix.optics.saturation import Saturation, find_clipping_limit

type Form = Literal["frames", "subtracted", "unpaired"]


def check_distinct_sources(directory: Path, raw: RecordingSource) -> None:
    """Raise FewpixError if `raw` names the pattern directory or its frames."""
    for path in list_source_paths(raw):
        if Path(path).resolve() in (directory.resolve(), directory.resolve() / "frames"):
            raise FewpixError(f"{path} holds the patterns; give the detector's recording")


def require_measurement(patterns: WholeImagePatterns, count: int) -> int:
    """Return `patterns.count_usable_exposures(count)`. Raise FewpixError if they are too few."""
    if count < (minimum := patterns.min_exposure_count):
        raise FewpixError(f"there are {count} exposures, and these frames need at least {minimum}")
    return patterns.count_usable_exposures(count)


def read_frames(
    patterns: WholeImagePatterns, raw: RecordingSource, options: RecordingFormat
) -> tuple[Recording, Form]:
    """Return the recording `raw` of `patterns`, and its form."""
    is_aligned = partial(_is_aligned, patterns)
    if isinstance(patterns, BasisPatterns) and not patterns.is_differential:
        options = options if patterns.pairs else replace(options, unpaired=False)
        has_pairs = options.declares_pairs or options.subtracted or options.layout == "halves"
        if has_pairs or options.unpaired:
            raise FewpixError("these frames are not in pairs; omit the options that describe pairs")
        return read_recording(
            raw, options, patterns.exposure_count, 1, (1, 1), is_aligned
        ), "frames"
    if options.subtracted or options.unpaired:
        form: Form = "subtracted" if options.subtracted else "unpaired"
        return read_recording(raw, options, patterns.exposure_count // 2), form
    return read_recording(
        raw, options, patterns.exposure_count // 2, 2, (1, 1), is_aligned
    ), "frames"


def _is_aligned(patterns: WholeImagePatterns, recording: Recording) -> bool:
    """Return whether a short `recording` is evidently of the first frames of `patterns`."""
    if not isinstance(patterns, BasisPatterns) or not patterns.pairs:
        return False
    if not (count := patterns.count_usable_exposures(len(recording.frames))):
        return False
    values = recording.frames[:count].sum((1, 2, 3), float)
    if patterns.operator.basis == "haar" or not patterns.is_differential:
        return FrameGroups.from_patterns(patterns, count).is_aligned(values)
    areas = np.where(patterns.operator.indices[: count // 2, None] == 0, (0.0, 1.0), 0.5)
    return matches_patterns(values.sum(1), areas.ravel())


def estimate_run_scatter(recording: Recording, is_averaged: bool) -> np.ndarray | None:
    """Return `BasisExposures.scatter`, which is None unless the runs of `recording` differ."""
    if recording.run_count < 2:
        return None
    runs = recording.average_samples().reshape(recording.run_count, len(recording.frames), -1)
    scatter = estimate_scatter(runs.mean(2, keepdims=True) if is_averaged else runs)
    return scatter if scatter.any() else None


def bin_frames(
    frames: np.ndarray, region: Region | None, full_scale: float | None
) -> tuple[np.ndarray, Saturation | None, tuple[tuple[int, int], ...]]:
    """Return the exposures, (n, channels), their clipping at a known limit, and the hot pixels.

    `frames` is `Recording.frames`.
    """
    if frames.shape[2:4] == (1, 1) and region is None:
        return frames[:, :, 0, 0].mean(1, float), find_limit_saturation(frames, full_scale), ()
    grid, saturation = CellGrid(frames, (1, 1), region), None
    values = np.stack([grid.bin_channel(i)[:, 0, 0] for i in range(frames.shape[-1])], 1)
    if (limit := find_clipping_limit(grid.compute_extrema(), full_scale)) is not None:
        mask = np.broadcast_to(grid.find_clipped_cells(abs(limit))[:, 0], values.shape)
        saturation = Saturation.from_mask(mask, limit)
    return values, saturation, tuple((y, x) for y, x in np.argwhere(grid.hot_mask).tolist())


def find_limit_saturation(frames: np.ndarray, full_scale: float | None) -> Saturation | None:
    """Return the clipping of `Recording.frames` at `full_scale` or at an ADC's limit."""
    if (limit := find_clipping_limit(frames, full_scale)) is None:
        return None
    is_clipped = (frames >= abs(limit)) | (frames <= -abs(limit))
    return Saturation.from_mask(is_clipped.any((1, 2, 3)), limit)


def revise_saturation(
    patterns: WholeImagePatterns, values: np.ndarray, saturation: Saturation | None
) -> Saturation | None:
    """Return the clipping of `values`, (n, bands), given the `saturation` at an ADC's limit code.

    A point of 255 in a simulated scene reaches such a code, but the groups' sums stay equal.
    """
    if saturation is None:
        return _find_rail_saturation(patterns, values)
    if isinstance(patterns, BasisPatterns) and patterns.pairs:
        groups = FrameGroups.from_patterns(patterns, len(values))
        deviations, _ = groups.compute_deviations(groups.compute_means(values))
        if deviations.size and not deviations.any() and np.ptp(values):
            return None
    return saturation


def _find_rail_saturation(patterns: WholeImagePatterns, values: np.ndarray) -> Saturation | None:
    """Return the clipping of `values`, (n, bands), at a rail that the frames' redundancy shows."""
    tested = values
    if isinstance(patterns, BasisCalibrationPatterns):
        tested, patterns = values[len(patterns.ramp_levels) :], patterns.grid_patterns
    assert isinstance(patterns, BasisPatterns)
    # An inverting amplifier has its highest value at the all-off frame, which comes first.
    starts_dark = not patterns.pairs or patterns.operator.indices[0] == 0
    sign = -1 if starts_dark and tested[1].sum() < tested[0].sum() else 1
    if patterns.pairs:
        rails = FrameGroups.from_patterns(patterns, len(tested)).find_rails(sign * tested)
    else:
        rails = demodulation.find_unpaired_rails(patterns, sign * tested)
    mask = sign * values >= rails
    return Saturation.from_mask(mask, np.median(values[mask])) if mask.any() else None
