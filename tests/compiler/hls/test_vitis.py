"""The generated Vitis project, and its export script under a mock of Vitis."""

import re
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from compiler.hls.cases import build_edge_case_model, build_perceptual_model
from fewpix.board.registers import Register
from fewpix.compiler.boards import Resources, load_board
from fewpix.compiler.hls import vitis
from fewpix.compiler.toolchain import vivado
from fewpix.core.errors import FewpixError
from graphs import build_small_masked_model

TCLSH = shutil.which("tclsh")
needs_tcl = pytest.mark.skipif(TCLSH is None, reason="needs tclsh")


@pytest.fixture
def design(tmp_path):
    vitis.write_ip(build_perceptual_model(), load_board("kv260"), (20, 35), tmp_path / "a $design")
    return tmp_path / "a $design"


@pytest.fixture
def install_mock(tmp_path, monkeypatch):
    """Return a function that makes the mock, under a program name, the only program on PATH."""

    def install_program(name, fault=""):
        program = tmp_path / "bin" / name
        program.parent.mkdir(exist_ok=True)
        command = shlex.join([TCLSH, str(Path(__file__).with_name("mock_vitis.tcl"))])
        program.write_text(f'#!/bin/sh\nFAULT={fault} exec {command} "$@"\n')
        program.chmod(0o755)
        monkeypatch.setenv("PATH", str(program.parent))

    return install_program


def test_export_without_vitis_returns_command(design, monkeypatch):
    monkeypatch.setenv("PATH", str(design))
    expected = f"cd '{design}/hls' && vitis-run --mode hls --tcl export.tcl"
    assert vitis.export_ip(design) == [expected]
    assert not (design / "hls/ip").exists()


@needs_tcl
@pytest.mark.parametrize("program", ["vitis-run", "vitis_hls"])
def test_export_matches_overlay_settings(design, install_mock, program):
    install_mock(program)
    assert vitis.export_ip(design) == []
    lines = [line.split("\t") for line in (design / "hls/commands.log").read_text().splitlines()]
    commands = {name: arguments for name, *arguments in lines}
    export_arguments, settings = commands["export_design"], vivado.IP_SETTINGS["vitis"]
    options = dict(zip(export_arguments[::2], export_arguments[1::2], strict=True))
    vlnv = (options[f"-{part}"] for part in ("vendor", "library", "ipname", "version"))
    assert ":".join(vlnv) == settings["vlnv"]
    assert (design / settings["repository"] / "component.xml").is_file()
    assert commands["set_part"] == [load_board("kv260").part]
    assert float(commands["create_clock"][1]) == 4
    top = (design / "hls/fewpix_hls.cpp").read_text()
    assert f"void {commands['set_top'][0]}(" in top
    ports = re.findall(r"port=reg_(\w+) bundle=(\w+) offset=(\w+)", top)
    assert len(ports) == 10
    for name, bundle, offset in ports:
        assert int(offset, 16) == Register[name.upper()]
        assert f"s_axi_{bundle}" == settings["registers"]


def test_top_with_scalar_ports_uses_ap_ctrl_hs(design):
    """UG1399 excludes ap_ctrl_none, and an s_axilite `return` would remove the ap_start pin."""
    top = (design / "hls/fewpix_hls.cpp").read_text()
    assert re.findall(r"#pragma HLS INTERFACE (\w+) port=return", top) == ["ap_ctrl_hs"]


@needs_tcl
def test_static_counters_are_reset(design, install_mock):
    install_mock("vitis-run")
    vitis.export_ip(design)
    log = (design / "hls/commands.log").read_text()
    header = (design / "hls/firmware/nnet_utils/nnet_conv_stream.h").read_text()
    body = re.search(r"^void compute_output_buffer_2d\(.*?^}", header, re.S | re.M)[0]
    counters = re.findall(r"static int (\w+) = 0;", body)
    assert counters
    assert re.findall(r"reset\tnnet::compute_output_buffer_2d\t(\w+)", log) == counters


@needs_tcl
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("synthesis", "synthesis did not succeed"),
        ("early_exit", "without exporting"),
        ("register_offset", "STATUS is not at 0x38"),
    ],
)
def test_failed_export_raises_and_removes_previous_ip(design, install_mock, fault, message):
    install_mock("vitis-run")
    vitis.export_ip(design)
    install_mock("vitis-run", fault)
    with pytest.raises(FewpixError, match=message):
        vitis.export_ip(design)
    assert not (design / "hls/ip").exists()


def test_reuse_factors_follow_dsp_budget(tmp_path, capsys):
    cycles = []
    for dsp_count in (12, 60, 220):
        board = replace(load_board(), resources=Resources(dsp=dsp_count))
        plan = vitis.write_project(build_perceptual_model(), board, (64, 48), tmp_path).plan
        parameters = (tmp_path / "firmware/parameters.h").read_text()
        convs = re.findall(
            r"n_in = (\d+);\s.* n_out = (\d+);\s.* reuse_factor = (\d+);", parameters
        )
        multipliers = [int(n_in) * int(n_out) // int(reuse) for n_in, n_out, reuse in convs]
        assert len(multipliers) == 3
        ((in_lanes, out_lanes),) = re.findall(
            r"in_lanes = (\d+);\s.* out_lanes = (\d+);", parameters
        )
        assert plan["multipliers"] == sum(multipliers) + int(in_lanes) * int(out_lanes)
        assert plan["multipliers"] <= dsp_count
        cycles.append(plan["cycles"])
    assert cycles[0] > cycles[1] > cycles[2]
    assert capsys.readouterr().out == ""


def test_masked_input_is_serialised(tmp_path):
    """Vitis refuses a stream of more than 4096 bits. Copies of the input need no deep FIFO."""
    vitis.write_project(build_small_masked_model(stages=1), load_board(), (96, 32), tmp_path)
    defines, source = (
        (tmp_path / "firmware" / name).read_text() for name in ("defines.h", "decoder.cpp")
    )
    streams = re.findall(r"array<ap_u?fixed<(\d+),.*>, (\d+)\*1>", defines)
    assert max(int(bits) * int(channels) for bits, channels in streams) <= 4096
    copies = re.search(r"\(readings, (.*)\); // clone", source)[1].split(", ")
    depths = dict(re.findall(r"variable=(\w+) depth=(\d+)", source))
    assert max(int(depths[name]) for name in copies) < 16


def test_no_stream_has_default_precision(tmp_path):
    vitis.write_project(build_edge_case_model(), load_board(), (6, 12), tmp_path)
    stream_types = re.findall(r"nnet::array<(.*)>", (tmp_path / "firmware/defines.h").read_text())
    assert stream_types
    assert all("AP_RND_CONV" in stream_type for stream_type in stream_types)


@pytest.mark.parametrize(
    ("part", "size", "message"),
    [('x"; exec rm x; "', (16, 16), "not a part name"), ("xc7z020", (0, 16), "not 0x16")],
)
def test_invalid_input_writes_nothing(tmp_path, part, size, message):
    board = replace(load_board(), part=part)
    with pytest.raises(FewpixError, match=message):
        vitis.write_ip(build_perceptual_model(), board, size, tmp_path / "design")
    assert not any(tmp_path.iterdir())


def test_unrelated_directory_is_not_replaced(tmp_path):
    (tmp_path / "thesis.tex").write_text("user data")
    with pytest.raises(FewpixError, match="something other than"):
        vitis.write_project(build_perceptual_model(), load_board(), (16, 16), tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]
