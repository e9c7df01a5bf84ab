"""Estimating the DC coefficients that a masked capture lacks, which its decoder requires.

The estimate is the smoothest image that has the measured coefficients. It minimises the sum of
`log(1 + (difference / edge scale)**2)` over the pixels' first and second differences, which
preserves edges, by iteratively reweighted least squares. A fixed number of iterations keeps the
time proportional to the number of pixels.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from fewpix.sensing.basis import KERNEL_COUNT, TILE_SIDE, Basis
from fewpix.sensing.colour import NEUTRAL_LEVEL, WHITE_LEVEL
from fewpix.sensing.operator import Tiling
from fewpix.sensing.separable import SeparableTransform

# The image is estimated in pixels of `_BINNING` squared, from the kernels that those resolve.
_BINNING = 2
_BAND_SIDE = TILE_SIDE // _BINNING
_BAND = np.arange(KERNEL_COUNT).reshape(TILE_SIDE, -1)[:_BAND_SIDE, :_BAND_SIDE].ravel()
# The order, weight and edge scale of each difference, chosen on the validation images. The edge
# scale is relative to the brightest tile's mean. First differences alone would flatten a highlight.
_TERMS = (1, 0.5, 0.06), (2, 1.0, 0.04)
# Only the bounding box of the tiles without DC is estimated, with this margin.
_MARGIN_TILES = 2
_PASS_COUNT, _STEP_COUNT = 4, 12


def complete_measurements(y: np.ndarray, mask: np.ndarray, basis: Basis) -> np.ndarray:
    """Return `y`, (tile rows, tile columns, 256), with an estimate of each DC that `mask` lacks.

    Far from every measurement the estimate is the mean of the measured DC. Without any, the mean
    is the neutral grey level. A `y` that is not finite is returned unchanged.

    >>> from fewpix.sensing.basis import BASES
    >>> y = np.zeros((1, 3, 256), np.float32)
    >>> y[0, ::2, 0] = 2, 6
    >>> complete_measurements(y, y != 0, BASES["walsh"])[0, :, 0].round(2).tolist()
    [2.0, 4.0, 6.0]
    """
    has_dc = mask[..., 0]
    if has_dc.all() or not np.isfinite(y).all():
        return y
    completed = y.copy()
    measured_dc = y[has_dc, 0] if has_dc.any() else [TILE_SIDE * NEUTRAL_LEVEL / WHITE_LEVEL]
    completed[~has_dc, 0] = np.mean(measured_dc, dtype=np.float64)
    region = tuple(
        slice(max(indices.min() - _MARGIN_TILES, 0), indices.max() + 1 + _MARGIN_TILES)
        for indices in np.nonzero(~has_dc)
    )
    band, is_free = completed[region].take(_BAND, 2).astype(float), ~mask[region].take(_BAND, 2)
    if scale := np.abs(band).max() / TILE_SIDE:
        band = scale * _minimise_differences(band / scale, is_free, _bin_transform(basis))
        np.copyto(completed[region][..., 0], band[..., 0], where=is_free[..., 0])
    return completed


def _bin_transform(basis: Basis) -> SeparableTransform:
    """Return the transform whose adjoint gives the mean pixels of the kernels `_BAND`."""
    functions = basis.functions[:_BAND_SIDE].reshape(_BAND_SIDE, -1, _BINNING).mean(2)
    origin = basis.tiling.origin // _BINNING
    return SeparableTransform(functions, Tiling(_BAND_SIDE, origin, basis.tiling.border))


def _minimise_differences(
    band: np.ndarray, is_free: np.ndarray, transform: SeparableTransform
) -> np.ndarray:
    """Return `band`, with the coefficients `is_free` changed to make its image smooth."""
    size = transform.tiling.get_full_size(band.shape[:2])
    terms = list(product((0, 1), _TERMS))

    def apply_hessian(weights: list[Any], coefficients: np.ndarray) -> np.ndarray:
        image, result = transform.adjoint(coefficients, size), np.zeros(size)
        for (axis, (order, _, _)), weight in zip(terms, weights, strict=True):
            differences = np.diff(image, order, axis)
            differences *= weight
            result += _transpose_difference(differences, order, axis)
        return transform.forward(result)

    # The Jacobi preconditioner: the unweighted energy of each kernel, up to a common factor.
    padded = np.pad(transform.functions, ((0, 0), (2, 2)))
    energy = sum(weight * np.square(np.diff(padded, order)).sum(1) for order, weight, _ in _TERMS)
    preconditioner = is_free / np.add.outer(energy, energy).ravel()
    weights: list[Any] = [weight for _, (_, weight, _) in terms]
    for index in range(_PASS_COUNT):
        if index:
            image = transform.adjoint(band, size)
            weights = [
                weight / (1 + np.square(np.diff(image, order, axis) / edge_scale))
                for axis, (order, weight, edge_scale) in terms
            ]
        band = _minimise_quadratic(partial(apply_hessian, weights), band, preconditioner)
    return band


def _transpose_difference(differences: np.ndarray, order: int, axis: int) -> np.ndarray:
    """Apply the transpose of `numpy.diff` of `order` along `axis`."""
    zeros = np.zeros_like(differences.take(range(order), axis))
    return np.diff(np.concatenate([zeros, (-1) ** order * differences, zeros], axis), order, axis)


def _minimise_quadratic(
    apply_hessian: Callable[[np.ndarray], np.ndarray], x: np.ndarray, preconditioner: np.ndarray
) -> np.ndarray:
    """Reduce `x' H x` by conjugate gradients. Elements whose `preconditioner` is 0 are fixed."""
    residual, direction, previous_norm = -apply_hessian(x), np.zeros_like(x), 1.0
    for _ in range(_STEP_COUNT):
        step = preconditioner * residual
        if (norm := float(np.vdot(residual, step))) < 1e-12:
            break
        direction *= norm / previous_norm
        direction += step
        change = apply_hessian(direction)
        step_size, previous_norm = norm / np.vdot(direction, change), norm
        x = x + step_size * direction
        residual -= step_size * change
    return x
