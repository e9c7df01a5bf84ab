"""Find, install and run external programs, and cache their build outputs."""

import argparse
import hashlib
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path
from subprocess import PIPE, STDOUT

from filelock import FileLock
from platformdirs import user_cache_path, user_data_path

from fewpix import conda_forge
from fewpix.core import assets
from fewpix.core.errors import FewpixError, format_python_command
from fewpix.core.files import PathLike, open_atomic

# The (major, minor) versions required. cocotb 2 sets the minimum for Verilator.
MINIMUM_VERSIONS = {"verilator": (5, 36), "yosys": (0, 60)}
_IN_CHECKOUT = (assets.ROOT / "pyproject.toml").is_file()
# The prefix into which `install_programs` installs the programs that are not on PATH.
TOOLS_DIRECTORY = assets.ROOT / ".tools" if _IN_CHECKOUT else user_data_path("fewpix") / "tools"
_SYSTEM_PROGRAMS = ("g++", "make")
# The conda-forge package of each program that only the tests need, in any version.
_TEST_PACKAGES = {"tclsh": "tk", "ccache": "ccache"}


def _get_local_directories() -> list[str]:
    """Return the `bin` of `TOOLS_DIRECTORY`, or nothing while its installation is incomplete."""
    is_incomplete = (TOOLS_DIRECTORY / conda_forge.INCOMPLETE_MARKER).exists()
    return [] if is_incomplete else [str(TOOLS_DIRECTORY / "bin")]


def get_search_path(*directories: str) -> str:
    """Return PATH, followed by `directories` and the local program directory."""
    return os.pathsep.join([*os.get_exec_path(), *directories, *_get_local_directories()])


@cache
def find_program(program: str) -> tuple[Path, str]:
    """Return the path and version of "verilator" or "yosys", from PATH or `TOOLS_DIRECTORY`.

    Raises:
        FewpixError: Neither has the program at its `MINIMUM_VERSIONS` entry or later.
    """
    candidates = (shutil.which(program, path=path) for path in (None, *_get_local_directories()))
    for candidate in filter(None, candidates):
        # Verilator's launcher needs perl, which may exist only in the same directory.
        env = {**os.environ, "PATH": get_search_path(str(Path(candidate).parent))}
        command = [candidate, "--version"]
        banner = subprocess.run(command, env=env, capture_output=True, text=True).stdout
        version = re.search(r"(\d+)\.(\d+)", banner)
        if version and tuple(map(int, version.groups())) >= MINIMUM_VERSIONS[program]:
            return Path(candidate), version[0]
    install_command = format_python_command("fewpix.tools")
    raise FewpixError(f"this needs {_format_requirement(program)}; run: {install_command}")


def _format_requirement(program: str) -> str:
    return "{}>={}.{}".format(program, *MINIMUM_VERSIONS[program])


def get_environment(program: str) -> dict[str, str]:
    """Return environment variables with which `program` finds the compiler in its directory."""
    path = get_search_path(str(find_program(program)[0].parent))
    # Verilator's makefiles prefix each compiler command with OBJCACHE.
    compiler_cache = "ccache" if shutil.which("ccache", path=path) else ""
    return {"OBJCACHE": compiler_cache, **os.environ, "PATH": path}


def run_program(
    command: Sequence[PathLike], directory: PathLike, env: dict[str, str] | None = None
) -> str:
    """Run `command` in the working `directory`, and return its standard output and error.

    Raises:
        FewpixError: The program is not on PATH, or its exit status is not 0. In the second case
            the message has the first error line and the path of the full log.
    """
    program = os.fspath(command[0])
    try:
        result = subprocess.run(command, cwd=directory, env=env, stdout=PIPE, stderr=STDOUT)
    except FileNotFoundError as error:
        remedy = f"; on Debian or Ubuntu, run: sudo apt install {' '.join(_SYSTEM_PROGRAMS)}"
        remedy = remedy if program in _SYSTEM_PROGRAMS else ""
        raise FewpixError(f"this needs {program}, which is not on PATH{remedy}") from error
    output = result.stdout.decode(errors="replace")
    if result.returncode:
        log_path = user_cache_path("fewpix", ensure_exists=True) / f"{Path(program).name}.log"
        log_path.write_text(output)
        lines = output.splitlines() or [f"exit status {result.returncode}"]
        # Informational lines can contain "error" too, so a line that starts with it has priority.
        patterns = (r"^%?error\b", r"\berror\b")
        matches = (line for pattern in patterns for line in lines if re.search(pattern, line, re.I))
        cause = next(matches, lines[-1]).strip()
        raise FewpixError(f"{Path(program).name} failed: {cause} (full log: {log_path})")
    return output


def build_cached(kind: str, inputs: Iterable[object], build: Callable[[Path], object]) -> Path:
    """Return the cache directory for `inputs`, and build it atomically on a cache miss.

    A file lock makes concurrent callers share one build.

    Args:
        kind: The prefix of the directory's name.
        inputs: The cache key. A `Path` is hashed by its content, any other value by its `repr`.
        build: Writes the outputs into the empty directory that it receives.
    """
    digest = hashlib.sha256()
    for item in inputs:
        content = item.read_bytes() if isinstance(item, Path) else repr(item).encode()
        digest.update(hashlib.sha256(content).digest())
    directory = user_cache_path("fewpix", ensure_exists=True) / f"{kind}-{digest.hexdigest()[:20]}"
    with FileLock(f"{directory}.lock"):
        if not directory.is_dir():
            with open_atomic(directory) as staged:
                staged.mkdir()
                build(staged)
    return directory


def install_from_conda_forge(packages: Sequence[str], prefix: Path, reason: str) -> None:
    """Install `packages` into the environment at `prefix`. `reason` prefixes an error message."""
    print(f"Installing {', '.join(packages)} into {prefix}", file=sys.stderr)
    try:
        # A subprocess, because the caller may be inside an event loop, as in a notebook.
        run_program([sys.executable, "-P", conda_forge.__file__, prefix, *packages], ".")
    except FewpixError as error:
        raise FewpixError(f"{reason}; {str(error).partition('Error: ')[2] or error}") from error


def install_programs(for_tests: bool = False) -> None:
    """Install missing programs into `TOOLS_DIRECTORY`. `for_tests` adds tclsh and ccache."""
    missing = []
    for program in MINIMUM_VERSIONS:
        try:
            find_program(program)
        except FewpixError:
            missing.append(_format_requirement(program))
    if for_tests:
        path = get_search_path()
        missing += [p for name, p in _TEST_PACKAGES.items() if not shutil.which(name, path=path)]
    if missing:
        install_from_conda_forge(missing, TOOLS_DIRECTORY, f"PATH lacks {', '.join(missing)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Install Verilator and Yosys, if PATH lacks them.")
    parser.add_argument("--for-tests", action="store_true", help="also install tclsh and ccache")
    try:
        install_programs(parser.parse_args().for_tests)
    except FewpixError as error:
        sys.exit(f"fewpix: {error}")
