"""Turns a layer's exact rounding into requantizers and tables that give the same codes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from nnef_fpga.hw.shared.config import SUM_BITS
from nnef_fpga.hw.shared.passes import (
    ADDEND_BITS,
    DISTANCE_BITS,
    LEAST_SHIFT,
    MOST_SHIFT,
    MULTIPLIER_BITS,
    TABLE_WORDS,
    Rescale,
    signed,
)
from nnef_fpga.quant.fixed_point import Ramp, fit
from nnef_fpga.quant.network import Ints, Linear, Rounding, Staircase

_FARTHEST = (1 << (DISTANCE_BITS - 1)) - 1
_STEEPEST = (1 << (MULTIPLIER_BITS - 1)) - 1
_TOO_WIDE = "its codes have more than 8 bits"
_TOO_FINE = f"its codes are spread over more than {DISTANCE_BITS - 1} bits of the accumulator"

Channel = tuple[Rescale, Ints | None]
"""A channel's requantizer, and the table that must follow it, if any."""


class Unfit(Exception):
    """The engine cannot round so. The message says why, to follow a layer's name."""


@dataclass(frozen=True, eq=False)
class Fitted:
    """A requantizer for each channel, and perhaps `tables[channel, byte]` to follow them.

    What comes out is the low byte of the layer's code.
    """

    rescales: Sequence[Rescale]
    tables: Ints | None = None

    @staticmethod
    def of(channels: Sequence[Channel]) -> "Fitted":
        rescales = [rescale for rescale, _ in channels]
        if all(table is None for _, table in channels):
            return Fitted(rescales)
        same = np.arange(TABLE_WORDS)
        return Fitted(rescales, np.array([same if t is None else t for _, t in channels]))


def fit_rounding(
    rounding: Rounding, low: Ints, high: Ints, *, offset: Ints | int = 0, slopes: int = 1
) -> Fitted:
    """For a layer whose accumulators lie in `low..high`, and exceed the engine's by `offset`."""
    if (high - low).max() >= 1 << (SUM_BITS - 1):
        raise Unfit(f"its accumulators have more than {SUM_BITS - 1} bits")
    channels: list[Channel]
    if isinstance(rounding, Linear):
        channels = [(_of_ramp(ramp), None) for ramp in fit(rounding, low, high)]
    elif isinstance(rounding, Staircase):
        ends = zip(rounding.thresholds, rounding.codes, low.tolist(), high.tolist(), strict=True)
        channels = [_of_staircase(*channel, slopes) for channel in ends]
    elif (high - low).max() >= TABLE_WORDS:
        raise Unfit(_TOO_WIDE)
    else:
        channels = [(Rescale(-n, zero=n, below=0, above=255), None) for n in low.tolist()]
    offsets = np.broadcast_to(offset, len(channels)).tolist()
    return Fitted.of(
        [
            (replace(rescale, bias=signed(rescale.bias + more, SUM_BITS)), table)
            for (rescale, table), more in zip(channels, offsets, strict=True)
        ]
    )


def _of_ramp(ramp: Ramp) -> Rescale:
    steps = ramp.last - ramp.first
    if steps >= TABLE_WORDS:
        raise Unfit(_TOO_WIDE)
    if not steps:
        return Rescale(zero=ramp.code(ramp.base), below=0, above=0)
    ramp = ramp.at_shift(max(ramp.shift, LEAST_SHIFT))
    shift, multiplier = ramp.shift, ramp.multiplier
    if ramp.span > _FARTHEST or multiplier > _STEEPEST or shift > MOST_SHIFT:
        rescale = _refitted(ramp)
    else:
        addend = ramp.addend - ((ramp.first + 1) << shift)
        rescale = Rescale(-ramp.base, multiplier, addend, shift, ramp.first + 1, 1, steps - 1)
    return _complement(rescale) if ramp.falling else rescale


def _complement(r: Rescale) -> Rescale:
    """Gives `~code`, which is `-zero + ~line`, since `~(n >> shift)` is `~n >> shift`."""
    return Rescale(r.bias, -r.multiplier, ~r.addend, r.shift, -r.zero, r.above + 1, r.below - 1)


def _refitted(ramp: Ramp) -> Rescale:
    """Another line through a ramp's steps, if its own is too steep or too long."""
    codes = range(ramp.first + 1, ramp.last + 1)
    needed = ((code << ramp.shift) - ramp.addend for code in codes)
    at = ramp.base + np.array([max(-(-rise // ramp.multiplier), 0) for rise in needed])
    rescale = _one_slope(at - 1, at)
    if rescale is None:
        raise Unfit(_TOO_FINE)
    return replace(rescale, zero=rescale.zero + ramp.first)


def _of_staircase(thresholds: Ints, codes: Ints, low: int, high: int, slopes: int) -> Channel:
    inside = np.unique(thresholds[(low < thresholds) & (thresholds <= high)]).astype(np.int64)
    reached = codes[np.searchsorted(thresholds, np.append(low, inside), "right")]
    return fit_steps(inside - 1, inside, reached, slopes)


def fit_steps(before: Ints, at: Ints, codes: Ints, slopes: int) -> Channel:
    """A function that is `codes[n]` up to `before[n]`, and `codes[n + 1]` from `at[n]` on.

    The requantizer counts how far the codes have moved in all. Where they ever fall, a table turns
    that level into the code.
    """
    moves = np.diff(codes)
    sizes = np.abs(moves)
    count = int(sizes.sum())
    if not count:
        return Rescale(zero=int(codes[0]), below=0, above=0), None
    if count >= TABLE_WORDS:
        raise Unfit("its function has more than 255 steps")
    before, at = np.repeat(before, sizes), np.repeat(at, sizes)
    rescale = _one_slope(before, at) or _two_slopes(before, at)
    if rescale is None:
        raise Unfit(
            "its function of the accumulator is not one or two straight lines; "
            "give the function's input a format, so that it becomes a table"
        )
    if rescale.lower and slopes == 1:
        raise Unfit("its function has two slopes, and this engine's requantizers have one")
    if (moves >= 0).all():
        return replace(rescale, zero=rescale.zero + int(codes[0])), None
    table = np.zeros(TABLE_WORDS, np.int64)
    table[np.append(0, np.cumsum(sizes))] = codes % 256
    return rescale, table


def _one_slope(before: Ints, at: Ints) -> Rescale | None:
    middle, shift = len(at) // 2, _shift(before, at)
    pivot = int(at[middle])
    line = _line(before - pivot, at - pivot, np.arange(len(at)) - middle, shift)
    if line is None:
        return None
    return Rescale(-pivot, *line, shift, middle + 1, middle + 1, len(at) - middle - 1)


def _two_slopes(before: Ints, at: Ints) -> Rescale | None:
    """The kink lies near the step that is farthest from the chord."""
    count = len(at)
    kink = int(np.abs(at - np.linspace(at[0], at[-1], count)).argmax())
    for step in sorted(range(1, count), key=lambda step: abs(step - kink)):
        pivot, levels = int(at[step]), np.arange(count) - step
        sides = slice(step, None), slice(step + 1)
        shift = min(_shift(before[side], at[side]) for side in sides)
        # Each line is free of the steps, or the halves of steps, on the pivot's other side.
        early, late = before - pivot, at - pivot
        upper = _line(early, late, levels, shift, early >= 0, late >= 0)
        if upper and (lower := _line(early, late, levels, shift, early < 0, late < 0)):
            return Rescale(-pivot, *upper, shift, step + 1, step + 1, count - step - 1, lower)
    return None


def _shift(before: Ints, at: Ints) -> int:
    """The largest at which a line through these steps leaves room in its multiplier."""
    slope = len(at) / int(at[-1] - before[0])
    return min(max(MULTIPLIER_BITS - 3 - math.ceil(math.log2(slope)), LEAST_SHIFT), MOST_SHIFT)


def _line(
    before: Ints,
    at: Ints,
    levels: Ints,
    shift: int,
    stays: NDArray[np.bool_] | slice = slice(None),
    reaches: NDArray[np.bool_] | slice = slice(None),
) -> tuple[int, int] | None:
    """A rising line that `stays` below each level at `before`, and `reaches` it `at`.

    Each trial that fails names two steps in conflict, and those bound the multiplier.
    """
    if max(-before[0], at[-1]) > _FARTHEST:
        return None
    early, ceilings = before[stays], (levels[stays] << shift) - 1
    late, floors = at[reaches], levels[reaches] << shift
    if not len(early) or not len(late):
        return 0, int(floors.max() if len(late) else ceilings.min())
    least, most = 0, _STEEPEST
    while least <= most:
        multiplier = (least + most) // 2
        needed, allowed = floors - multiplier * late, ceilings - multiplier * early
        i, j = needed.argmax(), allowed.argmin()
        if needed[i] <= allowed[j]:
            addend = min(max(0, int(needed[i])), int(allowed[j]))
            return (multiplier, addend) if addend == signed(addend, ADDEND_BITS) else None
        run, rise = int(late[i] - early[j]), int(floors[i] - ceilings[j])
        if run > 0:
            least = -(-rise // run)
        else:
            most = rise // run if run else -1
    return None
