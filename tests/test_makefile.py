"""The Makefile's set-up rules, with a stub interpreter that logs its arguments."""

import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PYTHON = "python" + (ROOT / ".python-version").read_text().strip()
STUB = """#!/bin/sh
echo "$*" >> "$LOG"
case "$*" in
  *"$FAIL_ON"*) exit 1 ;;
  *sys.executable*) echo "$0" ;;
  "-m venv --clear "*) rm -rf "$4"; mkdir -p "$4/bin"; cp "$0" "$4/bin/python" ;;
  *conda_forge.py*) mkdir -p "$3/bin"; cp "$0" "$3/bin/python" ;;
esac
"""


@pytest.fixture(autouse=True)
def checkout(tmp_path):
    for name in ("Makefile", "pyproject.toml", ".python-version"):
        shutil.copy(ROOT / name, tmp_path)
    (tmp_path / "bin").mkdir()
    for name in ("make", "rm", "mkdir", "cp", "touch"):
        (tmp_path / "bin" / name).symlink_to(shutil.which(name))
    write_program(tmp_path / "bin" / "python3", STUB)
    return tmp_path


def write_program(path, script):
    path.write_text(script)
    path.chmod(0o755)


def run_make(checkout, *arguments, fail_on=None):
    """Return the stub's log. The stub fails if its arguments contain `fail_on`."""
    log = checkout / "log"
    log.write_text("")
    env = {"PATH": str(checkout / "bin"), "LOG": str(log), "FAIL_ON": fail_on or "no argument"}
    result = subprocess.run(["make", *arguments], cwd=checkout, env=env, capture_output=True)
    assert (result.returncode == 0) == (fail_on is None), result.stderr
    return log.read_text()


@pytest.mark.parametrize(
    ("script", "expect_download"),
    [(None, True), ("#!/bin/sh\nexit 127\n", True), (STUB, False)],
    ids=["absent", "broken", "usable"],
)
def test_python_is_downloaded_unless_usable(script, expect_download, checkout):
    if script:
        write_program(checkout / "bin" / PYTHON, script)
    assert ("conda_forge.py" in run_make(checkout, "setup")) == expect_download


def test_python_variable_prevents_download(checkout):
    assert "conda_forge.py" not in run_make(checkout, "setup", "PYTHON=python3")
    assert "conda_forge.py" not in run_make(checkout, "setup")


def test_hardware_setup_omits_training_extra(checkout):
    assert "train" not in run_make(checkout, "setup-hardware")
    assert "venv" not in run_make(checkout, "setup")
    assert "pip" not in run_make(checkout, "setup-hardware", "setup")


@pytest.mark.parametrize("step", ["py-rattler", "conda_forge.py", "[hardware]", "[train"])
def test_interrupted_setup_recreates_environment(step, checkout):
    run_make(checkout, "setup", fail_on=step)
    assert "venv --clear .venv" in run_make(checkout, "setup")


def test_missing_interpreter_recreates_environment(checkout):
    run_make(checkout, "setup")
    (checkout / ".venv" / "bin" / "python").unlink()
    assert "venv --clear .venv" in run_make(checkout, "setup")
