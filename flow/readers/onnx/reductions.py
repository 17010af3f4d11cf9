"""Reductions, softmax and normalizations."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from nnef_fpga.flow.readers import formulas, ops, windows
from nnef_fpga.flow.readers.handles import Handle, Operand
from nnef_fpga.flow.readers.onnx.item_types import INT64, INTEGERS
from nnef_fpga.flow.readers.onnx.node import Node, Rule
from nnef_fpga.flow.readers.refusals import Malformed, Unsupported

_Reducer = Callable[[Node, Operand, list[int]], Operand]
_MOST_FACTORS = 16


def _plain(function: ops.Reduction) -> _Reducer:
    return lambda n, x, axes: ops.reduce(n.b, function, x, axes)


_sum = _plain("sum")


def _mean(n: Node, x: Operand, axes: list[int]) -> Operand:
    mean = ops.reduce(n.b, "mean", x, axes)
    return formulas.truncate(n.b, mean) if n.types[0] in INTEGERS else mean


def _product(n: Node, x: Operand, axes: list[int]) -> Operand:
    if not isinstance(x, Handle):
        return np.asarray(x.prod(tuple(axes), keepdims=True))
    for axis in axes:
        if x.shape[axis] > _MOST_FACTORS:
            raise Unsupported(f"it multiplies more than {_MOST_FACTORS} items along an axis")
        x = reduce(partial(n.apply, "mul"), ops.split(n.b, x, axis, [1] * x.shape[axis]))
    return x


def _log_sum_exp(n: Node, x: Operand, axes: list[int]) -> Operand:
    largest = ops.reduce(n.b, "max", x, axes)
    total = _sum(n, n.apply("exp", n.apply("sub", x, largest)), axes)
    return n.apply("add", n.apply("log", total), largest)


_REDUCERS: dict[str, _Reducer] = {
    "Sum": _sum,
    "Mean": _mean,
    "Max": _plain("max"),
    "Min": _plain("min"),
    "Prod": _product,
    "L1": lambda n, x, axes: _sum(n, n.apply("abs", x), axes),
    "L2": lambda n, x, axes: n.apply("pow", _sum(n, formulas.square(n.b, x), axes), 0.5),
    "SumSquare": lambda n, x, axes: _sum(n, formulas.square(n.b, x), axes),
    "LogSum": lambda n, x, axes: n.apply("log", _sum(n, x, axes)),
    "LogSumExp": _log_sum_exp,
}


def _kept(n: Node, result: Operand, axes: Sequence[int]) -> Operand:
    if n.integer("keepdims", 1):
        return result
    return ops.reshape(n.b, result, [m for axis, m in enumerate(result.shape) if axis not in axes])


def reduce_with(reducer: _Reducer, n: Node, x: Operand | None = None) -> Operand:
    x = n[0] if x is None else x
    everything = range(0 if n.integer("noop_with_empty_axes", 0) else x.ndim)
    axes = sorted({range(x.ndim)[axis] for axis in n.listed("axes", 1, []) or everything})
    if not x.size:
        raise Unsupported("it reduces a tensor without items")
    return _kept(n, reducer(n, x, axes), axes)


def _arg(function: ops.Reduction, n: Node) -> Operand:
    n.result_types = [INT64]
    x, axis = n[0], n.axis(0, n[0].ndim)
    if not n.integer("select_last_index", 0):
        return _kept(n, ops.reduce(n.b, function, x, [axis]), [axis])
    backwards = ops.slice_axis(n.b, x, axis, slice(None, None, -1))
    last = x.shape[axis] - 1
    index = _kept(n, n.apply("sub", last, ops.reduce(n.b, function, backwards, [axis])), [axis])
    whole = ops.zero_point(1, 0, index.ndim, 0, max(last.bit_length(), 1), signed=False)
    return ops.quantize(n.b, index, whole) if isinstance(index, Handle) else index


def softmax_axes(n: Node, rank: int, opset: int) -> list[int]:
    """Before opset 13, all axes from `axis` on count as one."""
    return [n.axis(-1, rank)] if opset >= 13 else list(range(n.axis(1, rank), rank))


def _by_channel(n: Node, parameter: Operand, x: Operand) -> Operand:
    """A parameter for each channel, or for each item of a sample, that broadcasts against `x`."""
    ones = (1,) * (x.ndim - 1 - parameter.ndim)
    return ops.reshape(n.b, parameter, (*parameter.shape, *ones))


def _batch_normalization(n: Node) -> Operand:
    if n.integer("training_mode", 0):
        raise Unsupported("it is in training mode. Export the model for inference")
    scale, bias, mean, variance = (
        n.constant(index, "its parameters").astype(np.float64) for index in range(1, 5)
    )
    gain = scale / np.sqrt(variance + n.real("epsilon", 1e-5))
    scaled = n.apply("mul", n[0], _by_channel(n, gain, n[0]))
    return n.apply("add", scaled, _by_channel(n, bias - mean * gain, n[0]))


def _standardized(
    n: Node, x: Operand, axes: Sequence[int], centre: bool = True, epsilon: float = 1e-5
) -> list[Operand]:
    """`x` with a variance of 1, its mean, and the reciprocal of its standard deviation."""
    mean = ops.reduce(n.b, "mean", x, axes) if centre else np.zeros(())
    x = n.apply("sub", x, mean) if centre else x
    variance = ops.reduce(n.b, "mean", formulas.square(n.b, x), axes)
    gain = n.apply("pow", n.apply("add", variance, n.real("epsilon", epsilon)), -0.5)
    return [n.apply("mul", x, gain), mean, gain]


def _affine(n: Node, x: Operand, scale: Operand, bias: Operand | None) -> Operand:
    # PyTorch writes a group normalization as one of instances with these left at 1 and 0.
    if isinstance(scale, Handle) or (scale != 1).any():
        x = n.apply("mul", x, scale)
    if isinstance(bias, Handle) or (bias is not None and bias.any()):
        x = n.apply("add", x, bias)
    return x


def _layer_normalization(centre: bool, n: Node) -> list[Operand]:
    axes = range(n.axis(-1, n[0].ndim), n[0].ndim)
    x, mean, gain = _standardized(n, n[0], axes, centre)
    return [_affine(n, x, n[1], n.optional(2)), *([mean] if centre else []), gain]


def _skip_normalization(centre: bool, n: Node) -> list[Operand]:
    """Of a sum with a skip connection and a bias, which is also its last result."""
    bias = n.optional(4 if centre else 3)
    total = n.apply("add", n[0] if bias is None else n.apply("add", n[0], bias), n[1])
    x, mean, gain = _standardized(n, total, [total.ndim - 1], centre, epsilon=1e-12)
    return [_affine(n, x, n[2], n.optional(3) if centre else None), mean, gain, total]


def _instance_normalization(n: Node) -> Operand:
    x, _, _ = _standardized(n, n[0], range(2, n[0].ndim))
    return _affine(n, x, _by_channel(n, n[1], x), _by_channel(n, n[2], x))


def _group_normalization(n: Node) -> Operand:
    shape, groups = n[0].shape, n.integer("num_groups")
    if groups < 1 or shape[1] % groups:
        raise Malformed(f"{shape[1]} channels do not form {groups} groups")
    x, _, _ = _standardized(n, ops.reshape(n.b, n[0], (shape[0], groups, -1)), [2])
    # Opset 18 has parameters for each group, and opset 21 for each channel.
    x = x if n[1].size == groups else ops.reshape(n.b, x, shape)
    x = _affine(n, x, _by_channel(n, n[1], x), _by_channel(n, n[2], x))
    return ops.reshape(n.b, x, shape)


def _mean_variance_normalization(n: Node) -> Operand:
    axes = n.integers("axes", [0, 2, 3])
    x = n.apply("sub", n[0], ops.reduce(n.b, "mean", n[0], axes))
    deviation = n.apply("pow", ops.reduce(n.b, "mean", formulas.square(n.b, x), axes), 0.5)
    return n.apply("div", x, n.apply("add", deviation, n.real("epsilon", 1e-9)))


def _lp_normalization(n: Node) -> Operand:
    power, axes = n.integer("p", 2), [n.axis(-1, n[0].ndim)]
    if power not in (1, 2):
        raise Malformed(f"its p is {power}, not 1 or 2")
    norm = _REDUCERS[f"L{power}"](n, n[0], axes)
    # A vector of zeros stays one.
    return n.apply("div", n[0], n.apply("max", norm, float(np.finfo(np.float32).tiny)))


def _local_response_normalization(n: Node) -> Operand:
    x, size = n[0], n.integer("size")
    others = x.ndim - 2
    window = windows.sliding(x.shape[1:], (size, *[1] * others))
    window = replace(window, padding=(((size - 1) // 2, size // 2), *[(0, 0)] * others))
    energy = windows.pool(n.b, "mean", formulas.square(n.b, x), window)
    base = n.apply("add", n.apply("mul", energy, n.real("alpha", 1e-4)), n.real("bias", 1.0))
    return n.apply("mul", x, n.apply("pow", base, -n.real("beta", 0.75)))


REDUCTIONS: dict[str, Rule] = {
    **{f"Reduce{name}": partial(reduce_with, reducer) for name, reducer in _REDUCERS.items()},
    "ArgMax": partial(_arg, "argmax"),
    "ArgMin": partial(_arg, "argmin"),
    "Softmax": lambda n: ops.softmax(n.b, n[0], softmax_axes(n, n[0].ndim, n.opset)),
    "LogSoftmax": lambda n: formulas.log_softmax(n.b, n[0], softmax_axes(n, n[0].ndim, n.opset)),
}

NORMALIZATIONS: dict[str, Rule] = {
    "BatchNormalization": _batch_normalization,
    "LayerNormalization": partial(_layer_normalization, True),
    "RMSNormalization": partial(_layer_normalization, False),
    "SimplifiedLayerNormalization": partial(_layer_normalization, False),
    "InstanceNormalization": _instance_normalization,
    "GroupNormalization": _group_normalization,
    "MeanVarianceNormalization": _mean_variance_normalization,
    "LpNormalization": _lp_normalization,
    "LRN": _local_response_normalization,
}

RUNTIME: dict[str, Rule] = {
    "SkipLayerNormalization": partial(_skip_normalization, True),
    "SkipSimplifiedLayerNormalization": partial(_skip_normalization, False),
}
