`default_nettype none

// The FIFO on one branch of a skip connection. It packs WORD_BEATS beats into a word, so that
// narrow beats fill a wide RAM; a beat is output only once its word is complete. A deep FIFO is a
// series of segments, because one memory of many blocks would need a slow read multiplexer.
// Throughput: 1 beat a cycle. Latency: WORD_BEATS - 1 cycles, plus 2 for each segment.
module fewpix_skip_fifo #(
    parameter int WIDTH = 8,              // width of a beat in bits
    parameter int WORD_BEATS = 1,         // beats in a RAM word
    parameter int DEPTH = 16,             // minimum capacity in words
    parameter int SEGMENT_DEPTH = 8192,   // words in each segment but the last
    /* verilator lint_off UNUSEDPARAM */  // a single segment uses only LAST_STYLE
    parameter STYLE = "distributed",      // RAM style of each segment but the last
    /* verilator lint_on UNUSEDPARAM */
    parameter LAST_STYLE = "distributed"  // RAM style of the last segment
) (
    input  wire              clk,            // clock
    input  wire              rst,            // synchronous reset, active high
    input  wire  [WIDTH-1:0] s_axis_tdata,   // input stream: data
    input  wire              s_axis_tvalid,  // input stream: valid
    output logic             s_axis_tready,  // input stream: ready
    output logic [WIDTH-1:0] m_axis_tdata,   // output stream: data
    output logic             m_axis_tvalid,  // output stream: valid
    input  wire              m_axis_tready   // output stream: ready
);
  localparam int SEGMENTS = (DEPTH + SEGMENT_DEPTH - 1) / SEGMENT_DEPTH;
  localparam int LAST = SEGMENTS - 1;
  localparam int LAST_DEPTH = DEPTH - LAST * SEGMENT_DEPTH;
  localparam int WORD_BITS = WORD_BEATS * WIDTH;

  logic [(SEGMENTS+1)*WORD_BITS-1:0] data;
  logic [SEGMENTS:0] valid, ready;

  assign {s_axis_tready, m_axis_tvalid} = {ready[0], valid[SEGMENTS]};

  if (WORD_BEATS == 1) begin : g_unpacked
    assign {data[0+:WORD_BITS], valid[0]} = {s_axis_tdata, s_axis_tvalid};
    assign {m_axis_tdata, ready[SEGMENTS]} = {data[SEGMENTS*WORD_BITS+:WORD_BITS], m_axis_tready};
  end else begin : g_packed
    localparam int INDEX_BITS = $clog2(WORD_BEATS);

    logic [WORD_BITS-WIDTH-1:0] partial_word;
    logic [INDEX_BITS-1:0] out_index;
    logic last_in_beat;

    wire [WORD_BITS-1:0] in_word = {s_axis_tdata, partial_word};
    wire [WIDTH-1:0] out_beats[WORD_BEATS];
    wire accept = s_axis_tvalid && s_axis_tready;
    wire last_out_beat = out_index == INDEX_BITS'(WORD_BEATS - 1);

    fewpix_counter #(.COUNT(WORD_BEATS)) beat_counter (
        .clk, .rst, .step(accept), .last(last_in_beat)
    );

    for (genvar i = 0; i < WORD_BEATS; i++) begin : g_beat
      assign out_beats[i] = data[SEGMENTS*WORD_BITS+i*WIDTH+:WIDTH];
    end

    always_ff @(posedge clk) begin
      if (accept) partial_word <= in_word[WORD_BITS-1:WIDTH];
      if (m_axis_tvalid && m_axis_tready) out_index <= last_out_beat ? '0 : out_index + 1'b1;
      if (rst) out_index <= '0;
    end

    assign {data[0+:WORD_BITS], valid[0]} = {in_word, s_axis_tvalid && last_in_beat};
    assign {m_axis_tdata, ready[SEGMENTS]} = {out_beats[out_index], m_axis_tready && last_out_beat};
  end

  for (genvar i = 0; i < LAST; i++) begin : g_segment
    fewpix_fifo #(.WIDTH(WORD_BITS), .DEPTH(SEGMENT_DEPTH), .STYLE(STYLE)) fifo (
        .clk, .rst, .s_axis_tdata(data[i*WORD_BITS+:WORD_BITS]), .s_axis_tvalid(valid[i]),
        .s_axis_tready(ready[i]), .m_axis_tdata(data[(i+1)*WORD_BITS+:WORD_BITS]),
        .m_axis_tvalid(valid[i+1]), .m_axis_tready(ready[i+1])
    );
  end

  fewpix_fifo #(
      .WIDTH(WORD_BITS), .DEPTH(LAST_DEPTH < 4 ? 4 : LAST_DEPTH), .STYLE(LAST_STYLE)
  ) fifo (
      .clk, .rst, .s_axis_tdata(data[LAST*WORD_BITS+:WORD_BITS]), .s_axis_tvalid(valid[LAST]),
      .s_axis_tready(ready[LAST]), .m_axis_tdata(data[SEGMENTS*WORD_BITS+:WORD_BITS]),
      .m_axis_tvalid(valid[SEGMENTS]), .m_axis_tready(ready[SEGMENTS])
  );
endmodule

`default_nettype wire
