"""Builds with a shared engine, through every command that follows `build`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from command_line import cli, cli_json, contents
from made_once import made_once
from shared_builds import residual, samples, tiny_plan

from nnef_fpga import flow
from nnef_fpga.flow.folder.opened import open_folder
from nnef_fpga.hw.plan import LayerPlan

pytestmark = pytest.mark.slow

ON_BOARD = Path(__file__).parents[2] / "sim/emulated/on_board.py"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """`first` has a stand-in for a bitstream, and `retrained` reuses its engine."""

    def make(root):
        flow.build(
            residual(root / "m0"), root / "first", board="pynq-z2", plan=tiny_plan(softmax=True)
        )
        (root / "first/deploy/accelerator.bit").write_bytes(b"made by hand")
        cli(
            "build",
            residual(root / "m1", seed=1),
            "--reuse",
            root / "first",
            "-o",
            root / "retrained",
        )

    return made_once(tmp_path_factory, "shared-engine", make)


@pytest.fixture
def built(root, tmp_path):
    return Path(shutil.copytree(root / "first", tmp_path / "first"))


def test_simulate_checks_and_profiles_the_engine(root, built):
    x = samples()
    result = flow.simulate(built, x, codes=True, profile=True)
    assert (result.frames, result.mismatches) == (3, 0)
    assert (result.outputs["y"] == flow.run(root / "m0", x, codes=True).outputs["y"]).all()
    summary = open_folder(built).summary
    assert result.latency_cycles == pytest.approx(summary.latency_cycles, rel=0.05)
    spent = {name: layer.cycles for name, layer in result.profile.items()}
    assert sum(spent.values()) == pytest.approx(result.latency_cycles, rel=0.02)
    assert spent["a"] == pytest.approx(summary.layers["a"].cycles, rel=0.25)
    assert "use of the array" in (report := (built / "report.html").read_text())
    assert f"{result.latency_cycles:,} simulated" in report

    stalled = cli_json("simulate", built, "--stall", "0.6", "--profile")
    assert stalled["mismatches"] == 0 and stalled["latency_cycles"] > result.latency_cycles
    assert stalled["profile"]["a"].keys() == {"cycles", "array_use", "read_bytes", "written_bytes"}


def test_a_wrong_weight_is_blamed_on_its_layer(built):
    path = built / "deploy/weights.bin"
    weights = open_folder(built).network.layers[0].weights
    image = bytearray(path.read_bytes())
    image[image.index(weights[:8, 1, 1, 0].astype(np.int8).tobytes())] ^= 0x40
    path.write_bytes(image)
    result = flow.simulate(built, samples(1), codes=True)
    assert result.first_mismatch.layer == "a" and result.first_mismatch.position.endswith(
        "channel 0"
    )

    path.write_bytes(image[:-1])
    assert "cut short" in cli("simulate", built, status=2).output


def test_each_layer_runs_alone_on_the_engine(built):
    checks = flow.simulate_layers(built)
    assert [check.layer for check in checks] == [
        each.name for each in open_folder(built).network.layers
    ]
    assert [(check.failure, check.frames) for check in checks] == [(None, 2)] * len(checks)


def test_a_retrained_model_runs_on_the_same_emulated_bitstream(root, tmp_path):
    first, second = (Path(shutil.copytree(root / n, tmp_path / n)) for n in ("first", "retrained"))
    assert contents(first / "rtl") == contents(second / "rtl")
    assert (second / "deploy/accelerator.bit").read_bytes() == b"made by hand"
    assert min(layer.weights.min() for layer in open_folder(second).network.layers[:3]) == -128
    x = samples()
    old, new = (flow.run(root / model, x, codes=True).outputs["y"] for model in ("m0", "m1"))
    assert (old != new).mean() > 0.5
    np.save(second / "x.npy", x), np.save(second / "y.npy", new)
    np.savez(tmp_path / "x.npz", x=x), np.savez(tmp_path / "y.npz", y=old)
    scenarios = ["a_retrained_model_runs_on_the_same_bitstream", "bus_errors", "an_interrupt"]
    scenarios += ["one_sample_a_long_batch_and_a_second_call", "an_engine_takes_its_frames_in_turn"]
    flow.emulate(
        first, ["python", *map(str, (ON_BOARD, tmp_path / "x.npz", tmp_path / "y.npz")), *scenarios]
    )
    assert json.loads((first / "deploy/results.json").read_text()) == dict.fromkeys(scenarios, "")


def test_reuse_in_place_keeps_the_bitstream_and_forgets_the_simulation(built, tmp_path):
    flow.simulate(built, samples(1), codes=True)
    flow.build(residual(tmp_path / "m", seed=2, outputs="logits"), built, reuse=built)
    assert (built / "deploy/accelerator.bit").read_bytes() == b"made by hand"
    assert not (built / "simulation.json").exists()
    assert "not simulated yet" in (built / "report.html").read_text()
    assert flow.simulate(built, samples(1), codes=True).mismatches == 0


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"sum": "mul(a, c)"}, (), "cannot run sum (Multiply)"),
        ({"bits": {"b": 12}}, (), "cannot run b (Depthwise): it works on codes of 12 bits"),
        ({"y": "argmax_reduce(logits, axes = [1])"}, (), "cannot run y (ChannelReduce)"),
        ({}, ("--board", "kv260"), "built for pynq-z2"),
        ({}, ("--clock", "50"), "built for 142.86 MHz"),
        ({}, ("--fps", "50"), "either it or --fps"),
        ({}, ("--architecture", "layers"), 'the architecture "shared"'),
        ({}, ("--backend", "hls4ml"), "needs Verilog"),
    ],
)
def test_reuse_refuses_by_name(root, tmp_path, changes, options, message):
    model, output = residual(tmp_path / "m", **changes), tmp_path / "out"
    refusal = cli_json("build", model, "--reuse", root / "first", "-o", output, *options, status=2)
    assert message in refusal["error"] and not output.exists()


def test_reuse_takes_a_board_whose_default_clock_has_changed(root, tmp_path):
    first = open_folder(root / "first").summary
    board = first.board.model_copy(update={"clock_mhz": 50})
    again = flow.build(root / "first/model", tmp_path / "out", board=board, reuse=root / "first")
    assert again.summary.design_hash == first.design_hash
    assert again.plan.clock_mhz == first.plan.clock_mhz


@pytest.mark.parametrize("field", ["input_pixels", "strip_width", "port_bits"])
def test_a_plan_with_a_field_for_blocks_alone_is_refused(root, tmp_path, field):
    plan = json.loads((root / "first/plan.json").read_text()) | {field: 128}
    (tmp_path / "plan.json").write_text(json.dumps(plan))
    options = "--board", "pynq-z2", "--plan", tmp_path / "plan.json", "-o", tmp_path / "out"
    assert field in cli_json("build", root / "first/model", *options, status=2)["error"]


def test_blocks_follow_the_engine_on_a_wide_bus(tmp_path):
    model = residual(tmp_path / "m", outputs="a, y", y="argmax_reduce(sum, axes = [1])")
    blocks = dict.fromkeys(("%in", "%tail", "y"), LayerPlan()) | {"%out": LayerPlan(lanes=8)}
    planned = tiny_plan("kv260", blocks, lanes=16, port_bytes=16, dsp_rows=16)
    built = flow.build(model, tmp_path / "out", board="kv260", plan=planned, clock_mhz=166.67)
    result = flow.simulate(built, samples(2), codes=True)
    assert result.mismatches == 0 and len(np.unique(result.outputs["y"])) > 5
    assert result.latency_cycles == pytest.approx(built.summary.latency_cycles, rel=0.05)
    assert flow.simulate(built, samples(2), codes=True, stall=0.7).mismatches == 0
    assert len(flow.export(built)["nodes"]) == len(built.summary.layers) + 1
