"""Decides which tensors get a format, and which of them share one.

Each format costs a rounding error, so there are only as many as make the hardware cheap: an
accumulator runs on through bias, clamp and sign to one requantizer, any other function of one
tensor is one table of codes, and an operation that only moves values keeps their codes.
"""

from collections.abc import Container, Iterator
from dataclasses import fields, replace
from math import prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nnef_fpga.quant import graph as g
from nnef_fpga.quant import real
from nnef_fpga.quant.calibrate.structure import (
    fixed,
    is_clamped_affine,
    is_scaling,
    readers,
    relabels,
    varying_axes,
)
from nnef_fpga.quant.formats import Format
from nnef_fpga.quant.indices import unformatted_index_inputs

_LOGICAL = {"lt", "gt", "le", "ge", "eq", "ne", "and", "or", "not"}


def inherit_formats(graph: g.Graph) -> g.Graph:
    """Carries the model's own formats across casts and moves, where that changes no result."""
    tensors, uses, constant = dict(graph.tensors), readers(graph), fixed(graph)

    def give(name: str, format: Format | None) -> None:
        tensor = tensors[name]
        scalars = _scalars(format)
        if (
            format
            and scalars
            and not tensor.format
            and not tensor.constant
            and name not in constant
        ):
            ones = (1,) * len(tensor.shape)
            arrays: dict[str, Any] = {
                key: np.full(ones, value)
                for key, value in scalars.items()
                if isinstance(getattr(format, key), np.ndarray)
            }
            tensors[name] = replace(tensor, format=replace(format, **arrays))

    for node in reversed(graph.nodes):
        if relabels(node) and len(uses[node.inputs[0]]) == 1:
            give(node.inputs[0], tensors[node.output].format)
    for node in graph.nodes:
        first, *others = (tensors[name].format for name in node.inputs)
        same = all(_scalars(other) == _scalars(first) for other in others)
        if (
            _moves(node)
            and same
            and not (isinstance(node.operation, g.Pad) and node.operation.value)
        ):
            give(node.output, first)
    return replace(graph, tensors=tensors)


def sharing_groups(graph: g.Graph, apart: Container[str] = ()) -> list[list[str]]:
    """The tensors that need a format and have none, in groups that are to have the same.

    Those in `apart` share none with what they are made from.
    """
    wanted = _wanted(graph)
    group = {name: [name] for name in graph.tensors if name in wanted}
    for node in filter(_moves, graph.nodes):
        if node.output in apart:
            continue
        members = [name for name in (*node.inputs, node.output) if name in group]
        for name in members[1:]:
            joined, other = group[members[0]], group[name]
            if joined is not other:
                joined += other
                group |= dict.fromkeys(other, joined)
    return [members for name, members in group.items() if members[0] == name]


def _wanted(graph: g.Graph) -> set[str]:
    """Adds formats until none is missing: a new one can make a join of what was one function."""
    given = {name for name, tensor in graph.tensors.items() if tensor.format}
    settled = given | _whole_numbers(graph)
    wanted = {*graph.inputs, *graph.outputs} - settled
    while missing := set(_needs(graph, given | wanted)) - settled - wanted:
        wanted |= missing
    return wanted


def _needs(graph: g.Graph, coded: set[str]) -> Iterator[str]:
    """The tensors that must be codes, given that those in `coded` are."""
    uses, constant = readers(graph), fixed(graph)
    # For an elementwise function of one tensor of codes, that tensor. Any other is an accumulator.
    source = {name: name for name in coded}
    # Codes times one number, which a product of two changing tensors takes as they are.
    scaled: set[str] = set()
    for node in graph.nodes:
        if node.output in constant:
            continue
        op, output = node.operation, node.output
        changing = [name for name in node.inputs if name not in constant]
        if _moves(node):
            still_summing = relabels(node) and changing[0] not in source
            if not still_summing or output in coded or len(uses[changing[0]]) > 1:
                yield from (
                    name for name in (*node.inputs, output) if _can_hold(graph, name, constant)
                )
                source[output] = output
        elif isinstance(op, g.MatMul) and len(changing) == 2:
            yield from (name for name in changing if name not in scaled)
        elif not isinstance(op, g.Elementwise):
            yield from changing
            if isinstance(op, g.Softmax | g.Custom):
                yield output
                source[output] = output
        elif images := [name for name in node.inputs if _is_image(graph, name, constant)]:
            yield from (*changing, *images)
        elif len({source.get(name, name) for name in changing}) > 1:
            yield from changing
        elif changing[0] in source:
            source.setdefault(output, source[changing[0]])
            if source[changing[0]] == changing[0] and is_scaling(graph, node):
                scaled.add(output)
        elif len(uses[changing[0]]) > 1 or not (is_clamped_affine(node, constant) or _is_step(op)):
            yield changing[0]
            source.setdefault(output, changing[0])


def _whole_numbers(graph: g.Graph) -> set[str]:
    """Indices and truth values, which take no format."""
    names = set(unformatted_index_inputs(graph))
    for node in graph.nodes:
        match node.operation:
            case g.Reduce("argmax" | "argmin"):
                names.add(node.output)
            case g.Elementwise(function) if function in _LOGICAL:
                names.add(node.output)
            case _ if _moves(node) and names.issuperset(node.inputs):
                names.add(node.output)
    return names


def _is_step(operation: g.Elementwise) -> bool:
    """Whether a threshold on an accumulator decides this exactly, where a rounded code cannot."""
    return operation.function == "sign" or operation.function in _LOGICAL


def whole_valued(graph: g.Graph) -> set[str]:
    """The tensors that hold whole numbers whatever the input, as a binary network's do."""
    constants = (graph.tensors[name] for name in fixed(graph))
    names = {x.name for x in constants if x.constant and _is_whole(real.constant(x))}
    for node in graph.nodes:
        match node.operation:
            case g.Elementwise("sign" | "floor" | "ceil" | "round"):
                whole = True
            case g.Elementwise("select"):
                whole = names.issuperset(node.inputs[1:])
            case g.Pad(value=value) if not _is_whole(value):
                whole = False
            case _:
                whole = _moves(node) and names.issuperset(node.inputs)
        if whole:
            names.add(node.output)
    return names


def _is_whole(values: ArrayLike) -> bool:
    return bool(np.all(np.floor(values) == values))


def _can_hold(graph: g.Graph, name: str, constant: set[str]) -> bool:
    return name not in constant or graph.tensors[name].constant


def _is_image(graph: g.Graph, name: str, constant: set[str]) -> bool:
    """Whether this is a constant that varies by more than the channel, and so must be streamed."""
    tensor = graph.tensors[name]
    return name in constant and tensor.constant and len(varying_axes(tensor.shape)) > 1


def _moves(node: g.Node) -> bool:
    """Whether each output value is one of the inputs' values, or padding."""
    match node.operation:
        case g.Slice() | g.Gather() | g.Concat() | g.Pad() | g.Tile() | g.Update():
            return True
        case g.Step() | g.Next() | g.Collect():
            return True
        case g.Pool("max") | g.Reduce("max" | "min"):
            return True
        case g.Debox(window, normalize):
            spread = window.size == window.stride and prod(window.dilation) == 1
            return spread and not normalize
    return relabels(node)


def _scalars(format: Format | None) -> dict[str, Any] | None:
    """A format's parameters, if each is the same for the whole tensor."""
    if format is None:
        return None
    values = {field.name: np.unique(getattr(format, field.name)) for field in fields(format)}
    if any(len(value) > 1 for value in values.values()):
        return None
    return {key: value.item() for key, value in values.items()}
