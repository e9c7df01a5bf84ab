"""fewpix_axis_broadcast: the handshakes with consumers that stall independently."""

import random

import cocotb
from cocotb.triggers import RisingEdge

from hw.testbench import (
    BACKPRESSURE_MATRIX,
    TIMEOUT,
    get_case_value,
    run_testbench,
    start_and_reset,
)


@cocotb.test(**TIMEOUT)
@cocotb.parametrize(*BACKPRESSURE_MATRIX)
async def each_output_receives_each_beat_once(dut, idle_rate, stall_rate):
    outputs = range(get_case_value("OUTPUTS"))
    dut.s_axis_tvalid.value = 0
    await start_and_reset(dut)
    beat_index, valid, received = 0, False, [[] for _ in outputs]
    while beat_index < 100:
        valid = valid or random.random() >= idle_rate
        ready = [random.random() >= stall_rate for _ in outputs]
        dut.s_axis_tvalid.value = valid
        dut.m_axis_tready.value = sum(ready[output] << output for output in outputs)
        await RisingEdge(dut.clk)
        for output in outputs:
            if ready[output] and dut.m_axis_tvalid.value[output]:
                received[output].append(beat_index)
        if valid and dut.s_axis_tready.value:
            beat_index, valid = beat_index + 1, False
    assert received == [list(range(100))] * len(outputs)


def test_axis_broadcast(tmp_path):
    run_testbench(__file__, "fewpix_axis_broadcast", tmp_path, {"OUTPUTS": 3})
