"""Runs a tail after each frame of the shared engine, from DDR to DDR on the engine's first port.

The image starts with a header that says where the tail's bytes lie, so that is data too.
"""

from amaranth import Cat, ClockSignal, Instance, Module, Mux, ResetInserter, ResetSignal, Signal
from amaranth.hdl import Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from nnef_fpga.hw.block import Resources, ceil_div
from nnef_fpga.hw.ddr import axi
from nnef_fpga.hw.ddr.axi import BEAT_BYTES, BURST_BEATS, BURST_BYTES
from nnef_fpga.hw.ddr.frames import FrameReader, ResultWriter
from nnef_fpga.hw.logic import flagged, registered
from nnef_fpga.hw.manifest import TOP, Bus
from nnef_fpga.hw.mixed.softmax import SETTINGS, TABLE_WORDS, SoftmaxUnit
from nnef_fpga.hw.plan import PLAIN_PORT_BITS
from nnef_fpga.hw.shell.control import axi_streams
from nnef_fpga.hw.shell.registers import AXI_LITE, Register

RESOURCES = Resources(lut=900, lutram=132, carry4=100, carry_sites=150)
"""Without the tail itself. An estimate for the wider bus, not fitted to Yosys."""
HEADER_BYTES = 256

_SPAN = data.StructLayout({"first": 21, "last": 21, "more_beats": 22})
"""Bursts from the start of the frame's results, and the beats that count, less one."""
MOST_BYTES = BEAT_BYTES << 21
_FLAGS = data.StructLayout({"enabled": 1, "softmax": SETTINGS})
_BURST_SHIFT = BURST_BYTES.bit_length() - 1


def header(source: range, result: range, softmax: dict[str, int] | None = None) -> bytes:
    """For a tail that reads and writes these bytes of a frame's results, if any."""
    words = [
        _SPAN.const(
            {
                "first": span.start // BURST_BYTES,
                "last": max(ceil_div(span.stop, BURST_BYTES) - 1, 0),
                "more_beats": max(ceil_div(len(span), BEAT_BYTES) - 1, 0),
            }
        )
        for span in (source, result)
    ]
    words.append(_FLAGS.const({"enabled": int(bool(source)), "softmax": softmax or {}}))
    packed = b"".join(word.as_bits().to_bytes(BEAT_BYTES, "little") for word in words)
    return packed.ljust(HEADER_BYTES, b"\0")


def prelude_bytes(softmax: bool) -> int:
    """Of the image, before the engine's part."""
    return HEADER_BYTES + softmax * TABLE_WORDS * BEAT_BYTES


def overhead_cycles(latency_cycles: float) -> int:
    """Two reads and a write wait for DDR, and the header passes."""
    return round(3 * latency_cycles) + HEADER_BYTES // BEAT_BYTES + 70


class Blocks(wiring.Component):
    """The module `nnef_accelerator`, which takes one frame after each pulse of `start`."""

    def __init__(self) -> None:
        beat = stream.Signature(8 * BEAT_BYTES)
        super().__init__({"start": In(1), "i": In(beat), "o": Out(beat)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        writes, accepted = Signal(2), Signal()
        with m.If(self.start):
            m.d.sync += writes.eq(2)
        with m.Elif(accepted):
            m.d.sync += writes.eq(writes >> 1)
        nets: dict[str, Value | int] = {
            "s_axi_awaddr": Mux(writes[1], Register.FRAMES, Register.CONTROL),
            **dict.fromkeys(("s_axi_awvalid", "s_axi_wvalid"), writes.any()),
            **{"s_axi_wdata": 1, "s_axi_wstrb": 0xF, "s_axi_bready": 1, "s_axis_tkeep": 0xFF},
            "s_axi_awready": accepted,
        }
        for prefix, port in (("s_axis_t", self.i), ("m_axis_t", self.o)):
            nets |= {f"{prefix}data": port.payload, f"{prefix}valid": port.valid}
            nets[f"{prefix}ready"] = port.ready
        pins: dict[str, Value] = {"i_aclk": ClockSignal(), "i_aresetn": ~ResetSignal()}
        for name, member in (AXI_LITE | axi_streams(PLAIN_PORT_BITS)).items():
            pin = pins[f"{'i' if member.flow == In else 'o'}_{name}"] = Signal(
                member.shape, name=name
            )
            if name in nets:
                net = Value.cast(nets[name])
                m.d.comb += pin.eq(net) if member.flow == In else net.eq(pin)
        m.submodules.blocks = Instance(TOP, **pins)
        return m


class Staged(wiring.Component):
    """Has the signature of `engine`, and is busy until the tail's last write has been answered.

    The tail is the softmax unit, or else the blocks of `nnef_accelerator`.
    """

    def __init__(self, engine: wiring.Component, bus: Bus, *, softmax: bool) -> None:
        self._engine, self._form, self._softmax = engine, axi.FORMS[bus], softmax
        super().__init__(engine.signature)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.engine = engine = self._engine
        m.submodules.reader = reader = FrameReader(self._form)
        m.submodules.writer = writer = ResultWriter(self._form)
        orders, inner = self.orders, engine.orders
        reading, writing = reader.transfer, writer.transfer
        source, result, flags = (Signal(kind, reset_less=True) for kind in (_SPAN, _SPAN, _FLAGS))
        in_tail, in_frame, begun = Signal(), Signal(), flagged(m, orders.start, 2)
        self._share_port(m, in_tail, reader.bus, writer.bus)

        tail: SoftmaxUnit | Blocks
        if self._softmax:
            tail = SoftmaxUnit()
            m.submodules.tail = ResetInserter(begun)(tail)
            m.d.comb += tail.settings.eq(flags.softmax)
        else:
            m.submodules.tail = tail = Blocks()
            m.d.comb += tail.start.eq(begun)

        def address(base: Value, offset: Value | int) -> Value:
            return registered(m, (base[_BURST_SHIFT:] + offset)[: len(base) - _BURST_SHIFT])

        image, prelude = orders.image[_BURST_SHIFT:], prelude_bytes(self._softmax) // BURST_BYTES
        failed = flagged(m, reading.error | writing.error | inner.read_error | inner.write_error)
        stop = flagged(m, orders.stop | failed)
        for transfer, span in ((reading, source), (writing, result)):
            first, last = address(orders.result, span.first), address(orders.result, span.last)
            if transfer is reading:
                first = Mux(in_frame, first, image)
                last = Mux(in_frame, last, address(orders.image, prelude - 1))
            m.d.comb += [
                transfer.first.eq(first.shift_left(_BURST_SHIFT)),
                transfer.last.eq(last.shift_left(_BURST_SHIFT) | BURST_BYTES - BEAT_BYTES),
                transfer.stop.eq(stop),
            ]
        m.d.comb += [
            inner.start.eq(begun),
            inner.stop.eq(stop),
            inner.image.eq(address(orders.image, prelude).shift_left(_BURST_SHIFT)),
            inner.source.eq(orders.source),
            inner.result.eq(orders.result),
            orders.quiet.eq(flagged(m, stop & inner.quiet & reading.quiet & writing.quiet)),
            orders.read_error.eq(inner.read_error | reading.error),
            orders.write_error.eq(inner.write_error | writing.error),
            orders.finished.eq(inner.finished),
        ]

        # Transfers are whole bursts. Spare beats are dropped on the way in, and made up going out.
        unread, unwritten = (Signal(source.more_beats.shape().width + 1, init=-1) for _ in range(2))
        words, beat = Signal(range(HEADER_BYTES // BEAT_BYTES + 1)), Signal(range(BURST_BEATS))
        passing = Mux(in_frame, ~unread[-1], words[-1])
        m.d.comb += [
            tail.i.payload.eq(reader.o.payload),
            tail.i.valid.eq(reader.o.valid & passing),
            reader.o.ready.eq(tail.i.ready | ~passing),
            writer.i.payload.eq(tail.o.payload),
            writer.i.valid.eq(Mux(unwritten[-1], beat.any(), tail.o.valid)),
            tail.o.ready.eq(writer.i.ready & ~unwritten[-1]),
        ]
        with m.If(reader.o.valid & ~words[-1]):
            m.d.sync += words.eq(words + 1)
            for number, word in enumerate((source, result, flags)):
                with m.If(words == number):
                    m.d.sync += word.eq(reader.o.payload)
        with m.If(in_frame & tail.i.valid & tail.i.ready):
            m.d.sync += unread.eq(unread - 1)
        with m.If(tail.o.valid & tail.o.ready):
            m.d.sync += unwritten.eq(unwritten - 1)
        with m.If(writer.i.valid & writer.i.ready):
            m.d.sync += beat.eq(beat + 1)

        # An error shows a few cycles after its beat, and must keep the next step from starting.
        working = reading.start | reading.busy | writing.busy | orders.start | inner.busy | stop
        rest = Signal(3)
        m.d.sync += rest.eq(Mux(working | rest[-1], 0, rest + 1))
        rested = rest[-1] & ~stop
        m.d.sync += [reading.start.eq(0), writing.start.eq(0)]
        with m.If(orders.start):
            m.d.sync += [orders.busy.eq(1), words.eq(0)]
        with m.Elif(rested & orders.busy & ~in_tail):
            m.d.sync += [in_tail.eq(1), reading.start.eq(1)]
        with m.Elif(rested & in_tail & ~in_frame & flags.enabled):
            m.d.sync += [in_frame.eq(1), reading.start.eq(1), writing.start.eq(1)]
            m.d.sync += [unread.eq(source.more_beats), unwritten.eq(result.more_beats)]
        with m.Elif(rested):
            m.d.sync += [orders.busy.eq(0), in_tail.eq(0), in_frame.eq(0)]
        return m

    def _share_port(self, m: Module, in_tail: Value, reads: object, writes: object) -> None:
        """The first port changes hands only while nothing is in flight on it."""
        engine = self._engine
        for outer, inner, narrow in (
            (self.reads, engine.reads, reads),
            (self.writes, engine.writes, writes),
        ):
            for port, theirs in zip(outer[1:], inner[1:], strict=True):
                wiring.connect(m, theirs, wiring.flipped(port))
            ours = inner[0].signature.create(path=("tail",))
            _adapt(m, narrow, ours)
            for name, member in ours.signature.members.items():
                port, first, second = (getattr(bus, name) for bus in (outer[0], inner[0], ours))
                if member.flow == Out:
                    m.d.comb += port.eq(Mux(in_tail, second, first))
                elif name.endswith("valid"):
                    m.d.comb += [first.eq(port & ~in_tail), second.eq(port & in_tail)]
                else:
                    m.d.comb += [first.eq(port), second.eq(port)]


def _adapt(m: Module, narrow: wiring.PureInterface, wide: wiring.PureInterface) -> None:
    """Joins a master of 64 bits to a bus of 64 or 128. Its bursts must be whole."""
    for name, member in narrow.signature.members.items():
        ours, theirs = getattr(narrow, name), getattr(wide, name)
        m.d.comb += theirs.eq(ours) if member.flow == Out else ours.eq(theirs)
    way = "r" if hasattr(wide, "rdata") else "w"
    if len(getattr(wide, f"{way}data")) == 8 * BEAT_BYTES:
        return
    upper = Signal()
    m.d.comb += [
        getattr(wide, f"a{way}len").eq(BURST_BEATS // 2 - 1),
        getattr(wide, f"a{way}size").eq(BEAT_BYTES.bit_length()),
    ]
    if way == "r":
        m.d.sync += upper.eq(upper ^ wide.rvalid)
        m.d.comb += [
            narrow.rdata.eq(wide.rdata.word_select(upper, len(narrow.rdata))),
            narrow.rlast.eq(wide.rlast & upper),
            wide.rready.eq(upper),
        ]
    else:
        m.d.sync += upper.eq(upper ^ (narrow.wvalid & narrow.wready))
        m.d.comb += [
            wide.wdata.eq(Cat(registered(m, narrow.wdata, when=~upper), narrow.wdata)),
            wide.wstrb.eq(-1),
            wide.wvalid.eq(narrow.wvalid & upper),
            narrow.wready.eq(wide.wready | ~upper),
        ]
