"""Rounds a line of an accumulator when ties go to even or odd codes, with layers that round up.

With scales that come from calibration, no accumulator lands on a tie and nothing is added. With
powers of two, many do.
"""

from dataclasses import replace
from fractions import Fraction
from math import lcm

import numpy as np

from nnef_fpga.quant import network as net
from nnef_fpga.quant.lower.values.builder import Builder, frame_of
from nnef_fpga.quant.lower.values.grid import Grid
from nnef_fpga.quant.lower.values.rationals import spread
from nnef_fpga.quant.network import Stream

FEW_STEPS = 15
"""Up to so many thresholds cost less than two requantizers and an adder."""


def as_line(line: net.Linear, source: Stream, grid: Grid) -> net.Linear | None:
    """`line`, which rounds ties up, corrected for the grid's rule.

    None if, in some channel, one tie goes up and another down.
    """
    offsets = []
    zeros = spread(grid.zero, source.channels)
    for slope, offset, low, high, zero in zip(
        line.slope, line.offset, line.low, line.high, zeros, strict=True
    ):
        up = {grid.takes_tie(code - zero) for code in _tied(slope, offset, source, low, high)}
        if len(up) > 1:
            return None
        offsets.append(_just_below(slope, offset) if up == {False} else offset)
    return replace(line, offset=tuple(offsets))


def _tied(slope: Fraction, offset: Fraction, source: Stream, low: int, high: int) -> range:
    """The first two codes above `low` that the line meets exactly, at some accumulator."""
    rise, run = slope.numerator, slope.denominator
    if (offset * run).denominator != 1:
        return range(0)
    # The line is whole at every `run`th accumulator, and moves by `rise` from one to the next.
    met = int((-int(offset * run) * pow(rise, -1, run) % run) * slope + offset)
    least, most = sorted(end * slope + offset for end in (source.low, source.high))
    first, last, step = max(-(-least // 1), low + 1), min(most // 1, high), abs(rise) or 1
    return range(first + (met - first) % step, last + 1, step)[:2]


def _just_below(slope: Fraction, offset: Fraction) -> Fraction:
    """The offset that lowers `floor` only where the line is whole."""
    return offset - Fraction(1, lcm(slope.denominator, offset.denominator))


def in_halves(builder: Builder, line: net.Linear, source: Stream, grid: Grid) -> Stream:
    """The codes as a sum: one requantizer counts the ties that go up, another those that go down.

    `x` rounds to even as `floor(x / 2 + 1/4) + ceil(x / 2 - 1/4)`, and to odd with 3/4.
    """
    count, zeros = source.channels, [int(zero) for zero in spread(grid.zero, source.channels)]
    lean = Fraction(3 if grid.ties == "odd" else 1, 4)
    slopes = tuple(slope / 2 for slope in line.slope)
    # The offsets of x / 2, plus those of half the zero point, so that the codes stay centred.
    halved = [
        (offset - Fraction(1, 2) - zero) / 2 + zero // 2
        for offset, zero in zip(line.offset, zeros, strict=True)
    ]
    floors = [offset + lean for offset in halved]
    ceilings = [_just_below(s, o - lean + 1) for s, o in zip(slopes, halved, strict=True)]
    # Where a half is clamped this far out, so is the sum.
    low, high = grid.low // 2 - 2, grid.high // 2 + 2
    halves = [
        builder.requantize(
            source, net.Linear(slopes, tuple(offsets), (low,) * count, (high,) * count), low, high
        )
        for offsets in (floors, ceilings)
    ]
    ones = np.ones((2, count), np.int64)
    total = builder.accumulate(net.Add, halves, frame_of(source), multipliers=ones)
    rest = tuple(Fraction(zero % 2) for zero in zeros)
    joined = replace(line, slope=(Fraction(1),) * count, offset=rest)
    return builder.requantize(total, joined, grid.low, grid.high)
