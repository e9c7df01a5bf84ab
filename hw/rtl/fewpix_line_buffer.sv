`default_nettype none

// Buffers the last BUFFER_ROWS rows of a stream as words of SIMD channels. A row occupies GROUPS
// planes of MAX_COLUMNS words, one plane for each group of channels. If BANKS is BUFFER_ROWS, each
// row has its own RAM, and one read returns a word of every row.
//
// The reader releases the oldest row with `release_row`. Before that, it may allow that row's
// columns below `free_columns` to be overwritten. Throughput: 1 beat written and 1 word read each
// cycle. Read latency: 1 cycle.
module fewpix_line_buffer #(
    parameter int BITS = 8,           // width of a value
    parameter int CHANNELS = 4,       // channels of a position
    parameter int LANES = 1,          // channels in one input beat
    parameter int SIMD = 2,           // input channels in a group
    parameter int BUFFER_ROWS = 3,    // rows in the line buffer
    parameter int BANKS = 1,          // RAMs: 1 or BUFFER_ROWS
    parameter int MAX_COLUMNS = 8,    // input columns of the widest frame
    parameter int COLUMN_BITS = 8,    // width of a column index
    parameter STYLE = "distributed",  // RAM style: distributed, block or ultra
    parameter int GROUPS = (CHANNELS + SIMD - 1) / SIMD,  // groups of channels (derived)
    parameter int DEPTH = BUFFER_ROWS / BANKS * GROUPS * MAX_COLUMNS,  // words in a RAM (derived)
    // width of `read_address` (derived)
    parameter int ADDRESS_BITS = DEPTH > 1 ? $clog2(DEPTH) : 1,
    parameter int ROW_COUNT_BITS = $clog2(BUFFER_ROWS + 1)  // width of `row_count` (derived)
) (
    input  wire                        clk,            // clock
    input  wire                        rst,            // synchronous reset, active high
    input  wire  [    COLUMN_BITS-1:0] last_column,    // index of the last input column
    input  wire  [     LANES*BITS-1:0] s_axis_tdata,   // input stream: data
    input  wire                        s_axis_tvalid,  // input stream: valid
    output logic                       s_axis_tready,  // input stream: ready
    output logic [ ROW_COUNT_BITS-1:0] row_count,      // complete rows in the line buffer
    output logic [    COLUMN_BITS-1:0] column_count,   // complete positions of the incoming row
    input  wire                        release_row,    // release the oldest buffered row
    input  wire  [    COLUMN_BITS-1:0] free_columns,   // writable columns of the oldest row
    input  wire  [   ADDRESS_BITS-1:0] read_address,   // word address
    output logic [BANKS*SIMD*BITS-1:0] read_data       // SIMD channels of a position in each bank
);
  if (CHANNELS % LANES != 0 || SIMD % LANES != 0) begin : g_check
    $error("LANES must divide both CHANNELS and SIMD");
  end

  localparam int WORD_BEATS = SIMD / LANES;
  localparam logic [ADDRESS_BITS-1:0] LAST_PLANE = ADDRESS_BITS'(DEPTH - MAX_COLUMNS);

  logic [WORD_BEATS-1:0] beat_select;  // one-hot index of the next beat in its word
  logic [ADDRESS_BITS-1:0] row_base, plane_base, write_address;
  logic [SIMD*BITS-1:0] write_data;
  logic [BANKS-1:0] bank_select, write;  // one-hot bank of the incoming row, and its write enable
  logic last_beat, at_last_column;

  // The last column is never overwritten early: mirror padding reads it for taps past the edge.
  assign s_axis_tready = row_count != ROW_COUNT_BITS'(BUFFER_ROWS)
                      || (column_count < free_columns && !at_last_column);
  wire accept = s_axis_tvalid && s_axis_tready;
  wire word_done = accept && (beat_select[WORD_BEATS-1] || last_beat);
  wire position_done = accept && last_beat;
  wire row_done = position_done && at_last_column;
  wire [ADDRESS_BITS-1:0] next_plane_base =
      plane_base == LAST_PLANE ? '0 : plane_base + ADDRESS_BITS'(MAX_COLUMNS);

  fewpix_counter #(.COUNT(CHANNELS / LANES)) beat_counter (
      .clk, .rst, .step(accept), .last(last_beat)
  );
  fewpix_index_counter #(.BITS(COLUMN_BITS)) column_counter (
      .clk, .rst, .last_index(last_column), .step(position_done), .last(at_last_column)
  );

  // Lanes beyond the last channel keep stale data; their weights are zero.
  for (genvar i = 0; i < WORD_BEATS; i++) begin : g_beat
    always_ff @(posedge clk)
      if (beat_select[i]) write_data[i*LANES*BITS+:LANES*BITS] <= s_axis_tdata;
  end

  always_ff @(posedge clk) begin
    write <= word_done ? bank_select : '0;
    write_address <= plane_base + ADDRESS_BITS'(column_count);
    if (accept) beat_select <= word_done ? WORD_BEATS'(1) : beat_select << 1;
    if (word_done) plane_base <= last_beat && !at_last_column ? row_base : next_plane_base;
    if (position_done) column_count <= at_last_column ? '0 : column_count + 1'b1;
    if (row_done) row_base <= next_plane_base;
    if (row_done) bank_select <= bank_select[BANKS-1] ? BANKS'(1) : bank_select << 1;
    if (row_done != release_row) row_count <= release_row ? row_count - 1'b1 : row_count + 1'b1;
    if (rst) begin
      beat_select <= WORD_BEATS'(1);
      bank_select <= BANKS'(1);
      {row_base, plane_base, column_count, row_count} <= '0;
    end
  end

  for (genvar i = 0; i < BANKS; i++) begin : g_bank
    fewpix_ram #(.WIDTH(SIMD * BITS), .DEPTH(DEPTH), .STYLE(STYLE)) ram (
        .clk, .write(write[i]), .write_address, .write_data, .read(1'b1), .read_address,
        .read_data(read_data[i*SIMD*BITS+:SIMD*BITS])
    );
  end
endmodule

`default_nettype wire
