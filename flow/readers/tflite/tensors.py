"""The format of a TFLite tensor, and the items of a constant."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import tflite
from numpy.typing import NDArray

from nnef_fpga.flow.readers import ops
from nnef_fpga.flow.readers.builder import Builder
from nnef_fpga.flow.readers.handles import Operand
from nnef_fpga.flow.readers.refusals import Malformed, Unsupported, check_folding
from nnef_fpga.flow.readers.stand_ins import once_each, stand_in
from nnef_fpga.flow.readers.tflite.file import Tensor, names_of, vector
from nnef_fpga.quant.formats import ZeroPoint

DTYPES = {
    "FLOAT16": "<f2", "BFLOAT16": "<f4", "FLOAT32": "<f4", "FLOAT64": "<f8", "BOOL": "?",
    "INT4": "i1", "INT8": "i1", "INT16": "<i2", "INT32": "<i4", "INT64": "<i8",
    "UINT8": "u1", "UINT16": "<u2", "UINT32": "<u4", "UINT64": "<u8",
}  # fmt: skip
_WIDEST_PLAIN_INTEGER = 16
"""A wider integer without a scale is an index or an extent, whose range is far below its type's."""


def is_integer(tensor: Tensor) -> bool:
    return "INT" in tensor.type


def is_quantized(tensor: Tensor) -> bool:
    """Converters write a scale of 0, or none, for plain integers."""
    return is_integer(tensor) and bool(tensor.scale.any())


def check_type(tensor: Tensor) -> None:
    if tensor.type not in DTYPES and tensor.type != "RESOURCE":
        raise Unsupported(f"{tensor.name} has items of the type {tensor.type}")
    if tensor.other_quantization:
        raise Unsupported(f"{tensor.name} is quantized by blocks, or in a custom way")


def _bits(tensor: Tensor) -> int:
    return int(tensor.type.rpartition("T")[2])


def format_of(tensor: Tensor, rank: int, port: bool = False) -> ZeroPoint | None:
    """The format of a tensor that is no constant. Any integer at a `port` has one."""
    if is_quantized(tensor):
        return _format(tensor, tensor.scale, rank)
    if is_integer(tensor) and (port or _bits(tensor) <= _WIDEST_PLAIN_INTEGER):
        return ops.zero_point(1, 0, rank, 0, _bits(tensor), signed=tensor.type[0] == "I")
    if tensor.type == "BOOL" and port:
        return ops.zero_point(1, 0, rank, 0, 1, signed=False)
    return None


def _format(tensor: Tensor, scale: NDArray[Any], rank: int) -> ZeroPoint:
    zero_point = tensor.zero_point if tensor.zero_point.size else np.zeros(1, np.int64)
    # Old converters give a bias the axis of its depthwise filter, which TFLite Micro accepts.
    axis = 0 if rank == 1 else tensor.channel_axis
    counts = {scale.size, zero_point.size} - {1}
    if counts and (len(tensor.shape) != rank or counts != set(tensor.shape[axis:][:1])):
        raise Malformed(f"the scales of {tensor.name} do not fit its shape")
    if np.abs(zero_point.astype(np.float64)).max() > 2**31:
        raise Malformed(f"the zero point of {tensor.name} is out of range")
    return ops.zero_point(scale, zero_point, rank, axis, _bits(tensor), tensor.type[0] == "I")


def constant(b: Builder, tensor: Tensor) -> Operand:
    """A stored tensor. Sparse ones come out dense."""
    items = items_of(tensor)
    if not is_quantized(tensor) or not items.size:
        return items
    # A channel of zeros may have a scale of 0, which no format has.
    format = _format(tensor, np.where(tensor.scale == 0, 1, tensor.scale), items.ndim)
    if not tensor.scale.all():
        along = 0 if items.ndim == 1 else tensor.channel_axis
        dead = np.moveaxis((tensor.scale == 0).reshape(-1, *[1] * (items.ndim - 1)), 0, along)
        items = once_each(partial(np.where, dead, format.zero_point), items)
    return b.codes(items, format)


def bias_for(b: Builder, bias: Tensor, x: Tensor, weights: Tensor) -> Operand | None:
    """A bias whose own scale is not the input's times the weights', which the kernels assume.

    None if it is, as it should be, or if the bias is no integer constant.
    """
    if bias.content is None or not all(map(is_quantized, (x, weights))) or not is_integer(bias):
        return None
    implied = (x.scale[0].astype(np.float64) * weights.scale).astype(np.float32)
    if bias.scale.size in (1, implied.size) and np.allclose(bias.scale, implied, 1e-5, 0):
        return None
    zero = np.zeros(1, np.int64)
    return constant(
        b, replace(bias, scale=implied, zero_point=zero, shape=(math.prod(bias.shape),))
    )


def items_of(tensor: Tensor) -> NDArray[Any]:
    """A constant's items as they are stored, but for `INT4` and `BFLOAT16`, which are widened."""
    content = np.zeros(0, np.uint8) if tensor.content is None else tensor.content
    count = math.prod(tensor.shape)
    if tensor.type == "INT4":
        octets = content.view(np.int8)
        items = np.stack([octets << 4 >> 4, octets >> 4], axis=1).ravel()
    elif tensor.type == "BFLOAT16":
        items = (content.view("<u2").astype("<u4") << 16).view("<f4")
    else:
        items = content.view(DTYPES[tensor.type])
    if tensor.sparsity is not None:
        return _dense(tensor, items)
    if items.size < count or min(tensor.shape, default=0) < 0:
        raise Malformed(f"{tensor.name} has {items.size} items, but the shape {list(tensor.shape)}")
    return (
        stand_in(tensor.shape, items.dtype)
        if tensor.skipped
        else items[:count].reshape(tensor.shape)
    )


def _dense(tensor: Tensor, items: NDArray[Any]) -> NDArray[Any]:
    """Walks the levels of a sparse tensor: its axes, then those of its blocks."""
    sparsity, rank = tensor.sparsity, len(tensor.shape)
    order = vector(sparsity, "TraversalOrder").tolist()
    if sorted(order) != list(range(sparsity.DimMetadataLength())) or len(order) > 2 * rank:
        raise Malformed(f"the sparse tensor {tensor.name} has no order of its axes")
    levels = [sparsity.DimMetadata(level) for level in range(len(order))]
    blocked = vector(sparsity, "BlockMap").tolist()
    # For each axis in `order`: the tensor's axis, and how far one step moves along it.
    steps = {axis: (axis, 1) for axis in range(rank)}
    for index, axis in enumerate(blocked, rank):
        steps[axis], steps[index] = (axis, levels[order.index(index)].DenseSize()), (axis, 1)
    places = np.zeros((1, rank), np.int64)
    for level, which in zip(levels, order, strict=True):
        if level.Format() == tflite.DimensionType.DENSE:
            count = check_folding([len(places), level.DenseSize()], [items])[1]
            counts, indices = np.full(len(places), count), np.tile(np.arange(count), len(places))
        else:
            segments = _indices(level.ArraySegmentsType(), level.ArraySegments())
            counts, indices = (
                np.diff(segments),
                _indices(level.ArrayIndicesType(), level.ArrayIndices()),
            )
        if counts.sum() != len(indices):
            raise Malformed(f"the indices of the sparse tensor {tensor.name} do not add up")
        places = np.repeat(places, counts, axis=0)
        places[:, steps[which][0]] += indices * steps[which][1]
    dense = np.zeros(check_folding(tensor.shape, [items]), items.dtype)
    dense[tuple(places.T)] = items[: len(places)]
    return dense


def _indices(kind: int, table: Any) -> NDArray[np.int64]:
    values = getattr(tflite, names_of(tflite.SparseIndexVector)[kind])()
    values.Init(table.Bytes, table.Pos)
    return vector(values, "Values").astype(np.int64)
