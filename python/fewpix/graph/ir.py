"""The intermediate representation of a decoder, from which every target is generated.

A graph is either float throughout or fixed-point throughout. In a fixed-point graph each node
computes exactly, applies its ReLU, then rounds half to even and saturates to its `format`. No sum
can reach 2**24 for any input, so float32 arithmetic gives the same bits as the hardware.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

from fewpix.core.errors import FewpixError
from fewpix.graph.fixed_point import PIXEL_FORMAT, FixedPointFormat
from fewpix.graph.shapes import Shape

# The name of the input tensor in ONNX files. No node may have this name.
INPUT = "readings"


@dataclass(frozen=True, eq=False, kw_only=True)
class Node:
    """The base class of operators. A node produces one tensor, which has the node's name.

    Attributes:
        name: A name that is unique in the graph.
        inputs: The names of the input nodes.
        relu: Whether a ReLU is applied before rounding.
        format: The output format, or None in a float graph.
        requantises: Whether the operator applies `relu` and rounds to `format`. If not, its inputs
            must already have that format.
        multiplies: Whether the operator feeds its input to multipliers, which limits the input's
            bit width.
        permutes: Whether the operator only reorders, selects or pads the elements of one input.
    """

    requantises: ClassVar[bool] = False
    multiplies: ClassVar[bool] = False
    permutes: ClassVar[bool] = False

    name: str
    inputs: tuple[str, ...] = ()
    relu: bool = False
    format: FixedPointFormat | None = None

    @property
    def fixed_format(self) -> FixedPointFormat:
        """The output format. Raises FewpixError in a float graph."""
        if self.format is None:
            raise FewpixError(f"{self.name} has no fixed-point format; quantise the decoder first")
        return self.format

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        """Return the output shape. Raise FewpixError if the node is invalid for `input_shapes`."""
        raise NotImplementedError(f"{type(self).__name__} has no shape inference")

    def get_receptive_field(self, axis: int, first: int, last: int) -> tuple[int, int]:
        """Return the inclusive range of input indices that outputs `first` to `last` depend on.

        `axis` is 0 for rows and 1 for columns.
        """
        raise NotImplementedError(f"{type(self).__name__} has no receptive field")

    def count_macs(self, shapes: dict[str, Shape]) -> int:
        """Return the multiply-accumulate operations per tile, given the graph's `shapes`."""
        return 0

    def get_shifts(self, input_formats: list[FixedPointFormat]) -> tuple[list[int], int]:
        """Return each input's left shift before the operation, and the result's right shift."""
        return [0] * len(input_formats), 0

    def check_formats(self, input_formats: list[FixedPointFormat]) -> None:
        """Raise FewpixError if the hardware cannot compute this node from `input_formats`."""
        if not 2 <= (bits := self.fixed_format.bits) <= 16:
            raise FewpixError(f"{self.name} has {bits} bits; 2 to 16 are supported")
        if self.fixed_format.narrow == bool(self.inputs) and not self.permutes:
            raise FewpixError(f"{self.name}: the input, and only the input, has a narrow range")
        if not self.requantises and set(input_formats) - {self.format}:
            raise FewpixError(f"{self.name} must have the same format as its inputs")


@dataclass(frozen=True, eq=False)
class Graph:
    """A decoder, validated on construction. Iteration yields nodes; indexing is by node name.

    Attributes:
        nodes: The nodes in topological order, from the measurements to the image.
    """

    nodes: tuple[Node, ...]

    def __post_init__(self) -> None:
        shape = self.shapes[self.output.name]
        for node in self.nodes if self.quantised else ():
            node.check_formats([self[name].fixed_format for name in node.inputs])
        self.check_output(shape)

    def __iter__(self) -> Iterator[Node]:
        return iter(self.nodes)

    def __getitem__(self, name: str) -> Node:
        return self._nodes_by_name[name]

    @property
    def input(self) -> Node:
        """The node of the measurements."""
        return self.nodes[0]

    @property
    def output(self) -> Node:
        """The node of the image."""
        return self.nodes[-1]

    @property
    def input_channels(self) -> int:
        """The number of measurements per tile."""
        return self.shapes[self.input.name].channels

    @property
    def quantised(self) -> bool:
        """Whether the graph is fixed-point."""
        return self.input.format is not None

    @cached_property
    def shapes(self) -> dict[str, Shape]:
        """The output shape of each node, by name."""
        shapes: dict[str, Shape] = {}
        for node in self.nodes:
            shapes[node.name] = node.infer_shape([shapes[name] for name in node.inputs])
        return shapes

    @property
    def macs_per_pixel(self) -> float:
        """The multiply-accumulate operations per pixel of a large image."""
        macs_per_tile = sum(node.count_macs(self.shapes) for node in self.nodes)
        return macs_per_tile / self.shapes[self.output.name].positions_per_tile

    def check_output(self, shape: Shape) -> None:
        """Raise FewpixError unless the output, which has `shape`, is an image."""
        if shape.channels != 1:
            raise FewpixError(f"the decoder's output, {self.output.name}, must have one channel")
        if self.quantised and self.output.format != PIXEL_FORMAT:
            raise FewpixError("a fixed-point decoder must output 8 unsigned fraction bits")

    def get_inputs(self, node: Node) -> list[Node]:
        """Return the nodes that `node` reads."""
        return [self[name] for name in node.inputs]

    def get_consumers(self, node: Node) -> list[Node]:
        """Return the nodes that read `node`, each repeated once per input that does."""
        return [consumer for consumer in self for name in consumer.inputs if name == node.name]

    def get_shifts(self, node: Node) -> tuple[list[int], int]:
        """Return `node.get_shifts` for the formats of its inputs in this graph."""
        return node.get_shifts([self[name].fixed_format for name in node.inputs])

    @cached_property
    def _nodes_by_name(self) -> dict[str, Node]:
        return {node.name: node for node in self.nodes}
