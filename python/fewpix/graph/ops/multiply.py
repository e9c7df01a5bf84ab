"""The Multiply operator."""

import math
from dataclasses import replace

from fewpix.core.errors import FewpixError
from fewpix.graph.fixed_point import EXACT_BITS, FixedPointFormat, check_exact_sum
from fewpix.graph.ir import Node
from fewpix.graph.onnx_reader import IMPORTERS, OnnxNode, OnnxReader
from fewpix.graph.ops.add import insert_cast
from fewpix.graph.quantiser import QUANTISATION_RULES, Quantiser
from fewpix.graph.shapes import Shape


class Multiply(Node):
    """The elementwise product of two tensors."""

    requantises = multiplies = True

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        """Return the shape of the two inputs, which must be equal."""
        first, second = input_shapes
        if first != second:
            raise FewpixError(f"{self.name}: input shapes differ; broadcasting is not supported")
        return first

    def get_receptive_field(self, axis: int, first: int, last: int) -> tuple[int, int]:
        """Return the range unchanged: the operator is elementwise."""
        return first, last

    def count_macs(self, shapes: dict[str, Shape]) -> int:
        """Return one operation for each output."""
        return shapes[self.name].channels * shapes[self.name].positions_per_tile

    def get_shifts(self, input_formats: list[FixedPointFormat]) -> tuple[list[int], int]:
        """Return no input shifts, and the right shift from the exact product to the output."""
        frac_bits = sum(operand.frac_bits for operand in input_formats)
        return [0, 0], frac_bits - self.fixed_format.frac_bits

    def check_formats(self, input_formats: list[FixedPointFormat]) -> None:
        """Also check that the product is exact."""
        super().check_formats(input_formats)
        bound = math.prod(operand.max_magnitude for operand in input_formats)
        check_exact_sum(self.name, bound, *self.get_shifts(input_formats))


@QUANTISATION_RULES.register(Multiply)
def _quantise_multiply(quantiser: Quantiser, node: Multiply) -> Node:
    """Round the wider input until the product is exact, and select the output format."""
    sources = [quantiser.nodes[name].fixed_format for name in node.inputs]
    formats = sources.copy()
    while formats[0].bits + formats[1].bits > EXACT_BITS:
        wider = formats[index := int(formats[1].bits > formats[0].bits)]
        formats[index] = FixedPointFormat(wider.bits - 1, wider.frac_bits - 1, wider.signed)
    inputs = tuple(
        name if operand == source else insert_cast(quantiser, name, operand)
        for name, operand, source in zip(node.inputs, formats, sources, strict=True)
    )
    frac_bits = sum(operand.frac_bits for operand in formats)
    return replace(node, inputs=inputs, format=quantiser.select_format(node).limit_shift(frac_bits))


def _import_multiply(reader: OnnxReader, onnx_node: OnnxNode) -> str:
    inputs = (reader.get_input(onnx_node, 0, str), reader.get_input(onnx_node, 1, str))
    return reader.add_node(Multiply(name=onnx_node.name, inputs=inputs))


IMPORTERS["Mul"] = _import_multiply
