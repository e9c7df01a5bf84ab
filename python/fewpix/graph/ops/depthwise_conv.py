"""The DepthwiseConv operator, which is also average pooling and resizing."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fewpix.graph.custom_nodes import register_custom_node
from fewpix.graph.fixed_point import FixedPointFormat
from fewpix.graph.ops.channelwise import ChannelwiseNode, quantise_channelwise
from fewpix.graph.ops.conv import Conv
from fewpix.graph.quantiser import QUANTISATION_RULES
from fewpix.graph.shapes import Shape, Window


@register_custom_node("DepthwiseConv")
@dataclass(frozen=True, eq=False, kw_only=True)
class DepthwiseConv(ChannelwiseNode):
    """A zero-padded convolution, direct or transposed, of each channel with a separate filter.

    Attributes:
        weight: (channels, 1, height, width).
        windows: The geometry along the rows and along the columns.
    """

    weight: np.ndarray
    windows: tuple[Window, Window]

    @property
    def channel_weights(self) -> np.ndarray:
        """The filters, as (channels, height * width)."""
        return self.weight.reshape(len(self.weight), -1)

    @property
    def filter_bank(self) -> Conv:
        """The `Conv` that applies all filters to one channel, with the same geometry and sums."""
        return Conv(
            name=self.name,
            inputs=self.inputs,
            weight=self.weight,
            bias=self.bias,
            windows=self.windows,
            weight_format=self.weight_format,
        )

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        """Validate the weights and the windows, and return the output shape."""
        self.check_parameters(input_shapes[0].channels)
        return self.filter_bank.infer_shape([input_shapes[0]._replace(channels=1)])

    def get_receptive_field(self, axis: int, first: int, last: int) -> tuple[int, int]:
        """Return the range from the first tap of output `first` to the last tap of `last`."""
        return self.filter_bank.get_receptive_field(axis, first, last)

    def count_macs(self, shapes: dict[str, Shape]) -> int:
        """Return one operation for each weight at each window position."""
        return self.filter_bank.count_macs(shapes)

    def get_accumulator_bound(self, source: FixedPointFormat) -> int:
        """Return the maximum integer magnitude of any partial sum, in any order of addition."""
        return self.filter_bank.get_accumulator_bound(source)

    def round_parameters(self, source: FixedPointFormat) -> Self:
        """Return a copy with rounded weights and bias, in which each filter keeps its sum."""
        rounded = self.filter_bank.round_parameters(source)
        return replace(self, weight=rounded.weight, bias=rounded.bias)


QUANTISATION_RULES.register(DepthwiseConv)(quantise_channelwise)
