"""The state of the conversion of hls4ml's layers: which graph node holds each of their tensors."""

import math
from typing import Any, NamedTuple

import numpy as np
from hls4ml.model.layers import Layer
from hls4ml.model.types import FixedPrecisionType, IntegerPrecisionType

from fewpix.compiler.hls.network.builder import NetworkBuilder
from fewpix.compiler.hls.network.precision import Precision
from fewpix.compiler.hls.translation import UnsupportedLayerError
from fewpix.compiler.rtl.tensor_netlist import TENSOR_FRAME
from fewpix.graph.fixed_point import count_frac_bits
from fewpix.graph.ir import Node
from fewpix.graph.ops import Conv


class Value(NamedTuple):
    """An hls4ml tensor. Transposing or reshaping it needs no hardware.

    Attributes:
        node: The node that computes its elements.
        order: In the tensor's shape, each element's index in the channels-last stream of `node`.
    """

    node: Node
    order: np.ndarray


class NetworkReader(NetworkBuilder):
    """A builder that reads hls4ml's layers.

    Attributes:
        values: The value of each hls4ml tensor so far, by name.
        reuse_cycles: The cycles for one tensor that the reuse factors allow the slowest layer.
    """

    def __init__(self) -> None:
        super().__init__()
        self.values: dict[str, Value] = {}
        self.reuse_cycles = 0

    def get_size(self, node: Node) -> tuple[int, int, int]:
        """Return the (rows, columns, channels) of `node`."""
        shape = self.shapes[node.name]
        return *shape.get_size(TENSOR_FRAME), shape.channels

    def get_value(self, layer: Layer, index: int = 0) -> Value:
        """Return input `index` of `layer`."""
        if layer.inputs[index] not in self.values:
            raise UnsupportedLayerError(layer, "a constant input")
        return self.values[layer.inputs[index]]

    def get_image(self, layer: Layer, index: int = 0) -> Node:
        """Return the node of input `index` of `layer`, which must be in its stream's layout."""
        node, order = self.get_value(layer, index)
        size = self.get_size(node)
        if layer.get_attr("data_format") == "channels_first":
            raise UnsupportedLayerError(layer, "a layout other than channels last")
        if (1, 1, *order.shape)[-3:] != size or (np.diff(order.ravel()) != 1).any():
            raise UnsupportedLayerError(layer, "an input that is transposed or reshaped")
        return node

    def create_value(self, layer: Layer, node: Node) -> Value:
        """Return `node` as the output of `layer`, whose shape it must have."""
        shape, size = layer.get_output_variable().shape, self.get_size(node)
        if (1, 1, *shape)[-3:] != size:
            raise UnsupportedLayerError(layer, f"an output of {list(shape)}, not {list(size)},")
        return Value(node, np.arange(math.prod(size)).reshape(shape))

    def add_copy(self, layer: Layer, node_type: type[Node], source: Node, **fields: Any) -> Value:
        """Append a node that keeps the format of `source`, and any conversion of its result."""
        node = self.add_node(node_type, source, format=source.format, **fields)
        return self.create_value(layer, self.convert_value(node, read_precision(layer)))

    def add_layer(
        self, layer: Layer, node_type: Any, source: Node, order: Any = None, **fields: Any
    ) -> Value:
        """Append a weighted node, which also applies the ReLUs and casts that follow `layer`.

        `order` is that of the result; by default it is channels last.
        """
        weights = fields["weight" if "weight" in fields else "slopes"]
        product_bits = source.fixed_format.frac_bits + count_frac_bits(weights)
        sum_bits = max(product_bits, count_frac_bits(fields["bias"]))
        if layer.get_attr("accum_t") and read_precision(layer, "accum").format.frac_bits < sum_bits:
            self.report_deviation("its sum is exact, while hls4ml rounds each term to `accum`")
        precision, relu, fused = _fuse_activations(layer, sum_bits)
        node = self.add_weighted(
            node_type(name="", inputs=(source.name,), **fields), precision, relu
        )
        if node_type is Conv:
            cycles = (
                layer.model.config.get_reuse_factor(layer)
                * self.shapes[node.name].positions_per_tile
            )
            self.reuse_cycles = max(self.reuse_cycles, cycles)
        value = self.create_value(layer, node) if order is None else Value(node, order)
        for activation in fused:
            self.values[activation.outputs[0]] = value
        return value


def read_precision(layer: Layer, role: str = "result") -> Precision:
    """Return the type `<role>_t` of `layer`."""
    named_type = (
        layer.get_output_variable().type if role == "result" else layer.get_attr(f"{role}_t")
    )
    return _convert_precision(layer, named_type.precision)


def read_weights(layer: Layer, role: str) -> np.ndarray:
    """Return the constant `role` as hls4ml's C++ holds it: printed in decimal, then converted."""
    variable = layer.get_weights(role)
    precision = _convert_precision(layer, variable.type.precision)
    return precision.round_values(np.array([*variable], float)).reshape(variable.data.shape)


def _convert_precision(layer: Layer, precision: Any) -> Precision:
    if not isinstance(precision, FixedPrecisionType | IntegerPrecisionType):
        raise UnsupportedLayerError(layer, f"the precision {precision}")
    return Precision.from_hls4ml(precision)


def _fuse_activations(layer: Layer, sum_frac_bits: int) -> tuple[Precision, bool, list[Layer]]:
    """Return the type and the ReLU of `layer` with the activations that it absorbs, and those."""
    precision, relu, fused = read_precision(layer), False, []
    while len(consumers := layer.get_output_nodes()) == 1:
        layer = consumers[0]
        function = layer.class_name == "Activation" and layer.get_attr("activation").lower()
        if function not in ("relu", "linear"):
            break
        if not (combined := precision.follow_with(read_precision(layer), sum_frac_bits)):
            break
        precision, relu = combined, relu or function == "relu"
        fused.append(layer)
    return precision, relu, fused
