"""Runs a build's Vivado script, and reads back utilization and timing."""

import re
import shlex
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from nnef_fpga.boards import driver, vivado
from nnef_fpga.boards.timing import Timing, expected_clock
from nnef_fpga.flow.arguments import checked
from nnef_fpga.flow.files import StrPath
from nnef_fpga.flow.folder.deploy import BITSTREAM_FILES
from nnef_fpga.flow.folder.opened import Folder, open_folder
from nnef_fpga.flow.progress import Progress, silent
from nnef_fpga.quant.errors import CheckError, InputError

_STEP = "nnef-fpga: "
_BATCH = ("-mode", "batch", "-nojournal", "-source")
_ROWS = {
    "lut": "(?:Slice|CLB) LUTs",
    "ff": "(?:Slice|CLB) Registers",
    "dsp": "DSPs",
    "bram36": "Block RAM Tile",
}


@dataclass(frozen=True)
class Implementation:
    """What Vivado reports of the whole block design.

    `clock_mhz` is the clock that the driver will set: less than `asked_mhz` if that missed timing.
    A count is None if the report has no such row.
    """

    asked_mhz: float
    clock_mhz: float
    setup_slack_ns: float
    hold_slack_ns: float
    lut: float | None
    ff: float | None
    dsp: float | None
    bram36: float | None


@checked
def bitstream(directory: StrPath, progress: Progress = silent) -> Implementation:
    """Makes the bitstream in `deploy/`, unless this design's is there already."""
    folder = open_folder(directory)
    folder.require_verilog("--bitstream")
    if not _is_current(folder):
        _run_vivado(folder, progress)
        for name in BITSTREAM_FILES:
            folder.store(name, (folder.path / name).read_bytes())
    timing = _timing(folder)
    report = (folder.vivado / vivado.UTILIZATION).read_text("utf-8", errors="replace")
    return Implementation(
        asked_mhz=folder.plan.clock_mhz,
        clock_mhz=expected_clock(folder.summary.board, timing),
        setup_slack_ns=timing.setup_slack_ns,
        hold_slack_ns=timing.hold_slack_ns,
        **{name: _used(report, row) for name, row in _ROWS.items()},
    )


def _timing(folder: Folder) -> Timing:
    return folder.load(f"deploy/{driver.TIMING}", Timing)


def _is_current(folder: Folder) -> bool:
    present = all((folder.path / name).is_file() for name in BITSTREAM_FILES)
    return present and _timing(folder).design_hash == folder.manifest.design_hash


def _used(report: str, row: str) -> float | None:
    match = re.search(rf"^\| {row}\*? *\| *([\d.]+) *\|", report, re.MULTILINE)
    return float(match[1]) if match else None


def _run_vivado(folder: Folder, progress: Progress) -> None:
    program = shutil.which("vivado")
    if program is None:
        raise InputError(
            f"Vivado is not on PATH. The build in {folder.path} is complete but for the bitstream. "
            "Source Vivado's settings64.sh, or copy the whole folder to a machine that has Vivado, "
            f"and run:\n  {shlex.join(['vivado', *_BATCH, str(folder.vivado / vivado.SCRIPT)])}"
        )
    errors = []
    with subprocess.Popen(
        [Path(program).absolute(), *_BATCH, vivado.SCRIPT],
        cwd=folder.vivado,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    ) as process:
        for line in process.stdout or ():
            if line.startswith(_STEP):
                progress(f"Vivado: {line.removeprefix(_STEP).strip()}")
            elif line.startswith("ERROR"):
                errors.append(line.strip())
    if process.returncode or not _is_current(folder):
        summary = f"Vivado made no bitstream. Its log is {folder.vivado / 'vivado.log'}."
        raise CheckError("\n".join([summary, *errors[:5]]))
