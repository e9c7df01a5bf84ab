`default_nettype none

// Reduces a window of each channel to one value: its dot product with that channel's weights if
// WEIGHTED is set, and otherwise its maximum. The maximum of one tap pads or crops the frame.
// fewpix_window_reader defines the loop order and the window parameters.
//
// Tables if WEIGHTED, from TABLE_ID: the right shift, the biases, and the weights in the order in
// which they are read. Throughput: 1 tap of LANES channels a cycle. Latency from a window's last
// tap: 17 cycles if WEIGHTED, otherwise 9.
module fewpix_channel_window #(
    parameter int CHANNELS = 4,              // channels of a position
    parameter int LANES = 1,                 // channels in one beat
    parameter int IN_BITS = 8,               // width of an input value
    parameter bit IN_SIGNED = 0,             // whether input values are signed
    parameter int BITS = 8,                  // width of an output value; IN_BITS unless WEIGHTED
    parameter int ROW_START = -1,            // first input row of the first window
    parameter int ROW_PHASE = 0,             // phase of the first output row
    parameter int ROW_PHASES = 1,            // output rows between steps of the window
    parameter int ROW_STEP = 1,              // input rows in a step of the window
    parameter int ROW_TAPS = 3,              // input rows in the window
    parameter int COLUMN_START = -1,         // first input column of the first window
    parameter int COLUMN_PHASE = 0,          // phase of the first output column
    parameter int COLUMN_PHASES = 1,         // output columns between steps of the window
    parameter int COLUMN_STEP = 1,           // input columns in a step of the window
    parameter int COLUMN_TAPS = 3,           // input columns in the window
    parameter int MAX_OFFSET = 8,            // bound on the distance of a tap from the frame
    parameter int BORDER = 0,                // 0: zeros; 1: the edge; 2: a reflection
    parameter int KEEP_ROWS = 0,             // rows before the last that a reflection reads again
    parameter int BUFFER_ROWS = 4,           // rows in the line buffer
    parameter int MAX_COLUMNS = 8,           // input columns of the widest frame
    parameter BUFFER_STYLE = "distributed",  // RAM style of the line buffer
    parameter int ROW_BITS = 8,              // width of a row index
    parameter int COLUMN_BITS = 8,           // width of a column index
    parameter bit WEIGHTED = 1,              // compute a dot product, not a maximum
    /* verilator lint_off UNUSEDPARAM */  // unless WEIGHTED
    parameter bit SIGNED = 1,                // whether output values are signed
    parameter bit RELU = 0,                  // clamp negative results to zero
    parameter int WEIGHT_BITS = 8,           // width of a weight
    parameter WEIGHTS_STYLE = "distributed", // RAM style of the weights
    parameter int TABLE_ID = 1,              // number of the first table
    parameter int SHIFT = 0,                 // initial right shift
    parameter bit PRESET = 0,                // initialise the tables from table*.mem
    /* verilator lint_on UNUSEDPARAM */
    parameter int LOAD_BITS = 64             // width of `load_bus`
) (
    input  wire                      clk,              // clock
    input  wire                      rst,              // synchronous reset, active high
    /* verilator lint_off UNUSEDSIGNAL */  // unless WEIGHTED
    input  wire  [    LOAD_BITS-1:0] load_bus,         // table writes; see fewpix_load_port
    /* verilator lint_on UNUSEDSIGNAL */
    input  wire  [     ROW_BITS-1:0] last_row_in,      // index of the last input row
    input  wire  [  COLUMN_BITS-1:0] last_column_in,   // index of the last input column
    input  wire  [     ROW_BITS-1:0] last_row_out,     // index of the last output row
    input  wire  [  COLUMN_BITS-1:0] last_column_out,  // index of the last output column
    input  wire  [LANES*IN_BITS-1:0] s_axis_tdata,     // input stream: data
    input  wire                      s_axis_tvalid,    // input stream: valid
    output logic                     s_axis_tready,    // input stream: ready
    output logic [   LANES*BITS-1:0] m_axis_tdata,     // output stream: data
    output logic                     m_axis_tvalid,    // output stream: valid
    input  wire                      m_axis_tready     // output stream: ready
);
  localparam int WEIGHT_DEPTH =
      ROW_PHASES * COLUMN_PHASES * CHANNELS / LANES * ROW_TAPS * COLUMN_TAPS;
  localparam int WEIGHT_ADDRESS_BITS = WEIGHT_DEPTH > 1 ? $clog2(WEIGHT_DEPTH) : 1;

  /* verilator lint_off UNUSEDSIGNAL */  // unless WEIGHTED
  logic [WEIGHT_ADDRESS_BITS-1:0] weight_address;
  /* verilator lint_on UNUSEDSIGNAL */
  logic [LANES*IN_BITS-1:0] taps;
  logic [LANES*BITS-1:0] push_data;
  logic credit_available, reserve, taps_valid, taps_last, push;

  fewpix_window_reader #(
      .CHANNELS(CHANNELS), .LANES(LANES), .IN_BITS(IN_BITS), .ROW_START(ROW_START),
      .ROW_PHASE(ROW_PHASE), .ROW_PHASES(ROW_PHASES), .ROW_STEP(ROW_STEP), .ROW_TAPS(ROW_TAPS),
      .COLUMN_START(COLUMN_START), .COLUMN_PHASE(COLUMN_PHASE), .COLUMN_PHASES(COLUMN_PHASES),
      .COLUMN_STEP(COLUMN_STEP), .COLUMN_TAPS(COLUMN_TAPS), .MAX_OFFSET(MAX_OFFSET),
      .BORDER(BORDER), .KEEP_ROWS(KEEP_ROWS), .BUFFER_ROWS(BUFFER_ROWS),
      .MAX_COLUMNS(MAX_COLUMNS), .BUFFER_STYLE(BUFFER_STYLE), .ROW_BITS(ROW_BITS),
      .COLUMN_BITS(COLUMN_BITS), .WEIGHT_ADDRESS_BITS(WEIGHT_ADDRESS_BITS)
  ) reader (.*);

  if (WEIGHTED) begin : g_dot_product
    logic [LANES*WEIGHT_BITS-1:0] weights;

    fewpix_table #(
        .TABLE_ID(TABLE_ID + 2), .WIDTH(LANES * WEIGHT_BITS), .DEPTH(WEIGHT_DEPTH),
        .STYLE(WEIGHTS_STYLE), .PRESET(PRESET), .LOAD_BITS(LOAD_BITS)
    ) weight_table (.clk, .load_bus, .address(weight_address), .data(weights));

    fewpix_channel_mac #(
        .CHANNELS(CHANNELS), .LANES(LANES), .IN_BITS(IN_BITS), .IN_SIGNED(IN_SIGNED),
        .WEIGHT_BITS(WEIGHT_BITS), .BITS(BITS), .SIGNED(SIGNED), .RELU(RELU), .TABLE_ID(TABLE_ID),
        .SHIFT(SHIFT), .PRESET(PRESET), .LOAD_BITS(LOAD_BITS)
    ) mac (.out_valid(push), .out_data(push_data), .*);
  end else begin : g_maximum
    // Inverting the sign bit gives signed values the order of unsigned ones.
    localparam logic [BITS-1:0] SIGN_MASK = BITS'(IN_SIGNED) << BITS - 1;

    logic first_tap;

    always_ff @(posedge clk) begin
      push <= !rst && taps_valid && taps_last;
      if (rst || taps_valid) first_tap <= rst || taps_last;
    end

    for (genvar lane = 0; lane < LANES; lane++) begin : g_lane
      wire [BITS-1:0] tap = taps[lane*BITS+:BITS], maximum = push_data[lane*BITS+:BITS];
      wire is_greater = ROW_TAPS * COLUMN_TAPS == 1 || (tap ^ SIGN_MASK) > (maximum ^ SIGN_MASK);

      always_ff @(posedge clk)
        if (taps_valid && (first_tap || is_greater)) push_data[lane*BITS+:BITS] <= tap;
    end
  end

  fewpix_credit_fifo #(.WIDTH(LANES * BITS), .DEPTH(32)) output_fifo (.reserve_count(1'b1), .*);
endmodule

`default_nettype wire
