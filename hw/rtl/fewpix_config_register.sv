`default_nettype none

// A one-word table that the host loads. It has an initial value and no reset. Latency from the load
// bus's strobe: 2 cycles.
module fewpix_config_register #(
    parameter int TABLE_ID = 1,   // table number on the load bus
    parameter int WIDTH = 8,      // data width in bits
    parameter int VALUE = 0,      // initial value, that of the built-in model
    parameter int LOAD_BITS = 64  // width of `load_bus`
) (
    input  wire                  clk,       // clock
    input  wire  [LOAD_BITS-1:0] load_bus,  // table writes; see fewpix_load_port
    output logic [    WIDTH-1:0] value      // current value
);
  logic write;
  logic [WIDTH-1:0] data;

  fewpix_load_port #(.TABLE_ID(TABLE_ID), .WIDTH(WIDTH), .LOAD_BITS(LOAD_BITS)) load_port (
      .clk, .load_bus, .write, .data
  );

  initial value = WIDTH'(VALUE);
  always @(posedge clk) if (write) value <= data;
endmodule

`default_nettype wire
