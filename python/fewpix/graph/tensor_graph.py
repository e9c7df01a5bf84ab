"""The graph of a network that is not a decoder. Only the RTL backend compiles it."""

from dataclasses import dataclass

from fewpix.graph.ir import Graph
from fewpix.graph.ops import Input
from fewpix.graph.shapes import Extent, Shape


@dataclass(frozen=True, eq=False, kw_only=True)
class TensorInput(Input):
    """An input of a fixed size, which is a frame of one tile.

    Attributes:
        size: The (rows, columns).
        alignment: The network's total stride, which must divide the positions per tile.
    """

    size: tuple[int, int]
    alignment: int = 1

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        """Return the shape whose lengths for one tile are `size`."""
        padding = ((length, -length % self.alignment) for length in self.size)
        return Shape(self.channels, *(Extent(length + n, -n) for length, n in padding))


class TensorGraph(Graph):
    """A graph from a `TensorInput` to an output with any channels and format."""

    def check_output(self, shape: Shape) -> None:
        """Accept any output."""
