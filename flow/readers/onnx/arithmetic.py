"""Operators that work item by item: arithmetic, logic, activations and casts."""

from functools import partial, reduce

import numpy as np
from onnx import helper

from nnef_fpga.flow.readers import formulas, ops
from nnef_fpga.flow.readers.handles import Handle, Operand
from nnef_fpga.flow.readers.onnx import item_types
from nnef_fpga.flow.readers.onnx.item_types import BOOL, FLOATS, INTEGERS
from nnef_fpga.flow.readers.onnx.node import Node, Rule
from nnef_fpga.flow.readers.refusals import Unsupported, check_folding

_UNARY = "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Exp Floor Log Neg Not Sigmoid Sign Sin"
_COMPARISONS = {
    "Equal": "eq", "Greater": "gt", "GreaterOrEqual": "ge", "Less": "lt", "LessOrEqual": "le",
    "And": "and", "Or": "or", "Xor": "ne",
}  # fmt: skip
_NO_BOUND = 3e38
"""Exporters write the largest float32 for a bound that is absent."""


def _unary(n: Node) -> Operand:
    return n.apply(n.operator.lower(), n[0])


def _chain(function: str, n: Node) -> Operand:
    result = reduce(partial(n.apply, function), n.all())
    bits, _ = INTEGERS.get(n.types[0], (64, True))
    if bits < 32 and function not in ("min", "max"):
        if isinstance(result, Handle):
            raise Unsupported(f"arithmetic on {item_types.name_of(n.types[0])} wraps around")
        return result.astype(helper.tensor_dtype_to_np_dtype(n.types[0]))
    return result


def _comparison(n: Node) -> Operand:
    n.result_types = [BOOL]
    return n.apply(_COMPARISONS[n.operator], n[0], n[1])


def _where(n: Node) -> Operand:
    n.result_types = n.types[1:2]
    return n.apply("select", n[0], n[1], n[2])


def _div(n: Node) -> Operand:
    x, y = n[0], n[1]
    if n.types[0] not in INTEGERS:
        return n.apply("div", x, y)
    if isinstance(x, Handle) or isinstance(y, Handle):
        return formulas.truncate(n.b, n.apply("div", x, y))
    check_folding(np.broadcast_shapes(x.shape, y.shape), [x, y])
    return np.asarray((x - np.fmod(x, y)) // y)


def _mod(n: Node) -> Operand:
    x, y = n.constant(0, "its dividend"), n.constant(1, "its divisor")
    check_folding(np.broadcast_shapes(x.shape, y.shape), [x, y])
    return np.asarray((np.fmod if n.integer("fmod", 0) else np.mod)(x, y))


def _pow(n: Node) -> Operand:
    power = n.apply("pow", n[0], n[1])
    return formulas.truncate(n.b, power) if n.types[0] in INTEGERS else power


def _clip(n: Node) -> Operand:
    def bound(index: int, name: str, sign: int) -> Operand | None:
        given = np.asarray(n.real(name)) if name in n.attributes else n.optional(index)
        known = n.b.known(given)
        if known is None:
            return given
        return None if sign * known.item() > _NO_BOUND else known.reshape(())

    return ops.clamp(n.b, n[0], bound(1, "min", -1), bound(2, "max", 1))


def _hard_sigmoid(n: Node) -> Operand:
    return formulas.hard_sigmoid(n.b, n[0], n.real("alpha", 0.2), n.real("beta", 0.5))


def _selu(n: Node) -> Operand:
    curve = formulas.elu(n.b, n[0], n.real("alpha", 1.6732632423543772))
    return n.apply("mul", curve, n.real("gamma", 1.0507009873554805))


def _celu(n: Node) -> Operand:
    alpha = n.real("alpha", 1.0)
    below = n.apply("mul", n.apply("sub", n.apply("exp", n.apply("div", n[0], alpha)), 1.0), alpha)
    return n.apply("select", n.apply("lt", n[0], 0.0), below, n[0])


def _softplus(n: Node) -> Operand:
    """In the form whose exponential cannot overflow."""
    tail = n.apply("add", n.apply("exp", n.apply("neg", n.apply("abs", n[0]))), 1.0)
    return n.apply("add", n.apply("max", n[0], 0.0), n.apply("log", tail))


def _swish(default: float, n: Node) -> Operand:
    alpha = n.real("alpha", default)
    return n.apply(
        "mul", n[0], n.apply("sigmoid", n[0] if alpha == 1 else n.apply("mul", n[0], alpha))
    )


def _gelu(n: Node) -> Operand:
    """ONNX Runtime's fused forms may have a bias."""
    x = n[0] if n.optional(1) is None else n.apply("add", n[0], n[1])
    usual = "tanh" if n.operator == "FastGelu" else "none"
    return formulas.gelu(n.b, x, n.choice("approximate", usual, {"none": False, "tanh": True}))


def _shrink(n: Node) -> Operand:
    moved = n.apply("sub", n[0], n.apply("mul", n.apply("sign", n[0]), n.real("bias", 0.0)))
    return n.apply("select", n.apply("gt", n.apply("abs", n[0]), n.real("lambd", 0.5)), moved, 0.0)


def _cast(n: Node, to: int) -> Operand:
    n.result_types = [to]
    x, source = n[0], n.types[0]
    if to not in item_types.READABLE:
        raise Unsupported(f"it casts to {item_types.name_of(to)}")
    if not isinstance(x, Handle):
        return x.astype(helper.tensor_dtype_to_np_dtype(to))
    if to in FLOATS or source in (to, BOOL):
        return x
    if to == BOOL:
        return n.apply("ne", x, 0.0)
    bits, signed = INTEGERS[to]
    if source not in INTEGERS and bits >= 8:
        # ONNX leaves open what becomes of a float beyond the range.
        whole = formulas.truncate(n.b, x)
        format = ops.zero_point(1, 0, x.ndim, 0, bits, signed)
        return ops.quantize(n.b, whole, format) if bits <= 16 else whole
    old_bits, was_signed = INTEGERS.get(source, (64, True))
    holds_all = bits - signed >= old_bits - was_signed and signed >= was_signed
    if holds_all or bits >= 32 or _is_index_below(x, 1 << (bits - signed)):
        return x
    raise Unsupported(f"a cast to {item_types.name_of(to)} from a wider type wraps around")


def _is_index_below(x: Handle, limit: int) -> bool:
    while len(x.inputs) == 1 and not str(getattr(x.operation, "function", "")).startswith("arg"):
        if getattr(x.operation, "function", "copy") != "copy":
            return False
        x = x.inputs[0]
    return len(x.inputs) == 1 and x.inputs[0].size // x.size <= limit


def _dropout(n: Node) -> list[Operand]:
    if n.constant(2, "its training mode", False) and n.constant(1, "its ratio", 0.5):
        raise Unsupported("it is in training mode. Export the model for inference")
    n.result_types = [n.types[0], BOOL]
    return [n[0], np.broadcast_to(True, n[0].shape)]


ARITHMETIC: dict[str, Rule] = {
    **dict.fromkeys(f"{_UNARY} Sinh Tan Tanh".split(), _unary),
    **{name: partial(_chain, name.lower()) for name in ("Add", "Sub", "Mul", "Min", "Max")},
    **dict.fromkeys(_COMPARISONS, _comparison),
    "Sum": partial(_chain, "add"),
    "Mean": lambda n: n.apply("div", _chain("add", n), float(len(n.operands))),
    "Div": _div,
    "Pow": _pow,
    "Where": _where,
    "Sqrt": lambda n: n.apply("pow", n[0], 0.5),
    "Reciprocal": lambda n: n.apply("rcp", n[0]),
    "Log1p": lambda n: n.apply("log", n.apply("add", n[0], 1.0)),
    "Expm1": lambda n: n.apply("sub", n.apply("exp", n[0]), 1.0),
    "Round": lambda n: formulas.round_even(n.b, n[0]),
    "Erf": lambda n: formulas.erf(n.b, n[0]),
    "Cast": lambda n: _cast(n, n.integer("to")),
    "CastLike": lambda n: _cast(n, n.types[1]),
    "Identity": lambda n: n[0],
    "Dropout": _dropout,
}

ACTIVATIONS: dict[str, Rule] = {
    "Relu": lambda n: n.apply("max", n[0], 0.0),
    "Clip": _clip,
    "LeakyRelu": lambda n: formulas.leaky_relu(n.b, n[0], n.real("alpha", 0.01)),
    "PRelu": lambda n: formulas.leaky_relu(n.b, n[0], n[1]),
    "ThresholdedRelu": lambda n: n.apply(
        "select", n.apply("gt", n[0], n.real("alpha", 1.0)), n[0], 0.0
    ),
    "Elu": lambda n: formulas.elu(n.b, n[0], n.real("alpha", 1.0)),
    "Selu": _selu,
    "Celu": _celu,
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": lambda n: formulas.hard_swish(n.b, n[0]),
    "Swish": partial(_swish, 1.0),
    "Gelu": _gelu,
    "Softplus": _softplus,
    "Softsign": lambda n: n.apply("div", n[0], n.apply("add", n.apply("abs", n[0]), 1.0)),
    "Mish": lambda n: n.apply("mul", n[0], n.apply("tanh", _softplus(n))),
    "Shrink": _shrink,
}

OF_CONSTANTS: dict[str, Rule] = {"Mod": _mod}

RUNTIME: dict[str, Rule] = {
    **dict.fromkeys(("Gelu", "BiasGelu", "FastGelu"), _gelu),
    "QuickGelu": partial(_swish, 1.702),
}
