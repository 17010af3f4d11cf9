"""Synthesizes a design with Yosys, and places and routes it with nextpnr."""

import json
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from nnef_fpga.quant.errors import CheckError
from nnef_fpga.sim import sources, tools
from nnef_fpga.sim.bitstream import mends
from nnef_fpga.sim.bitstream.programs import Programs

_ROUTER_PASS = re.compile(r"iter=(\d+) .*overused=(\d+)")
_NO_ROOM = re.compile(r"unable to (place|find)|no BELs remaining|too (many|full)|legali[sz]e", re.I)


class NoRoom(CheckError):
    """The design is more than nextpnr can place or route on the part."""


@dataclass(frozen=True)
class Work:
    """The folder that the tools work in, and the files that they leave there."""

    path: Path

    @property
    def synthesized(self) -> Path:
        """Yosys's netlist as JSON. The bitstream is checked against this one."""
        return self.path / "synthesized.json"

    @property
    def prepared(self) -> Path:
        """The netlist that nextpnr is given."""
        return self.path / "prepared.json"

    @property
    def routed(self) -> Path:
        """nextpnr's netlist, with each cell's place and each net's wires."""
        return self.path / "routed.json"

    @property
    def sdf(self) -> Path:
        return self.path / "routed.sdf"

    @property
    def fasm(self) -> Path:
        return self.path / "routed.fasm"

    @property
    def log(self) -> Path:
        return self.path / "nextpnr.log"


def synthesize(
    design: sources.Sources, top: str, work: Work, progress: tools.Progress = tools.to_stderr
) -> None:
    """Writes `work.synthesized`. `top` has no ports: it holds the processor and the clock."""
    verilog = sources.verilog(design)
    yosys = tools.require("yosys", progress)
    folder = work.path / "sources"
    folder.mkdir(parents=True, exist_ok=True)
    sources.copy(sources.memories(design, verilog), folder)
    script = [
        f"read_verilog {' '.join(sources.copy(verilog, folder))}",
        # nextpnr's router fails on shift-register cells.
        f"synth_xilinx -family xc7 -flatten -noiopad -noclkbuf -nosrl -top {top} -run :check",
        "blackbox =A:whitebox",
        f"write_json ../{work.synthesized.name}",
    ]
    (folder / "script.ys").write_text("\n".join(script), "utf-8")
    progress("Synthesizing with Yosys")
    tools.run([yosys.path, "-q", "-s", "script.ys"], cwd=folder, tools=[yosys])


def place_and_route(
    work: Work,
    top: str,
    programs: Programs,
    *,
    part: str,
    clock_mhz: float,
    seed: int = 1,
    progress: tools.Progress = tools.to_stderr,
) -> None:
    """From `work.synthesized`, writes the other files of `work`. Raises NoRoom if too full."""
    document = json.loads(work.synthesized.read_bytes())
    module = document["modules"][top]
    module["cells"] = {n: c for n, c in module["cells"].items() if c["type"] != "$scopeinfo"}
    mends.mend(module)
    work.prepared.write_text(json.dumps(document), "utf-8")
    del document, module
    (work.path / "empty.xdc").touch()
    options = [
        *programs.device_options(part),
        *("--json", work.prepared.name, "--top", top, "--write", work.routed.name),
        *("--sdf", work.sdf.name, "-o", f"fasm={work.fasm.name}", "-o", "xdc=empty.xdc"),
        *("--placer", "static", "--router", "router2", "--seed", str(seed)),
        *("--threads", "1"),  # More only wait for each other.
        # nextpnr times too few paths to have the last word.
        *("--freq", f"{clock_mhz:g}", "--timing-allow-fail"),
    ]
    progress("Placing with nextpnr")
    _nextpnr(programs, options, work, progress)


def _nextpnr(programs: Programs, options: list[str], work: Work, progress: tools.Progress) -> None:
    errors = []
    with (
        work.log.open("w", buffering=1, encoding="utf-8") as log,
        subprocess.Popen(
            [*programs.nextpnr.command, *options],
            cwd=work.path,
            env={**tools.environment(()), **programs.nextpnr.variables},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        ) as process,
    ):
        try:
            for line in process.stdout or ():
                log.write(line)
                if match := _ROUTER_PASS.search(line):
                    progress(f"Routing: after pass {match[1]}, {int(match[2]):,} wires are shared")
                elif "Running router2" in line:
                    progress("Routing")
                elif line.startswith("ERROR") or "what():" in line:
                    errors.append(line.strip())
        except BaseException:
            process.kill()
            raise
    if process.returncode:
        kind = NoRoom if any(map(_NO_ROOM.search, errors)) else CheckError
        summary = f"nextpnr failed with status {process.returncode}. Its log is {work.log}."
        raise kind("\n".join([summary, *errors[:5]]))
