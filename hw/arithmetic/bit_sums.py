"""Distributed arithmetic: sums of single bits times constant weights, from small tables.

A LUT has six inputs. A few say which set of weights is meant, and the others are bits, so that a
table gives their share of the sum at once. Two tables form a pair: the second comes a cycle later
and has one input less, so that it shares the LUTs of the adder that joins them. Counters sum the
pairs.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from amaranth import Cat, Const, Module, Value

from nnef_fpga.hw.arithmetic.counters import CounterTree
from nnef_fpga.hw.arithmetic.multiplier import add_on_chain
from nnef_fpga.hw.arithmetic.tree import Extent, Term, combine, sum_resources, tree_latency
from nnef_fpga.hw.block import Resources
from nnef_fpga.hw.costs import adder
from nnef_fpga.hw.logic import registered
from nnef_fpga.hw.parts.memory import look_up
from nnef_fpga.quant.network import Ints

_LUT_INPUTS = 6
_PAIR_CYCLES = 2

MOST_SETS = 8
"""With more, a table has so few bits that a multiplier takes fewer LUTs."""


@dataclass(frozen=True)
class Inputs:
    """The bits to sum, and the number of the set of weights."""

    bits: Sequence[Value]
    chosen: Value


@dataclass(frozen=True)
class _Table:
    """Sums these inputs, less the lowest such sum. Its value has the bits from `low` to `high`."""

    inputs: Sequence[int]
    low: int
    high: int


class BitSum:
    """The sum of `weights[set, input] * bit`, plus `excess[set]`, which keeps it unsigned."""

    def __init__(self, weights: Ints) -> None:
        self._weights = weights
        self._set_bits = (len(weights) - 1).bit_length()
        self.excess = -np.minimum(weights, 0).sum(axis=1)
        self.bits = max(int(np.abs(weights).sum(axis=1).max()).bit_length(), 1)

    @cached_property
    def _pairs(self) -> list[list[_Table]]:
        """Weights of one size, or with the same low zeros, make narrow tables together."""
        sizes = np.abs(self._weights)
        ones = np.bitwise_or.reduce(sizes)
        lowest = ones & -ones
        order = np.lexsort((sizes.max(axis=0), lowest))[np.count_nonzero(ones == 0) :]
        first = _LUT_INPUTS - self._set_bits
        starts = [n for n in range(len(order)) if n % (2 * first - 1) in (0, first)]
        if not starts:
            return []
        highs = np.add.reduceat(sizes[:, order], starts, axis=1).max(axis=0).tolist()
        lows, inputs = lowest[order[starts]].tolist(), order.tolist()
        tables = [
            _Table(inputs[start:end], low.bit_length() - 1, high.bit_length())
            for start, end, low, high in zip(starts, [*starts[1:], None], lows, highs, strict=True)
        ]
        return [tables[n : n + 2] for n in range(0, len(tables), 2)]

    @cached_property
    def _counters(self) -> CounterTree:
        return CounterTree(tuple(map(self._extent, self._pairs)) or (Extent(_PAIR_CYCLES, 0, 1),))

    def _extent(self, pair: Sequence[_Table]) -> Extent:
        inputs = [each for table in pair for each in table.inputs]
        most = int(np.abs(self._weights[:, inputs]).sum(axis=1).max())
        return Extent(_PAIR_CYCLES, pair[0].low, most.bit_length())

    @cached_property
    def latency(self) -> int:
        return tree_latency(extent.cycle for extent in self._counters.extents)

    @cached_property
    def resources(self) -> Resources:
        total = self._counters.resources + sum_resources(self._counters.extents, self.bits)
        for (first, *rest), extent in zip(self._pairs, self._counters.given, strict=False):
            total += Resources(lut=first.high - first.low)
            for second in rest:
                high = max(first.high, second.high)
                fed = second.high - second.low
                total += adder(high - second.low, fed, carries=extent.high > high)
        return total

    def build(self, m: Module, now: Inputs, later: Inputs) -> Value:
        """The sum, `latency` cycles after `now`. `later` is the same a cycle later."""
        terms = list(self._terms(m, now, later)) or [Term(Const(0, 1), _PAIR_CYCLES)]
        return combine(m, self._counters.build(m, terms), lambda a, b: (a + b)[: self.bits]).value

    def _terms(self, m: Module, now: Inputs, later: Inputs) -> Iterator[Term]:
        for (first, *rest), extent in zip(self._pairs, self._counters.given, strict=False):
            total = registered(m, self._look_up(m, first, now), keep=True)
            for second in rest:
                low, share = second.low - first.low, self._look_up(m, second, later)
                upper = add_on_chain(total[low:], share, Const(0, 1), extent.high - second.low)
                total = Cat(Cat(total, Const(0, low))[:low], upper)
            yield Term(Cat(Const(0, first.low), registered(m, total, keep=True)), _PAIR_CYCLES)

    def _look_up(self, m: Module, table: _Table, inputs: Inputs) -> Value:
        weights, count = self._weights[:, table.inputs], len(table.inputs)
        patterns = np.arange(1 << count)[:, None] >> np.arange(count) & 1
        sums = weights @ patterns.T - np.minimum(weights, 0).sum(axis=1, keepdims=True)
        words = np.resize(sums >> table.low, 1 << count + self._set_bits)
        address = Cat(*(inputs.bits[n] for n in table.inputs), inputs.chosen[: self._set_bits])
        # Yosys moves registers that address a ROM directly to its output, away from the adder.
        return look_up(m, ~address, words[::-1].tolist(), table.high - table.low)
