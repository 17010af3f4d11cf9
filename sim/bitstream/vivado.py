"""Runs a build's Vivado script, and reads its report of utilization."""

import re
import shutil
import subprocess
from pathlib import Path

from nnef_fpga.quant.errors import CheckError
from nnef_fpga.sim import tools
from nnef_fpga.sim.bitstream.route import NoRoom

BATCH = ("-mode", "batch", "-nojournal", "-source")

_STEP = "nnef-fpga: "
_RUN_LOG = re.compile(r"See (.*runme\.log)")
_NO_ROOM = re.compile(r"\[(Place 30-\d+|Route 35-\d+|DRC UTLZ-\d+)\]")
_ROWS = {
    "lut": "(?:Slice|CLB) LUTs",
    "ff": "(?:Slice|CLB) Registers",
    "dsp": "DSPs",
    "bram36": "Block RAM Tile",
}


def find() -> Path | None:
    program = shutil.which("vivado")
    return Path(program).absolute() if program else None


def run(program: Path, script: Path, made: list[Path], progress: tools.Progress) -> None:
    """Raises NoRoom if the design is too full, and CheckError unless the files `made` appear."""
    errors = []
    with subprocess.Popen(
        [program, *BATCH, script.name],
        cwd=script.parent,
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
    if process.returncode or not all(file.is_file() for file in made):
        # Each run is a process of its own, and its errors may be in its own log alone.
        for log in map(Path, _RUN_LOG.findall("\n".join(errors))):
            lines = log.read_text("utf-8", "replace").splitlines() if log.is_file() else []
            errors += [line for line in lines if line.startswith("ERROR") and line not in errors]
        summary = f"Vivado made no bitstream. Its log is {script.parent / 'vivado.log'}."
        kind = NoRoom if any(map(_NO_ROOM.search, errors)) else CheckError
        raise kind("\n".join([summary, *errors[:5]]))


def utilization(report: str) -> dict[str, float | None]:
    """`lut`, `ff`, `dsp` and `bram36`. One is None if the report has no such row."""
    rows = {
        name: re.search(rf"^\| {row}\*? *\| *([\d.]+) *\|", report, re.MULTILINE)
        for name, row in _ROWS.items()
    }
    return {name: float(match[1]) if match else None for name, match in rows.items()}
