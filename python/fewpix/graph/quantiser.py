"""The state of a quantisation and its choice of formats, which the operators' rules share."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

import numpy as np

from fewpix.core.errors import FewpixError
from fewpix.graph.dispatch import OperatorTable
from fewpix.graph.fixed_point import PIXEL_FORMAT, FixedPointFormat
from fewpix.graph.ir import Graph, Node

# The range of a tensor that feeds no multiplier, as a multiple of its largest sampled magnitude.
_SUM_HEADROOM = 1.25


@dataclass(frozen=True)
class Bits:
    """The bit widths of a fixed-point decoder, by the role of each tensor. Each is from 2 to 16.

    Attributes:
        readings: The measurements at the decoder's input.
        first_weights: The weights of a convolution of the measurements.
        weights: The weights of every other convolution.
        activations: The unsigned input of a convolution, after a ReLU.
        linear: The signed input of a convolution.
        sums: A tensor that no convolution reads, such as a residual branch.
        first_image: Overrides `linear` for the initial reconstruction, that is, the output of a
            convolution of the measurements.
        transform_weights: The matrix of a block transform.
        coefficients: The transform coefficients of a masked decoder's last correction.

    Raises:
        FewpixError: If a bit width is out of range.

    Examples:
        >>> Bits(weights=6).weights
        6
    """

    readings: int = 12
    first_weights: int = 10
    weights: int = 8
    activations: int = 8
    linear: int = 10
    sums: int = 12
    first_image: int | None = None
    transform_weights: int = 10
    coefficients: int = 14

    def __post_init__(self) -> None:
        for name, bits in asdict(self).items():
            if bits is not None and not 2 <= bits <= 16:
                raise FewpixError(f"{name} of {bits} bits are not supported; use 2 to 16")


class TensorKey(NamedTuple):
    """A tensor that has a format: the output of node `name`, or its weights."""

    name: str
    is_weights: bool = False


@dataclass
class Quantiser:
    """A fixed-point graph under construction from a float graph and its calibration data.

    Attributes:
        graph: The float graph.
        bits: The bit widths.
        peak: The maximum magnitude of a measurement.
        sampled_values: Sampled output values of each node, including the extremes.
        sampled_windows: Sampled input windows of each convolution, as (count, taps).
        formats: Output formats by node name, which override the calibration.
        extra_bits: Additions to `bits` for single tensors.
        nodes: The quantised nodes by name, in topological order.
    """

    graph: Graph
    bits: Bits
    peak: float
    sampled_values: dict[str, np.ndarray]
    sampled_windows: dict[str, np.ndarray]
    formats: Mapping[str, FixedPointFormat] = field(default_factory=dict)
    extra_bits: Mapping[TensorKey, int] = field(default_factory=dict)
    nodes: dict[str, Node] = field(default_factory=dict)

    def select_format(self, node: Node) -> FixedPointFormat:
        """Return the output format for `node`.

        Without `extra_bits`, the bit width depends only on the topology, so a retrained decoder
        fits the same hardware.
        """
        if node.name in self.formats:
            return self.formats[node.name]
        if not (consumers := self.find_consumers(node)):
            return PIXEL_FORMAT
        signed, values = self._is_signed(node), self.sampled_values[node.name]
        extra_bits = self.extra_bits.get(TensorKey(node.name), 0)
        if not any(consumer.multiplies for consumer in consumers):
            peak = _SUM_HEADROOM * float(np.abs(values).max())
            return FixedPointFormat(self.bits.sums + extra_bits, 0, signed).fit_range(peak)
        bits = self.bits.linear if signed else self.bits.activations
        if signed and node.multiplies and node.inputs == (self.graph.input.name,):
            bits = self.bits.first_image or bits
        return FixedPointFormat(bits + extra_bits, 0, signed).fit_values(values)

    def select_weight_format(
        self, node: Node, weights: np.ndarray, importance: np.ndarray
    ) -> FixedPointFormat:
        """Return the format for the `weights` of `node`, whose errors count by `importance`."""
        is_first = not self.nodes[node.inputs[0]].inputs
        bits = self.bits.first_weights if is_first else self.bits.weights
        bits += self.extra_bits.get(TensorKey(node.name, True), 0)
        return FixedPointFormat(bits, 0, narrow=True).fit_values(weights, importance)

    def find_consumers(self, node: Node) -> list[Node]:
        """Return the consumers of `node`, looking through operators that only permute elements."""
        consumers = []
        for consumer in self.graph.get_consumers(node):
            consumers += self.find_consumers(consumer) if consumer.permutes else [consumer]
        return consumers

    def _is_signed(self, node: Node) -> bool:
        if node.requantises:
            return not node.relu
        return any(map(self._is_signed, self.graph.get_inputs(node)))


# Each rule returns the fixed-point form of a float node whose inputs are already quantised.
QUANTISATION_RULES = OperatorTable[Callable[[Quantiser, Any], Node]]("quantisation")
