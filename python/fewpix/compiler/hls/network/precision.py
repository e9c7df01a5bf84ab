"""hls4ml's precisions, and the nearest formats that the hardware supports."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fewpix.graph.fixed_point import FixedPointFormat

MAX_BITS = 16
# A type of more than `MAX_BITS` bits keeps this many fraction bits, at the expense of its range.
_MIN_FRAC_BITS = 8
# The rounding mode of the hardware: half to even.
NATIVE_ROUNDING = "RND_CONV"
# By the name of an ap_fixed rounding mode, the function that rounds to an integer.
_ROUNDING_FUNCTIONS: dict[str, Any] = {
    "TRN": np.floor,
    "TRN_ZERO": np.trunc,
    "RND": lambda x: np.floor(x + 0.5),
    "RND_MIN_INF": lambda x: np.ceil(x - 0.5),
    "RND_ZERO": lambda x: np.sign(x) * np.ceil(np.abs(x) - 0.5),
    "RND_INF": lambda x: np.sign(x) * np.floor(np.abs(x) + 0.5),
    NATIVE_ROUNDING: np.rint,
}


class Precision(NamedTuple):
    """A fixed-point type of hls4ml. Overflow always saturates, even if the type wraps.

    Attributes:
        format: The width and the scale.
        rounding: The name of the ap_fixed rounding mode, such as "TRN".
    """

    format: FixedPointFormat
    rounding: str = NATIVE_ROUNDING

    @classmethod
    def from_hls4ml(cls, precision: Any) -> Precision:
        """Convert a `FixedPrecisionType` or an `IntegerPrecisionType`."""
        number_format = FixedPointFormat(precision.width, precision.fractional, precision.signed)
        return cls(number_format, precision.rounding_mode.name)

    def round_values(self, values: np.ndarray) -> np.ndarray:
        """Return `values` as this type holds them, in float64."""
        step = self.format.step
        integers = _ROUNDING_FUNCTIONS[self.rounding](np.asarray(values, float) / step)
        return np.asarray(integers.clip(self.format.low, self.format.high) * step)

    def get_rounding_offset(self, sum_step: float) -> float | None:
        """Return the addend with which rounding half to even gives this mode, or None if none does.

        The sums must be multiples of twice `sum_step`, so that no result is a tie.
        """
        offsets = {
            "TRN": sum_step - self.format.step / 2,
            "RND": sum_step,
            "RND_MIN_INF": -sum_step,
        }
        return offsets.get(self.rounding)

    def follow_with(self, other: Precision, source_frac_bits: int) -> Precision | None:
        """Return the type that converts as this one and then `other` do, or None if none does.

        The values to convert have `source_frac_bits` fraction bits.
        """
        first, second = self.format, other.format
        if second.frac_bits >= first.frac_bits:
            rounding = self.rounding
        elif first.frac_bits >= source_frac_bits or self.rounding == other.rounding == "TRN":
            rounding = other.rounding
        else:
            return None
        integer_bits = min(map(count_integer_bits, (first, second)))
        frac_bits, signed = min(first.frac_bits, second.frac_bits), first.signed and second.signed
        return Precision(create_format(integer_bits, frac_bits, signed), rounding)

    def trim_bits(self, peak: float, source_frac_bits: int, signed: bool) -> Precision:
        """Remove the bits that are constant for values with these bounds and fraction bits."""
        frac_bits = min(self.format.frac_bits, source_frac_bits)
        needed_bits = math.ceil(peak * 2.0**frac_bits).bit_length() - frac_bits
        integer_bits = min(count_integer_bits(self.format), needed_bits)
        trimmed = create_format(integer_bits, frac_bits, signed and self.format.signed)
        return Precision(trimmed, self.rounding)

    def limit_width(self) -> Precision:
        """Return this type or, if it is too wide, an approximation of `MAX_BITS` bits."""
        if (excess := self.format.bits - MAX_BITS) <= 0:
            return self
        frac_bits = self.format.frac_bits
        frac_bits = max(frac_bits - excess, min(frac_bits, _MIN_FRAC_BITS))
        return Precision(replace(self.format, bits=MAX_BITS, frac_bits=frac_bits))


def count_integer_bits(number_format: FixedPointFormat) -> int:
    """Return the bits above the binary point, without the sign bit."""
    return number_format.bits - number_format.frac_bits - number_format.signed


def create_format(integer_bits: int, frac_bits: int, signed: bool) -> FixedPointFormat:
    """Invert `count_integer_bits`. The result has at least 2 bits."""
    return FixedPointFormat(max(integer_bits + frac_bits + signed, 2), frac_bits, signed)


def describe_format(number_format: FixedPointFormat) -> str:
    """Return the format as hls4ml's configuration writes it.

    >>> describe_format(FixedPointFormat(16, 10))
    'fixed<16,6>'
    """
    bits, prefix = number_format.bits, "" if number_format.signed else "u"
    return f"{prefix}fixed<{bits},{bits - number_format.frac_bits}>"
