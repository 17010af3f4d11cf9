"""Weighted sums of two neighbouring pixels, which need no matrix engine."""

from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from nnef_fpga.quant import network as net
from nnef_fpga.quant.lower.values import layout
from nnef_fpga.quant.lower.values.builder import Builder, check_width, frame_of, magnitude
from nnef_fpga.quant.lower.values.carrying import carry
from nnef_fpga.quant.lower.values.constants import Known
from nnef_fpga.quant.lower.values.expression import Ramp
from nnef_fpga.quant.lower.values.layout import Index
from nnef_fpga.quant.lower.values.rationals import nearest, spread
from nnef_fpga.quant.lower.values.routing import route
from nnef_fpga.quant.lower.values.sums import total
from nnef_fpga.quant.lower.values.value import Value, settle_naturally
from nnef_fpga.quant.network import Ints

Tap = tuple[Index, Ints]
"""For each pixel of a result along one axis: the one that it reads, or padding, and its weight."""


def interpolate(builder: Builder, x: Ramp, axis: int, taps: Sequence[Tap], whole: int) -> Ramp:
    """The weighted mean along the frame's `axis`. Each pixel's weights add up to `whole`.

    If a tap reads padding, which is zero, then `x` must have a whole code for zero.
    """
    frame = frame_of(x.stream)
    # Any whole code will do as the centre, unless a border reads zeros; then it is that of zero.
    centre = nearest(x.code_of(Fraction(0)))
    if all(sources.min() >= 0 for sources, _ in taps):
        centre = np.clip(centre, x.stream.low, x.stream.high)
    check_width((magnitude(x.stream) + max(abs(centre))) * whole)
    terms = []
    for sources, weights in taps:
        if not weights.any():
            continue
        picked = layout.positions(frame).take(_inside(sources), axis)
        stream = route(builder, x.stream, picked)
        factors = [np.ones(extent, np.int64) for extent in picked.shape[:2]]
        factors[axis] = weights * (sources >= 0)
        scaled = builder.accumulate(
            net.PositionScale,
            [stream],
            picked.shape,
            rows=factors[0],
            columns=factors[1],
            zero_points=spread(centre, frame[2]).astype(np.int64),
        )
        terms.append(Ramp(scaled))
    return Ramp(total(builder, terms).stream, x.slope / whole, x.offset + x.slope * centre)


def _inside(sources: Index) -> Index:
    """Replaces padding, whose weight is zero, with the nearest real neighbour."""
    return np.maximum.accumulate(np.maximum(sources, 0)) if sources.min() < 0 else sources


def taps_of(matrix: Ints) -> list[Tap] | None:
    """The two taps of a matrix `[out, in]` that resamples a line of pixels; None for any other."""
    outputs, depth = matrix.shape
    sums = matrix.sum(axis=1)
    if min(outputs, depth) < 2 or matrix.min() < 0 or not (sums == sums[0]).all() or not sums[0]:
        return None
    first = (matrix > 0).argmax(axis=1)
    second = np.minimum(first + 1, depth - 1)
    near = matrix[np.arange(outputs), first]
    far = matrix[np.arange(outputs), second] * (second > first)
    if (near + far != sums).any() or (np.diff(first) < 0).any():
        return None
    return [(first, near), (second, far)]


def as_resize(builder: Builder, vectors: Value, weights: Known) -> Value | None:
    """The products of `vectors[..., in]` and `weights[..., out, in]`, if they are a linear resize.

    NNEF has no other way to say one whose ratio is not whole. The vectors must be rows or columns
    of the frame.
    """
    outputs, depth = weights.shape[-2:]
    uniform = weights.formatted and weights.shift is None and len(weights.scale) == 1
    if not uniform or weights.codes.size != outputs * depth:
        return None
    taps = taps_of(weights.codes.reshape(outputs, depth))
    if taps is None:
        return None
    vectors = settle_naturally(builder, vectors)
    height, width, channels = frame = vectors.frame
    starts = vectors.index[..., :1]
    for axis, step in enumerate((width * channels, channels)):
        if frame[axis] == depth and np.array_equal(vectors.index, starts + step * np.arange(depth)):
            whole = int(taps[0][1][0] + taps[1][1][0])
            mean = interpolate(builder, carry(builder, vectors.expression), axis, taps, whole)
            gain = weights.scale * whole
            place = list(np.unravel_index(starts, (height, width, channels)))
            place[axis] = np.arange(outputs)
            index = np.ravel_multi_index(place, frame_of(mean.stream)).astype(np.int32)
            return Value(Ramp(mean.stream, mean.slope * gain, mean.offset * gain), index)
    return None
