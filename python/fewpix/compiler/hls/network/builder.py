"""A fixed-point graph under construction, in which each node rounds as an hls4ml type does."""

import math
import re
from dataclasses import replace
from typing import Any

import numpy as np

from fewpix.compiler.hls.network.precision import (
    MAX_BITS,
    NATIVE_ROUNDING,
    Precision,
    describe_format,
)
from fewpix.graph.fixed_point import EXACT_BITS, FixedPointFormat, count_frac_bits
from fewpix.graph.ir import Node
from fewpix.graph.ops import Add, Conv, DepthwiseConv, ParametricRelu
from fewpix.graph.ops.weighted import MAX_ACCUMULATOR_BOUND
from fewpix.graph.shapes import Shape

type _Weighted = Conv | DepthwiseConv | ParametricRelu

# A weight format that holds any weights exactly while their bound is computed.
_WIDE_BITS = 60
# Weights with more fraction bits, such as 1/9, are rounded in any case.
_MAX_FRAC_BITS = 30
# An input is not rounded to fewer bits than this in order to fit a sum.
_MIN_INPUT_BITS = 8


class NetworkBuilder:
    """The nodes so far, and the ways in which they differ from hls4ml's C++.

    Attributes:
        scope: The name of the hls4ml layer that is being converted.
        nodes: The nodes by name, in topological order.
        shapes: The output shapes of `nodes`.
        deviations: A description of each result that is not hls4ml's, with its layer's name.
    """

    def __init__(self) -> None:
        self.scope = ""
        self.nodes: dict[str, Node] = {}
        self.shapes: dict[str, Shape] = {}
        self.deviations: list[str] = []

    def add_node[T: Node](self, node_type: type[T], *inputs: Node, **fields: Any) -> T:
        """Append a node that is named after `scope`, and return it."""
        return self._append(node_type(name="", inputs=tuple(n.name for n in inputs), **fields))

    def report_deviation(self, description: str) -> None:
        """Record that the current layer's result differs from hls4ml's."""
        self.deviations.append(f"{self.scope}: {description}")

    def fit_result(
        self, precision: Precision, peak: float, frac_bits: int, signed: bool
    ) -> Precision:
        """Return the supported type nearest to `precision`, for results with these properties."""
        exact = precision.trim_bits(peak, frac_bits, signed)
        if (limited := exact.limit_width()) != exact:
            formats = describe_format(limited.format), describe_format(exact.format)
            self.report_deviation("its result is {}, not {}".format(*formats))
        return limited

    def convert_value(self, source: Node, precision: Precision, relu: bool = False) -> Node:
        """Return a node with the value of `source` in `precision`, which is `source` if it can."""
        old = source.fixed_format
        limits = np.array([old.low, old.high, 1]) * old.step
        if np.array_equal(precision.round_values(limits), limits) and not (relu and old.signed):
            return source
        peak, signed = old.max_magnitude * old.step, old.signed and not relu
        return self.add_cast(source, self.fit_result(precision, peak, old.frac_bits, signed))

    def add_cast(self, source: Node, precision: Precision) -> Node:
        """Append a node that has exactly the format of `precision`."""
        is_exact = precision.format.frac_bits >= source.fixed_format.frac_bits
        if is_exact or precision.rounding == NATIVE_ROUNDING:
            return self.add_node(Add, source, format=precision.format)
        ones = np.ones((2, self.shapes[source.name].channels))
        identity = ParametricRelu(name="", inputs=(source.name,), slopes=ones, bias=0 * ones[0])
        return self._add_rounded(self._fit_exact_weights(identity), precision)

    def add_weighted(self, node: _Weighted, precision: Precision, relu: bool) -> Node:
        """Append `node`, whose weights and bias are exact, with a result of `precision`."""
        node, source = self._fit_exact_weights(node), self._get_input_format(node)
        sums = node.get_accumulator_format(source)
        peak = node.get_accumulator_bound(source) * sums.step
        return self._add_rounded(node, self.fit_result(precision, peak, sums.frac_bits, not relu))

    def _append[T: Node](self, node: T) -> T:
        name = re.sub(r"\W", "_", self.scope, flags=re.ASCII)
        while name in self.nodes:
            name += "_"
        self.nodes[name] = node = replace(node, name=name)
        self.shapes[name] = node.infer_shape([self.shapes[source] for source in node.inputs])
        return node

    def _get_input_format(self, node: Node) -> FixedPointFormat:
        return self.nodes[node.inputs[0]].fixed_format

    def _fit_exact_weights[T: _Weighted](self, node: T) -> T:
        """Return `node` with the narrowest weight format in which its sums are exact."""
        bias_bits = count_frac_bits(node.bias) - self._get_input_format(node).frac_bits
        frac_bits = max(count_frac_bits(_get_weights(node)), bias_bits if node.bias.any() else 0)
        return _set_weight_format(node, min(frac_bits, _MAX_FRAC_BITS))

    def _add_rounded(self, node: _Weighted, precision: Precision) -> Node:
        """Append `node`. An offset in its bias gives it the rounding mode of `precision`."""
        source, exact = self._get_input_format(node), node
        is_rounded = node.get_accumulator_format(source).frac_bits > precision.format.frac_bits
        if is_rounded and precision.rounding != NATIVE_ROUNDING:
            finer = _set_weight_format(node, node.fixed_weight_format.frac_bits + 1)
            offset = precision.get_rounding_offset(finer.get_accumulator_format(source).step)
            if offset is None:
                self.report_deviation(f"it rounds as {NATIVE_ROUNDING}, not {precision.rounding}")
            else:
                exact = replace(finer, bias=node.bias + offset)
        node = exact if _fits_hardware(exact, source) else self._reduce_operands(node)
        source = self._get_input_format(node)
        return self._append(
            node.fit_output_format(precision.format, source).round_parameters(source)
        )

    def _reduce_operands(self, node: _Weighted) -> _Weighted:
        """Drop the fraction bits that cost least accuracy, for inputs near 1, until `node` fits."""
        source = original = self._get_input_format(node)
        weight_rms = math.sqrt(np.mean(_get_weights(node) ** 2))
        while not _fits_hardware(node, source):
            weights = node.fixed_weight_format
            is_input_finer = source.step * weight_rms < weights.step and weights.bits <= MAX_BITS
            if is_input_finer and source.bits > _MIN_INPUT_BITS:
                source = FixedPointFormat(source.bits - 1, source.frac_bits - 1, source.signed)
            else:
                node = _set_weight_format(node, weights.frac_bits - 1)
        operands = " by ".join(map(describe_format, (source, node.fixed_weight_format)))
        self.report_deviation(
            f"it multiplies {operands} and rounds to nearest, since a sum has {EXACT_BITS} bits"
        )
        if source == original:
            return node
        cast = self.add_node(Add, self.nodes[node.inputs[0]], format=source)
        return replace(node, inputs=(cast.name,))


def _get_weights(node: _Weighted) -> np.ndarray:
    return node.slopes if isinstance(node, ParametricRelu) else node.weight


def _set_weight_format[T: _Weighted](node: T, frac_bits: int) -> T:
    """Return `node` with the narrowest weight format that has `frac_bits` fraction bits."""
    integers = FixedPointFormat(_WIDE_BITS, frac_bits).quantise(np.abs(_get_weights(node)))
    bits = max(int(integers.max()).bit_length() + 1, 2)
    return replace(node, weight_format=FixedPointFormat(bits, frac_bits, narrow=True))


def _fits_hardware(node: _Weighted, source: FixedPointFormat) -> bool:
    """Return whether the weights and the sums fit, with a margin for the weights' rounding."""
    fits_sums = node.get_accumulator_bound(source) < MAX_ACCUMULATOR_BOUND
    return fits_sums and node.fixed_weight_format.bits <= MAX_BITS
