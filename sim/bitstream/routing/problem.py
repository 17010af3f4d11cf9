"""Describes the switch boxes, the nets and their timing in the form that `native/` reads."""

import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from nnef_fpga.sim.bitstream.routing.ends import BOXES, Opened
from nnef_fpga.sim.bitstream.signoff.routed import Pip
from nnef_fpga.sim.bitstream.signoff.timing import Analysis
from nnef_fpga.sim.bitstream.xray.fabric import Fabric

_NONE = -1


class Boxes:
    """Numbers the switch boxes, their switches, and the nodes that those join."""

    def __init__(self, fabric: Fabric) -> None:
        self._fabric, database = fabric, fabric.database
        self.tiles = [t for t in database.tiles.values() if t.kind in BOXES and t.origins]
        self._wires = [list(database.tile_type(kind)["wires"]) for kind in BOXES]
        self._switches = sorted(
            (number, self._wires[number].index(source), self._wires[number].index(target))
            for number, kind in enumerate(BOXES)
            for target, sources in fabric.switches(kind).items()
            for source in sources
            if f"{target}.{source}" in database.features(kind)
            or database.pseudo_pips(kind).get(f"{target}.{source}") == "always"
        )
        places = np.full((len(self.tiles), max(map(len, self._wires))), _NONE)
        for row, tile in zip(places, self.tiles, strict=True):
            nodes = fabric.nodes(tile)
            row[: len(nodes)] = nodes
        self._nodes = np.unique(places[places != _NONE])
        self._places = np.where(places == _NONE, _NONE, np.searchsorted(self._nodes, places))

    def numbers(self, nodes: Sequence[int]) -> list[int]:
        """Of those among the fabric's `nodes` that meet a box."""
        found = np.minimum(np.searchsorted(self._nodes, nodes), len(self._nodes) - 1)
        return found[self._nodes[found] == nodes].tolist()

    def pip(self, box: int, switch: int) -> Pip:
        kind, source, target = self._switches[switch]
        return self.tiles[box], self._wires[kind][target], self._wires[kind][source]

    def tables(self) -> Iterator[bytes]:
        fabric = self._fabric
        corners = (re.findall(r"X(\d+)Y(\d+)", tile.name)[0] for tile in self.tiles)
        kinds = (BOXES.index(tile.kind) for tile in self.tiles)
        yield _table("iii", ((int(x), int(y), k) for (x, y), k in zip(corners, kinds, strict=True)))
        yield _counted(self._places.astype(np.int32).ravel())
        switches = []
        for kind, source, target in self._switches:
            names = self._wires[kind]
            found = fabric.switches(BOXES[kind])[names[target]][names[source]]
            switches.append((kind, source, target, found.late_ns, found.drive_kohm, found.load_pf))
        yield _table("iiifff", switches)
        metal = [np.asarray(each)[self._nodes] for each in (fabric.kohm, fabric.pf)]
        yield _counted(np.stack(metal, axis=1).astype(np.float32))


def tables(
    boxes: Boxes, nets: Sequence[Opened], blocked: Sequence[int], analysis: Analysis
) -> Iterator[bytes]:
    """`blocked` are the nodes of the nets that stay as they are."""
    yield from boxes.tables()
    yield _counted(np.array(boxes.numbers(blocked), np.int32))
    terminals = [(n, terminal) for n, net in enumerate(nets) for terminal in net.terminals]

    def ends(owned: Sequence[tuple[int, int, float]]) -> bytes:
        nodes = boxes.numbers([node for _, node, _ in owned])
        return _table("iif", ((n, at, ns) for (n, _, ns), at in zip(owned, nodes, strict=True)))

    yield ends([(n, end.node, end.ns) for n, net in enumerate(nets) for end in net.sources])
    box_numbers = {tile: n for n, tile in enumerate(boxes.tiles)}
    yield _table("ii", ((n, box_numbers[terminal.box]) for n, terminal in terminals))
    yield ends([(n, end.node, end.ns) for n, (_, t) in enumerate(terminals) for end in t.pins])

    shares = {sink: (n, ns) for n, (_, t) in enumerate(terminals) for sink, ns in t.sinks.items()}
    graph = analysis.graph()
    yield _counted(np.array(graph.credits_ns, np.float32))
    yield _table("iif", graph.launches)
    for steps in graph.arcs, graph.checks:
        yield _table(
            "iiif",
            (
                (source, terminal, end, ns - routed_ns)
                for source, sink, end, ns in steps
                for terminal, routed_ns in [shares.get(sink, (_NONE, 0)) if sink else (_NONE, 0)]
            ),
        )


def _table(types: str, rows: Iterable[tuple[float, ...]]) -> bytes:
    return _counted(np.array(list(rows), ",".join(f"{letter}4" for letter in types)))


def _counted(rows: np.ndarray) -> bytes:
    return np.int32(len(rows)).tobytes() + rows.tobytes()
