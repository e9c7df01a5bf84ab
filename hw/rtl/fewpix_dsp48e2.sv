`default_nettype none

// One lane of fewpix_dsp_chain as a DSP48E2 primitive, with its A, B, M and P registers:
// sum = weight * tap + addend. It exists only in synthesis; simulation uses the chain's equivalent
// behavioural lane. Latency: 3 cycles from `weight` and `tap`, 2 from `fabric_in`, and 1 from
// `cascade_in`.
module fewpix_dsp48e2 #(
    parameter bit ADD_CASCADE = 0,  // the addend is `cascade_in`
    parameter bit ADD_FABRIC = 0    // the addend is `fabric_in`; with neither, it is zero
) (
    input  wire         clk,          // clock
    input  wire         load_weight,  // clock enable of the weight register
    input  wire  [26:0] weight,       // signed multiplicand
    input  wire  [17:0] tap,          // signed multiplier
    input  wire  [47:0] cascade_in,   // `cascade_out` of the previous DSP; 0 unless ADD_CASCADE
    input  wire  [47:0] fabric_in,    // `sum` of the previous DSP; 0 unless ADD_FABRIC
    output logic [47:0] cascade_out,  // the sum, on the dedicated route to the next DSP
    output logic [47:0] sum           // the sum, to the fabric
);
`ifdef SYNTHESIS
  // OPMODE is {W, Z, Y, X} (AMD UG579): W is 0, Z is PCIN, C or 0, and X + Y is the product.
  localparam logic [2:0] Z_SELECT = ADD_CASCADE ? 3'b001 : ADD_FABRIC ? 3'b011 : 3'b000;

  DSP48E2 #(
      .AREG(1), .ACASCREG(1), .BREG(1), .BCASCREG(1), .CREG(1), .MREG(1), .PREG(1), .ADREG(0),
      .DREG(0), .INMODEREG(0), .OPMODEREG(0), .ALUMODEREG(0), .CARRYINREG(0), .CARRYINSELREG(0)
  ) dsp (
      .CLK(clk), .A({{3{weight[26]}}, weight}), .B(tap), .C(fabric_in), .D(27'd0),
      .PCIN(cascade_in), .P(sum), .PCOUT(cascade_out),
      .OPMODE({2'b00, Z_SELECT, 4'b0101}), .ALUMODE(4'd0), .INMODE(5'd0), .CARRYINSEL(3'd0),
      .ACIN(30'd0), .BCIN(18'd0), .CARRYIN(1'b0), .CARRYCASCIN(1'b0), .MULTSIGNIN(1'b0),
      .CEA2(load_weight), .CEB2(1'b1), .CEC(ADD_FABRIC), .CEM(1'b1), .CEP(1'b1),
      .CEA1(1'b0), .CEB1(1'b0), .CEAD(1'b0), .CED(1'b0), .CEALUMODE(1'b0), .CECARRYIN(1'b0),
      .CECTRL(1'b0), .CEINMODE(1'b0),
      .RSTA(1'b0), .RSTB(1'b0), .RSTC(1'b0), .RSTD(1'b0), .RSTM(1'b0), .RSTP(1'b0), .RSTCTRL(1'b0),
      .RSTALLCARRYIN(1'b0), .RSTALUMODE(1'b0), .RSTINMODE(1'b0)
  );
`endif
endmodule

`default_nettype wire
