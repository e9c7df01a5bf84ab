"""The convolution stage: the mapping of a folding onto multipliers, memories and tables."""

from collections.abc import Iterator
from functools import cached_property
from itertools import product
from math import ceil, lcm, log2
from typing import Self

import numpy as np

from fewpix.compiler.boards import Resources
from fewpix.compiler.rtl.base_stage import Parameters, SizePorts, get_grid_size
from fewpix.compiler.rtl.folded_stage import FoldedStage
from fewpix.compiler.rtl.memory import Memory
from fewpix.compiler.rtl.tables import Table
from fewpix.graph.fixed_point import EXACT_BITS
from fewpix.graph.ops import Conv
from fewpix.graph.shapes import Extent, Window
from fewpix.sensing.operator import Size

# A 1x1 convolution reads no neighbours, so it processes any frame as rows of this many columns.
_POINTWISE_COLUMNS = 32
# Limits the fan-out of a weight bank, which drives this many multipliers for each output.
_MAX_BATCH_SIZE = 16
# Limits the shift registers of fewpix_column_adder, which delay each sum by one position.
_MAX_COLUMN_DELAY = 64
# The frame width in pixels at which `period` counts the overhead of each row.
_REFERENCE_WIDTH = 512


class ConvStage(FoldedStage[Conv]):
    """A convolution that multiplies `folding.simd` input by `folding.pe` output channels a cycle.

    A *group* is `folding.simd` input channels, and a *fold* is `folding.pe` output channels. A
    *batch* is `folding.batch_size` adjacent window positions, with the outputs of all their phases.
    """

    module, identity_tag = "fewpix_conv", "fewpix_conv"
    identity_keys = """
        IN_CHANNELS IN_LANES IN_BITS IN_SIGNED CHANNELS LANES BITS SIGNED RELU ROW_FIRST ROW_PHASE
        ROW_PHASES ROW_STEP ROW_TAPS COLUMN_FIRST COLUMN_PHASE COLUMN_PHASES COLUMN_STEP COLUMN_TAPS
        REACH MIRROR SIMD PE CHAIN CASCADE_LENGTH WEIGHT_BITS IN_LUTS PAIR_SHIFT DOT_BITS SUM_BITS
        SLOTS MAX_COLUMNS OUTLET_DEPTH ROWS_STYLE WEIGHTS_STYLE
        BATCH PARALLEL_ROWS PARALLEL_COLUMNS OUTPUT_STYLE
        last_row_in last_column_in last_row_out last_column_out"""

    @property
    def group_count(self) -> int:
        """The number of groups of input channels."""
        return ceil(self.in_shape.channels / self.folding.simd)

    @property
    def parallelism(self) -> str:
        """The folding, any parallel taps or batch, and the multiplier type, for reports."""
        if self.folding.batch_size > 1:
            return f"{super().parallelism}, batch {self.folding.batch_size}"
        rows, columns = self._parallel_taps
        return super().parallelism + f", {rows}x{columns} taps" * (rows * columns > 1)

    @cached_property
    def fold_cycles(self) -> int:
        """Cycles per fold of one position: one for each serial tap of each group."""
        rows, columns = self._parallel_taps
        row_window, column_window = self.node.windows
        return row_window.taps // rows * self.group_count * (column_window.taps // columns)

    @cached_property
    def position_cycles(self) -> int:
        """Cycles per output position."""
        return ceil(self.shape.channels / self.folding.pe) * self.fold_cycles

    @property
    def taps_per_tile(self) -> int:
        """The cycles per tile with all channels in parallel, and one tap a cycle."""
        return self.node.windows[0].taps * self.node.windows[1].taps * self.shape.positions_per_tile

    @cached_property
    def period(self) -> float:
        """Cycles per tile, with the mean number of discarded positions in a typical row."""
        batch_size, phases = self.folding.batch_size, self.node.windows[1].phases
        if not (discarded := self._priming_count + (batch_size - 1) * phases / 2):
            return self.tile_cycles
        stride = self.graph.shapes[self.graph.output.name].columns.scale
        tiles = min(self.max_tile_columns, ceil(_REFERENCE_WIDTH / stride))
        return self.tile_cycles * (1 + discarded / (self.shape.columns.scale * tiles))

    @property
    def row_overhead_cycles(self) -> float:
        """Overhead cycles per output row, including those that release input rows."""
        window, priming_cycles = self.node.windows[0], self._priming_count * self.position_cycles
        # With no spare buffer row, an output row starts on an incomplete input row: one more cycle.
        return 1 + (window.phases == 1) + window.step / window.phases + priming_cycles

    @property
    def latency(self) -> float:
        """Cycles from the last input beat that a batch depends on to its last output beat."""
        # The window sequencer detects a new column one cycle after the line buffer counts it.
        cycles = 1 + self._batch_cycles + self._datapath_latency
        return cycles + self._batch_beats * (self.folding.batch_size > 1)

    @property
    def is_buildable(self) -> bool:
        """Also whether the delays between parallel kernel columns are within their limit."""
        too_slow = self.folding.parallel_columns and self.position_cycles > _MAX_COLUMN_DELAY
        return not too_slow and super().is_buildable

    def count_row_cycles(self, column_count: int) -> float:
        """Return the cycles for an output row, which is rounded up to whole batches."""
        batch_count = (self._skip_count + column_count - 1) // self._batch_outputs + 1
        return batch_count * self._batch_cycles + self.row_overhead_cycles

    def get_column_timing(self, column_count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the start of each output's batch, and the cycles from there to its last beat."""
        batches, slots = np.divmod(np.arange(column_count) + self._skip_count, self._batch_outputs)
        later_beats = (self._batch_outputs - 1 - slots) * self.shape.channels // self.config.lanes
        return batches * self._batch_cycles, self.latency - later_beats

    def generate_tap_variants(self) -> Iterator[Self]:
        """Yield this stage with parallel kernel rows, columns or both, where the windows allow."""
        rows, columns = self.node.windows
        if rows.taps > 1:
            yield self.replace_folding(parallel_rows=True)
        if columns.taps > 1 and columns.stride == 1:
            yield self.replace_folding(parallel_columns=True)
            if rows.taps > 1:
                yield self.replace_folding(parallel_rows=True, parallel_columns=True)

    def generate_chain_variants(self) -> Iterator[Self]:
        """Yield this stage with the fewest chains, and with each batch size that it allows."""
        chain_length = ceil(self._lane_count / ceil(self._lane_count / self._max_chain_length))
        is_ragged = self._lane_count % chain_length > 0
        yield self.replace_folding(chain_length=chain_length) if is_ragged else self
        if self._parallel_taps == (1, 1):
            for batch_size in range(2, _MAX_BATCH_SIZE + 1):
                if self.folding.simd % batch_size == 0:
                    yield self.replace_folding(batch_size=batch_size)

    def generate_array_sizes(self) -> Iterator[tuple[int, int]]:
        """Yield each (simd, pe) that suits the stage's lanes and has no redundant multipliers."""
        channels, lanes = self.shape.channels, self.config.lanes
        simd_counts = _list_factors(self.in_shape.channels, self.in_lanes)
        pe_counts = _list_factors(channels, lanes) | _list_factors(channels, lcm(lanes, 2))
        return product(sorted(simd_counts), sorted(pe_counts))

    def get_input_rate(self, tiles: Size) -> float | None:
        """Return the mean input positions per output position if the row stride exceeds 1."""
        window = self.node.windows[0]
        ratio = get_grid_size(self.in_shape, tiles)[1] / get_grid_size(self.shape, tiles)[1]
        return ratio * window.step / window.phases if window.stride > 1 else None

    def get_input_dependencies(self, tiles: Size) -> np.ndarray:
        """Return the input position counts: each output requires the last tap of its batch."""
        in_size, out_size = get_grid_size(self.in_shape, tiles), get_grid_size(self.shape, tiles)
        outputs = np.arange(out_size[1])
        batch_ends = outputs + (-1 - outputs - self._skip_count) % self._batch_outputs
        indices = range(out_size[0]), batch_ends.tolist()
        rows, columns = (
            np.clip([window.get_last_input(i) + 1 for i in axis_indices], 1, limit)
            for window, axis_indices, limit in zip(self.node.windows, indices, in_size, strict=True)
        )
        return ((rows[:, None] - 1) * in_size[1] + columns).ravel()

    def get_parameters(self) -> Parameters:
        """Return the structural parameters, each of which fewpix_conv.sv describes."""
        windows, window_parameters = self.node.windows, Parameters()
        for axis, window in zip(("ROW", "COLUMN"), windows, strict=True):
            window_parameters |= {
                f"{axis}_START": window.get_first_input(0),
                f"{axis}_PHASE": window.get_phase(0),
                f"{axis}_PHASES": window.phases,
                f"{axis}_STEP": window.step,
                f"{axis}_TAPS": window.taps,
            }
        has_batch = self.folding.batch_size > 1
        max_offset = max(abs(w.before) + abs(w.after) + w.kernel + 2 * w.stride for w in windows)
        return {
            "IN_CHANNELS": self.in_shape.channels,
            "IN_LANES": self.in_lanes,
            **self.get_format_parameters(self.node.inputs[0], "IN_"),
            "CHANNELS": self.shape.channels,
            "LANES": self.config.lanes,
            **self.get_format_parameters(self.node.name),
            "RELU": int(self.node.relu),
            **window_parameters,
            "MAX_OFFSET": max_offset,
            "MIRROR": int(self.node.mirror is not None),
            "SIMD": self.folding.simd,
            "PE": self.folding.pe,
            "CHAIN_LENGTH": self._chain_length,
            "CASCADE_LENGTH": self.folding.cascade_length,
            "WEIGHT_BITS": self._weight_bits,
            "USE_LUTS": int(self.folding.in_luts),
            "PAIR_SHIFT": self._pair_shift,
            "DOT_BITS": self._get_sum_bits(self._lane_count),
            "SUM_BITS": self._sum_bits,
            "BUFFER_ROWS": self._buffer_rows,
            "MAX_COLUMNS": self._max_columns,
            "OUTPUT_DEPTH": self._output_depth,
            "BUFFER_STYLE": self.get_memory_style("rows"),
            "WEIGHTS_STYLE": self.get_memory_style("weights"),
            "BATCH": self.folding.batch_size if has_batch else None,
            "PARALLEL_ROWS": int(self.folding.parallel_rows) or None,
            "PARALLEL_COLUMNS": int(self.folding.parallel_columns) or None,
            "OUTPUT_STYLE": self.get_memory_style("output") if has_batch else None,
        }

    def get_size_ports(self) -> SizePorts:
        """Return the ports for the last row and column of the input and of the output."""
        ports = SizePorts()
        for suffix, (_, rows, columns) in (("in", self.in_shape), ("out", self.shape)):
            if self._is_pointwise:
                rows, columns = Extent(0, 1), Extent(0, self._max_columns)
            elif suffix == "out":
                columns = columns._replace(offset=columns.offset + self._priming_count)
            ports |= {f"last_row_{suffix}": (0, rows), f"last_column_{suffix}": (1, columns)}
        return ports

    def build_tables(self) -> list[Table | None]:
        """Return the right shift, the biases, the mirror signs and the weight banks."""
        node, simd = self.node, self.folding.simd
        accumulator = node.get_accumulator_format(self.in_format)
        signs, style = None, self.get_memory_style("weights")
        if node.mirror is not None:
            negate = np.pad(node.mirror < 0, ((0, 0), (0, -self.in_shape.channels % simd)))
            signs = Table(np.hstack([*negate.reshape(2, -1, simd)]).astype(np.int64), 1)
        return [
            Table.from_register_value(self.graph.get_shifts(node)[1], 5),
            Table(accumulator.quantise(node.bias).reshape(-1, self.config.lanes), accumulator.bits),
            signs,
            *(Table(bank, self._weight_bits, style=style) for bank in self._build_weight_banks()),
        ]

    def get_memories(self) -> dict[str, Memory]:
        """Return the input FIFO, the line buffer, the weight banks and any reorder buffer."""
        row_window, column_window = self.node.windows
        phase_count = row_window.phases * column_window.phases
        word_count = phase_count * self.position_cycles * self.folding.batch_size
        buffer_depth = self._buffer_rows // self._row_banks * self.group_count * self._max_columns
        weight_bits = self._output_count * self._weight_bits
        memories = super().get_memories() | {
            "rows": Memory(self.folding.simd * self.in_format.bits, buffer_depth, self._row_banks),
            "weights": Memory(weight_bits, word_count, self._bank_count, registered=True),
        }
        if self.folding.batch_size > 1:
            memories["output"] = Memory(self.beat_bits, self._output_depth)
        return memories

    def estimate_logic(self) -> Resources:
        """Return the resources of the datapath, the sequencer, the biases and the output FIFO."""
        lanes, bits = self.config.lanes, self.in_format.bits
        total = self._estimate_multipliers(self._lane_count)
        total += Resources(lut=350, ff=280)  # the sequencer and the counters
        total += Resources(lut=bits + 6, ff=4 * bits + 8) * self._lane_count  # padding and skew
        total += Resources(lut=1, ff=1) * self._chain_sum_bits
        total += Resources(lut=2, ff=2) * (self._sum_bits * self.folding.pe)
        total += Resources(lut=130, ff=120) * lanes  # bias adders and requantisers
        memories = [Memory((EXACT_BITS + 1) * lanes, self.shape.channels // lanes)]  # the biases
        if self.folding.batch_size > 1:
            total += Resources(lut=150, ff=110)  # the counters of the accumulator and the buffer
            memories.append(Memory(self._sum_bits * self.folding.pe, self.folding.batch_size + 2))
        else:
            memories.append(Memory(self.beat_bits, self._output_depth))
        for memory in memories:
            total += memory.estimate_resources("distributed", self.is_ultrascale)
        return total + self._estimate_parallel_taps() if self._parallel_taps != (1, 1) else total

    def _estimate_parallel_taps(self) -> Resources:
        """Return the resources of fewpix_row_selector and fewpix_column_adder."""
        delayed_bits = self._priming_count * self.folding.pe * self._sum_bits
        cycles = self.position_cycles  # a delay of 3 or more cycles maps to shift-register LUTs
        delay = Resources(lut=ceil(cycles / 32)) if cycles >= 3 else Resources(ff=cycles)
        total = (delay + Resources(lut=1)) * delayed_bits
        if self.folding.parallel_rows:
            word_bits, index_bits = self.folding.simd * self.in_format.bits, log2(self._row_banks)
            row = Resources(lut=word_bits * ceil(self._row_banks / 4) + 6 * index_bits + 6, ff=20)
            total += row * self.node.windows[0].taps
        return total

    @cached_property
    def _parallel_taps(self) -> tuple[int, int]:
        """The numbers of kernel rows and columns that are multiplied in the same cycle."""
        rows, columns = self.node.windows
        return (
            rows.taps if self.folding.parallel_rows else 1,
            columns.taps if self.folding.parallel_columns else 1,
        )

    @property
    def _lane_count(self) -> int:
        return self._parallel_taps[0] * self.folding.simd

    @cached_property
    def _output_count(self) -> int:
        """One dot product for each PE and parallel column, and any that completes a DSP's pair."""
        count = self._parallel_taps[1] * self.folding.pe
        return count + count % 2 if self._pair_shift else count

    @property
    def _sum_bits(self) -> int:
        taps = self.node.windows[0].taps * self.node.windows[1].taps
        return self._get_sum_bits(self.folding.simd * self.group_count * taps)

    @property
    def _priming_count(self) -> int:
        """The positions at the start of each row that only fill fewpix_column_adder."""
        return self._parallel_taps[1] - 1

    @property
    def _batch_outputs(self) -> int:
        """The output positions that are computed together. Without a batch, that is one."""
        batch_size = self.folding.batch_size
        return batch_size * self.node.windows[1].phases if batch_size > 1 else 1

    @property
    def _batch_cycles(self) -> int:
        return self._batch_outputs * self.position_cycles

    @property
    def _batch_beats(self) -> int:
        return self._batch_outputs * self.shape.channels // self.config.lanes

    @property
    def _skip_count(self) -> int:
        """The positions of a row's first batch that precede its first output."""
        return self.node.windows[1].get_phase(0) if self.folding.batch_size > 1 else 0

    @property
    def _datapath_latency(self) -> int:
        """With a batch, the cycles from its last tap until the reorder buffer has all of it."""
        if (batch_size := self.folding.batch_size) == 1:
            return super()._datapath_latency + self.folding.parallel_columns
        last_beats = ((self.shape.channels - 1) % self.folding.pe + 1) // self.config.lanes
        fold_beats = self.folding.pe // self.config.lanes
        return super()._datapath_latency - fold_beats + (last_beats - 1) * batch_size + 2

    @property
    def _output_depth(self) -> int:
        """With a batch, the beats of all batches that are being computed, delayed or read."""
        if self.folding.batch_size == 1:
            return super()._output_depth
        return ceil((self.latency + 2) / self._batch_cycles) * self._batch_beats

    @property
    def _is_pointwise(self) -> bool:
        """Whether rows are arbitrary. Those of a batch are not, as it must end with the frame."""
        windows = Window(1), Window(1, transposed=True)
        return self.folding.batch_size == 1 and all(w in windows for w in self.node.windows)

    @property
    def _row_banks(self) -> int:
        return self._buffer_rows if self.folding.parallel_rows else 1

    @property
    def _max_columns(self) -> int:
        columns = self.in_shape.columns.get_length(self.max_tile_columns)
        return min(columns, _POINTWISE_COLUMNS) if self._is_pointwise else columns

    @property
    def _buffer_rows(self) -> int:
        """The window's rows and the incoming rows, less the one that is overwritten in place."""
        window = self.node.windows[0]
        return window.taps + window.step - 1 + (window.phases > 1)

    @cached_property
    def _pair_shift(self) -> int:
        """The bit offset of the second weight in a DSP's wide port, or 0 for one weight a DSP."""
        shift = self.dsp_port_bits - self._weight_bits
        fits = self._max_product < 1 << shift - 1 and shift >= self._weight_bits
        has_pairs = self.folding.pe % 2 == 0 or self.folding.parallel_columns
        return shift if fits and has_pairs and not self.folding.in_luts else 0

    def _build_weight_banks(self) -> np.ndarray:
        """Return the stored weights as (banks, words, outputs), in fewpix_dot_product's layout."""
        lanes = self._fold_weights()
        if self._pair_shift:
            # The sign extension of a negative lower weight borrows 1 from the upper weight.
            lanes[..., 1::2] -= lanes[..., ::2] < 0
        if (batch_size := self.folding.batch_size) > 1:
            # A bank interleaves the words of the same lane of adjacent chains.
            chains = lanes.reshape(-1, batch_size, self._chain_length, *lanes.shape[1:])
            lanes = np.moveaxis(chains, 1, 3).reshape(self._bank_count, -1, self._output_count)
        return -lanes if self.folding.in_luts else lanes

    def _fold_weights(self) -> np.ndarray:
        """Return quantised weights (lanes, words, outputs), in fewpix_window_sequencer's order."""
        simd, pe, (rows, columns) = self.folding.simd, self.folding.pe, self._parallel_taps
        weights = self.node.gather_taps(self.node.fixed_weight_format.quantise(self.node.weight))
        row_phases, column_phases, out_channels, row_taps, column_taps, in_channels = weights.shape
        padding = (0, 0, -out_channels % pe, 0, 0, -in_channels % simd)
        taps = row_taps // rows, rows, column_taps // columns, columns
        shape = row_phases * column_phases, -1, pe, *taps, self.group_count, simd
        folded = np.pad(weights, [(0, count) for count in padding]).reshape(shape)
        # To (row, simd), (phase, fold, serial row, group, serial column), (column, pe).
        lanes = folded.transpose(4, 8, 0, 1, 3, 7, 5, 6, 2).reshape(rows * simd, -1, columns * pe)
        return np.pad(lanes, ((0, 0), (0, 0), (0, self._output_count - columns * pe)))


def _list_factors(channels: int, lanes: int) -> set[int]:
    """Return the minimum multiple of `lanes` that covers `channels` in each count of passes."""
    factors = (ceil(channels / passes / lanes) * lanes for passes in range(1, channels + 1))
    return {factor for factor in factors if factor <= channels}
