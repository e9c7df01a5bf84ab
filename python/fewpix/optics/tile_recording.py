"""Reducing the `Recording` of a model's tile patterns to one value for each exposure and cell."""

import numpy as np

from fewpix.io.array_io import convert_to_luma
from fewpix.io.recording import Recording, estimate_scatter
from fewpix.optics.camera import CellGrid, Region
from fewpix.optics.early_stop import is_other_complete_run, matches_patterns
from fewpix.optics.exposure_model import ExposureModel
from fewpix.optics.multiplexed_exposures import has_aligned_pairs
from fewpix.sensing.calibration import Levels
from fewpix.sensing.manifest import Manifest


def create_grid(manifest: Manifest, recording: Recording, region: Region | None) -> CellGrid:
    """Return the cells of `recording`. Of spectra, they have the band that would saturate first."""
    frames = recording.frames
    if recording.is_spectral:
        extrema = np.array([frames.min((0, 1, 2, 3)), frames.max((0, 1, 2, 3))], float)
        frames = frames[..., [np.abs(extrema).max(0).argmax()]]
    return CellGrid(frames, manifest.layout.cells, region)


def average_runs(recording: Recording, grid: CellGrid, sums: list[np.ndarray]) -> np.ndarray:
    """Return (runs, pairs, 2 or 1, cell rows, cell columns, bands). Colour is converted to luma.

    `sums` is `grid.bin_channel` of each channel.
    """
    if recording.is_spectral:
        return recording.average_samples()[:, :, :, None, None]
    runs, length = [sums], recording.frames.shape[1] // recording.run_count
    if recording.run_count > 1:
        slices = (slice(run * length, (run + 1) * length) for run in range(recording.run_count))
        runs = [[grid.bin_channel(channel, x) for channel in range(len(sums))] for x in slices]
    values = np.moveaxis(np.asarray(runs), 1, -1)
    values = convert_to_luma(values)[..., None] if len(sums) == 3 else values
    return values.reshape(len(runs), -1, recording.group_size, *values.shape[2:])


def is_aligned(manifest: Manifest, region: Region | None, recording: Recording) -> bool:
    """Return whether the short `recording` is evidently of the first frames of `manifest`."""
    if manifest.purpose != "image" or recording.group_size != 2:
        return False
    values = create_grid(manifest, recording, region).bin_channel(0)
    if manifest.multiplexing:
        is_matched = has_aligned_pairs(manifest.multiplexing, values.reshape(-1, 2))
    else:
        labels, areas, _ = ExposureModel(manifest, recording.group_count).statistics
        is_matched = matches_patterns(values.reshape(len(values), -1), areas, 2, labels)
    if not is_matched:
        return False
    differences = np.zeros((len(manifest.pairs), *manifest.layout.cells))
    differences[: recording.group_count] = values[1::2] - values[::2]
    y = manifest.compute_measurements(differences).ravel()
    recorded = find_recorded(manifest, recording.group_count)
    return bool(recorded.any()) and not is_other_complete_run(manifest, y, recorded)


def find_recorded(manifest: Manifest, pair_count: int) -> np.ndarray:
    """Return whether the first `pair_count` pairs determine each row of `manifest.indices`."""
    if pair_count == len(manifest.pairs):
        return np.ones(manifest.scales.size, bool)
    is_missing = np.ones((len(manifest.pairs), *manifest.layout.cells), bool)
    is_missing[:pair_count] = False
    return np.asarray(manifest.sum_by_measurement(is_missing).ravel() == 0)


def estimate_run_noise(manifest: Manifest, runs: np.ndarray, pair_count: int) -> np.ndarray | None:
    """Return each band's noise in the mean of `runs`, in grey levels at a white level of 1.

    `runs` is (runs, pairs, 2 or 1, cell rows, cell columns, bands), of which the first `pair_count`
    pairs were recorded. The result is None for one run, or for identical ones.
    """
    if len(runs) < 2 or manifest.purpose != "image":
        return None
    y = [
        [manifest.compute_measurements(band).ravel() for band in np.moveaxis(differences, -1, 0)]
        for differences in map(Levels().compute_difference, runs)
    ]
    coefficients = np.array(y) / manifest.sensing.norms[manifest.indices[:, 2]]
    recorded = coefficients[..., find_recorded(manifest, pair_count)]
    noise = 255 * estimate_scatter(recorded.swapaxes(1, 2))
    return noise if noise.any() else None
