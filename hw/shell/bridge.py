"""Takes the processor's register accesses, one word at a time."""

from amaranth import Cat, Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from nnef_fpga.hw.manifest import Bus
from nnef_fpga.hw.shell.registers import AXI_LITE

_ID_BITS = 12
"""Of a Zynq-7000's general-purpose ports."""

LITE = wiring.Signature({name.removeprefix("s_axi_"): port for name, port in AXI_LITE.items()})
"""An AXI4-Lite slave."""


def slave(bus: Bus) -> wiring.Signature:
    """AXI4-Lite; or AXI3 with IDs and bursts, which a Zynq-7000 drives with no interconnect."""
    if bus == "axi4":
        return LITE
    requests = {"awid": In(_ID_BITS), "awlen": In(4), "arid": In(_ID_BITS), "arlen": In(4)}
    answers = {"bid": Out(_ID_BITS), "rid": Out(_ID_BITS), "rlast": Out(1)}
    return wiring.Signature({**LITE.members, **requests, "wlast": In(1), **answers})


class Bridge(wiring.Component):
    """Passes each word of an access from `outer` to the AXI4-Lite slave on `inner`.

    Both sides see only registers. A burst goes to rising addresses, and every response is OKAY.
    `inner` has its addresses and data for as long as an access lasts, and must take a write's
    address and data in one cycle.
    """

    def __init__(self, bus: Bus) -> None:
        self._bursts = bus == "axi3"
        super().__init__({"outer": Out(slave(bus)), "inner": In(LITE)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        self._write(m)
        self._read(m)
        return m

    def _write(self, m: Module) -> None:
        outer, inner = self.outer, self.inner
        word = Signal(len(outer.awaddr) - 2, reset_less=True)
        data = Signal(len(outer.wdata) + len(outer.wstrb), reset_less=True)
        last = Signal(init=1)
        m.d.comb += [
            inner.awaddr.eq(word << 2),
            Cat(inner.wdata, inner.wstrb).eq(data),
            inner.wvalid.eq(inner.awvalid),
            inner.bready.eq(1),
        ]
        # Each of the four flags is one state of the access.
        with m.If(~Cat(outer.awready, outer.wready, inner.awvalid, outer.bvalid).any()):
            m.d.sync += outer.awready.eq(1)
        with m.If(outer.awready):
            m.d.sync += [
                word.eq(outer.awaddr[2:]),
                outer.awready.eq(~outer.awvalid),
                outer.wready.eq(outer.awvalid),
            ]
            if self._bursts:
                m.d.sync += outer.bid.eq(outer.awid)
        with m.If(outer.wready):
            m.d.sync += [
                data.eq(Cat(outer.wdata, outer.wstrb)),
                outer.wready.eq(~outer.wvalid),
                inner.awvalid.eq(outer.wvalid),
            ]
            if self._bursts:
                m.d.sync += last.eq(outer.wlast)
        with m.If(inner.awvalid & inner.awready):
            m.d.sync += [inner.awvalid.eq(0), outer.wready.eq(~last), outer.bvalid.eq(last)]
            if self._bursts:
                m.d.sync += word.eq(word + 1)
        with m.If(outer.bvalid & outer.bready):
            m.d.sync += outer.bvalid.eq(0)

    def _read(self, m: Module) -> None:
        outer, inner = self.outer, self.inner
        word = Signal(len(outer.araddr) - 2, reset_less=True)
        data = Signal(len(outer.rdata), reset_less=True)
        following = Signal(4)
        m.d.comb += [inner.araddr.eq(word << 2), outer.rdata.eq(data)]
        with m.If(~Cat(outer.arready, inner.arvalid, inner.rready, outer.rvalid).any()):
            m.d.sync += outer.arready.eq(1)
        with m.If(outer.arready):
            m.d.sync += [
                word.eq(outer.araddr[2:]),
                outer.arready.eq(~outer.arvalid),
                inner.arvalid.eq(outer.arvalid),
            ]
            if self._bursts:
                m.d.sync += [outer.rid.eq(outer.arid), following.eq(outer.arlen)]
        with m.If(inner.arvalid & inner.arready):
            m.d.sync += [inner.arvalid.eq(0), inner.rready.eq(1)]
        with m.If(inner.rready):
            m.d.sync += [
                data.eq(inner.rdata),
                inner.rready.eq(~inner.rvalid),
                outer.rvalid.eq(inner.rvalid),
            ]
            if self._bursts:
                with m.If(inner.rvalid):
                    m.d.sync += [word.eq(word + 1), following.eq(following - 1)]
                    m.d.sync += outer.rlast.eq(following == 0)
        with m.If(outer.rvalid & outer.rready):
            m.d.sync += outer.rvalid.eq(0)
            if self._bursts:
                m.d.sync += inner.arvalid.eq(~outer.rlast)
