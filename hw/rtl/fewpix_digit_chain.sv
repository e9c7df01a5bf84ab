`default_nettype none

// Computes minus the sum of LENGTH products of a tap and a radix-4 weight digit. Each digit selects
// a multiple of its tap: 0, 1, 2 or 3, or for the TOP_DIGIT 0, 1, -2 or -1. Subtraction fixes which
// operand feeds the carry chain directly, so the selection shares the adder's LUT. The inputs of
// lane i are skewed by i cycles. Latency: LENGTH cycles.
module fewpix_digit_chain #(
    parameter int LENGTH = 2,      // number of lanes
    parameter int TERM_BITS = 10,  // width of a tap multiple
    parameter bit SIGNED = 0,      // whether the multiples are signed
    parameter bit TOP_DIGIT = 0,   // the digits are the weights' most significant
    // width of `sum` (derived)
    parameter int SUM_BITS = TERM_BITS + $clog2(LENGTH) + (SIGNED ? 0 : 1)
) (
    input  wire                         clk,      // clock
    input  wire  [        2*LENGTH-1:0] digits,   // 2 weight bits per lane
    input  wire  [LENGTH*TERM_BITS-1:0] taps_x1,  // the taps
    input  wire  [LENGTH*TERM_BITS-1:0] taps_x3,  // 3 times the taps; -1 times if TOP_DIGIT
    output logic [        SUM_BITS-1:0] sum       // negated sum of the products
);
  for (genvar i = 0; i < LENGTH; i++) begin : g_lane
    localparam int BITS = SUM_BITS - $clog2(LENGTH) + $clog2(i + 1);
    wire [TERM_BITS-1:0] tap_x1 = taps_x1[i*TERM_BITS+:TERM_BITS];
    wire [TERM_BITS-1:0] tap_x3 = taps_x3[i*TERM_BITS+:TERM_BITS];
    wire [TERM_BITS-1:0] tap_x2 = (TOP_DIGIT ? tap_x3 : tap_x1) << 1;
    wire [TERM_BITS-1:0] term =
        digits[2*i+1] ? (digits[2*i] ? tap_x3 : tap_x2) : (digits[2*i] ? tap_x1 : '0);
    wire [BITS-1:0] extended = BITS'($signed({SIGNED && term[TERM_BITS-1], term}));
    logic [BITS-1:0] partial_sum;

    if (i == 0) begin : g_first
      always_ff @(posedge clk) partial_sum <= -extended;
    end else begin : g_next
      always_ff @(posedge clk) partial_sum <= BITS'($signed(g_lane[i-1].partial_sum)) - extended;
    end
  end

  assign sum = g_lane[LENGTH-1].partial_sum;
endmodule

`default_nettype wire
