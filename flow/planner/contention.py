"""The interval of layers that compete for DDR, from a coarse simulation of their steps.

Whole pixels pass between layers in no time, as far as the buffers have room. The layers at work
share the DDR's rate as a round robin would: equally, but for those that need less.
"""

import heapq
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from math import inf

import numpy as np

from nnef_fpga.flow.planner.ddr import Ddr
from nnef_fpga.hw.block import Circuits
from nnef_fpga.hw.parts.edge import links
from nnef_fpga.hw.plan import LayerPlan
from nnef_fpga.quant.network import Ints

_MOST_STEPS = 500_000  # Of all layers and frames: a few seconds.
_FRAMES = 3, 24  # At least, and at most.


@dataclass(frozen=True)
class _Count:
    """How many of a stream's pixels a layer has dealt with after each step, frame after frame."""

    in_frame: list[int]
    pixels: int

    @staticmethod
    def of(steps: Ints, count: int) -> "_Count":
        """From the step of each pixel, which may lie in another frame."""
        frames, step = np.divmod(steps, count)
        passed = np.cumsum(np.bincount(step, minlength=count)) - frames.sum()
        return _Count(passed.tolist(), len(steps))

    def after(self, step: int) -> int:
        frame, step = divmod(step, len(self.in_frame))
        return frame * self.pixels + self.in_frame[step]


@dataclass(eq=False)
class _Queue:
    """An edge and its reader's buffer. The source may have sent `limit` pixels so far."""

    source: "_Node"
    reader: "_Node"
    needed: _Count
    freed: _Count
    room: int
    limit: int


@dataclass(eq=False)
class _Node:
    """A layer that has `done` a part of its `step`, and works towards `goal` if that is more."""

    cycles: list[float]
    bytes_per_cycle: float
    outputs: _Count
    output_room: float
    sources: list[_Queue] = field(default_factory=list)
    readers: list[_Queue] = field(default_factory=list)
    step: int = 0
    done: float = 0
    goal: float = 0
    made: int = 0
    sent: int = 0


def contended_cycles(circuits: Circuits, layers: Mapping[str, LayerPlan], ddr: Ddr) -> int:
    """0 if the DDR can serve all layers at once, or the network is recurrent or too long to run."""
    demands = {
        name: circuit.ddr_bytes(layers[name]) / ddr.paced_cycles(circuit, layers[name])
        for name, circuit in circuits.items()
    }
    recurrent = any(circuit.feeds_back for circuit in circuits.values())
    if recurrent or sum(demands.values()) <= ddr.bytes_per_cycle:
        return 0
    steps = sum(len(each.timing(layers[name]).step_cycles) for name, each in circuits.items())
    frames = min(_MOST_STEPS // steps, _FRAMES[1])
    if frames < _FRAMES[0]:
        return 0
    nodes = _nodes(circuits, layers, demands, ddr)
    # Equal distances prove nothing: they also occur while a layer that runs ahead fills buffers.
    distances = np.diff(list(islice(_Run(nodes, ddr.bytes_per_cycle).frame_ends(), frames)))
    return round(float(distances[len(distances) // 2 :].mean()))


def _nodes(
    circuits: Circuits,
    layers: Mapping[str, LayerPlan],
    demands: Mapping[str, float],
    ddr: Ddr,
) -> list[_Node]:
    nodes: dict[str, _Node] = {}
    for name, own in links(circuits, layers).items():
        circuit, plan = circuits[name], layers[name]
        timing = circuit.timing(plan)
        steps = len(timing.step_cycles)
        cycles = timing.step_cycles * ddr.paced_cycles(circuit, plan) / circuit.cycles(plan)
        outputs = _Count.of(timing.output.last, steps)
        burst = int(np.bincount(timing.output.last).max())
        room = max(timing.output_room, burst)
        nodes[name] = node = _Node(cycles.tolist(), demands[name], outputs, room)
        for edge, span in zip(own.edges, timing.inputs, strict=True):
            needed, freed = _Count.of(span.first, steps), _Count.of(span.last, steps)
            in_use = max(needed.after(step) - freed.after(step - 1) for step in range(steps))
            room = max(in_use, plan.buffer_pixels, timing.input_room)
            room += edge.capacity_beats // edge.pixel_beats
            source = nodes[edge.tensor.name]
            queue = _Queue(source, node, needed, freed, room, room + freed.after(-1))
            source.readers.append(queue)
            node.sources.append(queue)
    return list(nodes.values())


class _Run:
    def __init__(self, nodes: list[_Node], bytes_per_cycle: float) -> None:
        self._nodes, self._bytes_per_cycle = nodes, bytes_per_cycle
        self._now = 0.0
        self._on_chip: list[tuple[float, int, _Node]] = []
        self._order = {node: index for index, node in enumerate(nodes)}
        # For each layer that reads DDR: when it reaches its goal, and the share of its full speed.
        self._reading: dict[_Node, tuple[float, float]] = {}
        self._next_reader: tuple[float, _Node] = inf, nodes[0]

    def frame_ends(self) -> Iterator[float]:
        last, frames = self._nodes[-1], 0
        for node in self._nodes:
            self._start(node)
        while self._on_chip or self._reading:
            if self._on_chip and self._on_chip[0][0] < self._next_reader[0]:
                self._now, _, node = heapq.heappop(self._on_chip)
            else:
                self._now, node = self._next_reader
                del self._reading[node]
                self._share()
            self._finish(node)
            if last.step == (frames + 1) * len(last.cycles):
                frames += 1
                yield self._now

    def _start(self, node: _Node) -> None:
        """Works on as much of a step as the results have room for."""
        step = node.step
        if node.goal > node.done or any(q.source.sent < q.needed.after(step) for q in node.sources):
            return
        results, room = node.outputs.after(step) - node.made, node.output_room
        room -= node.made - node.sent
        goal = 1 if results <= room else room / results
        if goal <= node.done:
            return
        node.goal = goal
        end = self._now + (goal - node.done) * node.cycles[step % len(node.cycles)]
        if node.bytes_per_cycle:
            self._reading[node] = end, 1
            self._share()
        else:
            heapq.heappush(self._on_chip, (end, self._order[node], node))

    def _finish(self, node: _Node) -> None:
        node.done = node.goal
        if node.done == 1:
            step = node.step
            node.step, node.done, node.goal, node.made = step + 1, 0, 0, node.outputs.after(step)
            for queue in node.sources:
                queue.limit = queue.room + queue.freed.after(step)
                self._send(queue.source)
            self._send(node)
        self._start(node)

    def _send(self, node: _Node) -> None:
        sent = min([node.made, *(queue.limit for queue in node.readers)])
        if sent > node.sent:
            node.sent = sent
            for queue in node.readers:
                self._start(queue.reader)
            self._start(node)

    def _share(self) -> None:
        spare, others = self._bytes_per_cycle, len(self._reading)
        self._next_reader = inf, self._nodes[0]
        for node in sorted(self._reading, key=lambda node: node.bytes_per_cycle):
            rate = min(node.bytes_per_cycle, spare / others)
            spare, others, speed = spare - rate, others - 1, rate / node.bytes_per_cycle
            end, former_speed = self._reading[node]
            end = self._now + (end - self._now) * former_speed / speed
            self._reading[node] = end, speed
            if end < self._next_reader[0]:
                self._next_reader = end, node
