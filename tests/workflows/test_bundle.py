"""The driver bundle in a design directory."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import fewpix
from fewpix.compiler.boards import load_board
from fewpix.compiler.ip import build_cached_ip
from fewpix.workflows.bundle import write_bundle
from graphs import build_small_model

# Imports every bundled module, with no third-party package available except NumPy.
IMPORT_SCRIPT = """
import importlib, pkgutil, sys

class Blocker:
    def find_spec(name, path=None, target=None):
        if name.partition(".")[0] not in {"fewpix", "numpy", *sys.stdlib_module_names}:
            raise ModuleNotFoundError(name, name=name)

sys.meta_path.insert(0, Blocker)
import fewpix
for module in pkgutil.walk_packages(fewpix.__path__, "fewpix."):
    print(importlib.import_module(module.name).__file__)
"""


def list_modules(directory):
    return {path.relative_to(directory) for path in directory.rglob("*.py")}


@pytest.fixture(scope="module")
def design(tmp_path_factory):
    directory, model = tmp_path_factory.mktemp("bundle") / "design", build_small_model()
    shutil.copytree(build_cached_ip(model, load_board(), 64), directory)
    write_bundle(model, directory)
    return directory


def test_bundle_contains_whole_driver_packages(design):
    top_level = ("__init__.py", "core", "sensing", "board")
    modules = list_modules(Path(fewpix.__file__).parent)
    expected = {path for path in modules if path.parts[0] in top_level}
    assert list_modules(design / "fewpix") == expected


def test_bundle_imports_with_only_numpy(design):
    command = [sys.executable, "-E", "-B", "-c", IMPORT_SCRIPT]
    paths = subprocess.check_output(command, cwd=design, text=True).splitlines()
    imported = {Path(path).relative_to(design / "fewpix") for path in paths}
    assert imported == list_modules(design / "fewpix") - {Path("__init__.py")}
