`default_nettype none

// Crops the decoder's output to `height` by `width` pixels and packs it into one dense packet, in
// which only the last beat can be partial. If VIDEO is set the output is AXI4-Stream video: each row
// is a packet, and TUSER marks a frame's first beat. Throughput: 1 beat a cycle. Latency: 3 cycles.
module fewpix_pixel_packer #(
    parameter int LANES = 2,       // pixels in a beat; a power of two
    parameter bit VIDEO = 0,       // one packet for each row, not for each frame
    parameter int ROW_BITS = 8,    // width of a row index
    parameter int COLUMN_BITS = 8  // width of a column index
) (
    input  wire                    clk,            // clock
    input  wire                    rst,            // synchronous reset, active high
    input  wire  [           15:0] height,         // frame height in pixels
    input  wire  [           15:0] width,          // frame width in pixels
    input  wire  [   ROW_BITS-1:0] last_row,       // index of the last input row
    input  wire  [COLUMN_BITS-1:0] last_column,    // index of the last input pixel of a row
    input  wire  [    8*LANES-1:0] s_axis_tdata,   // input stream: data
    input  wire                    s_axis_tvalid,  // input stream: valid
    output logic                   s_axis_tready,  // input stream: ready
    output logic [    8*LANES-1:0] m_axis_tdata,   // output stream: data
    output logic [      LANES-1:0] m_axis_tkeep,   // output stream: valid bytes
    output logic                   m_axis_tlast,   // output stream: last beat of a packet
    output logic                   m_axis_tuser,   // output stream: start of a frame, if VIDEO
    output logic                   m_axis_tvalid,  // output stream: valid
    input  wire                    m_axis_tready,  // output stream: ready
    output logic                   frame_done      // pulse: a frame's last beat is sent
);
  localparam int LANE_BITS = $clog2(LANES);
  localparam int COUNT_BITS = LANE_BITS + 2;
  localparam int FIFO_BITS = 9 * LANES + (VIDEO ? 3 : 1);

  if (LANES != 1 << LANE_BITS) begin : g_check
    $error("LANES must be a power of two");
  end

  logic [15:0] crop_rows, crop_columns;  // rows and columns that remain inside the crop
  logic [8*LANES-1:0] beat_data, residue;
  logic [COUNT_BITS-1:0] beat_count, residue_count;
  logic [FIFO_BITS-1:0] fifo_data;
  logic beat_last, flushing, fifo_ready, at_last_column, at_last_row;
  logic at_frame_start, beat_starts_frame, beat_ends_frame, ends_frame;

  assign s_axis_tready = fifo_ready && !flushing;
  wire accept = s_axis_tvalid && s_axis_tready;
  wire row_end = crop_columns <= 16'(LANES);
  wire in_crop = accept && crop_rows != 0 && crop_columns != 0;

  fewpix_index_counter #(.BITS(COLUMN_BITS)) column_counter (
      .clk, .rst, .last_index(last_column >> LANE_BITS), .step(accept), .last(at_last_column)
  );
  fewpix_index_counter #(.BITS(ROW_BITS)) row_counter (
      .clk, .rst, .last_index(last_row), .step(accept && at_last_column), .last(at_last_row)
  );

  always_ff @(posedge clk) begin
    if (s_axis_tready) begin
      beat_data <= s_axis_tdata;
      beat_count <= !in_crop ? '0 : row_end ? COUNT_BITS'(crop_columns) : COUNT_BITS'(LANES);
      beat_last <= in_crop && row_end && (VIDEO || crop_rows == 1);
      {beat_starts_frame, beat_ends_frame} <= {at_frame_start, crop_rows == 1};
    end
    if (rst || accept) at_frame_start <= rst || (at_last_column && at_last_row);
    if (accept) crop_columns <= at_last_column ? width : row_end ? '0 : crop_columns - 16'(LANES);
    if (accept && at_last_column)
      crop_rows <= at_last_row ? height : crop_rows - 16'(crop_rows != 0);
    if (rst)
      {crop_rows, crop_columns, beat_count, beat_last} <= {height, width, COUNT_BITS'(0), 1'b0};
  end

  // While `flushing` is high, `residue` holds the packet's last pixels, which need an extra beat.
  // With VIDEO every row starts in lane 0, so there is no residue and no beat is delayed.
  wire [COUNT_BITS-1:0] pixel_count = residue_count + (flushing ? '0 : beat_count);
  wire beat_full = pixel_count >= COUNT_BITS'(LANES);
  wire packet_end = flushing || beat_last;
  wire overflow = pixel_count > COUNT_BITS'(LANES);
  wire [8*LANES-1:0] residue_mask = ~({8 * LANES{1'b1}} << 8 * residue_count);
  wire [16*LANES-1:0] merged =
      (16 * LANES)'(residue & residue_mask) | (16 * LANES)'(beat_data) << 8 * residue_count;
  wire [LANES-1:0] keep = ~({LANES{1'b1}} << pixel_count);

  always_ff @(posedge clk)
    if (rst) {residue_count, flushing} <= '0;
    else if (fifo_ready) begin
      residue <= beat_full ? merged[8*LANES+:8*LANES] : merged[0+:8*LANES];
      residue_count <= beat_full ? pixel_count - COUNT_BITS'(LANES) : packet_end ? '0 : pixel_count;
      flushing <= packet_end && overflow;
    end

  // Without VIDEO the FIFO omits the two frame flags, which then read as zero.
  fewpix_fifo #(.WIDTH(FIFO_BITS), .DEPTH(16)) fifo (
      .clk, .rst, .s_axis_tdata(FIFO_BITS'({
        beat_starts_frame, beat_ends_frame, packet_end && !overflow, keep, merged[0+:8*LANES]
      })), .s_axis_tvalid(beat_full || packet_end), .s_axis_tready(fifo_ready),
      .m_axis_tdata(fifo_data), .m_axis_tvalid, .m_axis_tready
  );

  assign {m_axis_tuser, ends_frame, m_axis_tlast, m_axis_tkeep, m_axis_tdata} =
      (9 * LANES + 3)'(fifo_data);
  assign frame_done = m_axis_tvalid && m_axis_tready && m_axis_tlast && (!VIDEO || ends_frame);
endmodule

`default_nettype wire
