"""NumPy's operations on the values of a `Builder`: broadcasting aligns on the right, and axes may
be negative. On plain constants they are NumPy's own, so integers stay integers.
"""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any, Literal

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import ArrayLike, NDArray

from nnef_fpga.flow.nnef.meaning.arithmetic import BINARY
from nnef_fpga.flow.nnef.meaning.quantizers import same_format
from nnef_fpga.flow.readers.builder import COPY, Builder
from nnef_fpga.flow.readers.handles import Handle, Operand
from nnef_fpga.flow.readers.refusals import Malformed, Unsupported, check_folding, check_shape
from nnef_fpga.quant import formats
from nnef_fpga.quant import graph as ir
from nnef_fpga.quant.formats import Format, ZeroPoint, with_parameters, with_rank
from nnef_fpga.quant.graph import Border

Reduction = Literal["sum", "mean", "max", "min", "argmax", "argmin"]

_ON_INTEGERS: dict[str, Any] = {
    "copy": np.asarray, "neg": np.negative, "abs": np.abs, "sign": np.sign, "add": np.add,
    "sub": np.subtract, "mul": np.multiply, "min": np.minimum, "max": np.maximum,
    "select": np.where, "lt": np.less, "gt": np.greater, "le": np.less_equal,
    "ge": np.greater_equal, "eq": np.equal, "ne": np.not_equal, "and": np.logical_and,
    "or": np.logical_or, "not": np.logical_not,
}  # fmt: skip
_MOST_GATHERED_RUNS = 4096


def zero_point(
    scale: ArrayLike, zero: ArrayLike, rank: int, axis: int, bits: int, signed: bool
) -> ZeroPoint:
    """The format of a tensor of this rank. Several scales or zero points run along `axis`."""

    def placed(values: NDArray[Any]) -> NDArray[Any]:
        if values.size == 1 or (values.size and (values == values.flat[0]).all()):
            return values.ravel()[:1].reshape((1,) * rank)
        along = normalize_axis_index(axis, rank)
        return values.reshape([-1 if each == along else 1 for each in range(rank)])

    scales = np.asarray(scale, np.float32).astype(np.float64)
    if not scales.size or not (np.isfinite(scales) & (scales > 0)).all():
        raise Malformed("it has a scale that is not a positive number")
    return ZeroPoint(placed(np.asarray(zero, np.int64)), placed(scales), bits, signed, False)


def quantize(b: Builder, x: Operand, format: Format) -> Handle:
    """`x` rounded to `format`, with ties going up."""
    for parameter in vars(format).values():
        if np.ndim(parameter) and np.broadcast_shapes(parameter.shape, x.shape) != x.shape:
            raise Malformed(f"its scales do not fit the shape {list(x.shape)}")
    if isinstance(x, Handle) and same_format(x.format, format):
        return x
    if (reals := b.known(x)) is not None:
        return b.codes(formats.quantize(format, reals), format)
    result = b.node(COPY, [x], x.shape)
    result.format = format
    return result


def elementwise(b: Builder, function: str, *operands: Operand | float) -> Operand:
    """One of NNEF's elementwise primitives, such as `add`, `max`, `lt`, `select` or `exp`."""
    values = [x if isinstance(x, Handle) else np.asarray(x) for x in operands]
    try:
        shape = np.broadcast_shapes(*(x.shape for x in values))
    except ValueError:
        listed = " and ".join(str(list(x.shape)) for x in values)
        raise Malformed(f"the shapes {listed} do not broadcast") from None
    arrays = [x for x in values if not isinstance(x, Handle)]
    if len(arrays) == len(values) and function in _ON_INTEGERS:
        check_folding(shape, arrays)
        return np.asarray(_ON_INTEGERS[function](*arrays))
    aligned = [
        x if x.ndim == 0 else reshape(b, x, (1,) * (len(shape) - x.ndim) + x.shape) for x in values
    ]
    return b.emit(ir.Elementwise(function), aligned, shape)


def arity(function: str) -> int:
    """How many operands an elementwise primitive takes."""
    return 3 if function == "select" else 2 if function in BINARY else 1


def clamp(
    b: Builder, x: Operand, low: Operand | float | None, high: Operand | float | None
) -> Operand:
    """`x` within the bounds that are not None."""
    x = x if low is None else elementwise(b, "max", x, low)
    return x if high is None else elementwise(b, "min", x, high)


def reshape(b: Builder, x: Operand, shape: Sequence[int] | NDArray[Any]) -> Operand:
    """One extent may be -1."""
    extents = [int(extent) for extent in shape]
    if extents.count(-1) == 1 and 0 not in extents:
        extents[extents.index(-1)] = x.size // abs(math.prod(extents))
    if math.prod(extents) != x.size or min(extents, default=0) < 0:
        raise Malformed(f"{list(x.shape)} cannot take the shape {[int(n) for n in shape]}")
    if tuple(extents) == x.shape:
        return x
    if not isinstance(x, Handle):
        return x.reshape(check_shape(extents))
    if b.is_constant(x) and x.data is not None and x.format is not None:
        format = with_rank(x.format, len(extents)) or _reshaped(x.format, x.shape, extents)
        if format is not None:
            return b.codes(x.data.reshape(extents), format)
    return b.node(ir.Reshape(), [x], extents)


def _reshaped(format: Format, before: Sequence[int], after: Sequence[int]) -> Format | None:
    """The format by channel for a reshaped tensor, if that still has the axis of the channels."""
    arrays = [x for x in vars(format).values() if isinstance(x, np.ndarray)]
    varying = {axis for x in arrays for axis, extent in enumerate(x.shape) if extent > 1}
    if len(varying) == 1:
        (old,) = varying
        for new, extent in enumerate(after):
            if extent == before[old] and math.prod(after[:new]) == math.prod(before[:old]):
                shape = [-1 if axis == new else 1 for axis in range(len(after))]
                return with_parameters(format, lambda x, shape=shape: x.reshape(shape))  # type: ignore[misc]
    return None


def transpose(b: Builder, x: Operand, axes: Sequence[int] | NDArray[Any]) -> Operand:
    order = normalize_axis_tuple([int(axis) for axis in axes], x.ndim)
    if len(order) != x.ndim:
        raise Malformed(f"{list(order)} is no order of the axes of {list(x.shape)}")
    if order == tuple(range(x.ndim)):
        return x
    if not isinstance(x, Handle):
        return x.transpose(order)
    if b.is_constant(x) and x.data is not None and x.format is not None:
        format = with_parameters(x.format, lambda parameter: parameter.transpose(order))
        return b.codes(x.data.transpose(order), format)
    return b.node(ir.Transpose(order), [x], [x.shape[axis] for axis in order])


def slice_(b: Builder, x: Operand, kept: Sequence[range | slice]) -> Operand:
    """`x[kept]`. Axes after those in `kept` stay whole."""
    parts = [*kept, *[slice(None)] * (x.ndim - len(kept))]
    ranges = tuple(
        range(extent)[part] if isinstance(part, slice) else part
        for extent, part in zip(x.shape, parts, strict=True)
    )
    for extent, indices in zip(x.shape, ranges, strict=True):
        if indices and not (0 <= indices[0] < extent and 0 <= indices[-1] < extent):
            raise Malformed(f"it takes items beyond an extent of {extent}")
    # A step is all that is left of an end such as the largest int64.
    ranges = tuple(range(r[0], r[0] + 1) if len(r) == 1 else r for r in ranges)
    shape = tuple(map(len, ranges))
    if ranges == tuple(map(range, x.shape)):
        return x
    if not isinstance(x, Handle):
        return x[np.ix_(*(np.array(indices, np.int64) for indices in ranges))]
    if 0 in shape:
        return np.zeros(shape, np.float32)
    return b.node(ir.Slice(ranges), [x], shape)


def slice_axis(b: Builder, x: Operand, axis: int, kept: range | slice) -> Operand:
    return slice_(b, x, [*[slice(None)] * normalize_axis_index(axis, x.ndim), kept])


def split(b: Builder, x: Operand, axis: int, sizes: Sequence[int]) -> list[Operand]:
    if sum(sizes) != x.shape[axis] or min(sizes) < 0:
        raise Malformed(f"an extent of {x.shape[axis]} cannot be split into {list(sizes)}")
    bounds = pairwise(accumulate(map(int, sizes), initial=0))
    return [slice_axis(b, x, axis, range(*pair)) for pair in bounds]


def concat(b: Builder, parts: Sequence[Operand], axis: int) -> Operand:
    parts = [part for part in parts if part.size] or parts
    first = parts[0].shape
    axis = normalize_axis_index(axis, len(first))
    for part in parts:
        rest = part.shape[:axis] + part.shape[axis + 1 :]
        if part.ndim != len(first) or rest != first[:axis] + first[axis + 1 :]:
            raise Malformed(f"{list(first)} and {list(part.shape)} cannot be joined on axis {axis}")
    shape = (*first[:axis], sum(part.shape[axis] for part in parts), *first[axis + 1 :])
    if len(parts) == 1:
        return parts[0]
    arrays = [part for part in parts if not isinstance(part, Handle)]
    if len(arrays) == len(parts):
        check_folding(shape, list({id(array): array for array in arrays}.values()))
        return np.concatenate(arrays, axis)
    return b.node(ir.Concat(axis), parts, shape)


def stack(b: Builder, parts: Sequence[Operand], axis: int) -> Operand:
    axis = normalize_axis_index(axis, parts[0].ndim + 1)
    return concat(b, [reshape(b, x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in parts], axis)


def tile(b: Builder, x: Operand, repeats: Sequence[int] | NDArray[Any]) -> Operand:
    times = tuple(map(int, repeats))
    shape = check_shape([n * each for n, each in zip(x.shape, times, strict=True)])
    if not isinstance(x, Handle):
        check_folding(shape, [x])
        return np.tile(x, times)
    return x if shape == x.shape else b.node(ir.Tile(times), [x], shape)


def broadcast_to(b: Builder, x: Operand, shape: Sequence[int] | NDArray[Any]) -> Operand:
    """`x` repeated to the shape that it and `shape` broadcast to."""
    wanted = np.broadcast_shapes(x.shape, check_shape(list(shape)))
    x = reshape(b, x, (1,) * (len(wanted) - x.ndim) + x.shape)
    return tile(b, x, [n if own == 1 else 1 for own, n in zip(x.shape, wanted, strict=True)])


def pad(
    b: Builder,
    x: Operand,
    padding: Sequence[Sequence[int]] | NDArray[Any],
    border: Border = "constant",
    value: float = 0.0,
) -> Operand:
    """One pair for each axis. Negative amounts crop."""
    pairs = tuple((int(before), int(after)) for before, after in padding)
    shape = check_shape([n + sum(pair) for n, pair in zip(x.shape, pairs, strict=True)])
    if not any(map(any, pairs)):
        return x
    check_reflection(x.shape, pairs, border)
    padded = b.emit(ir.Pad(pairs, border, float(np.float32(value))), [x], shape)
    return padded if isinstance(padded, Handle) else padded.astype(np.asarray(x).dtype)


def check_reflection(shape: Sequence[int], pairs: Sequence[Sequence[int]], border: Border) -> None:
    for extent, pair in zip(shape, pairs, strict=True):
        if border.startswith("reflect") and max(pair) > extent - (border == "reflect"):
            raise Unsupported(f"a padding of {max(pair)} is more than {extent} items can reflect")


def _uncast(indices: Handle) -> Handle:
    """The float input that these are the whole part of, if any: Keras takes its tokens so.

    An input of indices is refused unless it holds whole numbers, so the cast changes nothing.
    """
    match indices:
        case Handle(
            operation=ir.Elementwise("mul"),
            inputs=(
                Handle(operation=ir.Elementwise("sign"), inputs=(x,)),
                Handle(
                    operation=ir.Elementwise("floor"),
                    inputs=(Handle(operation=ir.Elementwise("abs"), inputs=(same,)),),
                ),
            ),
        ) if x is same and not (x.inputs or x.varies or x.format):
            return x
    return indices


def gather(b: Builder, x: Operand, indices: Handle | ArrayLike, axis: int) -> Operand:
    """`np.take`. Constant indices become slices: one for each run of evenly spaced items."""
    axis = normalize_axis_index(axis, x.ndim)
    if isinstance(indices, Handle):
        if b.is_constant(x) and not b.is_constant(indices):
            taken = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
            return b.node(ir.Gather(axis), [x, _uncast(indices)], taken)
        indices = b.require(indices, "its table or its indices")
    places, extent = np.asarray(indices).astype(np.int64), x.shape[axis]
    if ((places < -extent) | (places >= extent)).any():
        raise Malformed(f"it has an index beyond an extent of {extent}")
    shape = (*x.shape[:axis], *places.shape, *x.shape[axis + 1 :])
    if not isinstance(x, Handle):
        check_folding(shape, [x, places])
        return np.asarray(x.take(places, axis))
    runs: list[range] = []
    for place in (places.ravel() % extent).tolist():
        step = place - runs[-1][-1] if runs else 0
        if step and (len(runs[-1]) == 1 or step == runs[-1].step):
            runs[-1] = range(runs[-1].start, place + (1 if step > 0 else -1), step)
        elif len(runs) == _MOST_GATHERED_RUNS:
            raise Unsupported(f"its indices form more than {_MOST_GATHERED_RUNS:,} separate runs")
        else:
            runs.append(range(place, place + 1))
    return reshape(b, concat(b, [slice_axis(b, x, axis, run) for run in runs], axis), shape)


def reduce(
    b: Builder,
    function: Reduction,
    x: Operand,
    axes: Sequence[int] | NDArray[Any],
    keep: bool = True,
) -> Operand:
    """Over no axes, it changes nothing. `keep` leaves the reduced axes, with an extent of 1."""
    chosen = tuple(sorted({normalize_axis_index(int(axis), x.ndim) for axis in axes}))
    if not chosen:
        return x
    shape = [1 if axis in chosen else extent for axis, extent in enumerate(x.shape)]
    result = b.emit(ir.Reduce(function, chosen), [x], shape)
    if not isinstance(result, Handle) and function != "mean":
        result = result.astype(np.int64 if function.startswith("arg") else np.asarray(x).dtype)
    rest = [extent for axis, extent in enumerate(x.shape) if axis not in chosen]
    return result if keep else reshape(b, result, rest)


def softmax(b: Builder, x: Operand, axes: Sequence[int]) -> Operand:
    return b.emit(ir.Softmax(tuple(sorted(normalize_axis_tuple(axes, x.ndim)))), [x], x.shape)


def matmul(
    b: Builder, x: Operand, y: Operand, transpose_x: bool = False, transpose_y: bool = False
) -> Operand:
    """`x @ y`, after the last two axes of either are exchanged."""
    if y.ndim == 1:
        product = matmul(b, x, reshape(b, y, (1, -1)), transpose_x, True)
        return reshape(b, product, product.shape[:-1])
    if x.ndim == 1:
        product = matmul(b, reshape(b, x, (1, -1)), y, False, transpose_y)
        return reshape(b, product, (*product.shape[:-2], product.shape[-1]))
    rows, inner = x.shape[-2:][:: -1 if transpose_x else 1]
    other, columns = y.shape[-2:][:: -1 if transpose_y else 1]
    if inner != other:
        raise Malformed(f"{list(x.shape)} and {list(y.shape)} cannot be multiplied")
    batch = np.broadcast_shapes(x.shape[:-2], y.shape[:-2])
    x, y = (reshape(b, z, (1,) * (len(batch) + 2 - z.ndim) + z.shape) for z in (x, y))
    return b.emit(ir.MatMul(transpose_x, transpose_y), [x, y], (*batch, rows, columns))
