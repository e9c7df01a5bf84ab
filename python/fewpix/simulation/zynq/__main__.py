"""Run a program on the simulated board: ARCH (-m MODULE | SCRIPT | NOTEBOOK) [ARGUMENT ...]."""

import faulthandler
import runpy
import sys

from fewpix.core.errors import FewpixError
from fewpix.simulation.zynq.device import SimulatedBoard


def main(arch: str, program: str, *arguments: str) -> None:
    """Activate a board with the processor `arch`, "armv7l" or "aarch64", and run `program`."""
    faulthandler.enable()  # prints the traceback of an access to an unmapped buffer
    board = SimulatedBoard(arch)
    board.activate_device()
    sys.argv = [program, *arguments]
    if program == "-m":
        del sys.argv[0]
        runpy.run_module(arguments[0], run_name="__main__", alter_sys=True)
    elif program.endswith(".ipynb"):
        from IPython.core.interactiveshell import InteractiveShell

        InteractiveShell.instance().safe_execfile_ipy(program, raise_exceptions=True)
    else:
        runpy.run_path(program, run_name="__main__")
    board.memory.raise_faults()


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except FewpixError as error:
        sys.exit(f"fewpix: {error}")
