`default_nettype none

// Checks the AXI4-Stream rule that TVALID and TDATA stay stable until TREADY is high. Latency: a
// violation is reported in the cycle in which it occurs.
module axis_checker #(
    parameter int WIDTH = 1  // data width in bits
) (
    input wire             clk,     // clock
    input wire             rst,     // synchronous reset; checking starts after the first one
    input wire [WIDTH-1:0] tdata,   // monitored stream: data
    input wire             tvalid,  // monitored stream: valid
    input wire             tready   // monitored stream: ready
);
  logic was_reset = 1'b0, stalled = 1'b0;
  logic [WIDTH-1:0] tdata_q;

  always @(posedge clk) begin
    if (stalled && (!tvalid || tdata != tdata_q)) $fatal(1, "%m: a stalled beat changed");
    was_reset <= was_reset || rst;
    stalled <= was_reset && !rst && tvalid && !tready;
    tdata_q <= tdata;
  end
endmodule

// One of these three modules drives every stream in a design.
bind fewpix_fifo axis_checker #(WIDTH) out_checker (
    clk, rst, m_axis_tdata, m_axis_tvalid, m_axis_tready
);
bind fewpix_depth_to_space axis_checker #(WIDTH) out_checker (
    clk, rst, m_axis_tdata, m_axis_tvalid, m_axis_tready
);
bind fewpix_axis_broadcast axis_checker #(1) out_checker[OUTPUTS-1:0] (
    clk, rst, 1'b0, m_axis_tvalid, m_axis_tready
);
// The producer cannot stall, so a push must never find the credit FIFO full.
bind fewpix_credit_fifo axis_checker #(1) push_checker (
    clk, rst, 1'b0, push && !fifo.s_axis_tready, 1'b0
);

`default_nettype wire
