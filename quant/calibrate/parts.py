"""Finds the different quantities that one output joins, such as boxes in pixels and their scores.

Each is a part, whose error is judged alone. Parts of very different size also get a scale each.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np
from numpy.typing import NDArray

from nnef_fpga.quant import graph as g
from nnef_fpga.quant.calibrate.structure import fixed, products, readers, relabels, varying_axes
from nnef_fpga.quant.formats import Reals

Indices = NDArray[np.int64]

_BAND_RATIO = 6
"""Indices get a scale of their own where a gap of this ratio parts them from all larger ones."""

_AFFINE = [g.Elementwise(function) for function in ("add", "sub", "mul", "div")]
_MOST_BANDS = 4
_MOST_PARTS = 8
"""More pieces than this are repeats of one quantity, such as the steps of a sequence."""


@dataclass(frozen=True, eq=False)
class Piece:
    """A tensor whose elements all reach an output unchanged, at the flat `positions` there.

    A `source` is computed, where the others only join and reorder. A `private` piece has no format
    yet, and nothing else reads it.
    """

    name: str
    positions: Indices
    source: bool
    private: bool

    def indices(self, shape: g.Shape, axis: int) -> Indices:
        """Each element's index along an axis of the output, whose shape is given."""
        return compact(self.positions // prod(shape[axis + 1 :]) % shape[axis])


@dataclass(frozen=True, eq=False)
class Division:
    """For each index along an output's `axis`, its part, and the band whose scale it has."""

    axis: int
    parts: Indices
    bands: Indices
    pieces: tuple[Piece, ...]

    def bands_of(self, piece: Piece) -> Indices:
        """Each element's band, in an array that broadcasts against the piece."""
        return compact(self.bands[piece.indices(self.pieces[0].positions.shape, self.axis)])


def divide(graph: g.Graph, output: str, profiles: Sequence[Reals]) -> Division | None:
    """The output's parts, if it has several. `profiles` are as in `Observations`."""
    shape = graph.tensors[output].shape
    producers = {node.output: node for node in graph.nodes}
    pieces = tuple(_pieces(graph, producers, output))
    sources = {p: _channel_axes(graph, producers.get(p.name)) for p in pieces if p.source}
    best, best_merit = None, (1.0, 1)
    for axis in reversed(range(len(shape))):
        seen = np.abs(profiles[axis]).max(axis=(0, 2))
        sizes = np.zeros(shape[axis])
        fed: dict[str, NDArray[np.bool_]] = {}
        for piece, channel_axes in sources.items():
            indices = piece.indices(shape, axis)
            at, bounded = np.unique(indices), probability(producers, piece.name)
            size = seen[at] if varying_axes(indices.shape) <= channel_axes else seen[at].max()
            # A class that the samples lack must not get a scale that saturates when it comes.
            sizes[at] = np.maximum(sizes[at], 1.0 if bounded else size)
            fed.setdefault(bounded or piece.name, np.zeros(shape[axis], bool))[at] = True
        bands, ratio = _bands(sizes)
        parts = np.unique([bands, *fed.values()], axis=1, return_inverse=True)[1].ravel()
        parts = parts if parts.max() < _MOST_PARTS else bands
        if (merit := (ratio, int(parts.max()) + 1)) > best_merit:
            best, best_merit = Division(axis, parts, bands, pieces), merit
    return best


def compact(indices: Indices) -> Indices:
    """The same under broadcasting, with an extent of 1 on each axis along which nothing changes."""
    for axis in range(indices.ndim):
        first = indices.take([0], axis)
        indices = first if (indices == first).all() else indices
    return indices


def _pieces(graph: g.Graph, producers: Mapping[str, g.Node], output: str) -> Iterator[Piece]:
    uses, tensors = readers(graph), graph.tensors
    shape = tensors[output].shape
    waiting = [(output, np.arange(prod(shape)).reshape(shape), True)]
    while waiting:
        name, positions, private = waiting.pop()
        private = private and len(uses[name]) == 1 and tensors[name].format is None
        node, before = producers.get(name), []
        if node and isinstance(node.operation, g.Concat):
            axis = node.operation.axis
            ends = np.cumsum([tensors[part].shape[axis] for part in node.inputs])
            before = np.split(positions, ends[:-1], axis)
        elif node and isinstance(node.operation, g.Transpose):
            before = [positions.transpose(np.argsort(node.operation.axes))]
        elif node and relabels(node) and prod(tensors[node.inputs[0]].shape) == positions.size:
            before = [positions.reshape(tensors[node.inputs[0]].shape)]
        yield Piece(name, positions, not before, private)
        if node and before:
            waiting += zip(node.inputs, before, [private] * len(before), strict=True)


def probability(producers: Mapping[str, g.Node], name: str) -> str | None:
    """The function that makes the tensor's values, if they are probabilities."""
    node = producers.get(name)
    while node and (relabels(node) or isinstance(node.operation, g.Slice)):
        node = producers.get(node.inputs[0])
    if node and isinstance(node.operation, g.Softmax):
        return "softmax"
    return "sigmoid" if node and node.operation == g.Elementwise("sigmoid") else None


def _channel_axes(graph: g.Graph, node: g.Node | None) -> set[int]:
    """The axes along which a node's constants can give each index a unit of its own."""
    if node in (found := products(graph)):
        return {found[node].output_axis}
    if node is None or node.operation not in _AFFINE:
        return set()
    shapes = (graph.tensors[name].shape for name in fixed(graph).intersection(node.inputs))
    return next((axes for axes in map(varying_axes, shapes) if len(axes) == 1), set())


def _bands(sizes: Reals) -> tuple[Indices, float]:
    """Each index's band, and the widest gap between bands. Zeros join the largest."""
    steps = np.unique(sizes[sizes > 0])
    gaps = steps[1:] / steps[:-1]
    widest = [gap for gap in np.argsort(-gaps)[: _MOST_BANDS - 1] if gaps[gap] >= _BAND_RATIO]
    bands = np.searchsorted(np.sort(steps[widest]), np.where(sizes > 0, sizes, np.inf))
    return bands, float(gaps[widest].max(initial=1))
