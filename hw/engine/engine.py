"""The block of every windowed layer: line buffer, arithmetic, accumulators and requantizers."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from amaranth import Cat, Const, Module, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from nnef_fpga.hw.block import Resources, Span, Timing, ceil_div, code_stream
from nnef_fpga.hw.engine.accumulator import ACCUMULATOR_LATENCY, Accumulation, Accumulator
from nnef_fpga.hw.engine.reorder import REORDER_LATENCY, Order, Reorder, Trim
from nnef_fpga.hw.engine.window import WINDOW_LATENCY, LineBuffer, Reads, line_buffer_resources
from nnef_fpga.hw.logic import flagged, named, split
from nnef_fpga.hw.parts.fifo import CREDIT_LATENCY, CreditFifo, credit_depth, credit_fifo_resources
from nnef_fpga.hw.plan import Storage
from nnef_fpga.quant.network import Stream


def pass_cycles(steps: int, tile: int, beats: int) -> int:
    """Each pixel's last step waits until the `beats` of results before it have left."""
    return (tile - 1) * beats + max((steps - 1) * tile + 1, beats)


@dataclass(frozen=True)
class Schedule:
    """What an `Engine` does in each cycle, and what that costs, its arithmetic aside."""

    reads: Reads
    accumulation: Accumulation
    output: Stream
    sum_latency: int
    rounding_latency: int
    storage: Storage

    @property
    def pass_cycles(self) -> int:
        return pass_cycles(self.reads.steps, self.reads.tile, self.accumulation.beats)

    @property
    def group_cycles(self) -> int:
        return self.reads.passes * self.pass_cycles

    @property
    def to_last_step(self) -> int:
        """Cycles from a group's first read to the last step of its first pixel's first pass."""
        return (self.reads.steps - 1) * self.reads.tile

    @property
    def claim(self) -> int:
        """The beats of the output's FIFO that are claimed at once."""
        return self.accumulation.beats

    @property
    def latency(self) -> int:
        """From a last step to its first codes."""
        return self.sum_latency + ACCUMULATOR_LATENCY + self.rounding_latency

    @property
    def fifo_depth(self) -> int:
        """Room for all results under way, and for a pass to finish while the last one leaves."""
        beats = self.accumulation.beats
        spacing = beats if self.reads.tile > 1 else self.pass_cycles
        under_way = ceil_div(credit_depth(self.latency, beats), spacing) * beats
        return max(under_way, 2 * beats)

    @cached_property
    def order(self) -> Order:
        a, group = self.accumulation, self.reads.sweep.group
        pixel_beats = ceil_div(self.output.channels, a.lanes)
        leaving = group * pixel_beats + REORDER_LATENCY
        burst = a.tile * a.beats
        passes, rest = divmod(leaving, self.pass_cycles)
        return Order(
            bits=a.lanes * self.output.bits,
            pixels=self.output.pixels,
            pixel_beats=pixel_beats,
            group=group,
            passes=a.passes,
            pass_beats=a.pixel_beats,
            overlap=passes * burst + min(rest, burst),
            storage=self.storage,
        )

    def resources(self) -> Resources:
        return (
            line_buffer_resources(self.reads)
            + self.accumulation.resources()
            + credit_fifo_resources(self.order.bits, self.fifo_depth)
            + self.order.resources()
            + Resources(lut=6)
        )

    def timing(self) -> Timing:
        reads, a, order = self.reads, self.accumulation, self.order
        groups, places = np.divmod(np.arange(self.output.pixels), order.group)
        delay = WINDOW_LATENCY + self.to_last_step + self.latency + CREDIT_LATENCY
        later_passes = (a.passes - 1) * self.pass_cycles
        if order.shuffled:
            delay += later_passes + order.group * order.pass_beats - 1 + REORDER_LATENCY
            first = delay + places * order.pixel_beats
            last = first + order.pixel_beats
        else:
            first = delay + places * order.pass_beats
            last = first + later_passes + order.pixel_beats - (a.passes - 1) * order.pass_beats
        held = self.fifo_depth + order.depth * order.shuffled
        return Timing(
            step_cycles=np.full(order.groups, self.group_cycles),
            inputs=(reads.sweep.span,),
            output=Span(groups, groups),
            first_delay=first,
            last_delay=last - self.group_cycles,
            stored=True,
            head_start=(reads.words - 1) * reads.eager,
            input_room=reads.depth // reads.words,
            output_room=held * order.group / order.group_beats,
        )


def finish(
    m: Module, schedule: Schedule, requantizer: wiring.Component, o: stream.Interface
) -> tuple[Accumulator, CreditFifo]:
    """Adds all between the sums and `o`. The caller feeds the accumulator and claims the FIFO."""
    order, a = schedule.order, schedule.accumulation
    m.submodules.accumulator = accumulator = Accumulator(a)
    m.submodules.requantizer = requantizer
    m.submodules.queue = results = CreditFifo(
        width=order.bits, depth=schedule.fifo_depth, claim=schedule.claim
    )
    m.submodules.order = ordered = Reorder(order) if order.shuffled else Trim(order)
    wiring.connect(m, results.o, ordered.i)
    wiring.connect(m, ordered.o, o)
    wanted = len(requantizer.accumulators) // a.lanes
    m.d.comb += [
        requantizer.accumulators.eq(
            Cat(result[:wanted] for result in split(accumulator.results, a.shape.width))
        ),
        requantizer.group.eq(accumulator.group),
        results.data.eq(requantizer.codes),
        results.write.eq(flagged(m, accumulator.valid, schedule.rounding_latency)),
    ]
    return accumulator, results


class Engine(wiring.Component):
    """Runs a `Schedule`, a step a cycle.

    `arithmetic` turns `codes`, and `weights` if there are any, into `sums`. Each word of `weights`
    serves one tile; if that component has an input, it becomes the port `w`. From the arithmetic
    to the output's FIFO nothing stalls: a pass ends only when its results have room there.
    """

    def __init__(
        self,
        schedule: Schedule,
        *,
        arithmetic: wiring.Component,
        requantizer: wiring.Component,
        weights: wiring.Component | None = None,
    ) -> None:
        self._schedule = schedule
        self._arithmetic = arithmetic
        self._requantizer = requantizer
        self._weights = weights
        ports = {
            "i0": In(stream.Signature(data.ArrayLayout(schedule.reads.bits, schedule.reads.simd))),
            "o": Out(code_stream(schedule.output, schedule.accumulation.lanes)),
        }
        if weights is not None and "i" in weights.signature.members:
            ports["w"] = weights.signature.members["i"]
        super().__init__(ports)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        schedule = self._schedule
        m.submodules.window = window = LineBuffer(schedule.reads)
        m.submodules.arithmetic = arithmetic = self._arithmetic
        wiring.connect(m, wiring.flipped(self.i0), window.i)
        accumulator, results = finish(m, schedule, self._requantizer, wiring.flipped(self.o))

        read = window.o.payload
        step = named(m, window.o.valid & window.o.ready, "step")
        ready = ~read.last | (results.room & self._drained(m, results.reserve))
        if self._weights is not None:
            m.submodules.store = weights = self._weights
            if "w" in self.signature.members:
                wiring.connect(m, wiring.flipped(self.w), weights.i)
            ready &= weights.o.valid
            m.d.comb += [
                weights.o.ready.eq(step & read.tile_end),
                arithmetic.weights.eq(weights.o.payload),
            ]
        m.d.comb += [
            window.o.ready.eq(ready),
            results.reserve.eq(step & read.last),
            arithmetic.codes.eq(read.codes),
            accumulator.sums.eq(arithmetic.sums),
            accumulator.step.eq(flagged(m, step, schedule.sum_latency)),
            accumulator.first.eq(flagged(m, read.first, schedule.sum_latency)),
            accumulator.done.eq(flagged(m, results.reserve, schedule.sum_latency)),
        ]
        return m

    def _drained(self, m: Module, last_step: Value) -> Value:
        """Whether the accumulators can take another last step."""
        reads, beats = self._schedule.reads, self._schedule.accumulation.beats
        if beats == 1 or (reads.tile == 1 and reads.steps >= beats):
            return Const(1)
        wait = Signal(range(-1, beats - 1), init=-1)
        with m.If(last_step):
            m.d.sync += wait.eq(beats - 2)
        with m.Elif(~wait[-1]):
            m.d.sync += wait.eq(wait - 1)
        return wait[-1]
