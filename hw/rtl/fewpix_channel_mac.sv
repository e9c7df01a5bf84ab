`default_nettype none

// Multiplies each lane's taps by that lane's weights in one DSP, and accumulates them up to
// `taps_last`. It then adds the channel's bias and requantises. The sums are of consecutive beats.
//
// Tables, from TABLE_ID: the right shift and the biases. Throughput: 1 tap of LANES channels a
// cycle. Latency: 9 cycles.
module fewpix_channel_mac #(
    parameter int CHANNELS = 4,     // channels of a position
    parameter int LANES = 1,        // channels in one beat
    parameter int IN_BITS = 8,      // width of a tap
    parameter bit IN_SIGNED = 0,    // whether taps are signed
    parameter int WEIGHT_BITS = 8,  // width of a weight
    parameter int BITS = 8,         // width of an output value
    parameter bit SIGNED = 1,       // whether output values are signed
    parameter bit RELU = 0,         // clamp negative results to zero
    parameter int TABLE_ID = 1,     // number of the first table
    parameter int SHIFT = 0,        // initial right shift
    parameter bit PRESET = 0,       // initialise the tables from table*.mem
    parameter int LOAD_BITS = 64    // width of `load_bus`
) (
    input  wire                          clk,         // clock
    input  wire                          rst,         // synchronous reset, active high
    input  wire  [        LOAD_BITS-1:0] load_bus,    // table writes; see fewpix_load_port
    input  wire  [    LANES*IN_BITS-1:0] taps,        // one input value per lane
    input  wire  [LANES*WEIGHT_BITS-1:0] weights,     // one weight per lane
    input  wire                          taps_valid,  // `taps` and `weights` are valid
    input  wire                          taps_last,   // last tap of a sum
    output logic                         out_valid,   // `out_data` is valid
    output logic [       LANES*BITS-1:0] out_data     // LANES quantised results
);
  localparam int SUM_BITS = fewpix_registers_pkg::ACCUMULATOR_BITS;

  logic [LANES*SUM_BITS-1:0] dot_products;
  logic in_valid, in_last;

  for (genvar lane = 0; lane < LANES; lane++) begin : g_lane
    fewpix_dsp_chain #(
        .LENGTH(1), .BITS(IN_BITS), .SIGNED(IN_SIGNED), .WEIGHT_BITS(WEIGHT_BITS), .PAIR_SHIFT(0),
        .SUM_BITS(SUM_BITS)
    ) multiplier (
        .clk, .taps(taps[lane*IN_BITS+:IN_BITS]), .weights(weights[lane*WEIGHT_BITS+:WEIGHT_BITS]),
        .load(1'b1), .sum(dot_products[lane*SUM_BITS+:SUM_BITS])
    );
  end

  fewpix_valid_delay #(.CYCLES(3)) valid_delay (.clk, .rst, .in(taps_valid), .out(in_valid));
  fewpix_delay #(.CYCLES(3)) last_delay (.clk, .in(taps_last), .out(in_last));
  fewpix_accumulator #(
      .PE(LANES), .LANES(LANES), .CHANNELS(CHANNELS), .DOT_BITS(SUM_BITS), .SUM_BITS(SUM_BITS),
      .BITS(BITS), .SIGNED(SIGNED), .RELU(RELU), .TABLE_ID(TABLE_ID), .SHIFT(SHIFT),
      .PRESET(PRESET), .LOAD_BITS(LOAD_BITS)
  ) accumulator (.*);
endmodule

`default_nettype wire
