`default_nettype none

// A counter with a constant modulus and a registered terminal count. Latency: 1 cycle.
module fewpix_counter #(
    parameter int COUNT = 2,  // modulus
    parameter int START = 0   // count after reset
) (
    input  wire  clk,   // clock
    input  wire  rst,   // synchronous reset, active high
    input  wire  step,  // count enable
    output logic last   // the count is COUNT - 1
);
  localparam int BITS = COUNT > 1 ? $clog2(COUNT) : 1;

  logic [BITS-1:0] remaining;

  always_ff @(posedge clk)
    if (rst) begin
      remaining <= BITS'(COUNT - 1 - START);
      last <= START == COUNT - 1;
    end else if (step) begin
      remaining <= last ? BITS'(COUNT - 1) : remaining - 1'b1;
      last <= COUNT == 1 || (!last && remaining == BITS'(1));
    end
endmodule

`default_nettype wire
