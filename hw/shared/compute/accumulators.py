"""A tile's accumulators, which each pass reads, changes and writes back."""

from amaranth import Cat, Module, Mux, Signal, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from nnef_fpga.hw.logic import registered, split
from nnef_fpga.hw.parts.memory import ram
from nnef_fpga.hw.plan import Storage
from nnef_fpga.hw.shared.config import SUM_BITS, Engine
from nnef_fpga.hw.shared.passes import LARGEST_BITS, PRODUCT_BITS, Mode

LEAD_CYCLES = 3
"""By so much, `first`, `valid` and `mode` come before their pixel's sums."""
ACCUMULATE_CYCLES = 3


def storage(engine: Engine) -> Storage:
    return "lut" if engine.tile_pixels <= 32 else "bram"


class Accumulators(wiring.Component):
    """Gives a pixel's new `totals`, `ACCUMULATE_CYCLES` after its `sums`."""

    def __init__(self, engine: Engine, sum_bits: int) -> None:
        self._engine, self._sum_bits = engine, sum_bits
        super().__init__(
            {
                "first": In(1),
                "valid": In(1),
                "mode": In(3),
                "sums": In(engine.lanes * sum_bits),
                "totals": Out(engine.lanes * SUM_BITS),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        engine = self._engine
        m.submodules.words = words = ram(engine.tile_pixels, len(self.totals), storage(engine))
        writer, reader = words.write_port(), words.read_port()
        index = Signal(range(engine.tile_pixels), reset_less=True)
        m.d.sync += index.eq(Mux(self.first, 0, index + 1))
        m.d.comb += [
            reader.addr.eq(index),
            writer.addr.eq(registered(m, index, LEAD_CYCLES - 1 + ACCUMULATE_CYCLES)),
            writer.en.eq(registered(m, self.valid, LEAD_CYCLES + ACCUMULATE_CYCLES)),
            writer.data.eq(self.totals),
        ]
        early = registered(m, self.mode, LEAD_CYCLES - 1)
        is_ = {mode: registered(m, early == mode) for mode in Mode}
        up, down, product = (
            registered(m, is_[mode]) for mode in (Mode.UP, Mode.DOWN, Mode.PRODUCT)
        )
        multiplies = is_[Mode.PRODUCT] if engine.products else 0

        totals = []
        lanes = split(registered(m, reader.data), SUM_BITS, signed=True)
        for held, given in zip(lanes, split(self.sums, self._sum_bits, signed=True), strict=True):
            larger = held[:LARGEST_BITS].as_signed() > given[:LARGEST_BITS].as_signed()
            drops_held = registered(m, is_[Mode.FIRST] | (is_[Mode.LARGEST] & ~larger))
            drops_sum = registered(m, multiplies | (is_[Mode.LARGEST] & larger))
            old, new = registered(m, held), registered(m, given)
            old = Mux(up, old.shift_left(8), Mux(down, old.shift_right(8), old))
            if engine.products:
                times = Signal(signed(2 * PRODUCT_BITS), reset_less=True, attrs={"use_dsp": "yes"})
                m.d.sync += times.eq(
                    held[:PRODUCT_BITS].as_signed() * given[:PRODUCT_BITS].as_signed()
                )
                old = Mux(product, times, old)
            old = registered(m, Mux(drops_held, 0, old[:SUM_BITS]))
            new = registered(m, Mux(drops_sum, 0, new))
            totals.append(registered(m, (old.as_signed() + new)[:SUM_BITS]))
        m.d.comb += self.totals.eq(Cat(totals))
        return m
