"""The state of a decoder's import, in which a tensor may have any layout."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from fewpix.core.errors import FewpixError
from fewpix.graph.importers.layout import Layout
from fewpix.graph.importers.views import FrameReader, View, ViewResolver
from fewpix.graph.onnx_reader import Constant, OnnxNode
from fewpix.graph.subgraph import Operand
from fewpix.sensing.operator import Size

# The axes that a tensor may have, in order of preference.
_KNOWN_AXES = ("NCHW", "NHWC", "NC", "CHW")


@dataclass(frozen=True, kw_only=True)
class QuantisedConstant(Constant):
    """The output of a Quant node: `array / scale` are integers of `bits` bits."""

    scale: np.ndarray
    bits: int


class DecoderReader(FrameReader):
    """A graph under construction from a decoder whose shapes are fixed to one frame size.

    The value of a tensor is a node's name if it is that node's output as (1, C, H, W), and a `View`
    in any other arrangement.

    Attributes:
        is_blockwise: Whether the decoder's input is a batch of single tiles.
        opset: The version of the standard ONNX operators.
        producers: The ONNX node that produces each tensor that is a `View`.
        blockwise_nodes: The filters that read zeros beyond each tile, not only beyond the frame.
        functions: For the output of an elementwise operator, by node name, the node of which it is
            a pointwise function, and that function.
    """

    def __init__(self, tiles: Size, is_blockwise: bool, opset: int) -> None:
        super().__init__(tiles)
        self.is_blockwise, self.opset = is_blockwise, opset
        self.producers: dict[str, OnnxNode] = {}
        self.blockwise_nodes: set[str] = set()
        self.functions: dict[str, tuple[str, Operand]] = {}

    def get_view(self, onnx_node: OnnxNode, index: int) -> View:
        """Return input `index`. Raise FewpixError unless it depends on the measurements."""
        if isinstance(value := self.values.get(onnx_node.inputs[index]), str):
            return View(value, self.list_indices(value)[None])
        if isinstance(value, Constant):
            raise onnx_node.build_error(f"a constant as input {index + 1}")
        return self.get_input(onnx_node, index, View)

    def get_array(self, onnx_node: OnnxNode, index: int) -> np.ndarray | None:
        """Return the constant input `index`, or None if it is omitted."""
        if not any(onnx_node.inputs[index : index + 1]):
            return None
        return self.get_constant(onnx_node, index).array

    def get_constant(self, onnx_node: OnnxNode, index: int) -> Constant:
        """Return input `index`. Raise FewpixError if it depends on the measurements."""
        if not isinstance(value := self.values.get(onnx_node.inputs[index]), Constant):
            raise onnx_node.build_error(f"a variable as input {index + 1}")
        return value

    def create_value(self, source: str, indices: np.ndarray) -> str | View:
        """Return the value of the tensor that has the elements `indices` of node `source`."""
        is_canonical = np.array_equal(indices, self.list_indices(source)[None])
        return source if is_canonical and not self.is_blockwise else View(source, indices)

    def arrange_output(self, onnx_node: OnnxNode, source: str, layout: Layout) -> str | View:
        """Return the value of the tensor that has node `source` in `layout`."""
        if layout == Layout():
            return source
        if layout.tiles and any(extent.offset for extent in self.shapes[source][1:]):
            raise onnx_node.build_error("padding or cropping that changes the size of a block")
        return View(source, layout.from_planes(self.list_indices(source)))

    def list_layouts(self, shape: Sequence[int]) -> Iterator[Layout]:
        """Yield each layout that a tensor of `shape` may have."""
        tile_count = math.prod(self.tiles)
        for axes in (axes for axes in _KNOWN_AXES if len(axes) == len(shape)):
            batch = shape[0] if "N" in axes else 1
            if batch == tile_count and (batch > 1 or self.is_blockwise):
                yield Layout(axes, self.tiles)
            elif batch == 1:
                yield Layout(axes)

    def resolve_views(
        self,
        onnx_node: OnnxNode,
        views: Iterable[View],
        is_allowed: Callable[[Layout], bool] = lambda layout: True,
    ) -> tuple[list[str], Layout] | None:
        """Return nodes that hold `views` in one layout that `is_allowed`, and that layout."""
        resolver, views = ViewResolver(self, onnx_node.name + ".input"), list(views)
        for layout in filter(is_allowed, self.list_layouts(views[0].indices.shape)):
            names = [resolver.resolve_planes(x.source, layout.to_planes(x.indices)) for x in views]
            if all(names):
                return list(filter(None, names)), layout
        return None

    def read_feature_map(
        self, onnx_node: OnnxNode, is_allowed: Callable[[Layout], bool] | None = None
    ) -> tuple[str, Layout]:
        """Return the node that holds the first input, and its layout, which by default is NCHW."""
        view = self.get_view(onnx_node, 0)
        if view.indices.ndim != len(Layout().axes):
            raise onnx_node.build_error(f"an input of rank {view.indices.ndim}")
        if match := self.resolve_views(onnx_node, [view], is_allowed or _is_channels_first):
            return match[0][0], match[1]
        raise self.build_arrangement_error(onnx_node)

    def build_arrangement_error(self, onnx_node: OnnxNode) -> FewpixError:
        """Return the error for inputs that no nodes can produce. It names their producers."""
        producers = (self.producers[name] for name in onnx_node.inputs if name in self.producers)
        names = " and ".join(f"{node.op_type} node {node.label!r}" for node in producers)
        return onnx_node.build_error(
            f"the arrangement of the input from {names or 'the measurements'}"
        )


def _is_channels_first(layout: Layout) -> bool:
    return layout.axes == Layout().axes


# Takes an ONNX node. Returns the value of its output, or a list with the value of each output.
type Importer = Callable[[DecoderReader, OnnxNode], object]
