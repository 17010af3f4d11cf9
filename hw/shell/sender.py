"""Packs the output tensors into the output port's beats."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from amaranth import Cat, Module, Mux
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from nnef_fpga.hw.block import Circuit, Resources, Span, Timing, ceil_div, code_stream
from nnef_fpga.hw.logic import last_step
from nnef_fpga.hw.movement.concat import ConcatCircuit
from nnef_fpga.hw.parts.converter import Converter, converter_latency, converter_resources
from nnef_fpga.hw.parts.fifo import SKID_DEPTH, StreamFifo, fifo_resources
from nnef_fpga.hw.parts.lanes import codes_of, gapless_lanes, require_gapless
from nnef_fpga.hw.parts.links import link, recode
from nnef_fpga.hw.plan import Fold
from nnef_fpga.hw.shell.ports import Send, lanes_to_offer, shares_of
from nnef_fpga.hw.shell.transport import widening_resources
from nnef_fpga.quant.network import Concat, Stream


class SendCircuit(Circuit[Send]):
    """Joins the tensors' shares of each round at `simd` codes a beat. The port fixes `lanes`.

    The join is part of this layer, so that the FIFOs before it count the tensors' own pixels: a
    share may be a whole frame.
    """

    def __init__(self, layer: Send) -> None:
        super().__init__(layer)
        tensors = layer.inputs
        self.shares = tuple(shares_of(tensors, "%out"))
        low, high = min(t.low for t in tensors), max(t.high for t in tensors)
        channels = sum(share.channels for share in self.shares)
        self.rounds = Stream("%out.rounds", self.shares[0].pixels, 1, channels, low, high)
        self.join = ConcatCircuit(Concat(self.shares, self.rounds)) if len(tensors) > 1 else None

    @cached_property
    def _most_simd(self) -> int:
        """A share of several pixels gives at most a pixel a cycle."""
        pairs = zip(self.layer.inputs, self.shares, strict=True)
        return min(
            (t.channels for t, share in pairs if share is not t), default=self.rounds.channels
        )

    def input_lanes(self, fold: Fold) -> tuple[int, ...]:
        return tuple(
            min(fold.simd, tensor.channels)
            if share is tensor
            else next(lanes for lanes in gapless_lanes(tensor) if lanes >= fold.simd)
            for tensor, share in zip(self.layer.inputs, self.shares, strict=True)
        )

    def folds(self, cycles: int) -> Iterator[Fold]:
        lanes = self.layer.port_lanes
        choices = {*lanes_to_offer(self.rounds, lanes)}
        if self.rounds.pixels == 1:
            choices.add(min(self._most_simd, lanes))
        return (Fold(lanes=lanes, simd=n) for n in sorted(choices) if n <= self._most_simd)

    def check(self, fold: Fold) -> None:
        if fold.lanes != self.layer.port_lanes:
            raise ValueError(
                f"lanes must be the port's {self.layer.port_lanes}; only simd can be chosen"
            )
        if fold.simd > self._most_simd:
            raise ValueError(f"simd can be at most {self._most_simd}")
        require_gapless(self.rounds, fold.simd, "simd")

    def cycles(self, fold: Fold) -> int:
        return max(self.layer.frame_beats, ceil_div(codes_of(self.rounds), fold.simd))

    def resources(self, fold: Fold) -> Resources:
        codes, bits = codes_of(self.rounds), min(self.rounds.bits, self.layer.code_bits)
        _, in_shell = widening_resources(self.layer.port_bits)
        total = (
            converter_resources(codes, bits, fold.simd, fold.lanes)
            + fifo_resources(fold.lanes * bits, SKID_DEPTH, "lut")
            + Resources(lut=4 if codes % fold.lanes else 0)
            + in_shell
        )
        for share, lanes in zip(self.shares, self.input_lanes(fold), strict=True):
            total += converter_resources(share.channels, share.bits, lanes, fold.simd)
        return total + self.join.resources(Fold(lanes=fold.simd)) if self.join else total

    def timing(self, fold: Fold) -> Timing:
        """A step for each run of joined beats that takes from the same pixels."""
        simd, round_beats = fold.simd, ceil_div(self.rounds.channels, fold.simd)
        rounds = np.arange(self.rounds.pixels)[:, None] * round_beats
        taking, start = [], 0
        for tensor, share in zip(self.layer.inputs, self.shares, strict=True):
            firsts = np.arange(0, share.channels, tensor.channels)
            edges = (firsts // simd, (firsts + tensor.channels - 1) // simd + 1)
            taking.append([(rounds + start // simd + edge).ravel() for edge in edges])
            start += share.channels
        beats = self.rounds.pixels * round_beats
        cuts = np.concatenate([[beats], *(edge for pair in taking for edge in pair)])
        cuts, _ = np.unique(cuts, return_counts=True)  # Sorts; hashing a large image is far slower.
        spans = (Span(np.searchsorted(cuts, a), np.searchsorted(cuts, b) - 1) for a, b in taking)
        latency = 1 + converter_latency(codes_of(self.rounds), simd, fold.lanes)
        if self.join:
            latency += self.join.latency(Fold(lanes=simd))
            latency += converter_latency(self.shares[0].channels, self.input_lanes(fold)[0], simd)
        return Timing(
            np.diff(cuts) * self.cycles(fold) / beats,
            tuple(spans),
            Span(np.array([0]), np.array([len(cuts) - 2])),
            ceil_div(fold.lanes, simd) - 1 + latency,
            latency,
        )

    def block(self, fold: Fold) -> wiring.Component:
        return Sender(self, fold)


class Sender(wiring.Component):
    """Fills a frame's last beat with zeros."""

    def __init__(self, circuit: SendCircuit, fold: Fold) -> None:
        self._circuit, self._simd, self._lanes = circuit, fold.simd, circuit.input_lanes(fold)
        inputs = {
            f"i{index}": In(code_stream(tensor, self._lanes[index]))
            for index, tensor in enumerate(circuit.layer.inputs)
        }
        super().__init__({**inputs, "o": Out(code_stream(circuit.layer.output, fold.lanes))})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        layer, rounds = self._circuit.layer, self._circuit.rounds
        m.submodules.converter = converter = Converter(
            channels=codes_of(rounds),
            bits=rounds.bits,
            lanes_in=self._simd,
            lanes_out=layer.port_lanes,
        )
        beat = converter.o.payload.as_value()
        m.submodules.skid = skid = StreamFifo(width=len(beat), depth=SKID_DEPTH)
        if used := codes_of(rounds) % layer.port_lanes * rounds.bits:
            last = last_step(m, layer.frame_beats, skid.i.valid & skid.i.ready)
            beat = Cat(beat[:used], Mux(last, 0, beat[used:]))
        wiring.connect(m, self._joined(m), converter.i)
        link(m, converter.o, skid.i, beat)
        link(m, skid.o, self.o, recode(skid.o.payload, rounds, layer.code_bits))
        return m

    def _joined(self, m: Module) -> stream.Interface:
        if self._circuit.join is None:
            return wiring.flipped(self.i0)
        m.submodules.join = join = self._circuit.join.block(Fold(lanes=self._simd))
        for index, share in enumerate(self._circuit.shares):
            m.submodules[f"lanes{index}"] = converter = Converter(
                channels=share.channels,
                bits=share.bits,
                lanes_in=self._lanes[index],
                lanes_out=min(self._simd, share.channels),
            )
            wiring.connect(m, wiring.flipped(getattr(self, f"i{index}")), converter.i)
            wiring.connect(m, converter.o, getattr(join, f"i{index}"))
        return join.o
