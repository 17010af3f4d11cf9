"""When each pixel passes each layer, and the buffers that this needs.

Layers that wait only for data and for room are at least as fast as any schedule that their buffers
allow. So it is enough to write down one schedule that repeats every interval, and to give each
buffer the most that it ever holds in it. That schedule also proves that there is no deadlock.

Times come one a pixel, so they are worked out layer by layer and dropped after their last reader.
"""

from collections import Counter
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass

import numpy as np

from nnef_fpga.flow.planner.cycles import Cycle, Cycles
from nnef_fpga.flow.planner.passages import (
    LONG_AGO,
    Passage,
    Times,
    earliest,
    hold,
    in_turn,
    occupancy,
    output_of,
    periodic,
    through,
    written,
)
from nnef_fpga.hw.block import Circuits, Timing, beats, ceil_div
from nnef_fpga.hw.parts.edge import MOST_EDGE_CYCLES, Edge, links
from nnef_fpga.hw.plan import Fold


@dataclass(frozen=True)
class Buffers:
    """For each layer the pixels of its own buffer, and the beats of the FIFO at each input."""

    pixels: Mapping[str, int]
    fifos: Mapping[str, tuple[int, ...]]

    def grown(self, other: "Buffers") -> "Buffers":
        """Each buffer as large as it is here or in `other`."""
        return Buffers(
            {name: max(pixels, other.pixels[name]) for name, pixels in self.pixels.items()},
            {name: tuple(map(max, own, other.fifos[name])) for name, own in self.fifos.items()},
        )


class Dataflow:
    """The timing of a network with one fold a layer. `stretch` slows layers that wait for DDR."""

    def __init__(
        self, circuits: Circuits, folds: Mapping[str, Fold], stretch: Mapping[str, float]
    ) -> None:
        self.circuits, self.folds, self.stretch = circuits, folds, stretch
        self.links = links(circuits, folds)
        self.states = [name for name, circuit in circuits.items() if circuit.feeds_back]
        self.cycles = Cycles(circuits)
        self.cell_of = {name: cell for cell in self.cycles.cells for name in cell.heads}
        """By the layers that hold a cell's state."""
        self._laps: dict[str, tuple[float, float]] = {}

    def latency_cycles(self) -> int:
        frame = _SingleFrame(self)
        self._run(frame)
        return round(frame.outputs[list(self.circuits)[-1]].last[-1])

    def loop_cycles(self) -> int:
        """The least interval that recurrent cells and state allow."""
        cells, frames = self.cycles.cells, self.cycles.frames
        laps = [self.lap(cell)[0] * cell.laps + self.lap(cell)[1] for cell in cells]
        return round(max([0.0, *laps, *(self.lap(cycle)[0] for cycle in frames)]))

    def lap(self, cycle: Cycle) -> tuple[float, float]:
        """The cycles of a lap that waits for nothing outside, and what a cell's restart adds."""
        if cycle.heads[0] not in self._laps:
            self._laps[cycle.heads[0]] = self._timed_lap(cycle)
        return self._laps[cycle.heads[0]]

    def _timed_lap(self, cycle: Cycle) -> tuple[float, float]:
        frame, ends = _SingleFrame(self, in_steps=cycle.laps > 1), []
        timings = {}
        for name in cycle.layers:
            circuit = self.circuits[name]
            timings[name] = (circuit.step_timing if cycle.laps > 1 else circuit.timing)(
                self.folds[name]
            )
        for lap in range(6):
            before = dict(frame.outputs)
            for name in cycle.heads:
                back = self.links[name].edges[-1]
                given = before.get(back.tensor.name)
                if given and lap == 4 and cycle.laps > 1:
                    given = _restarted(self.links[name].edges[0], given.last[-1])
                frame.serve(name, timings[name], (back,), [given])
            for name in (name for name in cycle.layers if name not in cycle.heads):
                frame.add(name, timings[name], self._awaited(name))
            ends.append(max(frame.outputs[name].last[-1] for name in cycle.heads))
        steady = (ends[3] - ends[1]) / 2
        return steady, max(ends[5] - ends[3] - 2 * steady, 0)

    def step_starts(self, name: str, outputs: Mapping[str, Passage], interval: int | None) -> Times:
        """When a cell's state starts each step: a lap after the last, and with its inputs in."""
        cell = self.cell_of[name]
        ready = np.full(cell.laps, 2 * LONG_AGO)
        for reader in cell.layers:
            for index, edge in enumerate(self.links[reader].edges):
                if edge.tensor.name in outputs and edge.tensor.name not in cell.layers:
                    steps = 1 if reader in cell.heads and not index else cell.laps
                    arrived = outputs[edge.tensor.name].last.reshape(steps, -1)[:, -1]
                    ready[:steps] = np.maximum(ready[:steps], arrived)
        laps = np.full(cell.laps, self.lap(cell)[0])
        return in_turn(ready, ready, laps, interval).first

    def buffers(self, interval: int) -> Buffers:
        """The smaller of two sets: for layers that spread their work evenly, or that rush it."""
        schedules = [_Repeating(self, interval, even=even) for even in (True, False)]
        self._run(*schedules)
        return min((Buffers(each.pixels, each.fifos) for each in schedules), key=self._bits)

    def _bits(self, buffers: Buffers) -> int:
        total = 0
        for name, own in self.links.items():
            copies = self.folds[name].taps * self.folds[name].pixels
            for edge, depth in zip(own.edges, buffers.fifos[name], strict=True):
                stored = buffers.pixels[name] * edge.tensor.channels * edge.tensor.bits
                total += stored * copies + depth * edge.fifo_bits
        return total

    def _awaited(self, name: str) -> tuple[Edge, ...]:
        """The edges that a layer waits for: all but one that brings its state back."""
        circuit, edges = self.circuits[name], self.links[name].edges
        returns = name in self.cell_of or circuit.steps_a_frame == 1
        return edges[:-1] if circuit.feeds_back and returns else edges

    def _run(self, *schedules: "_SingleFrame | _Repeating") -> None:
        """Adds each layer to the schedules. A state's input and output are never dropped."""
        unread = Counter({name: own.readers for name, own in self.links.items()})
        unread.update(self.states)
        around_state = {cycle.layers[0]: cycle for cycle in self.cycles.frames}
        for group in self.cycles.groups:
            layers = [(n, self.circuits[n].timing(self.folds[n]), self._awaited(n)) for n in group]
            for schedule in schedules:
                if isinstance(schedule, _Repeating) and group[0] in around_state:
                    schedule.place_state(around_state[group[0]], layers)
                for layer in layers:
                    schedule.add(*layer)
            read = [edge.tensor.name for _, _, edges in layers for edge in edges]
            unread.subtract(read)
            for source in {name for name in read if not unread[name]}:
                for schedule in schedules:
                    schedule.drop(source)


class _SingleFrame:
    """One frame, or `in_steps` one step of a cell, as fast as it goes.

    What a layer reads that was not added has long been there.
    """

    def __init__(self, flow: Dataflow, *, in_steps: bool = False) -> None:
        self._flow, self._in_steps = flow, in_steps
        self.outputs: dict[str, Passage] = {}

    def add(self, name: str, timing: Timing, edges: tuple[Edge, ...]) -> None:
        self.serve(name, timing, edges, [self.outputs.get(edge.tensor.name) for edge in edges])

    def serve(
        self, name: str, timing: Timing, edges: tuple[Edge, ...], given: list[Passage | None]
    ) -> None:
        flow = self._flow
        arrivals = []
        for edge, span, sent in zip(edges, timing.inputs, given, strict=False):
            sent = sent or Passage(*[np.full(len(span.first), LONG_AGO)] * 2)
            # An edge's own latency matters only where a loop multiplies it.
            sent = through(sent, edge) if flow.states else sent.later(1)
            if timing.stored:
                sent = written(sent, edge, None)
            if timing.head_start:
                sent = Passage(
                    sent.first, np.maximum(sent.last - timing.head_start, sent.first + 1)
                )
            arrivals.append(sent)
        cycles = timing.step_cycles.astype(np.float64) * flow.stretch[name]
        start, end = earliest(timing, arrivals, None)
        if not any(given):
            start[0] = 0
        if name in flow.cell_of and not self._in_steps:
            hold(start, flow.step_starts(name, self.outputs, None))
        self.outputs[name] = output_of(timing, in_turn(start, end, cycles, None), cycles)

    def drop(self, name: str) -> None:
        del self.outputs[name]


class _Repeating:
    """A frame every `interval`, and what each buffer holds then.

    If `even`, layers with a buffer spread their steps over the interval.
    """

    def __init__(self, flow: Dataflow, interval: int, *, even: bool) -> None:
        self._flow, self._interval, self._even = flow, interval, even
        self._outputs: dict[str, Passage] = {}
        self._stays: dict[str, tuple[Times, Times]] = {}
        """When each pixel enters and leaves the buffer, for layers that may yet be postponed."""
        self.pixels: dict[str, int] = {}
        self.fifos: dict[str, tuple[int, ...]] = {}
        self._starts: dict[str, float] = {}
        """When each state sends its frame, if that is not at 0."""

    def place_state(self, cycle: Cycle, layers: list[tuple[str, Timing, tuple[Edge, ...]]]) -> None:
        """Sends a cycle's state late enough that the next frame's is back an interval later."""
        trial = deepcopy(self, {id(self._flow): self._flow})
        for layer in layers:
            trial.add(*layer)
        sent = trial._outputs
        backs = (sent[self._flow.links[name].edges[-1].tensor.name] for name in cycle.heads)
        laps = (
            (back.last - sent[name].last).max()
            for name, back in zip(cycle.heads, backs, strict=True)
        )
        late = max(laps) + MOST_EDGE_CYCLES - self._interval
        self._starts |= dict.fromkeys(cycle.heads, max(late, 0))

    def add(self, name: str, timing: Timing, edges: tuple[Edge, ...]) -> None:
        flow, interval = self._flow, self._interval
        arrivals = [self._outputs[edge.tensor.name].later(MOST_EDGE_CYCLES) for edge in edges]
        if timing.stored:
            arrivals = [written(arrivals[0], edges[0], interval)]
        cycles = timing.step_cycles.astype(np.float64) * flow.stretch[name]
        start, end = earliest(timing, arrivals, interval)
        if not edges:
            start[0] = self._starts.get(name, 0)
        if name in flow.cell_of:
            hold(start, flow.step_starts(name, self._outputs, interval))
        in_cell = any(name in cell.layers for cell in flow.cycles.cells)
        if not edges or (self._even and timing.stored and not in_cell):
            spread = (np.cumsum(cycles) - cycles) * interval / cycles.sum()
            start = spread + (start - spread).max()
        steps = in_turn(start, end, cycles, interval)
        self._outputs[name] = output_of(timing, steps, cycles)

        self.pixels[name], takes = 0, []
        for edge, span, arrival in zip(edges, timing.inputs, arrivals, strict=False):
            if timing.stored:
                taken, freed = arrival, periodic(steps.last, span.last, interval)
                self._store(name, arrival.first - MOST_EDGE_CYCLES, freed)
            else:
                taken = Passage(steps.first[span.first], steps.last[span.last])
                if len(edges) > 1:
                    self._postpone(edge.tensor.name, taken)
            takes.append((edge, taken))
        # Any edge may be quicker than it is taken for here. So of inputs that come at about the
        # same time, any may have to wait, and hold up a fork that the others come through too.
        waits = [(taken.first - self._outputs[e.tensor.name].first).min() for e, taken in takes]
        busy = not in_cell and cycles.sum() * (1 + MOST_EDGE_CYCLES) > interval
        tied = busy and sum(wait <= 2 * MOST_EDGE_CYCLES for wait in waits) > 1
        depths = [
            self._queued_pixels(edge, taken, len(edges), tied=tied) * edge.pixel_beats
            for edge, taken in takes
        ]
        self.fifos[name] = (*depths, *[0] * (len(flow.links[name].edges) - len(depths)))

    def drop(self, name: str) -> None:
        del self._outputs[name]
        self._stays.pop(name, None)

    def _store(self, name: str, entering: Times, leaving: Times) -> None:
        flow = self._flow
        self.pixels[name] = occupancy(entering, leaving, self._interval)
        if flow.links[name].readers == 1 and flow.circuits[name].expands(flow.folds[name]):
            self._stays[name] = entering, leaving

    def _postpone(self, source: str, taken: Passage) -> None:
        """A layer that gives more than it stores works as late as the join after it allows."""
        if source not in self._stays:
            return
        given = self._outputs[source]
        waits = taken.first - given.first, taken.last - given.last
        slack = min(wait.min() for wait in waits) - MOST_EDGE_CYCLES
        if slack > 0:
            self._outputs[source] = given.later(slack)
            entering, leaving = self._stays[source]
            self.pixels[source] = occupancy(entering, leaving + slack, self._interval)

    def _queued_pixels(self, edge: Edge, taken: Passage, inputs: int, *, tied: bool) -> int:
        """What the edge's FIFO must hold; 0 if the edge needs none."""
        source, given = self._flow.links[edge.tensor.name], self._outputs[edge.tensor.name]
        if not source.edges and source.readers == 1:
            return 0  # It can wait for ever, and lose nothing.
        can_wait = not tied or self.pixels[edge.tensor.name] > 0
        if inputs == 1 or (source.readers == 1 and can_wait):
            wait = max((taken.first - given.first).max(), (taken.last - given.last).max())
            if wait <= MOST_EDGE_CYCLES + 0.5:
                return 0
        return occupancy(given.first, taken.last, self._interval)


def _restarted(edge: Edge, end: float) -> Passage:
    """A cell's first state, which follows the `end` of the frame before at its source's pace."""
    tensor = edge.tensor
    pixel_cycles = 0 if edge.fifo.depth else beats(tensor, edge.lanes_in)
    gathered = ceil_div(edge.lanes_out, edge.lanes_in) - 1
    last = end + np.maximum(np.arange(1, tensor.pixels + 1) * pixel_cycles - gathered, 0)
    return Passage(np.full(tensor.pixels, end), last)
