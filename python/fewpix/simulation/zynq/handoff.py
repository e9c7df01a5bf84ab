"""Generation of the subset of Vivado's hardware handoff (`.hwh`) that pynq reads."""

from xml.etree.ElementTree import Element, SubElement, tostring

from fewpix.board.design import Design
from fewpix.board.front_end.registers import RAW_BYTES
from fewpix.compiler.boards import ADDRESS_RANGE, Board

LENGTH_BITS = 26
_DMA_VLNV, _AXI_VLNV = "xilinx.com:ip:axi_dma:7.1", "xilinx.com:interface:aximm:1.0"
# The VLNV and the master port of each processing system.
_ZYNQ_7000 = "xilinx.com:ip:processing_system7:5.5", "M_AXI_GP0"
_ZYNQ_ULTRASCALE = "xilinx.com:ip:zynq_ultra_ps_e:3.4", "M_AXI_HPM0_FPD"


def render_handoff(design: Design, board: Board, front_end: bool = False) -> bytes:
    """Return the `.hwh` XML of the simulated block design, optionally with a front end."""
    system = Element("EDKSYSTEM", EDWVERSION="1.2")
    SubElement(system, "SYSTEMINFO", NAME="fewpix_sim_board")
    SubElement(system, "EXTERNALPORTS")
    modules = SubElement(system, "MODULES")

    def add_module(name: str, vlnv: str, port: str, role: str, parameters: dict) -> Element:
        module = SubElement(modules, "MODULE", INSTANCE=name, FULLNAME=f"/{name}")
        module.attrib.update(MODTYPE=vlnv.split(":")[2], VLNV=vlnv)
        parameter_list = SubElement(module, "PARAMETERS")
        for key, value in parameters.items():
            SubElement(parameter_list, "PARAMETER", NAME=key, VALUE=str(value))
        interfaces = SubElement(module, "BUSINTERFACES")
        SubElement(interfaces, "BUSINTERFACE", NAME=port, TYPE=role, VLNV=_AXI_VLNV)
        return module

    def add_slave(name: str, vlnv: str, port: str, address_key: str, parameters: dict) -> None:
        add_module(name, vlnv, port, "SLAVE", parameters)
        base = board.vivado[address_key]
        entry = SubElement(memory_map, "MEMRANGE", ADDRESSBLOCK="Reg", MEMTYPE="REGISTER")
        entry.attrib.update(BASEVALUE=hex(base), HIGHVALUE=hex(base + ADDRESS_RANGE - 1))
        entry.attrib.update(INSTANCE=name, MASTERBUSINTERFACE=master_port, SLAVEBUSINTERFACE=port)

    def add_dma(name: str, beat_bytes: int, has_send_channel: bool) -> None:
        port_width = board.vivado["hp_width"]
        parameters = {
            "c_include_sg": 0,
            "c_addr_width": 32,
            "c_sg_length_width": LENGTH_BITS,
            "c_include_mm2s": int(has_send_channel),
            "c_include_s2mm": 1,
            **({"c_m_axi_mm2s_data_width": port_width} if has_send_channel else {}),
            "c_m_axi_s2mm_data_width": max(port_width, 8 * beat_bytes),
            "c_s_axis_s2mm_tdata_width": 8 * beat_bytes,
        }
        add_slave(name, _DMA_VLNV, "S_AXI_LITE", f"{name}_address", parameters)

    processor_vlnv, master_port = _ZYNQ_7000 if board.family == "xc7" else _ZYNQ_ULTRASCALE
    clock_parameters = _build_clock_parameters(design, board)
    processor = add_module("ps", processor_vlnv, master_port, "MASTER", clock_parameters)
    memory_map = SubElement(processor, "MEMORYMAP")
    add_slave("fewpix", "fewpix:fewpix:fewpix_ip:1.0", "s_axi", "ip_address", {})
    add_dma("dma", design.pixel_lanes, has_send_channel=True)
    if front_end:
        front_end_vlnv = "fewpix:fewpix:fewpix_front_end:1.0"
        add_slave("front_end", front_end_vlnv, "s_axi", "front_end_address", {})
        add_dma("raw_dma", RAW_BYTES, has_send_channel=False)
    return tostring(system)


def _build_clock_parameters(design: Design, board: Board) -> dict[str, object]:
    """Return dividers for a 1600 MHz PLL. As in real builds, the board's PLL differs from that."""
    parameters: dict[str, object] = {}
    for index in range(4):
        if board.family == "xc7":
            enable, prefix = f"PCW_FPGA_FCLK{index}_ENABLE", f"PCW_FCLK{index}_PERIPHERAL_"
            parameters[f"{prefix}CLKSRC"] = "IO PLL"
        else:
            enable, prefix = f"PSU__FPGA_PL{index}_ENABLE", f"PSU__CRL_APB__PL{index}_REF_CTRL__"
            parameters[f"{prefix}SRCSEL"] = "IOPLL"
        parameters |= {
            enable: int(index == 0),
            f"{prefix}DIVISOR0": min(round(1600 / design.clock_mhz), 63),
            f"{prefix}DIVISOR1": 1,
            # pynq 4 no longer supports the Zynq-7000, and reads the frequency only from this key.
            f"PSU__CRL_APB__PL{index}_REF_CTRL__ACT_FREQMHZ": design.clock_mhz,
        }
    return parameters
