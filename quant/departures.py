"""Checks a graph layer by layer against another runtime, each on that runtime's own inputs.

A layer runs from formatted tensors that both have to the next such tensor, so no error is
inherited. It is evaluated in float64 and rounded to its format, as the specification says.
"""

from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from nnef_fpga.quant import formats, real
from nnef_fpga.quant import graph as g
from nnef_fpga.quant.formats import Reals

_FEW_CODES = 16
_FEW_CODES_SHARE = 0.02
"""With so few codes, one is no small step, and only a tie in float32 explains a difference."""

_CURVE_STEPS = 128
"""Runtimes approximate curves with tables and short products, to one part in so many."""

_DITHER_MARGIN = 10
_ARITHMETIC = {"copy", "neg", "add", "sub", "mul", "div", "min", "max", "abs"}


@dataclass(frozen=True)
class LayerCheck:
    """One layer against the source's.

    `codes_off` is the largest difference, and `share_off` the share of codes that differ. A layer
    `departs` if rounding does not explain that. `codes_off` is None if the shapes differ.
    """

    name: str
    operation: str
    codes_off: int | None
    share_off: float
    departs: bool


@dataclass
class _Tally:
    count: int = 0
    differing: int = 0
    largest: float = 0.0
    squares: float = 0.0
    dither_squares: float = 0.0
    misshapen: bool = False


class LayerChecker:
    """Takes the source's tensors sample by sample. Those in `quantized` are codes there too."""

    def __init__(self, graph: g.Graph, inputs: Mapping[str, Reals], quantized: Set[str]) -> None:
        self._graph, self._quantized = graph, quantized
        self._changing = _changing(graph)
        self._tallies: dict[str, _Tally] = {}
        self._trace: Mapping[str, Reals] = {}
        self._codes: dict[str, Reals] = {}
        self._ours = real.batches(graph, inputs, 1, self._settle)
        self._dithered = real.batches(_dithered(graph), inputs, 1, self._settle_dithered)

    def add(self, trace: Mapping[str, Reals]) -> None:
        """Evaluates the next sample, whose tensors in the source are `trace`."""
        self._trace = trace
        next(self._ours)
        if not self._tallies.keys() <= self._quantized:
            next(self._dithered)

    def checks(self) -> tuple[LayerCheck, ...]:
        producers = {node.output: node for node in self._graph.nodes}
        return tuple(
            self._verdict(self._graph.tensors[name], tally, list(self._layer(producers, name)))
            for name, tally in self._tallies.items()
            if name in producers
        )

    def _theirs(self, tensor: g.Tensor) -> Reals | None:
        """The source's value, if a layer ends at this tensor."""
        name = tensor.name
        ends = tensor.format or name in self._graph.outputs
        if not (ends and name in self._trace and name in self._changing):
            return None
        if self._trace[name].size != prod(tensor.shape):
            self._tallies.setdefault(name, _Tally()).misshapen = True
            return None
        return self._trace[name].reshape(1, *tensor.shape)

    def _settle(self, tensor: g.Tensor, ours: Reals) -> Reals:
        theirs = self._theirs(tensor)
        if theirs is None:
            return real.rounded(tensor, ours)
        if tensor.name not in self._graph.inputs:
            self._codes[tensor.name] = _codes(tensor, ours)
            off = np.abs(self._codes[tensor.name] - _codes(tensor, theirs))
            tally = self._tallies.setdefault(tensor.name, _Tally())
            tally.count += off.size
            tally.differing += int(np.count_nonzero(off))
            tally.largest = max(tally.largest, float(off.max()))
            tally.squares += float(np.vdot(off, off))
        return theirs

    def _settle_dithered(self, tensor: g.Tensor, ours: Reals) -> Reals:
        theirs = self._theirs(tensor)
        if theirs is None:
            return ours
        if tensor.name in self._codes:
            moved = _codes(tensor, ours) - self._codes[tensor.name]
            self._tallies[tensor.name].dither_squares += float(np.vdot(moved, moved))
        return theirs

    def _layer(self, producers: Mapping[str, g.Node], name: str) -> Iterator[g.Node]:
        """The nodes from the last to the first."""
        waiting = [name]
        for tensor in waiting:
            yield producers[tensor]
            waiting += [
                source
                for source in dict.fromkeys(producers[tensor].inputs)
                if source in producers and source not in self._tallies and source not in waiting
            ]

    def _verdict(self, tensor: g.Tensor, tally: _Tally, nodes: list[g.Node]) -> LayerCheck:
        # An activation or a quantizer ends a layer, but the product in it says what it is.
        products = (n for n in nodes if isinstance(n.operation, g.Conv | g.Deconv | g.MatMul))
        computing = (n for n in reversed(nodes) if n.output in self._changing and _computes(n))
        operation = next(products, None) or next(computing, nodes[0])
        if tally.misshapen:
            return LayerCheck(tensor.name, operation.spelling, None, 1.0, True)
        low, high = formats.code_range(tensor.format) if tensor.format else (0, 0)
        share = tally.differing / tally.count
        if tensor.format and tensor.name not in self._quantized:
            # Our weights are rounded and the source's are not: allow for what such errors do.
            departs = tally.squares > _DITHER_MARGIN * tally.dither_squares + tally.count
        elif high - low < _FEW_CODES:
            departs = tally.differing > max(_FEW_CODES_SHARE * tally.count, 1)
        elif any(self._is_curve(node) for node in nodes):
            departs = tally.largest > max((high - low + 1) / _CURVE_STEPS, 1)
        else:
            departs = tally.largest > 1
        return LayerCheck(tensor.name, operation.spelling, round(tally.largest), share, departs)

    def _is_curve(self, node: g.Node) -> bool:
        operation = node.operation
        if node.output not in self._changing or not isinstance(operation, g.Elementwise):
            return isinstance(operation, g.Softmax | g.Custom)
        products = operation.function in ("mul", "div") and self._changing.issuperset(node.inputs)
        return products or operation.function not in _ARITHMETIC


def _computes(node: g.Node) -> bool:
    moves = isinstance(node.operation, g.Reshape | g.Transpose)
    return not moves and node.operation != g.Elementwise("copy")


def _changing(graph: g.Graph) -> set[str]:
    """The tensors that depend on an input."""
    names = set(graph.inputs)
    for node in graph.nodes:
        if not names.isdisjoint(node.inputs):
            names.add(node.output)
    return names


def _codes(tensor: g.Tensor, values: Reals) -> Reals:
    """Indices and truth values have no format, and are their own codes."""
    values = np.nan_to_num(values, posinf=1e30, neginf=-1e30)
    return formats.quantize(tensor.format, values).astype(float) if tensor.format else values


def _dithered(graph: g.Graph) -> g.Graph:
    """The graph with each quantized constant moved at random by up to half a step."""
    random, tensors = np.random.default_rng(0), dict(graph.tensors)
    for name, tensor in graph.tensors.items():
        if tensor.constant and tensor.format and tensor.data is not None:
            values = real.constant(tensor)
            steps = formats.dequantize(tensor.format, tensor.data + 1) - values
            moved = values + steps * random.uniform(-0.5, 0.5, tensor.shape)
            tensors[name] = replace(tensor, format=None, data=moved)
    return replace(graph, tensors=tensors)
