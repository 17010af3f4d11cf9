"""The commands that need no plan, and what every command has in common."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
from cases import arrays, shared
from command_line import cli, cli_json

from nnef_fpga import flow
from nnef_fpga.flow.commands.demo import MODEL, TEST_SET


@pytest.mark.slow
def test_start_up_imports_nothing_heavy():
    script = "import sys, nnef_fpga.flow.cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"numpy", "scipy", "amaranth", "pydantic"} & set(loaded)


def test_the_api_gives_functions_whatever_was_imported_before():
    import nnef_fpga.flow.commands.build  # noqa: F401

    assert all(callable(getattr(flow, name)) for name in flow.__all__)


@pytest.mark.slow
def test_boards_and_tools():
    assert cli_json("boards")["pynq-z2"]["budget"]["dsp"] == 220
    assert "xck26" in cli("boards").stdout
    assert {"verilator", "yosys"} <= set(cli_json("tools"))


def test_inspect_needs_no_weights(tmp_path):
    model = shared("models/mlperf-tiny/resnet8")
    shutil.copytree(model, tmp_path / "bare", ignore=shutil.ignore_patterns("*.dat"))
    found = cli_json("inspect", tmp_path / "bare")
    assert (found["macs"], found["unsupported"]) == (12_501_632, [])
    assert found == cli_json("inspect", model)
    assert "conv9" in cli("inspect", model).stdout


def test_inspect_lists_all_that_is_unsupported(tmp_path):
    (tmp_path / "graph.nnef").write_text(
        """version 1.0;
        graph net(x) -> (z) {
            x = external<scalar>(shape = [1, 2, 4, 4]);
            y = argmax_pool(x, size = [1, 1, 2, 2]);
            z = sample(x, y, size = [1, 1, 2, 2]);
        }"""
    )
    first, second = cli_json("inspect", tmp_path, status=2)["unsupported"]
    assert "graph.nnef:4" in first and "argmax_pool" in first
    assert "graph.nnef:5" in second and "sample" in second


def test_run_gives_reals_or_codes_and_scores_labels(tmp_path):
    np.save(tmp_path / "labels.npy", arrays(TEST_SET)["labels"])
    words = "run", MODEL, "--input", TEST_SET, "-o", tmp_path / "out.npz"
    result = cli(*words, "--labels", tmp_path / "labels.npy")
    logits = arrays(tmp_path / "out.npz")["logits"]
    right = np.mean(logits.argmax(axis=1) == arrays(TEST_SET)["labels"])
    assert logits.dtype.kind == "f" and right > 0.95
    assert f"Accuracy: {right:.1%}" in result.stdout


def test_integers_without_codes_are_told_of_that_option():
    case = shared("conformance/core/conv_dilated")
    words = "run", case, "--input", case / "input.npz"
    assert "Pass --codes" in cli(*words, status=2).stderr
    assert "warning" in cli(*words, "--saturate").stderr
    assert "warning" not in cli(*words, "--codes").stderr


@pytest.mark.parametrize("name", ["resnet8", "kws", "vww", "ad"])
def test_a_dump_equals_the_trace(tmp_path, name):
    case = shared(f"models/mlperf-tiny/{name}")
    np.save(tmp_path / "first.npy", arrays(case / "input.npz")["external1"][:1])
    cli("run", case, "--input", tmp_path / "first.npy", "--codes", "--dump", tmp_path / "all.npz")
    dumped, trace = arrays(tmp_path / "all.npz"), arrays(case / "trace.npz")
    formatted = {key: codes for key, codes in trace.items() if codes.dtype.kind in "iu"}
    assert len(formatted) > 10
    for key, codes in formatted.items():
        assert dumped[key].shape == codes.shape
        assert np.abs(dumped[key] - codes).max() <= key.startswith("softmax"), key


def test_until_takes_several_names():
    case = shared("models/mlperf-tiny/kws")
    result = flow.run(case, case / "input.npz", codes=True, until=["conv1", "linear1"])
    assert list(result.outputs) == ["conv1", "linear1"]
    assert np.array_equal(result.outputs["linear1"], arrays(case / "expected.npz")["linear1"])


@pytest.mark.parametrize("command", ["inspect", "simulate", "synth"])
def test_a_path_that_the_system_refuses_is_bad_input(command):
    assert "File name too long" in cli_json(command, "a" * 300, status=2)["error"]


def test_a_lack_of_memory_is_reported(monkeypatch):
    def exhausted(*_, **__):
        raise MemoryError

    monkeypatch.setattr("nnef_fpga.flow.nnef.read", exhausted)
    assert "memory" in cli("inspect", MODEL, status=2).stderr


@pytest.mark.parametrize(
    "words",
    [
        ("run", MODEL, "--input", "mine.npz", "-o"),
        ("run", MODEL, "--input", "mine.npz", "--dump"),
        ("run", MODEL, "--input", TEST_SET, "--labels", "mine.npz", "-o"),
        ("run", MODEL, "--input", TEST_SET, "--dump", "mine.npz", "-o"),
        ("simulate", "build", "--input", "mine.npz", "-o"),
    ],
)
def test_an_output_never_replaces_another_options_file(tmp_path, monkeypatch, words):
    monkeypatch.chdir(tmp_path)
    shutil.copy(TEST_SET, "mine.npz")
    assert "this file too" in cli(*words, tmp_path / "mine.npz", status=2).stderr
    assert (tmp_path / "mine.npz").read_bytes() == TEST_SET.read_bytes()
