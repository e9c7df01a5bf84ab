"""fewpix_pixel_packer: cropping, dense packing, TKEEP, and the framing of AXI4-Stream video."""

import cocotb
import numpy as np
import pytest
from cocotb.triggers import RisingEdge

from hw.testbench import (
    BACKPRESSURE_MATRIX,
    TIMEOUT,
    create_sink,
    create_source,
    get_case_value,
    pack_beats,
    run_testbench,
    start_and_reset,
)

INPUT_SIZE = 4, 12


@cocotb.test(**TIMEOUT)
@cocotb.parametrize(
    *BACKPRESSURE_MATRIX, size=[INPUT_SIZE, (1, 1), (3, 7), (4, 11), (2, 3), (3, 4), (4, 9)]
)
async def crops_and_packs(dut, idle_rate, stall_rate, size):
    dut.height.value, dut.width.value = size
    dut.last_row.value, dut.last_column.value = INPUT_SIZE[0] - 1, INPUT_SIZE[1] - 1
    source, sink = create_source(dut, "s_axis", idle_rate), create_sink(dut, stall_rate)
    await start_and_reset(dut)
    frames = np.random.default_rng(0).integers(0, 256, (6, *INPUT_SIZE), np.uint8)
    await source.send(pack_beats(frames, get_case_value("LANES"), 8))
    lanes, video = get_case_value("LANES"), get_case_value("VIDEO")
    pulses = []
    cocotb.start_soon(record_frame_ends(dut, pulses))
    for frame in frames[:, : size[0], : size[1]]:
        for index, expected in enumerate(frame if video else [frame.ravel()]):
            packet, padding = await sink.recv(compact=False), -len(expected) % lanes
            assert packet.tkeep == [1] * len(expected) + [0] * padding
            assert packet.tdata[: len(expected)] == expected.tobytes()
            assert packet.tuser[::lanes] == [
                video and index == 0,
                *[0] * ((len(expected) - 1) // lanes),
            ]
    await RisingEdge(dut.clk)
    packet_count = size[0] if video else 1
    assert pulses == [*[0] * (packet_count - 1), 1] * len(frames)


async def record_frame_ends(dut, pulses):
    """Append `frame_done` to `pulses` at the end of each packet, and whenever else it is high."""
    while True:
        await RisingEdge(dut.clk)
        is_sent = dut.m_axis_tvalid.value and dut.m_axis_tready.value
        if dut.frame_done.value or (is_sent and dut.m_axis_tlast.value):
            pulses.append(int(dut.frame_done.value))


@pytest.mark.parametrize(
    ("lanes", "video"), [(1, 0), (4, 0), (4, 1), pytest.param(1, 1, marks=pytest.mark.slow)]
)
def test_pixel_packer(tmp_path, lanes, video):
    run_testbench(__file__, "fewpix_pixel_packer", tmp_path, {"LANES": lanes, "VIDEO": video})
