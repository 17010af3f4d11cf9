"""Roughly what each width of each choice costs in hardware, to tell which is cheapest to widen.

The unit is one more bit on every tensor. The figures are estimates, and only rank the choices.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from math import prod

import numpy as np

from nnef_fpga.quant import graph as g
from nnef_fpga.quant.calibrate.choices import Choice
from nnef_fpga.quant.calibrate.structure import fixed, is_clamped_affine, multiplications
from nnef_fpga.quant.formats import Reals
from nnef_fpga.quant.loops import steps_of
from nnef_fpga.quant.lower.values.tabulating import TABLE_ENTRIES

MOST_BITS = 16

_PACKED_BITS = 8
_UNPACKING_BITS = 3
"""Past 8 bits two products no longer share a DSP, which weighs as much as so many more bits."""

_TABLE_BITS_A_UNIT = 1 << 18
"""A twentieth of the block RAM of an XC7Z020."""

_CURVE_BITS = 1 << 16
"""A long table of one tensor becomes a curve, which costs about as much as so many bits."""


def costs(graph: g.Graph, choices: Sequence[Choice]) -> Reals:
    """As `[choice, bits]`. A width whose table would be too large to make costs infinity."""
    work: Counter[str] = Counter()
    steps = steps_of(graph.nodes)
    for node in graph.nodes:
        count = multiplications(graph, node) * steps.get(node.output, 1)
        work.update(dict.fromkeys(node.inputs, count))
    sizes = {name: prod(tensor.shape) for name, tensor in graph.tensors.items()}
    measures = np.array(
        [
            [
                1,
                sum(work[name] for name in choice.names),
                sum(sizes[name] for name in choice.names if graph.tensors[name].constant),
            ]
            for choice in choices
        ]
    )
    # Streams and requantizers, multipliers, and stored weights each count as a third.
    shares = (measures / np.maximum(measures.sum(axis=0), 1)).mean(axis=1)
    bits = np.arange(MOST_BITS + 1)
    found = np.outer(shares, bits + _UNPACKING_BITS * (bits > _PACKED_BITS))
    owners = {name: n for n, choice in enumerate(choices) for name in choice.names}
    coded = {*owners, *(name for name, tensor in graph.tensors.items() if tensor.format)}
    for sources, rows, smooth in _tables(graph, coded):
        entries = rows * 2.0 ** (bits * len(sources))
        stored = np.minimum(entries * bits, rows * _CURVE_BITS if smooth else np.inf)
        for name in sources & owners.keys():
            found[owners[name]] += stored / _TABLE_BITS_A_UNIT
            found[owners[name], entries > TABLE_ENTRIES] = np.inf
    return found


def _tables(graph: g.Graph, coded: set[str]) -> Iterator[tuple[set[str], int, bool]]:
    """The tensors whose codes address each table, its rows, and whether it can be a curve.

    It has a row for each channel, if those differ.
    """
    constant = fixed(graph)
    # For each elementwise result on its way to a format: its sources, rows, and whether it curves.
    pending: dict[str, tuple[set[str], int, bool]] = {}
    for node in graph.nodes:
        if isinstance(node.operation, g.Softmax):
            yield {node.inputs[0]}, 1, False
        if not isinstance(node.operation, g.Elementwise) or node.output in constant:
            continue
        changing = [name for name in node.inputs if name in coded or name not in constant]
        terms = [pending.get(name, ({name}, 1, False)) for name in changing]
        sources = set().union(*(term[0] for term in terms))
        parameters = (prod(graph.tensors[name].shape) for name in {*node.inputs} - {*changing})
        rows = max([*parameters, *(term[1] for term in terms)])
        curves = (
            any(term[2] for term in terms)
            or not is_clamped_affine(node, constant)
            or len(changing) > len(sources)
        )
        if curves and (len(sources) == 2 or (len(sources) == 1 and node.output in coded)):
            yield sources, rows, len(sources) == 1
        if node.output not in coded:
            pending[node.output] = sources, rows, curves
