`default_nettype none

// The decoder's AXI4-Lite registers; fewpix_registers_pkg holds the register map. An invalid write
// is ignored and sets REFUSED. `measurement_count` and the tables belong to the loaded model, so
// `rst` does not change them. Latency: a write takes effect 1 cycle after `write_valid`.
module fewpix_control #(
    parameter int DESIGN_ID = 0,         // value of the DESIGN register
    parameter int WEIGHTS_ID = 0,        // initial value of the WEIGHTS register
    parameter int MAX_WIDTH = 64,        // maximum frame width in pixels
    parameter int MAX_MEASUREMENTS = 4,  // maximum measurements per tile
    parameter int LOAD_BITS = 65         // width of `load_bus`
) (
    input  wire                  clk,                // clock
    input  wire                  rst,                // synchronous reset, active high
    input  wire  [          7:0] s_axi_awaddr,       // AXI4-Lite write address
    input  wire                  s_axi_awvalid,      // AXI4-Lite write address: valid
    output logic                 s_axi_awready,      // AXI4-Lite write address: ready
    input  wire  [         31:0] s_axi_wdata,        // AXI4-Lite write data
    input  wire  [          3:0] s_axi_wstrb,        // AXI4-Lite write data: byte enables
    input  wire                  s_axi_wvalid,       // AXI4-Lite write data: valid
    output logic                 s_axi_wready,       // AXI4-Lite write data: ready
    output logic [          1:0] s_axi_bresp,        // AXI4-Lite write response, always OKAY
    output logic                 s_axi_bvalid,       // AXI4-Lite write response: valid
    input  wire                  s_axi_bready,       // AXI4-Lite write response: ready
    input  wire  [          7:0] s_axi_araddr,       // AXI4-Lite read address
    input  wire                  s_axi_arvalid,      // AXI4-Lite read address: valid
    output logic                 s_axi_arready,      // AXI4-Lite read address: ready
    output logic [         31:0] s_axi_rdata,        // AXI4-Lite read data
    output logic [          1:0] s_axi_rresp,        // AXI4-Lite read response, always OKAY
    output logic                 s_axi_rvalid,       // AXI4-Lite read data: valid
    input  wire                  s_axi_rready,       // AXI4-Lite read data: ready
    input  wire                  in_packet,          // an input packet is in progress
    input  wire                  packet_start,       // pulse: a packet has started
    input  wire                  short_packet,       // pulse: TLAST came before the frame's end
    input  wire                  long_packet,        // pulse: no TLAST at the frame's end
    input  wire                  clipped,            // pulse: a measurement was clipped
    input  wire                  frame_done,         // pulse: a frame's last beat was sent
    output logic                 restart,  // pulse: flush the pipeline after a reset or a new size
    output logic [         15:0] height,             // frame height in pixels
    output logic [         15:0] width,              // frame width in pixels
    output logic [         15:0] measurement_count,  // measurements per tile
    output logic [LOAD_BITS-1:0] load_bus            // table writes; see fewpix_load_port
);
  localparam int DATA_BITS = LOAD_BITS - fewpix_registers_pkg::LOAD_HEADER_BITS;

  logic [31:0] weights_id, frame_count, flags, write_data, read_data, load_address;
  logic [15:0] pending_frames;
  logic [7:0] write_address;
  logic write_valid, write_all_bytes, load_write, frame_done_q;
  logic [DATA_BITS-1:0] load_data;

  initial load_write = 1'b0;
  initial measurement_count = 16'(MAX_MEASUREMENTS);

  wire busy = in_packet || packet_start || pending_frames != 0;
  assign load_bus = {load_data, load_write, load_address};

  fewpix_register_port register_port (.*);

  wire word_write = write_valid && write_all_bytes;
  wire idle_write = word_write && !busy;
  wire size_write = idle_write && write_data != 0 && write_data[31:16] == 0;
  wire set_status = word_write && write_address == fewpix_registers_pkg::STATUS;
  wire set_reset = word_write && write_address == fewpix_registers_pkg::RESET;
  wire set_height = size_write && write_address == fewpix_registers_pkg::HEIGHT;
  wire set_width = size_write && write_address == fewpix_registers_pkg::WIDTH
                && write_data <= MAX_WIDTH;
  wire set_measurements = size_write && write_address == fewpix_registers_pkg::READINGS
                       && write_data <= MAX_MEASUREMENTS;
  wire set_data = idle_write && write_address == fewpix_registers_pkg::LOAD_DATA;
  wire set_commit = idle_write && write_address == fewpix_registers_pkg::LOAD_COMMIT;
  wire refused = write_valid && !(set_status || set_reset || set_height || set_width
                                  || set_measurements || set_data || set_commit);
  wire [31:0] events = (short_packet ? fewpix_registers_pkg::SHORT : '0)
                     | (long_packet ? fewpix_registers_pkg::LONG : '0)
                     | (clipped ? fewpix_registers_pkg::CLIPPED : '0)
                     | (refused ? fewpix_registers_pkg::REFUSED : '0);

  // The pipeline's reset follows `restart` by 1 cycle, and its events follow by 2.
  logic [1:0] clear_pipeline;
  wire clear = rst || set_reset || clear_pipeline != 0;

  always @(posedge clk) begin
    restart <= rst || set_reset || set_height || set_width || set_measurements;
    clear_pipeline <= {clear_pipeline[0], rst || set_reset};
    if (set_height) height <= write_data[15:0];
    if (set_width) width <= write_data[15:0];
    if (set_measurements) measurement_count <= write_data[15:0];
    if (set_data) load_data <= DATA_BITS'({load_data, write_data});
    if (set_commit) load_address <= write_data;
    load_write <= set_commit;
    frame_done_q <= frame_done;
    frame_count <= frame_count + 32'(frame_done_q);
    pending_frames <= pending_frames + 16'(packet_start) - 16'(frame_done_q);
    flags <= flags & ~(set_status ? write_data : '0) | events;
    if (clear) {frame_done_q, frame_count, pending_frames, flags} <= '0;
    if (rst) {height, width} <= {2{16'(MAX_WIDTH)}};
  end

  fewpix_config_register #(
      .TABLE_ID(0), .WIDTH(32), .VALUE(WEIGHTS_ID), .LOAD_BITS(LOAD_BITS)
  ) weights_register (.clk, .load_bus, .value(weights_id));

  always_comb
    case (s_axi_araddr)
      fewpix_registers_pkg::MAGIC: read_data = fewpix_registers_pkg::MAGIC_VALUE;
      fewpix_registers_pkg::DESIGN: read_data = DESIGN_ID;
      fewpix_registers_pkg::WEIGHTS: read_data = weights_id;
      fewpix_registers_pkg::MAX_WIDTH: read_data = MAX_WIDTH;
      fewpix_registers_pkg::MAX_READINGS: read_data = MAX_MEASUREMENTS;
      fewpix_registers_pkg::STATUS: read_data = flags | (busy ? fewpix_registers_pkg::BUSY : '0);
      fewpix_registers_pkg::FRAMES: read_data = frame_count;
      fewpix_registers_pkg::HEIGHT: read_data = 32'(height);
      fewpix_registers_pkg::WIDTH: read_data = 32'(width);
      fewpix_registers_pkg::READINGS: read_data = 32'(measurement_count);
      default: read_data = '0;
    endcase
endmodule

`default_nettype wire
