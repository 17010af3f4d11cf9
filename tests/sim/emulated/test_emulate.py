"""The shipped driver on the real pynq, over the Verilog. The scenarios are in on_board.py."""

import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import tiny_models
from cases import shared
from command_line import cli
from PIL import Image

from nnef_fpga.boards.board import board_names
from nnef_fpga.flow.commands.build import build
from nnef_fpga.flow.commands.emulate import emulate
from nnef_fpga.flow.commands.run import run
from nnef_fpga.flow.folder.opened import open_folder
from nnef_fpga.quant.errors import InputError

DEMO = Path(__file__).parents[3] / "flow/demo_model"
PREDICT = "one_sample_a_long_batch_and_a_second_call"
BUFFERS, CLOCK = "buffers_lie_where_the_shell_reaches", "the_clock_follows_from_the_timing"
EVERYWHERE = [PREDICT, BUFFERS, CLOCK, "bus_errors", "a_stall", "an_interrupt"]
EVERYWHERE += ["self_test_and_benchmark"]
PLAIN = [*EVERYWHERE, "more_samples_than_the_default_buffer", "bad_input", "a_wrong_bitstream"]
PLAIN += ["without_cache_maintenance", "a_design_that_fails_is_slowed_or_refused"]
PLAIN += ["another_process_takes_the_board"]
TILED = [*EVERYWHERE, "other_weights"]

pytestmark = pytest.mark.slow


def play(folder, data, scenarios):
    """Each scenario's traceback, given `input.npz` and `expected.npz` in `data`."""
    files = [Path(__file__).with_name("on_board.py"), data / "input.npz", data / "expected.npz"]
    emulate(folder, ["python", *map(str, files), *scenarios])
    return json.loads((folder / "deploy/results.json").read_text())


def save_reals(model, shape, folder):
    """Inputs that lie on, just below and just above ties, and what `run` gives for them."""
    random = np.random.default_rng(0)
    ties = (random.integers(-140, 140, (5, *shape)) + 0.5) * float(np.float32(0.1))
    x = np.nextafter(ties, ties + random.integers(-1, 2, ties.shape))
    np.savez(folder / "input.npz", x=x)
    np.savez(folder / "expected.npz", **run(model, x).outputs)


@pytest.fixture(scope="module")
def moved(tmp_path_factory):
    root = tmp_path_factory.mktemp("plain")
    model = tiny_models.classifier(root / "model")
    save_reals(model, (2, 3, 5), root)
    built = build(model, root / "build", board="pynq-z2", fps=tiny_models.FPS)
    return built.path.rename(root / "moved & spaced")


@pytest.fixture(scope="module")
def plain(moved):
    return play(moved, moved.parent, PLAIN)


@pytest.fixture(scope="module")
def tiled(tmp_path_factory):
    root = tmp_path_factory.mktemp("tiled")
    model = tiny_models.encoder_decoder(root / "model")
    save_reals(model, (1, 4, 46), root)
    built = tiny_models.build_tiled(model, root / "build", board="kv260", strip_width=20)
    return play(built.path, root, TILED)


@pytest.mark.parametrize("scenario", PLAIN)
def test_on_a_zynq_7000(plain, scenario):
    assert not plain[scenario], plain[scenario]


@pytest.mark.parametrize("scenario", TILED)
def test_strips_and_streamed_weights_on_an_ultrascale(tiled, scenario):
    assert not tiled[scenario], tiled[scenario]


def test_ports_of_128_bits(moved, tmp_path):
    cli(
        "build",
        moved,
        "-o",
        tmp_path,
        "--board",
        "kv260",
        "--fps",
        tiny_models.FPS,
        "--port-bits",
        128,
    )
    assert open_folder(tmp_path).manifest.port_bits == 128
    assert play(tmp_path, moved.parent, EVERYWHERE) == dict.fromkeys(EVERYWHERE, "")


@pytest.mark.parametrize("board", sorted(set(board_names()) - {"pynq-z2", "kv260"}))
def test_on_every_other_board(moved, tmp_path, board):
    build(moved, tmp_path, board=board, fps=tiny_models.FPS)
    assert play(tmp_path, moved.parent, [PREDICT, BUFFERS]) == {PREDICT: "", BUFFERS: ""}


@pytest.mark.parametrize(
    ("case", "scenarios"),
    [
        ("core/max_pool_negative_borders", [PREDICT]),
        ("wide/two_inputs", [PREDICT]),
        ("wide/recurrent_state", ["state_goes_on_until_a_reset", "state_is_lost_in_an_error"]),
    ],
)
def test_conformance(tmp_path, case, scenarios):
    model = shared(f"conformance/{case}")
    build(model, tmp_path, board="pynq-z2", fps=tiny_models.FPS)
    assert play(tmp_path, model, scenarios) == dict.fromkeys(scenarios, "")


def test_the_notebook_runs_through_and_classifies_a_picture(tmp_path):
    built, digits = build(DEMO, tmp_path, board="pynq-z2", fps=tiny_models.FPS), "abcdefghij"
    with np.load(DEMO / "test.npz") as test:
        (sample,) = (array[0, 0] for array in test.values() if array.ndim == 4)
    picture = Image.fromarray((sample * 255).astype(np.uint8)).resize((64, 64), Image.NEAREST)
    picture.save(built.deploy / "picture.jpg")
    (built.deploy / "classes.txt").write_text("\r\n".join(digits), "utf-8-sig")
    (scores,) = run(built, built.deploy / "picture.jpg").outputs["logits"]

    assert emulate(built, ["jupyter", "execute", "--output=executed", "inference.ipynb"]) == 0
    cells = json.loads((built.deploy / "executed.ipynb").read_text())["cells"]
    outputs = [output for cell in cells for output in cell.get("outputs", [])]
    best = f"logits: {scores.max():9.4f}  {digits[scores.argmax()]}\n"
    assert any("".join(output.get("text", "")).startswith(best) for output in outputs), outputs
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 2
    assert not [output for output in outputs if output.get("name") == "stderr"]
    assert not list(tmp_path.rglob("*.bit"))


def test_the_status_is_the_commands(moved):
    assert emulate(moved, ["python", "-c", "raise SystemExit(7)"]) == 7
    with pytest.raises(InputError, match="Cannot run no-such-program"):
        emulate(moved, ["no-such-program"])


def test_ending_emulate_ends_the_command(moved):
    program = "import os, time; os.kill(os.getppid(), 15); time.sleep(60)"
    assert emulate(moved, ["python", "-c", program]) == 128 + 15


def test_a_released_folder_is_told_how_to_get_a_shell(tmp_path):
    old = shutil.copytree(Path(__file__).parents[2] / "flow/folder/released", tmp_path / "my build")
    tiny_models.encoder_decoder(old / "model")
    with pytest.raises(InputError, match="too old") as refusal:
        emulate(old, ["true"])
    cli(*shlex.split(str(refusal.value).splitlines()[-1])[1:])
    assert open_folder(old).manifest.shell == "axi3"
