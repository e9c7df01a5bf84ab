"""Factors on a masked decoder's matrices that cancel between passes, and reduce rounding errors."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from fewpix.graph.fixed_point import FixedPointFormat
from fewpix.graph.ir import Graph, Node
from fewpix.graph.ops import BlockTransform
from fewpix.graph.ops.weighted import MAX_ACCUMULATOR_BOUND
from fewpix.sensing.basis import TILE_SIDE

# The limit on a forward pass's worst-case gain, which is the gain of a Walsh pass.
_MAX_FORWARD_GAIN = 4
# A scaled matrix stays below each limit by this factor, since rounding may enlarge its weights.
_ROUNDING_MARGIN = 0.99
# The limit on the factor of the initial image's first pass, so that its output does not saturate.
_MAX_INITIAL_FACTOR = 1.5
# The accepted relative error of the initial image of a uniform scene: 0.08 grey levels for white.
_UNIFORM_TOLERANCE = 3e-4


def scale_transforms(
    graph: Graph, formats: Mapping[str, FixedPointFormat], weight_bits: int
) -> Graph:
    """Return an equivalent float graph whose matrices suit `formats` and `weight_bits`.

    No forward pass has a gain above 4, and the passes of the initial image fill their accumulators.
    """
    transforms = {node.name: node for node in graph if isinstance(node, BlockTransform)}
    vertical, horizontal = transforms["initial.vertical"], transforms["initial.horizontal"]
    factor = _select_initial_factor(
        _get_dc_weight(vertical),
        _get_dc_weight(horizontal),
        _get_max_scale(vertical, formats["measurements"], weight_bits),
        _get_max_scale(horizontal, formats[vertical.name], weight_bits),
    )
    factors = {vertical.name: factor, horizontal.name: 1 / factor}
    for name, node in transforms.items():
        if not node.inverse and (gain := _get_gain(node)) > _MAX_FORWARD_GAIN:
            factors[name] = _ROUNDING_MARGIN * _MAX_FORWARD_GAIN / gain
            factors[name.replace(".analysis.", ".projection.")] = 1 / factors[name]

    def scale_matrix(node: Node) -> Node:
        if not isinstance(node, BlockTransform):
            return node
        return replace(node, matrix=node.matrix * np.float32(factors.get(node.name, 1)))

    return Graph(tuple(map(scale_matrix, graph)))


def _select_initial_factor(
    first_dc: float, second_dc: float, first_max_scale: float, second_max_scale: float
) -> float:
    """Return the factor on the first pass; the second has its reciprocal.

    A pass's scale is the ratio of its integer weights to its matrix, and the product of the two
    scales is a power of two. This selects the largest first scale at which both DC weights are
    integers within `_UNIFORM_TOLERANCE`, or else as nearly as possible.
    """
    max_integer = max(math.floor(first_dc * first_max_scale), 1)
    scales = np.arange(max_integer, max_integer // 2, -1) / first_dc
    second_weights = second_dc * 2 ** np.floor(np.log2(scales * second_max_scale)) / scales
    errors = np.abs(np.rint(second_weights) / second_weights - 1)
    scale = float(scales[np.maximum(errors, _UNIFORM_TOLERANCE).argmin()])
    return scale / 2.0 ** math.ceil(math.log2(scale / _MAX_INITIAL_FACTOR))


def _get_max_scale(node: BlockTransform, source: FixedPointFormat, weight_bits: int) -> float:
    """Return the largest ratio of integers to `node.matrix` that the weights and the sum allow."""
    max_weight = FixedPointFormat(weight_bits, 0).high
    max_sum = _ROUNDING_MARGIN * MAX_ACCUMULATOR_BOUND / source.max_magnitude
    return min(max_weight / float(np.abs(node.matrix).max()), max_sum / _get_gain(node))


def _get_gain(node: BlockTransform) -> float:
    """Return the largest output magnitude for inputs from -1 to 1."""
    return float(np.abs(node.window_weights).sum(1).max())


def _get_dc_weight(node: BlockTransform) -> float:
    """Return the magnitude of an inverse pass's output if every tile has only a DC of 1."""
    return abs(float(node.matrix[0].sum())) / TILE_SIDE
