"""fewpix_frame_geometry: the last index of a tensor for each frame size."""

import cocotb
from cocotb.triggers import ClockCycles, FallingEdge

from fewpix.sensing.operator import Tiling
from hw.testbench import TIMEOUT, get_case_value, run_testbench, start_and_reset


@cocotb.test(**TIMEOUT)
@cocotb.parametrize(pixel_count=[1, 32, 33, 34, 1000, 65535])
async def last_index_follows_tile_count(dut, pixel_count):
    dut.pixel_count.value = pixel_count
    await start_and_reset(dut)
    await FallingEdge(dut.busy)
    tile_count = Tiling(get_case_value("STRIDE")).count_tiles((pixel_count, pixel_count))[0]
    for _ in range(3):
        assert (
            dut.last_indices.value
            == get_case_value("OFFSETS") + get_case_value("SCALES") * tile_count
        )
        await ClockCycles(dut.clk, 1)


def test_frame_geometry(tmp_path):
    run_testbench(
        __file__, "fewpix_frame_geometry", tmp_path, {"STRIDE": 33, "OFFSETS": 2, "SCALES": 3}
    )
