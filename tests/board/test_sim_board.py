"""The decoder's driver, the self-test and the board targets, on the simulated board."""

import json
import re
import shlex
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import fewpix
from board_runner import ARM, BoardConfig, list_cases, parametrize_cases, run_on_board
from fewpix.board.design import Design
from fewpix.compiler.boards import list_shipped_boards, load_board
from fewpix.compiler.ip import build_cached_ip
from fewpix.simulation import sim_board
from fewpix.simulation.zynq.environment import ENVIRONMENTS
from fewpix.targets import board as target
from fewpix.targets.job import Job
from fewpix.targets.sim_board import run_job
from fewpix.workflows.bundle import write_bundle
from graphs import build_small_model

DRIVER_CASES = ("frames.", "identity.", "faults.")
ARM_CASES = ("identity.", "buffers.Buffers.")
on_oldest_and_newest_pynq = pytest.mark.parametrize("pynq", ["newest", "3.0.1"])


@parametrize_cases(
    {
        # `dma_model` is last: it calls `freebuffer`, which leaves a block allocated from pynq 3.1.
        BoardConfig("newest"): list_cases(*DRIVER_CASES, "dma_model."),
        BoardConfig("3.0.1"): list_cases(*DRIVER_CASES, "dma_model."),
        # Each pynq release allocates buffers, and records downloads, differently.
        **{
            BoardConfig(pynq, "kv260"): list_cases("buffers.", "reprogramming.")
            for pynq in ENVIRONMENTS
        },
        BoardConfig(ARM): list_cases(*ARM_CASES),
    }
)
def test_decoder(request, case_runner, design_directory, config, case):
    case_runner.check_case(request, design_directory)


@pytest.mark.slow
@parametrize_cases({BoardConfig(ARM): list_cases("frames.", "faults.", "reprogramming.")})
def test_remaining_cases_on_arm(request, case_runner, design_directory, config, case):
    case_runner.check_case(request, design_directory)


def test_access_after_unmap_crashes(design_directory, tmp_path):
    script = tmp_path / "stale_view.py"
    script.write_text(
        "import pynq, resource\n"
        "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
        "buffer = pynq.allocate(4096)\n"
        "view = buffer[:8]\n"
        "buffer.freebuffer()\n"
        "view[:] = 1\n"
    )
    assert (
        sim_board.run_program(design_directory, [script], capture=True).returncode
        == -signal.SIGSEGV
    )


def test_self_test_command_leaves_no_overlay(design_directory):
    # `test_decoder` runs the self-test on each release, but has no PYNQ-Z2 with this one.
    pynq = "3.1.2"
    command = [
        sys.executable,
        "-m",
        "fewpix.simulation.sim_board",
        "--pynq",
        pynq,
        design_directory,
    ]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert output.count("every pixel is correct") == 3
    assert output.endswith("The self-test passed.\n")
    assert not list(design_directory.glob("fewpix.*"))


@on_oldest_and_newest_pynq
def test_notebook_runs(design_directory, pynq):
    output = run_on_board(design_directory, ["live.ipynb"], BoardConfig(pynq))
    assert "PIL.Image.Image image mode=L size=512x512" in output
    assert float(re.search(r"(\S+) frames/s at 512x512", output)[1]) > 0


@on_oldest_and_newest_pynq
def test_ultrascale_addresses_and_clock(design_directory, pynq, tmp_path):
    script = tmp_path / "print_address.py"
    script.write_text(
        "from fewpix.board import Decoder\n"
        "decoder = Decoder()\n"
        "print(hex(decoder.overlay.dma.mmio.base_addr), decoder.clock_mhz)\n"
        "open('result.txt', 'w').write(str(decoder.reconstruct('cases/noisy.npz').sum()))\n"
    )
    output = run_on_board(design_directory, [script], BoardConfig(pynq, "kv260"))
    assert output.split()[:2] == ["0xa0000000", "99.999"]
    assert (
        int((design_directory / "result.txt").read_text())
        == np.load(design_directory / "cases/noisy.npy").sum()
    )
    (design_directory / "result.txt").unlink()


def test_bundled_driver_imports_only_numpy(design_directory):
    program = """
import json, sys, numpy
before = set(sys.modules)
import fewpix.board.__main__
imported = {name.partition(".")[0] for name in set(sys.modules) - before}
summary = [fewpix.__file__, sorted(imported - sys.stdlib_module_names)]
import pynq
print(json.dumps([*summary, sys.version_info[:2], numpy.__version__, pynq.__version__]))
"""
    command = [ENVIRONMENTS["3.0.1"].get_interpreter(), "-E", "-B", "-c", program]
    process = subprocess.run(
        command, cwd=design_directory, capture_output=True, text=True, check=True
    )
    package_path = str(design_directory / "fewpix" / "__init__.py")
    assert json.loads(process.stdout) == [
        package_path,
        ["fewpix", "numpy"],
        [3, 10],
        "1.21.5",
        "3.0.1",
    ]


def test_self_test_reports_missing_board(design_directory):
    for python, message in (
        (sys.executable, "no pynq package"),
        (ENVIRONMENTS["3.0.1"].get_interpreter(), "pynq finds no board"),
    ):
        command = [python, "-E", "-B", "-m", "fewpix.board"]
        process = subprocess.run(command, cwd=design_directory, capture_output=True, text=True)
        assert (process.returncode, process.stderr.count("\n")) == (1, 1)
        assert message in process.stderr


def test_board_target_reports_missing_board(design_directory):
    model = build_small_model()
    with pytest.raises(fewpix.FewpixError, match="not a PYNQ board"):
        model.reconstruct(model.measure(np.zeros((8, 8))), on="board", ip=design_directory)


def test_board_target_starts_one_process_per_stream(design_directory, tmp_path, monkeypatch):
    model, rng = build_small_model(readings=4, seed=5), np.random.default_rng(0)
    captures = [model.measure(rng.random(size)) for size in ((19, 42), (8, 9), (19, 42))]
    monkeypatch.setattr(target, "PYNQ_PYTHON", script := tmp_path / "python3")
    with sim_board.boot_board(design_directory, None, "3.0.1", None) as (
        python,
        board_directory,
        _,
    ):
        interpreter_command = shlex.join(map(str, python))
        script.write_text(
            f'#!/bin/sh\necho started >> "$0.log"\nshift\nexec {interpreter_command} "$@"\n'
        )
        script.chmod(0o755)
        results = list(model.stream(captures, "board", ip=board_directory))
    for result, capture in zip(results, captures, strict=True):
        np.testing.assert_array_equal(result.image, model.reconstruct(capture))
    assert Path(f"{script}.log").read_text() == "started\n"
    with pytest.raises(fewpix.FewpixError, match="needs `ip=`"):
        model.reconstruct(captures[0], "board")
    monkeypatch.setattr(target, "PYNQ_PYTHON", ENVIRONMENTS["3.0.1"].get_interpreter())
    with pytest.raises(fewpix.FewpixError, match=r"^on the board: pynq finds no board"):
        model.reconstruct(captures[0], "board", ip=design_directory)


def test_target_decodes_colour_with_loaded_weights(design_directory):
    model = build_small_model(readings=4, seed=5)
    capture = model.measure(np.random.default_rng(0).random((19, 42, 3)))
    image = model.reconstruct(capture, on="sim-board", ip=design_directory)
    np.testing.assert_array_equal(image, model.reconstruct(capture))


@pytest.mark.parametrize("on", ["rtl", "sim-board"])
def test_hardware_targets_apply_calibration(design_directory, on):
    model, calibration = (
        build_small_model(),
        fewpix.Calibration.load(design_directory / "cases/bench.cal"),
    )
    capture = model.measure(np.random.default_rng(0).random(calibration.size))
    adc_counts = replace(capture, y=capture.y / calibration.gain / calibration.flat[..., None])
    image = model.reconstruct(adc_counts, on, ip=design_directory, calibration=calibration)
    np.testing.assert_array_equal(image, model.reconstruct(capture))


def test_target_propagates_driver_error(design_directory, tmp_path):
    model = build_small_model()
    (tmp_path / "rtl").symlink_to(design_directory / "rtl")
    replace(Design.load(design_directory), clock_mhz=120).save(tmp_path)
    with pytest.raises(fewpix.FewpixError, match=r"^on the simulated board: the nearest clock"):
        model.reconstruct(model.measure(np.zeros((8, 8))), on="sim-board", ip=tmp_path)


@pytest.mark.parametrize(
    "board", ["pynq-z2", *(pytest.param(b, marks=pytest.mark.slow) for b in ("kv260", "zcu104"))]
)
def test_fast_10_equals_fixed(board):
    model = fewpix.load("fast-10")
    # An odd number of pixels leaves the last beat of a wide stream partial.
    capture = model.measure(np.random.default_rng(1).random((37, 71, 3)))
    image = model.reconstruct(capture, on="sim-board", board=board)
    np.testing.assert_array_equal(image, model.reconstruct(capture))


@pytest.mark.slow
@pytest.mark.parametrize("board", list_shipped_boards())
def test_fast_10_passes_the_self_test_at_full_width(board, tmp_path):
    model = fewpix.load("fast-10")
    shutil.copytree(build_cached_ip(model, load_board(board)), tmp_path, dirs_exist_ok=True)
    write_bundle(model, tmp_path)
    output = run_on_board(tmp_path, ["-m", "fewpix.board"], BoardConfig("3.0.1", board))
    assert output.endswith("passed.\n")


def test_512x512_frame_on_pynq_3_0():
    model = fewpix.load("fast-10")
    capture = model.measure(np.random.default_rng(2).random((512, 512)))
    job = Job(model, capture.clip_to_limits()[0][None], capture.size, "pynq-z2", None)
    (image,), _ = run_job(job, "3.0.1")
    np.testing.assert_array_equal(image, model.reconstruct(capture))
