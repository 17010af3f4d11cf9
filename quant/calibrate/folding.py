"""Rewrites a float graph for less hardware: constant subgraphs, batch norm, and divisions."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from math import prod

import numpy as np

from nnef_fpga.quant import graph as g
from nnef_fpga.quant import real
from nnef_fpga.quant.calibrate.clipping import single
from nnef_fpga.quant.calibrate.structure import fixed, products, readers, varying_axes
from nnef_fpga.quant.formats import Reals


def fold_constants(graph: g.Graph) -> g.Graph:
    """Evaluates each node that reads only constants, where no format is involved."""
    constant, tensors, nodes = fixed(graph), dict(graph.tensors), []
    for node in graph.nodes:
        inputs, output = [tensors[name] for name in node.inputs], tensors[node.output]
        floats = all(tensor.constant and tensor.format is None for tensor in inputs)
        if floats and output.format is None and output.name in constant:
            data = real.apply(node, output.shape, *(real.constant(x)[None] for x in inputs))[0]
            tensors[output.name] = replace(output, constant=True, data=single(data))
        else:
            nodes.append(node)
    return _rebuilt(graph, tensors, nodes)


def fold_batch_norm(graph: g.Graph) -> g.Graph:
    """Turns float weights and the per-channel affine steps after them into weights and one bias."""
    uses, constant, tensors = readers(graph), fixed(graph), dict(graph.tensors)
    replaced: dict[g.Node, list[g.Node]] = {}
    for node, product in products(graph).items():
        weights, output = tensors[product.weights], tensors[node.output]
        if weights.format or len(uses[weights.name]) > 1 or product.weight_axis is None:
            continue
        axis, rank = product.output_axis, len(output.shape)
        # Row 0 is the steps' value at 0 and row 1 at 1, for each channel.
        shape = tuple(output.shape[axis] if other == axis else 1 for other in range(rank))
        line, last, steps = np.stack([np.zeros(shape), np.ones(shape)]), output, []
        while last.format is None and len(uses[last.name]) == 1:
            step = uses[last.name][0]
            if step is None or not _is_affine(graph, step, last, constant, axis):
                break
            operands = (
                line if name == last.name else real.constant(tensors[name])[None]
                for name in step.inputs
            )
            line, last = real.apply(step, shape, *operands), tensors[step.output]
            steps.append(step)
        if not steps or not np.isfinite(line).all():
            continue
        gains = _along(line[1] - line[0], product.weight_axis, len(weights.shape))
        tensors[weights.name] = replace(weights, data=single(real.constant(weights) * gains))
        bias = f"%{last.name}_bias"
        tensors[bias] = g.Tensor(
            bias,
            shape[: axis + 1],
            last.position,
            None,
            True,
            single(line[0]).reshape(shape[: axis + 1]),
        )
        replaced |= {step: [] for step in steps}
        replaced[steps[-1]] = [
            g.Node(
                g.Elementwise("add"), (output.name, bias), last.name, node.spelling, node.position
            )
        ]
    return _rebuilt(
        graph, tensors, (new for old in graph.nodes for new in replaced.get(old, [old]))
    )


def multiply_by_reciprocals(graph: g.Graph) -> g.Graph:
    """Turns each division by a smaller changing tensor, as in a normalization, into a product.

    A quotient of two streams is a table of all pairs. A reciprocal is a table of one.
    """
    constant, tensors, nodes = fixed(graph), dict(graph.tensors), []
    for node in graph.nodes:
        if node.operation == g.Elementwise("div") and constant.isdisjoint(node.inputs):
            x, y, quotient = (tensors[name] for name in (*node.inputs, node.output))
            if prod(y.shape) < prod(quotient.shape) and not (y.format and quotient.format):
                name = f"%{quotient.name.lstrip('%')}_reciprocal"
                tensors[name] = g.Tensor(name, y.shape, quotient.position)
                nodes.append(
                    replace(node, operation=g.Elementwise("rcp"), inputs=(y.name,), output=name)
                )
                node = replace(node, operation=g.Elementwise("mul"), inputs=(x.name, name))
        nodes.append(node)
    return replace(graph, tensors=tensors, nodes=tuple(nodes))


def _is_affine(graph: g.Graph, node: g.Node, x: g.Tensor, constant: set[str], axis: int) -> bool:
    """Whether `node` scales and shifts `x` by float constants that vary only along `axis`."""
    if not isinstance(node.operation, g.Elementwise):
        return False
    function = node.operation.function
    others = [graph.tensors[name] for name in node.inputs if name != x.name]
    return (
        (
            function in ("add", "sub", "mul", "neg", "copy")
            or (function == "div" and node.inputs[0] == x.name)
        )
        and graph.tensors[node.output].shape == x.shape
        and all(y.constant and y.name in constant and y.format is None for y in others)
        and all(varying_axes(y.shape) <= {axis} for y in others)
    )


def _along(values: Reals, axis: int, rank: int) -> Reals:
    return values.reshape([-1 if other == axis else 1 for other in range(rank)])


def _rebuilt(graph: g.Graph, tensors: Mapping[str, g.Tensor], nodes: Iterable[g.Node]) -> g.Graph:
    """The graph with these nodes, and those of `tensors` that they use."""
    nodes = tuple(nodes)
    used = {*graph.inputs, *graph.outputs}
    used.update(name for node in nodes for name in (*node.inputs, node.output))
    kept = {name: tensor for name, tensor in tensors.items() if name in used}
    return replace(graph, tensors=kept, nodes=nodes)
