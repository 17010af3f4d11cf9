import json

import pytest
import tiny_models
from command_line import cli_json

from nnef_fpga import flow
from nnef_fpga.quant.errors import CheckError, InputError
from nnef_fpga.sim.synthesis.ecp5 import route
from nnef_fpga.sim.synthesis.netlist import carry_sites
from nnef_fpga.sim.synthesis.synth import Usage

PRODUCTS = """
module top(input clk, input [7:0] a, output reg [15:0] y);
  reg [7:0] r [0:{count}];
  reg [15:0] p [0:{count}];
  integer i;
  always @(posedge clk) begin
    r[0] <= a;
    p[0] <= 0;
    for (i = 1; i <= {count}; i = i + 1) begin
      r[i] <= p[i - 1][11:4] ^ r[i - 1];
      p[i] <= r[i] * r[i - 1];
    end
    y <= p[{count}];
  end
endmodule
"""


def test_cells_are_weighed_by_the_luts_that_they_take():
    cells = {"LUT2": 1, "INV": 2, "SRLC32E": 4, "RAM64X1D": 4, "RAM32M": 4, "CARRY4": 9, "MUXF7": 9}
    cells |= {"FDRE": 5, "FDSE": 1, "DSP48E1": 2, "RAMB36E1": 1, "RAMB18E1": 3}
    assert Usage.of(cells) == Usage(
        lut=31, lut_sites=31, lutram=28, carry4=9, ff=6, dsp=2, bram36=2.5, uram=0
    )


def test_a_carry_bit_takes_a_site_unless_a_lut_of_its_own_feeds_it():
    def chain(*selects):
        return {"type": "CARRY4", "connections": {"S": list(selects)}}

    cells = {f"lut{net}": {"type": "LUT2", "connections": {"O": [net]}} for net in (2, 3)}
    cells |= {"fed": chain(2, 3, "0", "0"), "shared": chain(3, 3, 9, "0")}
    assert carry_sites({"cells": cells}) == {"fed": 0, "shared": 3}


@pytest.mark.slow
def test_layers_sum_to_the_total_and_a_passed_budget_fails(tmp_path):
    model = tiny_models.classifier(tmp_path / "model")
    built = flow.build(model, tmp_path / "a build", board="kv260", fps=50_000)
    predicted, summary = built.summary, json.loads((built.path / "summary.json").read_text())
    summary["plan"]["budget"]["lut"] = 100
    (built.path / "summary.json").write_text(json.dumps(summary))

    counted = cli_json("synth", built.path, status=1)
    assert counted["over_budget"] == [f"{counted['lut_sites']:,} LUT sites, of a budget of 100"]
    assert any("7-series" in note for note in counted["notes"])
    for key in ("lut_sites", "lut", "lutram", "carry4", "ff", "dsp", "bram36", "uram"):
        assert sum(layer[key] for layer in counted["layers"].values()) == counted[key]
    for name, layer in predicted.layers.items():
        assert counted["layers"][name]["dsp"] == layer.usage.dsp
        sites = counted["layers"][name]["lut_sites"]
        assert layer.usage.lut_sites == pytest.approx(sites, rel=0.15, abs=25)
    for key in ("lut_sites", "carry4"):
        assert getattr(predicted.usage, key) == pytest.approx(counted[key], rel=0.1)
    assert counted["critical_path"][-1]["arrival_ns"] == counted["logic_delay_ns"] > 1
    assert json.loads((built.path / "synthesis.json").read_text())["lut"] == counted["lut"]
    with pytest.raises(InputError, match="xc7 or ecp5"):
        flow.synth(built.path, target="ice40")


@pytest.mark.slow
def test_routing_gives_a_clock_that_fits_its_path():
    routed = route({"top.v": PRODUCTS.format(count=2)}, "top", progress=print)
    assert routed.multipliers == 2 and routed.critical_path
    assert 3 < routed.logic_delay_ns < 1000 / routed.fmax_mhz < 15


@pytest.mark.slow
@pytest.mark.parametrize(
    ("update", "flip_flops"),
    [("x <= a;", 16), ("if (e) x <= a;", 32), ("x <= e ? 0 : a;", 32), ("x <= a; z <= x;", 32)],
)
def test_only_plain_registers_move_into_a_multiplier(update, flip_flops):
    text = f"""
    module top(input clk, e, input [7:0] a, b, output reg [7:0] z, output reg [15:0] p);
      reg [7:0] x, y;
      always @(posedge clk) begin {update} y <= b; p <= x * y; end
    endmodule"""
    routed = route({"top.v": text}, "top", progress=print)
    assert routed.ff == flip_flops
    assert routed.logic_delay_ns > 3  # The multiplication is still timed.


@pytest.mark.slow
def test_a_design_beyond_the_ecp5_is_told_so():
    with pytest.raises(CheckError, match="157 MULT18X18D of 156"):
        route({"top.v": PRODUCTS.format(count=157)}, "top", progress=print)
