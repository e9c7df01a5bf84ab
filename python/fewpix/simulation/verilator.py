"""Compile a design's RTL with Verilator into a shared library, which a harness class loads."""

import os
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from fewpix import tools
from fewpix.compiler import front_end
from fewpix.compiler.sources import TOP_MODULE, list_sources
from fewpix.core.assets import HARDWARE
from fewpix.core.files import PathLike

_HARNESS_HEADER = HARDWARE / "sim" / "ip.h"
_LIBRARY_NAME = "harness.so"
_VERILATOR_OPTIONS = (
    *("--cc", "--exe", "-o", _LIBRARY_NAME, "--Mdir", "objects", "-O3"),
    *("--x-initial", "unique", "--no-timing", "--no-assert", "-Wno-fatal"),
    # One file of short functions compiles several times faster than many files or long functions.
    *("--output-split", "0", "--output-split-cfuncs", "300"),
    # Isolate the symbols: the process may have loaded other designs, or an older libstdc++.
    *("-CFLAGS", "-fPIC -fvisibility=hidden"),
    *("-LDFLAGS", "-shared -static-libstdc++ -static-libgcc -Wl,--exclude-libs,ALL"),
)
_MAKE_VARIABLES = ("OPT_FAST=-O1", "OPT_GLOBAL=-O0")


def build_library(
    directory: PathLike, top: str = TOP_MODULE, harness_name: str = "harness.cpp"
) -> Path:
    """Return the simulation library of the RTL in `directory`, cached by the RTL's contents.

    Args:
        directory: The directory that contains `rtl/`.
        top: The top module. By default it is the decoder IP, which `Harness` drives.
        harness_name: The file in hw/sim that implements the library's C interface.
    """
    sources = [*list_sources(directory), _HARNESS_HEADER.with_name(harness_name)]
    options = ("--top-module", top, *_VERILATOR_OPTIONS)
    verilator, version = tools.find_program("verilator")

    def compile_sources(output_directory: Path) -> None:
        print("Compiling the RTL with Verilator; later runs reuse it.", file=sys.stderr)
        # Make fails in a path that contains a space, as that of the cache may.
        with TemporaryDirectory() as temporary:
            names = [Path(shutil.copy(source, temporary)).name for source in sources]
            shutil.copy(_HARNESS_HEADER, temporary)
            environment = tools.get_environment("verilator")
            tools.run_program([verilator, *options, *names], temporary, environment)
            make = ["make", f"-j{os.cpu_count()}", "-f", f"V{top}.mk", f"PYTHON3={sys.executable}"]
            tools.run_program([*make, *_MAKE_VARIABLES], Path(temporary, "objects"), environment)
            shutil.move(Path(temporary, "objects", _LIBRARY_NAME), output_directory)

    key = [version, options, _MAKE_VARIABLES, _HARNESS_HEADER, *sources]
    return tools.build_cached("verilated", key, compile_sources) / _LIBRARY_NAME


def build_front_end(design_directory: PathLike) -> Path:
    """Return the simulation library of a design's front end, which `FrontEndHarness` loads."""
    directory = Path(design_directory, front_end.FRONT_END_DIRECTORY)
    return build_library(directory, front_end.TOP_MODULE, "front_end.cpp")
