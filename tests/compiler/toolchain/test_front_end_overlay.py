"""The front end in the block design, against its RTL, the board pins and the simulated board."""

import re
from collections import Counter
from itertools import product
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

from fewpix.board.design import Design
from fewpix.compiler.boards import list_shipped_boards, load_board
from fewpix.compiler.front_end import TOP_MODULE, write_front_end
from fewpix.compiler.toolchain import vivado
from fewpix.simulation.zynq.handoff import render_handoff

# Package pins of the first seven Pmod signals, upper row first, as in PYNQ's base overlays.
PMOD_PINS = {
    "pynq-z2": "W14 Y14 T11 T10 V16 W16 V12",
    "kv260": "H12 E10 D10 C11 B10 E12 D11",
    "zcu104": "G8 H8 G7 H7 G6 H6 J6",
}
# The pin order of a Pmod AD1 is CS, D0, D1, SCK.
SIGNALS = ("adc_cs_n", "adc_d0", "adc_d1", "adc_sclk", "trigger_out", "trigger_in", "marker_in")


@pytest.fixture(scope="module")
def ports(read_ports, tmp_path_factory):
    return read_ports(write_front_end(tmp_path_factory.mktemp("design")), TOP_MODULE)


@pytest.fixture(params=list(product(list_shipped_boards(), vivado.IP_SETTINGS)), ids="-".join)
def build(request, mock_vivado, tmp_path):
    """A mock build of a stub decoder with the real front end."""
    board_name, backend = request.param
    board = load_board(board_name)
    design = Design(1, "model", board_name, board.clock_mhz, 64, 26, 1, {}, backend)
    for name, text in (("rtl/files.f", "a.v"), ("rtl/a.v", ""), ("hls/ip/component.xml", "")):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    write_front_end(tmp_path)
    vivado.write_scripts(design, board, tmp_path)
    vivado.build_overlay(tmp_path)
    log = mock_vivado.read_log(tmp_path)
    drivers = {load: driver for driver, load in log.get_connections("connect_bd_net")}
    return SimpleNamespace(board=board, design=design, log=log, drivers=drivers)


def test_interfaces_clocks_and_resets_are_connected(build):
    buses = build.log.get_connections("connect_bd_intf_net")
    assert set(Counter(port for bus in buses for port in bus).values()) == {1}
    assert {bus for bus in buses if re.search("front_end|raw_dma", "".join(bus))} == {
        ("control_bus/M02_AXI", "raw_dma/S_AXI_LITE"),
        ("control_bus/M03_AXI", "front_end/s_axi"),
        ("dma/M_AXIS_MM2S", "front_end/s_axis"),
        ("front_end/m_axis", "fewpix/s_axis"),
        ("front_end/m_axis_raw", "raw_dma/S_AXIS_S2MM"),
        ("raw_dma/M_AXI_S2MM", "memory_bus/S02_AXI"),
    }
    assert build.log.get_config("control_bus")["NUM_MI"] == "4"
    assert build.log.get_config("memory_bus")["NUM_SI"] == "3"
    for pin in ("front_end/aclk", "raw_dma/s_axi_lite_aclk", "raw_dma/m_axi_s2mm_aclk"):
        assert build.drivers[pin] == build.drivers["dma/s_axi_lite_aclk"]
    for pin in ("front_end/aresetn", "raw_dma/axi_resetn"):
        assert build.drivers[pin] == build.drivers["dma/axi_resetn"]


def test_packaged_ip_matches_rtl(build, ports, tmp_path):
    interfaces = {re.sub("_[a-z]+$", "", port) for port in ports if "_axi" in port}
    associations = build.log.get_calls("ipx::associate_bus_interfaces")[: len(interfaces)]
    assert {options["-busif"] for _, options in associations} == interfaces
    stream_bits = int(build.log.get_config("raw_dma")["c_s_axis_s2mm_tdata_width"])
    assert stream_bits == ports["m_axis_raw_tdata"][1]
    repositories = build.log.get_properties("project:")["ip_repo_paths"].split()
    assert repositories == [vivado.IP_SETTINGS[build.design.backend]["repository"], "front_end/ip"]
    packaged = {path.name for path in tmp_path.glob("front_end/ip/src/*")}
    assert packaged == {path.name for path in tmp_path.glob("front_end/rtl/*")} - {"files.f"}


def test_external_ports_are_assigned_to_pmod_pins(build, ports):
    external = {port for port in ports if "_axi" not in port} - {"aclk", "aresetn"}
    directions = {port: opts["-dir"] for (port,), opts in build.log.get_calls("create_bd_port")}
    assert directions == {port: ports[port][0][0].upper() for port in external}
    for port, package_pin in zip(SIGNALS, PMOD_PINS[build.board.name].split(), strict=True):
        assert build.drivers[f"front_end/{port}"] == port
        expected = {"PACKAGE_PIN": package_pin, "IOSTANDARD": "LVCMOS33"}
        assert build.log.get_properties(f"port:{port}") == expected
    assert build.log.get_properties("port:adc_d0 adc_d1") == {"PULLTYPE": "PULLUP"}


def test_block_design_matches_simulated_handoff(build):
    handoff = ElementTree.fromstring(render_handoff(build.design, build.board, front_end=True))
    addresses = {cell: base for (cell, _), base in build.log.get_addresses().items()}
    expected = {r.get("INSTANCE"): int(r.get("BASEVALUE"), 0) for r in handoff.iter("MEMRANGE")}
    assert addresses == expected
    modules = {module.get("INSTANCE"): module for module in handoff.iter("MODULE")}
    for cell in ("front_end", "raw_dma"):
        assert modules[cell].get("VLNV") == build.log.get_cells()[cell]
    parameters = {p.get("NAME"): p.get("VALUE") for p in modules["raw_dma"].iter("PARAMETER")}
    assert parameters.items() <= ({"c_include_s2mm": "1"} | build.log.get_config("raw_dma")).items()
