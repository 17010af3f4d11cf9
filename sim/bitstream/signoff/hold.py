"""Mends hold violations after routing, by leading the fast branch over a longer way.

A memory's data and write address must stay for longer after the clock than a flip-flop next to it
takes to change them. No slower clock helps, and nextpnr's router does not look at hold.
"""

import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from nnef_fpga.sim.bitstream.signoff.net_delays import Branch, Route
from nnef_fpga.sim.bitstream.signoff.routed import Pip, Routed
from nnef_fpga.sim.bitstream.signoff.timing import Analysis
from nnef_fpga.sim.bitstream.xray.fabric import Fabric

_ROUNDS = 5
_MOST_HOPS = 8
_SPARE_NS = 0.03
"""Beyond what is missing, since a detour also takes load off the nodes that it leaves."""

_GENERAL = re.compile(r"[NSEW][NSEWLR][12]BEG")
"""Short wires that only lead on. Some others feed a pin that counts on their being left high."""


@dataclass(frozen=True)
class Mended:
    """The timing afterwards, and the FASM features that are now on or off."""

    analysis: Analysis
    detours: int
    features: dict[str, bool]


def mend(design: Routed, fabric: Fabric) -> Mended:
    """Changes the routes of `design`. A violation remains if no free wire leads round it."""
    analysis, detours = Analysis(design, fabric), 0
    features: dict[str, bool] = {}
    taken: set[int] = set()
    for _ in range(_ROUNDS):
        violations, before = analysis.hold_paths(below_ns=0), detours
        if violations and not taken:
            pips = (pip for net in design.nets for pip in net.pips)
            taken = {fabric.node(tile, target) for tile, target, _ in pips if "." not in target}
        done = set()
        for path in violations:
            cell = design.cells[path.steps[-1].cell]
            net = cell.inputs[path.port]
            route = Route(net, fabric, analysis.delays)
            branch = route.last_branch(cell, path.port)
            while branch and not _is_switch_box(branch.pip):
                branch = branch.parent
            # Several inputs may hang on one branch.
            if branch is None or branch.node in done:
                continue
            done.add(branch.node)
            if added := _detour(route, branch, _SPARE_NS - path.ns, taken, fabric):
                removed = _left_over(route, branch, fabric.node(added[0][0], added[0][2]))
                net.pips = [pip for pip in net.pips if pip not in removed] + added
                taken.update(fabric.node(tile, target) for tile, target, _ in added)
                features |= dict.fromkeys(map(_feature, removed), False)
                features |= dict.fromkeys(map(_feature, added), True)
                detours += 1
        if detours == before:
            break
        del analysis  # Before the next one takes as much memory.
        analysis = Analysis(design, fabric)
    return Mended(analysis, detours, features)


def _detour(
    route: Route, end: Branch, extra_ns: float, taken: set[int], fabric: Fabric
) -> list[Pip] | None:
    """The fewest pips from the net, over free nodes, that reach `end` that much later."""
    front: list[tuple[int, float, list[Pip]]] = [(end.node, 0, [])]
    seen = {end.node}
    for _ in range(_MOST_HOPS):
        least, best, further = math.inf, None, []
        for node, after_ns, onwards in front:
            for pip, source, delay_ns in _pips_into(node, fabric, general=bool(onwards)):
                if start := route.branches.get(source):
                    arrival_ns = start.early_ns + delay_ns + after_ns
                    if end.early_ns + extra_ns <= arrival_ns < least and not _is_below(start, end):
                        least, best = arrival_ns, [pip, *onwards]
                elif source not in taken and source not in seen:
                    seen.add(source)
                    further.append((source, after_ns + delay_ns, [pip, *onwards]))
        if best:
            return best
        front = further
    return None


def _pips_into(node: int, fabric: Fabric, *, general: bool) -> Iterator[tuple[Pip, int, float]]:
    for tile, wire in fabric.wires(node):
        if tile.kind in ("INT_L", "INT_R") and (not general or _GENERAL.match(wire)):
            known = fabric.database.features(tile.kind)
            for source, switch in fabric.switches(tile.kind).get(wire, {}).items():
                if f"{wire}.{source}" in known:
                    charge_ns = (switch.drive_kohm + fabric.kohm[node] / 2) * fabric.pf[node]
                    yield (
                        (tile, wire, source),
                        fabric.node(tile, source),
                        switch.early_ns + charge_ns,
                    )


def _left_over(route: Route, end: Branch, start: int) -> list[Pip]:
    """The pip into `end`, and those before it that serve nothing else."""
    children = Counter(branch.parent.node for branch in route.branches.values() if branch.parent)
    pips, branch = [end.pip], end.parent
    while branch and branch.node != start and children[branch.node] == 1:
        if not _GENERAL.match(branch.pip[1]):
            break
        pips.append(branch.pip)
        branch = branch.parent
    return pips


def _is_below(branch: Branch | None, top: Branch) -> bool:
    while branch and branch is not top:
        branch = branch.parent
    return branch is top


def _is_switch_box(pip: Pip) -> bool:
    """Whether it chooses among the wires of a switch box. A bypass pin's last pip does not."""
    return pip[0].kind in ("INT_L", "INT_R") and "_ALT" not in pip[2]


def _feature(pip: Pip) -> str:
    return f"{pip[0].name}.{pip[1]}.{pip[2]}"
