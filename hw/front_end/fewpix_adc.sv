`default_nettype none

// Reads the two AD7476A converters of a Pmod AD1, which share CS and SCLK. While `convert` is high,
// a conversion starts every CONVERSION_HALVES half periods of SCLK. A conversion is never aborted,
// since a short one would power the converters down. Latency: `conversion_done` pulses after 33
// half periods, which leaves 3 in which to deassert `convert`.
//
//   phase  0  1  2  3 ... 31 32 33 34 35
//   cs_n   0  0  0  0      0  0  1  1  1
//   sclk   1  0  1  0      0  1  1  1  1
//
// The data changes up to 40 ns after SCLK falls, so each bit is sampled just before the next
// falling edge. A conversion is four zeros and then 12 bits, the most significant first.
module fewpix_adc (
    input  wire         clk,              // clock
    input  wire         rst,              // synchronous reset, active high
    input  wire  [ 7:0] half_period,      // cycles in half a period of SCLK, 2 to 255
    input  wire         convert,          // request conversions
    output logic        conversion_done,  // pulse: the samples are valid
    output logic [11:0] detector_sample,  // ADC channel 0: the detector
    output logic [11:0] lamp_sample,      // ADC channel 1: the lamp monitor
    output logic        adc_absent,       // pulse: a conversion lacked its leading zeros
    output logic        cs_n,             // chip select, active low
    output logic        sclk,             // serial clock
    input  wire         d0,               // serial data of channel 0
    input  wire         d1                // serial data of channel 1
);
  localparam logic [5:0] LAST_PHASE = 6'(fewpix_front_end_pkg::CONVERSION_HALVES - 1);

  logic [7:0] divider;
  logic [5:0] phase;
  logic [1:0] data_q;
  logic [2:0] leading_bits;  // leading zeros 2 to 4; the first has no setup margin
  logic tick;

  initial {cs_n, sclk} = '1;
  assign adc_absent = conversion_done && leading_bits != 0;

  always @(posedge clk) begin
    data_q <= {d1, d0};
    divider <= tick ? half_period : divider - 1'b1;
    tick <= !tick && divider == 2;
    conversion_done <= tick && phase == 32;
    if (tick) begin
      if (phase != LAST_PHASE) phase <= phase + 1'b1;
      if (phase == LAST_PHASE && convert) {phase, cs_n} <= '0;
      if (phase == 32) cs_n <= 1'b1;
      if (phase < 32) sclk <= phase[0];
      if (phase < 32 && !phase[0]) begin
        {leading_bits, detector_sample} <= {leading_bits[1:0], detector_sample, data_q[0]};
        lamp_sample <= {lamp_sample[10:0], data_q[1]};
      end
    end
    if (rst) {phase, cs_n, sclk, conversion_done} <= {LAST_PHASE, 3'b110};
  end
endmodule

`default_nettype wire
