`default_nettype none

// Maps an index along one axis of a padded frame to the index inside the frame that it reads: its
// reflection about the edge if REFLECT is set, clamped to the frame. Latency: 2 cycles.
module fewpix_border_index #(
    parameter int BITS = 8,         // width of an index inside the frame
    parameter int INDEX_BITS = 10,  // width of `index`; at least BITS + 2
    parameter bit REFLECT = 0       // reflect before clamping
) (
    input  wire                          clk,         // clock
    input  wire         [      BITS-1:0] last_index,  // last index inside the frame
    input  wire  signed [INDEX_BITS-1:0] index,       // index in the padded frame
    output logic        [      BITS-1:0] source,      // index to read
    output logic                         outside      // `source` was clamped
);
  logic signed [INDEX_BITS-1:0] reflected;

  wire signed [INDEX_BITS-1:0] last = INDEX_BITS'(last_index);

  always_ff @(posedge clk) begin
    if (REFLECT && index < 0) reflected <= -index;
    else if (REFLECT && index > last) reflected <= (last <<< 1) - index;
    else reflected <= index;

    source <= reflected < 0 ? '0 : reflected > last ? last_index : BITS'(reflected);
    outside <= reflected < 0 || reflected > last;
  end
endmodule

`default_nettype wire
