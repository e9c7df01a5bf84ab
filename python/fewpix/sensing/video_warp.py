"""Motion compensation in the coefficient domain, of an image and of the variance of its error.

Each tile has one motion vector (vertical, horizontal): the offset in pixels from the tile to its
content in the previous frame. A lapped basis makes this overlapped block motion compensation.
"""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fewpix.sensing.basis import TILE_SIDE, Basis

# The largest component of a motion vector, in pixels.
MAX_MOTION = 48
_LANCZOS_LOBES = 4
# The steps per pixel to which a vector is rounded, for the coefficients and for their variance.
_PHASE_COUNT, _VARIANCE_PHASE_COUNT = 32, 4
# The half-width, in pixels, of the central difference that gives a function's derivative.
_DERIVATIVE_STEP = 0.02


class Prediction(NamedTuple):
    """The coefficients of the displaced reference, and their derivatives by the motion vector.

    Each array is float32 (tile rows, tile columns, 256).
    """

    coefficients: np.ndarray
    vertical_derivative: np.ndarray
    horizontal_derivative: np.ndarray


class ReferenceFrame:
    """The image of a whole tile grid, from which the next frame is predicted.

    >>> from fewpix.sensing.basis import BASES
    >>> ramp = np.tile(np.arange(48, dtype=np.float32), (16, 1))
    >>> shifted = ReferenceFrame(BASES["walsh"], ramp).predict(np.full((1, 3, 2), 2.0))
    >>> round(float(shifted.coefficients[0, 1, 0]) / 16, 3)
    25.5
    """

    def __init__(self, basis: Basis, image: np.ndarray) -> None:
        self._functions = _build_shifted_functions(basis)
        margin, length = MAX_MOTION + _LANCZOS_LOBES + basis.tiling.origin, self._functions.shape[2]
        self._windows = sliding_window_view(np.pad(image, margin, "symmetric"), (length, length))

    def predict(self, motion: np.ndarray) -> Prediction:
        """Return the prediction for `motion`, (tile rows, tile columns, 2), up to `MAX_MOTION`."""
        pixels, phases = np.divmod(np.rint(motion * _PHASE_COUNT).astype(int), _PHASE_COUNT)
        corners = _list_tile_positions(motion) * TILE_SIDE + pixels + MAX_MOTION
        vertical, horizontal = (self._functions[phases[..., axis]] for axis in (0, 1))
        windows = self._windows[corners[..., 0], corners[..., 1]]
        products = vertical @ windows @ horizontal.swapaxes(2, 3)
        value, derivative = slice(TILE_SIDE), slice(TILE_SIDE, None)
        blocks = (value, value), (derivative, value), (value, derivative)
        return Prediction(*(products[:, :, i, j].reshape(*motion.shape[:2], -1) for i, j in blocks))


def warp_variance(basis: Basis, variance: np.ndarray, motion: np.ndarray) -> np.ndarray:
    """Return the error variance of a prediction, from the `variance` of its reference.

    A shift mixes adjacent tiles and adjacent frequencies, whose errors are taken as independent.
    """
    last = np.array(motion.shape[:2]) - 1
    positions = (_list_tile_positions(motion) + motion / TILE_SIDE).clip(0, last)
    lower = positions.astype(int)
    upper, fractions = np.minimum(lower + 1, last), (positions - lower).astype(np.float32)
    corners = (lower, 1 - fractions), (upper, fractions)
    interpolated = sum(
        variance[rows[..., 0], columns[..., 1]] * (row_weights[..., :1] * column_weights[..., 1:])
        for rows, row_weights in corners
        for columns, column_weights in corners
    )
    matrices = _build_mixing_matrices(basis)
    phases = np.rint(motion * _VARIANCE_PHASE_COUNT).astype(int) % len(matrices)
    tiles = np.reshape(interpolated, (*motion.shape[:2], TILE_SIDE, TILE_SIDE))
    mixed = matrices[phases[..., 0]] @ tiles @ matrices[phases[..., 1]].swapaxes(2, 3)
    return np.asarray(mixed.reshape(variance.shape))


def compute_outside_fraction(motion: np.ndarray) -> np.ndarray:
    """Return the fraction of each tile, (tile rows, tile columns, 1), that entered the frame."""
    positions = _list_tile_positions(motion) + motion / TILE_SIDE
    distances = np.abs(positions - positions.clip(0, np.array(motion.shape[:2]) - 1))
    return np.asarray(1 - (1 - distances.clip(0, 1)).prod(2, keepdims=True), np.float32)


def sum_neighbourhood(values: np.ndarray, weight: float) -> np.ndarray:
    """Filter the tile grid with (`weight`, 1, `weight`) along each axis, replicating its border."""
    for _ in "rows", "columns":
        padded = np.concatenate([values[:1], values, values[-1:]])
        values = (values + weight * (padded[:-2] + padded[2:])).swapaxes(0, 1)
    return values


def _list_tile_positions(motion: np.ndarray) -> np.ndarray:
    """Return the (row, column) of each tile, in the shape of `motion`."""
    return np.moveaxis(np.indices(motion.shape[:2]), 0, 2)


def _shift_functions(basis: Basis, offsets: np.ndarray, length: int) -> np.ndarray:
    """Return (offsets, 16, `length`): the functions, resampled to start at each of `offsets`."""
    positions = offsets[:, None] + np.arange(basis.functions.shape[1])
    distances = np.arange(length) - positions[..., None]
    window = np.sinc(distances / _LANCZOS_LOBES) * (np.abs(distances) < _LANCZOS_LOBES)
    weights = np.sinc(distances) * window
    return np.asarray(basis.functions @ (weights / weights.sum(2, keepdims=True)))


@cache
def _build_shifted_functions(basis: Basis) -> np.ndarray:
    """Return (phases, 32, window length): the 16 shifted functions, then their derivatives."""
    offsets = _LANCZOS_LOBES + np.arange(_PHASE_COUNT) / _PHASE_COUNT
    length = basis.functions.shape[1] + 2 * _LANCZOS_LOBES
    before, centre, after = (
        _shift_functions(basis, offsets + step * _DERIVATIVE_STEP, length) for step in (-1, 0, 1)
    )
    return np.concatenate([centre, (after - before) / (2 * _DERIVATIVE_STEP)], 1).astype(np.float32)


@cache
def _build_mixing_matrices(basis: Basis) -> np.ndarray:
    """Return (shifts within a tile, 16, 16): each shifted function's energy in each frequency."""
    # Two tiles precede the shifted functions, so that the mirrored borders do not reach them.
    tile_count, start = 6, 2 * TILE_SIDE - basis.tiling.origin
    offsets = start + np.arange(0, TILE_SIDE, 1 / _VARIANCE_PHASE_COUNT)
    shifted = _shift_functions(basis, offsets, tile_count * TILE_SIDE)
    energy = np.square(shifted @ basis.build_axis_matrix(tile_count).T)
    energy = energy.reshape(-1, TILE_SIDE, tile_count, TILE_SIDE).sum(2)
    return np.asarray(energy / energy.sum(2, keepdims=True), np.float32)
