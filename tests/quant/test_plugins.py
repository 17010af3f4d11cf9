"""The documented plug-in, found through its entry point as if it were installed."""

import tomllib
from pathlib import Path

import numpy as np
import pytest
from block_bench import check_circuit
from command_line import SMALL, cli, cli_json

from nnef_fpga.flow.nnef import read
from nnef_fpga.hw.circuits import circuits
from nnef_fpga.hw.plan import Fold
from nnef_fpga.quant import plugins
from nnef_fpga.quant.errors import InputError
from nnef_fpga.quant.lower import dump, lower

EXAMPLE = Path(__file__).parents[2] / "docs" / "plugin-example"


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install(entries):
        info = tmp_path / "example-0.dist-info"
        info.mkdir()
        (info / "METADATA").write_text("Name: example\nVersion: 0\n")
        lines = [f"[{plugins.GROUP}]", *(f"{name} = {value}" for name, value in entries.items())]
        (info / "entry_points.txt").write_text("\n".join(lines))
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.syspath_prepend(EXAMPLE)

    return install


@pytest.fixture
def graph(install):
    project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
    install(project["entry-points"][plugins.GROUP])
    return read(EXAMPLE / "model")


def test_the_reference_counts_differing_bits(graph):
    left, right = np.random.default_rng(0).integers(0, 256, (2, 5, 3, 2, 4))
    found = dump(graph, {"left": left, "right": right})
    distance = np.vectorize(int.bit_count)((left ^ right).astype(object))
    assert np.array_equal(found["distance"], distance)
    assert np.array_equal(found["total"], distance.sum(axis=1, keepdims=True))


@pytest.mark.parametrize("lanes", [1, 2, 3])
def test_the_block_equals_the_reference(graph, lanes):
    check_circuit(circuits(lower(graph))["distance"], Fold(lanes=lanes))


@pytest.mark.slow
@pytest.mark.usefixtures("graph")
def test_the_example_builds_and_simulates_exactly(tmp_path):
    cli("build", EXAMPLE / "model", "-o", tmp_path / "out", "--fps", 1000, *SMALL)
    assert cli_json("simulate", tmp_path / "out")["mismatches"] == 0


def test_without_the_plug_in_the_model_is_refused():
    with pytest.raises(InputError, match=r"graph.nnef:10: distance \(hamming\).*plug-in"):
        lower(read(EXAMPLE / "model"))


@pytest.mark.parametrize(
    ("target", "message"), [("absent:PLUGIN", "cannot be loaded"), ("math:pi", "must be a Plugin")]
)
def test_a_broken_entry_point_is_named(install, target, message):
    install({"broken": target})
    with pytest.raises(InputError, match=f"{target}.*{message}"):
        plugins.find("broken")
