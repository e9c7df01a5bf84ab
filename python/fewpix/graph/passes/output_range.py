"""Passes that remove a saturation which another one makes redundant, or make one explicit."""

from dataclasses import replace

import numpy as np

from fewpix.graph.functions import VARIABLE, build_function, evaluate_function
from fewpix.graph.ir import Graph
from fewpix.graph.ops import Pointwise
from fewpix.graph.ops.weighted import WeightedNode
from fewpix.graph.passes.fold_pointwise import create_affine
from fewpix.graph.passes.simplify import append_node, replace_node, simplify_graph


def remove_output_clip(graph: Graph) -> Graph:
    """Remove a last function that only changes values below 0 or above 1, which pixels clip too."""
    node = graph.output
    while node.permutes:
        node = graph[node.inputs[0]]
    if not isinstance(node, Pointwise) or node.function is None or node.format:
        return graph
    x = np.sinh(np.linspace(-12, 12, 4001))[None, None]
    if not np.allclose(evaluate_function(node.function, x).clip(0, 1), x.clip(0, 1)):
        return graph
    identity = create_affine(node.name, node.inputs[0], graph.shapes[node.name].channels, 1, 0)
    return simplify_graph(replace_node(graph, node, [identity]))


def remove_formats(graph: Graph) -> Graph:
    """Return a float graph without formats, which saturates where they do, but does not round."""
    for name in [node.name for node in graph if node.format]:
        node, limits = graph[name], graph[name].fixed_format
        clip = build_function("Clip", VARIABLE, limits.low * limits.step, limits.high * limits.step)
        graph = append_node(
            graph, replace(node, format=None), Pointwise(name="clip", function=clip)
        )
    nodes = (replace(x, weight_format=None) if isinstance(x, WeightedNode) else x for x in graph)
    return Graph(tuple(nodes))
