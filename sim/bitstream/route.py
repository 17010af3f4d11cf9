"""Synthesizes a design with Yosys, has nextpnr pack it, places it, and has nextpnr route it."""

import json
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nnef_fpga.quant.errors import CheckError
from nnef_fpga.sim import sources, tools
from nnef_fpga.sim.bitstream import levels, mends
from nnef_fpga.sim.bitstream.placement import roms
from nnef_fpga.sim.bitstream.placement.packed import Packed
from nnef_fpga.sim.bitstream.placement.placer import NoRoom, place
from nnef_fpga.sim.bitstream.programs import Programs
from nnef_fpga.sim.bitstream.xray.fabric import Fabric

_ROUTER_PASS = re.compile(r"iter=(\d+) .*overused=(\d+)")
_MAP_MEMORY = (
    "memory_libmap -logic-cost-rom 0.015625 -lib +/xilinx/lutrams_xc5v.txt -no-auto-huge "
    "-lib +/xilinx/brams_xc4v.txt -D HAS_SIZE_36 -D HAS_CONFLICT_BUG -D HAS_MIXWIDTH_SDP",
    "techmap -map +/xilinx/lutrams_xc5v_map.v",
    "techmap -map +/xilinx/brams_xc6v_map.v",
)
"""That step of `synth_xilinx` without HAS_CASCADE, since nextpnr cannot join two block RAMs."""

_WIRE_PS = 900
"""What a net between two LUTs takes. By its own figure of 300, Yosys leaves rows of small LUTs."""

_ESTIMATE_WEIGHT = 2.5
"""The router's estimate of the way still to go is less than half of the truth, which makes it
search far too widely."""

_MARGIN_ROWS, _MARGIN_COLUMNS = 55, 4
"""How far a route may stray. The router takes all of the processor's pins to be in its middle tile,
and searches in vain for seconds for each one that lies beyond this."""

_NEXTPNR_MHZ = "142.86"
"""What nextpnr aims at, for every design. The routes are then made as fast as they can be."""

_MOST_PASSES = 150
"""Of the router, which would otherwise never give up."""


@dataclass(frozen=True)
class Work:
    """The folder that the tools work in, and the files that they leave there."""

    path: Path

    @property
    def synthesized(self) -> Path:
        """Yosys's netlist as JSON."""
        return self.path / "synthesized.json"

    @property
    def prepared(self) -> Path:
        """The netlist that nextpnr is given. The bitstream is checked against this one."""
        return self.path / "prepared.json"

    @property
    def placed(self) -> Path:
        """nextpnr's netlist: first as it packed it, and then with each cell's place."""
        return self.path / "placed.json"

    @property
    def routed(self) -> Path:
        """nextpnr's netlist, with each cell's place and each net's wires."""
        return self.path / "routed.json"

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
    # nextpnr's router fails on shift-register cells.
    steps = f"synth_xilinx -family xc7 -flatten -noiopad -noclkbuf -nosrl -top {top}"
    script = [
        f"read_verilog {' '.join(sources.copy(verilog, folder))}",
        f"scratchpad -set synth_xilinx.abc9.W {_WIRE_PS}",
        f"{steps} -run :map_memory",
        *_MAP_MEMORY,
        f"{steps} -run map_ffram:check",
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
    seed: int = 1,
    fabric: Fabric | None = None,
    progress: tools.Progress = tools.to_stderr,
) -> None:
    """From `work.synthesized`, writes the other files of `work`. Raises NoRoom if too full."""
    work.log.unlink(missing_ok=True)
    (work.path / "empty.xdc").touch()
    common = [
        *programs.device_options(part),
        *("-o", "xdc=empty.xdc", "--seed", str(seed)),
        *("--threads", "1"),  # More only wait for each other.
        # nextpnr times too few paths to have the last word.
        *("--freq", _NEXTPNR_MHZ, "--timing-allow-fail"),
    ]
    progress("Packing with nextpnr")
    prepare(work, top)
    files = "--json", work.prepared.name, "--top", top, "--write", work.placed.name
    _nextpnr(programs, [*common, *files, "--pack-only"], work, progress)
    _place(work, fabric or programs.fabric(part), seed, progress)
    files = "--json", work.placed.name, "-o", f"fasm={work.fasm.name}", "--write", work.routed.name
    steps = "--no-pack", "--no-place", "--router", "router2"
    _nextpnr(programs, [*common, *files, *steps], work, progress)


def prepare(work: Work, top: str) -> None:
    """Writes `work.prepared`, which computes what `work.synthesized` does."""
    document = json.loads(work.synthesized.read_bytes())
    module = document["modules"][top]
    module["cells"] = {n: c for n, c in module["cells"].items() if c["type"] != "$scopeinfo"}
    mends.keep_chains_whole(module)
    levels.shorten(module)
    roms.as_logic(module)
    _tie_processor(module, document["modules"]["PS7"]["ports"])
    mends.mend(module)
    work.prepared.write_text(json.dumps(document), "utf-8")


def _tie_processor(module: dict[str, Any], ports: dict[str, Any]) -> None:
    """Grounds its unused inputs, as nextpnr does only after a placement of its own."""
    for cell in module["cells"].values():
        for name, port in ports.items() if cell["type"] == "PS7" else ():
            if port["direction"] == "input":
                given = ["0" if bit == "x" else bit for bit in cell["connections"].get(name, ())]
                cell["connections"][name] = given + ["0"] * (len(port["bits"]) - len(given))
                cell["port_directions"][name] = "input"


def _place(work: Work, fabric: Fabric, seed: int, progress: tools.Progress) -> None:
    ((name, module),) = json.loads(work.placed.read_bytes())["modules"].items()
    netlist = Packed(module)
    overhang = place(netlist, fabric, work.path, seed=seed, progress=progress)
    module["settings"] |= {
        "router2/estimateWeight": f"{_ESTIMATE_WEIGHT:f}",
        "router2/bbMargin/x": f"{_MARGIN_COLUMNS + overhang:+}",  # Without a sign, 10 is binary.
        "router2/bbMargin/y": str(_MARGIN_ROWS),
    }
    work.placed.write_text(json.dumps({"modules": {name: netlist.module()}}), "utf-8")


def _nextpnr(programs: Programs, options: list[str], work: Work, progress: tools.Progress) -> None:
    errors = []
    with (
        work.log.open("a", buffering=1, encoding="utf-8") as log,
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
                    if int(match[1]) >= _MOST_PASSES and int(match[2]):
                        raise NoRoom("nextpnr finds no way to route the design.")
                elif "Running router2" in line:
                    progress("Routing")
                elif line.startswith("ERROR") or "what():" in line:
                    errors.append(line.strip())
        except BaseException:
            process.kill()
            raise
    if process.returncode:
        summary = f"nextpnr failed with status {process.returncode}. Its log is {work.log}."
        raise CheckError("\n".join([summary, *errors[:5]]))
