`default_nettype none

// A delay line for a pipeline's valid flag, which `rst` clears. Latency: CYCLES cycles.
module fewpix_valid_delay #(
    parameter int CYCLES = 1  // delay in cycles; at least 1
) (
    input  wire  clk,  // clock
    input  wire  rst,  // synchronous reset, active high
    input  wire  in,   // valid flag at the pipeline's input
    output logic out   // `in` delayed by CYCLES
);
  logic [CYCLES-1:0] stages;
  always_ff @(posedge clk) stages <= rst ? '0 : CYCLES'({stages, in});
  assign out = stages[CYCLES-1];
endmodule

`default_nettype wire
