import pytest
from cases import shared
from tiny_models import classifier, encoder_decoder, write_model

from nnef_fpga.boards.board import load_board
from nnef_fpga.flow import nnef, planner
from nnef_fpga.flow.inputs import InputWarning
from nnef_fpga.hw.plan import Budget, Fifo
from nnef_fpga.quant.errors import InputError
from nnef_fpga.quant.lower import lower

Z2 = load_board("pynq-z2")
BOARD = Z2.model_copy(update={"ddr": Z2.ddr.model_copy(update={"megabytes_per_second": 700})})


def plan(model, *, fps=None, given=None, board=BOARD, **limits):
    budget = Budget(**BOARD.budget.model_dump() | limits)
    network = lower(nnef.read(model))
    return planner.plan(network, board, budget=budget, clock_mhz=100, fps=fps, given=given)


def edited(design, name, **fields):
    layers = design.plan.layers
    return design.plan.model_copy(
        update={"layers": layers | {name: layers[name].model_copy(update=fields)}}
    )


@pytest.fixture(scope="module")
def skip_model(tmp_path_factory):
    return encoder_decoder(tmp_path_factory.mktemp("skip") / "model")


@pytest.fixture(scope="module")
def skip_design(skip_model):
    return plan(skip_model, fps=20_000)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "interval", "latency"),
    [
        ("resnet8", 18_000, 38_000),
        ("kws", 4_000, 9_500),
        ("vww", 9_216, 45_000),
        ("ad", 400, 4_500),
    ],
)
def test_mlperf_tiny_is_planned_within_its_targets(name, interval, latency):
    estimate = plan(shared(f"models/mlperf-tiny/{name}")).estimate
    assert estimate.interval_cycles <= interval
    assert estimate.latency_cycles <= latency
    assert estimate.resources.lut_sites <= 40_000 and estimate.resources.carry4 <= 7_300


def test_a_budget_for_carry_chains_is_kept(skip_model):
    free = plan(skip_model, lut=9_000, dsp=0, bram36=2).estimate
    most = int(free.resources.carry4 / 2)
    held = plan(skip_model, lut=9_000, dsp=0, bram36=2, carry4=most).estimate
    assert held.resources.carry4 <= most and held.interval_cycles > free.interval_cycles


@pytest.mark.slow
def test_a_larger_budget_is_faster_and_each_is_kept(skip_model):
    intervals = []
    for lut, dsp in ((3_000, 0), (3_000, 12), (9_000, 60)):
        estimate = plan(skip_model, lut=lut, dsp=dsp, bram36=2).estimate
        used = estimate.resources
        assert (used.lut_sites <= lut, used.dsp <= dsp, used.bram36 <= 2) == (True,) * 3
        intervals.append(estimate.interval_cycles)
    assert intervals[0] > intervals[1] > intervals[2]


def test_a_frame_rate_is_reached_by_a_smaller_design(skip_model, skip_design):
    assert skip_design.estimate.interval_cycles <= 100e6 / 20_000
    assert skip_design.estimate.resources.lut < plan(skip_model).estimate.resources.lut


def test_a_frame_rate_out_of_reach_is_told_the_best(tmp_path):
    with pytest.raises(InputError, match=r"fastest design that fits gives [\d,.]+ frames"):
        plan(classifier(tmp_path / "model"), fps=1e9)


@pytest.mark.parametrize("fps", [1e-3, 1e-30, 1e-320])
def test_any_low_frame_rate_is_reached(tmp_path, fps):
    assert plan(classifier(tmp_path / "model"), fps=fps).estimate.resources.lut < 2000


def test_plans_repeat_and_pass_back_unchanged(skip_model, skip_design):
    assert plan(skip_model, fps=20_000).plan == skip_design.plan
    assert plan(skip_model, given=skip_design.plan).plan == skip_design.plan


def test_two_outputs_at_different_depths_need_no_frame_buffer(tmp_path):
    body = {"a": "conv(x, f)", "b": "conv(a, f)", "y": "conv(b, f)"}
    model = write_model(tmp_path / "model", (1, 8, 64, 64), {"f": (8, 8, 3, 3)}, body)
    text = model / "graph.nnef"
    text.write_text(text.read_text().replace("-> (y)", "-> (a, y)"))
    design = plan(model, fps=1000)
    layers = design.plan.layers.values()
    assert max(fifo.depth for layer in layers for fifo in layer.fifos) * 8 >= 2 * 64 * 8
    assert max(fifo.depth for layer in layers for fifo in layer.fifos) < 4 * 64 * 8
    assert max(layer.buffer_pixels for layer in layers) < 3 * 64


def test_a_fifo_edited_away_comes_back(skip_model, skip_design):
    with pytest.warns(InputWarning, match=r"layers\.sum\.fifos\.0\.depth"):
        design = plan(skip_model, given=edited(skip_design, "sum", fifos=(Fifo(), Fifo())))
    assert design.plan.layers["sum"].fifos[0].depth >= 46


@pytest.mark.parametrize(
    ("name", "fields", "reason"),
    [
        ("b", {"pe": 3}, "pe can be at most 2"),
        ("b", {"simd": 3}, "simd can be at most 2"),
        ("b", {"pe": 1, "lanes": 2}, "multiple of lanes"),
        ("b", {"tile": 2, "pixels": 2}, "tile or pixels"),
        ("b", {"tile": 999}, "tile can be at most"),
        ("b", {"dsps": 999}, "dsps can be at most"),
        ("b", {"weights": "ddr", "pe": 2, "simd": 2, "taps": 9, "pixels": 1}, "DDR to keep up"),
        ("b", {"weights": "ddr", "compressed": True, "taps": 5, "pixels": 1}, "its decoder"),
        ("sum", {"weights": "ddr"}, "no weights that can be"),
        ("b", {"buffer_pixels": 10**7}, "largest entry"),
    ],
)
def test_an_edit_that_cannot_work_is_refused_by_its_entry(
    skip_model, skip_design, name, fields, reason
):
    with pytest.raises(InputError, match=reason) as refusal:
        plan(skip_model, given=edited(skip_design, name, **fields))
    assert f"layers.{name}" in str(refusal.value)


def test_a_model_that_neither_fits_nor_cuts_is_told_both(tmp_path):
    body = {"a": "conv(x, f)", "b": "conv(a, g)", "y": "mean_reduce(b, axes = [2, 3])"}
    filters = {"f": (32, 1, 3, 3), "g": (2, 32, 3, 3)}
    model = write_model(tmp_path / "model", (1, 1, 4, 2000), filters, body)
    with pytest.raises(InputError, match=r"(?s)does not fit.*largest layer is b.*strips"):
        plan(model, lut=4000, bram36=1)


@pytest.mark.slow
@pytest.mark.parametrize("bram36", [1, 8])
def test_a_frame_rate_gets_narrow_strips_whether_or_not_the_whole_image_fits(tmp_path, bram36):
    filters = {"f": (8, 1, 3, 3), "g": (1, 8, 3, 3)}
    body = {"a": "conv(x, f)", "y": "conv(a, g)"}
    model = write_model(tmp_path / "model", (1, 1, 4, 1000), filters, body)
    design = plan(model, fps=50, lut=4000, bram36=bram36)
    assert design.estimate.interval_cycles <= 100e6 / 50
    assert design.strips.count > 4
    assert design.estimate.resources.bram36 <= min(bram36, 2)


@pytest.mark.parametrize(("name", "advised"), [("c", True), ("y", False)])
def test_a_longer_tile_is_advised_only_where_there_are_pixels_for_it(tmp_path, name, advised):
    model = classifier(tmp_path / "model")
    wide = {"c": {"pe": 2, "simd": 2, "taps": 9}, "y": {"pe": 11, "simd": 2}}[name]
    given = edited(plan(model, fps=1000), name, weights="ddr", **wide)
    with pytest.raises(InputError, match="lower pe, simd or taps") as refusal:
        plan(model, given=given)
    assert ("raise tile" in str(refusal.value)) == advised


@pytest.mark.slow
@pytest.mark.parametrize(("spread", "compressed"), [(25, True), (None, False)])
def test_weights_are_compressed_where_that_saves_bandwidth(tmp_path, spread, compressed):
    filters = dict.fromkeys("fghk", (64, 64, 3, 3))
    body = {"a": "conv(x, f)", "b": "conv(a, g)", "c": "conv(b, h)", "y": "conv(c, k)"}
    model = write_model(tmp_path / "model", (1, 64, 2, 2), filters, body, spread=spread)
    ddr = BOARD.ddr.model_copy(update={"megabytes_per_second": 640})
    design = plan(model, board=BOARD.model_copy(update={"ddr": ddr}), lut=8000, bram36=3)
    assert any(layer.compressed for layer in design.plan.layers.values()) == compressed
    assert (design.estimate.interval_cycles < 4 * 64 * 64 * 9 / 6.5) == compressed


@pytest.mark.parametrize(
    ("name", "fields", "idle"),
    [
        ("sum", {"pe": 2, "tile": 3}, "layers.sum.pe, layers.sum.tile"),
        ("sum", {"dsps": 4, "buffer_pixels": 9}, "layers.sum.dsps, layers.sum.buffer_pixels"),
        ("b", {"compressed": True}, "layers.b.compressed"),
        ("b", {"reorder": "bram"}, "layers.b.reorder"),
        ("b", {"fifos": (Fifo(depth=2, storage="bram"),)}, "layers.b.fifos.0.storage"),
    ],
)
def test_a_field_without_effect_is_reported(skip_model, skip_design, name, fields, idle):
    with pytest.warns(InputWarning) as caught:
        plan(skip_model, given=edited(skip_design, name, **fields))
    assert [str(each.message).partition(": ")[2] for each in caught] == [f"{idle}."]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("fields", [{}, {"weights": "bram"}, {"buffer_pixels": 300}])
def test_a_field_with_an_effect_is_not_reported(skip_model, skip_design, fields):
    plan(skip_model, given=edited(skip_design, "y", **fields))
