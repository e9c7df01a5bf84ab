"""The plain inverse of a tile capture: the image of least norm that fits the measurements."""

import numpy as np

from fewpix.baselines.masked import MaskedOperator
from fewpix.sensing.operator import SensingOperator, Size

# LSQR stops at this relative residual. The step limit keeps it from amplifying the noise in the
# nearly equal kernels of partial tiles.
_TOLERANCE, _MAX_STEPS = 1e-4, 100


def invert_masked(y: np.ndarray, sensing: MaskedOperator, size: Size) -> np.ndarray:
    """Return the inverse transform of `y`, with 0 for each coefficient that was not measured."""
    grid = sensing.basis.tiling.get_full_size(y.shape[:2])
    return sensing.adjoint(y, grid)[: size[0], : size[1]]


def solve_least_norm(y: np.ndarray, sensing: SensingOperator, size: Size) -> np.ndarray:
    """Return the pseudo-inverse of `sensing` applied to `y`, (tile rows, tile columns, M)."""
    from scipy.sparse.linalg import LinearOperator, lsqr

    operator = LinearOperator(
        (y.size, size[0] * size[1]),
        lambda scene: np.ravel(sensing.forward(scene.reshape(size)) / sensing.norms),
        lambda values: sensing.adjoint(values.reshape(y.shape) / sensing.norms, size).ravel(),
        dtype=np.float32,
    )
    target = np.ravel(y / sensing.norms)
    solution = lsqr(operator, target, atol=_TOLERANCE, btol=_TOLERANCE, iter_lim=_MAX_STEPS)[0]
    return np.reshape(solution, size)
