`default_nettype none

// Concatenates two streams along the channel axis: for each position, A_BEATS beats of `s_axis` and
// then B_BEATS beats of `b_axis`. Throughput: 1 beat a cycle. Latency: 2 cycles.
module fewpix_concat #(
    parameter int WIDTH = 8,    // data width in bits
    parameter int A_BEATS = 1,  // beats per position of `s_axis`
    parameter int B_BEATS = 1   // beats per position of `b_axis`
) (
    input  wire              clk,            // clock
    input  wire              rst,            // synchronous reset, active high
    input  wire  [WIDTH-1:0] s_axis_tdata,   // input stream: data
    input  wire              s_axis_tvalid,  // input stream: valid
    output logic             s_axis_tready,  // input stream: ready
    input  wire  [WIDTH-1:0] b_axis_tdata,   // second input stream: data
    input  wire              b_axis_tvalid,  // second input stream: valid
    output logic             b_axis_tready,  // second input stream: ready
    output logic [WIDTH-1:0] m_axis_tdata,   // output stream: data
    output logic             m_axis_tvalid,  // output stream: valid
    input  wire              m_axis_tready   // output stream: ready
);
  logic select_b, fifo_ready, last_a, last_b;

  assign s_axis_tready = fifo_ready && !select_b;
  assign b_axis_tready = fifo_ready && select_b;
  wire accept_a = s_axis_tvalid && s_axis_tready;
  wire accept_b = b_axis_tvalid && b_axis_tready;

  fewpix_counter #(.COUNT(A_BEATS)) counter_a (.clk, .rst, .step(accept_a), .last(last_a));
  fewpix_counter #(.COUNT(B_BEATS)) counter_b (.clk, .rst, .step(accept_b), .last(last_b));

  always_ff @(posedge clk)
    if (rst || (accept_b && last_b)) select_b <= 1'b0;
    else if (accept_a && last_a) select_b <= 1'b1;

  fewpix_fifo #(.WIDTH(WIDTH), .DEPTH(16)) fifo (
      .clk, .rst, .s_axis_tdata(select_b ? b_axis_tdata : s_axis_tdata),
      .s_axis_tvalid(select_b ? b_axis_tvalid : s_axis_tvalid), .s_axis_tready(fifo_ready),
      .m_axis_tdata, .m_axis_tvalid, .m_axis_tready
  );
endmodule

`default_nettype wire
