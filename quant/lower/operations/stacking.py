"""Windows over a batch, or over more than two axes, as windows over one tall image."""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np

from nnef_fpga.quant import graph as g
from nnef_fpga.quant.lower.operations import pooling, products
from nnef_fpga.quant.lower.operations.shapes import with_padding
from nnef_fpga.quant.lower.values import layout
from nnef_fpga.quant.lower.values.builder import Builder
from nnef_fpga.quant.lower.values.constants import Known
from nnef_fpga.quant.lower.values.formatting import streamed
from nnef_fpga.quant.lower.values.layout import Index
from nnef_fpga.quant.lower.values.problems import Refusal
from nnef_fpga.quant.lower.values.value import Operand, Value


def conv(
    builder: Builder, operation: g.Conv, operands: Sequence[Operand], result: g.Tensor
) -> Value:
    data, weights = operands
    rank = len(data.shape)
    if not isinstance(weights, Known) or rank < 3 or (rank <= 4 and data.shape[0] == 1):
        return products.conv(builder, operation, operands, result)
    value = with_padding(builder, streamed(builder, data), Fraction(0))
    if rank == 4:
        return _images_in_a_column(builder, operation, value, weights, result)
    if rank == 3:
        return _signals_as_rows(builder, operation, value, weights, result)
    return _depth_as_batch(builder, operation, value, weights, result)


def _signals_as_rows(
    builder: Builder, operation: g.Conv, data: Value, weights: Known, result: g.Tensor
) -> Value:
    w, (batch, outputs, length) = operation.window, result.shape
    window = g.Sliding(
        (1, *w.size), (1, *w.stride), (1, *w.dilation), ((0, 0), *w.padding), w.border
    )
    rows = products.conv(
        builder,
        replace(operation, window=window),
        [data.at(data.index.swapaxes(0, 1)[None]), weights.moved(lambda x: x[:, :, None])],
        replace(result, shape=(1, outputs, batch, length)),
    )
    return rows.at(rows.index[0].swapaxes(0, 1))


def _images_in_a_column(
    builder: Builder, operation: g.Conv, data: Value, weights: Known, result: g.Tensor
) -> Value:
    """Each image has its own rows of padding. Results that straddle two images are dropped."""
    window, (batch, outputs, height, width) = operation.window, result.shape
    index = _padded(data.index, window, height)
    pitch = -(-index.shape[2] // window.stride[0])
    # The rows that make an image's height a multiple of the stride may hold anything.
    rows = np.minimum(np.arange(pitch * window.stride[0]), index.shape[2] - 1)
    column = index[:, :, rows].swapaxes(0, 1).reshape(1, index.shape[1], -1, index.shape[3])
    tall = products.conv(
        builder,
        replace(operation, window=replace(window, padding=((0, 0), window.padding[1]))),
        [data.at(column), weights],
        replace(result, shape=(1, outputs, (batch - 1) * pitch + height, width)),
    )
    kept = np.arange(batch)[:, None] * pitch + np.arange(height)
    return tall.at(tall.index[0][:, kept].swapaxes(0, 1))


def _depth_as_batch(
    builder: Builder, operation: g.Conv, data: Value, weights: Known, result: g.Tensor
) -> Value:
    """Each slice of the result is a convolution, whose channels are those of several slices."""
    w, (batch, outputs, depth, *extents) = operation.window, result.shape
    if data.index.size // data.shape[2] * depth * w.size[0] > layout.MAX_ELEMENTS:
        raise Refusal(f"reads more than {layout.MAX_ELEMENTS:,} elements along its third axis")
    taps = np.arange(depth)[:, None] * w.stride[0] + np.arange(w.size[0]) * w.dilation[0]
    slices = np.moveaxis(_padded(data.index, w, depth)[:, :, taps], 2, 1)
    window = g.Sliding(w.size[1:], w.stride[1:], w.dilation[1:], w.padding[1:], w.border)
    flat = conv(
        builder,
        replace(operation, window=window),
        [
            data.at(slices.reshape(batch * depth, -1, *data.shape[3:])),
            weights.moved(lambda x: x.reshape(outputs, -1, *window.size)),
        ],
        replace(result, shape=(batch * depth, outputs, *extents)),
    )
    return flat.at(flat.index.reshape(batch, depth, outputs, *extents).swapaxes(1, 2))


def _padded(index: Index, window: g.Sliding, count: int) -> Index:
    """All that `count` windows reach along the first spatial axis, their padding included."""
    reach = (count - 1) * window.stride[0] + (window.size[0] - 1) * window.dilation[0] + 1
    before = window.padding[0][0]
    ends = before, reach - before - index.shape[2]
    padding = [ends if axis == 2 else (0, 0) for axis in range(index.ndim)]
    return layout.pad(index, padding, window.border)


def pool(
    builder: Builder, operation: g.Pool, operands: Sequence[Operand], result: g.Tensor
) -> Operand:
    """Sums, means and maxima are separable, so the two last axes go first and the others follow."""
    (data,), window = operands, operation.window
    axes = zip(window.size, window.stride, window.padding, strict=True)
    sliding = [a for a, (size, step, ends) in enumerate(axes) if size * step > 1 or any(ends)]
    whole = all(window.size[axis] == data.shape[axis] for axis in sliding)
    if len(sliding) <= 2 or (whole and set(window.padding) == {(0, 0)}):
        return pooling.pool(builder, operation, operands, result)
    shape = tuple(
        result.shape[axis] if axis in sliding[-2:] else extent
        for axis, extent in enumerate(data.shape)
    )
    first, rest = (
        replace(operation, window=_only(window, a)) for a in (sliding[-2:], sliding[:-2])
    )
    planes = pooling.pool(builder, first, operands, replace(result, shape=shape))
    return pool(builder, rest, [planes], result)


def _only(window: g.Sliding, axes: Sequence[int]) -> g.Sliding:
    every = range(len(window.size))
    size, stride, dilation = (
        tuple(values[axis] if axis in axes else 1 for axis in every)
        for values in (window.size, window.stride, window.dilation)
    )
    padding = tuple(window.padding[axis] if axis in axes else (0, 0) for axis in every)
    return g.Sliding(size, stride, dilation, padding, window.border)
