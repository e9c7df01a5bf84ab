`default_nettype none

// Multiplies each value by one of its channel's two slopes, which its sign selects, adds the
// channel's bias, and requantises.
//
// Tables, from TABLE_ID: the right shift, the biases, and the slopes. A word of the slopes is
// {those for non-negative values, those for negative values}. Throughput: 1 beat a cycle. Latency:
// 12 cycles.
module fewpix_parametric_relu #(
    parameter int CHANNELS = 4,     // channels of a position
    parameter int LANES = 1,        // channels in one beat
    parameter int IN_BITS = 8,      // width of an input value
    parameter bit IN_SIGNED = 1,    // whether input values are signed
    parameter int BITS = 8,         // width of an output value
    parameter bit SIGNED = 1,       // whether output values are signed
    parameter bit RELU = 0,         // clamp negative results to zero
    parameter int WEIGHT_BITS = 8,  // width of a slope
    parameter int TABLE_ID = 1,     // number of the first table
    parameter int SHIFT = 0,        // initial right shift
    parameter bit PRESET = 0,       // initialise the tables from table*.mem
    parameter int LOAD_BITS = 64    // width of `load_bus`
) (
    input  wire                      clk,            // clock
    input  wire                      rst,            // synchronous reset, active high
    input  wire  [    LOAD_BITS-1:0] load_bus,       // table writes; see fewpix_load_port
    input  wire  [LANES*IN_BITS-1:0] s_axis_tdata,   // input stream: data
    input  wire                      s_axis_tvalid,  // input stream: valid
    output logic                     s_axis_tready,  // input stream: ready
    output logic [   LANES*BITS-1:0] m_axis_tdata,   // output stream: data
    output logic                     m_axis_tvalid,  // output stream: valid
    input  wire                      m_axis_tready   // output stream: ready
);
  localparam int BEATS = CHANNELS / LANES;
  localparam int BEAT_BITS = BEATS > 1 ? $clog2(BEATS) : 1;

  logic [BEAT_BITS-1:0] beat_index;
  logic [LANES*WEIGHT_BITS-1:0] negative_slopes, positive_slopes, weights;
  logic [LANES*IN_BITS-1:0] taps;
  logic [LANES*BITS-1:0] push_data;
  logic taps_valid, push;

  wire accept = s_axis_tvalid && s_axis_tready;

  always_ff @(posedge clk) begin
    if (rst || accept)
      beat_index <= rst || beat_index == BEAT_BITS'(BEATS - 1) ? '0 : beat_index + 1'b1;
    taps <= s_axis_tdata;
    taps_valid <= !rst && accept;
  end

  fewpix_table #(
      .TABLE_ID(TABLE_ID + 2), .WIDTH(2 * LANES * WEIGHT_BITS), .DEPTH(BEATS), .PRESET(PRESET),
      .LOAD_BITS(LOAD_BITS)
  ) slope_table (.clk, .load_bus, .address(beat_index), .data({positive_slopes, negative_slopes}));

  for (genvar lane = 0; lane < LANES; lane++) begin : g_lane
    assign weights[lane*WEIGHT_BITS+:WEIGHT_BITS] = IN_SIGNED && taps[(lane+1)*IN_BITS-1]
        ? negative_slopes[lane*WEIGHT_BITS+:WEIGHT_BITS]
        : positive_slopes[lane*WEIGHT_BITS+:WEIGHT_BITS];
  end

  fewpix_channel_mac #(
      .CHANNELS(CHANNELS), .LANES(LANES), .IN_BITS(IN_BITS), .IN_SIGNED(IN_SIGNED),
      .WEIGHT_BITS(WEIGHT_BITS), .BITS(BITS), .SIGNED(SIGNED), .RELU(RELU), .TABLE_ID(TABLE_ID),
      .SHIFT(SHIFT), .PRESET(PRESET), .LOAD_BITS(LOAD_BITS)
  ) mac (.taps_last(1'b1), .out_valid(push), .out_data(push_data), .*);

  fewpix_credit_fifo #(.WIDTH(LANES * BITS), .DEPTH(16)) output_fifo (
      .credit_available(s_axis_tready), .reserve(accept), .reserve_count(1'b1), .*
  );
endmodule

`default_nettype wire
