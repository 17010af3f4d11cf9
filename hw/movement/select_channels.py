"""Slices, shuffles and repeats channels."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from nnef_fpga.hw.block import Circuit, Resources, Span, Timing, beats, code_stream, signature
from nnef_fpga.hw.costs import counter_chain
from nnef_fpga.hw.logic import counter, flagged, last_step, named, registered
from nnef_fpga.hw.movement.constant import storages
from nnef_fpga.hw.movement.crop_pad import CropPad, CropPadBlock, Walk, keeps_order
from nnef_fpga.hw.movement.replay import read_latency
from nnef_fpga.hw.parts.fifo import CREDIT_LATENCY, CreditFifo, credit_depth, credit_fifo_resources
from nnef_fpga.hw.parts.lanes import any_lanes
from nnef_fpga.hw.parts.links import link, recode
from nnef_fpga.hw.parts.memory import ram, ram_resources
from nnef_fpga.hw.parts.sequencer import Sequencer
from nnef_fpga.hw.plan import Fold, Storage
from nnef_fpga.quant.network import Ints, SelectChannels

_LEAST_PIXELS = 2
"""One is written while the other is read."""


@dataclass(frozen=True, eq=False)
class _Wires:
    """A whole pixel in each beat. The converters on the edges do the work."""

    layer: SelectChannels

    @property
    def cycles(self) -> int:
        return self.layer.output.pixels

    resources = Resources()

    @property
    def timing(self) -> Timing:
        each = Span.each(self.cycles)
        return Timing(np.ones(self.cycles, np.int64), (each,), each, 0, 0)

    def block(self) -> wiring.Component:
        return RewireBlock(self.layer)


@dataclass(frozen=True, eq=False)
class _Sieve:
    """Lets some of each pixel's beats pass."""

    crop: CropPad

    @property
    def cycles(self) -> int:
        return self.crop.cycles * self.crop.source.pixels

    @property
    def resources(self) -> Resources:
        return self.crop.resources

    @property
    def timing(self) -> Timing:
        """A step for the beats that pass, and one each for those before and after."""
        passing = np.flatnonzero(self.crop.columns.gives)
        cuts = sorted({0, int(passing[0]), int(passing[-1]) + 1, len(self.crop.columns)})
        pixels, delay = self.crop.source.pixels, self.crop.latency
        first = np.arange(pixels) * (len(cuts) - 1)
        giving = first + cuts.index(passing[0])
        taking = Span(first, first + len(cuts) - 2)
        return Timing(np.tile(np.diff(cuts), pixels), (taking,), Span(giving, giving), delay, delay)

    def block(self) -> wiring.Component:
        return CropPadBlock(self.crop)


@dataclass(frozen=True, eq=False)
class _Shuffle:
    """Stores pixels, and reads the beats of each in the order of `words`."""

    layer: SelectChannels
    lanes: int
    words: Sequencer
    storage: Storage
    pixels: int

    @property
    def depth(self) -> int:
        return self.pixels << (beats(self.layer.inputs[0], self.lanes) - 1).bit_length()

    @property
    def cycles(self) -> int:
        source, output = self.layer.inputs[0], self.layer.output
        return output.pixels * max(beats(source, self.lanes), beats(output, self.lanes))

    @property
    def resources(self) -> Resources:
        width = self.lanes * self.layer.inputs[0].bits
        return (
            ram_resources(self.depth, width, self.storage)
            + credit_fifo_resources(width, credit_depth(read_latency(self.storage)))
            + self.words.resources
            + Resources(lut=14 + 2 * self.pixels.bit_length())
            + counter_chain(self.depth) * 2
        )

    @property
    def timing(self) -> Timing:
        output, delay = self.layer.output, read_latency(self.storage) + CREDIT_LATENCY
        steps, each = np.full(output.pixels, beats(output, self.lanes)), Span.each(output.pixels)
        return Timing(steps, (each,), each, delay, delay, stored=True)

    def block(self) -> wiring.Component:
        return ShuffleBlock(self)


class SelectChannelsCircuit(Circuit[SelectChannels]):
    """Moves whole beats where `lanes` allows it, as 1 always does; else whole pixels."""

    def __init__(self, layer: SelectChannels) -> None:
        super().__init__(layer)
        self._orders: dict[int, Walk | Sequencer | None] = {}

    def _order(self, lanes: int) -> Walk | Sequencer | None:
        """How the output's beats follow from the input's, or None if they don't."""
        if lanes not in self._orders:
            indices, count = self.layer.indices, beats(self.layer.inputs[0], lanes)
            words = indices[::lanes] // lanes
            whole = np.add.outer(words * lanes, np.arange(lanes)).ravel()[: len(indices)]
            if count == 1 == len(words) or (whole != indices).any():
                self._orders[lanes] = None
            else:
                in_order = keeps_order(words)
                self._orders[lanes] = Walk.of(words, count) if in_order else Sequencer(word=words)
        return self._orders[lanes]

    def _is_wired(self, fold: Fold) -> bool:
        """`simd` at the input's channels asks for wires even where beats could be moved."""
        source, output = self.layer.inputs[0], self.layer.output
        asked = fold.simd == source.channels or self._order(fold.lanes) is None
        return asked and fold.lanes == output.channels

    @cached_property
    def _one_step(self) -> Walk:
        return Walk.of(np.zeros(1, np.int64), 1)

    def _shape(self, fold: Fold) -> _Wires | _Sieve | _Shuffle:
        if self._is_wired(fold):
            return _Wires(self.layer)
        source, output, order = self.layer.inputs[0], self.layer.output, self._order(fold.lanes)
        if order is None:
            raise ValueError(
                f"its channels do not move in groups of {fold.lanes}; "
                f"set lanes to 1 or to {output.channels}"
            )
        if isinstance(order, Walk):
            no_fill: Ints = np.zeros(0, np.int64)
            return _Sieve(
                CropPad(source, output.bits, fold.lanes, 1, self._one_step, order, no_fill)
            )
        pixels = max(_LEAST_PIXELS, fold.buffer_pixels)
        return _Shuffle(self.layer, fold.lanes, order, fold.buffer, pixels)

    def input_lanes(self, fold: Fold) -> tuple[int, ...]:
        return (self.layer.inputs[0].channels if self._is_wired(fold) else fold.lanes,)

    def folds(self, cycles: int) -> Iterator[Fold]:
        source, output = self.layer.inputs[0], self.layer.output
        wired = Fold(lanes=output.channels, simd=source.channels)
        widest = max(source.channels, output.channels)
        for lanes in any_lanes(widest, cycles // output.pixels):
            order = self._order(lanes)
            if isinstance(order, Walk):
                yield Fold(lanes=lanes)
            elif order is not None:
                for storage in storages(_LEAST_PIXELS * beats(source, lanes)):
                    yield Fold(lanes=lanes, buffer=storage, buffer_pixels=_LEAST_PIXELS)
        yield wired

    def check(self, fold: Fold) -> None:
        self._shape(fold)

    def cycles(self, fold: Fold) -> int:
        return self._shape(fold).cycles

    def resources(self, fold: Fold) -> Resources:
        return self._shape(fold).resources

    def timing(self, fold: Fold) -> Timing:
        return self._shape(fold).timing

    def block(self, fold: Fold) -> wiring.Component:
        return self._shape(fold).block()


class RewireBlock(wiring.Component):
    """Wires only, so `ready` passes straight back."""

    def __init__(self, layer: SelectChannels) -> None:
        self._layer = layer
        source, output = layer.inputs[0], layer.output
        super().__init__(
            {
                "i0": In(code_stream(source, source.channels)),
                "o": Out(code_stream(output, output.channels)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        layer, source = self._layer, self._layer.inputs[0]
        codes = list(self.i0.payload)
        chosen = named(m, Cat(codes[index] for index in layer.indices.tolist()), "chosen")
        link(m, self.i0, self.o, recode(chosen, source, layer.output.bits))
        return m


class ShuffleBlock(wiring.Component):
    """A beat a cycle on either side. A pixel is read when it is whole."""

    def __init__(self, shape: _Shuffle) -> None:
        self._shape = shape
        super().__init__(
            {
                "i0": In(signature(shape.layer.inputs[0], shape.lanes)),
                "o": Out(signature(shape.layer.output, shape.lanes)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        shape, width = self._shape, len(self.i0.payload)
        source, output = shape.layer.inputs[0], shape.layer.output
        latency, count = read_latency(shape.storage), beats(source, shape.lanes)
        m.submodules.ring = ring = ram(shape.depth, width, shape.storage)
        m.submodules.queue = queue = CreditFifo(width=width, depth=credit_depth(latency))
        writer, reader = ring.write_port(), ring.read_port()
        held = Signal(range(shape.pixels + 1))
        word_bits = (count - 1).bit_length()

        writes = self.i0.valid & self.i0.ready
        word, ends_pixel = counter(m, count, writes, "write_word")
        wrote_pixel = writes & ends_pixel
        write_pixel, _ = counter(m, shape.pixels, wrote_pixel, "write_pixel")

        reads = queue.room & (held != 0)
        read_pixel = reads & last_step(m, beats(output, shape.lanes), reads)
        pixel, _ = counter(m, shape.pixels, read_pixel, "read_pixel")
        with m.If(wrote_pixel != read_pixel):
            m.d.sync += held.eq(held + Mux(wrote_pixel, 1, -1))
        m.d.comb += [
            self.i0.ready.eq(held != shape.pixels),
            writer.en.eq(writes),
            writer.addr.eq(write_pixel << word_bits | word),
            writer.data.eq(self.i0.payload),
            reader.addr.eq(pixel << word_bits | shape.words.build(m, reads, "read")["word"]),
            queue.reserve.eq(reads),
            queue.write.eq(flagged(m, reads, latency)),
            queue.data.eq(registered(m, reader.data, latency - 1)),
        ]
        link(m, queue.o, self.o, recode(queue.o.payload, source, output.bits))
        return m
