"""Masks, which record the kernels of a complete basis that were measured in each tile."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from fewpix.core.errors import FewpixError
from fewpix.sensing.basis import BASES, KERNEL_COUNT, Basis
from fewpix.sensing.operator import SLM_LEVELS, SensingOperator


def find_basis(sensing: SensingOperator) -> Basis | None:
    """Return the basis whose kernels `sensing` has, or None for an operator of fixed patterns.

    >>> find_basis(BASES["walsh"].operator).name
    'walsh'
    """
    if sensing.kernel_count != KERNEL_COUNT or sensing.border_kernels is not None:
        return None
    return next((basis for basis in BASES.values() if _has_basis_kernels(sensing, basis)), None)


def validate_mask(mask: np.ndarray | None, shape: tuple[int, ...], name: str) -> np.ndarray:
    """Return the field `name` as a boolean array of `shape`. None selects every measurement."""
    mask = np.ones(shape, bool) if mask is None else np.asarray(mask)
    if mask.shape != shape:
        raise FewpixError(f"{name} has shape {mask.shape}, and its measurements have {shape}")
    if mask.dtype != bool and (mask.dtype.kind not in "fiu" or not np.isin(mask, (0, 1)).all()):
        raise FewpixError(f"{name} must contain only booleans, or 0 and 1")
    return np.ascontiguousarray(mask, bool)


def attach_mask(y: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
    """Return `y` as a `numpy.ma.MaskedArray` that hides the elements where `mask` is false.

    `mask` is the array of that name beside `y` in a file. It has the shape of `y`, or selects the
    same kernels in every tile. Any other is ignored unless `y` could be an adaptive model's.
    """
    if mask is None or (y.shape[-1:] != (KERNEL_COUNT,) and mask.shape != y.shape):
        return y
    if mask.size == KERNEL_COUNT == y.shape[-1]:
        mask = np.broadcast_to(mask.ravel(), y.shape)
    return np.ma.MaskedArray(y, ~validate_mask(mask, y.shape, "mask"))


def infer_mask(y: np.ndarray) -> np.ndarray:
    """Return the mask of coefficients `y`, (..., 256), that are NaN or else 0 where not measured.

    Without NaN, a tile of zeros is black. It gets DC and the kernels that all other tiles share.

    >>> infer_mask(np.array([[1.0, 0.0, np.nan]])).tolist()
    [[True, True, False]]
    """
    if (is_missing := np.isnan(y)).any():
        return np.asarray(~is_missing)
    mask = np.asarray(y != 0)
    is_black = ~mask.any(-1)
    mask[is_black] = mask[~is_black].all(0) & mask.any()
    mask[is_black, 0] = True
    return mask


@lru_cache(maxsize=8)
def _has_basis_kernels(sensing: SensingOperator, basis: Basis) -> bool:
    """Compare to within one SLM level, so that the result is independent of a machine's libm."""
    length = basis.functions.shape[1]
    if sensing.tiling != basis.tiling or sensing.kernels.shape[1:] != (length, length):
        return False
    exact = np.einsum("ui,vj->uvij", basis.functions, basis.functions).reshape(KERNEL_COUNT, -1)
    error = np.abs(sensing.kernels.reshape(exact.shape) - exact)
    return bool(error.max() <= np.abs(exact).max() / SLM_LEVELS)
