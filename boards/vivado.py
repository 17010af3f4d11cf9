"""Writes the Vivado script that makes a bitstream of a build."""

from collections.abc import Iterable, Sequence

from nnef_fpga.boards import driver
from nnef_fpga.boards.board import Board
from nnef_fpga.boards.driver.files import TIMING_VERSION
from nnef_fpga.boards.handoff import HANDOFF
from nnef_fpga.boards.processors import PROCESSORS, Master, ddr_settings
from nnef_fpga.boards.rendering import render

SCRIPT = "build.tcl"
UTILIZATION = "utilization.rpt"
TIMING_REPORT = "timing.rpt"


def script(
    board: Board,
    *,
    clock_mhz: float,
    design_hash: str,
    top: str,
    rtl_files: Iterable[str],
    masters: Sequence[Master],
) -> str:
    """The script for the files of `rtl/`, of which the module `top` is the shell."""
    ps = PROCESSORS[board.family]
    settings = {**ps.settings, **ddr_settings(board), ps.frequency: f"{clock_mhz:g}"}
    for port in (ps.control, *(ps.data[master.port] for master in masters)):
        settings |= port.settings

    return render(
        "build.tcl.j2",
        board=board,
        design_hash=design_hash,
        clock_mhz=clock_mhz,
        slowest_mhz=min(board.clocks_mhz),
        rtl_files=sorted(rtl_files),
        top=top,
        masters=masters,
        ps=ps,
        ps_settings=settings,
        shell=driver.SHELL_CELL,
        bitstream=driver.BITSTREAM,
        handoff=HANDOFF,
        timing=driver.TIMING,
        version=TIMING_VERSION,
    )
