"""Convolutions and matrix products: sums of codes times constant weights."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from nnef_fpga.quant import graph as g
from nnef_fpga.quant import network as net
from nnef_fpga.quant.lower.operations.interpolation import as_resize
from nnef_fpga.quant.lower.operations.windows import (
    Sweep,
    index_from,
    pair,
    planes_in,
    planes_of,
    sweep,
    window_of,
)
from nnef_fpga.quant.lower.values import constants, layout
from nnef_fpga.quant.lower.values.builder import Builder, check_width, magnitude
from nnef_fpga.quant.lower.values.constants import Known
from nnef_fpga.quant.lower.values.expression import Ramp
from nnef_fpga.quant.lower.values.formatting import streamed
from nnef_fpga.quant.lower.values.layout import Index
from nnef_fpga.quant.lower.values.problems import NeedsFormat, Refusal
from nnef_fpga.quant.lower.values.rationals import Column, column, common_unit, compact, spread
from nnef_fpga.quant.lower.values.routing import concatenate
from nnef_fpga.quant.lower.values.value import Operand, Value
from nnef_fpga.quant.network import Ints

DENSE_WASTE = 2048
"""Groups get layers of their own once a dense filter would hold this many zeros for each."""


@dataclass(frozen=True, eq=False)
class Filter:
    """Weights `[out, row, column, in]` as integers, each output with a unit of its own.

    Output `o` reads the inputs of group `groups[o]`. An integer may be off by `error`.
    """

    integers: Ints
    units: Column
    groups: Ints
    error: float = 0.0

    def select(self, outputs: Index) -> "Filter":
        return Filter(self.integers[outputs], self.units[outputs], self.groups[outputs], self.error)


def filter_of(builder: Builder, weights: Known, groups: int, operand: int) -> Filter:
    """From weights `[out, in / groups, ...]`, which are the node's input number `operand`."""
    try:
        integers, units, error = constants.integer_rows(weights, builder.refinement)
    except NeedsFormat:
        raise NeedsFormat(operand) from None
    outputs, inputs, *size = weights.shape
    integers = integers.reshape(outputs, inputs, *pair(size, 1)).transpose(0, 2, 3, 1)
    return Filter(integers, units, np.arange(outputs) // (outputs // groups), error)


def data_and_weights(builder: Builder, operands: Sequence[Operand]) -> tuple[Value, Known]:
    data, weights = operands
    if not isinstance(weights, Known):
        raise Refusal("has a filter that is computed at run time. Filters must be constant")
    if data.shape[0] != 1:
        raise Refusal(f"has a batch of {data.shape[0]}. Export the model with a batch of 1")
    return streamed(builder, data), weights


def conv(
    builder: Builder, operation: g.Conv, operands: Sequence[Operand], result: g.Tensor
) -> Value:
    data, weights = data_and_weights(builder, operands)
    spatial = range(2, len(data.shape))
    window = window_of(operation.window, range(len(spatial)))
    border = "constant" if operation.window.border == "ignore" else operation.window.border
    over = sweep(data, planes_of(data, spatial, [0, 1]), window, pair(result.shape[2:], 1), border)
    groups = data.shape[1] // weights.shape[1]
    ramp, planes = convolve(builder, over, filter_of(builder, weights, groups, 1))
    return Value(ramp, index_from(planes, result.shape, spatial, [0, 1]))


def convolve(builder: Builder, over: Sweep, filter: Filter) -> tuple[Ramp, Index]:
    """The sums, and their planes `[y, x, output]`."""
    outputs, height, width, inputs = filter.integers.shape
    channels = over.planes.shape[2]
    groups = channels // inputs
    if inputs == 1 and groups > 1:
        rank = np.argsort(layout.channel_order(over.planes))
        order = np.argsort(rank[filter.groups], kind="stable")
        if outputs > channels:
            order = np.arange(outputs)
        ramp = _depthwise(builder, over, filter.select(order))
        return ramp, planes_in((*over.extent, outputs), order)
    if filter.integers.size * (groups - 1) < DENSE_WASTE * groups:
        dense = np.zeros((outputs, height, width, groups, inputs), np.int64)
        dense[np.arange(outputs), :, :, filter.groups] = filter.integers
        whole = replace(filter, integers=dense.reshape(outputs, height, width, -1))
        ramp = _dense(builder, over, whole, np.arange(channels))
        return ramp, layout.positions((*over.extent, outputs))
    members = [np.flatnonzero(filter.groups == group) for group in range(groups)]
    parts = [
        _dense(builder, over, filter.select(rows), np.arange(inputs) + group * inputs)
        for group, rows in enumerate(members)
    ]
    slope = np.concatenate([spread(part.slope, part.stream.channels) for part in parts])
    offset = np.concatenate([spread(part.offset, part.stream.channels) for part in parts])
    ramp = Ramp(concatenate(builder, [part.stream for part in parts]), slope, offset)
    return ramp, planes_in((*over.extent, outputs), np.concatenate(members))


def _dense(builder: Builder, over: Sweep, filter: Filter, channels: Index) -> Ramp:
    order = np.argsort(np.argsort(layout.channel_order(over.planes))[channels])
    x, fill, fill_error = over.carried(builder, channels[order])
    weights = np.ascontiguousarray(filter.integers[..., order])
    sums = weights.sum(axis=(1, 2))
    if len(x.offset) == 1:
        offset = sums.sum(axis=1).astype(object) * x.offset
    else:
        offset = sums.astype(object) @ x.offset
    # Scales that differ between input channels can only go into the weights.
    unit = common_unit(x.slope)
    ratios = x.slope // unit
    reach = int(np.abs(weights).sum(axis=(1, 2, 3)).max())
    check_width(max(reach, 1) * max(ratios) * magnitude(x.stream))
    if len(ratios) > 1:
        weights = weights * ratios.astype(np.int64)
    frame = (*over.extent, len(weights))
    stream = builder.accumulate(
        net.Conv, [x.stream], frame, window=over.window, fill=fill, weights=weights
    )
    error = reach * fill_error + filter.error * weights[0].size * _largest_code(x)
    builder.approximated(stream, error * max(ratios))
    return Ramp(stream, compact(filter.units * unit), compact(filter.units * offset))


def _depthwise(builder: Builder, over: Sweep, filter: Filter) -> Ramp:
    x, fill, fill_error = over.carried(builder, filter.groups)
    weights = np.ascontiguousarray(filter.integers[..., 0])
    reach = int(np.abs(weights).sum(axis=(1, 2)).max())
    check_width(reach * magnitude(x.stream))
    frame = (*over.extent, len(weights))
    stream = builder.accumulate(
        net.Depthwise, [x.stream], frame, window=over.window, fill=fill, weights=weights
    )
    builder.approximated(
        stream, reach * fill_error + filter.error * weights[0].size * _largest_code(x)
    )
    offset = weights.sum(axis=(1, 2)).astype(object) * x.offset
    return Ramp(stream, compact(filter.units * x.slope), compact(filter.units * offset))


def _largest_code(x: Ramp) -> float:
    """The largest distance of a code from the code of zero."""
    zero = x.code_of(Fraction(0))
    return float(max(max(zero) - x.stream.low, x.stream.high - min(zero)))


def matmul(
    builder: Builder, operation: g.MatMul, operands: Sequence[Operand], result: g.Tensor
) -> Operand:
    """A product with a constant is a 1x1 convolution, whose pixels are the other side's vectors."""
    left, right = operands
    if isinstance(left, Known) and isinstance(right, Known):
        a = left.exact().swapaxes(-1, -2) if operation.transpose_a else left.exact()
        b = right.exact().swapaxes(-1, -2) if operation.transpose_b else right.exact()
        return constants.from_numbers(a @ b)
    if isinstance(left, Value) and isinstance(right, Known):
        data, weights, operand = left, right, 1
        swap_data, swap_weights = operation.transpose_a, not operation.transpose_b
    elif isinstance(left, Known) and isinstance(right, Value):
        data, weights, operand = right, left, 0
        swap_data, swap_weights = not operation.transpose_b, operation.transpose_a
    else:
        raise Refusal("multiplies two matrices that are computed at run time. One must be constant")
    vectors = data.index.swapaxes(-1, -2) if swap_data else data.index
    weights = weights.moved(lambda x: x.swapaxes(-1, -2) if swap_weights else x)
    outputs, depth = weights.shape[-2:]
    batch = result.shape[:-2]
    vectors = np.broadcast_to(vectors, (*batch, *vectors.shape[-2:]))
    if operand == 1 and (resized := as_resize(builder, data.at(vectors), weights)) is not None:
        return resized
    groups = 1
    if math.prod(weights.shape[:-2]) > 1:
        # Each matrix of a batch is one group.
        groups = math.prod(batch)
        weights = weights.moved(lambda x: np.broadcast_to(x, (*batch, outputs, depth)))
    rows = vectors.reshape(groups, -1, depth).transpose(1, 0, 2).reshape(-1, groups * depth)
    order = np.argsort(rows.max(axis=1), kind="stable")
    frame = data.pixels_as((1, len(rows), groups * depth))
    over = Sweep(data, rows[order].reshape(frame), net.Window(), frame[:2], None)
    filter = filter_of(builder, weights.moved(lambda x: x.reshape(-1, depth)), groups, operand)
    ramp, planes = convolve(builder, over, filter)
    products = planes.reshape(len(rows), groups, outputs)[np.argsort(order)].transpose(1, 0, 2)
    index = products.reshape(*batch, -1, outputs)
    return Value(ramp, index.swapaxes(-1, -2) if operand == 0 else index)


def ones(channels: int, size: tuple[int, int], unit: Fraction) -> Filter:
    """A depthwise filter whose weights are all `unit`."""
    return Filter(
        np.ones((channels, *size, 1), np.int64), spread(column(unit), channels), np.arange(channels)
    )
