"""Removes channels that are constant or that nothing reads, without changing any other code."""

from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction
from math import gcd
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnef_fpga.quant import network as net
from nnef_fpga.quant.network import Ints
from nnef_fpga.quant.ranges import channel_ranges, taps_inside

Mask = NDArray[np.bool_]

# Layers whose channels never mix, with the axis that counts channels in each of their arrays.
_CHANNELWISE: dict[type[net.Layer], dict[str, int]] = {
    net.Depthwise: {"weights": 0, "fill": 0},
    net.Pool: {"fill": 0},
    net.GlobalPool: {},
    net.Add: {"multipliers": 1},
    net.Multiply: {"zero_points": 1},
    net.Extremum: {},
    net.PositionScale: {"zero_points": 0},
    net.Table: {"entries": 0},
    net.Resample: {"fill": 0},
    net.Constant: {"codes": 2},
    net.State: {"initial": 2},
}


def prune(network: net.IntegerNetwork) -> net.IntegerNetwork:
    """The same layers on fewer channels; `Stream.kept` says which remain.

    Inputs and outputs stay whole, and every stream keeps a channel. A view of a stream that lost
    channels is dropped.
    """
    streams = {view.stream.name: view.stream for view in network.inputs}
    streams |= {layer.name: layer.output for layer in network.layers}
    ranges = channel_ranges(network)
    keep = _needed(network, streams, ranges)
    narrowed = {name: _narrow_stream(stream, keep[name]) for name, stream in streams.items()}
    return replace(
        network,
        layers=tuple(_narrow_layer(layer, narrowed, keep, ranges) for layer in network.layers),
        views={name: view for name, view in network.views.items() if keep[view.stream.name].all()},
    )


def _needed(
    network: net.IntegerNetwork, streams: Mapping[str, net.Stream], ranges: Mapping[str, Ints]
) -> dict[str, Mask]:
    """Grows the set of needed channels from the ports until every layer has what it reads."""
    keep = {name: np.zeros(stream.channels, bool) for name, stream in streams.items()}
    for view in (*network.inputs, *network.outputs):
        keep[view.stream.name][:] = True
    reads = {
        layer.name: _reads(layer, ranges[layer.inputs[0].name])
        for layer in network.layers
        if type(layer) is net.Conv
    }
    count = 0
    while True:
        for layer in reversed(network.layers):
            inputs, output = [keep[stream.name] for stream in layer.inputs], keep[layer.name]
            if layer.name in reads:
                inputs[0] |= reads[layer.name][output].any(axis=0)
            else:
                _spread(layer, inputs, output)
        before, count = count, sum(int(mask.sum()) for mask in keep.values())
        if count == before:
            empty = [mask for mask in keep.values() if not mask.any()]
            if not empty:
                return keep
            empty[-1][0] = True


def _reads(layer: net.Conv, codes: Ints) -> Mask:
    """`[out, in]`: where an input channel adds something that is not the same at every pixel."""
    constant = codes[0] == codes[1]
    if not taps_inside(layer).all():
        constant &= codes[0] == layer.fill
    reads: Mask = layer.weights.any(axis=(1, 2)) & ~constant
    return reads


def _spread(layer: net.Layer, inputs: list[Mask], output: Mask) -> None:
    """Marks the channels that `layer` cannot drop, given those already marked around it."""
    if type(layer) in _CHANNELWISE or type(layer) is net.Reshape:
        # A reshape moves a code to another channel, but never to another remainder of this.
        period = gcd(*(len(mask) for mask in (*inputs, output)))
        needed = np.concatenate([*inputs, output]).reshape(-1, period).any(axis=0)
        for mask in (*inputs, output):
            mask[:] = np.resize(needed, len(mask))
    elif type(layer) is net.Concat:
        parts = np.split(output, np.cumsum([len(mask) for mask in inputs])[:-1])
        for mask, part in zip(inputs, parts, strict=True):
            mask |= part
            part |= mask
    elif type(layer) is net.SelectChannels:
        inputs[0][layer.indices[output]] = True
    else:
        for mask in (*inputs, output):
            mask[:] = True


def _narrow_stream(stream: net.Stream, keep: Mask) -> net.Stream:
    if keep.all():
        return stream
    kept = np.array(stream.kept or range(stream.channels))[keep]
    return replace(stream, channels=len(kept), kept=tuple(kept.tolist()))


def _narrow_layer(
    layer: net.Layer,
    streams: Mapping[str, net.Stream],
    keep: Mapping[str, Mask],
    ranges: Mapping[str, Ints],
) -> net.Layer:
    if all(keep[stream.name].all() for stream in (*layer.inputs, layer.output)):
        return layer
    output = keep[layer.name]
    changes: dict[str, Any] = {
        "inputs": tuple(streams[stream.name] for stream in layer.inputs),
        "output": streams[layer.name],
    }
    if rounding := getattr(layer, "rounding", None):
        changes["rounding"] = rounding_of(rounding, np.flatnonzero(output))
    for field, axis in _CHANNELWISE.get(type(layer), {}).items():
        values = getattr(layer, field)
        if values.shape[axis] == len(output):  # A table may have one row for all channels.
            changes[field] = values.compress(output, axis)
    if isinstance(layer, net.SelectChannels):
        changes["indices"] = (np.cumsum(keep[layer.inputs[0].name]) - 1)[layer.indices[output]]
    if isinstance(layer, net.Conv):
        source = layer.inputs[0].name
        read, weights = keep[source], layer.weights[output]
        # Each dropped channel is constant, padding included, or meets only weights of zero.
        dropped = weights[..., ~read].sum(axis=(1, 2)) @ ranges[source][0, ~read]
        changes["weights"], changes["fill"] = weights.compress(read, 3), layer.fill[read]
        changes["rounding"] = _shifted(changes.get("rounding"), dropped, layer.output)
    return replace(layer, **changes)


def rounding_of(rounding: net.Linear | net.Staircase, channels: Ints) -> net.Rounding:
    """That of these channels, in this order."""
    if isinstance(rounding, net.Staircase):
        return net.Staircase(rounding.thresholds[channels], rounding.codes[channels])
    return net.Linear(
        tuple(rounding.slope[c] for c in channels),
        tuple(rounding.offset[c] for c in channels),
        tuple(rounding.low[c] for c in channels),
        tuple(rounding.high[c] for c in channels),
    )


def _shifted(rounding: net.Rounding, missing: Ints, output: net.Stream) -> net.Rounding:
    """The rounding that gives the same codes from accumulators that lack `missing`."""
    if not missing.any():
        return rounding
    if isinstance(rounding, net.Staircase):
        return replace(rounding, thresholds=rounding.thresholds - missing[:, None])
    if rounding is None:
        count = len(missing)
        rounding = net.Linear(
            (Fraction(1),) * count,
            (Fraction(0),) * count,
            (output.low,) * count,
            (output.high,) * count,
        )
    terms = zip(rounding.offset, rounding.slope, missing.tolist(), strict=True)
    return replace(rounding, offset=tuple(offset + slope * part for offset, slope, part in terms))
