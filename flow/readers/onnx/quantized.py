"""`QuantizeLinear`, `DequantizeLinear`, and the operators that work on their integers.

An integer tensor holds its own values, as it does in ONNX, in a format whose scale is 1. Going
between it and the reals that it stands for is exact, so it costs no hardware.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import NDArray
from onnx import TensorProto

from nnef_fpga.flow.nnef.meaning.quantizers import same_format
from nnef_fpga.flow.readers import formulas, ops
from nnef_fpga.flow.readers.handles import Handle, Operand
from nnef_fpga.flow.readers.onnx import item_types, products, reductions
from nnef_fpga.flow.readers.onnx.item_types import FLOAT, INT32, INTEGERS
from nnef_fpga.flow.readers.onnx.node import Node, Rule
from nnef_fpga.flow.readers.refusals import Malformed, Unsupported
from nnef_fpga.flow.readers.stand_ins import distinct, once_each
from nnef_fpga.quant.formats import ZeroPoint, code_range

_Parameters = tuple[NDArray[Any], NDArray[Any]]
"""Scales and zero points, with the rank of their tensor."""
_ON_INTEGERS = {"ConvInteger", "MatMulInteger"}


def _placed(values: NDArray[Any], x: Operand, axis: int, block: int = 0) -> NDArray[Any]:
    """A parameter for the whole of `x`, for each index of `axis`, or for each block along it."""
    if values.size and (values == values.flat[0]).all():
        return values.ravel()[:1].reshape((1,) * x.ndim)
    axis = normalize_axis_index(axis, x.ndim)
    if block > 0:
        values = values.take(np.arange(x.shape[axis]) // block, axis)
    elif values.ndim == 1:
        values = values.reshape([-1 if each == axis else 1 for each in range(x.ndim)])
    values = values.reshape((1,) * (x.ndim - values.ndim) + values.shape)
    if np.broadcast_shapes(values.shape, x.shape) != x.shape:
        raise Malformed(f"its scales or zero points do not fit the shape {list(x.shape)}")
    return values


def _parameters(n: Node, first: int, x: Operand, axis: int = 1, block: int = 0) -> _Parameters:
    """From the operands number `first` and the next."""
    scale = n.constant(first, "its scale").astype(np.float32)
    zero = n.constant(first + 1, "its zero point", 0).astype(np.int64)
    return _placed(scale, x, axis, block), _placed(zero, x, axis, block)


def _format(parameters: _Parameters, item_type: int) -> ZeroPoint:
    scale, zero = parameters
    if item_type not in INTEGERS or INTEGERS[item_type][0] > 32:
        raise Unsupported(f"its codes are of the type {item_types.name_of(item_type)}")
    if not (np.isfinite(scale) & (scale > 0)).all():
        raise Unsupported("it has a scale that is not a positive number")
    return ZeroPoint(zero, scale.astype(np.float64), *INTEGERS[item_type], symmetric=False)


def _whole(n: Node, x: Operand, item_type: int) -> Operand:
    format = item_types.whole_format(item_type, x.ndim)
    return ops.quantize(n.b, x, format) if format and isinstance(x, Handle) else x


def _to_integers(n: Node, x: Operand, parameters: _Parameters, item_type: int) -> Operand:
    n.result_types = [item_type]
    format = replace(_format(parameters, item_type), ties="even")
    scale, zero = (_single(each) for each in parameters)
    if (reals := n.b.known(x)) is not None:
        # In float32, as the runtime would have computed these weights.
        return once_each(
            lambda w: np.clip(np.rint(w.astype(np.float32) / scale) + zero, *code_range(format)),
            reals,
        )
    rounded = ops.quantize(n.b, x, format)
    steps = n.apply("div", rounded, scale)
    integers = _whole(n, n.apply("add", steps, zero) if zero.any() else steps, item_type)
    if n.operator == "QuantizeLinear" and isinstance(integers, Handle):
        n.reading.rounded[integers] = rounded
    return integers


def _single(parameter: NDArray[Any]) -> NDArray[Any]:
    return parameter.reshape(()) if parameter.size == 1 else parameter


def _to_reals(n: Node, x: Operand, parameters: _Parameters, item_type: int) -> Operand:
    scale, zero = parameters
    if (stored := n.b.known(x)) is not None:
        codes = distinct(stored)
        # Quantizers give a scale of 0 to a filter of zeros, and some give negative ones.
        codes = np.where(scale > 0, codes, zero + np.sign(scale).astype(np.int64) * (codes - zero))
        format = _format((np.where(scale == 0, np.float32(1), abs(scale)), zero), item_type)
        low, high = code_range(format)
        fits = not codes.size or low <= codes.min() <= codes.max() <= high
        wider = replace(format, bits=format.bits + 2, signed=True)
        codes = np.broadcast_to(codes.astype(np.int64), stored.shape)
        return n.b.codes(codes, format if fits else wider)
    format = _format(parameters, item_type)
    rounded = n.reading.rounded.get(x) if isinstance(x, Handle) else None
    paired = rounded is not None and same_format(rounded.format, replace(format, ties="even"))
    if rounded is not None and paired and n.operator == "DequantizeLinear":
        return rounded
    centred = n.apply("sub", x, _single(zero)) if zero.any() else x
    return ops.quantize(n.b, n.apply("mul", centred, _single(scale)), format)


def _own_parameters(n: Node) -> _Parameters:
    return _parameters(n, 1, n[0], n.integer("axis", 1), n.integer("block_size", 0))


def _quantize_linear(n: Node) -> Operand:
    declared = n.integer("output_dtype", 0) or TensorProto.UINT8
    return _to_integers(
        n, n[0], _own_parameters(n), declared if n.optional(2) is None else n.types[2]
    )


def _dequantize_linear(n: Node) -> Operand:
    n.result_types = [n.integer("output_dtype", 0) or n.types[1]]
    reals = _to_reals(n, n[0], _own_parameters(n), n.types[0])
    known = n.b.known(reals)
    # A sum of products has one scale, so weights with one for each block are left to `quantize`.
    return known if known is not None and n.integer("block_size", 0) else reals


def _operand(n: Node, index: int, axis: int = 1) -> Operand:
    """The reals of an operand that its scale and its zero point follow."""
    return _to_reals(n, n[index], _parameters(n, index + 1, n[index], axis), n.types[index])


def _result(n: Node, reals: Operand, first: int, like: int = 0) -> Operand:
    """The integers of the result, whose scale is operand `first`. `like` has its type."""
    item_type = n.types[like if n.optional(first + 1) is None else first + 1]
    return _to_integers(n, reals, _parameters(n, first, reals), item_type)


def _bias(n: Node, index: int, gain: float = 1.0) -> Operand | None:
    """A bias in the unit of the product of operands 0 and 3."""
    if n.optional(index) is None:
        return None
    codes = n.constant(index, "its bias")
    scale = n.constant(1, "its scale").item() * n.constant(4, "its scale").ravel() * gain
    codes = np.broadcast_to(codes, np.broadcast_shapes(codes.shape, _single(scale).shape))
    parameters = _placed(scale.astype(np.float32), codes, -1), np.zeros((1,) * codes.ndim, np.int64)
    return _to_reals(n, codes, parameters, INT32)


def _qlinear_conv(n: Node) -> Operand:
    return _result(n, products.convolve(n, _operand(n, 0), _operand(n, 3, 0), _bias(n, 8)), 6)


def _qlinear_matmul(n: Node) -> Operand:
    return _result(n, ops.matmul(n.b, _operand(n, 0, -2), _operand(n, 3, -1)), 6)


def _qgemm(n: Node) -> Operand:
    weights = _operand(n, 3, 0 if n.integer("transB", 0) else 1)
    reals = products.gemm(n, _operand(n, 0), weights, _bias(n, 6, n.real("alpha", 1.0)))
    n.result_types = [FLOAT]
    return reals if n.optional(7) is None else _result(n, reals, 7)


def _centred(n: Node, index: int, axis: int) -> Operand:
    """An operand of an integer product, less its zero point."""
    x, zero = n[index], n.constant(index + 2, "its zero point", 0).astype(np.int64)
    zero = _placed(zero, x, axis)
    if isinstance(x, Handle):
        return n.apply("sub", x, _single(zero)) if zero.any() else x
    return _to_reals(n, x, (np.ones((1,) * x.ndim, np.float32), zero), n.types[index])


def _integer_product(n: Node) -> Operand:
    n.result_types = [INT32]
    if n.operator == "ConvInteger":
        sums = products.convolve(n, _centred(n, 0, 1), _centred(n, 1, 0), None)
    else:
        sums = ops.matmul(n.b, _centred(n, 0, -2), _centred(n, 1, -1))
    return _whole(n, sums, INT32) if "" in n.readers else sums


def _dynamic_quantize_linear(n: Node) -> list[Operand]:
    """Hardware has fixed scales. So the reals pass unrounded, and `quantize` calibrates them."""
    if not _ON_INTEGERS.issuperset(n.readers):
        raise Unsupported("its scale is computed at run time. Quantize the model statically")
    n.result_types = [FLOAT, FLOAT, TensorProto.UINT8]
    return [n[0], np.ones(()), np.zeros(())]


def _unary(function: Callable[[Node, Operand], Operand], n: Node) -> Operand:
    x = _operand(n, 0)
    if not n.integer("channels_last", 0):
        return _result(n, function(n, x), 3)
    reals = function(n, ops.transpose(n.b, x, [0, -1, *range(1, x.ndim - 1)]))
    return _result(n, ops.transpose(n.b, reals, [0, *range(2, x.ndim), 1]), 3)


def _binary(function: str, n: Node) -> Operand:
    return _result(n, n.apply(function, _operand(n, 0), _operand(n, 3)), 6)


def _qlinear_concat(n: Node) -> Operand:
    parts = [_operand(n, index) for index in range(2, len(n.operands), 3)]
    return _result(n, ops.concat(n.b, parts, n.integer("axis")), 0, like=2)


def _qlinear_where(n: Node) -> Operand:
    return _result(n, n.apply("select", n[0], _operand(n, 1), _operand(n, 4)), 7, like=1)


def _softmax(n: Node, x: Operand) -> Operand:
    return ops.softmax(n.b, x, reductions.softmax_axes(n, x.ndim, n.integer("opset")))


RULES: dict[str, Rule] = {
    "QuantizeLinear": _quantize_linear,
    "DequantizeLinear": _dequantize_linear,
    "QLinearConv": _qlinear_conv,
    "QLinearMatMul": _qlinear_matmul,
    **dict.fromkeys(_ON_INTEGERS, _integer_product),
}

DYNAMIC: dict[str, Rule] = {"DynamicQuantizeLinear": _dynamic_quantize_linear}

RUNTIME: dict[str, Rule] = {
    "QuantizeLinear": _quantize_linear,
    "DequantizeLinear": _dequantize_linear,
    "QGemm": _qgemm,
    "QLinearAdd": partial(_binary, "add"),
    "QLinearMul": partial(_binary, "mul"),
    "QLinearConcat": _qlinear_concat,
    "QLinearWhere": _qlinear_where,
    "QLinearSigmoid": partial(_unary, lambda n, x: n.apply("sigmoid", x)),
    "QLinearLeakyRelu": partial(
        _unary, lambda n, x: formulas.leaky_relu(n.b, x, n.real("alpha", 0.01))
    ),
    "QLinearSoftmax": partial(_unary, _softmax),
    "QLinearAveragePool": partial(_unary, products.average_pool),
    "QLinearGlobalAveragePool": partial(_unary, partial(products.global_pool, "mean")),
}
