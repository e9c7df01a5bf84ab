`default_nettype none

// Routes the banks of a line buffer, one for each buffered row, to the rows of the window. A row
// outside the frame reads the edge row and sets its flag. Row indices are relative to the oldest
// buffered row. Latency from `top` and `last_y`: 3 cycles to `row_outside`, and 4 to the selection,
// which is combinational from `bank_words`.
module fewpix_row_selector #(
    parameter int WIDTH = 8,          // width of a line buffer word
    parameter int ROW_TAPS = 3,       // input rows in the window
    parameter int BUFFER_ROWS = 3,    // rows in the line buffer; at least 2
    parameter int Y_BITS = 5,         // width of a signed row index
    parameter int ROW_COUNT_BITS = 2  // width of `last_y`
) (
    input  wire                          clk,          // clock
    input  wire                          rst,          // synchronous reset, active high
    input  wire                          release_row,  // the oldest buffered row is released
    input  wire  [           Y_BITS-1:0] top,          // the window's first row, signed
    input  wire  [   ROW_COUNT_BITS-1:0] last_y,       // the window's last row inside the frame
    input  wire  [BUFFER_ROWS*WIDTH-1:0] bank_words,   // one word from each bank
    output logic [         ROW_TAPS-1:0] row_outside,  // a row of the window is outside the frame
    output logic [   ROW_TAPS*WIDTH-1:0] row_words     // one word for each row of the window
);
  localparam int BANK_BITS = $clog2(BUFFER_ROWS);

  logic [BANK_BITS-1:0] oldest_bank, oldest_bank_q;
  logic [ROW_COUNT_BITS-1:0] last_y_q;
  wire [WIDTH-1:0] banks[BUFFER_ROWS];

  for (genvar i = 0; i < BUFFER_ROWS; i++) begin : g_bank
    assign banks[i] = bank_words[i*WIDTH+:WIDTH];
  end

  always_ff @(posedge clk) begin
    last_y_q <= last_y;
    if (rst || (release_row && oldest_bank == BANK_BITS'(BUFFER_ROWS - 1))) oldest_bank <= '0;
    else if (release_row) oldest_bank <= oldest_bank + 1'b1;
  end

  fewpix_delay #(.WIDTH(BANK_BITS), .CYCLES(2)) oldest_delay (
      .clk, .in(oldest_bank), .out(oldest_bank_q)
  );

  for (genvar i = 0; i < ROW_TAPS; i++) begin : g_row
    logic signed [Y_BITS-1:0] y;
    logic [BANK_BITS-1:0] clamped_y, bank_index;
    logic [BANK_BITS:0] unwrapped_index;
    logic outside;

    wire below_frame = y > $signed(Y_BITS'(last_y_q));
    wire wraps = unwrapped_index >= (BANK_BITS + 1)'(BUFFER_ROWS);

    always_ff @(posedge clk) begin
      y <= top + Y_BITS'(i);
      clamped_y <= y < 0 ? '0 : below_frame ? BANK_BITS'(last_y_q) : BANK_BITS'(y);
      outside <= y < 0 || below_frame;
      unwrapped_index <= {1'b0, oldest_bank_q} + {1'b0, clamped_y};
      row_outside[i] <= outside;
      bank_index <= BANK_BITS'(unwrapped_index) - (wraps ? BANK_BITS'(BUFFER_ROWS) : '0);
    end

    assign row_words[i*WIDTH+:WIDTH] = banks[bank_index];
  end
endmodule

`default_nettype wire
