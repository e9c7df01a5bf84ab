`default_nettype none

// Generates a convolution's line buffer and weight addresses, one tap a cycle. The loop order, from
// the outermost, is: output row, batch, column phase, fold, tap row, group, tap column, position. A
// batch is BATCH adjacent window positions; if BATCH is above 1, it is issued without gaps, in all
// its phases. With PARALLEL_ROWS, the line buffer has a bank for each row and there is no loop over
// tap rows. The first PRIMING positions of a row only fill fewpix_column_adder, and have no output.
//
// On each axis the window starts at input START, spans TAPS inputs, and advances by STEP after
// every PHASES outputs, the first of which has phase PHASE. A plain convolution has one phase, and
// a transposed one has a step of 1. A tap outside the frame reads the edge and sets a flag.
//
// Latency: `buffer_address` and the `*_outside` flags follow 2 cycles after the other outputs,
// which describe this cycle's tap. Each output row and each released input row adds 1 cycle. A
// column of an incomplete row is detected 1 cycle after it is counted, and not in an output row's
// first cycle.
module fewpix_window_sequencer #(
    parameter int ROW_START = -1,           // first input row of the first window
    parameter int ROW_PHASE = 0,            // phase of the first output row
    parameter int ROW_PHASES = 1,           // output rows between steps of the window
    parameter int ROW_STEP = 1,             // input rows in a step of the window
    parameter int ROW_TAPS = 3,             // input rows in the window
    parameter int COLUMN_START = -1,        // first input column of the first window
    parameter int COLUMN_PHASE = 0,         // phase of the first output column
    parameter int COLUMN_PHASES = 1,        // output columns between steps of the window
    parameter int COLUMN_STEP = 1,          // input columns in a step of the window
    parameter int COLUMN_TAPS = 3,          // input columns in the window
    parameter int BATCH = 1,                // window positions in a batch
    parameter bit PARALLEL_ROWS = 0,        // one read returns every row of the window
    parameter int PRIMING = 0,              // positions without an output at the start of a row
    parameter int GROUPS = 2,               // groups of input channels
    parameter int FOLDS = 2,                // folds of output channels
    parameter int BUFFER_ROWS = 3,          // rows in the line buffer
    parameter int MAX_COLUMNS = 8,          // input columns of the widest frame
    parameter int Y_BITS = 5,               // width of a window's signed row offset in the buffer
    parameter int ROW_BITS = 8,             // width of a row index
    parameter int COLUMN_BITS = 8,          // width of a column index
    parameter int ADDRESS_BITS = 6,         // width of `buffer_address`
    parameter int WEIGHT_ADDRESS_BITS = 6,  // width of `weight_address`
    parameter int GROUP_BITS = 1,           // width of a group index
    parameter int ROW_COUNT_BITS = 2        // width of `row_count`
) (
    input  wire                            clk,              // clock
    input  wire                            rst,              // synchronous reset, active high
    input  wire  [           ROW_BITS-1:0] last_row_in,      // index of the last input row
    input  wire  [        COLUMN_BITS-1:0] last_column_in,   // index of the last input column
    input  wire  [           ROW_BITS-1:0] last_row_out,     // index of the last output row
    input  wire  [        COLUMN_BITS-1:0] last_column_out,  // index of the last output column
    input  wire  [     ROW_COUNT_BITS-1:0] row_count,        // complete rows in the line buffer
    input  wire  [        COLUMN_BITS-1:0] column_count,  // complete positions of the incoming row
    output logic                           release_row,      // release the oldest buffered row
    // columns of the oldest row that may be overwritten
    output logic [        COLUMN_BITS-1:0] free_columns,
    // the output buffer has credit for a fold or, if BATCH is above 1, for a batch
    input  wire                            credit_available,
    output logic                           reserve,          // take that credit
    output logic                           issue,            // a tap is issued
    output logic                           primed,           // the position has an output
    output logic                           batch_start,      // first position of a batch
    output logic                           fold_end,         // last tap of a fold
    output logic                           last_fold,        // last fold of a position
    output logic [         GROUP_BITS-1:0] group_index,      // group of the tap
    // Row indices are relative to the oldest buffered row.
    output logic signed [      Y_BITS-1:0] top,              // the window's first row
    output logic [     ROW_COUNT_BITS-1:0] last_y,           // its last row inside the frame
    output logic [WEIGHT_ADDRESS_BITS-1:0] weight_address,   // address in the weight banks
    output logic [       ADDRESS_BITS-1:0] buffer_address,   // address in the line buffer
    output logic                           row_outside,      // the tap's row is outside the frame
    output logic                           column_outside  // the tap's column is outside the frame
);
  localparam int BATCH_STEP = BATCH * COLUMN_STEP;
  localparam int OFFSET_BITS = Y_BITS + $clog2(BATCH);
  localparam int X_BITS = (COLUMN_BITS > OFFSET_BITS ? COLUMN_BITS : OFFSET_BITS) + 2;
  localparam int SERIAL_ROWS = PARALLEL_ROWS ? 1 : ROW_TAPS;
  localparam int BANK_ROWS = PARALLEL_ROWS ? 1 : BUFFER_ROWS;
  localparam int FIRST_PHASE = BATCH > 1 ? 0 : COLUMN_PHASE;
  localparam int BUFFER_ROW_WORDS = GROUPS * MAX_COLUMNS;
  localparam int PHASE_WORDS = FOLDS * SERIAL_ROWS * GROUPS * COLUMN_TAPS * BATCH;
  localparam int ROW_WORDS = COLUMN_PHASES * PHASE_WORDS;

  function automatic logic [ADDRESS_BITS-1:0] get_next_row(input logic [ADDRESS_BITS-1:0] base);
    get_next_row = base == ADDRESS_BITS'((BANK_ROWS - 1) * BUFFER_ROW_WORDS)
        ? '0 : base + ADDRESS_BITS'(BUFFER_ROW_WORDS);
  endfunction

  logic signed [Y_BITS-1:0] y;  // the tap's row
  logic [ROW_BITS-1:0] frame_last_y;  // the frame's last row
  logic signed [X_BITS-1:0] left, right, x;
  logic [ADDRESS_BITS-1:0] oldest_base, row_base, plane_base;
  logic [WEIGHT_ADDRESS_BITS-1:0] weight_base;
  logic running, flushing, free_early, at_bottom, columns_available, last_tap_column, last_group;
  logic last_tap_row, last_column_phase, last_column, last_row_phase, last_row, last_position;
  logic needs_credit;  // the tap is the first of a fold or, if BATCH is above 1, of a batch

  wire input_available = row_count > last_y || columns_available;
  assign issue = running && input_available && (credit_available || !needs_credit);
  assign reserve = issue && needs_credit && primed;
  assign fold_end = last_tap_column && last_group && last_tap_row;
  wire tap_done = issue && last_position;
  wire group_done = tap_done && last_tap_column;
  wire tap_row_done = group_done && last_group;
  wire fold_done = tap_done && fold_end;
  wire phase_done = fold_done && last_fold;
  wire batch_done = phase_done && last_column_phase;
  wire row_done = phase_done && last_column;

  if (BATCH > 1) begin : g_batch
    // The index of the row's last output, relative to the first output of the next batch.
    logic signed [X_BITS-1:0] remaining;

    fewpix_counter #(.COUNT(BATCH)) position_counter (
        .clk, .rst, .step(issue), .last(last_position)
    );
    always_ff @(posedge clk) begin
      if (!running)
        remaining <= X_BITS'(last_column_out) + X_BITS'(COLUMN_PHASE - BATCH * COLUMN_PHASES);
      else if (batch_done) remaining <= remaining - X_BITS'(BATCH * COLUMN_PHASES);
      batch_start <= !issue || last_position;
    end
    assign last_column = remaining < 0 && last_column_phase;
  end else begin : g_single
    fewpix_index_counter #(.BITS(COLUMN_BITS)) column_counter (
        .clk, .rst, .last_index(last_column_out), .step(phase_done), .last(last_column)
    );
    assign {batch_start, last_position} = '1;
  end

  if (PRIMING > 0) begin : g_priming
    fewpix_counter #(.COUNT(PRIMING + 1)) priming_counter (
        .clk, .rst(!running), .step(phase_done && !primed), .last(primed)
    );
  end else begin : g_primed
    assign primed = 1'b1;
  end

  fewpix_counter #(.COUNT(COLUMN_TAPS)) x_counter (
      .clk, .rst, .step(tap_done), .last(last_tap_column)
  );
  fewpix_counter #(.COUNT(GROUPS)) group_counter (.clk, .rst, .step(group_done), .last(last_group));
  fewpix_counter #(.COUNT(SERIAL_ROWS)) y_counter (
      .clk, .rst, .step(tap_row_done), .last(last_tap_row)
  );
  fewpix_counter #(.COUNT(FOLDS)) fold_counter (.clk, .rst, .step(fold_done), .last(last_fold));
  fewpix_counter #(.COUNT(COLUMN_PHASES), .START(FIRST_PHASE)) column_phase_counter (
      .clk, .rst(!running), .step(phase_done), .last(last_column_phase)
  );
  fewpix_counter #(.COUNT(ROW_PHASES), .START(ROW_PHASE)) row_phase_counter (
      .clk, .rst(rst || flushing), .step(row_done), .last(last_row_phase)
  );
  fewpix_index_counter #(.BITS(ROW_BITS)) row_counter (
      .clk, .rst, .last_index(last_row_out), .step(row_done), .last(last_row)
  );

  // Between output rows, release the input rows above the window; after the last, all the rest.
  wire row_expired = flushing || (top > 0 && !at_bottom);
  assign release_row = !running && row_expired && row_count != 0;
  wire frame_released = release_row && flushing && at_bottom;
  wire signed [Y_BITS-1:0] bottom = top + Y_BITS'(ROW_TAPS - 1);
  wire [ROW_COUNT_BITS-1:0] window_last_y = bottom < 0 || at_bottom ? '0 : ROW_COUNT_BITS'(bottom);
  wire signed [Y_BITS-1:0] next_top = top + Y_BITS'(ROW_STEP);

  always_ff @(posedge clk) begin
    if (!running) begin
      running <= !row_expired;
      last_y <= frame_last_y < ROW_BITS'(window_last_y)
          ? ROW_COUNT_BITS'(frame_last_y) : window_last_y;
      free_early <= last_row || (last_row_phase && next_top > 0 && !at_bottom);
    end
    if (row_done) begin
      running <= 1'b0;
      flushing <= last_row;
      if (last_row_phase) top <= next_top;
      weight_base <= last_row_phase ? '0 : weight_base + WEIGHT_ADDRESS_BITS'(ROW_WORDS);
    end
    if (release_row) begin
      oldest_base <= get_next_row(oldest_base);
      top <= top - Y_BITS'(1);
      frame_last_y <= frame_last_y - 1'b1;
      at_bottom <= frame_last_y == ROW_BITS'(1);
    end
    if (rst || frame_released) begin
      flushing <= 1'b0;
      top <= Y_BITS'(ROW_START);
      frame_last_y <= last_row_in;
      at_bottom <= last_row_in == '0;
      weight_base <= WEIGHT_ADDRESS_BITS'(ROW_PHASE * ROW_WORDS);
    end
    if (rst) {running, oldest_base} <= '0;
    // Registered, so that a freed column's last read completes before it can be overwritten.
    free_columns <= running && free_early && left > 0 && !rst ? COLUMN_BITS'(left) : '0;
  end

  // While the window's last row is incomplete, `column_count` is compared 1 cycle in advance, for
  // this batch and for the next, to keep the comparison off the critical path to `issue`.
  wire window_available = $signed(X_BITS'(column_count)) > right;
  wire next_window_available = $signed(X_BITS'(column_count)) > right + X_BITS'(BATCH_STEP);

  always_ff @(posedge clk)
    columns_available <= running && row_count == last_y && column_count != 0
        && (batch_done ? next_window_available : window_available);

  // Address generation within an output row.
  wire signed [X_BITS-1:0] x_step = last_column_phase ? X_BITS'(BATCH_STEP) : '0;
  wire signed [X_BITS-1:0] x_increment =
      X_BITS'(last_position ? 1 - (BATCH_STEP - COLUMN_STEP) : COLUMN_STEP);
  wire advance_row = y >= 0 && y < $signed(Y_BITS'(last_y));
  wire [ADDRESS_BITS-1:0] next_row_base =
      last_tap_row ? oldest_base : advance_row ? get_next_row(row_base) : row_base;

  always_ff @(posedge clk)
    if (!running) begin
      {left, x} <= {2{X_BITS'(COLUMN_START)}};
      right <= X_BITS'(COLUMN_START + BATCH_STEP - COLUMN_STEP + COLUMN_TAPS - 1);
      y <= top;
      {row_base, plane_base} <= {2{oldest_base}};
      weight_address <= weight_base + WEIGHT_ADDRESS_BITS'(FIRST_PHASE * PHASE_WORDS);
      group_index <= '0;
      needs_credit <= 1'b1;
    end else if (issue) begin
      x <= x + x_increment;
      weight_address <= weight_address + 1'b1;
      needs_credit <= last_position && fold_end && (BATCH == 1 || last_fold && last_column_phase);
      if (last_position && last_tap_column) begin
        x <= left;
        group_index <= group_index + 1'b1;
        plane_base <= plane_base + ADDRESS_BITS'(MAX_COLUMNS);
      end
      if (last_position && last_tap_column && last_group) begin
        y <= last_tap_row ? top : y + Y_BITS'(1);
        group_index <= '0;
        {row_base, plane_base} <= {2{next_row_base}};
      end
      if (last_position && fold_end && last_fold) begin
        {left, x} <= {2{left + x_step}};
        right <= right + x_step;
        if (last_column_phase) weight_address <= weight_base;
      end
    end

  logic [ADDRESS_BITS-1:0] plane_base_q, x_q;
  logic y_outside_q, x_underflow_q, x_overflow_q;

  wire [ADDRESS_BITS-1:0] clamped_x =
      x_underflow_q ? '0 : x_overflow_q ? ADDRESS_BITS'(last_column_in) : x_q;

  always_ff @(posedge clk) begin
    plane_base_q <= plane_base;
    x_q <= ADDRESS_BITS'(x);
    y_outside_q <= y < 0 || y > $signed(Y_BITS'(last_y));
    x_underflow_q <= x < 0;
    x_overflow_q <= x > $signed(X_BITS'(last_column_in));

    buffer_address <= plane_base_q + clamped_x;
    row_outside <= y_outside_q;
    column_outside <= x_underflow_q || x_overflow_q;
  end
endmodule

`default_nettype wire
