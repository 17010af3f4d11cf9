"""A softmax of words on their way from DDR to the activation memory.

As in a block of its own, each pixel takes three passes: the largest code, the sum, the quotients.
But its size and its tables are data, so the passes are joined by FIFOs.
"""

from collections.abc import Sequence
from typing import Literal

from amaranth import Cat, Const, Module, Mux, Signal, Value, signed
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from nnef_fpga.hw.arithmetic.divider import divide, divider_resources
from nnef_fpga.hw.block import Resources
from nnef_fpga.hw.costs import adder, comparison_chain
from nnef_fpga.hw.logic import choice_luts, counter, flagged, named, registered, select, split
from nnef_fpga.hw.parts.fifo import CreditFifo, credit_fifo_resources
from nnef_fpga.hw.parts.memory import ram, ram_resources
from nnef_fpga.hw.pipeline import counter_resources
from nnef_fpga.hw.pipelines.pixel_reduction import PixelReduction
from nnef_fpga.hw.shared.config import ADDRESS_BITS, Engine
from nnef_fpga.hw.shared.instructions import Stage
from nnef_fpga.hw.shared.passes import TABLE_WORDS
from nnef_fpga.hw.shared.stages.meaning import (
    DIVIDEND_BITS,
    HEADER,
    PIXEL_BEATS,
    POWER_BITS,
    SUM_BITS,
)

_QUOTIENT_BITS = 9  # Of halves of a step, up to 255 steps.
_LOOKUP_CYCLES = 3
_SHORT_FIFO = 32

SOFTMAX_CYCLES = 90
"""About what a `Load` takes beyond its words' cycles: the pipeline, and two pixels of 100 codes."""


def loaded_word(engine: Engine) -> data.StructLayout:
    """`last` marks the last word of a `Load`."""
    return data.StructLayout({"word": engine.word_bits, "chip": ADDRESS_BITS, "last": 1})


def word_cycles(engine: Engine) -> int:
    return engine.lanes // engine.softmax_lanes


def _reduction(engine: Engine, function: Literal["sum", "max"]) -> PixelReduction:
    lanes = engine.softmax_lanes
    bits = (8, 8) if function == "max" else (POWER_BITS, SUM_BITS)
    return PixelReduction(function, 2 * lanes, lanes, *bits)


def _beat(engine: Engine) -> data.StructLayout:
    """`present` marks the lanes that are channels, and `ends` a pixel's last beat."""
    lanes = engine.softmax_lanes
    fields = {"codes": data.ArrayLayout(8, lanes), "present": lanes}
    return data.StructLayout({**fields, "ends": 1, "last": 1})


def softmax_resources(engine: Engine) -> Resources:
    tables = (ram_resources(TABLE_WORDS, bits, "bram") for bits in (POWER_BITS, DIVIDEND_BITS))
    ends = adder(8) * 3 + comparison_chain(SUM_BITS) + Resources(lut=SUM_BITS + 24)
    choice = Resources(lut=8 * choice_luts(word_cycles(engine)))
    lane = sum(tables, divider_resources(SUM_BITS, _QUOTIENT_BITS) + ends + choice)
    word_bits = loaded_word(engine).size
    fifos = (credit_fifo_resources(bits, _SHORT_FIFO) for bits in (8, SUM_BITS, word_bits))
    return (
        sum(fifos, lane * engine.softmax_lanes)
        + credit_fifo_resources(_beat(engine).size, PIXEL_BEATS, "bram") * 2
        + _reduction(engine, "max").resources
        + _reduction(engine, "sum").resources
        + counter_resources(1 << ADDRESS_BITS) * 4
        + Resources(lut=word_bits, carry4=16)
    )


class SoftmaxStage(wiring.Component):
    """Does to each `Load` what its `stage` says. One that is a softmax ends before the next starts.

    Other words pass at one a cycle.
    """

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        entry = data.StructLayout({"loaded": loaded_word(engine), "stage": Stage})
        words = stream.Signature(loaded_word(engine).size)
        super().__init__({"i": In(stream.Signature(entry)), "o": Out(words)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        engine, given, stage = self._engine, self.i.payload.loaded, self.i.payload.stage
        m.submodules.results = results = CreditFifo(
            width=loaded_word(engine).size, depth=_SHORT_FIFO
        )
        wiring.connect(m, results.o, wiring.flipped(self.o))

        # A setup or a softmax writes from its first word's address on.
        closed, started = Signal(), Signal()
        address = Signal(ADDRESS_BITS, reset_less=True)
        offered, is_softmax = self.i.valid & ~closed, stage == Stage.SOFTMAX
        passing = named(m, offered & ~is_softmax & results.room, "passing")
        with m.If(~started):
            m.d.sync += address.eq(given.chip)
        with m.If(offered & (stage != Stage.NONE)):
            m.d.sync += started.eq(1)

        setting = passing & (stage == Stage.SETUP)
        header, powers, dividends = self._setup(m, setting)
        beats, largest, used_up = self._find_largest(m, header, offered & is_softmax)
        distances, sums = self._sum(m, beats, largest, powers)
        word, done, last = self._divide(m, header, distances, sums, dividends, results)
        with m.If(used_up & given.last):
            m.d.sync += closed.eq(1)
        with m.If(done):
            m.d.sync += address.eq(address + 1)
        with m.If(done & last | setting & given.last):
            m.d.sync += [closed.eq(0), started.eq(0)]

        passes = passing & (~setting | given.last)
        with m.If(passes):
            m.d.comb += results.reserve.eq(1)
        m.d.comb += [
            self.i.ready.eq(passing | used_up),
            results.write.eq(passes | done),
            results.data.eq(Mux(started, Cat(word, address, last | ~done), given.as_value())),
        ]
        return m

    def _setup(self, m: Module, setting: Value) -> tuple[data.View, "_Tables", "_Tables"]:
        given, lanes = self.i.payload.loaded, self._engine.softmax_lanes
        place, header = Signal(range(2 * TABLE_WORDS + 1)), Signal(HEADER, reset_less=True)
        with m.If(setting):
            m.d.sync += place.eq(Mux(given.last, 0, place + 1))
            with m.If(given.last):
                m.d.sync += header.eq(given.word)
        entry, number = registered(m, place[:-2]), registered(m, given.word[:DIVIDEND_BITS])
        powers, dividends = (
            _Tables(
                m, name, lanes, flagged(m, setting & (place[-2:] == table)), entry, number[:bits]
            )
            for table, (name, bits) in enumerate(
                [("power", POWER_BITS), ("dividend", DIVIDEND_BITS)]
            )
        )
        return header, powers, dividends

    def _fifos(self, m: Module, name: str, bits: int) -> tuple[CreditFifo, CreditFifo]:
        """Of a pass's beats, and of its result for each pixel."""
        beats = CreditFifo(width=_beat(self._engine).size, depth=PIXEL_BEATS, storage="bram")
        results = CreditFifo(width=bits, depth=_SHORT_FIFO)
        m.submodules[f"{name}_beats"], m.submodules[name] = beats, results
        return beats, results

    def _find_largest(
        self, m: Module, header: data.View, offered: Value
    ) -> tuple[CreditFifo, CreditFifo, Value]:
        """The beats, each pixel's largest code, and whether the input's word is used up."""
        engine, given, lanes = self._engine, self.i.payload.loaded, self._engine.softmax_lanes
        beats, largest = self._fifos(m, "largest", 8)
        step = named(m, offered & beats.room & largest.room, "reads")
        part, ends_word = counter(m, word_cycles(engine), step, "part")
        words, channel = Signal(len(header.words), init=1), Signal(len(header.channels))
        ends = named(m, ends_word & (words == header.words), "ends")
        with m.If(step):
            m.d.sync += [channel.eq(channel + lanes), words.eq(words + ends_word)]
            with m.If(ends):
                m.d.sync += [channel.eq(0), words.eq(1)]

        left = Signal(signed(len(channel) + 1), reset_less=True)
        m.d.sync += left.eq(header.channels - channel)
        codes = split(registered(m, select(part, split(given.word, 8 * lanes))), 8)
        beat = Signal(_beat(engine), reset_less=True)
        for lane, code in enumerate(codes):
            rising = Cat(code[:-1], code[-1] ^ header.signed)
            m.d.sync += [beat.present[lane].eq(left > lane), beat.codes[lane].eq(rising)]
        m.d.sync += Cat(beat.ends, beat.last).eq(registered(m, Cat(ends, ends & given.last)))
        valid, reduction = flagged(m, step, 2), _reduction(engine, "max")
        m.d.comb += [
            beats.reserve.eq(step),
            beats.write.eq(valid),
            beats.data.eq(beat),
            largest.reserve.eq(step & ends),
            largest.write.eq(flagged(m, valid & beat.ends, reduction.latency)),
            largest.data.eq(reduction.build(m, _present(list(beat.codes), beat), valid, beat.ends)),
        ]
        return beats, largest, step & ends_word

    def _sum(
        self, m: Module, codes: CreditFifo, largest: CreditFifo, powers: "_Tables"
    ) -> tuple[CreditFifo, CreditFifo]:
        """Each code's distance from the largest, and each pixel's sum of their powers."""
        distances, sums = self._fifos(m, "sums", SUM_BITS)
        oldest = data.View(_beat(self._engine), codes.o.payload)
        step = named(m, codes.o.valid & largest.o.valid & distances.room & sums.room, "sums")
        beat = Signal(oldest.shape(), reset_less=True)
        m.d.sync += beat.eq(oldest)
        m.d.sync += [
            mine.eq(largest.o.payload - x) for mine, x in zip(beat.codes, oldest.codes, strict=True)
        ]
        later = data.View(beat.shape(), registered(m, beat.as_value(), _LOOKUP_CYCLES - 1))
        valid, reduction = flagged(m, step, _LOOKUP_CYCLES), _reduction(self._engine, "sum")
        terms = _present(powers.read(m, list(beat.codes)), later)
        m.d.comb += [
            codes.o.ready.eq(step),
            largest.o.ready.eq(step & oldest.ends),
            distances.reserve.eq(step),
            distances.write.eq(flagged(m, step)),
            distances.data.eq(beat),
            sums.reserve.eq(step & oldest.ends),
            sums.write.eq(flagged(m, valid & later.ends, reduction.latency)),
            sums.data.eq(reduction.build(m, terms, valid, later.ends)),
        ]
        return distances, sums

    def _divide(
        self,
        m: Module,
        header: data.View,
        distances: CreditFifo,
        sums: CreditFifo,
        dividends: "_Tables",
        results: CreditFifo,
    ) -> tuple[Value, Value, Value]:
        """A word of results, whether it is whole in this cycle, and whether it is the last."""
        oldest = data.View(_beat(self._engine), distances.o.payload)
        step = named(m, distances.o.valid & sums.o.valid & results.room, "divides")
        _, ends_word = counter(m, word_cycles(self._engine), step, "result_part")
        m.d.comb += [
            distances.o.ready.eq(step),
            sums.o.ready.eq(step & oldest.ends),
            results.reserve.eq(step & ends_word),
        ]
        total = registered(m, sums.o.payload, _LOOKUP_CYCLES, keep=True)
        codes = []
        for dividend in dividends.read(m, [registered(m, code) for code in oldest.codes]):
            halves = divide(m, dividend, total, _QUOTIENT_BITS)
            overflows = registered(m, dividend[_QUOTIENT_BITS:] >= total, _QUOTIENT_BITS + 1)
            steps = registered(m, (halves + 1)[1:])
            kept = registered(m, Mux(overflows | (steps > header.ceiling), header.ceiling, steps))
            codes.append((kept + header.zero)[:8])
        cycles = _LOOKUP_CYCLES + _QUOTIENT_BITS + 2
        word = Signal(self._engine.word_bits, reset_less=True)
        with m.If(flagged(m, step, cycles)):
            m.d.sync += word.eq(Cat(word[8 * len(codes) :], *codes))
        done = flagged(m, step & ends_word, cycles + 1)
        return word, done, registered(m, oldest.last, cycles + 1)


class _Tables:
    """A copy of one table for each lane."""

    def __init__(
        self, m: Module, name: str, lanes: int, write: Value, entry: Value, number: Value
    ) -> None:
        self._readers = []
        for lane in range(lanes):
            m.submodules[f"{name}{lane}"] = cells = ram(TABLE_WORDS, len(number), "bram")
            writer = cells.write_port()
            m.d.comb += [writer.en.eq(write), writer.addr.eq(entry), writer.data.eq(number)]
            self._readers.append(cells.read_port())

    def read(self, m: Module, entries: Sequence[Value]) -> list[Value]:
        """Two cycles after `entries`."""
        m.d.comb += [port.addr.eq(n) for port, n in zip(self._readers, entries, strict=True)]
        return [registered(m, port.data) for port in self._readers]


def _present(values: Sequence[Value], beat: data.View) -> list[Value]:
    return [Mux(beat.present[n], value, Const(0, len(value))) for n, value in enumerate(values)]
