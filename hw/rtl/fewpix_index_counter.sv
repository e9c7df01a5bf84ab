`default_nettype none

// A counter that cycles from 0 to `last_index`, with a registered terminal count. Latency: 1 cycle.
module fewpix_index_counter #(
    parameter int BITS = 8  // width of the index
) (
    input  wire             clk,         // clock
    input  wire             rst,         // synchronous reset, active high
    input  wire  [BITS-1:0] last_index,  // maximum count; may change only during `rst`
    input  wire             step,        // count enable
    output logic            last         // the count is `last_index`
);
  logic [BITS-1:0] remaining;

  always_ff @(posedge clk)
    if (rst || (step && last)) begin
      remaining <= last_index;
      last <= last_index == '0;
    end else if (step) begin
      remaining <= remaining - 1'b1;
      last <= remaining == BITS'(1);
    end
endmodule

`default_nettype wire
