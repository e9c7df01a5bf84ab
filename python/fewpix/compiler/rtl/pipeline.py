"""The streaming pipeline that a graph and a plan define, and its throughput and resources."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from fewpix.compiler.boards import Resources
from fewpix.compiler.rtl.base_stage import Stage
from fewpix.compiler.rtl.plan import Plan, StageConfig
from fewpix.compiler.rtl.stages import create_stage
from fewpix.graph.ir import Graph, Node
from fewpix.sensing.operator import Size, Tiling


@dataclass(frozen=True)
class Pipeline:
    """A dataflow pipeline with one stage for each graph node. Iteration yields the stages.

    Attributes:
        graph: The quantised decoder.
        tiling: The block geometry of the sensing operator.
        plan: The hardware configuration of each node.
    """

    graph: Graph
    tiling: Tiling
    plan: Plan

    # Resources outside the stages: control registers, frame geometry and the pixel packer.
    fixed_resources = Resources(lut=550, ff=650)

    def __iter__(self) -> Iterator[Stage[Node]]:
        return iter(self.stages.values())

    @property
    def max_tiles(self) -> int:
        """The number of tile columns in a frame of the maximum width."""
        return self.tiling.count_tiles((1, self.plan.max_width))[1]

    @cached_property
    def stages(self) -> dict[str, Stage[Node]]:
        """The stages by node name, in graph order."""
        stages: dict[str, Stage[Node]] = {}
        for node, config in zip(self.graph, self.plan.stage_configs, strict=True):
            in_lanes = stages[node.inputs[0]].config.lanes if node.inputs else 1
            stages[node.name] = create_stage(
                self.graph, node, config, in_lanes, self.max_tiles, self.plan.dsp_port_bits
            )
        return stages

    @property
    def tile_cycles(self) -> float:
        """The steady-state cycles for one tile, which are those of the slowest stage."""
        return max(stage.tile_cycles for stage in self)

    @property
    def multipliers(self) -> int:
        """The total number of multipliers."""
        return sum(stage.multiplier_count for stage in self)

    @property
    def pixel_lanes(self) -> int:
        """The number of pixels in one beat of the output stream."""
        return self.plan.stage_configs[-1].lanes

    @property
    def has_initial_weights(self) -> bool:
        """Whether the bitstream initialises the weights, which it cannot do in UltraRAM."""
        return all(stage.get_memory_style("weights") != "ultra" for stage in self)

    def replace_configs(self, configs: Iterable[StageConfig]) -> Pipeline:
        """Return this pipeline with the stage configurations `configs`, in graph order."""
        return replace(self, plan=replace(self.plan, stage_configs=tuple(configs)))

    def get_utilisation(self, size: Size, cycles: int) -> float:
        """Return the multiplier utilisation, from 0 to 1, if a frame of `size` takes `cycles`."""
        return self.graph.macs_per_pixel * size[0] * size[1] / (max(self.multipliers, 1) * cycles)

    def estimate_resources(self) -> Resources:
        """Estimate the resources of the complete decoder IP."""
        return sum((stage.estimate_resources() for stage in self), self.fixed_resources)
