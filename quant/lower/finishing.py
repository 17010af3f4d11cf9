"""From the builder's layers to the network's: drops the dead, fuses roundings, gives names."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

import numpy as np

from nnef_fpga.quant import network as net
from nnef_fpga.quant.network import IntegerNetwork, Layer, View

_ROUNDED = (
    net.Windowed,
    net.GlobalPool,
    net.ChannelReduce,
    net.Add,
    net.Multiply,
    net.MatMul,
    net.PositionScale,
)


def live_layers(layers: Mapping[str, Layer], outputs: Iterable[str]) -> dict[str, Layer]:
    live, waiting = set(), list(outputs)
    while waiting:
        name = waiting.pop()
        if name not in live and name in layers:
            live.add(name)
            waiting += [stream.name for stream in layers[name].inputs]
    return {name: layer for name, layer in layers.items() if name in live}


def fuse_roundings(layers: Mapping[str, Layer], outputs: Collection[str]) -> dict[str, Layer]:
    """Moves each rounding that stands alone into the layer before, if nothing else reads that."""
    readers = Counter([*outputs, *(s.name for layer in layers.values() for s in layer.inputs)])
    fused: dict[str, Layer] = {}

    def private(stream: net.Stream) -> Layer | None:
        return fused.get(stream.name) if readers[stream.name] == 1 else None

    for layer in layers.values():
        replacements = [layer]
        if isinstance(layer, net.Add) and len(layer.inputs) == 1 and (layer.multipliers == 1).all():
            producer = private(layer.inputs[0])
            if isinstance(producer, net.Concat):
                merged = _absorb_in_parts([private(s) for s in producer.inputs], layer)
            else:
                merged = _absorb(producer, layer.rounding, layer.output)
            if merged:
                replacements = merged
        fused.update((replacement.name, replacement) for replacement in replacements)
    return live_layers(fused, outputs)


def _absorb(producer: Layer | None, rounding: net.Rounding, output: net.Stream) -> list[Layer]:
    """The producer and the rounding after it as one layer, or none if there is no such layer."""
    if not isinstance(producer, _ROUNDED):
        return []
    if producer.rounding is None:
        return [replace(producer, output=output, rounding=rounding)]
    if isinstance(rounding, net.Linear) and _is_clamp(rounding):
        return [replace(producer, output=output, rounding=_clamped(producer.rounding, rounding))]
    return []


def _absorb_in_parts(parts: list[Layer | None], requantizer: net.Add) -> list[Layer]:
    """The parts of a concatenation, each with its share of the rounding, and then their join."""
    linear, output = requantizer.rounding, requantizer.output
    merged: list[Layer] = []
    for part in parts:
        if part is None or not isinstance(linear, net.Linear):
            return []
        start = sum(layer.output.channels for layer in merged)
        cut = slice(start, start + part.output.channels)
        share = net.Linear(linear.slope[cut], linear.offset[cut], linear.low[cut], linear.high[cut])
        # The part's codes change, so it takes a name that no view of the old ones has.
        codes = replace(part.output, name=f"{part.name}'", low=output.low, high=output.high)
        absorbed = _absorb(part, share, codes)
        if not absorbed:
            return []
        merged += absorbed
    return [*merged, net.Concat(tuple(layer.output for layer in merged), output)]


def _is_clamp(linear: net.Linear) -> bool:
    return set(linear.slope) == {1} and set(linear.offset) == {0}


def _clamped(rounding: net.Rounding, clamp: net.Linear) -> net.Rounding:
    low, high = np.array(clamp.low), np.array(clamp.high)
    if isinstance(rounding, net.Staircase):
        return replace(rounding, codes=np.clip(rounding.codes, low[:, None], high[:, None]))
    assert rounding is not None
    least, most = np.clip([rounding.low, rounding.high], low, high).tolist()
    return replace(rounding, low=tuple(least), high=tuple(most))


def give_names(
    network: IntegerNetwork,
    carried: Mapping[str, str],
    hints: Mapping[str, str],
    taken: Collection[str],
) -> IntegerNetwork:
    """Names each stream after the tensor that it carries, or else by its hint, made unique."""
    streams = [view.stream for view in network.inputs] + [layer.output for layer in network.layers]
    names: dict[str, str] = {}
    used: set[str] = set()
    for stream in streams:
        name = carried.get(stream.name)
        if name is None or name in used:
            hint = hints[stream.name.rstrip("'")]
            name, count = hint, 1
            while name in used or name in taken:
                count += 1
                name = f"{hint}{count}"
        names[stream.name] = name
        used.add(name)

    def named(stream: net.Stream) -> net.Stream:
        return replace(stream, name=names[stream.name])

    def named_view(view: View) -> View:
        return replace(view, stream=named(view.stream))

    return IntegerNetwork(
        tuple(map(named_view, network.inputs)),
        tuple(map(named_view, network.outputs)),
        tuple(
            replace(layer, inputs=tuple(map(named, layer.inputs)), output=named(layer.output))
            for layer in network.layers
        ),
        {
            name: named_view(view)
            for name, view in network.views.items()
            if view.stream.name in names
        },
        network.notes,
    )
