`default_nettype none

// The one-dimensional transform of each 16-sample tile of a plane along one axis, or its inverse.
// Each output is the dot product of a row of a loadable matrix with one strip of inputs, or two if
// TAPS is 32; the strips of pixels are then offset by half a tile. Outside the frame, a forward
// transform mirrors the pixels, and an inverse repeats the edge tile with signs (-1)**phase.
//
// Both streams are in block order, each with its own block size; fewpix_block_scanner defines the
// terms. An output starts once its lane is complete, and the input overwrites a strip during the
// last pass over it. A fold is PE adjacent lanes of one phase, and takes TAPS / SIMD cycles.
//
// Tables, from TABLE_ID: the right shift, and one weight bank for each SIMD lane. Latency from a
// fold's last tap: that of fewpix_dot_product plus 12 cycles.
module fewpix_block_transform #(
    parameter bit VERTICAL = 1,               // the axis is vertical
    parameter bit INVERSE = 0,                // the inputs are coefficients, not pixels
    parameter int TAPS = 32,                  // inputs of one output: 16 or 32
    parameter int IN_BLOCK = 4,               // side of a block of the input stream
    parameter int IN_BITS = 12,               // width of an input value
    parameter bit IN_SIGNED = 1,              // whether input values are signed
    parameter int BLOCK = 16,                 // side of an output block; IN_BLOCK unless VERTICAL
    parameter int BITS = 12,                  // width of an output value
    parameter bit SIGNED = 1,                 // whether output values are signed
    parameter bit RELU = 0,                   // clamp negative results to zero
    parameter int SIMD = 2,                   // taps a cycle; a power of two below TAPS
    parameter int PE = 2,                     // lanes in a fold; divides IN_BLOCK and BLOCK
    parameter int CASCADE_LENGTH = SIMD,      // maximum DSPs in a cascade
    parameter int WEIGHT_BITS = 10,           // width of a weight
    parameter bit USE_LUTS = 0,               // multiply in LUTs instead of DSPs
    parameter bit USE_DSP48E2 = 0,            // the part is an UltraScale+
    parameter int DOT_BITS = 23,              // width of a dot product of SIMD taps
    parameter int SUM_BITS = 25,              // width of a fold's sum
    parameter int SLOTS = 2,                  // strips in the buffer: 1, 2 or 4; at least TAPS / 16
    parameter int MAX_LANES = 32,             // columns of the widest frame if VERTICAL, else BLOCK
    parameter int OUTPUT_DEPTH = 16,          // beats in the output FIFO
    parameter BUFFER_STYLE = "distributed",   // RAM style of the strip buffer
    parameter WEIGHTS_STYLE = "distributed",  // RAM style of the weight banks
    parameter int TABLE_ID = 1,               // number of the first table
    parameter int SHIFT = 0,                  // initial right shift
    parameter bit PRESET = 0,                 // initialise the tables from table*.mem
    parameter int ROW_BITS = 8,               // width of a row index
    parameter int COLUMN_BITS = 8,            // width of a column index
    parameter int LOAD_BITS = 64,             // width of `load_bus`
    // width of a strip index (derived)
    parameter int STRIP_BITS = VERTICAL ? ROW_BITS : COLUMN_BITS
) (
    input  wire                    clk,             // clock
    input  wire                    rst,             // synchronous reset, active high
    input  wire  [  LOAD_BITS-1:0] load_bus,        // table writes; see fewpix_load_port
    input  wire  [ STRIP_BITS-1:0] last_strip_in,   // index of the last input strip
    input  wire  [COLUMN_BITS-1:0] last_block_in,   // index of the last input block across the axis
    input  wire  [ STRIP_BITS-1:0] last_strip_out,  // index of the last output strip
    input  wire  [COLUMN_BITS-1:0] last_block_out,  // index of the last output block across it
    input  wire  [    IN_BITS-1:0] s_axis_tdata,    // input stream: data
    input  wire                    s_axis_tvalid,   // input stream: valid
    output logic                   s_axis_tready,   // input stream: ready
    output logic [       BITS-1:0] m_axis_tdata,    // output stream: data
    output logic                   m_axis_tvalid,   // output stream: valid
    input  wire                    m_axis_tready    // output stream: ready
);
  localparam bit LAPPED = TAPS == 32;
  localparam bit MIRRORS = LAPPED && !INVERSE;
  localparam bit NEGATES = LAPPED && INVERSE;
  localparam int TAP_BITS = NEGATES ? IN_BITS + 1 : IN_BITS;
  localparam int FOLD_CYCLES = TAPS / SIMD;
  localparam int GROUP_BITS = $clog2(FOLD_CYCLES);
  localparam int LANE_BITS = MAX_LANES > 1 ? $clog2(MAX_LANES) : 1;
  localparam int BUFFER_LATENCY = 3;
  localparam int DOT_LATENCY = BUFFER_LATENCY + 1 + SIMD + (SIMD - 1) / CASCADE_LENGTH + 3;

  if (FOLD_CYCLES < 2 || PE > FOLD_CYCLES || IN_BLOCK % PE != 0 || BLOCK % PE != 0) begin : g_check
    $error("TAPS / SIMD must be at least 2 and at least PE, and PE must divide both block sizes");
  end

  logic [GROUP_BITS-1:0] group_index;
  logic [GROUP_BITS+3:0] weight_address;
  logic [3:0] phase;
  logic [2:0] strip_count;
  logic [LANE_BITS-1:0] lane, in_complete_lanes, out_complete_lanes;
  logic [SIMD*PE*IN_BITS-1:0] buffer_data;
  logic [PE*SIMD*TAP_BITS-1:0] taps;
  logic [PE*DOT_BITS-1:0] dot_products;
  logic [BITS-1:0] result;
  logic first_strip, last_strip, strip_end, fold_start, fold_end, credit_available;
  logic dot_valid, dot_last, result_valid;

  // The input strips that this output strip reads, and those that no later one reads.
  wire reads_two = LAPPED && !(INVERSE && (first_strip || last_strip));
  wire [1:0] expired_count = MIRRORS && last_strip ? 2'd2 : NEGATES && first_strip ? 2'd0 : 2'd1;

  wire input_available = strip_count > 3'(reads_two)
      || (strip_count == 3'(reads_two) && lane < in_complete_lanes);
  // A fold never stalls after its first cycle.
  wire issue = !fold_start || (credit_available && input_available);

  always_ff @(posedge clk) begin
    if (issue) begin
      group_index <= group_index + 1'b1;
      fold_start <= fold_end;
      fold_end <= group_index == GROUP_BITS'(FOLD_CYCLES - 2);
    end
    if (rst) {group_index, fold_start, fold_end} <= {GROUP_BITS'(0), 2'b10};
  end

  fewpix_block_scanner #(
      .VERTICAL(VERTICAL), .BLOCK(BLOCK), .OFFSET(NEGATES), .LANE_STEP(PE), .LANE_BITS(LANE_BITS),
      .STRIP_BITS(STRIP_BITS), .BLOCK_BITS(COLUMN_BITS)
  ) scanner (
      .last_strip_index(last_strip_out), .last_block_index(last_block_out), .step(fold_end),
      .complete_lanes(out_complete_lanes), .*
  );

  wire [4:0] first_tap = 5'(group_index) << $clog2(SIMD);
  wire second_half = first_tap[4];
  wire at_edge = second_half ? last_strip : first_strip;
  // Bit i is set if tap `first_tap` + i is mirrored or negated, because it is outside the frame.
  logic [SIMD-1:0] outside, outside_q;

  for (genvar i = 0; i < SIMD; i++) begin : g_outside
    wire is_odd = SIMD == 1 ? first_tap[0] : i % 2 == 1;
    wire is_outer = (first_tap[3] || i >= 8) == second_half;
    assign outside[i] = at_edge && (NEGATES ? is_odd : MIRRORS && is_outer);
  end

  fewpix_strip_buffer #(
      .BITS(IN_BITS), .SIMD(SIMD), .PE(PE), .SLOTS(SLOTS), .MAX_LANES(MAX_LANES),
      .VERTICAL(VERTICAL), .BLOCK(IN_BLOCK), .OFFSET(MIRRORS), .LANE_BITS(LANE_BITS),
      .STRIP_BITS(STRIP_BITS), .BLOCK_BITS(COLUMN_BITS), .STYLE(BUFFER_STYLE)
  ) strip_buffer (
      .last_strip_index(last_strip_in), .last_block_index(last_block_in),
      .complete_lanes(in_complete_lanes),
      .release_count(fold_end && strip_end ? expired_count : 2'd0),
      .free_lanes(expired_count == 0 ? '0 : out_complete_lanes),
      .read_strip(second_half && reads_two),
      .read_phase(first_tap[3:0] ^ {4{MIRRORS && outside[0]}}), .read_lane(lane),
      .read_data(buffer_data), .*
  );

  fewpix_delay #(.WIDTH(SIMD), .CYCLES(BUFFER_LATENCY)) outside_delay (
      .clk, .in(outside), .out(outside_q)
  );

  for (genvar p = 0; p < PE; p++) begin : g_lane
    for (genvar i = 0; i < SIMD; i++) begin : g_tap
      wire [IN_BITS-1:0] direct = buffer_data[(i*PE+p)*IN_BITS+:IN_BITS];
      wire [IN_BITS-1:0] mirrored = buffer_data[((SIMD-1-i)*PE+p)*IN_BITS+:IN_BITS];
      wire [IN_BITS-1:0] value = MIRRORS && outside_q[i] ? mirrored : direct;
      wire [TAP_BITS-1:0] extended = TAP_BITS'({IN_SIGNED && value[IN_BITS-1], value});
      wire negate = NEGATES && (SIMD == 1 || i % 2 == 1) && outside_q[i];

      always_ff @(posedge clk)
        taps[(p*SIMD+i)*TAP_BITS+:TAP_BITS] <= (extended ^ {TAP_BITS{negate}}) + TAP_BITS'(negate);
    end
  end

  fewpix_delay #(.WIDTH(GROUP_BITS + 4), .CYCLES(BUFFER_LATENCY - 1)) weight_delay (
      .clk, .in({phase, group_index}), .out(weight_address)
  );
  fewpix_dot_product #(
      .SIMD(SIMD), .PE(1), .VECTORS(PE), .CHAIN_LENGTH(SIMD), .CASCADE_LENGTH(CASCADE_LENGTH),
      .BITS(TAP_BITS), .SIGNED(IN_SIGNED || NEGATES), .WEIGHT_BITS(WEIGHT_BITS),
      .USE_LUTS(USE_LUTS), .PAIR_SHIFT(0), .SUM_BITS(DOT_BITS), .DEPTH(16 * FOLD_CYCLES),
      .TABLE_ID(TABLE_ID + 1), .STYLE(WEIGHTS_STYLE), .PRESET(PRESET), .LOAD_BITS(LOAD_BITS),
      .USE_DSP48E2(USE_DSP48E2)
  ) dot_product (
      .clk, .load_bus, .address(weight_address), .batch_start(1'b1), .taps, .sums(dot_products)
  );

  fewpix_valid_delay #(.CYCLES(DOT_LATENCY)) valid_delay (.clk, .rst, .in(issue), .out(dot_valid));
  fewpix_delay #(.CYCLES(DOT_LATENCY)) last_delay (.clk, .in(fold_end), .out(dot_last));
  fewpix_accumulator #(
      .PE(PE), .LANES(1), .CHANNELS(PE), .DOT_BITS(DOT_BITS), .SUM_BITS(SUM_BITS), .BITS(BITS),
      .SIGNED(SIGNED), .RELU(RELU), .BIASED(0), .TABLE_ID(TABLE_ID), .SHIFT(SHIFT),
      .LOAD_BITS(LOAD_BITS)
  ) accumulator (
      .clk, .rst, .load_bus, .in_valid(dot_valid), .in_last(dot_last), .dot_products,
      .out_valid(result_valid), .out_data(result)
  );

  fewpix_credit_fifo #(.WIDTH(BITS), .DEPTH(OUTPUT_DEPTH), .MAX_RESERVE(PE)) output_fifo (
      .reserve(issue && fold_start), .reserve_count($clog2(PE + 1)'(PE)), .push(result_valid),
      .push_data(result), .*
  );
endmodule

`default_nettype wire
