import pytest

from nnef_fpga.hw.parts.memory import ram_resources
from nnef_fpga.sim.synthesis.synth import count

RAM = """
module top(input clk, e, input [15:0] a, r, input [{top}:0] d, output reg [{top}:0] q);
  (* ram_style = "block", no_rw_check *) reg [{top}:0] m [{last}:0];
  always @(posedge clk) begin if (e) m[a] <= d; q <= m[r]; end
endmodule
"""


@pytest.mark.parametrize(("depth", "bits"), [(4608, 32), (5376, 32)])
def test_block_ram_is_as_counted_where_half_and_whole_blocks_nearly_tie(depth, bits):
    counts = count({"top.v": RAM.format(top=bits - 1, last=depth - 1)}, "top", print)
    assert counts.bram36 == ram_resources(depth, bits, "bram").bram36
