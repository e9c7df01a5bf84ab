`default_nettype none

// Replaces taps outside the frame with zero or, if MIRROR is set, with the edge value times the
// channel's sign. A word of the sign table is {negate outside the columns, negate outside the
// rows}. `group_index` precedes `buffer_word` by 2 cycles, and the `*_outside` flags precede it by
// 1. Latency: 1 cycle.
module fewpix_padding #(
    parameter int BITS = 8,        // width of a tap
    parameter int SIMD = 2,        // input channels in a group
    parameter bit MIRROR = 1,      // pad with the edge times a sign, not with zeros
    /* verilator lint_off UNUSEDPARAM */  // zero padding has no table
    parameter int GROUPS = 2,      // groups of input channels
    parameter int TABLE_ID = 1,    // table number of the signs
    parameter bit PRESET = 0,      // initialise the tables from table*.mem
    /* verilator lint_on UNUSEDPARAM */
    parameter int GROUP_BITS = 1,  // width of a group index
    parameter int LOAD_BITS = 64   // width of `load_bus`
) (
    input  wire                   clk,             // clock
    /* verilator lint_off UNUSEDSIGNAL */
    input  wire  [ LOAD_BITS-1:0] load_bus,        // table writes; see fewpix_load_port
    input  wire  [GROUP_BITS-1:0] group_index,     // group of `buffer_word`
    /* verilator lint_on UNUSEDSIGNAL */
    input  wire                   row_outside,     // the tap's row is outside the frame
    input  wire                   column_outside,  // the tap's column is outside the frame
    input  wire  [ SIMD*BITS-1:0] buffer_word,     // SIMD values from the line buffer
    output logic [ SIMD*BITS-1:0] taps             // SIMD values after padding
);
  if (MIRROR) begin : g_mirror
    logic [SIMD-1:0] row_signs, column_signs, negate;

    fewpix_table #(
        .TABLE_ID(TABLE_ID), .WIDTH(2 * SIMD), .DEPTH(GROUPS), .PRESET(PRESET),
        .LOAD_BITS(LOAD_BITS)
    ) sign_table (.clk, .load_bus, .address(group_index), .data({column_signs, row_signs}));

    always_ff @(posedge clk) begin
      negate <= (row_outside ? row_signs : '0) ^ (column_outside ? column_signs : '0);
      for (int i = 0; i < SIMD; i++)
        taps[i*BITS+:BITS] <= (buffer_word[i*BITS+:BITS] ^ {BITS{negate[i]}}) + BITS'(negate[i]);
    end
  end else begin : g_zero
    logic outside;

    always_ff @(posedge clk) begin
      outside <= row_outside || column_outside;
      taps <= outside ? '0 : buffer_word;
    end
  end
endmodule

`default_nettype wire
