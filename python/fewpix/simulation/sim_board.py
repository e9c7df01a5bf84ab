"""Run a program with the unmodified pynq on a simulated Zynq, whose fabric is the Verilated IP.

`python -m fewpix.simulation.sim_board DIRECTORY PROGRAM` runs a script or a notebook there.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from fewpix.board.overlay import BITSTREAM_FILE, HANDOFF_FILE
from fewpix.compiler.boards import load_board
from fewpix.core.errors import FewpixError, require_extra
from fewpix.core.files import PathLike
from fewpix.simulation.zynq.environment import ENVIRONMENTS
from fewpix.simulation.zynq.handoff import render_handoff

DEFAULT_PYNQ = "newest"
# Environment variables that would make pynq search for real devices.
_DEVICE_VARIABLES = ("XILINX_XRT", "PYNQ_REMOTE_DEVICES")


def run_program(
    directory: PathLike,
    program: Sequence[PathLike],
    board: PathLike | None = None,
    pynq: str = DEFAULT_PYNQ,
    capture: bool = False,
    light: PathLike | None = None,
) -> subprocess.CompletedProcess[str]:
    """Run a program in a design directory, on the simulated board.

    Args:
        directory: The design directory. Files that the program creates are moved there afterwards.
        program: A script, a notebook or `-m` and a module, followed by its arguments.
        board: A board name or file. By default it is the design's board.
        pynq: The pynq release, as a key of `ENVIRONMENTS`.
        capture: Whether to capture stdout and stderr.
        light: An array file of the front end's ADC output for each SLM frame.
    """
    with boot_board(directory, board, pynq, light) as (python, view, environment):
        command = [*python, *program]
        return subprocess.run(command, cwd=view, env=environment, capture_output=capture, text=True)


@contextmanager
def boot_board(
    directory: PathLike, board: PathLike | None, pynq: str, light: PathLike | None
) -> Iterator[tuple[list[PathLike], Path, dict[str, str]]]:
    """Set up the simulated board. The arguments are those of `run_program`.

    Yields:
        The command that starts the board's Python, its working directory, and its environment.
    """
    # These need the `hardware` extra, whose absence `main` reports.
    from fewpix.compiler.backend import load_rtl_design
    from fewpix.compiler.front_end import has_front_end
    from fewpix.simulation.verilator import build_front_end, build_library

    design, directory = load_rtl_design(directory), Path(directory).resolve()
    platform = load_board(board or design.board)
    if not platform.vivado:
        raise FewpixError(f"the board {platform.name} has no [vivado] table with its addresses")
    uses_front_end = platform.has_front_end_pins and has_front_end(directory)
    if light and not uses_front_end:
        raise FewpixError(f"the design in {directory} has no front end to receive the ADC input")
    # The simulated bitstream is JSON that names the libraries and data to load.
    fabric = {"library": str(build_library(directory)), "ip": str(directory)}
    if uses_front_end:
        fabric["front_end"] = str(build_front_end(directory))
    architecture = "armv7l" if platform.family == "xc7" else "aarch64"
    python = ENVIRONMENTS[pynq].get_interpreter(), "-E", "-s", "-m", "fewpix.simulation.zynq"
    environment = {key: value for key, value in os.environ.items() if key not in _DEVICE_VARIABLES}

    # A view made of symbolic links keeps the simulated overlay out of the design directory.
    with TemporaryDirectory() as temporary:
        view = Path(temporary)
        if light:
            from fewpix.io.array_io import read_numeric_array

            fabric["light"] = str(view / ".light.npy")
            np.save(fabric["light"], read_numeric_array(light))
        (view / BITSTREAM_FILE).write_text(json.dumps(fabric))
        (view / HANDOFF_FILE).write_bytes(render_handoff(design, platform, uses_front_end))
        (view / "fewpix").symlink_to(Path(__file__).parents[1])
        for entry in directory.iterdir():
            if not (view / entry.name).exists():
                (view / entry.name).symlink_to(entry)
        initial_entries = set(view.iterdir())
        try:
            yield [*python, architecture], view, environment
        finally:
            for entry in set(view.iterdir()) - initial_entries:
                shutil.move(entry, directory)


def main() -> None:
    """Run the program that the command line names, and exit with its status."""
    parser = argparse.ArgumentParser(
        prog="python -m fewpix.simulation.sim_board",
        description="Run a script or notebook in a design directory, on the simulated board.",
    )
    parser.add_argument("--pynq", choices=ENVIRONMENTS, default=DEFAULT_PYNQ)
    parser.add_argument("--board", help="the board file, if the design is not for a shipped board")
    parser.add_argument("--light", help="a file of the front end's ADC codes for each SLM frame")
    parser.add_argument("directory", help="the design that `fewpix synth` wrote")
    parser.add_argument("program", nargs="?", type=Path, help="by default, the self-test")
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    args = parser.parse_args()
    if args.program and not args.program.is_file():
        parser.error(f"there is no file {args.program}")
    program = [args.program.resolve(), *args.arguments] if args.program else ["-m", "fewpix.board"]
    try:
        with require_extra("hardware"):
            process = run_program(args.directory, program, args.board, args.pynq, light=args.light)
    except (FewpixError, OSError) as error:
        sys.exit(f"fewpix: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
    sys.exit(process.returncode)


if __name__ == "__main__":
    main()
