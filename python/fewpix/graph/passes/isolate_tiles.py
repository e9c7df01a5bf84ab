"""Zero padding around each tile, for networks that were written to decode one block.

Such a convolution runs on a *spaced* feature map, in which a gap follows each tile along each axis.
A mask zeroes the gaps before each convolution that reads them, so that no tile sees its neighbours.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from fewpix.graph.ir import Graph, Node
from fewpix.graph.onnx_reader import OnnxReader
from fewpix.graph.ops import Conv, DepthToSpace, DepthwiseConv, Multiply, SpaceToDepth
from fewpix.graph.ops.conv import create_pointwise_conv
from fewpix.graph.passes.simplify import remove_dead_nodes
from fewpix.graph.shapes import Window


def isolate_tiles(graph: Graph, names: Collection[str]) -> Graph:
    """Return `graph` with zero padding around each tile for the stride-1 convolutions `names`."""
    filters = [x for x in graph if x.name in names and isinstance(x, Conv | DepthwiseConv)]
    gap = max(
        (
            window.kernel - 1 - min(window.before, window.after)
            for x in filters
            for window in x.windows
        ),
        default=0,
    )
    builder = _SpacingBuilder(graph, gap)
    for node in graph:
        if node in filters:
            builder.add_spaced(node, [builder.get_masked(node.inputs[0])])
        elif _is_pointwise(node) and any(name in builder.spaced for name in node.inputs):
            builder.add_spaced(node, [builder.get_spaced(name) for name in node.inputs])
        else:
            inputs = tuple(map(builder.get_dense, node.inputs))
            builder.dense[node.name] = builder.add_node(replace(node, inputs=inputs))
    output = builder.get_dense(graph.output.name)
    return Graph(remove_dead_nodes(builder.nodes.values(), output))


def _is_pointwise(node: Node) -> bool:
    if isinstance(node, Conv | DepthwiseConv):
        return node.windows == (Window(1), Window(1))
    return not node.permutes and not isinstance(node, DepthToSpace | SpaceToDepth)


class _SpacingBuilder(OnnxReader):
    """The new graph, with each form of an original tensor created when it is first needed.

    Attributes:
        dense: By original name, the node that holds the tensor without gaps.
        spaced: The same with gaps, which have any values.
        masked: The same with gaps of zeros.
    """

    def __init__(self, graph: Graph, gap: int) -> None:
        super().__init__([])
        self.graph, self.gap = graph, gap
        self.dense: dict[str, str] = {}
        self.spaced: dict[str, str] = {}
        self.masked: dict[str, str] = {}

    def add_spaced(self, node: Node, inputs: list[str]) -> None:
        """Append `node` with the spaced tensors `inputs`."""
        self.spaced[node.name] = self.add_node(replace(node, inputs=tuple(inputs)))

    def get_dense(self, name: str) -> str:
        """Return the node that holds tensor `name` without gaps."""
        if name not in self.dense:
            self.dense[name] = self._change_pitch(name, self.spaced[name], self.gap, 0)
        return self.dense[name]

    def get_spaced(self, name: str) -> str:
        """Return a node that holds tensor `name` with gaps."""
        return self.spaced.get(name) or self.get_masked(name)

    def get_masked(self, name: str) -> str:
        """Return the node that holds tensor `name` with gaps of zeros."""
        if name in self.masked:
            return self.masked[name]
        if name in self.spaced:
            inputs = self.spaced[name], self._add_mask(name)
            self.masked[name] = self.add_node(Multiply(name=f"{name}.masked", inputs=inputs))
        else:
            self.masked[name] = self._widen_blocks(name) or self._change_pitch(
                name, self.dense[name], 0, self.gap
            )
        return self.masked[name]

    def _widen_blocks(self, name: str) -> str | None:
        """Insert the gaps with channels of zeros, if a depth-to-space makes each tile's pixels."""
        node, (_, rows, columns) = self.graph[name], self.graph.shapes[name]
        if not isinstance(node, DepthToSpace) or not rows.scale == columns.scale == node.block:
            return None
        if not isinstance(conv := self.nodes[self.get_dense(node.inputs[0])], Conv):
            return None

        def pad_filters(array: np.ndarray) -> np.ndarray:
            blocks = array.reshape(node.block, node.block, -1)
            padded = np.pad(blocks, [(0, self.gap), (0, self.gap), (0, 0)])
            return padded.reshape(-1, *array.shape[1:])

        wide = replace(conv, weight=pad_filters(conv.weight), bias=pad_filters(conv.bias))
        inputs = (self.add_node(wide),)
        return self.add_node(replace(node, inputs=inputs, block=node.block + self.gap))

    def _change_pitch(self, name: str, source: str, old_gap: int, new_gap: int) -> str:
        """Along each axis, gather a tile's positions into channels, and scatter them again."""
        channels, *extents = self.graph.shapes[name]
        for axis, (length, _) in enumerate(extents):
            identity = np.eye(length * channels).reshape(-1, channels, length)
            padded = np.pad(identity, [(0, 0), (0, 0), (0, new_gap)]).swapaxes(0, 1)
            for weight, window in (
                (identity, Window(length, length + old_gap)),
                (padded, Window(length + new_gap, length + new_gap, transposed=True)),
            ):
                unit = Window(1, transposed=window.transposed)
                windows = (unit, window) if axis else (window, unit)
                kernel = np.expand_dims(weight, 3 - axis)
                source = self._add_conv(f"{name}.pitch", source, kernel, windows)
        return source

    def _add_mask(self, name: str) -> str:
        """Append a tensor of the spaced shape of `name`, which is 1 in a tile and 0 in a gap."""
        channels, rows, columns = self.graph.shapes[name]
        zeros = np.zeros((1, self.graph.input_channels))
        ones = create_pointwise_conv(f"{name}.ones", self.dense[self.graph.input.name], zeros)
        source = self.add_node(replace(ones, bias=np.ones(1, np.float32), relu=True))
        tile = np.pad(np.ones((rows.scale, columns.scale)), (0, self.gap))
        row_window, column_window = (Window(n, n, transposed=True) for n in tile.shape)
        source = self._add_conv(
            f"{name}.mask", source, tile[None, None], (row_window, column_window)
        )
        self.update_node(self.nodes[source], relu=True)
        if channels == 1:
            return source
        copies = create_pointwise_conv(f"{name}.masks", source, np.ones((channels, 1)))
        return self.add_node(replace(copies, relu=True))

    def _add_conv(
        self, name: str, source: str, weight: np.ndarray, windows: tuple[Window, Window]
    ) -> str:
        weight, bias = weight.astype(np.float32), np.zeros(len(weight), np.float32)
        node = Conv(name=name, inputs=(source,), weight=weight, bias=bias, windows=windows)
        return self.add_node(node)
