"""Sums and extremes: over a window, over whole axes, and softmax."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nnef_fpga.quant import graph as g
from nnef_fpga.quant import network as net
from nnef_fpga.quant.formats import Logarithmic
from nnef_fpga.quant.lower.operations.windows import (
    Sweep,
    index_from,
    pair,
    planes_in,
    planes_of,
    sliding_axes,
    sweep,
    window_of,
)
from nnef_fpga.quant.lower.values import constants, functions, layout
from nnef_fpga.quant.lower.values.builder import Builder, check_width, frame_of, magnitude
from nnef_fpga.quant.lower.values.carrying import carry
from nnef_fpga.quant.lower.values.constants import Known
from nnef_fpga.quant.lower.values.expression import Expression, Ramp, columns, kinds
from nnef_fpga.quant.lower.values.formatting import streamed
from nnef_fpga.quant.lower.values.grid import grid_of
from nnef_fpga.quant.lower.values.layout import Index
from nnef_fpga.quant.lower.values.problems import NeedsFormat, Refusal
from nnef_fpga.quant.lower.values.rationals import column, is_whole, nearest, spread
from nnef_fpga.quant.lower.values.value import Operand, Value, arrange

SOFTMAX_INPUT_BITS = 16


def pool(
    builder: Builder, operation: g.Pool, operands: Sequence[Operand], result: g.Tensor
) -> Operand:
    data, sliding = streamed(builder, operands[0]), operation.window
    covered = [axis for axis, size in enumerate(sliding.size) if size > 1]
    sizes = [data.shape[axis] if axis in covered else 1 for axis in range(len(data.shape))]
    kept = [1 if axis in covered else extent for axis, extent in enumerate(data.shape)]
    plain = all(before == after == 0 for before, after in sliding.padding)
    plain = plain and all(sliding.dilation[axis] == 1 for axis in covered)
    if plain and list(sliding.size) == sizes and list(result.shape) == kept:
        return _reduce(builder, data, operation.function, covered, result.shape)
    return _slide(builder, data, operation, result.shape)


def _slide(builder: Builder, data: Value, operation: g.Pool, shape: g.Shape) -> Value:
    spatial, others = sliding_axes(data, operation.window)
    border = operation.window.border
    if operation.function == "sum" and border == "ignore":
        border = "constant"
    extent = pair([shape[axis] for axis in spatial], 1)
    window = window_of(operation.window, spatial)
    over = sweep(data, planes_of(data, spatial, others), window, extent, border)
    order = layout.channel_order(over.planes)
    if operation.function == "max":
        ramp = _window_maximum(builder, over, order)
    else:
        ramp = _window_sum(builder, over, order, operation.function == "mean")
    return Value(ramp, index_from(planes_in(frame_of(ramp.stream), order), shape, spatial, others))


def _rising(builder: Builder, expression: Expression, *, common: bool = False) -> Ramp:
    """A function that never falls, so that the largest code has the largest value."""
    even = not common or len(kinds(columns(expression))) == 1
    if isinstance(expression, Ramp) and (expression.slope >= 0).all() and even:
        return expression
    return carry(builder, expression, common=common)


def _window_maximum(builder: Builder, over: Sweep, order: Index) -> Ramp:
    x = _rising(builder, over.arranged(builder, order))
    fill = np.full(len(order), x.stream.low)
    if over.overhangs and over.outside is not None:
        # Padding below every value counts only in a window that holds nothing else.
        least = min(np.minimum(np.maximum(x.ends()[0], x.low), x.high))
        if over.outside > least or not all(_taps_inside(over, axis).all() for axis in (0, 1)):
            x, fill = over.carried(builder, order)
    frame = (*over.extent, len(order))
    stream = builder.accumulate(
        net.Pool, [x.stream], frame, window=over.window, fill=fill, function="max"
    )
    return replace(x, stream=stream)


def _window_sum(builder: Builder, over: Sweep, order: Index, mean: bool) -> Ramp:
    x, fill = over.carried(builder, order)
    taps, frame = over.window.taps, (*over.extent, len(order))
    check_width(taps * magnitude(x.stream))
    sums = builder.accumulate(
        net.Pool, [x.stream], frame, window=over.window, fill=fill, function="sum"
    )
    if not mean:
        return Ramp(sums, x.slope, x.offset * taps)
    if over.outside is not None or not over.overhangs:
        return Ramp(sums, x.slope / taps, x.offset)
    # Only taps inside count. Taking the fill off every tap leaves those outside at zero.
    counts = [_taps_inside(over, axis) for axis in (0, 1)]
    if min(count.min() for count in counts) == 0:
        raise Refusal("averages a window that lies wholly outside its input")
    multiples = [math.lcm(*count.tolist()) for count in counts]
    check_width(2 * magnitude(sums) * math.prod(multiples))
    rows, columns = (multiple // count for multiple, count in zip(multiples, counts, strict=True))
    scaled = builder.accumulate(
        net.PositionScale, [sums], frame, zero_points=taps * fill, rows=rows, columns=columns
    )
    return Ramp(scaled, x.slope / math.prod(multiples), x.offset + x.slope * int(fill[0]))


def _taps_inside(over: Sweep, axis: int) -> Index:
    return np.asarray((~over.taps_outside(axis)).sum(axis=1))


def reduce(
    builder: Builder, operation: g.Reduce, operands: Sequence[Operand], result: g.Tensor
) -> Operand:
    (data,) = operands
    axes = sorted(operation.axes)
    if isinstance(data, Known):
        return _reduce_constant(data, operation.function, axes, result.shape)
    return _reduce(builder, data, operation.function, axes, result.shape)


def _vectors(index: Index, axes: Sequence[int]) -> Index:
    """One row for each result, which holds the elements along `axes`."""
    kept = [axis for axis in range(index.ndim) if axis not in axes]
    return index.transpose([*kept, *axes]).reshape(-1, math.prod(index.shape[a] for a in axes))


def _reduce_constant(data: Known, function: str, axes: Sequence[int], shape: g.Shape) -> Known:
    vectors = _vectors(data.exact(), axes)
    if function == "mean":
        return constants.from_numbers((vectors.sum(axis=1) / vectors.shape[1]).reshape(shape))
    return constants.from_numbers(getattr(np, function)(vectors, axis=1).reshape(shape))


def _reduce(
    builder: Builder, data: Value, function: str, axes: Sequence[int], shape: g.Shape
) -> Value:
    vectors = _vectors(data.index, axes)
    results, count = vectors.shape
    indices = function in ("argmax", "argmin")
    if count == 1 and not indices:
        return data.at(data.index.reshape(shape))
    steps = layout.strides(data.index)
    reduced = [steps[axis] for axis in axes if data.shape[axis] > 1]
    kept = [step for axis, step in enumerate(steps) if axis not in axes and step]
    innermost = max(reduced, default=0) < min(kept, default=math.inf)
    outermost = min(reduced, default=0) > max(kept, default=0)
    if not (indices or innermost or outermost) and len(axes) <= 2 and function != "min":
        size = tuple(extent if axis in axes else 1 for axis, extent in enumerate(data.shape))
        ones, none = (1,) * len(size), ((0, 0),) * len(size)
        sliding = g.Sliding(size, ones, ones, none, "ignore")
        kind = g.Pool(
            "max" if function == "max" else "sum" if function == "sum" else "mean", sliding
        )
        return _slide(builder, data, kind, shape)
    if not indices:
        vectors = vectors[:, layout.channel_order(vectors)]
    order = layout.channel_order(vectors.T)
    vectors = vectors[order]
    kind_of_layer: type[net.Layer]
    if indices or (innermost and (results > 1 or data.frame[2] == count)):
        kind_of_layer, wanted = (
            net.ChannelReduce,
            vectors.reshape(data.pixels_as((1, results, count))),
        )
        frame = (*wanted.shape[:2], 1)
    else:
        kind_of_layer, wanted = (
            net.GlobalPool,
            vectors.T.reshape(data.pixels_as((1, count, results))),
        )
        frame = (1, 1, results)
    ramp = _reduction(
        builder, arrange(builder, data, wanted), kind_of_layer, function, frame, count
    )
    return Value(ramp, np.argsort(order).astype(np.int32).reshape(shape))


def _reduction(
    builder: Builder,
    expression: Expression,
    kind: type[net.Layer],
    function: str,
    frame: Sequence[int],
    count: int,
) -> Ramp:
    common = kind is net.ChannelReduce
    if function in ("max", "min"):
        x = _rising(builder, expression, common=common)
        slope, offset, low, high = (c[:1] if common else c for c in columns(x))
        stream = builder.accumulate(kind, [x.stream], frame, function=function)
        return Ramp(stream, slope, offset, low, high, x.min_max)
    if function in ("argmax", "argmin"):
        x = carry(builder, expression, common=True)
        return Ramp(builder.accumulate(kind, [x.stream], frame, function=function))
    x = carry(builder, expression)
    if common and len(x.slope) > 1:
        even = carry(builder, Ramp(x.stream, x.slope), common=True)
        x = replace(even, offset=even.offset + x.offset)
    check_width(count * magnitude(x.stream))
    offset = column(spread(x.offset, count).sum()) if common else x.offset * count
    divisor = count if function == "mean" else 1
    stream = builder.accumulate(kind, [x.stream], frame, function="sum")
    return Ramp(stream, x.slope / divisor, offset / divisor)


def softmax(
    builder: Builder, operation: g.Softmax, operands: Sequence[Operand], result: g.Tensor
) -> Value:
    data, axes = streamed(builder, operands[0]), sorted(operation.axes)
    if result.format is None:
        raise NeedsFormat(len(operands))
    if isinstance(result.format, Logarithmic) or (found := grid_of(result.format))[1].size > 1:
        raise Refusal("needs one linear format for its whole result")
    grid = found[0]
    vectors = _vectors(data.index, axes)
    rows, columns = layout.channel_order(vectors.T), layout.channel_order(vectors)
    frame = data.pixels_as((1, len(rows), len(columns)))
    x = carry(
        builder, arrange(builder, data, vectors[np.ix_(rows, columns)].reshape(frame)), common=True
    )
    if x.stream.bits > SOFTMAX_INPUT_BITS:
        raise NeedsFormat(0)
    gain = 1 / grid.scale[0]
    # Each exponential is off by half a unit at most, and their sum is at least the first. So a
    # result is off by under half a code, or under a quarter where the zero point is off by a half.
    top = (
        2 ** (math.ceil(max(gain, 1) * (frame[2] + 1)).bit_length() + (not is_whole(grid.zero))) - 1
    )
    if top >= 2**48:
        raise Refusal("has a format whose steps are too fine for a softmax")
    exponentials = np.zeros(x.stream.high - x.stream.low + 1, np.int64)
    for distance in range(len(exponentials)):
        exponentials[distance] = round(top * functions.compute("exp", -distance * x.slope[0]))
        if not exponentials[distance]:
            break
    output = builder.stream("softmax", frame, grid.low, grid.high)
    builder.add(net.Softmax((x.stream,), output, exponentials, gain, int(nearest(grid.zero)[0])))
    builder.notes[builder.node] = (
        f"{builder.subject} is a softmax, which may differ from the specification by one code."
    )
    planes = layout.positions(vectors.shape)[np.ix_(np.argsort(rows), np.argsort(columns))]
    kept = [axis for axis in range(len(data.shape)) if axis not in axes]
    return Value(grid.meaning(output), index_from(planes, data.shape, kept, axes))
