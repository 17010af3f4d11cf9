"""Operations whose result has more pixels than their input."""

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from nnef_fpga.quant import graph as g
from nnef_fpga.quant import network as net
from nnef_fpga.quant.lower.operations.interpolation import interpolate
from nnef_fpga.quant.lower.operations.products import (
    Filter,
    convolve,
    data_and_weights,
    filter_of,
    ones,
)
from nnef_fpga.quant.lower.operations.shapes import with_padding
from nnef_fpga.quant.lower.operations.windows import (
    Pair,
    index_from,
    pair,
    planes_in,
    planes_of,
    sliding_axes,
    sweep,
    window_of,
)
from nnef_fpga.quant.lower.values import layout
from nnef_fpga.quant.lower.values.builder import Builder, frame_of
from nnef_fpga.quant.lower.values.carrying import carry
from nnef_fpga.quant.lower.values.expression import Ramp, combine, fixed
from nnef_fpga.quant.lower.values.formatting import streamed
from nnef_fpga.quant.lower.values.layout import Index
from nnef_fpga.quant.lower.values.rationals import common_unit
from nnef_fpga.quant.lower.values.value import Operand, Value, arrange


def deconv(
    builder: Builder, operation: g.Deconv, operands: Sequence[Operand], result: g.Tensor
) -> Value:
    data, weights = data_and_weights(builder, operands)
    inputs, outputs, *size = weights.shape
    groups = result.shape[1] // outputs

    def by_output(x: Index) -> Index:
        swapped = x.reshape(groups, inputs // groups, outputs, *size).swapaxes(1, 2)
        return swapped.reshape(groups * outputs, inputs // groups, *size)

    spatial = range(2, len(data.shape))
    window = window_of(operation.window, range(len(spatial)))
    filter = filter_of(weights.moved(by_output), groups, 1)
    planes, extent = planes_of(data, spatial, [0, 1]), pair(result.shape[2:], 1)
    value = _scatter(builder, data.at(planes), filter, window, extent, operation.window.border)
    return value.at(index_from(value.index, result.shape, spatial, [0, 1]))


def debox(
    builder: Builder, operation: g.Debox, operands: Sequence[Operand], result: g.Tensor
) -> Value:
    data, sliding = streamed(builder, operands[0]), operation.window
    weight = Fraction(1, math.prod(sliding.size) if operation.normalize else 1)
    if sliding.size == sliding.stride and set(sliding.dilation) == {1}:
        sources = [
            (np.arange(extent) + before) // stride
            for extent, stride, (before, _) in zip(
                result.shape, sliding.stride, sliding.padding, strict=True
            )
        ]
        if all(s[0] >= 0 and s[-1] < n for s, n in zip(sources, data.shape, strict=True)):
            # The windows tile the result, so each element is a copy.
            scaled = (
                combine("mul", data.expression, fixed(weight)) if weight != 1 else data.expression
            )
            return Value(scaled, data.index[np.ix_(*sources)], data.padding * weight, data.detour)
    spatial, others = sliding_axes(data, sliding)
    planes, window = planes_of(data, spatial, others), window_of(sliding, spatial)
    filter = ones(planes.shape[2], window.size, weight)
    extent = pair([result.shape[axis] for axis in spatial], 1)
    value = _scatter(builder, data.at(planes), filter, window, extent, sliding.border)
    return value.at(index_from(value.index, result.shape, spatial, others))


def _scatter(
    builder: Builder,
    data: Value,
    filter: Filter,
    window: net.Window,
    extent: Pair,
    border: g.Border,
) -> Value:
    """A transposed convolution of planes, without multiplying inserted zeros.

    Each phase of the stride is an ordinary convolution with a share of the taps. One layer computes
    all phases as channels, and the index of the result interleaves them.
    """
    outputs, _, _, inputs = filter.integers.shape
    (down, right), (rows, columns) = window.stride, window.size
    reach = [(window.size[a] - 1) * window.dilation[a] // window.stride[a] for a in (0, 1)]

    def by_phase(integers: Index) -> Index:
        repeated = integers.reshape(down, right, outputs, rows, columns, inputs)
        phases = np.zeros((down, right, outputs, reach[0] + 1, reach[1] + 1, inputs), np.int64)
        for row, column in np.ndindex(rows, columns):
            y, phase_y = divmod(row * window.dilation[0], down)
            x, phase_x = divmod(column * window.dilation[1], right)
            taps = repeated[phase_y, phase_x, :, row, column]
            phases[phase_y, phase_x, :, reach[0] - y, reach[1] - x] = taps
        return phases.reshape(-1, *phases.shape[3:])

    phased = filter.select(np.tile(np.arange(outputs), down * right)).moved(by_phase)

    first = [window.before[a] // window.stride[a] for a in (0, 1)]
    places = [np.arange(extent[a]) + window.before[a] % window.stride[a] for a in (0, 1)]
    cells = int(places[0][-1]) // down + 1, int(places[1][-1]) // right + 1
    gather = net.Window(
        (reach[0] + 1, reach[1] + 1), before=(reach[0] - first[0], reach[1] - first[1])
    )
    over = sweep(data, data.index, gather, cells, "constant" if border == "ignore" else border)
    ramp, planes = convolve(builder, over, phased)
    interleaved = planes.reshape(*cells, down, right, outputs).swapaxes(1, 2)
    detour = interleaved.reshape(cells[0] * down, cells[1] * right, outputs)
    return Value(ramp, detour[np.ix_(*places)], detour=detour)


def linear_upsample(
    builder: Builder, operation: g.LinearUpsample, operands: Sequence[Operand], result: g.Tensor
) -> Value:
    """Axis by axis: two neighbours, each times a weight that depends on the position."""
    data = with_padding(builder, streamed(builder, operands[0]), Fraction(0))
    spatial = range(2, len(data.shape))
    planes = planes_of(data, spatial, [0, 1])
    order = layout.channel_order(planes)
    zero = Fraction(0) if operation.border == "constant" else None
    ramp = carry(builder, arrange(builder, data, planes[..., order]), whole=zero)
    for axis, factor in enumerate(pair(operation.factor, 1)):
        if factor > 1:
            ramp = _interpolate(builder, ramp, axis, factor, operation)
    planes = planes_in(frame_of(ramp.stream), order)
    return Value(ramp, index_from(planes, result.shape, spatial, [0, 1]))


def _interpolate(
    builder: Builder, x: Ramp, axis: int, factor: int, operation: g.LinearUpsample
) -> Ramp:
    frame = frame_of(x.stream)
    count = frame[axis] * factor
    steps = np.array([Fraction(n) for n in range(count)])
    if operation.method == "aligned":
        places = steps * Fraction(frame[axis] - 1, count - 1)
    elif operation.method == "symmetric":
        places = (steps + Fraction(1, 2)) / factor - Fraction(1, 2)
    else:
        places = steps / factor
    border = "replicate" if operation.border == "ignore" else operation.border
    sources = layout.pad(np.arange(frame[axis]), [(1, 1)], border)
    before = (places // 1).astype(np.int64) + 1
    unit = common_unit([*(places % 1), Fraction(1)])
    far = (places % 1 // unit).astype(np.int64)
    taps = [(sources[before], unit.denominator - far), (sources[before + 1], far)]
    return interpolate(builder, x, axis, taps, unit.denominator)
