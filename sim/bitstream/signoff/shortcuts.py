"""Speeds up the paths that miss the clock, by leading their branches over the quickest free wires.

nextpnr's router grows a net from sink to sink, by delays that are not sign-off's. So a critical
sink often hangs at the end of a long chain.
"""

import heapq
from collections.abc import Callable, Iterator
from itertools import count, pairwise

from nnef_fpga.sim.bitstream.signoff.net_delays import Branch, Route
from nnef_fpga.sim.bitstream.signoff.rewiring import GENERAL, Rewiring, is_below, last_choice
from nnef_fpga.sim.bitstream.signoff.routed import Cell, Pip
from nnef_fpga.sim.bitstream.signoff.timing import Analysis
from nnef_fpga.sim.bitstream.xray.database import Tile

_ROUNDS, _IDLE_ROUNDS = 25, 2
_NEARLY_WORST = 0.88  # A round takes the paths that need this share of the longest period.
_MOST_PATHS = 1500
_MOST_NODES = 1500  # That one search expands.
_WORTH_NS = 0.06  # A new branch loads the net, and takes wires that others could use.
_COLUMN_NS, _ROW_NS = 0.022, 0.03  # A tile of the grid, on the quickest general wires.


def shorten(
    wires: Rewiring, analysis: Analysis, period_ns: float, progress: Callable[[str], None]
) -> None:
    """Stops once every path meets `period_ns`, or when the slowest gains nothing more."""
    search, best_ns, best, idle = _Search(wires), analysis.period_ns, wires.saved(), 0
    tried: dict[tuple[Cell, str], list[Pip]] = {}
    for _ in range(_ROUNDS):
        if best_ns <= period_ns or idle == _IDLE_ROUNDS:
            break
        progress(f"Shortening the slowest paths, from {1000 / best_ns:.1f} MHz")
        for cell, port in _sinks(analysis, max(period_ns, analysis.period_ns * _NEARLY_WORST)):
            if tried.get((cell, port)) is (net := cell.inputs[port]).pips:
                continue
            route = Route(net, wires.fabric, analysis.delays)
            if (end := last_choice(route, cell, port)) and (pips := search.quickest(route, end)):
                wires.lead(route, end, pips)
            tried[cell, port] = net.pips
        analysis.update()
        idle += 1
        if analysis.period_ns < best_ns:
            best_ns, best, idle = analysis.period_ns, wires.saved(), 0
    if idle:
        wires.restore(best)
        analysis.update()


def _sinks(analysis: Analysis, above_ns: float) -> Iterator[tuple[Cell, str]]:
    """Each input on a path that needs more than that, those of the slowest path first."""
    seen = set()
    for path in analysis.setup_paths(_MOST_PATHS, above_ns):
        for before, step in pairwise(path.steps):
            cell = analysis.design.cells[step.cell]
            for port, net in cell.inputs.items():
                if net.name == before.net and (cell, port) not in seen:
                    seen.add((cell, port))
                    yield cell, port


class _Search:
    """A*, from a sink back to any node of its net."""

    def __init__(self, wires: Rewiring) -> None:
        self._wires = wires
        self._reaches: dict[tuple[str, str], tuple[int, int] | None] = {}

    def quickest(self, route: Route, end: Branch) -> list[Pip] | None:
        """The pips of a way over free nodes that is clearly quicker than the present one."""
        root = end
        while root.parent:
            root = root.parent
        origin, best_ns, best = root.pip[0], end.late_ns - _WORTH_NS, None
        queue: list[tuple[float, int, int, float, list[Pip]]] = [(0, 0, end.node, 0, [])]
        order = count(1)
        expanded: set[int] = set()
        while queue and queue[0][0] < best_ns and len(expanded) < _MOST_NODES:
            _, _, node, after_ns, onwards = heapq.heappop(queue)
            if node in expanded:
                continue
            expanded.add(node)
            for pip, source, _, delay_ns in self._wires.hops_into(
                node, GENERAL if onwards else None
            ):
                way_ns = after_ns + delay_ns
                if start := route.branches.get(source):
                    if start.late_ns + way_ns < best_ns and not is_below(start, end):
                        best_ns, best = start.late_ns + way_ns, [pip, *onwards]
                elif source not in self._wires.taken and (reach := self._reach(pip, source)):
                    least_ns = root.late_ns + way_ns + _distance_ns(pip[0], reach, origin)
                    if least_ns < best_ns:
                        heapq.heappush(
                            queue, (least_ns, next(order), source, way_ns, [pip, *onwards])
                        )
        return None if best == [end.pip] else best

    def _reach(self, pip: Pip, source: int) -> tuple[int, int] | None:
        """From a pip to where the wire that it reads is driven, if that is a general wire.

        Only the search's order rests on it, so one tile stands for all of its kind.
        """
        tile, _, name = pip
        if (tile.kind, name) not in self._reaches:
            wires = self._wires.fabric.wires(source)
            starts = (at for at, wire in wires if at.kind[:4] == "INT_" and GENERAL.match(wire))
            reaches = ((at.x - tile.x, at.y - tile.y) for at in starts)
            self._reaches[tile.kind, name] = max(
                reaches, key=lambda r: abs(r[0]) + abs(r[1]), default=None
            )
        return self._reaches[tile.kind, name]


def _distance_ns(tile: Tile, reach: tuple[int, int], origin: Tile) -> float:
    columns, rows = tile.x + reach[0] - origin.x, tile.y + reach[1] - origin.y
    return abs(columns) * _COLUMN_NS + abs(rows) * _ROW_NS
