"""From a real function of streams to a stream of its codes, by the cheapest exact layer."""

import math
from fractions import Fraction

import numpy as np

from nnef_fpga.quant import network as net
from nnef_fpga.quant.lower.values import expression as ex
from nnef_fpga.quant.lower.values import ties
from nnef_fpga.quant.lower.values.builder import Builder, frame_of
from nnef_fpga.quant.lower.values.expression import Apply, Expression, Ramp
from nnef_fpga.quant.lower.values.grid import Grid
from nnef_fpga.quant.lower.values.problems import NeedsFormat, TooCoarse
from nnef_fpga.quant.lower.values.rationals import column, spread, take
from nnef_fpga.quant.network import Ints, Stream, bits_for

TABLE_BITS = 10
"""Codes up to this width are looked up; wider ones are multiplied, or compared with thresholds."""

TABLE_ENTRIES = 1 << 20
SEARCH_INTERVALS = 1 << 22
_FLAT = 2.0**-40


def round_to(builder: Builder, expression: Expression, grid: Grid) -> Stream:
    """A stream of the expression's codes, whose range is the grid's."""
    sources = ex.streams(expression)
    if isinstance(expression, Apply) and _suits_choice(expression, sources):
        return _round_choice(builder, expression, grid)
    if len(sources) > 1:
        return _table(builder, expression, grid)
    source = sources[0]
    exact = source.name not in builder.slack
    rounding: net.Linear | net.Staircase
    if isinstance(expression, Ramp):
        rounding = _linear(expression, grid)
        if grid.ties != "up":
            line = ties.as_line(rounding, source, grid)
            if line is None:
                return _round_ties(builder, expression, rounding, grid)
            rounding = line
        clamp = _as_clamp(rounding, source) if exact else None
        if clamp is not None:
            unchanged = max(clamp.low) <= source.low and min(clamp.high) >= source.high
            if unchanged and (source.low, source.high) == (grid.low, grid.high):
                return source
            rounding = clamp
        elif exact and _suits_table(builder, expression, grid):
            return _table(builder, expression, grid)
    elif exact and source.bits <= max(TABLE_BITS, min(bits_for(grid.low, grid.high), 16)):
        return _table(builder, expression, grid)
    else:
        rounding = _staircase(expression, grid)
    if not exact:
        slack = builder.slack[source.name]
        excess = slack.codes * _steepness(rounding)
        if excess >= 1:
            raise TooCoarse(slack.node, math.floor(math.log2(min(excess, 128))) + 1)
    return builder.requantize(source, rounding, grid.low, grid.high)


def _round_ties(builder: Builder, ramp: Ramp, line: net.Linear, grid: Grid) -> Stream:
    """A line whose ties go up and down by turns."""
    if ramp.stream.bits <= TABLE_BITS and _rows(ramp, grid) == 1:
        return _table(builder, ramp, grid)
    if grid.high - grid.low <= ties.FEW_STEPS:
        return builder.requantize(ramp.stream, _staircase(ramp, grid), grid.low, grid.high)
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
    spare = getattr(builder.layers.get(ramp.stream.name), "rounding", False) is None
    return not spare and ramp.stream.bits <= 8 and _rows(ramp, grid) == 1


def _rows(expression: Expression, grid: Grid) -> int:
    return len(ex.kinds([*ex.columns(expression), grid.scale, grid.zero]))


def _steepness(rounding: net.Linear | net.Staircase) -> float:
    """The most codes that the result moves for each unit of the accumulator."""
    if isinstance(rounding, net.Linear):
        return float(max(abs(slope) for slope in rounding.slope))
    jumps = np.abs(np.diff(rounding.codes, axis=1))
    gaps = np.maximum(np.diff(rounding.thresholds, axis=1) - 1, 0.5)
    return math.inf if jumps.max() > 1 else float((jumps[:, 1:] / gaps).max(initial=0))


def _suits_choice(choice: Apply, sources: list[Stream]) -> bool:
    """Whether to round both sides of a `max` or `min`: two lines cost less than a wide table."""
    if choice.function not in ("max", "min"):
        return False
    lines = all(isinstance(argument, Ramp) for argument in choice.arguments)
    return len(sources) > 1 or (lines and sources[0].bits > TABLE_BITS)


def _round_choice(builder: Builder, choice: Apply, grid: Grid) -> Stream:
    """Rounding never falls, so it may come before a `max` or `min`."""
    one, other = sorted(choice.arguments, key=lambda part: isinstance(part, ex.Fixed))
    first = round_to(builder, one, grid)
    if isinstance(other, ex.Fixed):
        return round_to(builder, ex.combine(choice.function, grid.meaning(first), other), grid)
    inputs = first, round_to(builder, other, grid)
    output = builder.stream("codes", frame_of(first), grid.low, grid.high)
    return builder.add(net.Extremum(inputs, output, "max" if choice.function == "max" else "min"))


def _table(builder: Builder, expression: Expression, grid: Grid) -> Stream:
    sources = ex.streams(expression)
    shape = (_rows(expression, grid), *(s.high - s.low + 1 for s in sources))
    if len(sources) > 2 or math.prod(shape) > TABLE_ENTRIES:
        raise NeedsFormat
    channels, *offsets = np.indices(shape).reshape(len(shape), -1)
    points = {s: offset + s.low for s, offset in zip(sources, offsets, strict=True)}
    entries = _codes_at(expression, grid, channels, points).reshape(shape)
    same_range = [(s.low, s.high) for s in sources] == [(grid.low, grid.high)]
    if same_range and (entries == np.arange(grid.low, grid.high + 1)).all():
        return sources[0]
    if (entries == entries[:1]).all():
        entries = entries[:1]

    def make() -> Stream:
        output = builder.stream("codes", frame_of(sources[0]), grid.low, grid.high)
        return builder.add(net.Table(tuple(sources), output, entries))

    return builder.shared((*sources, grid.low, grid.high, entries.tobytes()), make)


def _codes_at(
    expression: Expression, grid: Grid, channels: Ints, points: dict[Stream, Ints]
) -> Ints:
    reals = ex.enclose(expression, channels, {s: (codes, codes) for s, codes in points.items()})
    least, most = grid.enclose(reals, channels)
    for at in np.flatnonzero(least != most):
        point = {stream: int(codes[at]) for stream, codes in points.items()}
        least[at] = grid.code(ex.evaluate(expression, channels[at], point), channels[at])
    return least


def _staircase(expression: Expression, grid: Grid) -> net.Staircase:
    """Halves the accumulator's range until each part provably has one code."""
    (source,) = ex.streams(expression)
    rows = _rows(expression, grid)
    channels = np.arange(rows)
    first, last = np.full(rows, source.low), np.full(rows, source.high)
    settled = []
    while len(channels):
        if len(channels) > SEARCH_INTERVALS:
            raise NeedsFormat
        reals = ex.enclose(expression, channels, {source: (first, last)})
        least, most = grid.enclose(reals, channels)
        # Bounds never settle a single point on a tie, nor a stretch that lies flat on one.
        with np.errstate(invalid="ignore"):
            flat = reals[1] - reals[0] < _FLAT * np.abs(reals[0])
        tied = (least != most) & ((first == last) | flat)
        least[tied] = _codes_at(expression, grid, channels[tied], {source: first[tied]})
        most[tied] = _codes_at(expression, grid, channels[tied], {source: last[tied]})
        done = least == most
        settled.append(np.array([channels[done], first[done], least[done]]))
        channels, first, last = np.tile(channels[~done], 2), first[~done], last[~done]
        middle = (first + last) // 2
        first, last = np.concatenate([first, middle + 1]), np.concatenate([middle, last])
    parts = np.concatenate(settled, axis=1)
    return _steps(parts[:, np.lexsort((parts[1], parts[0]))], rows, source.channels)


def _steps(parts: Ints, rows: int, channels: int) -> net.Staircase:
    """The staircase of sorted columns `(row, first accumulator, code)`."""
    changes = np.concatenate([[True], (np.diff(parts[0]) != 0) | (np.diff(parts[2]) != 0)])
    parts = parts[:, changes]
    counts = np.bincount(parts[0], minlength=rows)
    steps = np.minimum(np.arange(max(counts.max(), 2)), counts[:, None] - 1)
    places = take((np.cumsum(counts) - counts)[:, None] + steps, np.arange(channels))
    places = np.broadcast_to(places, (channels, places.shape[1]))
    return net.Staircase(parts[1][places[:, 1:]], parts[2][places])
