"""A recurrent cell: layers that run once for each step, and the state that joins the steps."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from amaranth import Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from nnef_fpga.hw.block import Circuit, DspTrade, F, Resources, Span, Timing, beats, signature
from nnef_fpga.hw.costs import counter_chain
from nnef_fpga.hw.logic import last_step
from nnef_fpga.hw.movement.constant import storages
from nnef_fpga.hw.parts.fifo import StreamFifo, fifo_latency, fifo_resources
from nnef_fpga.hw.parts.lanes import any_lanes
from nnef_fpga.hw.parts.links import recode
from nnef_fpga.hw.plan import Fold
from nnef_fpga.quant.network import Delay, Ints, Stepped


class SteppedCircuit(Circuit[Stepped]):
    """The block of one step, which takes each step for a frame and so needs no count of them."""

    def __init__(self, layer: Stepped, cell: Circuit[Any]) -> None:
        super().__init__(layer)
        self._cell, self.steps_a_frame = cell, layer.steps

    def folds(self, cycles: int) -> Iterable[Fold]:
        """None with `planes`: their long pipeline would lengthen every lap."""
        folds = self._cell.folds(max(cycles // self.layer.steps, 1))
        return (fold for fold in folds if not fold.planes)

    def check(self, fold: Fold) -> None:
        self._cell.check(fold)

    def dsp_trade(self, fold: Fold) -> DspTrade:
        return self._cell.dsp_trade(fold)

    def input_lanes(self, fold: Fold) -> tuple[int, ...]:
        return self._cell.input_lanes(fold)

    def cycles(self, fold: Fold) -> int:
        return self._cell.cycles(fold) * self.layer.steps

    def resources(self, fold: Fold) -> Resources:
        return self._cell.resources(fold)

    def step_timing(self, fold: Fold) -> Timing:
        return self._cell.timing(fold)

    def timing(self, fold: Fold) -> Timing:
        one, steps = self.step_timing(fold), self.layer.steps
        starts = np.arange(steps) * len(one.step_cycles)

        def span(own: Span) -> Span:
            return Span(*(np.add.outer(starts, ends).ravel() for ends in (own.first, own.last)))

        def delays(own: int | Ints) -> int | Ints:
            return np.tile(own, steps) if np.ndim(own) else own

        return replace(
            one,
            step_cycles=np.tile(np.asarray(one.step_cycles, float), steps),
            inputs=tuple(map(span, one.inputs)),
            output=span(one.output),
            first_delay=delays(one.first_delay),
            last_delay=delays(one.last_delay),
        )

    def weight_bytes(self) -> int:
        return self._cell.weight_bytes()

    def streamed_folds(self, cycles: int, most_bytes: float) -> Iterable[Fold]:
        steps = self.layer.steps
        return self._cell.streamed_folds(max(cycles // steps, 1), most_bytes / steps)

    def nearby_folds(self, fold: F) -> Iterable[F]:
        return self._cell.nearby_folds(fold)

    def compressed(self, fold: F) -> F | None:
        return self._cell.compressed(fold)

    def ddr_bytes(self, fold: Fold) -> int:
        return self._cell.ddr_bytes(fold) * self.layer.steps

    def block(self, fold: Fold) -> wiring.Component:
        return self._cell.block(fold)

    def weight_image(self, fold: Fold) -> bytes:
        return self._cell.weight_image(fold)


class DelayCircuit(Circuit[Delay]):
    feeds_back = True

    def __init__(self, layer: Delay) -> None:
        super().__init__(layer)
        self.steps_a_frame, self._state = layer.steps, layer.inputs[0]

    def _beats(self, fold: Fold) -> int:
        """Of one step."""
        return self._state.pixels * beats(self._state, fold.lanes)

    def _depth(self, fold: Fold) -> int:
        """A whole step, and what is in flight through a FIFO at full rate."""
        return self._beats(fold) + 4

    def folds(self, cycles: int) -> Iterator[Fold]:
        pixels = self._state.pixels * (self.layer.steps + 1)
        for lanes in any_lanes(self._state.channels, cycles // pixels):
            for buffer in storages(self._beats(Fold(lanes=lanes))):
                yield Fold(lanes=lanes, buffer=buffer)

    def cycles(self, fold: Fold) -> int:
        return self._beats(fold) * (self.layer.steps + 1)

    def resources(self, fold: Fold) -> Resources:
        width = fold.lanes * self.layer.output.bits
        counters = counter_chain(self._beats(fold)) + counter_chain(self.layer.steps)
        return (
            fifo_resources(width, self._depth(fold), fold.buffer) + counters + Resources(width + 10)
        )

    def step_timing(self, fold: Fold) -> Timing:
        each = Span.each(self._state.pixels)
        return self._timing(fold, self._state.pixels, (each,), each)

    def timing(self, fold: Fold) -> Timing:
        first, all_steps = self._state.pixels, self.layer.output.pixels
        later = np.arange(all_steps) + first
        inputs = Span.each(first), Span(later, later)
        return self._timing(fold, first + all_steps, inputs, Span.each(all_steps))

    def _timing(self, fold: Fold, pixels: int, inputs: tuple[Span, ...], output: Span) -> Timing:
        delay = fifo_latency(self._depth(fold), fold.buffer)
        return Timing(np.full(pixels, beats(self._state, fold.lanes)), inputs, output, delay, delay)

    def block(self, fold: Fold) -> wiring.Component:
        width = fold.lanes * self.layer.output.bits
        held = StreamFifo(width=width, depth=self._depth(fold), storage=fold.buffer)
        return DelayBlock(self.layer, lanes=fold.lanes, step_beats=self._beats(fold), held=held)


class DelayBlock(wiring.Component):
    """Passes a frame of `i0` through `held`, and then `i1`, whose last step it drops.

    So a frame starts only when the one before has left the cell.
    """

    def __init__(self, layer: Delay, *, lanes: int, step_beats: int, held: StreamFifo) -> None:
        self._layer, self._step_beats, self._held = layer, step_beats, held
        ports = {f"i{n}": In(signature(stream, lanes)) for n, stream in enumerate(layer.inputs)}
        super().__init__({**ports, "o": Out(signature(layer.output, lanes))})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        layer = self._layer
        m.submodules.held = held = self._held
        wiring.connect(m, held.o, wiring.flipped(self.o))

        starting, taken, stepped = Signal(init=1), Signal(), Signal()
        step_ends = last_step(m, self._step_beats, taken, "beat")
        dropping = last_step(m, layer.steps, stepped, "step")
        first, later = (
            recode(port.payload, stream, layer.output.bits)
            for port, stream in zip((self.i0, self.i1), layer.inputs, strict=True)
        )
        offered = Mux(starting, self.i0.valid, self.i1.valid)
        room = held.i.ready | (dropping & ~starting)
        m.d.comb += [
            self.i0.ready.eq(starting & room),
            self.i1.ready.eq(~starting & room),
            taken.eq(offered & room),
            stepped.eq(taken & step_ends & ~starting),
            held.i.valid.eq(offered & (starting | ~dropping)),
            held.i.payload.eq(Mux(starting, first, later)),
        ]
        with m.If(taken & step_ends):
            m.d.sync += starting.eq(dropping & ~starting)
        return m
