"""Computes an `Add`, whose multipliers may be of any width, with weights of eight bits."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from math import gcd

import numpy as np

from nnef_fpga.hw.shared.fitting import Channel, Fitted, Unfit, fit_rounding, fit_steps
from nnef_fpga.hw.shared.passes import Mode
from nnef_fpga.quant.accumulators import accumulator_bounds, apply_rounding
from nnef_fpga.quant.narrow_sum import narrow_sum
from nnef_fpga.quant.network import Add, Ints, Linear, Rounding, Staircase

_ONE_DIGIT = 127
_TWO_DIGITS = 127 * 256 + 127
_LIMITS = _ONE_DIGIT, _TWO_DIGITS, _TWO_DIGITS // 2


@dataclass(frozen=True, eq=False)
class Digit:
    """One pass: `weights[input, channel]` times each input, plus `constant[channel]`.

    The constant is nearly always zero. If not, it is the weight of a tap that reads 1.
    """

    mode: Mode
    weights: Ints
    constant: Ints


def fit_add(layer: Add, offsets: Sequence[int], *, slopes: int = 1) -> tuple[list[Digit], Fitted]:
    """The passes and their requantizers. Input `n`'s codes exceed what is read by `offsets[n]`."""
    largest = int(np.abs(layer.multipliers).max())
    if largest > _ONE_DIGIT and len(layer.inputs) <= 2 and layer.rounding is not None:
        found = _by_ratio(layer, offsets, slopes)
        if found:
            return found
    if largest > _TWO_DIGITS:
        return _by_digits(layer, offsets)
    multipliers = layer.multipliers.astype(np.int64)
    low, high = (ends.astype(np.int64) for ends in accumulator_bounds(layer))
    offset = np.array(offsets) @ multipliers
    fitted = fit_rounding(layer.rounding, low, high, offset=offset, slopes=slopes)
    return _from_the_top(multipliers), fitted


def _digits(numbers: Ints, count: int) -> tuple[list[Ints], Ints]:
    """The lowest `count` digits, each in -128..127, and what is left above them."""
    digits = []
    for _ in range(count):
        digits.append(((numbers + 128) % 256 - 128).astype(np.int64))
        numbers = (numbers + 128) >> 8
    return digits, numbers


def _from_the_top(multipliers: Ints) -> list[Digit]:
    (low,), high = _digits(multipliers, 1)
    none = np.zeros(multipliers.shape[1], np.int64)
    if not high.any():
        return [Digit(Mode.FIRST, low, none)]
    return [Digit(Mode.FIRST, high, none), Digit(Mode.UP, low, none)]


def _by_ratio(layer: Add, offsets: Sequence[int], slopes: int) -> tuple[list[Digit], Fitted] | None:
    """Small multipliers in nearly the same ratio put all pairs of codes in the same order.

    The requantizer is then fitted to every pair.
    """
    grid = np.meshgrid(*(np.arange(stream.low, stream.high + 1) for stream in layer.inputs))
    codes = np.array(grid).reshape(len(layer.inputs), -1)
    read = codes - np.array(offsets)[:, None]
    known: dict[object, tuple[list[int], Channel]] = {}
    channels = []
    for channel, multipliers in enumerate(layer.multipliers.T):
        rounding, key = _one_channel(layer.rounding, channel)
        key = (*multipliers.tolist(), key)
        if key not in known:
            expected = apply_rounding(rounding, (multipliers @ codes)[:, None])[:, 0]
            for limit in _LIMITS:
                small = _in_ratio(multipliers.tolist(), limit)
                if fitted := _fit_points(np.array(small) @ read, expected, slopes):
                    known[key] = small, fitted
                    break
            else:
                return None
        channels.append(known[key])
    chosen = np.array([small for small, _ in channels]).T
    return _from_the_top(chosen), Fitted.of([fitted for _, fitted in channels])


def _one_channel(rounding: Rounding, channel: int) -> tuple[Rounding, object]:
    """A channel's rounding, and a key that is equal for equal ones."""
    one = slice(channel, channel + 1)
    if isinstance(rounding, Linear):
        line = Linear(*(column[one] for column in vars(rounding).values()))
        return line, line
    assert rounding is not None
    stairs = Staircase(rounding.thresholds[one], rounding.codes[one])
    return stairs, (*stairs.thresholds[0].tolist(), *stairs.codes[0].tolist())


def _in_ratio(multipliers: list[int], limit: int) -> list[int]:
    largest = max(map(abs, multipliers)) or 1
    ratios = [Fraction(number, largest).limit_denominator(limit) for number in multipliers]
    scale = max(ratio.denominator for ratio in ratios)
    return [int(ratio * scale) for ratio in ratios]


def _fit_points(sums: Ints, expected: Ints, slopes: int) -> Channel | None:
    order = sums.argsort()
    sums, expected = sums[order], expected[order]
    changes = np.flatnonzero(np.diff(expected))
    before, at = sums[changes], sums[changes + 1]
    if (before == at).any():
        return None
    try:
        return fit_steps(before, at, expected[np.append(0, changes + 1)], slopes)
    except Unfit:
        return None


def _by_digits(layer: Add, offsets: Sequence[int]) -> tuple[list[Digit], Fitted]:
    """From the lowest digit up, dropping eight bits each time, which changes no floor."""
    narrow = narrow_sum(layer)
    rounding = narrow.rounding
    if narrow is layer or not isinstance(rounding, Linear):
        raise Unfit("the scales of its inputs have no ratio that the engine can hold")
    unit = rounding.slope[0].denominator
    multipliers = narrow.multipliers.astype(object)
    addends = np.array([int(offset * unit) for offset in rounding.offset], object)
    addends += np.array(offsets, object) @ multipliers
    dropped = (unit.bit_length() - 1) // 8
    weights, top = _digits(multipliers, dropped)
    if np.abs(top).max() > _ONE_DIGIT:
        # One more digit, with a finer unit so that it too lies below the point.
        gain = 256 ** (dropped + 1) // gcd(unit, 256 ** (dropped + 1))
        dropped, unit, addends = dropped + 1, unit * gain, addends * gain
        weights, top = _digits(multipliers * gain, dropped)
    if np.abs(top).max() > _ONE_DIGIT:
        raise Unfit("the scale of an input is more than 127 times that of its result")
    constants, rest = _digits(addends, dropped)
    columns = zip([*weights, top.astype(np.int64)], [*constants, 0 * rest], strict=True)
    digits = [
        Digit(Mode.DOWN if place else Mode.FIRST, weight, constant.astype(np.int64))
        for place, (weight, constant) in enumerate(columns)
    ]
    slope = Fraction(256**dropped, unit)
    last = replace(rounding, slope=(slope,) * len(rest), offset=tuple(slope * n for n in rest))
    reach = np.full(len(rest), (len(offsets) + 1) << 15)
    return digits, fit_rounding(last, -reach, reach)
