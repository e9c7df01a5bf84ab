"""Estimating the detector's noise from the redundancy between the two exposures of each pair.

The two frames of every Walsh function sum to the same frame, so the differences between a tile's
pair sums are pure noise. Lapped kernels have combinations of frames that cancel only approximately.
Both cases are one Gaussian model: a tile's exposures are its frames applied to a random scene of
unknown contrast, plus white noise.
"""

import numpy as np
from scipy.linalg import null_space

from fewpix.optics.multiplexed_exposures import estimate_group_noise
from fewpix.sensing.manifest import Manifest
from fewpix.sensing.operator import SLM_LEVELS
from fewpix.sensing.patterns import Patterns

# The limits of the sample that is analysed.
_MAX_TILES, _MAX_PAIRS_PER_TILE = 24, 40
# The correlation between adjacent pixels in each scene prior: white noise, and a photograph.
_PIXEL_CORRELATIONS = (0.0, 0.9)
# The candidates for the noise variance and for a scene's variance, relative to that of the data.
_NOISE_GRID, _CONTRAST_GRID = np.geomspace(1e-8, 2, 72), np.geomspace(1e-4, 30, 20)
# The minimum significant decrease in the deviance, from that of the lowest noise variance.
_MIN_IMPROVEMENT = 25


def estimate_noise(manifest: Manifest, values: np.ndarray, valid: np.ndarray) -> float:
    """Return the maximum-likelihood noise of a measurement, or 0 if it is not significant.

    Args:
        manifest: The description of the frames.
        values: The exposures, (pairs, 2 or 1, cell rows, cell columns). Differences give 0.
        valid: (n,), whether each row of `manifest.indices` is unsaturated.

    Returns:
        The standard deviation in grey levels, at a white level of 1.
    """
    if values.shape[1] != 2 or not valid.any():
        return 0.0
    if manifest.multiplexing:
        return estimate_group_noise(manifest, manifest.multiplexing, values, valid)
    sums = np.stack([manifest.sum_by_measurement(values[:, i]).ravel() for i in (0, 1)], 1)[valid]
    indices, scales = manifest.indices[valid], manifest.scales.ravel()[valid]
    patterns = Patterns(manifest.sensing, manifest.size, manifest.layout.detector)
    groups = list(manifest.layout.group_by_tile(indices).items())
    # Tiles are sampled in proportion to their measurement counts.
    ends = np.cumsum([len(rows) for _, rows in groups])
    positions = (np.arange(_MAX_TILES) + 0.5) * ends[-1] / _MAX_TILES
    spectra = []
    for tile, rows in (groups[index] for index in np.unique(np.searchsorted(ends, positions))):
        rows, levels = rows[:_MAX_PAIRS_PER_TILE], patterns.get_patch(tile).levels
        frames = levels.reshape(-1, 2, *levels.shape[1:])[indices[rows, 2]] / SLM_LEVELS
        # An exposure's noise times this factor is that of a measurement.
        factor = np.sqrt(2 * np.square(scales[rows]).mean())
        if (spectrum := _decompose_exposures(frames, sums[rows] * factor)) is not None:
            spectra.append(spectrum)
    if not spectra:
        return 0.0
    variances = _NOISE_GRID * np.mean([energies.mean() for _, energies in spectra])
    deviances = np.sum([_compute_deviance(*spectrum, variances) for spectrum in spectra], 0)
    if deviances[0] - deviances.min() < _MIN_IMPROVEMENT:
        return 0.0
    return 255 * float(np.sqrt(variances[deviances.argmin()]))


def _decompose_exposures(
    frames: np.ndarray, exposures: np.ndarray
) -> tuple[np.ndarray, np.ndarray] | None:
    """Project one tile's `exposures`, (pairs, 2), onto the principal axes of each scene prior.

    `frames` is (pairs, 2, height, width). The dark level and the scene's mean are removed from the
    negative and the positive exposures separately, so an imbalance does not affect the result.

    Returns:
        The eigenvalues, with a mean of 1, and the squared projections, both (priors, axes); or None
        if the exposures have no redundancy or do not vary.
    """
    pair_count, _, height, width = frames.shape
    parities, frames = np.tile(np.eye(2), pair_count), frames.reshape(-1, height, width)
    areas = frames.mean((1, 2))
    axes = null_space(np.concatenate([parities, parities * areas]), 1e-9)
    residual, frames = exposures.ravel() @ axes, np.tensordot(axes, frames, (0, 0))
    if len(residual) < 2 or not (residual.any() and frames.any()):
        return None
    eigenvalues, energies = [], []
    for correlation in _PIXEL_CORRELATIONS:
        left, right = (
            correlation ** np.abs(np.subtract.outer(n, n)) for n in map(np.arange, (height, width))
        )
        covariance = np.tensordot(left @ frames @ right, frames, ((1, 2), (1, 2)))
        spectrum, vectors = np.linalg.eigh(covariance)
        eigenvalues.append(spectrum.clip(0) / spectrum.mean())
        energies.append(np.square(residual @ vectors))
    return np.array(eigenvalues), np.array(energies)


def _compute_deviance(
    eigenvalues: np.ndarray, energies: np.ndarray, noise_variances: np.ndarray
) -> np.ndarray:
    """Return -2 log likelihood for each of `noise_variances`, at the best prior and contrast."""
    scene_variances = (energies.mean() * _CONTRAST_GRID)[:, None, None] * eigenvalues
    variances = noise_variances[:, None, None, None] + scene_variances
    return np.asarray((np.log(variances) + energies / variances).sum(-1).min((1, 2)))
