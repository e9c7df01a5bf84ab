`default_nettype none

// Buffers a stream's rows, and reads a window of each channel, one tap of LANES channels a cycle.
// The loop order, from the outermost, is: output row, output column, beat, tap row, tap column.
//
// On each axis the window starts at input START, spans TAPS inputs, and advances by STEP after
// every PHASES outputs, the first of which has phase PHASE. An output row starts once all of its
// input rows are complete. Each output row and each released input row adds 3 cycles.
//
// Latency: `reserve` marks the cycle that issues a window's first tap. A tap's `weight_address`
// follows its issue by 5 cycles, and `taps` by 6.
module fewpix_window_reader #(
    parameter int CHANNELS = 4,              // channels of a position
    parameter int LANES = 1,                 // channels in one beat
    parameter int IN_BITS = 8,               // width of a value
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
    parameter int WEIGHT_ADDRESS_BITS = 6    // width of `weight_address`
) (
    input  wire                      clk,              // clock
    input  wire                      rst,              // synchronous reset, active high
    input  wire  [     ROW_BITS-1:0] last_row_in,      // index of the last input row
    input  wire  [  COLUMN_BITS-1:0] last_column_in,   // index of the last input column
    input  wire  [     ROW_BITS-1:0] last_row_out,     // index of the last output row
    input  wire  [  COLUMN_BITS-1:0] last_column_out,  // index of the last output column
    input  wire  [LANES*IN_BITS-1:0] s_axis_tdata,     // input stream: data
    input  wire                      s_axis_tvalid,    // input stream: valid
    output logic                     s_axis_tready,    // input stream: ready
    input  wire                      credit_available, // the output FIFO has credit for a window
    output logic                     reserve,          // a window starts
    // index of the tap among those of all phases and beats
    output logic [WEIGHT_ADDRESS_BITS-1:0] weight_address,
    output logic [LANES*IN_BITS-1:0] taps,             // one tap of LANES channels
    output logic                     taps_valid,       // `taps` is valid
    output logic                     taps_last         // `taps` is the last of its window
);
  localparam int BEATS = CHANNELS / LANES;
  localparam bit REFLECT = BORDER == 2;
  localparam int OFFSET_BITS = $clog2(MAX_OFFSET + 1);
  localparam int Y_BITS = (ROW_BITS > OFFSET_BITS ? ROW_BITS : OFFSET_BITS) + 2;
  localparam int X_BITS = (COLUMN_BITS > OFFSET_BITS ? COLUMN_BITS : OFFSET_BITS) + 2;
  localparam int ROW_WORDS = BEATS * MAX_COLUMNS;
  localparam int ADDRESS_BITS = $clog2(BUFFER_ROWS * ROW_WORDS);
  localparam int SLOT_BITS = $clog2(BUFFER_ROWS + 1);
  localparam int POSITION_WEIGHTS = BEATS * ROW_TAPS * COLUMN_TAPS;
  localparam int ROW_WEIGHTS = COLUMN_PHASES * POSITION_WEIGHTS;
  // The last row that the top border reads.
  localparam int FIRST_ROWS = REFLECT ? -ROW_START : 0;

  logic signed [Y_BITS-1:0] top, y;  // the window's first row, and the tap's row
  logic signed [Y_BITS-1:0] oldest, received;  // the oldest buffered row, and the incoming one
  logic signed [X_BITS-1:0] left, x;
  logic [SLOT_BITS-1:0] row_count, oldest_slot;
  logic [ADDRESS_BITS-1:0] plane_base, read_address;
  logic [WEIGHT_ADDRESS_BITS-1:0] weight_base, weight_index;
  logic [LANES*IN_BITS-1:0] read_data;
  logic [1:0] settled;
  logic running, flushing, expired, available, window_start, last_tap_column, last_tap_row;
  logic last_beat, last_column_phase, last_column, last_row_phase, last_row;

  wire signed [Y_BITS-1:0] frame_last_y = Y_BITS'(last_row_in);
  wire issue = running && (credit_available || !window_start);
  wire window_end = last_tap_column && last_tap_row;
  wire position_done = issue && window_end && last_beat;
  wire row_done = position_done && last_column;
  wire release_row = settled[1] && expired && row_count != 0;
  wire frame_released = release_row && flushing && oldest == frame_last_y;
  assign reserve = issue && window_start;

  /* verilator lint_off PINCONNECTEMPTY */
  fewpix_line_buffer #(
      .BITS(IN_BITS), .CHANNELS(CHANNELS), .LANES(LANES), .SIMD(LANES), .BUFFER_ROWS(BUFFER_ROWS),
      .MAX_COLUMNS(MAX_COLUMNS), .COLUMN_BITS(COLUMN_BITS), .STYLE(BUFFER_STYLE)
  ) line_buffer (.last_column(last_column_in), .column_count(), .free_columns('0), .*);
  /* verilator lint_on PINCONNECTEMPTY */

  fewpix_counter #(.COUNT(COLUMN_TAPS)) x_counter (
      .clk, .rst, .step(issue), .last(last_tap_column)
  );
  fewpix_counter #(.COUNT(ROW_TAPS)) y_counter (
      .clk, .rst, .step(issue && last_tap_column), .last(last_tap_row)
  );
  fewpix_counter #(.COUNT(BEATS)) beat_counter (
      .clk, .rst, .step(issue && window_end), .last(last_beat)
  );
  fewpix_counter #(.COUNT(COLUMN_PHASES), .START(COLUMN_PHASE)) column_phase_counter (
      .clk, .rst(!running), .step(position_done), .last(last_column_phase)
  );
  fewpix_index_counter #(.BITS(COLUMN_BITS)) column_counter (
      .clk, .rst, .last_index(last_column_out), .step(position_done), .last(last_column)
  );
  fewpix_counter #(.COUNT(ROW_PHASES), .START(ROW_PHASE)) row_phase_counter (
      .clk, .rst(rst || flushing), .step(row_done), .last(last_row_phase)
  );
  fewpix_index_counter #(.BITS(ROW_BITS)) row_counter (
      .clk, .rst, .last_index(last_row_out), .step(row_done), .last(last_row)
  );

  // Between output rows, release the input rows that no later window reads, and wait for the rows
  // of the next one. `expired` and `available` are up to date 2 cycles after a change. That delay
  // also lets the last read of a row complete before the row is overwritten.
  always_ff @(posedge clk) begin
    received <= oldest + Y_BITS'(row_count);
    expired <= flushing || (oldest < top && oldest + Y_BITS'(KEEP_ROWS) < frame_last_y);
    available <= received > frame_last_y
        || (received >= top + Y_BITS'(ROW_TAPS) && received > Y_BITS'(FIRST_ROWS));
    settled <= {settled[0], 1'b1};
    if (settled[1] && !expired && available) {running, settled} <= 3'b100;
    if (running) settled <= '0;
    if (row_done) begin
      {running, flushing} <= {1'b0, last_row};
      if (last_row_phase) top <= top + Y_BITS'(ROW_STEP);
      weight_base <= last_row_phase ? '0 : weight_base + WEIGHT_ADDRESS_BITS'(ROW_WEIGHTS);
    end
    if (release_row) begin
      settled <= '0;
      oldest <= oldest + Y_BITS'(1);
      oldest_slot <= oldest_slot == SLOT_BITS'(BUFFER_ROWS - 1) ? '0 : oldest_slot + 1'b1;
    end
    if (rst || frame_released) begin
      {flushing, oldest} <= '0;
      top <= Y_BITS'(ROW_START);
      weight_base <= WEIGHT_ADDRESS_BITS'(ROW_PHASE * ROW_WEIGHTS);
    end
    if (rst) {running, settled, oldest_slot} <= '0;
  end

  // The taps of an output row.
  wire signed [X_BITS-1:0] next_left = last_column_phase ? left + X_BITS'(COLUMN_STEP) : left;

  always_ff @(posedge clk)
    if (!running) begin
      {left, x} <= {2{X_BITS'(COLUMN_START)}};
      y <= top;
      plane_base <= '0;
      weight_index <= weight_base + WEIGHT_ADDRESS_BITS'(COLUMN_PHASE * POSITION_WEIGHTS);
      window_start <= 1'b1;
    end else if (issue) begin
      x <= last_tap_column ? left : x + X_BITS'(1);
      if (last_tap_column) y <= last_tap_row ? top : y + Y_BITS'(1);
      if (window_end) plane_base <= last_beat ? '0 : plane_base + ADDRESS_BITS'(MAX_COLUMNS);
      weight_index <= weight_index + 1'b1;
      window_start <= window_end;
      if (window_end && last_beat) begin
        {left, x} <= {2{next_left}};
        if (last_column_phase) weight_index <= weight_base;
      end
    end

  // The address of a tap. Its row is at most BUFFER_ROWS - 1 slots after the oldest.
  /* verilator lint_off UNUSEDSIGNAL */  // the address depends only on the low bits
  logic [ROW_BITS-1:0] source_y;
  logic [COLUMN_BITS-1:0] source_x;
  /* verilator lint_on UNUSEDSIGNAL */
  logic [ADDRESS_BITS-1:0] plane_base_q, row_offset, slot_base;
  logic [SLOT_BITS:0] slot;
  logic row_outside, column_outside, outside;

  fewpix_border_index #(.BITS(ROW_BITS), .INDEX_BITS(Y_BITS), .REFLECT(REFLECT)) row_border (
      .clk, .last_index(last_row_in), .index(y), .source(source_y), .outside(row_outside)
  );
  fewpix_border_index #(.BITS(COLUMN_BITS), .INDEX_BITS(X_BITS), .REFLECT(REFLECT)) column_border (
      .clk, .last_index(last_column_in), .index(x), .source(source_x), .outside(column_outside)
  );
  fewpix_delay #(.WIDTH(ADDRESS_BITS), .CYCLES(2)) plane_delay (
      .clk, .in(plane_base), .out(plane_base_q)
  );

  // A multiplexer of constants, because a product would be mapped to a DSP.
  always_comb begin
    slot_base = '0;
    for (int i = 0; i < 2 * BUFFER_ROWS; i++)
      if (slot == (SLOT_BITS + 1)'(i)) slot_base = ADDRESS_BITS'(i % BUFFER_ROWS * ROW_WORDS);
  end

  always_ff @(posedge clk) begin
    slot <= (SLOT_BITS + 1)'(source_y) - (SLOT_BITS + 1)'(oldest) + (SLOT_BITS + 1)'(oldest_slot);
    row_offset <= plane_base_q + ADDRESS_BITS'(source_x);
    read_address <= slot_base + row_offset;
    taps <= BORDER == 0 && outside ? '0 : read_data;
  end

  fewpix_delay #(.CYCLES(3)) outside_delay (
      .clk, .in(row_outside || column_outside), .out(outside)
  );
  fewpix_delay #(.WIDTH(WEIGHT_ADDRESS_BITS), .CYCLES(5)) weight_delay (
      .clk, .in(weight_index), .out(weight_address)
  );
  fewpix_delay #(.CYCLES(6)) last_delay (.clk, .in(window_end), .out(taps_last));
  fewpix_valid_delay #(.CYCLES(6)) valid_delay (.clk, .rst, .in(issue), .out(taps_valid));
endmodule

`default_nettype wire
