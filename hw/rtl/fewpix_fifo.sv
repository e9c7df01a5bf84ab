`default_nettype none

// An AXI4-Stream FIFO that holds DEPTH beats, and one more in its output register. Throughput: 1
// beat a cycle. Latency: 2 cycles.
module fewpix_fifo #(
    parameter int WIDTH = 8,         // data width in bits
    parameter int DEPTH = 16,        // beats in the RAM; at least 2
    parameter STYLE = "distributed"  // RAM style: distributed, block or ultra
) (
    input  wire              clk,            // clock
    input  wire              rst,            // synchronous reset, active high
    input  wire  [WIDTH-1:0] s_axis_tdata,   // input stream: data
    input  wire              s_axis_tvalid,  // input stream: valid
    output logic             s_axis_tready,  // input stream: ready
    output logic [WIDTH-1:0] m_axis_tdata,   // output stream: data
    output logic             m_axis_tvalid,  // output stream: valid
    input  wire              m_axis_tready   // output stream: ready
);
  if (DEPTH < 2) begin : g_check
    $error("DEPTH must be at least 2");
  end

  localparam int ADDRESS_BITS = $clog2(DEPTH);
  localparam logic [ADDRESS_BITS-1:0] LAST_ADDRESS = ADDRESS_BITS'(DEPTH - 1);

  logic [ADDRESS_BITS-1:0] read_pointer, write_pointer;
  logic [ADDRESS_BITS:0] occupancy;
  logic empty;

  wire write = s_axis_tvalid && s_axis_tready;
  wire read = !empty && (!m_axis_tvalid || m_axis_tready);

  always_ff @(posedge clk) begin
    if (write) write_pointer <= write_pointer == LAST_ADDRESS ? '0 : write_pointer + 1'b1;
    if (read) read_pointer <= read_pointer == LAST_ADDRESS ? '0 : read_pointer + 1'b1;
    if (write != read) begin
      occupancy <= occupancy + {{ADDRESS_BITS{read}}, 1'b1};
      empty <= read && occupancy == 1;
      s_axis_tready <= read || occupancy != {1'b0, LAST_ADDRESS};
    end
    m_axis_tvalid <= read || (m_axis_tvalid && !m_axis_tready);
    if (rst) begin
      {read_pointer, write_pointer, occupancy, m_axis_tvalid} <= '0;
      {empty, s_axis_tready} <= '1;
    end
  end

  fewpix_ram #(.WIDTH(WIDTH), .DEPTH(DEPTH), .STYLE(STYLE)) ram (
      .clk, .write, .write_address(write_pointer), .write_data(s_axis_tdata), .read,
      .read_address(read_pointer), .read_data(m_axis_tdata)
  );
endmodule

`default_nettype wire
