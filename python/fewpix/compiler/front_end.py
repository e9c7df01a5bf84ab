"""Write the acquisition front end, whose RTL is the same for every model and board."""

from pathlib import Path

from fewpix.board.front_end import registers
from fewpix.compiler.sources import write_sources
from fewpix.core.assets import HARDWARE
from fewpix.core.files import PathLike

TOP_MODULE = "fewpix_front_end"
# A subdirectory of the design directory, with the same layout: `rtl/` and, once packaged, `ip/`.
FRONT_END_DIRECTORY = "front_end"
_PACKAGE = f"{TOP_MODULE}_pkg.sv"
_SHARED_MODULES = ("fewpix_ram.sv", "fewpix_fifo.sv", "fewpix_register_port.sv")


def write_front_end(design_directory: PathLike) -> Path:
    """Write the front end's RTL into `design_directory`, and return its subdirectory there."""
    directory = Path(design_directory, FRONT_END_DIRECTORY)
    modules = [HARDWARE / "rtl" / name for name in _SHARED_MODULES]
    modules += sorted((HARDWARE / FRONT_END_DIRECTORY).glob("*.sv"))
    write_sources(directory / "rtl", modules, (_PACKAGE, f"{TOP_MODULE}.v"), map=registers)
    return directory


def has_front_end(design_directory: PathLike) -> bool:
    """Return whether `design_directory` contains the front end's RTL."""
    return Path(design_directory, FRONT_END_DIRECTORY, "rtl", _PACKAGE).is_file()
