"""Converting a recording of whole-image patterns that has no pattern directory to a capture."""

import math
import warnings
from functools import partial

import numpy as np

from fewpix.core.errors import FewpixError
from fewpix.io.array_io import check_overload
from fewpix.io.recording import (
    Recording,
    RecordingSource,
    estimate_scatter,
    read_recording,
)
from fewpix.io.recording_format import RecordingFormat
from fewpix.optics import bare_checks
from fewpix.optics.basis_recording import find_limit_saturation
from fewpix.optics.early_stop import matches_patterns
from fewpix.optics.unpaired import subtract_all_on
from fewpix.whole_image.capture import WholeImageCapture
from fewpix.whole_image.operator import WholeImageOperator

# A recording that lacks at most this many of all measurements has probably dropped them.
_MAX_DROPPED_COUNT = 2


def read_bare_capture(
    source: RecordingSource,
    options: RecordingFormat,
    operator: WholeImageOperator,
    is_prefix: bool = False,
) -> WholeImageCapture:
    """Return the capture of a recording of the patterns of `operator`, in the detector's units.

    The values are signed measurements, unless `options` has `positive_first` or `negative_first`,
    which declare pairs of exposures, or `unpaired`. Repeated runs set the capture's `noise`.

    Args:
        source: The recording.
        options: Its format.
        operator: The patterns, in display order.
        is_prefix: Whether the recording may have any number of the first patterns, as for a basis.

    Raises:
        FewpixError: The recording cannot be read, or its length or its values contradict `options`.

    >>> from fewpix.whole_image.operator import BasisOperator
    >>> operator = BasisOperator.create("hadamard", (4, 4))
    >>> options = RecordingFormat(positive_first=True)
    >>> read_bare_capture(np.array([9, 1, 6, 4]), options, operator, is_prefix=True).y.tolist()
    [8.0, 2.0]
    """
    group_size, count = 2 if options.declares_pairs else 1, operator.measurement_count
    pattern_sums = operator.forward(np.ones(operator.size, np.float32))
    is_complementary = _find_all_on(operator, pattern_sums) == 0
    is_aligned = partial(_is_aligned, pattern_sums) if is_complementary else None
    read_groups = partial(
        read_recording, source, options, group_size=group_size, is_aligned=is_aligned, is_bare=True
    )
    recording = read_groups(None if is_prefix else count)
    if is_prefix and count != recording.group_count >= count - _MAX_DROPPED_COUNT:
        # Unless `options` explain the difference, this raises an error with the remedies.
        recording = read_groups(count)
    check_overload(recording.frames, "exposure")
    if options.declares_pairs or options.unpaired:
        _warn_if_clipped(recording.frames)
    if recording.group_count < count:
        operator = operator.select_measurements(slice(recording.group_count))
        pattern_sums = pattern_sums[: recording.group_count]
    runs = _compute_signed_runs(recording, options, operator, pattern_sums)
    y, totals = runs.mean(0).sum(-1), recording.average_samples().mean(0).sum(-1).ravel()
    if is_prefix and options.repeats != 1:
        bare_checks.check_repetition(y, operator, options)
    if is_complementary:
        bare_checks.check_pairing(totals, options)
    if options.declares_pairs:
        bare_checks.check_dc_pair(y, pattern_sums / np.maximum(operator.norms, 1e-30), totals)
    # Exactly equal values are no exposures, but the measurements of a point in the first pixel.
    elif not (options.subtracted or options.unpaired) and np.ptp(runs, 1).any():
        bare_checks.check_signed(y, operator, pattern_sums)
    bare_checks.check_sign(y, operator, options)
    return _average_runs(runs, recording, options, operator)


def _average_runs(
    runs: np.ndarray, recording: Recording, options: RecordingFormat, operator: WholeImageOperator
) -> WholeImageCapture:
    """Return the capture of the mean of `runs`, (runs, M, bands), with their scatter as noise."""
    is_cube, noise = recording.is_spectral and not options.average_bands, None
    runs = runs if is_cube else runs.mean(-1)
    if len(runs) > 1:
        coefficients = (runs.swapaxes(1, -1) / np.maximum(operator.norms, 1e-30)).swapaxes(1, -1)
        # Identical runs, as from a coarse ADC, give no estimate.
        noise = 255 * scatter if (scatter := estimate_scatter(coefficients)).any() else None
    return WholeImageCapture(
        runs.mean(0), operator, noise, recording.wavelengths if is_cube else None
    )


def _warn_if_clipped(frames: np.ndarray) -> None:
    """Warn if the raw exposures `frames`, as in a `Recording`, reach the limit of an ADC."""
    if saturation := find_limit_saturation(frames, None):
        indices, limit = saturation.indices, saturation.rail
        warnings.warn(
            f"{len(indices)} of {len(frames)} exposures reach {limit:g}, the limit of an ADC, so "
            "their measurements may be clipped; reduce the illumination or the exposure time",
            stacklevel=3,
        )


def _is_aligned(pattern_sums: np.ndarray, recording: Recording) -> bool:
    """Return whether `recording` is evidently of pairs that sum to the first, all-on pattern."""
    if recording.group_size != 2 or recording.group_count > len(pattern_sums):
        return False
    areas = pattern_sums[0] + np.outer(pattern_sums[: recording.group_count], (-1, 1))
    return matches_patterns(recording.average_samples()[0].sum(-1).ravel(), areas.ravel())


def _compute_signed_runs(
    recording: Recording,
    options: RecordingFormat,
    operator: WholeImageOperator,
    pattern_sums: np.ndarray,
) -> np.ndarray:
    """Return the signed measurements of each run, (runs, M, bands)."""
    groups = recording.average_samples()
    if recording.group_size == 2:
        return np.diff(groups, axis=2)[:, :, 0]
    if not options.unpaired:
        return groups[:, :, 0]
    if (all_on := _find_all_on(operator, pattern_sums)) is None:
        raise FewpixError(
            "`unpaired=True` needs patterns from -1 to 1 over the whole image, as Hadamard and "
            "Fourier patterns are, and one of them must be all 1"
        )
    references = np.full(len(pattern_sums), all_on)
    is_zero_mean = np.abs(pattern_sums) < 1e-3 * pattern_sums[all_on]
    return np.stack([subtract_all_on(run, references, is_zero_mean) for run in groups[:, :, 0]])


def _find_all_on(operator: WholeImageOperator, pattern_sums: np.ndarray) -> int | None:
    """Return the index of the pattern that is all 1, if there is one and all cover the image."""
    pixel_count, squared_norms = math.prod(operator.size), np.square(operator.norms)
    is_all_on = np.isclose(pattern_sums, pixel_count) & np.isclose(squared_norms, pixel_count)
    # A sinusoid has half the energy of a binary pattern.
    is_dense = squared_norms.min() > 0.49 * pixel_count
    return int(is_all_on.argmax()) if is_dense and is_all_on.any() else None
