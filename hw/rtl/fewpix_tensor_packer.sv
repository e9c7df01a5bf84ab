`default_nettype none

// Outputs a tensor as one packet, with one value in each beat, extended to 16 bits. Throughput: 1
// value a cycle. Latency: 2 cycles.
module fewpix_tensor_packer #(
    parameter int LANES = 2,    // values in one input beat
    parameter int BITS = 8,     // width of a value; at most 16
    parameter bit SIGNED = 1,   // whether values are signed
    parameter int COUNT = 16    // values in a tensor; a multiple of LANES
) (
    input  wire                   clk,            // clock
    input  wire                   rst,            // synchronous reset, active high
    input  wire  [LANES*BITS-1:0] s_axis_tdata,   // input stream: data
    input  wire                   s_axis_tvalid,  // input stream: valid
    output logic                  s_axis_tready,  // input stream: ready
    output logic [          15:0] m_axis_tdata,   // output stream: data
    output logic [           1:0] m_axis_tkeep,   // output stream: valid bytes, always both
    output logic                  m_axis_tlast,   // output stream: last value of a tensor
    output logic                  m_axis_tvalid,  // output stream: valid
    input  wire                   m_axis_tready,  // output stream: ready
    output logic                  frame_done      // pulse: a tensor's last value is sent
);
  localparam int LANE_BITS = LANES > 1 ? $clog2(LANES) : 1;

  logic [LANE_BITS-1:0] lane;
  logic [BITS-1:0] value;
  logic fifo_ready, last_value;

  wire write = s_axis_tvalid && fifo_ready;
  wire last_lane = lane == LANE_BITS'(LANES - 1);
  assign s_axis_tready = fifo_ready && last_lane;

  always_ff @(posedge clk) if (rst || write) lane <= rst || last_lane ? '0 : lane + 1'b1;

  fewpix_counter #(.COUNT(COUNT)) value_counter (.clk, .rst, .step(write), .last(last_value));
  fewpix_fifo #(.WIDTH(BITS + 1), .DEPTH(16)) fifo (
      .s_axis_tdata({last_value, s_axis_tdata[lane*BITS+:BITS]}), .s_axis_tready(fifo_ready),
      .m_axis_tdata({m_axis_tlast, value}), .*
  );

  assign m_axis_tdata = SIGNED ? 16'($signed(value)) : 16'(value);
  assign m_axis_tkeep = '1;
  assign frame_done = m_axis_tvalid && m_axis_tready && m_axis_tlast;
endmodule

`default_nettype wire
