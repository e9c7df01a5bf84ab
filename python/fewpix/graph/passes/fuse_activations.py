"""Fuse Relu and Quant nodes into their producers, or else convert them to one-input Add nodes."""

import math

import numpy as np

from fewpix.graph.fixed_point import FixedPointFormat
from fewpix.graph.onnx_reader import Constant, OnnxNode, OnnxReader
from fewpix.graph.ops import Add


def fuse_relu(reader: OnnxReader, onnx_node: OnnxNode) -> str:
    """Fuse a Relu, unless its producer is the graph's input."""
    producer = reader.get_producer(onnx_node)
    if producer.requantises and producer.inputs and reader.can_fuse(onnx_node):
        return reader.update_node(producer, relu=True)
    return reader.add_node(Add(name=onnx_node.name, inputs=(producer.name,), relu=True))


def fuse_quant(reader: OnnxReader, onnx_node: OnnxNode) -> str | Constant:
    """Fuse a QONNX Quant as its producer's format, or evaluate it if its input is constant."""
    step, zero_point, bits = (reader.get_input(onnx_node, i, Constant).array for i in (1, 2, 3))
    if step.size != 1 or math.frexp(step.item())[0] != 0.5 or zero_point.any():
        raise onnx_node.build_error("a zero point, or a scale other than one power of two,")
    onnx_node.require_attribute("rounding_mode", "ROUND")
    signed, narrow = onnx_node.pop_attribute("signed", 1), onnx_node.pop_attribute("narrow", 0)
    frac_bits = -round(math.log2(step.item()))
    quant_format = FixedPointFormat(int(bits.item()), frac_bits, bool(signed), bool(narrow))
    if isinstance(source := reader.values[onnx_node.inputs[0]], Constant):
        return Constant(quant_format.round_values(source.array).astype(np.float32), quant_format)
    producer = reader.get_producer(onnx_node)
    if producer.requantises and reader.can_fuse(onnx_node):
        return reader.update_node(producer, format=quant_format)
    return reader.add_node(Add(name=onnx_node.name, inputs=(producer.name,), format=quant_format))
