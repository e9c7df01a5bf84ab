"""The Add operator, which with one input is also the format cast and the standalone ReLU."""

from dataclasses import replace

from fewpix.core.errors import FewpixError
from fewpix.graph.fixed_point import EXACT_BITS, MAX_LEFT_SHIFT, FixedPointFormat, check_exact_sum
from fewpix.graph.ir import Node
from fewpix.graph.onnx_reader import IMPORTERS, OnnxNode, OnnxReader
from fewpix.graph.quantiser import QUANTISATION_RULES, Quantiser
from fewpix.graph.shapes import Shape


class Add(Node):
    """The elementwise sum of two tensors. With one input, it only applies `relu` and `format`."""

    requantises = True

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        """Return the shape of the inputs, which must be equal."""
        if input_shapes[0] != input_shapes[-1]:
            raise FewpixError(f"{self.name}: input shapes differ; broadcasting is not supported")
        return input_shapes[0]

    def get_receptive_field(self, axis: int, first: int, last: int) -> tuple[int, int]:
        """Return the range unchanged: the operator is elementwise."""
        return first, last

    def get_shifts(self, input_formats: list[FixedPointFormat]) -> tuple[list[int], int]:
        """Return the shifts that align the sum to the most fraction bits of any of its formats."""
        formats = [*input_formats, self.fixed_format]
        frac_bits = max(operand.frac_bits for operand in formats)
        *left_shifts, right_shift = (frac_bits - operand.frac_bits for operand in formats)
        return left_shifts, right_shift

    def check_formats(self, input_formats: list[FixedPointFormat]) -> None:
        """Also check that the sum of the aligned inputs is exact."""
        super().check_formats(input_formats)
        left_shifts, right_shift = self.get_shifts(input_formats)
        terms = zip(input_formats, left_shifts, strict=True)
        bound = sum(operand.max_magnitude << shift for operand, shift in terms)
        check_exact_sum(self.name, bound, left_shifts, right_shift)


def insert_cast(quantiser: Quantiser, source: str, output_format: FixedPointFormat) -> str:
    """Append a node that converts node `source` to `output_format`, and return its name."""
    name = f"{source}.cast{len(quantiser.nodes)}"
    quantiser.nodes[name] = Add(name=name, inputs=(source,), format=output_format)
    return name


@QUANTISATION_RULES.register(Add)
def _quantise_add(quantiser: Quantiser, node: Add) -> Node:
    """Limit the fraction bits of the inputs and the output, so that the aligned sum is exact."""
    formats = [quantiser.nodes[name].fixed_format for name in node.inputs]
    max_frac_bits = min(
        operand.frac_bits + min(EXACT_BITS - 2 - operand.bits, MAX_LEFT_SHIFT)
        for operand in formats
    )
    inputs = list(node.inputs)
    for index, operand in enumerate(formats):
        if operand.frac_bits > max_frac_bits:
            cast_format = FixedPointFormat(operand.bits, max_frac_bits, operand.signed)
            inputs[index] = insert_cast(quantiser, inputs[index], cast_format)
    output_format = quantiser.select_format(node)
    frac_bits = min(output_format.frac_bits, max_frac_bits)
    return replace(node, inputs=tuple(inputs), format=replace(output_format, frac_bits=frac_bits))


def _import_add(reader: OnnxReader, onnx_node: OnnxNode) -> str:
    inputs = (reader.get_input(onnx_node, 0, str), reader.get_input(onnx_node, 1, str))
    return reader.add_node(Add(name=onnx_node.name, inputs=inputs))


IMPORTERS["Add"] = _import_add
