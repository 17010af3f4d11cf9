"""Operators whose results are known before the model runs, as those that compute shapes are."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import AttributeProto, helper

from nnef_fpga.flow.readers.handles import Operand
from nnef_fpga.flow.readers.onnx import item_types
from nnef_fpga.flow.readers.onnx.item_types import BOOL, FLOAT, INT64
from nnef_fpga.flow.readers.onnx.node import Node, Rule
from nnef_fpga.flow.readers.refusals import Malformed, Unsupported, check_folding

_PLAIN_VALUES = {
    "value_float": (AttributeProto.FLOAT, FLOAT),
    "value_floats": (AttributeProto.FLOATS, FLOAT),
    "value_int": (AttributeProto.INT, INT64),
    "value_ints": (AttributeProto.INTS, INT64),
}


def _stored_value(n: Node) -> NDArray[Any]:
    tensor = n.attribute("value", AttributeProto.TENSOR)
    n.result_types = [tensor.data_type]
    return n.reading.tensors.array(tensor)


def _constant(n: Node) -> Operand:
    for name, (kind, item_type) in _PLAIN_VALUES.items():
        if name in n.attributes:
            n.result_types = [item_type]
            return np.array(n.attribute(name, kind))
    if n.attributes and "value" not in n.attributes:
        raise Unsupported(f"it holds a {min(n.attributes)}")
    return _stored_value(n)


def _constant_of_shape(n: Node) -> Operand:
    n.result_types = [FLOAT]
    value = _stored_value(n) if "value" in n.attributes else np.zeros(1, np.float32)
    return np.broadcast_to(value.reshape(()), check_folding(n.extents(0)))


def _shape(n: Node) -> Operand:
    n.result_types = [INT64]
    return np.array(n[0].shape[n.integer("start", 0) : n.integer("end", n[0].ndim)], np.int64)


def _size(n: Node) -> Operand:
    n.result_types = [INT64]
    return np.array(n[0].size)


def _range(n: Node) -> Operand:
    start, limit, delta = (n.constant(index, "its bounds").item() for index in range(3))
    (count,) = check_folding([max(math.ceil((limit - start) / delta), 0)])
    return np.asarray(start + np.arange(count) * delta)


def _non_zero(n: Node) -> Operand:
    n.result_types = [INT64]
    x = n.constant(0, "its input")
    check_folding([x.ndim, int(np.count_nonzero(x))], [x])
    return np.argwhere(x).T


def _is_nan(n: Node) -> Operand:
    n.result_types = [BOOL]
    return np.asarray(np.isnan(n.constant(0, "its input")))


def _eye_like(n: Node) -> Operand:
    n.result_types = [n.integer("dtype", n.types[0])]
    rows, columns = check_folding(n[0].shape)
    if n.result_types[0] not in item_types.READABLE:
        raise Malformed(f"it makes items of the type {item_types.name_of(n.result_types[0])}")
    return np.eye(rows, columns, n.integer("k", 0), np.float32)


def _by_reference(n: Node) -> Operand:
    """Leaves an operator whose result is no larger than an operand to the `onnx` package."""
    from onnx.reference import ReferenceEvaluator  # It takes half a second to load.

    arrays = {f"x{index}": n.constant(index, "its inputs") for index in range(len(n.operands))}
    proto = helper.make_node(n.operator, list(arrays), ["y"])
    proto.attribute.extend(n.attributes.values())
    n.consulted.update(n.attributes)
    try:
        results = ReferenceEvaluator(proto, opsets={"": n.opset}).run(None, arrays)
    except (RuntimeError, AssertionError) as fault:
        raise Malformed(f"it cannot be computed ({fault})") from None
    return np.asarray(next(iter(results)))


RULES: dict[str, Rule] = {
    "Constant": _constant,
    "ConstantOfShape": _constant_of_shape,
    "Shape": _shape,
    "Size": _size,
    "Range": _range,
    "NonZero": _non_zero,
    "IsNaN": _is_nan,
    "EyeLike": _eye_like,
    **dict.fromkeys(("CumSum", "GatherElements", "ScatterElements", "ScatterND"), _by_reference),
}
