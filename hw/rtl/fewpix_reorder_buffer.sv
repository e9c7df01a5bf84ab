`default_nettype none

// Converts batches from the order of fewpix_batch_index to raster order. The batches of a row cover
// whole window positions, so the first SKIP output positions and those after the row's last are
// discarded. The producer reserves a batch before it issues it, so every `push` finds a free word.
// Throughput: 1 beat a cycle. Latency from the last beat of a batch to its first: 2 cycles.
module fewpix_reorder_buffer #(
    parameter int WIDTH = 8,         // data width in bits
    parameter int BATCH = 2,         // window positions in a batch
    parameter int PHASES = 1,        // output positions for each window position
    parameter int SKIP = 0,          // positions to discard at the start of a row; below PHASES
    parameter int BEATS = 3,         // beats in an output position
    parameter int FOLD_BEATS = 2,    // beats in each fold but the last
    parameter int DEPTH = 12,        // beats in the RAM; at least 2 whole batches
    parameter int COLUMN_BITS = 8,   // width of a column index
    parameter STYLE = "distributed"  // RAM style: distributed, block or ultra
) (
    input  wire                    clk,               // clock
    input  wire                    rst,               // synchronous reset, active high
    input  wire  [COLUMN_BITS-1:0] last_column,       // index of the last output column
    output logic                   credit_available,  // at least one batch is unreserved
    input  wire                    reserve,           // reserve a batch
    input  wire                    push,              // write `push_data` to a reserved batch
    input  wire  [      WIDTH-1:0] push_data,         // write data
    output logic [      WIDTH-1:0] m_axis_tdata,      // output stream: data
    output logic                   m_axis_tvalid,     // output stream: valid
    input  wire                    m_axis_tready      // output stream: ready
);
  localparam int BATCH_BEATS = BATCH * PHASES * BEATS;
  localparam int COUNT_BITS = $clog2(DEPTH / BATCH_BEATS) + 1;
  localparam int ADDRESS_BITS = $clog2(DEPTH);

  // The unreserved and the complete batches, each minus 1, so that the sign bit tests for zero.
  logic [COUNT_BITS-1:0] credits, complete_count;
  logic [ADDRESS_BITS-1:0] write_address, read_address;
  logic last_write, last_beat, last_position, at_last_column, row_started, row_ended;

  assign credit_available = !credits[COUNT_BITS-1];
  wire read = !complete_count[COUNT_BITS-1] && (!m_axis_tvalid || m_axis_tready);
  wire in_row = row_started && !row_ended;
  wire position_done = read && last_beat;
  wire batch_done = position_done && last_position;
  wire row_done = batch_done && (row_ended || (in_row && at_last_column));

  /* verilator lint_off PINCONNECTEMPTY */
  fewpix_batch_index #(
      .BATCH(BATCH), .BEATS(BEATS), .FOLD_BEATS(FOLD_BEATS), .STRIDE(PHASES * BEATS), .DEPTH(DEPTH)
  ) write_index (.clk, .rst, .step(push), .index(write_address), .last_beat());
  /* verilator lint_on PINCONNECTEMPTY */
  fewpix_counter #(.COUNT(BATCH_BEATS)) write_counter (.clk, .rst, .step(push), .last(last_write));

  fewpix_counter #(.COUNT(BEATS)) beat_counter (.clk, .rst, .step(read), .last(last_beat));
  fewpix_counter #(.COUNT(BATCH * PHASES)) position_counter (
      .clk, .rst, .step(position_done), .last(last_position)
  );
  fewpix_counter #(.COUNT(SKIP + 1)) skip_counter (
      .clk, .rst(rst || row_done), .step(position_done && !row_started), .last(row_started)
  );
  fewpix_index_counter #(.BITS(COLUMN_BITS)) column_counter (
      .clk, .rst, .last_index(last_column), .step(position_done && in_row), .last(at_last_column)
  );

  always_ff @(posedge clk) begin
    if (read) read_address <= read_address == ADDRESS_BITS'(DEPTH - 1) ? '0 : read_address + 1'b1;
    if (position_done) row_ended <= !last_position && (row_ended || (in_row && at_last_column));
    if (reserve != batch_done) credits <= reserve ? credits - 1'b1 : credits + 1'b1;
    if ((push && last_write) != batch_done)
      complete_count <= batch_done ? complete_count - 1'b1 : complete_count + 1'b1;
    m_axis_tvalid <= (read && in_row) || (m_axis_tvalid && !m_axis_tready);
    if (rst) begin
      {read_address, row_ended, m_axis_tvalid} <= '0;
      credits <= COUNT_BITS'(DEPTH / BATCH_BEATS - 1);
      complete_count <= '1;
    end
  end

  fewpix_ram #(.WIDTH(WIDTH), .DEPTH(DEPTH), .STYLE(STYLE)) ram (
      .clk, .write(push), .write_address, .write_data(push_data), .read, .read_address,
      .read_data(m_axis_tdata)
  );
endmodule

`default_nettype wire
