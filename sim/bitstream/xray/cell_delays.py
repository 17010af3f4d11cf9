"""The part's own delays through its cells, from the database's SDF files, at the slow corner."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path

Delay = tuple[float, float]
"""The least and the most that something takes, in ns."""

_CELL = re.compile(r'\(CELLTYPE "(\w+)"\)\s*\(INSTANCE ([\w/]+)\)(.*?)(?=\(CELLTYPE|\Z)', re.DOTALL)
_ENTRY = re.compile(
    r"\((IOPATH|INTERCONNECT|SETUP|HOLD) (\w+) (?:\(posedge )?(\w+)\)? "
    r"(?:\([-\d.:]+\))?\(([-\d.]+)::([-\d.]+)\)\)"
)

_RESET_SETUP_NS = 0.55
"""The database has no check of a flip-flop's synchronous reset. This gives over 0.5 ns at the
slice's pin, where Vivado's reports show 0.43."""

_DSP_DEFAULTS = {
    **dict.fromkeys(("ACASCREG", "ADREG", "ALUMODEREG", "AREG", "BCASCREG", "BREG", "CREG"), "1"),
    **dict.fromkeys(("CARRYINREG", "CARRYINSELREG", "DREG", "INMODEREG", "MREG", "OPMODEREG"), "1"),
    **{"PREG": "1", "A_INPUT": "DIRECT", "B_INPUT": "DIRECT", "USE_DPORT": "FALSE"},
    **{"USE_MULT": "MULTIPLY", "USE_PATTERN_DETECT": "NO_PATDET"},
}
_DSP_CONDITION = re.compile(rf"({'|'.join(_DSP_DEFAULTS)})_(NO_PATDET|[A-Z0-9]+)")
_DSP_INNER_REGISTERS = ("AREG", "BREG", "DREG", "ADREG", "INMODEREG")
_DSP_INNER_NS = 0.45
"""The most by which the database's delay from an input's register exceeds that from its pin."""

_RAM_INPUTS = {
    "A": {"ADDRARDADDR": "ADDRAU", "WEA": "WEAU", "ENARDEN": "ENARDENU", "DIADI": "DIADIU"}
    | {"DIPADIP": "DIPADIPU", "RSTRAMARSTRAM": "RSTRAMAU", "RSTREGARSTREG": "RSTREGAU"}
    | {"REGCEAREGCE": "REGCEAL"},
    "B": {"ADDRBWRADDR": "ADDRBU", "WEBWE": "WEBU", "ENBWREN": "ENBWRENU", "DIBDI": "DIBDIU"}
    | {"DIPBDIP": "DIPBDIPU", "RSTRAMB": "RSTRAMBU", "RSTREGB": "RSTREGBU", "REGCEB": "REGCEBU"},
}
_RAM_CLOCKS = {"A": "CLKARDCLK", "B": "CLKBWRCLK"}
_WRITE_MODES = {"WRITE_FIRST": "WF", "READ_FIRST": "RF", "NO_CHANGE": "NC"}


@dataclass(frozen=True)
class Arcs:
    """A cell's timing. A bus has one entry, under its name without an index."""

    through: dict[tuple[str, str], Delay] = field(default_factory=dict)
    """By input and output. Where the input is a clock, the output comes from a register."""
    setup: dict[tuple[str, str], float] = field(default_factory=dict)
    """By input and clock, as `hold` is."""
    hold: dict[tuple[str, str], float] = field(default_factory=dict)
    least_period_ns: float = 0
    """What the paths between its own registers take."""

    @cached_property
    def pins(self) -> frozenset[str]:
        return frozenset(pin for pins in (*self.through, *self.setup) for pin in pins)


class CellDelays:
    """Where the database has several figures for one arc, the worst of them holds."""

    def __init__(self, timings: Path) -> None:
        self._timings = timings
        self._slices = {site: timings / f"{site.lower()}.sdf" for site in ("SLICEL", "SLICEM")}

    def in_slice(self, site: str, source: str, target: str) -> Delay:
        """Of the multiplexer between two cells or pins of a "SLICEL" or "SLICEM"."""
        return _slice_wiring(self._slices[site]).get((source, target), (0, 0))

    def slice_cell(self, site: str, bel: str, memory: bool) -> Arcs:
        """Of the cell at a place such as "B6LUT", by nextpnr's names for its pins."""
        return _slice_cell(self._slices[site], site, bel, memory)

    def dsp(self, parameters: Mapping[str, str]) -> Arcs:
        settings = tuple((name, parameters.get(name, n)) for name, n in _DSP_DEFAULTS.items())
        return _dsp(self._timings / "DSP_L.sdf", settings)

    def block_ram(self, parameters: Mapping[str, str]) -> Arcs:
        sdp = parameters.get("RAM_MODE") == "SDP"
        modes = tuple(_WRITE_MODES[parameters.get(f"WRITE_MODE_{p}", "WRITE_FIRST")] for p in "AB")
        registers = tuple(parameters.get(f"DO{port}_REG", "0") for port in "AB")
        return _block_ram(self._timings / "BRAM_L.sdf", sdp, modes, registers)

    def processor(self) -> Arcs:
        return _merged(entries for _, _, entries in _cells(self._timings / "PSS2.sdf"))


_Entry = tuple[str, str, str, float, float]


@cache
def _cells(file: Path) -> list[tuple[str, str, list[_Entry]]]:
    """Type, instance and entries. A delay's entry keeps its second pair: the slow corner's."""
    return [
        (kind, instance, [(a, b, c, float(d), float(e)) for a, b, c, d, e in _ENTRY.findall(body)])
        for kind, instance, body in _CELL.findall(file.read_text("utf-8"))
    ]


def _merged(groups: Iterable[list[_Entry]], renamed: Mapping[str, str] | None = None) -> Arcs:
    arcs, names = Arcs(), renamed or {}
    for entries in groups:
        for kind, first, second, low, high in entries:
            key = names.get(first, first), names.get(second, second)
            if kind in ("SETUP", "HOLD"):
                checks = arcs.setup if kind == "SETUP" else arcs.hold
                checks[key] = max(low, high, checks.get(key, low))
            else:
                early, late = arcs.through.get(key, (low, high))
                arcs.through[key] = min(early, low), max(late, high)
    return arcs


@cache
def _slice_wiring(file: Path) -> dict[tuple[str, str], Delay]:
    # An output named amuxl is amux while the slice's other output loads the same LUT.
    loaded = {f"{letter}muxl": f"{letter}mux" for letter in "abcd"}
    wiring = (entries for kind, _, entries in _cells(file) if kind == "ROUTING_BEL")
    return _merged(wiring, loaded).through


@cache
def _slice_cell(file: Path, site: str, bel: str, memory: bool) -> Arcs:
    if bel.endswith("LUT"):
        kinds = rf"LUT_OR_MEM{bel[1]}LRAM" if site == "SLICEM" else rf"LUT{bel[1]}"
    elif bel.endswith("FF"):
        kinds = "FF_INIT" if "5" in bel else "REG_INIT_FF"
    else:
        kinds = "CARRY4.*" if bel == "CARRY4" else "SELMUX2_1"
    groups = (
        entries
        for kind, instance, entries in _cells(file)
        if re.fullmatch(kinds, kind) and instance in (site, f"{site}/{bel}")
    )
    if bel.endswith("FF"):
        arcs = _merged(groups, {"CLK": "CK", "DIN": "D"})
        arcs.setup["SR", "CK"], arcs.hold["SR", "CK"] = _RESET_SETUP_NS, 0
        return arcs
    arcs = _merged(groups)
    if bel.endswith("LUT") and not memory:
        return Arcs({pins: delay for pins, delay in arcs.through.items() if pins[0] != "CLK"})
    return arcs


@cache
def _dsp(file: Path, settings: tuple[tuple[str, str], ...]) -> Arcs:
    def matching(chosen: Mapping[str, str]) -> Iterator[list[_Entry]]:
        for kind, _, entries in _cells(file):
            # The entries for a registered D are filed under DREG_1 and DREG_0 at once.
            conditions = dict(reversed(_DSP_CONDITION.findall(kind)))
            if all(chosen[name] == value for name, value in conditions.items()):
                yield entries

    chosen = dict(settings)
    arcs = _merged(matching(chosen))
    # The database has no delays between a DSP's registers, but it has those from its bare pins.
    bare = _merged(matching(chosen | dict.fromkeys(_DSP_INNER_REGISTERS, "0")))
    inner = max(bare.setup.get((pin, "CLK"), 0) for pin in ("A", "B", "D", "INMODE"))
    return Arcs(arcs.through, arcs.setup, arcs.hold, inner + _DSP_INNER_NS)


@cache
def _block_ram(file: Path, sdp: bool, modes: tuple[str, ...], registers: tuple[str, ...]) -> Arcs:
    """With one write and one read port, port B writes all inputs and A reads all outputs."""
    by_kind: dict[str, list[_Entry]] = defaultdict(list)
    for kind, _, entries in _cells(file):
        by_kind[kind.removeprefix("RAMBFIFO36E1")] += entries
    arcs = Arcs()
    for port, mode, register in zip("AB", modes, registers, strict=True):
        writes = [
            by_kind[f"RAM_MODE_RAMB18TDP_U_WRITE_MODE_U_{m}_EN_ECC_READ_FALSE_EN_ECC_WRITE_FALSE"]
            for m in (modes if sdp else [mode])
        ]
        control = [by_kind[kind] for kind in ("", "_ISFIFO_FALSE", f"_DO{port}_REG_U_1")]
        reads = by_kind[f"RAM_MODE_U_RAMB18TDP_U_DO{port}_REG_U_{register}_EN_ECC_READ_FALSE"]
        found = _merged([*writes, *control, reads])
        for pin, name in _RAM_INPUTS[port].items():
            clock = _RAM_CLOCKS["B" if sdp and pin.startswith("DI") else port]
            for ours, theirs in ((arcs.setup, found.setup), (arcs.hold, found.hold)):
                ours[pin, clock] = max(ns for (each, _), ns in theirs.items() if each == name)
        for pin in (f"DO{port}DO", f"DOP{port}DOP"):
            arcs.through[_RAM_CLOCKS["A" if sdp else port], pin] = max(found.through.values())
    return arcs
