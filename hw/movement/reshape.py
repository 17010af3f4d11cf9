"""The same codes in the same order, cut into other pixels."""

from collections.abc import Iterator
from functools import cached_property
from typing import Generic

import numpy as np
from amaranth import Module
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from nnef_fpga.hw.block import Circuit, L, Resources, Span, Timing, ceil_div, code_stream
from nnef_fpga.hw.parts.converter import Converter, converter_latency, converter_resources
from nnef_fpga.hw.parts.lanes import (
    codes_of,
    fast_enough,
    gapless_lanes,
    is_gapless,
    require_gapless,
)
from nnef_fpga.hw.parts.links import link, recode
from nnef_fpga.hw.plan import Fold
from nnef_fpga.quant.network import Ints, Reshape


class FlatCircuit(Circuit[L], Generic[L]):
    """A layer that moves a frame's codes in order, at an even pace."""

    def even_timing(self, fold: Fold, first_delay: int, last_delay: int) -> Timing:
        shares, spans = self._steps
        return Timing(shares * self.cycles(fold), spans[:-1], spans[-1], first_delay, last_delay)

    @cached_property
    def _steps(self) -> tuple[np.ndarray, tuple[Span, ...]]:
        """A step ends wherever a pixel of any stream does. Gives each step's share of a frame."""
        streams = (*self.layer.inputs, self.layer.output)
        edges: list[Ints] = [np.arange(s.pixels + 1) * s.channels for s in streams]
        cuts, _ = np.unique(np.concatenate(edges), return_counts=True)  # Sorting beats hashing.
        places = [np.searchsorted(cuts, edge) for edge in edges]
        return np.diff(cuts) / cuts[-1], tuple(Span(at[:-1], at[1:] - 1) for at in places)


class ReshapeCircuit(FlatCircuit[Reshape]):
    """Wires, or with `simd` above 1 and unlike `lanes`, a converter from `simd` lanes.

    With `simd` at 1, the input has the output's lanes wherever that leaves no gaps in it.
    """

    def input_lanes(self, fold: Fold) -> tuple[int, ...]:
        same = fold.simd == 1 and is_gapless(self.layer.inputs[0], fold.lanes)
        return (fold.lanes if same else fold.simd,)

    def folds(self, cycles: int) -> Iterator[Fold]:
        source, output = self.layer.inputs[0], self.layer.output
        takes, gives = gapless_lanes(source), gapless_lanes(output)
        shared = [
            n for n in sorted({*takes, *gives}) if is_gapless(source, n) and is_gapless(output, n)
        ]
        codes = codes_of(output)
        wires = fast_enough(shared, codes, cycles)
        yield from (Fold(lanes=lanes) for lanes in wires)
        for lanes in fast_enough(gives, codes, cycles)[:3]:
            for simd in fast_enough(takes, codes, cycles)[:3]:
                if min(lanes, simd) > max(wires, default=0):
                    yield Fold(lanes=lanes, simd=simd)

    def check(self, fold: Fold) -> None:
        require_gapless(self.layer.output, fold.lanes, "lanes")
        require_gapless(self.layer.inputs[0], fold.simd, "simd")

    def cycles(self, fold: Fold) -> int:
        return ceil_div(codes_of(self.layer.output), min(fold.lanes, *self.input_lanes(fold)))

    def resources(self, fold: Fold) -> Resources:
        output = self.layer.output
        (simd,) = self.input_lanes(fold)
        return converter_resources(codes_of(output), output.bits, simd, fold.lanes)

    def timing(self, fold: Fold) -> Timing:
        (simd,) = self.input_lanes(fold)
        latency = converter_latency(codes_of(self.layer.output), simd, fold.lanes)
        return self.even_timing(fold, ceil_div(fold.lanes, simd) - 1 + latency, latency)

    def block(self, fold: Fold) -> wiring.Component:
        return ReshapeBlock(self.layer, simd=self.input_lanes(fold)[0], lanes=fold.lanes)


class ReshapeBlock(wiring.Component):
    """Converts the lanes of a whole frame as if it were one pixel. `ready` passes straight back."""

    def __init__(self, layer: Reshape, *, simd: int, lanes: int) -> None:
        self._layer, self._simd, self._lanes = layer, simd, lanes
        super().__init__(
            {
                "i0": In(code_stream(layer.inputs[0], simd)),
                "o": Out(code_stream(layer.output, lanes)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        source, output = self._layer.inputs[0], self._layer.output
        m.submodules.converter = converter = Converter(
            channels=codes_of(output), bits=output.bits, lanes_in=self._simd, lanes_out=self._lanes
        )
        link(m, self.i0, converter.i, recode(self.i0.payload, source, output.bits))
        wiring.connect(m, converter.o, wiring.flipped(self.o))
        return m
