// The contract of a part with one input stream and READERS output streams, for SymbiYosys.
//
// Pixels of CHANNELS codes come LANES_IN a beat and leave LANES_OUT a beat. The solver chooses the
// codes, the pauses, the stalls, the resets, and what registers and memories hold at power-up.
// `PART is the part's module, and `OUTPUTS the connections of its output streams.

module proof #(parameter CHANNELS = 1, LANES_IN = 1, LANES_OUT = 1, READERS = 1, BITS = 1) (
  input clk, input reset_again,
  input [LANES_IN*BITS-1:0] payload, input valid, input [READERS-1:0] o_ready
);
  localparam PATIENCE = 4;  // Cycles that a part may take to hand on what it has.
  localparam WIDTH = LANES_OUT * BITS;

  reg started = 0;
  always @(posedge clk) started <= 1;
  wire rst = !started || reset_again;

  wire ready;
  wire [READERS*WIDTH-1:0] o_payload;
  wire [READERS-1:0] o_valid;
  `PART part (
    .clk(clk), .rst(rst), .i__payload(payload), .i__valid(valid), .i__ready(ready), `OUTPUTS
  );

  // The sender keeps a beat until it is taken. Its codes count as given from its first cycle.
  reg offered;
  reg [LANES_IN*BITS-1:0] offer;
  always @(posedge clk) begin
    offered <= !rst && valid && !ready;
    offer <= payload;
  end
  always @* if (!rst && offered) assume (valid && payload == offer);

  wire [3:0] beat_codes;
  pixel_beats #(CHANNELS, LANES_IN) beats (clk, rst, valid && ready, beat_codes);
  wire [3:0] given = valid && !offered ? beat_codes : 0;

  // A part that offers nothing soon takes the next beat.
  reg [2:0] refused;
  always @(posedge clk) refused <= !rst && valid && !ready && !o_valid ? refused + 1 : 0;
  always @* if (!rst) assert (refused < PATIENCE);

  for (genvar r = 0; r < READERS; r = r + 1) begin : readers
    reader #(CHANNELS, LANES_IN, LANES_OUT, BITS, PATIENCE) check (
      clk, rst, payload, given, o_payload[r*WIDTH +: WIDTH], o_valid[r], o_ready[r]
    );
  end
endmodule

// The codes of the current beat. The last beat of a pixel has spare lanes.
module pixel_beats #(parameter CHANNELS = 1, LANES = 1) (
  input clk, input rst, input step, output [3:0] codes
);
  localparam BEATS = (CHANNELS + LANES - 1) / LANES;
  reg [$clog2(BEATS):0] beat;
  wire last = BEATS == 1 || beat == BEATS - 1;
  assign codes = last ? CHANNELS - (BEATS - 1) * LANES : LANES;
  always @(posedge clk) if (rst) beat <= 0; else if (step) beat <= last ? 0 : beat + 1;
endmodule

// Follows one code, which the solver picks, so what holds for it holds for every code.
module reader #(parameter CHANNELS = 1, LANES_IN = 1, LANES_OUT = 1, BITS = 1, PATIENCE = 1) (
  input clk, input rst, input [LANES_IN*BITS-1:0] i_payload, input [3:0] given,
  input [LANES_OUT*BITS-1:0] payload, input valid, input ready
);
  wire [3:0] codes;
  pixel_beats #(CHANNELS, LANES_OUT) beats (clk, rst, valid && ready, codes);
  wire [3:0] taken = valid && ready ? codes : 0;

  reg [`COUNT_BITS-1:0] held;
  wire [`COUNT_BITS:0] present = held + given;
  always @(posedge clk) held <= rst ? 0 : present - taken;

  (* anyseq *) wire [3:0] lane;
  reg followed;
  reg [`COUNT_BITS-1:0] place_before;
  reg [BITS-1:0] code_before;
  wire follows = followed || lane < given;
  wire [`COUNT_BITS-1:0] place = followed ? place_before : held + lane;
  wire [BITS-1:0] code = followed ? code_before : i_payload >> lane * BITS;
  wire [BITS-1:0] found = payload >> place * BITS;
  always @(posedge clk) begin
    followed <= !rst && follows && place >= taken;
    place_before <= place - taken;
    code_before <= code;
  end

  reg stalled;
  reg [2:0] late;
  always @(posedge clk) begin
    stalled <= !rst && valid && !ready;
    late <= !rst && present >= codes && !valid ? late + 1 : 0;
  end

  always @* if (!rst) begin
    assert (!present[`COUNT_BITS]);  // The counts above do not wrap.
    if (valid) assert (present >= codes);  // Nothing is repeated or made up.
    if (valid && follows && place < codes) assert (found == code);  // Each code keeps its place.
    assert (late < PATIENCE);  // Nothing is lost or kept back.
    if (stalled) assert (valid);  // A beat stays until it is taken.
  end
endmodule
