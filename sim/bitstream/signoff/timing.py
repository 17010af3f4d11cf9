"""Static timing of a routed design with one clock: setup and hold at every register's input."""

import heapq
import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache

from nnef_fpga.quant.errors import CheckError
from nnef_fpga.sim.bitstream.signoff.net_delays import Branch, Route
from nnef_fpga.sim.bitstream.signoff.routed import Cell, Net, Pip, Routed, settings
from nnef_fpga.sim.bitstream.xray.cell_delays import Arcs, CellDelays, Delay
from nnef_fpga.sim.bitstream.xray.fabric import Fabric

JITTER_NS = 0.154
"""The uncertainty that Vivado gives the processor's clock at 100 MHz."""

HOLD_MARGIN_NS = 0.1
"""Stands in for the fast corner, whose checks the database lacks. There a route keeps about two
fifths of its delay, and a memory's input a little more of its hold time."""

REGION_SKEW_NS = 0.2
"""Allowed between two clock regions, as the database gives the clock's spine no delay. Assumed."""

_UNTIMED = ("BUFGCTRL", "PSEUDO_GND", "PSEUDO_VCC")
_NO_CLOCK = re.compile(r"FCLK(CLK|RESETN)\d")
"""The processor's outputs that no clock launches. The top level synchronizes the reset."""


@dataclass(frozen=True)
class Step:
    """A net of a path, with the cell that drives it. The time counts from the clock buffer."""

    arrival_ns: float
    net: str
    cell: str
    kind: str
    place: str


@dataclass(frozen=True)
class Path:
    """`ns` is the clock period that a setup path needs, or the slack of a hold path.

    The last step is the cell whose `port` is checked.
    """

    ns: float
    port: str
    steps: tuple[Step, ...]

    def __str__(self) -> str:
        lines = [f"{self.ns:.3f} ns to {self.port} of {self.steps[-1].cell}"]
        lines += [f"  {s.arrival_ns:6.3f}  {s.kind:8} {s.place:38} {s.net}" for s in self.steps]
        return "\n".join(lines)


Sink = tuple[Cell, str]


@dataclass(frozen=True)
class Graph:
    """The paths for setup, between signals and clock regions that go by numbers.

    A path from a launch to a check needs the sum of their delays, less the credit of a region
    that holds both. A delay includes that of the net to its sink.
    """

    credits_ns: list[float]
    launches: list[tuple[int, int, float]]
    """Signal, region and delay."""
    arcs: list[tuple[int, Sink | None, int, float]]
    """From a signal through a sink to a signal. Each comes after all that lead to its source."""
    checks: list[tuple[int, Sink | None, int, float]]
    """From a signal through a sink to a region."""


@dataclass(frozen=True, slots=True)
class _Edge:
    """A clock's edge at a cell's pin."""

    early_ns: float
    late_ns: float
    branch: Branch = field(compare=False)


@dataclass(eq=False, repr=False, slots=True)
class _Signal:
    """A cell's output, or all the bits of one of its buses; and what it depends on."""

    cell: Cell
    net: Net | None
    inputs: list[tuple["_Signal", float, float]] = field(default_factory=list)
    sinks: list[Sink] = field(default_factory=list)
    """Where each of `inputs` reaches the cell, unless this is a bit of a bus."""
    launches: list[tuple[_Edge, float, float]] = field(default_factory=list)
    early_ns: float = math.inf
    late_ns: float = -math.inf


@dataclass(frozen=True, slots=True)
class _Check:
    cell: Cell
    port: str
    signal: _Signal
    wire: Delay
    edge: _Edge
    setup_ns: float
    hold_ns: float

    def overrun_ns(self, late: bool) -> float:
        """At most: the period that setup needs if `late`, else by how much hold is missed."""
        if late:
            return (
                self.signal.late_ns + self.wire[1] + self.setup_ns + JITTER_NS - self.edge.early_ns
            )
        stable_until = self.edge.late_ns + self.hold_ns + HOLD_MARGIN_NS
        return stable_until - self.signal.early_ns - self.wire[0]


class Analysis:
    """Times every path. Raises CheckError for a cell, a clock or a loop that it cannot time."""

    def __init__(self, design: Routed, fabric: Fabric) -> None:
        self.design, self.fabric = design, fabric
        self.delays = CellDelays(fabric.database.family / "timings")
        self._edges: dict[tuple[Cell, str], _Edge] = {}
        self._wires: dict[tuple[Cell, str], Delay] = {}
        self._timed: dict[Net, list[Pip]] = {}
        clocks = [n for n in design.nets if n.driver and n.driver[0].kind == "BUFGCTRL" and n.sinks]
        if len(clocks) != 1:
            raise CheckError(f"The design has {len(clocks)} clocks. Only one can be timed.")
        route = Route(clocks[0], fabric, self.delays)
        for each in route.branches.values():
            if any(map(_is_regional, _upwards(each))):
                each.early_ns -= REGION_SKEW_NS
        for sink in clocks[0].sinks:
            if branch := route.last_branch(*sink):
                self._edges[sink] = _Edge(*route.delay(*sink), branch)
        self.update()

    def update(self) -> None:
        """Times the design again, after nets other than the clock were given new lists of pips."""
        self._signals = {
            net: _Signal(net.driver[0], net)
            for net in self.design.nets
            if net.driver and net.sinks and net.driver[0].kind not in _UNTIMED
        }
        self._checks: list[_Check] = []
        self._inner: list[Path] = []
        self._order: list[_Signal] = []
        for net in self._signals:
            if self._timed.get(net) is not net.pips:
                route, self._timed[net] = Route(net, self.fabric, self.delays), net.pips
                self._wires |= {sink: route.delay(*sink) for sink in net.sinks}
        for cell in self.design.cells.values():
            if cell.kind not in _UNTIMED:
                self._add(cell)
        self._propagate()

    @property
    def period_ns(self) -> float:
        """The shortest that every path meets."""
        return self.setup_paths(1)[0].ns

    @property
    def fmax_mhz(self) -> float:
        return 1000 / self.period_ns

    @property
    def hold_slack_ns(self) -> float:
        return self.hold_paths(1)[0].ns

    @property
    def endpoints(self) -> int:
        return len(self._checks)

    @property
    def nets(self) -> list[Net]:
        """All but the clock and the constants."""
        return list(self._signals)

    def graph(self) -> Graph:
        numbers = {signal: number for number, signal in enumerate(self._order)}
        regions: dict[int, tuple[int, float]] = {}

        def region(edge: _Edge) -> int:
            root = next(filter(_is_regional, _upwards(edge.branch)), edge.branch)
            return regions.setdefault(root.node, (len(regions), root.late_ns - root.early_ns))[0]

        launches = [
            (number, region(edge), edge.late_ns + late)
            for signal, number in numbers.items()
            for edge, _, late in signal.launches
        ]
        arcs: list[tuple[int, Sink | None, int, float]] = [
            (numbers[source], signal.sinks[n] if signal.sinks else None, number, late)
            for signal, number in numbers.items()
            for n, (source, _, late) in enumerate(signal.inputs)
        ]
        checks: list[tuple[int, Sink | None, int, float]] = [
            (
                numbers[c.signal],
                (c.cell, c.port),
                region(c.edge),
                c.overrun_ns(True) - c.signal.late_ns,
            )
            for c in self._checks
        ]
        return Graph([credit for _, credit in regions.values()], launches, arcs, checks)

    def setup_paths(self, count: int) -> list[Path]:
        """The slowest path into each of the cells that need the longest period."""
        paths = [*self._worst(True, count, -math.inf), *self._inner]
        return heapq.nlargest(count, paths, key=lambda path: path.ns)

    def hold_paths(self, count: int | None = None, below_ns: float = math.inf) -> list[Path]:
        """The fastest path into each of the inputs with the least hold slack."""
        return [replace(path, ns=-path.ns) for path in self._worst(False, count, -below_ns)]

    def report(self, count: int = 10) -> str:
        """The worst paths, as text."""
        heading = (
            f"{self.fmax_mhz:.2f} MHz, with {self.hold_slack_ns:.3f} ns of hold slack, "
            f"over {self.endpoints:,} inputs of registers"
        )
        setup = ["Setup: the period that each path needs", *map(str, self.setup_paths(count))]
        hold = ["Hold: the slack of each path", *map(str, self.hold_paths(count))]
        return "\n\n".join([heading, *setup, *hold]) + "\n"

    def _arcs(self, cell: Cell) -> Arcs:
        if kind := cell.slice_kind:
            if "X_LUT_AS_SRL" not in cell.attributes:
                return self.delays.slice_cell(kind, cell.bel, cell.is_lut_memory)
        elif cell.kind.startswith("DSP48E1"):
            return self.delays.dsp(settings(cell.parameters))
        elif cell.kind.startswith("RAMB"):
            kept = {n: v for n, v in cell.parameters.items() if not n.startswith("INIT")}
            return self.delays.block_ram(settings(kept))
        elif cell.kind.startswith("PS7"):
            return self.delays.processor()
        raise CheckError(f"{cell.name} is a {cell.kind}, whose delays are not known.")

    def _add(self, cell: Cell) -> None:
        arcs = self._arcs(cell)
        inputs = _by_bus((port for port, n in cell.inputs.items() if n in self._signals), arcs)
        outputs = _by_bus((port for port, n in cell.outputs.items() if n in self._signals), arcs)
        clocks = _by_bus((port for port in cell.inputs if (cell, port) in self._edges), arcs)
        edges = {bus: [self._edges[cell, port] for port in ports] for bus, ports in clocks.items()}
        targets = {}
        for bus, ports in outputs.items():
            bits = [self._signals[cell.outputs[port]] for port in ports]
            targets[bus] = bits[0] if len(bits) == 1 else _Signal(cell, None)
            for bit in bits if len(bits) > 1 else ():
                bit.inputs.append((targets[bus], 0, 0))
        for (source, bus), (early, late) in arcs.through.items():
            if target := targets.get(bus):
                target.launches += [(edge, early, late) for edge in edges.get(source, ())]
                for port in inputs.get(source, ()):
                    wire, signal = self._wires[cell, port], self._signals[cell.inputs[port]]
                    target.inputs.append((signal, wire[0] + early, wire[1] + late))
                    target.sinks.append((cell, port))
        for (bus, clock), setup_ns in arcs.setup.items():
            if clock in inputs:
                raise CheckError(f"{cell.name} is clocked by logic, which cannot be timed.")
            for port in inputs.get(bus, ()):
                signal, wire = self._signals[cell.inputs[port]], self._wires[cell, port]
                self._checks += [
                    _Check(cell, port, signal, wire, edge, setup_ns, arcs.hold[bus, clock])
                    for edge in dict.fromkeys(edges.get(clock, ()))
                ]
        if not cell.slice_kind:
            for bus, target in targets.items():
                if not (target.inputs or target.launches or _NO_CLOCK.match(outputs[bus][0])):
                    raise CheckError(f"No delay is known to {bus} of {cell.name}.")
        if edges and arcs.least_period_ns:
            step = _step(_Signal(cell, None), arcs.least_period_ns)
            self._inner.append(Path(arcs.least_period_ns + JITTER_NS, "a register", (step,)))

    def _propagate(self) -> None:
        done: dict[_Signal, bool] = {}
        stack = [check.signal for check in self._checks]
        while stack:
            signal = stack[-1]
            if signal not in done:
                done[signal] = False
                for source, _, _ in signal.inputs:
                    if done.get(source) is False:
                        raise CheckError(f"{signal.cell.name} is in a loop without a register.")
                    if source not in done:
                        stack.append(source)
                continue
            stack.pop()
            if not done[signal]:
                done[signal] = True
                self._order.append(signal)
                causes: list[tuple[_Signal | _Edge, float, float]]
                causes = [*signal.inputs, *signal.launches]
                for cause, early, late in causes:
                    signal.early_ns = min(signal.early_ns, cause.early_ns + early)
                    signal.late_ns = max(signal.late_ns, cause.late_ns + late)
        self._checks = [check for check in self._checks if check.signal.late_ns > -math.inf]
        if not self._checks:
            raise CheckError("The design has no path from one register to another.")

    def _worst(self, late: bool, count: int | None, above_ns: float) -> list[Path]:
        """Those that overrun most: one into each cell for setup, or into each input for hold."""
        paths: dict[tuple[Cell, str], Path] = {}
        for check in sorted(self._checks, key=lambda check: -check.overrun_ns(late)):
            if check.overrun_ns(late) <= above_ns:
                break
            key, path = (check.cell, "" if late else check.port), _path(check, late)
            if path.ns > (paths[key].ns if key in paths else above_ns):
                paths[key] = path
                if count and len(paths) >= count * 1.1:
                    paths = dict(heapq.nlargest(count, paths.items(), key=lambda item: item[1].ns))
                    above_ns = min(path.ns for path in paths.values())
        return sorted(paths.values(), key=lambda path: -path.ns)[:count]


def _path(check: _Check, late: bool) -> Path:
    """The latest or the earliest path into an input, with its overrun.

    The stretch of the clock tree that both of its ends share cannot be slow for one and fast for
    the other. So this searches: the path with the worst arrival may share more than the next.
    """
    sign, side = (1, 1) if late else (-1, 0)

    def arrival(source: _Signal | _Edge) -> float:
        return source.late_ns if late else -source.early_ns

    shared = {branch.node for branch in _upwards(check.edge.branch)}
    worst = -math.inf
    found: tuple[tuple[_Signal, float], ...] = ()
    stack: list[tuple[tuple[_Signal, float], ...]] = [((check.signal, 0),)]
    seen: dict[_Signal, float] = {}
    while stack:
        trail = stack.pop()
        signal, after = trail[0]
        if arrival(signal) + after <= worst or seen.get(signal, -math.inf) >= after:
            continue
        seen[signal] = after
        for edge, *delay in signal.launches:
            fork = next((each for each in _upwards(edge.branch) if each.node in shared), None)
            credit = fork.late_ns - fork.early_ns if fork else 0
            if (time := arrival(edge) - credit + sign * delay[side] + after) > worst:
                worst, found = time, trail
        earlier = [(source, after + sign * delay[side]) for source, *delay in signal.inputs]
        earlier.sort(key=lambda step: arrival(step[0]) + step[1])
        stack += [(step, *trail) for step in earlier]
    steps = [_step(signal, sign * (worst - after)) for signal, after in found if signal.net]
    steps.append(_step(_Signal(check.cell, None), sign * worst + check.wire[side]))
    return Path(check.overrun_ns(late) - arrival(check.signal) + worst, check.port, tuple(steps))


def _is_regional(branch: Branch) -> bool:
    return "BUFHCLK" in branch.pip[1]


def _upwards(branch: Branch | None) -> Iterator[Branch]:
    while branch:
        yield branch
        branch = branch.parent


def _step(signal: _Signal, arrival_ns: float) -> Step:
    cell = signal.cell
    kind = cell.attributes.get("X_ORIG_TYPE", cell.kind).strip()
    return Step(
        round(arrival_ns, 3), signal.net.name if signal.net else "", cell.name, kind, cell.place
    )


def _by_bus(ports: Iterable[str], arcs: Arcs) -> dict[str, list[str]]:
    buses: dict[str, list[str]] = {}
    for port in ports:
        bus = next((name for name in _bus_names(port) if name in arcs.pins), port)
        buses.setdefault(bus, []).append(port)
    return buses


@cache
def _bus_names(port: str) -> tuple[str, ...]:
    """A RAMB36 has a lower and an upper pin, L and U, for most of its inputs."""
    bus = port.rstrip("0123456789")
    return port, bus, re.sub("[LU]$", "", bus)
