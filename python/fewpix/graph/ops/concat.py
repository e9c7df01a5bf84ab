"""The Concat operator."""

from dataclasses import replace

from fewpix.core.errors import FewpixError
from fewpix.graph.ir import Node
from fewpix.graph.onnx_reader import IMPORTERS, OnnxNode, OnnxReader
from fewpix.graph.ops.add import insert_cast
from fewpix.graph.quantiser import QUANTISATION_RULES, Quantiser
from fewpix.graph.shapes import Shape


class Concat(Node):
    """The concatenation of two tensors along the channel axis."""

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        """Return the shape with both inputs' channels. Their rows and columns must be equal."""
        first, second = input_shapes
        if first[1:] != second[1:]:
            raise FewpixError(f"{self.name}: input sizes differ; broadcasting is not supported")
        return first._replace(channels=first.channels + second.channels)

    def get_receptive_field(self, axis: int, first: int, last: int) -> tuple[int, int]:
        """Return the range unchanged: the operator is pointwise."""
        return first, last


@QUANTISATION_RULES.register(Concat)
def _quantise_concat(quantiser: Quantiser, node: Concat) -> Node:
    """Cast both inputs to the output format."""
    output_format = quantiser.select_format(node)
    inputs = tuple(insert_cast(quantiser, name, output_format) for name in node.inputs)
    return replace(node, inputs=inputs, format=output_format)


def _import_concat(reader: OnnxReader, onnx_node: OnnxNode) -> str:
    """Append a chain of two-input nodes. The mirrored-border pass has consumed `axis`."""
    producer = reader.get_producer(onnx_node)
    name = producer.name
    for index in range(1, len(onnx_node.inputs)):
        inputs = (name, reader.get_input(onnx_node, index, str))
        name = reader.add_node(Concat(name=onnx_node.name, inputs=inputs, format=producer.format))
    return name


IMPORTERS["Concat"] = _import_concat
