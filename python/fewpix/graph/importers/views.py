"""Tensors that rearrange the output of a node, and their conversion to nodes.

Reshape, Transpose and similar operators are evaluated on the *indices* of a node's elements. Only
the result of a whole sequence matters, so a pixel shuffle is recognised however it was written.
"""

import math
from dataclasses import dataclass

import numpy as np

from fewpix.graph.importers.layout import Layout
from fewpix.graph.onnx_reader import Mirrored, OnnxReader
from fewpix.graph.ops import ChannelSlice, Conv, DepthToSpace, DepthwiseConv, Pad, SpaceToDepth
from fewpix.graph.ops.conv import create_pointwise_conv
from fewpix.graph.shapes import Window
from fewpix.sensing.operator import Size

# Up to this many channels, a dense Conv is used for a depthwise filter. A DepthwiseConv has at most
# one multiplier for each channel, which would limit the speed of the design.
_MAX_DENSE_CHANNELS = 4


@dataclass(frozen=True, eq=False)
class View:
    """An ONNX tensor, as flat `indices` into node `source`'s (channels, rows, columns) output."""

    source: str
    indices: np.ndarray


class FrameReader(OnnxReader):
    """A graph under construction, whose tensors have the sizes of one frame.

    Attributes:
        tiles: The frame size, as (tile rows, tile columns).
        resolved: The nodes that `ViewResolver` has created, by what they compute, so that the
            consumers of a view share them.
    """

    def __init__(self, tiles: Size) -> None:
        super().__init__([])
        self.tiles = tiles
        self.resolved: dict[tuple, str] = {}

    def get_size(self, source: str) -> tuple[int, int, int]:
        """Return the (channels, rows, columns) of node `source`."""
        return self.shapes[source].channels, *self.shapes[source].get_size(self.tiles)

    def list_indices(self, source: str) -> np.ndarray:
        """Return the flat index of each element of node `source`, as (channels, rows, columns)."""
        size = self.get_size(source)
        return np.arange(math.prod(size)).reshape(size)


def create_grouped_conv(
    name: str,
    source: Mirrored,
    weight: np.ndarray,
    group_count: int,
    windows: tuple[Window, Window],
) -> Conv | DepthwiseConv:
    """Return a convolution without bias. `weight` is (out, in of a group, height, width).

    Unless it is depthwise, it is dense, with zeros between the groups.
    """
    inputs, bias = (source.name,), np.zeros(len(weight), np.float32)
    is_depthwise = weight.shape[:2] == (group_count, 1) and not source.signs
    if is_depthwise and group_count > _MAX_DENSE_CHANNELS:
        return DepthwiseConv(name=name, inputs=inputs, weight=weight, bias=bias, windows=windows)
    dense = np.zeros((len(weight), group_count, *weight.shape[1:]), np.float32)
    filters = np.arange(len(weight))
    dense[filters, filters * group_count // len(weight)] = weight
    weight = dense.reshape(len(weight), -1, *weight.shape[2:])
    mirror = np.stack(source.signs) if source.signs else None
    return Conv(name=name, inputs=inputs, weight=weight, bias=bias, windows=windows, mirror=mirror)


def add_depthwise(
    reader: OnnxReader, name: str, source: str, kernel: np.ndarray, windows: tuple[Window, Window]
) -> str:
    """Append a node that filters each channel of `source` with `kernel`, (height, width)."""
    channels = reader.shapes[source].channels
    weight = np.tile(kernel.astype(np.float32), (channels, 1, 1, 1))
    return reader.add_node(create_grouped_conv(name, Mirrored(source), weight, channels, windows))


@dataclass(frozen=True)
class ViewResolver:
    """Appends the nodes that produce a view to `reader`, with the proposed name `name`."""

    reader: FrameReader
    name: str

    def resolve_planes(self, source: str, planes: np.ndarray) -> str | None:
        """Return a node that outputs the elements `planes` of `source`, or None if none can."""
        _, rows, columns = self.reader.get_size(source)
        if output := self._select_elements(source, planes):
            return output
        _, height, width = planes.shape
        if (block := height // rows) > 1 and (height, width) == (block * rows, block * columns):
            deep = self._select_elements(source, _move_space_to_depth(planes, block))
            return deep and self._add_node(DepthToSpace, deep, block=block)
        if (block := rows // height) > 1 and (rows, columns) == (block * height, block * width):
            deep_indices = _move_space_to_depth(self.reader.list_indices(source), block)
            deep = self._add_node(SpaceToDepth, source, block=block)
            return self._select_elements(deep, np.argsort(deep_indices, None)[planes])
        return None

    def _select_elements(self, source: str, planes: np.ndarray) -> str | None:
        """Resolve `planes` if it selects the channels, the rows and the columns independently."""
        size = self.reader.get_size(source)
        edges = planes[:, 0, 0], planes[0, :, 0], planes[0, 0]
        channels, rows, columns = (np.unravel_index(x, size)[i] for i, x in enumerate(edges))
        expected = (channels[:, None, None] * size[1] + rows[:, None]) * size[2] + columns
        if not np.array_equal(planes, expected):
            return None
        row_match, column_match = _match_axis(rows, size[1]), _match_axis(columns, size[2])
        if not row_match or not column_match:
            return None
        pads, windows = (row_match[0], column_match[0]), (row_match[1], column_match[1])
        if (key := (source, channels.tobytes(), pads, windows)) not in self.reader.resolved:
            output = self._select_channels(source, channels)
            output = self._add_node(Pad, output, pads=pads) if np.any(pads) else output
            self.reader.resolved[key] = self._resample(output, *windows)
        return self.reader.resolved[key]

    def _select_channels(self, source: str, channels: np.ndarray) -> str:
        count, start = self.reader.shapes[source].channels, int(channels[0])
        if (np.diff(channels) != 1).any():
            matrix = np.eye(count)[channels]
            return self.reader.add_node(create_pointwise_conv(self.name, source, matrix))
        if len(channels) < count:
            return self._add_node(ChannelSlice, source, start=start, stop=start + len(channels))
        return source

    def _resample(self, source: str, rows: Window, columns: Window) -> str:
        """Repeat or skip positions. Windows of different kinds need a node each."""
        if rows.transposed != columns.transposed:
            source = self._resample(source, rows, Window(1, transposed=rows.transposed))
            rows = Window(1, transposed=columns.transposed)
        if rows.stride == columns.stride == 1:
            return source
        kernel = np.ones((rows.kernel, columns.kernel))
        return add_depthwise(self.reader, self.name, source, kernel, (rows, columns))

    def _add_node(self, node_type: type, source: str, **fields: object) -> str:
        if (key := (node_type, source, *fields.values())) not in self.reader.resolved:
            node = node_type(name=self.name, inputs=(source,), **fields)
            self.reader.resolved[key] = self.reader.add_node(node)
        return self.reader.resolved[key]


def _match_axis(indices: np.ndarray, length: int) -> tuple[tuple[int, int], Window] | None:
    """Return the (negative) pads and then the window that select `indices` of `length`, or None."""
    first, last = int(indices[0]), int(indices[-1])
    repeats = int((indices == first).sum())
    step = int(indices[1]) - first if repeats == 1 < len(indices) else 1
    if step < 1 or not np.array_equal(indices, np.arange(first, last + 1, step).repeat(repeats)):
        return None
    window = Window(repeats, repeats, transposed=True) if repeats > 1 else Window(1, step)
    return (-first, min(last + step - length, 0)), window


def _move_space_to_depth(planes: np.ndarray, block: int) -> np.ndarray:
    """Apply the `SpaceToDepth` operator to `planes`."""
    grid = planes.shape[1] // block, planes.shape[2] // block
    blocks = Layout("NHWC", grid).from_planes(planes)
    return Layout("NC", grid).to_planes(blocks.reshape(len(blocks), -1))
