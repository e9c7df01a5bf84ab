"""The operators that rearrange or select elements."""

import numpy as np
from hls4ml.model.layers import Layer

from fewpix.compiler.hls.layers import CustomLayer
from fewpix.compiler.hls.operators.tables import LOWERING, RECOVERY
from fewpix.compiler.hls.translation import ChannelsLastWriter, GraphReader
from fewpix.graph import ops
from fewpix.graph.custom_nodes import CUSTOM_DOMAIN
from fewpix.graph.ir import Node


class Shuffle(CustomLayer):
    """Depth to space: channels in (row, column, channel) order become `block` x `block` pixels."""

    def initialize(self) -> None:
        """Declare the output tensor."""
        (height, width, channels), block = self.get_input_variable().shape, self.get_attr("block")
        self.add_output_variable([height * block, width * block, channels // block**2])

    def get_config_constants(self) -> dict[str, int]:
        """Return the block size."""
        return {"block": self.get_attr("block")}

    def count_rows_read(self, output_rows: np.ndarray) -> np.ndarray:
        """Count one input row for every `block` output rows."""
        return output_rows // self.get_attr("block") + 1


class Unshuffle(CustomLayer):
    """Space to depth, the inverse of `Shuffle`."""

    def initialize(self) -> None:
        """Declare the output tensor."""
        (height, width, channels), block = self.get_input_variable().shape, self.get_attr("block")
        self.add_output_variable([height // block, width // block, channels * block**2])

    def get_config_constants(self) -> dict[str, int]:
        """Return the block size."""
        return {"block": self.get_attr("block")}

    def count_rows_read(self, output_rows: np.ndarray) -> np.ndarray:
        """Count `block` input rows for every output row."""
        return (output_rows + 1) * self.get_attr("block")


type _Permutation = ops.DepthToSpace | ops.SpaceToDepth
_PERMUTATION_LAYERS = {ops.DepthToSpace: Shuffle, ops.SpaceToDepth: Unshuffle}


@LOWERING.register(*_PERMUTATION_LAYERS)
def _lower_permutation(writer: ChannelsLastWriter, node: _Permutation, source: str) -> str:
    operator = _PERMUTATION_LAYERS[type(node)].__name__
    return writer.emit(operator, source, domain=CUSTOM_DOMAIN, block=node.block)


@RECOVERY.register(*_PERMUTATION_LAYERS)
def _recover_permutation(reader: GraphReader, layer: Layer) -> Node | None:
    for node_type, layer_type in _PERMUTATION_LAYERS.items():
        if isinstance(layer, layer_type):
            block, source = layer.get_attr("block"), reader.get_source(layer)
            return reader.create_node(layer, node_type, format=source.format, block=block)
    return None


class ChannelSlice(CustomLayer):
    """The channels from `start` to `stop - 1`.

    If `beats` is set, the input is serialised: it has one channel, and `beats` adjacent positions
    for each position of the output.
    """

    def initialize(self) -> None:
        """Declare the output tensor."""
        height, width, _ = self.get_input_variable().shape
        channels = self.get_attr("stop") - self.get_attr("start")
        self.add_output_variable([height, width // self.get_attr("beats", 1), channels])

    def get_config_constants(self) -> dict[str, int]:
        """Return the first channel's index, and the input beats for each output."""
        return {"start": self.get_attr("start"), "beats": self.get_attr("beats", 1)}

    def count_positions_read(self, output_indices: np.ndarray) -> np.ndarray:
        """Count every beat of each position, including those that are discarded."""
        return (output_indices + 1) * self.get_attr("beats", 1)


@LOWERING.register(ops.ChannelSlice)
def _lower_channel_slice(writer: ChannelsLastWriter, node: ops.ChannelSlice, source: str) -> str:
    bounds = {"start": node.start, "stop": node.stop}
    output = writer.emit("ChannelSlice", source, domain=CUSTOM_DOMAIN, **bounds)
    return writer.requantise(output, node)


@RECOVERY.register(ops.ChannelSlice)
def _recover_channel_slice(reader: GraphReader, layer: Layer) -> Node | None:
    if not isinstance(layer, ChannelSlice) or layer.get_attr("beats"):
        return None
    bounds = {name: layer.get_attr(name) for name in ("start", "stop")}
    return reader.create_node(layer, ops.ChannelSlice, **bounds)
