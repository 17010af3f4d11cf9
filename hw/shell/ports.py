"""The two AXI4-Stream ports as layers, so that the planner folds and buffers them like any other.

docs/interface.md gives the wire format. Streams that only the ports have are named `%in...` and
`%out`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import gcd

import numpy as np

from nnef_fpga.hw.block import ceil_div
from nnef_fpga.hw.parts.lanes import codes_of, gapless_lanes
from nnef_fpga.hw.plan import PortBits
from nnef_fpga.quant.errors import InputError
from nnef_fpga.quant.network import IntegerNetwork, Layer, Reshape, SelectChannels, Stream


@dataclass(frozen=True, eq=False)
class PortLayer(Layer):
    code_bits: int
    """On the wire."""
    port_bits: PortBits

    @property
    def port_lanes(self) -> int:
        return self.port_bits // self.code_bits

    @property
    def frame_beats(self) -> int:
        return ceil_div(codes_of(self.output), self.port_lanes)


@dataclass(frozen=True, eq=False)
class Receive(PortLayer):
    """No input stream: the frames come from the input port."""


@dataclass(frozen=True, eq=False)
class Send(PortLayer):
    """The output is one pixel of the port's unsigned words, without the zeros that pad it."""


def receiving_layers(network: IntegerNetwork, port_bits: PortBits) -> list[Layer]:
    """A `Receive`, and for several tensors the layers that take each one's share of a round."""
    tensors = [view.stream for view in network.inputs]
    if not tensors:
        raise InputError("The model has no input, so there is nothing to accelerate.")
    if len(tensors) == 1:
        return [Receive((), tensors[0], _code_bits(tensors), port_bits)]
    shares = shares_of(tensors, "%in")
    top = (1 << max(tensor.bits for tensor in tensors)) - 1
    rounds = Stream("%in", shares[0].pixels, 1, sum(share.channels for share in shares), 0, top)
    layers: list[Layer] = [Receive((), rounds, _code_bits(tensors), port_bits)]
    start = 0
    for tensor, share in zip(tensors, shares, strict=True):
        layers.append(SelectChannels((rounds,), share, start + np.arange(share.channels)))
        if share is not tensor:
            layers.append(Reshape((share,), tensor))
        start += share.channels
    return layers


def sending_layer(network: IntegerNetwork, port_bits: PortBits) -> Send:
    tensors = tuple(view.stream for view in network.outputs)
    bits = _code_bits(tensors)
    words = Stream("%out", 1, 1, sum(map(codes_of, tensors)), 0, (1 << bits) - 1)
    return Send(tensors, words, bits, port_bits)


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
