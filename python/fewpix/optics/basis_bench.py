"""Whole-image patterns on the virtual bench."""

from dataclasses import replace

import numpy as np

from fewpix.core.errors import FewpixError
from fewpix.core.files import PathLike
from fewpix.optics.basis_calibration_patterns import BasisCalibrationPatterns
from fewpix.optics.basis_exposures import BasisExposures
from fewpix.optics.basis_manifest import BasisManifest
from fewpix.optics.basis_patterns import BasisPatterns, WholeImagePatterns
from fewpix.optics.bench import Bench, load_bench
from fewpix.optics.haar_supports import sum_supports
from fewpix.sensing.calibration import Calibration
from fewpix.sensing.slm import LEVELS
from fewpix.whole_image.capture import WholeImageCapture
from fewpix.whole_image.operator import BasisOperator


def measure_on_bench(
    patterns: BasisPatterns | BasisOperator,
    scene: np.ndarray,
    bench: Bench | PathLike,
    rng: np.random.Generator,
    calibration: Calibration | PathLike | None = None,
) -> WholeImageCapture:
    """Return the capture of a scene on a virtual bench, as `import` computes it.

    Args:
        patterns: The frames, or an operator that is displayed in pairs.
        scene: (H, W) or (H, W, bands), from 0 to 1.
        bench: A bench, a preset or a bench file.
        rng: The source of the noise.
        calibration: Provides the look-up table and the levels, and is stored in the capture.

    Raises:
        FewpixError: `expose_scene` or `BasisExposures.capture` raises it.

    >>> operator, rng = BasisOperator.create("haar", (16, 16), 0.25), np.random.default_rng(0)
    >>> float(measure_on_bench(operator, np.ones((16, 16)), Bench(contrast=4), rng).y[0])
    192.0
    """
    patterns = BasisPatterns(patterns) if isinstance(patterns, BasisOperator) else patterns
    bench = load_bench(bench)
    calibration = None if calibration is None else Calibration.load(calibration)
    table = calibration.table if calibration else LEVELS
    manifest = BasisManifest(patterns, None if patterns.binary else table.tolist(), calibration)
    manifest.select_calibration(None)
    values = expose_scene(bench, patterns, scene, rng, table)
    exposures = BasisExposures.from_values(manifest, values, bench.full_scale)
    return exposures.capture(white=None if calibration else bench.white)


def expose_scene(
    bench: Bench,
    patterns: WholeImagePatterns,
    scene: np.ndarray,
    rng: np.random.Generator,
    table: np.ndarray = LEVELS,
) -> np.ndarray:
    """Return the detector's value for each frame, (exposures,) or (exposures, bands).

    `scene` is (H, W) or (H, W, bands), and `table` is the SLM's look-up table. `bench.imbalance`
    applies only to frames in pairs.

    Raises:
        FewpixError: `bench` has a detector array, or `scene` has another size than `patterns`.
    """
    if bench.detector != "photodiode":
        raise FewpixError("whole-image patterns need a bench with a photodiode, not an array")
    if scene.ndim not in (2, 3) or scene.shape[:2] != patterns.size:
        raise FewpixError(f"the scene has shape {scene.shape}, and the patterns {patterns.size}")
    transmittance = bench.get_transmittance(table)
    planes, count = np.moveaxis(np.atleast_3d(scene), 2, 0), patterns.exposure_count

    def transmit_plane(light: np.ndarray, exposures: slice) -> np.ndarray:
        return _transmit_light(patterns, light[None], transmittance, exposures)

    if bench.has_drift:
        light = np.hstack([bench.integrate_drift(x, transmit_plane, count) for x in planes])
    else:
        # All bands share each frame, which is the cost of grey and dithered patterns.
        planes = np.stack([bench.illuminate_scene(plane) for plane in planes])
        light = _transmit_light(patterns, planes, transmittance, slice(0, count))
    if isinstance(patterns, BasisPatterns) and not patterns.is_differential:
        bench = replace(bench, imbalance=0.0)
    return bench.detect_light(light[..., None], rng).reshape(count, *scene.shape[2:])


def _transmit_light(
    patterns: WholeImagePatterns, planes: np.ndarray, transmittance: np.ndarray, exposures: slice
) -> np.ndarray:
    """Return the light, (n, bands), that the frames `exposures` pass from `planes`, (bands, H, W).

    `transmittance` is that of each grey level.
    """
    indices = np.arange(exposures.start, exposures.stop)
    if isinstance(patterns, BasisCalibrationPatterns):
        cells = [np.bincount(patterns.pixel_cells.ravel(), plane.ravel()) for plane in planes]
        return np.asarray(transmittance[patterns.render_cells(indices)] @ np.transpose(cells))
    if isinstance(patterns, BasisPatterns) and patterns.operator.basis != "fourier":
        leakage = transmittance[0] * planes.sum((1, 2))
        modulation = transmittance[-1] - transmittance[0]
        return np.asarray(leakage + modulation * _sum_open_pixels(patterns, planes, indices))
    (height, width), light = patterns.size, []
    scale, pixels = patterns.frame_size[0] // height, planes.reshape(len(planes), -1).T
    for frames in patterns.iterate_batches(exposures.start, exposures.stop):
        weights = transmittance.take(frames)
        if scale > 1:
            weights = weights.reshape(-1, height, scale, width, scale).mean(2).mean(3)
        light.append(weights.reshape(len(frames), -1) @ pixels)
    return np.concatenate(light)


def _sum_open_pixels(
    patterns: BasisPatterns, planes: np.ndarray, exposures: np.ndarray
) -> np.ndarray:
    """Return the sums, (n, bands), of `planes` under Hadamard or Haar frames, by a transform."""
    operator, totals = patterns.operator, planes.sum((1, 2))
    measurements, positions = patterns.locate_frames(exposures)
    supports = totals
    if operator.basis == "haar":
        supports = sum_supports(operator, planes).T[measurements]
    signs = np.where(patterns.pairs & (positions == 0), -1, 1)[:, None]
    sums = (supports + signs * operator.forward(planes).T[measurements]) / 2
    sums[positions < 0] = np.outer(exposures[positions < 0] % 2, totals)
    return np.asarray(sums)
