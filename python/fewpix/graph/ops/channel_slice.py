"""The ChannelSlice operator."""

from dataclasses import dataclass, replace

from fewpix.core.errors import FewpixError
from fewpix.graph.fixed_point import FixedPointFormat, check_exact_sum
from fewpix.graph.ir import Node
from fewpix.graph.onnx_reader import IMPORTERS, OnnxNode, OnnxReader
from fewpix.graph.quantiser import QUANTISATION_RULES, Quantiser
from fewpix.graph.shapes import Shape


@dataclass(frozen=True, eq=False, kw_only=True)
class ChannelSlice(Node):
    """The channels from `start` to `stop - 1`, which `format` may round and saturate."""

    requantises = True

    start: int
    stop: int

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        """Return the shape with the selected channels, of which there must be at least one."""
        channels = input_shapes[0].channels
        if not 0 <= self.start < self.stop <= channels:
            raise FewpixError(
                f"{self.name}: {self.start}:{self.stop} is not a range of {channels} channels"
            )
        return input_shapes[0]._replace(channels=self.stop - self.start)

    def get_receptive_field(self, axis: int, first: int, last: int) -> tuple[int, int]:
        """Return the range unchanged: the operator is pointwise."""
        return first, last

    def get_shifts(self, input_formats: list[FixedPointFormat]) -> tuple[list[int], int]:
        """Return no input shift, and the right shift from the input to the output."""
        return [0], input_formats[0].frac_bits - self.fixed_format.frac_bits

    def check_formats(self, input_formats: list[FixedPointFormat]) -> None:
        """Also check that the output has no more fraction bits than the input."""
        super().check_formats(input_formats)
        check_exact_sum(self.name, input_formats[0].max_magnitude, *self.get_shifts(input_formats))


@QUANTISATION_RULES.register(ChannelSlice)
def _quantise_channel_slice(quantiser: Quantiser, node: ChannelSlice) -> Node:
    source = quantiser.nodes[node.inputs[0]].fixed_format
    return replace(node, format=quantiser.select_format(node).limit_shift(source.frac_bits))


def _import_channel_slice(reader: OnnxReader, onnx_node: OnnxNode) -> str:
    producer, bounds = reader.get_producer(onnx_node), reader.get_scalars(onnx_node)
    if bounds[2:] != [1]:
        raise onnx_node.build_error(
            "a slice other than a channel range or a mirrored border's edge"
        )
    start, stop, _ = bounds
    node = ChannelSlice(name=onnx_node.name, inputs=(producer.name,), start=start, stop=stop)
    return reader.add_node(node)


IMPORTERS["Slice"] = _import_channel_slice
