"""The complete orthonormal bases from which an adaptive model selects its kernels.

Kernel `16 * u + v` is the outer product of the one-dimensional functions `u` (vertical) and `v`
(horizontal), which are in order of frequency.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from fewpix.sensing.lapped import build_lapped_basis
from fewpix.sensing.operator import SLM_LEVELS, SensingOperator, Tiling
from fewpix.sensing.separable import SeparableTransform

TILE_SIDE = 16
KERNEL_COUNT = TILE_SIDE**2
# Each kernel's radial frequency, in half cycles per tile.
KERNEL_FREQUENCIES = np.hypot(*np.divmod(np.arange(KERNEL_COUNT), TILE_SIDE))
# The kernel indices in order of increasing frequency, which is that of uniform sampling.
UNIFORM_ORDER = np.argsort(KERNEL_FREQUENCIES, kind="stable")


@dataclass(frozen=True, eq=False)
class Basis:
    """A separable orthonormal basis of an image whose sides are multiples of `TILE_SIDE`.

    Attributes:
        name: The key in `BASES`.
        functions: The one-dimensional functions, (16, length), alternately even and odd. They
            overhang a tile by `tiling.origin` pixels at each end, where the image is mirrored.
        tiling: The positions of the tiles.

    >>> y = BASES["lapped"].analyse_image(np.full((16, 32), 0.5))
    >>> y.shape, round(float(y[0, 0, 0]), 3)
    ((1, 2, 256), 8.0)
    """

    name: str
    functions: np.ndarray
    tiling: Tiling

    @cached_property
    def operator(self) -> SensingOperator:
        """The 256 kernels as an 8-bit SLM displays them. Each but the first sums to exactly 0."""
        kernels = np.einsum("ui,vj->uvij", self.functions, self.functions)
        kernels = kernels.reshape(KERNEL_COUNT, *kernels.shape[2:])
        return SensingOperator(np.stack([_round_kernel(kernel) for kernel in kernels]), self.tiling)

    def build_axis_matrix(self, tile_count: int) -> np.ndarray:
        """Return the orthonormal square matrix that transforms an axis of `tile_count` tiles."""
        transform = SeparableTransform(self.functions, self.tiling)
        return transform.analyse_axis(np.eye(tile_count * TILE_SIDE))

    def analyse_image(self, image: np.ndarray) -> np.ndarray:
        """Return the float32 coefficients, (tile rows, tile columns, 256), of an image."""
        return SeparableTransform(self.functions.astype(np.float32), self.tiling).forward(image)


@lru_cache(maxsize=8)
def build_walsh_functions(length: int) -> np.ndarray:
    """Return the orthonormal Walsh functions of a power-of-two `length`, in sequency order."""
    signs = np.ones((1, 1))
    while len(signs) < length:
        signs = np.block([[signs, signs], [signs, -signs]])
    return signs[np.argsort(np.count_nonzero(np.diff(signs), axis=1))] / np.sqrt(length)


def _round_kernel(kernel: np.ndarray) -> np.ndarray:
    """Round a `kernel` that is even or odd along each axis to SLM levels, preserving its sum.

    Otherwise a uniform scene would have non-zero measurements, of about one grey level.
    """
    step, half = np.abs(kernel).max() / SLM_LEVELS, len(kernel) // 2
    # Nine decimals remove the rounding errors by which equal values would be ranked differently.
    exact = np.round(kernel[:half, :half] / step, 9)
    levels = np.floor(exact)
    ranks = np.argsort(np.argsort(np.round(levels - exact, 6), None, kind="stable"))
    levels += ranks.reshape(half, half) < np.rint((exact - levels).sum())
    for axis in (0, 1):
        parity = np.sign((kernel * np.flip(kernel, axis)).sum())
        levels = np.concatenate([levels, parity * np.flip(levels, axis)], axis)
    return levels * step


BASES = {
    "lapped": Basis(
        "lapped", build_lapped_basis(TILE_SIDE), Tiling(TILE_SIDE, TILE_SIDE // 2, "reflect")
    ),
    "walsh": Basis("walsh", build_walsh_functions(TILE_SIDE), Tiling(TILE_SIDE, border="borrow")),
}
