"""Estimating a whole-image `Calibration` from reference scenes, and for a virtual bench."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from fewpix.core.errors import FewpixError
from fewpix.core.files import PathLike
from fewpix.optics.basis_bench import expose_scene, measure_on_bench
from fewpix.optics.basis_calibration_patterns import BasisCalibrationPatterns
from fewpix.optics.basis_exposures import BasisExposures
from fewpix.optics.basis_ramps import create_calibration
from fewpix.optics.bench import Bench, load_bench
from fewpix.optics.calibration import calibrate_from_ramps
from fewpix.optics.psf_estimation import PointSpread, fit_point_spread
from fewpix.sensing.band_correction import MIN_ILLUMINATION, check_calibration, interpolate_grid
from fewpix.sensing.calibration import Calibration
from fewpix.sensing.operator import Size
from fewpix.whole_image.capture import WholeImageCapture
from fewpix.whole_image.operator import BasisOperator, WholeImageOperator

# A virtual bench measures charts with about this many pixels in total, and at most this many.
_CHART_PIXELS, _MAX_CHARTS = 128**2, 4
# The sampling ratio of a chart, and the most Fourier measurements, which are slow to simulate.
_CHART_RATIO, _MAX_FOURIER_COUNT = 0.25, 1024
# The maximum number of flat-field cells along each axis, and their minimum side in pixels.
_MAX_GRID_LENGTH, _MIN_CELL_SIDE = 8, 4
# The prior standard deviations of the relative illumination, and of its second difference between
# cells. They determine only what the scenes do not, such as the illumination of a black area.
_ILLUMINATION_STD, _CURVATURE_STD = 0.5, 0.03
# The minimum correlation of the measurements, other than the largest, with those of their image.
_MIN_CORRELATION = 0.5


class _Reference(NamedTuple):
    """One band's measurements `y` of `scene`, (H, W), by `operator`."""

    operator: WholeImageOperator
    y: np.ndarray
    scene: np.ndarray


def calibrate_basis_bench(bench: Bench | PathLike, size: Size, seed: int = 0) -> Calibration:
    """Calibrate a virtual bench for all whole-image patterns of `size`, from exposures alone.

    The calibration frames give the response and the flat field. Random binary charts then give the
    blur and the shift. `seed` determines the charts and the noise.
    """
    bench, patterns = load_bench(bench).remove_drift(), BasisCalibrationPatterns(size)
    # A spawned stream makes the noise independent of a scene's that is measured with equal `seed`.
    (rng,) = np.random.default_rng(seed).spawn(1)
    values = expose_scene(bench, patterns, np.ones(size), rng)
    initial = calibrate_from_ramps(BasisExposures.from_values(patterns, values, bench.full_scale))
    if math.prod(size) * _CHART_RATIO < _MAX_GRID_LENGTH:
        return initial
    if all(length.bit_count() == 1 for length in size):
        operator = BasisOperator.create("hadamard", size, _CHART_RATIO)
    else:
        operator = BasisOperator.create("fourier", size, _CHART_RATIO)
        step = -(-operator.measurement_count // _MAX_FOURIER_COUNT)
        operator = operator.select_measurements(slice(None, None, step))
    chart_count = min(-(-_CHART_PIXELS // math.prod(size)), _MAX_CHARTS)
    noise = ndimage.gaussian_filter(rng.standard_normal((*size, chart_count)), (2, 2, 0))
    charts = np.where(noise > 0, 0.8, 0.1)
    capture = measure_on_bench(operator, charts, bench, rng, initial)
    pairs = zip(capture.bands, np.moveaxis(charts, 2, 0), strict=True)
    references = [_Reference(capture.operator, y, chart) for y, chart in pairs]
    psf = fit_point_spread(partial(_compute_residuals, references, 1 / initial.flat))
    return replace(initial, blur=psf.blur, shift=psf.shift)


def calibrate_from_basis_scenes(
    known: Sequence[tuple[WholeImageCapture, np.ndarray]],
    start: Calibration | None,
    flat_field: bool,
) -> Calibration:
    """Return the result of `calibrate_from_scenes` for captures of any whole-image patterns.

    The model is `y = operator.forward(illumination * blurred and shifted scene)`.
    """
    first = known[0][0]
    if (start := start or first.calibration) is None:
        start = create_calibration(first.size)
        if first.acquisition and first.acquisition.table:
            start = replace(start, table=np.array(first.acquisition.table))
    references = _split_references(known, start)
    shape = [
        min(max(n // _MIN_CELL_SIDE, 1), _MAX_GRID_LENGTH) if flat_field else 1 for n in start.size
    ]
    grid, psf = _fit_illumination(references, np.ones((1, 1)), PointSpread()), PointSpread()
    grid = np.full(shape, grid.item())
    for _ in range(2):
        grid = _fit_illumination(references, grid, psf)
        psf = fit_point_spread(partial(_compute_residuals, references, grid))
    grid = _fit_illumination(references, grid, psf)
    gain = float(grid.mean())
    noise = 255 * float(np.sqrt(np.square(_compute_residuals(references, grid, psf) / gain).mean()))
    result = replace(
        start, gain=np.array([1 / gain]), flat=1 / (grid / gain).clip(MIN_ILLUMINATION)
    )
    return replace(result, noise=round(noise, 4), blur=psf.blur, shift=psf.shift)


def _split_references(
    known: Sequence[tuple[WholeImageCapture, np.ndarray]], calibration: Calibration
) -> list[_Reference]:
    """Validate the pairs `known`, and return their bands in the units of `calibration.levels`."""
    references = []
    for number, (capture, scene) in enumerate(known, 1):
        check_calibration(calibration, capture.size)
        bands = capture.bands.mean(0, keepdims=True) if capture.is_cube else capture.bands
        if scene.shape != (shape := (*capture.size, 3) if capture.is_colour else capture.size):
            raise FewpixError(
                f"reference image {number} has shape {scene.shape} and its capture {shape}; "
                "resample the image to the bench's field of view"
            )
        if capture.acquisition:
            calibration.check_table(capture.acquisition.table)
            bands = bands * (capture.acquisition.levels.white / calibration.levels.white)
        for y, plane in zip(bands, np.moveaxis(np.atleast_3d(scene), 2, 0), strict=True):
            references.append(_Reference(capture.operator, y.astype(float), plane))
            if _is_uncorrelated(references[-1]):
                raise FewpixError(
                    f"reference capture {number} does not correlate with its image; check that "
                    "they show the same scene in the same orientation"
                )
    return references


def _is_uncorrelated(reference: _Reference) -> bool:
    """Return whether the measurements contradict the scene's detail. A uniform scene has none."""
    operator, y, scene = reference
    mean_response = operator.forward(np.ones(operator.size)) / operator.norms
    actual, expected = (x / operator.norms for x in (y, operator.forward(scene)))
    weights, total = (
        mean_response / max(mean_response @ mean_response, 1e-9),
        np.linalg.norm(expected),
    )
    actual, expected = (x - (x @ weights) * mean_response for x in (actual, expected))
    if np.linalg.norm(expected) <= 0.1 * total:
        return False
    bound = _MIN_CORRELATION * np.linalg.norm(actual) * np.linalg.norm(expected)
    return bool(abs(actual @ expected) <= bound)


def _compute_residuals(
    references: Sequence[_Reference], grid: np.ndarray, psf: PointSpread
) -> np.ndarray:
    """Return each measurement's error over its norm, under the illumination `grid` and `psf`."""
    illumination, bench = interpolate_grid(grid, references[0].operator.size), psf.bench
    errors = (
        (y - operator.forward(illumination * bench.illuminate_scene(scene))) / operator.norms
        for operator, y, scene in references
    )
    return np.concatenate(list(errors), dtype=float)


def _fit_illumination(
    references: Sequence[_Reference], grid: np.ndarray, psf: PointSpread
) -> np.ndarray:
    """Return the regularised least-squares illumination. The estimate `grid` sets the priors."""
    identity, bench = np.eye(grid.size).reshape(-1, *grid.shape), psf.bench
    normal, projection = np.zeros((grid.size, grid.size)), np.zeros(grid.size)
    for operator, y, scene in references:
        light = bench.illuminate_scene(scene)
        columns = [operator.forward(light * interpolate_grid(x, operator.size)) for x in identity]
        matrix = np.array(columns, float) / operator.norms
        normal, projection = normal + matrix @ matrix.T, projection + matrix @ (y / operator.norms)
    if not (normal.any() and projection.any()):
        raise FewpixError("the reference scenes or their captures are black; give brighter ones")
    if grid.size > 1:
        variance = np.square(_compute_residuals(references, grid, psf) / grid.mean()).mean() + 1e-8
        for axis in (1, 2):
            curvature = np.diff(identity, 2, axis).reshape(grid.size, -1)
            normal += variance / _CURVATURE_STD**2 * curvature @ curvature.T
        normal += variance / _ILLUMINATION_STD**2 * (np.eye(grid.size) - 1 / grid.size)
    return np.linalg.solve(normal, projection).reshape(grid.shape)
