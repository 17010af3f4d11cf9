"""Lays the layers out one a row, with edges that skip rows in lanes to their left.

A row a layer stays readable however deep the network is, and lines up with its bar of cycles.
"""

import itertools
from dataclasses import dataclass

from nnef_fpga.flow.folder.summary import Summary
from nnef_fpga.hw.plan import LayerPlan

_NO_PLAN = LayerPlan()


@dataclass(frozen=True)
class Edge:
    """From row to row. Lane 0 is the step straight down to the next row."""

    source: int
    target: int
    lane: int
    fifo_depth: int


@dataclass(frozen=True)
class Layout:
    edges: tuple[Edge, ...]
    lanes: int
    longest_cycles: int


def lay_out(summary: Summary) -> Layout:
    rows = {name: row for row, name in enumerate(summary.layers)}
    links = [
        (rows[source], rows[name], fifo.depth if fifo else 0)
        for name, layer in summary.layers.items()
        for source, fifo in zip(
            layer.inputs,
            itertools.chain(summary.plan.layers.get(name, _NO_PLAN).fifos, itertools.repeat(None)),
            strict=False,
        )
    ]
    taken: set[tuple[int, int]] = set()
    edges = []
    for source, target, depth in sorted(links, key=lambda link: abs(link[1] - link[0])):
        gaps = range(min(source, target), max(source, target))
        lanes = itertools.count(0 if target == source + 1 else 1)
        lane = next(n for n in lanes if not any((n, gap) in taken for gap in gaps))
        taken.update((lane, gap) for gap in gaps)
        edges.append(Edge(source, target, lane, depth))
    cycles = max(1, *(layer.cycles for layer in summary.layers.values()))
    cycles = cycles if summary.engine else max(cycles, summary.interval_cycles)
    return Layout(tuple(edges), max((edge.lane for edge in edges), default=0), cycles)
