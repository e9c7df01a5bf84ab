"""Convert a graph to a bit-exact `ModelGraph` of hls4ml's Vitis backend."""

from dataclasses import replace
from itertools import count, filterfalse
from typing import Any

import numpy as np
import onnx
from hls4ml.converters import convert_from_onnx_model

from fewpix.compiler.boards import Board
from fewpix.compiler.hls.fifos import compute_fifo_depths
from fewpix.compiler.hls.folding import Folding, select_foldings
from fewpix.compiler.hls.lower import lower
from fewpix.compiler.hls.templates import register_templates
from fewpix.compiler.hls.translation import get_node_name
from fewpix.graph.fixed_point import FixedPointFormat
from fewpix.graph.ir import INPUT, Graph, Node
from fewpix.graph.ops import Add, ChannelSlice, Conv, DepthToSpace
from fewpix.graph.ops.weighted import WeightedNode
from fewpix.sensing.operator import Size

# The maximum number of consumers to which hls4ml can copy one stream.
MAX_FAN_OUT = 7


def convert_to_vitis(graph: Graph, tiles: Size, board: Board) -> tuple[Any, dict[str, Folding]]:
    """Return the `ModelGraph` for a frame of `tiles`, and each multiplying layer's folding.

    The foldings share the DSPs of `board`. Each stream's `pragma` is ("stream", FIFO depth).
    """
    register_templates()
    nodes = tuple(_adapt_node(graph, node) for node in _list_live_nodes(graph))
    graph = _limit_fan_out(Graph(nodes))
    qonnx, foldings = lower(graph, tiles), select_foldings(graph, tiles, board.budget.dsp)
    if all(isinstance(node, ChannelSlice) for node in graph.get_consumers(graph.input)):
        _serialise_input(qonnx, graph.input.name)
    layers = {node.name: _configure_layer(graph, foldings, node) for node in qonnx.graph.node}
    layers[INPUT] = {"Precision": {"result": _format_precision(graph.input.fixed_format)}}
    network = convert_from_onnx_model(
        qonnx,
        project_name="decoder",
        backend="Vitis",
        io_type="io_stream",
        part=board.part,
        clock_period=1000 / board.clock_mhz,
        hls_config={"Model": {"Strategy": "Resource"}, "LayerName": layers},
    )
    # Otherwise hls4ml also dumps every weight into its YAML file.
    del network.config.config["OnnxModel"]
    for name, depth in compute_fifo_depths(network).items():
        network.output_vars[name].pragma = ("stream", depth)
    return network, foldings


def list_static_counters(network: Any) -> dict[str, str]:
    """Map the hls4ml functions in use that have static position counters to the counters' names."""
    return dict(
        ("compute_output_buffer_2d", "pX pY sX sY")
        if layer.get_attr("filt_height") > 1
        else ("compute_output_buffer_1d", "pX sX")
        for layer in network.get_layers()
        if layer.class_name == "Conv2D"
    )


def _serialise_input(qonnx: onnx.ModelProto, node_name: str) -> None:
    """Carry the input node `node_name` at one channel a beat to the `ChannelSlice`s that read it.

    Vitis limits a stream's beat to 4096 bits, and a masked decoder's tile has twice as many.
    """
    tensors = [info for info in qonnx.graph.value_info if get_node_name(info.name) == node_name]
    for tensor in (*qonnx.graph.input, *tensors):
        *_, columns, channels = tensor.type.tensor_type.shape.dim
        beat_count = channels.dim_value
        columns.dim_value, channels.dim_value = columns.dim_value * beat_count, 1
    for operator in qonnx.graph.node:
        if get_node_name(operator.input[0]) == node_name:
            operator.attribute.append(onnx.helper.make_attribute("beats", beat_count))


def _configure_layer(
    graph: Graph, foldings: dict[str, Folding], operator: onnx.NodeProto
) -> dict[str, Any]:
    """Return the hls4ml settings of `operator`. Without a precision it would get fixed<16,6>.

    The first layer of a node already rounds to the node's format, since ReLU commutes with
    rounding. The Quant that follows is then an identity, which hls4ml removes.
    """
    node = graph[get_node_name(operator.output[0])]
    if operator.op_type == "Mirror":
        node = graph[node.inputs[0]]
    precision = {"result": _format_precision(node.fixed_format)}
    if node.name not in foldings or operator.op_type in ("Mirror", "Relu", "Quant"):
        return {"Precision": precision}
    input_format, folding = graph[node.inputs[0]].fixed_format, foldings[node.name]
    if isinstance(node, WeightedNode):
        bits = max(node.get_accumulator_bound(input_format).bit_length(), 1) + 1
        frac_bits = node.get_accumulator_format(input_format).frac_bits
        precision["accum"] = f"ap_fixed<{bits},{bits - frac_bits}>"
    lanes = {"InLanes": folding.in_lanes, "OutLanes": folding.out_lanes}
    return {"Precision": precision, "ReuseFactor": folding.reuse_factor, **lanes}


def _format_precision(fixed: FixedPointFormat) -> str:
    """Return the C++ type that rounds and saturates as `fixed` does."""
    type_name = "ap_fixed" if fixed.signed else "ap_ufixed"
    saturation = "AP_SAT_SYM" if fixed.narrow else "AP_SAT"
    return f"{type_name}<{fixed.bits},{fixed.bits - fixed.frac_bits},AP_RND_CONV,{saturation}>"


def _list_live_nodes(graph: Graph) -> list[Node]:
    """Return the nodes that the output depends on. An unconsumed stream would fill and stall."""
    live_names = {graph.output.name}
    for node in reversed(graph.nodes):
        if node.name in live_names:
            live_names.update(node.inputs)
    return [node for node in graph if node.name in live_names]


def _adapt_node(graph: Graph, node: Node) -> Node:
    """Return an equivalent of `node` that hls4ml compiles correctly."""
    # Saturation to an unsigned format already acts as a ReLU, which saves a layer.
    node = replace(node, relu=node.relu and node.fixed_format.signed)
    input_formats = [source.format for source in graph.get_inputs(node)]
    if isinstance(node, Add) and input_formats == [node.format] and not node.relu:
        # hls4ml would remove this identity, and so raise its input's fan-out after the count.
        return _create_copy(node.name, node.inputs[0], node)
    if isinstance(node, Conv):
        rows, columns = node.windows
        # hls4ml ignores the row stride of a kernel that is one row high, unless it is 1x1.
        if rows.kernel == 1 and rows.step > 1 and columns.kernel > 1:
            weight = np.pad(node.weight, [(0, 0), (0, 0), (0, 1), (0, 0)])
            rows = replace(rows, kernel=2, after=rows.after + 1)
            return replace(node, weight=weight, windows=(rows, columns))
    return node


def _limit_fan_out(graph: Graph) -> Graph:
    """Insert copies, so that no tensor has more than `MAX_FAN_OUT` consumers."""
    pending_counts = {node.name: len(graph.get_consumers(node)) for node in graph}
    # For each tensor: its latest copy, and how many more consumers that copy can have.
    latest_copies = {node.name: (node.name, MAX_FAN_OUT) for node in graph}
    unused_names = filterfalse(pending_counts.__contains__, (f"copy{index}" for index in count()))
    nodes: list[Node] = []
    for node in graph:
        inputs = []
        for name in node.inputs:
            source, capacity = latest_copies[name]
            if capacity == 1 and pending_counts[name] > 1:
                nodes.append(_create_copy(next(unused_names), source, graph[name]))
                source, capacity = nodes[-1].name, MAX_FAN_OUT
            inputs.append(source)
            latest_copies[name] = source, capacity - 1
            pending_counts[name] -= 1
        nodes.append(replace(node, inputs=tuple(inputs)))
    return Graph(tuple(nodes))


def _create_copy(name: str, source: str, original: Node) -> Node:
    """Return an identity that hls4ml does not remove: depth to space with a block size of 1."""
    return DepthToSpace(name=name, inputs=(source,), format=original.format, block=1)
