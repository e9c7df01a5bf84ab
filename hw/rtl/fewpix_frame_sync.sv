`default_nettype none

// Converts packets of 16-bit measurements into complete frames of CHANNELS measurements a tile,
// whatever the packet length. The channels beyond `measurement_count` in each tile are zero, a
// short packet is padded with zeros, and the excess of a long packet is discarded. Measurements
// saturate to a symmetric range of BITS bits, so that they can be negated. Each event output pulses
// 1 cycle after its cause. Throughput: 1 measurement a cycle. Latency: 3 cycles.
module fewpix_frame_sync #(
    parameter int CHANNELS = 4,    // measurements per tile in the output
    parameter int BITS = 12,       // width of an output value
    parameter int ROW_BITS = 8,    // width of a row index
    parameter int COLUMN_BITS = 8  // width of a column index
) (
    input  wire                    clk,                // clock
    input  wire                    rst,                // synchronous reset, active high
    input  wire  [           15:0] measurement_count,  // measurements per tile in the input
    input  wire  [   ROW_BITS-1:0] last_row,           // index of the last tile row
    input  wire  [COLUMN_BITS-1:0] last_column,        // index of the last tile column
    input  wire  [           15:0] s_axis_tdata,       // input stream: data
    input  wire                    s_axis_tvalid,      // input stream: valid
    output logic                   s_axis_tready,      // input stream: ready
    input  wire                    s_axis_tlast,       // input stream: last beat of a packet
    output logic [       BITS-1:0] m_axis_tdata,       // output stream: data
    output logic                   m_axis_tvalid,      // output stream: valid
    input  wire                    m_axis_tready,      // output stream: ready
    output logic                   in_packet,          // an input packet is in progress
    output logic                   packet_start,       // pulse: a packet has started
    output logic                   short_packet,       // pulse: TLAST came before the frame's end
    output logic                   long_packet,        // pulse: no TLAST at the frame's end
    output logic                   clipped             // pulse: a measurement was clipped
);
  localparam logic signed [15:0] MAX_VALUE = 16'((1 << BITS - 1) - 1);
  localparam int INDEX_BITS = $clog2(CHANNELS + 1);

  logic [INDEX_BITS-1:0] channel_index;  // 1-based index of the measurement in its tile
  logic signed [15:0] measurement;
  logic credit_available, push, padding_tile, padding_frame, discarding, last_channel;
  logic at_last_column, at_last_row;

  wire insert_zero = padding_tile || padding_frame;
  assign s_axis_tready = !rst && (discarding || (credit_available && !insert_zero));
  wire accept = s_axis_tvalid && s_axis_tready;
  wire consume = accept && !discarding;
  wire advance = consume || (insert_zero && credit_available);
  wire tile_done = advance && last_channel;
  wire last_tile = at_last_column && at_last_row;
  wire last_measurement = 16'(channel_index) == measurement_count;
  wire expected_last = last_tile && last_measurement;

  fewpix_counter #(.COUNT(CHANNELS)) channel_counter (
      .clk, .rst, .step(advance), .last(last_channel)
  );
  fewpix_index_counter #(.BITS(COLUMN_BITS)) column_counter (
      .clk, .rst, .last_index(last_column), .step(tile_done), .last(at_last_column)
  );
  fewpix_index_counter #(.BITS(ROW_BITS)) row_counter (
      .clk, .rst, .last_index(last_row), .step(tile_done && at_last_column), .last(at_last_row)
  );

  always_ff @(posedge clk) begin
    push <= advance;
    measurement <= consume ? s_axis_tdata : '0;
    packet_start <= accept && !in_packet;
    short_packet <= consume && s_axis_tlast && !expected_last;
    long_packet <= consume && !s_axis_tlast && expected_last;
    if (advance) begin
      channel_index <= last_channel ? INDEX_BITS'(1) : channel_index + 1'b1;
      padding_tile <= !last_channel && (padding_tile || last_measurement);
      padding_frame <= (padding_frame || (consume && s_axis_tlast)) && !(last_channel && last_tile);
    end
    if (accept) begin
      in_packet <= !s_axis_tlast;
      discarding <= !s_axis_tlast && (discarding || expected_last);
    end
    if (rst) begin
      channel_index <= INDEX_BITS'(1);
      {push, padding_tile, padding_frame, discarding, in_packet} <= '0;
    end
  end

  wire above_max = measurement > MAX_VALUE;
  wire below_min = measurement < -MAX_VALUE;
  assign clipped = above_max || below_min;

  fewpix_credit_fifo #(.WIDTH(BITS), .DEPTH(16)) output_fifo (
      .reserve(advance), .reserve_count(1'b1),
      .push_data(BITS'(above_max ? MAX_VALUE : below_min ? -MAX_VALUE : measurement)), .*
  );
endmodule

`default_nettype wire
