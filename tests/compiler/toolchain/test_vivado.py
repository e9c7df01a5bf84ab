"""The outputs and errors of a Vivado build that succeeds, fails timing, or cannot run."""

import subprocess
from dataclasses import replace

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import fewpix
from fewpix.board.design import Design
from fewpix.compiler.boards import Resources, load_board
from fewpix.compiler.toolchain import vivado
from fewpix.core import assets
from fewpix.core.errors import FewpixError
from graphs import build_small_model

BOARD = load_board("pynq-z2")
DESIGN = Design(1, "fast-10", "pynq-z2", 100, 1024, 26, 1, {})
METACHARACTERS = 'it\'s "$HOME" [exit 3] {a \\ é;`b`'


def write_stub_design(directory, design=DESIGN, board=BOARD):
    """Write stub RTL and the Vivado scripts into `directory`, and return it."""
    (directory / "rtl").mkdir(parents=True)
    (directory / "rtl/files.f").write_text("fewpix_ip.v\n")
    (directory / "rtl/fewpix_ip.v").touch()
    (directory / "rtl/weights.mem").touch()
    vivado.write_scripts(design, board, directory)
    return directory


def test_successful_build_returns_report_and_writes_overlay(mock_vivado, tmp_path):
    report = vivado.build_overlay(write_stub_design(tmp_path))
    assert report == vivado.Report(
        ip=Resources(dsp=200, lut=7500, ff=5000, bram36=51.5),
        overlay=Resources(dsp=200, lut=9000, ff=7000, bram36=54.5),
        clock_mhz=99.999,
        setup_slack_ns=0.412,
        hold_slack_ns=0.021,
    )
    assert report.to_dict() == {
        "ip": {"dsp": 200, "lut": 7500, "ff": 5000, "bram36": 51.5, "uram": 0},
        "overlay": {"dsp": 200, "lut": 9000, "ff": 7000, "bram36": 54.5, "uram": 0},
        "clock_mhz": 99.999,
        "setup_slack_ns": 0.412,
        "hold_slack_ns": 0.021,
    }
    assert (tmp_path / "fewpix.bit").read_text() == "bitstream\n"
    assert (tmp_path / "fewpix.hwh").read_text() == "handoff\n"


@pytest.mark.parametrize(
    ("outcome", "message"),
    [
        ({"setup": -0.001}, r"timing is not met at 99.999 MHz .*setup -0.001 ns"),
        ({"hold": -0.05}, r"timing is not met .*hold -0.05 ns"),
        ({"pulse": -0.2}, r"timing is not met .*pulse width -0.2 ns"),
        ({"setup": ""}, "unconstrained"),
        ({"progress": "40%"}, "did not complete"),
        ({"boards": ""}, "no board files for tul.com.tw:pynq-z2"),
        ({"clock_error": -0.04}, "generates 96.0 MHz, not the requested 100 MHz"),
        ({"keep_images": 0}, "lacks rtl/weights.mem"),
        ({"warning": "[Synth 8-4445] could not open $readmem data file"}, "did not complete"),
        ({"warning": "[Synth 8-2898] ignoring malformed $readmem task"}, "did not complete"),
        ({"quit": 1}, "exited without readable reports"),
    ],
)
def test_failed_build_raises_one_line_and_writes_no_bitstream(
    mock_vivado, tmp_path, outcome, message
):
    mock_vivado.set_outcome(**outcome)
    with pytest.raises(FewpixError, match=message) as error:
        vivado.build_overlay(write_stub_design(tmp_path))
    assert "\n" not in str(error.value)
    assert not list(tmp_path.glob("fewpix.*"))


def test_ignored_assertion_is_not_an_error(mock_vivado, tmp_path):
    mock_vivado.set_outcome(warning="[Synth 8-2898] ignoring concurrent assertion")
    assert vivado.build_overlay(write_stub_design(tmp_path))


def test_build_keeps_added_reports_and_scripts(mock_vivado, tmp_path):
    paths = [tmp_path / "reports/power.rpt", tmp_path / "tcl/debug.tcl"]
    for path in paths:
        path.parent.mkdir()
        path.touch()
    vivado.build_overlay(write_stub_design(tmp_path))
    assert all(path.exists() for path in paths)


def test_timing_failure_keeps_timing_report(mock_vivado, tmp_path):
    mock_vivado.set_outcome(setup=-1)
    with pytest.raises(FewpixError, match=r"reports/timing\.rpt"):
        vivado.build_overlay(write_stub_design(tmp_path))
    assert (tmp_path / "reports/timing.rpt").is_file()


def test_rebuild_does_not_reuse_previous_report(mock_vivado, tmp_path):
    vivado.build_overlay(write_stub_design(tmp_path))
    mock_vivado.set_outcome(setup=0.1)
    assert vivado.build_overlay(tmp_path).setup_slack_ns == 0.1
    mock_vivado.set_outcome(quit=1)
    with pytest.raises(FewpixError, match="exited without readable reports"):
        vivado.build_overlay(tmp_path)
    assert (tmp_path / "fewpix.bit").is_file()


def test_build_is_skipped_without_vivado(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert vivado.build_overlay(write_stub_design(tmp_path)) is None
    assert not list(tmp_path.glob("fewpix.*"))


def test_directory_without_scripts_is_refused(mock_vivado, tmp_path):
    with pytest.raises(FewpixError, match=r"no tcl/overlay\.tcl"):
        vivado.build_overlay(tmp_path)


def test_build_command_works_in_renamed_directory(mock_vivado, tmp_path):
    original = write_stub_design(tmp_path / "original", replace(DESIGN, model=METACHARACTERS))
    directory = original.rename(tmp_path / METACHARACTERS)
    subprocess.run(vivado.get_build_command(directory), shell=True, check=True, cwd=tmp_path)
    assert (directory / "fewpix.bit").is_file()
    assert METACHARACTERS in mock_vivado.read_log(directory).get_properties("core:")["description"]
    for script in [*directory.glob("tcl/*"), *directory.glob("constraints/*")]:
        assert str(assets.ROOT) not in script.read_text()


def test_packaging_script_runs_from_any_directory(mock_vivado, tmp_path):
    directory = write_stub_design(tmp_path / "design")
    script = directory / "tcl/package_ip.tcl"
    subprocess.run(["vivado", "-mode", "batch", "-source", script], check=True, cwd=tmp_path)
    assert (directory / "ip/component.xml").is_file()
    assert not mock_vivado.read_log(tmp_path).get_calls("launch_runs")


def test_vitis_overlay_requires_exported_ip(mock_vivado, tmp_path):
    vivado.write_scripts(replace(DESIGN, backend="vitis"), BOARD, tmp_path)
    with pytest.raises(FewpixError, match="no IP in hls/ip"):
        vivado.build_overlay(tmp_path)


def test_custom_board_and_constraints_are_used(mock_vivado, tmp_path):
    board_text = (assets.HARDWARE / "boards/zcu104.toml").read_text()
    board_text = board_text.replace("zcu104:", "zcu102:").replace("zcu104.xdc", "my $pins.xdc")
    (tmp_path / "my board.toml").write_text(board_text)
    (tmp_path / "my $pins.xdc").write_text("set_property CUSTOM 1 [current_design]\n")
    directory = write_stub_design(tmp_path / "design", board=load_board(tmp_path / "my board.toml"))
    vivado.build_overlay(directory)
    assert (
        mock_vivado.read_log(directory).get_properties("project:")["board_part"]
        == "xilinx.com:zcu102:part0:3.4"
    )
    assert mock_vivado.read_log(directory).get_properties("design:") == {"CUSTOM": "1"}


def test_constraints_are_optional(mock_vivado, tmp_path):
    table = {key: value for key, value in BOARD.vivado.items() if key != "constraints"}
    assert vivado.build_overlay(write_stub_design(tmp_path, board=replace(BOARD, vivado=table)))
    assert not mock_vivado.read_log(tmp_path).get_properties("design:")


@pytest.mark.parametrize(
    ("design", "board", "message"),
    [
        (replace(DESIGN, pixel_lanes=3), BOARD, "power of two"),
        (replace(DESIGN, pixel_lanes=256), BOARD, "power of two"),
        (DESIGN, replace(BOARD, vivado={}), r"needs a \[vivado\] table"),
    ],
)
def test_unsupported_design_is_refused_before_writing(tmp_path, design, board, message):
    with pytest.raises(FewpixError, match=message):
        vivado.write_scripts(design, board, tmp_path)
    assert not list(tmp_path.iterdir())


@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.lists(st.text(st.characters(max_codepoint=0xD7FF)), max_size=20))
@example([METACHARACTERS, "a\nb\\", "\x1a", "\\u0041", "\t0041"])
def test_quoted_tcl_word_round_trips(tclsh, texts):
    script = "".join(
        f"puts [lmap c [split {vivado.quote_tcl_word(t)} {{}}] {{scan $c %c}}]\n" for t in texts
    )
    process = subprocess.run([tclsh], input=script, capture_output=True, text=True, check=True)
    decoded = ["".join(chr(int(c)) for c in line.split()) for line in process.stdout.splitlines()]
    assert decoded == texts


@pytest.mark.parametrize("dsp", ["DSP Blocks", "DSP48 Blocks"])
def test_ultrascale_report_is_parsed(dsp):
    report = f"""\
| Command : report_utilization
| Instance | Module | Total LUTs | Logic LUTs | FFs | RAMB36 | RAMB18 | URAM | {dsp} |
|   fewpix |   ip_0 |         10 |          9 |  20 |      3 |      1 |    4 |     5 |
"""
    assert vivado.parse_utilisation(report) == {"fewpix": Resources(5, 10, 20, 3.5, 4)}


@pytest.mark.slow
def test_synth_reuses_current_build_and_archives_stale_build(mock_vivado, tmp_path):
    board_text = (assets.HARDWARE / "boards/pynq-z2.toml").read_text()
    board, directory = tmp_path / "tiny.toml", tmp_path / "design"
    board_text = board_text.replace("dsp = 220", "dsp = 16").replace("53200", "6000")

    def run_synth(clock_mhz):
        board.write_text(board_text.replace("clock_mhz = 100", f"clock_mhz = {clock_mhz}"))
        return fewpix.synth(build_small_model(), directory, board, max_width=64, front_end=False)

    report = run_synth(100).vivado
    assert report is not None
    mock_vivado.set_outcome(setup=-1)
    assert run_synth(100).vivado == report
    assert not (directory / "earlier").exists()
    # The design identity excludes `clock_mhz`, so the driver could not detect a stale bitstream.
    for index, clock_mhz in enumerate((125, 50), 1):
        with pytest.raises(FewpixError, match="timing is not met"):
            run_synth(clock_mhz)
        assert not list(directory.glob("fewpix.*"))
        assert (directory / f"earlier/{index}/reports/timing.rpt").is_file()
    assert (directory / "earlier/1/fewpix.bit").is_file()
    assert Design.load(directory / "earlier/1").clock_mhz == 100
