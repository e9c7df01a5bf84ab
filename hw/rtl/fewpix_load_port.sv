`default_nettype none

// Decodes the writes to one table from the load bus, {data, write strobe, table number, address}.
// The bus holds its data and address for at least 1 cycle after the strobe. Latency from the strobe
// to `write`: 1 cycle.
module fewpix_load_port #(
    parameter int TABLE_ID = 1,   // table number on the load bus
    parameter int WIDTH = 8,      // data width in bits
    parameter int LOAD_BITS = 64  // width of `load_bus`
) (
    input  wire                  clk,       // clock
    /* verilator lint_off UNUSEDSIGNAL */  // the bus is as wide as the widest table
    input  wire  [LOAD_BITS-1:0] load_bus,  // table writes from fewpix_control
    /* verilator lint_on UNUSEDSIGNAL */
    output logic                 write,     // write enable of this table
    output logic [    WIDTH-1:0] data       // write data
);
  localparam int ID_LSB = fewpix_registers_pkg::LOAD_ADDRESS_BITS;
  localparam int STROBE = fewpix_registers_pkg::LOAD_HEADER_BITS - 1;

  initial write = 1'b0;
  always @(posedge clk)
    write <= load_bus[STROBE] && load_bus[STROBE-1:ID_LSB] == (STROBE - ID_LSB)'(TABLE_ID);
  assign data = load_bus[STROBE+1+:WIDTH];
endmodule

`default_nettype wire
