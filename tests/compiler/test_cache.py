"""The cache of compiled designs."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from fewpix.compiler import cache, ip
from fewpix.compiler.boards import Resources, load_board
from fewpix.compiler.planner.search import ResourceOverflowError
from graphs import build_small_model


@pytest.fixture
def source_root(tmp_path, monkeypatch):
    """Return a directory that is the only source root of an empty cache."""
    root = tmp_path / "package"
    (root / "nested").mkdir(parents=True)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "SOURCE_ROOTS", (root,))
    return root


def compile_empty_entry():
    return cache.compile_cached("test", build_small_model(), None, lambda directory: None)


def test_key_covers_every_imported_module():
    script = (
        "import sys, fewpix.compiler.backend, fewpix.compiler.hls.backend\n"
        "import fewpix.compiler.hls.vitis_model\n"
        "for name, module in sys.modules.items():\n"
        "    if name.startswith('fewpix.'): print(module.__file__)"
    )
    paths = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    assert set(map(Path, paths)) <= set(cache.list_compiler_sources())


def test_source_edit_changes_key(source_root):
    (source_root / "nested/module.py").write_text("a = 1")
    original = compile_empty_entry()
    assert compile_empty_entry() == original
    (source_root / "nested/module.py").write_text("a = 2")
    assert compile_empty_entry() != original


def test_missing_source_root_raises(source_root):
    source_root.rename(source_root.with_name("moved"))
    with pytest.raises(FileNotFoundError):
        compile_empty_entry()


def test_resource_overflow_is_cached(source_root, monkeypatch):
    board = replace(load_board(), resources=Resources(lut=10, ff=10))
    with pytest.raises(ResourceOverflowError, match="does not fit"):
        ip.build_cached_ip(build_small_model(), board, 64)
    monkeypatch.setattr(ip, "write_rtl", lambda *_: pytest.fail("the design was compiled again"))
    with pytest.raises(ResourceOverflowError, match="does not fit"):
        ip.build_cached_ip(build_small_model(), board, 64)
