import json
import os
import shlex
import shutil
from pathlib import Path

import pytest

from fewpix import tools
from fewpix.compiler.toolchain import yosys


class CallLog:
    """The Tcl commands of the most recent mock Vivado run in `directory`."""

    def __init__(self, directory):
        lines = (directory / "calls.jsonl").read_text().splitlines()
        self.records = [json.loads(line) for line in lines]

    def get_calls(self, command):
        """Return the (positional arguments, options) of each call of `command`."""
        return [(args, options) for name, args, options in self.records if name == command]

    def get_properties(self, target):
        """Return the properties that were set on the object `target`, such as "port:adc_d0"."""
        assignments = (args for args, _ in self.get_calls("set_property"))
        return {name: value for owner, name, value in assignments if owner == target}

    def get_config(self, cell):
        """Return the IP parameters of block design cell `cell`."""
        properties = self.get_properties(f"cell:{cell}")
        return {name.removeprefix("CONFIG."): value for name, value in properties.items()}

    def get_cells(self):
        """Return the VLNV of each block design cell by name."""
        return {name: options["-vlnv"] for (name,), options in self.get_calls("create_bd_cell")}

    def get_connections(self, command):
        """Return the (source, sink) names of each call of the connect command `command`."""
        return [tuple(a.partition(":")[2] for a in args) for args, _ in self.get_calls(command)]

    def get_addresses(self):
        """Return the base address of each register interface, by (cell, interface)."""
        return {
            tuple(args[0].rpartition(":")[2].split("/")): int(options["-offset"], 0)
            for args, options in self.get_calls("assign_bd_address")[:-1]
        }


class MockVivado:
    """A `vivado` executable that runs the scripts under tclsh and logs their commands."""

    read_log = CallLog

    def __init__(self, program, tclsh):
        self.program, self.tclsh = program, tclsh
        self.set_outcome()

    def set_outcome(self, **outcome):
        """Override entries of the `outcome` array in mock_vivado.tcl for subsequent runs."""
        overrides = " ".join(f"{name} {{{value}}}" for name, value in outcome.items())
        command = [self.tclsh, str(Path(__file__).with_name("mock_vivado.tcl")), overrides]
        self.program.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
        self.program.chmod(0o755)


@pytest.fixture(scope="session")
def tclsh():
    # The conda-forge package of Yosys includes tclsh.
    program = shutil.which("tclsh", path=tools.get_environment("yosys")["PATH"])
    assert program, "these tests need tclsh"
    return program


@pytest.fixture
def mock_vivado(tclsh, tmp_path_factory, monkeypatch):
    directory = tmp_path_factory.mktemp("bin")
    monkeypatch.setenv("PATH", f"{directory}{os.pathsep}{os.environ['PATH']}")
    return MockVivado(directory / "vivado", tclsh)


@pytest.fixture(scope="session")
def read_ports():
    """Return a function that gives the (direction, bit width) of each port of a top module."""

    def read(directory, top):
        yosys.run_script(directory, f"read_verilog -lib rtl/{top}.v", "write_json ports.json")
        ports = json.loads((directory / "ports.json").read_text())["modules"][top]["ports"]
        return {name: (port["direction"], len(port["bits"])) for name, port in ports.items()}

    return read
