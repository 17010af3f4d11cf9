"""Formats whose ties go to even or odd codes, in standard NNEF, where all ties go up.

With `h = x / (2 * scale)`, the real `(floor(h + 0.25) + ceil(h - 0.25)) * scale` is `x` rounded to
even, and the format after it only clamps. 0.75 rounds to odd. The writer spells a format out so,
and the reader folds exactly that back, since it lowers to less hardware.
"""

from collections import Counter
from dataclasses import replace

import numpy as np

from nnef_fpga.quant import graph as g
from nnef_fpga.quant.formats import Reals, Ties, ZeroPoint

_LEANS: dict[Ties, float] = {"even": 0.25, "odd": 0.75}


def spelled_out(graph: g.Graph) -> g.Graph:
    """The same function, with only formats whose ties go up."""
    tensors, nodes, renamed = dict(graph.tensors), [], {}
    for name, tensor in graph.tensors.items():
        if isinstance(tensor.format, ZeroPoint):
            tensors[name] = replace(tensor, format=replace(tensor.format, ties="up"))

    def spell(tensor: g.Tensor, real: str, rounded: str) -> None:
        format, stem = tensor.format, f"%{tensor.name.lstrip('%')}.tie"
        assert isinstance(format, ZeroPoint)
        tensors[rounded] = replace(tensors[tensor.name], name=rounded)
        tensors[real] = replace(tensor, name=real, format=None)

        def constant(role: str, values: Reals | float) -> str:
            data = np.asarray(values, np.float64)
            data, name = data.reshape(()) if data.size == 1 else data, f"{stem}_{role}"
            tensors[name] = g.Tensor(name, data.shape, tensor.position, None, True, data)
            return name

        def step(function: str, *inputs: str, name: str = "") -> str:
            name = name or f"{stem}_{function}"
            tensors.setdefault(name, g.Tensor(name, tensor.shape, tensor.position))
            nodes.append(g.Node(g.Elementwise(function), inputs, name, function, tensor.position))
            return name

        lean = constant("lean", _LEANS[format.ties])
        half = step("div", real, constant("steps", 2 * format.scale))
        parts = step("floor", step("add", half, lean)), step("ceil", step("sub", half, lean))
        total = step("add", *parts, name=f"{stem}_sum")
        step("mul", total, constant("step", format.scale), name=rounded)

    for name in graph.inputs:
        if _has_own_ties(graph.tensors[name]):
            renamed[name] = f"%{name}.rounded"
            spell(graph.tensors[name], name, renamed[name])
    for node in graph.nodes:
        node = replace(node, inputs=tuple(renamed.get(name, name) for name in node.inputs))
        if _has_own_ties(graph.tensors[node.output]):
            real = f"%{node.output.lstrip('%')}.real"
            nodes.append(replace(node, output=real))
            spell(graph.tensors[node.output], real, node.output)
        else:
            nodes.append(node)
    return replace(graph, tensors=tensors, nodes=tuple(nodes))


def _has_own_ties(tensor: g.Tensor) -> bool:
    return isinstance(tensor.format, ZeroPoint) and tensor.format.ties != "up"


def folded(graph: g.Graph) -> g.Graph:
    """The same function, with each rounding that `spelled_out` writes as a format again."""
    tensors, renamed = dict(graph.tensors), {}
    makers = {node.output: node for node in graph.nodes}
    readers = Counter([*graph.outputs, *(name for node in graph.nodes for name in node.inputs)])
    nodes = dict(makers)
    for node in graph.nodes:
        found = _rounding(graph, makers, readers, node)
        if found is None:
            continue
        real, format, inner = found
        for name in inner:
            nodes.pop(name, None)
            del tensors[name]
        alone = readers[real] == 1 and tensors[real].format is None
        if alone and real in graph.inputs and node.output not in graph.outputs:
            tensors[real], renamed[node.output] = replace(tensors[real], format=format), real
            del tensors[node.output], nodes[node.output]
            continue
        tensors[node.output] = replace(tensors[node.output], format=format)
        if alone and real in nodes:
            nodes[node.output] = replace(nodes.pop(real), output=node.output)
            del tensors[real]
        else:
            nodes[node.output] = replace(node, operation=g.Elementwise("copy"), inputs=(real,))
    if len(nodes) == len(makers):
        return graph
    kept = (
        replace(node, inputs=tuple(renamed.get(name, name) for name in node.inputs))
        for node in nodes.values()
    )
    return replace(graph, tensors=tensors, nodes=tuple(kept))


class _MismatchError(Exception):
    """The nodes are not the formula."""


def _rounding(
    graph: g.Graph, makers: dict[str, g.Node], readers: Counter[str], last: g.Node
) -> tuple[str, ZeroPoint, set[str]] | None:
    """If `last` ends the formula: what it rounds, to which format, and the tensors inside it."""
    result, inner = graph.tensors[last.output], set()
    format = result.format
    if last.operation != g.Elementwise("mul") or not isinstance(format, ZeroPoint):
        return None

    def operands(name: str, function: str, uses: int = 1) -> tuple[str, ...]:
        maker = makers.get(name)
        private = readers[name] == uses and graph.tensors[name].format is None
        if maker is None or maker.operation != g.Elementwise(function) or not private:
            raise _MismatchError
        inner.add(name)
        return maker.inputs

    def holds(name: str, values: Reals | float) -> bool:
        tensor = graph.tensors[name]
        if not tensor.constant or tensor.format is not None:
            return False
        if readers[name] == 1:
            inner.add(name)
        if tensor.data is None:  # Only structure was read.
            return tensor.shape == np.shape(values)
        same_shape = tensor.data.size == np.size(values) == 1 or tensor.shape == np.shape(values)
        return same_shape and bool((tensor.data == values).all())

    try:
        down, up = operands(last.inputs[0], "add")
        half, lean = operands(operands(down, "floor")[0], "add")
        other_half, other_lean = operands(operands(up, "ceil")[0], "sub")
        real, steps = operands(half, "div", uses=2)
    except _MismatchError:
        return None
    fits = half == other_half and graph.tensors[real].shape == result.shape
    if fits and holds(steps, 2 * format.scale) and holds(last.inputs[1], format.scale):
        for ties, value in _LEANS.items():
            if holds(lean, value) and holds(other_lean, value):
                return real, replace(format, ties=ties), inner
    return None
