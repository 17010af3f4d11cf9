"""Each output option, aimed at each input by each of its names."""

import os
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
import typer
from cases import FAULTS
from command_line import cli, contents
from onnx import helper, numpy_helper
from PIL import Image

from nnef_fpga import flow
from nnef_fpga.flow.cli import app
from nnef_fpga.flow.commands.demo import MODEL, TEST_SET
from nnef_fpga.flow.files import require_apart, write_files

BOARD = Path(flow.__file__).resolve().parents[1] / "boards/files/pynq-z2.toml"
MODELS = {
    "m": ["m/graph.nnef", "m/graph.quant", "m/filter1.dat"],
    "m/graph.nnef": ["m/graph.nnef", "m/graph.quant", "m/filter2.dat"],
    "m.zip": ["m.zip"],
    "e/net.onnx": ["e/net.onnx", "e/weights"],
    "b": ["b/model/filter1.dat", "b/summary.json", "b/deploy/test_vectors.npz", "b/rtl/a.v"],
}
RUN = "run {} --input pictures --labels l.npy --classes names.txt"
RUN_READS = ["pictures/0/a.png", "l.npy", "names.txt"]
COMMANDS = [
    (f"{RUN} -o", RUN_READS),
    (f"{RUN} --dump", RUN_READS),
    ("run {} --input x.npz -o", ["x.npz"]),
    ("export {} -o", []),
    ("explore {} --board board.toml -o", ["board.toml"]),
]


@pytest.fixture(autouse=True)
def work(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(MODEL, "m")
    shutil.make_archive("m", "zip", "m")
    shutil.copy(TEST_SET, "x.npz")
    shutil.copy(BOARD, "board.toml")
    np.save("l.npy", [0])
    Path("names.txt").write_text("\n".join("0123456789"))
    Path("pictures/0").mkdir(parents=True)
    Image.new("L", (8, 8)).save("pictures/0/a.png")
    parts = dict.fromkeys(["summary.json", "deploy/test_vectors.npz", "rtl/a.v"], "ours")
    write_files("b", parts | {f"model/{name}": x for name, x in contents(Path("m")).items()})
    x, y = (helper.make_tensor_value_info(name, 1, [1, 4]) for name in "xy")
    weights = numpy_helper.from_array(np.ones((4, 4), np.float32), "w")
    graph = helper.make_graph([helper.make_node("MatMul", "xw", "y")], "net", [x], [y], [weights])
    Path("e").mkdir()
    external = {"save_as_external_data": True, "location": "weights", "size_threshold": 0}
    onnx.save(helper.make_model(graph), "e/net.onnx", **external)
    return tmp_path


def names_of(file):
    """Those of links end in .svg, which is all that `explore` takes."""
    shutil.rmtree("links", ignore_errors=True)
    Path("links").mkdir()
    Path("links/soft.svg").symlink_to(Path(file).absolute())
    Path("links/up").symlink_to("..")
    return [file, f"links/up/{file}", "links/soft.svg"]


@pytest.mark.slow
@pytest.mark.parametrize(("command", "reads"), COMMANDS)
def test_no_file_option_replaces_an_input(work, command, reads):
    before = contents(work)
    aims = [(model, file) for model, files in MODELS.items() for file in files]
    for model, file in [*aims, *(("m", file) for file in reads)]:
        for name in names_of(file):
            if name.endswith(".svg") or "explore" not in command:
                assert " another." in cli(*command.format(model).split(), name, status=2).stderr
    shutil.rmtree("links")
    assert contents(work) == before


@pytest.mark.parametrize(
    "file", [*MODELS["b"], "x.npz", "b/simulation.json", "b/deploy/accelerator.bit", "b/plan.json"]
)
def test_simulate_replaces_no_part_of_its_build_even_one_yet_to_come(file):
    for name in names_of(file):
        assert "-o another" in cli("simulate", "b", "--input", "x.npz", "-o", name, status=2).stderr


def test_every_output_option_is_tried_here():
    tried = {"run", "export", "explore", "simulate", "quantize", "convert", "build", "demo"}
    commands = typer.main.get_command(app).commands
    assert {name for name, c in commands.items() if any("-o" in p.opts for p in c.params)} == tried


def test_hard_links_absent_files_and_other_builds_count():
    os.link("m/filter1.dat", "hard")
    Path("m/graph.quant").unlink()
    for name in ("hard", "m/graph.quant", "b/summary.json"):
        with pytest.raises(flow.InputError, match="-o another"):
            flow.export("m", name)
    with pytest.raises(flow.InputError, match="--dump names this file too"):
        require_apart(reads={}, writes={"--dump": "new", "-o": "m/../new"})


@pytest.mark.parametrize("name", ["m/y.npz", "m/y", "pictures/y.npz", "b/y.npz", "e/y", os.devnull])
def test_an_output_may_lie_beside_the_inputs_and_replace_an_earlier_one(name):
    for model in ("m", "b"):
        cli("run", model, "--input", "pictures", "-o", name)


@pytest.mark.parametrize("output", ["f", "link", "f/../f"])
@pytest.mark.parametrize("model", ["f", "f/graph.nnef"])
@pytest.mark.parametrize("command", [["convert"], ["quantize", "--calibration", "x.npz"]])
def test_no_model_is_written_over_its_source(command, model, output):
    before = contents(shutil.copytree(FAULTS / "bad-calibration/m", Path("f")))
    Path("link").symlink_to("f")
    cli(*command, model, "-o", output, status=2)
    assert contents(Path("f")) == before


@pytest.mark.parametrize(
    ("folder", "name", "reads"),
    [
        ("b", "model/graph.quant", "b"),
        ("b", "deploy/test_vectors.npz", "b/deploy/test_vectors.npz"),
        ("b", "unrelated", "b/model"),
        (".", "m/filter1.dat", "m"),
        (".", "pictures/0/a.png", "pictures"),
        ("linked", "model/graph.nnef", "m"),
    ],
)
def test_a_folder_of_outputs_changes_no_input(work, folder, name, reads):
    Path("linked").mkdir()
    Path("linked/model").symlink_to("../m")
    before = contents(work)
    with pytest.raises(flow.InputError, match="MODEL reads this file"):
        write_files(folder, {name: "new"}, reads={"MODEL": reads})
    assert contents(work) == before


def test_a_build_inside_its_models_folder_is_no_part_of_the_model():
    for text in ("first", "second"):
        write_files("m/out", {"summary.json": "", "model/graph.nnef": text}, reads={"MODEL": "m"})
    assert Path("m/out/model/graph.nnef").read_text() == "second"


@pytest.mark.slow
def test_a_build_does_not_displace_the_model_that_it_calibrates():
    before = contents(shutil.copytree(FAULTS / "bad-calibration/m", Path("project/model")))
    options = "--board", "pynq-z2", "--fps", 1000, "--calibration", "x.npz"
    assert (
        "MODEL reads" in cli("build", "project/model", *options, "-o", "project", status=2).stderr
    )
    assert contents(Path("project/model")) == before
