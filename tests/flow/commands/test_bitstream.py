"""The Vivado script, run by `bitstream` in tclsh against stubs."""

import json
import os
import shutil
import subprocess

import pytest
import tiny_models
import vivado_stubs
from command_line import cli, cli_json

from nnef_fpga.boards import driver, processors, vivado
from nnef_fpga.boards.board import board_names, load_board
from nnef_fpga.boards.processors import layer_masters
from nnef_fpga.boards.rendering import tcl_word
from nnef_fpga.boards.timing import Timing, expected_clock
from nnef_fpga.flow.commands.bitstream import bitstream
from nnef_fpga.flow.commands.build import build
from nnef_fpga.flow.figures import number
from nnef_fpga.flow.folder.opened import open_folder
from nnef_fpga.quant.errors import CheckError, InputError
from nnef_fpga.sim.bitstream.route import NoRoom

pytestmark = pytest.mark.slow

Z2 = load_board("pynq-z2").model_copy(update={"clock_mhz": 100})


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny_models.encoder_decoder(tmp_path_factory.mktemp("model") / "model")


@pytest.fixture(scope="module")
def builds(model, tmp_path_factory):
    root = tmp_path_factory.mktemp("builds")
    return {
        "on chip": build(model, root / "plain", board=Z2, fps=tiny_models.FPS),
        "streamed": tiny_models.build_tiled(model, root / "tiled", board=Z2, strip_width=20),
    }


@pytest.fixture
def folder(builds, tmp_path):
    return shutil.copytree(builds["on chip"].path, tmp_path / "my [new] $build {1")


@pytest.fixture
def install(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("TMPDIR", str(tmp_path))

    def install(board=Z2, period_ns=None, **outcome):
        period_ns = period_ns or 1000 / board.clock_mhz
        return vivado_stubs.install(tmp_path / "bin", board.part, period_ns, **outcome)

    return install


def run_script(built, board, tmp_path, install):
    """In a copy of the build, as if it were for `board`."""
    folder = shutil.copytree(built.path, tmp_path / "build")
    script = vivado.script(
        board,
        clock_mhz=board.clock_mhz,
        design_hash=built.manifest.design_hash,
        top="nnef_shell",
        rtl_files=os.listdir(built.rtl),
        masters=layer_masters(built.manifest.streams_weights),
    )
    (folder / "vivado/build.tcl").write_text(script)
    subprocess.run([install(board), "-source", "build/vivado/build.tcl"], cwd=tmp_path, check=True)
    return folder


def timing_of(folder):
    return Timing.model_validate_json((folder / "deploy/timing.json").read_text())


@pytest.mark.parametrize("weights", ["on chip", "streamed"])
@pytest.mark.parametrize("name", board_names())
def test_every_name_exists_and_is_the_drivers(builds, tmp_path, install, name, weights):
    board = load_board(name)
    folder = run_script(builds[weights], board, tmp_path, install)

    assert timing_of(folder).clock_mhz == board.clock_mhz
    assert {"accelerator.bit", "accelerator.hwh"} <= set(os.listdir(folder / "deploy"))
    made = (tmp_path / "bin/block_design.txt").read_text()
    assert f"cell {driver.SHELL_CELL} nnef_shell\n" in made and "dma" not in made
    assert made.count(" ps/S_AXI_HP") == (2 if weights == "streamed" else 1)


@pytest.mark.parametrize(
    ("period_ns", "setup", "mhz"),
    [(10, 0, 100), (10, 3, 100), (10, -0.01, 90.91), (10, -2, 83.33), (10.5, 0.1, 90.91)],
)
def test_the_fastest_clock_that_meets_timing_is_recorded(folder, install, period_ns, setup, mhz):
    install(period_ns=period_ns, setup=setup)
    steps = []
    result = bitstream(folder, steps.append)
    timing, fmax = timing_of(folder), round(1000 / (period_ns - setup), 3)
    assert (timing.fmax_mhz, timing.clock_mhz) == (fmax, min(fmax, 100))
    assert (result.asked_mhz, result.clock_mhz, result.setup_slack_ns) == (100, mhz, setup)
    assert expected_clock(Z2, timing) == mhz
    assert (result.lut, result.ff, result.dsp, result.bram36) == (5123, 7001, 4, 3.5)
    assert (folder / "deploy/accelerator.bit").exists()
    assert "Vivado: Synthesizing" in steps


@pytest.mark.parametrize(
    ("name", "size_mb", "reach", "setting"),
    [
        ("pynq-z2", 512, 1 << 29, ""),
        ("pynq-z2", 1024, 1 << 30, "ps PCW_DDR_RAM_HIGHADDR 0x3FFFFFFF"),
        ("pynq-z2", None, 1 << 30, "ps PCW_DDR_RAM_HIGHADDR 0x3FFFFFFF"),
        ("kv260", 4096, 1 << 40, "ps PSU__HIGH_ADDRESS__ENABLE 1"),
    ],
)
def test_all_of_the_ddr_is_mapped(builds, tmp_path, install, name, size_mb, reach, setting):
    board = load_board(name)
    board = board.model_copy(update={"ddr": board.ddr.model_copy(update={"size_mb": size_mb})})
    run_script(builds["on chip"], board, tmp_path, install)
    settings = (tmp_path / "bin/settings.txt").read_text()
    assert setting in settings and ("DDR" in settings) == bool(setting)
    assert "impl_1 strategy Performance_" in settings
    assert processors.reach(board) == reach


@pytest.mark.parametrize(
    ("outcome", "message"),
    [
        ({"hold": -0.02}, "Hold is violated by"),
        ({"setup": -100}, "too little for any clock"),
        ({"setup": ""}, "no slack"),
        ({"unread_memory": 1}, "A memory file was not read"),
        ({"failing_run": "synth_1"}, "synth_1 failed"),
        ({"failing_run": "impl_1"}, "impl_1 failed"),
    ],
)
def test_a_failure_leaves_no_bitstream(folder, install, outcome, message):
    install(**outcome)
    with pytest.raises(CheckError, match=message):
        bitstream(folder)
    assert not (folder / "deploy/accelerator.bit").exists()


def test_a_missing_memory_file_is_named(folder, install):
    install()
    memory = next((folder / "rtl").glob("*.mem"))
    memory.unlink()
    with pytest.raises(CheckError, match=f"{memory.name} is missing"):
        bitstream(folder)


def test_without_vivado_it_says_what_to_run(folder, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(InputError, match=r"vivado -mode batch .*build\.tcl"):
        bitstream(folder, toolchain="vivado")


def test_a_rebuild_keeps_the_notebook_and_a_valid_bitstream(model, folder, install):
    install()
    bitstream(folder)
    notebook = folder / "deploy/inference.ipynb"
    notebook.write_text("mine")

    build(model, folder, board="pynq-z1", fps=tiny_models.FPS, clock_mhz=100)
    install(failing_run="synth_1")
    assert bitstream(folder).clock_mhz == 100

    build(model, folder, board=Z2, fps=tiny_models.FPS, clock_mhz=125)
    assert not (folder / "deploy/accelerator.bit").exists()
    assert notebook.read_text() == "mine"


def test_any_text_stays_one_word_of_tcl(install):
    install()
    text = 'a b [exit 1] $x {"\\ ;#\né'
    program = f"fconfigure stdout -encoding utf-8; puts [lindex {{{tcl_word(text)}}} 0]"
    printed = subprocess.run("tclsh", input=program, capture_output=True, encoding="utf-8")
    assert printed.stdout == text + "\n"


def ran(folder, **options):
    steps = []
    bitstream(folder, steps.append, **options)
    return bool(steps)


def append(path, text):
    path.write_text(path.read_text() + text)


EDITS = {
    "Verilog": lambda folder: append(folder / "rtl/nnef_shell.v", "// mine\n"),
    "a memory": lambda folder: append(min((folder / "rtl").glob("*.mem")), "// mine\n"),
    "more Verilog": lambda folder: (folder / "rtl/mine.v").write_text("module mine; endmodule\n"),
    "the script": lambda folder: append(folder / "vivado/build.tcl", "# mine\n"),
    "the bitstream": lambda folder: (folder / "deploy/accelerator.bit").write_text("mine"),
    "the clock": lambda folder: append(folder / "deploy/timing.json", " "),
    "the handoff": lambda folder: (folder / "deploy/accelerator.hwh").unlink(),
    "the record": lambda folder: (folder / "bitstream.json").write_text("{"),
}


@pytest.mark.parametrize("what", EDITS)
def test_a_bitstream_is_made_again_after_any_edit(folder, install, what):
    install()
    assert ran(folder) and not ran(folder)
    EDITS[what](folder)
    assert ran(folder) and not ran(folder)
    if what == "the bitstream":
        assert (folder / "kept/deploy/accelerator.bit").read_text() == "mine"


def test_another_vivado_makes_it_again_and_none_leaves_it(folder, install, tmp_path, monkeypatch):
    install()
    bitstream(folder)
    path = os.environ["PATH"]
    monkeypatch.setenv("PATH", "")
    assert not ran(folder)
    monkeypatch.setenv("PATH", f"{tmp_path / 'newer'}{os.pathsep}{path}")
    vivado_stubs.install(tmp_path / "newer", Z2.part, 10)
    assert ran(folder)


def test_a_stale_bitstream_goes_even_if_no_other_can_be_made(folder, install, monkeypatch):
    install()
    bitstream(folder)
    EDITS["Verilog"](folder)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(InputError, match="Vivado is not on PATH"):
        bitstream(folder, toolchain="vivado")
    assert not (folder / "deploy/accelerator.bit").exists()


@pytest.mark.parametrize(("what", "stays"), [("Verilog", False), ("the script", True)])
def test_a_rebuild_that_undoes_an_edit_drops_its_bitstream(model, folder, install, what, stays):
    install()
    EDITS[what](folder)
    bitstream(folder)
    build(model, folder, board=Z2, fps=tiny_models.FPS)
    assert (folder / "deploy/accelerator.bit").exists() == stays
    assert ran(folder) != stays


def test_a_missed_rate_keeps_the_bitstream_and_is_told_everywhere(model, tmp_path, install):
    install(setup=-10)
    folder = tmp_path / "build"
    rate = build(model, folder, board=Z2, fps=tiny_models.FPS).summary.fps
    words = "build", model, "--board", "pynq-z2", "-o", folder, "--fps", int(rate)
    built = cli_json(*words, "--bitstream", status=1)
    slow = 50e6 / built["interval_cycles"]
    again = cli_json("bitstream", folder, status=1)
    for told in (built, again, cli_json(*words, status=1)):
        assert (told["fmax_mhz"], told["clock_mhz"], told["fps"]) == (50, 50, slow)
    printed = cli("bitstream", folder, status=1).output
    assert f"{number(slow)} frames a second at 50 MHz" in printed and "--fps" in printed
    assert f"<b>{number(slow)}</b>" in (folder / "report.html").read_text()
    assert (folder / "deploy/accelerator.bit").exists()
    metadata = driver.files.read_metadata(folder / "deploy")
    assert driver.files.read_clock_limit(folder / "deploy", metadata) == 50


def test_a_missed_clock_is_no_failure_while_the_rate_is_reached(folder, install):
    install(setup=-0.01)
    summary = json.loads((folder / "summary.json").read_text())
    (folder / "summary.json").write_text(json.dumps(summary | {"required_fps": 1}))
    assert cli_json("bitstream", folder)["clock_mhz"] == 90.91


def test_a_design_too_full_for_vivado_gets_a_smaller_budget(model, folder, install, tmp_path):
    program, log = install(), tmp_path / "runme.log"
    log.write_text("ERROR: [Place 30-487] The packing of instances could not be obeyed.\n")
    program.write_text(f"#!/bin/sh\necho 'ERROR: nnef-fpga: impl_1 failed. See {log}.'\nexit 1\n")
    with pytest.raises(CheckError, match="Place 30-487") as caught:
        bitstream(folder)
    advised = dict(each.split("=") for each in str(caught.value).split()[-1].split(","))
    assert 0 < int(advised["lut"]) < open_folder(folder).summary.usage.sites


def test_the_open_tools_stand_in_for_a_missing_vivado(model, tmp_path, monkeypatch):
    def too_full(*_, **__):
        raise NoRoom("nextpnr failed.")

    monkeypatch.setattr("nnef_fpga.sim.bitstream.vivado.find", lambda: None)
    monkeypatch.setattr("nnef_fpga.sim.bitstream.programs.require", lambda _: None)
    monkeypatch.setattr("nnef_fpga.sim.bitstream.implement.implement", too_full)
    words = "build", model, "--fps", tiny_models.FPS, "-o", tmp_path, "--bitstream", "--board"
    assert "--budget lut=" in cli(*words, "pynq-z2", status=1).output
    assert open_folder(tmp_path).plan.toolchain == "open"
    assert "Vivado is not on PATH" in cli(*words, "kv260", status=2).output
    assert "--toolchain vivado" in cli("bitstream", tmp_path, "--toolchain=open", status=2).output
