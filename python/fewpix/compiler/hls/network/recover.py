"""The recovery of a `TensorGraph` from an hls4ml `ModelGraph` whose precisions are all known."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from hls4ml.model.layers import Layer

from fewpix.compiler.hls.layers import CustomLayer
from fewpix.compiler.hls.network.layers import CONVERTERS
from fewpix.compiler.hls.network.precision import MAX_BITS, Precision, describe_format
from fewpix.compiler.hls.network.reader import NetworkReader, Value, read_precision
from fewpix.compiler.hls.translation import UnsupportedLayerError
from fewpix.core.errors import FewpixError
from fewpix.graph.tensor_graph import TensorGraph, TensorInput


class RecoveredNetwork(NamedTuple):
    """A network, with the conversions between hls4ml's tensors and the IP's streams.

    Attributes:
        graph: The fixed-point graph.
        input_precision: The type to which the host converts the input.
        input_order: In the shape of hls4ml's input, each element's index in the input stream.
        output_order: Likewise for the output.
        reuse_cycles: The cycles for one tensor that the reuse factors allow.
        deviations: A description of each result that differs from that of hls4ml's C++.
    """

    graph: TensorGraph
    input_precision: Precision
    input_order: np.ndarray
    output_order: np.ndarray
    reuse_cycles: int
    deviations: list[str]


def recover_network(network: Any) -> RecoveredNetwork:
    """Convert the layers of `network`.

    Raises:
        FewpixError: A layer is not supported. The message names every such layer.
    """
    if len(network.inputs) != 1 or len(network.outputs) != 1:
        raise FewpixError("the network must have one input and one output")
    first, *layers = network.get_layers()
    if any(isinstance(layer, CustomLayer) for layer in layers):
        raise FewpixError("a lowered decoder needs `sensing=`, the sensing operator")
    if unsupported := [layer for layer in layers if layer.class_name not in CONVERTERS]:
        errors = (str(UnsupportedLayerError(layer, "this layer")) for layer in unsupported)
        raise FewpixError("; ".join(errors))
    reader = NetworkReader()
    reader.scope = first.name
    precision = read_precision(first)
    reader.values[first.outputs[0]] = source = _convert_input(reader, first, precision)
    for layer in layers:
        # A weighted layer also sets the values of the activations that it absorbs.
        if layer.outputs[0] not in reader.values:
            reader.scope = layer.name
            reader.values[layer.outputs[0]] = CONVERTERS[layer.class_name](reader, layer)
    output = reader.values[network.outputs[0]]
    if output.node.name != list(reader.nodes)[-1]:
        raise FewpixError("the output must be the last tensor that the network computes")
    graph, orders = TensorGraph(tuple(reader.nodes.values())), (source.order, output.order)
    return RecoveredNetwork(graph, precision, *orders, reader.reuse_cycles, reader.deviations)


def _convert_input(reader: NetworkReader, layer: Layer, precision: Precision) -> Value:
    """Append the input. Its stream has the layout that any leading transposition gives it."""
    shape = layer.get_output_variable().shape
    if len(shape) not in (1, 3):
        raise UnsupportedLayerError(layer, f"an input of shape {list(shape)}")
    axes = _find_leading_permutation(layer) or [*range(len(shape))]
    stream_shape = [shape[axis] for axis in axes]
    *size, channels = map(int, (1, 1, *stream_shape)[-3:])
    # The IP's input is signed and symmetric, which takes one more bit unless it has 16 already.
    exact = precision.format
    if not (exact.signed and exact.bits == MAX_BITS):
        exact = replace(exact, bits=exact.bits + 1, signed=True)
    if (limited := Precision(exact).limit_width().format) != exact:
        reader.report_deviation(f"its type is {describe_format(limited)}")
    alignment = _compute_total_stride(layer.model)
    fields = {"channels": channels, "size": tuple(size), "alignment": alignment}
    node = reader.add_node(TensorInput, format=replace(limited, narrow=True), **fields)
    return Value(
        node, np.arange(math.prod(shape)).reshape(stream_shape).transpose(np.argsort(axes).tolist())
    )


def _find_leading_permutation(layer: Layer) -> list[int] | None:
    """Return the axes of a Transpose that follows `layer`, with only activations between them."""
    consumer = next(iter(layer.get_output_nodes()), None)
    if consumer and consumer.class_name == "Activation":
        return _find_leading_permutation(consumer)
    return consumer.get_attr("perm") if consumer and consumer.class_name == "Transpose" else None


def _compute_total_stride(network: Any) -> int:
    """Return a common multiple of the product of the strides along each path."""
    strides: dict[str, int] = {}
    for layer in network.get_layers():
        stride = math.lcm(*(layer.get_attr(f"stride_{axis}", 1) for axis in ("height", "width")))
        strides[layer.outputs[0]] = stride * math.lcm(*(strides.get(x, 1) for x in layer.inputs))
    return math.lcm(*strides.values())
