"""Compares the bits of a bitstream with the netlist that they were made from.

Of nextpnr's work it takes only each cell's place and the pin at which each net starts. Settings,
contents and the route to each input of a DSP, a memory or a LUT come from the bits.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from functools import cache
from typing import Any

from nnef_fpga.quant.errors import CheckError
from nnef_fpga.sim.bitstream.signoff import intended
from nnef_fpga.sim.bitstream.signoff.intended import Bit, Pin
from nnef_fpga.sim.bitstream.signoff.routed import GROUND, SUPPLY, Cell, Net, Routed
from nnef_fpga.sim.bitstream.xray.configured import Configured
from nnef_fpga.sim.bitstream.xray.database import Tile
from nnef_fpga.sim.bitstream.xray.fabric import Fabric

Netlist = Mapping[str, Any]
"""A module, or one of its cells, in Yosys's JSON."""

_ALL = (1 << 64) - 1
_PIN_TABLES = [sum(1 << row for row in range(64) if row >> pin & 1) for pin in range(6)]
_SHOWN = 5


def check(bits: Set[int], module: Netlist, design: Routed, fabric: Fabric) -> dict[str, int]:
    """How many cells of each type were compared. Raises CheckError if one differs."""
    reader = _Reader(bits, module, design, fabric)
    counts: Counter[str] = Counter()
    problems = []
    for name, cell in module["cells"].items():
        if compare := reader.comparison(cell["type"]):
            counts[cell["type"]] += 1
            problems += [f"{name}, a {cell['type']}: {each}" for each in compare(name, cell)]
    if problems:
        more = [f"and {len(problems) - _SHOWN:,} more"] * (len(problems) > _SHOWN)
        heading = "The bitstream differs from the netlist, so it was not kept."
        raise CheckError("\n  ".join([heading, *problems[:_SHOWN], *more]))
    return dict(sorted(counts.items()))


def net_numbers(module: Netlist) -> dict[str, Bit]:
    """Each bit of each wire, by the name that nextpnr would give its net."""
    numbers = {}
    for name, entry in module["netnames"].items():
        bits = entry["bits"][:: -1 if entry.get("upto") else 1]
        numbers.update({f"{name}[{n}]": bit for n, bit in enumerate(bits, entry.get("offset", 0))})
        if len(bits) == 1:
            numbers[name] = bits[0]
    return numbers


class _Reader:
    def __init__(self, bits: Set[int], module: Netlist, design: Routed, fabric: Fabric) -> None:
        self._design, self._database = design, fabric.database
        numbers = net_numbers(module) | {GROUND: "0", SUPPLY: "1"}
        self._starts = {
            fabric.node(tile, target): numbers.get(net.name, net.name)
            for net in design.nets
            for tile, target, source in net.pips
            if "." not in target and _is_start(net, tile, target, source, fabric)
        }
        self._part = Configured(bits, fabric, self._starts)
        self._parts: dict[str, list[Cell]] = {}
        for cell in design.cells.values():
            if cell.is_lut_memory:
                self._parts.setdefault(cell.name.rpartition("/")[0], []).append(cell)
        self._site_wires = cache(self._find_site_wires)
        self._content_bits = cache(self._find_content_bits)

    def comparison(self, kind: str) -> Callable[[str, Netlist], Iterator[str]] | None:
        if kind == "DSP48E1":
            return self._dsp
        if kind.startswith("RAM"):
            return self._block_ram if kind.startswith("RAMB") else self._lut_memory
        return self._lut if kind.startswith("LUT") else None

    def _dsp(self, name: str, cell: Netlist) -> Iterator[str]:
        placed = self._design.cells[name]
        tile, unit = placed.tile, f"DSP_{placed.site[-1]}"
        prefix = f"DSP48.{unit}."
        yield from self._features(tile, prefix, intended.dsp_features(cell), "ZIS_")
        pins = intended.dsp_pins(cell)
        yield from self._pins(tile, prefix, pins, lambda pin: f"{unit}_{pin}")
        for pin in pins:
            # On silicon such a pin takes a constant from its own tie alone.
            level = {"0": "GND", "1": "VCC"}.get(_inverse(pin.bit) if pin.inverted else pin.bit)
            tie = f"{unit}_{pin.name}.DSP_{level}_{tile.kind[-1]}"
            if tie in self._database.features(tile.kind) and not self._part.is_on(tile, tie):
                yield f"{pin.name} is not tied to {level}"

    def _block_ram(self, name: str, cell: Netlist) -> Iterator[str]:
        placed, whole = self._design.cells[name], cell["type"] == "RAMB36E1"
        tile = placed.tile
        shared = intended.ram36_features(cell) if whole else set()
        yield from self._features(tile, "RAMB36.", shared)
        for half in (0, 1) if whole else (int(placed.site[-1]),):
            prefix = f"RAMB18_Y{half}."
            wanted = intended.ram_features(cell, half)
            yield from self._features(
                tile, prefix, wanted, "INIT", "ZINV_CLK", "ZINV_EN", "ZINV_RST"
            )
            if whole:
                wire = self._site_wires(tile.kind, "RAMB36_X0Y0").__getitem__
            else:
                wire = ("BRAM_RAMB18_" if half else "BRAM_FIFO18_").__add__
            yield from self._pins(tile, prefix, intended.ram_pins(cell, half), wire)
            origin, bits = tile.origins["BLOCK_RAM"], self._part.bits
            for bus, digits in intended.ram_contents(cell, half).items():
                offsets = self._content_bits(tile.kind, prefix + bus, len(digits))
                for n, (offset, digit) in enumerate(zip(offsets, digits, strict=True)):
                    if (origin + offset in bits) != (digit == "1"):
                        yield f"bit {n % 256} of {prefix}{bus}_{n // 256:02X} differs"
                        break

    def _lut(self, name: str, cell: Netlist) -> Iterator[str]:
        # nextpnr drops a LUT that nothing reads.
        if placed := self._design.cells.get(name):
            inputs = [cell["connections"][f"I{n}"][0] for n in range(int(cell["type"][3]))]
            yield from self._table(placed, inputs, cell["parameters"]["INIT"][::-1])

    def _lut_memory(self, name: str, cell: Netlist) -> Iterator[str]:
        kind, ports = cell["type"], cell["connections"]

        def bus(port: str) -> list[Bit]:
            return ports.get(port) or [ports[p][0] for p in sorted(ports) if p[:-1] == port]

        def digits(parameter: str) -> str:
            return cell["parameters"].get(parameter, "")[::-1].ljust(256, "0")

        parts = [part for part in self._parts.get(name, ()) if part.outputs]
        if not parts:
            yield "it has no place"
        for part in parts:
            letter, lower = part.bel[0], part.bel[1] == "5"
            if kind.endswith("M"):
                read, write, words = bus(f"ADDR{letter}"), bus("ADDRD"), digits(f"INIT_{letter}")
                lane = int(kind == "RAM32M" and not lower)
                words = words[lane::2] if kind == "RAM32M" else words
                data = ports.get(f"DI{letter}", ["x", "x"])[lane]
            else:
                write, data = bus("A"), ports["D"][0]
                read = bus("DPRA") if "/DP" in part.name[len(name) :] else write
                # The LUTs of a deep memory follow each other from D down to A.
                words = digits("INIT")[
                    64 * ("DCBA".index(letter) % max(len(write) - 5, len(write) // 8 * 4, 1)) :
                ]
            yield from self._table(part, read[:6], words)
            yield from self._write_port(part, read, write, data, ports["WE"][0], kind == "RAM32M")

    def _write_port(
        self, part: Cell, read: list[Bit], write: list[Bit], data: Bit, enable: Bit, small: bool
    ) -> Iterator[str]:
        tile, letter, wires = part.tile, part.bel[0], self._site_wires(part.tile.kind, part.site)

        def is_on(feature: str) -> bool:
            return self._part.is_on(tile, f"SLICEM_X0.{feature}")

        modes = {f"{letter}LUT.RAM": True, f"{letter}LUT.SRL": False, f"{letter}LUT.SMALL": small}
        modes |= {"WA7USED": len(write) > 6, "WA8USED": len(write) > 7}
        yield from (f"{mode} differs" for mode, on in modes.items() if is_on(mode) != on)
        pins = [Pin("CE" if is_on("WEMUX.CE") else "WE", enable)]
        for n, (pin, bit) in enumerate(
            zip([*(f"D{n + 1}" for n in range(6)), "CX", "BX"], write, strict=False)
        ):
            if isinstance(bit, str) and n < 6 and bit == read[n]:
                # A constant address bit may have either value, if reading and writing agree.
                bit = self._source(tile, wires[f"{letter}{n + 1}"])
            pins.append(Pin(pin, bit))
        if small and part.bel[1] == "6":
            pins.append(Pin(f"{letter}X", data))
        else:
            chain = {"A": "ABD", "B": "BD", "C": "CD", "D": "D"}[letter]
            entry = next(n for n in chain if n == "D" or is_on(f"{n}LUT.DI1MUX.{n}I"))
            pins.append(Pin(f"{entry}I", data))
        yield from self._pins(tile, "", pins, wires.__getitem__)

    def _table(self, part: Cell, inputs: Sequence[Bit], digits: str) -> Iterator[str]:
        """Whether the LUT gives `digits` for its inputs, whichever of its pins they are on."""
        tile, letter, size = part.tile, part.bel[0], int(part.bel[1])
        wires = self._site_wires(tile.kind, part.site)
        tables: dict[Bit, int] = {"0": 0, "1": _ALL, "x": 0}
        possible = _ALL if size == 6 else _ALL >> 32
        for pin in range(size):
            source = self._source(tile, wires[f"{letter}{pin + 1}"])
            possible &= ~(tables.setdefault(source, _PIN_TABLES[pin]) ^ _PIN_TABLES[pin])
        if any(bit not in tables for bit in inputs):
            yield f"an input does not reach {part.place}"
            return
        rows = [_ALL * (digit == "1") for digit in digits.ljust(64, "0")[: 1 << len(inputs)]]
        for bit in inputs:
            table = tables[bit]
            rows = [
                low & ~table | high & table for low, high in zip(rows[::2], rows[1::2], strict=True)
            ]
        slice_name = f"{part.slice_kind}_X{part.site[7]}"
        offsets = self._content_bits(tile.kind, f"{slice_name}.{letter}LUT.INIT", 64)
        origin, bits = tile.origins["CLB_IO_CLK"], self._part.bits
        held = sum(1 << n for n, offset in enumerate(offsets) if origin + offset in bits)
        if (held ^ rows[0]) & possible:
            yield f"the contents of {part.place} differ"

    def _features(self, tile: Tile, prefix: str, wanted: set[str], *others: str) -> Iterator[str]:
        """Whether the bits under `prefix` are those of `wanted`, but for those under `others`."""
        known = _settings_under(self._database, tile.kind, prefix, others)
        yield from (f"the open tools cannot set {name}" for name in sorted(wanted - set(known)))
        ones = {bit for name in wanted & set(known) for bit in known[name]}
        origin, bits = tile.origins["CLB_IO_CLK"], self._part.bits
        for name, own in known.items():
            if any((origin + bit in bits) != (bit in ones) for bit in own):
                yield f"{name} differs in {tile.name}"

    def _pins(
        self, tile: Tile, prefix: str, pins: list[Pin], wire: Callable[[str], str]
    ) -> Iterator[str]:
        for pin in pins:
            source = self._source(tile, wire(pin.name))
            inverted = bool(pin.straight) and not self._part.is_on(tile, f"{prefix}{pin.straight}")
            if inverted != pin.inverted:
                source = _inverse(source)
            if pin.bit not in ("x", source):
                wanted = f"constant {pin.bit}" if isinstance(pin.bit, str) else "net"
                yield f"pin {pin.name} in {tile.name} lacks its {wanted}"

    def _source(self, tile: Tile, wire: str) -> Bit:
        found = self._part.source(tile, wire)
        return self._starts[found] if isinstance(found, int) else found or f"{tile.name}.{wire}"

    def _find_site_wires(self, kind: str, site: str) -> dict[str, str]:
        sites = self._database.tile_type(kind)["sites"]
        (found,) = (each for each in sites if f"{each['prefix']}_{each['name']}" == site)
        return {name: pin["wire"] for name, pin in found["site_pins"].items() if pin}

    def _find_content_bits(self, kind: str, vector: str, count: int) -> list[int]:
        features = self._database.features(kind)
        if count <= 64:
            return [features[f"{vector}[{n}]"].ones[0] for n in range(count)]
        return [features[f"{vector}_{n // 256:02X}[{n % 256}]"].ones[0] for n in range(count)]


@cache
def _settings_under(
    database: Any, kind: str, prefix: str, others: tuple[str, ...]
) -> dict[str, tuple[int, ...]]:
    named = {
        name.removeprefix(prefix): feature.ones
        for name, feature in database.features(kind).items()
        if name.startswith(prefix)
    }
    return {name: ones for name, ones in named.items() if not name.startswith(others)}


def _is_start(net: Net, tile: Tile, target: str, source: str, fabric: Fabric) -> bool:
    """At a site's output, a LUT that the route passes through, or a leaf of the clock tree."""
    return (
        "." in source
        or tile.kind.startswith("HCLK")
        or (
            tile.kind.startswith("CLB")
            and source in fabric.pins(tile.kind)
            and target in fabric.pins(tile.kind)
        )
    )


def _inverse(bit: Bit) -> Bit:
    return {"0": "1", "1": "0"}.get(str(bit), f"not {bit}")
