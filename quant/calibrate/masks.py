"""The masks before a softmax, which hide scores behind minus infinity or a huge negative number.

No format holds that, and none needs to: a masked score saturates, and the format reaches just far
enough below the other scores for its probability to round to zero.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from nnef_fpga.quant import graph as g
from nnef_fpga.quant import real
from nnef_fpga.quant.calibrate.structure import is_scaling, readers
from nnef_fpga.quant.formats import Reals

_MARGIN = 12.0
"""So far below the largest score, a probability is under half a step of 16 bits."""

_MASKED_BELOW = 50.0
"""A score that lies further below the largest counts as masked."""

_LEAST_SCORE = -5000.0
"""So does any below this, even if all of its row are."""

_MOVES = (g.Reshape, g.Transpose, g.Tile, g.Slice, g.Concat)
_JOINS = tuple(map(g.Elementwise, ("copy", "neg", "add", "sub", "select", "max", "min")))


@dataclass(frozen=True)
class Masked:
    """A tensor that, times `gain`, is a term of the `scores` of a softmax along `axes`.

    Those count from the last, since the values of a cell's tensor have an axis of steps too.
    """

    name: str
    scores: str
    axes: g.Shape
    gain: float = 1

    def visible(self, values: Mapping[str, Reals], exact: Mapping[str, Reals]) -> Reals:
        """The tensor in `values`, with no more of a mask than hides the `exact` scores."""
        scores, x = exact[self.scores], values[self.name]
        largest = scores.max(self.axes, keepdims=True)
        masked = scores < np.maximum(largest - _MASKED_BELOW, _LEAST_SCORE)
        if not masked.any():
            return x
        floor = np.where(largest < _LEAST_SCORE, 0, largest) - _MARGIN
        if self.name == self.scores:
            return np.where(masked, floor, x)
        seen = np.where(masked, floor, scores)
        reach = 2 * (max(seen.max(), 0) - min(seen.min(), 0)) / self.gain
        is_mask = np.abs(exact[self.name]) * self.gain > _MASKED_BELOW
        return np.where(is_mask, exact[self.name].clip(-reach, reach), x)


def masked_terms(graph: g.Graph) -> dict[str, Masked]:
    """By each tensor that leads only into the scores of softmaxes, through sums and choices."""
    uses = readers(graph)
    found: dict[str, Masked] = {}
    offers: dict[str, list[Masked]] = {name: [] for name in graph.tensors}

    def offer(term: Masked) -> None:
        offers[term.name].append(term)
        if len(offers[term.name]) == len(uses[term.name]):
            found[term.name] = min(offers[term.name], key=lambda each: each.gain)

    for node in reversed(graph.nodes):
        operation, after = node.operation, found.get(node.output)
        if isinstance(operation, g.Softmax):
            rank = len(graph.tensors[node.output].shape)
            axes = tuple(axis - rank for axis in operation.axes)
            offer(Masked(node.inputs[0], node.inputs[0], axes))
        elif after and (gain := _gain(graph, node)):
            for name in node.inputs[operation == g.Elementwise("select") :]:
                offer(Masked(name, after.scores, after.axes, after.gain * gain))
    return found


def _gain(graph: g.Graph, node: g.Node) -> float:
    """By how much the node scales a term that passes through it, or 0 if none does."""
    if not is_scaling(graph, node):
        return float(isinstance(node.operation, _MOVES) or node.operation in _JOINS)
    tensors = (graph.tensors[name] for name in reversed(node.inputs))
    factor = abs(real.constant(next(x for x in tensors if x.constant)).flat[0])
    gain = 1 / factor if factor and node.operation == g.Elementwise("div") else factor
    # A huge factor makes a mask of a tensor of 0 and 1.
    return float(gain) if gain < _MASKED_BELOW else 0


def mask_sources(graph: g.Graph) -> set[str]:
    """The tensors from which scores are made item by item."""
    names = {node.inputs[0] for node in graph.nodes if isinstance(node.operation, g.Softmax)}
    for node in reversed(graph.nodes):
        if node.output in names and isinstance(node.operation, (*_MOVES, g.Elementwise)):
            names.update(node.inputs)
    return names
