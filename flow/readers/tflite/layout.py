"""Operators that rearrange items, and those that compute shapes."""

import math
from typing import Any

import numpy as np
import tflite
from numpy.lib.array_utils import normalize_axis_index

from nnef_fpga.flow.readers import ops
from nnef_fpga.flow.readers.builder import Builder
from nnef_fpga.flow.readers.handles import Handle, Operand
from nnef_fpga.flow.readers.refusals import Malformed, Unsupported, check_folding
from nnef_fpga.flow.readers.tflite.arithmetic import as_copied
from nnef_fpga.flow.readers.tflite.call import Call, Rule
from nnef_fpga.flow.readers.tflite.file import vector
from nnef_fpga.quant.graph import Border, Shape


def _reshape(call: Call) -> Operand:
    given = call.optional(1)
    if given is not None and given.ndim == 1:
        return ops.reshape(call.b, call[0], call.integers(1, "its shape"))
    shape = vector(call.options(tflite.ReshapeOptions), "NewShape")[:64].tolist()
    if not shape and call[0].size > 1:
        shape = call.operator.outputs[0].shape  # TFLite Micro needs no other.
    return ops.reshape(call.b, call[0], [] if shape == [0] else shape)


def _squeeze(call: Call) -> Operand:
    x, listed = call[0], vector(call.options(tflite.SqueezeOptions), "SqueezeDims")
    axes = {normalize_axis_index(int(axis), x.ndim) for axis in listed}
    axes = axes or {axis for axis, extent in enumerate(x.shape) if extent == 1}
    return ops.reshape(call.b, x, [n for axis, n in enumerate(x.shape) if axis not in axes])


def _expand_dims(call: Call) -> Operand:
    return ops.stack(call.b, [call[0]], call.integers(1, "its axis")[0])


def _slice(call: Call) -> Operand:
    bounds = zip(call.integers(1, "its start"), call.integers(2, "its size"), strict=True)
    kept = [slice(start, None) if n == -1 else range(start, start + n) for start, n in bounds]
    return ops.slice_(call.b, call[0], kept)


def _strided_slice(call: Call) -> Operand:
    """Rebuilds the Python subscript that the masks encode."""
    options, x = call.options(tflite.StridedSliceOptions), call[0]
    bounds = (
        call.integers(n, what) for n, what in enumerate(("its start", "its end", "its strides"), 1)
    )
    subscript: list[Any] = []
    for index, (start, end, stride) in enumerate(zip(*bounds, strict=True)):
        bit = 1 << index
        end += start if options.Offset() else 0
        if options.EllipsisMask() & bit:
            subscript.append(...)
        elif options.NewAxisMask() & bit:
            subscript.append(None)
        elif options.ShrinkAxisMask() & bit:
            subscript.append(0 if options.BeginMask() & bit else start)
        else:
            first = None if options.BeginMask() & bit else start
            subscript.append(slice(first, None if options.EndMask() & bit else end, stride))
    shape = np.broadcast_to(0, x.shape)[tuple(subscript)].shape
    parts = [part for part in subscript if part is not None]
    if ... in parts:
        at = parts.index(...)
        parts[at : at + 1] = [slice(None)] * (x.ndim - len(parts) + 1)
    kept = [slice(part, part + 1 or None) if isinstance(part, int) else part for part in parts]
    return ops.reshape(call.b, ops.slice_(call.b, x, kept), shape)


def _reverse(call: Call) -> Operand:
    x = call[0]
    for axis in call.integers(1, "its axes"):
        x = ops.slice_axis(call.b, x, axis, slice(None, None, -1))
    return x


def _split(call: Call) -> list[Operand]:
    axis, count = call.integers(0, "its axis")[0], len(call.operator.outputs)
    parts = ops.split(call.b, call[1], axis, [call[1].shape[axis] // count] * count)
    return [as_copied(call, part, 1, output) for output, part in enumerate(parts)]


def _split_v(call: Call) -> list[Operand]:
    sizes, axis = call.integers(1, "its sizes"), call.integers(2, "its axis")[0]
    if -1 in sizes:
        sizes[sizes.index(-1)] = call[0].shape[axis] - sum(sizes) - 1
    return ops.split(call.b, call[0], axis, sizes)


def _unpack(call: Call) -> list[Operand]:
    axis = call.options(tflite.UnpackOptions).Axis()
    count = len(call.operator.outputs)
    return [ops.gather(call.b, call[0], index, axis) for index in range(count)]


def _concatenation(call: Call) -> Operand:
    options = call.options(tflite.ConcatenationOptions)
    return call.activate(ops.concat(call.b, call.all(), options.Axis()), options)


def _pairs(call: Call, index: int) -> list[tuple[int, int]]:
    amounts = call.integers(index, "its padding")
    return list(zip(amounts[::2], amounts[1::2], strict=True))


def _pad(call: Call) -> Operand:
    value = 0.0 if call.optional(2) is None else call.b.require(call[2], "its value").item()
    return ops.pad(call.b, as_copied(call, call[0], 0), _pairs(call, 1), value=value)


def _mirror_pad(call: Call) -> Operand:
    mode = call.options(tflite.MirrorPadOptions).Mode()
    border: Border = "reflect" if mode == tflite.MirrorPadMode.REFLECT else "reflect-even"
    return ops.pad(call.b, call[0], _pairs(call, 1), border)


def _gather(call: Call) -> Operand:
    options = call.options(tflite.GatherOptions)
    if options.BatchDims():
        raise Unsupported("it gathers separately for each item of a batch")
    return ops.gather(call.b, call[0], call[1], options.Axis())


def _gather_nd(call: Call) -> Operand:
    x, indices = call[0], call.b.require(call[1], "its indices")
    depth = indices.shape[-1]
    flat = np.ravel_multi_index(tuple(np.moveaxis(indices, -1, 0)), x.shape[:depth])
    return ops.gather(call.b, ops.reshape(call.b, x, (-1, *x.shape[depth:])), flat, 0)


def _dynamic_update_slice(call: Call) -> Operand:
    b = call.b

    def updated(x: Operand, new: Operand, starts: list[int], axis: int) -> Operand:
        if axis == x.ndim:
            return new
        start = min(max(starts[axis], 0), x.shape[axis] - new.shape[axis])
        sizes = [start, new.shape[axis], x.shape[axis] - start - new.shape[axis]]
        before, middle, after = ops.split(b, x, axis, sizes)
        return ops.concat(b, [before, updated(middle, new, starts, axis + 1), after], axis)

    return updated(call[0], call[1], call.integers(2, "its start"), 0)


def _space_to_depth(call: Call) -> Operand:
    size = call.options(tflite.SpaceToDepthOptions).BlockSize()
    batch, height, width, channels = call[0].shape
    rows, columns = height // size, width // size
    apart = ops.reshape(call.b, call[0], (batch, rows, size, columns, size, channels))
    moved = ops.transpose(call.b, apart, (0, 1, 3, 2, 4, 5))
    return ops.reshape(call.b, moved, (batch, rows, columns, -1))


def _depth_to_space(call: Call) -> Operand:
    size = call.options(tflite.DepthToSpaceOptions).BlockSize()
    batch, height, width, _ = call[0].shape
    apart = ops.reshape(call.b, call[0], (batch, height, width, size, size, -1))
    moved = ops.transpose(call.b, apart, (0, 1, 3, 2, 4, 5))
    return ops.reshape(call.b, moved, (batch, height * size, width * size, -1))


def to_batch(b: Builder, x: Operand, block: Shape) -> Operand:
    """Moves each phase of the axes after the first into a batch item of its own."""
    count = len(block)
    extents = [extent // step for extent, step in zip(x.shape[1:], block, strict=False)]
    split = [n for pair in zip(extents, block, strict=True) for n in pair]
    apart = ops.reshape(b, x, (x.shape[0], *split, -1))
    order = (*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count + 2, 2))
    shape = (x.shape[0] * math.prod(block), *extents, *x.shape[count + 1 :])
    return ops.reshape(b, ops.transpose(b, apart, order), shape)


def to_space(b: Builder, x: Operand, block: Shape) -> Operand:
    """The inverse of `to_batch`."""
    count, batch = len(block), x.shape[0] // math.prod(block)
    apart = ops.reshape(b, x, (*block, batch, *x.shape[1 : count + 1], -1))
    pairs = (axis for n in range(count) for axis in (count + 1 + n, n))
    extents = (extent * step for extent, step in zip(x.shape[1:], block, strict=False))
    moved = ops.transpose(b, apart, (count, *pairs, 2 * count + 1))
    return ops.reshape(b, moved, (batch, *extents, *x.shape[count + 1 :]))


def _around(x: Operand, pairs: list[tuple[int, int]]) -> list[tuple[int, int]]:
    return [(0, 0), *pairs, *[(0, 0)] * (x.ndim - len(pairs) - 1)]


def _space_to_batch(call: Call) -> Operand:
    block = tuple(call.integers(1, "its block"))
    result = to_batch(call.b, ops.pad(call.b, call[0], _around(call[0], _pairs(call, 2))), block)
    if isinstance(result, Handle):
        call.blocks[result] = block
    return result


def _batch_to_space(call: Call) -> Operand:
    x = to_space(call.b, call[0], tuple(call.integers(1, "its block")))
    crops = zip(_around(x, _pairs(call, 2)), x.shape, strict=True)
    return ops.slice_(call.b, x, [range(before, n - after) for (before, after), n in crops])


def _range(call: Call) -> Operand:
    start, limit, step = (call.b.require(call[n], "its bounds").item() for n in range(3))
    (count,) = check_folding([math.ceil((limit - start) / step)])
    return np.asarray(start + step * np.arange(count))


def _one_hot(call: Call) -> Operand:
    (depth,) = check_folding(call.integers(1, "its depth"))
    axis = normalize_axis_index(call.options(tflite.OneHotOptions).Axis(), call[0].ndim + 1)
    classes = np.arange(depth).reshape(depth, *[1] * (call[0].ndim - axis))
    hit = call.apply("eq", ops.stack(call.b, [call[0]], axis), classes)
    return call.apply("select", hit, call[2], call[3])


def _broadcast_args(call: Call) -> Operand:
    shapes = [call.integers(n, "its shapes") for n in range(2)]
    if max(map(len, shapes)) > 32:
        raise Malformed("its inputs are no shapes")
    return np.array(np.broadcast_shapes(*shapes), np.int64)


MOVES: dict[str, Rule] = {
    "BATCH_TO_SPACE_ND": _batch_to_space,
    "BROADCAST_TO": lambda call: ops.broadcast_to(call.b, call[0], call.integers(1, "its shape")),
    "DEPTH_TO_SPACE": _depth_to_space,
    "EXPAND_DIMS": _expand_dims,
    "GATHER": _gather,
    "GATHER_ND": _gather_nd,
    "MIRROR_PAD": _mirror_pad,
    "RESHAPE": _reshape,
    "REVERSE_V2": _reverse,
    "SLICE": _slice,
    "SPACE_TO_BATCH_ND": _space_to_batch,
    "SPACE_TO_DEPTH": _space_to_depth,
    "SPLIT_V": _split_v,
    "SQUEEZE": _squeeze,
    "STRIDED_SLICE": _strided_slice,
    "TILE": lambda call: ops.tile(call.b, call[0], call.integers(1, "its repeats")),
    "TRANSPOSE": lambda call: ops.transpose(call.b, call[0], call.integers(1, "its axes")),
    "UNPACK": _unpack,
}
"""The operators whose kernels copy the codes of their first input."""

RULES: dict[str, Rule] = {
    **MOVES,
    "BROADCAST_ARGS": _broadcast_args,
    "CONCATENATION": _concatenation,
    "DYNAMIC_UPDATE_SLICE": _dynamic_update_slice,
    "EMBEDDING_LOOKUP": lambda c: ops.gather(c.b, c[1], c[0], 0),
    "FILL": lambda call: ops.broadcast_to(call.b, call[1], call.integers(0, "its shape")),
    "ONE_HOT": _one_hot,
    "PACK": lambda call: ops.stack(call.b, call.all(), call.options(tflite.PackOptions).Axis()),
    "PAD": _pad,
    "PADV2": _pad,
    "RANGE": _range,
    "RANK": lambda call: np.array(call[0].ndim),
    "SHAPE": lambda call: np.array(call[0].shape, np.int64),
    "SPLIT": _split,
    "ZEROS_LIKE": lambda call: np.zeros(check_folding(call[0].shape), np.float32),
}
