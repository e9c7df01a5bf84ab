"""The SpaceToDepth operator."""

from dataclasses import dataclass, replace

from fewpix.core.errors import FewpixError
from fewpix.graph.ir import Node
from fewpix.graph.onnx_reader import IMPORTERS, OnnxNode, OnnxReader
from fewpix.graph.quantiser import QUANTISATION_RULES, Quantiser
from fewpix.graph.shapes import Extent, Shape


@dataclass(frozen=True, eq=False, kw_only=True)
class SpaceToDepth(Node):
    """The inverse of `DepthToSpace`: `block` x `block` positions become the channels of one.

    The output channels are in (row, column, input channel) order.
    """

    permutes = True

    block: int

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        """Return the downsampled shape. `block` must divide both lengths at every frame size."""
        channels, rows, columns = input_shapes[0]
        block = self.block
        if block < 1 or any(term % block for term in (*rows, *columns)):
            raise FewpixError(
                f"{self.name}: block {block} does not divide the rows and the columns"
            )
        extents = (Extent(scale // block, offset // block) for scale, offset in (rows, columns))
        return Shape(channels * block**2, *extents)

    def get_receptive_field(self, axis: int, first: int, last: int) -> tuple[int, int]:
        """Return the range multiplied by `block`."""
        return first * self.block, (last + 1) * self.block - 1


@QUANTISATION_RULES.register(SpaceToDepth)
def _quantise_space_to_depth(quantiser: Quantiser, node: SpaceToDepth) -> Node:
    return replace(node, format=quantiser.nodes[node.inputs[0]].format)


def _import_space_to_depth(reader: OnnxReader, onnx_node: OnnxNode) -> str:
    producer, block = reader.get_producer(onnx_node), onnx_node.pop_attribute("blocksize", 1)
    node = SpaceToDepth(name=onnx_node.name, inputs=(producer.name,), block=block)
    return reader.add_node(replace(node, format=producer.format))


IMPORTERS["SpaceToDepth"] = _import_space_to_depth
