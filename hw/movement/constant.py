"""Frames that are known when the design is built, and state that starts as one."""

from collections.abc import Iterator

import numpy as np
from amaranth import Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from nnef_fpga.hw.block import Circuit, Resources, Span, Timing, beats, ceil_div, signature
from nnef_fpga.hw.costs import counter_chain
from nnef_fpga.hw.logic import counter, flagged, last_step, registered
from nnef_fpga.hw.parts.fifo import StreamFifo, fifo_latency, fifo_resources
from nnef_fpga.hw.parts.lanes import any_lanes
from nnef_fpga.hw.parts.links import link, recode
from nnef_fpga.hw.parts.memory import rom, rom_resources
from nnef_fpga.hw.plan import Fold, Storage
from nnef_fpga.quant.network import Constant, Ints, State, Stream

_WORTH_A_BRAM = 128
"""Words of a memory below which block RAM is not offered."""


def to_words(pixels: Ints, lanes: int, bits: int) -> list[int]:
    """The beats of `pixels[pixel, channel]`. Spare lanes repeat the last channel."""
    padded = np.pad(pixels, ((0, 0), (0, -pixels.shape[1] % lanes)), mode="edge")
    rows = (padded & ((1 << bits) - 1)).reshape(-1, lanes).tolist()
    return [sum(code << bits * lane for lane, code in enumerate(row)) for row in rows]


def storages(words: int) -> tuple[Storage, ...]:
    return ("lut", "bram") if words >= _WORTH_A_BRAM else ("lut",)


class _Pattern:
    """The shortest piece that a constant frame repeats: one code, one pixel, one row, or all."""

    def __init__(self, tensor: Stream, codes: Ints) -> None:
        self._bits = tensor.bits
        frame = np.reshape(codes, (tensor.height, tensor.width, tensor.channels))
        pieces = (frame[:1, :1, :1], frame[:1, :1], frame[:1], frame)
        piece = next(piece for piece in pieces if (frame == piece).all())
        self._pixels = piece.reshape(-1, piece.shape[2])

    def depth(self, lanes: int) -> int:
        return len(self._pixels) * ceil_div(self._pixels.shape[1], lanes)

    def latency(self, fold: Fold) -> int:
        return 0 if self.depth(fold.lanes) == 1 else 1 + (fold.weights == "bram")

    def resources(self, fold: Fold) -> Resources:
        depth = self.depth(fold.lanes)
        if depth == 1:
            return Resources()
        width = fold.lanes * self._bits
        memory = rom_resources(depth, width, _storage(fold))
        if depth <= 3:  # There are only so many functions of so few addresses.
            memory = Resources(lut=min(memory.lut, 2**depth - 3), bram36=memory.bram36)
        return memory + Resources(lut=7) + counter_chain(depth)

    def source(self, fold: Fold) -> "ConstantBlock":
        words = to_words(self._pixels, fold.lanes, self._bits)
        return ConstantBlock(words=words, width=fold.lanes * self._bits, storage=_storage(fold))


def _storage(fold: Fold) -> Storage:
    if fold.weights == "ddr":
        raise ValueError('weights must be "lut" or "bram"')
    return fold.weights


class ConstantCircuit(Circuit[Constant]):
    def __init__(self, layer: Constant) -> None:
        super().__init__(layer)
        self._pattern = _Pattern(layer.output, layer.codes)

    def folds(self, cycles: int) -> Iterator[Fold]:
        output = self.layer.output
        for lanes in any_lanes(output.channels, cycles // output.pixels):
            for storage in storages(self._pattern.depth(lanes)):
                yield Fold(lanes=lanes, weights=storage)

    def check(self, fold: Fold) -> None:
        _storage(fold)

    def cycles(self, fold: Fold) -> int:
        return self.layer.output.pixels * beats(self.layer.output, fold.lanes)

    def resources(self, fold: Fold) -> Resources:
        return self._pattern.resources(fold)

    def timing(self, fold: Fold) -> Timing:
        output, delay = self.layer.output, self._pattern.latency(fold)
        steps = np.full(output.pixels, beats(output, fold.lanes))
        return Timing(steps, (), Span.each(output.pixels), delay, delay)

    def block(self, fold: Fold) -> wiring.Component:
        return self._pattern.source(fold)


class ConstantBlock(wiring.Component):
    """Sends `words` over and over, one a cycle."""

    def __init__(self, *, words: list[int], width: int, storage: Storage) -> None:
        self._words = words
        self._storage: Storage = storage
        super().__init__({"o": Out(stream.Signature(width))})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        if len(self._words) == 1:
            m.d.comb += [self.o.payload.eq(self._words[0]), self.o.valid.eq(1)]
            return m
        m.submodules.rom = cells = rom(self._words, len(self.o.payload), self._storage)
        reader = cells.read_port()
        advance = ~self.o.valid | self.o.ready
        address, _ = counter(m, len(self._words), advance, "address")
        extra = int(self._storage == "bram")
        m.d.comb += [
            reader.addr.eq(address),
            reader.en.eq(advance),
            self.o.payload.eq(registered(m, reader.data, extra, when=advance)),
            self.o.valid.eq(flagged(m, advance, 1 + extra, when=advance)),
        ]
        return m


class StateCircuit(Circuit[State]):
    """`timing` relates each frame of the input to the next frame of the output."""

    feeds_back = True

    def __init__(self, layer: State) -> None:
        super().__init__(layer)
        self._initial = _Pattern(layer.output, layer.initial)

    def _depth(self, fold: Fold) -> int:
        """A whole frame, and what is in flight through a FIFO at full rate."""
        return self.cycles(fold) + 4

    def folds(self, cycles: int) -> Iterator[Fold]:
        output = self.layer.output
        for lanes in any_lanes(output.channels, cycles // output.pixels):
            for buffer in storages(output.pixels * beats(output, lanes)):
                for weights in storages(self._initial.depth(lanes)):
                    yield Fold(lanes=lanes, buffer=buffer, weights=weights)

    def check(self, fold: Fold) -> None:
        _storage(fold)

    def cycles(self, fold: Fold) -> int:
        return self.layer.output.pixels * beats(self.layer.output, fold.lanes)

    def resources(self, fold: Fold) -> Resources:
        width = fold.lanes * self.layer.output.bits
        choosing = width if self._initial.depth(fold.lanes) > 1 else 0
        return (
            self._initial.resources(fold)
            + fifo_resources(width, self._depth(fold), fold.buffer)
            + Resources(lut=choosing + 8)
        )

    def timing(self, fold: Fold) -> Timing:
        output = self.layer.output
        delay = 1 + fifo_latency(self._depth(fold), fold.buffer)
        steps, each = np.full(output.pixels, beats(output, fold.lanes)), Span.each(output.pixels)
        return Timing(steps, (each,), each, delay, delay)

    def block(self, fold: Fold) -> wiring.Component:
        width = fold.lanes * self.layer.output.bits
        frames = StreamFifo(width=width, depth=self._depth(fold), storage=fold.buffer)
        return StateBlock(self.layer, fold.lanes, self._initial.source(fold), frames)


class StateBlock(wiring.Component):
    """After a reset, sends one frame of `initial`, and from then on its input through `frames`."""

    def __init__(
        self, layer: State, lanes: int, initial: ConstantBlock, frames: StreamFifo
    ) -> None:
        self._layer, self._lanes, self._initial, self._frames = layer, lanes, initial, frames
        super().__init__(
            {"i0": In(signature(layer.inputs[0], lanes)), "o": Out(signature(layer.output, lanes))}
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        source, output = self._layer.inputs[0], self._layer.output
        m.submodules.initial = initial = self._initial
        m.submodules.frames = frames = self._frames
        link(m, self.i0, frames.i, recode(self.i0.payload, source, output.bits))

        fresh = Signal(init=1)
        advance = ~self.o.valid | self.o.ready
        m.d.comb += [initial.o.ready.eq(advance & fresh), frames.o.ready.eq(advance & ~fresh)]
        given = initial.o.valid & initial.o.ready
        last = last_step(m, output.pixels * beats(output, self._lanes), given)
        with m.If(given & last):
            m.d.sync += fresh.eq(0)
        payload = Mux(fresh, initial.o.payload, frames.o.payload)
        m.d.comb += [
            self.o.payload.eq(registered(m, payload, when=advance)),
            self.o.valid.eq(flagged(m, Mux(fresh, initial.o.valid, frames.o.valid), when=advance)),
        ]
        return m
