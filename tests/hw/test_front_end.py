"""From a scene to pixels: a modelled SLM and ADC drive the front end and the decoder."""

from functools import cache
from pathlib import Path

import cocotb
import numpy as np
import pytest
from cocotb.clock import Clock
from cocotb.triggers import ClockCycles, Timer
from cocotbext.axi import (
    AxiLiteBus,
    AxiLiteMaster,
    AxiStreamBus,
    AxiStreamMonitor,
    AxiStreamSink,
    AxiStreamSource,
)

import fewpix
from designs import decode_on_cpu, generate_measurements
from fewpix.board import registers as decoder_registers
from fewpix.board.front_end.registers import Register, Status
from fewpix.board.front_end.wiring import unpack_raw_words
from fewpix.compiler.boards import load_board
from fewpix.compiler.front_end import write_front_end
from fewpix.compiler.ip import write_rtl
from fewpix.compiler.sources import list_sources
from graphs import build_small_model
from hw.instruments import SlmModel, emulate_pmod_ad1
from hw.testbench import TIMEOUT, generate_pauses, get_case_value, pack_beats, run_testbench
from light import CalibratedBench, build_configs, select_sampled_frames

MAX_WIDTH, SAMPLES = 40, 2
PERIOD, SETTLE, LATENCY = 5000, 1000, 700  # ns
CONFIGS = build_configs(slm_hz=1e9 / PERIOD, settle=SETTLE / 1e9, samples=SAMPLES)


@cache
def create_light():
    if get_case_value("model") == "small":
        return CalibratedBench(build_small_model())
    return CalibratedBench(fewpix.load(get_case_value("model")), (19, 37))


class SystemTestbench:
    """The clock, the AXI4-Lite masters and the stream endpoints of system.sv."""

    def __init__(self, dut):
        self.dut, self.model, self.size = dut, create_light().model, create_light().size
        dut.aresetn.value = 0
        cocotb.start_soon(Clock(dut.aclk, 10, "ns").start(start_high=False))
        clock_and_reset = dut.aclk, dut.aresetn, False

        def create_endpoint(endpoint_type, name, **lanes):
            return endpoint_type(AxiStreamBus.from_prefix(dut, name), *clock_and_reset, **lanes)

        self.front_end_bus = AxiLiteMaster(AxiLiteBus.from_prefix(dut, "s_axi"), *clock_and_reset)
        self.decoder_bus = AxiLiteMaster(AxiLiteBus.from_prefix(dut, "decoder"), *clock_and_reset)
        self.dma = create_endpoint(AxiStreamSource, "s_axis", byte_lanes=1)
        self.measurements = create_endpoint(AxiStreamMonitor, "measurements", byte_lanes=1)
        self.pixels = create_endpoint(AxiStreamSink, "m_axis")
        self.raw = create_endpoint(AxiStreamSink, "raw")

    async def reset(self):
        await ClockCycles(self.dut.aclk, 16)
        self.dut.aresetn.value = 1
        await ClockCycles(self.dut.aclk, 1)
        await self.decoder_bus.write_dword(decoder_registers.Register.HEIGHT, self.size[0])
        await self.decoder_bus.write_dword(decoder_registers.Register.WIDTH, self.size[1])

    async def receive_image(self):
        return np.frombuffer((await self.pixels.recv()).tdata, np.uint8).reshape(self.size)

    async def check_next_image(self, samples, config, setup):
        """Check the raw sums, the measurements and the pixels that result from `samples`."""
        raw = np.frombuffer((await self.raw.recv()).tdata, "<u4").reshape(-1, 2)
        sums = select_sampled_frames(samples, config).sum(1).T
        np.testing.assert_array_equal(unpack_raw_words(raw)[:2], sums)

        expected = create_light().compute_exact_measurements(samples, config)
        sent = np.array((await self.measurements.recv()).tdata, np.uint16).view(np.int16)
        sent = sent.reshape(expected.shape)
        np.testing.assert_array_equal(sent, setup.codes(*sums).reshape(expected.shape))
        assert np.abs(sent - expected).max() <= 0.56

        pixels = await self.receive_image()
        np.testing.assert_array_equal(pixels, decode_on_cpu(self.model, sent, self.size))
        assert pixels.std() > 3


@cocotb.test(**TIMEOUT)
@cocotb.parametrize(name=list(CONFIGS))
async def pixels_match_python_model(dut, name):
    if name not in get_case_value("images"):
        return
    system, config = SystemTestbench(dut), CONFIGS[name]
    setup, free_running = create_light().build_setup(config), config.trigger == "follow"
    slm = SlmModel(dut, SETTLE, LATENCY * (config.trigger == "confirm"))
    images = [
        create_light().sample_adc(config, SAMPLES) for _ in range(get_case_value("images")[name])
    ]
    # An SLM with a marker starts three frames before the end of its sequence.
    slm.samples = np.concatenate([images[0][: 3 * config.marker], *images])
    slm.sequence_length = len(images[0])
    await system.reset()
    cocotb.start_soon(emulate_pmod_ad1(dut, slm.read_sample))
    for register, value in [*setup.writes, (Register.CONTROL, 1), (Register.WANTED, len(images))]:
        await system.front_end_bus.write_dword(register, value)
    if free_running:
        await Timer(2 * PERIOD, "ns")
    # Stall the output streams for a whole image, during which a free-running SLM continues.
    system.pixels.pause = system.raw.pause = True
    cocotb.start_soon(slm.run_free(PERIOD) if free_running else slm.run_triggered(PERIOD))
    await Timer(int(PERIOD * slm.sequence_length * (len(images) - 0.5)), "ns")
    system.pixels.pause = system.raw.pause = False

    for samples in images:
        await system.check_next_image(samples, config, setup)
    await Timer(3 * PERIOD, "ns")
    assert free_running or slm.step_count == len(slm.samples)
    assert system.raw.empty()
    assert not dut.measurements_tvalid.value
    assert await system.front_end_bus.read_dword(Register.FRAMES) == len(images)
    assert not await system.front_end_bus.read_dword(Register.STATUS) & ~int(Status.CLIPPED)
    assert await system.decoder_bus.read_dword(decoder_registers.Register.STATUS) == 0


@cocotb.test(**TIMEOUT)
async def dma_stream_is_blocked_while_front_end_runs(dut):
    system, rng = SystemTestbench(dut), np.random.default_rng(0)
    setup = create_light().build_setup(CONFIGS["followed"])
    SlmModel(dut, 0)
    await system.reset()
    cocotb.start_soon(emulate_pmod_ad1(dut, lambda: (0, 0)))
    for port in (system.dma, system.pixels, system.front_end_bus.write_if.w_channel):
        port.set_pause_generator(generate_pauses(0.5))
    for register, value in [*setup.registers.items(), (Register.CONTROL, 1)]:
        await system.front_end_bus.write_dword(register, value)
    frames = [
        generate_measurements(system.model, system.size, rng, full_scale)
        for full_scale in (False, True)
    ]
    for frame in frames:
        await system.dma.send(pack_beats(frame, 1, 16))
    await ClockCycles(dut.aclk, 300)
    assert await system.decoder_bus.read_dword(decoder_registers.Register.STATUS) == 0
    await system.front_end_bus.write_dword(Register.CONTROL, 0)
    for frame in frames:
        np.testing.assert_array_equal(
            await system.receive_image(), decode_on_cpu(system.model, frame, system.size)
        )


def simulate_system(directory, model, fault=None, **case):
    """Run the cocotb tests. `fault` is (file name, original text, faulty text) to inject."""
    design = write_rtl(model, load_board("pynq-z2"), MAX_WIDTH, directory)
    front_end = write_front_end(directory)
    if fault:
        name, original, faulty = fault
        text = (front_end / "rtl" / name).read_text()
        if text.count(original) != 1:
            raise LookupError(original)
        (front_end / "rtl" / name).write_text(text.replace(original, faulty))
    files = {path.name: path for path in (*list_sources(directory), *list_sources(front_end))}
    files = [*files.values(), Path(__file__).with_name("system.sv")]
    lanes = {"LANES": design.pixel_lanes}
    run_testbench(
        __file__, "system", directory / "rtl", lanes, sources=files, model=model.name, **case
    )


def test_small_decoder(tmp_path):
    simulate_system(
        tmp_path, build_small_model(), images=dict.fromkeys(CONFIGS, 1) | {"followed": 2}
    )


@pytest.mark.slow
def test_fast_10(tmp_path):
    simulate_system(tmp_path, fewpix.load("fast-10"), images={"confirmed": 1})


@pytest.mark.slow
@pytest.mark.parametrize(
    "fault",
    [
        ("fewpix_adc.sv", "if (phase < 32 && !phase[0])", "if (phase < 32 && phase[0])"),
        ("fewpix_exposure_sequencer.sv", "settle_cycles};", "settle_cycles >> 1};"),
        ("fewpix_trigger_input.sv", "<= &history && !level", "<= history[1:0] == 1"),
        ("fewpix_correction.sv", "<= kernel_base + kernel_index", "<= kernel_index"),
        ("fewpix_correction.sv", "(1 << FRAC_BITS - 1)", "(0)"),
    ],
    ids=["early bits", "short settling", "no filter", "no border scales", "no rounding"],
)
def test_injected_fault_is_detected(tmp_path, fault, capfd):
    with pytest.raises((AssertionError, SystemExit)):
        simulate_system(tmp_path, build_small_model(), fault, images={"confirmed": 1})
    assert "python_model/name=1 failed" in capfd.readouterr().out
