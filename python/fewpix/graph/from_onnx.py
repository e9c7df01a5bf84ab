"""Read a graph that `to_onnx` or `export` wrote. `importers` reads other tools' models."""

from collections.abc import Callable

import onnx
from onnx import helper, numpy_helper

from fewpix.core.errors import FewpixError
from fewpix.graph.ir import Graph
from fewpix.graph.onnx_reader import IMPORTERS, Constant, OnnxNode, OnnxReader
from fewpix.graph.ops import Input
from fewpix.graph.passes import fuse_activations, match_mirrored_border, remove_identity
from fewpix.graph.passes.match_block_transform import match_transform
from fewpix.graph.subgraph import SubgraphMatcher
from fewpix.graph.to_onnx import SCOPE

# The passes for each ONNX operator type. They run in order, followed by the operator's importer,
# until one returns a value.
_PASSES: dict[str, list[Callable[[OnnxReader, OnnxNode], object]]] = {
    "Concat": [match_mirrored_border.match_border_concat, remove_identity.remove_identity],
    "Identity": [remove_identity.remove_identity],
    "Mul": [match_mirrored_border.match_edge_signs],
    "Quant": [fuse_activations.fuse_quant],
    "Relu": [fuse_activations.fuse_relu],
    "Slice": [match_mirrored_border.match_edge_slice],
}


def from_onnx(model: onnx.ModelProto) -> Graph:
    """Import a decoder whose one input is (batch, M, tile rows, tile columns).

    Raises:
        FewpixError: If an operator, an attribute, the input or the output is not supported.
    """
    onnx_nodes = parse_live_nodes(model.graph)
    if unsupported := {node.op_type for node in onnx_nodes} - IMPORTERS.keys() - _PASSES.keys():
        raise FewpixError(
            f"the decoder has operators that are not supported: {', '.join(sorted(unsupported))}"
        )
    reader = OnnxReader(onnx_nodes)
    for tensor in model.graph.initializer:
        reader.values[tensor.name] = Constant(numpy_helper.to_array(tensor))
    inputs = [tensor for tensor in model.graph.input if tensor.name not in reader.values]
    if len(inputs) != 1 or len(model.graph.output) != 1:
        raise FewpixError("a decoder has one input, the measurements, and one output, the image")
    dimensions = inputs[0].type.tensor_type.shape.dim
    if len(dimensions) != 4 or not (channels := dimensions[1].dim_value):
        raise FewpixError("a decoder's input must have shape (batch, M, tile rows, tile columns)")
    reader.values[inputs[0].name] = reader.add_node(Input(name="y", channels=channels))
    for node in onnx_nodes:
        handlers = filter(None, [*_PASSES.get(node.op_type, ()), IMPORTERS.get(node.op_type)])
        results = (handler(reader, node) for handler in handlers)
        reader.values[node.outputs[0]] = next(filter(None, results), None)
        node.check_attributes()
    if reader.values.get(model.graph.output[0].name) != list(reader.nodes)[-1]:
        raise FewpixError("the decoder's output is not an image computed from the measurements")
    return Graph(tuple(reader.nodes.values()))


def parse_live_nodes(graph: onnx.GraphProto) -> list[OnnxNode]:
    """Return the nodes that the outputs depend on, in their original order.

    The subgraph of a block transform becomes one node.
    """
    matcher = SubgraphMatcher(graph)
    live_tensors, nodes = {tensor.name for tensor in graph.output}, []
    for proto in reversed(graph.node):
        if live_tensors.intersection(proto.output):
            node = _parse_node(proto)
            if match := match_transform(matcher, node.outputs[0]):
                node.op_type, (node.inputs, node.attributes) = "BlockTransform", match
            live_tensors.update(filter(None, node.inputs))
            nodes.append(node)
    return nodes[::-1]


def _parse_node(proto: onnx.NodeProto) -> OnnxNode:
    # An operator of another domain may have a standard operator's name but other semantics.
    is_standard = proto.domain in ("", "ai.onnx") or proto.op_type == "Quant"
    op_type = proto.op_type if is_standard else f"{proto.domain}.{proto.op_type}"
    label, name = proto.name or proto.output[0], proto.output[0].partition(SCOPE)[0]
    attributes = {entry.name: helper.get_attribute_value(entry) for entry in proto.attribute}
    return OnnxNode(op_type, label, name, list(proto.input), list(proto.output), attributes)
