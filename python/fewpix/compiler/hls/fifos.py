"""Size the FIFO of each stream in the Vitis project. hls4ml's default depth is a whole frame.

The output is consumed at the throughput of the slowest layer, and each position of each stream is
scheduled as late as that allows. A stream's depth is its peak occupancy in this schedule. All reads
and writes block, so one schedule that completes the frame rules out deadlock under any timing.

The layers that split a serialised input run as early as possible instead. Their outputs are then
buffered, which are much smaller than a copy of the whole input for each.
"""

from typing import Any

import numpy as np
from hls4ml.model.layers import Conv2D, Input, Layer, ZeroPadding2D

from fewpix.compiler.hls.folding import OVERHEAD_CYCLES
from fewpix.compiler.hls.layers import CustomLayer
from fewpix.compiler.hls.operators.block_transform import BlockTransform
from fewpix.compiler.hls.operators.channelwise import NodeLayer
from fewpix.compiler.hls.operators.conv import TransposedConv
from fewpix.compiler.hls.operators.layout import ChannelSlice, Shuffle

# Positions added to every depth, so that a producer and its consumer can run in the same cycle.
DEPTH_MARGIN = 2


def compute_fifo_depths(network: Any) -> dict[str, int]:
    """Return the depth in positions for each tensor of a `ModelGraph`. Each has one consumer."""
    layers = list(network.get_layers())
    read_counts = {layer.name: _count_positions_read(layer) for layer in layers}
    period = max(
        _count_cycles(layer) * len(read_counts[layer.name]) + read_counts[layer.name][-1]
        for layer in layers
    )
    write_times = _schedule_latest(network, read_counts, period)
    for layer in filter(_is_deserialiser, layers):
        ready = write_times[layer.inputs[0]][read_counts[layer.name] - 1] + _count_cycles(layer)
        offsets = _compute_offsets(len(ready), period)
        write_times[layer.outputs[0]] = np.maximum.accumulate(ready - offsets) + offsets

    depths = dict.fromkeys(network.outputs, 1 + DEPTH_MARGIN)
    for layer in layers:
        # An input position can be read once the output before its first use has been written.
        previous_writes = np.append(np.iinfo(np.int64).min, write_times[layer.outputs[0]])
        for name in () if isinstance(layer, Input) else layer.inputs:
            times = write_times[name]
            read_times = previous_writes[_find_first_uses(layer, read_counts[layer.name])]
            written = np.searchsorted(times, read_times.clip(times), "right")
            depths[name] = int((written - np.arange(len(times))).max()) + DEPTH_MARGIN
    return depths


def _schedule_latest(
    network: Any, read_counts: dict[str, np.ndarray], period: int
) -> dict[str, np.ndarray]:
    """Return the latest cycle in which each position of each tensor can be written."""
    pixel_count = np.prod(network.get_output_variables()[0].shape[:2])
    deadlines = {network.outputs[0]: np.arange(pixel_count) * -(-period // pixel_count)}
    for layer in reversed(network.get_layers()):
        deadline = np.min([deadlines[name] for name in layer.outputs], 0)
        offsets = _compute_offsets(len(deadline), period)
        write_times = np.minimum.accumulate((deadline - offsets)[::-1])[::-1] + offsets
        deadlines |= dict.fromkeys(layer.outputs, write_times)
        for name in () if isinstance(layer, Input) else layer.inputs:
            first_uses = _find_first_uses(layer, read_counts[layer.name])
            deadlines[name] = write_times.take(first_uses, mode="clip") - _count_cycles(layer)
    return deadlines


def _compute_offsets(position_count: int, period: int) -> np.ndarray:
    """Spread a layer's outputs over the frame period, or it would consume its input in bursts."""
    return np.arange(position_count) * (period // position_count)


def _find_first_uses(layer: Layer, read_counts: np.ndarray) -> np.ndarray:
    """Return, for each input position, the index of the first output that depends on it."""
    height, width, _ = layer.get_input_variable().shape
    return np.bincount(read_counts, minlength=height * width).cumsum()[: height * width]


def _is_deserialiser(layer: Layer) -> bool:
    """Return whether `layer` slices a serialised input, or converts such a slice into a plane."""
    slicer = layer.get_input_node() if isinstance(layer, Shuffle) else layer
    return isinstance(slicer, ChannelSlice) and bool(slicer.get_attr("beats"))


def _count_cycles(layer: Layer) -> int:
    """Return the clock cycles that `layer` takes for one output position."""
    if isinstance(layer, Conv2D | TransposedConv):
        return int(layer.get_attr("reuse_factor")) + OVERHEAD_CYCLES
    if isinstance(layer, BlockTransform | NodeLayer):
        return int(layer.get_attr("reuse_factor", 1))
    # The wrapper collects a tile's measurements at one per cycle.
    return int(layer.get_output_variable().shape[2]) if isinstance(layer, Input) else 1


def _count_positions_read(layer: Layer) -> np.ndarray:
    """Return how many positions of each input the layer's C++ has read at each output position."""
    row, column = np.indices(layer.get_output_variable().shape[:2]).reshape(2, -1)
    if isinstance(layer, Input):
        return np.zeros_like(row)
    (height, width, _), attributes = layer.get_input_variable().shape, layer.attributes
    if isinstance(layer, Conv2D):
        last_row = row * attributes["stride_height"] + attributes["filt_height"] - 1
        return last_row * width + column * attributes["stride_width"] + attributes["filt_width"]
    if isinstance(layer, ZeroPadding2D):
        column_count = (column - attributes["pad_left"] + 1).clip(0, width)
        return ((row - attributes["pad_top"]) * width + column_count).clip(0, height * width)
    if isinstance(layer, CustomLayer):
        return layer.count_positions_read(np.arange(len(row))).clip(0, height * width)
    # The remaining built-in layers are elementwise.
    return row * width + column + 1
