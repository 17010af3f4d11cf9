"""Evaluates a graph in float64, rounding to each format that it has.

Calibration measures with this. Hardware is held to the integer reference instead, which is exact.

May import: quant.
"""

from collections.abc import Callable, Iterator, Mapping
from math import prod
from typing import Any

import numpy as np

from nnef_fpga.quant import formats, plugins
from nnef_fpga.quant import graph as g
from nnef_fpga.quant.errors import InputError
from nnef_fpga.quant.formats import Reals
from nnef_fpga.quant.loops import Loop, steps_of, with_loops
from nnef_fpga.quant.real import windows

Values = dict[str, Reals]
"""Tensors by name, each as `[samples, *shape]`. A constant has one sample.

A tensor inside a loop is `[samples, steps, *shape]`.
"""

_BATCH_ELEMENTS = 1 << 24

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "copy": np.asarray, "neg": np.negative, "rcp": np.reciprocal, "abs": np.abs, "sign": np.sign,
    "exp": np.exp, "log": np.log, "log2": np.log2, "sqrt": np.sqrt, "sqr": np.square,
    "rsqrt": lambda x: x**-0.5, "rsqr": lambda x: x**-2.0,
    "sin": np.sin, "cos": np.cos, "tan": np.tan,
    "asin": np.arcsin, "acos": np.arccos, "atan": np.arctan,
    "sinh": np.sinh, "cosh": np.cosh, "tanh": np.tanh,
    "asinh": np.arcsinh, "acosh": np.arccosh, "atanh": np.arctanh,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "floor": np.floor, "ceil": np.ceil, "round": lambda x: np.floor(x + 0.5),
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "pow": np.power,
    "min": np.minimum, "max": np.maximum,
    "lt": np.less, "gt": np.greater, "le": np.less_equal, "ge": np.greater_equal,
    "eq": np.equal, "ne": np.not_equal,
    "and": np.logical_and, "or": np.logical_or, "not": np.logical_not, "select": np.where,
}  # fmt: skip


def evaluate(graph: g.Graph, inputs: Mapping[str, Reals]) -> Values:
    """The graph's outputs. Samples are time steps if the graph updates a variable."""
    parts = [[batch[name] for name in graph.outputs] for batch in batches(graph, inputs)]
    return {
        name: np.concatenate([part[i] for part in parts]) for i, name in enumerate(graph.outputs)
    }


def batches(
    graph: g.Graph,
    inputs: Mapping[str, Reals],
    size: int | None = None,
    settle: Callable[[g.Tensor, Reals], Reals] | None = None,
) -> Iterator[Values]:
    """Every tensor of the graph, for `size` samples at a time.

    `settle` gives the value that a tensor holds, from the exact one. By default it rounds.
    """
    size, settle = size or batch_size(graph), settle or rounded
    held = {
        name: constant(tensor)[None] for name, tensor in graph.tensors.items() if tensor.constant
    }
    items = with_loops(graph.nodes)
    for start in range(0, len(inputs[graph.inputs[0]]), size):
        values = dict(held)
        for name in graph.inputs:
            tensor = graph.tensors[name]
            samples = np.asarray(inputs[name][start : start + size], np.float64)
            values[name] = settle(tensor, samples.reshape(-1, *tensor.shape))
        for node in items:
            if isinstance(node, Loop):
                values |= run_loop(node, graph.tensors, values, settle)
                continue
            output = graph.tensors[node.output]
            result = apply(node, output.shape, *(values[name] for name in node.inputs))
            values[node.output] = settle(output, result)
            if isinstance(node.operation, g.Update):
                held[node.inputs[0]] = rounded(graph.tensors[node.inputs[0]], values[node.output])
        yield values


def run_loop(
    loop: Loop,
    tensors: Mapping[str, g.Tensor],
    given: Mapping[str, Reals],
    settle: Callable[[g.Tensor, Reals], Reals],
) -> Values:
    """The results of a loop's nodes, from the `given` tensors that it reads."""
    now = {name: given[name] for name in loop.reads}
    count = max(map(len, now.values()))
    made = {name: np.empty((count, loop.steps, *tensors[name].shape)) for name in loop.inner}
    nexts = {node.inputs[0]: node.output for node in loop.of_kind(g.Next)}
    body = [node for node in loop.nodes if node.output in made]
    for step in range(loop.steps):
        for node in body:
            output = tensors[node.output]
            if isinstance(node.operation, g.Step):
                result = now[node.inputs[0]][:, step]
            elif isinstance(node.operation, g.Carry):
                result = now[nexts[node.output] if step else node.inputs[0]]
            else:
                result = apply(node, output.shape, *(now[name] for name in node.inputs))
            now[node.output] = made[node.output][:, step] = settle(output, result)
    for node in loop.of_kind(g.Collect):
        output, (name,) = tensors[node.output], node.inputs
        result = made[name] if name in made else apply(node, output.shape, now[name])
        made[node.output] = settle(output, result)
    return made


def batch_size(graph: g.Graph) -> int:
    """How many samples to evaluate at once: memory bounds it, and state allows only one."""
    if any(isinstance(node.operation, g.Update) for node in graph.nodes):
        return 1
    steps, changing = steps_of(graph.nodes), (x for x in graph.tensors.values() if not x.constant)
    elements = sum(prod(tensor.shape) * steps.get(tensor.name, 1) for tensor in changing)
    return max(_BATCH_ELEMENTS // elements, 1)


def constant(tensor: g.Tensor) -> Reals:
    """The real values of a constant."""
    if tensor.data is None:
        raise InputError(f"{tensor.position}: {tensor.name} has no data. Its .dat file is needed.")
    if tensor.format is None:
        return np.asarray(tensor.data, np.float64)
    return formats.dequantize(tensor.format, tensor.data)


def rounded(tensor: g.Tensor, values: Reals) -> Reals:
    """The nearest values that the tensor can hold."""
    format = tensor.format
    if format is None:
        return values
    if not isinstance(format, formats.ZeroPoint) or format.ties != "up":
        return formats.dequantize(format, formats.quantize(format, values))
    # The same in one array: most of a quantized graph's time is spent here.
    low, high = formats.code_range(format)
    steps = values / format.scale
    steps += 0.5
    np.floor(steps, out=steps)
    np.clip(steps, low - format.zero_point * 1.0, high - format.zero_point * 1.0, out=steps)
    steps *= format.scale
    return steps


def apply(node: g.Node, shape: g.Shape, *inputs: Reals) -> Reals:
    """The exact result of one node, whose output has `shape`, as `[samples, *shape]`."""
    with np.errstate(all="ignore"):
        return np.asarray(_apply(node, shape, *inputs), np.float64)


def _apply(node: g.Node, shape: g.Shape, *inputs: Reals) -> Any:
    x = inputs[0]
    match op := node.operation:
        case g.Elementwise(function) if function in _FUNCTIONS:
            aligned = (y.reshape(y.shape + (1,) * (1 + len(shape) - y.ndim)) for y in inputs)
            result = _FUNCTIONS[function](*aligned)
            return np.broadcast_to(result, (len(result), *shape))
        case g.Conv():
            return windows.conv(op, shape, *inputs)
        case g.Deconv():
            return windows.deconv(op, shape, *inputs)
        case g.Pool():
            return windows.pool(op, shape, x)
        case g.Debox():
            return windows.debox(op, shape, x)
        case g.LinearUpsample():
            return windows.linear_upsample(op, shape, x)
        case g.Reduce():
            return _reduce(op, x).reshape(-1, *shape)
        case g.MatMul(transpose_a, transpose_b):
            a, b = inputs
            return (a.swapaxes(-1, -2) if transpose_a else a) @ (
                b.swapaxes(-1, -2) if transpose_b else b
            )
        case g.Reshape():
            return x.reshape(-1, *shape)
        case g.Transpose(axes):
            return x.transpose(0, *_past_samples(axes))
        case g.Slice(ranges):
            return x[:, *map(_as_slice, ranges)]
        case g.Gather(axis):
            return _gather(node, axis, *inputs)
        case g.Concat(axis):
            count = max(map(len, inputs))
            parts = [np.broadcast_to(y, (count, *y.shape[1:])) for y in inputs]
            return np.concatenate(parts, axis + 1)
        case g.Pad(padding, border, value):
            return windows.pad(x, padding, border, value)
        case g.Tile(repeats):
            return np.tile(x, (1, *repeats))
        case g.Softmax(axes):
            powers = np.exp(x - x.max(_past_samples(axes), keepdims=True))
            return powers / powers.sum(_past_samples(axes), keepdims=True)
        case g.Update() | g.Next():
            return inputs[1]
        case g.Collect():  # Of a tensor that is the same in every step.
            return np.broadcast_to(x[:, None], (len(x), *shape))
        case g.Custom(name, attributes):
            real = plugins.require(name).real
            if real is None:
                raise InputError(
                    f"{node.position}: the plug-in for {name} has no `real` function, which "
                    "calibration needs."
                )
            return [
                real([y[n % len(y)] for y in inputs], attributes)
                for n in range(max(map(len, inputs)))
            ]
    reason = f" ({op.reason})" if isinstance(op, g.Unsupported) else ""
    raise InputError(
        f"{node.position}: {node.spelling} is not supported{reason}. "
        'Run "nnef-fpga inspect" to list all such operations.'
    )


def _as_slice(indices: range) -> slice:
    if not indices:
        return slice(0)
    return slice(indices.start, indices.stop if indices.stop >= 0 else None, indices.step)


def _gather(node: g.Node, axis: int, tables: Reals, indices: Reals) -> Any:
    rows = tables.shape[axis + 1]
    if len(wrong := indices[(indices < 0) | (indices >= rows) | (indices % 1 != 0)]):
        raise InputError(
            f"{node.position}: {node.inputs[1].lstrip('%')} holds {wrong[0]:g}, but its indices "
            f"are the whole numbers from 0 to {rows - 1}."
        )
    return [
        tables[n % len(tables)].take(indices[n % len(indices)].astype(np.int64), axis)
        for n in range(max(len(tables), len(indices)))
    ]


def _past_samples(axes: g.Shape) -> g.Shape:
    return tuple(axis + 1 for axis in axes)


def _reduce(op: g.Reduce, x: Reals) -> Any:
    axes = sorted(_past_samples(op.axes))
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    rows = x.transpose(*kept, *axes).reshape(*(x.shape[axis] for axis in kept), -1)
    return getattr(rows, op.function)(axis=-1)
