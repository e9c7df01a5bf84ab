"""fewpix_fifo: order, reset and capacity. test_skip_fifo.py runs the same cocotb tests."""

import random

import cocotb
from cocotb.triggers import ClockCycles

from hw.testbench import (
    BACKPRESSURE_MATRIX,
    TIMEOUT,
    create_sink,
    create_source,
    expect_beats,
    get_case_value,
    run_testbench,
    start_and_reset,
)


@cocotb.test(**TIMEOUT)
@cocotb.parametrize(*BACKPRESSURE_MATRIX)
async def preserves_order(dut, idle_rate, stall_rate):
    source, sink = create_source(dut, "s_axis", idle_rate), create_sink(dut, stall_rate)
    await start_and_reset(dut)
    sent = [random.getrandbits(get_case_value("WIDTH")) for _ in range(210)]
    await source.send(sent)
    await expect_beats(sink, sent)


@cocotb.test(**TIMEOUT)
async def reset_discards_partial_word(dut):
    dut.s_axis_tvalid.value, dut.m_axis_tready.value = 1, 0
    await start_and_reset(dut)
    await ClockCycles(dut.clk, 20)
    dut.s_axis_tvalid.value, dut.m_axis_tready.value = 0, 1
    await ClockCycles(dut.clk, 2)
    dut.rst.value = 1
    await ClockCycles(dut.clk, 2)
    dut.rst.value = 0
    source, sink = create_source(dut, "s_axis", 0), create_sink(dut, 0)
    sent = list(range(1, 13))
    await source.send(sent)
    await expect_beats(sink, sent)


@cocotb.test(**TIMEOUT)
async def capacity_is_depth_plus_one_word_per_segment(dut):
    dut.s_axis_tvalid.value = dut.m_axis_tready.value = 0
    await start_and_reset(dut)
    dut.s_axis_tvalid.value, accepted_count = 1, 0
    for _ in range(4 * get_case_value("word_beats") * get_case_value("DEPTH")):
        await ClockCycles(dut.clk, 1)
        accepted_count += int(dut.s_axis_tready.value)
    assert accepted_count == get_case_value("word_beats") * (
        get_case_value("DEPTH") + get_case_value("segments")
    )


def test_fifo(tmp_path):
    run_testbench(
        __file__, "fewpix_fifo", tmp_path, {"WIDTH": 11, "DEPTH": 5}, segments=1, word_beats=1
    )
