"""The demo model, all the way to a bitstream with the open tools."""

import gzip
import json
import shutil
import struct

import numpy as np
import pytest
from command_line import cli, cli_json
from made_once import made_once, open_tools

from nnef_fpga.boards import driver
from nnef_fpga.boards.timing import Timing
from nnef_fpga.flow.commands.demo import MODEL
from nnef_fpga.flow.commands.emulate import emulate
from nnef_fpga.flow.commands.run import run
from nnef_fpga.flow.folder.opened import open_folder
from nnef_fpga.sim.bitstream import gates, implement, programs

pytestmark = pytest.mark.slow

OPTIONS = "--board", "pynq-z2", "--fps", 100_000, "--toolchain", "open", "--clock", 100
PREDICT = """
import sys, numpy as np
from accelerator import Accelerator
np.save(sys.argv[2], Accelerator(".").predict(np.load(sys.argv[1])))
"""


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    def make(folder):
        open_tools()
        printed = cli_json("build", MODEL, *OPTIONS, "--bitstream", "-o", folder / "build")
        (folder / "printed.json").write_text(json.dumps(printed))

    return made_once(tmp_path_factory, "demo-bitstream", make)


@pytest.fixture
def copy(demo, tmp_path):
    return shutil.copytree(demo / "build", tmp_path / "build")


@pytest.fixture
def tools_stop(monkeypatch):
    class Started(Exception):
        pass

    def start(*_, **__):
        raise Started

    monkeypatch.setattr(implement, "implement", start)
    return Started


def test_the_demo_meets_its_clock_and_its_rate(demo):
    printed = json.loads((demo / "printed.json").read_text())
    routed = printed["bitstream"]
    assert printed["interval_cycles"] <= 1000
    assert printed["fmax_mhz"] >= printed["clock_mhz"] == 100 and printed["fps"] >= 100_000
    assert printed["fmax_mhz"] >= 180, "routes are as fast as they can be, whatever the clock"
    assert routed["setup_slack_ns"] >= 0 and routed["hold_slack_ns"] >= 0
    assert routed["dsp"] == routed["read_back"]["DSP48E1"] == printed["dsp"]
    assert routed["bram36"] == printed["bram36"]
    assert {stage["layer"] for stage in routed["critical_path"]} <= {*printed["layers"], "(shell)"}


def test_deploy_has_what_pynq_and_the_driver_need(demo):
    deploy = demo / "build/deploy"
    timing = Timing.model_validate_json((deploy / "timing.json").read_text())
    assert timing.toolchain == "open"
    assert {"yosys", "nextpnr", "prjxray", "prjxray-database"} <= set(timing.tools)
    assert driver.files.read_clock_limit(deploy, driver.files.read_metadata(deploy)) == 100
    assert "nnef_shell" in (deploy / "accelerator.hwh").read_text()

    # The fields of the header, as pynq walks them: four texts, then the data to the file's end.
    data, at, fields = (deploy / "accelerator.bit").read_bytes(), 13, {}
    while data[at] != ord("e"):
        (length,) = struct.unpack_from(">H", data, at + 1)
        fields[chr(data[at])], at = data[at + 3 : at + 2 + length], at + 3 + length
    assert list(fields) == list("abcd") and b"7z020clg400" in fields["b"]
    assert struct.unpack_from(">I", data, at + 1) == (len(data) - at - 5,)
    assert data[at + 5 :].index(bytes.fromhex("aa995566")) % 4 == 0


def test_its_netlist_simulates_exactly(copy, tmp_path):
    gates.replace_rtl(copy / "rtl", gzip.decompress((copy / "open/netlist.json.gz").read_bytes()))
    assert "DSP48E1" in (copy / "rtl/nnef_shell.v").read_text()
    with np.load(MODEL / "test.npz") as file:
        digits = file["input"][:20]
    files = tmp_path / "input.npy", tmp_path / "output.npy"
    np.save(files[0], digits)
    assert (
        emulate(
            copy,
            ["python", "-W", "error::UserWarning:nnef_driver", "-c", PREDICT, *map(str, files)],
        )
        == 0
    )
    (expected,) = run(copy, digits).outputs.values()
    assert np.array_equal(np.load(files[1]), expected.astype(np.load(files[1]).dtype))


def test_it_is_kept_while_nothing_changes(demo, copy, tools_stop):
    printed = json.loads((demo / "printed.json").read_text())
    assert cli_json("bitstream", copy) == printed["bitstream"]
    assert cli_json("build", MODEL, *OPTIONS, "-o", copy) == printed
    assert "equal the netlist" in cli("bitstream", copy).output


@pytest.mark.parametrize("change", ["a memory", "the top level", "nextpnr"])
def test_it_is_made_again_after_a_change(copy, tools_stop, monkeypatch, change):
    if change == "a memory":
        memory = min(open_folder(copy).rtl.glob("*.mem"))
        memory.write_text(memory.read_text() + "\n")
    elif change == "the top level":
        monkeypatch.setattr("nnef_fpga.boards.zynq7000.top", lambda _: "module nnef_top; endmodule")
    else:
        monkeypatch.setattr(programs, "_nextpnr_version", lambda _: "99.0")
    with pytest.raises(tools_stop):
        cli("bitstream", copy)
    assert (copy / "deploy/accelerator.bit").exists() == (change != "a memory")
