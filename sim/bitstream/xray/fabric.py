"""Joins the wires of the tiles into nodes: stretches of metal with no switch in them."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from nnef_fpga.sim.bitstream.xray.database import Database, Tile


@dataclass(frozen=True, slots=True)
class Switch:
    """One direction of a pip, or a site's pin. Delays are at the slow corner."""

    early_ns: float
    late_ns: float
    drive_kohm: float
    load_pf: float
    """What it adds to the node that it reads."""
    buffered: bool
    """If not, whatever drives the node that it reads also charges the node that it drives."""


class Fabric:
    """Numbers the nodes, and knows the resistance and capacitance of each."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self._tiles = list(database.tiles.values())
        wires = {tile.kind: database.tile_type(tile.kind)["wires"] for tile in self._tiles}
        self._names = {kind: list(names) for kind, names in wires.items()}
        self._indices = {kind: {w: n for n, w in enumerate(names)} for kind, names in wires.items()}
        self._starts = np.cumsum([0, *(len(wires[tile.kind]) for tile in self._tiles)])
        self._first = {t.name: n for t, n in zip(self._tiles, self._starts.tolist(), strict=False)}
        self._nodes = self._join()
        self._pins: dict[str, dict[str, tuple[str, Switch]]] = {}
        self._switches: dict[str, dict[str, dict[str, Switch]]] = {}
        self._site_wires: dict[tuple[str, str], dict[str, str]] = {}

        def total(field: str) -> memoryview:
            each = {
                kind: np.array([float(wire[field]) if wire else 0 for wire in named.values()])
                for kind, named in wires.items()
            }
            weights = np.concatenate([each[tile.kind] for tile in self._tiles])
            return np.bincount(self._nodes, weights / 1000).data

        # A memoryview gives plain numbers, and far sooner than an array does.
        self._node_of = self._nodes.data
        self.kohm: Any = total("res")
        self.pf: Any = total("cap")
        self._by_node: tuple[np.ndarray, np.ndarray] | None = None

    def node(self, tile: Tile, wire: str) -> int:
        return self._node_of[self._first[tile.name] + self._indices[tile.kind][wire]]

    def nodes(self, tile: Tile) -> np.ndarray:
        """The node of each of its wires, in the database's order."""
        return self._nodes[self._first[tile.name] :][: len(self._names[tile.kind])]

    def wires(self, node: int) -> list[tuple[Tile, str]]:
        """The names that a node has in the tiles that it crosses."""
        if self._by_node is None:
            order = np.argsort(self._nodes, kind="stable").astype(np.int32)
            self._by_node = order, np.concatenate([[0], np.cumsum(np.bincount(self._nodes))])
        order, bounds = self._by_node
        found = order[bounds[node] : bounds[node + 1]]
        tiles = [self._tiles[n] for n in np.searchsorted(self._starts, found, "right") - 1]
        return [
            (tile, self._names[tile.kind][wire - self._first[tile.name]])
            for tile, wire in zip(tiles, found.tolist(), strict=True)
        ]

    def switches(self, kind: str) -> dict[str, dict[str, Switch]]:
        """The pips of a kind of tile, by the wire that each drives and then the one it reads."""
        if kind not in self._switches:
            found: dict[str, dict[str, Switch]] = {}
            for pip in self.database.tile_type(kind)["pips"].values():
                source, target = pip["src_wire"], pip["dst_wire"]
                buffered = not pip["is_pass_transistor"]
                found.setdefault(target, {})[source] = _switch(pip["src_to_dst"], buffered)
                if pip["is_directional"] == "0":
                    found.setdefault(source, {})[target] = _switch(pip["dst_to_src"], buffered)
            self._switches[kind] = found
        return self._switches[kind]

    def pins(self, kind: str) -> dict[str, tuple[str, Switch]]:
        """The name and the delays of each pin of a tile's sites, by the wire that it is on."""
        if kind not in self._pins:
            self._pins[kind] = {
                pin["wire"]: (name, _switch(pin, True))
                for site in self.database.tile_type(kind)["sites"]
                for name, pin in site["site_pins"].items()
                if pin
            }
        return self._pins[kind]

    def site_wires(self, kind: str, site: str) -> dict[str, str]:
        """The wire of each pin of a site such as SLICE_X1Y0."""
        if (kind, site) not in self._site_wires:
            sites = self.database.tile_type(kind)["sites"]
            (found,) = (each for each in sites if f"{each['prefix']}_{each['name']}" == site)
            pins = found["site_pins"].items()
            self._site_wires[kind, site] = {name: pin["wire"] for name, pin in pins if pin}
        return self._site_wires[kind, site]

    def _join(self) -> np.ndarray:
        places: dict[str, dict[tuple[int, int], int]] = {}
        for tile in self._tiles:
            places.setdefault(tile.kind, {})[tile.x, tile.y] = self._first[tile.name]
        file = self.database.family / self.database.die / "tileconn.json"
        ends = []
        for link in json.loads(file.read_bytes()):
            (dx, dy), (near, far) = link["grid_deltas"], link["tile_types"]
            others = places.get(far, {})
            tiles = [
                (first, others[x + dx, y + dy])
                for (x, y), first in places.get(near, {}).items()
                if (x + dx, y + dy) in others
            ]
            if tiles:
                here, there = self._indices[near], self._indices[far]
                pairs = np.array([(here[a], there[b]) for a, b in link["wire_pairs"]], np.int32)
                ends.append((np.array(tiles, np.int32)[:, None] + pairs).reshape(-1, 2))
        rows, columns = np.concatenate(ends).T
        size = int(self._starts[-1])
        links = coo_array((np.ones(len(rows), np.int8), (rows, columns)), shape=(size, size))
        return connected_components(links, directed=False)[1]


def _switch(figures: dict[str, Any], buffered: bool) -> Switch:
    """From the database's entry for a pip or a pin, which is in ns, ohms and fF."""
    _, _, early, late = figures.get("delay") or (0, 0, 0, 0)
    drive, load = figures.get("res") or 0, figures.get("in_cap") or figures.get("cap") or 0
    return Switch(float(early), float(late), float(drive) / 1e3, float(load) / 1e3, buffered)
