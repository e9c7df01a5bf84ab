"""Preambles, headers and invalid cells in delimited text."""

import pytest

from fewpix import FewpixError
from fewpix.io.delimited_text import read_table


def test_unicode_minus_is_accepted(tmp_path):
    (tmp_path / "a.csv").write_text("\u22121,\u22122\n3,4\n", encoding="utf-8")
    assert read_table(tmp_path / "a.csv").tolist() == [[-1, -2], [3, 4]]


def test_plot_coordinates_are_not_index_columns(tmp_path):
    (tmp_path / "a.csv").write_text("x,y\n0,7\n1,5\n2,6\n")
    assert read_table(tmp_path / "a.csv").tolist() == [[0, 7], [1, 5], [2, 6]]


@pytest.mark.parametrize(
    ("text", "column"),
    [
        ("Model,MSO4\nRecord Length,3\nInterval,1e-6\n\nTIME,CH1\n0,1.5\n1e-6,-2\n2e-6,300\n", 2),
        ("frame,volts\n2,300\n0,1.5\n1,-2\n", 2),
        ("x-axis,1\nsecond,Volt\n-1E-3,+1.5E+00\n0,-2\n+1E-3,+3E+02\n", 2),
        ("Record Length,3,,0,1.5,\nSource,CH1,,1,-2,\n,,,2,300,\n", 5),
        ("2026-01-02T10:00:00,1.5\n2026-01-02T10:00:01,-2\n2026-01-02T10:00:02,300", None),
    ],
    ids=["settings", "frame-counter", "units", "settings-columns", "timestamps"],
)
def test_instrument_metadata_is_skipped(tmp_path, text, column):
    (tmp_path / "a.csv").write_text(text)
    assert read_table(tmp_path / "a.csv", column).ravel().tolist() == [1.5, -2, 300]


@pytest.mark.parametrize(
    ("text", "message"),
    [("1,250\t7\n3\t2,000\n", "line 1 .* '1,250'"), ("a,b,c\nn/a,5,7\n1,2,3\n", "line 2 .* 'n/a'")],
    ids=["thousands-separator", "text-in-first-row"],
)
def test_invalid_cell_is_refused(tmp_path, text, message):
    (tmp_path / "a.txt").write_text(text)
    with pytest.raises(FewpixError, match=message):
        read_table(tmp_path / "a.txt")
