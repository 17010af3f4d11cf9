"""The terms of a sum that a ReLU follows, as in a residual block.

Such a term is often far below zero, where the ReLU hides its value. Its format need not hold that.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from nnef_fpga.quant import graph as g
from nnef_fpga.quant import real
from nnef_fpga.quant.calibrate.masks import Masked, masked_terms
from nnef_fpga.quant.calibrate.structure import fixed, readers, relabels
from nnef_fpga.quant.formats import Reals


@dataclass(frozen=True)
class Term:
    """A tensor of the sum, and the `other` that is added to it."""

    name: str
    other: str

    def visible(self, values: Mapping[str, Reals], exact: Mapping[str, Reals]) -> Reals:
        """The term in `values`, raised as far towards zero as leaves the `exact` sum negative."""
        return np.maximum(values[self.name], np.minimum(-exact[self.other], 0))


def hidden_terms(graph: g.Graph) -> Mapping[str, Term | Masked]:
    """Each tensor of which the rest of the graph sees only a part of the range."""
    return {**masked_terms(graph), **_rectified_terms(graph)}


def _rectified_terms(graph: g.Graph) -> dict[str, Term]:
    """By each tensor that only such a sum reads, at most reordered."""
    uses, constant, tensors = readers(graph), fixed(graph), graph.tensors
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
        alike = all(tensors[name].shape == tensors[node.output].shape for name in node.inputs)
        if node.operation == g.Elementwise("add") and alike and constant.isdisjoint(node.inputs):
            if is_rectified(node.output):
                pairs = node.inputs, node.inputs[::-1]
                found |= {x: Term(x, y) for x, y in pairs if len(uses[x]) == 1}
        elif relabels(node) and node.output in found and len(uses[node.inputs[0]]) == 1:
            found[node.inputs[0]] = found[node.output]
    return {name: term for name, term in found.items() if name not in graph.inputs}
