`default_nettype none

// A simple dual-port RAM. Reading a word in the cycle in which it is written returns undefined
// data. If FILE_ID is not negative, each bank is initialised from table<FILE_ID>_<bank index>.mem,
// both numbers with four digits. Read latency: 1 cycle.
//
// Block RAM is built from banks whose depth is a power of two, because Vivado rounds any other
// depth up to one on 7-series parts. compiler/rtl/memory.py selects the same bank depth.
module fewpix_ram #(
    parameter int WIDTH = 8,          // data width in bits
    parameter int DEPTH = 16,         // number of words
    parameter int FILE_ID = -1,       // number of the initialisation files; -1 for none
    parameter STYLE = "distributed",  // RAM style: distributed, block or ultra
    parameter int ADDRESS_BITS = DEPTH > 1 ? $clog2(DEPTH) : 1  // width of an address (derived)
) (
    input  wire                     clk,            // clock
    input  wire                     write,          // write enable
    input  wire  [ADDRESS_BITS-1:0] write_address,  // address of the word to write
    input  wire  [       WIDTH-1:0] write_data,     // word to write
    input  wire                     read,  // read enable; `read_data` holds while it is low
    input  wire  [ADDRESS_BITS-1:0] read_address,   // address of the word to read
    output logic [       WIDTH-1:0] read_data       // word read
);
  // The RAMB18 count of a bank of 2**bits words, with every primitive spanning the full depth.
  function automatic int count_ramb18(input int bits);
    case (bits)
      10: count_ramb18 = (WIDTH + 17) / 18;
      11: count_ramb18 = (WIDTH + 8) / 9;
      12: count_ramb18 = (WIDTH + 3) / 4 < (WIDTH + 8) / 9 * 2 ?
          (WIDTH + 3) / 4 : (WIDTH + 8) / 9 * 2;  // 4-bit RAMB18s or 9-bit RAMB36s
      13: count_ramb18 = (WIDTH + 1) / 2;
      14: count_ramb18 = WIDTH;
      default: count_ramb18 = (WIDTH + 35) / 36;
    endcase
  endfunction

  // The address width of the deepest bank that minimises the RAMB18 count.
  function automatic int select_bank_bits(input int depth);
    int minimum, count;
    minimum = 32'h7fff_ffff;
    select_bank_bits = 9;
    for (int bits = 9; bits <= 14; bits++) begin
      count = ((depth - 1) >> bits) * count_ramb18(bits);
      count = count + count_ramb18($clog2((depth - 1) % (1 << bits) + 1));
      if (count <= minimum) begin
        minimum = count;
        select_bank_bits = bits;
      end
    end
  endfunction

  function automatic logic [31:0] format_decimal(input int value);
    format_decimal = {8'(48 + value / 1000), 8'(48 + value / 100 % 10),
                      8'(48 + value / 10 % 10), 8'(48 + value % 10)};
  endfunction

  localparam bit BLOCK = 88'(STYLE) == 88'("block");
  localparam int BANK_BITS = BLOCK ? select_bank_bits(DEPTH) : ADDRESS_BITS;
  localparam int BANK_COUNT = ((DEPTH - 1) >> BANK_BITS) + 1;

  wire [WIDTH-1:0] bank_data[BANK_COUNT];

  for (genvar i = 0; i < BANK_COUNT; i++) begin : g_bank
    localparam int WORD_COUNT = i < BANK_COUNT - 1 ? 1 << BANK_BITS : DEPTH - (i << BANK_BITS);
    localparam int BITS = WORD_COUNT > 1 ? $clog2(WORD_COUNT) : 1;
    localparam int BANK_DEPTH = BLOCK || WORD_COUNT == 1 ? 1 << BITS : WORD_COUNT;

    (* ram_style = STYLE, no_rw_check *) logic [WIDTH-1:0] words[0:BANK_DEPTH-1];
    logic [WIDTH-1:0] word;
    wire write_enable = write && write_address >> BANK_BITS == ADDRESS_BITS'(i);

    if (FILE_ID >= 0) begin : g_initialise
      localparam logic [31:0] FILE_DIGITS = format_decimal(FILE_ID);
      localparam logic [31:0] BANK_DIGITS = format_decimal(i);
      initial
        $readmemh({"table", FILE_DIGITS, "_", BANK_DIGITS, ".mem"}, words, 0, WORD_COUNT - 1);
    end

    always @(posedge clk) if (write_enable) words[write_address[BITS-1:0]] <= write_data;
    always_ff @(posedge clk) if (read) word <= words[read_address[BITS-1:0]];
    assign bank_data[i] = word;
  end

  if (BANK_COUNT == 1) begin : g_single
    assign read_data = bank_data[0];
  end else begin : g_multiplexer
    logic [ADDRESS_BITS-BANK_BITS-1:0] bank_index;
    always_ff @(posedge clk) if (read) bank_index <= read_address[ADDRESS_BITS-1:BANK_BITS];
    assign read_data = bank_data[bank_index];
  end
endmodule

`default_nettype wire
