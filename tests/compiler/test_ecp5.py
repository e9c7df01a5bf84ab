"""ECP5 timing analysis of a design with two stages that meet timing and one that does not."""

import re

import pytest
from click.testing import CliRunner

from fewpix.compiler import ecp5

RTL = """
module fewpix_counter #(parameter int TABLE_ID = 0) (
    input clk, input [7:0] a, output logic [7:0] count);
  always_ff @(posedge clk) count <= count + a + 8'(TABLE_ID);
endmodule

// It has no register, so it is timed only if the wrapper registers its inputs and outputs.
module fewpix_divide #(parameter int BITS = 1) (input [BITS-1:0] a, b, output [BITS-1:0] q);
  assign q = a / b;
endmodule

module fewpix_multiply (input clk, input [23:0] a, input [7:0] b, output logic [31:0] product);
  logic [23:0] x;
  logic [7:0] y;
  always_ff @(posedge clk) {x, y, product} <= {a, b, 32'(x) * 32'(y)};
endmodule

module fewpix_core (input clk, input [7:0] a, output [7:0] q, output [31:0] product);
  wire [7:0] first, second;
  fewpix_counter #(.TABLE_ID(1)) n2_counter (.clk, .a, .count(first));
  fewpix_counter #(.TABLE_ID(2)) n10_duplicate (.clk, .a, .count(second));
  fewpix_divide #(.BITS(8)) n11_divide (.a(first), .b(second), .q);
  fewpix_multiply n12_multiply (.clk, .a({3{a}}), .b(q), .product);
endmodule
"""


@pytest.fixture
def run_timing(tmp_path):
    """Return a function that runs the command on `RTL` for the stages in its arguments."""
    directory = tmp_path / "a design; $x"
    (directory / "rtl").mkdir(parents=True)
    (directory / "rtl/all.sv").write_text(RTL)
    (directory / "rtl/files.f").write_text("all.sv\n")
    return lambda *stages: CliRunner().invoke(ecp5.main, ["--ip", str(directory), *stages])


def test_distinct_stages_are_timed_and_a_violation_fails(run_timing):
    result = run_timing()
    rows = re.findall(r"^(\w+) +(\w+) +([\d.]+) MHz", result.output, re.M)
    assert [(stage, module, float(mhz) >= 100) for stage, module, mhz in rows] == [
        ("n2_counter", "counter", True),
        ("n11_divide", "divide", False),
        ("n12_multiply", "multiply", True),
    ]
    assert result.exit_code == 1
    assert result.output.endswith("below 100 MHz on the ECP5: n11_divide\n")


def test_multiplier_delay_counts_after_register_absorption(run_timing):
    result = run_timing("n12_multiply")
    assert result.exit_code == 0
    line = re.fullmatch(r"n12_multiply .* 2 MULT .* -> \S+ \((.*) ns logic, .*\n", result.output)
    assert float(line[1]) > 3


@pytest.mark.parametrize(
    ("enable", "reset", "is_absorbed"), [("1 ", "0", True), ("CE", "0", False), ("1 ", 9, False)]
)
def test_only_flip_flops_without_enable_or_reset_are_absorbed(enable, reset, is_absorbed):
    def build_flip_flop(d, q, enable="1 ", reset="0"):
        pins = {"CLK": [2], "DI": [d], "Q": [q], "LSR": [reset]}
        return {"type": "TRELLIS_FF", "parameters": {"CEMUX": enable}, "connections": pins}

    pins = {"A0": [4], "A1": ["0"], "B0": [6], "P0": [7]}
    adder = {"type": "CCU2C", "connections": {"A0": [7]}}
    cell = {"type": "MULT18X18D", "parameters": {}, "port_directions": {}, "connections": pins}
    ecp5.absorb_input_registers(
        {
            "a": build_flip_flop(3, 4),
            "b": build_flip_flop(5, 6, enable, reset),
            "multiplier": cell,
            "adder": adder,
        }
    )
    assert (pins["A0"], pins["A1"], pins["B0"]) == (
        ([3], ["0"], [5]) if is_absorbed else ([4], ["0"], [6])
    )
    assert len(cell["parameters"]) == 2 * is_absorbed


def test_unknown_stage_lists_valid_names(run_timing):
    result = run_timing("n3")
    assert result.exit_code == 1
    assert "choose from core, n2_counter, n10_duplicate, n11_divide" in result.output
