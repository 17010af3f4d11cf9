"""The two AXI4-Stream ports as layers, so that the planner folds and buffers them like any other.

docs/interface.md gives the wire format. Streams that only the ports have are named `%in...` and
`%out`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import gcd

import numpy as np

from nnef_fpga.hw.block import ceil_div
from nnef_fpga.hw.parts.lanes import codes_of, gapless_lanes
from nnef_fpga.quant.errors import InputError
from nnef_fpga.quant.network import (
    Conv,
    IntegerNetwork,
    Layer,
    Reshape,
    SelectChannels,
    Stream,
    Window,
)

PORT_BITS = 64


@dataclass(frozen=True, eq=False)
class PortLayer(Layer):
    code_bits: int
    """On the wire."""

    @property
    def port_lanes(self) -> int:
        return PORT_BITS // self.code_bits

    @property
    def frame_beats(self) -> int:
        return ceil_div(codes_of(self.output), self.port_lanes)


@dataclass(frozen=True, eq=False)
class Receive(PortLayer):
    """No input stream: the frames come from the input port."""


@dataclass(frozen=True, eq=False)
class Send(PortLayer):
    """The output is one pixel of the port's unsigned words, without the zeros that pad it."""


def flat_at_the_port(network: IntegerNetwork) -> IntegerNetwork:
    """If the only input is flattened at once, it is received flat.

    The wire is the same. But a stream carries a pixel a cycle, which in a grey image is one code.
    """
    if len(network.inputs) != 1:
        return network
    (view,) = network.inputs
    readers = [layer for layer in network.layers if view.stream in layer.inputs]
    flattened = all(isinstance(each, Reshape) and each.output.pixels == 1 for each in readers)
    if not flattened or any(output.stream == view.stream for output in network.outputs):
        return network
    flat = replace(view.stream, height=1, width=1, channels=codes_of(view.stream))
    layers = (replace(each, inputs=(flat,)) if each in readers else each for each in network.layers)
    return replace(network, inputs=(replace(view, stream=flat),), layers=tuple(layers))


def joinable_pixels(network: IntegerNetwork) -> int:
    """How many pixels of a row of the only input can be received as one: its readers' stride."""
    source = network.inputs[0].stream if len(network.inputs) == 1 else None
    if not source or source.kept or any(output.stream == source for output in network.outputs):
        return 1
    strides = [
        each.window.stride[1] if isinstance(each, Conv) and _can_widen(each.window) else 1
        for each in network.layers
        if source in each.inputs
    ]
    return gcd(source.width, *strides) if strides else 1


def _can_widen(window: Window) -> bool:
    """Not one of a single tap, since a layer of its own may drop its unread pixels first."""
    return window.dilation[1] == 1 and window.taps > 1


def joined_at_the_port(network: IntegerNetwork, pixels: int) -> IntegerNetwork:
    """Receives so many pixels as one, which has all their channels. It divides `joinable_pixels`.

    The wire is the same, but a stream carries only one pixel a cycle.
    """
    if pixels == 1:
        return network
    (view,) = network.inputs
    source = view.stream
    wide = replace(source, width=source.width // pixels, channels=source.channels * pixels)

    def widened(layer: Conv) -> Conv:
        window = layer.window
        left = -window.before[1] % pixels
        right = -(left + window.size[1]) % pixels
        weights = np.pad(layer.weights, [(0, 0), (0, 0), (left, right), (0, 0)])
        weights = weights.reshape(*weights.shape[:2], -1, wide.channels)
        window = Window(
            size=(window.size[0], weights.shape[2]),
            stride=(window.stride[0], window.stride[1] // pixels),
            dilation=window.dilation,
            before=(window.before[0], (window.before[1] + left) // pixels),
        )
        fill = np.tile(layer.fill, pixels)
        return replace(layer, inputs=(wide,), window=window, fill=fill, weights=weights)

    layers = (
        widened(each) if isinstance(each, Conv) and source in each.inputs else each
        for each in network.layers
    )
    return replace(network, inputs=(replace(view, stream=wide),), layers=tuple(layers))


def receiving_layers(network: IntegerNetwork) -> list[Layer]:
    """A `Receive`, and for several tensors the layers that take each one's share of a round."""
    tensors = [view.stream for view in network.inputs]
    if not tensors:
        raise InputError("The model has no input, so there is nothing to accelerate.")
    if len(tensors) == 1:
        return [Receive((), tensors[0], _code_bits(tensors))]
    shares = shares_of(tensors, "%in")
    top = (1 << max(tensor.bits for tensor in tensors)) - 1
    rounds = Stream("%in", shares[0].pixels, 1, sum(share.channels for share in shares), 0, top)
    layers: list[Layer] = [Receive((), rounds, _code_bits(tensors))]
    start = 0
    for tensor, share in zip(tensors, shares, strict=True):
        layers.append(SelectChannels((rounds,), share, start + np.arange(share.channels)))
        if share is not tensor:
            layers.append(Reshape((share,), tensor))
        start += share.channels
    return layers


def sending_layer(network: IntegerNetwork) -> Send:
    tensors = tuple(view.stream for view in network.outputs)
    bits = _code_bits(tensors)
    words = Stream("%out", 1, 1, sum(map(codes_of, tensors)), 0, (1 << bits) - 1)
    return Send(tensors, words, bits)


def _code_bits(tensors: Sequence[Stream]) -> int:
    widest = max(tensors, key=lambda tensor: tensor.bits)
    if widest.bits > 32:
        raise InputError(
            f"{widest.name} needs {widest.bits} bits a value, but a port carries at most 32. "
            "Give it a format in graph.quant."
        )
    return next(bits for bits in (8, 16, 32) if widest.bits <= bits)


def shares_of(tensors: Sequence[Stream], prefix: str) -> list[Stream]:
    """Each tensor as a stream with one pixel a round."""
    rounds = gcd(*(tensor.pixels for tensor in tensors))
    return [
        t
        if t.pixels == rounds
        else Stream(f"{prefix}.{n}", rounds, 1, codes_of(t) // rounds, t.low, t.high)
        for n, t in enumerate(tensors)
    ]


def lanes_to_offer(tensor: Stream, port_lanes: int) -> list[int]:
    """Up to the first that keeps up with the port, and the whole pixel if that is little more."""
    lanes = gapless_lanes(tensor)
    enough = next((n for n in lanes if n >= port_lanes), lanes[-1])
    return [n for n in lanes if n <= enough or n == tensor.channels <= 4 * port_lanes]
