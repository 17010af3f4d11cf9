"""Counts a design's resources and its logic delay with Yosys, mapped to a 7-series part."""

import json
import re
import tempfile
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nnef_fpga.sim import sources, tools
from nnef_fpga.sim.synthesis import netlist

CARRY_SITE = "carry bit without a LUT"
"""Counted beside the types of cells."""

_LOGIC_LUTS = {f"LUT{inputs}": 1 for inputs in range(1, 7)} | {"INV": 1}
_MEMORY_LUTS = (
    dict.fromkeys(("SRL16E", "SRLC32E", "RAM32X1S", "RAM64X1S"), 1)
    | dict.fromkeys(("RAM32X1D", "RAM64X1D", "RAM128X1S"), 2)
    | dict.fromkeys(("RAM32M", "RAM64M", "RAM128X1D", "RAM256X1S"), 4)
)
_HARD_BLOCKS = "DSP48", "RAMB", "URAM"
_PATH_CELL = re.compile(r"^ *(\d+) (\S+) \((\S+?)\.(\S+)\)\n(?: {9,}(\S.*)\n)?", re.MULTILINE)


@dataclass(frozen=True)
class Usage:
    """`lut` includes `lutram`, the LUTs that are RAM or shift registers.

    `lut_sites` adds to `lut` the used carry bits that no LUT of their own feeds.
    """

    lut: int
    lut_sites: int
    lutram: int
    carry4: int
    ff: int
    dsp: int
    bram36: float
    uram: int

    @staticmethod
    def of(cells: Mapping[str, int]) -> "Usage":
        def total(prefix: str) -> int:
            return sum(number for kind, number in cells.items() if kind.startswith(prefix))

        def luts(sizes: Mapping[str, int]) -> int:
            return sum(size * cells.get(kind, 0) for kind, size in sizes.items())

        return Usage(
            lut=luts(_LOGIC_LUTS | _MEMORY_LUTS),
            lut_sites=luts(_LOGIC_LUTS | _MEMORY_LUTS | {CARRY_SITE: 1}),
            lutram=luts(_MEMORY_LUTS),
            carry4=total("CARRY4"),
            ff=total("FD"),
            dsp=total("DSP48"),
            bram36=total("RAMB36") + total("RAMB18") / 2,
            uram=total("URAM"),
        )


@dataclass(frozen=True)
class PathStep:
    """A cell on the critical path, and the net that leads into it where that has a name."""

    arrival_ns: float
    cell: str
    pins: str
    owner: str
    net: str


@dataclass(frozen=True)
class Counts(Usage):
    """The totals. `cells` counts cells by type, and `parts` does so for each top-level instance."""

    logic_delay_ns: float
    critical_path: tuple[PathStep, ...]
    cells: Mapping[str, int]
    parts: Mapping[str, Mapping[str, int]]

    def __str__(self) -> str:
        return (
            f"{self.lut_sites} sites, {self.lut} LUT ({self.lutram} as memory), "
            f"{self.carry4} CARRY4, {self.ff} FF, {self.dsp} DSP, "
            f"{self.bram36:g} BRAM36, {self.logic_delay_ns} ns"
        )


def count(
    design: sources.Sources,
    top: str,
    progress: tools.Progress = tools.to_stderr,
    *,
    inside: str = "",
    ultrascale: bool = False,
) -> Counts:
    """Runs `synth_xilinx -family xc7 -flatten -noiopad`. The delay leaves routing out.

    The instances in the one named `inside` are parts of their own. With `ultrascale`, block
    memories and DSPs are those of `-family xcup -uram`.
    """
    verilog = sources.verilog(design)
    yosys = tools.require("yosys", progress)
    with tempfile.TemporaryDirectory(prefix="nnef-fpga-") as scratch:
        folder = Path(scratch)

        def run(*commands: str) -> str:
            (folder / "script.ys").write_text("\n".join(commands), encoding="utf-8")
            return tools.run([yosys.path, "-q", "-s", "script.ys"], cwd=folder, tools=[yosys])

        def mapped(options: str, *before: str) -> dict[str, Any]:
            run(
                f"read_verilog {' '.join(sources.copy(verilog, folder))}",
                *before,
                f"synth_xilinx -flatten -noiopad -top {top} {options}",
                f"json -o netlist.json {top}",
            )
            return dict(json.loads((folder / "netlist.json").read_bytes())["modules"][top])

        sources.copy(sources.memories(design, verilog), folder)
        # A 7-series part has no URAM, so block RAM stands in for it while logic is counted.
        without_uram = 'setattr -set ram_style "block" a:ram_style=ultra'
        module = mapped("-family xc7 -run :check", without_uram)
        # The cells' timing arcs are right only in a fresh process.
        run(
            "read_verilog -lib -specify +/xilinx/cells_sim.v",
            "read_json netlist.json",
            f"hierarchy -top {top}",
            "tee -q -o timing.txt sta",
        )
        timing = (folder / "timing.txt").read_text(encoding="utf-8")
        hard = module
        if ultrascale:
            progress("Counting memories and DSPs for UltraScale+")
            hard = mapped("-family xcup -uram -run :map_ffram")

    owners = netlist.owners(module, verilog, inside)
    hard_owners = netlist.owners(hard, verilog, inside) if ultrascale else owners
    parts: dict[str, Counter[str]] = defaultdict(Counter)
    for source, found, wanted in (module, owners, False), (hard, hard_owners, True):
        for name, owner in found.items():
            kind = source["cells"][name]["type"]
            if kind.startswith(_HARD_BLOCKS) == wanted:
                parts[owner][kind] += 1
    for name, sites in netlist.carry_sites(module).items():
        parts[owners[name]][CARRY_SITE] += sites
    cells = sum(parts.values(), Counter[str]())
    latest = re.search(r"Latest arrival time in .* is (\d+):\n((?:.+\n)*)", timing)
    return Counts(
        **vars(Usage.of(cells)),
        logic_delay_ns=int(latest[1]) / 1000 if latest else 0.0,
        critical_path=_path(latest[2], owners) if latest else (),
        cells=dict(sorted(cells.items())),
        parts={owner: dict(kinds) for owner, kinds in parts.items()},
    )


def _path(report: str, owners: Mapping[str, str]) -> tuple[PathStep, ...]:
    return tuple(
        PathStep(
            arrival_ns=int(picoseconds) / 1000,
            cell=kind,
            pins=pins,
            owner=owners.get(name, ""),
            net=net[1:].replace(" ", "")
            if net.startswith("\\") and not pins.startswith(("C->", "CLK"))
            else "",
        )
        for picoseconds, name, kind, pins, net in reversed(_PATH_CELL.findall(report))
        if kind != "BUFG"
    )
