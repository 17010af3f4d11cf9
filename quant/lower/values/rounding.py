"""From a real function of streams to a stream of its codes, by the cheapest exact layer."""

import math
from fractions import Fraction

from nnef_fpga.quant import network as net
from nnef_fpga.quant.lower.values import expression as ex
from nnef_fpga.quant.lower.values import ties
from nnef_fpga.quant.lower.values.builder import Builder, frame_of
from nnef_fpga.quant.lower.values.expression import Apply, Expression, Ramp
from nnef_fpga.quant.lower.values.grid import Grid
from nnef_fpga.quant.lower.values.layout import Index
from nnef_fpga.quant.lower.values.rationals import column, spread
from nnef_fpga.quant.lower.values.tabulating import rows_of, staircase, table
from nnef_fpga.quant.network import Stream, bits_for

TABLE_BITS = 10
"""Codes up to this width are looked up; wider ones are multiplied, or compared with thresholds."""

_SEARCHED_BITS = 12
_WIDE_TABLE_BITS = 16


def round_to(
    builder: Builder, expression: Expression, grid: Grid, used: Index | None = None
) -> Stream:
    """A stream of the expression's codes, whose range is the grid's.

    `used` lists the places of the frame that matter, if not all do.
    """
    sources = ex.streams(expression)
    if isinstance(expression, Apply) and _suits_choice(expression, sources):
        return _round_choice(builder, expression, grid, used)
    if len(sources) > 1:
        return table(builder, expression, grid, used)
    source = sources[0]
    rounding: net.Linear | net.Staircase
    if isinstance(expression, Ramp):
        rounding = _linear(expression, grid)
        if grid.ties != "up":
            line = ties.as_line(rounding, source, grid)
            if line is None:
                return _round_ties(builder, expression, rounding, grid)
            rounding = line
        clamp = _as_clamp(rounding, source)
        if clamp is not None:
            unchanged = max(clamp.low) <= source.low and min(clamp.high) >= source.high
            if unchanged and (source.low, source.high) == (grid.low, grid.high):
                return source
            rounding = clamp
        elif _suits_table(builder, expression, grid):
            return table(builder, expression, grid, used)
    elif source.bits <= _table_bits(builder, expression, grid):
        return table(builder, expression, grid, used)
    else:
        rounding = staircase(builder, expression, grid, used)
    return builder.requantize(source, rounding, grid.low, grid.high)


def _table_bits(builder: Builder, expression: Expression, grid: Grid) -> int:
    """The widest source to look up. A smooth table takes far fewer bits than many thresholds."""
    bits = bits_for(grid.low, grid.high)
    of_codes = not _has_spare_rounding(builder, ex.streams(expression)[0])
    if bits > _SEARCHED_BITS and of_codes and rows_of(expression, grid) == 1:
        return _WIDE_TABLE_BITS
    return max(TABLE_BITS, min(bits, _WIDE_TABLE_BITS))


def _has_spare_rounding(builder: Builder, stream: Stream) -> bool:
    return getattr(builder.layers.get(stream.name), "rounding", False) is None


def _round_ties(builder: Builder, ramp: Ramp, line: net.Linear, grid: Grid) -> Stream:
    """A line whose ties go up and down by turns."""
    if ramp.stream.bits <= TABLE_BITS and rows_of(ramp, grid) == 1:
        return table(builder, ramp, grid, None)
    if grid.high - grid.low <= ties.FEW_STEPS:
        return builder.requantize(
            ramp.stream, staircase(builder, ramp, grid, None), grid.low, grid.high
        )
    return ties.in_halves(builder, line, ramp.stream, grid)


def _linear(ramp: Ramp, grid: Grid) -> net.Linear:
    channels = ramp.stream.channels
    slope = ramp.slope / grid.scale
    offset = ramp.offset / grid.scale + grid.zero + column(Fraction(1, 2))

    def codes(bounds: ex.Column) -> tuple[int, ...]:
        count = max(len(bounds), len(grid.scale), len(grid.zero))
        found = [grid.code(bound, c) for c, bound in enumerate(spread(bounds, count))]
        return tuple(spread(found, channels).tolist())

    slopes, offsets = tuple(spread(slope, channels)), tuple(spread(offset, channels))
    return net.Linear(slopes, offsets, codes(ramp.low), codes(ramp.high))


def _as_clamp(linear: net.Linear, source: Stream) -> net.Linear | None:
    """The rounding as a bare clamp, if it is one.

    A line that rounds to the code itself at two codes does so at all between them, and beyond
    them it stays clamped, as it rises.
    """
    lines = zip(linear.slope, linear.offset, linear.low, linear.high, strict=True)
    for slope, offset, low, high in lines:
        ends = max(low, source.low), min(high, source.high)
        if (
            slope <= 0
            or ends[0] > ends[1]
            or any(math.floor(x * slope + offset) != x for x in ends)
        ):
            return None
    count = source.channels
    return net.Linear((Fraction(1),) * count, (Fraction(0),) * count, linear.low, linear.high)


def _suits_table(builder: Builder, ramp: Ramp, grid: Grid) -> bool:
    """One small table beats a multiplier, unless the layer before has a rounding to spare."""
    spare = _has_spare_rounding(builder, ramp.stream)
    return not spare and ramp.stream.bits <= 8 and rows_of(ramp, grid) == 1


def _suits_choice(choice: Apply, sources: list[Stream]) -> bool:
    """Whether to round both sides of a `max` or `min`: two lines cost less than a wide table."""
    if choice.function not in ("max", "min"):
        return False
    lines = all(isinstance(argument, Ramp) for argument in choice.arguments)
    return len(sources) > 1 or (lines and sources[0].bits > TABLE_BITS)


def _round_choice(builder: Builder, choice: Apply, grid: Grid, used: Index | None) -> Stream:
    """Rounding never falls, so it may come before a `max` or `min`."""
    one, other = sorted(choice.arguments, key=lambda part: isinstance(part, ex.Fixed))
    first = round_to(builder, one, grid, used)
    if isinstance(other, ex.Fixed):
        return round_to(builder, ex.combine(choice.function, grid.meaning(first), other), grid)
    inputs = first, round_to(builder, other, grid, used)
    output = builder.stream("codes", frame_of(first), grid.low, grid.high)
    return builder.add(net.Extremum(inputs, output, "max" if choice.function == "max" else "min"))
