"""Counting the resources of a design, in total and for each stage, with Yosys."""

import json
import re
import shutil
import sys
from functools import cache
from pathlib import Path

from fewpix import tools
from fewpix.compiler import front_end
from fewpix.compiler.boards import Resources
from fewpix.compiler.rtl.netlist import TABLE_CONTENT_PARAMETERS
from fewpix.compiler.sources import TOP_MODULE, list_sources
from fewpix.core.errors import FewpixError
from fewpix.core.files import PathLike

CORE_MODULE = "fewpix_core"
# Yosys selection of the modules whose hierarchy is kept: every module that the core instantiates
# except the broadcasts, and the submodules that have many identical instances.
_KEPT_MODULES = (
    f"{CORE_MODULE}/c:* %M *fewpix_axis_broadcast* %d {CORE_MODULE} "
    "*fewpix_fifo* *fewpix_requantiser* *fewpix_dsp_chain* *fewpix_digit_chain*"
)
# Cell types by the number of LUTs that they occupy as logic, inverters, shift registers or memory.
_LUT_CELLS = {
    1: "LUT1 LUT2 LUT3 LUT4 LUT5 LUT6 LUT6_2 INV SRL16E SRLC32E RAM32X1S RAM64X1S",
    2: "RAM32X1D RAM64X1D RAM128X1S",
    4: "RAM32M RAM64M RAM128X1D RAM256X1S",
    8: "RAM32M16 RAM64M8 RAM256X1D RAM512X1S RAM32X16DR8 RAM64X8SW",
}
_CELL_RESOURCES = {
    **{cell: Resources(lut=count) for count, cells in _LUT_CELLS.items() for cell in cells.split()},
    **dict.fromkeys(("FDRE", "FDSE", "FDCE", "FDPE"), Resources(ff=1)),
    **dict.fromkeys(("DSP48E1", "DSP48E2"), Resources(dsp=1)),
    **dict.fromkeys(("RAMB18E1", "RAMB18E2"), Resources(bram36=0.5)),
    **dict.fromkeys(("RAMB36E1", "RAMB36E2"), Resources(bram36=1)),
    "URAM288": Resources(uram=1),
    **dict.fromkeys(("CARRY4", "CARRY8", "MUXF7", "MUXF8", "MUXF9", "$scopeinfo"), Resources()),
}


def run_script(directory: PathLike, *commands: str) -> None:
    """Run the Yosys `commands` in the working directory `directory`."""
    tools.run_program([tools.find_program("yosys")[0], "-q", "-p", "; ".join(commands)], directory)


def count_resources(directory: PathLike, family: str) -> tuple[Resources, dict[str, Resources]]:
    """Return the resources of the decoder IP, and those of each instance in its core by name.

    Args:
        directory: The design directory.
        family: The device family: "xc7" or "xcup".
    """
    return _count_module_resources(directory, family, TOP_MODULE, _KEPT_MODULES)


def count_front_end_resources(directory: PathLike, family: str) -> Resources:
    """Return the resources of the front end in the design `directory`, for device `family`."""
    front_end_directory = Path(directory, front_end.FRONT_END_DIRECTORY)
    return _count_module_resources(
        front_end_directory, family, front_end.TOP_MODULE, front_end.TOP_MODULE
    )[0]


def _count_module_resources(
    directory: PathLike, family: str, top: str, kept_modules: str
) -> tuple[Resources, dict[str, Resources]]:
    """Return the resources of module `top`, and of each instance in `CORE_MODULE` if it exists."""
    # With the table contents and indices set to 0, identical stages are synthesised once, and
    # designs that differ only in their weights share a cache entry.
    contents = re.compile(rf"\.({'|'.join(TABLE_CONTENT_PARAMETERS)})\(\d+\)")
    sources = {p.name: contents.sub(r".\1(0)", p.read_text()) for p in list_sources(directory)}
    uram_option = " -uram" if family == "xcup" else ""
    commands = (
        f"read_verilog -sv -defer {' '.join(sources)}",
        f"hierarchy -top {top}",  # synth_xilinx checks it, after it has read the primitives
        f"setattr -mod -set keep_hierarchy 1 {kept_modules}",
        f"synth_xilinx -family {family} -top {top} -flatten -noiopad -noclkbuf{uram_option}",
        "write_json netlist.json",
    )

    def run_synthesis(cache_directory: Path) -> None:
        print("Synthesising with Yosys.", file=sys.stderr)
        (work_directory := cache_directory / "work").mkdir()
        for name, text in sources.items():
            (work_directory / name).write_text(text)
        run_script(work_directory, *commands)
        netlist = json.loads((work_directory / "netlist.json").read_bytes())
        cell_types = {
            name: {instance: cell["type"] for instance, cell in module["cells"].items()}
            for name, module in netlist["modules"].items()
            if module["attributes"].keys().isdisjoint({"blackbox", "whitebox"})
        }
        (cache_directory / "counts.json").write_text(json.dumps(cell_types))
        shutil.rmtree(work_directory)

    cache_key = [tools.find_program("yosys")[1], commands, sources]
    counts_path = tools.build_cached("yosys", cache_key, run_synthesis) / "counts.json"
    modules: dict[str, dict[str, str]] = json.loads(counts_path.read_bytes())

    @cache
    def sum_resources(cell_type: str) -> Resources:
        if cell_type in _CELL_RESOURCES:
            return _CELL_RESOURCES[cell_type]
        if cell_type not in modules:
            raise FewpixError(f"the Yosys netlist has a {cell_type} cell of unknown resource cost")
        return sum(map(sum_resources, modules[cell_type].values()), Resources())

    cells = modules.get(CORE_MODULE, {}).items()
    instances = {name: sum_resources(module) for name, module in cells if module in modules}
    return sum_resources(top), instances
