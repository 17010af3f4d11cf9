"""Rewrites a network to take several pixels of its input as one.

The wire stays the same. But a stream carries a pixel a cycle, and an image's has few codes.
"""

from dataclasses import replace

import numpy as np

from nnef_fpga.hw.block import ceil_div
from nnef_fpga.hw.parts.lanes import codes_of
from nnef_fpga.hw.plan import PortBits
from nnef_fpga.hw.shell.ports import PortLayer, receiving_layers, sending_layer
from nnef_fpga.quant.network import Conv, IntegerNetwork, Layer, Reshape, Stream, Window
from nnef_fpga.quant.prune import rounding_of

JOINED = "%joined."
"""Before a tensor's name, this names the stream that has several of its pixels as one."""


def flat_at_the_port(network: IntegerNetwork) -> IntegerNetwork:
    """If the only input is flattened at once, it is received flat."""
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


def joinable_pixels(network: IntegerNetwork) -> list[int]:
    """Each number of pixels that the only input can be received in, from 1 up.

    None is above what a reader takes for each pixel that it gives.
    """
    source = network.inputs[0].stream if len(network.inputs) == 1 else None
    if not source or source.kept or any(output.stream == source for output in network.outputs):
        return [1]
    readers = [each for each in network.layers if source in each.inputs]
    counts = (n for n in range(2, source.width + 1) if source.width % n == 0)
    return [1, *(n for n in counts if readers and all(_can_take(each, n) for each in readers))]


def _can_take(layer: Layer, pixels: int) -> bool:
    """Not with a single tap, since a layer of its own may drop the unread pixels first."""
    if not isinstance(layer, Conv) or layer.window.dilation[1] > 1 or layer.window.taps == 1:
        return False
    down, across = layer.window.stride
    if pixels <= across:
        return across % pixels == 0
    whole_results = pixels % across == 0 and layer.output.width % (pixels // across) == 0
    return whole_results and pixels <= down * across


def joined_at_the_port(network: IntegerNetwork, pixels: int) -> IntegerNetwork:
    """Receives so many pixels as one, with all their channels. It is one of `joinable_pixels`."""
    if pixels == 1:
        return network
    (view,) = network.inputs
    wide = _joined(view.stream, pixels)
    layers: list[Layer] = []
    for layer in network.layers:
        if isinstance(layer, Conv) and view.stream in layer.inputs:
            layers += _widened(layer, wide, pixels)
        else:
            layers.append(layer)
    return replace(network, inputs=(replace(view, stream=wide),), layers=tuple(layers))


def least_cycles(network: IntegerNetwork, pixels: int, port_bits: PortBits) -> int:
    """The interval that the ports and the streams allow, with so many pixels joined."""
    flat = flat_at_the_port(network)
    ends = *receiving_layers(flat, port_bits), sending_layer(flat, port_bits)
    return max(
        *(end.frame_beats for end in ends if isinstance(end, PortLayer)),
        *(view.stream.pixels // pixels for view in flat.inputs),
        *(layer.output.pixels for layer in flat.layers),
    )


def _joined(stream: Stream, pixels: int) -> Stream:
    width, channels = stream.width // pixels, stream.channels * pixels
    return replace(
        stream, width=width, channels=channels, kept=stream.kept and stream.kept * pixels
    )


def _widened(layer: Conv, source: Stream, pixels: int) -> list[Layer]:
    """With more pixels than its stride, it gives several as one too, which are then parted."""
    window, stride = layer.window, layer.window.stride[1]
    results = ceil_div(pixels, stride)
    left = -window.before[1] % pixels
    starts = [left + stride * n for n in range(results)]
    taps = ceil_div(starts[-1] + window.size[1], pixels)
    spare = taps * pixels - window.size[1]
    shifted = [np.pad(layer.weights, [(0, 0), (0, 0), (at, spare - at), (0, 0)]) for at in starts]
    wide = replace(
        layer,
        inputs=(source,),
        window=Window(
            size=(window.size[0], taps),
            stride=(window.stride[0], ceil_div(stride, pixels)),
            dilation=window.dilation,
            before=(window.before[0], (window.before[1] + left) // pixels),
        ),
        fill=np.tile(layer.fill, pixels),
        weights=np.concatenate(shifted).reshape(-1, window.size[0], taps, source.channels),
    )
    if results == 1:
        return [wide]
    output = replace(_joined(layer.output, results), name=JOINED + layer.name)
    channels = np.tile(np.arange(layer.output.channels), results)
    rounding = layer.rounding and rounding_of(layer.rounding, channels)
    return [replace(wide, output=output, rounding=rounding), Reshape((output,), layer.output)]
