`default_nettype none

// The acquisition front end of the decoder. It synchronises with an SLM, reads a Pmod AD1, and
// sends corrected measurements to `m_axis` and each exposure's sums to `m_axis_raw`, one packet an
// image on each. Latency: that of fewpix_correction plus 2 cycles. While it is stopped, `s_axis`
// passes to `m_axis` unchanged, with a latency of 0.
module fewpix_front_end_core (
    input  wire         clk,                // clock
    input  wire         rst,                // synchronous reset, active high
    input  wire  [15:0] s_axis_tdata,       // input stream: data
    input  wire         s_axis_tvalid,      // input stream: valid
    output logic        s_axis_tready,      // input stream: ready
    input  wire         s_axis_tlast,       // input stream: last beat of a packet
    output logic [15:0] m_axis_tdata,       // output stream: data
    output logic        m_axis_tvalid,      // output stream: valid
    input  wire         m_axis_tready,      // output stream: ready
    output logic        m_axis_tlast,       // output stream: last beat of a packet
    output logic [63:0] m_axis_raw_tdata,   // raw stream: {lamp sum, saturated, detector sum}
    output logic [ 7:0] m_axis_raw_tkeep,   // raw stream: valid bytes, always all
    output logic        m_axis_raw_tvalid,  // raw stream: valid
    input  wire         m_axis_raw_tready,  // raw stream: ready
    output logic        m_axis_raw_tlast,   // raw stream: last exposure of an image
    input  wire  [ 7:0] s_axi_awaddr,       // AXI4-Lite write address
    input  wire         s_axi_awvalid,      // AXI4-Lite write address: valid
    output logic        s_axi_awready,      // AXI4-Lite write address: ready
    input  wire  [31:0] s_axi_wdata,        // AXI4-Lite write data
    input  wire  [ 3:0] s_axi_wstrb,        // AXI4-Lite write data: byte enables
    input  wire         s_axi_wvalid,       // AXI4-Lite write data: valid
    output logic        s_axi_wready,       // AXI4-Lite write data: ready
    output logic [ 1:0] s_axi_bresp,        // AXI4-Lite write response, always OKAY
    output logic        s_axi_bvalid,       // AXI4-Lite write response: valid
    input  wire         s_axi_bready,       // AXI4-Lite write response: ready
    input  wire  [ 7:0] s_axi_araddr,       // AXI4-Lite read address
    input  wire         s_axi_arvalid,      // AXI4-Lite read address: valid
    output logic        s_axi_arready,      // AXI4-Lite read address: ready
    output logic [31:0] s_axi_rdata,        // AXI4-Lite read data
    output logic [ 1:0] s_axi_rresp,        // AXI4-Lite read response, always OKAY
    output logic        s_axi_rvalid,       // AXI4-Lite read data: valid
    input  wire         s_axi_rready,       // AXI4-Lite read data: ready
    output logic        adc_cs_n,           // ADC chip select, active low
    output logic        adc_sclk,           // ADC serial clock
    input  wire         adc_d0,             // ADC serial data: the detector
    input  wire         adc_d1,             // ADC serial data: the lamp monitor
    output logic        trigger_out,        // trigger to the SLM
    input  wire         trigger_in,         // asynchronous trigger from the SLM
    input  wire         marker_in           // asynchronous start-of-sequence marker from the SLM
);
  // Beats in each stream's FIFO: a free-running SLM cannot be stalled by the decoder or the DMA.
  localparam int FIFO_DEPTH = 512;

  logic [71:0] load_word;
  logic [31:0] period_cycles, settle_cycles;
  logic [24:0] lamp_bias, dark_offset;
  logic [23:0] exposure_count, exposure_index, detector_offset, negative_unit, positive_unit;
  logic [23:0] gain_unit, detector_sum, lamp_sum, raw_detector, raw_lamp;
  logic [16:0] measurement, fifo_data;
  logic [15:0] requested_frames, frame_count;
  logic [12:0] sample_count;
  logic [11:0] detector_sample, lamp_sample, load_address;
  logic [10:0] measurement_count;
  logic [7:0] mode, adc_half_period;
  logic run, load_tile, load_kernel, trigger_edge, marker_edge, convert, conversion_done, sum_valid;
  logic last_exposure, saturated, raw_saturated, clipped, trigger_missed, sync_lost, overrun;
  logic adc_absent, correction_ready, raw_ready, measurement_valid, measurement_ready, fifo_valid;

  wire decode_enable = mode[fewpix_front_end_pkg::DECODE];
  wire raw_enable = mode[fewpix_front_end_pkg::RAW];
  wire sum_ready = correction_ready && raw_ready;
  wire sum_accepted = sum_valid && sum_ready;

  fewpix_front_end_control control (.saturated(sum_accepted && saturated), .*);

  fewpix_trigger_input trigger_input (.clk, .pin(trigger_in), .rising_edge(trigger_edge));
  fewpix_trigger_input marker_input (.clk, .pin(marker_in), .rising_edge(marker_edge));

  fewpix_adc adc (
      .half_period(adc_half_period), .cs_n(adc_cs_n), .sclk(adc_sclk), .d0(adc_d0), .d1(adc_d1), .*
  );

  fewpix_exposure_sequencer sequencer (.*);

  fewpix_correction correction (
      .rst(!run), .normalise_by_lamp(mode[fewpix_front_end_pkg::LAMP]),
      .sum_valid(sum_accepted && decode_enable), .sum_ready(correction_ready),
      .positive_exposure(exposure_index[0]), .m_axis_tdata(measurement[15:0]),
      .m_axis_tlast(measurement[16]), .m_axis_tvalid(measurement_valid),
      .m_axis_tready(measurement_ready), .*
  );

  fewpix_fifo #(.WIDTH(17), .DEPTH(FIFO_DEPTH), .STYLE("block")) measurement_fifo (
      .clk, .rst(!run), .s_axis_tdata(measurement), .s_axis_tvalid(measurement_valid),
      .s_axis_tready(measurement_ready), .m_axis_tdata(fifo_data), .m_axis_tvalid(fifo_valid),
      .m_axis_tready
  );

  fewpix_fifo #(.WIDTH(50), .DEPTH(FIFO_DEPTH), .STYLE("block")) raw_fifo (
      .clk, .rst(!run), .s_axis_tdata({last_exposure, lamp_sum, saturated, detector_sum}),
      .s_axis_tvalid(sum_accepted && raw_enable), .s_axis_tready(raw_ready),
      .m_axis_tdata({m_axis_raw_tlast, raw_lamp, raw_saturated, raw_detector}),
      .m_axis_tvalid(m_axis_raw_tvalid), .m_axis_tready(m_axis_raw_tready)
  );

  assign m_axis_raw_tdata = {8'd0, raw_lamp, raw_saturated, 7'd0, raw_detector};
  assign m_axis_raw_tkeep = '1;

  assign {m_axis_tlast, m_axis_tdata} = run ? fifo_data : {s_axis_tlast, s_axis_tdata};
  assign m_axis_tvalid = run ? fifo_valid : s_axis_tvalid;
  assign s_axis_tready = !run && m_axis_tready;
endmodule

`default_nettype wire
