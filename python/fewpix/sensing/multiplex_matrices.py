"""The Hadamard matrices whose rows give the signs of the tiles in multiplexed frames.

A manifest stores only each matrix's order, so the result for an order must never change.
"""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np

MAX_ORDER = 1024
# Every Hadamard matrix beyond order 2 has an order that is a multiple of this.
ORDER_STEP = 4
_ORDER_2 = np.array([[1, 1], [1, -1]], np.int8)


def has_sign_matrix(order: int) -> bool:
    """Return whether `build_sign_matrix` has a matrix of `order`.

    >>> [order for order in range(30) if has_sign_matrix(order)]
    [1, 2, 4, 8, 12, 16, 20, 24, 28]
    """
    if not 1 <= order <= MAX_ORDER:
        return False
    return order <= 2 or (
        order % ORDER_STEP == 0 and bool(_find_paley_prime(order) or has_sign_matrix(order // 2))
    )


@lru_cache(maxsize=16)
def build_sign_matrix(order: int) -> np.ndarray:
    """Return a read-only int8 Hadamard matrix of `order`, whose rows have sums near 0.

    The columns of Sylvester's or Paley's matrix are multiplied by the Rudin-Shapiro sequence.
    Otherwise one row would open the DC kernel of every tile in one frame, at twice the light of any
    other frame.

    >>> build_sign_matrix(4).tolist()
    [[1, 1, 1, -1], [1, -1, 1, 1], [1, 1, -1, 1], [1, -1, -1, -1]]
    """
    if not has_sign_matrix(order):
        raise ValueError(f"no Hadamard matrix of order {order} is implemented")
    signs = [1 - 2 * ((index & index >> 1).bit_count() % 2) for index in range(order)]
    matrix = (_build_hadamard_matrix(order) * signs).astype(np.int8)
    matrix.flags.writeable = False
    return matrix


def _build_hadamard_matrix(order: int) -> np.ndarray:
    """Return Sylvester's doubling of a smaller matrix if there is one, or else Paley's matrix."""
    if order == 1:
        return np.ones((1, 1), np.int8)
    if has_sign_matrix(order // 2):
        return np.kron(_ORDER_2, _build_hadamard_matrix(order // 2))
    prime = _find_paley_prime(order)
    residues = np.arange(prime)
    characters = np.where(np.isin(residues, residues**2 % prime), 1, -1) * (residues > 0)
    conference = np.ones((prime + 1, prime + 1), int)
    conference[1:, 1:] = characters[(residues - residues[:, None]) % prime]
    conference[:, 0] = characters[-1]
    conference[0, 0] = 0
    identity = np.eye(prime + 1, dtype=int)
    if order == prime + 1:
        return conference + identity
    return np.kron(conference, _ORDER_2) + np.kron(identity, [[1, -1], [-1, -1]])


def _find_paley_prime(order: int) -> int:
    """Return the prime of Paley's first or else second construction of `order`, or else 0."""
    for number, remainder in ((order - 1, 3), (order // 2 - 1, 1)):
        is_prime = number > 2 and all(number % x for x in range(2, math.isqrt(number) + 1))
        if is_prime and number % 4 == remainder:
            return number
    return 0
