"""Rows of a constant table, chosen by indices that are computed at run time: an embedding."""

import math
from collections.abc import Sequence

import numpy as np

from nnef_fpga.quant import graph as g
from nnef_fpga.quant import network as net
from nnef_fpga.quant.lower.values import constants, layout
from nnef_fpga.quant.lower.values.builder import Builder
from nnef_fpga.quant.lower.values.carrying import carry
from nnef_fpga.quant.lower.values.constants import Known
from nnef_fpga.quant.lower.values.expression import Ramp
from nnef_fpga.quant.lower.values.formatting import streamed
from nnef_fpga.quant.lower.values.problems import NeedsFormat, Refusal
from nnef_fpga.quant.lower.values.value import Operand, Value, arrange


def gather(
    builder: Builder, operation: g.Gather, operands: Sequence[Operand], result: g.Tensor
) -> Value:
    """Each index is a pixel, repeated in all channels, and each channel has a table of its own."""
    (table, given), axis = operands, operation.axis
    if not isinstance(table, Known):
        raise Refusal("takes indices into a tensor that is computed at run time")
    indices, rows = streamed(builder, given), table.shape[axis]
    width = math.prod(table.shape) // rows
    order = np.argsort(indices.index, axis=None, kind="stable")
    frame = indices.pixels_as((1, len(order), width))
    wanted = np.repeat(indices.index.ravel()[order], width).reshape(frame)
    x = carry(builder, arrange(builder, indices, wanted), common=True)
    least, most = (end[0] for end in x.ends())
    if x.slope[0] % 1 or x.offset[0] % 1 or least < 0 or most >= rows:
        raise Refusal(
            f"has indices that may be other than 0 to {rows - 1}. Make them an integer input"
        )
    reached = np.arange(int(least), int(most) + 1, int(x.slope[0]))
    columns = table.moved(lambda a: np.moveaxis(a, axis, -1).reshape(width, rows)[:, reached])
    columns, shifts = constants.without_shifts(columns)
    try:
        entries, units = constants.integer_rows(columns)
    except NeedsFormat:
        raise NeedsFormat(0) from None
    output = builder.stream("rows", frame, entries.min(), entries.max())
    builder.add(net.Table((x.stream,), output, entries))
    found = layout.positions((len(order), width))[np.argsort(order)]
    before = math.prod(table.shape[:axis])
    index = found.reshape(len(order), before, -1).swapaxes(0, 1).reshape(result.shape)
    return Value(Ramp(output, units, units * 0 if shifts is None else shifts), index)
