"""Exchanges the rows and columns of matrices on their way from the queue to the array."""

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from nnef_fpga.hw.block import Resources, ceil_div
from nnef_fpga.hw.logic import choose, counter, flagged, registered, split
from nnef_fpga.hw.parts.fifo import CreditFifo, credit_fifo_resources
from nnef_fpga.hw.parts.memory import ram, ram_resources
from nnef_fpga.hw.shared.config import Engine

_LATENCY = 2
_QUEUE_WORDS = 32


def square_cycles(engine: Engine) -> int:
    """That one square takes. Any other word takes one."""
    return 2 * engine.lanes + _LATENCY


def transposer_resources(engine: Engine) -> Resources:
    choices = 1 + ceil_div(engine.lanes.bit_length() - 1, 2)
    lanes = (ram_resources(engine.lanes, 8, "lut") + Resources(lut=3)) * engine.lanes
    logic = Resources(lut=engine.word_bits * choices + 40, carry4=8, carry_sites=20)
    return lanes + logic + credit_fifo_resources(engine.word_bits, _QUEUE_WORDS)


class Transposer(wiring.Component):
    """Words that are `marked` come in squares of `lanes`. All others pass as they are.

    Each lane has a RAM. Row `n` is stored rotated by `n`, so every column lies across all of them.
    """

    def __init__(self, engine: Engine) -> None:
        self._lanes = engine.lanes
        entry = data.StructLayout({"word": engine.word_bits, "marked": 1})
        words = stream.Signature(engine.word_bits)
        super().__init__({"i": In(stream.Signature(entry)), "o": Out(words)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        lanes, given = self._lanes, self.i.payload
        m.submodules.queue = queue = CreditFifo(width=len(given.word), depth=_QUEUE_WORDS)
        wiring.connect(m, queue.o, wiring.flipped(self.o))

        full, giving = Signal(), Signal()
        taken = self.i.valid & self.i.ready
        fills, drains = taken & given.marked, giving & queue.room
        row, last_row = counter(m, lanes, fills, "row")
        column, last_column = counter(m, lanes, drains, "column")
        with m.If(fills & last_row):
            m.d.sync += full.eq(1)
        with m.If(flagged(m, fills & last_row, _LATENCY)):
            m.d.sync += giving.eq(1)
        with m.If(drains & last_column):
            m.d.sync += [full.eq(0), giving.eq(0)]

        stored = Signal.like(given.word)
        word = registered(m, Mux(giving, stored, given.word))
        # Between squares `row` is 0, so a word that only passes is not rotated.
        turn = registered(m, Mux(giving, column, -row)[: len(row)])
        rotated = registered(m, _rotated_down(m, word, turn))
        writing, place = flagged(m, fills, _LATENCY), registered(m, row, _LATENCY)
        for lane, (byte, kept) in enumerate(zip(split(rotated, 8), split(stored, 8), strict=True)):
            m.submodules[f"lane{lane}"] = cells = ram(lanes, 8, "lut")
            writer, reader = cells.write_port(), cells.read_port(domain="comb")
            m.d.comb += [writer.en.eq(writing), writer.addr.eq(place), writer.data.eq(byte)]
            m.d.comb += [reader.addr.eq(lane - column), kept.eq(reader.data)]
        m.d.comb += [
            self.i.ready.eq(~full & queue.room),
            queue.reserve.eq(drains | taken & ~given.marked),
            queue.write.eq(flagged(m, queue.reserve, _LATENCY)),
            queue.data.eq(rotated),
        ]
        return m


def _rotated_down(m: Module, word: Value, lanes: Value) -> Value:
    """Byte `lanes` becomes the lowest. One LUT chooses among four."""
    for low in range(0, len(lanes), 2):
        choice = lanes[low : low + 2]
        word = choose(m, choice, [word.rotate_right(8 * n << low) for n in range(1 << len(choice))])
    return Cat(word)
