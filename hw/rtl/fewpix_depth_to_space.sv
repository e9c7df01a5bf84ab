`default_nettype none

// Depth to space or, if INVERSE is set, space to depth. Each position of the deep tensor consists
// of BLOCK segments, one for each of the BLOCK rows of the other tensor that it maps to. Rows of
// the deep tensor are double-buffered: one is written while the previous one is read. The deep
// stream has linear addresses, and the other has strided ones. Throughput: 1 beat a cycle. Latency:
// 1 row of the deep tensor.
module fewpix_depth_to_space #(
    parameter int WIDTH = 8,          // data width in bits
    parameter int BLOCK = 2,          // scaling factor on each axis
    parameter bit INVERSE = 0,        // the output is the deep tensor
    parameter int SEGMENT_BEATS = 2,  // beats in a segment
    parameter int MAX_COLUMNS = 4,    // columns of the deep tensor of the widest frame
    parameter int COLUMN_BITS = 8,    // width of a column index
    parameter STYLE = "distributed"   // RAM style: distributed, block or ultra
) (
    input  wire                    clk,            // clock
    input  wire                    rst,            // synchronous reset, active high
    input  wire  [COLUMN_BITS-1:0] last_column,    // index of the deep tensor's last column
    input  wire  [      WIDTH-1:0] s_axis_tdata,   // input stream: data
    input  wire                    s_axis_tvalid,  // input stream: valid
    output logic                   s_axis_tready,  // input stream: ready
    output logic [      WIDTH-1:0] m_axis_tdata,   // output stream: data
    output logic                   m_axis_tvalid,  // output stream: valid
    input  wire                    m_axis_tready   // output stream: ready
);
  localparam int ROW_WORDS = MAX_COLUMNS * BLOCK * SEGMENT_BEATS;
  localparam int BITS = $clog2(2 * ROW_WORDS);
  localparam logic [BITS-1:0] SEGMENT_STEP = BITS'((BLOCK - 1) * SEGMENT_BEATS + 1);

  logic [1:0] row_count;
  logic linear_bank, strided_bank;
  logic [BITS-1:0] linear_address, strided_address, row_address;
  logic last_position_beat, last_position, last_segment_beat, last_segment, last_row;

  assign s_axis_tready = !row_count[1];
  wire write = s_axis_tvalid && s_axis_tready;
  wire read = row_count != 0 && (!m_axis_tvalid || m_axis_tready);
  wire linear_step = INVERSE ? read : write;
  wire strided_step = INVERSE ? write : read;
  wire linear_done = linear_step && last_position_beat && last_position;
  wire row_done = strided_step && last_segment_beat && last_segment;
  wire strided_done = row_done && last_row;
  wire bank_full = INVERSE ? strided_done : linear_done;
  wire bank_empty = INVERSE ? linear_done : strided_done;
  wire [BITS-1:0] next_row =
      !last_row ? row_address + BITS'(SEGMENT_BEATS) : strided_bank ? '0 : BITS'(ROW_WORDS);

  fewpix_counter #(.COUNT(BLOCK * SEGMENT_BEATS)) position_beat_counter (
      .clk, .rst, .step(linear_step), .last(last_position_beat)
  );
  fewpix_index_counter #(.BITS(COLUMN_BITS)) position_counter (
      .clk, .rst, .last_index(last_column), .step(linear_step && last_position_beat),
      .last(last_position)
  );
  fewpix_counter #(.COUNT(SEGMENT_BEATS)) segment_beat_counter (
      .clk, .rst, .step(strided_step), .last(last_segment_beat)
  );
  fewpix_index_counter #(.BITS(COLUMN_BITS)) segment_counter (
      .clk, .rst, .last_index(last_column), .step(strided_step && last_segment_beat),
      .last(last_segment)
  );
  fewpix_counter #(.COUNT(BLOCK)) row_counter (.clk, .rst, .step(row_done), .last(last_row));

  always_ff @(posedge clk) begin
    if (linear_step)
      linear_address <= !linear_done ? linear_address + 1'b1 : linear_bank ? '0 : BITS'(ROW_WORDS);
    if (strided_step)
      strided_address <= strided_address + (last_segment_beat ? SEGMENT_STEP : BITS'(1));
    if (row_done) {strided_address, row_address} <= {2{next_row}};
    linear_bank <= linear_bank ^ linear_done;
    strided_bank <= strided_bank ^ strided_done;
    row_count <= row_count + 2'(bank_full) - 2'(bank_empty);
    m_axis_tvalid <= read || (m_axis_tvalid && !m_axis_tready);
    if (rst) begin
      {linear_address, strided_address, row_address} <= '0;
      {linear_bank, strided_bank, row_count, m_axis_tvalid} <= '0;
    end
  end

  fewpix_ram #(.WIDTH(WIDTH), .DEPTH(2 * ROW_WORDS), .STYLE(STYLE)) ram (
      .clk, .write, .write_address(INVERSE ? strided_address : linear_address),
      .write_data(s_axis_tdata), .read, .read_address(INVERSE ? linear_address : strided_address),
      .read_data(m_axis_tdata)
  );
endmodule

`default_nettype wire
