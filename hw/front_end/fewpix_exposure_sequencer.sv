`default_nettype none

// Sequences the SLM's frames: a trigger, the settling time, and then `sample_count` conversions of
// both channels, whose sums are held until `sum_ready`. Negative and positive patterns alternate,
// the negative first; in SUBTRACTED mode only the positive one is sampled.
//
// An image is acquired while `frame_count` differs from `requested_frames`. Otherwise an externally
// triggered SLM receives no triggers, and those of a free-running SLM are only counted. A fault
// halts the sequencer until `run` falls. Latency of an exposure: `settle_cycles`, plus its
// conversions.
module fewpix_exposure_sequencer (
    input  wire         clk,               // clock
    input  wire         rst,               // synchronous reset, active high
    input  wire         run,               // acquisition is enabled
    /* verilator lint_off UNUSEDSIGNAL */  // the other bits route the streams
    input  wire  [ 7:0] mode,              // MODE register
    /* verilator lint_on UNUSEDSIGNAL */
    input  wire  [31:0] period_cycles,     // cycles between triggers
    input  wire  [31:0] settle_cycles,     // cycles from a trigger to its first sample
    input  wire  [12:0] sample_count,      // conversions in an exposure
    input  wire  [23:0] exposure_count,    // SLM frames in an image
    input  wire  [15:0] requested_frames,  // images requested since `run` rose
    output logic [15:0] frame_count,       // images acquired since `run` rose
    output logic [23:0] exposure_index,    // index of the current exposure
    output logic        trigger_out,       // trigger to the SLM
    input  wire         trigger_edge,      // pulse: rising edge of the SLM's trigger
    input  wire         marker_edge,       // pulse: rising edge of the SLM's marker
    output logic        convert,           // request conversions
    input  wire         conversion_done,   // pulse: the samples are valid
    input  wire         adc_absent,        // pulse: a conversion lacked its leading zeros
    input  wire  [11:0] detector_sample,   // ADC channel 0: the detector
    input  wire  [11:0] lamp_sample,       // ADC channel 1: the lamp monitor
    output logic        sum_valid,         // the sums are valid
    input  wire         sum_ready,         // the sums are accepted
    output logic [23:0] detector_sum,      // sum of an exposure's detector samples
    output logic [23:0] lamp_sum,          // sum of an exposure's lamp samples
    output logic        saturated,         // a sample of this exposure was at the ADC's limit
    output logic        last_exposure,     // this is an image's last exposure
    output logic        trigger_missed,    // pulse: a trigger was early or late
    output logic        sync_lost,         // pulse: the marker contradicts `exposure_index`
    output logic        overrun            // pulse: a trigger came while a stream was full
);
  typedef enum logic [2:0] {POWER_UP, WAIT, WAIT_ACK, SETTLE, SAMPLE, OUTPUT, NEXT, HALT} state_t;

  state_t state;
  logic [31:0] period_timer;
  logic [32:0] settle_timer;
  logic [12:0] samples_remaining;
  logic period_elapsed, first_exposure, frame_pending, acquiring, marker_seen, locked;

  wire free_running = mode[fewpix_front_end_pkg::FOLLOW];
  wire use_ack = mode[fewpix_front_end_pkg::CONFIRM];
  wire use_marker = mode[fewpix_front_end_pkg::MARKER];

  wire exposure_start = run && state == WAIT
      && (free_running ? trigger_edge : period_elapsed && (frame_pending || !first_exposure));
  wire settled = state == SETTLE && settle_timer[32];
  wire marker_mismatch = settled && use_marker && marker_seen != first_exposure;
  wire acquire = first_exposure ? frame_pending : acquiring;
  wire sample_enable = exposure_index[0] || !mode[fewpix_front_end_pkg::SUBTRACTED];
  wire sample_saturated = &detector_sample || (mode[fewpix_front_end_pkg::LAMP] && &lamp_sample)
      || (mode[fewpix_front_end_pkg::BIPOLAR] && detector_sample == 0);

  wire trigger_expected = state == (free_running ? WAIT : WAIT_ACK);
  wire trigger_early = trigger_edge && (free_running || use_ack) && !trigger_expected
      && state != POWER_UP && state != HALT;
  // A free-running SLM may pause between images.
  wire trigger_late = period_elapsed && trigger_expected && !(free_running && first_exposure);

  // The converters may start powered down; one conversion powers them up.
  assign convert = run && (state == POWER_UP || state == SAMPLE);
  assign sum_valid = state == OUTPUT;

  // Deasserting `run` shortens neither a trigger pulse nor the period that follows it.
  initial trigger_out = 1'b0;
  always @(posedge clk) begin
    period_timer <= exposure_start ? period_cycles : period_timer - 1'b1;
    period_elapsed <= !exposure_start && (period_elapsed || period_timer == 2);
    trigger_out <= exposure_start ? !free_running
        : trigger_out && !period_elapsed && period_timer != period_cycles >> 1;
    if (rst) {period_elapsed, trigger_out} <= 2'b10;
  end

  always_ff @(posedge clk) begin
    settle_timer <= state == SETTLE ? settle_timer - 1'b1 : {1'b0, settle_cycles};
    marker_seen <= marker_edge || (marker_seen && !settled);
    frame_pending <= frame_count != requested_frames;
    last_exposure <= exposure_index + 1'b1 == exposure_count;

    if (state == SETTLE) begin
      {detector_sum, lamp_sum, saturated} <= '0;
      samples_remaining <= sample_count;
    end
    if (state == SAMPLE && conversion_done) begin
      detector_sum <= detector_sum + 24'(detector_sample);
      lamp_sum <= lamp_sum + 24'(lamp_sample);
      saturated <= saturated || sample_saturated;
      samples_remaining <= samples_remaining - 1'b1;
    end

    case (state)
      POWER_UP: if (conversion_done) state <= WAIT;
      WAIT: if (exposure_start) state <= use_ack ? WAIT_ACK : SETTLE;
      WAIT_ACK: if (trigger_edge) state <= SETTLE;
      SETTLE:
        if (marker_mismatch) state <= WAIT;
        else if (settled) begin
          {locked, acquiring} <= {1'b1, acquire};
          state <= acquire && sample_enable ? SAMPLE : NEXT;
        end
      SAMPLE: if (conversion_done && samples_remaining == 1) state <= OUTPUT;
      OUTPUT:
        if (sum_ready) begin
          frame_count <= frame_count + 16'(last_exposure);
          state <= NEXT;
        end
      NEXT: begin
        exposure_index <= last_exposure ? '0 : exposure_index + 1'b1;
        first_exposure <= last_exposure;
        state <= WAIT;
      end
      default: ;
    endcase

    trigger_missed <= trigger_late || (trigger_early && state != OUTPUT);
    overrun <= trigger_early && state == OUTPUT;
    sync_lost <= marker_mismatch && locked;
    if (trigger_late || trigger_early || (marker_mismatch && locked) || adc_absent) state <= HALT;

    if (!run) begin
      state <= POWER_UP;
      {frame_count, exposure_index, marker_seen, locked, trigger_missed, overrun, sync_lost} <= '0;
      first_exposure <= 1'b1;
    end
  end
endmodule

`default_nettype wire
