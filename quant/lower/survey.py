"""What a model holds and all that stands in its way, from its structure alone."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from nnef_fpga.quant import graph as g
from nnef_fpga.quant.errors import InputError
from nnef_fpga.quant.formats import Logarithmic, describe
from nnef_fpga.quant.loops import steps_of
from nnef_fpga.quant.lower.advice import option, until_before, with_advice
from nnef_fpga.quant.lower.outline import Outline
from nnef_fpga.quant.lower.scales import inverted_scales
from nnef_fpga.quant.lower.structure import Structure
from nnef_fpga.quant.lower.values.problems import Problem, Refusal

_MOST_ADVISED = 300
"""Advice for one node takes a walk through the graph. With more, it is only given for all."""


@dataclass(frozen=True)
class Row:
    """A tensor that the model names, with the work and the constants that go into it."""

    name: str
    operation: str
    shape: g.Shape
    format: str | None
    macs: int
    weight_bytes: int


@dataclass(frozen=True)
class Survey:
    """`until` names the outputs that cut off all that is unsupported, if there are any."""

    rows: tuple[Row, ...]
    problems: tuple[Problem, ...]
    until: tuple[str, ...] = ()

    @property
    def macs(self) -> int:
        return sum(row.macs for row in self.rows)

    @property
    def weight_bytes(self) -> int:
        return sum(row.weight_bytes for row in self.rows)


def survey(graph: g.Graph) -> Survey:
    """Lowers the graph, with stand-ins for data that was not read, and keeps every problem."""
    problems: dict[Problem, None] = {}
    if (inverted := inverted_scales(graph)) is not None:
        problems[inverted] = None
    Outline(graph, graph.outputs, problems.setdefault).check()
    return Survey(_rows(graph), *_advised(graph, problems))


def check_meaning(graph: g.Graph) -> None:
    """Refuses all nodes at once that NNEF cannot express, whatever the hardware could do."""
    structure = Structure(graph, graph.outputs)
    problems, until = _advised(
        graph,
        [
            structure.problem(node.output, node, Refusal(f"is not supported: {operation.reason}"))
            for node in structure.nodes
            if isinstance(operation := node.operation, g.Unsupported) and operation.reason
        ],
    )
    if problems:
        advice = [f"To stop before them all: {option(until)}"] if until and problems[1:] else []
        raise InputError("\n".join([*map(str, problems), *advice]))


def _advised(
    graph: g.Graph, problems: Collection[Problem]
) -> tuple[tuple[Problem, ...], tuple[str, ...]]:
    """The problems with their advice, and the outputs that come before all unsupported nodes."""
    failed = {problem.tensor for problem in problems if problem.kind == "unsupported"}
    until = until_before(graph, failed, graph.outputs) if failed else ()
    # Stopping before a tail that lacks formats spares a calibration, if it loses no layer.
    flawed = {problem.tensor for problem in problems}
    earlier = until_before(graph, flawed, graph.outputs) if failed and flawed != failed else ()
    if earlier and _macs_until(graph, earlier) == _macs_until(graph, until):
        failed, until = flawed, earlier
    once: dict[object, Problem] = {}
    for problem in problems:
        # A node of another format has one place, however many results and primitives it has.
        whole_node = problem.kind == "unsupported" and problem.position.place
        once.setdefault(problem.position if whole_node else problem, problem)
    advised = tuple(
        with_advice(graph, problem, failed) if len(failed) <= _MOST_ADVISED else problem
        for problem in once.values()
    )
    return advised, until


def _macs_until(graph: g.Graph, outputs: Sequence[str]) -> int:
    nodes = Structure(graph, outputs).nodes
    steps = steps_of(nodes)
    return sum(_macs(graph, node) * steps.get(node.output, 1) for node in nodes)


def _rows(graph: g.Graph) -> tuple[Row, ...]:
    structure = Structure(graph, graph.outputs)
    rows = [_row(graph.tensors[name], "external", 0, 0) for name in graph.inputs]
    flowing = set(structure.changing)
    # Work and bytes wait at unnamed and constant tensors until a row takes them.
    waiting = {
        name: (0, _bytes(tensor)) for name, tensor in graph.tensors.items() if tensor.constant
    }
    steps = steps_of(structure.nodes)
    carried: list[str] = []
    for node in structure.nodes:
        sources = list(node.inputs)
        if isinstance(node.operation, g.Next):  # Nothing reads it, so the loop's result takes it.
            carried.append(node.inputs[1])
            continue
        if isinstance(node.operation, g.Collect):
            sources, carried = sources + carried, []
        parts = [waiting.pop(name, (0, 0)) for name in sources]
        macs, size = sum(part[0] for part in parts), sum(part[1] for part in parts)
        if flowing.intersection(node.inputs) or isinstance(node.operation, g.Unsupported):
            flowing.add(node.output)
            macs += _macs(graph, node) * steps.get(node.output, 1)
        if node.output in flowing and not node.output.startswith("%"):
            rows.append(_row(graph.tensors[node.output], node.spelling, macs, size))
        else:
            waiting[node.output] = macs, size
    return tuple(rows)


def _row(tensor: g.Tensor, operation: str, macs: int, weight_bytes: int) -> Row:
    format = None if tensor.format is None else describe(tensor.format)
    return Row(tensor.name, operation, tensor.shape, format, macs, weight_bytes)


def _bytes(tensor: g.Tensor) -> int:
    count = math.prod(tensor.shape)
    if tensor.format is None:
        return 0 if count == 1 and tensor.name.startswith("%") else 4 * count
    return math.ceil(count * (tensor.format.bits + isinstance(tensor.format, Logarithmic)) / 8)


def _macs(graph: g.Graph, node: g.Node) -> int:
    shapes = [graph.tensors[name].shape for name in node.inputs]
    results = math.prod(graph.tensors[node.output].shape)
    match node.operation:
        case g.Conv():
            return results * math.prod(shapes[1][1:])
        case g.Deconv():
            return math.prod(shapes[0]) * math.prod(shapes[1][1:])
        case g.MatMul(transpose_a=transposed):
            return results * shapes[0][-2 if transposed else -1]
    return 0
