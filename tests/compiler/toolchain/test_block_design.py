"""The generated block design, checked against the RTL, the driver and the vendor IP."""

import re
from collections import Counter
from xml.etree import ElementTree

import pytest

from fewpix.board import registers
from fewpix.board.design import Design
from fewpix.board.overlay import BITSTREAM_FILE, HANDOFF_FILE
from fewpix.compiler.boards import list_shipped_boards, load_board
from fewpix.compiler.hls import vitis
from fewpix.compiler.ip import write_rtl
from fewpix.compiler.sources import list_sources
from fewpix.compiler.toolchain import vivado, yosys
from fewpix.core.errors import FewpixError
from fewpix.simulation.zynq.handoff import render_handoff
from graphs import build_small_model

# For each vendor IP, the names of its master and slave interfaces, clock and reset pins, and
# parameters, as they appear in the handoff files and scripts of PYNQ's overlays.
VENDOR_IP = {
    "processing_system7": {
        "masters": "M_AXI_GP0",
        "slaves": "S_AXI_HP0",
        "clocks": "FCLK_CLK0 M_AXI_GP0_ACLK S_AXI_HP0_ACLK",
        "resets": "FCLK_RESET0_N",
        "parameters": "PCW_USE_M_AXI_GP0 PCW_USE_S_AXI_HP0 PCW_S_AXI_HP0_DATA_WIDTH "
        "PCW_EN_CLK0_PORT PCW_EN_RST0_PORT PCW_FPGA0_PERIPHERAL_FREQMHZ",
    },
    "zynq_ultra_ps_e": {
        "masters": "M_AXI_HPM0_FPD",
        "slaves": "S_AXI_HP0_FPD",
        "clocks": "pl_clk0 maxihpm0_fpd_aclk saxihp0_fpd_aclk",
        "resets": "pl_resetn0",
        "parameters": "PSU__USE__M_AXI_GP0 PSU__USE__M_AXI_GP1 PSU__USE__M_AXI_GP2 "
        "PSU__USE__S_AXI_GP2 PSU__SAXIGP2__DATA_WIDTH PSU__FPGA_PL0_ENABLE PSU__USE__FABRIC__RST "
        "PSU__CRL_APB__PL0_REF_CTRL__FREQMHZ",
    },
    "axi_dma": {
        "masters": "M_AXI_MM2S M_AXI_S2MM M_AXIS_MM2S",
        "slaves": "S_AXI_LITE S_AXIS_S2MM",
        "clocks": "s_axi_lite_aclk m_axi_mm2s_aclk m_axi_s2mm_aclk",
        "resets": "axi_resetn",
        "parameters": "c_include_sg c_sg_include_stscntrl_strm c_sg_length_width c_mm2s_burst_size "
        "c_m_axi_mm2s_data_width c_m_axis_mm2s_tdata_width c_m_axi_s2mm_data_width "
        "c_s_axis_s2mm_tdata_width c_s2mm_burst_size c_addr_width",
    },
    "proc_sys_reset": {
        "clocks": "slowest_sync_clk",
        "resets": "ext_reset_in interconnect_aresetn peripheral_aresetn",
    },
    "xlconstant": {"parameters": "CONST_WIDTH CONST_VAL"},
    "smartconnect": {"clocks": "aclk", "resets": "aresetn", "parameters": "NUM_SI NUM_MI"},
}
# The signals from which Vivado infers an interface, with their directions at a slave.
AXI_STREAM_SIGNALS = {"tdata": "input", "tvalid": "input", "tlast": "input", "tready": "output"}
AXI_LITE_SIGNALS = {
    **dict.fromkeys(
        ["awaddr", "awvalid", "wdata", "wstrb", "wvalid", "bready", "araddr", "arvalid", "rready"],
        "input",
    ),
    **dict.fromkeys(
        ["awready", "wready", "bresp", "bvalid", "arready", "rdata", "rresp", "rvalid"], "output"
    ),
}


class BlockDesign:
    """The cells and connections that a mock Vivado build of `design` creates."""

    def __init__(self, mock_vivado, directory, design, board):
        vivado.write_scripts(design, board, directory)
        vivado.build_overlay(directory)
        self.directory, self.design, self.board = directory, design, board
        self.log = mock_vivado.read_log(directory)
        self.cells = self.log.get_cells()
        self.buses = self.log.get_connections("connect_bd_intf_net")
        self.nets = self.log.get_connections("connect_bd_net")

    def get_ip_entry(self, cell):
        """Return the `VENDOR_IP` entry of `cell`, with the configured ports of an interconnect."""
        entry = dict(VENDOR_IP[self.cells[cell].split(":")[2]])
        if "smartconnect" in self.cells[cell]:
            for role, letter in (("masters", "M"), ("slaves", "S")):
                count = int(self.log.get_config(cell)[f"NUM_{letter}I"])
                entry[role] = " ".join(f"{letter}{index:02}_AXI" for index in range(count))
        return entry

    def list_pins(self, role):
        """Return every pin of the vendor cells that has `role`, a key of a `VENDOR_IP` entry."""
        cells = self.cells.keys() - {"fewpix"}
        return {
            f"{cell}/{pin}"
            for cell in cells
            for pin in self.get_ip_entry(cell).get(role, "").split()
        }

    def find_slaves(self, master):
        """Return the slaves that `master` can access, directly or through an interconnect."""
        slave = dict(self.buses)[master]
        cell = slave.split("/")[0]
        if "smartconnect" not in self.cells[cell]:
            return {slave}
        ports = self.get_ip_entry(cell)["masters"].split()
        return set().union(*(self.find_slaves(f"{cell}/{port}") for port in ports))

    def check_connections(self, clock, reset, reset_source, control):
        """Check that each required pin has exactly its expected connection, and no other has."""
        masters, slaves = (sorted(endpoints) for endpoints in zip(*self.buses, strict=True))
        assert masters == sorted(self.list_pins("masters") | {"fewpix/m_axis"})
        assert slaves == sorted(self.list_pins("slaves") | {"fewpix/s_axis", f"fewpix/{control}"})
        zynq = {role: f"zynq/{pins.split()[0]}" for role, pins in self.get_ip_entry("zynq").items()}
        assert self.find_slaves(zynq["masters"]) == {"dma/S_AXI_LITE", f"fewpix/{control}"}
        assert self.find_slaves("dma/M_AXI_MM2S") == {zynq["slaves"]}
        assert self.find_slaves("dma/M_AXI_S2MM") == {zynq["slaves"]}
        assert self.find_slaves("dma/M_AXIS_MM2S") == {"fewpix/s_axis"}
        assert self.find_slaves("fewpix/m_axis") == {"dma/S_AXIS_S2MM"}

        assert set(Counter(load for _, load in self.nets).values()) == {1}
        drivers = {load: source for source, load in self.nets}
        for pin in self.list_pins("clocks") - {zynq["clocks"]} | {f"fewpix/{clock}"}:
            assert drivers.pop(pin) == zynq["clocks"]
        assert drivers.pop("resets/ext_reset_in") == zynq["resets"]
        assert drivers.pop(f"fewpix/{reset}") == reset_source
        assert bool(drivers.pop("fewpix/ap_start", None)) == (self.design.backend == "vitis")
        outputs = {"resets/interconnect_aresetn", "resets/peripheral_aresetn"}
        assert set(drivers.values()) <= outputs
        reset_infrastructure = outputs | {"resets/ext_reset_in", zynq["resets"]}
        assert drivers.keys() == self.list_pins("resets") - reset_infrastructure

        assigned = {
            args[0]: (options["-target_address_space"], int(options["-offset"], 0))
            for args, options in self.log.get_calls("assign_bd_address")
            if args
        }
        table = self.board.vivado
        assert assigned == {
            "segment:@interface:dma/S_AXI_LITE": ("space:zynq/Data", table["dma_address"]),
            f"segment:@interface:fewpix/{control}": ("space:zynq/Data", table["ip_address"]),
        }
        assert self.log.get_calls("assign_bd_address")[-1] == ([], {}), (
            "the DMA's memory segments are unassigned"
        )


@pytest.fixture(scope="module", params=list_shipped_boards())
def rtl(request, tmp_path_factory):
    """The directory, description and board of a small RTL design."""
    directory, board = tmp_path_factory.mktemp("design"), load_board(request.param)
    return directory, write_rtl(build_small_model(), board, 64, directory), board


@pytest.fixture
def overlay(mock_vivado, rtl):
    return BlockDesign(mock_vivado, *rtl)


@pytest.fixture
def ports(read_ports, rtl):
    return read_ports(rtl[0], "fewpix_ip")


def test_connections_are_complete(overlay):
    overlay.check_connections("aclk", "aresetn", "resets/peripheral_aresetn", "s_axi")


def test_rtl_ports_match_connected_interfaces(overlay, ports):
    opposite = {"input": "output", "output": "input"}
    assert {name: direction for name, (direction, _) in ports.items()} == {
        "aclk": "input",
        "aresetn": "input",
        **{f"s_axi_{name}": direction for name, direction in AXI_LITE_SIGNALS.items()},
        **{f"s_axis_{name}": direction for name, direction in AXI_STREAM_SIGNALS.items()},
        **{f"m_axis_{name}": opposite[direction] for name, direction in AXI_STREAM_SIGNALS.items()},
        "m_axis_tkeep": "output",
    }
    associations = {
        (o["-busif"], o["-clock"])
        for _, o in overlay.log.get_calls("ipx::associate_bus_interfaces")
    }
    assert associations == {("s_axi", "aclk"), ("s_axis", "aclk"), ("m_axis", "aclk")}


def test_widths_match_rtl(overlay, ports):
    dma = overlay.log.get_config("dma")
    assert int(dma["c_m_axis_mm2s_tdata_width"]) == ports["s_axis_tdata"][1]
    assert int(dma["c_s_axis_s2mm_tdata_width"]) == ports["m_axis_tdata"][1]
    assert ports["m_axis_tdata"][1] == 8 * ports["m_axis_tkeep"][1]
    assert ports["s_axi_awaddr"][1] == ports["s_axi_araddr"][1] == registers.ADDRESS_BITS
    for _, options in overlay.log.get_calls("assign_bd_address")[:-1]:
        assert int(options["-range"], 0) >= 2**registers.ADDRESS_BITS


def test_instantiated_ip_packages_every_source(overlay):
    ((_, package),) = overlay.log.get_calls("ipx::package_project")
    core = overlay.log.get_properties("core:")
    names = package["-vendor"], package["-library"], core["name"], core["version"]
    assert overlay.cells["fewpix"] == ":".join(names)
    project = overlay.log.get_properties("project:")
    assert project["ip_repo_paths"] == package["-root_dir"]

    files = {path.name for path in overlay.directory.glob("ip/src/*")}
    assert files == {path.name for path in overlay.directory.glob("rtl/*")} - {"files.f"}
    tops = [value for (_, name, value), _ in overlay.log.get_calls("set_property") if name == "top"]
    assert re.search(
        rf"^module {tops[0]}\b", (overlay.directory / "rtl/fewpix_ip.v").read_text(), re.M
    )


@pytest.mark.parametrize("rtl", ["pynq-z2"], indirect=True)
def test_packaged_sources_are_self_contained(overlay):
    names = " ".join(path.name for path in list_sources(overlay.directory))
    commands = f"read_verilog -sv -defer {names}", "hierarchy -check -top fewpix_ip"
    yosys.run_script(overlay.directory / "ip/src", *commands)
    min(overlay.directory.glob("ip/src/*.mem")).unlink()
    with pytest.raises(FewpixError, match=r"\.mem"):
        yosys.run_script(overlay.directory / "ip/src", *commands)


def test_block_design_matches_simulated_handoff(overlay):
    assert (overlay.directory / BITSTREAM_FILE).is_file()
    assert (overlay.directory / HANDOFF_FILE).is_file()
    handoff = ElementTree.fromstring(render_handoff(overlay.design, overlay.board))
    assert overlay.log.get_addresses() == {
        (entry.get("INSTANCE"), entry.get("SLAVEBUSINTERFACE")): int(entry.get("BASEVALUE"), 0)
        for entry in handoff.iter("MEMRANGE")
    }
    modules = {module.get("INSTANCE"): module for module in handoff.iter("MODULE")}
    for name in ("fewpix", "dma"):
        assert modules[name].get("VLNV") == overlay.cells[name]
    parameters = {
        entry.get("NAME"): entry.get("VALUE") for entry in modules["dma"].iter("PARAMETER")
    }
    defaults = {"c_include_mm2s": "1", "c_include_s2mm": "1"}
    assert parameters.items() <= (defaults | overlay.log.get_config("dma")).items()


def test_board_settings_are_applied(overlay):
    board = overlay.board
    assert {options["-part"] for _, options in overlay.log.get_calls("create_project")} == {
        board.part
    }
    part = overlay.log.get_properties("project:")["board_part"]
    assert part.startswith(board.vivado["board_part"].removesuffix("*"))
    assert ("processing_system7" in overlay.cells["zynq"]) == board.part.startswith("xc7z")
    by_suffix = {
        name.rpartition("_")[2]: value for name, value in overlay.log.get_config("zynq").items()
    }
    assert float(by_suffix["FREQMHZ"]) == board.clock_mhz
    assert int(by_suffix["WIDTH"]) == board.vivado["hp_width"]
    # The mock evaluates the constraints, and rejects any that names a nonexistent port.
    assert overlay.log.get_properties("design:")


def test_parameters_match_vendor_ip(overlay):
    for cell in overlay.cells.keys() - {"fewpix"}:
        configured = {name.removesuffix(".VALUE_SRC") for name in overlay.log.get_config(cell)}
        assert configured == set(overlay.get_ip_entry(cell).get("parameters", "").split())


@pytest.mark.parametrize("name", list_shipped_boards())
@pytest.mark.parametrize("lanes", [1, 2, 16, 128])
def test_dma_configuration_is_valid_at_each_width(mock_vivado, tmp_path, name, lanes):
    overlay = build_vitis_overlay(mock_vivado, tmp_path, name, lanes)
    assert overlay.cells["dma"] == "xilinx.com:ip:axi_dma:7.1"
    dma = overlay.log.get_config("dma")
    assert dma["c_include_sg"] == "0"
    assert dma["c_sg_length_width"] == "26"
    assert int(dma["c_s_axis_s2mm_tdata_width"]) == 8 * lanes
    for channel, role in (("mm2s", "m"), ("s2mm", "s")):
        memory_bits = int(dma[f"c_m_axi_{channel}_data_width"])
        assert memory_bits in (32, 64, 128, 256, 512, 1024)
        assert int(dma[f"c_{role}_axis_{channel}_tdata_width"]) <= memory_bits
        assert int(dma[f"c_{channel}_burst_size"]) * memory_bits // 8 <= 4096


def build_vitis_overlay(mock_vivado, directory, name, lanes=1):
    """Return the block design for a stub Vitis IP that outputs `lanes` pixels in a beat."""
    (directory / "hls/ip").mkdir(parents=True)
    (directory / "hls/ip/component.xml").touch()
    board = load_board(name)
    design = Design(1, "fast-10", name, board.clock_mhz, 64, 26, lanes, {}, "vitis", (48, 64))
    return BlockDesign(mock_vivado, directory, design, board)


@pytest.mark.parametrize("name", list_shipped_boards())
def test_vitis_connections_are_complete(mock_vivado, tmp_path, name):
    overlay = build_vitis_overlay(mock_vivado, tmp_path, name)
    overlay.check_connections("ap_clk", "ap_rst_n", "dma/mm2s_prmry_reset_out_n", "s_axi_control")
    assert not overlay.log.get_calls("ipx::package_project")


def test_vitis_ap_start_is_tied_high(mock_vivado, tmp_path):
    overlay = build_vitis_overlay(mock_vivado, tmp_path, "pynq-z2")
    assert ("start/dout", "fewpix/ap_start") in overlay.nets
    assert overlay.cells["start"] == "xilinx.com:ip:xlconstant"
    assert overlay.log.get_config("start") == {"CONST_WIDTH": "1", "CONST_VAL": "1"}


def test_vitis_ip_names_match_hls_project(mock_vivado, tmp_path):
    board = load_board("pynq-z2")
    design = vitis.write_ip(build_small_model(), board, (16, 32), tmp_path)
    project = tmp_path / vitis.PROJECT_DIRECTORY
    (project / vitis.IP_DIRECTORY).mkdir()
    (project / vitis.IP_DIRECTORY / "component.xml").touch()
    overlay = BlockDesign(mock_vivado, tmp_path, design, board)

    export = r"-vendor (\S+) -library (\S+) -ipname (\S+) -version (\S+)"
    names = re.search(export, (project / "export.tcl").read_text()).groups()
    assert overlay.cells["fewpix"] == ":".join(names)
    source = (project / "fewpix_hls.cpp").read_text()
    streams = {f"fewpix/{port}" for port in re.findall(r"INTERFACE axis port=(\w+)", source)}
    bundles = {f"fewpix/s_axi_{bundle}" for bundle in re.findall(r"bundle=(\w+)", source)}
    endpoints = {
        endpoint for bus in overlay.buses for endpoint in bus if endpoint.startswith("fewpix/")
    }
    assert endpoints == streams | bundles
