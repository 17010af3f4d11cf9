"""Writes bursts of the activation memory to DDR, through all ports in turn."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from nnef_fpga.hw.ddr import axi
from nnef_fpga.hw.logic import flagged, named, registered, select, split
from nnef_fpga.hw.parts.fifo import SKID_DEPTH, CreditFifo, StreamFifo
from nnef_fpga.hw.shared.config import ADDRESS_BITS
from nnef_fpga.hw.shared.movers.banks import SPARE_READ_CYCLES, spare_read
from nnef_fpga.hw.shared.movers.bursts import MOST_UNANSWERED, Geometry, balance, in_turn

PORT_WORDS = 32
"""That may wait for one port: at least two bursts."""
_MOST_BURSTS = 32
"""Begun and not yet retired, of all ports. So no port's queue of bursts can overflow."""
_NOT_BUFFERED = 0b0010
"""The response must come from DDR itself, since another port may read the words right after it."""


class _Port(wiring.Component):
    """Asks for a burst only when its words are there, so the bus never waits.

    A burst is announced with `begin`. Then each of its words is claimed with `reserve`, and comes
    with `write`; `filled` is 1 with the last.
    """

    def __init__(self, geometry: Geometry) -> None:
        self._geometry = geometry
        super().__init__(
            {
                "bus": Out(axi.writes(geometry.form)),
                "address": In(geometry.form.address_bits),
                "length": In(range(geometry.burst_words)),
                "word": In(geometry.engine.word_bits),
                **dict.fromkeys(("begin", "reserve", "write", "filled", "stop"), In(1)),
                **dict.fromkeys(("room", "answered", "quiet", "error"), Out(1)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        geometry, bus = self._geometry, self.bus
        layout = data.StructLayout({"address": len(self.address), "length": len(self.length)})
        m.submodules.words = words = CreditFifo(width=len(self.word), depth=PORT_WORDS)
        m.submodules.bursts = bursts = StreamFifo(width=layout.size, depth=_MOST_BURSTS)
        m.submodules.lengths = lengths = StreamFifo(width=len(self.length), depth=SKID_DEPTH)
        burst = data.View(layout, bursts.o.payload)

        asking = Signal()
        whole = balance(m, self.filled, asking, _MOST_BURSTS, "whole")
        unanswered = balance(m, asking, self.answered, MOST_UNANSWERED, "unanswered")
        possible = whole.any() & lengths.i.ready & ~unanswered[-1]
        m.d.sync += [
            asking.eq(possible & ~self.stop & ~asking & ~bus.awvalid),
            bus.awvalid.eq(asking | bus.awvalid & ~bus.awready),
            self.answered.eq(bus.bvalid),
        ]
        with m.If(bus.bvalid & bus.bresp.any()):
            m.d.sync += self.error.eq(1)

        beat = Signal(range(axi.BURST_BEATS))
        part = beat[: geometry.word_beats.bit_length() - 1]
        with m.If(bus.wvalid & bus.wready):
            m.d.sync += beat.eq(Mux(bus.wlast, 0, beat + 1))

        axi.plain_bursts(m, bus, "aw", geometry.engine.port_bytes)
        m.d.comb += [
            bus.awcache.eq(_NOT_BUFFERED),
            self.room.eq(words.room),
            words.reserve.eq(self.reserve),
            words.write.eq(self.write),
            words.data.eq(self.word),
            bursts.i.valid.eq(self.begin),
            bursts.i.payload.eq(Cat(self.address, self.length)),
            bursts.o.ready.eq(bus.awvalid & bus.awready),
            bus.awaddr.eq(burst.address),
            bus.awlen.eq(geometry.beats(burst.length)),
            lengths.i.payload.eq(burst.length),
            lengths.i.valid.eq(asking),
            lengths.o.ready.eq(bus.wready & bus.wlast),
            bus.wdata.eq(select(part, split(words.o.payload, len(bus.wdata)))),
            bus.wstrb.eq(-1),
            bus.wlast.eq(beat == geometry.beats(lengths.o.payload)),
            # All words of a burst that was asked for are in the FIFO, so its output is valid.
            bus.wvalid.eq(lengths.o.valid),
            words.o.ready.eq(bus.wvalid & bus.wready & part.all()),
            bus.bready.eq(1),
            self.quiet.eq(~asking & ~unanswered.any()),
        ]
        return m


class Writer(wiring.Component):
    """Reads a word a cycle from `memory`, with no pause between bursts of two words or more.

    `finished` is 1 for a cycle once a `last` burst and all before it have been answered. With
    `stop`, no more bursts begin, and the writer may be reset once it is `quiet`. `error` lasts
    until a reset.
    """

    def __init__(self, geometry: Geometry) -> None:
        self._geometry = geometry
        super().__init__(
            {
                "buses": Out(axi.writes(geometry.form)).array(geometry.engine.ports),
                "bases": In(geometry.bases),
                "i": In(stream.Signature(geometry.burst)),
                "memory": Out(spare_read(geometry.engine)),
                "stop": In(1),
                **dict.fromkeys(("finished", "quiet", "error"), Out(1)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        geometry, memory = self._geometry, self.memory
        ports = [_Port(geometry) for _ in self.buses]
        m.submodules.order = order = StreamFifo(width=1, depth=_MOST_BURSTS)

        # A burst is announced to its port as it comes, and is `waiting` until its words are read.
        waiting, reading = Signal(), Signal()
        m.d.comb += self.i.ready.eq(~waiting & order.i.ready)
        coming = named(m, self.i.valid & self.i.ready, "coming")
        begun = flagged(m, coming)
        opened = in_turn(m, len(ports), begun, "opening_turn")
        burst = data.View(geometry.burst, registered(m, self.i.payload.as_value(), when=~waiting))
        address = named(m, geometry.address(self.bases, burst), "address")

        chip = Signal(ADDRESS_BITS, reset_less=True)
        left = Signal(len(burst.length), reset_less=True)
        ends = Signal(reset_less=True)
        step = named(m, memory.valid & memory.ready, "step")
        turn = in_turn(m, len(ports), step & ends, "reading_turn")
        with m.If(~reading | step & ends):
            m.d.sync += [chip.eq(burst.chip), left.eq(burst.length), ends.eq(burst.length == 0)]
            m.d.sync += [reading.eq(waiting), waiting.eq(0)]
        with m.Elif(step):
            m.d.sync += [chip.eq(chip + 1), left.eq(left - 1), ends.eq(left == 1)]
        with m.If(coming):
            m.d.sync += waiting.eq(1)

        retiring = Signal()
        oldest = in_turn(m, len(ports), retiring, "retiring_turn")
        answers = []
        for number, port in enumerate(ports):
            m.submodules[f"port{number}"] = port
            wiring.connect(m, port.bus, wiring.flipped(self.buses[number]))
            retired = retiring & (oldest == number)
            answers.append(balance(m, port.answered, retired, _MOST_BURSTS, f"answers{number}"))
            m.d.comb += [
                port.begin.eq(begun & (opened == number)),
                port.address.eq(address),
                port.length.eq(burst.length),
                port.reserve.eq(step & (turn == number)),
                port.write.eq(flagged(m, port.reserve, SPARE_READ_CYCLES)),
                port.filled.eq(flagged(m, port.reserve & ends, SPARE_READ_CYCLES)),
                port.word.eq(memory.data),
                port.stop.eq(self.stop),
            ]
        m.d.sync += [
            retiring.eq(select(oldest, [count.any() for count in answers]) & ~retiring),
            self.finished.eq(retiring & order.o.payload),
        ]
        m.d.comb += [
            memory.valid.eq(reading & select(turn, [port.room for port in ports])),
            memory.addr.eq(chip),
            order.i.valid.eq(coming),
            order.i.payload.eq(self.i.payload.last),
            order.o.ready.eq(retiring),
            self.quiet.eq(Cat(port.quiet for port in ports).all()),
            self.error.eq(Cat(port.error for port in ports).any()),
        ]
        return m
