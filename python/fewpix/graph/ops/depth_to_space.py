"""The DepthToSpace operator."""

from dataclasses import dataclass, replace

from fewpix.core.errors import FewpixError
from fewpix.graph.ir import Node
from fewpix.graph.onnx_reader import IMPORTERS, OnnxNode, OnnxReader
from fewpix.graph.quantiser import QUANTISATION_RULES, Quantiser
from fewpix.graph.shapes import Extent, Shape


@dataclass(frozen=True, eq=False, kw_only=True)
class DepthToSpace(Node):
    """Upsampling that rearranges the channels of each position into `block` x `block` positions.

    The input channels are in (row, column, output channel) order, which is ONNX's DCR mode.
    """

    permutes = True

    block: int

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        """Return the upsampled shape. `block**2` must divide the channel count."""
        channels, *extents = input_shapes[0]
        if channels % self.block**2:
            raise FewpixError(f"{self.name}: {self.block}**2 does not divide {channels} channels")
        upsampled = (Extent(scale * self.block, offset * self.block) for scale, offset in extents)
        return Shape(channels // self.block**2, *upsampled)

    def get_receptive_field(self, axis: int, first: int, last: int) -> tuple[int, int]:
        """Return the range divided by `block`."""
        return first // self.block, last // self.block


@QUANTISATION_RULES.register(DepthToSpace)
def _quantise_depth_to_space(quantiser: Quantiser, node: DepthToSpace) -> Node:
    return replace(node, format=quantiser.nodes[node.inputs[0]].format)


def _import_depth_to_space(reader: OnnxReader, onnx_node: OnnxNode) -> str:
    onnx_node.require_attribute("mode", "DCR")
    producer, block = reader.get_producer(onnx_node), onnx_node.pop_attribute("blocksize", 1)
    node = DepthToSpace(name=onnx_node.name, inputs=(producer.name,), block=block)
    return reader.add_node(replace(node, format=producer.format))


IMPORTERS["DepthToSpace"] = _import_depth_to_space
