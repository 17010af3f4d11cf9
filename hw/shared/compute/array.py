"""The array: a vector of codes times a matrix of weights that stands still.

Each weight has two registers. One is set while the other is in use, and they swap in step with the
first pixel of a pass, so no cycle is lost between passes.

A DSP multiplies a code by the weights of two lanes, 16 bits apart, which leaves the upper one room
to be -128 and still lend to the lower. Along a cascade the lower sum then spills two bits into the
upper. The upper sum's lowest two bits are also worked out in LUTs, and the difference is the spill.
"""

from dataclasses import dataclass
from functools import cached_property

from amaranth import Cat, Const, Module, Mux, Signal, Value, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from nnef_fpga.hw.arithmetic.booth import BoothSum
from nnef_fpga.hw.arithmetic.tree import Term, combine, even_runs, tree_latency
from nnef_fpga.hw.logic import named, registered, split
from nnef_fpga.hw.shared.compute.setup import setting_layout
from nnef_fpga.hw.shared.config import Engine
from nnef_fpga.quant.network import bits_for

_FIELD_BITS = 16
_SPILL_BITS = 2
CASCADE_BITS = _FIELD_BITS + _SPILL_BITS
_LONGEST_CASCADE = 8  # The sums of so many products fit CASCADE_BITS.
_LEAST_PRODUCT = -128 * 127
_BOOTH_SIGNS = 0b01010101


@dataclass(frozen=True)
class ArrayShape:
    """How an engine's rows are shared out between cascades of DSPs and LUTs."""

    engine: Engine

    @property
    def cascades(self) -> list[range]:
        return even_runs(self.engine.dsp_rows, _LONGEST_CASCADE)

    @property
    def booth(self) -> BoothSum:
        return BoothSum(self.engine.rows - self.engine.dsp_rows, 8, 8)

    @property
    def sum_bits(self) -> int:
        return bits_for(-1, self.engine.rows << 14)

    @property
    def correction_cycle(self) -> int:
        return min((extent.cycle for extent in self.booth.extents), default=0)

    @cached_property
    def latency(self) -> int:
        cycles = [len(cascade) + 2 for cascade in self.cascades]
        spills = [tree_latency(cycles)] if cycles else []
        in_luts = [extent.cycle for extent in self.booth.extents]
        return tree_latency([*cycles, *spills, *in_luts, self.correction_cycle])


class Array(wiring.Component):
    """Gives `sums` for `codes`, `ArrayShape.latency` cycles later.

    The weights that `setting` has given come into use with the codes that are marked `first`. Row
    `n` may be set again from `n + 1` cycles after those.
    """

    def __init__(self, engine: Engine) -> None:
        self._shape = shape = ArrayShape(engine)
        super().__init__(
            {
                "setting": In(setting_layout(engine)),
                "first": In(1),
                "codes": In(8 * engine.rows),
                "sums": Out(engine.lanes * shape.sum_bits),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        shape, engine = self._shape, self._shape.engine
        self._lines: dict[int, list[Value]] = {}
        self._swaps = [self.first]
        for _ in range(_LONGEST_CASCADE):
            self._swaps.append(registered(m, self._swaps[-1]))
        self._sets = [
            registered(m, self.setting.weights & (self.setting.index == row))
            for row in range(engine.rows)
        ]
        given = split(self.setting.word, 8)
        weights = split(registered(m, self.setting.word), 8)
        in_luts = registered(m, self.setting.weights & (self.setting.index >= engine.dsp_rows))

        def add(first: Value, second: Value) -> Value:
            total = first + second
            return total[: shape.sum_bits] if len(total) > shape.sum_bits else total

        sums = []
        for lane in range(0, engine.lanes, 2):
            lent = registered(m, (given[lane + 1].as_signed() - given[lane][-1])[:9])
            both = Cat(weights[lane], weights[lane][-1].replicate(_FIELD_BITS - 8), lent)
            lower, upper = self._in_dsps(m, both, weights[lane + 1][:_SPILL_BITS])
            surpluses = -_LEAST_PRODUCT * engine.dsp_rows, 3 * len(shape.cascades)
            for terms, weight, surplus in zip(
                (lower, upper), weights[lane:], surpluses, strict=False
            ):
                terms += self._in_luts(m, weight, in_luts, surplus)
                total = combine(m, terms, add)
                late = registered(m, total.value, shape.latency - total.cycle)
                sums.append(Signal(shape.sum_bits, name="sum"))
                m.d.comb += sums[-1].eq(late)
        m.d.comb += self.sums.eq(Cat(sums))
        return m

    def _code(self, m: Module, row: int, cycles: int) -> Value:
        """So many cycles late, through registers that all lanes share."""
        line = self._lines.setdefault(row, [self.codes.word_select(row, 8).as_signed()])
        in_luts = row >= self._shape.engine.dsp_rows
        while len(line) <= cycles:
            line.append(registered(m, line[-1], keep=in_luts and len(line) % 2 == 1))
        return line[cycles]

    def _in_use(self, m: Module, waiting: Value, cycle: int) -> Value:
        return registered(m, waiting, when=self._swaps[cycle - 1])

    def _in_dsps(self, m: Module, both: Value, low_bits: Value) -> tuple[list[Term], list[Term]]:
        """The terms of two lanes, which exceed their sums by constants."""
        lower, upper, spills = [], [], []
        for cascade in self._shape.cascades:
            bits = _FIELD_BITS + bits_for(-1, (len(cascade) << 14) + 3)
            total: Value = Const(-_LEAST_PRODUCT * len(cascade), signed(bits))
            check: Value = Const(0, _SPILL_BITS)
            for cycle, row in enumerate(cascade, 1):
                code, sets = self._code(m, row, cycle), self._sets[row]
                weight = self._in_use(m, registered(m, both.as_signed(), when=sets), cycle)
                product = Signal(signed(len(both) + 8), reset_less=True, attrs={"use_dsp": "yes"})
                partial = Signal(signed(bits), reset_less=True)
                m.d.sync += [product.eq(weight * code), partial.eq(total + product)]
                total = partial
                low = self._in_use(m, registered(m, low_bits, when=sets), cycle)
                check = registered(m, _product_modulo_4(check, low, code))
            cycle, check = len(cascade) + 2, registered(m, check)
            spill = named(m, (total[_FIELD_BITS:][:_SPILL_BITS] - check)[:_SPILL_BITS], "spill")
            lower.append(Term(Cat(total[:_FIELD_BITS], spill), cycle))
            upper.append(Term(total[_FIELD_BITS:].as_signed(), cycle))
            spills.append(Term(~spill, cycle))
        if spills:
            upper.append(combine(m, spills, lambda first, second: first + second))
        return lower, upper

    def _in_luts(self, m: Module, weight: Value, sets: Value, surplus: int) -> list[Term]:
        """One lane's other rows, and a term that takes off `surplus` and what those add."""
        shape, booth, start = self._shape, self._shape.booth, self._shape.engine.dsp_rows
        constant = Const(-surplus - (booth.count * _BOOTH_SIGNS << 8), shape.sum_bits)
        if not booth.count:
            return [Term(constant, shape.correction_cycle)]
        waiting = [registered(m, weight, when=sets) for sets in self._sets[start:]]
        in_use: dict[tuple[int, int], Value] = {}

        def operands(product: int, cycle: int) -> tuple[Value, Value]:
            if (product, cycle) not in in_use:
                in_use[product, cycle] = self._in_use(m, waiting[product], cycle)
            return in_use[product, cycle], self._code(m, start + product, cycle)

        # A Booth row that is negative lacks its carry. Those are counted as the weights come.
        carries = Signal(shape.sum_bits, reset_less=True)
        with m.If(sets):
            signs = weight[1:] & _BOOTH_SIGNS
            m.d.sync += carries.eq(Mux(self._sets[start], constant, carries) + signs)
        correction = self._in_use(m, self._in_use(m, carries, 1), shape.correction_cycle)
        return [*booth.terms(m, operands), Term(correction, shape.correction_cycle)]


def _product_modulo_4(total: Value, a: Value, b: Value) -> Value:
    """`total + a * b`, in one LUT a bit."""
    ones = a[0] & b[0]
    return Cat(total[0] ^ ones, total[1] ^ (a[0] & b[1]) ^ (a[1] & b[0]) ^ (total[0] & ones))
