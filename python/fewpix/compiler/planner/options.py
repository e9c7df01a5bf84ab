"""The planner's design space: lane counts of streams, foldings of multipliers, and periods.

A *basic* folding has parallel channels only. An *extended* one may also have parallel taps, a batch
of positions for each weight read, or chains of unequal length.
"""

from dataclasses import replace
from math import gcd
from typing import Any

from fewpix.compiler.rtl.base_stage import Stage
from fewpix.compiler.rtl.folded_stage import FoldedStage
from fewpix.compiler.rtl.pipeline import Pipeline
from fewpix.compiler.rtl.plan import Folding, Plan, StageConfig
from fewpix.compiler.rtl.stages import create_stage
from fewpix.graph.ir import Graph, Node
from fewpix.graph.ops import ChannelSlice, DepthToSpace
from fewpix.sensing.operator import Tiling

# By family, the bit width of the wider multiplier port of a DSP.
_DSP_PORT_BITS = {"xc7": 25, "xcup": 27}
# Minimum ratio between consecutive candidate periods.
_MIN_PERIOD_RATIO = 1.02
# Extended foldings add latency and overheads, so they must shorten the period by this factor.
_MIN_EXTENDED_SPEEDUP = 1.06


def is_foldable(graph: Graph, node: Node) -> bool:
    """Return whether the stage of `node` has a multiplier array, which a `Folding` configures."""
    return isinstance(create_stage(graph, node, StageConfig(), 1, 1, 0), FoldedStage)


def build_serial_pipeline(graph: Graph, tiling: Tiling, max_width: int, family: str) -> Pipeline:
    """Return the slowest design: one lane and at most one multiplier in each stage, and no FIFOs.

    Args:
        graph: The quantised decoder.
        tiling: The block geometry of the sensing operator.
        max_width: Maximum frame width, in pixels.
        family: The device family: "xc7" or "xcup".
    """
    configs = tuple(
        StageConfig(1, Folding(1, 1) if is_foldable(graph, n) else None, (0,) * len(n.inputs))
        for n in graph
    )
    return Pipeline(graph, tiling, Plan(max_width, _DSP_PORT_BITS[family], configs))


def list_lane_options(graph: Graph) -> list[tuple[set[str], list[int]]]:
    """Return each lane group, as node names, with the lane counts that are valid for all of them.

    A lane group is a set of streams that must have the same number of channels in a beat. Only a
    foldable stage can have different lane counts at its input and its output.
    """
    groups = {node.name: {node.name} for node in graph}
    for node in graph:
        if not is_foldable(graph, node):
            merged = groups[node.name].union(*(groups[name] for name in node.inputs))
            groups |= dict.fromkeys(merged, merged)

    def get_max_lanes(name: str) -> int:
        node = graph[name]
        if node is graph.output and isinstance(node, DepthToSpace):
            return node.block & -node.block  # the DMA requires a power of two of pixels in a beat
        if isinstance(node, ChannelSlice):
            return gcd(node.start, node.stop)
        return 1 if node is graph.input else graph.shapes[name].channels

    distinct_groups = (names for name, names in groups.items() if name == min(names))
    limits = ((names, gcd(*map(get_max_lanes, names))) for names in distinct_groups)
    return [(names, [n for n in range(1, limit + 1) if limit % n == 0]) for names, limit in limits]


def list_folding_options(stage: Stage[Node], parallel_taps: bool = False) -> list[FoldedStage[Any]]:
    """Return `stage` with each buildable folding that has no redundant multipliers.

    The list is empty for a stage without multipliers. It has foldings with parallel taps only if
    `parallel_taps` is set. Chains and batches are left to `FoldedStage.generate_chain_variants`.
    """
    if not isinstance(stage, FoldedStage):
        return []

    options = [
        replace(stage, config=replace(stage.config, folding=Folding(simd, pe, in_luts)))
        for simd, pe in stage.generate_array_sizes()
        for in_luts in (False, True)
    ]
    if parallel_taps:
        options += [variant for option in options for variant in option.generate_tap_variants()]
    return [option for option in options if option.is_buildable]


def count_lane_cycles(stage: Stage[Node]) -> float:
    """Return the minimum cycles per tile of `stage` with any folding, times its lane count."""
    if isinstance(stage, FoldedStage):
        return stage.values_per_tile
    return max(stage.values_per_tile, stage.tile_cycles * stage.config.lanes)


def list_extended_periods(serial: Pipeline, basic_period: float) -> list[float]:
    """Return, in increasing order, the periods below `basic_period` to try with extended foldings.

    Their overheads make the useful periods too many to list, so these form a geometric series.
    """
    min_period = max(map(min, _list_lane_periods(serial)))
    periods, period = [], basic_period / _MIN_EXTENDED_SPEEDUP
    while period >= min_period:
        periods.append(period)
        period /= _MIN_PERIOD_RATIO
    return periods[::-1]


def list_periods(serial: Pipeline) -> list[float]:
    """Return the periods at which a stage of the `serial` pipeline can become smaller.

    A period is a number of cycles for one tile. The list increases from the shortest period that
    every stage can meet with a basic folding.
    """
    stage_periods = _list_lane_periods(serial)
    for stage in serial:
        widest = replace(stage, config=replace(stage.config, lanes=stage.shape.channels))
        if options := list_folding_options(stage) + list_folding_options(widest):
            stage_periods.append({option.tile_cycles for option in options})
    min_period = max(map(min, stage_periods))
    periods: list[float] = []
    for period in sorted(set().union(*stage_periods), reverse=True):
        if period >= min_period and (not periods or period * _MIN_PERIOD_RATIO <= periods[-1]):
            periods.append(period)
    return periods[::-1]


def _list_lane_periods(serial: Pipeline) -> list[set[float]]:
    """Return, for each stage, the shortest period that each valid lane count allows."""
    return [
        {count_lane_cycles(serial.stages[name]) / count for count in counts}
        for names, counts in list_lane_options(serial.graph)
        for name in names
    ]
