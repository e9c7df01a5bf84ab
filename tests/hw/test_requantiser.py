"""fewpix_requantiser: rounding and saturation at every shift."""

import random

import cocotb
import numpy as np
import pytest
from cocotb.clock import Clock
from cocotb.triggers import ClockCycles

from fewpix.graph.fixed_point import EXACT_BITS, MAX_RIGHT_SHIFT, FixedPointFormat
from hw.testbench import get_case_value, run_testbench

LATENCY = 3


@cocotb.test()
async def rounds_half_to_even_and_saturates(dut):
    cocotb.start_soon(Clock(dut.clk, 10, "ns").start())
    limit = (1 << EXACT_BITS) - 1
    for shift in range(MAX_RIGHT_SHIFT + 1):
        result_format = FixedPointFormat(
            get_case_value("BITS"), -shift, bool(get_case_value("SIGNED"))
        )
        # Both sides of every tie near zero and near the format's limits, and the extreme sums.
        edges = np.add.outer((result_format.low, 0, result_format.high), range(-2, 2))
        ties = (edges << shift) + (1 << shift >> 1)
        sums = np.add.outer(ties, (-1, 0, 1)).ravel().tolist()
        sums += [random.randint(-limit, limit) >> random.randrange(20) for _ in range(20)]
        sums = np.clip([*sums, limit, -limit], -limit, limit)
        activations = np.maximum(sums, 0) if get_case_value("RELU") else sums
        expected = result_format.quantise(activations) % (1 << result_format.bits)

        dut.shift.value, actual = shift, []
        await ClockCycles(dut.clk, 2)
        for value in [*sums.tolist(), *[0] * LATENCY]:
            dut.sum.value = value
            await ClockCycles(dut.clk, 1)
            actual.append(int(dut.result.value))
        assert actual[LATENCY:] == expected.tolist(), f"at a shift of {shift}"


@pytest.mark.parametrize(("bits", "signed", "relu"), [(12, 1, 0), (16, 0, 0), (2, 1, 1)])
def test_requantiser(tmp_path, bits, signed, relu):
    run_testbench(
        __file__, "fewpix_requantiser", tmp_path, {"BITS": bits, "SIGNED": signed, "RELU": relu}
    )
