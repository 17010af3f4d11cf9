"""Changes the routes of a design, and keeps track of what that does to its FASM."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

from nnef_fpga.sim.bitstream.signoff.net_delays import Branch, Route
from nnef_fpga.sim.bitstream.signoff.routed import Cell, Net, Pip, Routed
from nnef_fpga.sim.bitstream.xray.fabric import Fabric

_GENERAL = re.compile(r"[NSEW][NSEWLR][1246]BEG")
"""Wires that only lead on. Some others feed a pin that counts on their being left high."""


class Hop(NamedTuple):
    """A pip, the node that it reads, and the least delay to the end of the one that it drives."""

    pip: Pip
    source: int
    early_ns: float


class Rewiring:
    """Changes the routes of `design`. `features` are those of FASM that are now on or off."""

    def __init__(self, design: Routed, fabric: Fabric) -> None:
        self.design, self.fabric = design, fabric
        self.features: dict[str, bool] = {}

    @cached_property
    def taken(self) -> set[int]:
        pips = (pip for net in self.design.nets for pip in net.pips)
        return {self.fabric.node(tile, target) for tile, target, _ in pips if "." not in target}

    def replace(self, routes: Mapping[Net, list[Pip]]) -> None:
        """Gives nets whole new lists of pips."""
        for on in False, True:
            for net, pips in routes.items():
                between = (p for p in (pips if on else net.pips) if "." not in p[1] + p[2])
                self.features |= dict.fromkeys(map(_feature, between), on)
        for net, pips in routes.items():
            net.pips = pips
        vars(self).pop("taken", None)

    def hops_into(self, node: int, wires: re.Pattern[str] | None) -> Iterator[Hop]:
        """In switch boxes; none unless the node is one of `wires`, if those are given."""
        fabric = self.fabric
        for tile, wire in fabric.wires(node):
            if tile.kind in ("INT_L", "INT_R") and (wires is None or wires.match(wire)):
                known = fabric.database.features(tile.kind)
                for source, switch in fabric.switches(tile.kind).get(wire, {}).items():
                    if f"{wire}.{source}" in known:
                        charge_ns = (switch.drive_kohm + fabric.kohm[node] / 2) * fabric.pf[node]
                        pip = tile, wire, source
                        yield Hop(pip, fabric.node(tile, source), switch.early_ns + charge_ns)

    def lead(self, route: Route, end: Branch, pips: list[Pip]) -> None:
        """Feeds `end` by `pips`, which start on the route, and frees what led to it alone."""
        node = self.fabric.node
        removed = _left_over(route, end, node(pips[0][0], pips[0][2]))
        self.taken.difference_update(node(tile, target) for tile, target, _ in removed)
        self.taken.update(node(tile, target) for tile, target, _ in pips)
        route.net.pips = [pip for pip in route.net.pips if pip not in removed] + pips
        self.features |= dict.fromkeys(map(_feature, removed), False)
        self.features |= dict.fromkeys(map(_feature, pips), True)


def last_choice(route: Route, cell: Cell, port: str) -> Branch | None:
    """The last node before a sink whose driver a switch box chooses. A bypass pin's does not."""
    branch = route.last_branch(cell, port)
    while branch and (branch.pip[0].kind not in ("INT_L", "INT_R") or "_ALT" in branch.pip[2]):
        branch = branch.parent
    return branch


def is_below(branch: Branch | None, top: Branch) -> bool:
    while branch and branch is not top:
        branch = branch.parent
    return branch is top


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


def _feature(pip: Pip) -> str:
    return f"{pip[0].name}.{pip[1]}.{pip[2]}"
