"""fewpix_ip for fast-10 and for small masked decoders, tested only through its AXI ports."""

from functools import cache

import cocotb
import numpy as np
import pytest
import torch
from cocotb.clock import Clock
from cocotb.triggers import ClockCycles
from cocotbext.axi import AxiLiteBus, AxiLiteMaster
from skimage.data import camera

import fewpix
from designs import decode_on_cpu, generate_measurements
from fewpix.board.registers import MAGIC, Register, Status
from fewpix.compiler.boards import load_board
from fewpix.compiler.ip import write_rtl
from fewpix.compiler.planner.search import FrameRate, plan_pipeline
from fewpix.compiler.sources import TOP_MODULE, list_sources, write_pipeline
from fewpix.graph.fixed_point import PIXEL_FORMAT
from fewpix.networks.graph_module import GraphModule
from fewpix.sensing.masked_input import pack_decoder_input
from graphs import build_small_masked_model
from hw.testbench import (
    BACKPRESSURE_MATRIX,
    TIMEOUT,
    create_sink,
    create_source,
    generate_pauses,
    get_case_value,
    pack_beats,
    run_testbench,
)

MAX_WIDTH = 40
# Tolerances on a photograph's pixels relative to the float network, in grey levels.
MAX_RMS_ERROR, MAX_ABS_ERROR = 2.5, 12


@cache
def load_model():
    masked_case = get_case_value("masked_case")
    return build_small_masked_model(**masked_case) if masked_case else fewpix.load("fast-10")


def measure_scene(scene):
    """Return the decoder's input. A masked decoder gets the largest tenth of the coefficients."""
    if not (basis := load_model().basis):
        return load_model().measure(scene).y
    y = basis.operator.forward(scene / 255)
    mask = np.abs(y) >= np.quantile(np.abs(y), 0.9)
    return pack_decoder_input(y * mask, mask, 4.0)


class IpTestbench:
    """The clock, the AXI4-Lite master and the stream endpoints of the IP."""

    def __init__(self, dut, idle_rate=0, stall_rate=0):
        self.dut, self.rng = dut, np.random.default_rng(0)
        dut.aresetn.value = 0
        cocotb.start_soon(Clock(dut.aclk, 10, "ns").start(start_high=False))
        self.bus = AxiLiteMaster(AxiLiteBus.from_prefix(dut, "s_axi"), dut.aclk, dut.aresetn, False)
        write, read = self.bus.write_if, self.bus.read_if
        for channel in (write.aw_channel, write.w_channel, write.b_channel, read.r_channel):
            channel.set_pause_generator(generate_pauses(max(idle_rate, stall_rate)))
        self.source = create_source(dut, "s_axis", idle_rate)
        self.sink = create_sink(dut, stall_rate)

    async def reset(self, size):
        self.dut.aresetn.value = 0
        self.source.assert_reset()
        await ClockCycles(self.dut.aclk, 16)
        self.dut.aresetn.value = 1
        await ClockCycles(self.dut.aclk, 1)
        await self.resize(size)

    async def resize(self, size):
        self.size = size
        await self.bus.write_dword(Register.HEIGHT, size[0])
        await self.bus.write_dword(Register.WIDTH, size[1])

    async def read_status(self):
        return Status(await self.bus.read_dword(Register.STATUS))

    def generate_frame(self, full_scale=False):
        return generate_measurements(load_model(), self.size, self.rng, full_scale)

    async def send(self, measurements):
        await self.source.send(pack_beats(measurements, 1, 16))

    async def receive(self):
        return np.frombuffer((await self.sink.recv()).tdata, np.uint8).reshape(self.size)

    async def check_frames(self, *frames):
        for measurements in frames:
            await self.send(measurements)
        for measurements in frames:
            np.testing.assert_array_equal(
                await self.receive(), decode_on_cpu(load_model(), measurements, self.size)
            )


@cocotb.test(**TIMEOUT)
@cocotb.parametrize(*BACKPRESSURE_MATRIX)
async def consecutive_frames_match_fixed_point_decoder(dut, idle_rate, stall_rate):
    bench = IpTestbench(dut, idle_rate, stall_rate)
    await bench.reset((19, MAX_WIDTH) if idle_rate == stall_rate == 0 else (11, 21))
    await bench.check_frames(bench.generate_frame(), bench.generate_frame(full_scale=True))
    assert await bench.read_status() == 0
    assert await bench.bus.read_dword(Register.FRAMES) == 2


@cocotb.test(**TIMEOUT)
async def photograph_is_close_to_float_network(dut):
    bench, scene = IpTestbench(dut), camera()[130:177, 240:277]
    await bench.reset(scene.shape)
    y = measure_scene(scene)
    await bench.send(load_model().decoder.input.fixed_format.quantise(y))
    with torch.no_grad():
        output = GraphModule(load_model().reference)(torch.tensor(y).permute(2, 0, 1)[None])
    expected = output[0, 0, : bench.size[0], : bench.size[1]] / PIXEL_FORMAT.step
    error = await bench.receive() - expected.clamp(0, 255).numpy()
    assert np.sqrt(np.mean(error**2)) <= MAX_RMS_ERROR
    assert np.abs(error).max() <= MAX_ABS_ERROR


@cocotb.test(**TIMEOUT)
@cocotb.parametrize((("excess", "flag"), [(-7, Status.SHORT), (40, Status.LONG)]))
async def recovers_after_wrong_packet_length(dut, excess, flag):
    bench = IpTestbench(dut)
    await bench.reset((5, 17))
    malformed, valid = bench.generate_frame(), bench.generate_frame()
    await bench.send(np.resize(malformed, malformed.size + excess))
    await bench.send(valid)
    await bench.receive()
    np.testing.assert_array_equal(
        await bench.receive(), decode_on_cpu(load_model(), valid, bench.size)
    )
    assert await bench.read_status() == flag
    await bench.bus.write_dword(Register.STATUS, flag)
    assert await bench.read_status() == 0


@cocotb.test(**TIMEOUT)
@cocotb.parametrize(reset_source=["pin", "register"], cycles=[30, 1500])
async def mid_frame_reset_flushes_pipeline(dut, reset_source, cycles):
    bench = IpTestbench(dut)
    await bench.reset((9, 33))
    await bench.send(bench.generate_frame(full_scale=True))
    await ClockCycles(dut.aclk, cycles)
    assert await bench.read_status() == Status.BUSY
    if reset_source == "pin":
        await bench.reset(bench.size)
    else:
        bench.source.assert_reset()
        await bench.bus.write_dword(Register.RESET, 1)
    assert await bench.read_status() == 0
    await bench.check_frames(bench.generate_frame())


@cocotb.test(**TIMEOUT)
async def registers_report_design_and_refuse_invalid_writes(dut):
    bench = IpTestbench(dut, 0.5, 0.5)
    await bench.reset((3, 4))
    channel_count = load_model().decoder.input_channels
    expected_values = {
        Register.MAGIC: MAGIC,
        Register.DESIGN: get_case_value("identity"),
        Register.MAX_WIDTH: MAX_WIDTH,
        Register.MAX_READINGS: channel_count,
        Register.READINGS: channel_count,
        Register.HEIGHT: 3,
        Register.WIDTH: 4,
    }

    async def assert_write_refused(register, data):
        await bench.bus.write(register, data)
        assert Status.REFUSED in await bench.read_status(), register
        await bench.bus.write_dword(Register.STATUS, Status.REFUSED)

    for register, value in [
        (Register.WIDTH, MAX_WIDTH + 1),
        (Register.WIDTH, 0),
        (Register.HEIGHT, 0x10001),
        (Register.READINGS, channel_count + 1),
        (Register.DESIGN, 1),
    ]:
        await assert_write_refused(register, value.to_bytes(4, "little"))
    await assert_write_refused(Register.WIDTH, b"\x08")
    await bench.send(measurements := bench.generate_frame())
    await bench.source.wait()
    for register in (Register.WIDTH, Register.READINGS, Register.LOAD_COMMIT):
        await assert_write_refused(register, b"\x01\0\0\0")
    np.testing.assert_array_equal(
        await bench.receive(), decode_on_cpu(load_model(), measurements, bench.size)
    )
    values = {register: await bench.bus.read_dword(register) for register in expected_values}
    assert values == expected_values


def run_ip_tests(directory, design, masked_case=None, test_filter=None):
    run_testbench(
        __file__,
        TOP_MODULE,
        directory / "rtl",
        sources=list_sources(directory),
        test_filter=test_filter,
        identity=design.identity,
        masked_case=masked_case,
    )


def test_ip(tmp_path):
    design = write_rtl(fewpix.load("fast-10"), load_board("pynq-z2"), MAX_WIDTH, tmp_path)
    run_ip_tests(tmp_path, design)


@pytest.mark.parametrize(
    ("basis", "stages", "test_filter"),
    [("lapped", 1, "photograph"), pytest.param("walsh", 2, None, marks=pytest.mark.slow)],
)
def test_masked_ip(tmp_path, basis, stages, test_filter):
    masked_case, board = {"basis": basis, "stages": stages}, load_board("pynq-z2")
    model = build_small_masked_model(**masked_case)
    # 20 cycles a pixel need few multipliers, so the design compiles quickly.
    rate = FrameRate((500, MAX_WIDTH), board.clock_mhz * 1e6 / (20 * 500 * MAX_WIDTH))
    pipeline = plan_pipeline(model.decoder, model.sensing.tiling, board, MAX_WIDTH, rate=rate)
    design = write_pipeline(model, pipeline, board, tmp_path)
    run_ip_tests(tmp_path, design, masked_case, test_filter)
