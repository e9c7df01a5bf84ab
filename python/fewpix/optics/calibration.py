"""Estimating a `Calibration` from exposures of dark, white and ramp frames of a uniform scene."""

import numpy as np

from fewpix.core.errors import FewpixError
from fewpix.optics.basis_exposures import BasisExposures
from fewpix.optics.basis_ramps import calibrate_from_basis_ramps
from fewpix.optics.exposures import Exposures
from fewpix.optics.slm_response import estimate_response, fit_gamma
from fewpix.sensing.calibration import Calibration, Levels
from fewpix.sensing.operator import SLM_LEVELS
from fewpix.sensing.slm import invert_response


def calibrate_from_ramps(exposures: Exposures | BasisExposures) -> Calibration:
    """Estimate the SLM's response, the detector's levels and noise, and the flat field.

    Args:
        exposures: The unsubtracted exposures of `CalibrationPatterns` or
            `BasisCalibrationPatterns` on a uniform white scene.

    Returns:
        A calibration with unit per-kernel gains, and no blur or shift.

    Raises:
        FewpixError: The exposures are of other patterns, subtracted or saturated; the response is
            flat or not monotonic; or a tile receives under 5 % of the mean light.

    >>> import fewpix
    >>> patterns = fewpix.CalibrationPatterns(fewpix.load("fast-10").sensing, (32, 32))
    >>> bench, rng = fewpix.Bench(gamma=2.2), np.random.default_rng(0)
    >>> round(calibrate_from_ramps(bench.expose_scene(patterns, np.ones((32, 32)), rng)).gamma, 1)
    2.2
    """
    if exposures.manifest.purpose != "calibration":
        raise FewpixError(
            "these patterns are for an image; use `fewpix patterns --for-calibration`"
        )
    if isinstance(exposures, BasisExposures):
        has_pairs = exposures.form == "frames"
    else:
        has_pairs = exposures.values.shape[1] == 2
    if not has_pairs:
        raise FewpixError("calibration frames need both exposures of a pair, not their difference")
    exposures.check_saturation()
    if isinstance(exposures, BasisExposures):
        return calibrate_from_basis_ramps(exposures)
    return _calibrate_tiles(exposures)


def _calibrate_tiles(exposures: Exposures) -> Calibration:
    """Return the result of `calibrate_from_ramps` for the frames of a model's tiles."""
    manifest = exposures.manifest
    # Each tile's white level above its dark level, in the negative and the positive exposure.
    white_levels, ramps = np.empty((*manifest.layout.tiles, 2)), []
    for tile, drive_levels, sums in manifest.sum_by_tile(exposures.values):
        signal = sums[drive_levels == SLM_LEVELS].mean(0) - sums[drive_levels == 0].mean(0)
        white_levels[tile] = signal * manifest.scales[tile]
        if len(drive_levels) > 2:
            ramps.append((drive_levels, sums.sum(1)))
    response = estimate_response(ramps[0][0], np.sum([sums for _, sums in ramps], 0))

    negative, positive = white_levels.mean((0, 1))
    light = white_levels.sum(2) / (negative + positive)
    if light.min() < 0.05:
        raise FewpixError(
            f"tile {tuple(np.argwhere(light == light.min())[0].tolist())} receives "
            f"{light.min():.0%} of the mean light; the white scene must fill the field of view"
        )
    dark = exposures.values[manifest.pairs[:, 2] == 0].mean((0, 2, 3))
    levels = Levels(float(negative), float(positive / negative), tuple(dark))
    return Calibration(
        kernels=manifest.sensing.identity,
        size=manifest.size,
        gain=np.ones(manifest.sensing.kernel_count),
        offset=np.zeros(manifest.sensing.kernel_count),
        flat=1 / light,
        table=invert_response(response),
        levels=levels,
        detector=manifest.layout.detector,
        gamma=fit_gamma(response),
        noise=_estimate_noise(exposures, levels, response),
        model=manifest.model,
    )


def _estimate_noise(exposures: Exposures, levels: Levels, response: np.ndarray) -> float:
    """Return the RMS noise on the measurements of a mid-grey scene, in grey levels.

    The frames of a calibration pair are equal, so their difference is noise. Its variance is fitted
    as a linear function of the light: read noise plus shot noise.
    """
    manifest, differences = exposures.manifest, levels.compute_difference(exposures.values)
    samples = [
        np.stack([response[drive_levels] / manifest.scales[tile], np.square(sums)])
        for tile, drive_levels, sums in manifest.sum_by_tile(differences)
    ]
    signals, variances = np.concatenate(samples, 1)
    slope, intercept = np.polyfit(signals, variances, 1)
    kernels = np.abs(manifest.sensing.kernels[manifest.sensing.kernels.any((1, 2))])
    peaks = kernels.max((1, 2))
    # Each kernel's mean exposure of mid-grey, and the grey levels that one pixel of error causes.
    light = kernels.sum((1, 2)) / peaks / 4
    sensitivity = 255 * peaks / np.linalg.norm(kernels, axis=(1, 2))
    noise = np.sqrt(np.mean((intercept + slope * light).clip(0) * sensitivity**2))
    # A decoder distinguishes a noise of exactly 0, so floating-point error must not remain.
    return round(float(noise), 4)
