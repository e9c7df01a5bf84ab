"""fewpix_ip with an AXI4-Stream video output, tested only through its AXI ports."""

import json
from dataclasses import replace

import cocotb
import numpy as np
import pytest

from compiler.test_ip import assert_lint_clean
from designs import decode_on_cpu, generate_measurements
from fewpix.board.decoder import Decoder
from fewpix.board.registers import Register
from fewpix.compiler.boards import load_board
from fewpix.compiler.hls.backend import convert_to_rtl
from fewpix.compiler.ip import pack_weights
from fewpix.compiler.rtl.netlist import Netlist
from fewpix.compiler.sources import TOP_MODULE, list_sources
from fewpix.core.errors import FewpixError
from graphs import build_small_model
from hw import test_ip
from hw.testbench import BACKPRESSURE_MATRIX, TIMEOUT, run_testbench


@cocotb.test(**TIMEOUT)
@cocotb.parametrize(*BACKPRESSURE_MATRIX, size=[(1, 1), (7, 9), (4, 16)])
async def lines_are_packets_and_tuser_starts_frames(dut, idle_rate, stall_rate, size):
    bench, model = test_ip.IpTestbench(dut, idle_rate, stall_rate), build_small_model()
    await bench.reset(size)
    frames = [generate_measurements(model, size, bench.rng) for _ in range(2)]
    for measurements in frames:
        await bench.send(measurements)
    for measurements in frames:
        for index, expected in enumerate(decode_on_cpu(model, measurements, size)):
            line = await bench.sink.recv(compact=False)
            first, *others = line.tuser[:: len(dut.m_axis_tkeep)]
            assert first == (index == 0)
            assert not any(others)
            line.compact()
            np.testing.assert_array_equal(line.tdata, expected)
    assert await bench.bus.read_dword(Register.FRAMES) == len(frames)
    assert await bench.read_status() == 0


@pytest.fixture(scope="module")
def design(tmp_path_factory):
    """Return the directory and the pipeline of a video design."""
    directory = tmp_path_factory.mktemp("video")
    options = {"max_width": 16, "video": True}
    return directory, convert_to_rtl(build_small_model(), load_board(), directory, **options)


@pytest.mark.slow
def test_video_ip(design):
    directory, _ = design
    assert_lint_clean(directory)
    run_testbench(__file__, TOP_MODULE, directory / "rtl", sources=list_sources(directory))


def test_video_design_has_its_own_identity_and_version(design):
    directory, pipeline = design
    packets = Netlist(replace(pipeline, plan=replace(pipeline.plan, video=False)))
    assert pack_weights(build_small_model(), directory).design != packets.identity
    assert json.loads((directory / "design.json").read_text())["version"] == 3


def test_driver_refuses_video_design(design):
    with pytest.raises(FewpixError, match="has a video output"):
        Decoder(design[0])
