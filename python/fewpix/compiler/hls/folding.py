"""Divide a board's multipliers among the layers of the Vitis project."""

import math
from collections.abc import Callable
from itertools import product
from typing import NamedTuple

from fewpix.compiler.rtl.base_stage import get_grid_size
from fewpix.compiler.rtl.channel_windows import ChannelWindows
from fewpix.graph.dispatch import OperatorTable
from fewpix.graph.ir import Graph, Node
from fewpix.graph.ops import (
    BlockTransform,
    Conv,
    DepthwiseConv,
    MaxPool,
    Multiply,
    ParametricRelu,
    Pointwise,
)
from fewpix.sensing.basis import TILE_SIDE
from fewpix.sensing.operator import Size

# The cycles that an output position takes in addition to its multiplications. This is hls4ml's
# figure for its built-in convolution, and is assumed for the transposed convolution too.
OVERHEAD_CYCLES = 6


class Folding(NamedTuple):
    """The parallelism of one layer that multiplies, or that takes several cycles a position.

    Attributes:
        in_lanes: The input values that are multiplied in each cycle; 0 with no multiplier.
        out_lanes: The output channels that are accumulated in each cycle.
        reuse_factor: The cycles of multiplication for one output position.
        frame_cycles: The estimated cycles for one frame.
    """

    in_lanes: int
    out_lanes: int
    reuse_factor: int
    frame_cycles: int

    @property
    def multipliers(self) -> int:
        """The number of multipliers."""
        return self.in_lanes * self.out_lanes


# A handler lists every folding that a layer's C++ supports, in ascending order of multipliers.
_FOLDINGS = OperatorTable[Callable[..., list[Folding]]]("Vitis folding")


def select_foldings(graph: Graph, tiles: Size, multiplier_budget: float) -> dict[str, Folding]:
    """Return each layer's smallest folding for the shortest frame period within the budget.

    If no period is within `multiplier_budget`, return the foldings for the longest period.
    """
    nodes = (node for node in graph if node.multiplies or type(node) in _FOLDINGS.handlers)
    options = {node.name: _FOLDINGS[node](graph, node, tiles) for node in nodes}
    cycles = [[folding.frame_cycles for folding in foldings] for foldings in options.values()]
    min_period = max([count_port_cycles(graph, tiles), *map(min, cycles)])
    selection: dict[str, Folding] = {}
    for period in sorted({max(count, min_period) for counts in cycles for count in counts}):
        for name, foldings in options.items():
            selection[name] = next(option for option in foldings if option.frame_cycles <= period)
        if sum(folding.multipliers for folding in selection.values()) <= multiplier_budget:
            break
    return selection


def count_port_cycles(graph: Graph, tiles: Size) -> int:
    """Return the minimum cycles for a frame, at one measurement and one pixel per cycle."""
    pixel_count = _count_positions(graph, graph.output.name, tiles)
    return max(pixel_count, math.prod(tiles) * graph.input_channels)


@_FOLDINGS.register(Multiply)
def _list_multiply_foldings(graph: Graph, node: Multiply, tiles: Size) -> list[Folding]:
    channels = graph.shapes[node.name].channels
    return [Folding(1, channels, 1, _count_positions(graph, node.name, tiles))]


@_FOLDINGS.register(Pointwise, ParametricRelu, DepthwiseConv, MaxPool)
def _list_channelwise_foldings(graph: Graph, node: Node, tiles: Size) -> list[Folding]:
    """A table is read once a cycle, and a maximum is taken of all channels at once."""
    channels, tap_count, reads = graph.shapes[node.name].channels, 1, 0
    if isinstance(node, DepthwiseConv | MaxPool):
        tap_count = ChannelWindows(node).tap_count
        reads = _count_positions(graph, node.inputs[0], tiles)
    lane_pairs = [(1, count) for count in _list_divisors(channels)]
    if isinstance(node, Pointwise | MaxPool):
        lane_pairs = [(0, channels if isinstance(node, MaxPool) else 1)]
    writes = _count_positions(graph, node.name, tiles)
    reuse_factors = {lanes: tap_count * channels // lanes[1] for lanes in lane_pairs}
    return [Folding(*lanes, n, writes * n + reads) for lanes, n in reuse_factors.items()]


@_FOLDINGS.register(BlockTransform)
def _list_transform_foldings(graph: Graph, node: BlockTransform, tiles: Size) -> list[Folding]:
    """The layer reads while it computes, but it starts each frame by filling its first window."""
    line_length = 1 if node.axis else tiles[1] * TILE_SIDE
    steps = _count_positions(graph, node.name, tiles) + (TILE_SIDE + node.overhang) * line_length
    reuse_factors = {lanes: node.tap_count // lanes for lanes in _list_divisors(TILE_SIDE // 2)}
    return [Folding(lanes, 1, reuse, steps * reuse) for lanes, reuse in reuse_factors.items()]


@_FOLDINGS.register(Conv)
def _list_conv_foldings(graph: Graph, node: Conv, tiles: Size) -> list[Folding]:
    out_channels, in_channels = node.weight.shape[:2]
    fan_in = in_channels * node.windows[0].taps * node.windows[1].taps
    if node.transposed:
        lane_pairs = list(product(_list_divisors(in_channels), _list_divisors(out_channels)))
    else:
        # hls4ml processes several inputs in parallel only if it also computes every output.
        lane_pairs = [(1, count) for count in _list_divisors(out_channels)]
        lane_pairs += [(count, out_channels) for count in _list_divisors(fan_in)]
    reads, writes = (_count_positions(graph, name, tiles) for name in (node.inputs[0], node.name))
    foldings = []
    for lanes in sorted(lane_pairs, key=math.prod):
        reuse = fan_in * out_channels // math.prod(lanes)
        foldings.append(Folding(*lanes, reuse, writes * (reuse + OVERHEAD_CYCLES) + reads))
    return foldings


def _count_positions(graph: Graph, node_name: str, tiles: Size) -> int:
    return math.prod(get_grid_size(graph.shapes[node_name], tiles))


def _list_divisors(number: int) -> list[int]:
    return [divisor for divisor in range(1, number + 1) if number % divisor == 0]
