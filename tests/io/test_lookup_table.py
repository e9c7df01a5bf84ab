"""Reading an SLM's look-up table."""

import numpy as np
import pytest

from fewpix import FewpixError
from fewpix.io.lookup_table import read_lut

TABLE = np.rint(255 * np.linspace(0, 1, 256) ** (1 / 2.2)).astype(np.uint8)
INDEXED_LINES = [f"{index} {level}" for index, level in enumerate(TABLE)]


@pytest.fixture
def read_lines(tmp_path):
    def read(lines):
        (tmp_path / "slm.lut").write_text("\n".join(map(str, lines)))
        return read_lut(tmp_path / "slm.lut")

    return read


@pytest.mark.parametrize(
    "lines",
    [
        TABLE,
        [",".join(map(str, TABLE))],
        INDEXED_LINES[::-1],
        [f"{level};{index}" for index, level in enumerate(TABLE)],
    ],
    ids=["column", "row", "index-first-reversed", "index-last"],
)
def test_layouts_give_equal_table(read_lines, lines):
    np.testing.assert_array_equal(read_lines(lines), TABLE, strict=True)


def test_identity_table_warns(read_lines):
    with pytest.warns(UserWarning, match="changes no level"):
        read_lines(f"{index}," for index in range(256))


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (INDEXED_LINES[1:], "256"),
        ([0] * 255 + [1023], "entry 255 .* 1023"),
        ([f"{level} {level}" for level in TABLE], "neither column"),
        ([f"{i} {900 + 8 * i}" for i in range(256)], "12-bit drive levels.* omit `lut=`"),
    ],
    ids=["short", "out-of-range", "no-index", "12-bit"],
)
def test_invalid_table_is_refused(read_lines, lines, message):
    with pytest.raises(FewpixError, match=message):
        read_lines(lines)
