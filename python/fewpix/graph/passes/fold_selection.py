"""The rules of `simplify` for a *selection*: a 1x1 Conv that reorders or repeats channels."""

from dataclasses import replace

import numpy as np

from fewpix.graph.ir import Graph, Node
from fewpix.graph.ops import Conv, ParametricRelu
from fewpix.graph.passes.fold_pointwise import is_only_consumer
from fewpix.graph.shapes import Window


def fold_into_producer(graph: Graph, node: Node, producer: Node) -> list[Node] | None:
    """Select the producer's filters instead of its outputs, unless that makes more of them."""
    if (order := _get_order(node)) is None or not is_only_consumer(graph, producer):
        return None
    if len(order) > graph.shapes[producer.name].channels:
        return None
    if isinstance(producer, Conv):
        return [replace(producer, weight=producer.weight[order], bias=producer.bias[order])]
    if isinstance(producer, ParametricRelu) and isinstance(graph[producer.inputs[0]], Conv):
        slopes, bias = producer.slopes[:, order], producer.bias[order]
        activation = replace(producer, inputs=(node.name,), slopes=slopes, bias=bias)
        return [replace(node, inputs=producer.inputs), activation]
    return None


def fold_into_consumer(graph: Graph, node: Node, producer: Node) -> list[Node] | None:
    """Move each input channel's weights to the channel that it copies, unless that adds weights."""
    if not isinstance(node, Conv) or node.mirror is not None:
        return None
    channels = graph.shapes[producer.inputs[0]].channels if producer.inputs else 0
    if (order := _get_order(producer)) is None or len(order) < channels:
        return None
    if node.weight_format and len(set(order)) < len(order):
        return None
    weight = np.zeros((len(node.weight), channels, *node.weight.shape[2:]), np.float32)
    np.add.at(weight, (slice(None), order), node.weight)
    return [replace(node, inputs=producer.inputs, weight=weight)]


def _get_order(node: Node) -> np.ndarray | None:
    """Return the input channel that each output channel copies, or None if `node` does more."""
    if not isinstance(node, Conv) or node.windows != (Window(1), Window(1)):
        return None
    if node.relu or node.format or node.weight_format or node.bias.any():
        return None
    matrix = node.weight[:, :, 0, 0]
    is_selection = np.count_nonzero(matrix) == len(matrix) and (matrix.max(1) == 1).all()
    return matrix.argmax(1) if is_selection else None
