"""A model's output as scores of classes: which output that is, and which class it names."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnef_fpga.flow.inputs.samples import real_range
from nnef_fpga.quant.errors import InputError
from nnef_fpga.quant.graph import Elementwise, Graph, Reduce, Reshape, Transpose
from nnef_fpga.quant.network import Ints

_FROM_0_TO_1 = {"sigmoid", "lt", "gt", "le", "ge", "eq", "ne", "and", "or", "not"}
_BOUNDING = {"min", "max", "div", "rcp", "select"}
"""What a hard sigmoid or a spelled-out one ends in. A logit may end in them too."""


@dataclass(frozen=True)
class Scores:
    """An output with a row of `width` scores for each of the `batch` items of a sample.

    `function` is the last that computed it, and `reals` the span of its format, if it has one.
    """

    name: str
    batch: int
    width: int
    function: str
    reals: tuple[float, float] | None

    @property
    def classes(self) -> int | None:
        """None where the output is a class's own index. Another single number tells two apart."""
        return None if self.function == "index" else max(self.width, 2)

    def by_class(self, values: NDArray[Any]) -> NDArray[Any]:
        """`[items, classes]`: a single logit or probability gains that of class 0."""
        rows = values.reshape(-1, self.width)
        if self.width > 1:
            return rows
        return np.hstack([1 - rows if self._is_probability(rows) else -rows, rows])

    def _is_probability(self, values: NDArray[Any]) -> bool:
        if self.function in _FROM_0_TO_1:
            return True
        if self.function in _BOUNDING and values.min() >= 0 and values.max() <= 1:
            return True
        low, high = self.reals or (-1.0, 1.0)
        return low > -0.01 * high or (low > -0.5 and 0.9 < high < 1.5)


def find_scores(graph: Graph, outputs: Sequence[str]) -> list[Scores]:
    """Those of `outputs` that can be class scores. It refuses a model that has none."""
    found = [scores for name in outputs if (scores := _as_scores(graph, name))]
    if not found:
        shapes = ", ".join(f"{name} is {list(graph.tensors[name].shape)}" for name in outputs)
        raise InputError(
            f"No output is a list of class scores: {shapes}. Name one that is with --until."
        )
    return found


def choose_scores(found: Sequence[Scores], classes: int | None) -> Scores:
    """The first with so many classes; else the first of all, unless they differ in width."""
    fitting = [scores for scores in found if scores.classes == classes] or found
    if len({scores.width for scores in fitting}) > 1:
        widths = " or ".join(f"{scores.name} ({scores.width} wide)" for scores in fitting)
        raise InputError(f"The class scores could be {widths}. Name one with --until.")
    return fitting[0]


def accuracy(scores: NDArray[Any], labels: Ints) -> float:
    """The share of rows of scores whose top class (the first, in a tie) is their label."""
    return float(np.mean(scores.reshape(len(labels), -1).argmax(axis=1) == labels))


def _as_scores(graph: Graph, name: str) -> Scores | None:
    tensor, first_input = graph.tensors[name], graph.tensors[graph.inputs[0]].shape
    batch = first_input[0] if len(first_input) > 1 and tensor.shape[:1] == first_input[:1] else 1
    row = tensor.shape[1:] if batch > 1 else tensor.shape
    if sum(extent > 1 for extent in row) > 1:
        return None
    reals = None
    if tensor.format:
        low, high = real_range(tensor.format)
        reals = float(low.min()), float(high.max())
    function = _last_function(graph, name)
    if function == "index" and math.prod(row) > 1:
        return None
    return Scores(name, batch, math.prod(row), function, reals)


def _last_function(graph: Graph, name: str) -> str:
    producers = {node.output: node for node in graph.nodes}
    while name in producers:
        match producers[name].operation:
            case Reshape() | Transpose() | Elementwise("copy"):
                name = producers[name].inputs[0]
            case Elementwise(function):
                return function
            case Reduce("argmax" | "argmin"):
                return "index"
            case _:
                break
    return ""
