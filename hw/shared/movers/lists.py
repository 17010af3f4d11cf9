"""Fetches the four lists of instructions, and holds each instruction until its `After` is met.

The image starts with a directory: for `Fetch`, `Load`, `Compute` and `Store` in turn, the offset
of its list in bytes and the number of its instructions, as 32 bits each.
"""

from amaranth import Cat, Module, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from nnef_fpga.hw.logic import flagged, registered, select
from nnef_fpga.hw.parts.fifo import CreditFifo
from nnef_fpga.hw.shared.instructions import (
    AFTER,
    COMPUTE,
    COUNT_BITS,
    INSTRUCTION_BYTES,
    TRANSFER,
    Region,
)
from nnef_fpga.hw.shared.movers.bursts import Geometry, Sink, in_turn
from nnef_fpga.hw.shared.movers.reader import arrival

UNITS = {"fetches": TRANSFER, "loads": TRANSFER, "computes": COMPUTE, "stores": TRANSFER}
"""The layout of each list's instructions, in the order of the directory and of `Sink`."""
LENGTH_BITS = 24
"""Of the number of instructions in a list."""
QUEUE_DEPTH = 32
"""Instructions of each list that are fetched ahead."""

_INSTRUCTION_SHIFT = INSTRUCTION_BYTES.bit_length() - 1
_DIRECTORY = data.ArrayLayout(data.StructLayout({"offset": 32, "count": 32}), len(UNITS))


class Lists(wiring.Component):
    """From a pulse of `start`, is `busy` until every instruction has finished.

    It asks for one instruction a burst. Each unit pulses its bit of `finished` once for each of its
    instructions, and `computed` counts those of the compute unit.
    """

    def __init__(self, geometry: Geometry) -> None:
        self._geometry = geometry
        super().__init__(
            {
                "start": In(1),
                "busy": Out(1),
                "bursts": Out(stream.Signature(geometry.burst)),
                "words": In(stream.Signature(arrival(geometry), always_ready=True)),
                **{name: Out(stream.Signature(layout)) for name, layout in UNITS.items()},
                "finished": In(data.StructLayout(dict.fromkeys(UNITS, 1))),
                "computed": Out(LENGTH_BITS),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        given = self.words.payload
        gathered = Signal(8 * INSTRUCTION_BYTES, reset_less=True)
        with m.If(self.words.valid):
            m.d.sync += gathered.eq(Cat(gathered[len(given.word) :], given.word))

        def complete(sink: int) -> Value:
            return flagged(m, self.words.valid & given.last & (given.sink == sink))

        opened, running = complete(Sink.DIRECTORY), Signal()
        directory = data.View(_DIRECTORY, registered(m, gathered, when=opened))
        counts = {name: self._count(m, self.finished[name], f"{name}_finished") for name in UNITS}
        m.d.comb += self.computed.eq(counts["computes"])

        # One list is looked at every other cycle, so `wanted` has followed its last request.
        looking, asking = Signal(), Signal()
        turn = in_turn(m, len(UNITS), looking, "turn")
        wanted, done, asked = [], [], []
        for number, (name, layout) in enumerate(UNITS.items()):
            m.submodules[name] = queue = CreditFifo(width=layout.size, depth=QUEUE_DEPTH)
            m.d.comb += [
                queue.reserve.eq(asking & (turn == number)),
                queue.write.eq(complete(number)),
                queue.data.eq(gathered),
            ]
            self._release(m, queue.o, getattr(self, name), counts)
            length = directory[number].count[:LENGTH_BITS]
            asked.append(self._count(m, queue.reserve, f"{name}_asked"))
            more = flagged(m, running & (asked[-1] != length))
            wanted.append(more & queue.room)
            level = counts[name][:COUNT_BITS] == length[:COUNT_BITS]
            done.append(flagged(m, running & (asked[-1] == length) & level))

        starts = [entry.offset[_INSTRUCTION_SHIFT:] for entry in directory]
        first, index = (registered(m, select(turn, each), when=looking) for each in (starts, asked))
        sink = registered(m, turn, when=looking)
        adding = flagged(m, asking)
        m.d.sync += looking.eq(running & ~looking & ~adding & ~self.bursts.valid)
        m.d.comb += asking.eq(looking & select(turn, wanted))

        words = INSTRUCTION_BYTES // self._geometry.engine.lanes
        burst = self.bursts.payload
        place, goal = Signal(len(first), reset_less=True), Signal(3, reset_less=True)
        with m.If(self.bursts.ready):
            m.d.sync += self.bursts.valid.eq(0)
        with m.If(adding):
            m.d.sync += [self.bursts.valid.eq(1), place.eq(first + index), goal.eq(sink)]
        with m.If(opened):
            m.d.sync += running.eq(1)
        with m.If(running & Cat(done).all()):
            m.d.sync += [running.eq(0), self.busy.eq(0)]
        with m.If(self.start):
            m.d.sync += [self.bursts.valid.eq(1), place.eq(0), goal.eq(Sink.DIRECTORY)]
            m.d.sync += self.busy.eq(1)
        m.d.comb += [
            burst.region.eq(Region.IMAGE),
            burst.ddr.eq(place.shift_left(words.bit_length() - 1)),
            burst.length.eq(words - 1),
            burst.sink.eq(goal),
            burst.last.eq(1),
        ]
        return m

    def _count(self, m: Module, step: Value, name: str) -> Signal:
        """The cycles with `step` since the `start`."""
        count = Signal(LENGTH_BITS, name=name)
        with m.If(step):
            m.d.sync += count.eq(count + 1)
        with m.If(self.start):
            m.d.sync += count.eq(0)
        return count

    @staticmethod
    def _release(
        m: Module, queue: stream.Interface, unit: stream.Interface, counts: dict[str, Signal]
    ) -> None:
        """Offers the queue's oldest instruction to its unit, once no count is behind."""
        m.d.comb += [unit.payload.eq(queue.payload), queue.ready.eq(unit.valid & unit.ready)]
        behind = Cat(
            (counts[name][:COUNT_BITS] - unit.payload.after[name])[COUNT_BITS - 1]
            for name in AFTER.members
        )
        with m.If(unit.valid):
            m.d.sync += unit.valid.eq(~unit.ready)
        with m.Else():
            m.d.sync += unit.valid.eq(queue.valid & ~behind.any())
