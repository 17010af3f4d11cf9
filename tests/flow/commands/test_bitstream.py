"""The Vivado script, run by `bitstream` in tclsh against stubs."""

import os
import shutil
import subprocess

import pytest
import tiny_models
import vivado_stubs

from nnef_fpga.boards import driver, processors, vivado
from nnef_fpga.boards.board import board_names, load_board
from nnef_fpga.boards.rendering import tcl_word
from nnef_fpga.boards.timing import Timing, expected_clock
from nnef_fpga.flow.commands.bitstream import bitstream
from nnef_fpga.flow.commands.build import build
from nnef_fpga.quant.errors import CheckError, InputError

Z2 = load_board("pynq-z2")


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


def timing_of(folder):
    return Timing.model_validate_json((folder / "deploy/timing.json").read_text())


@pytest.mark.parametrize("weights", ["on chip", "streamed"])
@pytest.mark.parametrize("name", board_names())
def test_every_name_exists_and_is_the_drivers(builds, tmp_path, install, name, weights):
    board, built = load_board(name), builds[weights]
    folder = shutil.copytree(built.path, tmp_path / "build")
    script = vivado.script(
        board,
        clock_mhz=board.clock_mhz,
        design_hash=built.manifest.design_hash,
        top="nnef_shell",
        rtl_files=os.listdir(built.rtl),
        streams_weights=weights == "streamed",
    )
    (folder / "vivado/build.tcl").write_text(script)
    subprocess.run([install(board), "-source", "build/vivado/build.tcl"], cwd=tmp_path, check=True)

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
def test_all_of_the_ddr_is_mapped(model, tmp_path, install, name, size_mb, reach, setting):
    board = load_board(name)
    board = board.model_copy(update={"ddr": board.ddr.model_copy(update={"size_mb": size_mb})})
    install(board)
    bitstream(build(model, tmp_path / "build", board=board, fps=tiny_models.FPS))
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
        bitstream(folder)


def test_a_rebuild_keeps_the_notebook_and_a_valid_bitstream(model, folder, install):
    install()
    bitstream(folder)
    notebook = folder / "deploy/inference.ipynb"
    notebook.write_text("mine")

    build(model, folder, board="pynq-z1", fps=tiny_models.FPS)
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
