"""The block transform stage: its strip buffer, its multipliers and its tables."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from fewpix.compiler.boards import Resources
from fewpix.compiler.rtl.base_stage import Parameters, SizePorts, get_grid_size
from fewpix.compiler.rtl.folded_stage import FoldedStage
from fewpix.compiler.rtl.memory import Memory
from fewpix.compiler.rtl.stream_order import select_block_sizes
from fewpix.compiler.rtl.tables import Table
from fewpix.graph.ops import BlockTransform
from fewpix.graph.ops.weighted import WeightedNode
from fewpix.graph.shapes import Extent
from fewpix.sensing.basis import TILE_SIDE
from fewpix.sensing.operator import Size

_ARRAY_SIDES = (1, 2, 4, 8, 16)
# With smaller blocks, too little of a strip's period would remain for overwriting it in place.
_MIN_IN_PLACE_BLOCK = 4


class TransformStage(FoldedStage[BlockTransform]):
    """A transform that multiplies `folding.simd` taps of `folding.pe` adjacent columns a cycle.

    fewpix_block_scanner.sv defines *strip*, *pass* and *lane*. A vertical transform between tiles
    and smaller blocks buffers only the strips that one output reads, and overwrites them in place.
    Its tile stream must then carry each strip in a burst, within two passes of its other stream.
    """

    module, identity_tag = "fewpix_block_transform", "fewpix_block_transform"
    identity_keys = """
        VERTICAL INVERSE TAPS IN_BLOCK IN_BITS IN_SIGNED BLOCK BITS SIGNED RELU SIMD PE
        CASCADE_LENGTH WEIGHT_BITS USE_LUTS DOT_BITS SUM_BITS SLOTS MAX_LANES OUTPUT_DEPTH
        BUFFER_STYLE WEIGHTS_STYLE last_strip_in last_block_in last_strip_out last_block_out"""

    @property
    def block_sizes(self) -> tuple[int, int]:
        """The block sizes of the input stream and of the output stream."""
        sizes = select_block_sizes(self.graph)
        return sizes[self.node.inputs[0]], sizes[self.node.name]

    @property
    def is_in_place(self) -> bool:
        """Whether the buffer has no spare strips."""
        smaller, larger = sorted(self.block_sizes)
        return _MIN_IN_PLACE_BLOCK <= smaller < larger == TILE_SIDE

    @property
    def fold_cycles(self) -> int:
        """Cycles per fold."""
        return self.node.tap_count // self.folding.simd

    @property
    def position_cycles(self) -> int:
        """Cycles per output block."""
        return self.shape.channels // self.folding.pe * self.fold_cycles

    @property
    def tile_cycles(self) -> float:
        """The minimum period of one tile at which a burst of tiles stalls no other stage."""
        busy_cycles = super().tile_cycles
        if not self.is_in_place:
            return busy_cycles
        in_block, out_block = self.block_sizes
        burst_cycles = busy_cycles if in_block < out_block else self._count_feed_cycles()
        # A burst spans two passes, less one tile column at each end.
        pass_count = TILE_SIDE // min(in_block, out_block)
        margin = 1 + 2 / max(self.max_tile_columns, TILE_SIDE)
        return max(busy_cycles, burst_cycles * pass_count / 2 * margin)

    @property
    def latency(self) -> float:
        """Cycles from the last input beat that a block depends on to its last output beat."""
        return self.position_cycles + self._datapath_latency - 1

    def generate_array_sizes(self) -> Iterator[tuple[int, int]]:
        """Yield the powers of two. Only a vertical transform has several lanes in a fold."""
        max_pe = min(self.block_sizes) if self.node.axis == 0 else 1
        for simd, pe in product(_ARRAY_SIDES, repeat=2):
            if simd < self.node.tap_count and pe <= max_pe:
                yield simd, pe

    def get_input_dependencies(self, tiles: Size) -> np.ndarray:
        """Return the input block counts: each output block requires its whole receptive field."""
        out_block = self.block_sizes[1]
        in_size, out_size = get_grid_size(self.in_shape, tiles), get_grid_size(self.shape, tiles)
        rows, columns = (
            np.minimum([self._get_last_input(axis, i * out_block) for i in range(count)], limit - 1)
            for axis, (count, limit) in enumerate(zip(out_size, in_size, strict=True))
        )
        return np.maximum.accumulate((rows[:, None] * in_size[1] + columns).ravel() + 1)

    def get_release_indices(self, tiles: Size) -> np.ndarray | None:
        """Return, for each input block, the last output block to read what it overwrites."""
        if not self.is_in_place:
            return None
        (in_block, out_block), overhang = self.block_sizes, self.node.overhang
        in_offset, out_offset = (0, overhang) if self.node.inverse else (overhang, 0)
        rows, columns = np.indices(get_grid_size(self.in_shape, tiles))
        expired_strips = (rows * in_block + in_offset) // TILE_SIDE - self._slot_count
        last_rows = (TILE_SIDE * (expired_strips + 1) + out_offset) // out_block - 1
        last_columns = ((columns + 1) * in_block - 1) // out_block
        indices = last_rows * get_grid_size(self.shape, tiles)[1] + last_columns
        return np.where(expired_strips < 0, -1, indices).ravel()

    def get_parameters(self) -> Parameters:
        """Return the structural parameters, each of which fewpix_block_transform.sv describes."""
        return {
            "VERTICAL": int(self.node.axis == 0),
            "INVERSE": int(self.node.inverse),
            "TAPS": self.node.tap_count,
            "IN_BLOCK": self.block_sizes[0],
            **self.get_format_parameters(self.node.inputs[0], "IN_"),
            "BLOCK": self.block_sizes[1],
            **self.get_format_parameters(self.node.name),
            "RELU": int(self.node.relu),
            "SIMD": self.folding.simd,
            "PE": self.folding.pe,
            "CASCADE_LENGTH": self.folding.cascade_length,
            "WEIGHT_BITS": self._weight_bits,
            "USE_LUTS": int(self.folding.in_luts),
            "DOT_BITS": self._get_sum_bits(self.folding.simd),
            "SUM_BITS": self._get_sum_bits(self.node.tap_count),
            "SLOTS": self._slot_count,
            "MAX_LANES": self._max_lanes,
            "OUTPUT_DEPTH": self._output_depth,
            "BUFFER_STYLE": self.get_memory_style("rows"),
            "WEIGHTS_STYLE": self.get_memory_style("weights"),
        }

    def get_size_ports(self) -> SizePorts:
        """Return the ports for each stream's last strip, and its last block across the axis."""
        node, ports = self.node, SizePorts()
        streams = ("in", self.in_shape, not node.inverse), ("out", self.shape, node.inverse)
        for suffix, shape, has_pixels in streams:
            strips = Extent(1, int(has_pixels and node.overhang > 0))
            blocks = shape.columns if node.axis == 0 else Extent(0, 1)
            ports[f"last_strip_{suffix}"] = node.axis, strips
            ports[f"last_block_{suffix}"] = 1, blocks
        return ports

    def build_tables(self) -> list[Table | None]:
        """Return the right shift and each SIMD lane's weights, by output phase and then by tap."""
        weights = self.node.fixed_weight_format.quantise(self.node.window_weights)
        banks = (-weights if self.folding.in_luts else weights).reshape(-1, self.folding.simd).T
        style = self.get_memory_style("weights")
        return [
            Table.from_register_value(self.graph.get_shifts(self.node)[1], 5),
            *(Table(bank[:, None], self._weight_bits, style=style) for bank in banks),
        ]

    def get_memories(self) -> dict[str, Memory]:
        """Return the input FIFO, the strip buffer and the weight banks."""
        simd, pe = self.folding.simd, self.folding.pe
        value_count = self._slot_count * TILE_SIDE * self._max_lanes
        weight_depth = TILE_SIDE * self.fold_cycles
        return super().get_memories() | {
            "rows": Memory(pe * self.in_format.bits, value_count // (simd * pe), simd),
            "weights": Memory(self._weight_bits, weight_depth, simd, registered=True),
        }

    def estimate_logic(self) -> Resources:
        """Return the resources of the datapath, the two scanners and the output FIFO."""
        bits, count = self.in_format.bits, self.multiplier_count
        total = self._estimate_multipliers(count) + Resources(lut=320, ff=110)
        total += Resources(lut=bits + 6, ff=4 * bits + 8) * count  # mirroring and skew registers
        total += Resources(lut=2, ff=3) * (
            self._get_sum_bits(self.node.tap_count) * self.folding.pe
        )
        output_fifo = Memory(self.beat_bits, self._output_depth)
        return total + output_fifo.estimate_resources("distributed", self.is_ultrascale)

    @property
    def _slot_count(self) -> int:
        return self.node.tap_count // TILE_SIDE * (1 if self.is_in_place else 2)

    @property
    def _max_lanes(self) -> int:
        return TILE_SIDE * self.max_tile_columns if self.node.axis == 0 else self.block_sizes[0]

    def _get_last_input(self, axis: int, first: int) -> int:
        """Return the index of the last input block of the output block that starts at `first`."""
        in_block, out_block = self.block_sizes
        return self.node.get_receptive_field(axis, first, first + out_block - 1)[1] // in_block

    def _count_feed_cycles(self) -> int:
        """Return the cycles per tile of the slowest stream after the previous multiplier array."""
        node, cycles = self.graph[self.node.inputs[0]], 0
        while True:
            shape = self.graph.shapes[node.name]
            cycles = max(cycles, shape.channels * shape.positions_per_tile)
            if not node.inputs or isinstance(node, WeightedNode):
                return cycles
            node = self.graph[node.inputs[0]]
