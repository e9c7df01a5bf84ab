"""Match the subgraph that represents `Conv.mirror` in ONNX.

For the rows and then the columns, it is `Concat(Mul(Slice(x), signs), x, Mul(Slice(x), signs))`,
where the slices are the first and the last position along that axis.
"""

from dataclasses import dataclass, replace

import numpy as np

from fewpix.graph.onnx_reader import Constant, Mirrored, OnnxNode, OnnxReader


@dataclass(frozen=True)
class Edge:
    """The first or last slice of ONNX tensor `tensor` along `axis`, times per-channel `signs`."""

    tensor: str
    axis: int
    is_last: bool
    signs: tuple[float, ...] = ()


def match_edge_slice(reader: OnnxReader, onnx_node: OnnxNode) -> Edge | None:
    """Match a Slice of the first or last row or column."""
    match reader.get_scalars(onnx_node):
        case [start, stop, axis] | [start, stop, axis, 1] if axis % 4 >= 2:
            is_last = start == -1 and stop >= np.iinfo(np.int32).max
            if is_last or (start, stop) == (0, 1):
                return Edge(onnx_node.inputs[0], axis % 4, is_last)
    return None


def match_edge_signs(reader: OnnxReader, onnx_node: OnnxNode) -> Edge | None:
    """Match a Mul of an edge by one sign for each channel."""
    if not isinstance(edge := reader.values.get(onnx_node.inputs[0]), Edge):
        return None
    signs = reader.get_input(onnx_node, 1, Constant).array
    if edge.signs or signs.shape[-2:] != (1, 1) or (np.abs(signs) != 1).any():
        raise onnx_node.build_error("a factor other than one sign for each channel")
    return replace(edge, signs=tuple(signs.flat))


def match_border_concat(reader: OnnxReader, onnx_node: OnnxNode) -> Mirrored | None:
    """Match a spatial Concat of a tensor between its edges. Raise FewpixError for any other."""
    axis = onnx_node.pop_attribute("axis", 1) % 4
    if axis == 1 or len(onnx_node.inputs) == 1:
        return None
    match [reader.values.get(name) for name in onnx_node.inputs]:
        case [Edge(signs=signs) as first, str() | Mirrored() as interior, Edge() as last] if signs:
            interior = Mirrored(interior) if isinstance(interior, str) else interior
            edges = [Edge(onnx_node.inputs[1], axis, is_last, signs) for is_last in (False, True)]
            if [first, last] == edges and axis == 2 + len(interior.signs):
                return Mirrored(interior.name, (*interior.signs, np.array(signs, np.float32)))
    raise onnx_node.build_error(f"axis={axis}")
