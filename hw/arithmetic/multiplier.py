"""A pipelined `a * b + c` of any width, from at most one DSP and rows of LUT adders.

The DSP takes the upper bits of both operands. A row adds one multiple of an operand, chosen by up
to two bits of the other, and takes one LUT a bit: the choice fits in the adder's own LUTs.
"""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

from amaranth import Cat, Const, Module, Shape, Signal, Value, signed

from nnef_fpga.hw.block import Resources, ceil_div
from nnef_fpga.hw.costs import carry_chain
from nnef_fpga.hw.logic import registered
from nnef_fpga.hw.pipeline import flopped
from nnef_fpga.quant.network import bits_for

NARROW_PORT_BITS = 18

_DSP_PORTS = ((NARROW_PORT_BITS, 25), (25, NARROW_PORT_BITS))
_MOST_ROWS_WITH_ADDEND = 4
_WIDEST_PAIR_BITS = 28  # Two such adders in a row take 3.2 ns.
_DSP_WORTH_LUTS = 30


def signed_digits(number: int) -> list[tuple[int, int]]:
    """The fewest pairs of (position, 1 or -1) that sum to `number`."""
    digits, position = [], 0
    while number:
        if number & 1:
            digits.append((position, 2 - (number & 3)))
            number -= digits[-1][1]
        number, position = number >> 1, position + 1
    return digits


def add_on_chain(total: Value, term: Value, carry: Value, bits: int) -> Value:
    """`total + term + carry`, unsigned, with the logic of `term` merged into the adder's LUTs.

    A carry chain reads one operand directly. Yosys picks either for a sum, but the first for a
    difference.
    """
    padded = Cat(carry, term, Const(0, bits))[: bits + 1]
    return (Cat(Const(0, 1), total)[: bits + 1] - ~padded)[1 : bits + 1]


@dataclass(frozen=True)
class _Row:
    """Adds `digits[selector] * operand << position`, where the selector starts at bit `select`.

    The operand is `a` and the selector lies in `b`; or, if `swapped`, the operand is the DSP's
    share of `b` and the selector lies in `a`.
    """

    position: int
    digits: tuple[int, ...]
    operand: Shape
    select: int = 0
    swapped: bool = False

    @property
    def signed(self) -> bool:
        return self.operand.signed or min(self.digits) < 0

    @property
    def bits(self) -> int:
        doubles = max(map(abs, self.digits)) == 2
        return self.operand.width + doubles + (self.signed and not self.operand.signed)

    @property
    def excess(self) -> int:
        """Inverting the sign bit spares its extension, and adds this."""
        return self.signed << (self.position + self.bits - 1)

    def term(self, m: Module, operand: Value, source: Value) -> tuple[Value, Value]:
        """The multiple as an unsigned term, and the carry that completes a negation."""
        term, carry = Signal(self.bits), Signal()
        with m.Switch(source[self.select : self.select + len(self.digits).bit_length() - 1]):
            for selector, digit in enumerate(self.digits):
                with m.Case(selector):
                    multiple = Const(0) if digit == 0 else operand.shift_left(abs(digit) - 1)
                    if digit < 0:
                        multiple = ~(multiple | Const(0, signed(self.bits)))
                    m.d.comb += [term.eq(multiple), carry.eq(digit < 0)]
        return Cat(term[:-1], ~term[-1]) if self.signed else term, carry


@dataclass(frozen=True)
class Multiplier:
    """The low `bits` of `a * b + c`.

    Give `encode(b)` in place of `b`, and `c - excess` in place of `c`. Both operands come straight
    from registers, `c` comes `addend_cycle` cycles after them, and the result after `latency`.
    """

    a: Shape
    b: Shape
    bits: int
    zeros: int
    """Low bits that are zero in every `b`."""
    bias: int
    rows: tuple[_Row, ...]
    dsp: tuple[int, int] | None
    """How many low bits of `a` and of the encoded `b` the DSP leaves to the rows."""

    @staticmethod
    def plan(a: Shape, factors: Collection[int], bits: int, *, dsp: bool) -> "Multiplier":
        """The smallest multiplier for a `b` that is always one of `factors`."""
        zeros = min(((f & -f).bit_length() - 1 for f in factors if f), default=0)
        values = {factor >> zeros for factor in factors} if a.width else {0}
        width = bits_for(min(values), max(values))

        def split(low_a: int, low_b: int, on_dsp: bool) -> Multiplier:
            bias, rows = _rows_for_b(a, values, low_b, zeros, on_dsp)
            low, high = min(values) + bias, max(values) + bias
            b = Shape(max(bits_for(low, high), low_b + on_dsp), low < 0)
            upper = Shape(b.width - low_b, b.signed) if on_dsp else b
            rows += [_Row(zeros + low_b + i, (0, 1), upper, i, True) for i in range(low_a)]
            kept = tuple(sorted((r for r in rows if r.position < bits), key=lambda r: r.position))
            return Multiplier(a, b, bits, zeros, bias, kept, (low_a, low_b) if on_dsp else None)

        options = [split(0, width, False)]
        if not dsp:
            return options[0]
        for port_a, port_b in _DSP_PORTS:
            low_a = max(a.width + (not a.signed) - port_a, 0)
            least = max(width + (min(values) >= 0) - port_b, 0)
            for option in (split(low_a, least, True), split(low_a, least + 1, True)):
                if option.b.width + (not option.b.signed) - option._low_b <= port_b and (
                    option._keeps_dsp(values)
                ):
                    options.append(option)
        return min(options, key=lambda o: o.resources.lut + o.resources.dsp * _DSP_WORTH_LUTS)

    @property
    def _low_b(self) -> int:
        return self.dsp[1] if self.dsp else 0

    @property
    def _dsp_position(self) -> int:
        return self.zeros + sum(self.dsp or ())

    def _keeps_dsp(self, values: Collection[int]) -> bool:
        """Synthesis turns trivial and tiny products into logic."""
        uppers = ((value + self.bias) >> self._low_b for value in values)
        return (
            self.a.width >= 4
            and min(self.a.width + self.b.width, self.bits - self._dsp_position) >= 10
            and any(len(signed_digits(upper)) >= 3 for upper in uppers)
        )

    def encode(self, factor: int) -> int:
        return (factor >> self.zeros) + self.bias

    @property
    def excess(self) -> int:
        return sum(row.excess for row in self.rows)

    @property
    def _addend_last(self) -> bool:
        """Through many rows, a wide addend would make every carry chain long."""
        return len(self.rows) > _MOST_ROWS_WITH_ADDEND

    @property
    def _rows_a_cycle(self) -> int:
        """Rows that carry the addend are as wide as the result."""
        is_wide = bool(self.rows) and self.bits - self.rows[0].position > _WIDEST_PAIR_BITS
        return 1 if is_wide and not self._addend_last else 2

    @property
    def _row_cycles(self) -> int:
        return ceil_div(len(self.rows) + self._addend_last, self._rows_a_cycle)

    @property
    def addend_cycle(self) -> int:
        if self._addend_last:
            return self._row_cycles - 1
        return int(self.dsp is not None and not self.rows)

    @property
    def latency(self) -> int:
        return max(self._row_cycles, 1) + 1 if self.dsp else self._row_cycles

    @cached_property
    def resources(self) -> Resources:
        """The shares below 1 are of bits that are not constant, as seen in requantizers."""
        luts = [min(row.bits, self.bits - row.position) + row.signed - 1.0 for row in self.rows]
        constant = bool(luts) and len(self.rows[0].digits) == 1
        if constant:
            luts[0] *= 0.3  # Little is there yet to add to.
        if self._addend_last:
            width = min(self.bits, self.rows[-1].position + self.rows[-1].bits)
            luts.append(width * (0.3 if constant else 0.85))
        # A negation's carry comes in through one more bit, unless it is constant.
        chains = [
            width + (len(row.digits) > 1 and min(row.digits) < 0)
            for row, width in zip(self.rows, self._row_widths, strict=True)
        ]
        if self._addend_last:
            chains.append(self.bits)
        logic = Resources(lut=sum(luts), dsp=int(self.dsp is not None))
        return sum(map(carry_chain, chains, luts), logic)

    @property
    def _row_widths(self) -> list[int]:
        """Of the sum that each row gives, from the row's position up."""
        most, widths = 0 if self._addend_last else 1 << self.bits, []
        for row in self.rows:
            most += 1 << (row.position + row.bits)
            widths.append(min(most.bit_length(), self.bits) - row.position)
        return widths

    def build(self, m: Module, a: Value, b: Value, c: Value) -> Value:
        a_at, b_at = [_shaped(a, self.a)], [_shaped(b, self.b)]
        for cycle in range(self._row_cycles - 1):
            # Without a DSP every cycle reads all of `a`, so it cannot become a shift register.
            register = registered if cycle % 2 else flopped
            a_at.append((register if self.dsp else registered)(m, a_at[-1]))
            b_at.append(register(m, b_at[-1]))
        c = Cat(c, Const(0, self.bits))[: self.bits]

        total: Value = Const(0, 0) if self._addend_last else c
        for index, (row, width) in enumerate(zip(self.rows, self._row_widths, strict=True)):
            cycle = index // self._rows_a_cycle
            operands = a_at[cycle], b_at[cycle]
            if row.swapped:
                operands = b_at[cycle].shift_right(self._low_b), a_at[cycle]
            upper = add_on_chain(total[row.position :], *row.term(m, *operands), width)
            total = Cat(Cat(total, Const(0, row.position))[: row.position], upper)
            if (index + 1) % self._rows_a_cycle == 0:
                total = registered(m, total)
        if self._addend_last:
            total = registered(m, (total + c)[: self.bits])
        elif len(self.rows) % self._rows_a_cycle:
            total = registered(m, total)
        if self.dsp is None:
            return total

        left, right = a_at[-1].shift_right(self.dsp[0]), b_at[-1].shift_right(self.dsp[1])
        shape = (left * right).shape()
        product = Signal(shape, reset_less=True, attrs={"use_dsp": "yes"})
        position = self._dsp_position
        result = Signal(self.bits - position, reset_less=True)
        m.d.sync += [product.eq(left * right), result.eq(product + total[position:].as_signed())]
        return Cat(registered(m, total[:position]), result)


def _shaped(value: Value, shape: Shape) -> Value:
    return value[: shape.width].as_signed() if shape.signed else value[: shape.width]


def _rows_for_b(
    a: Shape, values: Collection[int], bits: int, zeros: int, on_dsp: bool
) -> tuple[int, list[_Row]]:
    """Rows for the low `bits` of `b`, and the bias by which `b` is encoded for them.

    Two bits stand for a digit in -1..2, which needs no `3 * a`.
    """
    if len(values) == 1:
        (value,) = values
        part = value % (1 << bits) if on_dsp else value
        return 0, [_Row(zeros + at, (digit,), a) for at, digit in signed_digits(part)]
    pairs = bits // 2 if on_dsp else next(n for n in range(bits + 1) if _top_digits(values, n))
    bias = 4**pairs // 3
    rows = [_Row(zeros + 2 * i, (-1, 0, 1, 2), a, 2 * i) for i in range(pairs)]
    top = ((0, 1) if bits % 2 else ()) if on_dsp else _top_digits(values, pairs)
    if any(top):
        rows.append(_Row(zeros + 2 * pairs, top, a, 2 * pairs))
    return bias, rows


def _top_digits(values: Collection[int], pairs: int) -> tuple[int, ...]:
    """What the bits above `pairs` digits stand for; nothing if one row cannot hold them."""
    low, high = ((end + 4**pairs // 3) >> 2 * pairs for end in (min(values), max(values)))
    for digits in (0,), (0, 1), (0, 1, 2, 0), (0, -1), (0, 1, -2, -1):
        if low in digits and high in digits:
            return digits
    return ()
