"""The part's columns of slices, DSPs and block RAMs, and where the processor's pins come out."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

from nnef_fpga.sim.bitstream.placement.lanes import Resource
from nnef_fpga.sim.bitstream.xray.database import Database, Tile
from nnef_fpga.sim.bitstream.xray.fabric import Fabric

_COLUMN_ROWS = 1.5
"""The long wires reach 18 rows or 12 columns, and the next 6 or 4."""

_TALL_ROWS = 5
"""Of a tile with two DSPs, or with the two halves of a block RAM."""


@dataclass(frozen=True)
class Site:
    """`x` and `y` count rows. `number` tells the two sites of a tile apart."""

    tile: Tile
    number: int
    x: float
    y: float
    memory: bool

    def name(self, place: str) -> str:
        """nextpnr's name for a place in it, such as A6LUT or RAMB18E1."""
        large = place.startswith(("DSP", "RAMB"))
        site = f"{place[:-2]}_X0Y{self.number}" if large else f"SLICE_X{self.number}Y0"
        return f"X{self.tile.x}Y{self.tile.y}/{site}.{place}"


def point(tile: Tile) -> tuple[float, float]:
    column, row = map(int, re.findall(r"X(\d+)Y(\d+)$", tile.name)[0])
    return column * _COLUMN_ROWS, row


def columns(database: Database) -> list[tuple[Resource, list[Site]]]:
    """Each runs upwards without a gap, so a carry chain or a cascade can lie anywhere in it."""
    lines: dict[tuple[Resource, float], list[Site]] = defaultdict(list)
    for tile in database.tiles.values():
        for number in (0, 1):
            if tile.kind.startswith("CLB"):
                (x, y), memory = point(tile), tile.kind.startswith("CLBLM") and not number
                site = Site(tile, number, x + (number - 0.5) / 2, y, memory)
                lines[Resource.SLICE, site.x].append(site)
            elif tile.kind in ("DSP_L", "DSP_R", "BRAM_L", "BRAM_R"):
                (x, y), resource = point(tile), Resource["DSP" if "DSP" in tile.kind else "RAM"]
                middle = y + (number + 0.5) * _TALL_ROWS / 2 - 0.5
                lines[resource, x].append(Site(tile, number, x, middle, not number))
    found: list[tuple[Resource, list[Site]]] = []
    for (resource, _), sites in sorted(lines.items()):
        below = None
        for site in sorted(sites, key=lambda site: site.y):
            if not below or site.y - below.y > (
                1 if resource is Resource.SLICE else _TALL_ROWS / 2
            ):
                found.append((resource, []))
            found[-1][1].append(site)
            below = site
    return found


def single_places(database: Database) -> dict[str, str]:
    """For each kind of cell of which a design has one, nextpnr's name for its place."""
    corners = {tile.kind: name for name, tile in database.grid.items()}
    return {
        "PS7": f"{corners['PSS2']}/PS7_X0Y0.PS7",
        "BUFGCTRL": f"{corners['CLK_BUFG_TOP_R']}/BUFGCTRL_X0Y0.BUFGCTRL",
        **{name: f"X0Y0/{name}" for name in ("PSEUDO_GND", "PSEUDO_VCC")},
    }


def processor_pins(fabric: Fabric, tile: Tile, ports: Iterable[str]) -> dict[str, Tile]:
    """The tile beside the switch box of each port that has one. They are up to 50 rows apart."""
    wires = {name: wire for wire, (name, _) in fabric.pins(tile.kind).items()}

    @cache
    def neighbours(kind: str) -> dict[str, list[str]]:
        joined = defaultdict(list)
        for target, sources in fabric.switches(kind).items():
            for source in sources:
                joined[source].append(target)
                joined[target].append(source)
        return joined

    found = {}
    for port in ports:
        # Fixed switches in the processor's tiles lie between a pin and the fabric.
        nodes = [fabric.node(tile, wires[port])]
        for node in nodes:
            for other, wire in fabric.wires(node):
                if other.kind.startswith("INT_INTERFACE"):
                    found[port] = other
                elif other.kind.startswith("PSS"):
                    onward = (fabric.node(other, end) for end in neighbours(other.kind)[wire])
                    nodes += [each for each in onward if each not in nodes]
    return found
