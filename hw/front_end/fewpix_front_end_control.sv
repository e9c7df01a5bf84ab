`default_nettype none

// The front end's AXI4-Lite registers; fewpix_front_end_pkg holds the register map. As in the
// decoder, an invalid write is ignored and sets REFUSED. Stopping preserves the settings and the
// tables. Latency: a write takes effect 1 cycle after `write_valid`.
module fewpix_front_end_control (
    input  wire         clk,                // clock
    input  wire         rst,                // synchronous reset, active high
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
    input  wire         saturated,          // pulse: an exposure had a saturated sample
    input  wire         clipped,            // pulse: a measurement was clipped
    input  wire         trigger_missed,     // pulse: a trigger was early or late
    input  wire         sync_lost,          // pulse: the marker contradicts `exposure_index`
    input  wire         overrun,            // pulse: a trigger came while a stream was full
    input  wire         adc_absent,         // pulse: a conversion lacked its leading zeros
    input  wire  [15:0] frame_count,        // images acquired since `run` rose
    input  wire  [23:0] exposure_index,     // index of the current exposure
    output logic        run,                // acquisition is enabled
    output logic [15:0] requested_frames,   // images requested since `run` rose
    output logic [ 7:0] mode,               // MODE register
    output logic [31:0] period_cycles,      // cycles between triggers
    output logic [31:0] settle_cycles,      // cycles from a trigger to its first sample
    output logic [ 7:0] adc_half_period,    // cycles in half a period of SCLK
    output logic [12:0] sample_count,       // conversions in an exposure
    output logic [23:0] exposure_count,     // SLM frames in an image
    output logic [10:0] measurement_count,  // measurements per tile
    output logic [23:0] detector_offset,    // subtracted from `detector_sum`
    output logic [24:0] lamp_bias,          // added to `lamp_sum` to form the divisor
    output logic [23:0] negative_unit,      // multiplier of a negative exposure
    output logic [23:0] positive_unit,      // multiplier of a positive exposure
    output logic [24:0] dark_offset,        // added to each pair's difference
    output logic [23:0] gain_unit,          // divisor of each kernel's gain
    output logic        load_tile,          // write enable of the tile table
    output logic        load_kernel,        // write enable of the kernel table
    output logic [11:0] load_address,       // table write address
    output logic [71:0] load_word           // table write data
);
  logic [31:0] write_data, read_data, setup_id;
  logic [7:0] write_address;
  logic [6:0] flags, events;
  logic write_valid, write_all_bytes, refused;

  wire word_write = write_valid && write_all_bytes;
  wire stopped_write = word_write && !run;
  wire commit = stopped_write && write_address == fewpix_front_end_pkg::LOAD_COMMIT;

  fewpix_register_port register_port (.*);

  assign {load_tile, load_kernel} = {commit && !write_data[31], commit && write_data[31]};
  assign load_address = write_data[11:0];

  assign events[fewpix_front_end_pkg::SATURATED] = saturated;
  assign events[fewpix_front_end_pkg::CLIPPED] = clipped;
  assign events[fewpix_front_end_pkg::MISSED] = trigger_missed;
  assign events[fewpix_front_end_pkg::SLIPPED] = sync_lost;
  assign events[fewpix_front_end_pkg::OVERRUN] = overrun;
  assign events[fewpix_front_end_pkg::NO_ADC] = adc_absent;
  assign events[fewpix_front_end_pkg::REFUSED] = refused;

  always_ff @(posedge clk) begin
    refused <= write_valid && !stopped_write;
    flags <= flags | events;
    if (!run) requested_frames <= '0;
    if (stopped_write)
      case (write_address)
        fewpix_front_end_pkg::SETUP: setup_id <= write_data;
        fewpix_front_end_pkg::MODE: mode <= write_data[7:0];
        fewpix_front_end_pkg::PERIOD: period_cycles <= write_data;
        fewpix_front_end_pkg::SETTLE: settle_cycles <= write_data;
        fewpix_front_end_pkg::ADC_HALF: adc_half_period <= write_data[7:0];
        fewpix_front_end_pkg::SAMPLES: sample_count <= write_data[12:0];
        fewpix_front_end_pkg::EXPOSURES: exposure_count <= write_data[23:0];
        fewpix_front_end_pkg::READINGS: measurement_count <= write_data[10:0];
        fewpix_front_end_pkg::ZERO: detector_offset <= write_data[23:0];
        fewpix_front_end_pkg::LAMP_BIAS: lamp_bias <= write_data[24:0];
        fewpix_front_end_pkg::NEGATIVE_UNIT: negative_unit <= write_data[23:0];
        fewpix_front_end_pkg::POSITIVE_UNIT: positive_unit <= write_data[23:0];
        fewpix_front_end_pkg::DARK: dark_offset <= write_data[24:0];
        fewpix_front_end_pkg::GAIN_UNIT: gain_unit <= write_data[23:0];
        fewpix_front_end_pkg::LOAD_DATA: load_word <= {load_word[39:0], write_data};
        fewpix_front_end_pkg::LOAD_COMMIT: ;
        default: refused <= 1'b1;
      endcase
    if (word_write)
      case (write_address)
        fewpix_front_end_pkg::STATUS: {flags, refused} <= {flags & ~write_data[6:0] | events, 1'b0};
        fewpix_front_end_pkg::CONTROL: {run, refused} <= {write_data[0], 1'b0};
        fewpix_front_end_pkg::WANTED: {requested_frames, refused} <= {write_data[15:0], !run};
        default: ;
      endcase

    if (rst) {run, flags, setup_id} <= '0;
  end

  always_comb
    case (s_axi_araddr)
      fewpix_front_end_pkg::MAGIC: read_data = fewpix_front_end_pkg::MAGIC_VALUE;
      fewpix_front_end_pkg::STATUS: read_data = 32'(flags);
      fewpix_front_end_pkg::FRAMES: read_data = 32'(frame_count);
      fewpix_front_end_pkg::PLACE: read_data = 32'(exposure_index);
      fewpix_front_end_pkg::SETUP: read_data = setup_id;
      default: read_data = '0;
    endcase
endmodule

`default_nettype wire
