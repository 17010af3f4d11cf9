"""The part of a graph that leads to chosen tensors, as `--until` asks for it."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from difflib import get_close_matches

from nnef_fpga.quant.errors import InputError
from nnef_fpga.quant.graph import Graph, Next, Update
from nnef_fpga.quant.loops import steps_of


def chosen_outputs(graph: Graph, until: Sequence[str]) -> tuple[str, ...]:
    """The tensors that `until` names, or the graph's outputs if it is empty."""
    names: list[str] = []
    start = 0
    while start < len(until):
        # The command line splits at commas, which a model's own names may contain.
        joined = (
            (end, comma.join(until[start:end]))
            for end in range(start + 1, len(until) + 1)
            for comma in (",", ", ")
        )
        found = next((pair for pair in joined if pair[1] in graph.tensors), None)
        if found is None:
            named = [name for name in graph.tensors if not name.startswith("%")]
            close = get_close_matches(until[start], named, n=1)
            advice = f"Did you mean {close[0]}?" if close else '"nnef-fpga inspect" lists them.'
            raise InputError(f"The model has no tensor named {until[start]}. {advice}")
        if found[1].startswith("%") and found[1] in steps_of(graph.nodes):
            raise InputError(
                f"{found[1]} lies inside a recurrent cell, and has a value for each step. "
                "Name a tensor before or after that layer."
            )
        start = found[0]
        names.append(found[1])
    return tuple(dict.fromkeys(names)) or graph.outputs


def needed_by(graph: Graph, outputs: Iterable[str]) -> set[str]:
    """The tensors that `outputs` depend on, in this frame or through state, and themselves."""
    sources = {node.output: node.inputs for node in graph.nodes}
    sources |= {n.inputs[0]: (n.output,) for n in graph.nodes if isinstance(n.operation, Update)}
    for node in graph.nodes:
        if isinstance(node.operation, Next):
            sources[node.inputs[0]] += (node.output,)
    needed, waiting = set(), list(outputs)
    while waiting:
        name = waiting.pop()
        if name not in needed:
            needed.add(name)
            waiting += sources.get(name, ())
    return needed


def cut(graph: Graph, until: Sequence[str] = ()) -> Graph:
    """The graph with the outputs `until`, less all that they do not need. It keeps every input."""
    outputs = chosen_outputs(graph, until)
    kept = needed_by(graph, outputs) | set(graph.inputs)
    return replace(
        graph,
        outputs=outputs,
        tensors={name: tensor for name, tensor in graph.tensors.items() if name in kept},
        nodes=tuple(node for node in graph.nodes if node.output in kept),
    )
