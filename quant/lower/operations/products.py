"""Convolutions and matrix products: sums of codes times constant weights."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnef_fpga.quant import graph as g
from nnef_fpga.quant import network as net
from nnef_fpga.quant.lower.operations.attention import product
from nnef_fpga.quant.lower.operations.borders import border_terms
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
from nnef_fpga.quant.lower.values import expression as ex
from nnef_fpga.quant.lower.values.builder import Builder, check_width, frame_of, magnitude
from nnef_fpga.quant.lower.values.constants import Known
from nnef_fpga.quant.lower.values.expression import Ramp
from nnef_fpga.quant.lower.values.formatting import streamed
from nnef_fpga.quant.lower.values.layout import Index
from nnef_fpga.quant.lower.values.problems import NeedsFormat, Refusal
from nnef_fpga.quant.lower.values.rationals import (
    Column,
    column,
    common_unit,
    compact,
    spread,
    take,
)
from nnef_fpga.quant.lower.values.routing import concatenate, route
from nnef_fpga.quant.lower.values.sums import total
from nnef_fpga.quant.lower.values.value import Operand, Value
from nnef_fpga.quant.network import Ints

RUN_TIME_FILTER = "has a filter that is computed at run time. Filters must be constant"

DENSE_WASTE = 2048
"""Groups get layers of their own once a dense filter would hold this many zeros for each."""


@dataclass(frozen=True, eq=False)
class Filter:
    """Weights `[out, row, column, in]` as integers, each output with a unit of its own.

    Output `o` reads the inputs of group `groups[o]`. The weights of a min/max format are not
    whole multiples of their step, so `shift` holds what each has on top: a filter of ones.
    """

    integers: Ints
    units: Column
    groups: Ints
    shift: "Filter | None" = None

    def select(self, outputs: Index) -> "Filter":
        shift = self.shift and self.shift.select(outputs)
        return Filter(self.integers[outputs], self.units[outputs], self.groups[outputs], shift)

    def moved(self, move: Callable[[Ints], Ints]) -> "Filter":
        """With each output's weights rearranged, or spread out between zeros."""
        shift = self.shift and self.shift.moved(move)
        return replace(self, integers=move(self.integers), shift=shift)


def filter_of(weights: Known, groups: int, operand: int) -> Filter:
    """From weights `[out, in / groups, ...]`, which are the node's input number `operand`."""
    whole, shifts = constants.without_shifts(weights)
    try:
        integers, units = constants.integer_rows(whole)
    except NeedsFormat:
        raise NeedsFormat(operand) from None
    outputs, inputs, *size = weights.shape
    integers = integers.reshape(outputs, inputs, *pair(size, 1)).transpose(0, 2, 3, 1)
    members = np.arange(outputs) // (outputs // groups)
    shift = None if shifts is None else Filter(np.ones_like(integers), shifts, members)
    return Filter(integers, units, members, shift)


def data_and_weights(builder: Builder, operands: Sequence[Operand]) -> tuple[Value, Known]:
    data, weights = operands
    if not isinstance(weights, Known):
        raise Refusal(RUN_TIME_FILTER)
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
    ramp, planes = convolve(builder, over, filter_of(weights, groups, 1))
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
        terms = _terms(builder, over, filter.select(order), filter.groups[order], net.Depthwise)
        return _sum(builder, terms), planes_in((*over.extent, outputs), order)
    min_max = filter.shift or any(map(_has_min_max, ex.terms(over.value.expression)))
    # The sums of min/max formats may be too wide to be joined, so those groups stay in one layer.
    if min_max or filter.integers.size * (groups - 1) < DENSE_WASTE * groups:

        def with_zeros(integers: Ints) -> Ints:
            dense = np.zeros((outputs, height, width, groups, inputs), integers.dtype)
            dense[np.arange(outputs), :, :, filter.groups] = integers
            return dense.reshape(outputs, height, width, -1)

        whole = filter.moved(with_zeros) if groups > 1 else filter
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


def _has_min_max(term: ex.Expression) -> bool:
    return isinstance(term, Ramp) and term.min_max


def _dense(builder: Builder, over: Sweep, filter: Filter, channels: Index) -> Ramp:
    order = np.argsort(np.argsort(layout.channel_order(over.planes))[channels])
    in_order = layout.is_identity(order, len(order))
    ordered = filter.moved(
        np.ascontiguousarray if in_order else partial(np.take, indices=order, axis=3)
    )
    return _sum(builder, _terms(builder, over, ordered, channels[order], net.Conv))


def _sum(builder: Builder, terms: list[Ramp]) -> Ramp:
    return terms[0] if len(terms) == 1 else total(builder, terms, wide=True)


def _terms(
    builder: Builder, over: Sweep, filter: Filter, channels: Index, kind: type[net.Windowed]
) -> list[Ramp]:
    """The products of the integers, and what the zero points of min/max formats add to them."""
    x, fill = over.carried_narrow(builder, channels)
    depthwise = kind is net.Depthwise
    products = _depthwise_products if depthwise else _dense_products
    terms = [products(builder, over, x, fill, filter.integers, filter.units)]
    if shift := filter.shift:
        terms.append(
            products(builder, over, x, fill, shift.integers, shift.units)
            if depthwise
            else _shared_products(builder, over, x, fill, shift)
        )
    if over.overhangs and over.outside is not None:
        gaps = compact(over.outside - (fill.astype(object) * x.slope + x.offset))
        if gaps.any():
            parts = [filter, shift] if shift else [filter]
            missing: Any = sum(_weighted(p.integers, gaps, depthwise) * p.units for p in parts)
            terms += border_terms(builder, over, np.moveaxis(missing, -1, 0))
    return terms


def _weighted(integers: Ints, reals: Column, depthwise: bool) -> NDArray[Any]:
    """`[row, column, output]`: each tap's sum of products with one real number a channel."""
    if depthwise or len(reals) == 1:
        return np.moveaxis(integers.sum(axis=3), 0, -1).astype(object) * reals
    return np.moveaxis(integers.astype(object) @ reals, 0, -1)


def _dense_products(
    builder: Builder, over: Sweep, x: Ramp, fill: Ints, weights: Ints, units: Column
) -> Ramp:
    if len(x.offset) == 1:
        offset = weights.sum(axis=(1, 2, 3)).astype(object) * x.offset
    else:
        offset = weights.sum(axis=(1, 2)).astype(object) @ x.offset
    # Scales that differ between input channels can only go into the weights.
    unit = common_unit(x.slope)
    ratios = x.slope // unit
    reach = max(int(np.abs(row).sum()) for row in weights)
    check_width(max(reach, 1) * max(ratios) * magnitude(x.stream))
    if len(ratios) > 1:
        weights = weights * ratios.astype(np.int64)
    frame = (*over.extent, len(weights))
    stream = builder.accumulate(
        net.Conv, [x.stream], frame, window=over.window, fill=fill, weights=weights
    )
    return Ramp(stream, compact(units * unit), compact(units * offset))


def _shared_products(builder: Builder, over: Sweep, x: Ramp, fill: Ints, filter: Filter) -> Ramp:
    """As `_dense_products`, with one sum for all outputs whose integers are the same."""
    distinct, which = np.unique(filter.integers, axis=0, return_inverse=True)
    sums = _dense_products(builder, over, x, fill, distinct, column(1))
    wanted = layout.positions(frame_of(sums.stream))[..., which.ravel()]
    slope, offset = (filter.units * take(c, which.ravel()) for c in (sums.slope, sums.offset))
    return Ramp(route(builder, sums.stream, wanted), compact(slope), compact(offset))


def _depthwise_products(
    builder: Builder, over: Sweep, x: Ramp, fill: Ints, integers: Ints, units: Column
) -> Ramp:
    weights = np.ascontiguousarray(integers[..., 0])
    reach = int(np.abs(weights).sum(axis=(1, 2)).max())
    check_width(reach * magnitude(x.stream))
    frame = (*over.extent, len(weights))
    stream = builder.accumulate(
        net.Depthwise, [x.stream], frame, window=over.window, fill=fill, weights=weights
    )
    offset = weights.sum(axis=(1, 2)).astype(object) * x.offset
    return Ramp(stream, compact(units * x.slope), compact(units * offset))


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
        assert isinstance(left, Value) and isinstance(right, Value)
        return product(builder, operation, left, right, result.shape)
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
    filter = filter_of(weights.moved(lambda x: x.reshape(-1, depth)), groups, operand)
    ramp, planes = convolve(builder, over, filter)
    products = planes.reshape(len(rows), groups, outputs)[np.argsort(order)].transpose(1, 0, 2)
    index = products.reshape(*batch, -1, outputs)
    return Value(ramp, index.swapaxes(-1, -2) if operand == 0 else index)


def ones(channels: int, size: tuple[int, int], unit: Fraction) -> Filter:
    """A depthwise filter whose weights are all `unit`."""
    return Filter(
        np.ones((channels, *size, 1), np.int64), spread(column(unit), channels), np.arange(channels)
    )
