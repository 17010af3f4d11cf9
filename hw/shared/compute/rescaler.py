"""Requantizers and tables whose numbers are data: the circuit of `Rescale`."""

from collections.abc import Callable

from amaranth import Cat, Const, Module, Mux, Signal, Value, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from nnef_fpga.hw.logic import named, registered, select, split
from nnef_fpga.hw.parts.memory import ram
from nnef_fpga.hw.shared.compute.setup import setting_layout
from nnef_fpga.hw.shared.config import SUM_BITS, Engine
from nnef_fpga.hw.shared.passes import (
    DISTANCE_BITS,
    LEAST_SHIFT,
    MULTIPLIER_BITS,
    TABLE_WORDS,
    rescale_layout,
    rescale_words,
)

RESCALE_CYCLES = 13

_LOW_BITS = 17  # Of the multiplier, for the first of two DSPs.
_PRODUCT_BITS = DISTANCE_BITS + MULTIPLIER_BITS - _LOW_BITS

InUse = Callable[[Value, int], Value]
"""A field of the requantizer for the pixel that came so many cycles ago."""


class Rescaler(wiring.Component):
    """Gives the `word` for `totals` and `lookup`, `RESCALE_CYCLES` later.

    The requantizers that `setting` has given come into use with the totals a cycle after `first`.
    Their word `n` may be set again from `n` cycles after that. Tables change at once.
    """

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        super().__init__(
            {
                "setting": In(setting_layout(engine)),
                "first": In(1),
                "lookup": In(1),
                "totals": In(engine.lanes * SUM_BITS),
                "word": Out(engine.word_bits),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        engine, setting = self._engine, self.setting
        layout = rescale_layout(engine.slopes)
        swaps = [self.first]
        for _ in range(RESCALE_CYCLES):
            swaps.append(registered(m, swaps[-1]))

        def in_use(field: Value, cycle: int) -> Value:
            return registered(m, field, when=swaps[cycle])

        sets = [
            registered(m, setting.rescales & (setting.index == index))
            for index in range(rescale_words(engine))
        ]
        given = split(registered(m, setting.word), 8)
        entry, fills = registered(m, setting.index), registered(m, setting.tables)
        lookup = registered(m, self.lookup, RESCALE_CYCLES - 1)
        results = []
        for lane, total in enumerate(split(self.totals, SUM_BITS)):
            row = Cat(registered(m, given[lane], when=when) for when in sets)
            rescale = layout(row[: layout.size])
            code = _clamped(m, _line(m, total, rescale, in_use), rescale, in_use)
            m.submodules[f"table{lane}"] = table = ram(TABLE_WORDS, 8, "lut")
            writer, reader = table.write_port(), table.read_port()
            m.d.comb += [
                writer.en.eq(fills),
                writer.addr.eq(entry),
                writer.data.eq(given[lane]),
                reader.addr.eq(code),
            ]
            results.append(registered(m, Mux(lookup, reader.data, registered(m, code))))
        m.d.comb += self.word.eq(Cat(results))
        return m


def _line(m: Module, total: Value, rescale: data.View, in_use: InUse) -> Value:
    """`(u * multiplier + addend) >> LEAST_SHIFT`, six cycles later."""
    wide = registered(m, (total + in_use(rescale.bias, 0))[:SUM_BITS])
    top = wide[DISTANCE_BITS - 1 :]
    farthest = Cat((~wide[-1]).replicate(DISTANCE_BITS - 1), wide[-1])
    u = registered(m, Mux(top.all() | ~top.any(), wide[:DISTANCE_BITS], farthest)).as_signed()
    u_at = {2: u}
    for cycle in 3, 4:
        u_at[cycle] = registered(m, u_at[cycle - 1])

    def chosen(fields: data.View, bits: slice, cycle: int) -> Value:
        """Straight from a register, so that a DSP can take that in."""
        if len(fields) == 1:
            return in_use(fields[0][bits], cycle)
        upper, lower = (in_use(field[bits], cycle - 1) for field in fields)
        return registered(m, Mux(u_at[cycle - 1][-1], lower, upper))

    low = Cat(chosen(rescale.multipliers, slice(_LOW_BITS), 3), Const(0, 1))
    high = chosen(rescale.multipliers, slice(_LOW_BITS, None), 4)
    line = chosen(rescale.addends, slice(None), 4).as_signed()
    for factor, cycle in (low, 3), (high, 4):
        product = Signal(signed(_PRODUCT_BITS), reset_less=True, attrs={"use_dsp": "yes"})
        partial = Signal(signed(_PRODUCT_BITS), reset_less=True)
        m.d.sync += [product.eq(u_at[cycle] * factor.as_signed()), partial.eq(product + line)]
        line = partial.shift_right(_LOW_BITS)
    return partial[LEAST_SHIFT - _LOW_BITS :]


def _clamped(m: Module, line: Value, rescale: data.View, in_use: InUse) -> Value:
    """The byte, five cycles later. A negative line is complemented, so both clamps are one."""
    coarse, fine = in_use(rescale.shift[3:], 6), in_use(rescale.shift[:3], 7)
    sign = line[-1]
    parts = split(line, 8)
    differs = [named(m, Mux(sign, ~part.all(), part.any()), "differs") for part in parts]
    window = registered(m, select(coarse, [Cat(parts[n : n + 2]) for n in range(4)]))
    beyond = registered(m, select(coarse, [Cat(differs[n + 2 :]).any() for n in range(4)]))
    sign = registered(m, sign)

    window = named(m, window ^ sign.replicate(len(window)), "window")
    size = registered(m, window.bit_select(fine, 8))
    beyond = registered(m, beyond | select(fine, [window[8 + n :].any() for n in range(8)]))
    limit = registered(m, Mux(sign, in_use(rescale.below, 7), in_use(rescale.above, 7)))
    sign = registered(m, sign)

    clamps = registered(m, beyond | (size >= limit))
    size, limit, sign = (registered(m, value) for value in (size, limit, sign))

    step = registered(m, Mux(clamps, limit, size) ^ sign.replicate(8))
    carry = registered(m, clamps & sign)
    return registered(m, (Cat(1, in_use(rescale.zero, 10)) + Cat(carry, step))[1:9])
