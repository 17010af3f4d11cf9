"""Any function of codes as a table of all its values, or as the thresholds where they change."""

import math
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnef_fpga.quant import network as net
from nnef_fpga.quant.lower.values import expression as ex
from nnef_fpga.quant.lower.values.builder import Builder, frame_of, is_wide
from nnef_fpga.quant.lower.values.expression import Expression
from nnef_fpga.quant.lower.values.grid import Grid
from nnef_fpga.quant.lower.values.layout import Index
from nnef_fpga.quant.lower.values.problems import NeedsFormat
from nnef_fpga.quant.lower.values.rationals import Number, column, is_finite, take
from nnef_fpga.quant.network import Ints, Stream

TABLE_ENTRIES = 1 << 20
SEARCH_INTERVALS = 1 << 22
_FLAT = 2.0**-40
_FLOAT_BITS = 40
_LINEAR_TRIES = 4
_UNDEFINED = np.iinfo(np.int64).min
"""Stands for the code of a value that does not exist."""

Points = dict[Stream, Ints]


def rows_of(expression: Expression, grid: Grid) -> int:
    """How many channels need codes of their own: one, or all."""
    return len(ex.kinds([*ex.columns(expression), grid.scale, grid.zero]))


def table(builder: Builder, expression: Expression, grid: Grid, used: Index | None) -> Stream:
    """`used` lists the places of the frame that matter, if not all do."""
    sources = ex.streams(expression)
    shape = (rows_of(expression, grid), *(s.high - s.low + 1 for s in sources))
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
    codes, undefined = _defined(builder, expression, grid, entries, channels, points, used)

    def make() -> Stream:
        output = builder.stream("codes", frame_of(sources[0]), grid.low, grid.high)
        return builder.add(net.Table(tuple(sources), output, codes, undefined))

    return builder.shared((*sources, grid.low, grid.high, entries.tobytes(), undefined), make)


def staircase(
    builder: Builder, expression: Expression, grid: Grid, used: Index | None
) -> net.Staircase:
    """Halves the accumulator's range until each part provably has one code."""
    (source,) = ex.streams(expression)
    rows = rows_of(expression, grid)
    channels = np.arange(rows)
    kind = object if is_wide(source) else np.int64
    first, last = np.full(rows, source.low, kind), np.full(rows, source.high, kind)
    settled = []
    seams: list[tuple[int, int, int]] = []
    while len(channels):
        if len(channels) > SEARCH_INTERVALS:
            raise NeedsFormat
        known = ex.enclose(expression, channels, {source: (first, last)})
        least, most = _code_bounds(known, grid, channels)
        # Bounds never settle a single point on a tie, nor a stretch that lies flat on one.
        with np.errstate(invalid="ignore"):
            flat = known.bounds[1] - known.bounds[0] < _FLAT * np.abs(known.bounds[0])
        # Nor can floats tell the accumulators of a very wide sum apart.
        close = (last - first <= (source.high - source.low) >> _FLOAT_BITS).astype(bool)
        seam = (least != most) & close & (first != last)
        seams += zip(*(x[seam].tolist() for x in (channels, first, last)), strict=True)
        tied = (least != most) & ((first == last) | known.steady | flat) & ~seam
        least[tied] = _codes_at(expression, grid, channels[tied], {source: first[tied]})
        most[tied] = _codes_at(expression, grid, channels[tied], {source: last[tied]})
        done = least == most
        settled.append(np.array([channels[done], first[done], least[done]]))
        rest = ~done & ~seam
        channels, first, last = np.tile(channels[rest], 2), first[rest], last[rest]
        middle = (first + last) // 2
        first, last = np.concatenate([first, middle + 1]), np.concatenate([middle, last])
    found = [step for seam in seams for step in _fine_steps(expression, grid, *seam)]
    parts = np.concatenate([*settled, np.array(found, kind).reshape(-1, 3).T], axis=1)
    starts, entries = _steps(parts[:, np.lexsort((parts[1], parts[0]))], rows, source.channels)
    channels = np.indices(entries.shape)[0].ravel()
    points = {source: starts.ravel()}
    return net.Staircase(
        starts[:, 1:], *_defined(builder, expression, grid, entries, channels, points, used)
    )


def _fine_steps(
    expression: Expression, grid: Grid, channel: int, first: int, last: int
) -> list[tuple[int, int, int]]:
    """The steps of a stretch too short for floats. A smooth function is a straight line there."""
    (source,) = ex.streams(expression)
    scale, zero = take(grid.scale, [channel])[0], take(grid.zero, [channel])[0]

    def point(accumulator: int) -> tuple[int, int, Number]:
        real = ex.evaluate(expression, channel, {source: accumulator})
        return accumulator, _code_of(real, grid, channel), real

    ends = point(first), point(last)
    steps, waiting = [(channel, first, ends[0][1])], [(*ends, 0)]
    while waiting:
        left, right, tries = waiting.pop()
        if left[1] != right[1] and right[0] - left[0] == 1:
            steps.append((channel, right[0], right[1]))
        elif left[1] != right[1]:
            share: Number = Fraction(1, 2)
            if tries < _LINEAR_TRIES and is_finite(column([left[2], right[2]])):
                edge = (max(left[1], right[1]) - zero - share) * scale
                share = (edge - left[2]) / (right[2] - left[2])
            guess = left[0] + math.floor((right[0] - left[0]) * share)
            middle = point(min(max(guess, left[0] + 1), right[0] - 1))
            waiting += [(left, middle, tries + 1), (middle, right, tries + 1)]
    return steps


def _code_bounds(known: ex.Enclosure, grid: Grid, channels: Ints) -> tuple[Ints, Ints]:
    least, most = grid.enclose(known.bounds, channels)
    least[known.doubtful | known.undefined] = _UNDEFINED
    most[known.undefined] = _UNDEFINED
    return least, most


def _codes_at(expression: Expression, grid: Grid, channels: Ints, points: Points) -> Ints:
    known = ex.enclose(expression, channels, {s: (codes, codes) for s, codes in points.items()})
    least, most = _code_bounds(known, grid, channels)
    for at in np.flatnonzero(least != most):
        point = {stream: int(codes[at]) for stream, codes in points.items()}
        least[at] = _code_of(ex.evaluate(expression, channels[at], point), grid, channels[at])
    return least


def _code_of(real: Number, grid: Grid, channel: int) -> int:
    return _UNDEFINED if real != real else grid.code(real, channel)


def _defined(
    builder: Builder,
    expression: Expression,
    grid: Grid,
    entries: Ints,
    channels: Ints,
    points: Points,
    used: Index | None,
) -> tuple[Ints, net.Undefined | None]:
    """The entries with the code of zero where there is none, and the record of those places."""
    missing = entries == _UNDEFINED
    if not missing.any():
        return entries, None
    at = int(missing.argmax())
    why = ex.why_undefined(expression, channels[at], {s: int(x[at]) for s, x in points.items()})
    builder.notes[builder.node] = (
        f"{builder.subject} has no value for inputs that lead to {why}. "
        '"run" and "simulate" refuse those; the hardware would take the result as zero.'
    )
    frame = frame_of(ex.streams(expression)[0])
    places = np.full(frame, used is None)
    if used is not None:
        places.flat[used[used >= 0]] = True
    zeros = np.array([grid.code(math.nan, row) for row in range(len(entries))])
    codes = np.where(missing, zeros.reshape(-1, *[1] * (entries.ndim - 1)), entries)
    return codes, net.Undefined(f"{builder.subject} is undefined: it takes {why}", missing, places)


def _steps(parts: NDArray[Any], rows: int, channels: int) -> tuple[NDArray[Any], Ints]:
    """Each channel's first accumulators and codes, from sorted columns `(row, first, code)`."""
    changes = (parts[0, 1:] != parts[0, :-1]) | (parts[2, 1:] != parts[2, :-1])
    parts = parts[:, np.concatenate([[True], changes])]
    counts = np.bincount(parts[0].astype(np.int64), minlength=rows)
    steps = np.minimum(np.arange(max(counts.max(), 2)), counts[:, None] - 1)
    places = take((np.cumsum(counts) - counts)[:, None] + steps, np.arange(channels))
    places = np.broadcast_to(places, (channels, places.shape[1]))
    return parts[1][places], parts[2][places].astype(np.int64)
