"""Where a routed net enters and leaves the switch boxes, and what may change there."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache

from nnef_fpga.sim.bitstream.signoff.net_delays import Branch, Route
from nnef_fpga.sim.bitstream.signoff.routed import Cell, Net, Pip, Routed
from nnef_fpga.sim.bitstream.xray.database import Tile
from nnef_fpga.sim.bitstream.xray.fabric import Fabric

BOXES = "INT_L", "INT_R"

Lane = tuple[Tile, str, str]
"""A tile, a slice, and the letter of a LUT."""


@dataclass(frozen=True, slots=True)
class End:
    """A node of a switch box, and the delay between it and a cell. `pips` are new if it is used."""

    node: int
    ns: float
    pips: tuple[Pip, ...] = ()


@dataclass(slots=True)
class Terminal:
    """Inputs that one node feeds. Those of a `lane` may have any of its `pins`, from A1 on."""

    box: Tile
    pins: list[End]
    lane: Lane | None
    sinks: dict[tuple[Cell, str], float] = field(default_factory=dict)
    """For each, what of its present delay is the route's and the pin's."""


@dataclass(frozen=True)
class Opened:
    """A net without its way through the switch boxes. `kept` are the pips around them."""

    net: Net
    sources: list[End]
    terminals: list[Terminal]
    kept: list[Pip]


def logic_lanes(design: Routed) -> dict[Lane, list[Cell]]:
    """The LUTs whose inputs may change places, which is all but memories."""
    lanes: dict[Lane, list[Cell]] = defaultdict(list)
    for cell in design.cells.values():
        if cell.kind == "SLICE_LUTX":
            lanes[cell.tile, cell.site, cell.bel[0]].append(cell)
    return {lane: luts for lane, luts in lanes.items() if not any(c.is_lut_memory for c in luts)}


def opened(route: Route, fabric: Fabric, lanes: Mapping[Lane, Sequence[Cell]]) -> Opened:
    net, kept, sources = route.net, set[int](), {}
    for branch in route.branches.values():
        if _last_in_box(branch) is None:
            kept.add(branch.node)
        elif branch.parent and _last_in_box(branch.parent) is None:
            sources[branch.parent.node] = End(branch.parent.node, branch.parent.late_ns)
    terminals: dict[object, Terminal] = {}
    for cell, port in net.sinks:
        tail = route.last_branch(cell, port)
        if not (end := _last_in_box(tail)):
            continue
        lane = cell.tile, cell.site, cell.bel[0]
        if cell.kind == "SLICE_LUTX" and lane in lanes:
            if lane not in terminals:
                halves = any(lut.bel[1] == "5" for lut in lanes[lane])
                terminals[lane] = Terminal(end.pip[0], _lut_pins(lane, 6 - halves, fabric), lane)
            terminals[lane].sinks[cell, port] = (
                end.late_ns + terminals[lane].pins[int(port[1]) - 1].ns
            )
            continue
        terminal = terminals.setdefault(end.node, Terminal(end.pip[0], [End(end.node, 0)], None))
        terminal.sinks[cell, port] = end.late_ns
        while tail and tail is not end:
            kept.add(tail.node)
            tail = tail.parent

    def stays(pip: Pip) -> bool:
        tile, target, source = pip
        wire = source if "." in target else target
        return "." in wire or fabric.node(tile, wire) in kept

    assert net.driver
    if sources and net.driver[0].bel[1:] == "6LUT":
        direct = _lut_output(net.driver[0], fabric)
        if direct.node not in kept:
            sources[direct.node] = direct
    return Opened(net, [*sources.values()], [*terminals.values()], [*filter(stays, net.pips)])


def move_inputs(luts: Sequence[Cell], pins: Mapping[Net, str]) -> None:
    """Brings those nets in on other pins of a lane. Its contents follow from the attributes."""
    for lut in luts:
        assert isinstance(lut.attributes, dict)
        logical: dict[Net, list[str]] = defaultdict(list)
        for port, net in list(lut.inputs.items()):
            if net in pins:
                logical[net].append(lut.attributes.pop(f"X_ORIG_PORT_{port}").strip())
                del lut.inputs[port]
        for net, names in logical.items():
            lut.inputs[pins[net]] = net
            lut.attributes[f"X_ORIG_PORT_{pins[net]}"] = " ".join(names)


def _last_in_box(branch: Branch | None) -> Branch | None:
    while branch and branch.pip[0].kind not in BOXES:
        branch = branch.parent
    return branch


def _lut_pins(lane: Lane, count: int, fabric: Fabric) -> list[End]:
    tile, site, letter = lane
    ends = []
    for pin in (f"{letter}{n + 1}" for n in range(count)):
        wire = fabric.site_wires(tile.kind, site)[pin]
        ((feeder, switch),) = fabric.switches(tile.kind)[wire].items()
        ns = switch.late_ns + fabric.pins(tile.kind)[wire][1].late_ns
        pips = (tile, wire, feeder), (tile, f"{site}.{pin}", wire)
        ends.append(End(fabric.node(tile, feeder), ns, pips))
    return ends


def _lut_output(lut: Cell, fabric: Fabric) -> End:
    """A LUT's own output. nextpnr often takes the multiplexed one, which is 0.24 ns slower."""
    tile, letter = lut.tile, lut.bel[0]
    wire = fabric.site_wires(tile.kind, lut.site)[letter]
    leaving = _leaving(fabric, tile.kind, wire)
    ns = fabric.pins(tile.kind)[wire][1].late_ns + fabric.switches(tile.kind)[leaving][wire].late_ns
    pips = (tile, wire, f"{lut.site}.{letter}"), (tile, leaving, wire)
    return End(fabric.node(tile, leaving), ns, pips)


@cache
def _leaving(fabric: Fabric, kind: str, wire: str) -> str:
    switches = fabric.switches(kind)
    return next(each for each in switches if "LOGIC_OUTS" in each and wire in switches[each])
