"""The order in which each stream carries its tensor.

A plane, which is a one-channel tensor, may stream in *block order*: blocks of `b` x `b` values in
raster order, each in raster order. That is the stream of its space-to-depth form, so a DepthToSpace
or SpaceToDepth of the same block size needs no buffer, and one position of the stream is one block.
Every other tensor has a block size of 1. Only a vertical transform changes the block size.
"""

from functools import lru_cache

from fewpix.graph.ir import Graph, Node
from fewpix.graph.ops import Add, BlockTransform, ChannelSlice, DepthToSpace, Multiply, SpaceToDepth
from fewpix.graph.shapes import Extent, Shape
from fewpix.sensing.basis import TILE_SIDE


@lru_cache(maxsize=4)
def select_block_sizes(graph: Graph) -> dict[str, int]:
    """Return the block size of each node's output stream, by node name."""
    # A region is a set of planes that must have the same order.
    regions = {node.name: {node.name} for node in graph if graph.shapes[node.name].channels == 1}
    for node in graph:
        if _preserves_order(graph, node):
            merged = regions[node.name].union(*(regions[name] for name in node.inputs))
            regions |= dict.fromkeys(merged, merged)
    return {
        node.name: _select_block_size(graph, regions[node.name]) if node.name in regions else 1
        for node in graph
    }


@lru_cache(maxsize=4)
def infer_stream_shapes(graph: Graph) -> dict[str, Shape]:
    """Return the shape of each node's output stream, in which a block is one position."""
    shapes = {}
    for name, block in select_block_sizes(graph).items():
        channels, *extents = graph.shapes[name]
        block_extents = (Extent(scale // block, offset // block) for scale, offset in extents)
        shapes[name] = Shape(channels * block**2, *block_extents)
    return shapes


def has_transforms(graph: Graph) -> bool:
    """Return whether `graph` has a block transform, as a masked decoder does."""
    return any(isinstance(node, BlockTransform) for node in graph)


def is_passthrough(graph: Graph, node: Node) -> bool:
    """Return whether `node` rearranges its input in a way that leaves the stream unchanged."""
    sizes = select_block_sizes(graph)
    is_rearrangement = isinstance(node, DepthToSpace | SpaceToDepth)
    return is_rearrangement and max(sizes[node.name], sizes[node.inputs[0]]) > 1


def _preserves_order(graph: Graph, node: Node) -> bool:
    """Return whether `node` maps planes to a plane in the same order, whichever that is."""
    if isinstance(node, BlockTransform):
        return node.axis == 1
    is_elementwise = isinstance(node, Add | Multiply | ChannelSlice)
    return is_elementwise and graph.shapes[node.inputs[0]].channels == 1


def _select_block_size(graph: Graph, region: set[str]) -> int:
    """Return the block size on which all producers and consumers of `region` agree, or else 1."""
    required_sizes = {1} if graph.output.name in region else set()
    max_size = TILE_SIDE
    for node in graph:
        produces, consumes = node.name in region, not region.isdisjoint(node.inputs)
        if isinstance(node, BlockTransform):
            # The pixels of a lapped transform are buffered in strips that start inside a tile.
            if node.overhang and (produces if node.inverse else consumes):
                max_size = node.overhang
        elif not _preserves_order(graph, node):
            if produces:
                required_sizes.add(node.block if isinstance(node, DepthToSpace) else 1)
            if consumes:
                required_sizes.add(node.block if isinstance(node, SpaceToDepth) else 1)
    size = min(required_sizes, default=max_size)
    return size if len(required_sizes) <= 1 and size <= max_size else 1
