"""Program discovery and the build cache."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from fewpix import FewpixError, tools
from fewpix.conda_forge import INCOMPLETE_MARKER


@pytest.fixture(autouse=True)
def isolate_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


def test_concurrent_builds_share_one_result():
    builds = []

    def build_slowly(directory):
        builds.append(directory)
        (directory / "first").touch()
        time.sleep(0.2)
        (directory / "last").touch()

    def list_outputs(_):
        return sorted(path.name for path in tools.build_cached("test", [1], build_slowly).iterdir())

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(list_outputs, range(3))) == [["first", "last"]] * 3
    assert len(builds) == 1


def test_killed_build_leaves_no_result_or_lock():
    program = (
        "import os; from fewpix import tools\n"
        "def build(directory): (directory / 'partial').touch(); os.kill(os.getpid(), 9)\n"
        "tools.build_cached('test', [1], build)"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == -9
    directory = tools.build_cached("test", [1], lambda staged: (staged / "complete").touch())
    assert [path.name for path in directory.iterdir()] == ["complete"]


def test_cache_key_uses_file_content(tmp_path):
    def build_from_file(name, content):
        (tmp_path / name).write_text(content)
        return tools.build_cached("test", [tmp_path / name], lambda _: None)

    directory = build_from_file("a", "one")
    assert build_from_file("b", "one") == directory
    assert build_from_file("a", "two") != directory


def test_missing_program_error_has_install_command(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(tools, "TOOLS_DIRECTORY", tmp_path)
    (tmp_path / "yosys").write_text("#!/bin/sh\necho Yosys 0.9\n")
    (tmp_path / "yosys").chmod(0o755)
    for program in tools.MINIMUM_VERSIONS:
        with pytest.raises(FewpixError, match=rf"needs {program}>=.*run: .* -m fewpix\.tools$"):
            tools.find_program.__wrapped__(program)
    with pytest.raises(FewpixError, match=r"apt install g\+\+"):
        tools.run_program(["g++"], tmp_path)


@pytest.fixture
def local_directory(tmp_path, monkeypatch):
    """The local prefix's `bin`, with an empty PATH. Its Verilator needs a perl from there."""
    monkeypatch.setenv("PATH", str(tmp_path / "empty"))
    monkeypatch.setattr(tools, "TOOLS_DIRECTORY", tmp_path)
    monkeypatch.setattr(tools, "find_program", tools.find_program.__wrapped__)
    scripts = {
        "perl": "#!/bin/sh\necho Verilator 5.052\n",
        "verilator": "#!/usr/bin/env perl\n",
        "yosys": "#!/bin/sh\necho Yosys 0.69\n",
    }
    (tmp_path / "bin").mkdir()
    for name, script in scripts.items():
        (tmp_path / "bin" / name).write_text(script)
        (tmp_path / "bin" / name).chmod(0o755)
    return tmp_path / "bin"


def test_local_verilator_needs_no_system_perl(local_directory):
    assert tools.find_program("verilator") == (local_directory / "verilator", "5.052")


def test_objcache_requires_ccache(local_directory, monkeypatch):
    monkeypatch.delenv("OBJCACHE", raising=False)
    assert tools.get_environment("verilator")["OBJCACHE"] == ""
    (local_directory / "ccache").touch(0o755)
    assert tools.get_environment("verilator")["OBJCACHE"] == "ccache"


@pytest.mark.parametrize(
    ("interrupted", "for_tests", "expected"),
    [
        (False, False, []),
        (False, True, ["tk", "ccache"]),
        (True, False, ["verilator>=5.36", "yosys>=0.60"]),
    ],
)
def test_install_requests_missing_packages(
    interrupted, for_tests, expected, local_directory, monkeypatch
):
    requested = []
    monkeypatch.setattr(
        tools, "install_from_conda_forge", lambda specs, *_: requested.extend(specs)
    )
    if interrupted:
        (tools.TOOLS_DIRECTORY / INCOMPLETE_MARKER).touch()
    tools.install_programs(for_tests)
    assert requested == expected
