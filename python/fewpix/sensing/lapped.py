"""The lapped orthogonal transform that initialises learned kernels."""

import numpy as np


def build_lapped_kernels(count: int, stride: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the `count` 2-D basis functions of lowest frequency, and their parities.

    The kernels for a smaller `count` are a prefix of those for a larger one.

    Returns:
        The kernels, (count, 2 * stride, 2 * stride), and the signs, (2, count), by which a vertical
        and a horizontal flip multiply each kernel.
    """
    frequencies = sorted(np.ndindex(stride, stride), key=lambda pair: (np.hypot(*pair), pair))
    vertical, horizontal = np.array(frequencies[:count]).T
    basis = build_lapped_basis(stride)
    kernels = basis[vertical][:, :, None] * basis[horizontal][:, None, :]
    signs = (-1.0) ** np.stack([vertical, horizontal])
    return kernels.astype(np.float32), signs.astype(np.float32)


def build_lapped_basis(stride: int) -> np.ndarray:
    """Return (stride, 2 * stride) orthonormal functions by frequency, alternately even and odd.

    Each is a DCT-II function of one tile, passed through a butterfly across both tile edges. The
    butterfly rotates the odd part of the samples around an edge by a DCT-II and a DCT-IV, so that
    the functions decay smoothly.
    """
    half = stride // 2
    positions = np.arange(half) + 0.5
    dct4 = np.sqrt(2 / half) * np.cos(np.pi / half * np.outer(positions, positions))
    exchange, identity = np.eye(half)[::-1], np.eye(half)
    rotation = exchange @ _build_dct2(half).T @ dct4 @ exchange
    butterfly = np.block([[identity, exchange], [exchange, -identity]]) / np.sqrt(2)
    prefilter = butterfly @ np.block([[identity, 0 * identity], [0 * identity, rotation]])
    return _build_dct2(stride) @ np.kron(np.eye(2), prefilter @ butterfly)[half : half + stride]


def _build_dct2(size: int) -> np.ndarray:
    """Return the orthonormal (size, size) DCT-II matrix."""
    matrix = np.cos(np.pi / size * np.outer(np.arange(size), np.arange(size) + 0.5))
    return matrix / np.linalg.norm(matrix, axis=1, keepdims=True)
