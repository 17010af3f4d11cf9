"""Collects layers as the graph is walked. Names, fusion and dead layers are settled afterwards."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from nnef_fpga.quant import network as net
from nnef_fpga.quant.accumulators import accumulator_bounds
from nnef_fpga.quant.lower.values.problems import NeedsFormat
from nnef_fpga.quant.network import Layer, Stream

Frame = tuple[int, int, int]

ACCUMULATOR_LIMIT = 2**61
"""Accumulators stay below this, so that int64 holds them and their differences."""

WIDE_LIMIT = 2**192
"""Only a sum that holds the zero points of min/max formats may be wider, up to this."""


def frame_of(stream: Stream) -> Frame:
    return stream.height, stream.width, stream.channels


def magnitude(stream: Stream) -> int:
    return max(-stream.low, stream.high, 1)


def is_wide(stream: Stream) -> bool:
    """Whether it is a sum too wide to send, which exists only in the layer that rounds it."""
    return magnitude(stream) >= ACCUMULATOR_LIMIT


def check_narrow(streams: Iterable[Stream]) -> None:
    """Refuses streams that no layer can read."""
    if any(map(is_wide, streams)):
        raise NeedsFormat


class Builder:
    """The network so far. Its streams have provisional names."""

    def __init__(self) -> None:
        self.layers: dict[str, Layer] = {}
        self.hints: dict[str, str] = {}
        """For each stream, the name that it takes if it carries no tensor of the model."""
        self.notes: dict[int, str] = {}
        self.node = 0
        self.subject = ""
        """The number of the node that is being lowered, and the model's name for its result."""
        self._shared: dict[Hashable, Stream] = {}

    def stream(self, role: str, frame: Sequence[int], low: int, high: int) -> Stream:
        name = f"#{len(self.hints)}"
        self.hints[name] = f"{self.subject}_{role}"
        height, width, channels = (int(extent) for extent in frame)
        return Stream(name, height, width, channels, int(low), int(high))

    def add(self, layer: Layer) -> Stream:
        check_narrow(layer.inputs)
        self.layers[layer.name] = layer
        return layer.output

    def forget(self) -> None:
        """Drops the layers that no later one looks at, for a walk that will not use its network."""
        self.layers = {
            name: layer
            for name, layer in self.layers.items()
            if is_wide(layer.output) or isinstance(layer, net.State)
        }

    def shared(self, key: Hashable, make: Callable[[], Stream]) -> Stream:
        """The stream that `make` gives, made only once for each key."""
        if key not in self._shared:
            self._shared[key] = make()
        return self._shared[key]

    def accumulate(
        self, kind: type[Layer], inputs: Sequence[Stream], frame: Sequence[int], **fields: Any
    ) -> Stream:
        """Adds a layer that sends its accumulators as they are."""
        check_narrow(inputs)
        output = self.stream(kind.__name__.lower(), frame, 0, 0)
        layer = kind(tuple(inputs), output, **fields, **{"rounding": None})
        low, high = accumulator_bounds(layer)
        output = replace(output, low=int(low.min()), high=int(high.max()))
        return self.add(replace(layer, output=output))

    def requantize(self, source: Stream, rounding: net.Rounding, low: int, high: int) -> Stream:
        """Adds a rounding on its own, which may later join the layer before it."""
        output = self.stream("codes", frame_of(source), low, high)
        layer = self.sum_of(source)
        self.layers[output.name] = replace(layer, output=output, rounding=rounding)
        return output

    def sum_of(self, stream: Stream) -> net.Add:
        """The stream as a sum of streams that can be sent: itself alone, unless it is wide."""
        if is_wide(stream):
            return cast(net.Add, self.layers[stream.name])
        return net.Add((stream,), stream, np.ones((1, stream.channels), np.int64), None)


def check_width(bound: Any, limit: int = ACCUMULATOR_LIMIT) -> None:
    """Refuses an accumulator that can reach `bound`, if that is too wide."""
    if bound >= limit:
        raise NeedsFormat
