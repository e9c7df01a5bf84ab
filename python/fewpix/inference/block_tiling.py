"""Partitioning of a large frame into overlapping blocks that decode to bit-identical pixels."""

from typing import NamedTuple

from fewpix.graph.ir import Graph
from fewpix.graph.ops import Conv, DepthwiseConv

# Tensors in memory at once: an operator's input and output, and a skip connection.
_LIVE_TENSOR_COUNT = 3


class Span(NamedTuple):
    """The range of one block along one axis.

    Attributes:
        tiles: The input tiles, including the halo.
        source: The pixels to copy from the block's output.
        destination: The position of those pixels in the frame's image.
    """

    tiles: slice
    source: slice
    destination: slice


def compute_halo(graph: Graph, axis: int) -> tuple[int, int]:
    """Return the numbers of tiles before and after a tile that its pixels depend on.

    With this halo along `axis` (0 for rows, 1 for columns), no tensor's padding affects the tile.
    """
    fields = {graph.output.name: (0, graph.shapes[graph.output.name][1:][axis].scale - 1)}
    before = after = 0
    for node in reversed(graph.nodes):
        if node.name not in fields:
            continue
        first, last = fields[node.name]
        scale, offset = graph.shapes[node.name][1:][axis]
        before, after = max(before, -(first // scale)), max(after, (last - offset) // scale)
        first, last = node.get_receptive_field(axis, first, last)
        for name in node.inputs:
            low, high = fields.get(name, (first, last))
            fields[name] = min(low, first), max(high, last)
    return before, after


def partition_axis(graph: Graph, axis: int, tile_count: int, max_length: int) -> list[Span]:
    """Cover `tile_count` tiles along `axis` with the fewest blocks.

    A block has at most `max_length` tiles, or twice the overlap if that is greater. All blocks have
    the same length, so that one memory allocation serves them all.
    """
    before, after = compute_halo(graph, axis)
    extent, overlap = graph.shapes[graph.output.name][1:][axis], before + after
    block_count = max(-(-(tile_count - overlap) // max(max_length - overlap, overlap, 1)), 1)
    length = -(-(tile_count + (block_count - 1) * overlap) // block_count)
    spans, pixel_start = [], 0
    for index in range(block_count):
        start = min(index * (length - overlap), tile_count - length)
        stop, origin = start + length, start * extent.scale
        is_last = index == block_count - 1
        pixel_stop = extent.get_length(tile_count) if is_last else (stop - after) * extent.scale
        source = slice(pixel_start - origin, pixel_stop - origin)
        spans.append(Span(slice(start, stop), source, slice(pixel_start, pixel_stop)))
        pixel_start = pixel_stop
    return spans


def estimate_bytes_per_tile(graph: Graph) -> int:
    """Estimate LiteRT's working memory for each tile of a frame."""
    max_elements = max(shape.channels * shape.positions_per_tile for shape in graph.shapes.values())
    # Each convolution has an indirection buffer, with one pointer for every tap of every window.
    nodes = (node.filter_bank if isinstance(node, DepthwiseConv) else node for node in graph)
    pointer_count = sum(
        node.windows[0].taps * node.windows[1].taps * node.count_windows(graph.shapes)
        for node in nodes
        if isinstance(node, Conv)
    )
    return 4 * _LIVE_TENSOR_COUNT * max_elements + 8 * pointer_count
