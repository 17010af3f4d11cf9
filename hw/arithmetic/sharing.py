"""A constant matrix as shifts and additions, with the sums that several outputs need made once.

Each weight is spelled in its fewest signed powers of two. The pair of terms that recurs most
becomes a sum of its own, and so on while any pair recurs.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nnef_fpga.hw.arithmetic.multiplier import signed_digits
from nnef_fpga.quant.network import Ints

_DEEPEST = 2  # Levels of shared sums. A third saves 2% of the LUTs, and can cost a cycle.
_SHIFTS = 64  # Above any distance between two digits of a weight.
_NEARLY_BEST = 0.8  # Pairs that recur this nearly as often as the best are taken in one round.


class Term(NamedTuple):
    """`node << shift`, or its negative. The first nodes are the inputs, and the sums follow."""

    node: int
    shift: int
    negated: bool


@dataclass(frozen=True)
class Sharing:
    """The first term of each of `sums` is neither shifted nor negated."""

    sums: list[tuple[Term, Term]]
    outputs: list[list[Term]]


def share(weights: Ints) -> Sharing:
    """For `weights[output, input]`."""
    outputs = [
        {
            Term(node, shift, digit < 0): None
            for node, weight in enumerate(row)
            for shift, digit in signed_digits(weight)
        }
        for row in weights.tolist()
    ]
    depths = [0] * weights.shape[1]
    sums: list[tuple[Term, Term]] = []
    while candidates := list(_commonest(outputs, depths)):
        least = max(2, int(np.ceil(len(candidates[0]) * _NEARLY_BEST)))
        before = len(sums)
        for places in candidates:
            if len(places := _disjoint(places, outputs)) < (least if len(sums) > before else 2):
                continue
            _, first, second = places[0]
            opposed = first.negated != second.negated
            distance = second.shift - first.shift
            sums.append((Term(first.node, 0, False), Term(second.node, distance, opposed)))
            for output, a, b in places:
                del outputs[output][a], outputs[output][b]
                outputs[output][a._replace(node=len(depths))] = None
            depths.append(max(depths[first.node], depths[second.node]) + 1)
        if len(sums) == before:
            break
    return Sharing(sums, [list(terms) for terms in outputs])


_Place = tuple[int, Term, Term]
"""An output, and two of its terms."""


def _commonest(outputs: list[dict[Term, None]], depths: list[int]) -> Iterator[list[_Place]]:
    """The places of each pair that recurs nearly the most, the commonest and narrowest first."""
    terms = [
        (output, term)
        for output, own in enumerate(outputs)
        for term in sorted(own, key=lambda term: (term.shift, term.node))
        if depths[term.node] < _DEEPEST
    ]
    if not terms:
        return
    owner, node, shift, negated = np.array([(output, *term) for output, term in terms]).T
    counts = np.bincount(owner)
    first, second = np.concatenate(
        [
            np.array(np.triu_indices(count, 1)) + start
            for count, start in zip(counts, np.cumsum(counts) - counts, strict=True)
        ],
        axis=1,
    )
    distance = shift[second] - shift[first]
    keys = (node[first] * len(depths) + node[second]) * _SHIFTS + distance
    keys = keys * 2 + (negated[first] != negated[second])
    order = np.argsort(keys, kind="stable")
    _, starts, sizes = np.unique(keys[order], return_index=True, return_counts=True)
    kept = np.flatnonzero(sizes >= max(2, sizes.max(initial=0) * _NEARLY_BEST))
    for pair in kept[np.lexsort((distance[order[starts[kept]]], -sizes[kept]))]:
        found = order[starts[pair] : starts[pair] + sizes[pair]]
        yield [(*terms[a], terms[b][1]) for a, b in zip(first[found], second[found], strict=True)]


def _disjoint(places: list[_Place], outputs: list[dict[Term, None]]) -> list[_Place]:
    """Those whose terms are still there, each term in one at most."""
    taken: set[tuple[int, Term]] = set()
    kept = []
    for output, a, b in places:
        if a in outputs[output] and b in outputs[output] and not {(output, a), (output, b)} & taken:
            taken |= {(output, a), (output, b)}
            kept.append((output, a, b))
    return kept
