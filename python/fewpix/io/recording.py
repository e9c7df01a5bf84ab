"""Assign the samples of a recording to exposures, for any set of patterns."""

import os
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fewpix.core.errors import FewpixError
from fewpix.core.files import PathLike
from fewpix.io.recording_format import RecordingFormat
from fewpix.io.recording_samples import SampleReader, Samples
from fewpix.sensing.operator import Size

# An array, a file or a directory of camera frames; or several files, each with its own runs.
RecordingSource = np.ndarray | PathLike | Sequence[PathLike]
# Runs are misassigned if another assignment of the samples has this fraction of their variance.
_MAX_VARIANCE_RATIO = 0.2


@dataclass(frozen=True, eq=False)
class Recording:
    """The samples of each exposure, in complete groups. A group is a pair, unless stated otherwise.

    Attributes:
        frames: (exposures, runs * samples, height, width, channels), in the detector's units and
            with the negative exposure of each pair first. A photodiode's last three axes have
            length 1, and a spectrometer's channels are its bands.
        group_size: The number of exposures in a group; 1 if they are subtracted or unpaired.
        run_count: The number of runs.
        is_complete: False if the run stopped before the last group.
        is_spectral: Whether the channels are bands.
        wavelengths: The wavelength of each band in nm, if they are known.
    """

    frames: np.ndarray
    group_size: int = 2
    run_count: int = 1
    is_complete: bool = True
    is_spectral: bool = False
    wavelengths: np.ndarray | None = None

    @property
    def group_count(self) -> int:
        """The number of groups that were recorded."""
        return len(self.frames) // self.group_size

    def average_samples(self) -> np.ndarray:
        """Return float64 (runs, groups, `group_size`, channels), summed over a frame's pixels."""
        shape = self.group_count, self.group_size, self.run_count, -1, self.frames.shape[-1]
        return np.moveaxis(self.frames.sum((2, 3), float).reshape(shape).mean(3), 2, 0)


def list_source_paths(source: RecordingSource) -> list[PathLike]:
    """Return the files and directories that `source` names; none if it is an array."""
    items = source if isinstance(source, list | tuple) else [source]
    return [item for item in items if isinstance(item, str | os.PathLike)]


def read_recording(
    source: RecordingSource,
    options: RecordingFormat,
    group_count: int | None,
    group_size: int = 2,
    cells: Size = (1, 1),
    is_aligned: Callable[[Recording], bool] | None = None,
    is_bare: bool = False,
) -> Recording:
    """Read a recording. If the run stopped early, warn and return its complete groups.

    A run stopped early if it ends in NaN. A run that is too short may instead have a dropped sample
    or the wrong `options`, so it is accepted only on `options.partial` or `is_aligned`.

    Args:
        source: The recording.
        options: Its format.
        group_count: The number of groups of patterns, or None to accept any number.
        group_size: The number of frames in a group, such as 3 for three-step Fourier patterns.
            `options.subtracted` and `options.unpaired` reduce it to 1.
        cells: The detector's rows and columns.
        is_aligned: Returns whether a short recording evidently matches the first patterns.
        is_bare: Whether there is no pattern directory. A matrix is then (measurements, bands) by
            default, and an array with three axes is spectra rather than camera frames.

    Raises:
        FewpixError: The recording cannot be read, has the wrong length, or has a NaN or an infinity
            before its end.

    >>> recording = read_recording(np.array([7, 1, 5, 2]), RecordingFormat(positive_first=True), 2)
    >>> recording.average_samples()[0, ..., 0].tolist()
    [[1.0, 7.0], [2.0, 5.0]]
    """
    if group_size > 2 and (options.declares_pairs or options.unpaired):
        raise FewpixError(f"these patterns are in groups of {group_size}, so they have no pairs")
    group_size = 1 if options.subtracted or options.unpaired else group_size
    exposure_count = group_count and group_count * group_size
    sources: list[PathLike | np.ndarray] = [*list_source_paths(source)] or [np.asarray(source)]
    if (run_count := options.repeats or len(sources)) % len(sources):
        raise FewpixError(f"`repeats={run_count}` runs do not divide among {len(sources)} files")
    options = replace(options, repeats=run_count // len(sources))
    readers = (SampleReader(x, options, exposure_count, cells, is_bare) for x in sources)
    files = [reader.read_samples() for reader in readers]
    _check_equal_formats(files)
    splitter = _RunSplitter(options, exposure_count, group_size)
    stacks = [splitter.trim_samples(samples.frames) for samples in files]
    runs = [run for frames in stacks for run in splitter.split_runs(frames)]
    length = max(map(len, runs))
    runs = [run for run in runs if len(run) == length]
    stored_count = max(map(len, stacks)) // (options.samples * options.repeat_count)
    expected_count, first = exposure_count or stored_count, files[0]
    frames = np.concatenate(runs, 1) if len(runs) > 1 else runs[0]
    recording = Recording(
        frames,
        group_size,
        len(runs),
        length == expected_count,
        first.is_spectral,
        first.wavelengths,
    )
    if splitter.is_short(count := min(map(len, stacks))) and not options.partial:
        # One missing measurement is far more probably a dropped sample than an early stop.
        is_plausible = run_count == 1 and recording.group_count not in (0, (group_count or 0) - 1)
        if not (is_plausible and is_aligned and is_aligned(recording)):
            raise FewpixError(splitter.describe_count_error(count))
    if not length:
        raise FewpixError("the recording ends before its first complete measurement")
    if len(runs) < run_count:
        message = f"{run_count - len(runs)} of {run_count} runs stopped early, and are left out"
        warnings.warn(message, stacklevel=2)
    if not recording.is_complete:
        message = f"the run stopped early: {length} of {expected_count} exposures are used"
        warnings.warn(message, stacklevel=2)
    return recording


def estimate_scatter(runs: np.ndarray) -> np.ndarray:
    """Return the RMS standard error of the mean of `runs`, (runs >= 2, measurements, ...).

    The result has shape (...). Each run's gain is fitted first, as the mean of runs whose
    illumination differs is only scaled.

    >>> float(estimate_scatter(np.array([[1.0, 2.0], [2.0, 4.0]])).round(9))
    0.0
    """
    mean, (run_count, count) = runs.mean(0), runs.shape[:2]
    gains = (runs * mean).sum(1) / np.maximum(np.square(mean).sum(0), np.finfo(float).tiny)
    squared_error = np.square(runs - gains[:, None] * mean).sum((0, 1))
    return np.asarray(np.sqrt(squared_error / (run_count * (run_count - 1) * max(count - 1, 1))))


def _check_equal_formats(files: list[Samples]) -> None:
    """Raise FewpixError unless all `files` have the same frame shape and wavelengths."""
    for number, samples in enumerate(files[1:], 2):
        has_equal_shape = samples.frames.shape[1:] == files[0].frames.shape[1:]
        actual, expected = (np.asarray(x.wavelengths) for x in (samples, files[0]))
        if not (has_equal_shape and np.array_equal(actual, expected)):
            raise FewpixError(f"file {number} has another frame size or other bands than the first")


@dataclass(frozen=True)
class _RunSplitter:
    """Splits samples into runs of `exposure_count` exposures, or of any number if that is None."""

    options: RecordingFormat
    exposure_count: int | None
    group_size: int

    @property
    def sample_count(self) -> int | None:
        """The number of samples in all runs of one file."""
        options = self.options
        return self.exposure_count and self.exposure_count * options.samples * options.repeat_count

    def is_short(self, count: int) -> bool:
        """Return whether `count` samples end before a run, or a bare recording's group, does."""
        options = self.options
        if self.sample_count:
            return count < self.sample_count
        return count % (self.group_size * options.samples * options.repeat_count) > 0

    def trim_samples(self, frames: np.ndarray) -> np.ndarray:
        """Return `frames` from `options.start` on. Raise FewpixError if there are too many."""
        options = self.options
        if options.start is not None:
            frames = frames[options.start :][: self.sample_count]
        # Without a known length, an incomplete file does not show where each run or half starts.
        needs_length = options.layout == "halves" or (
            options.repeat_count > 1 and not self.sample_count
        )
        is_long = self.sample_count and len(frames) > self.sample_count
        if is_long or not len(frames) or (needs_length and self.is_short(len(frames))):
            raise FewpixError(self.describe_count_error(len(frames), can_be_partial=False))
        return frames

    def split_runs(self, frames: np.ndarray) -> list[np.ndarray]:
        """Return the complete groups of each run, as (exposures, samples, *frame shape)."""
        length = (self.sample_count or len(frames)) // self.options.repeat_count
        if self.options.repeat_count > 1 and not self.is_short(len(frames)):
            _check_repeats(frames, self.options.repeat_count)
        return [self._group_samples(frames[i : i + length]) for i in range(0, len(frames), length)]

    def _group_samples(self, frames: np.ndarray) -> np.ndarray:
        """Return one run's samples by exposure, without an incomplete group or a tail of NaN."""
        options, size = self.options, self.group_size
        shape = options.samples, *frames.shape[1:]
        group_count = len(frames) // (size * options.samples)
        frames = frames[: group_count * size * options.samples]
        if options.layout == "halves":
            groups = frames.reshape(size, group_count, *shape).swapaxes(0, 1)
        else:
            groups = frames.reshape(group_count, size, *shape)
        groups = groups[: _count_finite_groups(groups[:, :, options.skip :])]
        if options.positive_first:
            groups = -groups.astype(float) if options.subtracted else groups[:, ::-1]
        return groups.reshape(len(groups) * size, *shape)[:, options.skip :]

    def describe_count_error(self, count: int, can_be_partial: bool = True) -> str:
        """Return the error message for `count` samples, with the keywords that it suggests."""
        options = self.options
        message = f"there are {count} {'exposures' if options.samples == 1 else 'samples'}"
        if options.start:
            message += f" after `start={options.start}`"
        factors = [
            f"`{name}={value}`"
            for name, value in (("samples", options.samples), ("repeats", options.repeat_count))
            if value > 1
        ]
        if not (self.exposure_count and self.sample_count):
            factors = ["pairs"] * (self.group_size == 2) + factors
            message += f", which do not divide into {' of '.join(factors) or 'measurements'}"
        else:
            message += f", and these patterns take {self.exposure_count}"
            if factors:
                message += f" exposures of {' and '.join(factors)}, {self.sample_count} in total"
            message += self._suggest_options(count, self.exposure_count, self.sample_count)
        if can_be_partial:
            message += "; if the run stopped early and no sample was dropped, give `partial=True`"
        return message

    def _suggest_options(self, count: int, exposure_count: int, sample_count: int) -> str:
        """Return the options with which `count` samples would be a complete recording."""
        options, message = self.options, ""
        ratio, remainder = divmod(count, exposure_count * options.repeat_count)
        if 2 * count == sample_count and self.group_size == 2:
            message += (
                "; if an amplifier subtracted each pair, give `subtracted=True`, and if only the "
                "positive frames were shown, `unpaired=True`"
            )
        elif count == 2 * sample_count and (options.subtracted or options.unpaired):
            name = "subtracted" if options.subtracted else "unpaired"
            message += f"; if both exposures of each pair were recorded, omit `{name}=True`"
        elif count == 2 * sample_count and self.group_size == 1:
            message += "; if they are pairs, give `positive_first=True` or `negative_first=True`"
        if ratio > 1 and ratio != options.samples:
            message += f"; to average {ratio} samples for each pattern, give `samples={ratio}`"
        if count > sample_count and not count % sample_count:
            run_count = count // sample_count * options.repeat_count
            message += f"; to average {run_count} runs of all patterns, give `repeats={run_count}`"
        if remainder and count > sample_count:
            message += "; `start=N` discards N leading samples, and any after the last pattern"
        return message


def _count_finite_groups(groups: np.ndarray) -> int:
    """Return the number of `groups`, (groups, exposures, ...), before a tail of NaN.

    Raises:
        FewpixError: Another value is NaN or infinite.
    """
    if groups.dtype.kind != "f" or not groups.size:
        return len(groups)
    axes = tuple(range(2, groups.ndim))
    # Extrema propagate NaN, and need no temporary copy of a memory-mapped stack.
    is_finite = np.isfinite(groups.min(axes)) & np.isfinite(groups.max(axes))
    count = len(groups) if is_finite.all() else int(is_finite.all(1).argmin())
    tail = groups[count:]
    if len(tail) and not (
        np.isnan(tail[0, -1]).any()
        and not np.isinf(tail[0]).any()
        and all(np.isnan(group).all() for group in tail[1:])
    ):
        invalid = np.flatnonzero(~is_finite)
        raise FewpixError(
            f"{len(invalid)} exposures are NaN or infinite, from number {invalid[0]} on; only a "
            "run that stopped early may have NaN, in all of its last exposures"
        )
    return count


def _check_repeats(frames: np.ndarray, repeat_count: int) -> None:
    """Raise FewpixError if `frames` repeat each pattern consecutively, instead of each run."""
    totals = frames.sum((1, 2, 3), float)
    between_runs = totals.reshape(repeat_count, -1).var(0).mean()
    between_samples = totals.reshape(-1, repeat_count).var(1).mean()
    if between_samples < _MAX_VARIANCE_RATIO * between_runs:
        raise FewpixError(
            f"the `repeats={repeat_count}` runs differ, but each {repeat_count} consecutive values "
            "agree; give the number of values for each pattern as `samples=`"
        )
