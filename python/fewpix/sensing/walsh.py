"""The Walsh-Hadamard transform of a whole image, and its factorisation into tiles.

Along one axis, the Walsh function of sequency `k * tile_count + r` is function `k` of a tile times
function `r` of the tile grid for even `k`, or function `tile_count - 1 - r` for odd `k`.
"""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from fewpix.sensing.basis import build_walsh_functions

# The longest axis that one matrix product transforms faster than two smaller ones.
_MAX_DENSE_LENGTH = 256


def factor_sequencies(tile_length: int, tile_count: int) -> np.ndarray:
    """Return the sequency of each product of a tile function (axis 0) and a grid function (axis 1).

    >>> factor_sequencies(2, 4).tolist()
    [[0, 1, 2, 3], [7, 6, 5, 4]]
    """
    sequencies = np.arange(tile_length * tile_count).reshape(tile_length, tile_count)
    sequencies[1::2] = sequencies[1::2, ::-1].copy()
    return sequencies


def compute_natural_sequencies(length: int) -> np.ndarray:
    """Return the number of sign changes in each row of Sylvester's Hadamard matrix.

    >>> compute_natural_sequencies(8).tolist()
    [0, 7, 3, 4, 1, 6, 2, 5]
    """
    sequencies = np.zeros(1, np.int64)
    while len(sequencies) < length:
        sequencies = np.stack([sequencies, 2 * len(sequencies) - 1 - sequencies], 1).ravel()
    return sequencies


def transform_walsh(planes: np.ndarray) -> np.ndarray:
    """Return the orthonormal Walsh transform of `planes`, (..., height, width), in sequency order.

    The transform is its own inverse. Both sides are powers of two.

    >>> transform_walsh(np.ones((4, 4), np.float32))[0].tolist()
    [4.0, 0.0, 0.0, 0.0]
    """
    planes = _transform_rows(planes)
    if planes.shape[-2] <= _MAX_DENSE_LENGTH:
        return _get_matrix(planes.shape[-2]) @ planes
    return np.ascontiguousarray(_transform_rows(planes.swapaxes(-1, -2)).swapaxes(-1, -2))


@lru_cache(maxsize=16)
def _get_matrix(length: int) -> np.ndarray:
    return build_walsh_functions(length).astype(np.float32)


def _transform_rows(values: np.ndarray) -> np.ndarray:
    """Transform the last axis of `values`, by two factors if it is long."""
    length = values.shape[-1]
    if length <= _MAX_DENSE_LENGTH:
        return (values.reshape(-1, length) @ _get_matrix(length)).reshape(values.shape)
    tile_length = 1 << length.bit_length() // 2
    tile_count = length // tile_length
    products = transform_walsh(values.reshape(-1, tile_count, tile_length)).reshape(values.shape)
    return products.take(np.argsort(factor_sequencies(tile_length, tile_count).T, None), -1)
