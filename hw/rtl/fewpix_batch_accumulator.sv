`default_nettype none

// Accumulates PE dot products for each of BATCH interleaved positions, and serialises the sums of
// each fold by position and then by beat. A fold must arrive in consecutive cycles, and take at
// least PE / LANES cycles for each position. After a reset, `in_valid` must stay low for BATCH
// cycles, which clears the sums. Latency: 2 cycles to `out_valid`, and 3 to `beat_sums`.
module fewpix_batch_accumulator #(
    parameter int BATCH = 2,      // window positions in a batch; at least 2
    parameter int PE = 4,         // output channels in a fold
    parameter int LANES = 2,      // channels in one output beat
    parameter int BEATS = 3,      // beats in an output position
    parameter int DOT_BITS = 18,  // width of a dot product
    parameter int SUM_BITS = 20,  // width of a fold's sum
    parameter int BEAT_BITS = BEATS > 1 ? $clog2(BEATS) : 1  // width of `beat_index` (derived)
) (
    input  wire                       clk,           // clock
    input  wire                       rst,           // synchronous reset, active high
    input  wire                       in_valid,      // `dot_products` is valid
    input  wire                       in_last,       // last tap of the fold, for every position
    input  wire  [   PE*DOT_BITS-1:0] dot_products,  // PE signed dot products of one position
    output logic                      out_valid,     // `beat_index` is valid
    output logic [     BEAT_BITS-1:0] beat_index,    // index of the beat in its output position
    output logic [LANES*SUM_BITS-1:0] beat_sums      // that beat's sums, 1 cycle later
);
  localparam int FOLD_BEATS = PE / LANES;
  localparam int SELECT_BITS = FOLD_BEATS > 1 ? $clog2(FOLD_BEATS) : 1;

  logic [PE*SUM_BITS-1:0] sums, previous_sums, next_sums, fold_sums;
  logic [SELECT_BITS-1:0] beat_select;
  logic last_beat;
  wire [LANES*SUM_BITS-1:0] fold_beats[FOLD_BEATS];

  for (genvar p = 0; p < PE; p++) begin : g_pe
    assign next_sums[p*SUM_BITS+:SUM_BITS] = previous_sums[p*SUM_BITS+:SUM_BITS]
        + SUM_BITS'($signed(dot_products[p*DOT_BITS+:DOT_BITS]));
  end
  for (genvar i = 0; i < FOLD_BEATS; i++) begin : g_beat
    assign fold_beats[i] = fold_sums[i*LANES*SUM_BITS+:LANES*SUM_BITS];
  end

  fewpix_delay #(.WIDTH(PE * SUM_BITS), .CYCLES(BATCH - 1)) sum_delay (
      .clk, .in(sums), .out(previous_sums)
  );

  // The FIFO never fills: at most 2 positions remain in it when the next fold ends.
  /* verilator lint_off PINCONNECTEMPTY */
  fewpix_fifo #(.WIDTH(PE * SUM_BITS), .DEPTH(BATCH + 2)) fold_fifo (
      .clk, .rst, .s_axis_tdata(next_sums), .s_axis_tvalid(in_valid && in_last), .s_axis_tready(),
      .m_axis_tdata(fold_sums), .m_axis_tvalid(out_valid), .m_axis_tready(last_beat)
  );
  /* verilator lint_on PINCONNECTEMPTY */

  fewpix_batch_index #(
      .BATCH(BATCH), .BEATS(BEATS), .FOLD_BEATS(FOLD_BEATS), .STRIDE(0), .DEPTH(BEATS)
  ) beat_counter (.clk, .rst, .step(out_valid), .index(beat_index), .last_beat);

  always_ff @(posedge clk) begin
    sums <= in_valid && !in_last ? next_sums : '0;
    beat_select <= out_valid && !last_beat ? beat_select + 1'b1 : '0;
    beat_sums <= fold_beats[beat_select];
  end
endmodule

`default_nettype wire
