"""The PYNQ overlay: Vivado's scripts for a design, and running them where there is a Vivado."""

import json
import re
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path

from fewpix import tools
from fewpix.board.design import Design
from fewpix.board.front_end.registers import RAW_BYTES
from fewpix.board.overlay import BITSTREAM, HANDOFF
from fewpix.compiler.boards import ADDRESS_RANGE, Board, Resources
from fewpix.compiler.front_end import has_front_end
from fewpix.core import assets
from fewpix.core.errors import FewpixError
from fewpix.core.files import PathLike, list_files, open_atomic

ARGUMENTS = ("-mode", "batch", "-nojournal", "-notrace", "-source", "tcl/overlay.tcl")
READING_BITS = 16
# The bytes in a beat that the AXI DMA accepts.
DMA_LANES = (1, 2, 4, 8, 16, 32, 64, 128)
_TIMING = assets.CONSTRAINTS / "front-end.xdc"
_SUMMARY, _USE = "reports/timing.json", "reports/utilization.rpt"

# Where each backend's IP lies, and those of its names that differ.
BACKENDS = {
    "fewpix": {
        "repository": "ip",
        "vlnv": "fewpix:fewpix:fewpix_ip:1.0",
        "clock": "aclk",
        "reset": "aresetn",
        "reset_source": "resets/peripheral_aresetn",
        "registers": "s_axi",
    },
    "vitis": {
        "repository": "hls/ip",
        "vlnv": "fewpix:fewpix:fewpix_hls:1.0",
        "clock": "ap_clk",
        "reset": "ap_rst_n",
        # It has no RESET register that works, so the driver's reset of the DMA empties it too.
        "reset_source": "dma/mm2s_prmry_reset_out_n",
        "registers": "s_axi_control",
    },
}


@dataclass(frozen=True)
class Report:
    """Vivado's figures for an overlay that is routed and meets timing."""

    ip: Resources
    overlay: Resources  # with the DMA and the interconnect
    clock_mhz: float
    setup_slack_ns: float
    hold_slack_ns: float


def write_scripts(design: Design, board: Board, folder: PathLike) -> None:
    """Write tcl/ and constraints/ into a design's folder. They need nothing outside it."""
    if not board.vivado:
        raise FewpixError(f"an overlay needs a [vivado] table in the board file of {board.name}")
    if design.pixel_lanes not in DMA_LANES:
        raise FewpixError(
            f"the DMA takes a power of two of pixels in a beat, up to {DMA_LANES[-1]}, and this "
            f"design sends {design.pixel_lanes}"
        )
    front_end = board.front_end and has_front_end(folder)
    constraints = {"board.xdc": board.vivado.get("constraints")}
    if front_end:
        constraints |= {"pins.xdc": board.vivado["pins"], _TIMING.name: _TIMING}
    copies = {f"constraints/{name}": path for name, path in constraints.items() if path}
    settings = {
        "description": f"Decoder of {design.model}, planned for {board.name}, for frames up to "
        f"{design.max_width} pixels wide",
        "part": board.part,
        "family": board.family,
        "board_part": board.vivado["board_part"],
        "constraints": " ".join(copies),
        "clock_mhz": f"{design.clock_mhz:g}",
        "hp_width": board.vivado["hp_width"],
        **{key: f"0x{at:08X}" for key, at in board.vivado.items() if key.endswith("_address")},
        "address_range": f"0x{ADDRESS_RANGE:08X}",
        "reading_bits": READING_BITS,
        "pixel_bits": 8 * design.pixel_lanes,
        "raw_bits": 8 * RAW_BYTES,
        "front_end": int(front_end),
        "backend": design.backend,
        **BACKENDS[design.backend],
    }
    lines = ["# Written by fewpix synth, from the design and the board file."]
    lines += [f"set fewpix({name}) {tcl_word(str(value))}" for name, value in settings.items()]
    scripts = assets.HARDWARE / "tcl"
    with open_atomic(Path(folder, "tcl"), [*list_files(scripts), "settings.tcl"]) as draft:
        shutil.copytree(scripts, draft)
        (draft / "settings.tcl").write_text("\n".join(lines) + "\n")
    for copy, path in copies.items():
        with open_atomic(Path(folder, copy)) as draft:
            shutil.copyfile(path, draft)


def tcl_word(text: str) -> str:
    """`text` as one Tcl word in which nothing is substituted, in ASCII for any locale."""

    def escape(match: re.Match[str]) -> str:
        digits = match[0].encode("utf-16-be", "surrogatepass").hex()
        return "".join(rf"\u{unit}" for unit in re.findall("....", digits))

    return '"' + re.sub(r"[^\w ,.:/*+-]", escape, text, flags=re.ASCII) + '"'


def get_build_command(folder: PathLike) -> str:
    """The shell command that builds the overlay from the scripts in `folder`."""
    return f"cd {shlex.quote(str(Path(folder).absolute()))} && vivado {shlex.join(ARGUMENTS)}"


def build_overlay(folder: PathLike) -> Report | None:
    """Make fewpix.bit and fewpix.hwh in `folder`; None if Vivado is not on PATH.

    Missed timing is an error, and leaves the reports but no new bitstream.
    """
    vivado = shutil.which("vivado")
    if vivado is None:
        return None
    if not Path(folder, ARGUMENTS[-1]).is_file():
        raise FewpixError(f"{folder} has no {ARGUMENTS[-1]}; `fewpix synth` writes it")
    # An earlier build's figures must not pass for those of a Vivado that quits without an error.
    Path(folder, _SUMMARY).unlink(missing_ok=True)
    tools.run_program([Path(vivado).absolute(), *ARGUMENTS], folder)
    return _report(folder)


def is_built(directory: PathLike) -> bool:
    """Return whether a Vivado build in `directory` has run to its end."""
    return all(Path(directory, name).is_file() for name in (BITSTREAM, HANDOFF, _SUMMARY, _USE))


def load_build_report(folder: PathLike) -> Report | None:
    """The figures of the overlay in `folder`, if a build of it has run to its end."""
    return _report(folder) if is_built(folder) else None


def _report(folder: PathLike) -> Report:
    try:
        timing = json.loads(Path(folder, _SUMMARY).read_bytes())
        used = utilisation(Path(folder, _USE).read_text(errors="replace"))
        return Report(ip=used["fewpix"], overlay=used["overlay_wrapper"], **timing)
    except (OSError, ValueError, KeyError) as error:
        raise FewpixError(
            f"Vivado ended without reports that can be read ({type(error).__name__}: {error}); "
            f"see {Path(folder, 'vivado.log')}"
        ) from error


def utilisation(report: str) -> dict[str, Resources]:
    """The resources of each instance in the text of `report_utilization -hierarchical`."""
    header, *rows = (
        [cell.strip() for cell in line.split("|")[1:-1]]
        for line in report.replace("DSP48", "DSP").splitlines()
        if re.fullmatch(r"\|.*\|.*\|\s*", line)
    )
    table = [dict(zip(header, row, strict=True)) for row in rows]
    return {
        row["Instance"]: Resources(
            dsp=int(row["DSP Blocks"]),
            lut=int(row["Total LUTs"]),
            ff=int(row["FFs"]),
            bram36=int(row["RAMB36"]) + int(row["RAMB18"]) / 2,
            uram=int(row.get("URAM", 0)),
        )
        for row in table
    }
