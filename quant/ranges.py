"""The codes that each channel of each stream can really take, whatever the network's input."""

from collections.abc import Callable
from math import floor, gcd
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnef_fpga.quant import network as net
from nnef_fpga.quant.accumulators import product_bounds
from nnef_fpga.quant.network import Ints


def channel_ranges(network: net.IntegerNetwork) -> dict[str, Ints]:
    """For each stream, `[2, channels]`: a lower and an upper bound on each channel's codes."""
    ranges = {view.stream.name: _declared(view.stream) for view in network.inputs}
    for layer in network.layers:
        rule = _RULES.get(type(layer))
        if rule is None:
            ranges[layer.name] = _declared(layer.output)
        else:
            found = rule(layer, *(ranges[stream.name] for stream in layer.inputs))
            ranges[layer.name] = _rounded(getattr(layer, "rounding", None), found)
    return ranges


def taps_inside(layer: net.Windowed) -> NDArray[np.bool_]:
    """`[cases, rows, columns]`: each way in which the window's taps fall on the input."""
    source, output, window = layer.inputs[0], layer.output, layer.window
    cases = []
    for axis, (extent, count) in enumerate(
        [(source.height, output.height), (source.width, output.width)]
    ):
        first = np.arange(count) * window.stride[axis] - window.before[axis]
        read = first[:, None] + np.arange(window.size[axis]) * window.dilation[axis]
        cases.append(np.unique((read >= 0) & (read < extent), axis=0))
    rows, columns = cases
    return (rows[:, None, :, None] & columns[None, :, None, :]).reshape(-1, *window.size)


def _declared(stream: net.Stream) -> Ints:
    return np.repeat([[stream.low], [stream.high]], stream.channels, axis=1)


def _hull(values: Ints) -> Ints:
    """The least and the greatest over all axes but the last."""
    flat = values.reshape(-1, values.shape[-1])
    return np.stack([flat.min(axis=0), flat.max(axis=0)])


def _rounded(rounding: net.Rounding, sums: Ints) -> Ints:
    if rounding is None:
        return sums
    codes = np.empty(sums.shape, np.int64)
    for c, ends in enumerate(sums.T.tolist()):
        if isinstance(rounding, net.Linear):
            exact = (floor(end * rounding.slope[c] + rounding.offset[c]) for end in ends)
            reached = [min(max(code, rounding.low[c]), rounding.high[c]) for code in exact]
        else:
            first, last = np.searchsorted(rounding.thresholds[c], ends, side="right")
            reached = rounding.codes[c, first : last + 1].tolist()
        codes[:, c] = min(reached), max(reached)
    return codes


def _over_borders(layer: net.Windowed, inside: Ints, outside: Ints) -> Ints:
    """Sums the bounds of taps: `inside[2, out, row, column]`, or `outside` in the padding."""
    sums = [np.where(case, inside, outside).sum(axis=(2, 3)) for case in taps_inside(layer)]
    return _hull(np.array(sums))


def _conv(layer: net.Conv, codes: Ints) -> Ints:
    return _over_borders(layer, product_bounds(layer.weights, *codes), layer.weights @ layer.fill)


def _by_channel(layer: net.Windowed, weights: Ints, codes: Ints) -> Ints:
    inside = np.sort(weights * codes[:, :, None, None], axis=0)
    return _over_borders(layer, inside, weights * layer.fill[:, None, None])


def _pool(layer: net.Pool, codes: Ints) -> Ints:
    if layer.function == "sum":
        ones = np.ones((layer.output.channels, *layer.window.size), np.int64)
        return _by_channel(layer, ones, codes)
    cases = [
        codes if case.all() else np.maximum(codes, layer.fill) if case.any() else layer.fill[None]
        for case in taps_inside(layer)
    ]
    return _hull(np.concatenate(cases))


def _global_pool(layer: net.GlobalPool, codes: Ints) -> Ints:
    return codes * layer.inputs[0].pixels if layer.function == "sum" else codes


def _add(layer: net.Add, *inputs: Ints) -> Ints:
    return np.sort(np.array(inputs) * layer.multipliers[:, None], axis=1).sum(axis=0)


def _multiply(layer: net.Multiply, first: Ints, second: Ints) -> Ints:
    return _hull((first - layer.zero_points[0])[:, None] * (second - layer.zero_points[1]))


def _extremum(layer: net.Extremum, first: Ints, second: Ints) -> Ints:
    return np.maximum(first, second) if layer.function == "max" else np.minimum(first, second)


def _position_scale(layer: net.PositionScale, codes: Ints) -> Ints:
    factors = np.unique(np.outer(layer.rows, layer.columns))
    return _hull(factors[:, None, None] * (codes - layer.zero_points))


def _table(layer: net.Table, *inputs: Ints) -> Ints:
    found = np.empty((2, layer.output.channels), np.int64)
    for c in range(layer.output.channels):
        spans = tuple(
            slice(max(codes[0, c] - stream.low, 0), codes[1, c] - stream.low + 1)
            for codes, stream in zip(inputs, layer.inputs, strict=True)
        )
        reached = layer.entries[c % len(layer.entries)][spans]
        found[:, c] = reached.min(), reached.max()
    return found


def _resample(layer: net.Resample, codes: Ints) -> Ints:
    fills = (layer.rows < 0).any() or (layer.columns < 0).any()
    return _hull(np.vstack([codes, layer.fill])) if fills else codes


def _reshape(layer: net.Reshape, codes: Ints) -> Ints:
    period = gcd(layer.inputs[0].channels, layer.output.channels)
    return np.tile(_hull(codes.reshape(-1, period)), layer.output.channels // period)


# Bounds before the layer's rounding, if it has one. Any other layer may take all its codes.
_RULES: dict[type[net.Layer], Callable[..., Any]] = {
    net.Conv: _conv,
    net.Depthwise: lambda layer, codes: _by_channel(layer, layer.weights, codes),
    net.Pool: _pool,
    net.GlobalPool: _global_pool,
    net.Add: _add,
    net.Multiply: _multiply,
    net.Extremum: _extremum,
    net.PositionScale: _position_scale,
    net.Table: _table,
    net.Resample: _resample,
    net.SelectChannels: lambda layer, codes: codes[:, layer.indices],
    net.Concat: lambda layer, *inputs: np.hstack(inputs),
    net.Reshape: _reshape,
    net.Constant: lambda layer: _hull(layer.codes),
}
