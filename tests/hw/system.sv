`default_nettype none

// The front end connected to the decoder, as in the overlay. cocotb drives the internal signals.
module system #(
    parameter int LANES = 1  // pixels in one output beat
);
  logic aclk, aresetn, adc_cs_n, adc_sclk, adc_d0, adc_d1, trigger_out, trigger_in, marker_in;
  logic [15:0] s_axis_tdata, measurements_tdata;
  logic [63:0] raw_tdata;
  logic [8*LANES-1:0] m_axis_tdata;
  logic [LANES-1:0] m_axis_tkeep;
  logic [7:0] raw_tkeep;
  logic s_axis_tvalid, s_axis_tready, s_axis_tlast, m_axis_tvalid, m_axis_tready, m_axis_tlast;
  logic measurements_tvalid, measurements_tready, measurements_tlast;
  logic raw_tvalid, raw_tready, raw_tlast;

`define REGISTERS(p) \
  logic [7:0] p``_awaddr, p``_araddr; \
  logic [31:0] p``_wdata, p``_rdata; \
  logic [3:0] p``_wstrb; \
  logic [1:0] p``_bresp, p``_rresp; \
  logic p``_awvalid, p``_awready, p``_wvalid, p``_wready, p``_bvalid, p``_bready; \
  logic p``_arvalid, p``_arready, p``_rvalid, p``_rready;
`define STREAM(port, net) \
  .port``_tdata(net``_tdata), .port``_tvalid(net``_tvalid), .port``_tready(net``_tready), \
  .port``_tlast(net``_tlast)

  `REGISTERS(s_axi)
  `REGISTERS(decoder)

  fewpix_front_end front_end (
      `STREAM(m_axis, measurements), `STREAM(m_axis_raw, raw), .m_axis_raw_tkeep(raw_tkeep), .*
  );

  fewpix_ip decoder (
      `STREAM(s_axis, measurements),
      .s_axi_awaddr(decoder_awaddr), .s_axi_awvalid(decoder_awvalid), .s_axi_awready(decoder_awready),
      .s_axi_wdata(decoder_wdata), .s_axi_wstrb(decoder_wstrb), .s_axi_wvalid(decoder_wvalid),
      .s_axi_wready(decoder_wready), .s_axi_bresp(decoder_bresp), .s_axi_bvalid(decoder_bvalid),
      .s_axi_bready(decoder_bready), .s_axi_araddr(decoder_araddr), .s_axi_arvalid(decoder_arvalid),
      .s_axi_arready(decoder_arready), .s_axi_rdata(decoder_rdata), .s_axi_rresp(decoder_rresp),
      .s_axi_rvalid(decoder_rvalid), .s_axi_rready(decoder_rready), .*
  );
endmodule

`default_nettype wire
