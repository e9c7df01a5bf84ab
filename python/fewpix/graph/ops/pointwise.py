"""The Pointwise operator: any function of one value, which is a lookup table in fixed point."""

from dataclasses import dataclass, replace

import numpy as np

from fewpix.core.errors import FewpixError
from fewpix.graph.custom_nodes import register_custom_node
from fewpix.graph.fixed_point import FixedPointFormat
from fewpix.graph.functions import evaluate_function
from fewpix.graph.ir import Node
from fewpix.graph.ops.add import insert_cast
from fewpix.graph.quantiser import QUANTISATION_RULES, Quantiser
from fewpix.graph.shapes import Shape
from fewpix.graph.subgraph import Operand

# The maximum bit width of a table's input.
MAX_INDEX_BITS = 12


@register_custom_node("Pointwise")
@dataclass(frozen=True, eq=False, kw_only=True)
class Pointwise(Node):
    """A function that is applied to each element, and may differ between channels.

    Attributes:
        function: In a float graph, the expression from `functions.build_function`.
        table: In a fixed-point graph, the outputs as (channels or 1, 2**bits), for the inputs of
            `list_inputs`.
    """

    requantises = multiplies = True

    function: Operand | None = None
    table: np.ndarray | None = None

    @property
    def fixed_table(self) -> np.ndarray:
        """The table. Raises FewpixError in a float graph."""
        if self.table is None:
            raise FewpixError(f"{self.name} has no lookup table; quantise the decoder first")
        return self.table

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        """Return the input's shape. There must be one function, or one for each channel."""
        if (self.function is None) == (self.table is None):
            raise FewpixError(f"{self.name} needs either a function or a table")
        outputs = self._evaluate(np.zeros(1)) if self.table is None else self.table
        if outputs.ndim != 2 or len(outputs) not in (1, input_shapes[0].channels):
            raise FewpixError(f"{self.name} needs one function, or one for each channel")
        return input_shapes[0]

    def get_receptive_field(self, axis: int, first: int, last: int) -> tuple[int, int]:
        """Return the range unchanged: the operator is elementwise."""
        return first, last

    def check_formats(self, input_formats: list[FixedPointFormat]) -> None:
        """Also check that the table has a representable output for every input."""
        super().check_formats(input_formats)
        table, bits = self.fixed_table, input_formats[0].bits
        if bits > MAX_INDEX_BITS:
            raise FewpixError(
                f"{self.name} is a lookup table, whose input may have at most {MAX_INDEX_BITS} "
                f"bits, not {bits}"
            )
        is_rounded = np.array_equal(self.fixed_format.round_values(table), table)
        if table.shape[1] != 1 << bits or not is_rounded or self.relu:
            raise FewpixError(f"the table of {self.name} does not match its formats")

    def get_index_offsets(self, source: FixedPointFormat) -> np.ndarray:
        """Return, for each row of the table, the flat index of the output for an input of zero."""
        row_count, length = self.fixed_table.shape
        return np.arange(row_count) * length + length // 2 * source.signed

    def tabulate(self, source: FixedPointFormat) -> Pointwise:
        """Return a copy whose table has the function, `relu` and `format`, for input `source`."""
        outputs = self._evaluate(list_inputs(source))
        table = self.fixed_format.round_values(outputs).astype(np.float32)
        return replace(self, function=None, table=table, relu=False)

    def _evaluate(self, inputs: np.ndarray) -> np.ndarray:
        """Return (channels or 1, inputs) outputs. Outside the function's domain they are zero."""
        assert self.function is not None
        outputs = evaluate_function(self.function, inputs[None, None])
        limit = np.finfo(np.float32).max
        outputs = np.nan_to_num(outputs).clip(0 if self.relu else -limit, limit)
        return outputs[:, 0] if outputs.shape[1:] == (1, len(inputs)) else outputs


def list_inputs(source: FixedPointFormat) -> np.ndarray:
    """Return the value of every bit pattern of format `source`, in increasing order."""
    return (np.arange(1 << source.bits) + replace(source, narrow=False).low) * source.step


@QUANTISATION_RULES.register(Pointwise)
def _quantise_pointwise(quantiser: Quantiser, node: Pointwise) -> Node:
    """Round an input that is too wide for a table. A non-negative function has no sign bit."""
    source = quantiser.nodes[node.inputs[0]].fixed_format
    if (excess := source.bits - MAX_INDEX_BITS) > 0:
        source = FixedPointFormat(MAX_INDEX_BITS, source.frac_bits - excess, source.signed)
        node = replace(node, inputs=(insert_cast(quantiser, node.inputs[0], source),))
    node = replace(node, relu=bool(node._evaluate(list_inputs(source)).min() >= 0))
    return replace(node, format=quantiser.select_format(node)).tabulate(source)
