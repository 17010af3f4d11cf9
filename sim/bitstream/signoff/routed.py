"""Reads the netlist that nextpnr writes: where each cell lies, and the pips of each net."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nnef_fpga.sim.bitstream.xray.database import Database, Tile

GROUND, SUPPLY = "$PACKER_GND_NET", "$PACKER_VCC_NET"

Pip = tuple[Tile, str, str]
"""The tile, the wire that it drives and the one that it reads. A site's wire is SITE.NAME."""


@dataclass(eq=False, slots=True)
class Cell:
    """`site` is counted within the tile, as in SLICE_X1Y0, and `bel` within the site: B6LUT."""

    name: str
    kind: str
    tile: Tile
    site: str
    bel: str
    parameters: Mapping[str, str]
    attributes: Mapping[str, str]
    inputs: dict[str, "Net"] = field(default_factory=dict, repr=False)
    outputs: dict[str, "Net"] = field(default_factory=dict, repr=False)

    @property
    def slice_kind(self) -> str | None:
        if not self.site.startswith("SLICE"):
            return None
        memory = self.tile.kind.startswith("CLBLM") and self.site == "SLICE_X0Y0"
        return "SLICEM" if memory else "SLICEL"

    @property
    def is_lut_memory(self) -> bool:
        return "X_LUT_AS_DRAM" in self.attributes

    @property
    def place(self) -> str:
        return f"{self.tile.name}/{self.site}.{self.bel}"


@dataclass(eq=False, slots=True)
class Net:
    name: str
    pips: list[Pip]
    driver: tuple[Cell, str] | None = None
    sinks: list[tuple[Cell, str]] = field(default_factory=list)

    @property
    def is_constant(self) -> bool:
        return self.name in (GROUND, SUPPLY)


@dataclass(frozen=True, repr=False)
class Routed:
    cells: Mapping[str, Cell]
    nets: list[Net]

    def list_sinks(self) -> None:
        """Lists each net's anew, after cells have had their inputs moved."""
        for net in self.nets:
            net.sinks = []
        for cell in self.cells.values():
            for port, net in cell.inputs.items():
                net.sinks.append((cell, port))


def read(file: Path, database: Database) -> Routed:
    (module,) = json.loads(file.read_bytes())["modules"].values()
    grid = database.grid
    names: dict[str, str] = {}  # A few thousand wires' names recur a million times.
    nets: dict[int, Net] = {}
    for name, entry in module["netnames"].items():
        pips = [
            (grid[tile], names.setdefault(target, target), names.setdefault(source, source))
            for pip in entry["attributes"].get("ROUTING", "").split(";")[1::3]
            if pip
            for tile, target, source in [pip.split("/")]
        ]
        if pips or entry["bits"][0] not in nets:
            nets[entry["bits"][0]] = Net(name, pips)
    cells = {name: _cell(name, entry, nets, grid) for name, entry in module["cells"].items()}
    return Routed(cells, list(nets.values()))


def settings(parameters: Mapping[str, str]) -> dict[str, str]:
    """A cell's parameters with numbers in decimal, and texts without Yosys's padding."""
    return {
        name: value.strip() if value.strip("01x") else str(int(value.replace("x", "0") or "0", 2))
        for name, value in parameters.items()
    }


def _cell(
    name: str, entry: Mapping[str, Any], nets: Mapping[int, Net], grid: Mapping[str, Tile]
) -> Cell:
    tile, _, place = entry["attributes"]["NEXTPNR_BEL"].partition("/")
    site, _, bel = place.partition(".")
    cell = Cell(
        name, entry["type"], grid[tile], site, bel, entry["parameters"], entry["attributes"]
    )
    for bus, bits in entry["connections"].items():
        for index, bit in enumerate(bits):
            port = bus if len(bits) == 1 else f"{bus}{index}"
            if (net := nets.get(bit)) is None:
                continue
            if entry["port_directions"][bus] == "output":
                cell.outputs[port], net.driver = net, (cell, port)
            elif _is_read(cell, port):
                cell.inputs[port] = net
                net.sinks.append((cell, port))
    return cell


def _is_read(cell: Cell, port: str) -> bool:
    """The two halves of a LUT share their inputs, so nextpnr gives each those of the other too."""
    shared = cell.kind == "SLICE_LUTX" and port[0] == "A"
    return not shared or bool(cell.attributes.get(f"X_ORIG_PORT_{port}", "").strip())
