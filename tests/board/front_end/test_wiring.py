"""The validation of `FrontEndConfig`, and the timing that it computes."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fewpix.board.front_end.registers import CONVERSION_HALVES, Register
from fewpix.board.front_end.wiring import FrontEndConfig
from fewpix.core.errors import FewpixError


@settings(derandomize=True, deadline=None)
@given(st.floats(0.5, 100_000), st.floats(50, 1000))
def test_default_timing_meets_limits(slm_hz, clock_mhz):
    values = FrontEndConfig(slm_hz).compute_registers(clock_mhz)
    adc_half_period, period = values[Register.ADC_HALF], values[Register.PERIOD]
    assert adc_half_period / clock_mhz >= 0.04
    assert adc_half_period < 256
    assert period < 2**32 / 1.5
    sampling_cycles = values[Register.SAMPLES] * CONVERSION_HALVES * adc_half_period
    assert values[Register.SETTLE] + sampling_cycles < period


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"slm_hz": 0}, "slm_hz must be a number from"),
        ({"slm_hz": "60"}, "slm_hz must be a number from"),
        ({"slm_hz": 9e5}, "a frame lasts"),
        ({"trigger": "master"}, "one of lead, confirm, follow"),
        ({"settle": 200}, "in seconds"),
        ({"settle": np.nan}, "in seconds"),
        ({"samples": 1.5}, "an integer"),
        ({"samples": 400}, "400 samples take"),
        ({"lamp": True}, "lamp must be a number"),
        ({"lamp": 10, "lamp_zero": 10}, "lamp must be a number from 11"),
        ({"subtracted": True}, "offset the amplifier"),
    ],
)
def test_invalid_config_is_refused(fields, message):
    with pytest.raises(FewpixError, match=message):
        FrontEndConfig(**{"slm_hz": 1000, **fields}).compute_registers(100)
