"""One AXI4 read master for all layers whose weights are in DDR."""

from collections.abc import Sequence

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from nnef_fpga.hw.block import Resources, ceil_div
from nnef_fpga.hw.costs import carry_chain, counter_chain
from nnef_fpga.hw.ddr.axi import ADDRESS_BITS, BEAT_BYTES, BURST_BEATS, BURST_BYTES
from nnef_fpga.hw.logic import flagged, registered
from nnef_fpga.hw.manifest import Image
from nnef_fpga.hw.parts.fifo import CreditFifo, StreamFifo, credit_fifo_resources

_CLIENT_DEPTH = 64
"""Four bursts: at 40 cycles of latency, one client alone nearly fills the port."""
CLIENT_BYTES_PER_CYCLE = 6
"""What the planner counts on for one client."""
_USUAL_BURSTS = 256  # Of an image, for the cost of its counter.
_MOST_BURSTS = 32
"""In flight, of all clients."""

AXI_READ = {
    "m_axi_araddr": Out(ADDRESS_BITS),
    "m_axi_arlen": Out(8),
    "m_axi_arsize": Out(3),
    "m_axi_arburst": Out(2),
    "m_axi_arcache": Out(4),
    "m_axi_arprot": Out(3),
    "m_axi_arvalid": Out(1),
    "m_axi_arready": In(1),
    "m_axi_rdata": In(8 * BEAT_BYTES),
    "m_axi_rresp": In(2),
    "m_axi_rlast": In(1),
    "m_axi_rvalid": In(1),
    "m_axi_rready": Out(1),
}


def read_master_resources(clients: int) -> Resources:
    if not clients:
        return Resources()
    walk = Resources(lut=27) + counter_chain(_USUAL_BURSTS)
    client = credit_fifo_resources(8 * BEAT_BYTES, _CLIENT_DEPTH) + walk
    address = carry_chain(ADDRESS_BITS - 7, _USUAL_BURSTS.bit_length())
    return client * clients + Resources(lut=45, lutram=4, carry4=6, carry_sites=8) + address


class ReadMaster(wiring.Component):
    """Sends each of `images` over and over on its stream of `w`, while `fetch` is high.

    A burst is asked for only when its client's FIFO has room, so read data never waits. Every
    client that has room gets one burst before any gets a second. `idle` says that none is in
    flight; only then may the master be reset. `error` stays high from a failed read to a reset.
    """

    def __init__(self, images: Sequence[Image]) -> None:
        if any(image.offset % BURST_BYTES or image.length % BEAT_BYTES for image in images):
            raise ValueError("an image must start on a burst, and be whole beats long")
        self._images = images
        super().__init__(
            {
                **AXI_READ,
                "base": In(ADDRESS_BITS),
                "fetch": In(1),
                "idle": Out(1),
                "error": Out(1),
                "w": Out(stream.Signature(8 * BEAT_BYTES)).array(len(images)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        count = len(self._images)
        client = Signal(range(max(count, 2)), reset_less=True)
        m.submodules.order = order = StreamFifo(width=len(client), depth=_MOST_BURSTS)
        waiting, granted = Signal(count), Signal(count)

        arrived = self.m_axi_rvalid
        data = registered(m, self.m_axi_rdata)
        rooms, bursts, lasts, tails = [], [], [], []
        for index, image in enumerate(self._images):
            fifo = CreditFifo(width=len(data), depth=_CLIENT_DEPTH, claim=BURST_BEATS)
            m.submodules[f"fifo{index}"] = fifo
            burst, last = _walk(m, image, granted[index], f"burst{index}")
            tail = (image.length // BEAT_BYTES - 1) % BURST_BEATS + 1
            m.d.comb += [
                fifo.reserve.eq(granted[index]),
                fifo.unclaimed.eq(Mux(last, BURST_BEATS - tail, 0)),
                fifo.write.eq(flagged(m, arrived & (order.o.payload == index))),
                fifo.data.eq(data),
            ]
            wiring.connect(m, fifo.o, wiring.flipped(self.w[index]))
            rooms.append(fifo.room)
            bursts.append(burst)
            lasts.append(last)
            tails.append(tail - 1)

        offset = Signal(max(map(len, bursts)), reset_less=True)
        address = Signal(ADDRESS_BITS - 7, reset_less=True)
        length = Signal(range(BURST_BEATS), reset_less=True)
        m.d.sync += granted.eq(0)
        with m.FSM() as fsm:
            with m.State("choose"), m.If(self.fetch & order.i.ready):
                m.d.sync += waiting.eq(Cat(rooms))
                with m.If(waiting.any()):
                    first = waiting & ~(waiting - 1)
                    m.d.sync += [granted.eq(first), waiting.eq(waiting & ~first)]
                    m.next = "grant"
            with m.State("grant"):
                # The client's counter moves on at the end of this cycle, so all is taken now.
                m.d.sync += [
                    offset.eq(_picked(granted, bursts)),
                    client.eq(_picked(granted, [Const(index) for index in range(count)])),
                    length.eq(~_picked(granted & Cat(lasts), [Const(15 - t) for t in tails])),
                ]
                m.next = "add"
            with m.State("add"):
                m.d.comb += order.i.valid.eq(1)
                m.d.sync += [address.eq(self.base[7:] + offset), self.m_axi_arvalid.eq(1)]
                m.next = "ask"
            with m.State("ask"), m.If(self.m_axi_arready):
                m.d.sync += self.m_axi_arvalid.eq(0)
                m.next = "choose"

        with m.If(arrived & self.m_axi_rresp.any()):
            m.d.sync += self.error.eq(1)
        m.d.comb += [
            order.i.payload.eq(client),
            order.o.ready.eq(arrived & self.m_axi_rlast),
            self.idle.eq(fsm.ongoing("choose") & ~order.o.valid),
            self.m_axi_araddr.eq(address << 7),
            self.m_axi_arlen.eq(length),
            self.m_axi_arsize.eq(3),
            self.m_axi_arburst.eq(1),  # Incrementing.
            self.m_axi_arcache.eq(0b0011),  # Normal memory, bufferable.
            self.m_axi_rready.eq(1),
        ]
        return m


def _walk(m: Module, image: Image, step: Value, name: str) -> tuple[Value, Value]:
    """The number of the image's next burst in the file, and whether that is its last."""
    first, count = image.offset // BURST_BYTES, ceil_div(image.length, BURST_BYTES)
    if count == 1:
        return Const(first), Const(1)
    # Only the bits that change within the image are registers.
    final = first + count - 1
    bits = (first ^ final).bit_length()
    mask = (1 << bits) - 1
    burst = Signal(bits, init=first & mask, name=name)
    last = Signal(name=f"{name}_last")
    with m.If(step):
        m.d.sync += [burst.eq(burst + 1), last.eq(burst == (final - 1) & mask)]
        with m.If(last):
            m.d.sync += [burst.eq(burst.init), last.eq(0)]
    return Cat(burst, Const(first >> bits)), last


def _picked(one_hot: Value, values: Sequence[Value]) -> Value:
    """The one of `values` whose bit is set, or 0."""
    bits = max(4, *map(len, values))
    return Cat(
        Cat(one_hot[n] & value[bit] for n, value in enumerate(values) if bit < len(value)).any()
        for bit in range(bits)
    )
