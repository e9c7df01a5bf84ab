"""Separate Python environments for pynq, whose pinned dependencies conflict with fewpix's."""

import sys
from dataclasses import dataclass
from pathlib import Path

from fewpix import tools

# Every PYNQ image includes these packages, for its notebooks.
NOTEBOOK_PACKAGES = ("nbformat", "pillow")


@dataclass(frozen=True)
class Environment:
    """The pip requirements `packages`, and a Python `version` for which they all have wheels."""

    version: str
    packages: tuple[str, ...]

    def get_interpreter(self) -> Path:
        """Return the interpreter's path. The first call installs it, which needs the network."""
        return tools.build_cached("pynq", [self], self._install) / "bin" / "python"

    def _install(self, directory: Path) -> None:
        print(f"Installing {self.packages[0]} for the simulated board, once", file=sys.stderr)
        directory.rmdir()
        reason = f"{self.packages[0]} needs Python {self.version}"
        tools.install_from_conda_forge([f"python={self.version}", "pip"], directory, reason)
        pip = [str(directory / "bin" / "python"), "-I", "-m", "pip", "install", "--no-compile"]
        tools.run_program([*pip, *self.packages, *NOTEBOOK_PACKAGES], directory)


ENVIRONMENTS = {
    "newest": Environment("3.12", ("pynq>=4",)),
    # The versions in the PYNQ-Z2's SD card images.
    "3.1.2": Environment("3.10", ("pynq==3.1.2", "numpy==1.21.5", "pycparser<3")),
    "3.0.1": Environment("3.10", ("pynq==3.0.1", "numpy==1.21.5", "pycparser<3")),
}
