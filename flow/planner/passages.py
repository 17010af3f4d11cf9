"""When pixels and steps go by, worked out for one layer or edge at a time."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nnef_fpga.hw.block import Timing, beats
from nnef_fpga.hw.parts.edge import Edge
from nnef_fpga.quant.network import Ints

Times = NDArray[np.float64]

_MARGIN_CYCLES = 6  # From freeing a place to its next use, and the blocks' own tolerance.
LONG_AGO = -1e15


@dataclass(frozen=True, eq=False)
class Passage:
    """When the first and the last beat of each pixel, or the ends of each step, go by."""

    first: Times
    last: Times

    def later(self, cycles: float) -> "Passage":
        return Passage(self.first + cycles, self.last + cycles)


def hold(start: Times, steps: Times) -> None:
    """Keeps a cell's state from starting before `steps`. It works one step more than there are."""
    firsts = start[:: len(start) // (len(steps) + 1)][:-1]
    np.maximum(firsts, steps, out=firsts)


def through(sent: Passage, edge: Edge) -> Passage:
    """When pixels leave an empty edge. A last beat that is cut into several ends later."""
    before_last = (beats(edge.tensor, edge.lanes_in) - 1) * edge.lanes_in
    pieces = beats(edge.tensor, edge.lanes_out) - before_last // edge.lanes_out
    return Passage(sent.first, sent.last + pieces - 1).later(edge.latency_cycles)


def written(arrival: Passage, edge: Edge, interval: int | None) -> Passage:
    """When pixels that arrive so are in the reader's buffer, which takes a beat a cycle."""
    writing = np.full(len(arrival.first), beats(edge.tensor, edge.lanes_out))
    return in_turn(arrival.first, arrival.last, writing, interval)


def output_of(timing: Timing, steps: Passage, cycles: Times) -> Passage:
    """When a layer's output goes by, if its steps take `cycles` with their waits for DDR."""
    waiting = (cycles - timing.step_cycles)[timing.output.first]
    return Passage(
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
    lag -= timing.head_start
    if timing.stored:
        first = np.minimum(timing.inputs[0].first, len(ends))
        lag += (paced(len(first)) - starts[first]).max()
    return float(lag)


def earliest(timing: Timing, arrivals: list[Passage], interval: int | None) -> tuple[Times, Times]:
    """The earliest start and end that its inputs allow each step."""
    count = len(timing.step_cycles)
    start, end = np.full(count, 2 * LONG_AGO), np.full(count, 2 * LONG_AGO)
    for span, arrival in zip(timing.inputs, arrivals, strict=False):
        if timing.stored:
            frames, step = np.divmod(span.first, count)
            np.maximum.at(start, step, arrival.last - frames * (interval or -LONG_AGO))
        else:
            np.maximum.at(start, span.first, arrival.first)
            np.maximum.at(end, span.last, arrival.last)
    return start, end


def in_turn(start: Times, end: Times, cycles: Times | Ints, interval: int | None) -> Passage:
    """Jobs of `cycles` in turn, none starting before its `start` or ending before its `end`."""
    busy = np.cumsum(cycles, dtype=np.float64)
    idle = np.maximum.accumulate(np.maximum(start + cycles, end) - busy)
    previous = idle[-1] + busy[-1] - interval if interval else 2 * LONG_AGO
    ends = np.maximum(idle, previous) + busy
    return Passage(np.maximum(start, np.append(previous, ends[:-1])), ends)


def periodic(times: Times, steps: Ints, interval: int) -> Times:
    """`times[steps]`, where a step may lie in another frame."""
    frames, step = np.divmod(steps, len(times))
    return times[step] + frames * interval


def occupancy(entering: Times, leaving: Times, interval: int) -> int:
    """The most pixels that have begun to enter, and not yet left."""
    moments = entering - _MARGIN_CYCLES
    frames = np.floor((moments - leaving[0]) / interval)
    gone = frames * len(leaving) + np.searchsorted(leaving, moments - frames * interval, "right")
    return max(int((np.arange(1, len(entering) + 1) - gone).max()), 1)
