"""A pipelined tree that combines terms, which may arrive at different times."""

import heapq
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import pairwise

from amaranth import Module, Value

from nnef_fpga.hw.block import ceil_div
from nnef_fpga.hw.logic import registered


@dataclass(frozen=True)
class Term:
    """A value that is there `cycle` cycles after its operands."""

    value: Value
    cycle: int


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
