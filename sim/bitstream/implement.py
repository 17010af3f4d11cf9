"""From Verilog to a bitstream that has been timed and read back."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from nnef_fpga.boards import zynq7000
from nnef_fpga.boards.processors import Master
from nnef_fpga.quant.errors import CheckError
from nnef_fpga.sim import sources, tools
from nnef_fpga.sim.bitstream import route
from nnef_fpga.sim.bitstream.programs import Programs
from nnef_fpga.sim.bitstream.routing import router
from nnef_fpga.sim.bitstream.signoff import corrections, hold, readback, routed, timing
from nnef_fpga.sim.bitstream.signoff.rewiring import Rewiring
from nnef_fpga.sim.bitstream.signoff.signals import net_numbers
from nnef_fpga.sim.bitstream.xray import assembler
from nnef_fpga.sim.bitstream.xray.database import Database, bit_number
from nnef_fpga.sim.bitstream.xray.fabric import Fabric

_PATHS_REPORTED = 10


@dataclass(frozen=True)
class Implemented:
    """`lut` counts the LUT sites that hold anything, those that only pass a signal on included."""

    bitstream: Path
    period_ns: float
    hold_slack_ns: float
    critical_path: timing.Path
    """Its nets go by the names that lie deepest in the hierarchy."""
    timing_report: str
    detours: int
    """Branches of nets that were made longer for hold."""
    compared: Mapping[str, int]
    """The cells that were read back, by type."""
    lut: int
    ff: int
    dsp: int
    bram36: float


def with_processor(rtl: Path, masters: Sequence[Master]) -> dict[str, str]:
    """The files of a build's `rtl/`, and the top level `zynq7000.TOP` around them."""
    verilog = sources.verilog(rtl)
    files = verilog | sources.memories(rtl, verilog)
    design = {name: text.decode(errors="replace") for name, text in files.items()}
    return design | {f"{zynq7000.TOP}.v": zynq7000.top(masters)}


def implement(
    design: sources.Sources,
    top: str,
    work: route.Work,
    programs: Programs,
    *,
    part: str,
    progress: tools.Progress = tools.to_stderr,
) -> Implemented:
    """Raises route.NoRoom if the design is too full, and CheckError if it is not safe to load."""
    route.synthesize(design, top, work, progress)
    fabric = programs.fabric(part)
    route.place_and_route(work, top, programs, part=part, fabric=fabric, progress=progress)
    return sign_off(work, top, programs, part=part, fabric=fabric, progress=progress)


def sign_off(
    work: route.Work,
    top: str,
    programs: Programs,
    *,
    part: str,
    fabric: Fabric | None = None,
    progress: tools.Progress = tools.to_stderr,
) -> Implemented:
    """Times what nextpnr left in `work`, mends its timing, and writes and checks its bitstream."""
    progress("Timing every path")
    fabric = fabric or programs.fabric(part)
    design = routed.read(work.routed, fabric.database)
    wires, analysis = Rewiring(design, fabric), timing.Analysis(design, fabric)
    router.reroute(wires, analysis, work.path, progress)
    progress("Mending hold")
    detours = hold.mend(wires, analysis)
    (fastest,) = analysis.hold_paths(1)
    if fastest.ns < 0:
        raise CheckError(f"Hold is violated, which no clock can mend. The slack is {fastest}")

    progress("Assembling the bitstream")
    module = json.loads(work.prepared.read_bytes())["modules"][top]
    fasm = work.fasm.read_text("utf-8").splitlines()
    fasm = corrections.corrected(fasm, module, design, fabric.database)
    fasm = corrections.rerouted(fasm, wires.features)
    bits = assembler.assemble(fasm, fabric.database, work.fasm.name)
    file = work.path / f"{top}.bit"
    write_bitstream(bits, file, programs, fabric.database)

    progress("Reading the bitstream back")
    found = read_bitstream(file, programs, fabric.database)
    compared = readback.check(found, module, design, fabric)
    if found != bits:
        raise CheckError(f"The bitstream lost or gained {len(found ^ bits):,} bits on the way.")

    (slowest,) = analysis.setup_paths(1)
    cells = design.cells.values()
    kinds = Counter(cell.kind.partition("_")[0] for cell in cells)
    return Implemented(
        bitstream=file,
        period_ns=slowest.ns,
        hold_slack_ns=fastest.ns,
        critical_path=_deeply_named(slowest, module),
        timing_report=analysis.report(_PATHS_REPORTED),
        detours=detours,
        compared=compared,
        lut=len({(c.tile, c.site, c.bel[0]) for c in cells if c.kind == "SLICE_LUTX"}),
        ff=sum(cell.kind == "SLICE_FFX" for cell in cells),
        dsp=kinds["DSP48E1"],
        bram36=kinds["RAMB36E1"] + kinds["RAMB18E1"] / 2,
    )


def write_bitstream(bits: set[int], file: Path, programs: Programs, database: Database) -> None:
    frames = file.with_suffix(".frames")
    frames.write_text(assembler.frames(bits), "ascii")
    part = ["--part_file", str(database.part_file), "--part_name", database.part]
    files = ["--frm_file", frames.name, "--output_file", file.name]
    programs.frames_to_bit.run(*part, *files, cwd=file.parent)


def read_bitstream(file: Path, programs: Programs, database: Database) -> set[int]:
    """The bits that are set, as Project X-Ray's own reader finds them."""
    listed = file.with_suffix(".bits")
    options = ["--part_file", str(database.part_file), "-z", "-y", "-o", listed.name]
    programs.bitread.run(*options, file.name, cwd=file.parent)
    with listed.open(encoding="ascii") as lines:
        places = (line.split("_") for line in lines if line.startswith("bit_"))
        return {bit_number(int(frame, 16), int(word), int(bit)) for _, frame, word, bit in places}


def _deeply_named(path: timing.Path, module: Mapping[str, Any]) -> timing.Path:
    """nextpnr keeps a net's shortest name, and the longest says whose it is."""
    numbers = net_numbers(module)
    aliases: dict[object, list[str]] = {numbers.get(step.net): [] for step in path.steps}
    for name, number in numbers.items():
        if number in aliases and "$" not in name:
            aliases[number].append(name)

    def best(step: timing.Step) -> timing.Step:
        names = aliases[numbers.get(step.net)]
        return replace(step, net=max(names, key=lambda name: name.count("."), default=step.net))

    return replace(path, steps=tuple(map(best, path.steps)))
