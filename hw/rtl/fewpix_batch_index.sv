`default_nettype none

// Counts the beats of a batch in the order in which they are computed: from the outermost, column
// phase, fold, position, beat. `index` is position * STRIDE + phase * BEATS + the beat's index in
// its position. It continues from one batch to the next, modulo DEPTH. Latency: 1 cycle.
module fewpix_batch_index #(
    parameter int BATCH = 2,       // window positions in a batch
    parameter int BEATS = 3,       // beats in an output position
    parameter int FOLD_BEATS = 2,  // beats in each fold but the last
    parameter int STRIDE = 3,      // increment of `index` between window positions; may be 0
    parameter int DEPTH = 12,      // modulus of `index`; a multiple of its range in one batch
    parameter int BITS = DEPTH > 1 ? $clog2(DEPTH) : 1  // width of `index` (derived)
) (
    input  wire             clk,       // clock
    input  wire             rst,       // synchronous reset, active high
    input  wire             step,      // count enable
    output logic [BITS-1:0] index,     // index of the current beat
    output logic            last_beat  // last beat of a position's fold
);
  localparam int FOLDS = (BEATS + FOLD_BEATS - 1) / FOLD_BEATS;
  localparam int LAST_BEATS = BEATS - (FOLDS - 1) * FOLD_BEATS;
  localparam int PHASES = STRIDE > 0 ? STRIDE / BEATS : 1;
  localparam int BATCH_RANGE = STRIDE > 0 ? BATCH * STRIDE : BEATS;

  logic full_fold_end, short_fold_end, last_position, last_fold, last_phase, last_batch;

  assign last_beat = last_fold ? short_fold_end : full_fold_end;
  wire position_done = step && last_beat;
  wire fold_done = position_done && last_position;
  wire phase_done = fold_done && last_fold;
  wire batch_done = phase_done && last_phase;

  fewpix_counter #(.COUNT(FOLD_BEATS)) full_fold_counter (
      .clk, .rst, .step(step && !last_fold), .last(full_fold_end)
  );
  fewpix_counter #(.COUNT(LAST_BEATS)) short_fold_counter (
      .clk, .rst, .step(step && last_fold), .last(short_fold_end)
  );
  fewpix_counter #(.COUNT(BATCH)) position_counter (
      .clk, .rst, .step(position_done), .last(last_position)
  );
  fewpix_counter #(.COUNT(FOLDS)) fold_counter (.clk, .rst, .step(fold_done), .last(last_fold));
  fewpix_counter #(.COUNT(PHASES)) phase_counter (.clk, .rst, .step(phase_done), .last(last_phase));
  fewpix_counter #(.COUNT(DEPTH / BATCH_RANGE)) batch_counter (
      .clk, .rst, .step(batch_done), .last(last_batch)
  );

  // From the last beat of a fold to the first beat of that fold in the next position, or of the
  // next fold in the first position. A batch ends on its greatest index.
  wire [BITS-1:0] next_position = BITS'(STRIDE + 1 - (last_fold ? LAST_BEATS : FOLD_BEATS));
  wire [BITS-1:0] next_fold = BITS'(last_fold && last_phase ? 1 : 1 - (BATCH - 1) * STRIDE);
  wire [BITS-1:0] increment = !last_beat ? BITS'(1) : last_position ? next_fold : next_position;

  always_ff @(posedge clk)
    if (rst || (batch_done && last_batch)) index <= '0;
    else if (step) index <= index + increment;
endmodule

`default_nettype wire
