`default_nettype none

// Computes OUTPUTS dot products of LENGTH taps in LUTs. Each radix-4 digit of a weight selects one
// of four multiples of the tap, which all outputs share, so a selection and its adder take one LUT
// a bit. The inputs of lane i are skewed by i cycles. Latency: LENGTH + 2 cycles.
(* use_dsp = "no" *)
module fewpix_lut_chain #(
    parameter int LENGTH = 2,       // number of lanes
    parameter int OUTPUTS = 2,      // output channels
    parameter int BITS = 8,         // width of a tap
    parameter bit SIGNED = 0,       // whether taps are signed
    parameter int WEIGHT_BITS = 6,  // width of a weight
    parameter int SUM_BITS = 16     // width of a dot product
) (
    input  wire                                   clk,      // clock
    input  wire  [                    LENGTH-1:0] load,     // a lane's `weights` are valid
    input  wire  [               LENGTH*BITS-1:0] taps,     // one input value per lane
    input  wire  [LENGTH*OUTPUTS*WEIGHT_BITS-1:0] weights,  // OUTPUTS negated weights per lane
    output logic [          OUTPUTS*SUM_BITS-1:0] sums      // signed dot products
);
  localparam int DIGITS = (WEIGHT_BITS + 1) / 2;
  localparam int TERM_BITS = BITS + 2;

  logic [LENGTH*TERM_BITS-1:0] taps_x1, taps_x3, taps_negated;

  always_ff @(posedge clk)
    for (int i = 0; i < LENGTH; i++) begin
      logic [TERM_BITS-1:0] tap;
      tap = {{2{SIGNED && taps[i*BITS+BITS-1]}}, taps[i*BITS+:BITS]};
      taps_x1[i*TERM_BITS+:TERM_BITS] <= tap;
      taps_x3[i*TERM_BITS+:TERM_BITS] <= tap + (tap << 1);
      taps_negated[i*TERM_BITS+:TERM_BITS] <= -tap;
    end

  for (genvar pe = 0; pe < OUTPUTS; pe++) begin : g_pe
    for (genvar digit = 0; digit < DIGITS; digit++) begin : g_digit
      // The top digit's value is 0, 1, -2 or -1; that of the others is 0, 1, 2 or 3.
      localparam bit TOP_DIGIT = digit == DIGITS - 1;
      localparam int UPPER_BIT = 2 * digit + 1 < WEIGHT_BITS ? 2 * digit + 1 : 2 * digit;
      localparam int DIGIT_SUM_BITS = TERM_BITS + $clog2(LENGTH) + (SIGNED || TOP_DIGIT ? 0 : 1);
      logic [2*LENGTH-1:0] digits;
      logic [DIGIT_SUM_BITS-1:0] digit_sum;
      logic [SUM_BITS-1:0] sum;

      always_ff @(posedge clk)
        for (int i = 0; i < LENGTH; i++)
          if (load[i])
            digits[2*i+:2] <= {
              weights[(i*OUTPUTS+pe)*WEIGHT_BITS+UPPER_BIT],
              weights[(i*OUTPUTS+pe)*WEIGHT_BITS+2*digit]
            };

      fewpix_digit_chain #(
          .LENGTH(LENGTH), .TERM_BITS(TERM_BITS), .SIGNED(SIGNED || TOP_DIGIT),
          .TOP_DIGIT(TOP_DIGIT)
      ) chain (
          .clk, .digits, .taps_x1, .taps_x3(TOP_DIGIT ? taps_negated : taps_x3), .sum(digit_sum)
      );

      wire [SUM_BITS-1:0] extended = SUM_BITS'($signed(digit_sum));
      if (digit == 0) begin : g_first
        assign sum = extended;
      end else begin : g_next
        assign sum = g_digit[digit-1].sum + (extended << 2 * digit);
      end
    end

    always_ff @(posedge clk) sums[pe*SUM_BITS+:SUM_BITS] <= g_digit[DIGITS-1].sum;
  end
endmodule

`default_nettype wire
