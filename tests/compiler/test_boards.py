"""Loading and validating board files."""

from pathlib import Path

import pytest

from fewpix.compiler.boards import FRONT_END_RESOURCES, Resources, list_shipped_boards, load_board
from fewpix.core import assets
from fewpix.core.errors import FewpixError

BOARD_TEXT = (assets.HARDWARE / "boards/pynq-z2.toml").read_text()


@pytest.mark.parametrize("name", list_shipped_boards())
def test_shipped_board_has_constraints(name):
    assert Path(load_board(name).vivado["constraints"]) == assets.CONSTRAINTS / f"{name}.xdc"


def test_copied_board_file_uses_shipped_constraints(tmp_path):
    (tmp_path / "custom.toml").write_text(BOARD_TEXT)
    assert load_board(tmp_path / "custom.toml").vivado == load_board("pynq-z2").vivado


def test_front_end_is_optional(tmp_path):
    (tmp_path / "pynq-z2.toml").write_text(BOARD_TEXT.partition("front_end_address")[0])
    custom, shipped = load_board(tmp_path / "pynq-z2.toml"), load_board("pynq-z2")
    assert shipped.has_front_end_pins
    assert not custom.has_front_end_pins
    assert custom.budget == shipped.budget
    assert shipped.reserve_front_end().budget + FRONT_END_RESOURCES == shipped.budget


def test_integer_values_stay_integers():
    board = load_board("pynq-z2")
    assert repr((board.clock_mhz, board.resources.dsp)) == "(100, 220)"


def test_resources_have_stable_keys():
    expected = {"dsp": 1, "lut": 2, "ff": 3, "bram36": 4, "uram": 5}
    assert Resources(1, 2, 3, 4, 5).to_dict() == expected


@pytest.mark.parametrize("table", ["", "[vivado]"])
def test_vivado_table_is_optional(tmp_path, table):
    (tmp_path / "custom.toml").write_text(BOARD_TEXT.partition("[vivado]")[0] + table)
    assert load_board(tmp_path / "custom.toml").vivado == {}


@pytest.mark.parametrize("name", list_shipped_boards())
def test_dsp_columns_sum_to_the_dsp_count(name):
    board = load_board(name)
    assert sum(board.dsp_columns) == board.resources.dsp


@pytest.mark.parametrize(
    ("part", "family", "dsp_count", "expected"),
    [
        ("xc7z020clg484-2", "xc7", 220, (20, 20, 60, 60, 60)),
        ("XC7Z020-1CLG400C", "xc7", 100, (20, 20, 60, 60, 60)),
        ("xck26-sfvc784-2LVI-i", "xcup", 1248, (96,) * 13),
        ("xc7z020clg400-1", "xc7", 240, (20,) * 12),
        ("xc7z007sclg400-1", "xc7", 66, (20, 20, 20, 6)),
        ("xczu3eg-sbva484-1-e", "xcup", 360, (24,) * 15),
        ("xc7z010clg400-1", "xc7", 0, ()),
    ],
)
def test_default_dsp_columns(tmp_path, part, family, dsp_count, expected):
    (tmp_path / "custom.toml").write_text(
        f'part = "{part}"\nfamily = "{family}"\nclock_mhz = 100\nmax_width = 64\n'
        f"[resources]\ndsp = {dsp_count}\nlut = 9000\nff = 9000\n"
    )
    assert load_board(tmp_path / "custom.toml").dsp_columns == expected


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"xc7z020clg400-1"', "7020", "part: .* valid string"),
        ('"xc7z020clg400-1"', '""', "part: .* at least 1 character"),
        ('"tul.com.tw:pynq-z2:part0:*"', '""', "board_part: .* at least 1 character"),
        ("lut = 53200", "lut = inf", "resources: lut: .* finite"),
        ("lut = 53200", "lut = true", "resources: lut: .* valid number"),
        ("[20, 20, 60, 60, 60]", "[]", "dsp_columns must sum to at least"),
        ("0x4041_0000", "0", "raw_dma_address must be"),
        ('family = "xc7"', 'family = "ecp5"', "family: .* 'xc7' or 'xcup'"),
        ('family = "xc7"', "", "family: Field required"),
        ("clock_mhz = 100", 'clock_mhz = "100"', "clock_mhz: .* valid number"),
        ("clock_mhz = 100", "clock_mhz = nan", "clock_mhz: .* finite"),
        ("clock_mhz = 100", "clock_mhz = 100e6", "clock_mhz: .* equal to 1000"),
        ("max_width = 1024", "max_width = 0", "max_width: .* greater than 0"),
        ("max_width = 1024", "max_width = true", "max_width: .* valid integer"),
        ("dsp = 220", "dsp = -1", "resources: dsp: .* equal to 0"),
        ("dsp = 220", 'dsp = "many"', "resources: dsp: .* valid number"),
        ("dsp = 220", "dsp = 1e12", "resources: dsp: .* equal to 65536"),
        ("dsp = 220", "dsp = 221", "dsp_columns must sum to at least resources.dsp, 221, not 220"),
        ("[20, 20, 60, 60, 60]", "220", "dsp_columns: .* valid list"),
        ("[20, 20, 60, 60, 60]", "[220, 0]", "dsp_columns: 1: .* greater than 0"),
        ("[20, 20, 60, 60, 60]", '["220"]', "dsp_columns: 0: .* valid integer"),
        ("dsp = 220", "dsps = 220", "resources: dsps: Extra inputs"),
        ("[resources]", "", "resources: Field required"),
        ("[resources]", "[[resources]]", "resources: .* valid dictionary"),
        ("lut = 53200", "", "resources: lut: Field required"),
        ("max_width = 1024", "width = 1024", "; width: Extra inputs"),
        ('family = "xc7"', "family = []", "family: .* 'xc7' or 'xcup'"),
        ("[vivado]", "[[vivado]]", "vivado: .* valid dictionary"),
        ("[vivado]", "[vivado", "not valid TOML"),
        ("hp_width = 64", "", "vivado: hp_width: Field required"),
        ("hp_width = 64", "hp_bits = 64", "vivado: hp_bits: Extra inputs"),
        ("hp_width = 64", "hp_width = 128", r"one of \(32, 64\)"),
        ('"tul.com.tw:pynq-z2:part0:*"', "1", "board_part: .* valid string"),
        ("0x43C0_0000", "0xA000_0000", "ip_address must be .* from 0x40000000 to 0x7fff0000"),
        ("0x43C0_0000", "0x43C0_0100", "ip_address must be a multiple of 0x10000"),
        ("0x4040_0000", '"0x40400000"', "dma_address: .* valid integer"),
        ("0x43C0_0000", "0x4040_0000", "must differ"),
        ("0x43C1_0000", "0x4040_0000", "dma_address and vivado.front_end_address must differ"),
        ("0x4041_0000", "1", "raw_dma_address must be"),
        ('pins = "pynq-z2-pins.xdc"', "", "all or none of .* pins"),
        ('"pynq-z2-pins.xdc"', '"missing-pins.xdc"', "'missing-pins.xdc' is neither next to"),
        ('"pynq-z2.xdc"', '["a.xdc"]', "constraints: .* valid string"),
        ('"pynq-z2.xdc"', '"missing.xdc"', "'missing.xdc' is neither next to"),
    ],
)
def test_invalid_board_file_error_names_file_and_key(tmp_path, old, new, message):
    assert old in BOARD_TEXT
    (tmp_path / "custom.toml").write_text(BOARD_TEXT.replace(old, new))
    with pytest.raises(FewpixError, match=message) as error:
        load_board(tmp_path / "custom.toml")
    assert "custom.toml" in str(error.value)
    assert "\n" not in str(error.value)
