"""Drops pixels and inserts constant ones, with no buffer."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from amaranth import Module, Mux, Signal, Value, unsigned
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out
from numpy.typing import NDArray

from nnef_fpga.hw.block import Resources, Span, Timing, ceil_div
from nnef_fpga.hw.logic import counter, last_step
from nnef_fpga.hw.movement.constant import to_words
from nnef_fpga.hw.parts.fifo import StreamFifo, cheapest_depth, fifo_latency, fifo_resources
from nnef_fpga.hw.parts.links import recode
from nnef_fpga.hw.parts.sequencer import Sequencer, table
from nnef_fpga.quant.network import Ints, Stream


def keeps_order(indices: Ints) -> bool:
    """Whether the indices ascend strictly, but for those that stand for the fill."""
    return bool((np.diff(indices[indices >= 0]) > 0).all())


@dataclass(frozen=True, eq=False)
class Walk:
    """The steps along one axis. Each takes an input's place, gives an output's, or both."""

    takes: NDArray[np.bool_]
    gives: NDArray[np.bool_]

    @staticmethod
    def of(indices: Ints, size: int) -> "Walk":
        """For `indices` that keep the order of `size` places."""
        kept = np.zeros(size, np.bool_)
        kept[indices[indices >= 0]] = True
        fills = np.maximum.accumulate(indices)[indices < 0] + 1
        return Walk(np.insert(np.ones(size, np.bool_), fills, False), np.insert(kept, fills, True))

    def __len__(self) -> int:
        return len(self.takes)

    @cached_property
    def sequencer(self) -> Sequencer:
        return Sequencer(takes=self.takes, gives=self.gives)


def fill_beat(m: Module, fill: Ints, lanes: int, bits: int, step: Value) -> Value:
    """The beats of the pixel `fill`, over and over; `step` moves on to the next."""
    words = to_words(fill[None], lanes, bits)
    index, _ = counter(m, len(words) if np.ptp(fill) else 1, step, "fill_beat")
    return table(m, index, words, unsigned(lanes * bits), "fill")


def fill_resources(fill: Ints, lanes: int, bits: int) -> Resources:
    """Of `fill_beat`, and of choosing between it and the data."""
    depth = ceil_div(len(fill), lanes) if np.ptp(fill) else 1
    words = Resources(lut=lanes * bits * ceil_div(depth, 64) if depth > 8 else 0)
    return words + Resources(lut=lanes * bits + (5 if depth > 1 else 0))


@dataclass(frozen=True, eq=False)
class CropPad:
    """Walks `columns` once for each step of `rows`, at `beats` a step. `fill` is one pixel."""

    source: Stream
    bits: int
    lanes: int
    beats: int
    rows: Walk
    columns: Walk
    fill: Ints

    @property
    def cycles(self) -> int:
        return len(self.rows) * len(self.columns) * self.beats

    @property
    def pads(self) -> bool:
        return not (self.rows.takes.all() and self.columns.takes.all())

    @property
    def latency(self) -> int:
        return fifo_latency(cheapest_depth(self.lanes * self.bits), "lut")

    @property
    def resources(self) -> Resources:
        width = self.lanes * self.bits
        return (
            self.rows.sequencer.resources
            + self.columns.sequencer.resources
            + fifo_resources(width, cheapest_depth(width), "lut")
            + (fill_resources(self.fill, self.lanes, self.bits) if self.pads else Resources())
            + Resources(lut=10)
        )

    @property
    def timing(self) -> Timing:
        taking = np.flatnonzero(np.outer(self.rows.takes, self.columns.takes))
        giving = np.flatnonzero(np.outer(self.rows.gives, self.columns.gives))
        steps = np.full(len(self.rows) * len(self.columns), self.beats)
        waits = Span(np.r_[0, taking[1:]], taking)
        return Timing(steps, (waits,), Span(giving, giving), self.latency, self.latency)


class CropPadBlock(wiring.Component):
    """A beat a cycle. A frame's padding starts only when its first beat is on offer."""

    def __init__(self, shape: CropPad) -> None:
        self._shape = shape
        super().__init__(
            {
                "i0": In(stream.Signature(shape.lanes * shape.source.bits)),
                "o": Out(stream.Signature(shape.lanes * shape.bits)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        shape, width = self._shape, len(self.o.payload)
        m.submodules.queue = queue = StreamFifo(width=width, depth=cheapest_depth(width))
        step = Signal()
        next_column = step & last_step(m, shape.beats, step, "beat")
        next_row = next_column & last_step(m, len(shape.columns), next_column, "column")
        column = shape.columns.sequencer.build(m, next_column, "column")
        row = shape.rows.sequencer.build(m, next_row, "row")
        takes, gives = row["takes"] & column["takes"], row["gives"] & column["gives"]

        payload, waits = recode(self.i0.payload, shape.source, shape.bits), takes
        if shape.pads:
            payload = Mux(takes, payload, fill_beat(m, shape.fill, shape.lanes, shape.bits, step))
            starting = Signal(init=1)
            next_frame = next_row & last_step(m, len(shape.rows), next_row, "row")
            with m.If(step):
                m.d.sync += starting.eq(next_frame)
            waits = takes | starting
        present = self.i0.valid | ~waits
        m.d.comb += [
            step.eq(present & queue.i.ready),
            self.i0.ready.eq(takes & queue.i.ready),
            queue.i.valid.eq(present & gives),
            queue.i.payload.eq(payload),
        ]
        wiring.connect(m, queue.o, wiring.flipped(self.o))
        return m
