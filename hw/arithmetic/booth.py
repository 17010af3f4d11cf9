"""Sums of products in LUTs, for weights that are known when the design is built.

A product is a radix-4 Booth row for every two bits of the weight. A row costs one LUT a bit, its
addition to a running sum included: three bits of the weight, two of the code and one of the sum.
Rows of equal significance, from several products, share a running sum, so few adders remain.

Rows are lifted to be unsigned, and negative ones lack their carry. What that adds and leaves out
depends on the weights alone, so it is made up for in the bias.
"""

from collections.abc import Callable
from dataclasses import dataclass

from amaranth import Cat, Const, Module, Mux, Value

from nnef_fpga.hw.arithmetic.tree import Term, even_runs
from nnef_fpga.hw.block import ceil_div
from nnef_fpga.hw.logic import named, registered
from nnef_fpga.quant.network import Ints

_ROWS_A_STAGE = 2
_ROWS_A_CHAIN = 8  # Operands wait for their stage, so longer chains take many more registers.

Operands = Callable[[int, int], tuple[Value, Value]]
"""Gives a product's weight and code, both signed, so many cycles after they came."""


@dataclass(frozen=True)
class BoothSum:
    """The sum of `count` products, left as one term for each chain of rows."""

    count: int
    weight_bits: int
    code_bits: int

    @property
    def _digits(self) -> int:
        return ceil_div(self.weight_bits, 2)

    @property
    def _rows(self) -> int:
        return self.count * self._digits

    @property
    def chains(self) -> int:
        return ceil_div(self._rows, _ROWS_A_CHAIN)

    @property
    def luts(self) -> int:
        """Without the adders that join the terms."""
        return self._rows * (self.code_bits + 1)

    def term_cycles(self) -> list[int]:
        return [1 + ceil_div(len(chain), _ROWS_A_STAGE) for chain in self._chains()]

    def excess(self, weights: Ints) -> Ints:
        """By how much the terms exceed the true sum, for `weights[..., product]`."""
        significances = sum(4**digit for digit in range(self._digits))
        lifts = self.count * significances << self.code_bits
        return lifts - ((weights >> 1) & significances).sum(axis=-1)

    def terms(self, m: Module, operands: Operands) -> list[Term]:
        return [self._term(m, chain, operands) for chain in self._chains()]

    def _chains(self) -> list[range]:
        """Row `n` is digit `n // count` of product `n % count`."""
        return even_runs(self._rows, _ROWS_A_CHAIN)

    def _term(self, m: Module, chain: range, operands: Operands) -> Term:
        total: Value = Cat()
        most, cycle = 0, 1
        for stage in range(0, len(chain), _ROWS_A_STAGE):
            for index in chain[stage : stage + _ROWS_A_STAGE]:
                digit, product = divmod(index, self.count)
                row = _row(*operands(product, cycle), digit)
                shift = 2 * (digit - chain[0] // self.count)
                most += ((1 << len(row)) - 1) << shift
                if len(total):
                    bits = most.bit_length() - shift
                    row = Cat(total[:shift], _add(m, total[shift:], row, bits))
                total = row
            total, cycle = registered(m, total), cycle + 1
        return Term(Cat(Const(0, 2 * (chain[0] // self.count)), total), cycle)


def _row(weight: Value, code: Value, digit: int) -> Value:
    """The code times the weight's digit, plus `2 ** len(code)`, less one if that is negative."""
    low = weight[2 * digit - 1] if digit else Const(0, 1)
    middle, negative = weight[2 * digit], weight[min(2 * digit + 1, len(weight) - 1)]
    single, double = Cat(code, code[-1]), Cat(Const(0, 1), code)
    size = Mux(low ^ middle, single, Mux(negative ^ middle, double, 0))
    return size ^ Cat(negative.replicate(len(code)), ~negative)


def _add(m: Module, total: Value, row: Value, bits: int) -> Value:
    """`total + row`, written so that the row's logic shares the adder's LUTs.

    The operand that feeds the carry chain directly must be the total, and only a subtraction
    settles which one does. The extra lowest bit takes its carry, and keeps adders from merging.
    """
    ones = Const(-1, bits - len(row))
    return named(m, (Cat(Const(0, 1), total) - Cat(Const(1, 1), ~row, ones))[1 : bits + 1], "rows")
