"""Writes the Vivado script that makes a bitstream of a build."""

from collections.abc import Iterable

from nnef_fpga.boards import driver
from nnef_fpga.boards.board import Board
from nnef_fpga.boards.driver.files import TIMING_VERSION
from nnef_fpga.boards.handoff import HANDOFF
from nnef_fpga.boards.processors import PROCESSORS, ddr_settings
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
    streams_weights: bool,
) -> str:
    """The script for the files of `rtl/`, of which the module `top` is the shell."""
    ps = PROCESSORS[board.family]
    settings = {**ps.settings, **ddr_settings(board), ps.frequency: f"{clock_mhz:g}"}
    for port in (ps.control, ps.data, ps.weights)[: 3 if streams_weights else 2]:
        settings |= port.settings

    return render(
        "build.tcl.j2",
        board=board,
        design_hash=design_hash,
        clock_mhz=clock_mhz,
        slowest_mhz=min(board.clocks_mhz),
        rtl_files=sorted(rtl_files),
        top=top,
        streams_weights=streams_weights,
        ps=ps,
        ps_settings=settings,
        shell=driver.SHELL_CELL,
        bitstream=driver.BITSTREAM,
        handoff=HANDOFF,
        timing=driver.TIMING,
        version=TIMING_VERSION,
    )
