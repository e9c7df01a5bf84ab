`default_nettype none

// Computes the dot product of LENGTH taps and one output channel's weights in a DSP cascade. The
// inputs of lane i are skewed by i cycles. If PAIR_SHIFT is set, each DSP serves two output
// channels: its wide port carries upper * 2**PAIR_SHIFT + lower, and the stored upper weight is
// already decremented where the lower one is negative. The lower sum must fit PAIR_SHIFT bits.
//
// After every CASCADE_LENGTH lanes the partial sum passes through one more register, which delays
// the later lanes by a cycle. A DSP's cascade input has no register, so synthesis must route that
// sum through the fabric to the C port, and the placer may put each cascade in any column. Latency:
// LENGTH + (LENGTH - 1) / CASCADE_LENGTH + 2 cycles.
//
// Yosys infers only the multiplier of a DSP48E2, so with USE_DSP48E2 synthesis instantiates each
// lane as a primitive. Simulation always uses the behavioural lane.
(* use_dsp = "yes" *)
module fewpix_dsp_chain #(
    parameter int LENGTH = 2,               // number of lanes
    parameter int CASCADE_LENGTH = LENGTH,  // maximum DSPs in a cascade
    parameter int BITS = 8,                 // width of a tap
    parameter bit SIGNED = 0,               // whether taps are signed
    parameter int WEIGHT_BITS = 6,          // width of a weight
    parameter int PAIR_SHIFT = 19,          // bit offset of a DSP's second weight; 0 for none
    parameter bit HOLD_WEIGHTS = 0,         // keep a lane's weights while its `load` is low
    parameter bit USE_DSP48E2 = 0,          // the part is an UltraScale+
    parameter int OUTPUTS = PAIR_SHIFT > 0 ? 2 : 1,  // weights per DSP (derived)
    // width of `sum` (derived)
    parameter int SUM_BITS = PAIR_SHIFT + WEIGHT_BITS + BITS + $clog2(LENGTH)
) (
    input  wire                                   clk,      // clock
    input  wire  [                    LENGTH-1:0] load,     // a lane's `weights` are valid
    input  wire  [               LENGTH*BITS-1:0] taps,     // one input value per lane
    input  wire  [LENGTH*OUTPUTS*WEIGHT_BITS-1:0] weights,  // OUTPUTS weights per lane
    output logic [                  SUM_BITS-1:0] sum       // dot product, or packed pair of them
);
  localparam int PORT_BITS = PAIR_SHIFT + WEIGHT_BITS;
`ifdef SYNTHESIS
  localparam bit IN_SYNTHESIS = 1;
`else
  localparam bit IN_SYNTHESIS = 0;
`endif

  for (genvar i = 0; i < LENGTH; i++) begin : g_lane
    localparam bit CASCADED = i % CASCADE_LENGTH != 0;
    localparam bit SPLIT = i > 0 && !CASCADED;
    wire [WEIGHT_BITS-1:0] lower_weight = weights[i*OUTPUTS*WEIGHT_BITS+:WEIGHT_BITS];
    wire signed [BITS:0] tap = {SIGNED && taps[i*BITS+BITS-1], taps[i*BITS+:BITS]};
    wire load_weight = !HOLD_WEIGHTS || load[i];
    logic signed [PORT_BITS-1:0] weight;
    /* verilator lint_off UNUSEDSIGNAL */  // a cascade is inferred only at its full width
    logic signed [47:0] partial_sum, cascade_sum, previous_sum;
    /* verilator lint_on UNUSEDSIGNAL */

    if (PAIR_SHIFT > 0) begin : g_pair
      assign weight = {weights[(2*i+1)*WEIGHT_BITS+:WEIGHT_BITS],
                       PAIR_SHIFT'($signed(lower_weight))};
    end else begin : g_single
      assign weight = lower_weight;
    end

    if (i == 0) begin : g_first
      assign previous_sum = '0;
    end else begin : g_next
      assign previous_sum = CASCADED ? g_lane[i-1].cascade_sum : g_lane[i-1].partial_sum;
    end

    if (USE_DSP48E2 && IN_SYNTHESIS) begin : g_primitive
      wire [26:0] a = 27'(weight);
      wire [17:0] b = 18'(tap);
      wire [47:0] cascade_in = CASCADED ? previous_sum : '0, fabric_in = SPLIT ? previous_sum : '0;

      fewpix_dsp48e2 #(.ADD_CASCADE(CASCADED), .ADD_FABRIC(SPLIT)) dsp (
          .weight(a), .tap(b), .cascade_out(cascade_sum), .sum(partial_sum), .*
      );
    end else begin : g_inferred
      logic signed [BITS:0] tap_q;
      logic signed [PORT_BITS-1:0] weight_q;
      logic signed [PORT_BITS+BITS:0] product;

      always_ff @(posedge clk) begin
        tap_q <= tap;
        if (load_weight) weight_q <= weight;
        product <= weight_q * tap_q;
      end

      if (SPLIT) begin : g_split
        logic signed [47:0] addend;
        always_ff @(posedge clk) begin
          addend <= previous_sum;
          partial_sum <= addend + 48'(product);
        end
      end else if (CASCADED) begin : g_cascaded
        always_ff @(posedge clk) partial_sum <= previous_sum + 48'(product);
      end else begin : g_start
        always_ff @(posedge clk) partial_sum <= 48'(product);
      end
      assign cascade_sum = partial_sum;
    end
  end

  assign sum = SUM_BITS'(g_lane[LENGTH-1].partial_sum);
endmodule

`default_nettype wire
