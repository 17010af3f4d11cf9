"""`bitstream`: makes `deploy/accelerator.bit` with Vivado or with the open tools."""

import gzip
import math
import re
import shlex
import tempfile
from importlib.resources import files as package_files
from pathlib import Path
from typing import Any

from nnef_fpga.boards import zynq7000
from nnef_fpga.boards.board import Board
from nnef_fpga.boards.handoff import handoff
from nnef_fpga.boards.timing import Timing, expected_clock
from nnef_fpga.flow import report
from nnef_fpga.flow.arguments import checked
from nnef_fpga.flow.files import Content, StrPath, digest
from nnef_fpga.flow.folder import implementation as made
from nnef_fpga.flow.folder.deploy import masters
from nnef_fpga.flow.folder.implementation import Implementation, Record, Stage
from nnef_fpga.flow.folder.opened import Folder, open_folder
from nnef_fpga.flow.progress import Progress, silent
from nnef_fpga.flow.target import default_budget
from nnef_fpga.hw.plan import UNITS, Toolchain
from nnef_fpga.quant.errors import CheckError, InputError
from nnef_fpga.sim import tools
from nnef_fpga.sim.bitstream import implement, programs, route, vivado
from nnef_fpga.sim.bitstream.signoff.timing import Path as TimedPath

SHELL = "(shell)"
"""Stands for the layer of what belongs to none: the processor, the masters and the registers."""

_INSTANCE = re.compile(r"shell\.\\?accelerator\.\\?(\w+)\.")
_SMALLER = 0.75
"""The share of a design that did not fit which we advise to try next."""


def default_toolchain(board: Board) -> Toolchain:
    """For a bitstream that is to be made on this machine."""
    return "open" if programs.supports(board.part) and not vivado.find() else "vivado"


@checked
def bitstream(
    directory: StrPath, progress: Progress = silent, *, toolchain: Toolchain | None = None
) -> Implementation:
    """Makes the bitstream in `deploy/`, unless the one there is of the same files and tools.

    The toolchain is by default that of the bitstream which is there, or else that of the plan; but
    the open tools stand in for a missing Vivado where the design is within their budget.
    A frame rate that is missed is named in the result's `problems`, and the bitstream is kept.
    """
    folder = open_folder(directory)
    folder.require_verilog("bitstream")
    record, notes = made.current(folder), ()  # type: Record | None, tuple[str, ...]
    if record is None and (stale := made.stored(folder)) and stale.outputs == made.outputs(folder):
        notes = folder.drop(made.FILES)
    toolchain = toolchain or (record.result.toolchain if record else _choose(folder))
    if record is None or record.result.toolchain != toolchain or _has_other_recipe(folder, record):
        read = made.sources(folder, toolchain)
        try:
            figures, kept = (_with_vivado if toolchain == "vivado" else _with_open)(
                folder, progress
            )
        except route.NoRoom as error:
            raise CheckError(f"{error}\n{_smaller_budget(folder)}") from None
        record = Record(
            sources=read,
            recipe=_recipe(folder, toolchain),
            outputs=made.outputs(folder),
            result=_result(folder, figures),
        )
        notes += kept + folder.store(made.RECORD, record.model_dump_json(indent=1) + "\n")
        notes += report.refresh(folder)
    # A rebuild may have kept the bitstream, and changed the board or the rate that is required.
    return _result(folder, dict(record.result) | {"notes": notes})


def existing(folder: Folder) -> Implementation | None:
    """What `bitstream` found of the one that the folder has, if it still holds."""
    record = made.current(folder)
    return _result(folder, dict(record.result) | {"notes": ()}) if record else None


def _result(folder: Folder, figures: dict[str, Any]) -> Implementation:
    summary, timing = folder.summary, folder.load(made.TIMING, Timing)
    clock_mhz = expected_clock(summary.board, timing)
    timed = timing.model_dump(exclude={"version", "design_hash", "clock_mhz"})
    rates = {"fps": clock_mhz * 1e6 / summary.interval_cycles, "required_fps": summary.required_fps}
    clocks = {"asked_mhz": summary.plan.clock_mhz, "clock_mhz": clock_mhz}
    return Implementation.model_validate(figures | timed | rates | clocks)


def _choose(folder: Folder) -> Toolchain:
    if folder.plan.toolchain == "open":
        return "open"
    fits = default_toolchain(folder.summary.board) == "open" and not _beyond_open_budget(folder)
    return "open" if fits and folder.manifest.shell else "vivado"


def _beyond_open_budget(folder: Folder) -> list[str]:
    usage, budget = folder.summary.usage, default_budget(folder.summary.board, "open")
    return [
        f"{used:,g} {UNITS[key]}, of {most:,}"
        for key, most in budget.limits.items()
        if (used := getattr(usage, key) or 0) > most
    ]


def _recipe(folder: Folder, toolchain: Toolchain) -> dict[str, str]:
    """It leaves out a program that is not on this machine."""
    if toolchain == "vivado":
        # Asking Vivado for its version takes many seconds, and it is installed under that.
        return {"vivado": str(program.resolve())} if (program := vivado.find()) else {}
    room = Path(str(package_files("nnef_fpga.sim.bitstream")))
    code = sorted(path for path in room.rglob("*") if path.suffix in (".py", ".cpp", ".h", ".v"))
    recipe = {
        "flow": digest(b"".join(path.read_bytes() for path in code)),
        "top": digest(zynq7000.top(masters(folder.plan, folder.manifest)).encode()),
        "handoff": digest(handoff(folder.summary.board.family, folder.plan.clock_mhz).encode()),
    }
    if yosys := tools.find("yosys"):
        recipe["yosys"] = yosys.version
    return recipe | (dict(found.versions) if (found := programs.find()) else {})


def _has_other_recipe(folder: Folder, record: Record) -> bool:
    return not _recipe(folder, record.result.toolchain).items() <= record.recipe.items()


def _with_vivado(folder: Folder, progress: Progress) -> tuple[dict[str, Any], tuple[str, ...]]:
    script = folder.path / made.SCRIPT
    if not (program := vivado.find()):
        raise InputError(_without_vivado(folder))
    # The script would write over a bitstream that the user made.
    notes = folder.drop(made.FILES)
    names = made.BITSTREAM, made.HWH, made.TIMING, *made.VIVADO_REPORTS
    vivado.run(program, script, [folder.path / name for name in names], progress)
    for name in names:
        folder.store(name, (folder.path / name).read_bytes())
    utilization = (folder.path / made.VIVADO_REPORTS[0]).read_text("utf-8", errors="replace")
    return vivado.utilization(utilization), notes


def _without_vivado(folder: Folder) -> str:
    command = shlex.join(["vivado", *vivado.BATCH, str(folder.path / made.SCRIPT)])
    message = (
        f"Vivado is not on PATH. The build in {folder.path} is complete but for the bitstream. "
        "Source Vivado's settings64.sh, or copy the whole folder to a machine that has Vivado, "
        f"and run:\n  {command}"
    )
    if not programs.supports(folder.summary.board.part):
        return message
    message += "\nOr do without Vivado: build again with --toolchain open --bitstream."
    if beyond := _beyond_open_budget(folder):
        message += f" This design is more than the open tools place, with {'; '.join(beyond)}."
    return message


def _with_open(folder: Folder, progress: Progress) -> tuple[dict[str, Any], tuple[str, ...]]:
    board, clock_mhz = folder.summary.board, folder.plan.clock_mhz
    programs.die(board.part)
    folder.require_shell("--toolchain open")
    design = implement.with_processor(folder.rtl, masters(folder.plan, folder.manifest))
    if beyond := _beyond_open_budget(folder):
        progress(f"This is more than the open tools are known to place: {'; '.join(beyond)}")
    found = programs.require(progress)
    with tempfile.TemporaryDirectory(prefix="nnef-fpga-") as scratch:
        work = route.Work(Path(scratch))
        try:
            done = implement.implement(
                design,
                zynq7000.TOP,
                work,
                found,
                part=board.part,
                progress=progress,
            )
        except CheckError as error:
            if work.log.exists():
                folder.store(made.OPEN_LOG, work.log.read_bytes())
            log = str(folder.path / made.OPEN_LOG)
            raise type(error)(str(error).replace(str(work.log), log)) from None
        fmax_mhz = math.floor(1e6 / done.period_ns) / 1000
        if fmax_mhz < min(board.clocks_mhz):
            folder.store(made.OPEN_TIMING, done.timing_report)
            raise CheckError(
                f"The design meets timing at {fmax_mhz:g} MHz, too little for any clock of the "
                f"board. See {folder.path / made.OPEN_TIMING}."
            )
        timing = Timing(
            design_hash=folder.manifest.design_hash,
            toolchain="open",
            fmax_mhz=fmax_mhz,
            clock_mhz=min(clock_mhz, fmax_mhz),
            setup_slack_ns=round(1000 / clock_mhz - done.period_ns, 3),
            hold_slack_ns=round(done.hold_slack_ns, 3),
            tools={"yosys": tools.require("yosys", progress).version, **found.versions},
        )
        files: dict[str, Content] = {
            made.OPEN_LOG: work.log.read_bytes(),
            made.OPEN_TIMING: done.timing_report,
            made.OPEN_NETLIST: gzip.compress(work.prepared.read_bytes(), 1, mtime=0),
            made.TIMING: timing.model_dump_json(indent=1) + "\n",
            made.HWH: handoff(board.family, clock_mhz),
            # Last, since a bitstream must never lie there without its clock.
            made.BITSTREAM: done.bitstream.read_bytes(),
        }
    notes = folder.drop(made.FILES)
    for name, content in files.items():
        folder.store(name, content)
    counts = {name: getattr(done, name) for name in ("lut", "ff", "dsp", "bram36")}
    path = _by_layer(done.critical_path, folder.manifest.layer_of_instance)
    return counts | {"critical_path": path, "read_back": dict(done.compared)}, notes


def _by_layer(path: TimedPath, layer_of: dict[str, str]) -> tuple[Stage, ...]:
    """Synthesis leaves logic without names, so that goes with the next named net or cell."""
    owners = []
    for step in path.steps:
        instance = _INSTANCE.search(step.cell) or _INSTANCE.search(step.net)
        named = instance or (step.net and "$" not in step.net) or step.kind == "PS7"
        owners.append(layer_of.get(instance[1] if instance else "", SHELL) if named else "")
    return tuple(
        Stage(
            arrival_ns=step.arrival_ns,
            cell=step.kind,
            layer=next(filter(None, [*owners[n:], *reversed(owners)]), SHELL),
            net="" if "$" in step.net else step.net.removeprefix("shell."),
        )
        for n, step in enumerate(path.steps)
    )


def _smaller_budget(folder: Folder) -> str:
    usage = folder.summary.usage
    amounts = {"lut": usage.sites, "carry4": usage.carry4, "dsp": usage.dsp, "bram": usage.bram36}
    limits = ",".join(f"{key}={math.ceil(_SMALLER * n)}" for key, n in amounts.items() if n)
    return f"The design is too full to place and route. Build it smaller: --budget {limits}"
