"""The operator of a masked capture, and its MMSE estimate, by way of the separable transform."""

from typing import NamedTuple

import numpy as np

from fewpix.baselines import prior
from fewpix.sensing.basis import KERNEL_COUNT, TILE_SIDE, Basis
from fewpix.sensing.operator import Size
from fewpix.sensing.separable import SeparableTransform

# The conjugate gradients stop at this relative residual, or after `_MAX_STEPS`.
_TOLERANCE, _MAX_STEPS = 0.01, 50


class MaskedOperator(NamedTuple):
    """The kernels of `basis` that `mask`, (tile rows, tile columns, 256), selects in each tile.

    It has the interface of a `SensingOperator`. Its kernels are not rounded to an SLM's levels,
    which changes the measurements of a photograph by about 0.1 grey levels RMS.
    """

    basis: Basis
    mask: np.ndarray

    @property
    def norms(self) -> np.ndarray:
        """Each kernel's L2 norm, which is 1."""
        return np.ones(KERNEL_COUNT, np.float32)

    @property
    def transform(self) -> SeparableTransform:
        """The float32 transform of the whole basis."""
        return SeparableTransform(self.basis.functions.astype(np.float32), self.basis.tiling)

    def forward(self, scene: np.ndarray) -> np.ndarray:
        """Return the measurements of `scene`, which are 0 where `mask` is false."""
        return self.transform.forward(scene) * self.mask

    def adjoint(self, y: np.ndarray, size: Size) -> np.ndarray:
        """Return the back-projection of `y` to an image of `size`: the transpose of `forward`."""
        return self.transform.adjoint(y * self.mask, size)


def solve_masked_mmse(
    y: np.ndarray, sensing: MaskedOperator, size: Size, noise: float
) -> np.ndarray:
    """Return the estimate of `solve_mmse`, whose parameters it takes, by conjugate gradients.

    The scene is the whole tile grid with mirrored borders, so the DCT diagonalises its inverse
    covariance. The unknowns are the changes to the coefficients `y`, so that every iterate fits the
    measurements.
    """
    from scipy import fft
    from scipy.sparse.linalg import LinearOperator, cg

    transform, grid = sensing.transform, sensing.basis.tiling.get_full_size(y.shape[:2])
    precision = (1 / prior.compute_dct_spectrum(grid)).astype(np.float32)
    weights = sensing.mask * np.float32((255 / noise) ** 2)

    def apply_precision(image: np.ndarray) -> np.ndarray:
        return transform.forward(fft.idctn(fft.dctn(image) * precision, overwrite_x=True))

    def apply_system(vector: np.ndarray) -> np.ndarray:
        change = vector.reshape(y.shape)
        return np.ravel(apply_precision(transform.adjoint(change, grid)) + weights * change)

    # The Jacobi preconditioner, from the spectrum of each kernel at the centre of a small scene.
    functions = np.pad(sensing.basis.functions, ((0, 0), (TILE_SIDE, TILE_SIDE)))
    energies, length = np.square(fft.dct(functions, norm="ortho")), functions.shape[1]
    kernel_precision = energies @ (1 / prior.compute_dct_spectrum((length, length))) @ energies.T
    diagonal = (weights + kernel_precision.ravel().astype(np.float32)).ravel()
    shape, initial = (y.size, y.size), transform.adjoint(y, grid)
    change, _ = cg(
        LinearOperator(shape, apply_system, dtype=np.float32),
        -apply_precision(initial - np.float32(prior.PRIOR_MEAN)).ravel(),
        rtol=_TOLERANCE,
        maxiter=_MAX_STEPS,
        M=LinearOperator(shape, lambda residual: residual / diagonal, dtype=np.float32),
    )
    return (initial + transform.adjoint(change.reshape(y.shape), grid))[: size[0], : size[1]]
