"""The BlockTransform operator: a block or lapped transform of a plane along one axis."""

from dataclasses import dataclass, replace

import numpy as np

from fewpix.core.errors import FewpixError
from fewpix.graph.fixed_point import FixedPointFormat
from fewpix.graph.onnx_reader import IMPORTERS, Constant, OnnxNode, OnnxReader
from fewpix.graph.ops.weighted import WeightedNode
from fewpix.graph.quantiser import QUANTISATION_RULES, Quantiser
from fewpix.graph.rounding import round_preserving_sums
from fewpix.graph.shapes import Extent, Shape
from fewpix.sensing.basis import TILE_SIDE

# The factor on each coefficient of a mirrored tile, since the functions alternate in parity.
MIRROR_SIGNS = (-1) ** np.arange(TILE_SIDE)
# The number of taps of a block transform and of a lapped one.
TAP_COUNTS = TILE_SIDE, 2 * TILE_SIDE


@dataclass(frozen=True, eq=False, kw_only=True)
class BlockTransform(WeightedNode):
    """The one-dimensional transform of each row or each column of a one-channel plane.

    Coefficient `u` of tile `t` has index `16 * t + u` along the axis. With `o = overhang`:

        forward:  c[16 * t + u] = sum over k of matrix[u, k] * x[16 * t + k - o]
        inverse:  x[i] = sum over t and u of matrix[u, i - 16 * t + o] * c[16 * t + u]

    Beyond each end, the forward transform mirrors the pixels, so that `x[-1 - i] = x[i]`. The
    inverse reads one more tile there, equal to the edge tile's coefficients times `(-1)**u`; that
    negation is exact and does not saturate.

    Attributes:
        axis: 0 to transform along the row index (vertically), or 1 along the column index.
        inverse: Whether the input is the coefficients.
        matrix: The functions, (16, 16) or (16, 32), in the same layout for both directions.
    """

    axis: int
    inverse: bool
    matrix: np.ndarray

    @property
    def tap_count(self) -> int:
        """The number of inputs of each output: 16 or 32."""
        return int(self.matrix.shape[1])

    @property
    def overhang(self) -> int:
        """The number of pixels by which a function exceeds its tile at each end: 0 or 8."""
        return (self.tap_count - TILE_SIDE) // 2

    @property
    def window_weights(self) -> np.ndarray:
        """The weights in polyphase form, (16 outputs, `tap_count` adjacent inputs).

        Window `t` of the forward transform maps the pixels from `16 * t - overhang` to tile `t`.
        Window `t` of the inverse maps the tiles up to `t` to the pixels from `16 * t - overhang`.
        """
        if not self.inverse:
            return self.matrix
        blocks = self.matrix.reshape(TILE_SIDE, -1, TILE_SIDE)[:, ::-1]
        return blocks.transpose(2, 1, 0).reshape(self.matrix.shape)

    def replace_window_weights(self, weights: np.ndarray) -> BlockTransform:
        """Return a copy whose `window_weights` are `weights`."""
        # The conversion between the two layouts is its own inverse.
        matrix = replace(self, matrix=weights).window_weights
        return replace(self, matrix=np.ascontiguousarray(matrix, np.float32))

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        """Return the input's shape, which must be one channel of 16x16 positions per tile."""
        if input_shapes[0] != Shape(1, Extent(TILE_SIDE), Extent(TILE_SIDE)):
            raise FewpixError(
                f"{self.name} takes one channel of {TILE_SIDE}x{TILE_SIDE} positions per tile"
            )
        if self.axis not in (0, 1):
            raise FewpixError(f"{self.name} has axis {self.axis}; it must be 0 or 1")
        if self.matrix.shape not in [(TILE_SIDE, tap_count) for tap_count in TAP_COUNTS]:
            raise FewpixError(
                f"{self.name} has a matrix of shape {self.matrix.shape}; it must have {TILE_SIDE} "
                f"rows, and {' or '.join(map(str, TAP_COUNTS))} columns"
            )
        if not np.isfinite(self.matrix).all():
            raise FewpixError(f"{self.name} has weights that are not finite numbers")
        return input_shapes[0]

    def get_receptive_field(self, axis: int, first: int, last: int) -> tuple[int, int]:
        """Return the support of the range's functions, or the tiles whose functions overlap it."""
        if axis != self.axis:
            return first, last
        inner, outer = (self.overhang, 0) if self.inverse else (0, self.overhang)
        first_tile, last_tile = (first - inner) // TILE_SIDE, (last + inner) // TILE_SIDE
        return first_tile * TILE_SIDE - outer, (last_tile + 1) * TILE_SIDE - 1 + outer

    def count_macs(self, shapes: dict[str, Shape]) -> int:
        """Return `tap_count` operations for each output."""
        return self.tap_count * shapes[self.name].positions_per_tile

    def get_accumulator_bound(self, source: FixedPointFormat) -> int:
        """Return the largest sum of one output's weight magnitudes, times the largest input."""
        integers = self.fixed_weight_format.quantise(self.window_weights)
        return int(np.abs(integers).sum(1).max()) * source.max_magnitude

    def round_parameters(self, source: FixedPointFormat) -> BlockTransform:
        """Return a copy with a rounded matrix that keeps a uniform plane uniform.

        Each group of weights that multiplies the same value in such a plane keeps its sum. A group
        is a whole function of the forward transform, or the overlapping taps of one in the inverse.
        """
        weight_format = self.fixed_weight_format
        exact = (self.matrix / weight_format.step).clip(weight_format.low, weight_format.high)
        groups = exact.reshape(TILE_SIDE, -1, TILE_SIDE).swapaxes(1, 2)
        group_size = groups.shape[2] if self.inverse else self.tap_count
        integers = round_preserving_sums(groups.reshape(-1, group_size).astype(np.float64))
        matrix = integers.reshape(groups.shape).swapaxes(1, 2).reshape(exact.shape)
        return replace(self, matrix=(matrix * weight_format.step).astype(np.float32))


@QUANTISATION_RULES.register(BlockTransform)
def _quantise_block_transform(quantiser: Quantiser, node: BlockTransform) -> BlockTransform:
    """Select the weight and output formats within the accumulator's limits, and round."""
    source = quantiser.nodes[node.inputs[0]].fixed_format
    weight_format = FixedPointFormat(quantiser.bits.transform_weights, 0, narrow=True)
    node = node.fit_weight_format(weight_format.fit_range(np.abs(node.matrix).max()), source)
    return node.fit_output_format(quantiser.select_format(node), source).round_parameters(source)


def _import_block_transform(reader: OnnxReader, onnx_node: OnnxNode) -> str:
    """Append the node for a subgraph that `passes.match_block_transform` has matched."""
    constant = reader.get_input(onnx_node, 1, Constant)
    if constant.array.shape != (TILE_SIDE, onnx_node.pop_attribute("tap_count", None)):
        raise onnx_node.build_error(f"a matrix of shape {constant.array.shape}")
    node = BlockTransform(
        name=onnx_node.name,
        inputs=(reader.get_input(onnx_node, 0, str),),
        axis=onnx_node.pop_attribute("axis", None),
        inverse=onnx_node.pop_attribute("inverse", None),
        matrix=constant.array,
        weight_format=constant.format,
    )
    return reader.add_node(node.replace_window_weights(constant.array))


IMPORTERS["BlockTransform"] = _import_block_transform
