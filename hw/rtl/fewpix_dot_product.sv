`default_nettype none

// Computes PE dot products for each of VECTORS vectors of SIMD taps each cycle, with the weights at
// `address`. The lanes form chains of CHAIN_LENGTH multipliers, in LUTs or DSPs, whose sums are
// added in sequence; the last chain may be shorter. A DSP chain is split into cascades of at most
// CASCADE_LENGTH. Latency from `taps`: CHAIN_LENGTH + SPLIT_COUNT + CHAIN_COUNT + 2 cycles.
//
// With BATCH above 1, each multiplier keeps its weight for BATCH cycles, from `batch_start`, and
// BATCH adjacent chains share their weight banks. Each chain runs 1 cycle after the previous one,
// so the words at the BATCH addresses of a batch go to those chains in turn.
module fewpix_dot_product #(
    parameter int SIMD = 4,           // input channels in a group
    parameter int PE = 2,             // output channels in a fold
    parameter int VECTORS = 1,        // vectors of taps that share the weights
    parameter int BATCH = 1,          // consecutive vectors that share the weights
    parameter int CHAIN_LENGTH = 2,   // multipliers in a chain
    parameter int CASCADE_LENGTH = CHAIN_LENGTH,  // maximum DSPs in a cascade
    parameter int BITS = 8,           // width of a tap
    parameter bit SIGNED = 0,         // whether taps are signed
    parameter int WEIGHT_BITS = 6,    // width of a weight
    parameter bit USE_LUTS = 0,       // multiply in LUTs instead of DSPs
    parameter bit USE_DSP48E2 = 0,    // the part is an UltraScale+
    parameter int PAIR_SHIFT = 19,    // bit offset of a DSP's second weight; 0 for none
    parameter int SUM_BITS = 20,      // width of a dot product
    parameter int DEPTH = 4,          // words in each weight bank
    parameter int TABLE_ID = 1,       // table number of the first weight bank
    parameter STYLE = "distributed",  // RAM style: distributed, block or ultra
    parameter bit PRESET = 0,         // initialise the tables from table*.mem
    parameter int LOAD_BITS = 64,     // width of `load_bus`
    parameter int ADDRESS_BITS = DEPTH > 1 ? $clog2(DEPTH) : 1  // width of `address` (derived)
) (
    input  wire                            clk,          // clock
    input  wire  [          LOAD_BITS-1:0] load_bus,     // table writes; see fewpix_load_port
    input  wire  [       ADDRESS_BITS-1:0] address,      // weight address, 2 cycles before `taps`
    input  wire                            batch_start,  // `taps` is the first vector of a batch
    input  wire  [  VECTORS*SIMD*BITS-1:0] taps,         // SIMD input values of each vector
    output logic [VECTORS*PE*SUM_BITS-1:0] sums          // PE signed dot products of each vector
);
  localparam int CHAIN_COUNT = (SIMD + CHAIN_LENGTH - 1) / CHAIN_LENGTH;
  localparam int SPLIT_COUNT = (CHAIN_LENGTH - 1) / CASCADE_LENGTH;
  localparam int CHAIN_PES = USE_LUTS ? PE : PAIR_SHIFT > 0 ? 2 : 1;  // outputs of one chain
  localparam int SLICES = PE / CHAIN_PES;  // chains that share one vector's taps
  localparam int SLICE_BITS = CHAIN_PES * WEIGHT_BITS;
  // A block RAM may be placed far from the multipliers, so its read has an extra register.
  localparam int EXTRA_LATENCY = 88'(STYLE) == "distributed" ? 0 : 1;
  localparam int MAX_SKEW = CHAIN_LENGTH + SPLIT_COUNT + CHAIN_COUNT - 2;
  localparam int ADDRESS_DELAYS = MAX_SKEW - BATCH + 3 - EXTRA_LATENCY;

  if (PE % CHAIN_PES != 0) begin : g_check
    $error("PE must be even if PAIR_SHIFT is set");
  end
  if (BATCH > 1 && SIMD % (BATCH * CHAIN_LENGTH) != 0) begin : g_batch_check
    $error("BATCH * CHAIN_LENGTH must divide SIMD if BATCH is above 1");
  end
  if (USE_LUTS && SPLIT_COUNT > 0) begin : g_split_check
    $error("CASCADE_LENGTH must not be below CHAIN_LENGTH when USE_LUTS is set");
  end

  for (genvar delay = 0; delay < ADDRESS_DELAYS; delay++) begin : g_delay
    logic [ADDRESS_BITS-1:0] address_q;
    if (delay == 0) begin : g_first
      assign address_q = address;
    end else begin : g_next
      always_ff @(posedge clk) address_q <= g_delay[delay-1].address_q;
    end
  end

  // Bit i is `batch_start`, delayed by i cycles.
  logic [MAX_SKEW:0] batch_starts;
  assign batch_starts[0] = batch_start;
  for (genvar skew = 1; skew <= MAX_SKEW; skew++) begin : g_batch_start
    logic start_q;
    always_ff @(posedge clk) start_q <= batch_starts[skew-1];
    assign batch_starts[skew] = start_q;
  end

  for (genvar c = 0; c < CHAIN_COUNT; c++) begin : g_chain
    localparam int LENGTH = c < CHAIN_COUNT - 1 ? CHAIN_LENGTH : SIMD - c * CHAIN_LENGTH;
    // A shorter chain starts later, so that it too ends 1 cycle after the previous chain.
    localparam int START = c + CHAIN_LENGTH + SPLIT_COUNT - LENGTH - (LENGTH - 1) / CASCADE_LENGTH;
    logic [VECTORS*LENGTH*BITS-1:0] taps_q;
    logic [LENGTH-1:0] load;

    for (genvar i = 0; i < LENGTH; i++) begin : g_lane
      localparam int SKEW = START + i + i / CASCADE_LENGTH;
      logic [PE*WEIGHT_BITS-1:0] weight_word;

      assign load[i] = BATCH == 1 || batch_starts[SKEW];

      for (genvar v = 0; v < VECTORS; v++) begin : g_vector
        fewpix_delay #(.WIDTH(BITS), .CYCLES(SKEW)) skew_delay (
            .clk, .in(taps[(v*SIMD+c*CHAIN_LENGTH+i)*BITS+:BITS]),
            .out(taps_q[(v*LENGTH+i)*BITS+:BITS])
        );
      end

      if (c % BATCH == 0) begin : g_bank
        logic [PE*WEIGHT_BITS-1:0] data;

        fewpix_table #(
            .TABLE_ID(TABLE_ID + c / BATCH * CHAIN_LENGTH + i), .WIDTH(PE * WEIGHT_BITS),
            .DEPTH(DEPTH), .STYLE(STYLE), .PRESET(PRESET), .LOAD_BITS(LOAD_BITS)
        ) bank (.clk, .load_bus, .address(g_delay[SKEW+1-EXTRA_LATENCY].address_q), .data);
        fewpix_delay #(.WIDTH(PE * WEIGHT_BITS), .CYCLES(EXTRA_LATENCY)) read_delay (
            .clk, .in(data), .out(weight_word)
        );
      end else begin : g_shared_bank
        assign weight_word = g_chain[c-c%BATCH].g_lane[i].weight_word;
      end
    end

    for (genvar p = 0; p < VECTORS * SLICES; p++) begin : g_slice
      wire [LENGTH*BITS-1:0] vector = taps_q[p/SLICES*LENGTH*BITS+:LENGTH*BITS];
      logic [LENGTH*SLICE_BITS-1:0] weights;
      logic [CHAIN_PES*SUM_BITS-1:0] chain_sum, sum_in, sum_out;
      logic [CHAIN_PES-1:0] carry;

      for (genvar i = 0; i < LENGTH; i++) begin : g_gather
        assign weights[i*SLICE_BITS+:SLICE_BITS] =
            g_lane[i].weight_word[p%SLICES*SLICE_BITS+:SLICE_BITS];
      end

      if (USE_LUTS) begin : g_luts
        fewpix_lut_chain #(
            .LENGTH(LENGTH), .OUTPUTS(CHAIN_PES), .BITS(BITS), .SIGNED(SIGNED),
            .WEIGHT_BITS(WEIGHT_BITS), .SUM_BITS(SUM_BITS)
        ) chain (.clk, .load, .taps(vector), .weights, .sums(chain_sum));
        assign carry = '0;
      end else begin : g_dsps
        localparam int PACKED_BITS = PAIR_SHIFT + WEIGHT_BITS + BITS + $clog2(LENGTH);
        /* verilator lint_off UNUSEDSIGNAL */  // upper bits exceed any model's accumulator bound
        logic [PACKED_BITS-1:0] sum;
        /* verilator lint_on UNUSEDSIGNAL */
        wire [SUM_BITS-1:0] upper = SUM_BITS'($signed(sum[PACKED_BITS-1:PAIR_SHIFT]));

        fewpix_dsp_chain #(
            .LENGTH(LENGTH), .CASCADE_LENGTH(CASCADE_LENGTH), .BITS(BITS), .SIGNED(SIGNED),
            .WEIGHT_BITS(WEIGHT_BITS), .PAIR_SHIFT(PAIR_SHIFT), .HOLD_WEIGHTS(BATCH > 1),
            .USE_DSP48E2(USE_DSP48E2)
        ) chain (.clk, .load, .taps(vector), .weights, .sum);

        if (PAIR_SHIFT > 0) begin : g_pair
          // A negative lower sum has borrowed 1 from the upper sum, which `carry` restores.
          assign chain_sum = {upper, SUM_BITS'($signed(sum[PAIR_SHIFT-1:0]))};
          assign carry = {sum[PAIR_SHIFT-1], 1'b0};
        end else begin : g_single
          assign chain_sum = upper;
          assign carry = '0;
        end
      end

      if (c == 0) begin : g_first
        assign sum_in = '0;
      end else begin : g_next
        assign sum_in = g_chain[c-1].g_slice[p].sum_out;
      end

      always_ff @(posedge clk)
        for (int k = 0; k < CHAIN_PES; k++)
          sum_out[k*SUM_BITS+:SUM_BITS] <=
              sum_in[k*SUM_BITS+:SUM_BITS] + chain_sum[k*SUM_BITS+:SUM_BITS] + SUM_BITS'(carry[k]);

      if (c == CHAIN_COUNT - 1) begin : g_last
        assign sums[p*CHAIN_PES*SUM_BITS+:CHAIN_PES*SUM_BITS] = sum_out;
      end
    end
  end
endmodule

`default_nettype wire
