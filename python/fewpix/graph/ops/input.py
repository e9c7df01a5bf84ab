"""The Input operator, which supplies the measurements."""

from dataclasses import dataclass, replace

from fewpix.graph.fixed_point import FixedPointFormat
from fewpix.graph.ir import Node
from fewpix.graph.quantiser import QUANTISATION_RULES, Quantiser, TensorKey
from fewpix.graph.shapes import Extent, Shape


@dataclass(frozen=True, eq=False, kw_only=True)
class Input(Node):
    """The measurements, with one position per tile and one channel per kernel."""

    requantises = True

    channels: int

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        """Return the shape of the tile grid."""
        return Shape(self.channels, Extent(), Extent())

    def get_receptive_field(self, axis: int, first: int, last: int) -> tuple[int, int]:
        """Return the range unchanged: each position is one tile."""
        return first, last


@QUANTISATION_RULES.register(Input)
def _quantise_input(quantiser: Quantiser, node: Input) -> Node:
    """Cover every possible measurement, in a narrow format that a mirrored border can negate."""
    if node.name in quantiser.formats:
        return replace(node, format=quantiser.formats[node.name])
    bits = quantiser.bits.readings + quantiser.extra_bits.get(TensorKey(node.name), 0)
    input_format = FixedPointFormat(bits, 0, narrow=True)
    return replace(node, format=input_format.fit_range(quantiser.peak))
