"""fewpix_ram as a block RAM of several banks: initial contents, writes and the read enable."""

import cocotb
import numpy as np
from cocotb.clock import Clock
from cocotb.triggers import FallingEdge

from fewpix.compiler.rtl.tables import Table
from hw.testbench import run_testbench

# Three banks of 1,024 words, and a last one of 128 that is partly used.
WIDTH, DEPTH, FILE_ID = 54, 3150, 1203
INITIAL_WORDS, WRITTEN_WORDS = np.random.default_rng(0).integers(0, 1 << WIDTH, (2, DEPTH))


async def check_contents(dut, expected):
    dut.write.value = 0
    for address in np.random.default_rng(1).permutation(DEPTH).tolist():
        for read, read_address in (1, address), (0, DEPTH - 1 - address):
            dut.read.value, dut.read_address.value = read, read_address
            await FallingEdge(dut.clk)
            assert int(dut.read_data.value) == expected[address]


@cocotb.test()
async def reads_initial_then_written_words(dut):
    cocotb.start_soon(Clock(dut.clk, 10, "ns").start())
    dut.write.value = 0
    await FallingEdge(dut.clk)
    await check_contents(dut, INITIAL_WORDS)
    for address, value in enumerate(WRITTEN_WORDS.tolist()):
        dut.write.value, dut.write_address.value, dut.write_data.value = 1, address, value
        await FallingEdge(dut.clk)
    await check_contents(dut, WRITTEN_WORDS)


def test_banked_ram(tmp_path):
    files = Table(INITIAL_WORDS[:, None], WIDTH, style="block").format_bank_images(FILE_ID)
    assert len(files) == 4
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    parameters = {"WIDTH": WIDTH, "DEPTH": DEPTH, "FILE_ID": FILE_ID, "STYLE": "block"}
    run_testbench(__file__, "fewpix_ram", tmp_path, parameters)
