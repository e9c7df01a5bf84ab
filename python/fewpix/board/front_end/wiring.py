"""The configuration of the front end's SLM triggers and detector, and the timing it implies."""

import math
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from fewpix.board.front_end import registers
from fewpix.board.front_end.registers import ADC_MAX, MAX_SAMPLES, RAW_SATURATED, Mode, Register
from fewpix.core.errors import FewpixError

TRIGGERS = {"lead": Mode(0), "confirm": Mode.CONFIRM, "follow": Mode.FOLLOW}
# The ADC supports 20 MHz, but that leaves only 10 ns for the round trip of its clock and data.
ADC_MHZ = 12.5
# An upper bound on the cycles of an exposure, excluding settling and conversions.
_OVERHEAD_CYCLES = 16
# The shortest trigger period that the arithmetic sustains.
_MIN_PERIOD_CYCLES = 256
# A free-running SLM's trigger counts as missed after this many nominal periods.
_TRIGGER_TIMEOUT_PERIODS = 1.5


@dataclass(frozen=True)
class FrontEndConfig:
    """How the SLM and the detector are connected. `FrontEnd` documents each field."""

    slm_hz: float
    trigger: str = "lead"
    marker: bool = False
    settle: float | None = None
    samples: int | None = None
    subtracted: bool = False
    zero: float = 0
    lamp: float | None = None
    lamp_zero: float = 0

    def __post_init__(self) -> None:
        if self.trigger not in TRIGGERS:
            raise FewpixError(f"trigger must be one of {', '.join(TRIGGERS)}, not {self.trigger!r}")
        _check_range("slm_hz", self.slm_hz, 0.5, 1e6)
        _check_range("zero", self.zero, 0, ADC_MAX)
        _check_range("lamp_zero", self.lamp_zero, 0, ADC_MAX - 1)
        if self.settle is not None:
            _check_range("settle, in seconds,", self.settle, 0, 1 / self.slm_hz)
        if self.samples is not None:
            _check_range("samples", self.samples, 1, MAX_SAMPLES, Integral)
        if self.lamp is not None:
            _check_range("lamp", self.lamp, self.lamp_zero + 1, ADC_MAX)
        if self.subtracted and not self.zero:
            raise FewpixError(
                "the ADC cannot read a negative difference; offset the amplifier, and give as "
                "`zero` the ADC code for a difference of 0"
            )

    @property
    def is_free_running(self) -> bool:
        """Whether the SLM triggers the front end, rather than the reverse."""
        return self.trigger == "follow"

    @property
    def mode(self) -> Mode:
        """The MODE flags for the triggers and the detector."""
        flags = {Mode.MARKER: self.marker, Mode.SUBTRACTED: self.subtracted}
        flags |= {Mode.LAMP: self.lamp is not None, Mode.BIPOLAR: self.zero > 0}
        return Mode(TRIGGERS[self.trigger] + sum(flag for flag, is_set in flags.items() if is_set))

    @property
    def lamp_reference(self) -> float:
        """The lamp level above `lamp_zero`, in ADC codes, to which exposures are normalised."""
        return self.lamp - self.lamp_zero if self.lamp else ADC_MAX

    def compute_registers(self, clock_mhz: float) -> dict[Register, int]:
        """Return the timing and offset registers. Raise FewpixError if the period is too short."""
        period = round(clock_mhz * 1e6 / self.slm_hz)
        settle = period // 2 if self.settle is None else round(self.settle * clock_mhz * 1e6)
        adc_half_period = max(math.ceil(clock_mhz / ADC_MHZ / 2), 2)
        conversion_cycles = registers.CONVERSION_HALVES * adc_half_period
        fixed_cycles = settle + adc_half_period + _OVERHEAD_CYCLES
        sampling_cycles = min(period // 4, period - fixed_cycles)
        samples = int(self.samples or np.clip(sampling_cycles // conversion_cycles, 1, MAX_SAMPLES))
        min_period = max(fixed_cycles + samples * conversion_cycles, _MIN_PERIOD_CYCLES)
        if min_period > period:
            raise FewpixError(
                f"settling and {samples} samples take {min_period / clock_mhz:.4g} us, and at "
                f"{self.slm_hz:g} Hz a frame lasts {period / clock_mhz:.4g} us; lower `settle`, "
                "`samples` or `slm_hz`"
            )
        trigger_timeout = round(period * _TRIGGER_TIMEOUT_PERIODS)
        return {
            Register.PERIOD: trigger_timeout if self.is_free_running else period,
            Register.SETTLE: settle,
            Register.ADC_HALF: adc_half_period,
            Register.SAMPLES: samples,
            Register.ZERO: round(self.zero * samples),
            # Without a lamp monitor, the divisor is that of a constant lamp at full scale.
            Register.LAMP_BIAS: round(samples * (-self.lamp_zero if self.lamp else ADC_MAX)),
        }


def unpack_raw_words(raw: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Split raw words (exposures, 2) into detector sums, lamp sums and saturated indices."""
    detector, lamp = raw.astype(np.int64).T
    return detector % RAW_SATURATED, lamp, np.flatnonzero(detector >= RAW_SATURATED)


def _check_range(name: str, value: Any, low: float, high: float, number_type: Any = Real) -> None:
    if isinstance(value, bool) or not isinstance(value, number_type) or not low <= value <= high:
        expected = "an integer" if number_type is Integral else "a number"
        raise FewpixError(f"{name} must be {expected} from {low:g} to {high:g}, not {value!r}")
