"""Joins the channels of several streams."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import accumulate, pairwise

import numpy as np
from amaranth import Cat, Module, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from numpy.typing import ArrayLike

from nnef_fpga.hw.block import Circuit, Resources, Span, Timing, beats, ceil_div, code_stream
from nnef_fpga.hw.logic import choice_luts, choose, named
from nnef_fpga.hw.parts.fifo import (
    SKID_DEPTH,
    StreamFifo,
    cheapest_depth,
    fifo_latency,
    fifo_resources,
)
from nnef_fpga.hw.parts.lanes import any_lanes
from nnef_fpga.hw.parts.links import recode
from nnef_fpga.hw.parts.sequencer import Sequencer
from nnef_fpga.hw.plan import Fold
from nnef_fpga.quant.network import Concat


@dataclass(frozen=True)
class _Layout:
    """Where inputs of `channels` lie in the output's beats."""

    channels: tuple[int, ...]
    lanes: int

    @cached_property
    def starts(self) -> list[int]:
        return list(accumulate(self.channels, initial=0))

    @cached_property
    def taking(self) -> list[range]:
        """For each input, the output beats that take a beat of it."""
        return [
            range(start // self.lanes, start // self.lanes + ceil_div(count, self.lanes))
            for start, count in zip(self.starts, self.channels, strict=False)
        ]

    @cached_property
    def bands(self) -> list[tuple[range, list[int]]]:
        """Ranges of lanes that are switched together, each with the inputs that it carries."""
        edges = sorted({start % self.lanes for start in self.starts} | {self.lanes})
        return [
            (
                range(low, high),
                [
                    index
                    for index, (start, end) in enumerate(pairwise(self.starts))
                    if start + (low - start) % self.lanes < end
                ],
            )
            for low, high in pairwise(edges)
        ]

    def sequencer(self) -> Sequencer:
        """For each output beat, which inputs it takes, and which of its inputs each band shows."""
        beat = np.arange(ceil_div(self.starts[-1], self.lanes))
        columns: dict[str, ArrayLike] = {
            f"takes{index}": (beat >= taken.start) & (beat < taken.stop)
            for index, taken in enumerate(self.taking)
        }
        for band, inputs in self.bands:
            later = [self.starts[index] for index in inputs[1:]]
            columns[f"band{band.start}"] = np.searchsorted(
                later, beat * self.lanes + band.start, side="right"
            )
        return Sequencer(**columns)


@lru_cache(maxsize=4096)
def _layout(channels: tuple[int, ...], lanes: int) -> _Layout:
    return _Layout(channels, lanes)


class ConcatCircuit(Circuit[Concat]):
    def _layout(self, fold: Fold) -> _Layout:
        return _layout(tuple(source.channels for source in self.layer.inputs), fold.lanes)

    def input_lanes(self, fold: Fold) -> tuple[int, ...]:
        return tuple(min(fold.lanes, source.channels) for source in self.layer.inputs)

    def folds(self, cycles: int) -> Iterator[Fold]:
        output = self.layer.output
        return (Fold(lanes=n) for n in any_lanes(output.channels, cycles // output.pixels))

    def cycles(self, fold: Fold) -> int:
        return self.layer.output.pixels * beats(self.layer.output, fold.lanes)

    def resources(self, fold: Fold) -> Resources:
        layout, output = self._layout(fold), self.layer.output
        switches = sum(len(band) * choice_luts(len(inputs)) for band, inputs in layout.bands)
        count = beats(output, fold.lanes)
        sequencing = len(layout.channels) + count.bit_length() if count > 1 else 0
        control = 2 + len(layout.channels) + sequencing
        width = fold.lanes * output.bits
        queue = fifo_resources(width, cheapest_depth(width), "lut")
        if cheapest_depth(width) == SKID_DEPTH:  # Its LUTs have room for a choice of two.
            switches -= sum(len(band) for band, inputs in layout.bands if len(inputs) == 2)
        return queue + Resources(lut=switches * output.bits + control)

    def latency(self, fold: Fold) -> int:
        return fifo_latency(cheapest_depth(fold.lanes * self.layer.output.bits), "lut")

    def timing(self, fold: Fold) -> Timing:
        """A step for each run of beats that takes from the same inputs."""
        taking, output = self._layout(fold).taking, self.layer.output
        edges = {edge for taken in taking for edge in (taken.start, taken.stop)}
        cuts = sorted(edges | {beats(output, fold.lanes)})
        first = np.arange(output.pixels) * (len(cuts) - 1)
        spans = (Span(first + cuts.index(t.start), first + cuts.index(t.stop) - 1) for t in taking)
        delay = self.latency(fold)
        steps = np.tile(np.diff(cuts), output.pixels)
        return Timing(steps, tuple(spans), Span(first, first + len(cuts) - 2), delay, delay)

    def block(self, fold: Fold) -> wiring.Component:
        return ConcatBlock(self.layer, self._layout(fold))


class ConcatBlock(wiring.Component):
    """An output beat a cycle, whatever the inputs' channels.

    An input that starts inside a beat is shifted by a fixed number of lanes, and the codes that
    spill over wait in a register for the next beat.
    """

    def __init__(self, layer: Concat, layout: _Layout) -> None:
        self._layer, self._layout = layer, layout
        inputs = {
            f"i{index}": In(code_stream(source, min(layout.lanes, source.channels)))
            for index, source in enumerate(layer.inputs)
        }
        super().__init__({**inputs, "o": Out(code_stream(layer.output, layout.lanes))})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        layout, bits = self._layout, self._layer.output.bits
        width = self.o.payload.shape().size
        m.submodules.queue = queue = StreamFifo(width=width, depth=cheapest_depth(width))
        step = queue.i.valid & queue.i.ready
        now = layout.sequencer().build(m, step, "beat")

        present, aligned = [], []
        for index, source in enumerate(self._layer.inputs):
            port, takes = getattr(self, f"i{index}"), now[f"takes{index}"]
            present.append(port.valid | ~takes)
            m.d.comb += port.ready.eq(step & takes)
            codes = recode(port.payload, source, bits)
            shift = layout.starts[index] % layout.lanes * bits
            spilt = Signal(shift, reset_less=True, name=f"spilt{index}")
            with m.If(step):
                m.d.sync += spilt.eq(codes[width - shift :])
            aligned.append(named(m, Cat(spilt, codes), f"aligned{index}"))

        pieces: list[Value] = []
        for band, inputs in layout.bands:
            options = [aligned[index][band.start * bits : band.stop * bits] for index in inputs]
            if options:
                pieces.append(choose(m, now[f"band{band.start}"], options))
        m.d.comb += [queue.i.valid.eq(Cat(present).all()), queue.i.payload.eq(Cat(pieces))]
        wiring.connect(m, queue.o, wiring.flipped(self.o))
        return m
