`default_nettype none

// A plain, strided or transposed convolution between raster streams that carry each position's
// channels in order. Each cycle it multiplies one tap of a group (SIMD input channels) by the
// weights of a fold (PE output channels). fewpix_window_sequencer defines the loop order and the
// window parameters.
//
// Three options go beyond that; a batch excludes the other two:
// - BATCH: each weight that is read serves that many adjacent window positions, in consecutive
//   cycles, so there are that many times fewer weight banks.
// - PARALLEL_ROWS: all rows of the kernel are multiplied in the same cycle.
// - PARALLEL_COLUMNS: so are all its columns, whose stride must be 1. Each row then starts with
//   COLUMN_TAPS - 1 positions that have no output, which `last_column_out` must include.
//
// Tables, from TABLE_ID: the right shift, the biases, the mirror signs, and the weight banks.
// Latency from a fold's last tap: that of fewpix_dot_product plus 13 cycles, and 1 more with BATCH
// or PARALLEL_COLUMNS. A batch is output only when it is complete.
module fewpix_conv #(
    parameter int IN_CHANNELS = 4,            // input channels
    parameter int IN_LANES = 1,               // channels in one input beat
    parameter int IN_BITS = 8,                // width of an input value
    parameter bit IN_SIGNED = 0,              // whether input values are signed
    parameter int CHANNELS = 4,               // output channels
    parameter int LANES = 1,                  // channels in one output beat
    parameter int BITS = 8,                   // width of an output value
    parameter bit SIGNED = 1,                 // whether output values are signed
    parameter bit RELU = 0,                   // clamp negative results to zero
    parameter int ROW_START = -1,             // first input row of the first window
    parameter int ROW_PHASE = 0,              // phase of the first output row
    parameter int ROW_PHASES = 1,             // output rows between steps of the window
    parameter int ROW_STEP = 1,               // input rows in a step of the window
    parameter int ROW_TAPS = 3,               // input rows in the window
    parameter int COLUMN_START = -1,          // first input column of the first window
    parameter int COLUMN_PHASE = 0,           // phase of the first output column
    parameter int COLUMN_PHASES = 1,          // output columns between steps of the window
    parameter int COLUMN_STEP = 1,            // input columns in a step of the window
    parameter int COLUMN_TAPS = 3,            // input columns in the window
    parameter int MAX_OFFSET = 8,             // bound on a window's row offset in the buffer
    parameter bit MIRROR = 0,                 // pad with the edge times a sign, not with zeros
    parameter int SIMD = 2,                   // input channels in a group
    parameter int PE = 2,                     // output channels in a fold
    parameter int BATCH = 1,                  // window positions that share each weight read
    parameter bit PARALLEL_ROWS = 0,          // multiply all rows of the kernel at once
    parameter bit PARALLEL_COLUMNS = 0,       // multiply all columns of the kernel at once
    parameter int CHAIN_LENGTH = 2,           // multipliers in a chain
    parameter int CASCADE_LENGTH = CHAIN_LENGTH,  // maximum DSPs in a cascade
    parameter int WEIGHT_BITS = 6,            // width of a weight
    parameter bit USE_LUTS = 0,               // multiply in LUTs instead of DSPs
    parameter bit USE_DSP48E2 = 0,            // the part is an UltraScale+
    parameter int PAIR_SHIFT = 19,            // bit offset of a DSP's second weight; 0 for none
    parameter int DOT_BITS = 18,              // width of one cycle's dot product
    parameter int SUM_BITS = 20,              // width of a fold's sum, before the bias
    parameter int BUFFER_ROWS = 3,            // rows in the line buffer
    parameter int MAX_COLUMNS = 8,            // input columns of the widest frame
    parameter int OUTPUT_DEPTH = 32,          // beats in the output buffer
    parameter BUFFER_STYLE = "distributed",   // RAM style of the line buffer
    parameter WEIGHTS_STYLE = "distributed",  // RAM style of the weight banks
    parameter OUTPUT_STYLE = "distributed",   // RAM style of the output buffer, if BATCH is above 1
    parameter int TABLE_ID = 1,               // number of the first table
    parameter int SHIFT = 0,                  // initial right shift
    parameter bit PRESET = 0,                 // initialise the tables from table*.mem
    parameter int ROW_BITS = 8,               // width of a row index
    parameter int COLUMN_BITS = 8,            // width of a column index
    parameter int LOAD_BITS = 64              // width of `load_bus`
) (
    input  wire                         clk,              // clock
    input  wire                         rst,              // synchronous reset, active high
    input  wire  [       LOAD_BITS-1:0] load_bus,         // table writes; see fewpix_load_port
    input  wire  [        ROW_BITS-1:0] last_row_in,      // index of the last input row
    input  wire  [     COLUMN_BITS-1:0] last_column_in,   // index of the last input column
    input  wire  [        ROW_BITS-1:0] last_row_out,     // index of the last output row
    input  wire  [     COLUMN_BITS-1:0] last_column_out,  // index of the last output column
    input  wire  [IN_LANES*IN_BITS-1:0] s_axis_tdata,     // input stream: data
    input  wire                         s_axis_tvalid,    // input stream: valid
    output logic                        s_axis_tready,    // input stream: ready
    output logic [      LANES*BITS-1:0] m_axis_tdata,     // output stream: data
    output logic                        m_axis_tvalid,    // output stream: valid
    input  wire                         m_axis_tready     // output stream: ready
);
  localparam int GROUPS = (IN_CHANNELS + SIMD - 1) / SIMD;
  localparam int FOLDS = (CHANNELS + PE - 1) / PE;
  localparam int ARRAY_ROWS = PARALLEL_ROWS ? ROW_TAPS : 1;  // kernel rows in each cycle
  localparam int ARRAY_COLUMNS = PARALLEL_COLUMNS ? COLUMN_TAPS : 1;  // and kernel columns
  localparam int ARRAY_TAPS = ARRAY_ROWS * SIMD;
  // A DSP that holds two weights needs an even number of outputs.
  localparam int ARRAY_OUTPUTS = ARRAY_COLUMNS * PE + (PAIR_SHIFT > 0 ? ARRAY_COLUMNS * PE % 2 : 0);
  localparam int FOLD_CYCLES = ROW_TAPS / ARRAY_ROWS * GROUPS * (COLUMN_TAPS / ARRAY_COLUMNS);
  localparam int WEIGHT_DEPTH = ROW_PHASES * COLUMN_PHASES * FOLDS * FOLD_CYCLES * BATCH;
  localparam int BANKS = PARALLEL_ROWS ? BUFFER_ROWS : 1;
  localparam int BUFFER_DEPTH = BUFFER_ROWS / BANKS * GROUPS * MAX_COLUMNS;
  localparam int WORD_BITS = SIMD * IN_BITS;
  localparam int ADDRESS_BITS = BUFFER_DEPTH > 1 ? $clog2(BUFFER_DEPTH) : 1;
  localparam int WEIGHT_ADDRESS_BITS = WEIGHT_DEPTH > 1 ? $clog2(WEIGHT_DEPTH) : 1;
  localparam int GROUP_BITS = GROUPS > 1 ? $clog2(GROUPS) : 1;
  localparam int ROW_COUNT_BITS = $clog2(BUFFER_ROWS + 1);
  localparam int Y_BITS = $clog2(MAX_OFFSET + 1) + 1;
  localparam int TERM_BITS = PARALLEL_COLUMNS ? SUM_BITS : DOT_BITS;
  localparam int FOLD_BEATS = PE / LANES;
  localparam int CHAIN_COUNT = (ARRAY_TAPS + CHAIN_LENGTH - 1) / CHAIN_LENGTH;
  localparam int TAP_LATENCY = 5;
  localparam int DOT_LATENCY =
      TAP_LATENCY + CHAIN_LENGTH + (CHAIN_LENGTH - 1) / CASCADE_LENGTH + CHAIN_COUNT + 2;

  if (CHANNELS % LANES != 0 || PE % LANES != 0 || FOLD_BEATS > FOLD_CYCLES) begin : g_check
    $error("LANES must divide CHANNELS and PE, and PE / LANES must not exceed FOLD_CYCLES");
  end
  if (BATCH > 1 && (PARALLEL_ROWS || PARALLEL_COLUMNS)) begin : g_batch_check
    $error("BATCH must be 1 if PARALLEL_ROWS or PARALLEL_COLUMNS is set");
  end
  if (PARALLEL_COLUMNS && COLUMN_STEP * COLUMN_PHASES != 1) begin : g_stride_check
    $error("COLUMN_STEP and COLUMN_PHASES must be 1 if PARALLEL_COLUMNS is set");
  end

  logic [COLUMN_BITS-1:0] column_count, free_columns;
  logic [ROW_COUNT_BITS-1:0] row_count;
  logic [ADDRESS_BITS-1:0] buffer_address;
  logic [WEIGHT_ADDRESS_BITS-1:0] weight_address, weight_address_q;
  logic [GROUP_BITS-1:0] group_index, group_index_q;
  logic [BANKS*WORD_BITS-1:0] bank_words, bank_words_q;
  logic [ARRAY_ROWS*WORD_BITS-1:0] row_words, taps;
  logic [ARRAY_ROWS-1:0] rows_outside;
  logic [PE*TERM_BITS-1:0] terms;
  logic [LANES*BITS-1:0] result;
  logic release_row, credit_available, reserve, issue, fold_end, batch_start, batch_start_q;
  logic column_outside, column_outside_q, dot_valid, dot_last, term_valid, term_last, result_valid;
  /* verilator lint_off UNUSEDSIGNAL */  // each is used only with some of the three options
  logic [ARRAY_OUTPUTS*DOT_BITS-1:0] dot_products;
  logic signed [Y_BITS-1:0] top;
  logic [ROW_COUNT_BITS-1:0] last_y;
  logic row_outside, primed, last_fold;
  /* verilator lint_on UNUSEDSIGNAL */

  fewpix_line_buffer #(
      .BITS(IN_BITS), .CHANNELS(IN_CHANNELS), .LANES(IN_LANES), .SIMD(SIMD),
      .BUFFER_ROWS(BUFFER_ROWS), .BANKS(BANKS), .MAX_COLUMNS(MAX_COLUMNS),
      .COLUMN_BITS(COLUMN_BITS), .STYLE(BUFFER_STYLE)
  ) line_buffer (
      .last_column(last_column_in), .read_address(buffer_address), .read_data(bank_words), .*
  );

  fewpix_window_sequencer #(
      .ROW_START(ROW_START), .ROW_PHASE(ROW_PHASE), .ROW_PHASES(ROW_PHASES), .ROW_STEP(ROW_STEP),
      .ROW_TAPS(ROW_TAPS), .COLUMN_START(COLUMN_START), .COLUMN_PHASE(COLUMN_PHASE),
      .COLUMN_PHASES(COLUMN_PHASES), .COLUMN_STEP(COLUMN_STEP),
      .COLUMN_TAPS(COLUMN_TAPS / ARRAY_COLUMNS), .BATCH(BATCH), .PARALLEL_ROWS(PARALLEL_ROWS),
      .PRIMING(ARRAY_COLUMNS - 1), .GROUPS(GROUPS), .FOLDS(FOLDS), .BUFFER_ROWS(BUFFER_ROWS),
      .MAX_COLUMNS(MAX_COLUMNS), .Y_BITS(Y_BITS), .ROW_BITS(ROW_BITS), .COLUMN_BITS(COLUMN_BITS),
      .ADDRESS_BITS(ADDRESS_BITS), .WEIGHT_ADDRESS_BITS(WEIGHT_ADDRESS_BITS),
      .GROUP_BITS(GROUP_BITS), .ROW_COUNT_BITS(ROW_COUNT_BITS)
  ) sequencer (.*);

  // A block RAM's clock-to-output delay leaves no time for logic before the next register.
  always_ff @(posedge clk) {bank_words_q, column_outside_q} <= {bank_words, column_outside};

  if (PARALLEL_ROWS) begin : g_parallel_rows
    fewpix_row_selector #(
        .WIDTH(WORD_BITS), .ROW_TAPS(ROW_TAPS), .BUFFER_ROWS(BUFFER_ROWS), .Y_BITS(Y_BITS),
        .ROW_COUNT_BITS(ROW_COUNT_BITS)
    ) row_selector (.bank_words(bank_words_q), .row_outside(rows_outside), .*);
  end else begin : g_serial_rows
    always_ff @(posedge clk) rows_outside <= row_outside;
    assign row_words = bank_words_q;
  end

  fewpix_delay #(.WIDTH(GROUP_BITS), .CYCLES(2)) group_delay (
      .clk, .in(group_index), .out(group_index_q)
  );
  for (genvar i = 0; i < ARRAY_ROWS; i++) begin : g_row
    fewpix_padding #(
        .BITS(IN_BITS), .SIMD(SIMD), .MIRROR(MIRROR), .GROUPS(GROUPS), .TABLE_ID(TABLE_ID + 2),
        .PRESET(PRESET), .GROUP_BITS(GROUP_BITS), .LOAD_BITS(LOAD_BITS)
    ) padding (
        .clk, .load_bus, .group_index(group_index_q), .row_outside(rows_outside[i]),
        .column_outside(column_outside_q), .buffer_word(row_words[i*WORD_BITS+:WORD_BITS]),
        .taps(taps[i*WORD_BITS+:WORD_BITS])
    );
  end

  fewpix_delay #(.WIDTH(WEIGHT_ADDRESS_BITS), .CYCLES(TAP_LATENCY - 2)) weight_delay (
      .clk, .in(weight_address), .out(weight_address_q)
  );
  fewpix_delay #(.CYCLES(TAP_LATENCY)) batch_delay (.clk, .in(batch_start), .out(batch_start_q));
  fewpix_dot_product #(
      .SIMD(ARRAY_TAPS), .PE(ARRAY_OUTPUTS), .BATCH(BATCH), .CHAIN_LENGTH(CHAIN_LENGTH),
      .CASCADE_LENGTH(CASCADE_LENGTH), .BITS(IN_BITS), .SIGNED(IN_SIGNED),
      .WEIGHT_BITS(WEIGHT_BITS), .USE_LUTS(USE_LUTS), .USE_DSP48E2(USE_DSP48E2),
      .PAIR_SHIFT(PAIR_SHIFT), .SUM_BITS(DOT_BITS), .DEPTH(WEIGHT_DEPTH), .TABLE_ID(TABLE_ID + 3),
      .STYLE(WEIGHTS_STYLE), .PRESET(PRESET), .LOAD_BITS(LOAD_BITS)
  ) dot_product (
      .clk, .load_bus, .address(weight_address_q), .batch_start(batch_start_q), .taps,
      .sums(dot_products)
  );

  fewpix_valid_delay #(.CYCLES(DOT_LATENCY)) valid_delay (.clk, .rst, .in(issue), .out(dot_valid));
  fewpix_delay #(.CYCLES(DOT_LATENCY)) last_delay (.clk, .in(fold_end), .out(dot_last));

  if (PARALLEL_COLUMNS) begin : g_parallel_columns
    logic dot_primed;

    fewpix_delay #(.CYCLES(DOT_LATENCY)) primed_delay (.clk, .in(primed), .out(dot_primed));
    fewpix_column_adder #(
        .TAPS(COLUMN_TAPS), .PE(PE), .POSITION_CYCLES(FOLDS * FOLD_CYCLES), .IN_BITS(DOT_BITS),
        .SUM_BITS(TERM_BITS)
    ) column_adder (
        .clk, .in_valid(dot_valid), .dot_products(dot_products[COLUMN_TAPS*PE*DOT_BITS-1:0]),
        .sums(terms)
    );
    always_ff @(posedge clk) {term_valid, term_last} <= {!rst && dot_valid && dot_primed, dot_last};
  end else begin : g_serial_columns
    assign {term_valid, term_last, terms} = {dot_valid, dot_last, dot_products};
  end

  fewpix_accumulator #(
      .PE(PE), .BATCH(BATCH), .LANES(LANES), .CHANNELS(CHANNELS), .DOT_BITS(TERM_BITS),
      .SUM_BITS(SUM_BITS), .BITS(BITS), .SIGNED(SIGNED), .RELU(RELU), .TABLE_ID(TABLE_ID),
      .SHIFT(SHIFT), .PRESET(PRESET), .LOAD_BITS(LOAD_BITS)
  ) accumulator (
      .clk, .rst, .load_bus, .in_valid(term_valid), .in_last(term_last), .dot_products(terms),
      .out_valid(result_valid), .out_data(result)
  );

  if (BATCH > 1) begin : g_batch
    fewpix_reorder_buffer #(
        .WIDTH(LANES * BITS), .BATCH(BATCH), .PHASES(COLUMN_PHASES), .SKIP(COLUMN_PHASE),
        .BEATS(CHANNELS / LANES), .FOLD_BEATS(FOLD_BEATS), .DEPTH(OUTPUT_DEPTH),
        .COLUMN_BITS(COLUMN_BITS), .STYLE(OUTPUT_STYLE)
    ) output_buffer (.last_column(last_column_out), .push(result_valid), .push_data(result), .*);
  end else begin : g_single
    localparam int LAST_BEATS = CHANNELS / LANES - (FOLDS - 1) * FOLD_BEATS;
    localparam int RESERVE_BITS = $clog2(FOLD_BEATS + 1);

    fewpix_credit_fifo #(
        .WIDTH(LANES * BITS), .DEPTH(OUTPUT_DEPTH), .MAX_RESERVE(FOLD_BEATS)
    ) output_fifo (
        .reserve_count(last_fold ? RESERVE_BITS'(LAST_BEATS) : RESERVE_BITS'(FOLD_BEATS)),
        .push(result_valid), .push_data(result), .*
    );
  end
endmodule

`default_nettype wire
