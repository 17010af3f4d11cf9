"""Groups the packed cells into the lanes of slices, and the lanes into pieces that move as one.

A lane is a quarter of a slice: a LUT of six inputs or two of five, a bit of the carry chain, two
flip-flops, a bypass pin, and one multiplexer for all outputs but the LUT's and the first
flip-flop's.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum

from nnef_fpga.quant.errors import CheckError
from nnef_fpga.sim.bitstream.placement.packed import LUT_PINS, Cell, Packed

LANES = 4

_FEED_THROUGH = re.compile(r"\$LUT\d+$")
_MEMORY_PART = re.compile(r"(ADDR|DPR|SP|DP)(\d?)(?:_(\d))?")
_SHARED_PINS = 5
_NEIGHBOURS = 32
"""A net with more sinks than this says nothing of which LUTs belong together."""


class Resource(IntEnum):
    SLICE = 0
    DSP = 1
    RAM = 2


@dataclass(eq=False)
class Unit:
    """The cells of one lane by their places, in which {} stands for its letter; or one large cell.

    Slot 4 is that of a flip-flop that may join any lane which is `open`, through its bypass pin.
    """

    cells: dict[str, Cell] = field(default_factory=dict)
    height: int = 0
    slot: int = 0
    open: bool = True


@dataclass(eq=False)
class Piece:
    """A `loose` one is a single unit that may take any lane.

    `memory` asks for a slice whose LUTs can be RAM, or for the lower half of a block RAM.
    """

    units: list[Unit]
    resource: Resource = Resource.SLICE
    height: int = 1
    memory: bool = False
    loose: bool = False


def control_set(flop: Cell) -> tuple[object, ...]:
    """What the flip-flops of a slice must have in common."""
    inverted = [value for name, value in flop.parameters.items() if name != "INIT" and "1" in value]
    pins = (flop.inputs.get(pin) for pin in ("CK", "CE", "SR"))
    return *pins, "X_FFSYNC" in flop.attributes, *inverted


def pieces(netlist: Packed) -> list[Piece]:
    """All that is to be placed. It rewires `netlist` to suit."""
    packer = _Packer(netlist)
    found = [*packer.memories(), *packer.multiplexers(), *packer.carry_chains(), *packer.luts()]
    for piece in found:
        packer.add_flip_flops(piece)
    for flop in packer.free("SLICE_FFX"):
        found.append(Piece([Unit({"{}5FF": flop}, slot=LANES)], loose=True))
    found += _cascades(netlist)
    for ram in netlist.of_kind("RAMB"):
        whole = ram.kind.startswith("RAMB36")
        found.append(Piece([Unit({ram.kind[:8]: ram})], Resource.RAM, 1 + whole, memory=whole))
    return found


def _chains(netlist: Packed, kind: str, *links: str) -> Iterator[list[Cell]]:
    """The cells of a kind, in the rows that the ports `links` join them in."""
    cells, above = netlist.of_kind(kind), {}
    for cell in cells:
        for port in cell.inputs:
            below = netlist.driver(cell, port) if port.startswith(links) else None
            if below and below.kind == cell.kind:
                above[below] = cell
    later = set(above.values())
    for chain in ([cell] for cell in cells if cell not in later):
        while chain[-1] in above:
            chain.append(above[chain[-1]])
        yield chain


def _cascades(netlist: Packed) -> Iterator[Piece]:
    for chain in _chains(netlist, "DSP48E1", "ACIN", "BCIN", "PCIN", "CARRYCASCIN", "MULTSIGNIN"):
        units = [Unit({"DSP48E1": dsp}, height) for height, dsp in enumerate(chain)]
        yield Piece(units, Resource.DSP, len(chain))


class _Packer:
    def __init__(self, netlist: Packed) -> None:
        self._netlist = netlist
        self._taken: set[Cell] = set()
        for lut in netlist.of_kind("SLICE_LUTX"):
            if lut.is_logic:
                self._drop_constant(lut)

    def free(self, kind: str) -> list[Cell]:
        return [cell for cell in self._netlist.of_kind(kind) if cell not in self._taken]

    def _put(self, unit: Unit, place: str, cell: Cell) -> None:
        unit.cells[place] = cell
        self._taken.add(cell)

    def _drop_constant(self, lut: Cell) -> None:
        """nextpnr routes a constant to the LUT that makes it for a carry chain."""
        net = lut.inputs.get("A1", -1)
        if len(lut.inputs) == 1 and self._netlist.is_constant(net):
            level = lut.parameters["INIT"].zfill(2)[-1 - (net == self._netlist.supply)]
            lut.parameters["INIT"] = level * 2
            self._netlist.set_pins(lut, [])

    def memories(self) -> Iterator[Piece]:
        """nextpnr's names for the LUTs of a memory tell their lanes."""
        slices: dict[object, dict[int, Unit]] = defaultdict(dict)
        single: dict[object, list[list[Cell]]] = defaultdict(lambda: [[], []])
        luts = [cell for cell in self._netlist.cells.values() if cell.is_memory]
        deep = {lut.name.rpartition("/")[0] for lut in luts if "WA7" in lut.inputs}
        for lut in luts:
            memory, _, part = lut.name.rpartition("/")
            if not (match := _MEMORY_PART.fullmatch(part)):
                raise CheckError(f"{lut.name} is a kind of memory that cannot be placed.")
            if not match[2]:
                writing = tuple(sorted(item for item in lut.inputs.items() if item[0][0] == "W"))
                single[writing][match[1] != "ADDR"].append(lut)
                continue
            number = int(match[2])
            lane = (3 if match[1] == "ADDR" else 1) - number if memory in deep else number
            unit = slices[memory].setdefault(lane, Unit(slot=lane, open=False))
            self._put(unit, "{}5LUT" if match[3] == "0" else "{}6LUT", lut)
        for writers, readers in single.values():
            for n, writer in enumerate(writers):
                for lane, lut in zip((3, 2, 1, 0), [writer, *readers[3 * n :]], strict=False):
                    slices[writer][lane] = Unit(slot=lane, open=False)
                    self._put(slices[writer][lane], "{}6LUT", lut)
        for units in slices.values():
            for unit in units.values():
                if "{}5LUT" in unit.cells:
                    self._netlist.connect(unit.cells["{}6LUT"], "A6", self._netlist.supply)
            for lane, place, source in ((0, "F7AMUX", 0), (2, "F7BMUX", 2), (1, "F8MUX", 0)):
                cells = units[source].cells if source in units else {}
                feeder = cells.get("F7AMUX" if lane == 1 else "{}6LUT")
                for mux, port in self._netlist.sinks[feeder.output or -1] if feeder else ():
                    if mux.kind == "SELMUX2_1" and port == "1":
                        self._put(units[lane], place, mux)
            lanes = [units.get(lane) or Unit(slot=lane, open=False) for lane in range(LANES)]
            yield Piece(lanes, memory=True)

    def multiplexers(self) -> Iterator[Piece]:
        """Input 1 of each comes from the lane with the earlier letter."""
        driver = self._netlist.driver

        def pair(mux: Cell | None, lane: int) -> list[Unit]:
            units = [Unit(slot=lane, open=False), Unit(slot=lane + 1)]
            assert mux
            self._put(units[0], "F7BMUX" if lane else "F7AMUX", mux)
            for unit, port in zip(units, "10", strict=True):
                if lut := driver(mux, port):
                    self._put(unit, "{}6LUT", lut)
            return units

        for mux in self.free("SELMUX2_1"):
            if mux.attributes["X_ORIG_TYPE"] == "MUXF8":
                units = pair(driver(mux, "1"), 0) + pair(driver(mux, "0"), 2)
                units[1].open = False
                self._put(units[1], "F8MUX", mux)
                yield Piece(units)
        by_select = defaultdict(list)
        for mux in self.free("SELMUX2_1"):
            by_select[mux.inputs.get("S0")].append(mux)
        for muxes in by_select.values():
            muxes.sort(key=lambda mux: mux.name)
            for n in range(0, len(muxes), 2):
                halves = zip(muxes[n : n + 2], (0, 2), strict=False)
                yield Piece([unit for half in halves for unit in pair(*half)])

    def carry_chains(self) -> Iterator[Piece]:
        chains = list(_chains(self._netlist, "CARRY4", "CIN"))
        for carry in self._netlist.of_kind("CARRY4"):
            self._taken |= {
                lut
                for port in carry.inputs
                if (lut := self._netlist.driver(carry, port)) and port[0] in "SD"
            }
        for chain in chains:
            units = [
                self._carry_bit(carry, height, lane)
                for height, carry in enumerate(chain)
                for lane in range(LANES)
            ]
            yield Piece(units, height=len(chain))

    def _carry_bit(self, carry: Cell, height: int, lane: int) -> Unit:
        """Takes out the LUTs by which nextpnr feeds S and DI, wherever the slice has a way."""
        netlist = self._netlist
        unit = Unit({} if lane else {"CARRY4": carry}, height, lane)
        unit.open = bypass = lane > 0 or "CYINIT" not in carry.inputs
        select, data = (netlist.driver(carry, f"{port}{lane}") for port in ("S", "DI"))
        if select and _FEED_THROUGH.search(select.name):
            source = netlist.driver(select, "A1")
            if (
                source
                and source.is_logic
                and source not in self._taken
                and (bypass or not data or _fit(source, data))
            ):
                netlist.connect(carry, f"S{lane}", source.output)
                netlist.remove(select)
                select = source
        if select and data and not _fit(select, data):
            passes = bool(_FEED_THROUGH.search(data.name))
            constant = netlist.supply if "1" in data.parameters["INIT"] else netlist.ground
            netlist.connect(
                carry, f"DI{lane}", data.inputs.get("A1", constant) if passes else data.output
            )
            if passes:
                netlist.remove(data)
            self._taken.discard(data)
            data, unit.open = None, False
        self._put_luts(unit, select, data)
        return unit

    def _put_luts(self, unit: Unit, upper: Cell | None, lower: Cell | None) -> None:
        if upper:
            self._put(unit, "{}6LUT", upper)
        if lower:
            self._put(unit, "{}5LUT", lower)
            luts = [lut for lut in (upper, lower) if lut]
            nets = list(dict.fromkeys(net for lut in luts for net in lut.inputs.values()))
            for lut in luts:
                self._netlist.set_pins(lut, nets)
            if upper:
                self._netlist.connect(upper, LUT_PINS[-1], self._netlist.supply)
            lower.outputs["O5"] = net = lower.outputs.pop("O6")
            self._netlist.drivers[net] = lower, "O5"
            lower.attributes["X_ORIG_PORT_O5"] = lower.attributes.pop("X_ORIG_PORT_O6")

    def luts(self) -> Iterator[Piece]:
        """Two share a lane if one reads nearly all that the other does, as a ROM's bits do."""
        for lut in sorted(self.free("SLICE_LUTX"), key=lambda lut: (-len(lut.inputs), lut.name)):
            if lut not in self._taken:
                unit, partner = Unit(), self._partner(lut)
                if partner and not self._flop(lut.output) and self._flop(partner.output):
                    lut, partner = partner, lut
                self._put_luts(unit, lut, partner)
                yield Piece([unit], loose=True)

    def _partner(self, lut: Cell) -> Cell | None:
        own = set(lut.inputs.values())
        if not 2 < len(own) <= _SHARED_PINS:
            return None
        fewest = min((self._netlist.sinks[net] for net in sorted(own)), key=len)
        flop, best, most = self._flop(lut.output), None, max(len(own) - 2, 2)
        for other, _ in fewest if len(fewest) <= 8 * _NEIGHBOURS else ():
            if (
                other is not lut
                and other.is_logic
                and other not in self._taken
                and _fit(lut, other)
            ):
                second = self._flop(other.output)
                agree = not (flop and second) or control_set(flop) == control_set(second)
                if agree and (shared := len(own.intersection(other.inputs.values()))) > most:
                    best, most = other, shared
        return best

    def _flop(self, net: int | None) -> Cell | None:
        """A flip-flop without a place that stores the net."""
        sinks = self._netlist.sinks[net or -1]
        flops = (cell for cell, port in sinks if port == "D" and cell.kind == "SLICE_FFX")
        return next((flop for flop in flops if flop not in self._taken), None)

    def add_flip_flops(self, piece: Piece) -> None:
        """Gives each lane those that store its results, and closes it if it has no more room."""
        sinks, controls = self._netlist.sinks, dict[int, object]()
        carries = {u.height: u.cells["CARRY4"] for u in piece.units if "CARRY4" in u.cells}

        def store(unit: Unit, place: str, net: int | None) -> bool:
            flop = self._flop(net)
            if not flop or controls.setdefault(unit.height, control_set(flop)) != control_set(flop):
                return False
            self._put(unit, place, flop)
            return True

        for unit in piece.units:
            upper, lower = (unit.cells.get(place) for place in ("{}6LUT", "{}5LUT"))
            mux = next((cell for place, cell in unit.cells.items() if "MUX" in place), None)
            if carry := carries.get(unit.height):
                net = carry.outputs.get(f"O{unit.slot}")
                if store(unit, "{}FF", net) and len(sinks[net or -1]) > 1:
                    unit.open = False
            elif mux:
                store(unit, "{}FF", mux.output)
            elif upper:
                stored = store(unit, "{}FF", upper.output)
                if lower and len(sinks[lower.output or -1]) == 1:
                    stored |= store(unit, "{}5FF", lower.output)
                unit.open &= not (lower and stored)


def _fit(first: Cell, second: Cell) -> bool:
    """Whether two LUTs can share a lane."""
    return len({*first.inputs.values(), *second.inputs.values()}) <= _SHARED_PINS
