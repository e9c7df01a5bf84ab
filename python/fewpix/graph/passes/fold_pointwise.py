"""The rules of `simplify` for scales, biases, activations and formats."""

from dataclasses import replace

import numpy as np

from fewpix.graph.functions import VARIABLE, build_function, evaluate_function, interpret_function
from fewpix.graph.ir import Graph, Node
from fewpix.graph.ops import Add, Conv, DepthToSpace, DepthwiseConv, ParametricRelu, Pointwise
from fewpix.graph.subgraph import Operand, Subgraph


def create_affine(
    name: str, source: str, channels: int, gain: np.ndarray | float, bias: np.ndarray | float
) -> ParametricRelu:
    """Return `gain * source + bias`. Each constant has one value, or one for each channel."""
    gain, bias = (np.broadcast_to(np.ravel(x), channels).astype(np.float32) for x in (gain, bias))
    return ParametricRelu(name=name, inputs=(source,), slopes=np.stack([gain, gain]), bias=bias)


def compose_functions(outer: Operand, inner: Operand) -> Operand:
    """Return the function that applies `inner` and then `outer`."""
    return interpret_function(
        outer, inner, lambda op_type, *operands: Subgraph(op_type, operands), lambda array: array
    )


def scale_output[T: Conv | DepthwiseConv | ParametricRelu](node: T, gain: np.ndarray) -> T:
    """Return `node` with each channel multiplied by its `gain`, before any ReLU."""
    bias = (node.bias * gain).astype(np.float32)
    if isinstance(node, ParametricRelu):
        return replace(node, slopes=(node.slopes * gain).astype(np.float32), bias=bias)
    weight = node.weight * gain[:, None, None, None]
    return replace(node, weight=weight.astype(np.float32), bias=bias)


def find_unused_name(graph: Graph, name: str) -> str:
    """Return `name`, with underscores appended until no node of `graph` has it."""
    return find_unused_name(graph, name + "_") if name in graph.shapes else name


def is_only_consumer(graph: Graph, producer: Node) -> bool:
    """Return whether one input of one node reads `producer`."""
    return len(graph.get_consumers(producer)) == 1


def remove_identity(graph: Graph, node: Node, producer: Node) -> list[Node] | None:
    """Remove a gain of 1 without a bias."""
    if isinstance(node, ParametricRelu) and (node.slopes == 1).all() and not node.bias.any():
        if node.relu or node.format:
            return [Add(name=node.name, inputs=node.inputs, relu=node.relu, format=node.format)]
        return [producer]
    return None


def fuse_activation(graph: Graph, node: Node, producer: Node) -> list[Node] | None:
    """Fuse a standalone ReLU or format, unless the producer is the graph's input."""
    can_fuse = producer.requantises and producer.inputs and not producer.format
    if isinstance(node, Add) and can_fuse and is_only_consumer(graph, producer):
        return [replace(producer, relu=producer.relu or node.relu, format=node.format)]
    return None


def fold_affine_into_producer(graph: Graph, node: Node, producer: Node) -> list[Node] | None:
    """Fold a scale and a bias into the weights before them. Quantised weights take only a bias."""
    if not (
        isinstance(node, ParametricRelu)
        and isinstance(producer, Conv | DepthwiseConv | ParametricRelu)
        and (gain := _get_gain(node)) is not None
        and is_only_consumer(graph, producer)
    ):
        return None
    changes_relu = producer.relu and (node.bias.any() or (gain < 0).any())
    if producer.format or changes_relu or (producer.weight_format and (gain != 1).any()):
        return None
    scaled = scale_output(producer, gain)
    bias = np.where(scaled.bias, scaled.bias + node.bias, node.bias)
    return [replace(scaled, bias=bias, relu=producer.relu or node.relu, format=node.format)]


def fold_affine_into_consumer(graph: Graph, node: Node, producer: Node) -> list[Node] | None:
    """Fold a scale and a bias into a convolution. A bias must not be confused with zero padding.

    Quantised weights stay as they are, and a uniform gain moves past them.
    """
    if not (
        isinstance(node, Conv | DepthwiseConv)
        and isinstance(producer, ParametricRelu)
        and (gain := _get_gain(producer)) is not None
        and not (producer.relu or producer.format)
    ):
        return None
    if node.weight_format:
        if not _is_uniform_gain(producer):
            return None
        name = find_unused_name(graph, f"{node.name}.gain")
        affine = create_affine(name, node.name, len(node.bias), gain[0], node.bias)
        conv = replace(node, inputs=producer.inputs, bias=0 * node.bias, relu=False, format=None)
        return [conv, replace(affine, relu=node.relu, format=node.format)]
    is_padded = any(w.transposed or w.before or w.after for w in node.windows)
    if producer.bias.any() and is_padded and not getattr(node, "replicates_border", False):
        return None
    shape = (-1, 1, 1) if isinstance(node, Conv) else (-1, 1, 1, 1)
    bias = node.bias + (node.weight * producer.bias.reshape(shape)).sum((1, 2, 3))
    weight = node.weight * gain.reshape(shape)
    return [replace(node, inputs=producer.inputs, weight=weight, bias=bias)]


def merge_tables(graph: Graph, node: Node, producer: Node) -> list[Node] | None:
    """Merge a function that is equal for all channels into the table before it."""
    if not isinstance(producer, Pointwise) or producer.function is None or producer.format:
        return None
    if (function := _get_uniform_function(node)) is None or not is_only_consumer(graph, producer):
        return None
    inner = build_function("Relu", producer.function) if producer.relu else producer.function
    function = compose_functions(function, inner)
    return [replace(producer, function=function, relu=node.relu, format=node.format)]


def hoist_above_permutation(graph: Graph, node: Node, producer: Node) -> list[Node] | None:
    """Move a pointwise operator towards a producer that it may fold into.

    Before a depth-to-space it also has more channels, which the hardware processes in parallel.
    """
    if not producer.permutes or not is_only_consumer(graph, producer):
        return None
    if isinstance(node, ParametricRelu) and isinstance(producer, DepthToSpace):
        if _is_quantised(graph, producer):
            return None  # `sink_gain` has the opposite effect
        count = producer.block**2
        node = replace(node, slopes=np.tile(node.slopes, count), bias=np.tile(node.bias, count))
    # A ReLU and a format are monotonic and keep zero, so they commute with every permutation.
    elif not isinstance(node, Add) and not (
        isinstance(producer, DepthToSpace) and _get_uniform_function(node) is not None
    ):
        return None
    return [replace(node, inputs=producer.inputs), replace(producer, inputs=(node.name,))]


def sink_gain(graph: Graph, node: Node, producer: Node) -> list[Node] | None:
    """Move the scale of a quantised tensor past a permutation, towards its consumer's weights."""
    if not (node.permutes and isinstance(producer, ParametricRelu) and _is_uniform_gain(producer)):
        return None
    if not _is_quantised(graph, graph[producer.inputs[0]]) or not is_only_consumer(graph, producer):
        return None
    channels, gain = graph.shapes[node.name].channels, producer.slopes[0, 0]
    affine = create_affine(producer.name, node.name, channels, gain, 0)
    return [replace(node, inputs=producer.inputs), affine]


def _get_gain(node: ParametricRelu) -> np.ndarray | None:
    """Return the gain of each channel, or None if it depends on the input's sign."""
    return node.slopes[0] if np.array_equal(*node.slopes) else None


def _is_uniform_gain(node: ParametricRelu) -> bool:
    """Return whether `node` only multiplies every channel by the same positive number."""
    is_linear = not (node.bias.any() or node.relu or node.format)
    return is_linear and bool(node.slopes.min() == node.slopes.max() > 0)


def _is_quantised(graph: Graph, node: Node) -> bool:
    """Return whether the values of `node` have a format, looking through permutations."""
    return _is_quantised(graph, graph[node.inputs[0]]) if node.permutes else bool(node.format)


def _get_uniform_function(node: Node) -> Operand | None:
    """Return the function of `node` before its ReLU, if it is pointwise and has no channel axis."""
    if isinstance(node, Pointwise) and node.function is not None:
        is_uniform = evaluate_function(node.function, np.zeros((1, 1, 1))).size == 1
        return node.function if is_uniform else None
    if not isinstance(node, ParametricRelu) or np.ptp([*node.slopes, node.bias], 1).any():
        return None
    negative, positive = (
        build_function("Mul", build_function(op_type, VARIABLE, 0), slope)
        for op_type, slope in zip(("Min", "Max"), node.slopes[:, 0], strict=True)
    )
    return build_function("Add", build_function("Add", negative, positive), node.bias[0])
