`default_nettype none

// Computes multiplicand * multiplier / denominator, rounded towards zero, one bit a cycle and with
// no DSP. The magnitudes of `multiplicand` and `result` saturate to BITS bits, and a `denominator`
// below 1 saturates `result`. Latency from `start` to `done`: 2 * BITS + 3 cycles.
module fewpix_divider #(
    parameter int BITS = 24  // width of a magnitude
) (
    input  wire                    clk,                  // clock
    input  wire                    rst,                  // synchronous reset, active high
    input  wire                    start,                // sample the operands and begin
    input  wire  signed [BITS+2:0] multiplicand,         // two's complement operand
    input  wire                    multiplier_negative,  // sign of the multiplier
    input  wire         [BITS-1:0] multiplier,           // magnitude of the multiplier
    input  wire  signed [  BITS:0] denominator,          // two's complement divisor
    output logic                   done,                 // pulse: `result` is valid
    output logic signed [  BITS:0] result                // quotient, held until the next one
);
  localparam int STEP_BITS = $clog2(BITS);

  // {upper, lower} holds the product, shifted in from the top, and then {remainder, quotient}.
  logic [BITS-1:0] upper, lower, factor, divisor;
  logic [STEP_BITS-1:0] step_index;
  logic multiplying, comparing, dividing, applying_sign, negative, overflow;

  wire sign = multiplicand[BITS+2];
  wire [BITS+2:0] magnitude = (multiplicand ^ {(BITS + 3){sign}}) + (BITS + 3)'(sign);
  wire [BITS:0] partial_product = {1'b0, upper} + (lower[0] ? {1'b0, factor} : '0);
  wire [BITS:0] shifted = {upper, lower[BITS-1]};
  // The remainder is below `divisor`, so the top bit of `difference` is the borrow.
  wire [BITS:0] difference = shifted - {1'b0, divisor};
  wire [BITS:0] quotient = {1'b0, overflow ? {BITS{1'b1}} : lower};
  wire last_step = step_index == STEP_BITS'(BITS - 1);

  always_ff @(posedge clk) begin
    step_index <= multiplying || dividing ? step_index + 1'b1 : '0;
    multiplying <= start || (multiplying && !last_step);
    comparing <= multiplying && last_step;
    dividing <= comparing || (dividing && !last_step);
    applying_sign <= dividing && last_step;
    done <= applying_sign;

    if (multiplying) {upper, lower} <= {partial_product, lower[BITS-1:1]};
    if (comparing) overflow <= overflow || upper >= divisor;
    if (dividing) begin
      upper <= difference[BITS] ? shifted[BITS-1:0] : difference[BITS-1:0];
      lower <= {lower[BITS-2:0], !difference[BITS]};
    end
    if (applying_sign) result <= (quotient ^ {(BITS + 1){negative}}) + (BITS + 1)'(negative);
    if (start) begin
      upper <= '0;
      lower <= magnitude[BITS+2:BITS] != 0 ? '1 : magnitude[BITS-1:0];
      {negative, factor} <= {sign != multiplier_negative, multiplier};
      {overflow, divisor} <= denominator;
    end
    if (rst) {multiplying, comparing, dividing, applying_sign, done} <= '0;
  end
endmodule

`default_nettype wire
