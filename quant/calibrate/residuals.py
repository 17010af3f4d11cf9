"""Values that the rest of the graph hides, and that a format therefore need not hold.

A term of a residual block's sum is often far below zero, where the ReLU hides it. The gain of a
normalization is huge for a row of zeros, such as padding, and changes nothing there.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import permutations

import numpy as np

from nnef_fpga.quant import graph as g
from nnef_fpga.quant import real
from nnef_fpga.quant.calibrate.masks import Masked, masked_terms
from nnef_fpga.quant.calibrate.structure import fixed, readers, relabels, varying_axes
from nnef_fpga.quant.formats import Reals
from nnef_fpga.quant.loops import steps_of

_SILENT = 2.0**-8
"""Of a batch's largest product. A row whose products all stay below this share counts as zeros."""

_RECIPROCALS = tuple(map(g.Elementwise, ("pow", "rsqrt", "rcp", "div")))


@dataclass(frozen=True)
class Term:
    """A tensor of the sum, and the `other` that is added to it."""

    name: str
    other: str

    def visible(self, values: Mapping[str, Reals], exact: Mapping[str, Reals]) -> Reals:
        """The term in `values`, raised as far towards zero as leaves the `exact` sum negative."""
        return np.maximum(values[self.name], np.minimum(-exact[self.other], 0))


@dataclass(frozen=True)
class Gain:
    """A tensor that scales the `rows` of another, which lie along `axes`, counted from the last."""

    name: str
    rows: str
    axes: g.Shape

    def visible(self, values: Mapping[str, Reals], exact: Mapping[str, Reals]) -> Reals:
        """The gain in `values`, and zero for each row that its `exact` gain leaves at zero."""
        sizes = np.abs(exact[self.rows]).max(self.axes, keepdims=True)
        with np.errstate(invalid="ignore"):
            products = sizes * np.abs(exact[self.name])
        return np.where(products <= _SILENT * products.max(), 0, values[self.name])


def hidden_terms(graph: g.Graph) -> Mapping[str, Term | Masked | Gain]:
    """Each tensor of which the rest of the graph sees only a part of the range."""
    return {**masked_terms(graph), **_rectified_terms(graph), **_gains(graph)}


def _gains(graph: g.Graph) -> dict[str, Gain]:
    """By each reciprocal that only scales whole rows of a changing tensor."""
    uses, constant, steps, found = readers(graph), fixed(graph), steps_of(graph.nodes), {}
    reciprocals = {node.output for node in graph.nodes if node.operation in _RECIPROCALS}
    for node in graph.nodes:
        if node.operation == g.Elementwise("mul") and constant.isdisjoint(node.inputs):
            for gain, rows in permutations(graph.tensors[name] for name in node.inputs):
                own, all_axes = varying_axes(gain.shape), varying_axes(rows.shape)
                alone = gain.name in reciprocals and len(uses[gain.name]) == 1
                rank = len(rows.shape)
                alike = len(gain.shape) == rank and steps.get(gain.name) == steps.get(rows.name)
                if alone and alike and own < all_axes:
                    axes = tuple(axis - rank for axis in all_axes - own)
                    found[gain.name] = Gain(gain.name, rows.name, axes)
    return found


def _rectified_terms(graph: g.Graph) -> dict[str, Term]:
    """By each tensor that only such a sum reads, at most reordered."""
    uses, constant, tensors = readers(graph), fixed(graph), graph.tensors
    steps = steps_of(graph.nodes)
    found: dict[str, Term] = {}

    def is_rectified(name: str) -> bool:
        match uses[name]:
            case [g.Node(g.Elementwise("min" | "max" as function), (_, bound), result)] if (
                bound in constant and tensors[bound].constant
            ):
                if function == "min":
                    return is_rectified(result)
                return bool((real.constant(tensors[bound]) >= 0).all())
        return False

    for node in reversed(graph.nodes):
        alike = len({(tensors[x].shape, steps.get(x)) for x in (*node.inputs, node.output)}) == 1
        if node.operation == g.Elementwise("add") and alike and constant.isdisjoint(node.inputs):
            if is_rectified(node.output):
                pairs = node.inputs, node.inputs[::-1]
                found |= {x: Term(x, y) for x, y in pairs if len(uses[x]) == 1}
        elif relabels(node) and node.output in found and len(uses[node.inputs[0]]) == 1:
            found[node.inputs[0]] = found[node.output]
    return {name: term for name, term in found.items() if name not in graph.inputs}
