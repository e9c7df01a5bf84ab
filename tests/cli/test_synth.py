"""The `synth` and `weights` commands."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from fewpix.compiler.boards import load_board
from fewpix.compiler.planner.search import plan_pipeline
from fewpix.core import assets
from graphs import build_small_model

QUOTED_DIRECTORY = "'my $design'"
SYNTH = "synth -m small.fewpix --board tiny.toml"
RESOURCE_KEYS = ["dsp", "lut", "ff", "bram36", "uram"]


@pytest.fixture(autouse=True)
def hide_vendor_tools(monkeypatch):
    """Make the results independent of whether Vivado and Vitis are installed."""
    which, vendor_tools = shutil.which, ("vivado", "vitis-run", "vitis_hls")
    monkeypatch.setattr(
        shutil,
        "which",
        lambda name, **kwargs: None if name in vendor_tools else which(name, **kwargs),
    )


@pytest.fixture(autouse=True)
def write_inputs(fewpix_command):
    """Write small.fewpix, a capture for it, and a board so small that Yosys finishes quickly."""
    build_small_model().save("small.fewpix")
    board = (assets.HARDWARE / "boards" / "pynq-z2.toml").read_text()
    Path("tiny.toml").write_text(board.replace("dsp = 220", "dsp = 16").replace("53200", "6000"))
    fewpix_command("measure scene.png -m small.fewpix -o capture.npz")


@pytest.fixture
def run_synth(fewpix_command):
    """Return a function that runs `synth --json` with more options, and returns its output."""
    return lambda options, output="ip": json.loads(
        fewpix_command(f"{SYNTH} {options} -o {output} --json")
    )


def test_design_reports_resources_and_simulates(fewpix_command, run_synth):
    record = run_synth("--max-width 64", QUOTED_DIRECTORY)
    assert record["max_width"] == 64
    assert record["uram"] == 0
    assert record["dsp"] > 0
    for resource in ("dsp", "lut", "ff", "bram36"):
        stage_total = sum(stage["resources"][resource] for stage in record["stages"])
        assert 0.7 * record[resource] <= stage_total <= record[resource]
        assert record[resource] <= record["budget"][resource]
    (command,) = record["left_to_run"]
    assert command.startswith(f"cd '{Path.cwd()}/my $design' && vivado -mode batch")
    assert record["vivado"] is None
    assert Path(record["folder"], "hls", "fewpix_hls.cpp").is_file()

    on_rtl = f"-m small.fewpix --on rtl --ip {QUOTED_DIRECTORY}"
    fewpix_command("reconstruct capture.npz -m small.fewpix -o fixed.npy")
    fewpix_command(f"reconstruct capture.npz {on_rtl} -o rtl.npy")
    np.testing.assert_array_equal(np.load("rtl.npy"), np.load("fixed.npy"))

    np.save("wide.npy", np.zeros((1, 17, 5)))
    error = fewpix_command(f"reconstruct wide.npy {on_rtl} -o wide.png", fails=True)
    assert "--max-width 68" in error
    error = fewpix_command(f"weights -m fast-10 --ip {QUOTED_DIRECTORY}", fails=True)
    assert "is incompatible" in error


def test_json_keys(run_synth):
    record = run_synth("--max-width 64")
    assert list(record) == [
        *("folder", "model", "board", "backend", "max_width", *RESOURCE_KEYS, "budget", "frame"),
        *("cycles", "cycles_per_pixel", "multipliers_busy", "assumed_clock_mhz", "models"),
        *("stages", "front_end", "no_front_end", "vivado", "left_to_run"),
    ]
    assert list(record["budget"]) == RESOURCE_KEYS
    assert list(record["stages"][0]) == ["name", "parallelism", "cycles_per_pixel", "resources"]
    assert list(record["stages"][0]["resources"]) == RESOURCE_KEYS


def test_rerun_keeps_user_files_and_archives_stale_rtl(fewpix_command):
    fewpix_command(f"{SYNTH} --max-width 64 -o ip")
    for name in ("ip/notes.txt", "ip/samples/custom.npz", "ip/rtl/table9999.mem"):
        Path(name).touch()
    assert "whole IP, by Yosys" in fewpix_command(f"{SYNTH} --max-width 64 -o ip")
    assert Path("ip/notes.txt").exists()
    assert Path("ip/samples/custom.npz").exists()
    assert not Path("ip/rtl/table9999.mem").exists()
    assert [path.name for path in Path("ip/earlier").rglob("*.*")] == ["table9999.mem"]


@pytest.mark.slow
def test_front_end_is_added_if_it_fits_or_is_requested(fewpix_command, run_synth):
    def synth_and_check(options=""):
        record = run_synth(f"--max-width 64 {options}")
        assert Path("ip/front_end/rtl").exists() == bool(record["front_end"])
        assert ("pins" in Path("ip/tcl/settings.tcl").read_text()) == bool(record["front_end"])
        assert record["lut"] <= record["budget"]["lut"]
        return record

    requested, default = synth_and_check("--front-end"), synth_and_check()
    assert requested["front_end"]
    assert requested["cycles"] > default["cycles"]
    assert not default["front_end"]
    assert "LUT against a budget of 4800" in default["no_front_end"]

    board = Path("tiny.toml").read_text()
    Path("tiny.toml").write_text(board.replace("6000", "7000"))
    included, excluded = synth_and_check("--fps 1"), synth_and_check("--fps 1 --no-front-end")
    assert included["lut"] == excluded["lut"] + included["front_end"]["lut"]
    assert not excluded["no_front_end"]

    Path("tiny.toml").write_text(board.partition("front_end_address")[0])
    assert not synth_and_check()["front_end"]
    assert "needs `pins`" in fewpix_command(f"{SYNTH} --front-end -o ip", fails=True)


@pytest.mark.slow
def test_fps_selects_smaller_design_and_plot_is_drawn(run_synth):
    smallest = run_synth("--size 48x64 --fps 1000 --plot 'a $plot$.PNG'")
    fastest = run_synth("--size 48x64 --max-width 64")
    assert smallest["frame"] == [48, 64]
    assert smallest["max_width"] == 64
    assert fastest["cycles"] < smallest["cycles"] <= 1e8 / 1000
    assert smallest["lut"] < fastest["lut"]
    assert 0 < smallest["multipliers_busy"] < 1
    assert np.asarray(Image.open("a $plot$.PNG")).std() > 10


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--fps 1e9", "the fastest design"),
        ("--fps 0", "above 0"),
        ("--fps 9 --size 64x64 --max-width 32", "exceeds --max-width 32"),
        ("--plot plot.doc", ".png"),
        ("--fps 9 --backend vitis", "fewpix backend"),
        ("--max-width 64 --backend vitis", "give --size, not --max-width"),
        ("--backend quartus", "choose from fewpix, vitis"),
    ],
)
def test_invalid_options_write_nothing(fewpix_command, options, message):
    assert message in fewpix_command(f"{SYNTH} {options} -o ip", fails=True)
    assert not Path("ip").exists()


def test_unrelated_directory_is_refused(fewpix_command):
    assert "name a new directory" in fewpix_command(f"{SYNTH} -o .", fails=True)


def test_overflow_error_names_resource(fewpix_command):
    assert "BRAM36" in fewpix_command("synth -m fast-10 --max-width 8192 -o ip", fails=True)
    assert not Path("ip").exists()


def test_yosys_count_overrides_planner_estimate(fewpix_command, monkeypatch):
    fewpix_command(f"{SYNTH} --max-width 64 -o ip")
    model = build_small_model()
    pipeline = plan_pipeline(model.decoder, model.sensing.tiling, load_board("tiny.toml"), 64)
    monkeypatch.setattr("fewpix.compiler.hls.backend.plan_pipeline", lambda *_: pipeline)
    Path("tiny.toml").write_text(Path("tiny.toml").read_text().replace("106400", "500"))
    error = fewpix_command(f"{SYNTH} --max-width 64 -o ip", fails=True)
    assert "Yosys counts" in error
    assert "FF against a budget of 400" in error


def test_vitis_backend_writes_fixed_size_design(fewpix_command, run_synth):
    record = run_synth("--backend vitis --size 37x50")
    assert record["frame"] == [37, 50]
    assert record["backend"] == "vitis"
    assert [record[key] for key in RESOURCE_KEYS] == [None] * 5
    export_command, build_command = record["left_to_run"]
    assert export_command.endswith("ip/hls && vitis-run --mode hls --tcl export.tcl")
    assert "vivado -mode batch" in build_command
    line = "reconstruct capture.npz -m small.fewpix --on rtl --ip ip -o out.png"
    assert "is a Vitis design" in fewpix_command(line, fails=True)
    assert "runs only the model" in fewpix_command("weights -m fast-10 --ip ip", fails=True)


@pytest.mark.slow
def test_video_design_simulates_and_has_no_overlay(fewpix_command, run_synth):
    (command,) = run_synth("--max-width 64 --video --no-front-end")["left_to_run"]
    assert command.endswith("-source tcl/package_ip.tcl")
    assert sorted(path.name for path in Path("ip/tcl").iterdir()) == [
        "package_ip.tcl",
        "settings.tcl",
    ]
    assert "m_axis_tuser" in Path("ip/rtl/fewpix_ip.v").read_text()
    fewpix_command("reconstruct capture.npz -m small.fewpix --on rtl --ip ip -o rtl.png")
    fewpix_command("reconstruct capture.npz -m small.fewpix -o fixed.png")
    np.testing.assert_array_equal(*map(Image.open, ("rtl.png", "fixed.png")))
