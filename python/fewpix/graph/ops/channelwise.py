"""The base class of the operators that compute each output channel from one input channel."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fewpix.core.errors import FewpixError
from fewpix.graph.fixed_point import FixedPointFormat
from fewpix.graph.ir import Node
from fewpix.graph.ops.weighted import WeightedNode
from fewpix.graph.quantiser import Quantiser

# Each product has a DSP to itself, so a wide weight is free. It also resolves the small channels.
_WEIGHT_BITS = 14


@dataclass(frozen=True, eq=False, kw_only=True)
class ChannelwiseNode(WeightedNode):
    """An operator with separate weights and a bias for each channel.

    Attributes:
        bias: (channels,).
    """

    bias: np.ndarray

    @property
    def channel_weights(self) -> np.ndarray:
        """The weights, as (channels, weights of a channel)."""
        raise NotImplementedError(f"{type(self).__name__} has no weights")

    def round_parameters(self, source: FixedPointFormat) -> Self:
        """Return a copy with rounded weights and bias, for an input of format `source`."""
        raise NotImplementedError(f"{type(self).__name__} has no rounding")

    def check_parameters(self, channels: int) -> None:
        """Raise FewpixError unless the parameters are finite and for `channels` channels."""
        if not len(self.channel_weights) == len(self.bias) == channels:
            raise FewpixError(f"{self.name} takes {len(self.bias)} channels, not {channels}")
        if not np.isfinite(self.channel_weights.sum() + self.bias.sum()):
            raise FewpixError(f"{self.name} has weights that are not finite numbers")

    def fit_formats(self, source: FixedPointFormat, output_format: FixedPointFormat) -> Self:
        """Return the fixed-point form, whose format is the nearest possible to `output_format`."""
        peak = float(np.abs(self.channel_weights).max())
        weight_format = FixedPointFormat(_WEIGHT_BITS, 0, narrow=True).fit_range(peak)
        node = self.fit_weight_format(weight_format, source)
        return node.fit_output_format(output_format, source).round_parameters(source)


def quantise_channelwise(quantiser: Quantiser, node: ChannelwiseNode) -> Node:
    """Return the fixed-point form of `node`. This is the quantisation rule of every subclass."""
    source = quantiser.nodes[node.inputs[0]].fixed_format
    return node.fit_formats(source, quantiser.select_format(node))
