`default_nettype none

// Connects two streams. It implements depth to space, or its inverse, when the plane is streamed in
// block order, so that the order of the values does not change. Latency: 0 cycles.
module fewpix_axis_passthrough #(
    parameter int WIDTH = 8  // data width in bits
) (
    /* verilator lint_off UNUSEDSIGNAL */  // every stage has these two ports
    input  wire              clk,            // clock
    input  wire              rst,            // synchronous reset, active high
    /* verilator lint_on UNUSEDSIGNAL */
    input  wire  [WIDTH-1:0] s_axis_tdata,   // input stream: data
    input  wire              s_axis_tvalid,  // input stream: valid
    output logic             s_axis_tready,  // input stream: ready
    output logic [WIDTH-1:0] m_axis_tdata,   // output stream: data
    output logic             m_axis_tvalid,  // output stream: valid
    input  wire              m_axis_tready   // output stream: ready
);
  assign m_axis_tdata = s_axis_tdata;
  assign m_axis_tvalid = s_axis_tvalid;
  assign s_axis_tready = m_axis_tready;
endmodule

`default_nettype wire
