"""Compressed weights: their image in DDR, and the block that reads it.

Fields are dealt out to lanes, and each lane decodes one a step from a string of bits of its own.
Lanes take turns at the input, and take a beat if they have used up their spare one. The image has
the beats in just that order, so it needs no marks, and no lane ever waits for another.
"""

from dataclasses import dataclass

import numpy as np
from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out
from numpy.typing import NDArray

from nnef_fpga.hw.block import Resources, ceil_div
from nnef_fpga.hw.ddr.prefix_code import LONGEST_WORD, PrefixCode
from nnef_fpga.hw.ddr.read_master import BEAT_BYTES
from nnef_fpga.hw.logic import choose, flagged, last_step, member, named, registered, split
from nnef_fpga.hw.parts.fifo import CreditFifo, credit_fifo_resources
from nnef_fpga.quant.network import Ints

# A field then takes at most 12 bits, so a beat lasts five steps: time for a turn, with four lanes.
MOST_FIELD_BITS = 9
LANES = (1, 2, 4)

_BEAT_BITS, _QUARTER_BITS = 8 * BEAT_BYTES, 2 * BEAT_BYTES
_FIRST_SHIFT = max(LANES)  # The step by which each lane has had a turn.
_WARM_UP = _FIRST_SHIFT + 4  # One shift takes the first beat, and three fill the window.
_FIELDS_AT_ONCE = 1 << 21
_QUEUE_DEPTH = 32  # Bridges the warm-up.


@dataclass(frozen=True)
class Compression:
    """An image of `fields` fields of `bits` each, of which a step decodes `lanes`."""

    fields: int
    bits: int
    lanes: int

    @property
    def steps(self) -> int:
        return ceil_div(self.fields, self.lanes)

    @property
    def cycles(self) -> int:
        return _WARM_UP + self.steps

    def resources(self) -> Resources:
        control = Resources(lut=self.steps.bit_length() + 20 + self.lanes * (59 + 6 * self.bits))
        return control + credit_fifo_resources(self.lanes * self.bits, _QUEUE_DEPTH)

    def expected_bytes(self, mean_bits: float) -> int:
        """Of the image. Each lane reads about two beats past its end."""
        return (round(self.fields * mean_bits / _BEAT_BITS) + 2 * self.lanes) * BEAT_BYTES

    def image(self, code: PrefixCode, fields: Ints) -> bytes:
        dealt = np.resize(fields, (self.steps, self.lanes))
        lanes = [self._beats(code, dealt[:, lane], lane) for lane in range(self.lanes)]
        beats, turns = map(np.concatenate, zip(*lanes, strict=True))
        return beats[np.argsort(turns)].astype("<u8").tobytes()

    def _beats(self, code: PrefixCode, fields: Ints, lane: int) -> tuple[NDArray[np.uint64], Ints]:
        """The beats that a lane takes, and in which steps."""
        sizes = code.sizes(fields)
        quarters = np.arange(_QUARTER_BITS, sizes[:-1].sum() + 1, _BEAT_BITS)
        used_up = np.zeros_like(quarters)
        beats = np.zeros(len(quarters) + 3, np.uint64)
        before = 0
        for first in range(0, len(fields), _FIELDS_AT_ONCE):
            part = slice(first, first + _FIELDS_AT_ONCE)
            starts = before + np.cumsum(sizes[part]) - sizes[part]
            before += sizes[part].sum()
            used_up += np.searchsorted(starts, quarters)
            bits = code.encode(fields[part]).astype(np.uint64)
            place = (starts % _BEAT_BITS).astype(np.uint64)
            np.add.at(beats, starts // _BEAT_BITS, bits << place)
            np.add.at(beats, starts // _BEAT_BITS + 1, bits >> 1 >> (_BEAT_BITS - 1 - place))
        turns = np.concatenate([[0, _FIRST_SHIFT + 1], _WARM_UP + used_up + 1])
        turns += (lane - turns) % self.lanes
        taken = turns < self.cycles
        return beats[:-1][taken], turns[taken]


class Decompressor(wiring.Component):
    """Turns an image, sent over and over, into its fields, `lanes` a beat.

    An image takes `Compression.cycles`, whatever it holds. `o` is registered.
    """

    def __init__(self, compression: Compression, code: PrefixCode) -> None:
        if compression.lanes not in LANES or compression.bits > MOST_FIELD_BITS:
            raise ValueError(f"the lanes would run dry in {compression}")
        self.compression, self._code = compression, code
        super().__init__(
            {
                "i": In(stream.Signature(_BEAT_BITS)),
                "o": Out(stream.Signature(compression.lanes * compression.bits)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        lanes = self.compression.lanes
        m.submodules.queue = queue = CreditFifo(width=len(self.o.payload), depth=_QUEUE_DEPTH)
        wiring.connect(m, queue.o, wiring.flipped(self.o))

        turn, empty = Signal(lanes, init=1), Signal(lanes, init=(1 << lanes) - 1)
        wanted = named(m, (turn & empty).any(), "wanted")
        step = named(m, queue.room & (~wanted | self.i.valid), "step")
        last = last_step(m, self.compression.cycles, step)
        age = Signal(_WARM_UP)  # Gains a one with each step.
        fields = []
        for lane in range(lanes):
            spare = registered(m, self.i.payload, when=empty[lane])
            field, uses_spare = self._lane(m, spare, step, last, age)
            fields.append(field)
            with m.If(step):
                m.d.sync += empty[lane].eq(uses_spare | empty[lane] & ~turn[lane])
        with m.If(step):
            m.d.sync += [turn.eq(turn.rotate_left(1)), age.eq(Cat(1, age))]
            with m.If(last):
                m.d.sync += [signal.eq(signal.init) for signal in (turn, age, empty)]
        m.d.comb += [
            self.i.ready.eq(queue.room & wanted),
            queue.reserve.eq(step & age[-1]),
            queue.write.eq(flagged(m, queue.reserve)),
            queue.data.eq(registered(m, Cat(fields))),
        ]
        return m

    def _lane(
        self, m: Module, spare: Value, step: Value, last: Value, age: Value
    ) -> tuple[Value, Value]:
        """This step's field, and whether the step moves on to the spare beat.

        Bits pass through a window, a quarter of a beat at a time. It shifts a step after `place`
        has left its first quarter, which keeps the wide enables off the path through the table.
        """
        code = self._code
        # With no reset at all, it would become shift-register LUTs, which are slow to read.
        ahead = Signal(2 * _QUARTER_BITS, reset_less=True)
        window = Cat(Signal(_QUARTER_BITS, name="window"), ahead)
        place, quarter = Signal(range(2 * _QUARTER_BITS)), Signal(2, init=3)
        shifts, uses_spare = place[-1], named(m, place[-1] & quarter.all(), "uses_spare")
        beat = registered(m, spare, when=step & uses_spare)

        longest = code.low_bits + LONGEST_WORD
        starts = range(0, _QUARTER_BITS + longest, 4)
        near = choose(m, place[2:], [window[start:][: longest + 3] for start in starts])
        bits = choose(m, place[:2], [near[start:][:longest] for start in range(4)])
        word, symbols = bits[code.low_bits :], code.table()
        size = _entry(word, [code.low_bits + code.lengths[s] for s in symbols], 4)
        field = Cat(bits[: code.low_bits], _entry(word, symbols, code.bits - code.low_bits))

        filling = age[_FIRST_SHIFT - 2] & ~age[-2]
        with m.If(step):
            m.d.sync += place.eq(Mux(age[-1], place[:-1] + size, Mux(filling, _QUARTER_BITS, 0)))
            with m.If(shifts):
                fresh = choose(m, quarter, split(beat, _QUARTER_BITS))
                m.d.sync += [window.eq(Cat(window[_QUARTER_BITS:], fresh)), quarter.eq(quarter + 1)]
            with m.If(last):
                m.d.sync += [place.eq(place.init), quarter.eq(quarter.init)]
        return field, uses_spare


def _entry(index: Value, table: list[int], bits: int) -> Value:
    """`table[index]`, with each bit from two halves that fill a LUT."""
    halves = table[: len(table) // 2], table[len(table) // 2 :]
    low, high = (
        Cat(member(index[:-1], (bool(n >> bit & 1) for n in half)) for bit in range(bits))
        for half in halves
    )
    return Mux(index[-1], high, low)
