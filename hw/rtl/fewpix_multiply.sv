`default_nettype none

// Multiplies two streams element by element, in one DSP for each lane. The product is shifted
// right, rounded and saturated. Throughput: 1 beat a cycle. Latency: 8 cycles.
module fewpix_multiply #(
    parameter int LANES = 1,      // channels in one beat
    parameter int A_BITS = 12,    // width of a value of `s_axis`
    parameter bit A_SIGNED = 1,   // whether the values of `s_axis` are signed
    parameter int B_BITS = 5,     // width of a value of `b_axis`
    parameter bit B_SIGNED = 0,   // whether the values of `b_axis` are signed
    parameter int BITS = 12,      // width of an output value
    parameter bit SIGNED = 1,     // whether output values are signed
    parameter bit RELU = 0,       // clamp negative results to zero
    parameter int TABLE_ID = 1,   // table number of the right shift
    parameter int SHIFT = 0,      // initial right shift
    parameter int LOAD_BITS = 64  // width of `load_bus`
) (
    input  wire                     clk,            // clock
    input  wire                     rst,            // synchronous reset, active high
    input  wire  [   LOAD_BITS-1:0] load_bus,       // table writes; see fewpix_load_port
    input  wire  [LANES*A_BITS-1:0] s_axis_tdata,   // first factor: data
    input  wire                     s_axis_tvalid,  // first factor: valid
    output logic                    s_axis_tready,  // first factor: ready
    input  wire  [LANES*B_BITS-1:0] b_axis_tdata,   // second factor: data
    input  wire                     b_axis_tvalid,  // second factor: valid
    output logic                    b_axis_tready,  // second factor: ready
    output logic [  LANES*BITS-1:0] m_axis_tdata,   // product: data
    output logic                    m_axis_tvalid,  // product: valid
    input  wire                     m_axis_tready   // product: ready
);
  localparam int PRODUCT_BITS = fewpix_registers_pkg::ACCUMULATOR_BITS;

  logic [4:0] shift;
  logic credit_available, push;
  logic [LANES*BITS-1:0] push_data;

  assign s_axis_tready = credit_available && b_axis_tvalid;
  assign b_axis_tready = credit_available && s_axis_tvalid;
  wire accept = s_axis_tvalid && s_axis_tready;

  fewpix_config_register #(
      .TABLE_ID(TABLE_ID), .WIDTH(5), .VALUE(SHIFT), .LOAD_BITS(LOAD_BITS)
  ) shift_config (.clk, .load_bus, .value(shift));

  for (genvar lane = 0; lane < LANES; lane++) begin : g_lane
    wire [B_BITS-1:0] b = b_axis_tdata[lane*B_BITS+:B_BITS];
    logic signed [A_BITS+B_BITS:0] product;

    fewpix_dsp_chain #(
        .LENGTH(1), .BITS(A_BITS), .SIGNED(A_SIGNED), .WEIGHT_BITS(B_BITS + 1), .PAIR_SHIFT(0)
    ) multiplier (
        .clk, .taps(s_axis_tdata[lane*A_BITS+:A_BITS]), .weights({B_SIGNED && b[B_BITS-1], b}),
        .load(1'b1), .sum(product)
    );
    fewpix_requantiser #(.BITS(BITS), .SIGNED(SIGNED), .RELU(RELU)) requantiser (
        .clk, .shift, .sum(PRODUCT_BITS'(product)), .result(push_data[lane*BITS+:BITS])
    );
  end

  fewpix_valid_delay #(.CYCLES(6)) valid_delay (.clk, .rst, .in(accept), .out(push));
  fewpix_credit_fifo #(.WIDTH(LANES * BITS), .DEPTH(16)) output_fifo (
      .reserve(accept), .reserve_count(1'b1), .*
  );
endmodule

`default_nettype wire
