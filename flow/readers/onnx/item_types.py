"""ONNX's item types. Every tensor of the graph holds reals, so these only say which it can hold."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto

from nnef_fpga.flow.readers import ops
from nnef_fpga.flow.readers.stand_ins import once_each
from nnef_fpga.quant.formats import ZeroPoint

FLOAT, BOOL, INT32, INT64 = (
    TensorProto.FLOAT,
    TensorProto.BOOL,
    TensorProto.INT32,
    TensorProto.INT64,
)
FLOATS = (FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16, TensorProto.BFLOAT16)
"""Tensors of half precision are read as if they had more: their rounding is not imitated."""
INTEGERS: dict[int, tuple[int, bool]] = {
    number: (int(name.partition("INT")[2]), name.startswith("INT"))
    for name, number in TensorProto.DataType.items()
    if "INT" in name
}
"""The bits of each integer type, and whether it is signed."""
READABLE = {*FLOATS, *INTEGERS, BOOL}

_WIDEST_PORT = 32


def name_of(item_type: int) -> str:
    known = item_type in TensorProto.DataType.values()
    return TensorProto.DataType.Name(item_type).lower() if known else f"number {item_type}"


def held(array: NDArray[Any], item_type: int) -> NDArray[Any]:
    """A constant of this type, as float32, float64, int64 or bool."""
    kinds: dict[int, type] = {BOOL: bool, TensorProto.DOUBLE: np.float64}
    kind = np.int64 if item_type in INTEGERS else kinds.get(item_type, np.float32)
    return once_each(lambda items: items.astype(kind, copy=False), array)


def whole_format(item_type: int, rank: int) -> ZeroPoint | None:
    """The format whose codes are the type's own values; None for a float."""
    if item_type != BOOL and item_type not in INTEGERS:
        return None
    bits, signed = INTEGERS.get(item_type, (1, False))
    return ops.zero_point(1, 0, rank, 0, min(bits, _WIDEST_PORT), signed)
