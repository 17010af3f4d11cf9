"""Compares the bits of a bitstream with the netlist that they were made from.

Of nextpnr's work it takes only each cell's place, and which outputs of a DSP, a block RAM or the
processor start which nets. Settings, contents and the way to each input come from the bits.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence, Set
from functools import cache

from nnef_fpga.quant.errors import CheckError
from nnef_fpga.sim.bitstream.signoff import intended
from nnef_fpga.sim.bitstream.signoff.intended import Bit, Pin
from nnef_fpga.sim.bitstream.signoff.routed import Cell, Routed
from nnef_fpga.sim.bitstream.signoff.signals import ALL_ROWS, Netlist, Signal, Signals, bus, is_lut
from nnef_fpga.sim.bitstream.xray.database import Tile
from nnef_fpga.sim.bitstream.xray.fabric import Fabric

_SHOWN = 5
_BY_THEIR_SINKS = ("CARRY4", "MUXF7", "MUXF8", "BUFG")
"""These are compared as a part of the signals that they drive."""
_WRITE_ADDRESS = ("D1", "D2", "D3", "D4", "D5", "D6", "CX", "BX")
_DATA_CHAINS = {"A": "ABD", "B": "BD", "C": "CD", "D": "D"}
"""A LUT RAM without a data pin of its own takes the next one's."""


def check(bits: Set[int], module: Netlist, design: Routed, fabric: Fabric) -> dict[str, int]:
    """How many cells of each type were compared. Raises CheckError if one differs."""
    reader = _Reader(bits, module, design, fabric)
    problems = []
    for name, cell in module["cells"].items():
        try:
            found = list(reader.differences(name, cell))
        except CheckError as error:
            found = [str(error)]
        problems += [f"{name}, a {cell['type']}: {problem}" for problem in found]
    if problems:
        more = [f"and {len(problems) - _SHOWN:,} more"] * (len(problems) > _SHOWN)
        heading = "The bitstream differs from the netlist, so it was not kept."
        raise CheckError("\n  ".join([heading, *problems[:_SHOWN], *more]))
    return dict(sorted(Counter(cell["type"] for cell in module["cells"].values()).items()))


class _Reader:
    def __init__(self, bits: Set[int], module: Netlist, design: Routed, fabric: Fabric) -> None:
        self._bits, self._cells, self._database = bits, design.cells, fabric.database
        self._signals = Signals(bits, module, design, fabric)
        self._is_on = self._signals.part.is_on
        self._content_bits = cache(self._find_content_bits)
        self._settings = cache(self._find_settings)

    def differences(self, name: str, cell: Netlist) -> Iterator[str]:
        kind, placed = cell["type"], self._cells.get(name)
        if name in self._signals.memory_parts:
            for part in self._signals.memory_parts[name]:
                yield from self._lut_memory(part, name, cell)
        elif placed is None or kind in _BY_THEIR_SINKS:
            return  # If a cell that is needed has no place, its sinks lack their signal.
        elif is_lut(kind):
            digits = "10" if kind == "INV" else cell["parameters"]["INIT"][::-1]
            yield from self._table(placed, bus(cell, "I"), digits)
        elif kind in ("FDRE", "FDSE"):
            yield from self._flip_flop(placed, cell)
        elif kind == "DSP48E1":
            yield from self._dsp(placed, cell)
        elif kind.startswith("RAMB"):
            yield from self._block_ram(placed, cell)
        elif kind == "PS7":
            wires = self._signals.site_wires(placed.tile.kind, placed.site)
            yield from self._pins(placed.tile, "", intended.processor_pins(cell), wires.__getitem__)
        else:
            yield "no such cell can be read back"

    def _dsp(self, placed: Cell, cell: Netlist) -> Iterator[str]:
        tile, unit = placed.tile, f"DSP_{placed.site[-1]}"
        prefix, pins = f"DSP48.{unit}.", intended.dsp_pins(cell)
        yield from self._features(tile, prefix, intended.dsp_features(cell), "ZIS_")
        yield from self._pins(tile, prefix, pins, lambda pin: f"{unit}_{pin}")
        for pin in pins:
            # On silicon such a pin takes a constant from its own tie alone.
            bit = _inverse(pin.bit) if pin.inverted else pin.bit
            level = "GND" if bit == "0" else "VCC" if bit == "1" else None
            tie = f"{unit}_{pin.name}.DSP_{level}_{tile.kind[-1]}"
            if tie in self._database.features(tile.kind) and not self._is_on(tile, tie):
                yield f"{pin.name} is not tied to {level}"

    def _block_ram(self, placed: Cell, cell: Netlist) -> Iterator[str]:
        tile, whole = placed.tile, cell["type"] == "RAMB36E1"
        yield from self._features(
            tile, "RAMB36.", intended.ram36_features(cell) if whole else set()
        )
        for half in (0, 1) if whole else (int(placed.site[-1]),):
            prefix, apart = f"RAMB18_Y{half}.", ("INIT", "ZINV_CLK", "ZINV_EN", "ZINV_RST")
            yield from self._features(tile, prefix, intended.ram_features(cell, half), *apart)
            wire: Callable[[str], str] = ("BRAM_RAMB18_" if half else "BRAM_FIFO18_").__add__
            if whole:
                wire = self._signals.site_wires(tile.kind, placed.site).__getitem__
            yield from self._pins(tile, prefix, intended.ram_pins(cell, half), wire)
            origin = tile.origins["BLOCK_RAM"]
            for array, digits in intended.ram_contents(cell, half).items():
                offsets = self._content_bits(tile.kind, prefix + array, len(digits))
                for n, (offset, digit) in enumerate(zip(offsets, digits, strict=True)):
                    if (origin + offset in self._bits) != (digit == "1"):
                        yield f"bit {n % 256} of {prefix}{array}_{n // 256:02X} differs"
                        break

    def _flip_flop(self, placed: Cell, cell: Netlist) -> Iterator[str]:
        signals, place, bel = self._signals, (placed.tile, placed.site), placed.bel
        given, resets = cell["parameters"], cell["type"] == "FDRE"
        modes = {f"{bel}.ZINI": given.get("INIT", "0")[-1] != "1", f"{bel}.ZRST": resets}
        yield from self._modes(placed, modes | {"FFSYNC": True, "LATCH": False, "CLKINV": False})
        if any("1" in value for name, value in given.items() if name.endswith("_INVERTED")):
            yield "an inverted input cannot be read back"

        def control(pin: str, unused: str) -> Signal:
            return signals.of_pin(place, pin) if signals.is_on(place, f"{pin}USEDMUX") else unused

        found = {
            "C": signals.of_pin(place, "CLK"),
            "D": signals.chosen(place, bel[0], f"{bel[1:]}MUX"),
        }
        found |= {"CE": control("CE", "1"), "R" if resets else "S": control("SR", "0")}
        for port, signal in found.items():
            (bit,) = cell["connections"][port]
            if bit != "x" and signal != signals.of_net(bit):
                yield f"{port} of {placed.place} lacks its signal"

    def _lut_memory(self, part: Cell, name: str, cell: Netlist) -> Iterator[str]:
        kind, letter, place = cell["type"], part.bel[0], (part.tile, part.site)
        small = kind == "RAM32M"
        lane = int(small and part.bel[1] == "6")
        if kind.endswith("M"):
            read, write = bus(cell, f"ADDR{letter}"), bus(cell, "ADDRD")
            words = cell["parameters"].get(f"INIT_{letter}", "")[::-1][lane :: 1 + small]
            data = cell["connections"].get(f"DI{letter}", ["x", "x"])[lane]
        else:
            write, data = bus(cell, "A"), cell["connections"]["D"][0]
            read = bus(cell, "DPRA") if part.name.startswith(f"{name}/DP") else write
            first = 64 * "DCBA".index(letter) % (1 << len(write))
            words = cell["parameters"].get("INIT", "")[::-1][first:]
        yield from self._table(part, read[:6], words)

        signals = self._signals
        modes = {f"{letter}LUT.RAM": True, f"{letter}LUT.SRL": False, f"{letter}LUT.SMALL": small}
        modes |= {"WA7USED": len(write) > 6, "WA8USED": len(write) > 7, "CLKINV": False}
        yield from self._modes(part, modes)
        own = (
            n
            for n in _DATA_CHAINS[letter]
            if n == "D" or signals.is_on(place, f"{n}LUT.DI1MUX.{n}I")
        )
        inputs = {
            "CLK": cell["connections"]["WCLK"][0],
            "CE" if signals.is_on(place, "WEMUX.CE") else "WE": cell["connections"]["WE"][0],
            f"{letter}X" if lane else f"{next(own)}I": data,
        } | dict(zip(_WRITE_ADDRESS, write, strict=False))
        wanted = {pin: signals.of_net(bit) for pin, bit in inputs.items() if bit != "x"}
        for n, (reading, writing) in enumerate(zip(read[:6], write, strict=False), 1):
            if isinstance(writing, str) and writing == reading:
                # A constant address bit may have either value, if reading and writing agree.
                wanted[f"D{n}"] = signals.of_pin(place, f"{letter}{n}")
        for pin, signal in wanted.items():
            if signals.of_pin(place, pin) != signal:
                yield f"pin {pin} of {part.place} lacks its signal"

    def _table(self, placed: Cell, inputs: Sequence[Bit], digits: str) -> Iterator[str]:
        """Whether the LUT gives `digits` for its inputs, whichever of its pins they are on."""
        held, present, possible = self._signals.table((placed.tile, placed.site), placed.bel)
        rows = [ALL_ROWS * (digit == "1") for digit in digits.ljust(64, "0")[: 1 << len(inputs)]]
        for bit in inputs:
            ones = present.get(self._signals.of_net(bit))
            if ones is None and rows[::2] != rows[1::2]:
                yield f"an input does not reach {placed.place}"
                return
            pairs = zip(rows[::2], rows[1::2], strict=True)
            rows = [low ^ (low ^ high) & (ones or 0) for low, high in pairs]
        if (held ^ rows[0]) & possible:
            yield f"the contents of {placed.place} differ"

    def _modes(self, placed: Cell, modes: dict[str, bool]) -> Iterator[str]:
        for mode, on in modes.items():
            if self._signals.is_on((placed.tile, placed.site), mode) != on:
                yield f"{mode} differs in {placed.place}"

    def _features(self, tile: Tile, prefix: str, wanted: set[str], *apart: str) -> Iterator[str]:
        """Whether the bits under `prefix` are those of `wanted`, but for those under `apart`."""
        known = self._settings(tile.kind, prefix, apart)
        yield from (f"the open tools cannot set {name}" for name in sorted(wanted - set(known)))
        ones = {bit for name in wanted & set(known) for bit in known[name]}
        origin = tile.origins["CLB_IO_CLK"]
        for name, own in known.items():
            if any((origin + bit in self._bits) != (bit in ones) for bit in own):
                yield f"{name} differs in {tile.name}"

    def _pins(
        self, tile: Tile, prefix: str, pins: list[Pin], wire: Callable[[str], str]
    ) -> Iterator[str]:
        for pin in pins:
            signal = self._signals.of_wire(tile, wire(pin.name))
            inverted = bool(pin.straight) and not self._is_on(tile, f"{prefix}{pin.straight}")
            if inverted != pin.inverted:
                signal = _inverse(signal)
            if pin.bit != "x" and signal != self._signals.of_net(pin.bit):
                wanted = f"constant {pin.bit}" if isinstance(pin.bit, str) else "signal"
                yield f"pin {pin.name} in {tile.name} lacks its {wanted}"

    def _find_content_bits(self, kind: str, array: str, count: int) -> list[int]:
        features = self._database.features(kind)
        return [features[f"{array}_{n // 256:02X}[{n % 256}]"].ones[0] for n in range(count)]

    def _find_settings(
        self, kind: str, prefix: str, apart: tuple[str, ...]
    ) -> dict[str, tuple[int, ...]]:
        named = {
            name.removeprefix(prefix): feature.ones
            for name, feature in self._database.features(kind).items()
            if name.startswith(prefix)
        }
        return {name: ones for name, ones in named.items() if not name.startswith(apart)}


def _inverse(signal: Signal) -> Signal:
    return "1" if signal == "0" else "0" if signal == "1" else f"not {signal}"
