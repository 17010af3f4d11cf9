"""Products with a constant matrix as a pipeline of adders, with no multiplier and no weights.

All values are unsigned, so that no sign is extended: a term is negated by inverting its bits, and
what that adds is made up for by one constant for each output. An output's own terms are added
three at a time, which halves the carry chains.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from amaranth import Cat, Const, Module, Signal, Value

from nnef_fpga.hw.arithmetic.multiplier import add_on_chain
from nnef_fpga.hw.arithmetic.sharing import Term, share
from nnef_fpga.hw.block import Resources, ceil_div
from nnef_fpga.hw.costs import adder
from nnef_fpga.hw.logic import registered
from nnef_fpga.quant.network import Ints

_LEVELS_A_CYCLE = 2


@dataclass(frozen=True, eq=False)
class _Node:
    """Holds `factors @ inputs + offset`, after `level` adders.

    Without `terms` it is an input, or with no factors a constant.
    """

    terms: Sequence[Term]
    factors: Ints
    offset: int
    bits: int
    level: int


class AdderGraph:
    """`weights[output, input] @ inputs + constants`, modulo `2**bits`, for unsigned inputs."""

    def __init__(self, weights: Ints, input_bits: int, constants: Sequence[int], bits: int) -> None:
        self._inputs, self._input_bits, self._bits = weights.shape[1], input_bits, bits
        self._nodes = [_Node((), row, 0, input_bits, 0) for row in np.eye(self._inputs, dtype=int)]
        shared = share(weights)
        for pair in shared.sums:
            self._add(pair)
        self._outputs = list(map(self._tree, shared.outputs, constants))
        levels = max(map(self._level, self._outputs))
        self.latency = max(ceil_div(levels, _LEVELS_A_CYCLE), 1)

    @cached_property
    def resources(self) -> Resources:
        return sum((self._cost(node) for node in self._nodes if node.terms), Resources())

    def build(self, m: Module, inputs: Sequence[Value]) -> list[Value]:
        """The outputs, `latency` cycles after the inputs."""
        copies: list[list[Value]] = []  # Of each node, from the cycle in which it is first there.

        def operand(term: Term, cycle: int) -> Value:
            node, own = self._nodes[term.node], copies[term.node]
            delay = cycle - node.level // _LEVELS_A_CYCLE if node.factors.any() else 0
            while len(own) <= delay:
                own.append(registered(m, own[-1], keep=True))
            return Cat(Const(0, term.shift), ~own[delay] if term.negated else own[delay])

        for index, node in enumerate(self._nodes):
            if not node.terms:
                copies.append([inputs[index] if node.factors.any() else Const(node.offset)])
                continue
            cycle = (node.level - 1) // _LEVELS_A_CYCLE
            terms = sorted(node.terms, key=lambda term: (term.shift, term.negated))
            first, *others = (operand(term, cycle) for term in terms)
            low = min(terms[1].shift, node.bits)
            # Without `keep`, Yosys would merge the adders of a cycle into a larger tree of LUTs.
            total = Signal(node.bits - low, name="sum", attrs={"keep": "true"})
            m.d.comb += total.eq(_sum([value[low:] for value in (first, *others)], len(total)))
            value = Cat(Cat(first, Const(0, low))[:low], total)
            copies.append([value if node.level % _LEVELS_A_CYCLE else registered(m, value)])
        padding = Const(0, self._bits)
        return [Cat(operand(term, self.latency), padding)[: self._bits] for term in self._outputs]

    def _tree(self, terms: Sequence[Term], constant: int) -> Term:
        """Adds the terms level by level, those of like size together, and the constant last."""
        waiting, level = [term for term in terms if term.shift < self._bits], 0
        while len(waiting) > 2:
            ready = sorted((t for t in waiting if self._level(t) <= level), key=self._top)
            waiting = [term for term in waiting if self._level(term) > level]
            waiting += [self._joined(ready[at : at + 3]) for at in range(0, len(ready), 3)]
            level += 1
        rest = (constant - sum(map(self._offset, waiting))) % (1 << self._bits)
        if rest or not waiting:
            self._nodes.append(_Node((), np.zeros(self._inputs, int), rest, rest.bit_length(), 0))
            waiting.append(Term(len(self._nodes) - 1, 0, False))
        return self._add(waiting, most_bits=self._bits) if waiting[1:] else waiting[0]

    def _joined(self, terms: Sequence[Term]) -> Term:
        """The lowest bits bypass the adder, and need no inverter if their term is not negated."""
        if len(terms) == 1:
            return terms[0]
        negated = min(terms, key=lambda term: (term.shift, term.negated)).negated
        terms = [term._replace(negated=term.negated != negated) for term in terms]
        return self._add(terms)._replace(negated=negated)

    def _add(self, terms: Sequence[Term], most_bits: int | None = None) -> Term:
        shift = min(term.shift for term in terms)
        terms = [term._replace(shift=term.shift - shift) for term in terms]
        factors = sum(
            (self._nodes[t.node].factors * ((-1 if t.negated else 1) << t.shift) for t in terms),
            np.zeros(self._inputs, int),
        )
        offset = sum(map(self._offset, terms))
        largest = offset + int(np.maximum(factors, 0).sum()) * ((1 << self._input_bits) - 1)
        bits = largest.bit_length()
        bits = bits if most_bits is None else min(bits, most_bits - shift)
        level = max(map(self._level, terms)) + 1
        self._nodes.append(_Node(terms, factors, offset, bits, level))
        return Term(len(self._nodes) - 1, shift, False)

    def _offset(self, term: Term) -> int:
        node = self._nodes[term.node]
        return ((1 << node.bits) - 1 - node.offset if term.negated else node.offset) << term.shift

    def _level(self, term: Term) -> int:
        return self._nodes[term.node].level

    def _top(self, term: Term) -> tuple[int, int]:
        return term.shift + self._nodes[term.node].bits, term.shift

    def _cost(self, node: _Node) -> Resources:
        """A LUT for each bit where two terms meet, and one more where three do."""
        shifts = sorted(term.shift for term in node.terms)
        tops = sorted(min(self._top(term)[0], node.bits) for term in node.terms)
        carries = node.bits > tops[-1] + (len(tops) == 3)
        chain = max(node.bits - shifts[1] - carries, 0)
        if len(tops) == 2:
            return adder(chain, max(tops[0] - shifts[1], 0), carries=carries)
        fed = min(max(tops[1] + 1 - shifts[1], 0), chain)
        return adder(chain, fed, carries=carries) + Resources(lut=max(fed - 2, 0))


def _sum(values: Sequence[Value], bits: int) -> Value:
    """Three values are first made two, bit by bit, so that one carry chain adds them."""
    if len(values) == 3:
        a, b, c = values
        values = a ^ b ^ c, Cat(Const(0, 1), a & b | a & c | b & c)
    return add_on_chain(values[0], values[1], Const(0, 1), bits)
