`default_nettype none

// Converts the sums of each exposure into the decoder's measurements, one packet an image.
// fewpix.board.front_end.setup holds the bit-exact Python model of:
//
//   exposure    = (detector_sum - detector_offset) * unit / (lamp_sum + lamp_bias)
//   difference  = dark_offset + positive exposure - negative exposure
//   measurement = clip(round((difference * gain / gain_unit + offset) * flat_gain))
//
// Border mapping gives the tiles at a border other scales, so the tile table holds each tile's base
// address in the kernel table. One serial multiplier and divider performs every step. Latency:
// about 55 cycles for a negative exposure, and 160 for a positive one.
module fewpix_correction (
    input  wire                clk,                // clock
    input  wire                rst,                // synchronous reset, active high
    input  wire                normalise_by_lamp,  // include `lamp_sum` in the divisor
    input  wire         [10:0] measurement_count,  // measurements per tile
    input  wire         [23:0] detector_offset,    // subtracted from `detector_sum`
    input  wire  signed [24:0] lamp_bias,          // added to `lamp_sum` to form the divisor
    input  wire         [23:0] negative_unit,      // multiplier of a negative exposure
    input  wire         [23:0] positive_unit,      // multiplier of a positive exposure
    input  wire  signed [24:0] dark_offset,        // added to each pair's difference
    input  wire         [23:0] gain_unit,          // divisor of each kernel's gain
    input  wire                load_tile,          // write enable of the tile table
    input  wire                load_kernel,        // write enable of the kernel table
    input  wire         [11:0] load_address,       // table write address
    input  wire         [71:0] load_word,          // table write data
    input  wire                sum_valid,          // the sums are valid
    output logic               sum_ready,          // the sums are accepted
    input  wire         [23:0] detector_sum,       // sum of an exposure's detector samples
    input  wire         [23:0] lamp_sum,           // sum of an exposure's lamp samples
    input  wire                positive_exposure,  // the sums are of a positive pattern
    input  wire                last_exposure,      // this is an image's last exposure
    output logic signed [15:0] m_axis_tdata,       // output stream: data
    output logic               m_axis_tvalid,      // output stream: valid
    input  wire                m_axis_tready,      // output stream: ready
    output logic               m_axis_tlast,       // output stream: last beat of a packet
    output logic               clipped             // pulse: a measurement was clipped
);
  localparam int BITS = fewpix_front_end_pkg::WORD_BITS;
  localparam int FRAC_BITS = fewpix_front_end_pkg::READING_FRAC;
  localparam int TILES = fewpix_front_end_pkg::TILES;
  localparam int KERNELS = fewpix_front_end_pkg::KERNELS;
  localparam int KERNEL_BITS = $clog2(KERNELS);
  localparam int OFFSET_SHIFT = FRAC_BITS - fewpix_front_end_pkg::OFFSET_FRAC;

  typedef enum logic [2:0] {IDLE, EXPOSURE, GAIN, FLAT, COMPARE, CLIP, SEND} state_t;

  state_t state;
  logic [31:0] tile_word;
  logic [71:0] kernel_word;
  logic [$clog2(TILES)-1:0] tile_index;
  logic [KERNEL_BITS-1:0] kernel_index, kernel_address, kernel_base;
  logic [fewpix_front_end_pkg::FLAT_BITS-1:0] flat_gain;
  logic [fewpix_front_end_pkg::GAIN_BITS-1:0] gain;
  logic signed [fewpix_front_end_pkg::OFFSET_BITS-1:0] offset;
  logic signed [15:0] lower_limit, upper_limit;
  logic gain_negative, is_positive, last_kernel, start, done, underflow, overflow;
  logic signed [BITS+2:0] operand, addend;
  logic signed [BITS:0] divisor, result;

  fewpix_ram #(.WIDTH(32), .DEPTH(TILES), .STYLE("block")) tile_table (
      .clk, .write(load_tile), .write_address(load_address), .write_data(load_word[31:0]),
      .read(1'b1), .read_address(tile_index), .read_data(tile_word)
  );

  fewpix_ram #(.WIDTH(72), .DEPTH(KERNELS), .STYLE("block")) kernel_table (
      .clk, .write(load_kernel), .write_address(load_address[KERNEL_BITS-1:0]),
      .write_data(load_word), .read(1'b1), .read_address(kernel_address), .read_data(kernel_word)
  );

  fewpix_divider #(.BITS(BITS)) divider (
      .clk, .rst, .start, .multiplicand(operand), .done, .result,
      .multiplier_negative(state == EXPOSURE ? !is_positive : state == GAIN && gain_negative),
      .multiplier(state == GAIN ? BITS'(gain) : state == FLAT ? BITS'(flat_gain)
                  : is_positive ? positive_unit : negative_unit),
      .denominator(state == GAIN ? {1'b0, gain_unit}
                   : state == FLAT ? (BITS + 1)'(1 << fewpix_front_end_pkg::FLAT_FRAC) : divisor)
  );

  // Each step's result is added to `addend`, and the sum is the next step's operand.
  wire signed [BITS+2:0] sum = (BITS + 3)'(result) + addend;
  wire signed [BITS+2-FRAC_BITS:0] rounded = operand[BITS+2:FRAC_BITS];
  assign sum_ready = state == IDLE;
  assign m_axis_tvalid = state == SEND;
  assign clipped = state == CLIP && (underflow || overflow);

  always_ff @(posedge clk) begin
    // These registers have the whole EXPOSURE state to follow `tile_index` and `kernel_index`.
    {flat_gain, kernel_base} <= tile_word;
    {gain_negative, gain, offset, lower_limit, upper_limit} <= kernel_word;
    kernel_address <= kernel_base + kernel_index;
    last_kernel <= 11'(kernel_index) + 1'b1 == measurement_count;
    underflow <= rounded < (BITS + 3 - FRAC_BITS)'(lower_limit);
    overflow <= rounded > (BITS + 3 - FRAC_BITS)'(upper_limit);
    start <= 1'b0;
    if (done) operand <= sum;

    case (state)
      IDLE:
        if (sum_valid) begin
          operand <= (BITS + 3)'(detector_sum) - (BITS + 3)'(detector_offset);
          divisor <= lamp_bias + (normalise_by_lamp ? {1'b0, lamp_sum} : '0);
          {is_positive, m_axis_tlast, start} <= {positive_exposure, last_exposure, 1'b1};
          state <= EXPOSURE;
        end
      EXPOSURE:
        if (done) begin
          addend <= is_positive ? (BITS + 3)'(offset) <<< OFFSET_SHIFT : sum;
          start <= is_positive;
          state <= is_positive ? GAIN : IDLE;
        end
      GAIN:
        if (done) begin
          addend <= (BITS + 3)'(1 << FRAC_BITS - 1);
          start <= 1'b1;
          state <= FLAT;
        end
      FLAT: if (done) state <= COMPARE;
      COMPARE: state <= CLIP;
      CLIP: begin
        m_axis_tdata <= underflow ? lower_limit : overflow ? upper_limit : rounded[15:0];
        state <= SEND;
      end
      default:
        if (m_axis_tready) begin
          kernel_index <= last_kernel ? '0 : kernel_index + 1'b1;
          tile_index <= m_axis_tlast ? '0 : tile_index + $clog2(TILES)'(last_kernel);
          state <= IDLE;
        end
    endcase

    if (rst || state == SEND) addend <= (BITS + 3)'(dark_offset);
    if (rst) begin
      state <= IDLE;
      {tile_index, kernel_index, start} <= '0;
    end
  end
endmodule

`default_nettype wire
