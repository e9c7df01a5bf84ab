"""Estimating a `Calibration` from captures of reference scenes."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.optimize import minimize_scalar

from fewpix.baselines.residual import compute_rms_error
from fewpix.core.errors import FewpixError
from fewpix.core.files import PathLike
from fewpix.io.images import read_scene
from fewpix.io.measurement_files import convert_to_capture, read_measurements
from fewpix.optics.basis_calibration import calibrate_from_basis_scenes
from fewpix.optics.bench import Bench
from fewpix.optics.psf_estimation import PointSpread, estimate_point_spread
from fewpix.sensing.calibration import Calibration
from fewpix.sensing.capture import Capture, is_whole_image_file
from fewpix.sensing.operator import SensingOperator
from fewpix.sensing.request import RequestPatterns
from fewpix.sensing.slm import LEVELS
from fewpix.whole_image.capture import WholeImageCapture

# A capture and its scene, from 0 to 1 and registered pixel for pixel.
ReferencePair = tuple[Capture, np.ndarray]
BasisReferencePair = tuple[WholeImageCapture, np.ndarray]

_ITERATION_COUNT = 30
# The prior standard deviations of a gain relative to the common gain, and of an offset relative to
# the RMS measurement. They determine only what the scenes do not, such as a black tile's gain.
_GAIN_STD, _OFFSET_STD = 0.2, 0.1
# The kernels of masked captures that have fewer measurements than this share a gain and an offset.
_MIN_KERNEL_SAMPLES = 32


def read_reference_pair(
    capture: PathLike,
    image: PathLike,
    sensing: SensingOperator | None = None,
    model: str = "",
    bit_depth: int | None = None,
    variable: str | None = None,
) -> ReferencePair | BasisReferencePair:
    """Read a capture and the image of its scene.

    Args:
        capture: A capture file, or a file of raw measurements.
        image: An image file. Colour is converted to grey if the capture is grey.
        sensing: The operator, which raw measurements require.
        model: The name of the model that `sensing` belongs to.
        bit_depth: The significant bits of a 16-bit `image` that does not declare them.
        variable: The array to read from a `.mat` or `.npz` file of raw measurements.
    """
    if is_whole_image_file(capture):
        whole = WholeImageCapture.load(capture)
        return whole, read_scene(image, grey=not whole.is_colour, bit_depth=bit_depth)
    source = read_measurements(capture, variable=variable)
    grey = read_scene(image, grey=True, bit_depth=bit_depth)
    if sensing:
        size = source.size if isinstance(source, Capture) else (len(grey), grey.shape[1])
        source = convert_to_capture(source, sensing, model, size)
    if not isinstance(source, Capture):
        raise FewpixError(f"{capture} does not contain its kernels; give `model=`")
    return source, read_scene(image, bit_depth=bit_depth) if source.y.ndim == 4 else grey


def calibrate_from_scenes(
    known: Sequence[ReferencePair | BasisReferencePair],
    start: Calibration | None = None,
    *,
    flat_field: bool = True,
) -> Calibration:
    """Fit the gains, the offsets, the flat field, the blur and the shift to reference scenes.

    The model is `y[r, c, m] = gain[m] * light[r, c] * ideal[r, c, m] + offset[m]`, where `ideal`
    measures the blurred and shifted scene. The result inverts it for captures that are acquired
    with the same settings. Masked captures may have any kernels: the blur predicts the gain of
    those that they lack. Whole-image captures may have any patterns, and give one gain and a smooth
    flat field.

    Args:
        known: (capture, scene) pairs. A scene is (height, width) or (height, width, 3), from 0 to
            1, and is registered with its capture pixel for pixel.
        start: The calibration with which the patterns were written and the exposures imported. Its
            look-up table and levels are kept. The default is that of the first capture, if any.
        flat_field: Whether to fit a gain for each tile.

    Raises:
        FewpixError: There is no pair, the scenes are black, or a capture does not match its scene
            or the other captures.
    """
    whole = [(x, scene) for x, scene in known if isinstance(x, WholeImageCapture)]
    tiled = [(x, scene) for x, scene in known if not isinstance(x, WholeImageCapture)]
    if whole and tiled:
        raise FewpixError("the reference captures mix whole-image patterns with a model's")
    if whole:
        return calibrate_from_basis_scenes(whole, start, flat_field)
    return _calibrate_tiles(tiled, start, flat_field)


def _calibrate_tiles(
    known: Sequence[ReferencePair], start: Calibration | None, flat_field: bool
) -> Calibration:
    """Return the result of `calibrate_from_scenes` for captures of a model's patterns."""
    start = start or _get_initial_calibration(known)
    sensing, y, mask, scenes = _stack_planes(known, start)

    def compute_error(expected: np.ndarray) -> np.ndarray:
        gain, offset, light = _fit_gains(y, mask, expected, flat_field)
        return np.asarray((y - offset - gain * light[..., None] * expected) * mask)

    psf = estimate_point_spread(sensing, scenes, compute_error)
    expected = psf.measure_scenes(sensing, scenes)
    gain, offset, light = _fit_gains(y, mask, expected, flat_field)
    error = ((y - offset) / gain / light[..., None] - expected) * mask
    noise = compute_rms_error(error, sensing) / float(np.sqrt(mask.mean()))
    gain = gain * psf.get_attenuation(sensing)
    result = replace(start, gain=1 / gain, offset=-offset / gain, flat=1 / light, noise=noise)
    return replace(result, blur=psf.blur, shift=psf.shift)


def _get_initial_calibration(pairs: Sequence[ReferencePair]) -> Calibration:
    """Return the first capture's calibration, or unit gains with its table and detector levels."""
    if not pairs:
        raise FewpixError("give at least one capture of a reference scene")
    first = pairs[0][0]
    if first.calibration:
        return first.calibration
    gain, flat = np.ones(first.sensing.kernel_count), np.ones(first.y.shape[-3:-1])
    unity = Calibration(first.sensing.identity, first.size, gain, 0 * gain, flat, model=first.model)
    if (acquisition := first.acquisition) is None:
        return unity
    # An estimated white level differs between captures, so the gains absorb the detector's units.
    white = 1.0 if acquisition.white_estimated else acquisition.levels.white
    table, levels = np.array(acquisition.table or LEVELS), replace(acquisition.levels, white=white)
    return replace(unity, table=table, levels=levels, detector=acquisition.detector)


def estimate_gamma_and_balance(
    pairs: Sequence[ReferencePair], calibration: Calibration
) -> tuple[float, float]:
    """Return the gamma and the balance that were uncorrected when `pairs` were acquired.

    No gain corrects them. They are settings for the patterns and the import of later captures.
    """
    sensing, y, mask, scenes = _stack_planes(pairs, calibration)
    size = pairs[0][0].size
    requests = [RequestPatterns(sensing, size, np.argwhere(plane), "array") for plane in mask]
    manifests = [patterns.build_manifest() for patterns in requests]
    # Gamma is partly confounded with blur, so the flat field is fitted again without blur.
    ideal, flat_field = PointSpread().measure_scenes(sensing, scenes), np.ptp(calibration.flat) > 0
    y = (y / _fit_gains(y, mask, ideal, bool(flat_field))[2][..., None])[mask]

    def fit_balance(gamma: float) -> tuple[float, float]:
        """Return the residual sum of squares and the balance of the linear fit at `gamma`."""
        # The regressors are the negative exposure, the positive exposure, and the leakage of the
        # whole field, which does not cancel under an imbalance.
        regressors = []
        for patterns, manifest, scene in zip(requests, manifests, scenes, strict=True):
            light = Bench(gamma=gamma).collect_light(patterns, scene)
            terms = [manifest.compute_measurements(light[parity::2]) for parity in (0, 1)]
            regressors.append(np.stack([*terms, scene.mean() * manifest.scales], 1))
        matrix = np.concatenate(regressors)
        weights = np.linalg.lstsq(matrix, y, rcond=None)[0]
        return float(np.square(matrix @ weights - y).sum()), float(-weights[1] / (weights[0] or 1))

    if requests[0].binary:
        return 1.0, fit_balance(1.0)[1]
    fit = minimize_scalar(lambda x: fit_balance(x)[0], bounds=(0.3, 4), options={"xatol": 0.01})
    return float(fit.x), fit_balance(float(fit.x))[1]


def _stack_planes(
    pairs: Sequence[ReferencePair], calibration: Calibration
) -> tuple[SensingOperator, np.ndarray, np.ndarray, list[np.ndarray]]:
    """Validate `pairs`, and split them into single-channel planes.

    Returns:
        The operator, the measurements (planes, tile rows, tile columns, M) in the units of
        `calibration`, their mask, and the scene of each plane.
    """
    first, measurements, masks, scenes = pairs[0][0], [], [], []
    calibration.check_compatible(first.sensing, first.size)
    for number, (capture, scene) in enumerate(pairs, 1):
        capture.check_compatible(first.sensing, first.model or "the first capture", first.size)
        shape = (*capture.size, 3) if capture.y.ndim == 4 else capture.size
        if scene.shape != shape:
            raise FewpixError(
                f"reference image {number} has shape {scene.shape} and its capture {shape}; "
                "resample the image to the bench's field of view"
            )
        if not np.isfinite(capture.y).all():
            raise FewpixError(f"reference capture {number} has NaN or infinite measurements")
        scaled = capture.y * calibration.get_scale(capture.acquisition)
        planes = np.moveaxis(np.atleast_3d(scene), 2, 0)
        measured = np.ones(scaled.shape, bool) if capture.mask is None else capture.mask
        stacks = (array.reshape(-1, *scaled.shape[-3:]) for array in (scaled, measured))
        for y, mask, plane in zip(*stacks, planes, strict=True):
            if _is_uncorrelated(y, capture.sensing.forward(plane), mask):
                raise FewpixError(
                    f"reference capture {number} does not correlate with its image; check that "
                    "they show the same scene in the same orientation"
                )
            measurements.append(y)
            masks.append(mask)
            scenes.append(plane)
    return first.sensing, np.stack(measurements).astype(np.float64), np.stack(masks), scenes


def _is_uncorrelated(y: np.ndarray, ideal: np.ndarray, mask: np.ndarray) -> bool:
    """Return whether `y` varies between tiles unlike `ideal`. It is false for a uniform scene."""
    ideal, counts = ideal * mask, mask.sum((0, 1)).clip(1)
    actual, expected = ((x - x.sum((0, 1), dtype=float) / counts) * mask for x in (y, ideal))
    if np.linalg.norm(expected) <= 0.1 * np.linalg.norm(ideal):
        return False
    return abs(np.vdot(actual, expected)) <= 0.5 * np.linalg.norm(actual) * np.linalg.norm(expected)


def _fit_gains(
    y: np.ndarray, mask: np.ndarray, ideal: np.ndarray, flat_field: bool
) -> tuple[np.ndarray, ...]:
    """Fit `y = gain[m] * light[r, c] * ideal + offset[m]` by regularised alternating least squares.

    `y` and `ideal` are (planes, tile rows, tile columns, M). Only the elements in `mask` are used.

    Returns:
        `gain` (M,), `offset` (M,) and `light` (tile rows, tile columns).
    """
    grid, kernel_count = y.shape[1:3], y.shape[3]
    _, rows, columns, kernels = np.nonzero(mask)
    y, ideal, tiles = y[mask], ideal[mask], rows * grid[1] + columns
    # Each kernel's index into the parameters. The last index is shared by rarely measured kernels.
    groups = np.arange(kernel_count)
    if not mask.all():
        groups[1:][mask.sum((0, 1, 2))[1:] < _MIN_KERNEL_SAMPLES] = kernel_count
    labels = groups[kernels]
    sum_groups = partial(np.bincount, labels, minlength=kernel_count + 1)
    sum_tiles = partial(np.bincount, tiles, minlength=grid[0] * grid[1])
    common_gain = np.vdot(y, ideal) / (np.vdot(ideal, ideal) or 1)
    if not common_gain:
        raise FewpixError("the reference scenes or their captures are black; give brighter ones")
    y, rms = y / common_gain, np.sqrt(np.square(ideal).mean())
    counts, light = sum_groups(), np.ones(grid[0] * grid[1])
    gain, offset = np.ones(len(counts)), np.zeros(len(counts))
    for _ in range(_ITERATION_COUNT):
        signal, uniform = y - offset[labels], gain[labels] * ideal
        squared_errors = np.square(signal - light[tiles] * uniform)
        variance = sum_groups(squared_errors) / counts.clip(1) + (1e-4 * rms) ** 2
        if flat_field:
            weighted, precision = uniform / variance[labels], _GAIN_STD**-2
            light = sum_tiles(weighted * signal) + precision
            light /= sum_tiles(weighted * uniform) + precision
            light = (light / light.mean()).clip(0.05)
        # The normal equations of each kernel's gain and offset, with the priors as ridge terms.
        x = light[tiles] * ideal
        gain_ridge, offset_ridge = variance / _GAIN_STD**2, variance / (_OFFSET_STD * rms) ** 2
        sum_xx, sum_xy = sum_groups(x * x) + gain_ridge, sum_groups(x * y) + gain_ridge
        sum_x, sum_y, count = sum_groups(x), sum_groups(y), counts + offset_ridge
        gain = (count * sum_xy - sum_x * sum_y) / (count * sum_xx - sum_x**2)
        offset = (sum_y - gain * sum_x) / count
    return gain[groups] * common_gain, offset[groups] * common_gain, light.reshape(grid)
