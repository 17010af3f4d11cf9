"""Layers that stream their weights from a DDR too slow to serve them all at once."""

import warnings

import pytest
from tiny_models import write_model

from nnef_fpga.boards.board import load_board
from nnef_fpga.flow import build, nnef, simulate
from nnef_fpga.flow.folder.plan_file import plan_text
from nnef_fpga.flow.inputs import InputWarning
from nnef_fpga.flow.planner import plan
from nnef_fpga.flow.planner.contention import contended_cycles
from nnef_fpga.flow.planner.ddr import Ddr
from nnef_fpga.flow.planner.edited import completed
from nnef_fpga.flow.planner.estimate import steady_cycles
from nnef_fpga.flow.planner.tiles import retiled
from nnef_fpga.hw.block import Resources
from nnef_fpga.hw.circuits import circuits
from nnef_fpga.hw.plan import Budget, LayerPlan
from nnef_fpga.quant.lower import lower
from nnef_fpga.quant.prune import prune

DDR = Ddr(3, 40)
BUDGET = Budget(lut=12_000, lutram=2_000, dsp=64, bram36=4, carry4=3000)
Z2 = load_board("pynq-z2")
BOARD = Z2.model_copy(update={"ddr": Z2.ddr.model_copy(update={"megabytes_per_second": 300})})


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("residual")
    body = {"a": "conv(x, f)", "b": "conv(a, g)", "c": "conv(b, h)", "y": "add(a, c)"}
    filters = dict.fromkeys("fgh", (32, 32, 3, 3))
    model = write_model(folder / "model", (1, 32, 6, 6), filters, body)
    return build(model, folder / "build", board=BOARD, fps=100, clock_mhz=100)


def streaming(built, *folds):
    return built.plan.layers | {
        name: LayerPlan(pe=pe, simd=simd, tile=tile, weights="ddr")
        for name, (pe, simd, tile) in zip("abc", folds, strict=True)
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    ("folds", "waits"),
    [(((2, 2, 3), (2, 4, 4), (2, 4, 9)), True), (((2, 8, 6), (2, 2, 6), (2, 8, 4)), False)],
)
def test_the_predicted_interval_includes_the_waits_for_ddr(built, folds, waits, tmp_path):
    layers = streaming(built, *folds)
    (tmp_path / "plan.json").write_text(plan_text(built.plan.model_copy(update={"layers": layers})))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", InputWarning)
        edited = build(built.path, tmp_path / "build", board=BOARD, plan=tmp_path / "plan.json")
    result = simulate(edited.path)
    assert result.mismatches == 0
    bound = steady_cycles(circuits(prune(built.network)), layers, DDR)
    assert (result.interval_cycles > 1.02 * bound) == waits
    assert edited.summary.bandwidth_bound or not waits
    assert edited.summary.interval_cycles == pytest.approx(result.interval_cycles, rel=0.01)


@pytest.mark.slow
def test_tiles_grow_as_far_as_the_memory_allows(built):
    layers, parts = streaming(built, *[(2, 4, 2)] * 3), circuits(prune(built.network))
    best = [
        steady_cycles(
            parts, retiled(parts, layers, Resources(9000, lutram, carry4=3000), DDR)[0], DDR
        )
        for lutram in (1200, 4000)
    ]
    assert steady_cycles(parts, layers, DDR) > best[0] > best[1]


def test_the_start_is_not_taken_for_the_steady_state(tmp_path):
    body = {
        "a": "conv(x, f)",
        "b": "conv(a, g, padding = [(0, 0), (0, 0)])",
        "c": "slice(a, axes = [2, 3], begin = [1, 1], end = [9, 9])",
        "y": "add(b, c)",
    }
    filters = dict.fromkeys("fg", (16, 16, 3, 3))
    model = write_model(tmp_path / "model", (1, 16, 10, 10), filters, body)
    design = plan(lower(nnef.read(model)), BOARD, budget=BUDGET, clock_mhz=100, fps=100)
    layers = design.plan.layers | {
        "a": LayerPlan(lanes=3, pe=15, simd=9, taps=2, tile=65, weights="ddr"),
        "b": LayerPlan(lanes=4, pe=8, simd=13, taps=2, tile=31, weights="ddr"),
    }
    layers, _ = completed(design.plan.model_copy(update={"layers": layers}), design.circuits, DDR)
    bound = steady_cycles(design.circuits, layers, DDR)
    assert contended_cycles(design.circuits, layers, DDR) == pytest.approx(bound, rel=0.01)


@pytest.mark.slow
def test_strip_widths_are_compared_with_their_tiles_traded(tmp_path):
    body = {"a": "conv(x, f)", "b": "conv(a, g)", "y": "conv(b, h)"}
    filters = dict.fromkeys("fgh", (64, 64, 3, 3))
    model = write_model(tmp_path / "model", (1, 64, 3, 32), filters, body)
    design = plan(lower(nnef.read(model)), Z2, budget=BUDGET, clock_mhz=100)
    # Width 13 is the fastest before the trade, with 179,712 cycles, and gains nothing from it.
    assert design.plan.strip_width == 19 and design.estimate.interval_cycles < 0.85 * 179_712


@pytest.mark.slow
@pytest.mark.parametrize("latency_ns", [3_000, 10_000])
def test_the_predicted_interval_counts_the_delay_of_the_ddr(tmp_path, latency_ns):
    model = write_model(
        tmp_path / "model", (1, 16, 4, 4), {"f": (16, 16, 3, 3)}, {"y": "conv(x, f)"}
    )
    board = Z2.model_copy(update={"ddr": Z2.ddr.model_copy(update={"latency_ns": latency_ns})})
    plain = plan(lower(nnef.read(model)), board, budget=BUDGET, clock_mhz=100, fps=100).plan
    layers = plain.layers | {"y": LayerPlan(pe=4, simd=4, tile=8, weights="ddr", buffer_pixels=32)}
    (tmp_path / "plan.json").write_text(plan_text(plain.model_copy(update={"layers": layers})))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", InputWarning)
        slow = build(model, tmp_path / "build", board=board, plan=tmp_path / "plan.json")
    result = simulate(slow.path)
    assert result.mismatches == 0 and slow.summary.bandwidth_bound
    assert slow.summary.interval_cycles == pytest.approx(result.interval_cycles, rel=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("spare", [1.0, 1.01])
def test_a_frame_rate_is_planned_with_a_margin_where_layers_compete(built, spare):
    network = lower(nnef.read(built.path / "model"))
    small = BUDGET.model_copy(update={"lut": 7000, "bram36": 2})
    slow = plan(network, BOARD, budget=small, clock_mhz=100, fps=100)
    asked = int(slow.estimate.interval_cycles * spare)
    design = plan(network, BOARD, budget=small, clock_mhz=100, fps=100e6 / (asked + 0.5))
    assert sum(layer.weights == "ddr" for layer in design.plan.layers.values()) > 1
    assert design.estimate.interval_cycles * 1.03 <= asked
