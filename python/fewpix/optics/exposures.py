"""Reading the raw exposures of a photodiode or a camera, and converting them to a capture."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, cast

import numpy as np

from fewpix.core.errors import FewpixError
from fewpix.core.files import PathLike
from fewpix.io.array_io import check_overload
from fewpix.io.recording import (
    Recording,
    RecordingSource,
    list_source_paths,
    read_recording,
)
from fewpix.io.recording_format import RecordingFormat
from fewpix.optics.basis_exposures import BasisExposures
from fewpix.optics.basis_manifest import is_whole_image
from fewpix.optics.camera import Region
from fewpix.optics.demodulation import build_capture, is_masked
from fewpix.optics.exposure_model import ExposureModel
from fewpix.optics.saturation import Saturation, check_full_scale, find_saturation
from fewpix.optics.tile_recording import (
    average_runs,
    create_grid,
    estimate_run_noise,
    find_recorded,
    is_aligned,
)
from fewpix.optics.tile_spectra import build_cube_capture
from fewpix.optics.unpaired import subtract_tile_references
from fewpix.sensing.calibration import Calibration, Levels
from fewpix.sensing.capture import Capture
from fewpix.sensing.manifest import Manifest, PatternDirectory
from fewpix.whole_image.capture import WholeImageCapture


@dataclass(frozen=True, eq=False)
class Exposures:
    """The detector's values for each frame of a set of patterns.

    Attributes:
        manifest: The description of the frames.
        values: (pairs, 2, cell rows, cell columns) in the detector's units, the negative exposure
            first, or (pairs, 1, cell rows, cell columns) if an amplifier subtracted each pair.
            Spectra have a further last axis of bands.
        saturation: The clipping that was detected, if any.
        hot_pixels: The (row, column) of each camera pixel that was masked.
        pair_count: The number of pairs that were recorded, by default all. Later `values` are 0.
        scatter: The noise that repeated runs show in each band, in grey levels at a white level of
            1, or None.
        wavelengths: The wavelengths of the bands in nm, if they are known.

    >>> import fewpix
    >>> patterns = fewpix.load("fast-10").patterns((16, 16))
    >>> raw = np.array([frame.sum() / 255 for frame in patterns.iterate_frames()])
    >>> Exposures.read(patterns.build_manifest(), raw).capture(white=1).y.shape
    (1, 1, 26)
    """

    manifest: Manifest
    values: np.ndarray
    saturation: Saturation | None = None
    hot_pixels: tuple[tuple[int, int], ...] = ()
    pair_count: int | None = None
    scatter: np.ndarray | None = None
    wavelengths: np.ndarray | None = None

    @property
    def is_spectral(self) -> bool:
        """Whether each exposure is a spectrum."""
        return self.values.ndim == 5

    @cached_property
    def recorded(self) -> np.ndarray:
        """Whether each row of `manifest.indices` was measured before the run stopped."""
        return find_recorded(self.manifest, self.pair_count or len(self.values))

    @property
    def saturated(self) -> tuple[int, ...]:
        """The indices, from 0, of the exposures that are clipped at a rail of the detector."""
        return self.saturation.indices if self.saturation else ()

    @classmethod
    def read(
        cls,
        patterns: Manifest | PathLike,
        raw: RecordingSource,
        *,
        region: Region | None = None,
        full_scale: float | None = None,
        **options: Any,
    ) -> Any:
        """Read a number, a spectrum or a camera frame for each exposure, and detect saturation.

        Args:
            patterns: A pattern directory, or its manifest.
            raw: The recording: an array, a file, a directory of camera frames, or a list of files
                of repeated runs.
            region: The (top, left, height, width) of the cell grid in a camera frame.
            full_scale: The magnitude at which the detector saturates. By default it is detected
                from the data. Infinity disables the detection.
            **options: The fields of `RecordingFormat`, such as `column` or `positive_first`.

        Returns:
            The `Exposures`; or for whole-image patterns their `BasisExposures`, which has the same
            methods.

        Raises:
            FewpixError: The recording does not match the patterns, or contains NaN before its end,
                infinity or, for fixed patterns, an instrument's overload value.
        """
        if is_whole_image(patterns):
            options |= {"region": region, "full_scale": full_scale}
            return BasisExposures.read(cast(PathLike, patterns), raw, **options)
        check_full_scale(full_scale)
        if isinstance(patterns, Manifest):
            manifest, pattern_directories = patterns, set()
        else:
            source = PatternDirectory.load(patterns)
            manifest = source.manifest
            pattern_directories = set(source.files[0].resolve().parents[:2])
        for path in list_source_paths(raw):
            if Path(path).resolve() in pattern_directories:
                raise FewpixError(f"{path} holds the patterns; give the detector's recording")
        recording_format = RecordingFormat(**options)
        check_alignment = partial(is_aligned, manifest, region)
        recording = read_recording(
            raw, recording_format, len(manifest.pairs), 2, manifest.layout.cells, check_alignment
        )
        return cls._from_recording(manifest, recording, recording_format, region, full_scale)

    @classmethod
    def _from_recording(
        cls,
        manifest: Manifest,
        recording: Recording,
        options: RecordingFormat,
        region: Region | None,
        full_scale: float | None,
    ) -> Exposures:
        """Bin and average the samples of `recording`, and detect saturation."""
        is_cube = recording.is_spectral and not options.average_bands
        if manifest.purpose != "image" and (is_cube or not recording.is_complete):
            raise FewpixError("a calibration needs every exposure of its frames, in one band")
        if not is_masked(manifest):
            check_overload(recording.frames, "exposure")
        model = ExposureModel(manifest, recording.group_count)
        grid = create_grid(manifest, recording, region)
        sums = [grid.bin_channel(channel) for channel in range(grid.channel_count)]
        saturation = find_saturation(model, grid, sums, full_scale)
        if saturation and (recording.is_spectral or options.unpaired):
            raise FewpixError(saturation.format_message(len(recording.frames)))
        runs = average_runs(recording, grid, sums)
        if options.unpaired:
            runs = np.stack([subtract_tile_references(model, run) for run in runs])
        if not is_cube:
            runs = runs.mean(-1, keepdims=True)
        # The pairs that were not recorded are 0.
        padded = np.zeros((len(runs), len(manifest.pairs), *runs.shape[2:]))
        padded[:, : recording.group_count] = runs
        values = padded.mean(0) if is_cube else padded.mean(0)[..., 0]
        hot_pixels = tuple((row, column) for row, column in np.argwhere(grid.hot_mask).tolist())
        pair_count, wavelengths = recording.group_count, recording.wavelengths if is_cube else None
        scatter = estimate_run_noise(manifest, padded, pair_count)
        return cls(manifest, values, saturation, hot_pixels, pair_count, scatter, wavelengths)

    def check_saturation(self) -> None:
        """Raise FewpixError if any exposure is saturated."""
        if self.saturation:
            raise FewpixError(self.saturation.format_message(self.values[..., 0, 0].size))

    def capture(
        self,
        levels: Calibration | Levels | None = None,
        *,
        white: float | None = None,
        balance: float | None = None,
        noise: float | None = None,
        previous: Capture | None = None,
    ) -> Any:
        """Subtract each pair of exposures, and return the scaled measurements as a `Capture`.

        If no argument and no stored calibration provides a white level, it is estimated from the
        scene's peak. An adaptive model's saturated measurements are left out of the mask, and so
        are those that the run did not reach. For fixed patterns those are estimated. Spectra give a
        `WholeImageCapture`, in the detector's units unless there is a white level.

        Args:
            levels: A calibration, by default the manifest's, or only the detector's levels.
            white: Overrides `Levels.white`, unless `levels` is a `Levels`.
            balance: Overrides `Levels.balance`, unless `levels` is a `Levels`.
            noise: For an adaptive model, the noise in grey levels. By default it is that of the
                calibration, or else it is estimated from the exposures.
            previous: The capture of a scan's earlier rounds, to which these measurements are added.
                It provides the defaults of `levels`, `white` and `balance`. A white level that was
                estimated is estimated again, for all rounds.

        Raises:
            FewpixError: An exposure of fixed patterns is saturated, or the DC of every tile is;
                the scene is negative; the calibration or `previous` is incompatible; or the frames
                are calibration frames.
        """
        if not self.recorded.any():
            raise FewpixError("the recording ends before its first complete measurement")
        if self.is_spectral:
            if previous or self.manifest.round_index:
                raise FewpixError(
                    "a scan of several rounds has one band; give `average_bands=True`, or write "
                    "the patterns of a cube with `uniform=True`"
                )
            return self._build_cube(levels, white, balance, noise)
        manifest, valid = self.manifest, np.ones(self.manifest.scales.size, bool)
        if self.saturation and is_masked(manifest):
            clipped = self.saturation.mask.reshape(-1, *self.values.shape[1:]).any(1)
            flags = np.zeros_like(self.values[:, 0], bool)
            flags[: len(clipped)] = clipped
            valid = manifest.sum_by_measurement(flags).ravel() == 0
        # A decoder interpolates a missing DC from other tiles, so one of them must have it.
        is_dc, usable = manifest.indices[:, 2] == 0, valid & self.recorded
        if not (is_masked(manifest) and (previous or usable[is_dc if is_dc.any() else ...].any())):
            self.check_saturation()
        scatter = None if self.scatter is None else self.scatter.item()
        options = {"white": white, "balance": balance, "noise": noise, "scatter": scatter}
        return build_capture(
            manifest, self.values, valid, levels, previous, recorded=self.recorded, **options
        )

    def _build_cube(
        self,
        levels: Calibration | Levels | None,
        white: float | None,
        balance: float | None,
        noise: float | None,
    ) -> WholeImageCapture:
        """Return the capture of spectra. The parameters are those of `capture`."""
        calibration, is_scale_known = None, isinstance(levels, Levels) or white is not None
        if not isinstance(levels, Levels):
            calibration = self.manifest.select_calibration(levels)
            levels = calibration.levels if calibration else Levels()
            white = levels.white if white is None else white
            levels = Levels(white, levels.balance if balance is None else balance, levels.dark)
        cube = build_cube_capture(self.manifest, self.values, self.recorded, levels, calibration)
        scatter = None if self.scatter is None else self.scatter / abs(levels.white)
        noises = scatter if noise is None else noise
        return replace(
            cube, noise=noises, wavelengths=self.wavelengths, is_scale_known=is_scale_known
        )
