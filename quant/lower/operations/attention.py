"""Products of two matrices that are both computed at run time, as in attention."""

from fractions import Fraction

import numpy as np

from nnef_fpga.quant import graph as g
from nnef_fpga.quant import network as net
from nnef_fpga.quant.lower.values import layout
from nnef_fpga.quant.lower.values.builder import Builder, check_width, frame_of, magnitude
from nnef_fpga.quant.lower.values.carrying import carry, carry_with_fill
from nnef_fpga.quant.lower.values.expression import Ramp
from nnef_fpga.quant.lower.values.layout import Index
from nnef_fpga.quant.lower.values.value import Value, arrange


def product(
    builder: Builder, operation: g.MatMul, left: Value, right: Value, shape: g.Shape
) -> Value:
    """One side flows past the other, which is stored and may come in either order.

    A side flows if it is sent along the axis that is summed, so that nothing is transposed.
    """
    batch = shape[:-2]
    # Both as [row, head, depth].
    rows, columns = (
        np.broadcast_to(vectors, (*batch, *vectors.shape[-2:]))
        .reshape(-1, *vectors.shape[-2:])
        .swapaxes(0, 1)
        for vectors in (
            left.index.swapaxes(-1, -2) if operation.transpose_a else left.index,
            right.index if operation.transpose_b else right.index.swapaxes(-1, -2),
        )
    )
    if _along_depth(rows) or not _along_depth(columns):
        ramp, index = _multiply(builder, left.at(rows), right.at(columns))
    else:
        ramp, index = _multiply(builder, right.at(columns), left.at(rows))
        index = index.swapaxes(0, 2)
    return Value(ramp, index.swapaxes(0, 1).reshape(shape))


def _along_depth(vectors: Index) -> bool:
    across, _, along = layout.strides(vectors)
    return not across or along < across


def _multiply(builder: Builder, flowing: Value, stored: Value) -> tuple[Ramp, Index]:
    """The sums, and their index `[flowing row, head, stored row]`."""
    _, heads, depth = flowing.shape
    # Each axis is taken in the order in which a stream has it already.
    rows, columns = (layout.channel_order(side.index.T) for side in (flowing, stored))
    summed = layout.channel_order(flowing.index)
    first, second = flowing.index[rows][..., summed], stored.index[columns][..., summed]
    transposed = _along_depth(second)
    x, x_zero = _centred(builder, flowing, first)
    y, y_zero = _centred(builder, stored, second if transposed else second.T)
    check_width(4 * depth * magnitude(x.stream) * magnitude(y.stream))
    sums = builder.accumulate(
        net.MatMul,
        [x.stream, y.stream],
        (*frame_of(x.stream)[:2], len(columns)),
        heads=heads,
        transposed=transposed,
        zero_points=(x_zero, y_zero),
    )
    index = layout.positions((len(rows), heads, len(columns)))
    return Ramp(sums, x.slope * y.slope), index[np.argsort(rows)][..., np.argsort(columns)]


def _centred(builder: Builder, value: Value, wanted: Index) -> tuple[Ramp, int]:
    """The positions `wanted` as one line for all channels, and its code for zero."""
    frame = value.pixels_as((1, wanted.size // wanted.shape[2], wanted.shape[2]))
    expression = arrange(builder, value, wanted.reshape(frame))
    line = carry(builder, expression, whole=Fraction(0), common=True)
    line, zeros = carry_with_fill(builder, line, Fraction(0))
    return line, int(zeros[0])
