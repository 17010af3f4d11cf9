"""Sums of products in LUTs, for weights that are known when the design is built.

A product is a radix-4 Booth row for every two bits of the weight. A row costs one LUT a bit, its
addition to a running sum included: three bits of the weight, two of the code and one of the sum.
Rows of equal significance, from several products, share a running sum, so few adders remain.

Rows are offset to be unsigned, and negative ones lack their carry. What that adds and leaves out
depends on the weights alone, so it is made up for in the bias.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

from amaranth import Cat, Const, Module, Mux, Value

from nnef_fpga.hw.arithmetic.counters import CounterTree
from nnef_fpga.hw.arithmetic.tree import Extent, Term, even_runs
from nnef_fpga.hw.block import Resources, ceil_div
from nnef_fpga.hw.costs import adder
from nnef_fpga.hw.logic import named, registered
from nnef_fpga.quant.network import Ints

_ROWS_A_STAGE = 2
_ROWS_A_CHAIN = 8  # Operands wait for their stage, so longer chains take many more registers.
_ROWS_BEFORE_COUNTERS = 4

LEAST_COUNTED = 9
"""A sum of fewer products has too few terms for counters."""

Operands = Callable[[int, int], tuple[Value, Value]]
"""Gives a product's weight and code, both signed, so many cycles after they came."""


@dataclass(frozen=True)
class BoothSum:
    """The sum of `count` products, left as one term for each chain of rows.

    With `counters`, chains are shorter and a `CounterTree` follows. That takes a fifth fewer
    CARRY4s, and a few more LUT sites.
    """

    count: int
    weight_bits: int
    code_bits: int
    counters: bool = False

    @property
    def _digits(self) -> int:
        return ceil_div(self.weight_bits, 2)

    @property
    def _rows(self) -> int:
        return self.count * self._digits

    @property
    def _counted(self) -> bool:
        return self.counters and self.count >= LEAST_COUNTED

    @property
    def resources(self) -> Resources:
        """Without the adders that join the terms."""
        return _costs(self)[0]

    @property
    def extents(self) -> tuple[Extent, ...]:
        """Of the terms."""
        return _costs(self)[1]

    def excess(self, weights: Ints) -> Ints:
        """By how much the terms exceed the true sum, for `weights[..., product]`."""
        significances = sum(4**digit for digit in range(self._digits))
        offsets = self.count * significances << self.code_bits
        return offsets - ((weights >> 1) & significances).sum(axis=-1)

    def terms(self, m: Module, operands: Operands) -> list[Term]:
        terms = [self._term(m, chain, operands) for chain in self._chains()]
        return CounterTree(_chain_costs(self)[1]).build(m, terms) if self._counted else terms

    def _chains(self) -> list[range]:
        """Row `n` is digit `n // count` of product `n % count`."""
        return even_runs(self._rows, _ROWS_BEFORE_COUNTERS if self._counted else _ROWS_A_CHAIN)

    def _sums(self, chain: range) -> Iterator[tuple[int, int]]:
        """For each row, the bit of the running sum that it starts at, and that sum's width."""
        most = 0
        for row in chain:
            shift = 2 * (row // self.count - chain[0] // self.count)
            most += ((2 << self.code_bits) - 1) << shift
            yield shift, most.bit_length()

    def _term(self, m: Module, chain: range, operands: Operands) -> Term:
        total: Value = Cat()
        cycle = 1
        for index, (shift, bits) in zip(chain, self._sums(chain), strict=True):
            digit, product = divmod(index, self.count)
            row = _row(*operands(product, cycle), digit)
            if len(total):
                row = Cat(total[:shift], _add(m, total[shift:], row, bits - shift))
            total = row
            if (index + 1 - chain[0]) % _ROWS_A_STAGE == 0 or index == chain[-1]:
                total, cycle = registered(m, total, keep=self._counted), cycle + 1
        return Term(Cat(Const(0, 2 * (chain[0] // self.count)), total), cycle)


@lru_cache(maxsize=1 << 12)
def _costs(booth: BoothSum) -> tuple[Resources, tuple[Extent, ...]]:
    chains, extents = _chain_costs(booth)
    if not booth._counted:
        return chains, extents
    tree = CounterTree(extents)
    return chains + tree.resources, tree.extents


def _chain_costs(booth: BoothSum) -> tuple[Resources, tuple[Extent, ...]]:
    row_bits, total, extents = booth.code_bits + 1, Resources(), []
    for chain in booth._chains():
        sums = list(booth._sums(chain))
        total += Resources(lut=row_bits)
        for (_, before), (shift, bits) in pairwise(sums):
            total += adder(max(before - shift, row_bits), row_bits, carries=bits > before)
        low = 2 * (chain[0] // booth.count)
        extents.append(Extent(1 + ceil_div(len(chain), _ROWS_A_STAGE), low, low + sums[-1][1]))
    return total, tuple(extents)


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
    settles which one does. The extra lowest bit takes its carry, and keeps adders from merging;
    synthesis drops it later.
    """
    ones = Const(-1, bits - len(row))
    return named(m, (Cat(Const(0, 1), total) - Cat(Const(1, 1), ~row, ones))[1 : bits + 1], "rows")
