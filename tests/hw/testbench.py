"""Shared code of the cocotb testbenches: the build, the clock, and streams with backpressure."""

import json
import os
import random
import sys
from pathlib import Path
from unittest import mock

import cocotb
import numpy as np
from cocotb.clock import Clock
from cocotb.triggers import ClockCycles
from cocotb_tools.check_results import get_results
from cocotb_tools.runner import get_runner
from cocotbext.axi import AxiStreamBus, AxiStreamSink, AxiStreamSource

from fewpix import tools
from fewpix.board.registers import LOAD_ADDRESS_BITS
from fewpix.compiler.rtl.netlist import Netlist
from fewpix.compiler.sources import REGISTER_PACKAGE, render_source
from fewpix.core import assets

# The probabilities of an idle source and of a stalled sink in a cycle. Stream tests run all four.
BACKPRESSURE_MATRIX = ((("idle_rate", "stall_rate"), [(0, 0), (0.7, 0), (0, 0.7), (0.5, 0.5)]),)
TIMEOUT = {"timeout_time": 20, "timeout_unit": "ms"}


def list_rtl_sources(directory):
    """Return the hand-written modules, after their package, which is written into `directory`."""
    (directory / REGISTER_PACKAGE).write_text(render_source(REGISTER_PACKAGE, netlist=Netlist))
    return [directory / REGISTER_PACKAGE, *sorted((assets.HARDWARE / "rtl").glob("*.sv"))]


def run_testbench(
    test_file, top, directory, parameters=None, *, sources=None, test_filter=None, **case
):
    """Run the cocotb tests of `test_file` on module `top`, or those that match `test_filter`.

    The tests read `parameters` and `case` with `get_case_value`. A parameter that is None keeps
    the module's default.
    """
    parameters = {name: value for name, value in (parameters or {}).items() if value is not None}
    sources = sources or list_rtl_sources(directory)
    config_file = directory / "ports.vlt"
    config_file.write_text(f'`verilator_config\npublic_flat_rw -module "{top}" -var "*"\n')
    environment = {
        **tools.get_environment("verilator"),
        "MAKEFLAGS": f"PYTHON3={sys.executable} OPT_FAST=-O0 OPT_GLOBAL=-O0",
        "CASE": json.dumps({**parameters, **case}),
        "COCOTB_LOG_LEVEL": "WARNING",
        # Otherwise every library that a testbench imports is recompiled for assertion rewriting.
        "COCOTB_REWRITE_ASSERTION_FILES": "test_*.py testbench.py instruments.py",
        "PYTHONWARNINGS": "ignore::DeprecationWarning",
    }
    # The Verilator that `find_program` selected must precede any older one on PATH.
    environment["PATH"] = (
        f"{tools.find_program('verilator')[0].parent}{os.pathsep}{environment['PATH']}"
    )
    with mock.patch.dict(os.environ, environment):
        runner = get_runner("verilator")
        runner.build(
            sources=[config_file, *sources, Path(__file__).with_name("axis_checker.sv")],
            hdl_toplevel=top,
            parameters={name: json.dumps(value) for name, value in parameters.items()},
            build_args=[
                "--no-public-flat-rw",
                "--x-initial",
                "unique",
                "-Wno-fatal",
                "--output-split",
                "0",
            ],
            build_dir=directory / "build",
            timescale=("1ns", "1ps"),
        )
        results = runner.test(
            f"hw.{Path(test_file).stem}",
            top,
            test_dir=directory,
            test_filter=test_filter,
            seed=1,
            plusargs=["+verilator+rand+reset+2", "+verilator+seed+1"],
        )
    test_count, failure_count = get_results(results)
    assert test_count > 0
    assert failure_count == 0


def get_case_value(name):
    """Return an RTL parameter or a `case` keyword that was passed to `run_testbench`."""
    return json.loads(os.environ["CASE"])[name]


async def start_and_reset(dut, cycles=2):
    """Start a 100 MHz clock, and assert `rst` for `cycles` cycles."""
    dut.rst.value = 1
    cocotb.start_soon(Clock(dut.clk, 10, "ns").start(start_high=False))
    await ClockCycles(dut.clk, cycles)
    dut.rst.value = 0


def generate_pauses(probability):
    """Yield, for each cycle, True with the given `probability`."""
    while True:
        yield random.random() < probability


def _get_clock(dut):
    return dut.aclk if hasattr(dut, "aclk") else dut.clk


def create_source(dut, prefix, idle_rate):
    """Return an AXI4-Stream source whose frames are lists of beats."""
    endpoint = AxiStreamSource(AxiStreamBus.from_prefix(dut, prefix), _get_clock(dut), byte_lanes=1)
    endpoint.set_pause_generator(generate_pauses(idle_rate))
    return endpoint


def create_sink(dut, stall_rate):
    """Return a sink for `m_axis` that receives bytes if it has TKEEP, and otherwise beats."""
    bus = AxiStreamBus.from_prefix(dut, "m_axis")
    lanes = {} if hasattr(bus, "tkeep") else {"byte_lanes": 1}
    reset = (dut.aresetn, False) if hasattr(dut, "aresetn") else (dut.rst, True)
    endpoint = AxiStreamSink(bus, _get_clock(dut), *reset, **lanes)
    endpoint.set_pause_generator(generate_pauses(stall_rate))
    return endpoint


async def expect_beats(endpoint, expected):
    """Assert that a stream without TLAST carries exactly the `expected` beats."""
    received = [(await endpoint.recv()).tdata[0] for _ in expected]
    assert received == expected
    await ClockCycles(endpoint.clock, 100)
    assert endpoint.empty()


def pack_word(fields, bits):
    """Concatenate `fields` of `bits` bits each, the first in the least significant bits."""
    return sum(int(field) % (1 << bits) << bits * index for index, field in enumerate(fields))


def pack_beats(values, lanes, bits):
    """Pack quantised `values` into beats of `lanes` values each."""
    return [pack_word(beat, bits) for beat in np.reshape(values, (-1, lanes))]


async def load_table(dut, table_index, table):
    """Write `table` over the load bus as table number `table_index`."""
    for address, fields in enumerate(table.fields):
        data = pack_word(fields, table.bits) << Netlist.LOAD_HEADER_BITS
        bus_value = data | table_index << LOAD_ADDRESS_BITS | address
        for strobe, cycles in ((1, 1), (0, 2)):
            dut.load_bus.value = bus_value | strobe << Netlist.LOAD_HEADER_BITS - 1
            await ClockCycles(dut.clk, cycles)
