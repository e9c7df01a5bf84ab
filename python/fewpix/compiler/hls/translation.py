"""The state of the two translations: graph to QONNX, and hls4ml's layers back to a graph."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from hls4ml.model.layers import Layer
from hls4ml.model.types import RoundingMode, SaturationMode

from fewpix.core.errors import FewpixError
from fewpix.graph.fixed_point import FixedPointFormat
from fewpix.graph.ir import INPUT, Graph, Node
from fewpix.graph.to_onnx import SCOPE, OnnxWriter
from fewpix.sensing.operator import Size


class ChannelsLastWriter(OnnxWriter):
    """An ONNX writer that records the static shape of every tensor, since hls4ml infers none.

    Attributes:
        tiles: The (rows, columns) of tiles in a frame.
        shapes: The shape of each ONNX tensor. An activation is (1, rows, columns, channels).
    """

    def __init__(self, graph: Graph, tiles: Size) -> None:
        super().__init__(graph)
        self.tiles = tiles
        self.shapes = {INPUT: self._get_shape(graph.input.name)}

    def emit(self, operator: str, *inputs: str, **attributes: Any) -> str:
        """Add an ONNX node, and return its output. Except for Quant, it has the scope's shape."""
        output = super().emit(operator, *inputs, **attributes)
        is_quant = operator == "Quant"
        self.shapes[output] = self.shapes[inputs[0]] if is_quant else self._get_shape(self.scope)
        return output

    def add_constant(self, value: Any, dtype: type = np.float32, name: str = "") -> str:
        """Add an initialiser, and return its generated name. `name` is ignored."""
        # hls4ml replaces some characters in a constant's definition, but not in its uses.
        name = super().add_constant(value, dtype, f"constant_{len(self.constants)}")
        self.shapes[name] = np.shape(value)
        return name

    def requantise(self, tensor: str, node: Node) -> str:
        """Apply the ReLU and the output format of `node` to `tensor`."""
        return self.emit_quant(
            self.emit("Relu", tensor) if node.relu else tensor, node.fixed_format
        )

    def _get_shape(self, node_name: str) -> Sequence[int]:
        channels, rows, columns = self.graph.shapes[node_name]
        return 1, rows.get_length(self.tiles[0]), columns.get_length(self.tiles[1]), channels


class GraphReader:
    """The nodes recovered so far from hls4ml's layers.

    Attributes:
        nodes: The nodes by name, in the order of computation.
        producers: The name of the node that computes each hls4ml tensor.
    """

    def __init__(self) -> None:
        self.nodes: dict[str, Node] = {}
        self.producers: dict[str, str] = {}

    def get_source(self, layer: Layer) -> Node:
        """Return the node that computes the first input of `layer`."""
        return self.nodes[self.producers[layer.inputs[0]]]

    def create_node[T: Node](self, layer: Layer, node_type: type[T], **fields: Any) -> T:
        """Return a node with the inputs of `layer`, a unique name, and the other `fields`."""
        name = get_node_name(layer.outputs[0])
        while name in self.nodes:
            name += "_"
        return node_type(name=name, inputs=tuple(self.producers[x] for x in layer.inputs), **fields)


class UnsupportedLayerError(FewpixError):
    """An hls4ml layer uses a feature that the decoder graph cannot express."""

    def __init__(self, layer: Layer, feature: str) -> None:
        super().__init__(f"{layer.class_name} layer {layer.name!r}: {feature} is not supported")


def get_node_name(tensor: str) -> str:
    """Return the name of the graph node from which the QONNX `tensor` was lowered."""
    return tensor.rpartition(SCOPE)[0] or tensor


def recover_format(layer: Layer, quantizer: Any) -> FixedPointFormat:
    """Return the format of a `quantizer` of `layer`, which must round half to even."""
    if quantizer is None or quantizer.hls_type.rounding_mode != RoundingMode.RND_CONV:
        raise UnsupportedLayerError(layer, "a value without a Quant node that rounds half to even")
    precision = quantizer.hls_type
    is_narrow = precision.saturation_mode == SaturationMode.SAT_SYM
    return FixedPointFormat(precision.width, precision.fractional, precision.signed, is_narrow)
