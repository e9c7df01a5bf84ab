`default_nettype none

// Adds two streams element by element or, with one input, requantises a stream. Each operand is
// shifted left to a common scale, and the sum is shifted right, rounded and saturated. Throughput:
// 1 beat a cycle. Latency: 8 cycles.
module fewpix_add #(
    parameter int LANES = 1,      // channels in one beat
    parameter int INPUTS = 2,     // 1 or 2; with 1, `b_axis` is ignored
    parameter int A_BITS = 8,     // width of a value of `s_axis`
    parameter bit A_SIGNED = 1,   // whether the values of `s_axis` are signed
    parameter int B_BITS = 8,     // width of a value of `b_axis`
    parameter bit B_SIGNED = 1,   // whether the values of `b_axis` are signed
    parameter int BITS = 8,       // width of an output value
    parameter bit SIGNED = 1,     // whether output values are signed
    parameter bit RELU = 0,       // clamp negative results to zero
    parameter int TABLE_ID = 1,   // table number of the shifts
    parameter int SHIFTS = 0,     // initial {right_shift, left_shift_b, left_shift_a}
    parameter int LOAD_BITS = 64  // width of `load_bus`
) (
    input  wire                     clk,            // clock
    input  wire                     rst,            // synchronous reset, active high
    input  wire  [   LOAD_BITS-1:0] load_bus,       // table writes; see fewpix_load_port
    input  wire  [LANES*A_BITS-1:0] s_axis_tdata,   // input stream: data
    input  wire                     s_axis_tvalid,  // input stream: valid
    output logic                    s_axis_tready,  // input stream: ready
    input  wire  [LANES*B_BITS-1:0] b_axis_tdata,   // second input stream: data
    input  wire                     b_axis_tvalid,  // second input stream: valid
    output logic                    b_axis_tready,  // second input stream: ready
    output logic [  LANES*BITS-1:0] m_axis_tdata,   // output stream: data
    output logic                    m_axis_tvalid,  // output stream: valid
    input  wire                     m_axis_tready   // output stream: ready
);
  localparam int SUM_BITS = fewpix_registers_pkg::ACCUMULATOR_BITS;

  logic [3:0] left_shift_a, left_shift_b;
  logic [4:0] right_shift;
  logic credit_available, result_valid;
  logic [LANES*BITS-1:0] result;

  assign s_axis_tready = credit_available && (INPUTS == 1 || b_axis_tvalid);
  assign b_axis_tready = credit_available && s_axis_tvalid;
  wire accept = s_axis_tvalid && s_axis_tready;

  fewpix_config_register #(
      .TABLE_ID(TABLE_ID), .WIDTH(13), .VALUE(SHIFTS), .LOAD_BITS(LOAD_BITS)
  ) shift_config (.clk, .load_bus, .value({right_shift, left_shift_b, left_shift_a}));

  for (genvar lane = 0; lane < LANES; lane++) begin : g_lane
    logic [A_BITS-1:0] a;
    logic [B_BITS-1:0] b;
    logic [SUM_BITS-1:0] aligned_a, aligned_b, sum;

    always_ff @(posedge clk) begin
      a <= s_axis_tdata[lane*A_BITS+:A_BITS];
      b <= b_axis_tdata[lane*B_BITS+:B_BITS];
      aligned_a <= {{(SUM_BITS - A_BITS) {A_SIGNED && a[A_BITS-1]}}, a} << left_shift_a;
      aligned_b <= {{(SUM_BITS - B_BITS) {B_SIGNED && b[B_BITS-1]}}, b} << left_shift_b;
      sum <= INPUTS == 1 ? aligned_a : aligned_a + aligned_b;
    end

    fewpix_requantiser #(
        .IN_BITS(SUM_BITS), .BITS(BITS), .SIGNED(SIGNED), .RELU(RELU)
    ) requantiser (.clk, .shift(right_shift), .sum, .result(result[lane*BITS+:BITS]));
  end

  fewpix_valid_delay #(.CYCLES(6)) valid_delay (.clk, .rst, .in(accept), .out(result_valid));

  fewpix_credit_fifo #(.WIDTH(LANES * BITS), .DEPTH(16)) output_fifo (
      .clk, .rst, .credit_available, .reserve(accept), .reserve_count(1'b1), .push(result_valid),
      .push_data(result), .m_axis_tdata, .m_axis_tvalid, .m_axis_tready
  );
endmodule

`default_nettype wire
