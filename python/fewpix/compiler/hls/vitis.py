"""Write and export the Vitis HLS project: hls4ml's C++ behind the IP's streams and registers."""

import hashlib
import io
import re
import shlex
import shutil
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

import numpy as np

from fewpix import tools
from fewpix.board.design import Design, get_weights_path
from fewpix.board.registers import MAGIC, MAX_HEIGHT, Register, Status
from fewpix.compiler.boards import Board
from fewpix.compiler.cache import compile_cached
from fewpix.compiler.hls.folding import Folding, count_port_cycles
from fewpix.compiler.rtl.netlist import digest_to_register
from fewpix.compiler.sources import create_weights
from fewpix.compiler.templates import render_template
from fewpix.core.assets import HARDWARE
from fewpix.core.errors import FewpixError
from fewpix.core.files import PathLike, open_atomic
from fewpix.graph.decoder_spec import DecoderSpec
from fewpix.sensing.operator import Size

# The project's subdirectory of a design, and the exported IP's subdirectory of the project.
PROJECT_DIRECTORY = "hls"
IP_DIRECTORY = "ip"
# Alternatives, run in the project directory. The second is for Vitis releases before 2023.2.
_EXPORT_COMMANDS = ("vitis-run --mode hls --tcl export.tcl", "vitis_hls -f export.tcl")


def write_project(model: DecoderSpec, board: Board, size: Size, directory: PathLike) -> Design:
    """Replace `directory` with the project for frames of `size`, (height, width) in pixels.

    Returns:
        The project's description. Its `plan` has the multiplier count, the reuse factors, and an
        estimate of the cycles between consecutive frames of a stream.

    Raises:
        FewpixError: `size` or the board's part is invalid, or `directory` contains other files.
    """
    # hls4ml is slow to import, and a cached project does not need it.
    from fewpix.compiler.hls.vitis_model import convert_to_vitis, list_static_counters

    height, width = size = int(size[0]), int(size[1])
    if not 1 <= min(size) <= max(size) <= MAX_HEIGHT:
        raise FewpixError(f"a frame's sides must be 1 to {MAX_HEIGHT} pixels, not {height}x{width}")
    # hls4ml writes the part into Tcl without quoting.
    if not re.fullmatch(r"[\w.-]+", board.part):
        raise FewpixError(f"the part of the board {board.name}, {board.part!r}, is not a part name")
    if any(Path(directory).glob("*")) and not Path(directory, "fewpix_hls.cpp").is_file():
        raise FewpixError(f"{directory} contains something other than a Vitis project of fewpix")
    graph, tiles = model.decoder, model.sensing.tiling.count_tiles(size)
    with open_atomic(directory) as staging, redirect_stdout(io.StringIO()):
        network, foldings = convert_to_vitis(graph, tiles, board)
        network.config.config["OutputDir"] = str(staging)
        network.write()
        design = _describe_design(model, board, size, foldings)
        design.save(staging)
        constants = {
            Register.MAGIC: MAGIC,
            Register.DESIGN: design.identity,
            Register.WEIGHTS: digest_to_register(model.identity),
            Register.MAX_WIDTH: width,
            Register.MAX_READINGS: graph.input_channels,
            Register.HEIGHT: height,
            Register.WIDTH: width,
            Register.READINGS: graph.input_channels,
        }
        context = {
            "Status": Status,
            "constants": constants,
            "registers": sorted([*constants, Register.STATUS, Register.FRAMES]),
            "size": size,
            "measurement_limit": graph.input.fixed_format.high,
            "input": network.get_input_variables()[0],
            "output": network.get_output_variables()[0],
            "counters": list_static_counters(network),
        }
        for template in (HARDWARE / "hls").glob("*.jinja"):
            (staging / template.stem).write_text(render_template(template, **context))
        shutil.copy(HARDWARE / "hls" / "testbench.cpp", staging)
    return design


def build_cached_project(model: DecoderSpec, board: Board, size: Size) -> Path:
    """Return the cached output directory of `write_project`."""
    write_entry = partial(write_project, model, board, size)
    return compile_cached("hls-project", model, (board, size), write_entry)


def write_ip(model: DecoderSpec, board: Board, size: Size, directory: PathLike) -> Design:
    """Write a design directory: the project, and the files that the overlay and driver read."""
    design = write_project(model, board, size, Path(directory, PROJECT_DIRECTORY))
    # The weights are compiled in, so loading them takes no register writes.
    weights = create_weights(model, design.identity, np.empty((0, 2), np.uint32))
    weights.save(get_weights_path(directory, model.name))
    design.save(directory)
    return design


def export_ip(directory: PathLike) -> list[str]:
    """Run Vitis to synthesise the project of the design in `directory` and export its IP.

    Returns:
        No commands or, if Vitis is not on PATH, the one shell command that remains to be run.

    Raises:
        FewpixError: `directory` has no project, or Vitis fails or exports nothing.
    """
    project = Path(directory, PROJECT_DIRECTORY)
    Design.load(project)
    for command in map(str.split, _EXPORT_COMMANDS):
        if shutil.which(command[0]):
            tools.run_program(command, project)
            if (project / IP_DIRECTORY / "component.xml").is_file():
                return []
            raise FewpixError(f"{command[0]} ended without exporting an IP; see {project} for logs")
    return [f"cd {shlex.quote(str(project.absolute()))} && {_EXPORT_COMMANDS[0]}"]


def _describe_design(
    model: DecoderSpec, board: Board, size: Size, foldings: dict[str, Folding]
) -> Design:
    port_cycles = count_port_cycles(model.decoder, model.sensing.tiling.count_tiles(size))
    # These keys, in this order, are stored in design.json and hashed into the design's identity.
    plan = {
        "decoder": model.identity,
        "cycles": max([port_cycles, *(folding.frame_cycles for folding in foldings.values())]),
        "multipliers": sum(folding.multipliers for folding in foldings.values()),
        "reuse": {name: folding.reuse_factor for name, folding in foldings.items()},
    }
    digest = hashlib.sha256(repr((board.part, board.clock_mhz, size, plan)).encode())
    return Design(
        identity=digest_to_register(digest.hexdigest()),
        model=model.name,
        board=board.name,
        clock_mhz=board.clock_mhz,
        max_width=size[1],
        max_measurements=model.decoder.input_channels,
        pixel_lanes=1,
        plan=plan,
        backend="vitis",
        fixed_size=size,
        is_masked=bool(model.basis),
    )
