"""All of the shell's logic: it carries batches of frames between DDR and the accelerator."""

from dataclasses import replace
from enum import IntEnum

from amaranth import Cat, Const, Module, Mux, ResetInserter, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from nnef_fpga.hw.block import Resources
from nnef_fpga.hw.ddr import axi
from nnef_fpga.hw.ddr.frames import WRITE_DEPTH, FrameReader, ResultWriter, read_depth
from nnef_fpga.hw.logic import flagged, registered, split
from nnef_fpga.hw.manifest import Bus
from nnef_fpga.hw.parts.fifo import fifo_resources
from nnef_fpga.hw.plan import PLAIN_PORT_BITS, PortBits
from nnef_fpga.hw.shell.bridge import LITE, Bridge, slave


class TransferRegister(IntEnum):
    """The shell's own registers, where the accelerator has none. See docs/interface.md."""

    CONTROL = 0x40
    STATUS = 0x44
    CYCLES = 0x48
    SOURCE = 0x50
    SOURCE_LAST = 0x58
    RESULT = 0x60
    RESULT_LAST = 0x68


def transport_resources() -> Resources:
    """Counted by Yosys for the larger of the two forms, with plain ports."""
    return Resources(lut=409, lutram=132, carry4=46, carry_sites=122)


def widening_resources(port_bits: PortBits) -> tuple[Resources, Resources]:
    """What the FIFOs of frames and of results take beyond `transport_resources`."""
    wide, plain = (
        [fifo_resources(bits, depth, "lut") for depth in (read_depth(bits // 8), WRITE_DEPTH)]
        for bits in (port_bits, PLAIN_PORT_BITS)
    )
    return wide[0] - plain[0], wide[1] - plain[1]


class Transport(wiring.Component):
    """Stands between the processor, on `control`, `reads` and `writes`, and the accelerator.

    Every register access goes on to the accelerator's `registers`, which ignore the addresses of
    `TransferRegister` and read as 0 there. A transfer sends one buffer to `frames`, and fills
    another from `results`.
    """

    def __init__(self, bus: Bus, port_bits: PortBits = PLAIN_PORT_BITS) -> None:
        self._bus: Bus = bus
        self._form = form = replace(axi.FORMS[bus], beat_bytes=port_bits // 8)
        super().__init__(
            {
                "control": Out(slave(bus)),
                "reads": Out(axi.reads(form)),
                "writes": Out(axi.writes(form)),
                "registers": In(LITE),
                "frames": Out(stream.Signature(port_bits)),
                "results": In(stream.Signature(port_bits)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        form = self._form
        bridge, reader, writer = Bridge(self._bus), FrameReader(form), ResultWriter(form)
        start, draining, flush = Signal(), Signal(), Signal(init=1)
        m.submodules.bridge = bridge
        m.submodules.reader = ResetInserter(flush)(reader)
        m.submodules.writer = ResetInserter(flush)(writer)
        wiring.connect(m, bridge.outer, wiring.flipped(self.control))
        wiring.connect(m, reader.bus, wiring.flipped(self.reads))
        wiring.connect(m, writer.bus, wiring.flipped(self.writes))
        wiring.connect(m, reader.o, wiring.flipped(self.frames))
        wiring.connect(m, writer.i, wiring.flipped(self.results))
        source, result, access = reader.transfer, writer.transfer, bridge.inner

        busy = flagged(m, start | source.busy | result.busy)
        resetting = draining | flush
        writing = access.awvalid & access.awready & access.wstrb.all()

        def written(address: int, allowed: Value) -> Value:
            """A cycle late, while the bridge still holds the data."""
            return flagged(m, writing & allowed & registered(m, access.awaddr == address))

        for address, value in (
            (TransferRegister.SOURCE, source.first),
            (TransferRegister.SOURCE_LAST, source.last),
            (TransferRegister.RESULT, result.first),
            (TransferRegister.RESULT_LAST, result.last),
        ):
            for index, word in enumerate(split(value, 32)):
                enable = written(address + 4 * index, ~busy)
                m.d.comb += word.eq(registered(m, access.wdata[: len(word)], when=enable))

        command = written(TransferRegister.CONTROL, Const(1))
        begin, end = (command & bit for bit in access.wdata[:2])
        quiet = source.quiet & result.quiet
        m.d.sync += [
            start.eq(begin & ~end & ~busy & ~resetting),
            draining.eq(end | draining & ~quiet),
            flush.eq(draining & quiet),
        ]
        for orders in (source, result):
            m.d.comb += [orders.start.eq(start), orders.stop.eq(resetting)]

        cycles = Signal(32)
        with m.If(busy):
            m.d.sync += cycles.eq(cycles + 1)
        with m.If(start | flush):
            m.d.sync += cycles.eq(0)

        status = Cat(busy | start, resetting, source.error, result.error)
        own: Value = self.registers.rdata
        for address, value in (
            (TransferRegister.STATUS, status),
            (TransferRegister.CYCLES, cycles),
        ):
            own |= Mux(registered(m, access.araddr == address), value, 0)
        wiring.connect(m, access, wiring.flipped(self.registers))
        m.d.comb += access.rdata.eq(own)
        return m
