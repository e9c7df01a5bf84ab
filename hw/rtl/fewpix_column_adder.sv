`default_nettype none

// The adders of a transposed-form FIR filter along a row. Each input position arrives multiplied by
// all TAPS columns of the kernel, and column k's product is delayed by TAPS - 1 - k positions. The
// sums are complete from the position at index TAPS - 1 of a row. Latency: 1 cycle.
module fewpix_column_adder #(
    parameter int TAPS = 3,             // columns of the kernel; at least 2
    parameter int PE = 2,               // output channels in a fold
    parameter int POSITION_CYCLES = 2,  // valid cycles for each position
    parameter int IN_BITS = 18,         // width of a dot product
    parameter int SUM_BITS = 20         // width of a sum of TAPS dot products
) (
    input  wire                        clk,           // clock
    input  wire                        in_valid,      // `dot_products` is valid
    input  wire  [TAPS*PE*IN_BITS-1:0] dot_products,  // PE signed values for each kernel column
    output logic [    PE*SUM_BITS-1:0] sums           // PE signed sums over the kernel columns
);
  localparam int WORD_BITS = PE * SUM_BITS;

  for (genvar k = 0; k < TAPS; k++) begin : g_tap
    logic [WORD_BITS-1:0] addends, partial_sums;

    if (k == 0) begin : g_first
      assign addends = '0;
    end else begin : g_next
      logic [POSITION_CYCLES*WORD_BITS-1:0] history;
      always_ff @(posedge clk)
        if (in_valid) history <= (POSITION_CYCLES * WORD_BITS)'({history, g_tap[k-1].partial_sums});
      assign addends = history[(POSITION_CYCLES-1)*WORD_BITS+:WORD_BITS];
    end

    for (genvar p = 0; p < PE; p++) begin : g_pe
      assign partial_sums[p*SUM_BITS+:SUM_BITS] = addends[p*SUM_BITS+:SUM_BITS]
          + SUM_BITS'($signed(dot_products[(k*PE+p)*IN_BITS+:IN_BITS]));
    end
  end

  always_ff @(posedge clk) sums <= g_tap[TAPS-1].partial_sums;
endmodule

`default_nettype wire
