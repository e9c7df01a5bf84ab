"""Installing a design over a previous one: edits, added files, stale files and stale builds."""

import shutil
import tempfile
from pathlib import Path

import pytest

from fewpix.board.design import Design
from fewpix.compiler.boards import load_board
from fewpix.compiler.hls import vitis
from fewpix.compiler.toolchain.installation import CHECKSUM_FILE, install_design
from fewpix.core.errors import FewpixError
from fewpix.core.files import list_files
from graphs import build_small_model

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

CUSTOMISABLE = ["live.ipynb", "constraints/board.xdc", "tcl/overlay.tcl"]
REGENERATED = ["rtl/fewpix_ip.v", "rtl/table0001.mem", "hls/fewpix_hls.cpp", "fewpix/core/files.py"]
FRONT_END = "front_end/rtl/fewpix_front_end_pkg.sv"
BUILD_OUTPUTS = ["fewpix.bit", "fewpix.hwh", "reports/timing.json", "reports/utilization.rpt"]


class DesignDirectory:
    """A directory into which mock designs are installed."""

    def __init__(self, path):
        self.path = path
        self.install_files()

    def install_files(self, changes=(), backend="fewpix"):
        """`changes` maps the names of generated files to their text, or to None to omit them."""
        contents = dict.fromkeys([*CUSTOMISABLE, *REGENERATED, FRONT_END], "v1") | dict(changes)
        with tempfile.TemporaryDirectory() as source:
            Design(1, "model", "board", 100, 64, 5, 1, {}, backend).save(source)
            for name, text in contents.items():
                if text is not None:
                    self.write_files(Path(source, name), text=text)
            install_design(Path(source), self.path)

    def write_files(self, *names, text="edited"):
        for name in names:
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_text(text)

    def read_files(self):
        return {name: (self.path / name).read_text() for name in list_files(self.path)}


@pytest.fixture
def design(tmp_path):
    return DesignDirectory(tmp_path / "design")


@pytest.mark.parametrize("name", CUSTOMISABLE)
def test_edit_is_kept_until_generated_content_changes(design, name):
    design.write_files(name)
    for _ in range(2):
        with pytest.warns(UserWarning, match=f"kept your edits to {name}"):
            design.install_files({"rtl/table0001.mem": "v2"})
        assert design.read_files()[name] == "edited"
    with pytest.warns(UserWarning, match=f"moved {name} to .*earlier/1"):
        design.install_files({name: "v2"})
    assert design.read_files()[name] == "v2"
    assert design.read_files()[f"earlier/1/{name}"] == "edited"


@pytest.mark.parametrize("name", REGENERATED)
@pytest.mark.parametrize("text", ["v1", None])
def test_edited_design_source_is_archived(design, name, text):
    design.write_files(name)
    with pytest.warns(UserWarning, match=f"moved {name}"):
        design.install_files({name: text})
    assert design.read_files().get(name) == text
    assert design.read_files()[f"earlier/1/{name}"] == "edited"


@pytest.mark.parametrize("has_checksums", [True, False])
def test_added_files_are_kept(design, has_checksums):
    names = [
        "notes",
        "rtl/custom.sv",
        "hls/custom.cpp",
        "tcl/custom.tcl",
        "front_end/rtl/custom.sv",
    ]
    design.write_files(*names, *BUILD_OUTPUTS)
    expected = design.read_files()
    if not has_checksums:
        (design.path / CHECKSUM_FILE).unlink()
    design.install_files()
    assert design.read_files() == expected


def test_unmodified_files_are_replaced_without_archive(design, tmp_path):
    changes = {"rtl/table0001.mem": None, FRONT_END: None, "live.ipynb": "v2"}
    design.install_files(changes)
    reference = DesignDirectory(tmp_path / "reference")
    shutil.rmtree(reference.path)
    reference.install_files(changes)
    assert design.read_files() == reference.read_files()
    assert not (design.path / "front_end").exists()


@pytest.mark.parametrize("name", [*CUSTOMISABLE, *REGENERATED, FRONT_END])
def test_without_checksums_differing_file_is_archived(design, name):
    (design.path / CHECKSUM_FILE).unlink()
    design.write_files(name)
    with pytest.warns(UserWarning, match="moved"):
        design.install_files({FRONT_END: None})
    assert design.read_files()[f"earlier/1/{name}"] == "edited"
    assert FRONT_END not in design.read_files()


@pytest.mark.parametrize("text", ["", "[]", '{"generated": 1}'])
def test_corrupt_checksums_are_archived(design, text):
    design.write_files(CHECKSUM_FILE, text=text)
    design.install_files()
    assert design.read_files()[f"earlier/1/{CHECKSUM_FILE}"] == text


def test_build_is_archived_once_for_each_source_edit(design):
    for index, name in enumerate(["tcl/overlay.tcl", "tcl/sourced.tcl"], 1):
        design.write_files(*BUILD_OUTPUTS, name)
        with pytest.warns(UserWarning, match="kept"):
            design.install_files()
        assert f"earlier/{index}/fewpix.bit" in design.read_files()
    design.write_files(*BUILD_OUTPUTS, "live.ipynb")
    with pytest.warns(UserWarning, match="kept"):
        design.install_files()
    assert "fewpix.bit" in design.read_files()


@pytest.mark.parametrize(("backend", "keeps_bitstream"), [("fewpix", True), ("vitis", False)])
def test_vitis_source_change_archives_exported_ip(design, backend, keeps_bitstream):
    design.write_files(*BUILD_OUTPUTS, "hls/ip/component.xml")
    design.install_files({"hls/fewpix_hls.cpp": "v2"}, backend)
    assert "earlier/1/hls/ip/component.xml" in design.read_files()
    assert ("fewpix.bit" in design.read_files()) == keeps_bitstream


def test_unfinished_build_is_archived_before_vivado_runs(mock_vivado, design):
    design.write_files("ip/notes")
    design.install_files()
    assert "earlier/1/ip/notes" in design.read_files()


def test_regenerated_vitis_project_keeps_build(tmp_path):
    for source in (tmp_path / "first", tmp_path / "second"):
        vitis.write_ip(build_small_model(), load_board(), (16, 16), source)
        install_design(source, tmp_path / "design")
        (tmp_path / "design/hls/ip").mkdir(exist_ok=True)
    assert not (tmp_path / "design/earlier").exists()


def test_failure_changes_nothing(design):
    design.write_files(*BUILD_OUTPUTS, "live.ipynb", "tcl/new.tcl/notes")
    expected = design.read_files()
    with pytest.raises(FewpixError, match=r"new\.tcl would be overwritten"):
        design.install_files({"live.ipynb": "v2", "rtl/fewpix_ip.v": "v2", "tcl/new.tcl": "v2"})
    assert design.read_files() == expected
