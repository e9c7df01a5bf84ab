"""The ParametricRelu operator, which is also a leaky ReLU and a scale and bias for each channel."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fewpix.graph.custom_nodes import register_custom_node
from fewpix.graph.fixed_point import FixedPointFormat
from fewpix.graph.ops.channelwise import ChannelwiseNode, quantise_channelwise
from fewpix.graph.quantiser import QUANTISATION_RULES
from fewpix.graph.shapes import Shape


@register_custom_node("ParametricRelu")
@dataclass(frozen=True, eq=False, kw_only=True)
class ParametricRelu(ChannelwiseNode):
    """`slope * x + bias`, where the slope depends on the channel and on the sign of `x`.

    Attributes:
        slopes: (2, channels): the slopes for negative inputs, then those for the other inputs.
    """

    # The input is not buffered, so it may be as wide as a sum.
    multiplies = False

    slopes: np.ndarray

    @property
    def channel_weights(self) -> np.ndarray:
        """The slopes, as (channels, 2)."""
        return self.slopes.T

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        """Validate the parameters, and return the input's shape."""
        self.check_parameters(input_shapes[0].channels)
        return input_shapes[0]

    def get_receptive_field(self, axis: int, first: int, last: int) -> tuple[int, int]:
        """Return the range unchanged: the operator is elementwise."""
        return first, last

    def count_macs(self, shapes: dict[str, Shape]) -> int:
        """Return one operation for each output."""
        return shapes[self.name].channels * shapes[self.name].positions_per_tile

    def get_accumulator_bound(self, source: FixedPointFormat) -> int:
        """Return the maximum integer magnitude of a product with its bias."""
        gain = np.abs(self.fixed_weight_format.quantise(self.slopes)).max(0)
        bias = np.abs(self.bias) / self.get_accumulator_format(source).step
        return int((gain * source.max_magnitude + bias).max())

    def round_parameters(self, source: FixedPointFormat) -> Self:
        """Return a copy with rounded slopes and bias, for an input of format `source`."""
        slopes = self.fixed_weight_format.round_values(self.slopes)
        bias = self.get_accumulator_format(source).round_values(self.bias)
        return replace(self, slopes=slopes.astype(np.float32), bias=bias.astype(np.float32))


QUANTISATION_RULES.register(ParametricRelu)(quantise_channelwise)
