`default_nettype none

// Tracks the coordinates of a plane that streams in block order: BLOCK x BLOCK blocks in raster
// order, each in raster order. `phase` is the coordinate along the transform's axis, modulo 16, and
// `lane` is the coordinate across it: the column if VERTICAL, otherwise the row within the block.
//
// A strip is 16 phases of every lane. If OFFSET is set, strips are offset by half a tile, so the
// first has only phases 8 to 15 and the last only phases 0 to 7. Latency: 1 cycle.
module fewpix_block_scanner #(
    parameter bit VERTICAL = 1,    // the axis is vertical
    parameter int BLOCK = 4,       // side of a block: a power of two up to 16, or 8 if OFFSET
    parameter bit OFFSET = 0,      // strips start 8 samples before the tiles
    parameter int LANE_STEP = 1,   // lanes in one step; divides BLOCK, and is 1 unless VERTICAL
    parameter int LANE_BITS = 8,   // width of a lane index
    parameter int STRIP_BITS = 8,  // width of a strip index
    parameter int BLOCK_BITS = 8   // width of a block index
) (
    input  wire                   clk,               // clock
    input  wire                   rst,               // synchronous reset, active high
    input  wire  [STRIP_BITS-1:0] last_strip_index,  // index of the last strip along the axis
    input  wire  [BLOCK_BITS-1:0] last_block_index,  // index of the last block across the axis
    input  wire                   step,              // advance to the next sample
    output logic [           3:0] phase,             // coordinate along the axis
    output logic [ LANE_BITS-1:0] lane,              // coordinate across the axis
    output logic [ LANE_BITS-1:0] complete_lanes,    // lanes with no further sample in this strip
    output logic                  first_strip,       // this is the first strip
    output logic                  last_strip,        // this is the last strip
    output logic                  strip_end          // this is the last sample of its strip
);
  localparam logic [3:0] PHASE_MASK = 4'(BLOCK - 1);
  localparam logic [LANE_BITS-1:0] LANE_MASK = LANE_BITS'(BLOCK - 1);

  logic last_block;

  wire last_block_phase = (phase & PHASE_MASK) == PHASE_MASK;
  wire last_block_lane = (lane & LANE_MASK) == LANE_BITS'(BLOCK - LANE_STEP);
  wire block_end = last_block_phase && last_block_lane;
  // A pass is one block along the axis, for all lanes.
  wire pass_end = block_end && last_block;
  wire last_pass = (phase | PHASE_MASK) == (OFFSET && last_strip ? 4'd7 : 4'd15);
  assign strip_end = pass_end && last_pass;
  assign complete_lanes = last_pass ? lane & ~LANE_MASK : '0;

  fewpix_index_counter #(.BITS(BLOCK_BITS)) block_counter (
      .clk, .rst, .last_index(last_block_index), .step(step && block_end), .last(last_block)
  );
  fewpix_index_counter #(.BITS(STRIP_BITS)) strip_counter (
      .clk, .rst, .last_index(last_strip_index), .step(step && strip_end), .last(last_strip)
  );

  // Within a block, the column varies fastest.
  wire step_phase = step && (!VERTICAL || last_block_lane);
  wire step_lane = step && (VERTICAL || last_block_phase);

  always_ff @(posedge clk) begin
    if (step_phase) phase <= last_block_phase && !pass_end ? phase & ~PHASE_MASK : phase + 1'b1;
    if (step_lane)
      lane <= pass_end ? '0
          : last_block_lane && !block_end ? lane & ~LANE_MASK : lane + LANE_BITS'(LANE_STEP);
    if (step && strip_end) first_strip <= last_strip;
    if (rst) {phase, lane, first_strip} <= {OFFSET ? 4'd8 : 4'd0, LANE_BITS'(0), 1'b1};
  end
endmodule

`default_nettype wire
