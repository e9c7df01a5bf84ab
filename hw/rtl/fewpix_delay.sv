`default_nettype none

// A delay line. It has no reset, so that it maps to shift-register LUTs. Latency: CYCLES cycles.
module fewpix_delay #(
    parameter int WIDTH = 1,  // data width in bits
    parameter int CYCLES = 1  // delay in cycles; may be 0
) (
    /* verilator lint_off UNUSEDSIGNAL */  // if CYCLES is 0
    input  wire              clk,  // clock
    /* verilator lint_on UNUSEDSIGNAL */
    input  wire  [WIDTH-1:0] in,   // input
    output logic [WIDTH-1:0] out   // `in` delayed by CYCLES
);
  if (CYCLES == 0) begin : g_wire
    assign out = in;
  end else begin : g_registers
    logic [CYCLES*WIDTH-1:0] stages;
    always_ff @(posedge clk) stages <= (CYCLES * WIDTH)'({stages, in});
    assign out = stages[(CYCLES-1)*WIDTH+:WIDTH];
  end
endmodule

`default_nettype wire
