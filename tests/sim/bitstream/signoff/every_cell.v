// A small design with each kind of memory and DSP that Yosys infers, between the processor's ports.
module rom #(parameter ADDRESS = 5, BITS = 2, STYLE = "distributed", SEED = 1) (
  input clock, input enable, input [ADDRESS-1:0] address, output reg [BITS-1:0] word
);
  (* ram_style = STYLE, no_rw_check *) reg [BITS-1:0] words [0:2**ADDRESS-1];
  integer n;
  initial for (n = 0; n < 2**ADDRESS; n = n + 1)
    if (n < 256 || n % 61 == 0) words[n] = {3{(n + SEED) * (n + 77) * 32'd2654435761}} >> 11;
  always @(posedge clock) begin
    if (enable) word <= words[address];
    if (STYLE == "distributed" && address == 1 && address == 2) words[address] <= 0;
  end
endmodule

module ram #(parameter ADDRESS = 5, BITS = 2, STYLE = "distributed", SEED = 1) (
  input clock, input [31:0] control, input [BITS-1:0] data, output reg [BITS-1:0] word
);
  (* ram_style = STYLE, no_rw_check *) reg [BITS-1:0] words [0:2**ADDRESS-1];
  integer n;
  initial for (n = 0; n < 2**ADDRESS && n < 128; n = n + 1)
    words[n] = {3{(n + SEED) * (n + 77) * 32'd2654435761}} >> 11;
  always @(posedge clock) begin
    if (control[31]) words[control[ADDRESS-1:0]] <= data;
    if (control[30]) word <= words[control[15+:ADDRESS]];
  end
endmodule

module every_cell;
  wire [3:0] clocks;
  wire clock;
  wire [63:0] read;
  wire [31:0] written;
  reg [31:0] control;
  reg [63:0] data, result;
  BUFG clock_buffer (.I(clocks[0]), .O(clock));
  (* keep *) PS7 ps (
    .FCLKCLK(clocks), .MAXIGP0ACLK(clock), .SAXIHP0ACLK(clock),
    .MAXIGP0WDATA(written), .SAXIHP0RDATA(read), .SAXIHP0WDATA(result)
  );

  wire [71:0] a, b, c, d, e, f, g, h, i, j, k, l;
  rom #(5, 8, "distributed", 1) rom32 (clock, control[30], control[4:0], a[7:0]);
  rom #(6, 2, "distributed", 2) rom64 (clock, control[30], control[5:0], b[1:0]);
  rom #(7, 1, "distributed", 3) rom128 (clock, control[30], control[6:0], c[0]);
  rom #(8, 1, "distributed", 4) rom256 (clock, control[30], control[7:0], d[0]);
  rom #(11, 9, "block", 5) rom18 (clock, control[30], control[10:0], e[8:0]);
  ram #(4, 6, "distributed", 6) ram32 (clock, control, data[5:0], f[5:0]);
  ram #(6, 3, "distributed", 7) ram64 (clock, control, data[2:0], g[2:0]);
  ram #(9, 36, "block", 8) wide18 (clock, control, data[35:0], h[35:0]);
  ram #(9, 64, "block", 9) wide36 (clock, control, data, i[63:0]);
  ram #(12, 9, "block", 10) ram36 (clock, control, data[8:0], j[8:0]);
  ram #(15, 1, "block", 11) deep36 (clock, control, data[0], k[0]);
  ram #(7, 1, "distributed", 12) ram128 (clock, control, data[0], l[0]);

  reg signed [7:0] x, y, x1, y1, x2, y2;
  reg signed [23:0] first, product, second, third;
  always @(posedge clock) begin
    {control, data} <= {written, read};
    if (control[29]) {x, y, x1, y1} <= data[31:0];
    {x2, y2} <= {x1, y1};
    first <= x * y;
    product <= x2 * y2;
    second <= first + product;
    third <= $signed(data[47:40]) * $signed(data[55:48]) + $signed(data[23:0]);
    result <= {a[7:0], b[1:0], c[0], d[0], e[8:0], f[5:0], g[2:0], j[8:0], k[0], l[0]}
      + (i[63:0] ^ h[35:0] ^ {second, third, 8'd0});
  end
endmodule
