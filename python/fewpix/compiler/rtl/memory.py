"""Resource estimates for memories and FIFOs in LUT RAM, block RAM and UltraRAM."""

from dataclasses import dataclass
from functools import lru_cache
from math import ceil
from typing import NamedTuple

from fewpix.compiler.boards import Resources

# Values of the `ram_style` attribute: LUT RAM, block RAM and UltraRAM.
RAM_STYLES = ("distributed", "block", "ultra")
_URAM_WIDTH, _URAM_DEPTH = 72, 4096
# By depth, the bit width of a simple dual-port RAMB18. A RAMB36 is twice as deep.
_RAMB18_WIDTHS = {16384: 1, 8192: 2, 4096: 4, 2048: 9, 1024: 18, 512: 36}
# A deeper LUT RAM needs a large read multiplexer, which is slow and which the estimate undercounts.
_MAX_LUT_RAM_DEPTH = 4096
# Maximum depth of one FIFO segment in LUT RAM or block RAM, in words.
_MAX_SEGMENT_DEPTH = 8192
# The last segment of an UltraRAM FIFO uses block RAM if it has at most this many words.
_MAX_BLOCK_REMAINDER = 1024


def _count_ramb18(width: int, depth: int) -> int:
    """Return the RAMB18 count of one bank, with every primitive spanning the full `depth`."""
    return min(
        size * ceil(width / primitive_width)
        for primitive_depth, primitive_width in _RAMB18_WIDTHS.items()
        for size in (1, 2)
        if size * primitive_depth >= depth
    )


def select_block_banks(width: int, depth: int) -> tuple[int, int]:
    """Return the bank depth and the RAMB18 count of a block RAM, as fewpix_ram builds it.

    The bank depth is the largest power of two that minimises the count. The last bank holds the
    remaining words, rounded up to a power of two.

    Args:
        width: Bits in a word.
        depth: Number of words.
    """

    def count_total(bank_depth: int) -> int:
        full_banks, last_index = divmod(depth - 1, bank_depth)
        return full_banks * _count_ramb18(width, bank_depth) + _count_ramb18(width, last_index + 1)

    bank_depth = min(_RAMB18_WIDTHS, key=count_total)
    return bank_depth, count_total(bank_depth)


@dataclass(frozen=True)
class Memory:
    """One or more identical RAMs.

    Attributes:
        width: Bits in a word.
        depth: Words in each RAM.
        count: Number of RAMs.
        registered: Whether a block RAM or UltraRAM has an additional output register.
    """

    width: int
    depth: int
    count: int = 1
    registered: bool = False

    @property
    def styles(self) -> tuple[str, ...]:
        """The RAM styles that the planner may assign to this memory."""
        return RAM_STYLES if self.depth <= _MAX_LUT_RAM_DEPTH else RAM_STYLES[1:]

    @lru_cache(maxsize=2**16)  # noqa: B019
    def estimate_resources(self, style: str, ultrascale: bool) -> Resources:
        """Estimate the resources in RAM style `style`, on an UltraScale or a 7-series part."""
        width, depth = self.width, self.depth
        if style == "ultra":
            bank_count = ceil(depth / _URAM_DEPTH)
            storage = Resources(uram=ceil(width / _URAM_WIDTH) * bank_count)
        elif style == "block":
            bank_depth, ramb18_count = select_block_banks(width, depth)
            bank_count = ceil(depth / bank_depth)
            storage = Resources(bram36=ramb18_count / 2)
        else:
            bank_count = ceil(depth / 64)
            slice_luts = 8 if ultrascale else 4
            # One LUT of each slice implements the write port.
            slice_bits = (slice_luts - 1) * (2 if depth <= 32 else 1)
            storage = Resources(lut=slice_luts * ceil(width / slice_bits) * bank_count, ff=width)
        multiplexer_luts = (width * ceil(bank_count / 3) + bank_count) * (bank_count > 1)
        register_bits = width * (self.registered and style != "distributed")
        return (storage + Resources(lut=multiplexer_luts, ff=register_bits)) * self.count


class FifoLayout(NamedTuple):
    """The storage parameters of a skip-connection FIFO, which is a chain of segments.

    Attributes:
        word_beats: Beats in a word.
        depth: Total number of words.
        segment_depth: Words in each segment but the last.
        style: RAM style of each segment but the last.
        last_style: RAM style of the last segment.
    """

    word_beats: int
    depth: int
    segment_depth: int
    style: str
    last_style: str


@dataclass(frozen=True)
class Fifo(Memory):
    """A FIFO of `depth` beats of `width` bits.

    Attributes:
        beats_per_position: Beats in one feature-map position. A word never spans two positions.
    """

    beats_per_position: int = 1

    def select_layout(self, style: str) -> FifoLayout:
        """Return the layout for RAM style `style`. Only UltraRAM packs several beats in a word."""
        if style != "ultra":
            return FifoLayout(1, self.depth, _MAX_SEGMENT_DEPTH, style, style)
        max_beats = max(_URAM_WIDTH // self.width, 1)
        beats = max(
            count for count in range(1, max_beats + 1) if self.beats_per_position % count == 0
        )
        depth = ceil(self.depth / beats)
        full_segments, last_index = divmod(depth - 1, _URAM_DEPTH)
        last_style = "block" if full_segments and last_index < _MAX_BLOCK_REMAINDER else style
        return FifoLayout(beats, depth, _URAM_DEPTH, style, last_style)

    @lru_cache(maxsize=2**16)  # noqa: B019
    def estimate_resources(self, style: str, ultrascale: bool) -> Resources:
        """Estimate the resources of the segments, their control logic and the beat packing."""
        beats, depth, segment_depth, _, last_style = self.select_layout(style)
        full_segments, last_index = divmod(depth - 1, segment_depth)
        word_bits = beats * self.width
        return (
            Memory(word_bits, segment_depth).estimate_resources(style, ultrascale) * full_segments
            + Memory(word_bits, last_index + 1).estimate_resources(last_style, ultrascale)
            + Resources(lut=40, ff=45) * (full_segments + 1)
            + Resources(lut=4 + self.width / 2, ff=self.width) * (beats - 1)
        )
