`default_nettype none

// Divides a sum by 2**shift, rounds half to even, and saturates. If RELU is set or the result is
// unsigned, the lower limit is zero. Throughput: 1 value a cycle. Latency: 3 cycles.
module fewpix_requantiser #(
    parameter int IN_BITS = fewpix_registers_pkg::ACCUMULATOR_BITS,  // width of `sum`
    parameter int BITS = 8,    // width of an output value
    parameter bit SIGNED = 1,  // whether output values are signed
    parameter bit RELU = 0     // clamp negative results to zero
) (
    input  wire                clk,    // clock
    input  wire  [        4:0] shift,  // right shift; set at least 1 cycle before `sum`
    input  wire  [IN_BITS-1:0] sum,    // signed accumulator value
    output logic [   BITS-1:0] result  // quantised value
);
  localparam int MAGNITUDE_BITS = SIGNED ? BITS - 1 : BITS;
  localparam logic [BITS-1:0] MAX_VALUE = BITS'((1 << MAGNITUDE_BITS) - 1);
  localparam bit CLAMP_AT_ZERO = RELU || !SIGNED;

  logic [IN_BITS-1:0] sticky_mask, quotient;
  logic round_bit, sticky_bit, negative, saturate;
  logic [BITS-1:0] rounded;

  wire [MAGNITUDE_BITS:0] low_bits = quotient[MAGNITUDE_BITS:0];
  wire [IN_BITS-MAGNITUDE_BITS-1:0] high_bits = quotient[IN_BITS-1:MAGNITUDE_BITS];
  wire round_up = round_bit && (sticky_bit || quotient[0]);

  always_ff @(posedge clk) begin
    sticky_mask <= ~({IN_BITS{1'b1}} << shift) >> 1;
    {quotient, round_bit} <= $signed({sum, 1'b0}) >>> shift;
    sticky_bit <= |(sum & sticky_mask);

    // MAX_VALUE saturates whichever way it rounds, so rounding up never overflows.
    negative <= quotient[IN_BITS-1];
    saturate <= quotient[IN_BITS-1] ? CLAMP_AT_ZERO || !(&high_bits)
                                    : |high_bits || &low_bits[MAGNITUDE_BITS-1:0];
    rounded <= BITS'(low_bits + (MAGNITUDE_BITS + 1)'(round_up));

    result <= !saturate ? rounded : !negative ? MAX_VALUE : CLAMP_AT_ZERO ? '0 : ~MAX_VALUE;
  end
endmodule

`default_nettype wire
