from xml.etree import ElementTree

import pytest
from cases import shared
from command_line import cli, cli_json

from nnef_fpga.flow.commands.demo import MODEL

pytestmark = pytest.mark.slow

NOTHING = ("--budget", "dsp=0,lut=10")


def test_a_larger_budget_is_faster(tmp_path):
    budgets = *NOTHING, "--budget", "dsp=4,lut=4000", "--budget", "dsp=32,lut=8000"
    words = "explore", MODEL, "--board", "pynq-z2", *budgets, "-o", tmp_path / "plot.svg"
    none, small, large = cli_json(*words, "--jobs", 1)["points"]
    assert none["problem"] and not none["predicted"]
    assert small["predicted"]["dsp"] <= 4
    assert small["predicted"]["fps"] < large["predicted"]["fps"]
    marks = ElementTree.parse(tmp_path / "plot.svg").findall(".//*[@class='predicted']")
    assert len(marks) == 2 * 3


def test_nothing_fits_at_all():
    assert "fit" in cli("explore", MODEL, "--board", "pynq-z2", *NOTHING, status=2).stderr


def test_a_dask_cluster_verifies_points():
    distributed = pytest.importorskip("distributed")
    words = "explore", shared("conformance/core/conv_dilated"), "--board", "pynq-z2"
    with distributed.LocalCluster(
        n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as cluster:
        options = "--budget", "dsp=4,lut=3000", "--verify", "--scheduler", cluster.scheduler_address
        result = cli(*words, *options)
        assert cluster.scheduler.n_tasks == 1
    planned, measured = (line.split() for line in result.stdout.splitlines()[2:4])
    assert measured[0] == "measured"
    assert (measured[1], measured[4]) == (planned[1], planned[4])  # DSPs and the interval.
