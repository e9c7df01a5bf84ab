"""Reading measurements that have no capture header, given their basis or their patterns."""

import math
import os
import warnings
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from fewpix.core.errors import FewpixError
from fewpix.core.files import PathLike
from fewpix.io.array_io import check_overload
from fewpix.io.measurement_files import convert_to_capture
from fewpix.io.recording import read_recording
from fewpix.io.recording_format import RecordingFormat
from fewpix.io.recording_samples import read_recorded_array
from fewpix.io.spectra import read_wavelengths, select_bands
from fewpix.optics.bare_recording import read_bare_capture
from fewpix.sensing.operator import SensingOperator, Size
from fewpix.whole_image.basis_format import PLANE_ORDERS, BasisFormat, list_measured_values
from fewpix.whole_image.capture import WholeImageCapture
from fewpix.whole_image.dark_level import subtract_dark_level
from fewpix.whole_image.dense import DenseOperator, TiledOperator
from fewpix.whole_image.format_check import check_format
from fewpix.whole_image.scale import is_negative_scene

type BareSource = np.ndarray | PathLike | list[PathLike]

# The fields of `RecordingFormat` that select an array in a file, that describe its pairs, and
# that select its bands.
_FILE_OPTIONS = {"variable", "column", "raw_dtype", "raw_offset", "raw_channels"}
_PAIR_OPTIONS = {"positive_first", "negative_first", "subtracted", "unpaired"}
BAND_OPTIONS = {"spectra", "wavelengths", "wavelength_range", "average_bands"}


def read_basis_measurements(
    source: BareSource, specified: BasisFormat, recording: RecordingFormat, steps: int | None = None
) -> WholeImageCapture:
    """Return the capture of a sequence of measurements or exposures, or of a coefficient plane.

    Args:
        source: The array, its file, or a file for each run.
        specified: The basis, and the conventions that the caller gave.
        recording: The format of the file, and of the exposures in it.
        steps: The number of phase-shifted exposures of each Fourier frequency, if there are such.

    Raises:
        FewpixError: The values cannot be read, or contradict a default of `specified`.
    """
    if steps is not None:
        return _read_phase_steps(source, specified, recording, steps)
    if (values := _read_stored_array(source, recording, BAND_OPTIONS)) is not None:
        is_spectra = values.ndim == 2 and recording.declares_spectra
        if not is_spectra and (plane := specified.extract_plane(values)) is not None:
            return select_capture_bands(_convert_plane(plane, specified), recording, source)
        if values.shape == specified.size and min(values.shape) > 1 and not is_spectra:
            raise FewpixError(
                "the array has the image's size; omit `order=` if it is a coefficient plane, "
                "flatten it if it is a sequence, or give `spectra=True` if its columns are bands"
            )
        if np.iscomplexobj(values):
            values = np.atleast_1d(np.squeeze(values))
            capture = _convert_values(values, np.arange(len(values)), specified)
            return select_capture_bands(capture, recording, source)
    raw = read_bare_capture(source, recording, specified.create_operator(), is_prefix=True)
    positions = np.arange(raw.measurement_count)
    check_format(specified, specified, raw.y, positions, is_plane=False)
    capture = specified.create_capture(raw.y, positions)
    # The scatter of repeated runs is relative to patterns with an amplitude of 1.
    noise = None if specified.orthonormal else raw.noise
    return replace(capture, noise=noise, wavelengths=raw.wavelengths)


def read_dense_measurements(
    source: BareSource, patterns: np.ndarray, recording: RecordingFormat
) -> WholeImageCapture:
    """Return the capture of the first of `patterns`, (M, height, width), that `source` measures."""
    values = _read_stored_array(source, recording, BAND_OPTIONS | _PAIR_OPTIONS)
    exposure_count = len(patterns) * (2 if recording.declares_pairs else 1)
    is_complete = values is not None and values.shape[:1] == (exposure_count,)
    capture = read_bare_capture(source, recording, DenseOperator(patterns), not is_complete)
    _warn_if_incomplete(capture.measurement_count, len(patterns))
    is_signed = patterns.min() < 0 or _PAIR_OPTIONS & {*recording.list_specified_options()}
    return capture if is_signed else subtract_dark_level(capture)


def read_tiled_measurements(
    source: BareSource, sensing: SensingOperator, size: Size | None, recording: RecordingFormat
) -> WholeImageCapture:
    """Return the capture of the kernels of `sensing`, repeated on each tile of an image of `size`.

    `source` is (tile rows, tile columns, M), with a leading axis of 3 for colour or a last axis of
    bands; a table of (tiles, M); or a recording in that order. An array without bands may have only
    the first kernels of each tile.
    """
    values = _read_stored_array(source, recording, BAND_OPTIONS)
    if values is not None and _has_band_axis(values.shape, sensing.kernel_count):
        operator = TiledOperator(
            sensing, convert_to_capture(values[..., 0], sensing, "", size).size
        )
        capture = WholeImageCapture(values.reshape(-1, values.shape[3]), operator)
        return select_capture_bands(capture, recording, source)
    if values is None or recording.declares_spectra or values.shape[:1] in ((), (values.size,)):
        if size is None:
            raise FewpixError("a sequence of the tiles' measurements needs the image's `size=`")
        return read_bare_capture(source, recording, TiledOperator(sensing, size))
    if 0 < (count := values.shape[-1]) < sensing.kernel_count:
        _warn_if_incomplete(count, sensing.kernel_count)
        sensing = SensingOperator(sensing.kernels[:count], sensing.tiling)
    tiles = convert_to_capture(values, sensing, "", size)
    y = tiles.y.reshape(*tiles.y.shape[:-3], -1).T
    return WholeImageCapture(y, TiledOperator(sensing, tiles.size))


def select_capture_bands(
    capture: WholeImageCapture, recording: RecordingFormat, source: object = None
) -> WholeImageCapture:
    """Apply the `BAND_OPTIONS` of `recording` to `capture`, which was read from `source`."""
    if capture.y.ndim == 1:
        if recording.declares_spectra:
            raise FewpixError("these measurements have one band; omit the options for spectra")
        return capture
    wavelengths = capture.wavelengths
    if recording.wavelengths is not None or wavelengths is None:
        path = source if isinstance(source, str | os.PathLike) else None
        wavelengths = read_wavelengths(recording.wavelengths, path)
    bands = np.arange(capture.band_count)
    bands, wavelengths = select_bands(bands, wavelengths, recording.wavelength_range)
    y, noise = capture.y[:, bands], capture.noise
    noise = None if noise is None else np.broadcast_to(noise, capture.band_count)[bands]
    if not recording.average_bands:
        return replace(capture, y=y, noise=noise, wavelengths=wavelengths)
    mean_noise = None if noise is None else math.hypot(*noise) / len(bands)
    return replace(capture, y=y.mean(1, float), noise=mean_noise, wavelengths=None)


def _has_band_axis(shape: tuple[int, ...], kernel_count: int) -> bool:
    """Return whether `shape` is (tile rows, tile columns, M, bands), and not that of colour."""
    return len(shape) == 4 and shape[2] == kernel_count and shape[::3] != (3, kernel_count)


def _read_stored_array(
    source: BareSource, recording: RecordingFormat, allowed_options: Iterable[str] = ()
) -> np.ndarray | None:
    """Return the array in `source`, or None if the arguments declare it to be a time series."""
    other_options = set(recording.list_specified_options()).difference(
        _FILE_OPTIONS, allowed_options
    )
    return (
        None
        if other_options or isinstance(source, list)
        else read_recorded_array(source, recording)
    )


def _convert_plane(plane: np.ndarray, specified: BasisFormat) -> WholeImageCapture:
    """Return the capture of a coefficient plane. A Haar plane is orthonormal by default."""
    is_haar, is_orthonormal = specified.basis == "haar", specified.orthonormal
    assumed = replace(
        specified,
        order=specified.order or PLANE_ORDERS[specified.basis][0],
        orthonormal=is_haar if is_orthonormal is None else is_orthonormal,
    )
    y, positions = list_measured_values(plane)
    capture = _convert_values(y, positions, assumed)
    check_format(assumed, specified, y, positions, is_plane=True)
    return capture


def _convert_values(
    y: np.ndarray, positions: np.ndarray, assumed: BasisFormat
) -> WholeImageCapture:
    """Return the capture of `y`. Raise FewpixError if the scene's mean is evidently negative."""
    check_overload(np.abs(y), "measurement")
    capture = assumed.create_capture(y, positions)
    if is_negative_scene(capture.operator, capture.bands.sum(0)):
        raise FewpixError(
            "these measurements give a negative scene; each must be the positive exposure minus "
            "the negative one, so negate them"
        )
    return capture


def _read_phase_steps(
    source: BareSource, specified: BasisFormat, recording: RecordingFormat, steps: int
) -> WholeImageCapture:
    """Demodulate the exposures of `(1 + cos(phase + 2 * pi * k / steps)) / 2`, for each k."""
    if specified.basis != "fourier" or steps not in (3, 4) or recording.subtracted:
        raise FewpixError('`steps=` is 3 or 4, for the raw exposures of `basis="fourier"`')
    exposures = read_recording(source, recording, None, steps, is_bare=True)
    check_overload(exposures.frames, "exposure")
    phasors = 4 / steps * np.exp(2j * np.pi * np.arange(steps) / steps)
    y = phasors @ exposures.average_samples().mean(0)
    is_cube = exposures.is_spectral and not recording.average_bands
    capture = _convert_values(y if is_cube else y.mean(1), np.arange(len(y)), specified)
    return replace(capture, wavelengths=exposures.wavelengths if is_cube else None)


def _warn_if_incomplete(count: int, pattern_count: int) -> None:
    if count < pattern_count:
        message = f"the run stopped early: the first {count} of {pattern_count} patterns are used"
        warnings.warn(message, stacklevel=3)
