"""The base class of stages that have a multiplier array, which a `Folding` configures."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from math import ceil, log2
from typing import Any, Self

from fewpix.compiler.boards import Resources
from fewpix.compiler.rtl.base_stage import Parameters, Stage
from fewpix.compiler.rtl.plan import Folding
from fewpix.graph.fixed_point import EXACT_BITS, FixedPointFormat
from fewpix.graph.ops.weighted import WeightedNode

# A LUT multiplier sums all radix-4 digits of a weight in one adder, which limits the bit width.
MAX_LUT_WEIGHT_BITS = 8
# Limits the skew registers, which delay each lane's taps to align with the chain's partial sum.
MAX_CHAIN_LENGTH = 16


class FoldedStage[NodeT: WeightedNode](Stage[NodeT]):
    """A stage of fewpix_dot_product, fewpix_accumulator and fewpix_credit_fifo, in series.

    Each cycle it multiplies `folding.simd` taps for each of the `folding.pe` outputs of a *fold*.
    """

    @property
    def folding(self) -> Folding:
        """The folding that the plan selected."""
        assert self.config.folding is not None
        return self.config.folding

    @property
    def in_format(self) -> FixedPointFormat:
        """The fixed-point format of the input tensor."""
        return self.graph[self.node.inputs[0]].fixed_format

    @property
    def parallelism(self) -> str:
        """The folding and the multiplier type, for reports."""
        return (
            f"{self.folding.simd}x{self.folding.pe} in {'LUTs' if self.folding.in_luts else 'DSPs'}"
        )

    @property
    def multiplier_count(self) -> int:
        """The number of multiplications per cycle."""
        return self._lane_count * self._output_count

    @property
    def fold_cycles(self) -> int:
        """Cycles per fold."""
        raise NotImplementedError

    @property
    def taps_per_tile(self) -> int:
        """The cycles per tile that only `generate_tap_variants` can reduce further."""
        return 0

    @property
    def is_buildable(self) -> bool:
        """Whether a fold drains during the next one, and the multipliers support the weights."""
        too_wide = self.folding.in_luts and self._weight_bits > MAX_LUT_WEIGHT_BITS
        return self.folding.pe <= self.config.lanes * self.fold_cycles and not too_wide

    def generate_array_sizes(self) -> Iterator[tuple[int, int]]:
        """Yield each (simd, pe) that suits the stage's lanes and has no redundant multipliers."""
        raise NotImplementedError

    def generate_tap_variants(self) -> Iterator[Self]:
        """Yield this stage with each way to multiply several taps of a channel in one cycle."""
        yield from ()

    def generate_chain_variants(self) -> Iterator[Self]:
        """Yield the best arrangements of this stage's multipliers and weight banks."""
        yield self

    def replace_folding(self, **changes: Any) -> Self:
        """Return this stage with `changes` to the attributes of its folding."""
        return replace(self, config=replace(self.config, folding=replace(self.folding, **changes)))

    def count_cascades(self) -> Counter[int]:
        """Return the number of DSP cascades of each length. A single DSP has length 1."""
        limit, lengths = self.folding.cascade_length or self._chain_length, []
        for first_lane in range(0, self._lane_count, self._chain_length):
            chain_length = min(self._chain_length, self._lane_count - first_lane)
            lengths += [min(limit, chain_length - start) for start in range(0, chain_length, limit)]
        return Counter(lengths * (self._dsp_count // self._lane_count))

    def limit_cascade_length(self, length: int) -> Self:
        """Return this stage with its DSP chains split into cascades of at most `length` DSPs."""
        if length >= max(self.count_cascades(), default=0):
            return self
        return self.replace_folding(cascade_length=length)

    def get_device_parameters(self) -> Parameters:
        """Return whether synthesis instantiates the DSPs as DSP48E2 primitives."""
        return {"USE_DSP48E2": 1 if self.is_ultrascale else None}

    def get_initial_values(self, preset: bool) -> Parameters:
        """Return the initial right shift, and whether the memories have initialisation files."""
        return {"SHIFT": self.graph.get_shifts(self.node)[1], "PRESET": int(preset)}

    def _estimate_multipliers(self, tap_count: int) -> Resources:
        """Return the resources of the multiplier chains, which read `tap_count` taps a cycle."""
        bits = self.in_format.bits
        total = Resources(dsp=self._dsp_count)
        if self.folding.in_luts:
            digit_count = ceil(self._weight_bits / 2)
            adder_bits = bits + 2 + log2(self._chain_length)
            adder_count = self.multiplier_count * digit_count
            total += Resources(lut=adder_bits, ff=adder_bits + 2) * adder_count
            total += Resources(lut=2 * bits, ff=3 * bits) * tap_count
            total += Resources(lut=digit_count - 1, ff=1) * self._chain_sum_bits
        return total

    @property
    def _lane_count(self) -> int:
        """The number of products in each dot product of one cycle."""
        return self.folding.simd

    @property
    def _output_count(self) -> int:
        """The number of dot products in one cycle."""
        return self.folding.pe

    @property
    def _weight_bits(self) -> int:
        return self.node.fixed_weight_format.bits

    @property
    def _dsp_count(self) -> int:
        return (
            0 if self.folding.in_luts else self.multiplier_count // (2 if self._pair_shift else 1)
        )

    @property
    def _max_product(self) -> int:
        return self.in_format.max_magnitude * self.node.fixed_weight_format.max_magnitude

    def _get_sum_bits(self, product_count: int) -> int:
        """Return the signed width of a sum. Quantisation bounds its magnitude to EXACT_BITS."""
        return min((product_count * self._max_product).bit_length(), EXACT_BITS) + 1

    @property
    def _chain_sum_bits(self) -> int:
        """The total width of the sums at the ends of all chains."""
        return self._get_sum_bits(self._lane_count) * self._chain_count * self._output_count

    @cached_property
    def _pair_shift(self) -> int:
        """The bit offset of the second weight in a DSP's wide port, or 0 for one weight a DSP."""
        return 0

    @property
    def _max_chain_length(self) -> int:
        """The length of the longest chain for which a pair's lower sum fits `_pair_shift`."""
        if not self._pair_shift:
            return MAX_CHAIN_LENGTH
        return min(MAX_CHAIN_LENGTH, ((1 << self._pair_shift - 1) - 1) // self._max_product)

    @cached_property
    def _chain_length(self) -> int:
        """The planned length, or else the longest that gives each weight bank whole chains."""
        bank_count, lengths = self._bank_count, range(self._max_chain_length, 0, -1)
        return self.folding.chain_length or next(n for n in lengths if bank_count % n == 0)

    @property
    def _bank_count(self) -> int:
        return self._lane_count // self.folding.batch_size

    @property
    def _chain_count(self) -> int:
        return ceil(self._lane_count / self._chain_length)

    @property
    def _split_count(self) -> int:
        """The number of splits in each chain, each of which adds a register."""
        return (self._chain_length - 1) // (self.folding.cascade_length or self._chain_length)

    @property
    def _datapath_latency(self) -> int:
        """Cycles from a fold's last tap to its last output beat: see fewpix_conv.sv."""
        chain_cycles = self._chain_length + self._split_count + self._chain_count
        return chain_cycles + 2 + 13 + self.folding.pe // self.config.lanes

    @property
    def _output_depth(self) -> int:
        """The depth of the output FIFO, which holds credits for all folds in the datapath."""
        fold_count = ceil((self._datapath_latency + 2) / self.fold_cycles) + 3
        return max(fold_count * self.folding.pe // self.config.lanes, 16)
