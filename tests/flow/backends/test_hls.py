import importlib.util
import shutil

import numpy as np
import pytest
from cases import arrays, shared
from command_line import cli, cli_json, contents
from tiny_models import FPS, classifier

from nnef_fpga import flow
from nnef_fpga.flow import nnef
from nnef_fpga.flow.backends import hls
from nnef_fpga.quant.lower import lower

pytestmark = pytest.mark.slow

pytest.importorskip("hls4ml")

HLS = "--board", "pynq-z2", "--fps", FPS, "--backend", "hls4ml"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return classifier(tmp_path_factory.mktemp("hls") / "tiny")


@pytest.fixture(scope="module")
def pristine(model):
    cli("build", model, *HLS, "--clock", 125, "-o", model.parent / "out")
    return model.parent / "out"


@pytest.fixture
def built(pristine, tmp_path):
    return shutil.copytree(pristine, tmp_path / "a build")


def test_the_project_has_the_boards_part_and_clock_and_exports_an_ip(built):
    settings = (built / "hls/project.tcl").read_text()
    assert 'set part "xc7z020clg400-1"' in settings
    assert "set clock_period 8.0" in settings
    assert "export     1" in (built / "hls/build_opt.tcl").read_text()
    top = (built / "hls/firmware/nnef_accelerator.cpp").read_text()
    assert "INTERFACE axis port=in0_x,out0_y" in top
    assert not {"rtl", "vivado", "deploy"} & {path.name for path in built.iterdir()}


def test_a_second_build_gives_the_same_bytes_and_no_predictions(model, built, tmp_path):
    document = cli_json("build", model, *HLS, "--clock", 125, "-o", tmp_path / "again")
    assert contents(tmp_path / "again") == contents(built)
    assert document["layers"]["y"]["processes"] == ["Dense", "requantize"]
    assert "interval_cycles" not in document


def test_simulation_is_exact_and_says_why_it_has_no_cycles(model, built):
    samples = np.random.default_rng(0).normal(size=(5, 2, 3, 5)) * 4
    result = flow.simulate(built, samples)
    assert (result.frames, result.mismatches, result.interval_cycles) == (5, 0, None)
    assert np.array_equal(result.outputs["y"], flow.run(model, samples).outputs["y"])
    assert "in 5 frames of C simulation" in (built / "report.html").read_text()
    assert "has no clock" in cli("simulate", built).output
    assert cli_json("simulate", built)["note"] == hls.NO_CYCLES


def test_a_changed_weight_is_found_in_its_layer(built):
    text = min((built / "hls/firmware/weights").glob("w*.txt"))
    weights = text.read_text()
    changed = ", ".join(reversed(weights.split(", ")))
    text.write_text(changed)
    assert "other weights" in cli("simulate", built, status=1).output
    header = text.with_suffix(".h")
    header.write_text(header.read_text().replace(weights, changed))
    document = cli_json("simulate", built, status=1)
    assert document["mismatches"] > 0
    assert document["first_mismatch"].startswith("c: frame 0")


@pytest.mark.parametrize("name", ["hls.json", "hls/nnef_accelerator_test.cpp"])
def test_a_missing_file_is_named(built, name):
    (built / name).unlink()
    with pytest.raises(flow.InputError, match=name):
        flow.simulate(built)


@pytest.mark.parametrize(
    "words",
    [
        ("emulate",),
        ("synth",),
        ("simulate", "--layer", "all"),
        ("simulate", "--stall", "0.5"),
        ("simulate", "--profile"),
    ],
)
def test_what_needs_verilog_says_so(built, words):
    said = cli(words[0], built, *words[1:], status=2).output
    assert f"{words[:2][-1]} needs Verilog" in " ".join(said.split())


def test_a_bitstream_is_refused_before_anything_is_built(model, built, tmp_path):
    said = cli("build", model, *HLS, "--bitstream", "-o", tmp_path / "new", status=2).output
    assert "--bitstream needs Verilog" in said
    assert not (tmp_path / "new").exists()
    with pytest.raises(flow.InputError, match="bitstream needs Verilog"):
        flow.bitstream(built)


def test_a_build_in_verilog_replaces_the_project(model, built):
    flow.build(model, built, board="pynq-z2", fps=FPS)
    assert not list(built.glob("hls*"))


def test_the_missing_extra_is_named(model, monkeypatch):
    network = lower(nnef.read(model))
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(flow.InputError, match=r"pip install \S+hls4ml"):
        hls.Hls4ml().check(network)


def test_a_residual_block_gives_the_codes_of_the_specification(tmp_path):
    """Each case takes seconds to compile, so the others are left to `make bench`."""
    case = shared("conformance/core/residual_long_skip")
    built = flow.build(case, tmp_path, board="pynq-z2", fps=FPS, backend="hls4ml")
    outputs = flow.simulate(built, case / "input.npz", codes=True).outputs
    np.testing.assert_equal(outputs, arrays(case / "expected.npz"))
