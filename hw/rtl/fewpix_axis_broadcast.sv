`default_nettype none

// The handshake logic that broadcasts each beat of a stream to OUTPUTS consumers. The consumers
// connect directly to the producer's TDATA. Latency: 0 cycles.
module fewpix_axis_broadcast #(
    parameter int OUTPUTS = 2  // number of consumers
) (
    input  wire                clk,            // clock
    input  wire                rst,            // synchronous reset, active high
    input  wire                s_axis_tvalid,  // input stream: valid
    output logic               s_axis_tready,  // input stream: ready
    output logic [OUTPUTS-1:0] m_axis_tvalid,  // output streams: valid, one bit per consumer
    input  wire  [OUTPUTS-1:0] m_axis_tready   // output streams: ready, one bit per consumer
);
  logic [OUTPUTS-1:0] accepted;

  assign m_axis_tvalid = s_axis_tvalid ? ~accepted : '0;
  assign s_axis_tready = &(accepted | m_axis_tready);

  always_ff @(posedge clk)
    if (rst || (s_axis_tvalid && s_axis_tready)) accepted <= '0;
    else accepted <= accepted | (m_axis_tvalid & m_axis_tready);
endmodule

`default_nettype wire
