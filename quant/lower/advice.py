"""The `--until` that cuts off what cannot run."""

import shlex
from collections.abc import Collection, Sequence
from dataclasses import replace

from nnef_fpga.quant.graph import Graph
from nnef_fpga.quant.lower.values.problems import Problem


def until_before(graph: Graph, failed: Collection[str], ends: Sequence[str]) -> tuple[str, ...]:
    """The last tensors on the way to `ends` that the model names and no `failed` one leads to.

    Inputs are left out, since a model that ends there computes nothing.
    """
    flowing, spoilt = set(graph.inputs), set(failed)
    sources = {node.output: node.inputs for node in graph.nodes}
    for name, inputs in sources.items():
        if flowing.intersection(inputs):
            flowing.add(name)
        if spoilt.intersection(inputs):
            spoilt.add(name)
    found, seen, waiting = [], set(), list(reversed(ends))
    while waiting:
        name = waiting.pop()
        if name in seen or name not in sources:
            continue
        seen.add(name)
        if name in spoilt or name.startswith("%"):
            waiting += reversed(sources[name])
        elif name in flowing:
            found.append(name)
    return tuple(found)


def option(names: Sequence[str]) -> str:
    """The option as it is typed in a shell."""
    return f"--until {shlex.quote(','.join(names))}"


def with_advice(graph: Graph, problem: Problem, failed: Collection[str]) -> Problem:
    """An unsupported node's message, with how to stop before it and the other `failed` ones."""
    if problem.kind != "unsupported":
        return problem
    names = until_before(graph, {*failed, problem.tensor}, [problem.tensor])
    if not names:
        return problem
    return replace(problem, message=f"{problem.message} To stop before it: {option(names)}")
