"""The accelerator's registers, behind an AXI4-Lite slave. docs/interface.md describes them."""

from enum import IntEnum

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from nnef_fpga.hw.ddr.axi import ADDRESS_BITS
from nnef_fpga.hw.logic import select, split

IDENTITY = 0x4E4E0001
CYCLE_BITS = 48


class Register(IntEnum):
    ID = 0x00
    CONTROL = 0x04
    STATUS = 0x08
    FRAMES = 0x0C
    HASH = 0x10
    CYCLES = 0x20
    LATENCY = 0x28
    FRAMES_DONE = 0x2C
    WEIGHTS = 0x30


AXI_LITE = {
    "s_axi_awaddr": In(12),
    "s_axi_awvalid": In(1),
    "s_axi_awready": Out(1),
    "s_axi_wdata": In(32),
    "s_axi_wstrb": In(4),
    "s_axi_wvalid": In(1),
    "s_axi_wready": Out(1),
    "s_axi_bresp": Out(2),
    "s_axi_bvalid": Out(1),
    "s_axi_bready": In(1),
    "s_axi_araddr": In(12),
    "s_axi_arvalid": In(1),
    "s_axi_arready": Out(1),
    "s_axi_rdata": Out(32),
    "s_axi_rresp": Out(2),
    "s_axi_rvalid": Out(1),
    "s_axi_rready": In(1),
}


class Registers(wiring.Component):
    """`start` and `soft_reset` are pulses. Other addresses read as 0, and ignore writes."""

    def __init__(self) -> None:
        super().__init__(
            {
                **AXI_LITE,
                "start": Out(1),
                "soft_reset": Out(1),
                "frames": Out(32),
                "weights": Out(ADDRESS_BITS),
                "status": In(3),
                "design_hash": In(128),
                "cycles": In(CYCLE_BITS),
                "latency": In(32),
                "frames_done": In(32),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        self._write(m)
        self._read(m)
        return m

    def _write(self, m: Module) -> None:
        writing = Signal()
        offered = self.s_axi_awvalid & self.s_axi_wvalid
        m.d.comb += [self.s_axi_awready.eq(writing), self.s_axi_wready.eq(writing)]
        m.d.sync += [
            writing.eq(offered & ~writing & ~self.s_axi_bvalid),
            self.s_axi_bvalid.eq(writing | self.s_axi_bvalid & ~self.s_axi_bready),
        ]

        def written(byte: int) -> Value:
            return writing & (self.s_axi_awaddr[2:] == byte // 4) & self.s_axi_wstrb[byte % 4]

        command = Mux(written(Register.CONTROL), self.s_axi_wdata[:2], 0)
        m.d.sync += Cat(self.start, self.soft_reset).eq(command)
        for address, value in ((Register.FRAMES, self.frames), (Register.WEIGHTS, self.weights)):
            for index, byte in enumerate(split(value, 8)):
                with m.If(written(address + index)):
                    m.d.sync += byte.eq(self.s_axi_wdata.word_select(index % 4, 8))

    def _read(self, m: Module) -> None:
        values = {
            Register.ID: Const(IDENTITY, 32),
            Register.STATUS: self.status,
            Register.FRAMES: self.frames,
            Register.HASH: Cat(reversed(split(self.design_hash, 32))),
            Register.CYCLES: self.cycles,
            Register.LATENCY: self.latency,
            Register.FRAMES_DONE: self.frames_done,
            Register.WEIGHTS: self.weights,
        }
        words: list[Value] = [Const(0, 32)] * 16
        for address, value in values.items():
            for index, word in enumerate(split(value, 32), address // 4):
                words[index] = word
        data = Signal(32, reset_less=True)
        m.d.comb += [self.s_axi_arready.eq(~self.s_axi_rvalid), self.s_axi_rdata.eq(data)]
        m.d.sync += self.s_axi_rvalid.eq(
            Mux(self.s_axi_rvalid, ~self.s_axi_rready, self.s_axi_arvalid)
        )
        with m.If(self.s_axi_arready):
            m.d.sync += data.eq(select(self.s_axi_araddr[2:6], words))
            with m.If(self.s_axi_araddr[6:].any()):
                m.d.sync += data.eq(0)
