`default_nettype none

// Computes the last index of COUNT tensors along one axis of the frame, as OFFSETS + SCALES *
// ceil(pixel_count / STRIDE), by counting one tile a cycle after `rst`. Latency: 1 cycle a tile;
// `busy` stays high for 1 more.
module fewpix_frame_geometry #(
    parameter int STRIDE = 16,                 // pixels per tile
    parameter int COUNT = 1,                   // number of tensors
    parameter int BITS = 16,                   // width of an index
    parameter logic [32*COUNT-1:0] OFFSETS = '1,  // each tensor's last index at zero tiles
    parameter logic [32*COUNT-1:0] SCALES = 1  // each tensor's positions per tile
) (
    input  wire                   clk,          // clock
    input  wire                   rst,          // synchronous reset, active high
    input  wire  [          15:0] pixel_count,  // frame height or width, sampled during `rst`
    output logic                  busy,         // `last_indices` is not yet valid
    output logic [COUNT*BITS-1:0] last_indices  // each tensor's last index
);
  logic [16:0] remaining;  // uncovered pixels minus 1: negative once the tiles cover the frame

  wire counting = !remaining[16];

  always_ff @(posedge clk) begin
    busy <= rst || counting;
    if (rst) remaining <= 17'(pixel_count) - 1'b1;
    else if (counting) remaining <= remaining - 17'(STRIDE);
    for (int i = 0; i < COUNT; i++)
      if (rst) last_indices[i*BITS+:BITS] <= OFFSETS[32*i+:BITS];
      else if (counting)
        last_indices[i*BITS+:BITS] <= last_indices[i*BITS+:BITS] + SCALES[32*i+:BITS];
  end
endmodule

`default_nettype wire
