"""The stages that compute each output channel from one input channel, a beat of lanes at a time."""

from functools import cached_property

import numpy as np

from fewpix.compiler.boards import Resources
from fewpix.compiler.rtl.base_stage import Parameters, SizePorts, Stage, get_grid_size
from fewpix.compiler.rtl.channel_windows import ChannelWindows
from fewpix.compiler.rtl.memory import Memory
from fewpix.compiler.rtl.tables import Table
from fewpix.graph.fixed_point import EXACT_BITS
from fewpix.graph.ir import Node
from fewpix.graph.ops import DepthwiseConv, MaxPool, Pad, ParametricRelu, Pointwise
from fewpix.graph.ops.channelwise import ChannelwiseNode
from fewpix.sensing.operator import Size

_CHANNEL_KEYS = "CHANNELS LANES IN_BITS IN_SIGNED BITS"
_MULTIPLIER_KEYS = "SIGNED RELU WEIGHT_BITS"
_WINDOW_KEYS = """
    ROW_START ROW_PHASE ROW_PHASES ROW_STEP ROW_TAPS COLUMN_START COLUMN_PHASE COLUMN_PHASES
    COLUMN_STEP COLUMN_TAPS BORDER MAX_OFFSET KEEP_ROWS BUFFER_ROWS MAX_COLUMNS BUFFER_STYLE"""
_SIZE_KEYS = "last_row_in last_column_in last_row_out last_column_out"


class _ChannelStage[NodeT: Node](Stage[NodeT]):
    """A stage whose input and output have the same channels and lanes."""

    def get_parameters(self) -> Parameters:
        """Return the channel and lane counts, and the formats of the input and the output."""
        return {
            "CHANNELS": self.shape.channels,
            "LANES": self.config.lanes,
            **self.get_format_parameters(self.node.inputs[0], "IN_"),
            "BITS": self.node.fixed_format.bits,
        }

    @property
    def _beat_count(self) -> int:
        return self.shape.channels // self.config.lanes

    def _estimate_lut_ram(self, width: int, depth: int) -> Resources:
        return Memory(width, depth).estimate_resources("distributed", self.is_ultrascale)


class LookupStage(_ChannelStage[Pointwise]):
    """A lookup table for each lane."""

    module, identity_tag = "fewpix_lookup", "fewpix_lookup"
    identity_keys = f"{_CHANNEL_KEYS} PER_CHANNEL STYLE"
    latency = 4

    def get_parameters(self) -> Parameters:
        """Also return whether each channel has its own function, and the RAM style."""
        style = self.get_memory_style("weights")
        return super().get_parameters() | {"PER_CHANNEL": int(self._is_per_channel), "STYLE": style}

    def get_initial_values(self, preset: bool) -> Parameters:
        """Return whether the memories have initialisation files."""
        return {"PRESET": int(preset)}

    def build_tables(self) -> list[Table | None]:
        """Return the table of each lane, or the one that all lanes share."""
        entries = self.node.fixed_format.quantise(self.node.fixed_table)
        count = self.config.lanes if self._is_per_channel else 1
        bits, style = self.node.fixed_format.bits, self.get_memory_style("weights")
        return [Table(entries[i::count].reshape(-1, 1), bits, style=style) for i in range(count)]

    def get_memories(self) -> dict[str, Memory]:
        """Return the input FIFO and the tables."""
        depth = self.node.fixed_table.shape[1] * (self._beat_count if self._is_per_channel else 1)
        tables = Memory(self.node.fixed_format.bits, depth, self.config.lanes)
        return super().get_memories() | {"weights": tables}

    def estimate_logic(self) -> Resources:
        """Return the resources of the load ports and the output FIFO."""
        lanes = Resources(lut=8, ff=1) * self.config.lanes + Resources(ff=self.beat_bits)
        return Resources(lut=60, ff=40) + lanes + self._estimate_lut_ram(self.beat_bits, 16)

    @property
    def _is_per_channel(self) -> bool:
        return len(self.node.fixed_table) > 1


class _MultiplierStage[NodeT: ChannelwiseNode](_ChannelStage[NodeT]):
    """A stage with a fewpix_channel_mac, which has one DSP for each lane."""

    @property
    def multiplier_count(self) -> int:
        """One multiplier for each lane."""
        return self.config.lanes

    def get_parameters(self) -> Parameters:
        """Also return the output's sign and ReLU flag, and the width of a weight."""
        return super().get_parameters() | {
            "SIGNED": int(self.node.fixed_format.signed),
            "RELU": int(self.node.relu),
            "WEIGHT_BITS": self.node.fixed_weight_format.bits,
        }

    def get_initial_values(self, preset: bool) -> Parameters:
        """Return the initial right shift, and whether the memories have initialisation files."""
        return {"SHIFT": self.graph.get_shifts(self.node)[1], "PRESET": int(preset)}

    def build_tables(self) -> list[Table | None]:
        """Return the right shift, the biases and the weights."""
        node, weight_format = self.node, self.node.fixed_weight_format
        accumulator = node.get_accumulator_format(self.graph[node.inputs[0]].fixed_format)
        weights, style = self._arrange_weights(), self.get_memory_style("weights")
        return [
            Table.from_register_value(self.graph.get_shifts(node)[1], 5),
            Table(accumulator.quantise(node.bias).reshape(-1, self.config.lanes), accumulator.bits),
            Table(weight_format.quantise(weights), weight_format.bits, style=style),
        ]

    def _arrange_weights(self) -> np.ndarray:
        """Return the weights as (words, fields of a word)."""
        raise NotImplementedError

    def _estimate_datapath(self) -> Resources:
        lanes = self.config.lanes
        biases = self._estimate_lut_ram((EXACT_BITS + 1) * lanes, self._beat_count)
        return Resources(lut=40, ff=40) + Resources(dsp=1, lut=200, ff=250) * lanes + biases


class ParametricReluStage(_MultiplierStage[ParametricRelu]):
    """A multiplication by one of two slopes."""

    module, identity_tag = "fewpix_parametric_relu", "fewpix_parametric_relu"
    identity_keys = f"{_CHANNEL_KEYS} {_MULTIPLIER_KEYS}"
    latency = 12

    def estimate_logic(self) -> Resources:
        """Return the resources of the datapath, the slopes and the output FIFO."""
        word_bits = self.config.lanes * self.node.fixed_weight_format.bits
        total = self._estimate_datapath() + Resources(lut=50 + word_bits, ff=30)
        total += self._estimate_lut_ram(2 * word_bits, self._beat_count)
        return total + self._estimate_lut_ram(self.beat_bits, 16)

    def _arrange_weights(self) -> np.ndarray:
        return np.hstack([*self.node.slopes.reshape(2, -1, self.config.lanes)])


class _WindowStage[NodeT: DepthwiseConv | MaxPool | Pad](_ChannelStage[NodeT]):
    """A stage with a fewpix_window_reader, which reads one tap of each lane in a cycle."""

    module = "fewpix_channel_window"

    @cached_property
    def windows(self) -> ChannelWindows:
        """The geometry of the node."""
        return ChannelWindows(self.node)

    @property
    def position_cycles(self) -> float:
        """Cycles per output position: one for each tap of each beat."""
        return self._beat_count * self.windows.tap_count

    @property
    def row_overhead_cycles(self) -> float:
        """Overhead cycles per output row, including those that release input rows."""
        window = self.node.windows[0]
        return 3 + 3 * window.step / window.phases

    @property
    def latency(self) -> float:
        """Cycles from the last input beat that a position depends on to its last output beat."""
        return 3 + self.position_cycles + (17 if self.multiplier_count else 9)

    @property
    def lookahead_rows(self) -> int:
        """The output rows of one step of the window, whose input rows are buffered whole."""
        return self.node.windows[0].phases

    def get_input_dependencies(self, tiles: Size) -> np.ndarray:
        """Return the input position counts: each output requires its window's entire rows."""
        in_rows, in_columns = get_grid_size(self.in_shape, tiles)
        rows, columns = get_grid_size(self.shape, tiles)
        row_counts = self.windows.count_rows_read(np.arange(rows)).clip(max=in_rows)
        return np.repeat(row_counts * in_columns, columns)

    def get_parameters(self) -> Parameters:
        """Also return the geometry of the windows and the dimensions of the line buffer."""
        offsets = (
            abs(w.before) + abs(w.after) + w.kernel + 2 * w.stride for w in self.node.windows
        )
        return {
            **super().get_parameters(),
            **self.windows.get_parameters(),
            "MAX_OFFSET": max(offsets),
            "KEEP_ROWS": self.windows.reflected_rows[1],
            "BUFFER_ROWS": self._buffer_rows,
            "MAX_COLUMNS": self._max_columns,
            "BUFFER_STYLE": self.get_memory_style("rows"),
            "WEIGHTED": int(bool(self.multiplier_count)),
        }

    def get_size_ports(self) -> SizePorts:
        """Return the ports for the last row and column of the input and of the output."""
        extents = *self.in_shape[1:], *self.shape[1:]
        ports = zip(_SIZE_KEYS.split(), extents, strict=True)
        return {port: (index % 2, extent) for index, (port, extent) in enumerate(ports)}

    def get_memories(self) -> dict[str, Memory]:
        """Return the input FIFO and the line buffer."""
        depth = self._buffer_rows * self._beat_count * self._max_columns
        return super().get_memories() | {"rows": Memory(self._in_beat_bits, depth)}

    def estimate_logic(self) -> Resources:
        """Return the resources of the window reader and the output FIFO."""
        reader = Resources(lut=480 + self._in_beat_bits, ff=380 + 2 * self._in_beat_bits)
        return reader + self._estimate_lut_ram(self.beat_bits, 32)

    @property
    def _in_beat_bits(self) -> int:
        return self.config.lanes * self.graph[self.node.inputs[0]].fixed_format.bits

    @property
    def _buffer_rows(self) -> int:
        """The rows in use, and those that arrive meanwhile."""
        return self.windows.live_rows + self.node.windows[0].step

    @property
    def _max_columns(self) -> int:
        return self.in_shape.columns.get_length(self.max_tile_columns)


class WindowMaxStage(_WindowStage[MaxPool | Pad]):
    """Max pooling, or padding, which is the maximum of one tap."""

    identity_tag = "fewpix_window_max"
    identity_keys = f"{_CHANNEL_KEYS} {_WINDOW_KEYS} WEIGHTED {_SIZE_KEYS}"

    def get_extra_connections(self) -> dict[str, str]:
        """Tie off the load bus, since the stage has no tables."""
        return {"load_bus": "'0"}

    def estimate_logic(self) -> Resources:
        """Also count each lane's comparator and register."""
        return super().estimate_logic() + Resources(lut=self.beat_bits, ff=self.beat_bits)


class DepthwiseStage(_WindowStage[DepthwiseConv], _MultiplierStage[DepthwiseConv]):
    """A depthwise convolution, with one multiplier for each lane."""

    identity_tag = "fewpix_depthwise_conv"
    identity_keys = (
        f"{_CHANNEL_KEYS} {_MULTIPLIER_KEYS} {_WINDOW_KEYS} WEIGHTED WEIGHTS_STYLE {_SIZE_KEYS}"
    )

    def get_parameters(self) -> Parameters:
        """Also return the RAM style of the weights."""
        return super().get_parameters() | {"WEIGHTS_STYLE": self.get_memory_style("weights")}

    def get_memories(self) -> dict[str, Memory]:
        """Also return the weights."""
        rows, columns = self.node.windows
        depth = rows.phases * columns.phases * self._beat_count * self.windows.tap_count
        weights = Memory(self.config.lanes * self.node.fixed_weight_format.bits, depth)
        return super().get_memories() | {"weights": weights}

    def estimate_logic(self) -> Resources:
        """Also count the datapath and the weight addresses."""
        return super().estimate_logic() + self._estimate_datapath() + Resources(lut=40, ff=30)

    def _arrange_weights(self) -> np.ndarray:
        taps, lanes = self.node.filter_bank.gather_taps(self.node.weight), self.config.lanes
        return taps.reshape(-1, lanes, self.windows.tap_count).swapaxes(1, 2).reshape(-1, lanes)
