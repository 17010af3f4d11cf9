"""`bitstream.json`: what a build's bitstream was made from, and what came of it."""

from collections.abc import Mapping
from typing import Literal

from pydantic import ValidationError

from nnef_fpga.boards import driver, vivado
from nnef_fpga.boards.handoff import HANDOFF
from nnef_fpga.boards.timing import Timing, expected_clock
from nnef_fpga.flow.figures import number
from nnef_fpga.flow.files import RECORD as FILE_LIST
from nnef_fpga.flow.files import Content, digest, digest_of, read_record
from nnef_fpga.flow.folder.opened import Folder
from nnef_fpga.flow.folder.summary import Summary
from nnef_fpga.hw.plan import Entry, Toolchain

RECORD = "bitstream.json"
SCRIPT = f"vivado/{vivado.SCRIPT}"
BITSTREAM, HWH, TIMING = (f"deploy/{name}" for name in (driver.BITSTREAM, HANDOFF, driver.TIMING))
VIVADO_REPORTS = f"vivado/{vivado.UTILIZATION}", f"vivado/{vivado.TIMING_REPORT}"
OPEN_LOG, OPEN_TIMING, OPEN_NETLIST = "open/nextpnr.log", "open/timing.rpt", "open/netlist.json.gz"

FILES = (BITSTREAM, HWH, TIMING, RECORD, *VIVADO_REPORTS, OPEN_LOG, OPEN_TIMING, OPEN_NETLIST)
"""All that either toolchain leaves."""


class Stage(Entry):
    """A cell on the critical path, with the net that it drives and the layer that it serves."""

    arrival_ns: float
    cell: str
    layer: str
    net: str


class Implementation(Entry):
    """What the toolchain reports of the whole design.

    `clock_mhz` is the clock that the driver will set: less than `asked_mhz` if that missed timing.
    `fps` is the predicted rate at that clock, and `required_fps` the build's `--fps`. The slack for
    setup is at `asked_mhz`. A count is None if Vivado's report has no such row.
    """

    toolchain: Toolchain
    asked_mhz: float
    fmax_mhz: float | None
    clock_mhz: float
    fps: float
    required_fps: float | None
    setup_slack_ns: float
    hold_slack_ns: float
    lut: int | None
    ff: int | None
    dsp: int | None
    bram36: float | None
    tools: dict[str, str]
    critical_path: tuple[Stage, ...] = ()
    read_back: dict[str, int] = {}  # noqa: RUF012 (pydantic copies it)
    """How many cells of each type were compared with the bitstream. Only the open tools do that."""
    notes: tuple[str, ...] = ()

    @property
    def problems(self) -> list[str]:
        if self.required_fps is None or self.fps >= self.required_fps:
            return []
        return [
            f"The design meets timing at {self.clock_mhz:g} MHz, where it gives "
            f"{number(self.fps)} frames a second, not the {number(self.required_fps)} of --fps. "
            f"The bitstream is kept. To reach that rate, build with --clock {self.clock_mhz:g}."
        ]


class Record(Entry):
    """`sources` and `outputs` are digests by path in the folder.

    `recipe` is all else that decides the bitstream: the programs, and our own part of the flow.
    """

    version: Literal[1] = 1
    sources: dict[str, str]
    recipe: dict[str, str]
    outputs: dict[str, str]
    result: Implementation


def sources(folder: Folder, toolchain: Toolchain) -> dict[str, str]:
    """The digests of the files that `toolchain` reads, as they are now."""
    names = [f"rtl/{path.name}" for path in sorted(folder.rtl.glob("[!.]*"))]
    names = [name for name in names if name.endswith((".v", ".mem"))]
    return _digests(folder, names + [SCRIPT] * (toolchain == "vivado"))


def outputs(folder: Folder) -> dict[str, str]:
    return _digests(folder, [BITSTREAM, HWH, TIMING])


def stored(folder: Folder) -> Record | None:
    try:
        return Record.model_validate_json((folder.path / RECORD).read_text("utf-8-sig"))
    except (OSError, ValidationError, UnicodeError):
        return None


def current(folder: Folder) -> Record | None:
    """The record, unless a file that went into the bitstream or came of it has changed since."""
    record = stored(folder)
    if record and record.outputs == outputs(folder):
        return record if record.sources == sources(folder, record.result.toolchain) else None
    return None


def outlives(folder: Folder, files: Mapping[str, Content]) -> bool:
    """Whether the bitstream was made from what the folder will hold once `files` are written.

    One that the user made by hand has no record, and goes by the design's hash alone.
    """
    record = stored(folder)
    if record is None:
        return True
    made = {name: text.encode() if isinstance(text, str) else text for name, text in files.items()}
    changed = {n for n, old in record.sources.items() if n in made and digest(made[n]) != old}
    if SCRIPT in changed and read_record(folder.path / FILE_LIST).files.get(SCRIPT) == digest(
        made[SCRIPT]
    ):
        changed.remove(SCRIPT)  # It was made with the user's edits, and those stay.
    return not changed


def true_clock_mhz(summary: Summary, folder: Folder) -> float:
    """The build's clock, or the slower one at which its bitstream meets timing."""
    try:
        timing = Timing.model_validate_json((folder.path / TIMING).read_text("utf-8-sig"))
    except (OSError, ValidationError, UnicodeError):
        return summary.plan.clock_mhz
    if timing.design_hash != summary.design_hash or not (folder.path / BITSTREAM).is_file():
        return summary.plan.clock_mhz
    return min(summary.plan.clock_mhz, expected_clock(summary.board, timing))


def _digests(folder: Folder, names: list[str]) -> dict[str, str]:
    return {name: digest_of(folder.path / name) or "" for name in names}
