"""The linear MMSE decoder of arbitrary kernels, as the first layers of a graph.

A single layer would need a weight for each pixel of a block and each measurement of the nine or
more tiles around it: a million for 33x33 blocks at a sampling ratio of 10 %. Instead, the layer
`expand` synthesises each pixel from the tiles that cover it, and a few `context` channels carry a
low-rank correction from the other tiles.

At the image border some tiles are missing, and the others need different weights. A convolution
with replicate padding differs from one with zero padding only there, so the context is the sum of
one of each.
"""

from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fewpix.baselines.mmse import solve_synthesis
from fewpix.baselines.prior import PRIOR_MEAN, PRIOR_STD, compute_moments
from fewpix.core.errors import FewpixError
from fewpix.graph.fixed_point import WHITE
from fewpix.graph.ir import Node
from fewpix.graph.ops import Add, Conv, Input
from fewpix.graph.shapes import Window
from fewpix.networks.closed_form import assemble_kernels
from fewpix.sensing.border_mapping import map_borders
from fewpix.sensing.operator import SensingOperator

# Border blocks are weighted by their fraction of an image of this side length.
REFERENCE_SIDE = 256
# The context has at most this many weights, unless that gives fewer than this many channels.
MAX_CONTEXT_WEIGHTS, MIN_CHANNEL_LIMIT = 56_000, 8
# The context omits channels that together would lower the squared error by at most this fraction.
RANK_TOLERANCE = 0.01
# Beyond these limits, the solution takes many minutes or gigabytes. The overlap is the side
# length of a kernel in strides.
MAX_OVERLAP, MAX_STRIDE = 16, 96
MAX_INPUTS, MAX_MOMENTS = 10_000, 400_000_000


class _Axis(NamedTuple):
    """The kernel geometry along one axis, in pixels.

    `before` and `after` are a kernel's overhang beyond its block, rounded up to a multiple of the
    space-to-depth factor.
    """

    stride: int
    before: int
    after: int

    @property
    def offsets(self) -> np.ndarray:
        """The indices of the tiles that decode a block, relative to the block's tile."""
        first, last = (
            max(-(-side_length // self.stride), 1) for side_length in (self.after, self.before)
        )
        return np.arange(-first, last + 1)

    @property
    def support(self) -> np.ndarray:
        """(offsets, stride): whether each tile's kernel covers each pixel of the block."""
        position = np.arange(self.stride) - self.stride * self.offsets[:, None]
        return np.asarray((-self.before <= position) & (position < self.stride + self.after))

    @property
    def tile_count(self) -> int:
        """The image length in tiles at which the central block uses only interior tiles."""
        border_tile_count = -(-max(self.before, self.after) // self.stride)
        return 2 * (int(np.abs(self.offsets).max()) + border_tile_count) + 1

    @property
    def block_weights(self) -> dict[int, float]:
        """The representative blocks, and the fraction of an image's blocks that each represents."""
        counts = dict.fromkeys((0, 1, self.tile_count - 2, self.tile_count - 1), 1.0)
        counts.pop(self.tile_count // 2, None)
        counts[self.tile_count // 2] = max(REFERENCE_SIDE / self.stride - len(counts), 1)
        return {index: count / sum(counts.values()) for index, count in counts.items()}

    @property
    def kernel_span(self) -> slice:
        """The pixels that a kernel covers, among the blocks that its tile decodes."""
        start = int(self.offsets[-1]) * self.stride
        return slice(start - self.before, start + self.stride + self.after)

    def get_synthesis_window(self, factor: int) -> Window:
        """Return the window of the transposed convolution, after space-to-depth by `factor`."""
        stride, before, after = (length // factor for length in self)
        return Window(before + stride + after, stride, before, after, True)


def build_linear_layers(sensing: SensingOperator, noise: np.ndarray, factor: int) -> list[Node]:
    """Return the nodes from the measurements to the initial reconstruction.

    Node names are stored in the model, and a later refit matches them.

    Args:
        sensing: The operator, which must have no border kernels and no extra tiles.
        noise: (M,), the standard deviation of each kernel's noise.
        factor: The space-to-depth factor of the output, a divisor of the stride.

    Raises:
        FewpixError: The tiling is unsupported, or the problem exceeds the size limits.
    """
    rows, columns = axes = _build_axes(sensing, factor)
    stride, kernel_count = rows.stride, sensing.kernel_count
    shape = len(rows.offsets), len(columns.offsets), kernel_count
    direct, gram, cross = _compute_block_moments(sensing, noise, rows, columns)
    max_rank = max(MAX_CONTEXT_WEIGHTS // (len(gram) + kernel_count + stride**2), MIN_CHANNEL_LIMIT)
    analysis, synthesis = _solve_context(gram, cross, direct, max_rank)

    zero_padded = analysis[: len(direct)].unflatten(0, shape).permute(3, 2, 0, 1)
    replicated = analysis[len(direct) :].unflatten(0, (3, 3, -1)).permute(3, 2, 0, 1)
    top, left = (-int(axis.offsets[0]) - 1 for axis in axes)
    zero_padded[..., top : top + 3, left : left + 3] -= replicated
    atoms = assemble_kernels(direct.view(*shape, stride, stride))

    def build_synthesis(name: str, source: str, atoms: Tensor, *axes: _Axis) -> Conv:
        weight = torch.pixel_unshuffle(WHITE * atoms[:, None], factor).transpose(0, 1)
        return build_conv(name, source, weight, *(a.get_synthesis_window(factor) for a in axes))

    windows = (Window(len(a.offsets), 1, -int(a.offsets[0]), int(a.offsets[-1])) for a in axes)
    block = _Axis(stride, 0, 0)
    return [
        Input(name="y", channels=kernel_count),
        build_synthesis("expand", "y", atoms[:, rows.kernel_span, columns.kernel_span], *axes),
        build_conv("near", "y", zero_padded, *windows),
        replace(build_conv("edge", "y", replicated), mirror=np.ones((2, kernel_count), np.float32)),
        Add(name="context", inputs=("near", "edge")),
        build_synthesis("spread", "context", synthesis.unflatten(1, (stride, -1)), block, block),
        Add(name="first", inputs=("expand", "spread")),
    ]


def build_conv(name: str, source: str, weight: Tensor, *windows: Window) -> Conv:
    """Return a float convolution with zero bias. `windows` are 3x3 with padding 1 by default."""
    values, bias = weight.float().contiguous().numpy(), np.zeros(len(weight), np.float32)
    rows, columns = windows or [Window(3, 1, 1, 1)] * 2
    return Conv(name=name, inputs=(source,), weight=values, bias=bias, windows=(rows, columns))


def _build_axes(sensing: SensingOperator, factor: int) -> tuple[_Axis, _Axis]:
    """Return the geometry of the rows and the columns, after checking the size limits."""
    stride, origin = sensing.tiling.stride, sensing.tiling.origin
    count, *side_lengths = sensing.kernels.shape
    if sensing.tiling.extra_tiles or sensing.border_kernels is not None:
        raise FewpixError("these kernels have a custom border; refit their model with `model=`")
    if origin >= min(side_lengths):
        raise FewpixError(f"an origin of {origin} puts the kernels wholly outside their tiles")
    if max(side_lengths) > MAX_OVERLAP * stride or stride > MAX_STRIDE:
        raise FewpixError(
            f"fit takes strides up to {MAX_STRIDE} and kernels up to {MAX_OVERLAP} strides "
            f"wide, not {side_lengths[0]}x{side_lengths[1]} at stride {stride}; is the array "
            "(M, height, width)?"
        )
    overhangs = origin, *(side_length - origin - stride for side_length in side_lengths)
    before, *after = (-(-max(overhang, 0) // factor) * factor for overhang in overhangs)
    rows, columns = (_Axis(stride, before, overhang) for overhang in after)
    input_limit = MAX_INPUTS // (len(rows.offsets) * len(columns.offsets) + 9)
    limit = min(input_limit, MAX_MOMENTS // (rows.tile_count * columns.tile_count * stride) ** 2)
    if count > limit:
        raise FewpixError(f"fit takes up to {limit} kernels of this size and stride, not {count}")
    return rows, columns


def _compute_block_moments(
    sensing: SensingOperator, noise: np.ndarray, rows: _Axis, columns: _Axis
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the direct synthesis weights, and a block's second moments averaged over an image.

    A block's inputs `y` are the measurements of the tiles at `offsets`, which are zero outside the
    image, followed by those of 3x3 tiles that are zero inside it and replicated outside it.

    Returns:
        The MMSE weights (offset tiles * M, pixels) of an interior block from the tiles that cover
        each pixel; `E[y y']`, (inputs, inputs); and `E[y x']`, (inputs, pixels).
    """
    stride, count, grid = rows.stride, sensing.kernel_count, (rows.tile_count, columns.tile_count)
    size = grid[0] * stride, grid[1] * stride
    image_gram, image_cross = compute_moments([*map_borders(sensing, size).values()], size, noise)

    def select_block(row: int, column: int) -> tuple[np.ndarray, np.ndarray]:
        offsets = [*product(rows.offsets, columns.offsets), *product((-1, 0, 1), repeat=2)]
        positions = np.add(offsets, (row, column))
        is_active = ((positions >= 0) & (positions < grid)).all(1)
        is_active[-9:] ^= True
        tiles = np.ravel_multi_index(tuple(positions.T), grid, mode="clip")
        inputs, mask = (tiles[:, None] * count + np.arange(count)).ravel(), is_active.repeat(count)
        gram = image_gram[np.ix_(inputs, inputs)]
        cross = image_cross[:, row * stride :, column * stride :][inputs, :stride, :stride]
        gram[~mask] = gram[:, ~mask] = cross[~mask] = 0
        return gram, cross.reshape(len(inputs), -1)

    gram, cross = select_block(grid[0] // 2, grid[1] // 2)
    support, direct = np.kron(rows.support, columns.support), slice(-9 * count)
    weights = solve_synthesis(gram[direct, direct], cross[direct], support)
    gram[:] = cross[:] = 0
    for row, column in product(rows.block_weights, columns.block_weights):
        for total, moments in zip((gram, cross), select_block(row, column), strict=True):
            moments *= rows.block_weights[row] * columns.block_weights[column]
            total += moments
    return torch.from_numpy(weights), torch.from_numpy(gram), torch.from_numpy(cross)


def _solve_context(
    gram: Tensor, cross: Tensor, direct: Tensor, max_rank: int
) -> tuple[Tensor, Tensor]:
    """Return the low-rank MMSE correction of `direct`: (inputs, rank) and (rank, pixels)."""
    residual = cross - gram[:, : len(direct)] @ direct
    energy = (PRIOR_MEAN**2 + PRIOR_STD**2) * cross.shape[1]
    error = energy - float((direct * (cross + residual)[: len(direct)]).sum())
    # The centre of the 3x3 tiles is never outside the image, so its inputs are always zero.
    gram.diagonal().mul_(1 + 1e-9).masked_fill_(gram.diagonal() == 0, 1)
    cholesky = torch.linalg.cholesky(gram)
    whitened = torch.linalg.solve_triangular(cholesky, residual, upper=False)
    left, values, right = torch.svd_lowrank(whitened, min(2 * max_rank + 16, *residual.shape), 4)
    tail_energy = values.square().flip(0).cumsum(0).flip(0)
    significant_rank = int((tail_energy > RANK_TOLERANCE * (error - tail_energy[0])).sum())
    rank = min(max(significant_rank, 1), max_rank)
    # Splitting each singular value evenly between the two factors limits the range of both.
    scales = values[:rank].sqrt()
    analysis = torch.linalg.solve_triangular(cholesky.T, left[:, :rank] * scales, upper=True)
    return analysis, (right[:, :rank] * scales).T
