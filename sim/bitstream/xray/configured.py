"""What a set of configuration bits makes of the part: its features, and what drives each wire."""

from collections.abc import Container, Set
from dataclasses import dataclass

from nnef_fpga.quant.errors import CheckError
from nnef_fpga.sim.bitstream.xray.database import Feature, Tile
from nnef_fpga.sim.bitstream.xray.fabric import Fabric

_CONSTANTS = {"GND_WIRE": "0", "VCC_WIRE": "1"} | {
    f"DSP_{level}_{side}": value for level, value in (("GND", "0"), ("VCC", "1")) for side in "LR"
}


@dataclass(frozen=True)
class _Multiplexer:
    """The pips into one wire of a kind of tile."""

    bits: tuple[int, ...]
    chosen: dict[tuple[int, ...], str]
    """The source for each pattern of set bits. The empty pattern gives the default, if any."""
    shared: tuple[str, ...]
    """Outputs that share the wire without a bit to choose by: those of a RAMB18 and a RAMB36."""


class Configured:
    """Follows wires back through the pips that `bits` turn on, as far as the nodes in `ends`."""

    def __init__(self, bits: Set[int], fabric: Fabric, ends: Container[int]) -> None:
        self.bits, self.fabric, self._ends = bits, fabric, ends
        self._multiplexers: dict[tuple[str, str], _Multiplexer] = {}
        self._sources: dict[int, int | str | None] = {}

    def feature(self, tile: Tile, name: str) -> Feature:
        return self.fabric.database.features(tile.kind)[name]

    def is_on(self, tile: Tile, name: str) -> bool:
        feature = self.feature(tile, name)
        origin = tile.origins[feature.bus]
        return all(origin + bit in self.bits for bit in feature.ones) and not any(
            origin + bit in self.bits for bit in feature.zeros
        )

    def source(self, tile: Tile, wire: str) -> int | str | None:
        """One of `ends`, a constant as "0" or "1", or None if nothing drives the wire."""
        node, trail = self.fabric.node(tile, wire), []
        found: int | str | None = node
        while isinstance(found, int) and found not in self._ends:
            if found in self._sources:
                found = self._sources[found]
                break
            self._sources[found] = None  # So that a ring of pips ends here.
            trail.append(found)
            found = self._driver(found)
        self._sources |= dict.fromkeys(trail, found)
        return found

    def _driver(self, node: int) -> int | str | None:
        drivers: list[int | str] = []
        for tile, wire in self.fabric.wires(node):
            if wire not in self.fabric.switches(tile.kind):
                continue
            multiplexer = self._multiplexer(tile.kind, wire)
            origin = tile.origins.get("CLB_IO_CLK", 0)
            pattern = tuple(bit for bit in multiplexer.bits if origin + bit in self.bits)
            if multiplexer.shared:
                nodes = (self.fabric.node(tile, source) for source in multiplexer.shared)
                drivers += [each for each in nodes if each in self._ends]
            elif source := multiplexer.chosen.get(pattern):
                drivers.append(_CONSTANTS.get(source) or self.fabric.node(tile, source))
            elif pattern:
                raise CheckError(f"the bits of {tile.name}.{wire} choose none of its sources")
        if len(drivers) > 1:
            tile, wire = self.fabric.wires(node)[0]
            raise CheckError(f"two pips drive {tile.name}.{wire}")
        return drivers[0] if drivers else None

    def _multiplexer(self, kind: str, wire: str) -> _Multiplexer:
        if (kind, wire) not in self._multiplexers:
            database = self.fabric.database
            features, bitless = database.features(kind), database.pseudo_pips(kind)
            bits: set[int] = set()
            chosen, unlisted, always = {}, [], []
            for source in self.fabric.switches(kind)[wire]:
                name = f"{wire}.{source}"
                if feature := features.get(name):
                    bits |= {*feature.ones, *feature.zeros}
                    chosen[tuple(sorted(feature.ones))] = source
                elif name not in bitless:
                    unlisted.append(source)
                elif bitless[name] != "hint":
                    chosen[()] = source
                    always.append(source)
            if len(unlisted) == 1 and kind.startswith("DSP"):
                # The database lists the ties of such a pin, but not its pip from the fabric.
                chosen.setdefault((), unlisted[0])
            shared = tuple(always) if len(always) > 1 else ()
            self._multiplexers[kind, wire] = _Multiplexer(tuple(sorted(bits)), chosen, shared)
        return self._multiplexers[kind, wire]
