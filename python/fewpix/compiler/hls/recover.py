"""Recover the decoder graph from hls4ml's layers, after QONNX parsing and before any merging.

Formats come only from the `Quant` nodes, never from hls4ml's default precision.
"""

from dataclasses import replace
from typing import Any

from hls4ml.model.layers import Layer

from fewpix.compiler.hls.operators import RECOVERY
from fewpix.compiler.hls.translation import GraphReader, UnsupportedLayerError, recover_format
from fewpix.core.errors import FewpixError
from fewpix.graph.ir import Graph, Node
from fewpix.graph.ops import Add


def recover_graph(network: Any) -> Graph:
    """Return the graph of an hls4ml `ModelGraph`.

    Raises:
        FewpixError: No entry in `RECOVERY` accepts a layer, or a node has no format.
    """
    if len(network.inputs) != 1 or len(network.outputs) != 1:
        raise FewpixError("a decoder has one input, the measurements, and one output, the image")
    reader = GraphReader()
    for layer in network.get_layers():
        handlers = (_recover_activation, *RECOVERY.handlers.values())
        if not (node := next(filter(None, (handler(reader, layer) for handler in handlers)), None)):
            raise UnsupportedLayerError(layer, layer.get_attr("activation") or "this layer")
        reader.nodes[node.name], reader.producers[layer.outputs[0]] = node, node.name
    for node in reader.nodes.values():
        if node.format is None:
            raise FewpixError(f"{node.name} needs a Quant node as its only consumer")
    if reader.producers[network.outputs[0]] != list(reader.nodes)[-1]:
        raise FewpixError("the image must be the last tensor that the decoder computes")
    return Graph(tuple(reader.nodes.values()))


def _recover_activation(reader: GraphReader, layer: Layer) -> Node | None:
    """Fuse a ReLU or a Quant into its producer or, if that is impossible, make it a unary `Add`."""
    # hls4ml parses a Quant as a linear activation with a quantizer.
    function = layer.class_name == "Activation" and layer.get_attr("activation").lower()
    if function not in ("relu", "linear"):
        return None
    source, is_relu = reader.get_source(layer), function == "relu"
    fields: dict[str, Any] = {"relu": True}
    if not is_relu:
        fields = {"format": recover_format(layer, layer.get_attr("quantizer"))}
    is_only_consumer = len(layer.get_input_node().get_output_nodes()) == 1
    # The graph's input, which is the only node without inputs, cannot apply a ReLU.
    if source.format is None and is_only_consumer and (source.inputs or not is_relu):
        return replace(source, **fields)
    return reader.create_node(layer, Add, **fields)
