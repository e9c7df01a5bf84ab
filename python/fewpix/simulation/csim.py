"""Compile a Vitis project's C++ with g++, and run packets through its test bench."""

import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from fewpix import tools
from fewpix.board.registers import ADDRESS_BITS, Register
from fewpix.core.assets import HARDWARE
from fewpix.core.errors import FewpixError

# -O2 is slower both to compile and to run. Without NDEBUG, the vendor's rounding code fails an
# assertion on an unused bit whenever a shift is wider than the value.
_COMPILER_FLAGS = ("-std=c++14", "-O1", "-DNDEBUG", "-fwhole-program", "-w")
_SOURCE_NAMES = ("firmware/decoder.cpp", "fewpix_hls.cpp", "testbench.cpp")
# Headers that replace the vendor's in simulation.
_STUB_DIRECTORY = HARDWARE / "hls" / "csim"


class Response(NamedTuple):
    """The IP's output for one input packet.

    Attributes:
        pixels: The output packet, as a flat uint8 array.
        registers: The value of each register after that packet.
    """

    pixels: np.ndarray
    registers: dict[Register, int]


def simulate_packets(directory: Path, packets: Sequence[np.ndarray]) -> list[Response]:
    """Send packets of int16 measurements, each ending in TLAST, to the project in `directory`."""
    executable = _build_test_bench(directory.resolve())
    with TemporaryDirectory() as temporary:
        input_path, output_path = Path(temporary, "input"), Path(temporary, "output")
        with input_path.open("wb") as file:
            for packet in packets:
                file.write(np.uint32(packet.size).tobytes() + packet.astype(np.int16).tobytes())
        # hls4ml reads the weights from the working directory. It reports the misuse of a stream
        # only as a warning, so any output is a failure.
        if log := tools.run_program([executable, input_path, output_path], directory / "firmware"):
            raise FewpixError(f"the C simulation failed: {log.splitlines()[0]}")
        responses = []
        with output_path.open("rb") as file:
            for _ in packets:
                *words, length = np.fromfile(file, np.uint32, 2**ADDRESS_BITS // 4 + 1).tolist()
                registers = {register: words[register // 4] for register in Register}
                responses.append(Response(np.fromfile(file, np.uint8, length), registers))
    return responses


def _build_test_bench(project: Path) -> Path:
    """Return the test bench executable of `project`, cached by the contents of its sources."""

    def compile_sources(directory: Path) -> None:
        print("Compiling the C simulation", file=sys.stderr)
        # One translation unit, because the vendor's headers take seconds to parse.
        (directory / "all.cpp").write_text("".join(f'#include "{n}"\n' for n in _SOURCE_NAMES))
        # An unnecessary `volatile` in the vendor's integer type prevents register allocation, and
        # makes the simulation five times slower. Removing it does not change the results.
        vendor_types = shutil.copytree(project / "firmware" / "ap_types", directory / "ap_types")
        header, method = vendor_types / "etc" / "ap_private.h", b"clearUnusedBits(void)"
        header.write_bytes(header.read_bytes().replace(method + b" volatile", method))
        includes = [f"-I{path}" for path in (_STUB_DIRECTORY, project, vendor_types)]
        tools.run_program(["g++", *_COMPILER_FLAGS, *includes, "all.cpp", "-o", "csim"], directory)
        shutil.rmtree(vendor_types)

    headers = [*project.glob("*.h"), *project.glob("firmware/**/*.h"), *_STUB_DIRECTORY.iterdir()]
    key = [_COMPILER_FLAGS, *(project / name for name in _SOURCE_NAMES), *sorted(headers)]
    return tools.build_cached("hls-csim", key, compile_sources) / "csim"
