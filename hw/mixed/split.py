"""Cuts a network in two: the body for the shared engine, and the tail that runs after it."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from nnef_fpga.quant import network as net
from nnef_fpga.quant.network import Conv, Depthwise, IntegerNetwork, Layer, Stream, View

TAIL_INPUT = "%tail"
"""The name under which a tail reads what the body hands it."""


@dataclass(frozen=True, eq=False)
class Split:
    """The tail has one input, which is the body's last output. A model's output is in either."""

    body: IntegerNetwork
    tail: IntegerNetwork | None


def plain_view(stream: Stream) -> View:
    """A stream as a tensor of its own name, channels last."""
    frame = stream.height, stream.width, stream.channels
    return View(stream.name, (1, *frame), None, stream, frame, (0, 1, 2))


def layer_products(layer: Layer) -> int:
    """Multiply-accumulates a frame."""
    if isinstance(layer, net.Stepped):
        return layer_products(layer.cell) * layer.steps
    if isinstance(layer, net.MatMul):
        return layer.output.pixels * layer.output.channels * layer.inputs[0].channels
    return layer.weights.size * layer.output.pixels if isinstance(layer, Conv | Depthwise) else 0


def products(network: IntegerNetwork) -> int:
    return sum(map(layer_products, network.layers))


def weight_count(network: IntegerNetwork) -> int:
    return sum(layer.weights.size for layer in weighted(network))


def tensor_products(network: IntegerNetwork) -> int:
    """How many layers multiply two matrices that are computed at run time."""
    return sum(isinstance(layer, net.MatMul) for layer in network.layers)


def weighted(network: IntegerNetwork) -> list[Conv | Depthwise]:
    return [layer for layer in network.layers if isinstance(layer, Conv | Depthwise)]


def split(network: IntegerNetwork, lacking: Collection[str]) -> Split | None:
    """The shortest tail that holds the layers in `lacking`, or None if it would leave no body.

    A tail holds all that follows from its layers, and reaches back until it reads one stream. It
    has no loop, so a recurrent network gives None too.
    """
    if not lacking:
        return Split(network, None)
    if any(isinstance(layer, net.State | net.Delay | net.Stepped) for layer in network.layers):
        return None
    places = {layer.name: place for place, layer in enumerate(network.layers)}
    chosen = set(lacking)
    while True:
        for layer in network.layers:
            if any(stream.name in chosen for stream in layer.inputs):
                chosen.add(layer.name)
        tail = tuple(layer for layer in network.layers if layer.name in chosen)
        read = {s.name: s for layer in tail for s in layer.inputs if s.name not in chosen}
        if not read or not read.keys() <= places.keys():
            return None
        if len(read) == 1:
            break
        chosen.add(max(read, key=places.__getitem__))
    (handed,) = read.values()
    body = tuple(layer for layer in network.layers if layer.name not in chosen)
    direct = [view for view in network.outputs if view.stream.name not in chosen]
    later = tuple(view for view in network.outputs if view.stream.name in chosen)
    again = replace(handed, name=TAIL_INPUT)
    tail = tuple(
        replace(layer, inputs=tuple(again if each == handed else each for each in layer.inputs))
        for layer in tail
    )
    return Split(
        IntegerNetwork(network.inputs, (*direct, plain_view(handed)), body),
        IntegerNetwork((plain_view(again),), later, tail),
    )


def with_spare_lanes(tail: IntegerNetwork, pixel_bytes: int) -> IntegerNetwork:
    """The same tail for pixels that lie `pixel_bytes` apart. It drops the bytes between them."""
    stream = tail.inputs[0].stream
    if pixel_bytes == stream.channels:
        return tail
    padded = replace(stream, name="%in", channels=pixel_bytes)
    dropping = net.SelectChannels((padded,), stream, np.arange(stream.channels))
    return replace(tail, inputs=(plain_view(padded),), layers=(dropping, *tail.layers))
