"""Reads bursts from DDR through all ports in turn, and gives their words in one order."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from nnef_fpga.hw.ddr import axi
from nnef_fpga.hw.logic import flagged, named, registered, select
from nnef_fpga.hw.parts.fifo import CreditFifo, StreamFifo
from nnef_fpga.hw.shared.config import ADDRESS_BITS
from nnef_fpga.hw.shared.movers.bursts import MOST_UNANSWERED, Geometry, balance, in_turn

PORT_WORDS = 64
"""That one port may have in flight or waiting: more than it brings in a round trip to DDR."""
_ORDER_DEPTH = 32


def arrival(geometry: Geometry) -> data.StructLayout:
    """A word, with its burst's `sink`. `last` marks the last word of a burst that is `last`."""
    fields = {"word": geometry.engine.word_bits, "chip": ADDRESS_BITS, "sink": 3, "last": 1}
    return data.StructLayout({**fields, "stage": geometry.engine.stage_bits})


class _Port(wiring.Component):
    """Asks for a burst only when its words have room, so the bus never waits."""

    def __init__(self, geometry: Geometry) -> None:
        self._geometry = geometry
        super().__init__(
            {
                "bus": Out(axi.reads(geometry.form)),
                "free": Out(1),
                "ask": In(1),
                "address": In(geometry.form.address_bits),
                "length": In(range(geometry.burst_words)),
                "o": Out(stream.Signature(geometry.engine.word_bits)),
                "quiet": Out(1),
                "error": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        geometry, bus = self._geometry, self.bus
        m.submodules.fifo = fifo = CreditFifo(
            width=len(self.o.payload), depth=PORT_WORDS, claim=geometry.burst_words
        )
        wiring.connect(m, fifo.o, wiring.flipped(self.o))

        answered = flagged(m, bus.rvalid & bus.rlast)
        unanswered = balance(m, self.ask, answered, MOST_UNANSWERED, "unanswered")
        m.d.sync += bus.arvalid.eq(self.ask | bus.arvalid & ~bus.arready)
        with m.If(flagged(m, bus.rvalid & bus.rresp.any())):
            m.d.sync += self.error.eq(1)

        word = Signal(len(self.o.payload), reset_less=True)
        beat = in_turn(m, geometry.word_beats, bus.rvalid, "beat")
        if geometry.word_beats == 1:
            m.d.sync += word.eq(bus.rdata)
        else:
            with m.If(bus.rvalid):
                m.d.sync += word.eq(Cat(word[len(bus.rdata) :], bus.rdata))

        axi.plain_bursts(m, bus, "ar", geometry.engine.port_bytes)
        m.d.comb += [
            bus.araddr.eq(registered(m, self.address, when=~bus.arvalid)),
            bus.arlen.eq(geometry.beats(registered(m, self.length, when=~bus.arvalid))),
            bus.rready.eq(1),
            fifo.reserve.eq(self.ask),
            fifo.unclaimed.eq(~self.length),
            fifo.write.eq(flagged(m, bus.rvalid & (beat == geometry.word_beats - 1))),
            fifo.data.eq(word),
            self.free.eq(fifo.room & ~bus.arvalid & ~unanswered[-1]),
            self.quiet.eq(~unanswered.any()),
        ]
        return m


class Reader(wiring.Component):
    """Serves `clients` streams of bursts in turn, at most one burst in two cycles.

    A word is `taken` only in a cycle with `room`, and is on `o` in the next. With `stop`, no more
    bursts begin, and the reader may be reset once it is `quiet`. `error` lasts until a reset.
    """

    def __init__(self, geometry: Geometry, clients: int) -> None:
        self._geometry = geometry
        super().__init__(
            {
                "buses": Out(axi.reads(geometry.form)).array(geometry.engine.ports),
                "bases": In(geometry.bases),
                "i": In(stream.Signature(geometry.burst)).array(clients),
                "room": In(1),
                "taken": Out(1),
                "taken_sink": Out(3),
                "o": Out(stream.Signature(arrival(geometry), always_ready=True)),
                "stop": In(1),
                "quiet": Out(1),
                "error": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        geometry = self._geometry
        ports = [_Port(geometry) for _ in self.buses]
        asked = Signal(self._geometry.burst, reset_less=True)
        kept = data.StructLayout(
            {
                name: geometry.burst[name].shape
                for name in ("chip", "length", "sink", "stage", "last")
            }
        )
        m.submodules.order = order = StreamFifo(width=kept.size, depth=_ORDER_DEPTH)

        waiting, asking = Signal(), Signal()
        self._choose(m, asked, waiting)
        with m.If(asking):
            m.d.sync += waiting.eq(0)
        turn = in_turn(m, len(ports), asking, "asking_turn")
        address = named(m, geometry.address(self.bases, asked), "address")
        free = select(turn, [port.free for port in ports])
        m.d.comb += [
            asking.eq(waiting & free & order.i.ready & ~self.stop),
            order.i.valid.eq(asking),
            order.i.payload.eq(Cat(asked[name] for name in kept.members)),
            self.quiet.eq(Cat(port.quiet for port in ports).all()),
            self.error.eq(Cat(port.error for port in ports).any()),
        ]
        for number, port in enumerate(ports):
            m.submodules[f"port{number}"] = port
            wiring.connect(m, port.bus, wiring.flipped(self.buses[number]))
            m.d.comb += [
                port.ask.eq(asking & (turn == number)),
                port.address.eq(address),
                port.length.eq(asked.length),
            ]

        burst = data.View(kept, order.o.payload)
        index = Signal.like(burst.length)
        ends = named(m, index == burst.length, "ends")
        source = in_turn(m, len(ports), order.o.ready, "giving_turn")
        # A port's words belong to bursts that `order` has long had.
        there = select(source, [port.o.valid for port in ports])
        with m.If(self.taken):
            m.d.sync += index.eq(Mux(ends, 0, index + 1))
        m.d.comb += [port.o.ready.eq(self.room & (source == n)) for n, port in enumerate(ports)]
        m.d.comb += [
            self.taken.eq(there & self.room),
            self.taken_sink.eq(burst.sink),
            order.o.ready.eq(self.taken & ends),
            self.o.valid.eq(flagged(m, self.taken)),
            self.o.payload.word.eq(registered(m, select(source, [p.o.payload for p in ports]))),
            self.o.payload.chip.eq(registered(m, (burst.chip + index)[:ADDRESS_BITS])),
            self.o.payload.sink.eq(registered(m, burst.sink)),
            self.o.payload.stage.eq(registered(m, burst.stage)),
            self.o.payload.last.eq(registered(m, burst.last & ends)),
        ]
        return m

    def _choose(self, m: Module, asked: data.View, waiting: Signal) -> None:
        """Takes a burst into `asked` while none is `waiting`. The client served last comes last."""
        count = len(self.i)
        chosen = Signal(range(count))
        offered = select(chosen, [client.valid for client in self.i])
        m.d.comb += [client.ready.eq(~waiting & (chosen == n)) for n, client in enumerate(self.i)]
        with m.If(~waiting):
            m.d.sync += [
                waiting.eq(offered),
                asked.eq(select(chosen, [client.payload.as_value() for client in self.i])),
            ]
            with m.Switch(chosen):
                for now in range(count):
                    with m.Case(now):
                        for other in ((now - back) % count for back in range(1, count)):
                            with m.If(self.i[other].valid):
                                m.d.sync += chosen.eq(other)
