`default_nettype none

// The input buffer of fewpix_block_transform: a ring of SLOTS strips, which fewpix_block_scanner
// defines. Bank i holds the phases that equal i modulo SIMD, and a word holds PE adjacent lanes, so
// one read returns SIMD x PE values.
//
// The reader releases the oldest strips with `release_count`. Before that, it may allow the lanes
// of the oldest strip below `free_lanes` to be overwritten. Throughput: 1 value written and 1 read
// each cycle. Read latency: 3 cycles.
module fewpix_strip_buffer #(
    parameter int BITS = 12,          // width of a value
    parameter int SIMD = 2,           // phases in one read; a power of two up to 16
    parameter int PE = 2,             // lanes in one read; divides BLOCK, and is 1 unless VERTICAL
    parameter int SLOTS = 2,          // strips in the buffer: 1, 2 or 4
    parameter int MAX_LANES = 32,     // lanes of the widest frame
    parameter bit VERTICAL = 1,       // the axis is vertical
    parameter int BLOCK = 4,          // side of a block of the input stream
    parameter bit OFFSET = 0,         // strips start 8 samples before the tiles
    parameter int LANE_BITS = 5,      // width of a lane index
    parameter int STRIP_BITS = 8,     // width of a strip index
    parameter int BLOCK_BITS = 8,     // width of a block index
    parameter STYLE = "distributed"   // RAM style: distributed, block or ultra
) (
    input  wire                     clk,               // clock
    input  wire                     rst,               // synchronous reset, active high
    input  wire  [  STRIP_BITS-1:0] last_strip_index,  // index of the last strip along the axis
    input  wire  [  BLOCK_BITS-1:0] last_block_index,  // index of the last block across the axis
    input  wire  [        BITS-1:0] s_axis_tdata,      // input stream: data
    input  wire                     s_axis_tvalid,     // input stream: valid
    output logic                    s_axis_tready,     // input stream: ready
    output logic [             2:0] strip_count,       // complete strips in the buffer
    output logic [   LANE_BITS-1:0] complete_lanes,    // complete lanes of the incoming strip
    input  wire  [             1:0] release_count,     // strips to release in this cycle
    input  wire  [   LANE_BITS-1:0] free_lanes,        // writable lanes of the oldest strip
    input  wire                     read_strip,        // 0 for the oldest strip, 1 for the next
    input  wire  [             3:0] read_phase,        // any of the SIMD phases to read
    input  wire  [   LANE_BITS-1:0] read_lane,         // first lane to read
    output logic [SIMD*PE*BITS-1:0] read_data          // values by phase, then by lane
);
  localparam int GROUPS = 16 / SIMD;
  localparam int DEPTH = MAX_LANES / PE * SLOTS * GROUPS;
  localparam int ADDRESS_BITS = DEPTH > 1 ? $clog2(DEPTH) : 1;

  function automatic logic [ADDRESS_BITS-1:0] get_address(
      input logic [LANE_BITS-1:0] lane_index, input logic [1:0] slot, input logic [3:0] offset);
    get_address = ADDRESS_BITS'(32'(lane_index) >> $clog2(PE) << $clog2(SLOTS * GROUPS)
        | (32'(slot) & SLOTS - 1) << $clog2(GROUPS) | 32'(offset) >> $clog2(SIMD));
  endfunction

  logic [1:0] write_slot, oldest_slot;
  logic [3:0] phase;
  logic [LANE_BITS-1:0] lane, free_lanes_q;
  logic [ADDRESS_BITS-1:0] write_address, read_address;
  logic [PE*BITS-1:0] write_data;
  logic strip_end;

  assign s_axis_tready = strip_count != 3'(SLOTS) || lane < free_lanes_q;
  wire accept = s_axis_tvalid && s_axis_tready;
  wire word_done = accept && (32'(lane) & PE - 1) == PE - 1;
  wire strip_done = accept && strip_end;

  /* verilator lint_off PINCONNECTEMPTY */
  fewpix_block_scanner #(
      .VERTICAL(VERTICAL), .BLOCK(BLOCK), .OFFSET(OFFSET), .LANE_BITS(LANE_BITS),
      .STRIP_BITS(STRIP_BITS), .BLOCK_BITS(BLOCK_BITS)
  ) scanner (.step(accept), .first_strip(), .last_strip(), .*);
  /* verilator lint_on PINCONNECTEMPTY */

  always_ff @(posedge clk) begin
    if (accept) write_data <= (PE * BITS)'({s_axis_tdata, write_data} >> BITS);
    write_address <= get_address(lane, write_slot, phase);
    read_address <= get_address(read_lane, oldest_slot + 2'(read_strip), read_phase);
    write_slot <= write_slot + 2'(strip_done);
    oldest_slot <= oldest_slot + release_count;
    strip_count <= strip_count + 3'(strip_done) - 3'(release_count);
    // A release makes another strip the oldest, and none of its lanes is free yet.
    free_lanes_q <= release_count == 0 && !rst ? free_lanes : '0;
    if (rst) {write_slot, oldest_slot, strip_count} <= '0;
  end

  for (genvar i = 0; i < SIMD; i++) begin : g_bank
    logic [PE*BITS-1:0] word;
    logic write;

    always_ff @(posedge clk) begin
      write <= word_done && (32'(phase) & SIMD - 1) == i;
      // A block RAM's clock-to-output delay leaves no time for logic before the next register.
      read_data[i*PE*BITS+:PE*BITS] <= word;
    end

    fewpix_ram #(.WIDTH(PE * BITS), .DEPTH(DEPTH), .STYLE(STYLE)) ram (
        .clk, .write, .write_address, .write_data, .read(1'b1), .read_address, .read_data(word)
    );
  end
endmodule

`default_nettype wire
