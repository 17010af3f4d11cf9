"""The masters that read a batch of frames from DDR and write its results back.

Neither ever makes the bus wait: a burst is asked for only when all of its beats have room, or are
there. So a slow accelerator cannot hold up a port that DDR shares with others.
"""

from amaranth import Cat, Module, Mux, ResetInserter, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from nnef_fpga.hw.ddr import axi
from nnef_fpga.hw.ddr.axi import BURST_BEATS
from nnef_fpga.hw.logic import flagged, registered
from nnef_fpga.hw.parts.fifo import SKID_DEPTH, CreditFifo, StreamFifo

LAST_BITS = 32
"""Address bits by which a buffer's last beat is recognized, so a buffer holds at most 4 GB."""
WRITE_DEPTH = 2 * BURST_BEATS

_MOST_UNANSWERED = 8


def read_depth(beat_bytes: int) -> int:
    """Beats in flight. Wide ports are for designs that they hold back, so theirs never run dry."""
    return (4 if beat_bytes == axi.BEAT_BYTES else 8) * BURST_BEATS


def transfer(form: axi.Form) -> wiring.Signature:
    """The orders that a master takes.

    `start` is a pulse. The buffer runs from the address `first`, a multiple of 16 beats, to the
    beat with the address that ends in `last`; both must hold still while the master is `busy`.
    With `stop`, it begins no more bursts, and may be reset once the bus is `quiet`. `error` lasts
    until a reset.
    """
    orders = {"first": Out(form.address_bits), "last": Out(LAST_BITS)}
    orders |= {"start": Out(1), "stop": Out(1)}
    return wiring.Signature({**orders, "busy": In(1), "quiet": In(1), "error": In(1)})


class _Bursts(wiring.Component):
    """Cuts a buffer into bursts, at most one in three cycles. `length` is the beats less one."""

    def __init__(self, form: axi.Form) -> None:
        self._beat_bytes = form.beat_bytes
        burst = data.StructLayout({"address": form.address_bits, "length": range(BURST_BEATS)})
        super().__init__(
            {
                "first": In(form.address_bits),
                "last": In(LAST_BITS),
                "start": In(1),
                "busy": Out(1),
                "o": Out(stream.Signature(burst)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        beat_shift = exact_log2(self._beat_bytes)
        burst_shift = beat_shift + exact_log2(BURST_BEATS)
        number = Signal(len(self.first) - burst_shift, reset_less=True)
        final = registered(m, number[: LAST_BITS - burst_shift] == self.last[burst_shift:])
        # The handshake is registered first, so the bus's `ready` does not enable the whole counter.
        taken = flagged(m, self.o.valid & self.o.ready)
        moved = flagged(m, self.start | taken & ~final)
        with m.If(taken):
            m.d.sync += [number.eq(number + 1), self.busy.eq(~final)]
        with m.If(self.start):
            m.d.sync += [number.eq(self.first[burst_shift:]), self.busy.eq(1)]
        m.d.sync += self.o.valid.eq(moved | self.o.valid & ~self.o.ready)
        m.d.comb += [
            self.o.payload.address.eq(number << burst_shift),
            self.o.payload.length.eq(Mux(final, self.last[beat_shift:burst_shift], -1)),
        ]
        return m


def _bursts(m: Module, form: axi.Form, orders: wiring.PureInterface) -> _Bursts:
    m.submodules.bursts = bursts = _Bursts(form)
    m.d.comb += [
        bursts.first.eq(orders.first),
        bursts.last.eq(orders.last),
        bursts.start.eq(orders.start),
    ]
    return bursts


def _unanswered(m: Module, asked: Value, answered: Value, most: int) -> Signal:
    """Counts the bursts in flight."""
    count = Signal(range(most + 1), name="unanswered")
    with m.If(asked != answered):
        m.d.sync += count.eq(count + Mux(asked, 1, -1))
    return count


class FrameReader(wiring.Component):
    """Sends a buffer's beats on `o`. It is busy until the last has been taken."""

    def __init__(self, form: axi.Form) -> None:
        self._form = form
        beat = stream.Signature(8 * form.beat_bytes)
        super().__init__(
            {"transfer": In(transfer(form)), "bus": Out(axi.reads(form)), "o": Out(beat)}
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        bus, orders = self.bus, self.transfer
        bursts = _bursts(m, self._form, orders)
        burst = bursts.o.payload
        depth = read_depth(self._form.beat_bytes)
        fifo = CreditFifo(width=len(bus.rdata), depth=depth, claim=BURST_BEATS)
        # A short last burst claims as much as any, which saves two adders. A start frees the rest.
        m.submodules.fifo = ResetInserter(orders.start)(fifo)
        wiring.connect(m, fifo.o, wiring.flipped(self.o))

        asking = Signal()
        m.d.sync += [
            asking.eq(bursts.o.valid & fifo.room & ~orders.stop & ~asking & ~bus.arvalid),
            bus.arvalid.eq(asking | bus.arvalid & ~bus.arready),
        ]
        answered = flagged(m, bus.rvalid & bus.rlast)
        unanswered = _unanswered(m, asking, answered, depth // BURST_BEATS)
        with m.If(flagged(m, bus.rvalid & bus.rresp.any())):
            m.d.sync += orders.error.eq(1)

        axi.plain_bursts(m, bus, "ar", self._form.beat_bytes)
        m.d.comb += [
            bus.araddr.eq(burst.address),
            bus.arlen.eq(burst.length),
            bursts.o.ready.eq(bus.arvalid & bus.arready),
            bus.rready.eq(1),
            fifo.reserve.eq(asking),
            fifo.write.eq(flagged(m, bus.rvalid)),
            fifo.data.eq(registered(m, bus.rdata)),
            orders.quiet.eq(~asking & ~unanswered.any()),
            # A beat that was written in the last cycle is not yet at the FIFO's output.
            orders.busy.eq(bursts.busy | ~orders.quiet | flagged(m, answered) | self.o.valid),
        ]
        return m


class ResultWriter(wiring.Component):
    """Fills a buffer with the beats of `i`. It is busy until the last burst has been answered.

    Beats that the buffer has no room for are never written.
    """

    def __init__(self, form: axi.Form) -> None:
        self._form = form
        beat = stream.Signature(8 * form.beat_bytes)
        super().__init__(
            {"transfer": In(transfer(form)), "bus": Out(axi.writes(form)), "i": In(beat)}
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        bus, orders = self.bus, self.transfer
        bursts = _bursts(m, self._form, orders)
        burst = bursts.o.payload
        m.submodules.fifo = fifo = StreamFifo(width=len(bus.wdata), depth=WRITE_DEPTH)
        m.submodules.lengths = lengths = StreamFifo(width=len(burst.length), depth=SKID_DEPTH)
        wiring.connect(m, wiring.flipped(self.i), fifo.i)

        # Beats in the FIFO that belong to no burst yet. Adding `~length` takes a burst's away.
        spare = Signal(range(WRITE_DEPTH + 1))
        asking = Signal()
        unanswered = _unanswered(m, asking, flagged(m, bus.bvalid), _MOST_UNANSWERED)
        arrived = flagged(m, self.i.valid & self.i.ready)
        m.d.sync += spare.eq(spare + Mux(asking, Cat(~burst.length, 1, 1), 0) + arrived)
        possible = bursts.o.valid & (spare > burst.length) & lengths.i.ready & ~unanswered[-1]
        m.d.sync += [
            asking.eq(possible & ~orders.stop & ~asking & ~bus.awvalid),
            bus.awvalid.eq(asking | bus.awvalid & ~bus.awready),
        ]
        with m.If(bus.bvalid & bus.bresp.any()):
            m.d.sync += orders.error.eq(1)

        beat = Signal(range(BURST_BEATS))
        with m.If(bus.wvalid & bus.wready):
            m.d.sync += beat.eq(Mux(bus.wlast, 0, beat + 1))

        axi.plain_bursts(m, bus, "aw", self._form.beat_bytes)
        m.d.comb += [
            bus.awaddr.eq(burst.address),
            bus.awlen.eq(burst.length),
            bursts.o.ready.eq(bus.awvalid & bus.awready),
            lengths.i.payload.eq(burst.length),
            lengths.i.valid.eq(asking),
            bus.wdata.eq(fifo.o.payload),
            bus.wstrb.eq(-1),
            bus.wlast.eq(beat == lengths.o.payload),
            # All beats of an announced burst are in the FIFO, so its output is valid.
            bus.wvalid.eq(lengths.o.valid),
            fifo.o.ready.eq(bus.wvalid & bus.wready),
            lengths.o.ready.eq(bus.wready & bus.wlast),
            bus.bready.eq(1),
            orders.quiet.eq(~asking & ~unanswered.any()),
            orders.busy.eq(bursts.busy | ~orders.quiet),
        ]
        return m
