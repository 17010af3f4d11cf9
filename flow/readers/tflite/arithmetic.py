"""Elementwise operators, changes of type, and reductions."""

from collections.abc import Callable
from functools import partial, reduce

import numpy as np
import tflite

from nnef_fpga.flow.readers import formulas, ops, resizing, windows
from nnef_fpga.flow.readers.builder import Builder
from nnef_fpga.flow.readers.handles import Operand
from nnef_fpga.flow.readers.refusals import Malformed, Unsupported, check_folding
from nnef_fpga.flow.readers.tflite import tensors
from nnef_fpga.flow.readers.tflite.call import BOUNDS, Call, Rule
from nnef_fpga.flow.readers.tflite.file import Tensor

_PRIMITIVES = {
    "ABS": "abs", "CEIL": "ceil", "COS": "cos", "EXP": "exp", "FLOOR": "floor", "LOG": "log",
    "LOGICAL_NOT": "not", "LOGISTIC": "sigmoid", "NEG": "neg", "SIGN": "sign", "SIN": "sin",
    "TANH": "tanh", "EQUAL": "eq", "NOT_EQUAL": "ne", "GREATER": "gt", "GREATER_EQUAL": "ge",
    "LESS": "lt", "LESS_EQUAL": "le", "LOGICAL_AND": "and", "LOGICAL_OR": "or",
    "POW": "pow", "SELECT_V2": "select",
}  # fmt: skip
_FORMULAS: dict[str, Callable[[Builder, Operand], Operand]] = {
    "ELU": formulas.elu,
    "HARD_SWISH": formulas.hard_swish,
    "ROUND": formulas.round_even,
    "SQUARE": formulas.square,
}
_REDUCTIONS: dict[str, ops.Reduction] = {
    "MEAN": "mean", "SUM": "sum", "REDUCE_MAX": "max", "REDUCE_MIN": "min", "REDUCE_ANY": "max",
    "REDUCE_ALL": "min",
}  # fmt: skip
_LEAST_L2_NORM = 1e-6


def _primitive(function: str, call: Call) -> Operand:
    if len(call.operands) != ops.arity(function):
        raise Malformed(f"it has {len(call.operands)} inputs")
    return call.apply(function, *call.all())


def _formula(formula: Callable[[Builder, Operand], Operand], call: Call) -> Operand:
    return formula(call.b, call[0])


def _bounded(name: str, call: Call) -> Operand:
    return ops.clamp(call.b, call[0], *BOUNDS[name])


def _with_activation(function: str, options: type, call: Call) -> Operand:
    result = call.apply(function, call[0], call[1])
    output = call.operator.outputs[0]
    if function == "div" and tensors.is_integer(output) and not tensors.is_quantized(output):
        result = formulas.truncate(call.b, result)
    return call.activate(result, call.options(options))


def _floor_div(call: Call) -> Operand:
    return call.apply("floor", call.apply("div", call[0], call[1]))


def _floor_mod(call: Call) -> Operand:
    return call.apply("sub", call[0], call.apply("mul", _floor_div(call), call[1]))


def _prelu(call: Call) -> Operand:
    """As a sum, not a choice, it stays exact where slopes vary by pixel and come as a stream."""
    below = call.apply("mul", call.apply("min", call[0], 0.0), call[1])
    return call.apply("add", call.apply("max", call[0], 0.0), below)


def _select(call: Call) -> Operand:
    """The first version's condition may be a vector that picks along the first axis."""
    condition = ops.reshape(call.b, call[0], call[0].shape + (1,) * (call[1].ndim - call[0].ndim))
    return call.apply("select", condition, call[1], call[2])


def as_stored(call: Call, x: Operand, tensor: Tensor) -> Operand:
    """The numbers that `tensor` stores for the values `x`: its codes, if it is quantized."""
    if not tensors.is_quantized(tensor):
        return x
    steps = call.apply("div", x, float(tensor.scale[0]))
    return call.apply("add", steps, float(tensor.zero_point[:1].sum()))


def as_meant(call: Call, stored: Operand, tensor: Tensor) -> Operand:
    """The inverse of `as_stored`."""
    if not tensors.is_quantized(tensor):
        return stored
    steps = call.apply("sub", stored, float(tensor.zero_point[:1].sum()))
    return call.apply("mul", steps, float(tensor.scale[0]))


def as_copied(call: Call, x: Operand, index: int, output: int = 0) -> Operand:
    """What `x`, of the input `index`, means once a kernel has copied its codes to that output."""
    before, after = call.declared(index), call.operator.outputs[output]
    if before.scale.size != 1 or not all(map(tensors.is_quantized, (before, after))):
        return x
    same = np.array_equal(before.scale, after.scale)
    if same and np.array_equal(before.zero_point, after.zero_point):
        return x
    return as_meant(call, as_stored(call, x, before), after)


def _extremum(function: str, call: Call) -> Operand:
    """The kernels compare codes, whatever their scales."""
    return call.apply(function, *(as_copied(call, call[index], index) for index in range(2)))


def _wrapped(call: Call, x: Operand, before: Tensor, after: Tensor) -> Operand:
    """Narrow integers in a type that may not hold them. Wide ones are indices, which fit."""
    old, new = (np.iinfo(tensors.DTYPES[tensor.type]) for tensor in (before, after))
    if old.bits > 16 or new.bits > 16 or new.min <= old.min <= old.max <= new.max:
        return x
    # The half keeps the error of a division by the scale away from the steps.
    turns = call.apply(
        "floor", call.apply("div", call.apply("sub", x, new.min - 0.5), 2.0**new.bits)
    )
    return call.apply("sub", x, call.apply("mul", turns, 2.0**new.bits))


def _cast(call: Call) -> Operand:
    """A cast converts what is stored, and knows nothing of scales."""
    before, after = call.declared(0), call.operator.outputs[0]
    x = as_stored(call, call[0], before)
    if after.type == "BOOL":
        return call.apply("ne", x, 0.0)
    if tensors.is_integer(after) and "FLOAT" in before.type:
        x = formulas.truncate(call.b, x)
    elif tensors.is_integer(after) and tensors.is_integer(before):
        x = _wrapped(call, x, before, after)
    return as_meant(call, x, after)


def _fake_quant(call: Call) -> Operand:
    """The range is moved so that zero falls on a code."""
    options = call.options(tflite.FakeQuantOptions)
    bits, low, high = options.NumBits(), options.Min(), options.Max()
    if not 2 <= bits <= 16 or options.NarrowRange():
        raise Unsupported("it needs 2 to 16 bits and the whole range of codes")
    scale = (high - low) / (2**bits - 1)
    zero = np.clip(np.floor(0.5 - low / scale), 0, 2**bits - 1)
    format = ops.zero_point(scale, zero, call[0].ndim, 0, bits, signed=False)
    return ops.quantize(call.b, call[0], format)


def _softmax(call: Call) -> Operand:
    beta = call.options(tflite.SoftmaxOptions).Beta()
    return ops.softmax(call.b, call[0] if beta == 1 else call.apply("mul", call[0], beta), [-1])


def _l2_normalization(call: Call) -> Operand:
    result = formulas.l2_normalize(call.b, call[0], [-1], _LEAST_L2_NORM)
    return call.activate(result, call.options(tflite.L2NormOptions))


def _local_response_normalization(call: Call) -> Operand:
    options, x = call.options(tflite.LocalResponseNormalizationOptions), call[0]
    radius = options.Radius()
    window = windows.sliding(x.shape[-1:], [2 * radius + 1], padding=[(radius, radius)])
    energy = windows.pool(call.b, "sum", formulas.square(call.b, x), window)
    base = call.apply("add", call.apply("mul", energy, options.Alpha()), options.Bias())
    return call.apply("mul", x, call.apply("pow", base, -options.Beta()))


def _reduce(function: ops.Reduction, call: Call) -> Operand:
    keep = call.options(tflite.ReducerOptions).KeepDims()
    return ops.reduce(call.b, function, call[0], call.integers(1, "its axes"), keep)


def _position(function: ops.Reduction, call: Call) -> Operand:
    return ops.reduce(call.b, function, call[0], call.integers(1, "its axis")[:1], keep=False)


def _reduce_prod(call: Call) -> Operand:
    axes, keep = call.integers(1, "its axes"), call.options(tflite.ReducerOptions).KeepDims()
    return np.asarray(np.prod(call.b.require(call[0], "its input"), tuple(axes), keepdims=keep))


def _cumsum(call: Call) -> Operand:
    options, x = call.options(tflite.CumsumOptions), call[0]
    axis = range(x.ndim)[call.integers(1, "its axis")[0]]
    count = check_folding([x.shape[axis]] * 2)[0]
    weights = np.tri(count, k=-int(options.Exclusive()), dtype=np.int64)
    return resizing.mix(call.b, x, axis, weights.T if options.Reverse() else weights)


RULES: dict[str, Rule] = {
    **{name: partial(_primitive, function) for name, function in _PRIMITIVES.items()},
    **{name: partial(_formula, formula) for name, formula in _FORMULAS.items()},
    **{name: partial(_reduce, function) for name, function in _REDUCTIONS.items()},
    **{name: partial(_bounded, name) for name in BOUNDS if name != "NONE"},
    # The format of the result does all the work of these.
    **dict.fromkeys(("QUANTIZE", "DEQUANTIZE", "DENSIFY"), lambda call: call[0]),
    "ADD": partial(_with_activation, "add", tflite.AddOptions),
    "SUB": partial(_with_activation, "sub", tflite.SubOptions),
    "MUL": partial(_with_activation, "mul", tflite.MulOptions),
    "DIV": partial(_with_activation, "div", tflite.DivOptions),
    "ADD_N": lambda call: reduce(partial(call.apply, "add"), call.all()),
    "ARG_MAX": partial(_position, "argmax"),
    "ARG_MIN": partial(_position, "argmin"),
    "CAST": _cast,
    "CUMSUM": _cumsum,
    "FAKE_QUANT": _fake_quant,
    "FLOOR_DIV": _floor_div,
    "FLOOR_MOD": _floor_mod,
    "GELU": lambda c: formulas.gelu(c.b, c[0], c.options(tflite.GeluOptions).Approximate()),
    "L2_NORMALIZATION": _l2_normalization,
    "LEAKY_RELU": lambda c: formulas.leaky_relu(
        c.b, c[0], c.options(tflite.LeakyReluOptions).Alpha()
    ),
    "LOCAL_RESPONSE_NORMALIZATION": _local_response_normalization,
    "LOG_SOFTMAX": lambda call: formulas.log_softmax(call.b, call[0], [-1]),
    "MAXIMUM": partial(_extremum, "max"),
    "MINIMUM": partial(_extremum, "min"),
    "PRELU": _prelu,
    "REDUCE_PROD": _reduce_prod,
    "RSQRT": lambda call: call.apply("pow", call[0], -0.5),
    "SELECT": _select,
    "SOFTMAX": _softmax,
    "SQRT": lambda call: call.apply("pow", call[0], 0.5),
    "SQUARED_DIFFERENCE": lambda call: formulas.square(call.b, call.apply("sub", call[0], call[1])),
}
