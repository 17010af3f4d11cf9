"""Shrinks a sum of many unsigned terms to one of at most five, with no carry chain.

A 6:3 counter adds six bits of equal significance. Each bit of its result is one LUT, so it removes
a bit for each LUT, as an adder does. But a part has a CARRY4 to spare only for every five or six
LUTs, and an adder takes one for every four.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from amaranth import Cat, Const, Module, Value

from nnef_fpga.hw.arithmetic.tree import Extent, Term
from nnef_fpga.hw.block import Resources
from nnef_fpga.hw.logic import named, registered

_INPUTS, _OUTPUTS = 6, 3

_Sweep = list[int]
"""Columns that each have one counter. A sweep's counters are built as one operation on words."""


@dataclass(frozen=True)
class CounterTree:
    """Counters for terms of these extents, which all come in one cycle. A level takes a cycle."""

    given: tuple[Extent, ...]

    @cached_property
    def _plan(self) -> tuple[list[list[_Sweep]], list[int]]:
        """The sweeps of each level, and the bits that remain in each column."""
        width = max(extent.high for extent in self.given)
        heights = [sum(e.low <= column < e.high for e in self.given) for column in range(width)]
        levels = []
        while (tallest := max(heights)) >= _INPUTS:
            sweeps = [
                [column for column, height in enumerate(heights) if height >= needed]
                for needed in range(_INPUTS, tallest + 1, _INPUTS)
            ]
            heights = [height % _INPUTS for height in heights] + [0] * (_OUTPUTS - 1)
            for column in (c + n for sweep in sweeps for c in sweep for n in range(_OUTPUTS)):
                heights[column] += 1
            levels.append(sweeps)
        return levels, heights

    @property
    def resources(self) -> Resources:
        return Resources(lut=_OUTPUTS * sum(len(s) for level in self._plan[0] for s in level))

    @property
    def extents(self) -> tuple[Extent, ...]:
        """Of the terms that remain."""
        levels, heights = self._plan
        if not levels:
            return self.given
        cycle = self.given[0].cycle + len(levels)
        rows = ([c for c, height in enumerate(heights) if height > n] for n in range(max(heights)))
        return tuple(Extent(cycle, row[0], row[-1] + 1) for row in rows)

    def build(self, m: Module, terms: Sequence[Term]) -> list[Term]:
        levels, heights = self._plan
        if not levels:
            return list(terms)
        columns: list[list[Value]] = [[] for _ in heights]
        for term, extent in zip(terms, self.given, strict=True):
            for column in range(extent.low, extent.high):
                columns[column].append(term.value[column])
        for sweeps in levels:
            results = []
            for sweep in sweeps:
                words = [Cat(columns[c].pop(0) for c in sweep) for _ in range(_INPUTS)]
                results.append([registered(m, word, keep=True) for word in _counted(m, *words)])
            waiting = [iter(registered(m, Cat(row), keep=True)) for row in _rows(columns)]
            columns = [[next(waiting[n]) for n in range(len(bits))] for bits in columns]
            for sweep, words in zip(sweeps, results, strict=True):
                for significance, word in enumerate(words):
                    for column, bit in zip(sweep, word, strict=True):
                        columns[column + significance].append(bit)
        return [
            Term(
                Cat(bits[n] if n < len(bits) else Const(0, 1) for bits in columns[: e.high]),
                e.cycle,
            )
            for n, e in enumerate(self.extents)
        ]


def _rows(columns: list[list[Value]]) -> Iterator[list[Value]]:
    for n in range(max(map(len, columns))):
        yield [bits[n] for bits in columns if n < len(bits)]


def _counted(m: Module, *words: Value) -> tuple[Value, Value, Value]:
    """The ones, twos and fours of the count of each bit of six words."""

    def added(a: Value, b: Value, c: Value) -> tuple[Value, Value]:
        either = named(m, a ^ b, "either")
        return named(m, either ^ c, "sum"), named(m, (a & b) | (either & c), "carry")

    (first, first_carry), (second, second_carry) = added(*words[:3]), added(*words[3:])
    return first ^ second, *added(first_carry, second_carry, first & second)
