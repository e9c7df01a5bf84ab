`default_nettype none

// Keeps beats START to STOP - 1 of each position and discards the others. If REQUANTISE is set,
// fewpix_add converts them to the output format. Throughput: 1 input beat a cycle. Latency: 8
// cycles if REQUANTISE is set, otherwise 2.
module fewpix_channel_slice #(
    parameter int BEATS = 4,       // beats of an input position
    parameter int START = 1,       // index of the first beat to keep
    parameter int STOP = 3,        // index after the last beat to keep
    parameter int LANES = 1,       // channels in one beat
    parameter int IN_BITS = 8,     // width of an input value
    parameter int BITS = 8,        // width of an output value; IN_BITS unless REQUANTISE
    parameter bit REQUANTISE = 1,  // convert the format
    /* verilator lint_off UNUSEDPARAM */  // unless REQUANTISE
    parameter bit IN_SIGNED = 1,   // whether input values are signed
    parameter bit SIGNED = 1,      // whether output values are signed
    parameter bit RELU = 0,        // clamp negative results to zero
    parameter int TABLE_ID = 1,    // table number of the shifts
    parameter int SHIFTS = 0,      // initial shifts, as in fewpix_add
    /* verilator lint_on UNUSEDPARAM */
    parameter int LOAD_BITS = 64   // width of `load_bus`
) (
    input  wire                      clk,            // clock
    input  wire                      rst,            // synchronous reset, active high
    /* verilator lint_off UNUSEDSIGNAL */  // unless REQUANTISE
    input  wire  [    LOAD_BITS-1:0] load_bus,       // table writes; see fewpix_load_port
    /* verilator lint_on UNUSEDSIGNAL */
    input  wire  [LANES*IN_BITS-1:0] s_axis_tdata,   // input stream: data
    input  wire                      s_axis_tvalid,  // input stream: valid
    output logic                     s_axis_tready,  // input stream: ready
    output logic [   LANES*BITS-1:0] m_axis_tdata,   // output stream: data
    output logic                     m_axis_tvalid,  // output stream: valid
    input  wire                      m_axis_tready   // output stream: ready
);
  localparam int INDEX_BITS = BEATS > 1 ? $clog2(BEATS) : 1;

  logic [INDEX_BITS-1:0] beat_index;
  logic keep, kept_ready;

  assign s_axis_tready = !keep || kept_ready;
  wire kept_valid = s_axis_tvalid && keep;
  wire last_beat = beat_index == INDEX_BITS'(BEATS - 1);

  always_ff @(posedge clk)
    if (rst || (s_axis_tvalid && s_axis_tready)) begin
      beat_index <= beat_index + 1'b1;
      if (beat_index == INDEX_BITS'(START - 1)) keep <= 1'b1;
      if (beat_index == INDEX_BITS'(STOP - 1)) keep <= 1'b0;
      if (rst || last_beat) {beat_index, keep} <= {INDEX_BITS'(0), START == 0};
    end

  if (REQUANTISE) begin : g_requantise
    /* verilator lint_off PINCONNECTEMPTY */
    fewpix_add #(
        .LANES(LANES), .INPUTS(1), .A_BITS(IN_BITS), .A_SIGNED(IN_SIGNED), .BITS(BITS),
        .SIGNED(SIGNED), .RELU(RELU), .TABLE_ID(TABLE_ID), .SHIFTS(SHIFTS), .LOAD_BITS(LOAD_BITS)
    ) cast (
        .s_axis_tvalid(kept_valid), .s_axis_tready(kept_ready), .b_axis_tdata('0),
        .b_axis_tvalid(1'b0), .b_axis_tready(), .*
    );
    /* verilator lint_on PINCONNECTEMPTY */
  end else begin : g_copy
    fewpix_fifo #(.WIDTH(LANES * BITS), .DEPTH(4)) fifo (
        .s_axis_tvalid(kept_valid), .s_axis_tready(kept_ready), .*
    );
  end
endmodule

`default_nettype wire
