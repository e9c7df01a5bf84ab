"""The ONNX backend: (1, M, tile rows, tile columns) measurements to a (1, 1, height, width) image.

Model identities hash the serialised output, so tensor names and node order must remain stable.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from fewpix.graph.custom_nodes import CUSTOM_DOMAIN, encode_fields, get_op_type
from fewpix.graph.dispatch import OperatorTable
from fewpix.graph.fixed_point import FixedPointFormat
from fewpix.graph.functions import interpret_function
from fewpix.graph.ir import INPUT, Graph, Node
from fewpix.graph.ops import (
    Add,
    BlockTransform,
    ChannelSlice,
    Concat,
    Conv,
    DepthToSpace,
    DepthwiseConv,
    Input,
    MaxPool,
    Multiply,
    Pad,
    ParametricRelu,
    Pointwise,
    SpaceToDepth,
)
from fewpix.graph.passes.match_block_transform import build_template
from fewpix.graph.subgraph import Operand, Subgraph

QONNX_DOMAIN = "qonnx.custom_op.general"
OPSET = 13
# The separator in the names of a node's intermediate tensors, such as "conv1@Relu_7".
SCOPE = "@"


def to_onnx(graph: Graph) -> onnx.ModelProto:
    """Export `graph` as a model file stores it. Tensors have their nodes' names.

    Formats are QONNX Quant nodes, and the operators of `custom_nodes` are one node each.
    """
    return CustomNodeWriter(graph).build_dynamic_model([graph.output.name])


class OnnxWriter:
    """A builder of the ONNX nodes and initializers of a graph.

    Attributes:
        graph: The graph to export.
        scope: The name of the graph node that is being written.
        nodes: The ONNX nodes so far.
        constants: The initializers so far.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph, self.scope = graph, ""
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def build_dynamic_model(self, outputs: Sequence[str]) -> onnx.ModelProto:
        """Write the whole graph for any frame size, with the nodes named `outputs` as outputs."""
        for node in self.graph:
            self.write_node(node)
        shapes = {INPUT: (1, self.graph.input_channels, "tile_rows", "tile_columns")}
        for name in outputs:
            shapes[name] = (1, self.graph.shapes[name].channels, f"{name}.rows", f"{name}.columns")
        return self.build_model(shapes, outputs)

    def write_node(self, node: Node) -> None:
        """Emit the operator, the ReLU and the Quant of `node`; the last output takes its name."""
        self.scope = node.name
        tensor = self.emit_operator(node)
        if node.relu:
            tensor = self.emit("Relu", tensor)
        if node.format and node.requantises:
            tensor = self.emit_quant(tensor, node.format)
        if tensor in node.inputs:
            self.emit("Identity", tensor)
        self.nodes[-1].output[0] = node.name

    def emit_operator(self, node: Node) -> str:
        """Emit `node` as standard operators, without its ReLU and Quant; return the output."""
        return ONNX_OPERATORS[node](self, node)

    def build_model(
        self, shapes: Mapping[str, Sequence], outputs: Sequence[str]
    ) -> onnx.ModelProto:
        """Assemble the model. `shapes` has the input, `outputs` and any intermediate tensors."""
        value_infos = {
            name: helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)
            for name, shape in shapes.items()
        }
        ports = [value_infos.pop(INPUT)], [value_infos.pop(name) for name in outputs]
        body = helper.make_graph(self.nodes, "decoder", *ports, self.constants)
        body.value_info.extend(value_infos.values())
        domains = sorted({node.domain for node in self.nodes} | {""})
        opsets = [helper.make_opsetid(domain, 1 if domain else OPSET) for domain in domains]
        return helper.make_model(body, opset_imports=opsets, ir_version=8, producer_name="fewpix")

    def emit(self, operator: str, *inputs: str, **attributes: Any) -> str:
        """Append an ONNX node of type `operator`, and return the name of its output."""
        name = f"{operator}_{len(self.nodes)}"
        output = f"{self.scope}{SCOPE}{name}"
        self.nodes.append(helper.make_node(operator, inputs, [output], name, **attributes))
        return output

    def add_constant(self, value: Any, dtype: type = np.float32, name: str = "") -> str:
        """Append an initializer and return its name, which is generated if `name` is empty."""
        name = name or f"{self.scope}{SCOPE}{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def emit_quant(self, tensor: str, quant_format: FixedPointFormat) -> str:
        """Emit a Quant node that rounds and saturates `tensor`, and return its output."""
        constants = map(self.add_constant, (quant_format.step, 0, quant_format.bits))
        flags = {"signed": int(quant_format.signed), "narrow": int(quant_format.narrow)}
        attributes = {"domain": QONNX_DOMAIN, "rounding_mode": "ROUND", **flags}
        return self.emit("Quant", tensor, *constants, **attributes)

    def emit_subgraph(self, template: Subgraph, **inputs: str) -> str:
        """Emit `template` with the tensors `inputs`, and return its output."""
        outputs: dict[Subgraph, str] = {}

        def emit_operand(operand: Operand) -> str:
            if isinstance(operand, str):
                return inputs[operand]
            if isinstance(operand, np.ndarray):
                return self.add_constant(operand, operand.dtype.type)
            if operand not in outputs:
                operands = map(emit_operand, operand.operands)
                outputs[operand] = self.emit(operand.op_type, *operands, **operand.attributes)
            return outputs[operand]

        return emit_operand(template)

    def emit_parameters(self, node: Conv, weight: np.ndarray) -> tuple[str, str]:
        """Emit `weight`, in the caller's layout, and the bias of `node`; return both tensors."""
        weights = self.add_constant(weight, name=f"{node.name}.weight")
        bias = self.add_constant(node.bias, name=f"{node.name}.bias")
        if not (node.weight_format and self.graph.quantised):
            return weights, bias
        bias_format = node.get_accumulator_format(self.graph[node.inputs[0]].fixed_format)
        return self.emit_quant(weights, node.weight_format), self.emit_quant(bias, bias_format)


class CustomNodeWriter(OnnxWriter):
    """Writes each operator of `custom_nodes` as one node, instead of as standard operators."""

    def emit_operator(self, node: Node) -> str:
        """Emit `node` without its ReLU and Quant, and return the output."""
        if op_type := get_op_type(node):
            return self.emit(op_type, *node.inputs, domain=CUSTOM_DOMAIN, **encode_fields(node))
        return super().emit_operator(node)


# Each entry emits an operator without its ReLU and Quant, and returns the output tensor.
ONNX_OPERATORS = OperatorTable[Callable[[OnnxWriter, Any], str]]("ONNX")


@ONNX_OPERATORS.register(Input)
def _emit_input(writer: OnnxWriter, node: Input) -> str:
    return INPUT if node.format else writer.emit("Identity", INPUT)


@ONNX_OPERATORS.register(Add)
def _emit_add(writer: OnnxWriter, node: Add) -> str:
    return writer.emit("Add", *node.inputs) if node.inputs[1:] else node.inputs[0]


@ONNX_OPERATORS.register(Concat)
def _emit_concat(writer: OnnxWriter, node: Concat) -> str:
    return writer.emit("Concat", *node.inputs, axis=1)


@ONNX_OPERATORS.register(DepthToSpace)
def _emit_depth_to_space(writer: OnnxWriter, node: DepthToSpace) -> str:
    return writer.emit("DepthToSpace", *node.inputs, blocksize=node.block, mode="DCR")


@ONNX_OPERATORS.register(SpaceToDepth)
def _emit_space_to_depth(writer: OnnxWriter, node: SpaceToDepth) -> str:
    return writer.emit("SpaceToDepth", *node.inputs, blocksize=node.block)


@ONNX_OPERATORS.register(ChannelSlice)
def _emit_channel_slice(writer: OnnxWriter, node: ChannelSlice) -> str:
    bounds = (writer.add_constant([value], np.int64) for value in (node.start, node.stop, 1))
    return writer.emit("Slice", *node.inputs, *bounds)


@ONNX_OPERATORS.register(Multiply)
def _emit_multiply(writer: OnnxWriter, node: Multiply) -> str:
    return writer.emit("Mul", *node.inputs)


@ONNX_OPERATORS.register(BlockTransform)
def _emit_block_transform(writer: OnnxWriter, node: BlockTransform) -> str:
    weights = writer.add_constant(node.window_weights, name=f"{node.name}.weight")
    if node.weight_format:
        weights = writer.emit_quant(weights, node.weight_format)
    template = build_template(node.axis, node.inverse, node.tap_count)
    return writer.emit_subgraph(template, plane=node.inputs[0], weights=weights)


@ONNX_OPERATORS.register(Conv)
def _emit_conv(writer: OnnxWriter, node: Conv) -> str:
    """Emit the mirrored border, if there is one, and then the convolution."""
    tensor = node.inputs[0]
    for axis, signs in enumerate(() if node.mirror is None else node.mirror, 2):
        edges = []
        for start, stop in ((0, 1), (-1, np.iinfo(np.int64).max)):
            bounds = (writer.add_constant([value], np.int64) for value in (start, stop, axis))
            edge = writer.emit("Slice", tensor, *bounds)
            edges.append(writer.emit("Mul", edge, writer.add_constant(signs[:, None, None])))
        tensor = writer.emit("Concat", edges[0], tensor, edges[1], axis=axis)
    weight = node.weight.swapaxes(0, 1) if node.transposed else node.weight
    return _emit_windows(writer, node, tensor, weight)


@ONNX_OPERATORS.register(DepthwiseConv)
def _emit_depthwise_conv(writer: OnnxWriter, node: DepthwiseConv) -> str:
    return _emit_windows(writer, node.filter_bank, node.inputs[0], node.weight, len(node.weight))


@ONNX_OPERATORS.register(MaxPool)
def _emit_max_pool(writer: OnnxWriter, node: MaxPool) -> str:
    rows, columns = node.windows
    return writer.emit(
        "MaxPool",
        *node.inputs,
        kernel_shape=[rows.kernel, columns.kernel],
        strides=[rows.stride, columns.stride],
        pads=[rows.before, columns.before, rows.after, columns.after],
    )


@ONNX_OPERATORS.register(Pad)
def _emit_pad(writer: OnnxWriter, node: Pad) -> str:
    pads = writer.add_constant(np.transpose([(0, 0), (0, 0), *node.pads]).ravel(), np.int64)
    mode = "constant" if node.mode == "zero" else node.mode
    return writer.emit("Pad", *node.inputs, pads, mode=mode)


@ONNX_OPERATORS.register(ParametricRelu)
def _emit_parametric_relu(writer: OnnxWriter, node: ParametricRelu) -> str:
    negative, positive, bias = (
        writer.add_constant(values[:, None, None]) for values in (*node.slopes, node.bias)
    )
    is_negative = writer.emit("Less", *node.inputs, writer.add_constant(0))
    slopes = writer.emit("Where", is_negative, negative, positive)
    return writer.emit("Add", writer.emit("Mul", *node.inputs, slopes), bias)


@ONNX_OPERATORS.register(Pointwise)
def _emit_pointwise(writer: OnnxWriter, node: Pointwise) -> str:
    if node.function is not None:
        return interpret_function(node.function, node.inputs[0], writer.emit, writer.add_constant)
    source = writer.graph[node.inputs[0]].fixed_format
    integers = writer.emit("Div", *node.inputs, writer.add_constant(source.step))
    offsets = writer.add_constant(node.get_index_offsets(source)[:, None, None])
    indices = writer.emit("Cast", writer.emit("Add", integers, offsets), to=onnx.TensorProto.INT64)
    return writer.emit("Gather", writer.add_constant(node.fixed_table.ravel()), indices, axis=0)


def _emit_windows(
    writer: OnnxWriter, node: Conv, tensor: str, weight: np.ndarray, group: int | None = None
) -> str:
    """Emit the Conv or ConvTranspose of `node`, with `weight` in that operator's layout."""
    return writer.emit(
        "ConvTranspose" if node.transposed else "Conv",
        tensor,
        *writer.emit_parameters(node, weight),
        group=group,
        kernel_shape=[window.kernel for window in node.windows],
        strides=node.strides,
        pads=np.maximum(node.pads, 0).ravel().tolist(),
        output_padding=np.maximum(-node.pads[1], 0).tolist() if node.transposed else None,
    )
