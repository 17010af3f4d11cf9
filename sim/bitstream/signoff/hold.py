"""Mends hold violations after routing, by leading the fast branch over a longer way.

A memory's data and write address must stay for longer after the clock than a flip-flop next to it
takes to change them. No slower clock helps, and the routers do not look at hold.
"""

import math
import re
from collections.abc import Iterator
from itertools import pairwise

from nnef_fpga.sim.bitstream.signoff.net_delays import Branch, Route
from nnef_fpga.sim.bitstream.signoff.rewiring import Rewiring, is_below, last_choice
from nnef_fpga.sim.bitstream.signoff.routed import Pip
from nnef_fpga.sim.bitstream.signoff.timing import Analysis, Path

_ROUNDS = 10
_MOST_HOPS = 8
_SPARE_NS = 0.03
"""Beyond what is missing, since a detour also takes load off the nodes that it leaves."""

_SHORT = re.compile(r"[NSEW][NSEWLR][12]BEG")


def mend(wires: Rewiring, analysis: Analysis) -> int:
    """Gives the number of detours. A violation remains if no free wire leads round it."""
    detours = 0
    for _ in range(_ROUNDS):
        before, done = detours, set[int]()
        for path in analysis.hold_paths(below_ns=0):
            for route, branch in _choices(wires, analysis, path):
                if branch.node in done:  # Several inputs may hang on one branch.
                    break
                if pips := _detour(wires, route, branch, _SPARE_NS - path.ns):
                    wires.lead(route, branch, pips)
                    done.add(branch.node)
                    detours += 1
                    break
        if detours == before:
            break
        analysis.update()
    return detours


def _choices(wires: Rewiring, analysis: Analysis, path: Path) -> Iterator[tuple[Route, Branch]]:
    """Where a path leaves a switch box for a cell, from its end back."""
    for before, step in reversed(list(pairwise(path.steps))):
        cell = wires.design.cells[step.cell]
        ports = [port for port, net in cell.inputs.items() if net.name == before.net]
        for port in [path.port] if step is path.steps[-1] else ports:
            route = Route(cell.inputs[port], wires.fabric, analysis.delays)
            if branch := last_choice(route, cell, port):
                yield route, branch


def _detour(wires: Rewiring, route: Route, end: Branch, extra_ns: float) -> list[Pip] | None:
    """The fewest pips from the net, over free nodes, that reach `end` that much later."""
    front: list[tuple[int, float, list[Pip]]] = [(end.node, 0, [])]
    seen = {end.node}
    for _ in range(_MOST_HOPS):
        least, best, further = math.inf, None, []
        for node, after_ns, onwards in front:
            for pip, source, delay_ns in wires.hops_into(node, _SHORT if onwards else None):
                if start := route.branches.get(source):
                    arrival_ns = start.early_ns + delay_ns + after_ns
                    if end.early_ns + extra_ns <= arrival_ns < least and not is_below(start, end):
                        least, best = arrival_ns, [pip, *onwards]
                elif source not in wires.taken and source not in seen:
                    seen.add(source)
                    further.append((source, after_ns + delay_ns, [pip, *onwards]))
        if best:
            return best
        front = further
    return None
