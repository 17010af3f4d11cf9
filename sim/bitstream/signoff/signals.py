"""Names a signal by what it computes, so that a netlist's nets and the part's wires compare equal.

A signal is a constant, the output of a cell, or a multiplexer or an exclusive or of other signals.
The last two make up carry chains and wide multiplexers, which packing takes apart and renames.
"""

from collections.abc import Callable, Mapping, Sequence, Set
from functools import cache, partial
from typing import Any

from nnef_fpga.sim.bitstream.signoff.intended import Bit
from nnef_fpga.sim.bitstream.signoff.routed import Cell, Routed
from nnef_fpga.sim.bitstream.xray.configured import Configured
from nnef_fpga.sim.bitstream.xray.database import Tile
from nnef_fpga.sim.bitstream.xray.fabric import Fabric

Netlist = Mapping[str, Any]
"""A module, or one of its cells, in Yosys's JSON."""

Signal = int | str
"""A constant is "0" or "1". Other texts stand for what nothing in a netlist equals."""

Slice = tuple[Tile, str]
"""A tile, and a site such as SLICE_X1Y0."""

ALL_ROWS = (1 << 64) - 1

_PIN_ROWS = [sum(1 << row for row in range(64) if row >> pin & 1) for pin in range(6)]


def net_numbers(module: Netlist) -> dict[str, Bit]:
    """Each bit of each wire, by the name that nextpnr would give its net."""
    numbers = {}
    for name, entry in module["netnames"].items():
        bits = entry["bits"][:: -1 if entry.get("upto") else 1]
        numbers.update({f"{name}[{n}]": bit for n, bit in enumerate(bits, entry.get("offset", 0))})
        if len(bits) == 1:
            numbers[name] = bits[0]
    return numbers


def bus(cell: Netlist, port: str) -> list[Bit]:
    """Also where each bit is a port of its own, as in A0, A1 and so on."""
    ports = cell["connections"]
    return ports.get(port) or [ports[each][0] for each in sorted(ports) if each[:-1] == port]


def is_lut(kind: str) -> bool:
    return kind == "INV" or (kind[:-1] == "LUT" and kind[-1].isdigit())


class Signals:
    """Those of the nets of `module`, and those of the wires of a part that holds `bits`."""

    def __init__(self, bits: Set[int], module: Netlist, design: Routed, fabric: Fabric) -> None:
        self._fabric, self._design = fabric, design
        self._numbers: dict[tuple[object, ...], int] = {}
        self._definitions: dict[Bit, Callable[[], Signal]] = {}
        self.of_net = cache(self._of_net)
        self.site_wires = fabric.site_wires
        self._inner = cache(self._within_slice)
        self._table_bits = cache(self._find_table_bits)
        self.memory_parts: dict[str, list[Cell]] = {}
        for placed in design.cells.values():
            if placed.is_lut_memory and placed.outputs:
                self.memory_parts.setdefault(placed.name.rpartition("/")[0], []).append(placed)
        self._cells: set[tuple[Tile, str, str]] = set()
        for name, cell in module["cells"].items():
            self._define(name, cell)
        self._starts = self._find_starts(net_numbers(module))
        self.part = Configured(bits, fabric, self._starts)

    def of_wire(self, tile: Tile, wire: str) -> Signal:
        found = self.part.source(tile, wire)
        return self._starts[found]() if isinstance(found, int) else found or f"{tile.name}.{wire}"

    def of_pin(self, place: Slice, pin: str) -> Signal:
        """What reaches an input of a site."""
        return self.of_wire(place[0], self.site_wires(place[0].kind, place[1])[pin])

    def is_on(self, place: Slice, feature: str) -> bool:
        """False also for a feature that such a slice does not have."""
        name = f"{_slice_name(place)}.{feature}"
        known = name in self._fabric.database.features(place[0].kind)
        return known and self.part.is_on(place[0], name)

    def chosen(self, place: Slice, letter: str, multiplexer: str) -> Signal:
        """What a multiplexer of a slice passes on, such as the one named "FFMUX" in lane "B"."""
        sources = {"O6": f"{letter}6LUT", "O5": f"{letter}5LUT", f"{letter}5Q": f"{letter}5FF"}
        sources |= {"IN_A": f"{letter}5LUT", "IN_B": f"{letter}X", f"{letter}X": f"{letter}X"}
        sources |= {name: f"{letter}{name}" for name in ("XOR", "CY", "F7", "F8")}
        on = [
            n for name, n in sources.items() if self.is_on(place, f"{letter}{multiplexer}.{name}")
        ]
        return self._inner(place, on[0]) if len(on) == 1 else f"{len(on)} sources"

    def table(self, place: Slice, bel: str) -> tuple[int, dict[Signal, int], int]:
        """Of a LUT, as sets of its 64 rows: its ones, each input's ones, and those that occur."""
        tile, size = place[0], int(bel[1])
        inputs: dict[Signal, int] = {"0": 0, "1": ALL_ROWS}
        possible = ALL_ROWS if size == 6 else ALL_ROWS >> 32
        for pin, rows in enumerate(_PIN_ROWS[:size], 1):
            possible &= ~(inputs.setdefault(self.of_pin(place, f"{bel[0]}{pin}"), rows) ^ rows)
        origin, bits = tile.origins["CLB_IO_CLK"], self.part.bits
        offsets = self._table_bits(tile.kind, f"{_slice_name(place)}.{bel[0]}LUT.INIT")
        return sum(1 << n for n, at in enumerate(offsets) if origin + at in bits), inputs, possible

    def _named(self, *term: object) -> int:
        return self._numbers.setdefault(term, len(self._numbers))

    def _mux(self, select: Signal, low: Callable[[], Signal], high: Callable[[], Signal]) -> Signal:
        """An input that is never selected may be wired to anything."""
        if select in ("0", "1"):
            return high() if select == "1" else low()
        return self._named("mux", select, low(), high())

    def _xor(self, first: Signal, second: Signal) -> Signal:
        if "0" in (first, second):
            return second if first == "0" else first
        return self._named("xor", first, second)

    def _of_net(self, bit: Bit) -> Signal:
        if isinstance(bit, str):
            return bit.replace("x", "0")
        return self._definitions[bit]() if bit in self._definitions else self._named("net", bit)

    def _output_of(self, placed: Cell) -> Callable[[], Signal]:
        key = placed.tile, placed.site, placed.bel
        self._cells.add(key)
        return lambda: self._named(*key)

    def _define(self, name: str, cell: Netlist) -> None:
        kind, ports, placed = cell["type"], cell["connections"], self._design.cells.get(name)

        def net(port: str, index: int = 0) -> Callable[[], Signal]:
            return lambda: self.of_net(ports[port][index])

        def mux(*inputs: Callable[[], Signal]) -> Callable[[], Signal]:
            return lambda: self._mux(inputs[0](), *inputs[1:])

        def xor(*inputs: Callable[[], Signal]) -> Callable[[], Signal]:
            return lambda: self._xor(*(each() for each in inputs))

        if placed and (is_lut(kind) or kind.startswith("FD")):
            self._definitions[(ports.get("O") or ports["Q"])[0]] = self._output_of(placed)
        elif kind.startswith("MUXF"):
            self._definitions[ports["O"][0]] = mux(net("S"), net("I0"), net("I1"))
        elif kind == "CARRY4":
            first = "CYINIT" if ports.get("CI", ["0"])[0] in ("0", "x") else "CI"
            carries = [net(first), *(net("CO", n) for n in range(3))]
            for n, carry in enumerate(carries):
                self._definitions[ports["CO"][n]] = mux(net("S", n), net("DI", n), carry)
            for n, bit in enumerate(ports.get("O", ())):
                self._definitions[bit] = xor(net("S", n), carries[n])
        elif name in self.memory_parts:
            self._define_memory(name, cell, mux)

    def _define_memory(self, name: str, cell: Netlist, mux: Callable[..., Any]) -> None:
        ports, parts = cell["connections"], self.memory_parts[name]
        if cell["type"].endswith("M"):
            for part in parts:
                lane = int(cell["type"] == "RAM32M" and part.bel[1] == "6")
                for bit in ports.get(f"DO{part.bel[0]}", ())[lane : lane + 1]:
                    self._definitions[bit] = self._output_of(part)
            return
        for output, address in (("O", "A"), ("SPO", "A"), ("DPO", "DPRA")):
            own = [p for p in parts if p.name.startswith(f"{name}/DP") == (output == "DPO")]
            # The LUTs of a deep memory follow each other from D down to A.
            words = [self._output_of(p) for p in sorted(own, key=lambda p: p.bel, reverse=True)]
            if words and ports.get(output):
                for bit in bus(cell, address)[6:]:
                    halves = zip(words[::2], words[1::2], strict=True)
                    words = [mux(partial(self.of_net, bit), *pair) for pair in halves]
                self._definitions[ports[output][0]] = words[0]

    def _find_starts(self, numbers: Mapping[str, Bit]) -> dict[int, Callable[[], Signal]]:
        """The outputs of sites, and the leaves of the clock tree."""
        starts: dict[int, Callable[[], Signal]] = {}
        slice_outputs = cache(self._slice_outputs)
        for net in self._design.nets:
            for tile, target, source in net.pips:
                if output := slice_outputs(tile.kind).get(target):
                    starts[self._fabric.node(tile, target)] = partial(
                        self._of_output, tile, *output
                    )
                elif "." not in target and ("." in source or tile.kind.startswith("HCLK")):
                    bit = numbers.get(net.name, net.name)
                    starts[self._fabric.node(tile, target)] = partial(self.of_net, bit)
        return starts

    def _slice_outputs(self, kind: str) -> dict[str, tuple[str, str]]:
        pins = ["COUT", *(letter + end for letter in "ABCD" for end in ("", "Q", "MUX"))]
        sites = ("SLICE_X0Y0", "SLICE_X1Y0") if kind.startswith("CLB") else ()
        return {self.site_wires(kind, site)[pin]: (site, pin) for site in sites for pin in pins}

    def _of_output(self, tile: Tile, site: str, pin: str) -> Signal:
        if pin.endswith("MUX"):
            return self.chosen((tile, site), pin[0], "OUTMUX")
        inner = "DCY" if pin == "COUT" else pin[0] + ("FF" if pin.endswith("Q") else "6LUT")
        return self._inner((tile, site), inner)

    def _within_slice(self, place: Slice, name: str) -> Signal:
        letter, what = name[0], name[1:]

        def inner(other: str) -> Callable[[], Signal]:
            return partial(self._inner, place, other)

        if what.endswith("FF") or (*place, name) in self._cells:
            return self._named(*place, name)
        if what == "X":
            return self.of_pin(place, name)
        if what.endswith("LUT"):
            # The netlist has no such LUT, so it may only pass on a signal or make a constant.
            ones, inputs, possible = self.table(place, name)
            passed = (each for each, rows in inputs.items() if not (rows ^ ones) & possible)
            return next(passed, f"{place[0].name}.{place[1]}.{name}")
        if what == "F7":
            following = {"A": "B", "C": "D"}[letter]
            return self._mux(
                inner(f"{letter}X")(), inner(f"{following}6LUT"), inner(f"{letter}6LUT")
            )
        if what == "F8":
            return self._mux(inner("BX")(), inner("CF7"), inner("AF7"))
        select = self._inner(place, f"{letter}6LUT")
        carry = inner(f"{chr(ord(letter) - 1)}CY") if letter != "A" else partial(self._carry, place)
        if what == "XOR":
            return self._xor(select, carry())
        data = f"{letter}5LUT" if self.is_on(place, f"CARRY4.{letter}CY0") else f"{letter}X"
        return self._mux(select, inner(data), carry)

    def _carry(self, place: Slice) -> Signal:
        """The carry into a slice's first bit."""
        on = [name for name in ("C0", "C1", "AX", "CIN") if self.is_on(place, f"PRECYINIT.{name}")]
        if len(on) != 1:
            return f"{len(on)} carries"
        return on[0][1] if on[0] in ("C0", "C1") else self.of_pin(place, on[0])

    def _find_table_bits(self, kind: str, vector: str) -> Sequence[int]:
        features = self._fabric.database.features(kind)
        return [features[f"{vector}[{n}]"].ones[0] for n in range(64)]


def _slice_name(place: Slice) -> str:
    tile, site = place
    is_memory = tile.kind.startswith("CLBLM") and site == "SLICE_X0Y0"
    return f"SLICE{'M' if is_memory else 'L'}_X{site[7]}"
