// Compiles the sources after this file as synthesis does, with a model of the DSP48E2 primitive.
// The model has only the configuration that fewpix_dsp48e2 uses (AMD UG579), and stops on others.
`define SYNTHESIS

module DSP48E2 #(
    parameter int AREG = 1, ACASCREG = 1, BREG = 1, BCASCREG = 1, CREG = 1, MREG = 1, PREG = 1,
    parameter int ADREG = 1, DREG = 1, INMODEREG = 1, OPMODEREG = 1, ALUMODEREG = 1,
    parameter int CARRYINREG = 1, CARRYINSELREG = 1
) (
    input wire CLK, CEA1, CEA2, CEB1, CEB2, CEC, CED, CEAD, CEM, CEP, CEALUMODE, CECARRYIN, CECTRL,
    input wire CEINMODE, CARRYIN, CARRYCASCIN, MULTSIGNIN,
    input wire RSTA, RSTB, RSTC, RSTD, RSTM, RSTP, RSTCTRL, RSTALLCARRYIN, RSTALUMODE, RSTINMODE,
    input wire [29:0] A, ACIN,
    input wire [17:0] B, BCIN,
    input wire [47:0] C, PCIN,
    input wire [26:0] D,
    input wire [8:0] OPMODE,
    input wire [4:0] INMODE,
    input wire [3:0] ALUMODE,
    input wire [2:0] CARRYINSEL,
    output logic [47:0] P, PCOUT
);
  localparam bit HAS_DATA_REGISTERS =
      AREG == 1 && BREG == 1 && CREG == 1 && MREG == 1 && PREG == 1;
  localparam bit HAS_MODE_REGISTERS =
      INMODEREG + OPMODEREG + ALUMODEREG + CARRYINREG + CARRYINSELREG > 0;

  logic signed [47:0] a, b, c, m;

  wire [2:0] z_select = OPMODE[6:4];
  wire multiplies_and_adds = {OPMODE[8:7], OPMODE[3:0]} == 6'b00_0101 && z_select inside {0, 1, 3}
      && {INMODE, ALUMODE, CARRYINSEL, CARRYIN, RSTA, RSTB, RSTC, RSTM, RSTP} == '0;

  always_ff @(posedge CLK) begin
    if (!HAS_DATA_REGISTERS || HAS_MODE_REGISTERS || !multiplies_and_adds)
      $fatal(1, "unsupported DSP48E2 configuration");
    if (CEA2) a <= 48'($signed(A[26:0]));
    if (CEB2) b <= 48'($signed(B));
    if (CEC) c <= C;
    if (CEM) m <= a * b;
    if (CEP) P <= m + (z_select == 1 ? PCIN : z_select == 3 ? c : '0);
  end
  assign PCOUT = P;
endmodule
