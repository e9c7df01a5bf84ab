"""Fixed-point formats, and the limits within which float32 arithmetic on them is exact."""

import math
from dataclasses import dataclass, replace

import numpy as np

from fewpix.core.errors import FewpixError

# float32 represents every integer below 2**EXACT_BITS.
EXACT_BITS = 24
MAX_LEFT_SHIFT = 15
MAX_RIGHT_SHIFT = 31


@dataclass(frozen=True)
class FixedPointFormat:
    """A format whose values are `integer * 2**-frac_bits`.

    Attributes:
        bits: The bit width, including the sign bit.
        frac_bits: The number of fraction bits, which may be negative or exceed `bits`.
        signed: Whether the integers are in two's complement.
        narrow: Whether a signed format excludes its most negative integer, so that negation
            cannot overflow.
    """

    bits: int
    frac_bits: int
    signed: bool = True
    narrow: bool = False

    @property
    def step(self) -> float:
        """The value of the least significant bit."""
        return 2.0**-self.frac_bits

    @property
    def high(self) -> int:
        """The maximum quantised integer."""
        return (1 << (self.bits - self.signed)) - 1

    @property
    def low(self) -> int:
        """The minimum quantised integer."""
        return -self.high - (not self.narrow) if self.signed else 0

    @property
    def max_magnitude(self) -> int:
        """The maximum absolute value of a quantised integer."""
        return max(self.high, -self.low)

    def quantise(self, values: np.ndarray) -> np.ndarray:
        """Return `values / step` as int64, rounded half to even and saturated.

        >>> FixedPointFormat(3, 1).quantise(np.array([-9, 0.25, 0.75])).tolist()
        [-4, 0, 2]
        """
        return np.clip(np.rint(values / self.step), self.low, self.high).astype(np.int64)

    def round_values(self, values: np.ndarray) -> np.ndarray:
        """Return the representable values nearest to `values`, as float64."""
        return self.quantise(values) * self.step

    def fit_range(self, peak: float) -> FixedPointFormat:
        """Return this format with the most fraction bits at which `peak` does not saturate."""
        return replace(self, frac_bits=math.floor(math.log2(self.high / (peak or 1))))

    def limit_shift(self, source_frac_bits: int) -> FixedPointFormat:
        """Return the nearest format that a right shift from `source_frac_bits` can give."""
        frac_bits = min(self.frac_bits, source_frac_bits)
        return replace(self, frac_bits=max(frac_bits, source_frac_bits - MAX_RIGHT_SHIFT))

    def fit_values(self, values: np.ndarray, weights: np.ndarray | float = 1) -> FixedPointFormat:
        """Return this format with the fraction bits that minimise the weighted squared error.

        The result has up to two fraction bits more than `fit_range` gives, so it may clip outliers.
        """
        frac_bits = self.fit_range(float(np.abs(values).max())).frac_bits
        return min(
            (replace(self, frac_bits=frac_bits + extra_bits) for extra_bits in range(3)),
            key=lambda candidate: ((candidate.round_values(values) - values) ** 2 * weights).sum(),
        )


# A decoder outputs the grey level divided by 256, so its quantised integers are the 8-bit pixels.
PIXEL_FORMAT = FixedPointFormat(8, 8, signed=False)
WHITE = PIXEL_FORMAT.high * PIXEL_FORMAT.step


def count_frac_bits(values: np.ndarray) -> int:
    """Return the fewest fraction bits, from 0, that represent all finite `values` exactly.

    >>> count_frac_bits(np.array([6, -0.375]))
    3
    """
    distinct = np.unique(values).astype(float).tolist()
    return max(value.as_integer_ratio()[1] for value in distinct).bit_length() - 1


def check_exact_sum(name: str, bound: int, left_shifts: list[int], right_shift: int) -> None:
    """Raise FewpixError unless float32 and the hardware both compute node `name`'s sum exactly."""
    if bound >> EXACT_BITS:
        raise FewpixError(f"{name}: accumulator bound {bound} must be below 2**{EXACT_BITS}")
    if max(left_shifts) > MAX_LEFT_SHIFT or not 0 <= right_shift <= MAX_RIGHT_SHIFT:
        raise FewpixError(
            f"{name}: left shifts {left_shifts} must be at most {MAX_LEFT_SHIFT}, and right shift "
            f"{right_shift} from 0 to {MAX_RIGHT_SHIFT}"
        )
