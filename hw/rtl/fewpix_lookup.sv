`default_nettype none

// Replaces each value by an entry of a table, whose words are in increasing order of the input.
// Each lane has its own RAM. If PER_CHANNEL is set, lane i reads table TABLE_ID + i, which holds the
// functions of its channels one after another; otherwise every RAM is a copy of table TABLE_ID.
// Throughput: 1 beat a cycle. Latency: 4 cycles.
module fewpix_lookup #(
    parameter int CHANNELS = 4,       // channels of a position
    parameter int LANES = 1,          // channels in one beat
    parameter int IN_BITS = 8,        // width of an input value
    parameter bit IN_SIGNED = 1,      // whether input values are signed
    parameter int BITS = 8,           // width of an output value
    parameter bit PER_CHANNEL = 0,    // each channel has its own function
    parameter STYLE = "distributed",  // RAM style: distributed, block or ultra
    parameter int TABLE_ID = 1,       // number of the first table
    parameter bit PRESET = 0,         // initialise the tables from table*.mem
    parameter int LOAD_BITS = 64      // width of `load_bus`
) (
    input  wire                      clk,            // clock
    input  wire                      rst,            // synchronous reset, active high
    input  wire  [    LOAD_BITS-1:0] load_bus,       // table writes; see fewpix_load_port
    input  wire  [LANES*IN_BITS-1:0] s_axis_tdata,   // input stream: data
    input  wire                      s_axis_tvalid,  // input stream: valid
    output logic                     s_axis_tready,  // input stream: ready
    output logic [   LANES*BITS-1:0] m_axis_tdata,   // output stream: data
    output logic                     m_axis_tvalid,  // output stream: valid
    input  wire                      m_axis_tready   // output stream: ready
);
  localparam int FUNCTIONS = PER_CHANNEL ? CHANNELS / LANES : 1;
  localparam int ADDRESS_BITS = $clog2(FUNCTIONS) + IN_BITS;
  localparam logic [ADDRESS_BITS-1:0] LAST_BASE = ADDRESS_BITS'(FUNCTIONS - 1 << IN_BITS);
  localparam logic [IN_BITS-1:0] SIGN_MASK = IN_BITS'(IN_SIGNED) << IN_BITS - 1;

  logic [ADDRESS_BITS-1:0] base;  // the first word of this beat's function
  logic [LANES*BITS-1:0] entries, push_data;
  logic push;

  wire accept = s_axis_tvalid && s_axis_tready;

  always_ff @(posedge clk) begin
    if (rst || accept) base <= rst || base == LAST_BASE ? '0 : base + ADDRESS_BITS'(1 << IN_BITS);
    push_data <= entries;
  end

  for (genvar lane = 0; lane < LANES; lane++) begin : g_lane
    wire [IN_BITS-1:0] index = s_axis_tdata[lane*IN_BITS+:IN_BITS] ^ SIGN_MASK;

    fewpix_table #(
        .TABLE_ID(PER_CHANNEL ? TABLE_ID + lane : TABLE_ID), .WIDTH(BITS),
        .DEPTH(FUNCTIONS << IN_BITS), .STYLE(STYLE), .PRESET(PRESET), .LOAD_BITS(LOAD_BITS)
    ) function_table (
        .clk, .load_bus, .address(base | ADDRESS_BITS'(index)), .data(entries[lane*BITS+:BITS])
    );
  end

  fewpix_valid_delay #(.CYCLES(2)) valid_delay (.clk, .rst, .in(accept), .out(push));
  fewpix_credit_fifo #(.WIDTH(LANES * BITS), .DEPTH(16)) output_fifo (
      .credit_available(s_axis_tready), .reserve(accept), .reserve_count(1'b1), .*
  );
endmodule

`default_nettype wire
