"""The table of targets, and the modules that each target imports."""

import subprocess
import sys

import numpy as np
import pytest

from fewpix.core.errors import FewpixError
from graphs import build_small_model

MODEL = build_small_model()
CAPTURE = MODEL.measure(np.random.default_rng(0).random((9, 14)))


def list_imported_modules(on, directory):
    """Decode on the target `on` in a new process, and return the modules that this imported."""
    MODEL.save(directory / "small.fewpix")
    CAPTURE.save(directory / "capture.npz")
    script = (
        "import sys, fewpix\n"
        f"fewpix.load('small.fewpix').reconstruct('capture.npz', on={on!r})\n"
        "print(*sys.modules)"
    )
    return subprocess.check_output([sys.executable, "-c", script], cwd=directory, text=True).split()


@pytest.mark.parametrize("on", ["fixed", "float"])
def test_cpu_target_imports_no_hardware_flow(on, tmp_path):
    modules = list_imported_modules(on, tmp_path)
    assert "fewpix.targets.cpu" in modules
    assert not {"hls4ml", "fewpix.compiler", "fewpix.simulation"}.intersection(modules)


@pytest.mark.parametrize("on", ["hls", "rtl"])
def test_cached_design_does_not_import_hls4ml(on, tmp_path):
    np.testing.assert_array_equal(MODEL.reconstruct(CAPTURE, on), MODEL.reconstruct(CAPTURE))
    modules = list_imported_modules(on, tmp_path)
    assert "fewpix.compiler" in modules
    assert "hls4ml" not in modules


def test_unknown_target_is_refused():
    with pytest.raises(FewpixError, match="choose from fixed, float, hls, rtl, sim-board, board"):
        MODEL.reconstruct(CAPTURE, "gpu")


def test_cpu_target_refuses_design_directory(tmp_path):
    with pytest.raises(FewpixError, match="runs no design directory"):
        MODEL.reconstruct(CAPTURE, "fixed", ip=tmp_path)
