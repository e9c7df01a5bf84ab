"""The plan of a design: the parallelism, FIFO depths and RAM styles of each stage."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Folding:
    """The multiplier array of a convolution stage.

    Attributes:
        simd: Input channels multiplied in each cycle.
        pe: Output channels (processing elements) computed in each cycle.
        in_luts: Whether the multipliers are built from LUTs instead of DSPs.
        cascade_length: Maximum number of DSPs in a cascade, or None to leave the chain unsplit.
        chain_length: Multipliers in each adder chain but the last, which may be shorter. If None,
            all chains have the same length.
        batch_size: Adjacent window positions that share each weight read, in consecutive cycles.
        parallel_rows: Whether all rows of the kernel are multiplied in the same cycle.
        parallel_columns: Whether all columns of the kernel are multiplied in the same cycle.
    """

    simd: int
    pe: int
    in_luts: bool = False
    cascade_length: int | None = None
    chain_length: int | None = None
    batch_size: int = 1
    parallel_rows: bool = False
    parallel_columns: bool = False

    def to_dict(self) -> dict[str, Any]:
        """Return the `fold` object of design.json, without the optional keys that are unused."""
        optional = {
            "chain_length": self.chain_length,
            "batch_size": self.batch_size if self.batch_size > 1 else None,
            "parallel_rows": self.parallel_rows,
            "parallel_columns": self.parallel_columns,
        }
        record = {"simd": self.simd, "pe": self.pe}
        record |= {key: value for key, value in optional.items() if value}
        return record | {"in_luts": self.in_luts, "cascade_length": self.cascade_length}

    @classmethod
    def from_dict(cls, record: dict[str, Any]) -> Folding:
        """Return the folding that `record` stores. Version 0.1.0 stored no `cascade_length`."""
        return cls(
            record["simd"],
            record["pe"],
            record["in_luts"],
            record.get("cascade_length"),
            record.get("chain_length"),
            record.get("batch_size", 1),
            record.get("parallel_rows", False),
            record.get("parallel_columns", False),
        )


@dataclass(frozen=True)
class StageConfig:
    """The hardware configuration of one graph node.

    Attributes:
        lanes: Channels in one beat of the output stream.
        folding: The multiplier array, or None for a stage without multipliers.
        fifo_depths: Depth of the FIFO on each input, in feature-map positions; 0 for no FIFO.
        ram_styles: The RAM style of each memory, by memory name.
    """

    lanes: int = 1
    folding: Folding | None = None
    fifo_depths: tuple[int, ...] = ()
    ram_styles: dict[str, str] = field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        """Return one element of `choices` in design.json."""
        folding = self.folding and self.folding.to_dict()
        return {
            "lanes": self.lanes,
            "fold": folding,
            "depths": self.fifo_depths,
            "styles": self.ram_styles,
        }

    @classmethod
    def from_dict(cls, record: dict[str, Any]) -> StageConfig:
        """Return the configuration that `record` stores."""
        folding = record["fold"] and Folding.from_dict(record["fold"])
        return cls(record["lanes"], folding, tuple(record["depths"]), record["styles"])


@dataclass(frozen=True)
class Plan:
    """The parameters that, with a graph, determine the hardware.

    Attributes:
        max_width: Maximum frame width, in pixels.
        dsp_port_bits: Bit width of the wider multiplier port of a DSP.
        stage_configs: The configuration of each node, in graph order.
        video: Whether the output is AXI4-Stream video, not one packet for each frame.
    """

    max_width: int
    dsp_port_bits: int
    stage_configs: tuple[StageConfig, ...]
    video: bool = False

    def to_dict(self) -> dict[str, Any]:
        """Return the `plan` object of design.json, whose keys are part of the file format."""
        configs = tuple(config.to_dict() for config in self.stage_configs)
        record = {"max_width": self.max_width, "dsp_port": self.dsp_port_bits, "choices": configs}
        return record | ({"video": True} if self.video else {})

    @classmethod
    def from_dict(cls, record: dict[str, Any]) -> Plan:
        """Return the plan that `record`, the `plan` object of design.json, stores."""
        configs = tuple(map(StageConfig.from_dict, record["choices"]))
        return cls(record["max_width"], record["dsp_port"], configs, record.get("video", False))
