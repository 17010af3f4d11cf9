"""The registers of a shared engine's shell, which run the engine once for each frame of a batch."""

from enum import IntEnum

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from nnef_fpga.hw.ddr import axi
from nnef_fpga.hw.logic import flagged, registered
from nnef_fpga.hw.manifest import Bus
from nnef_fpga.hw.shared.movers.bursts import ALIGNMENT
from nnef_fpga.hw.shared.movers.top import orders_signature
from nnef_fpga.hw.shell.bridge import LITE, Bridge, slave
from nnef_fpga.hw.shell.registers import CYCLE_BITS, Registers
from nnef_fpga.hw.shell.transport import TransferRegister

_LOW = ALIGNMENT.bit_length() - 1


class EngineRegister(IntEnum):
    """Beside those of any shell. See docs/interface.md."""

    SOURCE_STRIDE = 0x70
    RESULT_STRIDE = 0x74
    FINISHED = 0x78


class Control(wiring.Component):
    """Has the registers of a design with one block a layer, so that one driver serves both.

    A batch starts with the transfer, and either reset does all. `flush` resets the engine. A bus
    error ends the batch as soon as the bursts in flight have ended.
    """

    def __init__(self, bus: Bus) -> None:
        self._bus: Bus = bus
        super().__init__(
            {
                "control": Out(slave(bus)),
                "orders": Out(orders_signature(axi.FORMS[bus])),
                "design_hash": In(128),
                "flush": Out(1, init=1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.bridge = bridge = Bridge(self._bus)
        m.submodules.registers = registers = Registers()
        access, orders = bridge.inner, self.orders
        wiring.connect(m, bridge.outer, wiring.flipped(self.control))
        for name, member in LITE.members.items():
            outer, inner = getattr(access, name), getattr(registers, f"s_axi_{name}")
            m.d.comb += inner.eq(outer) if member.flow == In else outer.eq(inner)

        busy, draining, flushing = Signal(), Signal(), Signal(init=1)
        resetting = draining | flushing | self.flush
        writing = access.awvalid & access.awready & access.wstrb.all()

        def written(address: int, allowed: Value) -> Value:
            """A cycle late, while the bridge still holds the data."""
            return flagged(m, writing & allowed & registered(m, access.awaddr == address))

        def setting(address: int, bits: int) -> Value:
            """An address or a stride, in units of the alignment."""
            words = [
                registered(m, access.wdata[: bits - at], when=written(address + at // 8, ~busy))
                for at in range(0, bits, 32)
            ]
            return Cat(words)[_LOW:]

        command = written(TransferRegister.CONTROL, Const(1))
        end = command & access.wdata[1] | registers.soft_reset
        failed = flagged(m, orders.read_error | orders.write_error)
        able = ~busy & ~resetting & ~failed & flagged(m, registers.frames.any())
        begin = flagged(m, command & access.wdata[0] & ~end & able)
        m.d.sync += [
            draining.eq(end | draining & ~orders.quiet),
            flushing.eq(draining & orders.quiet),
            self.flush.eq(flushing | draining & orders.quiet),
        ]

        # The frames that are done are counted as one ends, and compared in the cycle after.
        done, final = Signal(32), registered(m, registers.frames, when=begin)
        ended = flagged(m, flagged(m, orders.busy) & ~orders.busy & ~resetting & ~failed)
        counted, complete = flagged(m, ended, 2), registered(m, done == final)
        m.d.sync += orders.start.eq((begin | counted & ~complete) & ~resetting)
        with m.If(begin):
            m.d.sync += busy.eq(1)
        with m.If(counted & complete | failed & orders.quiet | self.flush):
            m.d.sync += busy.eq(0)

        bits = len(orders.image)
        for pointer, first, stride in (
            (orders.source, TransferRegister.SOURCE, EngineRegister.SOURCE_STRIDE),
            (orders.result, TransferRegister.RESULT, EngineRegister.RESULT_STRIDE),
        ):
            base, step = setting(first, bits), setting(stride, 32)
            place = Signal(bits - _LOW, reset_less=True)
            with m.If(begin):
                m.d.sync += place.eq(base)
            with m.Elif(ended):
                m.d.sync += place.eq(place + step)
            m.d.comb += pointer.eq(place.shift_left(_LOW))

        cycles, latency = Signal(CYCLE_BITS), Signal(32)
        in_first_frame = Signal(reset_less=True)
        with m.If(busy):
            m.d.sync += cycles.eq(cycles + 1)
            with m.If(in_first_frame):
                m.d.sync += latency.eq(latency + 1)
        with m.If(ended):
            m.d.sync += done.eq(done + 1)
        with m.If(counted):
            m.d.sync += in_first_frame.eq(0)
        with m.If(begin | self.flush):
            m.d.sync += [cycles.eq(0), latency.eq(0), done.eq(0), in_first_frame.eq(1)]

        status = Cat(busy | begin, resetting, orders.read_error, orders.write_error)
        own: Value = registers.s_axi_rdata
        for address, value in (
            (TransferRegister.STATUS, status),
            (TransferRegister.CYCLES, cycles[:32]),
            (EngineRegister.FINISHED, orders.finished),
        ):
            own |= Mux(registered(m, access.araddr == address), value, 0)
        m.d.comb += [
            access.rdata.eq(own),
            orders.image.eq(registered(m, registers.weights[_LOW:], when=begin).shift_left(_LOW)),
            orders.stop.eq(draining),
            registers.design_hash.eq(self.design_hash),
            registers.status.eq(status[:3]),
            registers.cycles.eq(cycles),
            registers.latency.eq(latency),
            registers.frames_done.eq(done),
        ]
        return m
