"""The engine's shell under the processor of each toolchain."""

import re
import subprocess

import pytest
import vivado_stubs

from nnef_fpga.boards import vivado, zynq7000
from nnef_fpga.boards.board import load_board
from nnef_fpga.boards.processors import engine_masters
from nnef_fpga.hw.emit.verilog import emit
from nnef_fpga.hw.manifest import SHELL
from nnef_fpga.hw.shared.config import Engine
from nnef_fpga.hw.shared.movers.rtl import Shell

pytestmark = pytest.mark.slow


def shell(bus, ports, port_bytes):
    engine = Engine(lanes=32, ports=ports, port_bytes=port_bytes)
    return emit(Shell(engine, bus, 0), SHELL)[f"{SHELL}.v"]


@pytest.mark.parametrize(("name", "bus", "width"), [("pynq-z2", "axi3", 8), ("kv260", "axi4", 16)])
def test_vivado_gives_each_master_a_port(tmp_path, name, bus, width):
    board = load_board(name)
    script = vivado.script(
        board,
        clock_mhz=board.clock_mhz,
        design_hash="0" * 32,
        top=SHELL,
        rtl_files=[f"{SHELL}.v"],
        masters=engine_masters(2, width),
    )
    for path, text in (("vivado/build.tcl", script), (f"rtl/{SHELL}.v", shell(bus, 2, width))):
        (tmp_path / path).parent.mkdir()
        (tmp_path / path).write_text(text)
    program = vivado_stubs.install(tmp_path / "bin", board.part, 1000 / board.clock_mhz)
    subprocess.run([program, "-source", "vivado/build.tcl"], cwd=tmp_path, check=True)
    made = (tmp_path / "bin/block_design.txt").read_text()
    assert re.findall(r" ps/S_AXI_HP(\d)", made) == ["0", "2"]


def test_the_open_tools_wire_every_port_of_the_shell():
    ports = re.findall(r"^  (?:input|output) (?:\S+ )?(\w+);", shell("axi3", 4, 8), re.MULTILINE)
    instance = zynq7000.top(engine_masters(4, 8)).partition(f"{SHELL} shell")[2]
    assert sorted(re.findall(r"\.(\w+)\(", instance)) == sorted(ports)
