"""The base class of pipeline stages: a graph node's RTL parameters, tables, resources and timing.

The logic estimates of all stages are fitted to Yosys's cell counts; `synth` reports both.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from fewpix.compiler.boards import Resources
from fewpix.compiler.rtl.memory import Fifo, Memory
from fewpix.compiler.rtl.plan import StageConfig
from fewpix.compiler.rtl.stream_order import infer_stream_shapes
from fewpix.compiler.rtl.tables import Table
from fewpix.graph.ir import Graph, Node
from fewpix.graph.shapes import Extent, Shape
from fewpix.sensing.operator import Size

# RTL parameter values by name. None leaves a parameter at the module's default.
Parameters = dict[str, int | str | None]
# By port name, the axis (0 rows, 1 columns) and the extent whose last index drives the port.
SizePorts = dict[str, tuple[int, Extent]]


def get_grid_size(shape: Shape, tiles: Size) -> Size:
    """Return the (rows, columns) of a tensor of `shape` in a frame of `tiles` (rows, columns)."""
    return shape.rows.get_length(tiles[0]), shape.columns.get_length(tiles[1])


@dataclass(frozen=True)
class Stage[NodeT: Node]:
    """The hardware of one node. Its streams are in raster order, `config.lanes` channels a beat.

    Attributes:
        in_lanes: Channels in one beat of each input stream.
        max_tile_columns: Tile columns of the widest frame.
        dsp_port_bits: Width of a DSP's wide multiplier port, in bits.
        module: Name of the RTL module.
        identity_tag: The stage type's key in the design identity.
        identity_keys: The space-separated keys of the values of `get_parameters` and then of
            `get_size_ports`, in their order, in the design identity. Stored designs depend on
            the tag and the keys, so neither changes when the RTL is renamed.
    """

    graph: Graph
    node: NodeT
    config: StageConfig
    in_lanes: int
    max_tile_columns: int
    dsp_port_bits: int

    module: ClassVar[str]
    identity_tag: ClassVar[str]
    identity_keys: ClassVar[str]

    @cached_property
    def shape(self) -> Shape:
        """The shape of the output stream, in which one block of a plane is one position."""
        return infer_stream_shapes(self.graph)[self.node.name]

    @cached_property
    def in_shape(self) -> Shape:
        """The shape of the first input stream."""
        return infer_stream_shapes(self.graph)[self.node.inputs[0]]

    @property
    def beat_bits(self) -> int:
        """Bits in one beat of the output stream."""
        return self.config.lanes * self.node.fixed_format.bits

    @property
    def parallelism(self) -> str:
        """A description of the parallelism, for reports."""
        return f"{self.config.lanes} a beat"

    @property
    def multiplier_count(self) -> int:
        """The number of multiplications per cycle."""
        return 0

    @property
    def values_per_tile(self) -> int:
        """The number of output values for each tile of the frame."""
        return self.shape.channels * self.shape.rows.scale * self.shape.columns.scale

    @property
    def position_cycles(self) -> float:
        """Cycles per output position."""
        return self.shape.channels / self.config.lanes

    @property
    def tile_cycles(self) -> float:
        """Cycles per tile of the frame."""
        return self.position_cycles * self.shape.rows.scale * self.shape.columns.scale

    @property
    def period(self) -> float:
        """The planner's measure of speed: `tile_cycles`, plus any large overhead of each row."""
        return self.tile_cycles

    @property
    def row_overhead_cycles(self) -> float:
        """Overhead cycles per output row, in addition to those of its positions."""
        return 0

    @property
    def latency(self) -> float:
        """Cycles from the last input beat that a position depends on to its last output beat."""
        return 2 + self.position_cycles

    @property
    def lookahead_rows(self) -> int:
        """The number of output rows whose inputs must arrive in advance to avoid a stall."""
        return 0

    @property
    def is_ultrascale(self) -> bool:
        """Whether the part is an UltraScale+, the only family whose DSP port exceeds 25 bits."""
        return self.dsp_port_bits > 25

    def count_row_cycles(self, column_count: int) -> float:
        """Return the cycles for an output row of `column_count` positions."""
        return column_count * self.position_cycles + self.row_overhead_cycles

    def get_column_timing(self, column_count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the start cycle in its row, and the latency, of each of `column_count` outputs."""
        return np.arange(column_count) * self.position_cycles, np.full(column_count, self.latency)

    def get_input_rate(self, tiles: Size) -> float | None:
        """Return the mean input positions per output position, or None if not read in bursts."""
        return None

    def get_input_dependencies(self, tiles: Size) -> np.ndarray:
        """Return the number of input positions that each output position of a frame requires."""
        return np.arange(np.prod(get_grid_size(self.shape, tiles))) + 1

    def get_release_indices(self, tiles: Size) -> np.ndarray | None:
        """Return the output position that frees the buffer for each input position, or -1.

        The result is None if the buffer is large enough never to delay the stage itself.
        """
        return None

    def get_parameters(self) -> Parameters:
        """Return the structural parameters, which all models that the design can load share."""
        raise NotImplementedError

    def get_format_parameters(self, node_name: str, prefix: str = "") -> Parameters:
        """Return the `<prefix>BITS` and `<prefix>SIGNED` parameters of a node's output format."""
        number_format = self.graph[node_name].fixed_format
        return {f"{prefix}BITS": number_format.bits, f"{prefix}SIGNED": int(number_format.signed)}

    def get_device_parameters(self) -> Parameters:
        """Return the parameters that only select primitives, and are not in the design identity."""
        return {}

    def get_initial_values(self, preset: bool) -> Parameters:
        """Return the parameters that initialise the tables: registers, and memories if `preset`."""
        return {}

    def get_size_ports(self) -> SizePorts:
        """Return the ports that receive the index of a tensor's last row or column."""
        return {}

    def get_extra_connections(self) -> dict[str, str]:
        """Return, by port, the nets of ports other than clock, sizes, load bus and streams."""
        return {}

    def get_identity_record(self) -> list[Any]:
        """Return the stage's part of the design identity. It contains no RTL or Python name."""
        keys = iter(self.identity_keys.split())
        values = {next(keys): value for value in self.get_parameters().values()}
        ports = zip(keys, self.get_size_ports().values(), strict=True)
        parameters = {key: value for key, value in values.items() if value is not None}
        sizes = {key: [axis, [extent.scale, extent.offset]] for key, (axis, extent) in ports}
        return [self.identity_tag, parameters, sizes, self.config.fifo_depths]

    def build_tables(self) -> list[Table | None]:
        """Return the loadable tables in the module's order, with None for an unused number."""
        return []

    def get_fifos(self) -> dict[str, Fifo]:
        """Return the FIFOs in front of the inputs, with keys `input0` and `input1`."""
        fifos = {}
        for index, depth in enumerate(self.config.fifo_depths):
            if depth:
                producer = self.graph[self.node.inputs[index]]
                beats = infer_stream_shapes(self.graph)[producer.name].channels // self.in_lanes
                width = self.in_lanes * producer.fixed_format.bits
                fifos[f"input{index}"] = Fifo(
                    width, max(depth * beats, 16), beats_per_position=beats
                )
        return fifos

    def get_memories(self) -> dict[str, Memory]:
        """Return the input FIFOs and other large memories, keyed as in `config.ram_styles`."""
        return {**self.get_fifos()}

    def get_memory_style(self, memory: str) -> str:
        """Return the RAM style of the memory with key `memory`."""
        return self.config.ram_styles.get(memory, "distributed")

    def estimate_logic(self) -> Resources:
        """Return the resources of the stage, excluding those of `get_memories`."""
        raise NotImplementedError

    def estimate_resources(self) -> Resources:
        """Return the resources of the logic and the memories."""
        total = self.estimate_logic()
        for key, memory in self.get_memories().items():
            total += memory.estimate_resources(self.get_memory_style(key), self.is_ultrascale)
        return total
