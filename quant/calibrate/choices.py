"""The formats that calibration must choose, each at any width."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from math import prod

import numpy as np

from nnef_fpga.quant import formats, real
from nnef_fpga.quant import graph as g
from nnef_fpga.quant.calibrate import clipping
from nnef_fpga.quant.calibrate.masks import mask_sources
from nnef_fpga.quant.calibrate.observation import Observations
from nnef_fpga.quant.calibrate.parts import Division, Piece, probability
from nnef_fpga.quant.calibrate.placement import sharing_groups, whole_valued
from nnef_fpga.quant.calibrate.structure import fixed, is_scaling
from nnef_fpga.quant.calibrate.weights import float_weights, rounded_weights
from nnef_fpga.quant.formats import Reals

Tensors = dict[str, g.Tensor]

_LOPSIDED = 1.5
"""A range whose ends are within this ratio loses a quarter of a bit at most if it is made even."""


@dataclass(frozen=True, eq=False)
class Choice:
    """Tensors that have one width. `at` gives them, and any that change with them, at a width."""

    names: tuple[str, ...]
    at: Callable[[int], Tensors]


def choices(
    graph: g.Graph, seen: Observations, divisions: Mapping[str, Division | None]
) -> list[Choice]:
    """One for each float filter, each group that shares a format, and each output with bands."""
    banded = {
        name: division
        for name, division in divisions.items()
        if division and division.bands.any() and division.pieces[0].private
    }
    pieces = {name: [p for p in each.pieces if p.private] for name, each in banded.items()}
    apart = {piece.name for each in pieces.values() for piece in each if not piece.source}
    groups = sharing_groups(graph, apart)
    found = []
    for output, division in banded.items():
        # A source that shares its format with other tensors is rounded again where it joins.
        own = [
            piece
            for piece in pieces[output]
            if [piece.name] in groups and _may_have_bands(graph, division, piece)
        ]
        if own and own[0].name == output:
            groups = [group for group in groups if all([p.name] != group for p in own)]
            make = partial(_banded, graph, seen, division, own)
            found.append(Choice(tuple(piece.name for piece in own), cache(make)))
    whole, factors = whole_valued(graph), _factors(graph)
    flags = {name for name in mask_sources(graph) if _is_flag(seen, name)}
    for group in groups:
        make = partial(
            _shared, graph, seen, group, whole.issuperset(group), not factors.isdisjoint(group)
        )
        if flags.issuperset(group):
            make = partial(_flags, graph, group)
        found.append(Choice(tuple(group), cache(make)))
    for name in float_weights(graph):
        found.append(Choice((name,), cache(partial(rounded_weights, graph, name, seen))))
    return found


def _is_flag(seen: Observations, name: str) -> bool:
    """Whether it held only 0 and 1. A mask multiplies any error in those by a huge number."""
    return name in seen.histograms and all((h.values == 1).all() for h in seen.histograms[name])


def with_widths(graph: g.Graph, choices: Sequence[Choice], widths: Sequence[int]) -> g.Graph:
    """The graph with each choice made."""
    tensors = dict(graph.tensors)
    for choice, bits in zip(choices, widths, strict=True):
        tensors |= choice.at(bits)
    return replace(graph, tensors=tensors)


def _shared(
    graph: g.Graph, seen: Observations, group: Sequence[str], whole: bool, even: bool, bits: int
) -> Tensors:
    each = np.array([seen.extremes[name] for name in group])
    extremes = np.stack([each[..., 0].min(axis=0), each[..., 1].max(axis=0)], axis=-1)
    elements = max(prod(graph.tensors[name].shape) for name in group)
    half = 1 << (bits - 1)
    if whole and -half <= extremes.min() and extremes.max() < half:
        ends = np.array([-half, half - 1.0])
    elif not set(group).isdisjoint(graph.inputs):
        # An input's extremes are the user's, and 8-bit pixels then keep their codes.
        ends = clipping.whole_range(extremes)
        if bits > clipping.TIGHT_BITS:
            ends = clipping.with_room(ends, extremes, elements, bits)
    else:
        extremes = extremes[~seen.held_out]
        if set(group).isdisjoint(graph.outputs):
            histograms = [histogram for name in group for histogram in seen.histograms[name]]
            ends = clipping.least_error_range(histograms, bits)
        else:
            ends = clipping.whole_range(extremes)  # Clipping would tie the largest scores.
        ends = clipping.with_room(ends, extremes, elements, bits)
        producers = {node.output: node for node in graph.nodes}
        if all(probability(producers, name) for name in group):
            ends = np.minimum(ends, 1)
            # A zero point one above the least code has a negative that is a code too.
            ends[0] -= even * ends[1] / (2 * half - 2)
        reach = np.abs(ends).max()
        if reach < _LOPSIDED * np.abs(ends).min() and even:
            ends = np.array([-half / (half - 1), 1]) * reach
    return {name: _formatted(graph.tensors[name], ends, bits) for name in group}


def _factors(graph: g.Graph) -> set[str]:
    """What products of two changing tensors read. A zero point there costs more products."""
    constant = fixed(graph)
    names: set[str] = set()
    for node in reversed(graph.nodes):
        is_product = isinstance(node.operation, g.MatMul) and constant.isdisjoint(node.inputs)
        if is_product or (node.output in names and is_scaling(graph, node)):
            names.update(node.inputs)
    return names


def _flags(graph: g.Graph, group: Sequence[str], bits: int) -> Tensors:
    """At any width they take two bits, which keeps a table of them and a score short."""
    return {name: _formatted(graph.tensors[name], np.array([-2.0, 1.0]), 2) for name in group}


def _banded(
    graph: g.Graph, seen: Observations, division: Division, pieces: Sequence[Piece], bits: int
) -> Tensors:
    profile = seen.profiles[pieces[0].name][division.axis][~seen.held_out]
    ranges = []
    for band in range(division.bands.max() + 1):
        lows, highs = profile[:, division.bands == band].T
        extremes = np.stack([lows.min(axis=0), highs.max(axis=0)], axis=-1)
        elements = pieces[0].positions.size * len(lows) // len(division.bands)
        ranges.append(clipping.with_room(clipping.whole_range(extremes), extremes, elements, bits))
    return {
        piece.name: _formatted(
            graph.tensors[piece.name], np.array(ranges)[division.bands_of(piece)], bits, short=True
        )
        for piece in pieces
    }


def _may_have_bands(graph: g.Graph, division: Division, piece: Piece) -> bool:
    """A softmax has one scale for its whole result, and an input keeps its own."""
    softmax = any(
        node.output == piece.name and isinstance(node.operation, g.Softmax) for node in graph.nodes
    )
    return piece.name not in graph.inputs and not (softmax and division.bands_of(piece).size > 1)


def _formatted(tensor: g.Tensor, ends: Reals, bits: int, *, short: bool = False) -> g.Tensor:
    """The tensor in a format for `ends[..., 2]`: one range, or ranges that broadcast against it."""
    if ends.ndim == 1:
        ends = ends.reshape((1,) * len(tensor.shape) + (2,))
    format = clipping.activation_format(ends[..., 0], ends[..., 1], bits, short=short)
    data = formats.quantize(format, real.constant(tensor)) if tensor.constant else None
    return replace(tensor, format=format, data=data)
