"""The operators that compute each output channel from one input channel."""

from typing import Any

import numpy as np
from hls4ml.model.attributes import TypeAttribute
from hls4ml.model.layers import Layer
from hls4ml.model.types import FixedPrecisionType

from fewpix.compiler.hls.layers import CustomLayer
from fewpix.compiler.hls.operators.tables import LOWERING, RECOVERY
from fewpix.compiler.hls.translation import ChannelsLastWriter, GraphReader
from fewpix.compiler.rtl.channel_windows import ChannelWindows
from fewpix.graph import ops
from fewpix.graph.custom_nodes import (
    CUSTOM_DOMAIN,
    CUSTOM_NODES,
    decode_fields,
    encode_fields,
    get_op_type,
)
from fewpix.graph.fixed_point import count_frac_bits
from fewpix.graph.ir import Node
from fewpix.graph.shapes import Extent

# The prefix of the attributes that hold a node's fields. hls4ml uses "weight" and "bias" itself.
_FIELD_PREFIX = "field_"


class NodeLayer(CustomLayer):
    """A layer whose attributes are the fields of a node, with an output for each input."""

    def initialize(self) -> None:
        """Declare the output tensor and the constant arrays."""
        self.node_type = CUSTOM_NODES[self.get_attr("node_type").decode()]
        attributes = {
            name.removeprefix(_FIELD_PREFIX): self.get_attr(name)
            for name in self.attributes
            if name.startswith(_FIELD_PREFIX)
        }
        self.fields = decode_fields(self.node_type, attributes)
        self.node: Any = self.node_type(name=self.name, **self.fields)
        self.add_output_variable(self.get_output_shape())
        for role, values in self.get_arrays().items():
            precision = _fit_precision(values)
            self.add_weights_variable(
                role, role + "{index}", precision=precision, data=values.ravel()
            )

    def get_output_shape(self) -> list[int]:
        """Return (rows, columns, channels)."""
        return list(self.get_input_variable().shape)

    def get_arrays(self) -> dict[str, np.ndarray]:
        """Return the constant arguments of the C++ function, by role."""
        return {}

    def get_config_constants(self) -> dict[str, int]:
        """Return the channels that are multiplied in each cycle."""
        return {"out_lanes": self.get_attr("out_lanes", 1)}

    def count_positions_read(self, output_indices: np.ndarray) -> np.ndarray:
        """Count one input for each output."""
        return output_indices + 1


class Lookup(NodeLayer):
    """A `Pointwise` node's table."""

    def get_arrays(self) -> dict[str, np.ndarray]:
        """Return the table."""
        return {"table": self.node.table}

    def get_config_constants(self) -> dict[str, int]:
        """Return the table's dimensions, and the index of the entry for an input of zero."""
        count, length = self.node.table.shape
        zero_index = length // 2 * self.get_input_variable().type.precision.signed
        return {"n_functions": count, "length": length, "zero_index": zero_index}


class ParametricRelu(NodeLayer):
    """A `ParametricRelu` node."""

    _expected_attributes = (TypeAttribute("accum"),)

    def get_arrays(self) -> dict[str, np.ndarray]:
        """Return the slopes and the biases."""
        return {"weight": self.node.slopes, "bias": self.node.bias}


class WindowMax(NodeLayer):
    """A `MaxPool` node, or a `Pad` node, which is the maximum of one tap."""

    def get_output_shape(self) -> list[int]:
        """Return (rows, columns, channels)."""
        *lengths, channels = self.get_input_variable().shape
        pairs = zip(self.node.windows, lengths, strict=True)
        return [*(w.get_output_extent(Extent(0, n)).offset for w, n in pairs), channels]

    def get_config_constants(self) -> dict[str, int]:
        """Also return the geometry, and the rows of the buffer."""
        windows = ChannelWindows(self.node)
        constants = {name.lower(): value for name, value in windows.get_parameters().items()}
        return super().get_config_constants() | constants | {"buffer_rows": windows.live_rows}

    def count_positions_read(self, output_indices: np.ndarray) -> np.ndarray:
        """Count whole rows."""
        return CustomLayer.count_positions_read(self, output_indices)

    def count_rows_read(self, output_rows: np.ndarray) -> np.ndarray:
        """Count the rows up to the last that each output row reads."""
        return ChannelWindows(self.node).count_rows_read(output_rows)


class DepthwiseConv(WindowMax):
    """A `DepthwiseConv` node, whose weights are in the order (phases, channel, taps)."""

    _expected_attributes = (TypeAttribute("accum"),)

    def get_arrays(self) -> dict[str, np.ndarray]:
        """Return the weights and the biases."""
        return {
            "weight": self.node.filter_bank.gather_taps(self.node.weight),
            "bias": self.node.bias,
        }


_LAYERS = {
    ops.Pointwise: Lookup,
    ops.ParametricRelu: ParametricRelu,
    ops.DepthwiseConv: DepthwiseConv,
    ops.MaxPool: WindowMax,
    ops.Pad: WindowMax,
}


@LOWERING.register(*_LAYERS)
def _lower_node(writer: ChannelsLastWriter, node: Node, source: str) -> str:
    fields = {_FIELD_PREFIX + name: value for name, value in encode_fields(node).items()}
    operator, node_type = _LAYERS[type(node)].__name__, get_op_type(node)
    output = writer.emit(operator, source, domain=CUSTOM_DOMAIN, node_type=node_type, **fields)
    return writer.requantise(output, node) if node.requantises else output


@RECOVERY.register(*_LAYERS)
def _recover_node(reader: GraphReader, layer: Layer) -> Node | None:
    if not isinstance(layer, NodeLayer):
        return None
    kept_format = None if layer.node.requantises else reader.get_source(layer).format
    return reader.create_node(layer, layer.node_type, format=kept_format, **layer.fields)


def _fit_precision(values: np.ndarray) -> FixedPrecisionType:
    """Return the narrowest signed type that holds every one of `values` exactly."""
    integer_bits = int(np.frexp(np.abs(values).max())[1]) + 1
    width = max(integer_bits + count_frac_bits(values), 2)
    return FixedPrecisionType(width, integer_bits, signed=True)
