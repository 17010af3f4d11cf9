"""A pipelined tree that combines terms, which may arrive at different times."""

import heapq
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from amaranth import Module, Value

from nnef_fpga.hw.block import Resources, ceil_div
from nnef_fpga.hw.costs import adder
from nnef_fpga.hw.logic import registered


@dataclass(frozen=True)
class Term:
    """A value that is there `cycle` cycles after its operands."""

    value: Value
    cycle: int


class Extent(NamedTuple):
    """The cycle of a term, and its bits from `low` up to `high`; those below are zero."""

    cycle: int
    low: int
    high: int
    signed: bool = False


def even_runs(count: int, longest: int) -> list[range]:
    """Cuts `range(count)` into few runs of about one length, whose terms are ready together."""
    runs = ceil_div(count, longest)
    return [range(*ends) for ends in pairwise([*(count * n // runs for n in range(runs)), count])]


def tree_latency(cycles: Iterable[int]) -> int:
    """The cycle of `combine`'s result, given those of its terms."""
    return (sum(1 << cycle for cycle in cycles) - 1).bit_length()


def combine(m: Module, terms: Iterable[Term], operation: Callable[[Value, Value], Value]) -> Term:
    """Always joins the two earliest terms, which gives the earliest result."""
    heap = [(term.cycle, order, term.value) for order, term in enumerate(terms)]
    heapq.heapify(heap)
    while len(heap) > 1:
        early, _, first = heapq.heappop(heap)
        late, order, second = heapq.heappop(heap)
        joined = operation(registered(m, first, late - early), second)
        heapq.heappush(heap, (late + 1, order, registered(m, joined)))
    return Term(heap[0][2], heap[0][0])


def sum_resources(extents: Iterable[Extent], bits: int) -> Resources:
    """The adders with which `combine` sums such terms, modulo `2**bits`."""
    heap = [(extent.cycle, order, extent) for order, extent in enumerate(extents)]
    heapq.heapify(heap)
    total = Resources()
    while len(heap) > 1:
        (_, _, first), (late, order, second) = heapq.heappop(heap), heapq.heappop(heap)
        signed = first.signed or second.signed
        tops = [term.high + (signed and not term.signed) for term in (first, second)]
        start, high = max(first.low, second.low), min(max(tops) + 1, bits)
        # A bit takes a LUT where both terms have one, and a signed term has them all.
        both = min(max(tops) if term.signed else term.high for term in (first, second))
        carries = not signed and high > max(tops)
        total += adder(high - start - carries, max(min(both, high) - start, 0), carries=carries)
        joined = Extent(late + 1, min(first.low, second.low), high, signed)
        heapq.heappush(heap, (joined.cycle, order, joined))
    return total
