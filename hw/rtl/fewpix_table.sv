`default_nettype none

// A memory that the host writes over the load bus. If PRESET is set it starts with the built-in
// model's contents; UltraRAM cannot be initialised. Read latency: 1 cycle.
module fewpix_table #(
    parameter int TABLE_ID = 1,       // table number on the load bus
    parameter int WIDTH = 8,          // data width in bits
    parameter int DEPTH = 16,         // number of words
    parameter STYLE = "distributed",  // RAM style: distributed, block or ultra
    parameter bit PRESET = 0,         // initialise from table<TABLE_ID>_*.mem
    parameter int LOAD_BITS = 64,     // width of `load_bus`
    parameter int ADDRESS_BITS = DEPTH > 1 ? $clog2(DEPTH) : 1  // width of `address` (derived)
) (
    input  wire                     clk,       // clock
    input  wire  [   LOAD_BITS-1:0] load_bus,  // table writes; see fewpix_load_port
    input  wire  [ADDRESS_BITS-1:0] address,   // read address
    output logic [       WIDTH-1:0] data       // read data
);
  logic write;
  logic [WIDTH-1:0] write_data;

  fewpix_load_port #(.TABLE_ID(TABLE_ID), .WIDTH(WIDTH), .LOAD_BITS(LOAD_BITS)) load_port (
      .clk, .load_bus, .write, .data(write_data)
  );

  fewpix_ram #(.WIDTH(WIDTH), .DEPTH(DEPTH), .FILE_ID(PRESET ? TABLE_ID : -1), .STYLE(STYLE)) ram (
      .clk, .write, .write_address(load_bus[ADDRESS_BITS-1:0]), .write_data, .read(1'b1),
      .read_address(address), .read_data(data)
  );
endmodule

`default_nettype wire
