"""Measures the error that each choice causes at the outputs, with all else in float."""

from collections.abc import Callable, Sequence
from math import prod

import numpy as np

from nnef_fpga.quant import graph as g
from nnef_fpga.quant import real
from nnef_fpga.quant.calibrate.choices import Choice, Tensors
from nnef_fpga.quant.calibrate.comparison import Check
from nnef_fpga.quant.calibrate.structure import multiplications
from nnef_fpga.quant.formats import Reals
from nnef_fpga.quant.loops import Loop, steps_of, with_loops

_WORK = 4e9
"""The elements to compute in all, which takes some ten seconds."""

_MULTIPLICATIONS_AN_ELEMENT = 40
_SAMPLES = range(2, 65)


def sensitivities(
    graph: g.Graph,
    choices: Sequence[Choice],
    bits: int,
    check: Check,
    progress: Callable[[str], None],
) -> Reals:
    """The error energies `[choice, part]` at this width, summed over a few samples."""
    steps, items = steps_of(graph.nodes), with_loops(graph.nodes)
    work = sum(
        steps.get(node.output, 1) * elements
        for node in graph.nodes
        for elements in (
            prod(graph.tensors[node.output].shape),
            multiplications(graph, node) / _MULTIPLICATIONS_AN_ELEMENT,
        )
    )
    count = int(np.clip(_WORK / max(work * len(choices), 1), _SAMPLES[0], _SAMPLES[-1]))
    samples = {name: x[:count] for name, x in check.samples.items()}
    batches = -(-len(samples[graph.inputs[0]]) // real.batch_size(graph))
    errors = np.zeros((len(choices), len(check.parts)))
    states: list[real.Values] = [{} for _ in choices]
    for batch, exact in enumerate(real.batches(graph, samples)):
        for n, choice in enumerate(choices):
            done = (batch * len(choices) + n) / (batches * len(choices))
            progress(f"Finding the tensors that need more bits: {done:.0%}")
            found = _disturbed(graph, items, exact, choice.at(bits), states[n])
            squares = {name: np.square(found[name] - exact[name]) for name in graph.outputs}
            errors[n] += [part.of(squares).sum() for part in check.parts]
    # A rounding that takes a later function out of its domain is as bad as the worst.
    return np.where(np.isfinite(errors), errors, errors[np.isfinite(errors)].max(initial=1))


def _disturbed(
    graph: g.Graph,
    items: Sequence[g.Node | Loop],
    exact: real.Values,
    changed: Tensors,
    state: real.Values,
) -> real.Values:
    """The outputs with these tensors changed. Only what follows from them is computed again.

    `state` holds the variables that they disturbed in the frame before, and is updated.
    """
    values = {
        name: real.constant(tensor)[None] if tensor.constant else real.rounded(tensor, exact[name])
        for name, tensor in changed.items()
        if tensor.constant or name in graph.inputs
    } | state
    last_reader = {
        name: item
        for item in items
        for name in (item.reads if isinstance(item, Loop) else item.inputs)
    }
    for node in items:
        if isinstance(node, Loop):
            own = (each.output for each in node.nodes)
            if not (values.keys().isdisjoint(node.reads) and changed.keys().isdisjoint(own)):
                tensors = {**graph.tensors, **changed}
                values |= real.run_loop(node, tensors, exact | values, real.rounded)
            continue
        output = changed.get(node.output, graph.tensors[node.output])
        if not values.keys().isdisjoint(node.inputs):
            operands = (values.get(name, exact[name]) for name in node.inputs)
            values[node.output] = real.rounded(output, real.apply(node, output.shape, *operands))
        elif node.output in changed:
            values[node.output] = real.rounded(output, exact[node.output])
        if isinstance(node.operation, g.Update) and node.output in values:
            variable = changed.get(node.inputs[0], graph.tensors[node.inputs[0]])
            state[variable.name] = real.rounded(variable, values[node.output])
        for name in node.inputs:
            if last_reader[name] is node and name not in graph.outputs:
                values.pop(name, None)
    return {name: values.get(name, exact[name]) for name in graph.outputs}
