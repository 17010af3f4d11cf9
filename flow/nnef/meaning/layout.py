"""The operations that introduce tensors or rearrange their items."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from nnef_fpga.flow.nnef.files.source import inner_name
from nnef_fpga.flow.nnef.meaning.builder import Builder, padded
from nnef_fpga.flow.nnef.meaning.call import Call, Primitive
from nnef_fpga.flow.nnef.meaning.values import Draft, Fault, Value, as_array
from nnef_fpga.flow.nnef.meaning.windows import border_of, check_reflection
from nnef_fpga.quant import graph as ir


def external(call: Call) -> Draft:
    return call.builder.leaf(call.integers("shape"))


def variable(call: Call) -> Draft:
    name = inner_name(call.string("label"))
    if not name:
        raise call.wrong("label", "a path within the model's folder")
    draft = call.builder.constant(call.integers("shape"))
    draft.file, draft.integer = f"{name}.dat", call.generic == "integer"
    return draft


def constant(call: Call) -> Draft:
    items = as_array(call.arguments["value"])
    draft = call.builder.constant(call.integers("shape"))
    if items.size == 1:
        draft.reals = np.broadcast_to(items.reshape(()), draft.shape)
    elif items.size == math.prod(draft.shape):
        draft.reals = items.reshape(draft.shape)
    else:
        raise call.wrong("value", f"one number or {math.prod(draft.shape)}")
    return draft


def update(call: Call) -> Draft:
    state, value = call.tensor("variable"), call.tensor("value")
    if state.file is None:
        raise call.wrong("variable", "made by `variable`")
    if padded(state.shape, len(value.shape)) != padded(value.shape, len(state.shape)):
        raise Fault(f"update gives a variable of shape {list(state.shape)} a {list(value.shape)}")
    value = call.builder.reshape(value, state.shape)
    return call.builder.emit(ir.Update(), [state, value], state.shape)


def reshape(call: Call) -> Draft:
    x = call.tensor("input")
    start = call.integer("axis_start", 0, len(x.shape))
    count = call.integer("axis_count", -1, len(x.shape) - start)
    end = len(x.shape) if count == -1 else start + count
    given = call.integers("shape")
    own = padded(x.shape[start:], len(given))
    extents = [extent or own[axis] for axis, extent in enumerate(given)]
    volume = math.prod(x.shape[start:end])
    if len(extents) > 64 or extents.count(-1) > 1 or any(extent < -1 for extent in extents):
        raise call.wrong("shape", "a few extents, with at most one -1")
    if -1 in extents:
        extents[extents.index(-1)] = volume // -math.prod(extents)
    if math.prod(extents) != volume:
        raise Fault(f"reshape cannot turn {list(x.shape[start:end])} into {list(given)}")
    return call.builder.emit(ir.Reshape(), [x], (*x.shape[:start], *extents, *x.shape[end:]))


def squeeze(call: Call) -> Draft:
    x = call.tensor("input")
    axes = call.axes("axes", len(x.shape))
    if any(x.shape[axis] != 1 for axis in axes):
        raise call.wrong("axes", f"axes of {list(x.shape)} whose extent is 1")
    shape = [extent for axis, extent in enumerate(x.shape) if axis not in axes]
    return call.builder.emit(ir.Reshape(), [x], shape)


def unsqueeze(call: Call) -> Draft:
    x = call.tensor("input")
    shape = list(x.shape)
    for axis in sorted(call.axes("axes", len(shape) + len(call.integers("axes")))):
        shape.insert(axis, 1)
    return call.builder.emit(ir.Reshape(), [x], shape)


def transpose(call: Call) -> Draft:
    x = call.tensor("input")
    axes = call.axes("axes", len(call.integers("axes")))
    x = call.builder.reshape(x, padded(x.shape, len(axes)))
    return call.builder.transpose(x, (*axes, *range(len(axes), len(x.shape))))


def _sliced(builder: Builder, x: Draft, kept: dict[int, range]) -> Draft:
    ranges = tuple(kept.get(axis, range(extent)) for axis, extent in enumerate(x.shape))
    return builder.emit(ir.Slice(ranges), [x], [len(indices) for indices in ranges])


def slice_(call: Call) -> Draft:
    x = call.tensor("input")
    axes = call.axes("axes", len(x.shape))
    begins, ends = call.integers("begin"), call.integers("end")
    strides = call.integers("stride") or (1,) * len(axes)
    if not len(axes) == len(begins) == len(ends) == len(strides) or 0 in strides:
        raise Fault("slice needs one begin, one end and one stride other than 0 for each axis")
    kept = {}
    for axis, begin, end, stride in zip(axes, begins, ends, strides, strict=True):
        # An end of 0 is the whole extent, but a bound like any other when going backwards.
        kept[axis] = range(x.shape[axis])[begin : None if end == 0 and stride > 0 else end : stride]
    return _sliced(call.builder, x, kept)


def split(call: Call) -> list[Draft]:
    x = call.tensor("value")
    axis = call.integer("axis", 0, len(x.shape) - 1)
    ratios = call.integers("ratios")
    if not ratios or min(ratios) < 1 or x.shape[axis] % sum(ratios):
        raise call.wrong("ratios", f"positive, with a sum that divides {x.shape[axis]}")
    unit = x.shape[axis] // sum(ratios)
    bounds = accumulate((ratio * unit for ratio in ratios), initial=0)
    return [_sliced(call.builder, x, {axis: range(*pair)}) for pair in pairwise(bounds)]


def unstack(call: Call) -> list[Draft]:
    x = call.tensor("value")
    axis = call.integer("axis", 0, len(x.shape) - 1)
    parts = (_sliced(call.builder, x, {axis: range(i, i + 1)}) for i in range(x.shape[axis]))
    return [call.builder.reshape(part, x.shape[:axis] + x.shape[axis + 1 :]) for part in parts]


def _joined(builder: Builder, parts: Sequence[Draft], axis: int) -> Draft:
    first = parts[0].shape
    for part in parts:
        rest = part.shape[:axis] + part.shape[axis + 1 :]
        if len(part.shape) != len(first) or rest != first[:axis] + first[axis + 1 :]:
            raise Fault(f"{list(first)} and {list(part.shape)} cannot be joined along axis {axis}")
    extent = sum(part.shape[axis] for part in parts)
    return builder.emit(ir.Concat(axis), parts, (*first[:axis], extent, *first[axis + 1 :]))


def concat(call: Call) -> Draft:
    parts = call.tensors("values")
    return _joined(call.builder, parts, call.integer("axis", 0, len(parts[0].shape) - 1))


def stack(call: Call) -> Draft:
    parts = call.tensors("values")
    axis = call.integer("axis", 0, len(parts[0].shape))
    parts = [call.builder.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in parts]
    return _joined(call.builder, parts, axis)


def tile(call: Call) -> Draft:
    x = call.tensor("input")
    repeats = call.factors("repeats", len(x.shape))
    shape = [extent * times for extent, times in zip(x.shape, repeats, strict=True)]
    return call.builder.emit(ir.Tile(repeats), [x], shape)


def pad(call: Call) -> Draft:
    x = call.tensor("input")
    padding = call.padding(len(x.shape)) or ((0, 0),) * len(x.shape)
    border = border_of(call)
    check_reflection(x.shape, padding, border)
    shape = [extent + sum(pair) for extent, pair in zip(x.shape, padding, strict=True)]
    return call.builder.emit(ir.Pad(padding, border, call.scalar("value")), [x], shape)


def gather(call: Call) -> Draft:
    """Constant indices become slices, one for each run of neighbours."""
    builder, x, given = call.builder, call.tensor("input"), call.arguments["indices"]
    axis = call.integer("axis", 0, len(x.shape) - 1)
    indices = builder.known(given)
    inner = given.shape if indices is None else indices.shape
    shape = (*x.shape[:axis], *inner, *x.shape[axis + 1 :])
    if indices is None and not builder.origin(given).constant:
        return builder.emit(ir.Gather(axis), [x, given], shape)
    if indices is None:
        return builder.unsupported("its indices are not a known constant", [x, given], shape)
    extent = x.shape[axis]
    if ((indices != np.floor(indices)) | (indices < -extent) | (indices >= extent)).any():
        raise call.wrong("indices", f"integers below {extent}")
    flat = indices.astype(np.int64).ravel() % extent
    runs = np.split(flat, np.flatnonzero(np.diff(flat) != 1) + 1)
    parts = [_sliced(builder, x, {axis: range(int(run[0]), int(run[-1]) + 1)}) for run in runs]
    return builder.reshape(_joined(builder, parts, axis) if parts[1:] else parts[0], shape)


def copy_n(call: Call) -> Value:
    x = call.tensor("x")
    return [call.builder.cast(x) for _ in range(call.integer("times", 1))]


PRIMITIVES: dict[str, Primitive] = {
    "external": external,
    "variable": variable,
    "constant": constant,
    "update": update,
    "reshape": reshape,
    "squeeze": squeeze,
    "unsqueeze": unsqueeze,
    "transpose": transpose,
    "slice": slice_,
    "split": split,
    "unstack": unstack,
    "concat": concat,
    "stack": stack,
    "tile": tile,
    "pad": pad,
    "gather": gather,
    "copy_n": copy_n,
}
