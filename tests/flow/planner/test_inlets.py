"""Joined pixels and wide ports: when they are chosen, and that such designs are exact."""

import json
import re

import numpy as np
import pytest
from command_line import cli
from tiny_models import write_model

from nnef_fpga.flow import build, nnef, simulate
from nnef_fpga.flow.planner.architecture import plan_design
from nnef_fpga.flow.target import choose_target
from nnef_fpga.hw.manifest import Beats
from nnef_fpga.quant.errors import InputError
from nnef_fpga.quant.lower import lower
from nnef_fpga.quant.network import Stream
from nnef_fpga.sim.checking.comparison import first_mismatch

PIXELS, CODES = 8 * 32, 8 * 32 * 3


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """A colour image, halved both ways."""
    body = {"a": "conv(x, f, stride = [2, 2])", "y": "conv(a, g)"}
    filters = {"f": (2, 3, 2, 3), "g": (1, 2, 1, 1)}
    return write_model(tmp_path_factory.mktemp("inlets") / "model", (1, 3, 8, 32), filters, body)


def planned(model, board, *, cycles=None, given=None, **target):
    chosen = choose_target(board, clock_mhz=100, plan=given, **target)
    fps = cycles and 1e8 / cycles
    return plan_design(lower(nnef.read(model)), chosen, architecture="layers", fps=fps, given=given)


@pytest.mark.parametrize(
    ("board", "asked", "pixels", "bits", "cycles"),
    [
        ("pynq-z2", {}, 4, 64, CODES // 8),
        ("kv260", {}, 4, 128, PIXELS // 4),
        ("kv260", {"port_bits": 64}, 4, 64, CODES // 8),
        ("kv260", {"cycles": PIXELS // 2}, 2, 64, PIXELS // 2),
        ("kv260", {"cycles": PIXELS}, 1, 64, PIXELS),
        ("kv260", {"cycles": PIXELS, "port_bits": 128}, 1, 128, PIXELS),
    ],
)
def test_the_plainest_inlet_that_is_fast_enough(model, board, asked, pixels, bits, cycles):
    design = planned(model, board, **asked)
    assert (design.plan.input_pixels, design.plan.port_bits) == (pixels, bits)
    assert design.estimate.interval_cycles == cycles
    assert planned(model, board, given=design.plan).plan == design.plan


@pytest.mark.parametrize(("channels", "stride", "cycles"), [(7, 2, 224), (9, 1, 256)])
def test_a_small_gain_is_taken_only_for_a_rate_that_needs_it(tmp_path, channels, stride, cycles):
    body = {"y": f"conv(x, f, stride = [{stride}, {stride}])"}
    small = write_model(tmp_path / "m", (1, channels, 8, 32), {"f": (1, channels, 2, 2)}, body)
    board = "pynq-z2" if stride > 1 else "kv260"
    assert planned(small, board).estimate.interval_cycles > cycles
    assert planned(small, board, cycles=cycles).estimate.interval_cycles == cycles


def test_hls4ml_takes_the_fold_of_the_joined_layer(model, tmp_path):
    built = build(model, tmp_path, board="kv260", backend="hls4ml")
    assert "%joined.a" in built.plan.layers and built.plan.port_bits == 64
    assert built.hls_record.layers["a"].multipliers > 4


def test_a_mismatch_in_joined_pixels_is_placed_as_in_the_model():
    layout = Beats.of(Stream("%joined.a", 2, 4, 4, 0, 9, kept=(0, 2, 0, 2)), 4)
    wanted, found = np.zeros((2, 8, 4), int)
    found[7, 3] = 1
    assert first_mismatch(layout, found, wanted, joined=2).position == "row 1, column 7, channel 2"


def test_a_plan_is_refused_for_pixels_or_ports_that_cannot_be(model):
    wide = planned(model, "kv260", cycles=PIXELS, port_bits=128).plan
    with pytest.raises(InputError, match="input_pixels can only be 1 or 2 or 4"):
        planned(model, "kv260", given=wide.model_copy(update={"input_pixels": 8}))
    with pytest.raises(InputError, match=r"pynq-z2 has ports of 64 bits, not 128\. .* --plan"):
        planned(model, "pynq-z2", given=wide)
    with pytest.raises(InputError, match="The plan has ports of 128 bits"):
        planned(model, "kv260", given=wide, port_bits=64)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"board": "pynq-z2", "port_bits": 128}, "64 bits, not 128"),
        ({"board": "kv260", "port_bits": 32}, "64 or 128 bits, not 32"),
        ({"board": "kv260", "port_bits": 64, "architecture": "shared"}, "has no streams"),
        ({"board": "kv260", "port_bits": 64, "backend": "hls4ml"}, "--port-bits"),
    ],
)
def test_a_width_that_cannot_be_built_is_refused(model, tmp_path, options, cause):
    with pytest.raises(InputError, match=cause):
        build(model, tmp_path, **options)


@pytest.mark.slow
def test_the_fastest_design_is_exact_at_its_predicted_rate(model, tmp_path):
    built = build(model, tmp_path, board="kv260")
    assert json.loads((tmp_path / "design.json").read_text())["port_bits"] == 128
    assert re.search(r"\[127:0\] s_axis_tdata", (built.rtl / "nnef_accelerator.v").read_text())
    assert simulate(built, stall=0.5).mismatches == 0
    result = simulate(built)
    assert (result.mismatches, result.interval_cycles) == (0, PIXELS // 4)
    cli("simulate", built.path, "--layer", "%joined.a")
