"""Memory resource estimates, and RAM banks and DSP cascades in the netlist that Yosys maps."""

import json
from collections import Counter
from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fewpix import tools
from fewpix.compiler.rtl.memory import RAM_STYLES, Fifo, Memory, select_block_banks
from fewpix.core import assets

# (width, depth). As a single power-of-two bank, all but the last would need more block RAM.
RAM_SHAPES = [(72, 1536), (18, 5000), (8, 8300), (4, 20_000), (45, 2100), (33, 300)]
TOP = """
module top (input clk, input [207:0] data, output [47:0] sum, output [{bit_count}:0] words);
  fewpix_dsp_chain #(.LENGTH(8), .CASCADE_LENGTH(3)) chain (
      .clk, .taps(data[63:0]), .weights(data[207:112]), .sum(sum[35:0]));
  {rams}
endmodule
"""
RAM = """fewpix_ram #(.WIDTH({width}), .DEPTH({depth}), .STYLE("block")) ram{index} (
    .clk, .write(data[0]), .read(data[1]), .write_address(data[2+:{bits}]),
    .read_address(data[20+:{bits}]), .write_data(data[40+:{width}]),
    .read_data(words[{index}*72+:{width}]));"""


@pytest.fixture(scope="module")
def netlists(tmp_path_factory):
    """The cells of each instance in `TOP`, before and after mapping to a 7-series part."""
    directory = tmp_path_factory.mktemp("mapping")
    rams = (
        RAM.format(index=index, width=width, depth=depth, bits=(depth - 1).bit_length())
        for index, (width, depth) in enumerate(RAM_SHAPES)
    )
    top = TOP.format(bit_count=72 * len(RAM_SHAPES), rams="\n".join(rams))
    (directory / "top.sv").write_text(top)
    sources = [assets.HARDWARE / "rtl" / f"fewpix_{name}.sv" for name in ("ram", "dsp_chain")]
    script = (
        "hierarchy -top top; proc; design -save rtl; memory_collect; write_json rtl.json; "
        "design -load rtl; synth_xilinx -top top -noiopad -run :map_ffram; "
        "blackbox =A:whitebox; write_json mapped.json"
    )
    tools.run_program(
        [tools.find_program("yosys")[0], "-q", "-p", script, "top.sv", *sources], directory
    )

    def read_cells(name):
        modules = json.loads((directory / f"{name}.json").read_bytes())["modules"]
        return {
            instance: list(modules[cell["type"]]["cells"].values())
            for instance, cell in modules["top"]["cells"].items()
        }

    return read_cells("rtl"), read_cells("mapped")


def test_split_chain_limits_the_cascade_length(netlists):
    ports = [cell["connections"] for cell in netlists[1]["chain"] if cell["type"] == "DSP48E1"]
    by_output = {port["PCOUT"][0]: port for port in ports if "PCOUT" in port}

    def find_cascade_head(port):
        previous = by_output.get(port.get("PCIN", [None])[0])
        return find_cascade_head(previous) if previous else id(port)

    assert max(Counter(map(find_cascade_head, ports)).values()) == 3


def test_split_chain_needs_no_fabric_cells(netlists):
    assert [cell["type"] for cell in netlists[1]["chain"]] == ["DSP48E1"] * 8


@pytest.mark.parametrize("index", range(len(RAM_SHAPES)))
def test_bank_depths_are_the_planned_powers_of_two(netlists, index):
    width, depth = RAM_SHAPES[index]
    memories = (cell for cell in netlists[0][f"ram{index}"] if cell["type"] == "$mem_v2")
    depths = sorted(int(cell["parameters"]["SIZE"], 2) for cell in memories)
    bank_depth = select_block_banks(width, depth)[0]
    full_banks, last_index = divmod(depth - 1, bank_depth)
    assert depths == [1 << last_index.bit_length()] + [bank_depth] * full_banks


@pytest.mark.parametrize("index", range(len(RAM_SHAPES)))
def test_block_ram_count_equals_the_estimate(netlists, index):
    counts = Counter(cell["type"] for cell in netlists[1][f"ram{index}"])
    expected = Memory(*RAM_SHAPES[index]).estimate_resources("block", False).bram36
    assert counts["RAMB36E1"] + counts["RAMB18E1"] / 2 == expected


@given(st.integers(1, 300), st.integers(1, 50_000), st.integers(1, 12), st.booleans())
def test_estimate_covers_the_bit_count(width, depth, beats_per_position, ultrascale):
    memories = Memory(width, depth), Fifo(width, depth, beats_per_position=beats_per_position)
    for memory, style in product(memories, RAM_STYLES):
        counts = memory.estimate_resources(style, ultrascale)
        assert (counts.bram36 * 36 + counts.uram * 288) * 1024 + counts.lut * 64 >= width * depth


@pytest.mark.parametrize(
    ("width", "depth", "expected"),
    # The first is the example in UG906, which needs 72 block RAMs as a single bank.
    [(36, 40 * 1024, 40), (72, 1536, 3), (18, 4097, 2.5), (36, 512, 0.5), (1, 16385, 1)],
)
def test_block_ram_estimate(width, depth, expected):
    assert Memory(width, depth).estimate_resources("block", False).bram36 == expected
