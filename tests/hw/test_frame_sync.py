"""fewpix_frame_sync: padding, truncation, saturation and the event pulses."""

from collections import Counter

import cocotb
import numpy as np
from cocotb.triggers import RisingEdge

from hw.testbench import (
    BACKPRESSURE_MATRIX,
    TIMEOUT,
    create_sink,
    create_source,
    expect_beats,
    get_case_value,
    pack_beats,
    run_testbench,
    start_and_reset,
)

ROWS, COLUMNS = 2, 3
EVENTS = ("packet_start", "short_packet", "long_packet", "clipped")


async def count_events(dut, counts):
    while True:
        await RisingEdge(dut.clk)
        counts.update(event for event in EVENTS if getattr(dut, event).value)


@cocotb.test(**TIMEOUT)
@cocotb.parametrize(*BACKPRESSURE_MATRIX, measurement_count=[1, 3, 5])
async def any_packet_length_yields_a_complete_frame(dut, idle_rate, stall_rate, measurement_count):
    dut.measurement_count.value = measurement_count
    dut.last_row.value, dut.last_column.value = ROWS - 1, COLUMNS - 1
    source, sink = create_source(dut, "s_axis", idle_rate), create_sink(dut, stall_rate)
    await start_and_reset(dut)
    counts, rng = Counter(), np.random.default_rng(measurement_count)
    cocotb.start_soon(count_events(dut, counts))

    frame_length, limit = ROWS * COLUMNS * measurement_count, (1 << get_case_value("BITS") - 1) - 1
    expected, clipped_count = [], 0
    lengths = [
        frame_length,
        1,
        frame_length,
        frame_length - 1,
        frame_length + 1,
        3 * frame_length,
        measurement_count,
        frame_length,
    ]
    for length in lengths:
        extremes = rng.choice([-32768, -limit - 1, -limit, limit, limit + 1, 32767], length)
        packet = np.where(rng.random(length) < 0.3, extremes, rng.integers(-limit, limit, length))
        await source.send(pack_beats(packet, 1, 16))
        frame = np.pad(packet, (0, frame_length))[:frame_length].reshape(-1, measurement_count)
        clipped_count += np.count_nonzero(np.abs(frame) > limit)
        frame = np.pad(
            frame.clip(-limit, limit), ((0, 0), (0, get_case_value("CHANNELS") - measurement_count))
        )
        expected += pack_beats(frame, 1, get_case_value("BITS"))
    await expect_beats(sink, expected)
    assert counts == {
        "packet_start": len(lengths),
        "short_packet": 3,
        "long_packet": 2,
        "clipped": clipped_count,
    }
    assert not dut.in_packet.value


def test_frame_sync(tmp_path):
    run_testbench(__file__, "fewpix_frame_sync", tmp_path, {"CHANNELS": 5, "BITS": 12})
