import json
import re
import shutil

import numpy as np
import pytest
from cases import arrays, shared
from command_line import SMALL, cli, cli_json, contents

from bench.networks import TWO_OUTPUTS
from nnef_fpga import flow
from nnef_fpga.boards.driver import VECTORS
from nnef_fpga.flow.commands.demo import MODEL, TEST_SET
from nnef_fpga.flow.folder.deploy import NOTEBOOK
from nnef_fpga.flow.folder.implementation import BITSTREAM
from nnef_fpga.flow.folder.plan_file import read_plan
from nnef_fpga.flow.inputs import InputWarning


@pytest.fixture(scope="module")
def pristine(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pristine")
    cli("build", MODEL, "-o", folder, *SMALL)
    return folder


@pytest.fixture
def built(pristine, tmp_path):
    return shutil.copytree(pristine, tmp_path / "my build")


def edit(path, pattern, replacement):
    text, count = re.subn(pattern, replacement, path.read_text(), count=1)
    assert count
    path.write_text(text)


def largest_weights(model):
    return max(model.glob("*.dat"), key=lambda path: path.stat().st_size)


FAULTS = {
    "no model": (shutil.rmtree, "broken"),
    "no graph": (lambda model: (model / "graph.nnef").unlink(), "graph.nnef"),
    "no weights": (lambda model: largest_weights(model).unlink(), r"\.dat"),
    "cut weights": (
        lambda model: largest_weights(model).write_bytes(largest_weights(model).read_bytes()[:200]),
        r"\.dat",
    ),
    "syntax": (lambda model: edit(model / "graph.nnef", r"conv\(", "conv(("), r"graph.nnef:\d+"),
    "unknown operation": (
        lambda model: edit(model / "graph.nnef", r"relu\(", "frobnicate("),
        r"graph.nnef:\d+.*frobnicate",
    ),
    "no format": (
        lambda model: edit(model / "graph.quant", r'"logits":[^;]*;', ""),
        "logits has no format.*quantize",
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAULTS)
def test_a_bad_model_is_refused_and_the_folder_stays_whole(built, tmp_path, fault):
    damage, message = FAULTS[fault]
    model, before = shutil.copytree(MODEL, tmp_path / "broken"), contents(built)
    damage(model)
    assert re.search(message, cli("build", model, "-o", built, *SMALL, status=2).stderr)
    assert re.search(message, cli("run", model, "--input", TEST_SET, status=2).stderr)
    assert contents(built) == before


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--budget", "dsp=0,bram=0,lut=50"), "fit"),
        (("--fps", "1e9"), "frames a second|fps"),
        (("--fps", "0"), "no frame rate"),
        (("--budget", "dsp"), 'cannot read "dsp"'),
        (("--budget", "ff=3"), 'no "ff"'),
        (("--budget", "dsp=221"), "from 0 to 220"),
        (("--clock", "137"), "cannot make a clock"),
        (("--board", "pynq-z3"), "no board"),
        (("--until", "logit"), "Did you mean logits"),
        (("--plan", "absent.json"), "absent.json"),
    ],
)
def test_a_bad_option_is_refused_and_the_folder_stays_whole(built, options, message):
    before = contents(built)
    words = "build", MODEL, "-o", built, "--board", "pynq-z2", *options
    assert re.search(message, cli_json(*words, status=2)["error"])
    assert contents(built) == before


@pytest.mark.slow
def test_an_input_of_the_wrong_shape_is_refused(built, tmp_path):
    np.save(tmp_path / "last.npy", np.zeros((2, 8, 8, 1)))
    for words in (("run", MODEL), ("simulate", built)):
        result = cli(*words, "--input", tmp_path / "last.npy", status=2)
        assert "transpose(0, 3, 1, 2)" in result.stderr


@pytest.mark.parametrize("command", ["simulate", "synth", "emulate"])
def test_a_model_is_no_build_folder(command):
    assert "not a build folder" in cli(command, MODEL, status=2).stderr


@pytest.mark.slow
def test_the_same_inputs_give_the_same_folder(pristine, tmp_path):
    figures = cli_json("build", MODEL, "-o", tmp_path, *SMALL)
    assert contents(tmp_path) == contents(pristine)
    assert {"interval_cycles", "latency_cycles", "lut", "dsp", "bram36"} <= set(figures)
    assert {path.suffix for path in (tmp_path / "rtl").iterdir()} == {".v", ".mem"}


@pytest.mark.slow
def test_a_plan_brings_its_budget_and_gives_the_same_design(built, pristine):
    result = cli("build", built, "-o", built, "--board", "pynq-z2", "--plan", built / "plan.json")
    assert contents(built / "rtl") == contents(pristine / "rtl")
    assert all(words in result.stdout for words in ("bottleneck", "DDR", "Next steps"))


@pytest.mark.slow
def test_a_plan_for_another_board_says_what_it_leaves_behind(built):
    with pytest.warns(InputWarning, match="for pynq-z2, so its budget and clock are not used"):
        moved = flow.build(MODEL, built, board="kv260", plan=built / "plan.json")
    assert moved.plan.board == "kv260"


@pytest.mark.slow
def test_a_rebuild_keeps_the_users_files_and_a_valid_bitstream(built):
    mine = dict.fromkeys(["notes.txt", f"deploy/{NOTEBOOK}", BITSTREAM], b"mine")
    for name, content in mine.items():
        (built / name).write_bytes(content)
    cli("build", MODEL, "-o", built, *SMALL)
    assert mine.items() <= contents(built).items()

    result = cli("build", MODEL, "-o", built, *SMALL, "--clock", "50")
    mine[f"kept/{BITSTREAM}"] = mine.pop(BITSTREAM)
    assert mine.items() <= contents(built).items()
    assert not (built / BITSTREAM).exists()
    assert "earlier design" in result.stderr


@pytest.mark.slow
def test_without_vivado_the_build_is_kept(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    options = "--bitstream", "--toolchain", "vivado"
    result = cli("build", MODEL, "-o", tmp_path, *SMALL, *options, status=2)
    assert "vivado -mode batch" in result.stderr
    assert (tmp_path / "plan.json").exists()


@pytest.mark.slow
def test_calibration_is_quantize_then_build(tmp_path):
    model, samples = (
        shared("models/exporters/torch-plain"),
        shared("models/exporters/calibration.npy"),
    )
    cli("quantize", model, "--calibration", samples, "-o", tmp_path / "int8")
    cli("build", tmp_path / "int8", "-o", tmp_path / "two", *SMALL)
    cli("build", model, "--calibration", samples, "-o", tmp_path / "one", *SMALL)
    for part in ("model", "rtl"):
        assert contents(tmp_path / "one" / part) == contents(tmp_path / "two" / part)


@pytest.mark.slow
def test_two_large_outputs_need_no_frame_buffer(tmp_path):
    model, folder = tmp_path / "model", tmp_path / "build"
    TWO_OUTPUTS.write(model)
    cli("build", model, "-o", folder, "--board", "pynq-z2", "--fps", 300)
    frame_bits = 64 * 64 * 8 * 8
    parts = json.loads((folder / "design.json").read_text())["layers"].values()
    fifo_bits = (
        fifo["depth"] * layer["inputs"][fifo["input"]]["lanes"] * 8
        for layer in parts
        for fifo in layer["fifos"]
    )
    assert sum(fifo_bits) < frame_bits / 4
    assert all(
        fold.buffer_pixels < 64 * 64 / 4 for fold in read_plan(folder / "plan.json").layers.values()
    )
    for words in (("run", model), ("simulate", folder)):
        cli(*words, "--input", model / "input.npz", "-o", tmp_path / f"{words[0]}.npz")
    np.testing.assert_equal(arrays(tmp_path / "simulate.npz"), arrays(tmp_path / "run.npz"))


@pytest.mark.slow
def test_build_and_quantize_keep_each_others_files(built):
    before = contents(built)
    cli("quantize", MODEL, "--calibration", TEST_SET, "-o", built)
    both = contents(built)
    assert before.items() < both.items()
    cli("build", built, "--plan", built / "plan.json", "--board", "pynq-z2", "-o", built)
    assert both.items() - before.items() <= contents(built).items()


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["core/conv_dilated", "core/uint8_weight_zero_point", "wide/sixteen_bit_activations"]
)
def test_the_test_vectors_hold_the_references_codes(tmp_path, name):
    case = shared(f"conformance/{name}")
    cli("build", case, "-o", tmp_path, "--fps", 1000, *SMALL)
    vectors = arrays(tmp_path / "deploy" / VECTORS)
    (expected,) = flow.run(case, vectors["input0"], codes=True).outputs.values()
    assert np.array_equal(vectors["output0"], expected)
