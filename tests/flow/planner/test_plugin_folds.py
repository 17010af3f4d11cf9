"""A block from outside the package is folded, streamed and tiled like the package's own."""

from pathlib import Path

import pytest
from block_bench import check_circuit
from command_line import cli_json

from nnef_fpga.boards.board import load_board
from nnef_fpga.flow import nnef, planner
from nnef_fpga.hw.plan import Budget
from nnef_fpga.quant import plugins
from nnef_fpga.quant.lower import lower

BOARD = load_board("pynq-z2")
FORMAT = "zero_point_linear_quantize(zero_point = 0, scale = 1.0, bits = 8, signed = false, symmetric = false)"  # noqa: E501


@pytest.fixture
def model(tmp_path, monkeypatch):
    """Installs the plug-in, and gives a function that writes its model with so many rows."""
    info = tmp_path / "whiten-0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: whiten\nVersion: 0\n")
    (info / "entry_points.txt").write_text(f"[{plugins.GROUP}]\nwhiten = whiten:PLUGIN\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "plugin")

    def write(rows):
        folder = tmp_path / "model"
        folder.mkdir()
        (folder / "graph.nnef").write_text(
            "version 1.0; extension KHR_enable_fragment_definitions;"
            "fragment whiten(x: tensor<scalar>) -> (y: tensor<scalar>);"
            f"graph g(x) -> (y) {{ x = external(shape = [1, 8, {rows}, 4]); y = whiten(x); }}"
        )
        (folder / "graph.quant").write_text(f'"x": {FORMAT};\n"y": {FORMAT};\n')
        return folder

    return write


def plan(model, *, fps=None, **limits):
    budget = Budget(**BOARD.budget.model_dump() | limits)
    return planner.plan(lower(nnef.read(model)), BOARD, budget=budget, clock_mhz=100, fps=fps)


@pytest.mark.parametrize(("interval", "lanes"), [(None, 8), (30, 4), (50, 2), (1000, 1)])
def test_its_fold_follows_the_frame_rate(model, interval, lanes):
    design = plan(model(rows=3), fps=interval and 100e6 / interval)
    fold = design.plan.layers["y"]
    assert design.estimate.interval_cycles <= (interval or 12)
    # With time to spare, the port's own width may still be the smallest: it needs no converter.
    assert fold.lanes >= lanes and fold.weights == "lut"
    check_circuit(design.circuits["y"], fold)


def test_its_weights_go_to_block_ram_and_then_to_ddr_in_tiles(model):
    folder = model(rows=8192)
    assert plan(folder, lut=4000).plan.layers["y"].weights == "bram"
    design = plan(folder, lut=4000, bram36=1)
    fold = design.plan.layers["y"]
    assert (fold.weights, fold.lanes) == ("ddr", 8) and fold.tile > 1
    assert design.estimate.interval_cycles == 8192 * 4


@pytest.mark.slow
def test_the_tiled_design_is_exact_and_as_fast_as_planned(model, tmp_path):
    options = "--board", "pynq-z2", "--budget", "lut=4000,bram=1"
    built = cli_json("build", model(rows=8192), "-o", tmp_path / "out", *options)
    simulated = cli_json("simulate", tmp_path / "out")
    assert built["ddr_bytes"] and simulated["mismatches"] == 0
    assert simulated["interval_cycles"] == pytest.approx(built["interval_cycles"], rel=0.01)
