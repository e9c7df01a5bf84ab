"""Converting pairs of exposures to a capture, with a specified or an estimated white level."""

from dataclasses import replace
from itertools import islice

import numpy as np
from scipy.ndimage import uniform_filter

from fewpix.baselines.conditional_mean import fill_missing_measurements
from fewpix.baselines.fista import iterate_fista, solve_total_variation
from fewpix.baselines.masked import MaskedOperator
from fewpix.baselines.residual import compute_rms_error
from fewpix.core.errors import FewpixError
from fewpix.optics.noise_estimation import estimate_noise
from fewpix.optics.rounds import check_round, merge_rounds
from fewpix.sensing.brightness import estimate_brightness
from fewpix.sensing.calibration import Acquisition, Calibration, Levels, ScanProgress
from fewpix.sensing.capture import Capture
from fewpix.sensing.manifest import Manifest
from fewpix.sensing.masks import find_basis
from fewpix.sensing.operator import Size
from fewpix.sensing.white_level import MIN_PEAK

# A white level of 1 is kept if the scene peaks between a quarter of white and white. These limits
# include the error of the peak's estimate on the validation images.
_MAX_PEAK = 1.08
# An estimated white level exceeds the estimated peak, as a neural decoder resolves more detail.
_HEADROOM = 1.06
# The peak is estimated in a window of at most this many tiles along each axis. Tiles within the
# margin of an edge of the window that lies inside the image are excluded.
_WINDOW_TILES, _MARGIN_TILES = 16, 2
# The number of FISTA steps and the weight of the total variation.
_STEP_COUNT, _TV_WEIGHT = 40, 0.008
_MASKED_STEP_COUNT = 16
# The solver clips a scene at 1, so a scene is scaled to peak below that by this factor.
_SOLVER_HEADROOM = 1.25
# The largest insignificant difference between two residuals, in grey levels.
_RESIDUAL_TOLERANCE = 1.0
# Fine detail, such as text, overshoots up to this peak, but not in a mean over this many pixels.
_MAX_RINGING_PEAK, _RINGING_PIXELS = 1.5, 5
# A masked capture is solved without a regulariser, so it rings more and converges less. These are
# its largest mean over those pixels, and its largest insignificant difference between residuals.
_MASKED_LIMITS = 1.15, 10.0
# The minimum fraction of white pixels in a binary chart.
_CHART_WHITE_FRACTION = 0.1
# With a specified white level, a scene is negative only if it falls below this, where 1 is white.
_NEGATIVE_LIMIT = -0.01
# An estimated noise below that of rounding to 8 bits, in grey levels, is recorded as 0.
_MIN_NOISE = 0.3
NEGATIVE_SCENE_MESSAGE = (
    "these exposures give a negative scene; give `positive_first=True` if each pair starts with "
    "its positive exposure, or if the amplifier inverts"
)


def is_masked(manifest: Manifest) -> bool:
    """Return whether the exposures of `manifest` give a capture with a mask."""
    return manifest.purpose == "image" and find_basis(manifest.sensing) is not None


def build_capture(
    manifest: Manifest,
    values: np.ndarray,
    valid: np.ndarray,
    levels: Calibration | Levels | None = None,
    previous: Capture | None = None,
    *,
    white: float | None = None,
    balance: float | None = None,
    noise: float | None = None,
    recorded: np.ndarray | None = None,
    scatter: float | None = None,
) -> Capture:
    """Return the capture of the exposures `values`, (pairs, 2 or 1, cell rows, cell columns).

    `valid` is whether each row of `manifest.indices` is unsaturated, and `recorded` whether it was
    measured; by default all were. `scatter` is the noise that repeated runs show, in grey levels at
    a white level of 1. The other parameters are those of `Exposures.capture`.
    """
    if manifest.purpose != "image":
        raise FewpixError("these are exposures of calibration frames; give them to `calibrate`")
    if not is_masked(manifest) and (noise or previous or manifest.request is not None):
        raise FewpixError(
            f"`noise=`, `previous=` and a request need an adaptive model, and "
            f"{manifest.model or 'this operator'} has fixed patterns"
        )
    check_round(manifest, previous)
    stored = manifest.calibration or (previous.calibration if previous else None)
    calibration = stored
    if not isinstance(levels, Levels):
        calibration = manifest.select_calibration(levels or stored)
    recorded, raw_noise = np.ones_like(valid) if recorded is None else recorded, 0.0
    if noise is None and is_masked(manifest):
        # A calibration's noise is that of single tiles, and only its read noise is multiplexed.
        if scatter or manifest.multiplexing or not calibration:
            raw_noise = scatter or estimate_noise(manifest, values, valid & recorded)
        if calibration and not raw_noise:
            noise = calibration.noise / float(np.sqrt(manifest.max_group_size))

    def demodulate_pairs(levels: Levels, white_estimated: bool = False) -> Capture:
        acquisition = Acquisition(manifest.layout.detector, levels, manifest.table, white_estimated)
        acquisition = replace(acquisition, multiplex=manifest.max_group_size)
        capture = _demodulate_pairs(manifest, values, valid, recorded, acquisition, calibration)
        capture = replace(capture, noise=raw_noise / abs(levels.white))
        return merge_rounds(previous, capture) if previous else capture

    if isinstance(levels, Levels):
        capture = demodulate_pairs(levels)
    else:
        earlier = previous and previous.acquisition
        if (
            previous
            and white is None
            and not (calibration or (earlier and earlier.white_estimated))
        ):
            white = earlier.levels.white if earlier else 1.0
        levels = calibration.levels if calibration else earlier.levels if earlier else Levels()
        has_white = calibration is not None or white is not None
        white = (levels.white if calibration else 1.0) if white is None else white
        levels = Levels(white, levels.balance if balance is None else balance, levels.dark)
        capture = demodulate_pairs(levels)
        _check_sign(capture, _NEGATIVE_LIMIT if has_white else 0)
        if not has_white:
            capture = demodulate_pairs(replace(levels, white=_estimate_white(capture)), True)
    if noise is None:
        noise = capture.noise if capture.noise >= _MIN_NOISE else 0
    return replace(capture, noise=noise)


def _demodulate_pairs(
    manifest: Manifest,
    values: np.ndarray,
    valid: np.ndarray,
    recorded: np.ndarray,
    acquisition: Acquisition,
    calibration: Calibration | None,
) -> Capture:
    """Subtract each pair, sum it over its tile's cells and apply the manifest's scales."""
    y, mask = manifest.compute_measurements(acquisition.levels.compute_difference(values)), None
    # An amplifier that subtracts each pair has an additional gain, which a calibration lacks.
    if calibration and values.shape[1] == 1:
        calibration = replace(calibration, levels=acquisition.levels)
    if is_masked(manifest):
        usable = valid & recorded
        measurements, selected = y.ravel()[usable], tuple(manifest.indices[usable].T)
        y = np.zeros((*manifest.layout.tiles, manifest.sensing.kernel_count))
        mask = np.zeros(y.shape, bool)
        y[selected], mask[selected] = measurements, True
        saturated = tuple(map(tuple, manifest.indices[~valid].tolist()))
        acquisition = replace(
            acquisition, progress=ScanProgress(1, saturated, manifest.scan_settings)
        )
    capture = Capture(y, manifest.size, manifest.sensing, manifest.model, mask=mask)
    capture = replace(capture, calibration=calibration, acquisition=acquisition)
    if mask is None and not recorded.all():
        return _complete_capture(capture, recorded.reshape(y.shape))
    return capture


def _complete_capture(capture: Capture, recorded: np.ndarray) -> Capture:
    """Return a fixed-pattern `capture`, with an estimate of each measurement not `recorded`."""
    # The estimate is of calibrated measurements, so the calibration's affine map is inverted.
    y, offset, unit = (
        replace(capture, y=x).apply_calibration().y
        for x in (capture.y, np.zeros(recorded.shape), np.ones(recorded.shape))
    )
    y = fill_missing_measurements(y, recorded, capture.sensing, capture.size)
    estimates = np.divide(y - offset, unit - offset, np.zeros_like(y), where=unit != offset)
    return replace(capture, y=np.where(recorded, capture.y, estimates))


def _check_sign(capture: Capture, limit: float) -> None:
    """Raise FewpixError if the scene is mostly negative, and falls below `limit`."""
    y, sensing = capture.apply_calibration().y, capture.sensing
    minimum, peak, _ = estimate_brightness(y, sensing)
    if not minimum < min(limit, -1.5 * peak):
        return
    # That estimate ignores the image's border and the scene's non-negativity, so confirm that
    # swapping the exposures of each pair reduces the residual.
    swapped = replace(capture, y=-capture.y).apply_calibration()
    (tiles, size, _), scale = _select_window(swapped), -minimum * _SOLVER_HEADROOM
    residuals = [_solve_scene(x / scale, capture, tiles, size)[1] for x in (swapped.y, y)]
    if residuals[0] + _RESIDUAL_TOLERANCE < residuals[1]:
        raise FewpixError(NEGATIVE_SCENE_MESSAGE)


def _estimate_white(capture: Capture) -> float:
    """Return 1 if the scene is well exposed at that white level, and otherwise its peak."""
    scale = estimate_brightness(capture.y, capture.sensing).peak
    if not 0 < scale < np.inf:
        return 1.0
    tiles, size, interior = _select_window(capture)
    scene, residual = _solve_scene(capture.y / scale / _SOLVER_HEADROOM, capture, tiles, size)
    scene = scene * (scale * _SOLVER_HEADROOM)
    peak = float(scene[interior].max())
    if MIN_PEAK <= peak <= _MAX_PEAK or peak <= 0:
        return 1.0
    if _MAX_PEAK < peak < 3:
        # Detail that the kernels do not resolve causes ringing above white, unless it is clipped.
        smoothed_peak = uniform_filter(scene, _RINGING_PIXELS)[interior].max()
        max_smoothed_peak, tolerance = _MASKED_LIMITS if capture.basis else (1, _RESIDUAL_TOLERANCE)
        is_ringing = peak < _MAX_RINGING_PEAK and smoothed_peak <= max_smoothed_peak
        scene, clipped_residual = _solve_scene(capture.y, capture, tiles, size)
        is_feasible = clipped_residual <= residual * scale * _SOLVER_HEADROOM + tolerance
        if is_feasible and (is_ringing or (scene > 0.95).mean() >= _CHART_WHITE_FRACTION):
            return 1.0
    return float(f"{peak * _HEADROOM:.4g}")


def _select_window(capture: Capture) -> tuple[tuple[slice, ...], Size, tuple[slice, ...]]:
    """Return the tiles around the brightest one, their image size, and that image's valid part."""
    sensing, y, stride = capture.sensing, capture.y, capture.sensing.tiling.stride
    tiles, size, interior, margin = [], [], [], _MARGIN_TILES * stride
    for axis, length in enumerate(capture.size):
        start, excess = 0, max(y.shape[axis] - _WINDOW_TILES, 0)
        if excess:
            peaks = [estimate_brightness(line, sensing).peak for line in y.swapaxes(0, axis)]
            start = min(max(int(np.argmax(peaks)) - _WINDOW_TILES // 2, 0), excess)
        tiles.append(slice(start, start + _WINDOW_TILES))
        size.append(length - excess * stride)
        interior.append(slice(margin if start else 0, -margin if start < excess else None))
    return tuple(tiles), (size[0], size[1]), tuple(interior)


def _solve_scene(
    y: np.ndarray, capture: Capture, tiles: tuple[slice, ...], size: Size
) -> tuple[np.ndarray, float]:
    """Return a scene from 0 to 1 and of `size` that fits `y[tiles]`, and its residual.

    `y` has the operator and the mask of `capture`. The residual is in grey levels.
    """
    y, initial = y[tiles], np.full(size, 0.3)
    if capture.basis is None or capture.mask is None:
        scene = solve_total_variation(y, capture.sensing, initial, _TV_WEIGHT, _STEP_COUNT)
        return scene, compute_rms_error(capture.sensing.forward(scene) - y, capture.sensing)
    # This runs in every round of a scan, so it omits the slow regulariser.
    sensing = MaskedOperator(capture.basis, capture.mask[tiles])
    scene = next(islice(iterate_fista(y, sensing, initial), _MASKED_STEP_COUNT - 1, None))
    residual = compute_rms_error(sensing.forward(scene) - y, sensing)
    return scene, residual * np.sqrt(y.size / max(sensing.mask.sum(), 1))
