"""The base class of the operators that multiply their input by loadable weights."""

from dataclasses import dataclass, replace
from typing import Self

from fewpix.core.errors import FewpixError
from fewpix.graph.fixed_point import EXACT_BITS, FixedPointFormat, check_exact_sum
from fewpix.graph.ir import Node

# The quantiser's limit on the accumulator bound, with headroom for weights that grow in training.
MAX_ACCUMULATOR_BOUND = 0.9 * 2**EXACT_BITS


@dataclass(frozen=True, eq=False, kw_only=True)
class WeightedNode(Node):
    """An operator whose outputs are dot products of weights with the elements of one input.

    Attributes:
        weight_format: The format of the weights, or None in a float graph.
    """

    requantises = multiplies = True

    weight_format: FixedPointFormat | None = None

    @property
    def fixed_weight_format(self) -> FixedPointFormat:
        """The weight format. Raises FewpixError in a float graph."""
        if self.weight_format is None:
            raise FewpixError(f"the weights of {self.name} have no fixed-point format")
        return self.weight_format

    def get_accumulator_format(self, source: FixedPointFormat) -> FixedPointFormat:
        """Return the format of the exact sum and of any bias, for an input of format `source`."""
        frac_bits = source.frac_bits + self.fixed_weight_format.frac_bits
        return FixedPointFormat(EXACT_BITS + 1, frac_bits)

    def get_accumulator_bound(self, source: FixedPointFormat) -> int:
        """Return the maximum integer magnitude of any partial sum, in any order of addition."""
        raise NotImplementedError(f"{type(self).__name__} has no accumulator bound")

    def get_shifts(self, input_formats: list[FixedPointFormat]) -> tuple[list[int], int]:
        """Return no input shift, and the right shift from the accumulator to the output."""
        accumulator_format = self.get_accumulator_format(input_formats[0])
        return [0], accumulator_format.frac_bits - self.fixed_format.frac_bits

    def check_formats(self, input_formats: list[FixedPointFormat]) -> None:
        """Also check the weight format and the accumulator bound."""
        super().check_formats(input_formats)
        if not (self.fixed_weight_format.narrow and 2 <= self.fixed_weight_format.bits <= 16):
            raise FewpixError(f"{self.name} needs narrow signed weights of 2 to 16 bits")
        bound = self.get_accumulator_bound(input_formats[0])
        check_exact_sum(self.name, bound, *self.get_shifts(input_formats))

    def fit_weight_format(self, weight_format: FixedPointFormat, source: FixedPointFormat) -> Self:
        """Return a copy with `weight_format`, less any fraction bits that overflow the sum."""
        node = replace(self, weight_format=weight_format)
        while node.get_accumulator_bound(source) >= MAX_ACCUMULATOR_BOUND:
            weight_format = replace(weight_format, frac_bits=weight_format.frac_bits - 1)
            node = replace(node, weight_format=weight_format)
        return node

    def fit_output_format(self, output_format: FixedPointFormat, source: FixedPointFormat) -> Self:
        """Return a copy with the format nearest to `output_format` that a right shift gives."""
        frac_bits = self.get_accumulator_format(source).frac_bits
        return replace(self, format=output_format.limit_shift(frac_bits))
