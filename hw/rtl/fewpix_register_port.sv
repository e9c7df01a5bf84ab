`default_nettype none

// An AXI4-Lite slave port for a block of 32-bit registers. Every response is OKAY, because a bus
// error would terminate the host's process.
//
// A write is accepted once both its address and its data are valid, is presented for the one cycle
// of `write_valid`, and is then acknowledged. Latency: 4 cycles a write, 2 cycles a read.
module fewpix_register_port (
    input  wire         clk,              // clock
    input  wire         rst,              // synchronous reset, active high
    input  wire  [ 7:0] s_axi_awaddr,     // AXI4-Lite write address
    input  wire         s_axi_awvalid,    // AXI4-Lite write address: valid
    output logic        s_axi_awready,    // AXI4-Lite write address: ready
    input  wire  [31:0] s_axi_wdata,      // AXI4-Lite write data
    input  wire  [ 3:0] s_axi_wstrb,      // AXI4-Lite write data: byte enables
    input  wire         s_axi_wvalid,     // AXI4-Lite write data: valid
    output logic        s_axi_wready,     // AXI4-Lite write data: ready
    output logic [ 1:0] s_axi_bresp,      // AXI4-Lite write response, always OKAY
    output logic        s_axi_bvalid,     // AXI4-Lite write response: valid
    input  wire         s_axi_bready,     // AXI4-Lite write response: ready
    input  wire         s_axi_arvalid,    // AXI4-Lite read address: valid
    output logic        s_axi_arready,    // AXI4-Lite read address: ready
    output logic [31:0] s_axi_rdata,      // AXI4-Lite read data
    output logic [ 1:0] s_axi_rresp,      // AXI4-Lite read response, always OKAY
    output logic        s_axi_rvalid,     // AXI4-Lite read data: valid
    input  wire         s_axi_rready,     // AXI4-Lite read data: ready
    output logic        write_valid,      // pulse: a write is presented
    output logic        write_all_bytes,  // all four byte enables are set
    output logic [ 7:0] write_address,    // byte address of the register
    output logic [31:0] write_data,       // value written
    input  wire  [31:0] read_data         // combinational decode of `s_axi_araddr`
);
  // Registers with no reset must not be written by this port's power-up state.
  initial write_valid = 1'b0;

  assign s_axi_wready = s_axi_awready;
  assign s_axi_arready = !s_axi_rvalid;
  assign {s_axi_bresp, s_axi_rresp} = '0;

  always @(posedge clk) begin
    s_axi_awready <=
        s_axi_awvalid && s_axi_wvalid && !s_axi_awready && !write_valid && !s_axi_bvalid;
    write_valid <= s_axi_awready;
    {write_address, write_data, write_all_bytes} <= {s_axi_awaddr, s_axi_wdata, &s_axi_wstrb};
    s_axi_bvalid <= write_valid || (s_axi_bvalid && !s_axi_bready);

    s_axi_rvalid <= s_axi_rvalid ? !s_axi_rready : s_axi_arvalid;
    if (!s_axi_rvalid) s_axi_rdata <= read_data;

    if (rst) {s_axi_awready, write_valid, s_axi_bvalid, s_axi_rvalid} <= '0;
  end
endmodule

`default_nettype wire
