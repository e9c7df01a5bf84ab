"""The stage of each operator, and the table that dispatches a graph node to its stage.

A new operator needs a registered `Stage` subclass here, and its module in hw/rtl.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from fewpix.compiler.boards import Resources
from fewpix.compiler.rtl.base_stage import Parameters, SizePorts, Stage, get_grid_size
from fewpix.compiler.rtl.channel_stages import (
    DepthwiseStage,
    LookupStage,
    ParametricReluStage,
    WindowMaxStage,
)
from fewpix.compiler.rtl.conv_stage import ConvStage
from fewpix.compiler.rtl.memory import Memory
from fewpix.compiler.rtl.stream_order import is_passthrough
from fewpix.compiler.rtl.tables import Table
from fewpix.compiler.rtl.transform_stage import TransformStage
from fewpix.graph.dispatch import OperatorTable
from fewpix.graph.ir import Graph, Node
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
from fewpix.graph.shapes import Shape
from fewpix.graph.tensor_graph import TensorInput
from fewpix.sensing.operator import Size

# Width of the register of fewpix_add that holds its three shift amounts.
_SHIFTS_BITS = 13

_STAGE_TYPES = OperatorTable[type[Stage[Any]]]("RTL stage")
_STAGE_TYPES.register(Conv)(ConvStage)
_STAGE_TYPES.register(BlockTransform)(TransformStage)
_STAGE_TYPES.register(Pointwise)(LookupStage)
_STAGE_TYPES.register(ParametricRelu)(ParametricReluStage)
_STAGE_TYPES.register(DepthwiseConv)(DepthwiseStage)
_STAGE_TYPES.register(MaxPool, Pad)(WindowMaxStage)


@_STAGE_TYPES.register(Input, TensorInput)
class FrameSyncStage(Stage[Input]):
    """The input stage, which converts packets of measurements into complete frames."""

    module, identity_tag = "fewpix_frame_sync", "fewpix_framer"
    identity_keys = "CHANNELS BITS last_row last_column"
    latency = 3

    def get_parameters(self) -> Parameters:
        """Return the measurements per tile and their bit width."""
        return {"CHANNELS": self.node.channels, "BITS": self.node.fixed_format.bits}

    def get_size_ports(self) -> SizePorts:
        """Return the ports for the last tile row and column."""
        return {"last_row": (0, self.shape.rows), "last_column": (1, self.shape.columns)}

    def get_extra_connections(self) -> dict[str, str]:
        """Connect the IP's input stream, and the signals shared with fewpix_control."""
        stream = (f"s_axis_{signal}" for signal in ("tdata", "tvalid", "tready", "tlast"))
        events = ("in_packet", "packet_start", "short_packet", "long_packet", "clipped")
        return {port: port for port in ("measurement_count", *events, *stream)}

    def estimate_logic(self) -> Resources:
        """Return the resources of the counters and the output FIFO."""
        return Resources(lut=160, ff=100)


@_STAGE_TYPES.register(Add)
class AddStage(Stage[Add]):
    """The element-wise sum of two streams, or the requantisation of one."""

    module, identity_tag = "fewpix_add", "fewpix_sum"
    identity_keys = "LANES INPUTS A_BITS A_SIGNED B_BITS B_SIGNED BITS SIGNED RELU"
    latency = 8

    def get_parameters(self) -> Parameters:
        """Return the lane and input counts, and the formats of the operands and the result."""
        return {
            "LANES": self.config.lanes,
            "INPUTS": len(self.node.inputs),
            **_get_operand_parameters(self),
        }

    def get_initial_values(self, preset: bool) -> Parameters:
        """Return the initial value of the shift register."""
        return {"SHIFTS": _pack_shifts(self)}

    def get_extra_connections(self) -> dict[str, str]:
        """Tie off the second stream. A second input overrides these connections."""
        return {"b_axis_tdata": "'0", "b_axis_tvalid": "1'b0", "b_axis_tready": ""}

    def build_tables(self) -> list[Table | None]:
        """Return the register that holds the three shift amounts."""
        return [Table.from_register_value(_pack_shifts(self), _SHIFTS_BITS)]

    def estimate_logic(self) -> Resources:
        """Return the resources of the output FIFO, and of each lane's shifters and adder."""
        lane = Resources(lut=85, ff=80) + Resources(lut=80, ff=35) * len(self.node.inputs)
        return Resources(lut=60, ff=60) + lane * self.config.lanes


@_STAGE_TYPES.register(Multiply)
class MultiplyStage(Stage[Multiply]):
    """The element-wise product of two streams."""

    module, identity_tag = "fewpix_multiply", "fewpix_multiply"
    identity_keys = "LANES A_BITS A_SIGNED B_BITS B_SIGNED BITS SIGNED RELU"
    latency = 8

    @property
    def multiplier_count(self) -> int:
        """One multiplier for each lane."""
        return self.config.lanes

    def get_parameters(self) -> Parameters:
        """Return the lane count, and the formats of the factors and the product."""
        return {"LANES": self.config.lanes, **_get_operand_parameters(self)}

    def get_initial_values(self, preset: bool) -> Parameters:
        """Return the initial right shift."""
        return {"SHIFT": self.graph.get_shifts(self.node)[1]}

    def build_tables(self) -> list[Table | None]:
        """Return the register that holds the right shift."""
        return [Table.from_register_value(self.graph.get_shifts(self.node)[1], 5)]

    def estimate_logic(self) -> Resources:
        """Return the resources of the output FIFO, and of each lane's DSP and requantiser."""
        return Resources(lut=60, ff=60) + Resources(dsp=1, lut=130, ff=70) * self.config.lanes


@_STAGE_TYPES.register(ChannelSlice)
class ChannelSliceStage(Stage[ChannelSlice]):
    """The selection of a range of channels, with requantisation if the format changes."""

    module, identity_tag = "fewpix_channel_slice", "fewpix_channel_slice"
    identity_keys = "BEATS START STOP LANES IN_BITS IN_SIGNED BITS SIGNED RELU REQUANTISE"

    @property
    def position_cycles(self) -> float:
        """Cycles per position: one for each input beat."""
        return self.in_shape.channels / self.config.lanes

    @property
    def latency(self) -> float:
        """Cycles from a position's last input beat to its last output beat. It may be negative."""
        trailing_beats = (self._in_channels - self.node.stop) / self.config.lanes
        return (8 if self._requantises else 2) - trailing_beats

    def get_parameters(self) -> Parameters:
        """Return the range of beats to keep, and the formats of the input and the output."""
        lanes = self.config.lanes
        return {
            "BEATS": self._in_channels // lanes,
            "START": self.node.start // lanes,
            "STOP": self.node.stop // lanes,
            "LANES": lanes,
            **self.get_format_parameters(self.node.inputs[0], "IN_"),
            **self.get_format_parameters(self.node.name),
            "RELU": int(self.node.relu),
            "REQUANTISE": int(self._requantises),
        }

    def get_initial_values(self, preset: bool) -> Parameters:
        """Return the initial value of the shift register."""
        return {"SHIFTS": _pack_shifts(self)}

    def build_tables(self) -> list[Table | None]:
        """Return the register that holds the shift amounts, if the stage has one."""
        table = Table.from_register_value(_pack_shifts(self), _SHIFTS_BITS)
        return [table if self._requantises else None]

    def estimate_logic(self) -> Resources:
        """Return the resources of the counter, the output FIFO and each lane's requantiser."""
        lane = Resources(lut=210, ff=175) if self._requantises else Resources()
        return Resources(lut=30, ff=20) + lane * self.config.lanes

    @property
    def _in_channels(self) -> int:
        return self.graph.shapes[self.node.inputs[0]].channels

    @property
    def _requantises(self) -> bool:
        source = self.graph[self.node.inputs[0]].fixed_format
        return self.node.relu or replace(source, narrow=False) != self.node.format


@_STAGE_TYPES.register(Concat)
class ConcatStage(Stage[Concat]):
    """The concatenation of two streams along the channel axis."""

    module, identity_tag = "fewpix_concat", "fewpix_concat"
    identity_keys = "WIDTH A_BEATS B_BEATS"

    def get_parameters(self) -> Parameters:
        """Return the beat width, and the beats per position of each input."""
        beats = [self.graph.shapes[name].channels // self.in_lanes for name in self.node.inputs]
        return {"WIDTH": self.beat_bits, "A_BEATS": beats[0], "B_BEATS": beats[1]}

    def estimate_logic(self) -> Resources:
        """Return the resources of the multiplexer and the output FIFO."""
        return Resources(lut=50 + 2 * self.beat_bits, ff=30 + self.beat_bits)


@_STAGE_TYPES.register(DepthToSpace)
class DepthToSpaceStage(Stage[DepthToSpace | SpaceToDepth]):
    """Depth to space. In the last stage, the lanes are adjacent pixels instead of channels."""

    module, identity_tag = "fewpix_depth_to_space", "fewpix_shuffle"
    identity_keys = "WIDTH BLOCK RUN MAX_COLUMNS STYLE last_column"

    @property
    def lookahead_rows(self) -> int:
        """The output rows of one input row, which is buffered whole."""
        return self.node.block

    def get_input_dependencies(self, tiles: Size) -> np.ndarray:
        """Return the input position counts: each output requires its entire input row."""
        rows, columns = get_grid_size(self.in_shape, tiles)
        return np.repeat(np.arange(1, rows + 1) * columns, columns * self.node.block**2)

    def get_parameters(self) -> Parameters:
        """Return the block size and the dimensions of the row buffer."""
        return {
            "WIDTH": self.beat_bits,
            "BLOCK": self.node.block,
            "SEGMENT_BEATS": self._deep_shape.channels // self.node.block // self.config.lanes,
            "MAX_COLUMNS": self._deep_shape.columns.get_length(self.max_tile_columns),
            "STYLE": self.get_memory_style("rows"),
        }

    def get_size_ports(self) -> SizePorts:
        """Return the port for the last column of the tensor that has more channels."""
        return {"last_column": (1, self._deep_shape.columns)}

    def get_memories(self) -> dict[str, Memory]:
        """Return the input FIFO, and the double buffer of rows."""
        max_columns = self._deep_shape.columns.get_length(self.max_tile_columns)
        row_beats = max_columns * self._deep_shape.channels // self.in_lanes
        return super().get_memories() | {"rows": Memory(self.beat_bits, 2 * row_beats)}

    def estimate_logic(self) -> Resources:
        """Return the resources of the address generators."""
        return Resources(lut=130, ff=80)

    @property
    def _deep_shape(self) -> Shape:
        return self.in_shape


@_STAGE_TYPES.register(SpaceToDepth)
class SpaceToDepthStage(DepthToSpaceStage):
    """Space to depth, which is the same module with its address generators exchanged."""

    identity_tag = "fewpix_space_to_depth"
    identity_keys = "WIDTH BLOCK SEGMENT_BEATS MAX_COLUMNS STYLE INVERSE last_column"
    lookahead_rows = 1

    def get_input_dependencies(self, tiles: Size) -> np.ndarray:
        """Return the input position counts: each output requires `block` entire input rows."""
        rows, columns = get_grid_size(self.shape, tiles)
        return np.repeat(np.arange(1, rows + 1) * columns * self.node.block**2, columns)

    def get_parameters(self) -> Parameters:
        """Return the block size, the dimensions of the row buffer, and the direction."""
        return super().get_parameters() | {"INVERSE": 1}

    @property
    def _deep_shape(self) -> Shape:
        return self.shape


class PassthroughStage(Stage[Node]):
    """Depth to space or its inverse for a plane in block order, whose stream is unchanged."""

    module, identity_tag = "fewpix_axis_passthrough", "fewpix_axis_passthrough"
    identity_keys = "WIDTH"
    latency = 0

    def get_parameters(self) -> Parameters:
        """Return the beat width."""
        return {"WIDTH": self.beat_bits}

    def estimate_logic(self) -> Resources:
        """Return no resources."""
        return Resources()


def create_stage(graph: Graph, node: Node, *fields: Any) -> Stage[Node]:
    """Return the stage that implements `node`.

    Args:
        graph: The quantised graph that contains `node`.
        node: The node to implement.
        *fields: The `config`, `in_lanes`, `max_tile_columns` and `dsp_port_bits` of the `Stage`.

    Raises:
        FewpixError: If the RTL backend has no stage for the node's operator.
    """
    stage_type = PassthroughStage if is_passthrough(graph, node) else _STAGE_TYPES[node]
    return stage_type(graph, node, *fields)


def _get_operand_parameters(stage: Stage[Node]) -> Parameters:
    """Return the formats of the first and last inputs and of the output, and the ReLU flag."""
    return {
        **stage.get_format_parameters(stage.node.inputs[0], "A_"),
        **stage.get_format_parameters(stage.node.inputs[-1], "B_"),
        **stage.get_format_parameters(stage.node.name),
        "RELU": int(stage.node.relu),
    }


def _pack_shifts(stage: Stage[Node]) -> int:
    """Return {right shift of the sum, left shift of b, left shift of a} in 5 + 4 + 4 bits."""
    left_shifts, right_shift = stage.graph.get_shifts(stage.node)
    return right_shift << 8 | left_shifts[-1] << 4 | left_shifts[0]
