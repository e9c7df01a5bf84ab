"""Closed-form initial weights for the networks, from the Gaussian image prior."""

from itertools import product

import numpy as np
import torch
from torch import Tensor

from fewpix.baselines.mmse import solve_synthesis
from fewpix.baselines.prior import compute_moments
from fewpix.graph.fixed_point import WHITE
from fewpix.sensing.border_mapping import BorderMapping

# The assumed standard deviation of the noise on a measurement with a unit-norm kernel.
NOISE = 2 / 255


def compute_measurement_rms(kernels: Tensor) -> Tensor:
    """Return the expected RMS measurement (M,) of the square `kernels` (M, side, side)."""
    span = slice(0, kernels.shape[1])
    gram, _ = compute_moments([_build_tile(kernels, span, span)], (span.stop, span.stop))
    return torch.from_numpy(np.sqrt(gram.diagonal()))


def compute_synthesis_kernels(kernels: Tensor, margin: int = 0) -> Tensor:
    """Return the weights of the MMSE transposed convolution for `kernels` two strides wide.

    The result has the shape of `kernels`, (M, side, side), and is zero within `margin` pixels of
    their edges.
    """
    side_length, stride = kernels.shape[1], kernels.shape[1] // 2
    # Four tiles overlap on the central block of a square that is three strides wide.
    spans = product((slice(0, side_length), slice(stride, stride + side_length)), repeat=2)
    tiles = [_build_tile(kernels, rows, columns) for rows, columns in spans]
    gram, cross = compute_moments(tiles, (3 * stride, 3 * stride), NOISE)
    # (2, stride): the pixels of the block to which each tile along an axis may contribute.
    support = np.stack([np.arange(stride) < stride - margin, np.arange(stride) >= margin])
    block_cross = cross[:, stride:side_length, stride:side_length].reshape(len(cross), -1)
    weights = torch.from_numpy(solve_synthesis(gram, block_cross, np.kron(support, support)))
    return assemble_kernels(weights.view(2, 2, -1, stride, stride)).float() * WHITE


def assemble_kernels(weights: Tensor) -> Tensor:
    """Rearrange the weights of one block into the kernels of a transposed convolution.

    Args:
        weights: (tile rows, tile columns, M, stride, stride), from the tiles around the block.

    Returns:
        (M, tile rows * stride, tile columns * stride). The tile order is reversed, because the
        block lies in the last part of the first tile's kernel.
    """
    return weights.flip(0, 1).permute(2, 0, 3, 1, 4).flatten(3).flatten(1, 2)


def _build_tile(kernels: Tensor, rows: slice, columns: slice) -> BorderMapping:
    return BorderMapping(rows=rows, columns=columns, kernels=kernels.double().numpy(), kernel_set=0)
