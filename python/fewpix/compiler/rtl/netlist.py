"""The netlist of fewpix_core: its module instances, their connections, and the design identity."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from fewpix.board.registers import MAX_HEIGHT
from fewpix.compiler.rtl.base_stage import Parameters, Stage
from fewpix.compiler.rtl.pipeline import Pipeline
from fewpix.compiler.rtl.tables import MAX_TABLES, Table
from fewpix.core.errors import FewpixError
from fewpix.graph.fixed_point import EXACT_BITS
from fewpix.graph.ir import Node
from fewpix.graph.shapes import Extent

# Part of every design identity. Increment it when equal parameters imply another table layout.
TABLE_LAYOUT_VERSION = 1
# Instances that differ only in these parameters are the same circuit with other table contents.
TABLE_CONTENT_PARAMETERS = ("PRESET", "SHIFT", "SHIFTS", "TABLE_ID", "WEIGHTS_ID")
_AXES = ("row", "column")
_SKIP_FIFO_PARAMETERS = ("WIDTH", "WORD_BEATS", "DEPTH", "SEGMENT_DEPTH", "STYLE", "LAST_STYLE")


class Instance(NamedTuple):
    """A module instance.

    Attributes:
        parameters: By name, an integer, a string, a list of 32-bit words, or None for the default.
        ports: By name, a net expression. `clk` and `rst` default to the nets of the same names.
    """

    module: str
    name: str
    parameters: Mapping[str, object]
    ports: dict[str, str]


def get_instance_name(index: int, node: Node) -> str:
    """Return a legal SystemVerilog identifier for the node at `index`, whatever its name."""
    return f"n{index}_{re.sub(r'[^A-Za-z0-9]+', '_', node.name).strip('_')[:32]}".rstrip("_")


@dataclass(frozen=True)
class Netlist:
    """The instances and nets of a pipeline, as the templates in hw/templates render them."""

    pipeline: Pipeline

    # The RTL takes these two widths from the generated fewpix_registers_pkg.
    ACCUMULATOR_BITS = EXACT_BITS + 1  # the magnitude and the sign
    LOAD_HEADER_BITS = 33  # the write strobe and LOAD_COMMIT, below the data on the load bus

    @cached_property
    def instance_names(self) -> dict[str, str]:
        """The instance name of each stage, by node name."""
        return {node.name: get_instance_name(i, node) for i, node in enumerate(self.pipeline.graph)}

    @cached_property
    def identity(self) -> int:
        """The DESIGN register: a digest of the hardware, independent of weights and of names.

        Stored designs contain this value, so the hashed record must not change for any plan.
        """
        pipeline, node_names = self.pipeline, list(self.instance_names)
        stages = [
            [*stage.get_identity_record(), [*map(node_names.index, stage.node.inputs)]]
            for stage in pipeline
        ]
        tiling = pipeline.tiling.stride, pipeline.tiling.extra_tiles
        record = [TABLE_LAYOUT_VERSION, pipeline.plan.max_width, tiling, stages]
        record += ["video"] * pipeline.plan.video
        return digest_to_register(hashlib.sha256(json.dumps(record).encode()).hexdigest())

    @cached_property
    def tables(self) -> dict[int, Table]:
        """The loadable tables by number, excluding table 0, which is the WEIGHTS register."""
        stage_tables = self._stage_tables.values()
        return {n: table for tables in stage_tables for n, table in tables.items() if table}

    @property
    def load_bits(self) -> int:
        """The width of the load bus: a word of the widest table, and the header."""
        return max([32, *(table.width for table in self.tables.values())]) + self.LOAD_HEADER_BITS

    def list_extents(self, axis: int) -> list[Extent]:
        """Return the extents along `axis` that depend on the frame size, and so need a counter."""
        output = self.pipeline.graph.shapes[self.pipeline.graph.output.name]
        ports = (port for stage in self.pipeline for port in stage.get_size_ports().values())
        extents = {extent for port_axis, extent in ports if port_axis == axis and extent.scale}
        return sorted(extents | {(output.rows, output.columns)[axis]})

    def get_index_bits(self, axis: int) -> int:
        """Return the bit width of a row index (`axis` 0) or a column index (`axis` 1)."""
        tiles = self.pipeline.tiling.count_tiles((MAX_HEIGHT, self.pipeline.plan.max_width))[axis]
        return max(8, *(e.get_length(tiles).bit_length() for e in self.list_extents(axis)))

    def get_stream_widths(self) -> dict[str, int]:
        """Return the TDATA width of the output stream of each stage and FIFO, by instance name."""
        widths = {}
        for stage in self.pipeline:
            name = self.instance_names[stage.node.name]
            widths[name] = stage.beat_bits
            widths |= {f"{name}_{key}": fifo.width for key, fifo in stage.get_fifos().items()}
        return widths

    def get_fanouts(self) -> dict[str, int]:
        """Return the consumer count of each stream that has more than one consumer."""
        graph = self.pipeline.graph
        counts = {self.instance_names[node.name]: len(graph.get_consumers(node)) for node in graph}
        return {name: count for name, count in counts.items() if count > 1}

    def generate_instances(self) -> Iterator[Instance]:
        """Yield all instances of fewpix_core except fewpix_control, in dataflow order."""
        yield from map(self._build_geometry, (0, 1))
        fanouts = self.get_fanouts()
        branch_indices = {name: iter(range(count)) for name, count in fanouts.items()}
        for stage in self.pipeline:
            name, stream_ports = self.instance_names[stage.node.name], dict[str, str]()
            for index, input_name in enumerate(stage.node.inputs):
                stream, key = self.instance_names[input_name], f"input{index}"
                branch_index = next(branch_indices[stream]) if stream in fanouts else None
                if stage.config.fifo_depths[index]:
                    yield self._build_fifo(stage, key, stream, branch_index)
                    stream, branch_index = f"{name}_{key}", None
                stream_ports |= _connect_branch("sb"[index], stream, branch_index)
            yield self._build_stage(stage, stream_ports | _connect_stream("m", name))
            if name in fanouts:
                ports = _connect_handshake("s", name) | _connect_handshake("m", f"{name}_branches")
                parameters = {"OUTPUTS": fanouts[name]}
                yield Instance("fewpix_axis_broadcast", f"{name}_broadcast", parameters, ports)
        yield self._build_pixel_packer()

    @cached_property
    def _stage_tables(self) -> dict[str, dict[int, Table | None]]:
        """By node name, the stage's tables by number. Numbers run from 1 in graph order."""
        tables, count = {}, 1
        for stage in self.pipeline:
            tables[stage.node.name] = dict(enumerate(stage.build_tables(), count))
            count += len(tables[stage.node.name])
        if count > MAX_TABLES:
            raise FewpixError(f"the design has {count} loadable tables; the limit is {MAX_TABLES}")
        return tables

    def _format_last_index(self, axis: int, extent: Extent) -> str:
        """Return the expression for the last index of `extent` along `axis`."""
        bits = self.get_index_bits(axis)
        if not extent.scale:
            return f"{bits}'d{extent.offset - 1}"
        return f"last_{_AXES[axis]}s[{self.list_extents(axis).index(extent) * bits}+:{bits}]"

    def _build_geometry(self, axis: int) -> Instance:
        tiling, extents = self.pipeline.tiling, self.list_extents(axis)[::-1]
        parameters = {
            "STRIDE": tiling.stride,
            "COUNT": len(extents),
            "BITS": self.get_index_bits(axis),
            "OFFSETS": [extent.get_length(tiling.extra_tiles) - 1 for extent in extents],
            "SCALES": [extent.scale for extent in extents],
        }
        ports = {"rst": "restart", "pixel_count": ("height", "width")[axis]}
        ports |= {"busy": f"geometry_busy[{axis}]", "last_indices": f"last_{_AXES[axis]}s"}
        return Instance("fewpix_frame_geometry", f"{_AXES[axis]}_geometry", parameters, ports)

    def _build_stage(self, stage: Stage[Node], stream_ports: dict[str, str]) -> Instance:
        parameters = stage.get_parameters() | stage.get_device_parameters()
        parameters |= stage.get_initial_values(self.pipeline.has_initial_weights)
        ports = stage.get_extra_connections() | stream_ports
        for port, (axis, extent) in stage.get_size_ports().items():
            parameters[f"{_AXES[axis].upper()}_BITS"] = self.get_index_bits(axis)
            ports[port] = self._format_last_index(axis, extent)
        if tables := self._stage_tables[stage.node.name]:
            parameters |= {"TABLE_ID": min(tables), "LOAD_BITS": self.load_bits}
            ports["load_bus"] = "load_bus"
        return Instance(stage.module, self.instance_names[stage.node.name], parameters, ports)

    def _build_fifo(self, stage: Stage[Node], key: str, net: str, branch: int | None) -> Instance:
        """Return the input FIFO `key` on stream `net`, or on output `branch` of its broadcast."""
        name, fifo = f"{self.instance_names[stage.node.name]}_{key}", stage.get_fifos()[key]
        layout = fifo.select_layout(stage.get_memory_style(key))
        parameters = Parameters(zip(_SKIP_FIFO_PARAMETERS, (fifo.width, *layout), strict=True))
        ports = _connect_branch("s", net, branch) | _connect_stream("m", name)
        return Instance("fewpix_skip_fifo", name, parameters, ports)

    def _build_pixel_packer(self) -> Instance:
        output = self.pipeline.stages[self.pipeline.graph.output.name]
        video = self.pipeline.plan.video
        parameters = {"LANES": self.pipeline.pixel_lanes, "VIDEO": int(video)}
        nets = "height", "width", "frame_done", "m_axis_tkeep", "m_axis_tlast"
        ports = {net: net for net in nets} | {"m_axis_tuser": "m_axis_tuser" if video else ""}
        ports |= _connect_stream("s", self.instance_names[output.node.name])
        ports |= _connect_stream("m", "m_axis")
        for axis, extent in enumerate((output.shape.rows, output.shape.columns)):
            parameters[f"{_AXES[axis].upper()}_BITS"] = self.get_index_bits(axis)
            ports[f"last_{_AXES[axis]}"] = self._format_last_index(axis, extent)
        return Instance("fewpix_pixel_packer", "pixels", parameters, ports)


def digest_to_register(digest: str) -> int:
    """Return the first 31 bits of a hexadecimal `digest`, or 1 for 0, which means no identity."""
    return int(digest[:8], 16) >> 1 or 1


def _connect_handshake(prefix: str, net: str, select: str = "") -> dict[str, str]:
    return {f"{prefix}_axis_{name}": f"{net}_{name}{select}" for name in ("tvalid", "tready")}


def _connect_stream(prefix: str, net: str) -> dict[str, str]:
    return {f"{prefix}_axis_tdata": f"{net}_tdata"} | _connect_handshake(prefix, net)


def _connect_branch(prefix: str, net: str, branch: int | None) -> dict[str, str]:
    """Connect to stream `net` or, unless `branch` is None, to that output of its broadcast."""
    ports = _connect_stream(prefix, net)
    if branch is not None:
        ports |= _connect_handshake(prefix, f"{net}_branches", f"[{branch}]")
    return ports
