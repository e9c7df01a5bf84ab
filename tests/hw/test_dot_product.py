"""fewpix_dot_product: exact sums, which expose the off-by-one errors that rounding would hide."""

from pathlib import Path

import cocotb
import numpy as np
import pytest
from cocotb.clock import Clock
from cocotb.triggers import RisingEdge

from fewpix.compiler.rtl.tables import Table
from hw.testbench import get_case_value, list_rtl_sources, load_table, pack_word, run_testbench

WORD_COUNT, VECTORS_PER_WORD, SUM_BITS = 8, 8, 20
# The lower sum of a chain reaches 2 * 255 * 127, the most that fits a PAIR_SHIFT of 17.
PARAMETERS = {
    "SIMD": 4,
    "PE": 2,
    "BATCH": 1,
    "CHAIN_LENGTH": 2,
    "CASCADE_LENGTH": 2,
    "BITS": 8,
    "SIGNED": 1,
    "WEIGHT_BITS": 8,
    "USE_LUTS": 0,
    "PAIR_SHIFT": 0,
    "SUM_BITS": SUM_BITS,
}
VARIANTS = {
    "paired": {"SIGNED": 0, "PAIR_SHIFT": 17},
    "short last chain": {"SIMD": 5, "CHAIN_LENGTH": 3},
    "batch in LUTs": {"USE_LUTS": 1, "BATCH": 2},
}
PRIMITIVE_VARIANT = {"SIMD": 8, "CHAIN_LENGTH": 4, "BATCH": 2, "PAIR_SHIFT": 19, "USE_DSP48E2": 1}


async def load_weights(dut, weights):
    """Load `weights`, of shape (words, lanes, 2), into the banks."""
    batch_size, chain_length = get_case_value("BATCH"), get_case_value("CHAIN_LENGTH")
    stored = -weights if get_case_value("USE_LUTS") else weights.copy()
    if get_case_value("PAIR_SHIFT"):
        stored[..., 1] -= weights[..., 0] < 0
    for bank in range(weights.shape[1] // batch_size):
        first_chain, lane = divmod(bank, chain_length)
        lanes = (first_chain * batch_size + np.arange(batch_size)) * chain_length + lane
        await load_table(dut, 1 + bank, Table(stored[:, lanes].reshape(-1, 2), 8))


@cocotb.test()
async def sums_are_exact(dut):
    cocotb.start_soon(Clock(dut.clk, 10, "ns").start())
    simd, batch_size, length = map(get_case_value, ("SIMD", "BATCH", "CHAIN_LENGTH"))
    latency = length + (length - 1) // get_case_value("CASCADE_LENGTH") + -(-simd // length) + 2
    rng, min_tap = np.random.default_rng(0), -128 * get_case_value("SIGNED")
    weights = rng.integers(-127, 128, (WORD_COUNT, simd, 2))
    weights[:4] = np.array([(127, 127), (127, -127), (-127, 127), (-127, -127)])[:, None]
    await load_weights(dut, weights)

    # The address changes in every cycle. The first two passes over the words have extreme taps.
    depth = WORD_COUNT * batch_size
    taps = rng.integers(min_tap, min_tap + 256, (VECTORS_PER_WORD * depth, simd))
    taps[:depth], taps[depth : 2 * depth] = min_tap, min_tap + 255
    sums = []
    for cycle in range(-2, len(taps) + latency):
        dut.address.value, dut.batch_start.value = (cycle + 2) % depth, cycle % batch_size == 0
        dut.taps.value = pack_word(taps[cycle % len(taps)], 8)
        await RisingEdge(dut.clk)
        sums.append(int(dut.sums.value))
    words = np.arange(len(taps)) % depth // batch_size
    expected = [pack_word(row, SUM_BITS) for row in np.einsum("vl,vlp->vp", taps, weights[words])]
    assert sums[2 + latency :] == expected


def run_variant(directory, variant, sources=None):
    parameters = PARAMETERS | variant
    parameters["DEPTH"] = WORD_COUNT * parameters["BATCH"]
    run_testbench(__file__, "fewpix_dot_product", directory, parameters, sources=sources)


@pytest.mark.parametrize("name", VARIANTS)
def test_dot_product(tmp_path, name):
    run_variant(tmp_path, VARIANTS[name])


def test_dsp48e2_primitives(tmp_path):
    model = Path(__file__).with_name("dsp48e2_model.sv")
    run_variant(tmp_path, PRIMITIVE_VARIANT, [model, *list_rtl_sources(tmp_path)])
