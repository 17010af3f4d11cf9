"""One stream to several readers."""

from amaranth import Cat, Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from nnef_fpga.hw.block import Resources


def fork_resources(readers: int) -> Resources:
    return Resources(lut=2 * readers if readers > 1 else 0)


class Fork(wiring.Component):
    """Offers each beat to all of `o`, with no latency, and takes it when the last of them has.

    No `valid` depends on a `ready`, so the outputs may meet again in one block.
    """

    def __init__(self, *, width: int, readers: int) -> None:
        super().__init__(
            {"i": In(stream.Signature(width)), "o": Out(stream.Signature(width)).array(readers)}
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        served = Signal(len(self.o))
        done = served | Cat(output.ready for output in self.o)
        m.d.comb += self.i.ready.eq(done.all())
        for output, had in zip(self.o, served, strict=True):
            m.d.comb += [output.payload.eq(self.i.payload), output.valid.eq(self.i.valid & ~had)]
        with m.If(self.i.valid):
            m.d.sync += served.eq(done)
            with m.If(self.i.ready):
                m.d.sync += served.eq(0)
        return m
