"""The Pad operator, which also crops."""

from dataclasses import dataclass, replace

import numpy as np

from fewpix.core.errors import FewpixError
from fewpix.graph.custom_nodes import register_custom_node
from fewpix.graph.ir import Node
from fewpix.graph.quantiser import QUANTISATION_RULES, Quantiser
from fewpix.graph.shapes import Shape, Window

# The index of a mode is its code in the RTL and in the C++.
PAD_MODES = ("zero", "edge", "reflect")


@register_custom_node("Pad")
@dataclass(frozen=True, eq=False, kw_only=True)
class Pad(Node):
    """A border around each channel.

    Attributes:
        pads: ((top, bottom), (left, right)). In the "zero" mode, a negative pad crops.
        mode: "zero", "edge" to repeat the edge, or "reflect" to mirror about the edge without
            repeating it. A reflection that passes the opposite edge repeats that edge.
    """

    permutes = True

    pads: tuple[tuple[int, int], tuple[int, int]]
    mode: str = "zero"

    @property
    def windows(self) -> tuple[Window, Window]:
        """The geometry along the rows and along the columns, as that of a 1x1 convolution."""
        rows, columns = (Window(1, 1, int(before), int(after)) for before, after in self.pads)
        return rows, columns

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        """Validate the mode, and return the padded shape."""
        if self.mode not in PAD_MODES:
            raise FewpixError(f"{self.name}: mode {self.mode!r} is not one of {PAD_MODES}")
        if self.mode != "zero" and np.min(self.pads) < 0:
            raise FewpixError(f"{self.name}: mode {self.mode!r} does not allow a negative pad")
        channels, *extents = input_shapes[0]
        return Shape(channels, *map(Window.get_output_extent, self.windows, extents, strict=True))

    def get_receptive_field(self, axis: int, first: int, last: int) -> tuple[int, int]:
        """Return the shifted range. A reflection reads up to twice its pad from that range."""
        before, after = self.pads[axis]
        if self.mode == "reflect":
            first, last = first - 2 * after, last + 2 * before
        return first - before, last - before

    def get_source_indices(self, axis: int, length: int) -> np.ndarray:
        """Return the input index that each output copies along `axis`; not for zero padding."""
        before, after = self.pads[axis]
        indices, last = np.arange(-before, length + after), length - 1
        if self.mode == "reflect":
            indices = np.where(indices > last, 2 * last - indices, np.abs(indices))
        return indices.clip(0, last)


@QUANTISATION_RULES.register(Pad)
def keep_input_format(quantiser: Quantiser, node: Node) -> Node:
    """Return `node` with its input's format. This is the rule of an operator that only copies."""
    return replace(node, format=quantiser.nodes[node.inputs[0]].format)
