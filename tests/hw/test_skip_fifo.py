"""fewpix_skip_fifo: the cocotb tests of fewpix_fifo, with several segments and packed words."""

import pytest

from hw.testbench import run_testbench


@pytest.mark.parametrize("word_beats", [1, 6])
def test_skip_fifo(tmp_path, word_beats):
    parameters = {"WIDTH": 11, "WORD_BEATS": word_beats, "DEPTH": 21, "SEGMENT_DEPTH": 8}
    case = {"segments": 3, "word_beats": word_beats}
    run_testbench("test_fifo.py", "fewpix_skip_fifo", tmp_path, parameters, **case)
