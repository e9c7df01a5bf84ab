"""FIFO occupancy in a pipeline whose transforms exchange tiles in bursts.

An untimed simulation cannot size these FIFOs, because their peaks depend on the phases of the
bursts. This module schedules each position as late as possible for an output at the steady rate.
"""

import numpy as np

from fewpix.compiler.rtl.base_stage import Stage, get_grid_size
from fewpix.compiler.rtl.pipeline import Pipeline
from fewpix.graph.ir import Node
from fewpix.sensing.operator import Size

# Cycles added to each stage's latency, for a FIFO and for errors in the timing model.
_LATENCY_MARGIN = 8
# Positions added to each peak: one that is being written, and one that is being read.
_POSITION_MARGIN = 2


def compute_burst_occupancy(
    pipeline: Pipeline, tiles: Size, eager: list[str]
) -> dict[str, list[int]]:
    """Return, by node name, the peak positions queued at each input at the steady rate.

    Args:
        pipeline: The pipeline, whose FIFO depths are ignored.
        tiles: The tile (rows, columns) of a frame that reaches the steady state.
        eager: The nodes, in graph order, that run as soon as their inputs are available.
    """
    row_period = max(_count_tile_row_cycles(stage, tiles) for stage in pipeline)
    intervals = {s.node.name: _get_interval(s, tiles, row_period) for s in pipeline}
    # By node name, the cycle in which each output position is complete.
    finish_times = {
        s.node.name: np.full(np.prod(get_grid_size(s.shape, tiles)), np.inf) for s in pipeline
    }
    finish_times[pipeline.graph.output.name][-1] = 0

    def get_read_times(stage: Stage[Node], source: str) -> np.ndarray:
        """Return the last cycle in which `stage` can receive each position of `source`."""
        name, deadlines = stage.node.name, np.full_like(finish_times[source], np.inf)
        latency = stage.latency + _LATENCY_MARGIN
        np.minimum.at(deadlines, stage.get_input_dependencies(tiles) - 1, finish_times[name])
        # A steady stream flows into a line buffer, so it need not wait until it is used.
        interval = 0 if _is_burst(pipeline.stages[source]) else intervals[source]
        return _meet_deadlines(deadlines - latency, interval)

    for name, stage in reversed(pipeline.stages.items()):
        finish_times[name] = _meet_deadlines(finish_times[name], intervals[name])
        for source in stage.node.inputs:
            finish_times[source] = np.minimum(finish_times[source], get_read_times(stage, source))
    for stage in (pipeline.stages[name] for name in eager):
        arrivals = np.max([finish_times[source] for source in stage.node.inputs], 0)
        finish_times[stage.node.name] = arrivals + stage.latency + _LATENCY_MARGIN

    def count_peak(stage: Stage[Node], source: str) -> int:
        read_counts = np.searchsorted(get_read_times(stage, source), finish_times[source] - 0.5)
        return int((np.arange(len(read_counts)) - read_counts).max()) + _POSITION_MARGIN

    return {s.node.name: [count_peak(s, source) for source in s.node.inputs] for s in pipeline}


def _count_tile_row_cycles(stage: Stage[Node], tiles: Size) -> float:
    """Return the minimum cycles between two tile rows of a frame of `tiles`."""
    row_cycles = stage.count_row_cycles(get_grid_size(stage.shape, tiles)[1])
    return max(stage.shape.rows.scale * row_cycles, tiles[1] * stage.tile_cycles)


def _is_burst(stage: Stage[Node]) -> bool:
    """Return whether `stage` outputs whole tiles, which it may do faster than the steady rate."""
    return stage.shape.positions_per_tile <= 1


def _get_interval(stage: Stage[Node], tiles: Size, row_period: float) -> float:
    """Return the cycles between positions: its own in a burst of tiles, otherwise steady."""
    if _is_burst(stage):
        return stage.position_cycles
    return row_period / (stage.shape.rows.scale * get_grid_size(stage.shape, tiles)[1])


def _meet_deadlines(deadlines: np.ndarray, interval: float) -> np.ndarray:
    """Return the latest times that meet `deadlines` and are at least `interval` apart."""
    offsets = np.arange(len(deadlines)) * interval
    return np.minimum.accumulate((deadlines - offsets)[::-1])[::-1] + offsets
