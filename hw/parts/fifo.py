"""First-in, first-out buffers: between blocks, and at the end of a pipeline that cannot stall."""

from amaranth import Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from nnef_fpga.hw.block import Resources, ceil_div
from nnef_fpga.hw.costs import fitted
from nnef_fpga.hw.parts.memory import ram, ram_resources
from nnef_fpga.hw.plan import Storage

CREDIT_LATENCY = 2
"""Cycles from `CreditFifo.write` to `o.valid`."""

SKID_DEPTH = 2
"""A `StreamFifo` no deeper than this is two registers."""


def credit_depth(pipeline_latency: int, claim: int = 1) -> int:
    """The depth for full rate, if the first `write` comes `pipeline_latency` after `reserve`."""
    return pipeline_latency + CREDIT_LATENCY + claim


def _words(depth: int, storage: Storage) -> int:
    """`depth` rounded up to whole RAM cells."""
    cell = 512 if storage == "bram" else 32 if depth <= 32 else 64
    return ceil_div(depth, cell) * cell


def fifo_capacity(depth: int, storage: Storage) -> int:
    """The beats that a `StreamFifo` really holds: all that its RAM cells have room for."""
    return SKID_DEPTH if depth <= SKID_DEPTH else _words(depth, storage)


def fifo_latency(depth: int, storage: Storage) -> int:
    """Cycles through an empty `StreamFifo`; depth 0 stands for none."""
    if depth <= SKID_DEPTH:
        return min(depth, 1)
    return CREDIT_LATENCY + (storage == "bram")


def credit_fifo_resources(width: int, depth: int, storage: Storage = "lut") -> Resources:
    words = _words(depth, storage)
    address_bits, wrapping = (words - 1).bit_length(), words.bit_count() > 1
    control = fitted("fifo", fixed=1, address_bits=address_bits, wrapping=wrapping)
    return ram_resources(words, width, storage) + control


def fifo_resources(width: int, depth: int, storage: Storage) -> Resources:
    """Of a `StreamFifo`; depth 0 stands for none."""
    if depth <= SKID_DEPTH:
        return Resources(lut=width + 3 if depth else 0)
    return credit_fifo_resources(width, depth, storage)


def cheapest_depth(width: int) -> int:
    """Of the smallest `StreamFifo`: a wide beat takes fewer LUTs in RAM than in registers."""
    return min(SKID_DEPTH, SKID_DEPTH + 1, key=lambda d: fifo_resources(width, d, "lut").lut)


class CreditFifo(wiring.Component):
    """A FIFO whose slots are claimed before their data arrives.

    `room` is a register, and says that `claim` slots are free. `reserve` claims them, in any cycle
    with `room`, but for any that are `unclaimed`. Each is filled by one `write`, in that cycle or
    later. `o` is registered.
    """

    def __init__(self, *, width: int, depth: int, claim: int = 1, storage: Storage = "lut") -> None:
        if not 1 <= claim <= depth:
            raise ValueError(f"a FIFO of depth {depth} cannot give {claim} slots at once")
        self._words = _words(depth, storage)
        self._claim = claim
        self._storage: Storage = storage
        super().__init__(
            {
                "room": Out(1),
                "reserve": In(1),
                "unclaimed": In(range(claim)),
                "write": In(1),
                "data": In(width),
                "o": Out(stream.Signature(width)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        words, claim = self._words, self._claim
        m.submodules.ram = cells = ram(words, len(self.data), self._storage)
        writer, reader = cells.write_port(), cells.read_port()

        # Biased so that the top bit is the comparison of the free slots with `claim`.
        bias = 1 << (words - 1).bit_length()
        credit = Signal(range(2 * bias), init=bias + words - claim)
        sent = self.o.valid & self.o.ready
        claimed = claim - self.unclaimed
        m.d.sync += credit.eq(credit + Mux(self.reserve, Mux(sent, 1 - claimed, -claimed), sent))
        m.d.comb += self.room.eq(credit[-1])

        # A full FIFO has a word in the output register, so equal addresses always mean empty.
        head, tail = Signal(range(words)), Signal(range(words))
        stored = head != tail
        for address, step in ((head, self.write), (tail, reader.en & stored)):
            with m.If(step):
                m.d.sync += address.eq(address + 1)
                if words.bit_count() != 1:
                    with m.If(address == words - 1):
                        m.d.sync += address.eq(0)
        m.d.comb += [
            writer.en.eq(self.write),
            writer.addr.eq(head),
            writer.data.eq(self.data),
            reader.addr.eq(tail),
        ]

        fetched = Signal()
        with m.If(reader.en):
            m.d.sync += fetched.eq(stored)
        advance = ~self.o.valid | self.o.ready
        if self._storage == "lut":
            m.d.comb += [
                reader.en.eq(advance),
                self.o.valid.eq(fetched),
                self.o.payload.eq(reader.data),
            ]
            return m

        output = Signal(len(self.data), reset_less=True)
        m.d.comb += [reader.en.eq(advance | ~fetched), self.o.payload.eq(output)]
        with m.If(advance):
            m.d.sync += [self.o.valid.eq(fetched), output.eq(reader.data)]
        return m


class StreamFifo(wiring.Component):
    """Holds at least `depth` beats, at a beat a cycle. `i.ready` and `o` are registers."""

    def __init__(self, *, width: int, depth: int, storage: Storage = "lut") -> None:
        if depth < 1:
            raise ValueError(f"a FIFO needs a depth of at least 1, not {depth}")
        self._depth = depth
        self._storage: Storage = storage
        super().__init__({"i": In(stream.Signature(width)), "o": Out(stream.Signature(width))})

    def elaborate(self, platform: object) -> Module:
        if self._depth <= SKID_DEPTH:
            return self._skid_registers()
        m = Module()
        m.submodules.queue = queue = CreditFifo(
            width=len(self.i.payload), depth=self._depth, storage=self._storage
        )
        taken = self.i.valid & queue.room
        m.d.comb += [
            self.i.ready.eq(queue.room),
            queue.reserve.eq(taken),
            queue.write.eq(taken),
            queue.data.eq(self.i.payload),
        ]
        wiring.connect(m, queue.o, wiring.flipped(self.o))
        return m

    def _skid_registers(self) -> Module:
        m = Module()
        spare, output = (Signal(len(self.i.payload), reset_less=True) for _ in range(2))
        spare_empty = Signal(init=1)
        advance = ~self.o.valid | self.o.ready
        offered = self.i.valid | ~spare_empty
        m.d.comb += [self.i.ready.eq(spare_empty), self.o.payload.eq(output)]
        m.d.sync += spare_empty.eq(advance | ~offered)
        with m.If(spare_empty):
            m.d.sync += spare.eq(self.i.payload)
        with m.If(advance):
            m.d.sync += [
                self.o.valid.eq(offered),
                output.eq(Mux(spare_empty, self.i.payload, spare)),
            ]
        return m
