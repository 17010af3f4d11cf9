"""Folds the slope of a rounded sum into its multipliers, as narrow as is provably exact."""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from functools import lru_cache
from math import ceil, floor, lcm, prod

import numpy as np

from nnef_fpga.quant.accumulators import apply_rounding
from nnef_fpga.quant.fixed_point import roundest
from nnef_fpga.quant.network import Add, Ints, Linear, Stream

_MOST_COMBINATIONS = 1 << 18
_WIDEST = 61
_SAMPLE_STRIDE = 61

Line = tuple[int, list[int], int]
"""`shift, multipliers, addend`, for `(multipliers @ codes + addend) >> shift`."""


def narrow_sum(layer: Add) -> Add:
    """A layer with the same codes whose rounding only shifts; `layer` itself if none is found."""
    rounding = layer.rounding
    if not isinstance(rounding, Linear) or len(layer.inputs) == 1:
        return layer
    channels = [
        (tuple(weights), Linear((slope,), (offset,), (low,), (high,)))
        for weights, slope, offset, low, high in zip(
            layer.multipliers.T.tolist(),
            rounding.slope,
            rounding.offset,
            rounding.low,
            rounding.high,
            strict=True,
        )
    ]
    ranges = tuple(Stream("", 1, 1, 1, stream.low, stream.high) for stream in layer.inputs)
    found = {channel: _fit(ranges, *channel) for channel in set(channels)}
    lines = [found[channel] for channel in channels]
    shift = max(line[0] for line in lines)
    multipliers = [[factor << (shift - own) for factor in factors] for own, factors, _ in lines]
    if max(_bits(layer.inputs, factors) for factors in multipliers) > _WIDEST:
        return layer
    shifted = replace(
        rounding,
        slope=(Fraction(1, 1 << shift),) * len(lines),
        offset=tuple(Fraction(addend, 1 << own) for own, _, addend in lines),
    )
    return replace(layer, multipliers=np.array(multipliers, np.int64).T, rounding=shifted)


def _bits(inputs: Sequence[Stream], factors: Sequence[int]) -> int:
    return sum(abs(f) << s.bits for f, s in zip(factors, inputs, strict=True)).bit_length()


@lru_cache(maxsize=1 << 12)  # The planner asks again for each width of strips.
def _fit(inputs: Sequence[Stream], weights: Sequence[int], rounding: Linear) -> Line:
    slopes = [weight * rounding.slope[0] for weight in weights]
    bounded = _by_error_bound(inputs, slopes, rounding.offset[0])
    if prod(stream.high - stream.low + 1 for stream in inputs) > _MOST_COMBINATIONS:
        return bounded
    grid = np.meshgrid(*(np.arange(stream.low, stream.high + 1) for stream in inputs))
    codes = np.array(grid).reshape(len(inputs), -1)
    expected = apply_rounding(rounding, (np.array(weights) @ codes)[:, None])[:, 0]
    sample = codes[:, ::_SAMPLE_STRIDE], expected[::_SAMPLE_STRIDE]
    for shift in range(bounded[0] + 1):
        factors = [round(slope * (1 << shift)) for slope in slopes]
        if max(_bits(inputs, factors), shift + int(np.abs(expected).max()).bit_length()) > _WIDEST:
            break
        if _addends(shift, factors, rounding, *sample) and (
            addends := _addends(shift, factors, rounding, codes, expected)
        ):
            return shift, factors, roundest(addends[0], addends[-1])
    return bounded


def _addends(
    shift: int, factors: Sequence[int], rounding: Linear, codes: Ints, expected: Ints
) -> range:
    """All addends that give the `expected` code for each combination of `codes`."""
    needed = (expected << shift) - np.array(factors) @ codes
    least = needed[expected > rounding.low[0]].max(initial=needed.min())
    most = needed[expected < rounding.high[0]].min(initial=needed.max())
    return range(int(least), int(most) + (1 << shift))


def _by_error_bound(inputs: Sequence[Stream], slopes: Sequence[Fraction], offset: Fraction) -> Line:
    """Sums lie on a grid, so an error upwards of less than its pitch changes no floor."""
    grid = lcm(*(slope.denominator for slope in slopes))
    lowest = offset + sum(slope * s.low for slope, s in zip(slopes, inputs, strict=True))
    shift = (grid * (1 + sum(stream.high - stream.low for stream in inputs))).bit_length()
    factors = [ceil(slope * (1 << shift)) for slope in slopes]
    addend = ceil(Fraction(floor(lowest * grid) << shift, grid))
    return shift, factors, addend - sum(f * s.low for f, s in zip(factors, inputs, strict=True))
