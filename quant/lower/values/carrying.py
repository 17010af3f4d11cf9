"""Turns a value without a format into whole numbers that stand for it exactly."""

from dataclasses import replace
from fractions import Fraction

import numpy as np

from nnef_fpga.quant.lower.values import expression as ex
from nnef_fpga.quant.lower.values.builder import Builder, check_narrow
from nnef_fpga.quant.lower.values.expression import Expression, Ramp
from nnef_fpga.quant.lower.values.grid import Grid
from nnef_fpga.quant.lower.values.problems import NeedsFormat
from nnef_fpga.quant.lower.values.rationals import (
    Column,
    column,
    common_unit,
    common_units,
    compact,
    is_finite,
    is_whole,
    spread,
)
from nnef_fpga.quant.lower.values.rounding import TABLE_BITS, round_to
from nnef_fpga.quant.network import Ints

CARRIED_BITS = 32
"""The widest stream that is made only to carry an unformatted value."""

MIN_MAX_BITS = 56
"""The same for the codes of a min/max format, which need steps so fine that zero is one of them."""


def carry(
    builder: Builder, expression: Expression, *, whole: Fraction | None = None, common: bool = False
) -> Ramp:
    """The value as a rising line without a clamp.

    The real number `whole` gets a whole code. With `common`, all channels share one line.
    """
    if isinstance(expression, Ramp) and _is_carried(expression, whole, common):
        slope, offset = compact(expression.slope), compact(expression.offset)
        return Ramp(expression.stream, slope, offset, min_max=expression.min_max)
    reached = _landmarks(expression)
    origin = reached[0][:1] if common else reached[0]
    if whole is not None:
        origin = column(whole)
    distances = [values - origin for values in reached]
    unit = column(common_unit(np.concatenate(distances))) if common else common_units(*distances)
    codes = np.concatenate([distance / unit for distance in distances])
    bits = MIN_MAX_BITS if _has_min_max(expression) else CARRIED_BITS
    if max(codes) - min(codes) >= 2**bits or max(abs(codes)) >= 2**bits:
        raise NeedsFormat
    grid = Grid(compact(unit), compact(-origin / unit), int(min(codes)), int(max(codes)))
    return grid.meaning(round_to(builder, expression, grid))


def _is_carried(ramp: Ramp, whole: Fraction | None, common: bool) -> bool:
    if ramp.clamped or not (ramp.slope > 0).all():
        return False
    if common and len(ex.kinds([ramp.slope, ramp.offset])) > 1:
        return False
    return whole is None or is_whole(ramp.code_of(whole))


def _landmarks(expression: Expression) -> list[Column]:
    """Values that include the extremes, and whose differences generate all others."""
    if isinstance(expression, Ramp):
        least, most = expression.ends()
        step = column([abs(slope) or 1 for slope in expression.slope])
        entry = least - (least - np.maximum(least, expression.low)) // step * step
        inner = [np.minimum(values, most) for values in (entry, entry + step)]
        return [
            np.minimum(np.maximum(values, expression.low), expression.high)
            for values in (*inner, least, most)
        ]
    sources = ex.streams(expression)
    if len(sources) > 1 or sources[0].bits > TABLE_BITS:
        raise NeedsFormat
    source, rows = sources[0], []
    for channel in range(len(ex.kinds(ex.columns(expression)))):
        codes = range(source.low, source.high + 1)
        row = column([ex.evaluate(expression, channel, {source: code}) for code in codes])
        if not is_finite(row):
            raise NeedsFormat
        if max(row) - min(row) >= 2**CARRIED_BITS * common_unit(row - row[0]):
            raise NeedsFormat
        rows.append(row)
    return list(np.array(rows).T)


def carry_with_fill(builder: Builder, expression: Expression, real: Fraction) -> tuple[Ramp, Ints]:
    """The value carried, and each channel's code for `real`, which lies in the stream's range."""
    ramp = carry(builder, expression, whole=real)
    check_narrow([ramp.stream])
    fill, source = ramp.code_of(real) // 1, ramp.stream
    low, high = min(source.low, *fill), max(source.high, *fill)
    if (low, high) != (source.low, source.high):
        if high - low >= 2 ** (MIN_MAX_BITS if _has_min_max(expression) else CARRIED_BITS):
            raise NeedsFormat
        ramp = replace(ramp, stream=round_to(builder, Ramp(source), Grid.whole(low, high)))
    return ramp, spread(fill, source.channels).astype(np.int64)


def _has_min_max(expression: Expression) -> bool:
    return isinstance(expression, Ramp) and expression.min_max
