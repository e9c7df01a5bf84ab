"""The BlockTransform operator."""

import numpy as np
from hls4ml.model.attributes import TypeAttribute
from hls4ml.model.layers import Layer

from fewpix.compiler.hls.layers import CustomLayer
from fewpix.compiler.hls.operators.tables import LOWERING, RECOVERY
from fewpix.compiler.hls.translation import ChannelsLastWriter, GraphReader, recover_format
from fewpix.graph import ops
from fewpix.graph.custom_nodes import CUSTOM_DOMAIN
from fewpix.graph.ir import Node
from fewpix.sensing.basis import TILE_SIDE


class BlockTransform(CustomLayer):
    """The graph operator of this name, with its `axis` and `inverse`. Its weights are `matrix`."""

    _expected_attributes = (TypeAttribute("accum"),)

    def initialize(self) -> None:
        """Declare the output tensor, and record the tap count of the matrix."""
        self.add_output_variable(self.get_input_variable().shape)
        self.set_attr("taps", self.get_input_variable(self.inputs[1]).shape[-1])

    @property
    def delay(self) -> int:
        """The number of positions by which the C++ reads ahead of its output."""
        line_length = 1 if self.get_attr("axis") else self.get_input_variable().shape[1]
        return int(line_length * (TILE_SIDE + self.get_attr("taps")) // 2)

    def get_config_constants(self) -> dict[str, int]:
        """Return the geometry and the parallelism."""
        constants = {name: self.get_attr(name) for name in ("axis", "inverse", "taps", "in_lanes")}
        return constants | {"tile_side": TILE_SIDE, "delay": self.delay}

    def count_positions_read(self, output_indices: np.ndarray) -> np.ndarray:
        """Count one position for each output, after the first `delay`."""
        return output_indices + 1 + self.delay

    def reorder_weights(self, weight: np.ndarray) -> np.ndarray:
        """Order by the output's index in its tile, and then by tap."""
        axis, inverse = self.get_attr("axis"), bool(self.get_attr("inverse"))
        node = ops.BlockTransform(name=self.name, axis=axis, inverse=inverse, matrix=weight)
        return np.roll(node.window_weights, -node.overhang if inverse else 0, 0)


@LOWERING.register(ops.BlockTransform)
def _lower_transform(writer: ChannelsLastWriter, node: ops.BlockTransform, source: str) -> str:
    matrix = writer.emit_quant(writer.add_constant(node.matrix), node.fixed_weight_format)
    attributes = {"domain": CUSTOM_DOMAIN, "axis": node.axis, "inverse": int(node.inverse)}
    return writer.requantise(writer.emit("BlockTransform", source, matrix, **attributes), node)


@RECOVERY.register(ops.BlockTransform)
def _recover_transform(reader: GraphReader, layer: Layer) -> Node | None:
    # Without weights, the matrix is not a constant.
    if not isinstance(layer, BlockTransform) or not layer.weights:
        return None
    matrix = layer.get_weights("weight")
    return reader.create_node(
        layer,
        ops.BlockTransform,
        axis=layer.get_attr("axis"),
        inverse=bool(layer.get_attr("inverse")),
        matrix=matrix.data.astype(np.float32),
        weight_format=recover_format(layer, matrix.quantizer),
    )
