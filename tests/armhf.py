"""A 32-bit ARM interpreter for the simulated board: Debian's armhf Python under qemu-user.

The packages are unpacked into fewpix's cache. That needs apt, but no root privileges.
"""

import os
import shutil
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import distributions
from pathlib import Path
from unittest.mock import patch

import pytest

from fewpix import tools
from fewpix.simulation.zynq.environment import ENVIRONMENTS, Environment

KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")
# Debian 12, on any host: later releases have NumPy 2, which pynq does not support.
DEBIAN_RELEASE = "bookworm"
PYTHON_VERSION = "3.11"
ARM_PACKAGES = ("python3-numpy", "python3-cffi")
LAUNCHER = Path(__file__).parent / "board" / "on_board" / "remote_harness.py"


@dataclass(frozen=True)
class ArmEnvironment:
    """An environment of armhf extension modules, plus the pure Python packages of `native`."""

    native: Environment

    def get_interpreter(self):
        """Return the path of a script that starts the emulated interpreter."""
        inputs = [self.native.get_interpreter().parent.parent.name, DEBIAN_RELEASE, ARM_PACKAGES]
        return tools.build_cached("armhf", inputs, self._install) / "python"

    def _install(self, directory):
        root = directory / "root"
        host_architecture = tools.run_program(["dpkg", "--print-architecture"], directory).strip()
        unpack_packages(["qemu-user-static"], host_architecture, directory / "qemu")
        unpack_packages(ARM_PACKAGES, "armhf", root)
        (directory / "qemu/usr/bin/qemu-arm-static").rename(directory / "qemu-arm")
        shutil.rmtree(directory / "qemu")

        python = self.native.get_interpreter()
        native_packages = python.parent.parent / f"lib/python{self.native.version}/site-packages"
        arm_packages = root / "usr/lib/python3/dist-packages"
        (core,) = distributions(name="pydantic_core", path=[str(native_packages)])
        pip = [python, "-I", "-m", "pip", "install", "--no-deps", "--no-compile"]
        platform = ["--platform=manylinux2014_armv7l", f"--python-version={PYTHON_VERSION}"]
        requirement = f"pydantic_core=={core.version}"
        tools.run_program([*pip, *platform, "--target", arm_packages, requirement], directory)
        (arm_packages / "native.pth").write_text(
            f"import site; site.addsitedir({str(native_packages)!r})\n"
        )

        # update-alternatives, which `dpkg -x` does not run, would link BLAS and LAPACK.
        library_root = "$root/usr/lib/arm-linux-gnueabihf"
        libraries = f"{library_root}/blas:{library_root}/lapack"
        script = directory / "python"
        script.write_text(
            '#!/bin/sh\nroot="${0%/*}/root"\n'
            f'exec "${{0%/*}}/qemu-arm" -L "$root" -E "LD_LIBRARY_PATH={libraries}" '
            f'"$root/usr/bin/python{PYTHON_VERSION}" "$@"\n'
        )
        script.chmod(0o755)


def find_debian_mirror():
    """Return the URI of the Debian archive in the host's apt sources, or None."""
    if not (shutil.which("apt-get") and KEYRING.is_file()):
        return None
    command = ["apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)"]
    uris = tools.run_program(command, ".").split()
    return next((uri for uri in uris if uri.endswith(("/debian/", "/debian.list/"))), None)


def unpack_packages(packages, architecture, output_directory):
    """Unpack `packages` and their dependencies, without changing the host's apt state."""
    state = output_directory.with_suffix(".apt")
    for name in ("lists/partial", "archives/partial"):
        (state / name).mkdir(parents=True)
    source = f"deb [signed-by={KEYRING}] {find_debian_mirror()} {DEBIAN_RELEASE} main\n"
    (state / "sources.list").write_text(source)
    (state / "status").touch()
    options = {
        "APT::Architecture": architecture,
        "APT::Architectures": architecture,
        "Acquire::Languages": "none",
        "Debug::NoLocking": "true",
        "Dir::Cache": state,
        "Dir::Etc::SourceList": state / "sources.list",
        "Dir::Etc::SourceParts": os.devnull,
        "Dir::State": state,
        "Dir::State::status": state / "status",
    }
    apt = ["apt-get", *(f"-o{name}={value}" for name, value in options.items())]
    tools.run_program([*apt, "update", "--error-on=any"], state)
    tools.run_program(
        [*apt, "install", "-y", "--download-only", "--no-install-recommends", *packages], state
    )
    for archive in (state / "archives").glob("*.deb"):
        tools.run_program(["dpkg", "-x", archive, output_directory], state)
    shutil.rmtree(state)


@contextmanager
def use_arm_environment(name):
    """Register the emulated PYNQ-Z2 environment as `name`, and yield the prefix of its programs."""
    if not find_debian_mirror():
        pytest.skip("the armhf packages need apt-get, with a Debian archive among its sources")
    native = ENVIRONMENTS["3.0.1"]
    with patch.dict(ENVIRONMENTS, {name: ArmEnvironment(native)}):
        yield [LAUNCHER, native.get_interpreter()]
