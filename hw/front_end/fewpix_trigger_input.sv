`default_nettype none

// A synchroniser, glitch filter and rising-edge detector. A level is accepted once it has been
// stable for 8 cycles, so that ringing on a cable causes no second trigger. Latency: 11 cycles.
module fewpix_trigger_input (
    input  wire  clk,         // clock
    input  wire  pin,         // asynchronous input
    output logic rising_edge  // one pulse for each rising edge of `pin`
);
  (* ASYNC_REG = "TRUE" *) logic [1:0] synchronised;
  logic [7:0] history;
  logic level;

  always_ff @(posedge clk) begin
    synchronised <= {synchronised[0], pin};
    history <= {history[6:0], synchronised[1]};
    level <= &history || (level && |history);
    rising_edge <= &history && !level;
  end
endmodule

`default_nettype wire
