"""What a layer's accumulators can hold, and the code that each value becomes."""

import math
from fractions import Fraction

import numpy as np

from nnef_fpga.quant import network as net
from nnef_fpga.quant.network import Ints

_WEIGHTS_AT_ONCE = 1 << 20
_CODES_AT_ONCE = 1 << 20  # Rounding takes several temporary arrays of this size.


def apply_rounding(rounding: net.Rounding, accumulators: Ints) -> Ints:
    """The exact codes of `accumulators`, whose last axis is the channel."""
    if rounding is None:
        return accumulators
    codes = np.empty(accumulators.shape, np.int64)
    if isinstance(rounding, net.Linear):
        channels = accumulators.shape[-1]
        given, found = accumulators.reshape(-1, channels), codes.reshape(-1, channels)
        pixels = max(_CODES_AT_ONCE // channels, 1)
        for start in range(0, len(given), pixels):
            found[start : start + pixels] = _apply_linear(rounding, given[start : start + pixels])
        return codes
    for channel in range(accumulators.shape[-1]):
        steps = np.searchsorted(rounding.thresholds[channel], accumulators[..., channel], "right")
        codes[..., channel] = rounding.codes[channel, steps]
    return codes


def _apply_linear(linear: net.Linear, accumulators: Ints) -> Ints:
    """Floating point decides wherever its error bound allows, and integers decide the rest."""
    slopes, offsets, low, high = (
        np.array(column, dtype=np.float64)
        for column in (linear.slope, linear.offset, linear.low, linear.high)
    )
    above = accumulators.astype(np.float64)
    largest = max(above.max(initial=0), -above.min(initial=0))
    errors = (largest * np.abs(slopes) + np.abs(offsets)) * 2.0**-49
    above *= slopes
    below = above + (offsets - errors)
    above += offsets + errors
    for bound in below, above:
        np.floor(bound, out=bound)
        np.maximum(bound, low, out=bound)
        np.minimum(bound, high, out=bound)
    codes, doubtful = below.astype(np.int64), below != above
    if not doubtful.any():
        return codes
    for channel in np.flatnonzero(doubtful.reshape(-1, len(low)).any(axis=0)):
        chosen = doubtful[..., channel]
        values, places = np.unique(accumulators[..., channel][chosen], return_inverse=True)
        slope, shift = Fraction(linear.slope[channel]), Fraction(linear.offset[channel])
        least, most = linear.low[channel], linear.high[channel]
        exact = [min(max(math.floor(v * slope + shift), least), most) for v in values.tolist()]
        codes[..., channel][chosen] = np.array(exact)[places]
    return codes


def accumulator_bounds(layer: net.Layer) -> tuple[Ints, Ints]:
    """For each output channel, the least and greatest accumulator that any input can give."""
    low, high = _bounds(layer)
    channels = layer.output.channels
    kind = layer.multipliers.dtype if isinstance(layer, net.Add) else np.int64
    return np.full(channels, low, dtype=kind), np.full(channels, high, dtype=kind)


def product_bounds(weights: Ints, least: Ints, most: Ints) -> Ints:
    """`[2, out, row, column]`: the least and greatest sum of each tap, for such codes."""
    span, step = most - least, max(_WEIGHTS_AT_ONCE // weights[0].size, 1)
    base = weights @ least
    parts = (weights[start : start + step] for start in range(0, len(weights), step))
    up = np.concatenate([np.maximum(part, 0) @ span for part in parts])
    return np.stack([weights @ most - up, base + up])


def _bounds(layer: net.Layer) -> tuple[Ints | int, Ints | int]:
    source = layer.inputs[0]
    match layer:
        case net.Conv():
            least, most = np.minimum(layer.fill, source.low), np.maximum(layer.fill, source.high)
            low, high = product_bounds(layer.weights, least, most).sum(axis=(2, 3))
            return low, high
        case net.Depthwise():
            least, most = np.minimum(layer.fill, source.low), np.maximum(layer.fill, source.high)
            above = np.maximum(layer.weights, 0).sum(axis=(1, 2))
            below = np.minimum(layer.weights, 0).sum(axis=(1, 2))
            return above * least + below * most, above * most + below * least
        case net.Pool():
            count = layer.window.taps if layer.function == "sum" else 1
            least, most = np.minimum(layer.fill, source.low), np.maximum(layer.fill, source.high)
            return count * least, count * most
        case net.ChannelReduce(function="argmax" | "argmin"):
            return 0, source.channels - 1
        case net.GlobalPool(function="sum"):
            return source.pixels * source.low, source.pixels * source.high
        case net.ChannelReduce(function="sum"):
            return source.channels * source.low, source.channels * source.high
        case net.GlobalPool() | net.ChannelReduce():
            return source.low, source.high
        case net.Add():
            ends = np.array([[[s.low], [s.high]] for s in layer.inputs])
            terms = ends * layer.multipliers[:, None, :]
            return terms.min(axis=1).sum(axis=0), terms.max(axis=1).sum(axis=0)
        case net.Multiply() | net.MatMul():
            first, second = (
                (s.low - zero, s.high - zero)
                for s, zero in zip(layer.inputs, layer.zero_points, strict=True)
            )
            corners = np.array([a * b for a in first for b in second])
            corners *= source.channels if isinstance(layer, net.MatMul) else 1
            return corners.min(axis=0), corners.max(axis=0)
        case net.PositionScale():
            factors = np.outer(layer.rows, layer.columns)
            ends = np.array([source.low - layer.zero_points, source.high - layer.zero_points])
            corners = np.concatenate([ends * factors.min(), ends * factors.max()])
            return corners.min(axis=0), corners.max(axis=0)
    raise TypeError(f"{type(layer).__name__} has no accumulator")
