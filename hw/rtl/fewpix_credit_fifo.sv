`default_nettype none

// A credit-based FIFO at the end of a pipeline that cannot stall. The producer reserves
// `reserve_count` entries before it issues an operation, so every `push` finds a free entry.
// Latency: 2 cycles.
module fewpix_credit_fifo #(
    parameter int WIDTH = 8,        // data width in bits
    parameter int DEPTH = 16,       // entries in the FIFO
    parameter int MAX_RESERVE = 1,  // maximum `reserve_count`
    parameter int RESERVE_BITS = $clog2(MAX_RESERVE + 1)  // width of `reserve_count` (derived)
) (
    input  wire                     clk,            // clock
    input  wire                     rst,            // synchronous reset, active high
    // at least MAX_RESERVE entries are unreserved
    output logic                    credit_available,
    input  wire                     reserve,        // reserve `reserve_count` entries
    input  wire  [RESERVE_BITS-1:0] reserve_count,  // entries to reserve
    input  wire                     push,           // write `push_data` to a reserved entry
    input  wire  [       WIDTH-1:0] push_data,      // write data
    output logic [       WIDTH-1:0] m_axis_tdata,   // output stream: data
    output logic                    m_axis_tvalid,  // output stream: valid
    input  wire                     m_axis_tready   // output stream: ready
);
  localparam int CREDIT_BITS = $clog2(DEPTH + 1) + 1;

  // Unreserved entries minus MAX_RESERVE, so that the sign bit alone gives `credit_available`.
  logic [CREDIT_BITS-1:0] credits;
  logic released;

  wire [CREDIT_BITS-1:0] refilled = credits + CREDIT_BITS'(released);
  assign credit_available = !credits[CREDIT_BITS-1];

  always_ff @(posedge clk) begin
    released <= !rst && m_axis_tvalid && m_axis_tready;
    if (rst) credits <= CREDIT_BITS'(DEPTH - MAX_RESERVE);
    else credits <= reserve ? refilled - CREDIT_BITS'(reserve_count) : refilled;
  end

  /* verilator lint_off PINCONNECTEMPTY */
  fewpix_fifo #(.WIDTH(WIDTH), .DEPTH(DEPTH)) fifo (
      .clk, .rst, .s_axis_tdata(push_data), .s_axis_tvalid(push), .s_axis_tready(), .m_axis_tdata,
      .m_axis_tvalid, .m_axis_tready
  );
  /* verilator lint_on PINCONNECTEMPTY */
endmodule

`default_nettype wire
