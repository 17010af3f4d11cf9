"""`--state` and `--reset-state`: what a model of any format carries from one frame to the next."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from nnef_fpga.flow.files import StrPath
from nnef_fpga.quant import formats
from nnef_fpga.quant import graph as ir
from nnef_fpga.quant.cutting import needed_by
from nnef_fpga.quant.errors import InputError

States = Mapping[str, str]
"""For each input that takes a model's state, the tensor that gives it for the next frame."""


def check_states(file: StrPath, graph: ir.Graph, state: States) -> None:
    for before, after in state.items():
        if before not in graph.inputs:
            raise InputError(
                f"{file}: --state names {before}, which is no input. "
                f"Write INPUT=OUTPUT, with one of {', '.join(graph.inputs)}."
            )
        if after not in graph.tensors:
            raise InputError(
                f"{file}: --state names {after}, which is no output. "
                f"Write INPUT=OUTPUT, with one of {', '.join(graph.outputs)}."
            )
        shapes = [graph.tensors[name].shape for name in (before, after)]
        if len({tuple(extent for extent in shape if extent != 1) for shape in shapes}) > 1:
            raise InputError(
                f"{file}: --state cannot feed {after}, of the shape {list(shapes[1])}, to "
                f"{before}, of the shape {list(shapes[0])}."
            )
    if state and set(graph.inputs) <= set(state):
        raise InputError(f"{file}: --state leaves the model no input. Keep the one for its data.")


def with_state(graph: ir.Graph, state: States, shown: Collection[str]) -> ir.Graph:
    """Those inputs as variables that start at zero. Their sources stay outputs only if `shown`."""
    tensors, nodes = dict(graph.tensors), list(graph.nodes)
    for before, after in state.items():
        variable = tensors[before]
        zeros = np.zeros(variable.shape)
        data = zeros if variable.format is None else formats.quantize(variable.format, zeros)
        tensors[before] = replace(variable, constant=True, data=data)
        steps: list[tuple[ir.Operation, tuple[str, ...], str]] = [
            (ir.Reshape(), (after,), f"%{before}.next"),
            (ir.Update(), (before, f"%{before}.next"), f"%{before}.update"),
        ]
        for operation, inputs, name in steps:
            tensors[name] = ir.Tensor(name, variable.shape, variable.position)
            nodes.append(ir.Node(operation, inputs, name, "--state", variable.position))
    outputs = tuple(name for name in graph.outputs if name in shown or name not in state.values())
    inputs = tuple(name for name in graph.inputs if name not in state)
    return ir.Graph(graph.name, inputs, outputs or graph.outputs, tensors, tuple(nodes))


def without_state(graph: ir.Graph) -> ir.Graph:
    """The graph whose variables have their initial values in every frame."""
    copy = ir.Elementwise("copy")
    nodes = (
        replace(node, operation=copy, inputs=node.inputs[1:])
        if isinstance(node.operation, ir.Update)
        else node
        for node in graph.nodes
    )
    return replace(graph, nodes=tuple(nodes))


def state_notes(graph: ir.Graph) -> tuple[str, ...]:
    """What a user should know of a model that keeps state."""
    needed = needed_by(graph, graph.outputs)
    if not any(isinstance(n.operation, ir.Update) and n.output in needed for n in graph.nodes):
        return ()
    return (
        "The model keeps its state from one sample to the next, so samples are time steps. "
        "--reset-state starts each from the initial state.",
    )
