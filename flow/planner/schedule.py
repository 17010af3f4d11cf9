"""When each pixel passes each layer, and the buffers that this needs.

Layers that wait only for data and for room are at least as fast as any schedule that their buffers
allow. So it is enough to write down one schedule that repeats every interval, and to give each
buffer the most that it ever holds in it. That schedule also proves that there is no deadlock.

Times come one a pixel, so they are worked out layer by layer and dropped after their last reader.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nnef_fpga.hw.block import Circuits, Timing, beats
from nnef_fpga.hw.parts.edge import MOST_EDGE_CYCLES, Edge, links
from nnef_fpga.hw.plan import Fold
from nnef_fpga.quant.network import Ints

Times = NDArray[np.float64]

_MARGIN_CYCLES = 6  # From freeing a place to its next use, and the blocks' own tolerance.
_LONG_AGO = -1e15


@dataclass(frozen=True, eq=False)
class _Passage:
    """When the first and the last beat of each pixel, or the ends of each step, go by."""

    first: Times
    last: Times

    def later(self, cycles: float) -> "_Passage":
        return _Passage(self.first + cycles, self.last + cycles)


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

    def latency_cycles(self) -> int:
        frame = _SingleFrame(self)
        self._run(frame)
        return round(frame.outputs[list(self.circuits)[-1]].last[-1])

    def loop_cycles(self) -> int:
        """The least interval that the recurrent state allows."""
        if not self.states:
            return 0
        frame = _SingleFrame(self, input_at=_LONG_AGO)
        self._run(frame)
        laps = [0.0]
        for name in self.states:
            # A state passes its beats on as they come, so a lap runs from last beat to last beat.
            (edge,) = self.links[name].edges
            back = frame.outputs[edge.tensor.name].last + edge.latency_cycles
            delay = self.circuits[name].timing(self.folds[name]).last_delay
            laps.append((back - frame.outputs[name].last + delay).max())
        return round(max(laps))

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

    def _run(self, *schedules: "_SingleFrame | _Repeating") -> None:
        """Adds each layer to the schedules. A state's input and output are never dropped."""
        unread = Counter({name: own.readers for name, own in self.links.items()})
        unread.update(self.states)
        for name, circuit in self.circuits.items():
            timing = circuit.timing(self.folds[name])
            edges = () if circuit.feeds_back else self.links[name].edges
            for schedule in schedules:
                schedule.add(name, timing, edges)
            unread.subtract(edge.tensor.name for edge in edges)
            for source in {edge.tensor.name for edge in edges if not unread[edge.tensor.name]}:
                for schedule in schedules:
                    schedule.drop(source)


class _SingleFrame:
    """One frame, as fast as it goes. The input port has all of it from cycle `input_at`."""

    def __init__(self, flow: Dataflow, *, input_at: float = 0) -> None:
        self._flow, self._input_at = flow, input_at
        self.outputs: dict[str, _Passage] = {}

    def add(self, name: str, timing: Timing, edges: tuple[Edge, ...]) -> None:
        flow = self._flow
        arrivals = []
        for edge in edges:
            # An edge's own latency matters only where a loop multiplies it.
            given = self.outputs[edge.tensor.name].later(edge.latency_cycles if flow.states else 1)
            arrivals.append(_written(given, edge, None) if timing.stored else given)
        cycles = timing.step_cycles.astype(np.float64) * flow.stretch[name]
        start, end = _earliest(timing, arrivals, None)
        if not edges:
            start[0] = self._input_at if flow.circuits[name].reads_port else 0
        self.outputs[name] = _given(timing, _serve(start, end, cycles, None), cycles)

    def drop(self, name: str) -> None:
        del self.outputs[name]


class _Repeating:
    """A frame every `interval`, and what each buffer holds then.

    If `even`, layers with a buffer spread their steps over the interval.
    """

    def __init__(self, flow: Dataflow, interval: int, *, even: bool) -> None:
        self._flow, self._interval, self._even = flow, interval, even
        self._outputs: dict[str, _Passage] = {}
        self._stays: dict[str, tuple[Times, Times]] = {}
        """When each pixel enters and leaves the buffer, for layers that may yet be postponed."""
        self.pixels: dict[str, int] = {}
        self.fifos: dict[str, tuple[int, ...]] = {}

    def add(self, name: str, timing: Timing, edges: tuple[Edge, ...]) -> None:
        flow, interval = self._flow, self._interval
        arrivals = [self._outputs[edge.tensor.name].later(MOST_EDGE_CYCLES) for edge in edges]
        if timing.stored:
            arrivals = [_written(arrivals[0], edges[0], interval)]
        cycles = timing.step_cycles.astype(np.float64) * flow.stretch[name]
        start, end = _earliest(timing, arrivals, interval)
        if not edges:
            start[0] = 0
        if not edges or (self._even and timing.stored):
            spread = (np.cumsum(cycles) - cycles) * interval / cycles.sum()
            start = spread + (start - spread).max()
        steps = _serve(start, end, cycles, interval)
        self._outputs[name] = _given(timing, steps, cycles)

        self.pixels[name], depths = 0, []
        for edge, span, arrival in zip(edges, timing.inputs, arrivals, strict=False):
            if timing.stored:
                taken, freed = arrival, _periodic(steps.last, span.last, interval)
                self._store(name, arrival.first - MOST_EDGE_CYCLES, freed)
            else:
                taken = _Passage(steps.first[span.first], steps.last[span.last])
                if len(edges) > 1:
                    self._postpone(edge.tensor.name, taken)
            depths.append(self._queued_pixels(edge, taken, len(edges)) * edge.pixel_beats)
        self.fifos[name] = tuple(depths) or (0,) * len(flow.links[name].edges)

    def drop(self, name: str) -> None:
        del self._outputs[name]
        self._stays.pop(name, None)

    def _store(self, name: str, entering: Times, leaving: Times) -> None:
        flow = self._flow
        self.pixels[name] = _occupancy(entering, leaving, self._interval)
        if flow.links[name].readers == 1 and flow.circuits[name].expands(flow.folds[name]):
            self._stays[name] = entering, leaving

    def _postpone(self, source: str, taken: _Passage) -> None:
        """A layer that gives more than it stores works as late as the join after it allows."""
        if source not in self._stays:
            return
        given = self._outputs[source]
        waits = taken.first - given.first, taken.last - given.last
        slack = min(wait.min() for wait in waits) - MOST_EDGE_CYCLES
        if slack > 0:
            self._outputs[source] = given.later(slack)
            entering, leaving = self._stays[source]
            self.pixels[source] = _occupancy(entering, leaving + slack, self._interval)

    def _queued_pixels(self, edge: Edge, taken: _Passage, inputs: int) -> int:
        """What the edge's FIFO must hold; 0 if the edge needs none."""
        source, given = self._flow.links[edge.tensor.name], self._outputs[edge.tensor.name]
        if not source.edges and source.readers == 1:
            return 0  # It can wait for ever, and lose nothing.
        if inputs == 1 or source.readers == 1:
            wait = max((taken.first - given.first).max(), (taken.last - given.last).max())
            if wait <= MOST_EDGE_CYCLES + 0.5:
                return 0
        return _occupancy(given.first, taken.last, self._interval)


def _written(arrival: _Passage, edge: Edge, interval: int | None) -> _Passage:
    """When pixels that arrive so are in the reader's buffer, which takes a beat a cycle."""
    writing = np.full(len(arrival.first), beats(edge.tensor, edge.lanes_out))
    return _serve(arrival.first, arrival.last, writing, interval)


def _given(timing: Timing, steps: _Passage, cycles: Times) -> _Passage:
    """When a layer's output goes by, if its steps take `cycles` with their waits for DDR."""
    waiting = (cycles - timing.step_cycles)[timing.output.first]
    return _Passage(
        steps.first[timing.output.first] + waiting + timing.first_delay,
        steps.last[timing.output.last] + timing.last_delay,
    )


def lag_cycles(timing: Timing) -> float:
    """How far a layer's output trails its input, when both move at the layer's own pace."""
    ends = np.cumsum(timing.step_cycles)
    starts = np.append(ends - timing.step_cycles, ends[-1])

    def paced(pixels: int) -> Times:
        return np.arange(1, pixels + 1) * ends[-1] / pixels

    lag = (ends[timing.output.last] + timing.last_delay - paced(len(timing.output.last))).max()
    if timing.stored:
        first = np.minimum(timing.inputs[0].first, len(ends))
        lag += (paced(len(first)) - starts[first]).max()
    return float(lag)


def _earliest(
    timing: Timing, arrivals: list[_Passage], interval: int | None
) -> tuple[Times, Times]:
    """The earliest start and end that its inputs allow each step."""
    count = len(timing.step_cycles)
    start, end = np.full(count, 2 * _LONG_AGO), np.full(count, 2 * _LONG_AGO)
    for span, arrival in zip(timing.inputs, arrivals, strict=False):
        if timing.stored:
            frames, step = np.divmod(span.first, count)
            np.maximum.at(start, step, arrival.last - frames * (interval or -_LONG_AGO))
        else:
            np.maximum.at(start, span.first, arrival.first)
            np.maximum.at(end, span.last, arrival.last)
    return start, end


def _serve(start: Times, end: Times, cycles: Times | Ints, interval: int | None) -> _Passage:
    """Jobs of `cycles` in turn, none starting before its `start` or ending before its `end`."""
    busy = np.cumsum(cycles, dtype=np.float64)
    idle = np.maximum.accumulate(np.maximum(start + cycles, end) - busy)
    previous = idle[-1] + busy[-1] - interval if interval else 2 * _LONG_AGO
    ends = np.maximum(idle, previous) + busy
    return _Passage(np.maximum(start, np.append(previous, ends[:-1])), ends)


def _periodic(times: Times, steps: Ints, interval: int) -> Times:
    """`times[steps]`, where a step may lie in another frame."""
    frames, step = np.divmod(steps, len(times))
    return times[step] + frames * interval


def _occupancy(entering: Times, leaving: Times, interval: int) -> int:
    """The most pixels that have begun to enter, and not yet left."""
    moments = entering - _MARGIN_CYCLES
    frames = np.floor((moments - leaving[0]) / interval)
    gone = frames * len(leaving) + np.searchsorted(leaving, moments - frames * interval, "right")
    return max(int((np.arange(1, len(entering) + 1) - gone).max()), 1)
