"""Static scheduling of a pipeline: the cycle count of a frame and the depth of each FIFO."""

from bisect import bisect_right
from dataclasses import replace
from functools import lru_cache
from math import ceil

import numpy as np

from fewpix.compiler.rtl.base_stage import Stage, get_grid_size
from fewpix.compiler.rtl.burst_schedule import compute_burst_occupancy
from fewpix.compiler.rtl.pipeline import Pipeline
from fewpix.compiler.rtl.stream_order import has_transforms
from fewpix.graph.ir import Graph, Node
from fewpix.graph.ops import Add, ChannelSlice
from fewpix.sensing.operator import Size


def count_frame_cycles(pipeline: Pipeline, size: Size) -> int:
    """Return the cycles from a frame's first measurement to its last pixel.

    The frame has `size` (height, width) pixels, and neither external stream stalls.
    """
    tiles = pipeline.tiling.count_tiles(size)
    # By node name, the cycle in which each output position is complete.
    finish_times: dict[str, np.ndarray] = {}
    for stage in pipeline:
        input_times = [finish_times[name] for name in stage.node.inputs]
        times = _compute_finish_times(stage, tiles, input_times)
        if (releases := stage.get_release_indices(tiles)) is not None and releases.max() >= 0:
            times = _apply_buffer_stalls(stage, tiles, input_times[0], times, releases)
        finish_times[stage.node.name] = times
    pixel_times = times.reshape(get_grid_size(stage.shape, tiles))
    return round(pixel_times[size[0] - 1, size[1] - 1]) + 3


def get_frame_period(pipeline: Pipeline, size: Size) -> float:
    """Return the minimum cycles between frames of `size`: the busy time of the slowest stage."""
    tiles = pipeline.tiling.count_tiles(size)
    grids = ((stage, *get_grid_size(stage.shape, tiles)) for stage in pipeline)
    return max(rows * stage.count_row_cycles(columns) for stage, rows, columns in grids)


def insert_fifos(pipeline: Pipeline, *, slack: bool = True) -> Pipeline:
    """Return `pipeline` with a FIFO on each branch of each fork and after each eager node.

    Args:
        pipeline: The pipeline whose FIFO depths are replaced.
        slack: If False, use the minimum depths at which no stall pattern can deadlock. If True,
            increase them so that no stage stalls on the latency of another.
    """
    graph = pipeline.graph
    forks = {node.name for node in graph if len(graph.get_consumers(node)) > 1}
    eager = [node.name for node in graph if _is_eager(graph, node, forks)]
    peaks = []
    if forks:
        tiles = _find_steady_state_tiles(pipeline)
        peaks.append(_compute_peak_occupancy(pipeline, tiles, eager, lookahead=False))
        if slack and has_transforms(graph):
            peaks.append(compute_burst_occupancy(pipeline, tiles, eager))
        elif slack:
            peaks.append(_compute_peak_occupancy(pipeline, tiles, eager, lookahead=True))

    def get_depths(node: Node) -> tuple[int, ...]:
        # An eager node with one input waits only for the FIFOs behind it.
        never_waits = node.name in eager and len(node.inputs) == 1
        buffered = () if never_waits else forks.union(eager)
        return tuple(
            max(peak[node.name][port] for peak in peaks) if source in buffered else 0
            for port, source in enumerate(node.inputs)
        )

    return pipeline.replace_configs(
        replace(stage.config, fifo_depths=get_depths(stage.node)) for stage in pipeline
    )


def _compute_finish_times(
    stage: Stage[Node], tiles: Size, input_times: list[np.ndarray]
) -> np.ndarray:
    """Return the cycle in which each output position is complete, given those of each input."""
    rows, columns = get_grid_size(stage.shape, tiles)
    starts, latencies = stage.get_column_timing(columns)
    offsets = np.add.outer(np.arange(rows) * stage.count_row_cycles(columns), starts).ravel()
    arrivals = np.full(len(offsets), 0 if stage.node.inputs else stage.position_cycles)
    for times, depth in zip(input_times, stage.config.fifo_depths, strict=True):
        needed_times = times[stage.get_input_dependencies(tiles) - 1]
        arrivals = np.maximum(arrivals, needed_times + 2 * bool(depth))  # FIFO latency is 2
    return offsets + np.maximum.accumulate(arrivals - offsets) + np.tile(latencies, rows)


def _apply_buffer_stalls(
    stage: Stage[Node], tiles: Size, arrivals: np.ndarray, times: np.ndarray, releases: np.ndarray
) -> np.ndarray:
    """Return the finish `times` of `stage`, delayed where its input waits for buffer space.

    `arrivals` are the input's finish times without those waits, and `releases` is the result of
    `stage.get_release_indices`.
    """
    interval = np.diff(arrivals).min()
    offsets = np.arange(len(arrivals)) * interval
    for _ in range(tiles[0] + 1):  # each iteration settles at least one more tile row
        released: np.ndarray = times[releases] + interval
        earliest = np.maximum(arrivals, np.where(releases < 0, 0, released))
        delayed = offsets + np.maximum.accumulate(earliest - offsets)
        times, previous = _compute_finish_times(stage, tiles, [delayed]), times
        if np.array_equal(times, previous):
            break
    return times


def _compute_peak_occupancy(
    pipeline: Pipeline, tiles: Size, eager: list[str], lookahead: bool
) -> dict[str, list[int]]:
    """Return, by node name, the peak positions queued at each input in a frame of `tiles`."""
    demands = (_get_demand(pipeline, stage, tiles, lookahead) for stage in pipeline)
    buffers = tuple(demand.astype(np.int32).tobytes() for demand in demands)
    return _simulate_demand(pipeline.graph, tuple(eager), buffers)


@lru_cache(maxsize=4)  # most foldings leave the demand without lookahead unchanged
def _simulate_demand(
    graph: Graph, eager: tuple[str, ...], buffers: tuple[bytes, ...]
) -> dict[str, list[int]]:
    """Return the peak occupancies, given each node's `_get_demand` as a buffer of int32.

    This simulates a demand-driven schedule, in which a position is produced only when a consumer
    requests it. Stages block only on each other, so if one schedule completes within given FIFO
    depths, every schedule does.
    """
    inputs = {node.name: node.inputs for node in graph}
    eager_consumers = {name: [node for node in eager if name in inputs[node]] for name in inputs}
    demands = (np.frombuffer(buffer, np.int32).tolist() for buffer in buffers)
    demand = dict(zip(inputs, demands, strict=True))
    produced = dict.fromkeys(inputs, 0)
    consumed = {name: [0] * len(inputs[name]) for name in inputs}
    peaks = {name: [0] * len(inputs[name]) for name in inputs}

    def consume_positions(name: str, count: int, port: int) -> None:
        source, previous_count = inputs[name][port], consumed[name][port]
        if previous_count < count:
            # Add 1 for the previous position, which is held while a join waits for its other input.
            peaks[name][port] = max(peaks[name][port], produced[source] - previous_count + 1)
            consumed[name][port] = count
            produce_positions(source, count)

    def produce_positions(name: str, count: int) -> None:
        for position in range(produced[name], count):
            for port in range(len(inputs[name])):
                consume_positions(name, demand[name][position], port)
            produced[name] = position + 1
            for consumer in eager_consumers[name]:
                available = min(produced[source] for source in inputs[consumer])
                produce_positions(consumer, bisect_right(demand[consumer], available))

    # From the output backwards, each stage completes its frame and then discards the input
    # positions that none of its windows covers.
    for name in reversed(inputs):
        produce_positions(name, len(demand[name]))
        for port, source in enumerate(inputs[name]):
            consume_positions(name, len(demand[source]), port)
    return peaks


def _is_eager(graph: Graph, node: Node, forks: set[str]) -> bool:
    """Return whether `node` runs as soon as it can, because its output is smaller to buffer.

    Such a node reads only `forks`. It is a slice that drops channels, or a binary addition whose
    only consumer is another.
    """
    if not forks.issuperset(node.inputs):
        return False
    if isinstance(node, ChannelSlice):
        return graph.shapes[node.name].channels < graph.shapes[node.inputs[0]].channels
    signatures = [(type(n), len(n.inputs)) for n in (node, *graph.get_consumers(node))]
    return signatures == [(Add, 2), (Add, 2)]


def _get_demand(pipeline: Pipeline, stage: Stage[Node], tiles: Size, lookahead: bool) -> np.ndarray:
    """Return the number of input positions that `stage` requires for each output position.

    With `lookahead`, include the inputs of the later positions that are in flight at that time.
    """
    demand = stage.get_input_dependencies(tiles)
    if not lookahead:
        return demand
    indices = np.arange(len(demand))
    if input_rate := stage.get_input_rate(tiles):
        # At a constant input rate, the inputs of a burst must arrive in advance.
        linear = input_rate * indices
        demand = np.minimum(np.ceil(linear + (demand - linear).max()), demand[-1]).astype(int)
    output_interval = stage.position_cycles * pipeline.tile_cycles / stage.tile_cycles
    in_flight = ceil((stage.latency + 4) / output_interval) + 1
    in_flight += stage.lookahead_rows * get_grid_size(stage.shape, tiles)[1]
    return demand[np.minimum(indices + in_flight, len(demand) - 1)]


def _find_steady_state_tiles(pipeline: Pipeline) -> Size:
    """Return the tile (rows, columns) of a maximum-width frame that reaches the steady state.

    The frame is tall enough that one complete tile row is output before the last row is input.
    """
    output = pipeline.stages[pipeline.graph.output.name]
    rows = 2 + pipeline.tiling.extra_tiles
    while True:
        tiles = rows, pipeline.max_tiles
        # By node name, the positions that the first tile row of the output requires.
        counts = {output.node.name: output.shape.rows.scale * get_grid_size(output.shape, tiles)[1]}
        for stage in reversed(pipeline.stages.values()):
            demand = _get_demand(pipeline, stage, tiles, lookahead=True)
            count = demand[min(counts[stage.node.name], len(demand)) - 1]
            counts |= {name: max(counts.get(name, 0), count) for name in stage.node.inputs}
        source = pipeline.stages[pipeline.graph.input.name]
        if count <= np.prod(get_grid_size(source.shape, (rows - 1, pipeline.max_tiles))):
            return rows + 1, pipeline.max_tiles
        rows += 1 + rows // 4
