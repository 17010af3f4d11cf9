"""Chooses a format's range: clipping rare extremes buys finer steps for all other values."""

from collections.abc import Sequence
from math import isqrt

import numpy as np

from nnef_fpga.quant import formats
from nnef_fpga.quant.calibrate.observation import Histogram
from nnef_fpga.quant.formats import Reals, ZeroPoint

TIGHT_BITS = 8
"""Each bit beyond these buys further room, since widening is no use while clipping dominates."""

_ROOM_SHARE = 0.5
"""Real tails are lighter than exponential ones, and get this share of the room."""

_ACTIVATION_SHARES = np.linspace(1, 0.1, 37)
_WEIGHT_SHARES = np.linspace(1, 0.3, 15)
_LEAST_SCALE = 2.0**-60
_SHORT_BITS = 5
_LARGEST_OVERSHOOT = 0.25
"""As a share of the range. With more, the room that a further bit leaves would use up that bit."""


def single(values: Reals) -> Reals:
    """Rounded to float32, as NNEF stores them."""
    return np.asarray(values, np.float32).astype(np.float64)


def _short(scales: Reals) -> Reals:
    """Rounded up to a few significant bits, so that all are small multiples of one unit.

    Hardware needs that to reorder values that have different scales.
    """
    fractions, exponents = np.frexp(scales)
    return np.ldexp(np.ceil(np.ldexp(fractions, _SHORT_BITS)), exponents - _SHORT_BITS)


def least_error_range(histograms: Sequence[Histogram], bits: int) -> Reals:
    """The least and greatest value of the one format that gives these tensors the least error."""
    low = min(0.0, *(histogram.low for histogram in histograms))
    high = max(0.0, *(histogram.high for histogram in histograms))
    values = np.concatenate([histogram.values for histogram in histograms])
    counts = np.concatenate([histogram.counts for histogram in histograms])
    lows, highs = low * _ACTIVATION_SHARES[:, None], high * _ACTIVATION_SHARES[:, None]
    below, above = values < lows, values > highs
    clipped_below = (below * (values - lows) ** 2) @ counts
    clipped_above = (above * (values - highs) ** 2) @ counts
    # Zero has a code of its own. Any other value in range is off by a uniform rounding error.
    steps = (highs.T - lows) / ((1 << bits) - 1)
    rounded = counts.sum() - (below @ counts)[:, None] - above @ counts
    errors = clipped_below[:, None] + clipped_above + rounded * steps**2 / 12
    row, column = np.unravel_index(errors.argmin(), errors.shape)
    return np.array([lows[row, 0], highs[column, 0]])


def whole_range(extremes: Reals) -> Reals:
    """The range that holds zero and each sample's `extremes[sample, 2]`."""
    return np.array([min(extremes[:, 0].min(), 0), max(extremes[:, 1].max(), 0)])


def with_room(ends: Reals, extremes: Reals, elements: int, bits: int) -> Reals:
    """The range `ends`, with room for new samples that pass the `extremes[sample, 2]` seen.

    Room coarsens the steps of all `elements` of a sample, and spares a few of them clipping. For an
    exponential tail the two balance at the logarithm of their ratio, in units of the overshoot. So
    small tensors, few samples and wide formats get most.
    """
    overshoot = _overshoot(extremes)
    clipped = 2 * overshoot / len(extremes)
    rounded = elements * ((ends[1] - ends[0]) or 1.0) / (12 * 4.0**bits)
    room = np.log(np.maximum(clipped / rounded, 1)) + max(bits - TIGHT_BITS, 0)
    return np.asarray(ends + _ROOM_SHARE * room * overshoot * [-1, 1])


def _overshoot(extremes: Reals) -> Reals:
    """By how much a new sample typically passes each end of the range, if it does.

    That is the mean excess of the farthest samples over the next. It is zero where a tensor has a
    bound that samples reach, as pixels and a ReLU6 do.
    """
    reaches = np.sort(np.maximum(extremes * [-1, 1], 0), axis=0)[::-1]
    farthest = min(isqrt(len(reaches)), len(reaches) - 1)
    excess = (reaches[:farthest] - reaches[farthest]).sum(axis=0) / max(farthest, 1)
    return np.asarray(np.minimum(excess, reaches[0] * _LARGEST_OVERSHOOT))


def activation_format(low: Reals, high: Reals, bits: int, *, short: bool = False) -> ZeroPoint:
    """The signed format for each range `low..high`, which holds zero. See `_short`."""
    span = np.where(high > low, high - low, 1.0)
    scale = np.maximum(span / ((1 << bits) - 1), _LEAST_SCALE)
    scale = _short(scale) if short else single(scale)
    zero_point = np.asarray(np.round(-low / scale) - (1 << (bits - 1)), np.int64)
    return ZeroPoint(zero_point, scale, bits, signed=True, symmetric=False)


def weight_format(weights: Reals, axis: int | None, bits: int) -> ZeroPoint:
    """The symmetric format of least squared error, with a scale for each index along `axis`."""
    others = tuple(other for other in range(weights.ndim) if other != axis)
    largest = np.abs(weights).max(axis=others, keepdims=True)
    full = np.where(largest > 0, largest, 1.0) / ((1 << (bits - 1)) - 1)

    def with_share(share: Reals) -> ZeroPoint:
        scale = single(np.maximum(full * share, _LEAST_SCALE))
        return ZeroPoint(np.zeros(scale.shape, np.int64), scale, bits, signed=True, symmetric=True)

    def error(format: ZeroPoint) -> Reals:
        nearest = formats.dequantize(format, formats.quantize(format, weights))
        return np.asarray(((nearest - weights) ** 2).sum(axis=others, keepdims=True))

    errors = []
    for share in _WEIGHT_SHARES:
        errors.append(error(with_share(share)))
        if (errors[-1] >= 2 * errors[0]).all():  # Clipping has taken over in every channel.
            break
    return with_share(_WEIGHT_SHARES[np.argmin(errors, axis=0)])
