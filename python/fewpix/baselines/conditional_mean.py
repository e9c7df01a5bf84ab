"""Estimating the measurements that a fixed-pattern capture lacks, under the Gaussian prior."""

import numpy as np
from scipy import fft
from scipy.sparse.linalg import LinearOperator, cg

from fewpix.baselines import prior
from fewpix.sensing.operator import SensingOperator, Size

# The assumed noise in grey levels of a scene with the prior's mean. It regularises the system.
_NOISE = 2.0
# The limits of the conjugate gradient solver.
_MAX_STEP_COUNT, _TOLERANCE = 150, 1e-4


def fill_missing_measurements(
    y: np.ndarray, mask: np.ndarray, sensing: SensingOperator, size: Size
) -> np.ndarray:
    """Return `y`, with the conditional mean of each measurement where `mask` is false.

    The scene's mean is fitted to the measurements, so `y` may be in any units.

    Args:
        y: Measurements, (tile rows, tile columns, M).
        mask: Whether each was measured.
        sensing: The operator.
        size: The image's (height, width).

    >>> import fewpix
    >>> sensing = fewpix.load("dmd-10").sensing
    >>> y = sensing.forward(np.full((16, 32), 0.25))
    >>> mask = np.arange(y.size).reshape(y.shape) < 26
    >>> np.allclose(fill_missing_measurements(y * mask, mask, sensing, (16, 32)), y, atol=1e-4)
    True
    """
    if mask.all() or not (scale := float(np.abs(y[mask]).max(initial=0))):
        return np.where(mask, y, 0)
    spectrum = prior.compute_dct_spectrum(size).astype(np.float32)
    noise_variance = np.broadcast_to(np.square(_NOISE / 255 * sensing.norms), y.shape)[mask]

    def apply_covariance(weights: np.ndarray) -> np.ndarray:
        """Return `A C A'` times the measured `weights`, for every measurement."""
        full = np.zeros(y.shape, np.float32)
        full[mask] = weights
        coefficients = fft.dctn(sensing.adjoint(full, size), norm="ortho")
        return sensing.forward(fft.idctn(spectrum * coefficients, norm="ortho"))

    uniform, measured = sensing.forward(np.ones(size, np.float32)), y[mask] / scale
    mean = measured @ uniform[mask] / max(float(np.square(uniform[mask]).sum()), 1e-12)
    covariance = prior.compute_cross_covariance(sensing.kernels, 0)
    variances = np.broadcast_to((covariance * sensing.kernels).sum((1, 2)), y.shape)[mask]
    shape = len(measured), len(measured)
    gram = LinearOperator(
        shape, lambda x: apply_covariance(x)[mask] + noise_variance * x, dtype=float
    )
    jacobi = LinearOperator(shape, lambda x: x / (variances + noise_variance + 1e-12), dtype=float)
    residual = measured - mean * uniform[mask]
    weights = cg(gram, residual, rtol=_TOLERANCE, maxiter=_MAX_STEP_COUNT, M=jacobi)[0]
    return np.where(mask, y, scale * (mean * uniform + apply_covariance(weights)))
