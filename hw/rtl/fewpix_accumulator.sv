`default_nettype none

// Accumulates PE dot products over the taps of a fold, then adds the biases, requantises, and
// outputs LANES results a cycle. Successive pulses of `in_last` must be at least PE / LANES cycles
// apart. Latency: 6 cycles. With BATCH above 1, fewpix_batch_accumulator defines the order and the
// timing of the input and the output, and the latency is 7 cycles.
module fewpix_accumulator #(
    parameter int PE = 4,         // output channels in a fold
    parameter int BATCH = 1,      // interleaved positions
    parameter int LANES = 2,      // channels in one output beat
    parameter int CHANNELS = 6,   // output channels
    parameter int DOT_BITS = 18,  // width of a dot product of SIMD taps
    parameter int SUM_BITS = 20,  // width of a fold's sum, before the bias
    parameter int BITS = 8,       // width of an output value
    parameter bit SIGNED = 1,     // whether output values are signed
    parameter bit RELU = 0,       // clamp negative results to zero
    parameter bit BIASED = 1,     // add biases from a table
    parameter int TABLE_ID = 1,   // table number of the shift; the biases are TABLE_ID + 1
    parameter int SHIFT = 0,      // initial right shift
    /* verilator lint_off UNUSEDPARAM */  // unless BIASED
    parameter bit PRESET = 0,     // initialise the tables from table*.mem
    /* verilator lint_on UNUSEDPARAM */
    parameter int LOAD_BITS = 96  // width of `load_bus`
) (
    input  wire                    clk,           // clock
    input  wire                    rst,           // synchronous reset, active high
    input  wire  [  LOAD_BITS-1:0] load_bus,      // table writes; see fewpix_load_port
    input  wire                    in_valid,      // `dot_products` is valid
    input  wire                    in_last,       // last tap of the fold
    input  wire  [PE*DOT_BITS-1:0] dot_products,  // PE signed dot products
    output logic                   out_valid,     // `out_data` is valid
    output logic [ LANES*BITS-1:0] out_data       // LANES quantised results
);
  localparam int ACC_BITS = fewpix_registers_pkg::ACCUMULATOR_BITS;
  localparam int BEATS = CHANNELS / LANES;
  localparam int BEAT_BITS = BEATS > 1 ? $clog2(BEATS) : 1;

  logic [LANES*SUM_BITS-1:0] beat_sums;
  logic [LANES*ACC_BITS-1:0] biases;
  logic [BEAT_BITS-1:0] beat_index;
  logic [4:0] shift;
  logic draining;

  if (BATCH > 1) begin : g_batch
    fewpix_batch_accumulator #(
        .BATCH(BATCH), .PE(PE), .LANES(LANES), .BEATS(BEATS), .DOT_BITS(DOT_BITS),
        .SUM_BITS(SUM_BITS)
    ) batch_accumulator (.out_valid(draining), .*);
  end else begin : g_single
    logic [PE*SUM_BITS-1:0] accumulators, next_sums, pending_sums;
    logic last_fold_beat;

    wire fold_done = in_valid && in_last;
    wire last_position_beat = beat_index == BEAT_BITS'(BEATS - 1);

    for (genvar p = 0; p < PE; p++) begin : g_pe
      assign next_sums[p*SUM_BITS+:SUM_BITS] = accumulators[p*SUM_BITS+:SUM_BITS]
          + SUM_BITS'($signed(dot_products[p*DOT_BITS+:DOT_BITS]));
    end

    fewpix_counter #(.COUNT(PE / LANES)) beat_counter (
        .clk, .rst(fold_done), .step(draining), .last(last_fold_beat)
    );

    always_ff @(posedge clk) begin
      if (rst || fold_done) accumulators <= '0;
      else if (in_valid) accumulators <= next_sums;
      pending_sums <= fold_done ? next_sums : pending_sums >> LANES * SUM_BITS;
      beat_sums <= pending_sums[LANES*SUM_BITS-1:0];
      // The last fold of a position has fewer beats if PE does not divide CHANNELS.
      draining <= fold_done || (draining && !last_fold_beat && !last_position_beat);
      if (draining) beat_index <= last_position_beat ? '0 : beat_index + 1'b1;
      if (rst) {draining, beat_index} <= '0;
    end
  end

  fewpix_config_register #(
      .TABLE_ID(TABLE_ID), .WIDTH(5), .VALUE(SHIFT), .LOAD_BITS(LOAD_BITS)
  ) shift_config (.clk, .load_bus, .value(shift));

  if (BIASED) begin : g_biased
    fewpix_table #(
        .TABLE_ID(TABLE_ID + 1), .WIDTH(LANES * ACC_BITS), .DEPTH(BEATS), .PRESET(PRESET),
        .LOAD_BITS(LOAD_BITS)
    ) bias_table (.clk, .load_bus, .address(beat_index), .data(biases));
  end else begin : g_unbiased
    assign biases = '0;
  end

  for (genvar i = 0; i < LANES; i++) begin : g_lane
    logic [ACC_BITS-1:0] sum;

    always_ff @(posedge clk)
      sum <= ACC_BITS'($signed(beat_sums[i*SUM_BITS+:SUM_BITS])) + biases[i*ACC_BITS+:ACC_BITS];

    fewpix_requantiser #(
        .IN_BITS(ACC_BITS), .BITS(BITS), .SIGNED(SIGNED), .RELU(RELU)
    ) requantiser (.clk, .shift, .sum, .result(out_data[i*BITS+:BITS]));
  end

  fewpix_valid_delay #(.CYCLES(5)) valid_delay (.clk, .rst, .in(draining), .out(out_valid));
endmodule

`default_nettype wire
