"""When each pixel passes each layer, and the buffers that this needs.

Layers that wait only for data and for room are at least as fast as any schedule that their buffers
allow. So it is enough to write down one schedule that repeats every interval, and to give each
buffer the most that it ever holds in it. That schedule also proves that there is no deadlock.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnef_fpga.hw.block import Circuit, Timing, beats
from nnef_fpga.hw.parts.converter import converter_latency
from nnef_fpga.hw.parts.fifo import fifo_lanes, fifo_latency
from nnef_fpga.hw.plan import Fold, LayerPlan
from nnef_fpga.hw.shell.ports import Receive
from nnef_fpga.quant.network import Ints, State, Windowed

Times = NDArray[np.float64]

_EDGE_CYCLES = 5  # At most, through a FIFO and a converter.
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
        self,
        circuits: Mapping[str, Circuit[Any]],
        folds: Mapping[str, Fold],
        stretch: Mapping[str, float],
    ) -> None:
        self._circuits, self._folds, self._stretch = circuits, folds, stretch
        self._timings = {name: circuit.timing(folds[name]) for name, circuit in circuits.items()}
        layers = [circuit.layer for circuit in circuits.values()]
        self._readers = Counter(source.name for layer in layers for source in layer.inputs)
        self._states = [layer for layer in layers if isinstance(layer, State)]

    def latency_cycles(self) -> int:
        outputs, _ = self._run(None, even=False)
        return round(outputs[next(reversed(outputs))].last[-1])

    def loop_cycles(self) -> int:
        """The least interval that the recurrent state allows."""
        if not self._states:
            return 0
        outputs, _ = self._run(None, even=False, input_at=_LONG_AGO)
        laps = [0.0]
        for state in self._states:
            # A state passes its beats on as they come, so a lap runs from last beat to last beat.
            source = state.inputs[0].name
            lap = outputs[source].last + self._edge(state.name, source) - outputs[state.name].last
            laps.append((lap + self._timings[state.name].last_delay).max())
        return round(max(laps))

    def buffers(self, interval: int) -> Buffers:
        """The smaller of two sets: for layers that spread their work evenly, or that rush it."""
        return min((self._buffers(interval, even=even) for even in (True, False)), key=self._bits)

    def _bits(self, buffers: Buffers) -> int:
        total = 0
        for name, circuit in self._circuits.items():
            fold = self._folds[name]
            for index, source in enumerate(circuit.layer.inputs):
                queued = buffers.fifos[name][index] * fifo_lanes(circuit, self._folds, index)
                stored = buffers.pixels[name] * source.channels * fold.taps * fold.pixels
                total += (stored + queued) * source.bits
        return total

    def _buffers(self, interval: int, *, even: bool) -> Buffers:
        outputs, steps = self._run(interval, even=even)
        self._postpone(outputs, steps)
        pixels, fifos = dict.fromkeys(self._circuits, 0), {}
        for name, circuit in self._circuits.items():
            timing, depths = self._timings[name], []
            for index, source in enumerate(circuit.layer.inputs):
                given, span = outputs[source.name], timing.inputs[index]
                if timing.stored:
                    taken = self._arrival(name, source.name, outputs, interval)
                    freed = _periodic(steps[name].last, span.last, interval)
                    pixels[name] = _occupancy(taken.first - _EDGE_CYCLES, freed, interval)
                else:
                    taken = _Passage(steps[name].first[span.first], steps[name].last[span.last])
                waiting = self._needs_fifo(name, source.name, given, taken)
                held = _occupancy(given.first, taken.last, interval) if waiting else 0
                depths.append(held * beats(source, fifo_lanes(circuit, self._folds, index)))
            fifos[name] = tuple(depths)
        return Buffers(pixels, fifos)

    def _postpone(self, outputs: dict[str, _Passage], steps: dict[str, _Passage]) -> None:
        """A layer that gives more than it stores works as late as the join after it allows."""
        for name, circuit in self._circuits.items():
            timing = self._timings[name]
            if len(circuit.layer.inputs) < 2 or timing.stored:
                continue
            for source, span in zip(circuit.layer.inputs, timing.inputs, strict=False):
                if self._readers[source.name] > 1 or not self._expands(source.name):
                    continue
                given, taken = outputs[source.name], steps[name]
                waits = taken.first[span.first] - given.first, taken.last[span.last] - given.last
                slack = min(wait.min() for wait in waits) - _EDGE_CYCLES
                if slack > 0:
                    outputs[source.name] = given.later(slack)
                    steps[source.name] = steps[source.name].later(slack)

    def _expands(self, name: str) -> bool:
        layer, fold = self._circuits[name].layer, self._folds[name]
        if not (self._timings[name].stored and isinstance(layer, Windowed)):
            return False
        taken, given = (s.pixels * s.channels * s.bits for s in (layer.inputs[0], layer.output))
        return taken * fold.taps * fold.pixels < given

    def _needs_fifo(self, name: str, source: str, given: _Passage, taken: _Passage) -> bool:
        layer = self._circuits[name].layer
        if isinstance(layer, State):
            return False
        if not self._circuits[source].layer.inputs and self._readers[source] == 1:
            return False  # It can wait for ever, and lose nothing.
        if len(layer.inputs) > 1 and self._readers[source] > 1:
            return True
        wait = max((taken.first - given.first).max(), (taken.last - given.last).max())
        return bool(wait > _EDGE_CYCLES + 0.5)

    def _arrival(
        self, name: str, source: str, outputs: Mapping[str, _Passage], interval: int | None
    ) -> _Passage:
        """When the pixels of `source` reach a layer, or are in its buffer if it has one."""
        circuit, fold = self._circuits[name], self._folds[name]
        passage = outputs[source].later(_EDGE_CYCLES if interval else self._edge(name, source))
        if not self._timings[name].stored:
            return passage
        writing = np.full(
            len(passage.first), beats(circuit.layer.inputs[0], *circuit.input_lanes(fold))
        )
        return _serve(passage.first, passage.last, writing, interval)

    def _edge(self, name: str, source: str) -> int:
        """Cycles from a layer to its reader. They are worked out where a loop multiplies them."""
        if not self._states:
            return 1
        circuit, fold = self._circuits[name], self._folds[name]
        index = [stream.name for stream in circuit.layer.inputs].index(source)
        lanes = self._folds[source].lanes, circuit.input_lanes(fold)[index]
        fifos = fold.fifos[index : index + 1] if isinstance(fold, LayerPlan) else ()
        queueing = sum(fifo_latency(fifo.depth, fifo.storage) for fifo in fifos)
        return converter_latency(circuit.layer.inputs[index].channels, *lanes) + queueing

    def _run(
        self, interval: int | None, *, even: bool, input_at: float = 0
    ) -> tuple[dict[str, _Passage], dict[str, _Passage]]:
        """Each layer's output and steps: every `interval`, or for one frame as fast as it goes."""
        outputs: dict[str, _Passage] = {}
        steps: dict[str, _Passage] = {}
        for name, circuit in self._circuits.items():
            timing, stretch = self._timings[name], self._stretch.get(name, 1.0)
            cycles = timing.step_cycles.astype(np.float64) * stretch
            sources = () if isinstance(circuit.layer, State) else circuit.layer.inputs
            arrivals = [self._arrival(name, s.name, outputs, interval) for s in sources]
            start, end = _earliest(timing, arrivals, interval)
            if not sources:
                start[0] = input_at if isinstance(circuit.layer, Receive) else 0
            if interval and (not sources or (even and timing.stored)):
                spread = (np.cumsum(cycles) - cycles) * interval / cycles.sum()
                start = spread + (start - spread).max()
            steps[name] = own = _serve(start, end, cycles, interval)
            waiting = (cycles - timing.step_cycles)[timing.output.first]
            outputs[name] = _Passage(
                own.first[timing.output.first] + waiting + timing.first_delay,
                own.last[timing.output.last] + timing.last_delay,
            )
        return outputs, steps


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
