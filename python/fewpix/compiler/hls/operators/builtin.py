"""The operators that are built-in layers of hls4ml with no weights."""

from hls4ml.model.layers import Layer

from fewpix.compiler.hls.operators.tables import LOWERING, RECOVERY
from fewpix.compiler.hls.translation import ChannelsLastWriter, GraphReader, get_node_name
from fewpix.graph.ir import INPUT, Node
from fewpix.graph.ops import Add, Concat, Input, Multiply


@LOWERING.register(Input)
def _lower_input(writer: ChannelsLastWriter, node: Input) -> str:
    return writer.requantise(INPUT, node)


@RECOVERY.register(Input)
def _recover_input(reader: GraphReader, layer: Layer) -> Node | None:
    if layer.class_name != "Input":
        return None
    # The only consumer is a Quant, whose output tensor has the node's name.
    name = get_node_name(layer.get_output_nodes()[0].outputs[0])
    return Input(name=name, channels=layer.get_output_variable().shape[-1])


@LOWERING.register(Add)
def _lower_add(writer: ChannelsLastWriter, node: Add, *inputs: str) -> str:
    return writer.requantise(writer.emit("Add", *inputs) if inputs[1:] else inputs[0], node)


@RECOVERY.register(Add)
def _recover_add(reader: GraphReader, layer: Layer) -> Node | None:
    is_add = layer.class_name == "Merge" and layer.get_attr("op") == "add"
    return reader.create_node(layer, Add) if is_add else None


@LOWERING.register(Multiply)
def _lower_multiply(writer: ChannelsLastWriter, node: Multiply, *inputs: str) -> str:
    return writer.requantise(writer.emit("Mul", *inputs), node)


@RECOVERY.register(Multiply)
def _recover_multiply(reader: GraphReader, layer: Layer) -> Node | None:
    is_multiply = layer.class_name == "Merge" and layer.get_attr("op") == "multiply"
    return reader.create_node(layer, Multiply) if is_multiply else None


@LOWERING.register(Concat)
def _lower_concat(writer: ChannelsLastWriter, node: Concat, *inputs: str) -> str:
    return writer.emit("Concat", *inputs, axis=3)


@RECOVERY.register(Concat)
def _recover_concat(reader: GraphReader, layer: Layer) -> Node | None:
    if layer.class_name != "Concatenate" or layer.get_attr("axis") not in (3, -1):
        return None
    return reader.create_node(layer, Concat, format=reader.get_source(layer).format)
