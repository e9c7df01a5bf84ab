"""The MaxPool operator."""

from dataclasses import dataclass

from fewpix.core.errors import FewpixError
from fewpix.graph.custom_nodes import register_custom_node
from fewpix.graph.ir import Node
from fewpix.graph.ops.pad import keep_input_format
from fewpix.graph.quantiser import QUANTISATION_RULES
from fewpix.graph.shapes import Shape, Window


@register_custom_node("MaxPool")
@dataclass(frozen=True, eq=False, kw_only=True)
class MaxPool(Node):
    """The maximum of each channel over a window. Padding is ignored, as if it repeated the edge.

    Attributes:
        windows: The geometry along the rows and along the columns.
    """

    permutes = True

    windows: tuple[Window, Window]

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        """Validate the windows, and return the output shape."""
        channels, *extents = input_shapes[0]
        for window, extent in zip(self.windows, extents, strict=True):
            pads = window.before, window.after
            if window.transposed or not 0 <= min(pads) <= max(pads) < window.kernel:
                raise FewpixError(f"{self.name}: pads {pads} must be 0 to {window.kernel - 1}")
            window.check_step(self.name, extent)
        return Shape(channels, *map(Window.get_output_extent, self.windows, extents, strict=True))

    def get_receptive_field(self, axis: int, first: int, last: int) -> tuple[int, int]:
        """Return the range from the first tap of output `first` to the last tap of `last`."""
        return self.windows[axis].get_first_input(first), self.windows[axis].get_last_input(last)


QUANTISATION_RULES.register(MaxPool)(keep_input_format)
