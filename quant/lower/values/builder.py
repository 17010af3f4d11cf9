"""Collects layers as the graph is walked. Names, fusion and dead layers are settled afterwards."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nnef_fpga.quant import network as net
from nnef_fpga.quant.accumulators import accumulator_bounds
from nnef_fpga.quant.lower.values.problems import NeedsFormat
from nnef_fpga.quant.network import Layer, Stream

Frame = tuple[int, int, int]

ACCUMULATOR_LIMIT = 2**61
"""Accumulators stay below this, so that int64 holds them and their differences."""

_MOVERS = (net.Reshape, net.Resample, net.SelectChannels, net.Concat)


def frame_of(stream: Stream) -> Frame:
    return stream.height, stream.width, stream.channels


def magnitude(stream: Stream) -> int:
    return max(-stream.low, stream.high, 1)


@dataclass(frozen=True)
class Slack:
    """A stream's codes may be off by `codes`, since node number `node` rounded a zero point."""

    codes: float
    node: int


class Builder:
    """The network so far. Its streams have provisional names."""

    def __init__(self) -> None:
        self.layers: dict[str, Layer] = {}
        self.hints: dict[str, str] = {}
        """For each stream, the name that it takes if it carries no tensor of the model."""
        self.slack: dict[str, Slack] = {}
        self.refinements: dict[int, int] = {}
        """For each node, the binary places of the zero points that it approximates."""
        self.notes: dict[int, str] = {}
        self.node = 0
        self.subject = ""
        """The number of the node that is being lowered, and the model's name for its result."""
        self._shared: dict[Hashable, Stream] = {}

    @property
    def refinement(self) -> int:
        return self.refinements.get(self.node, 0)

    def stream(self, role: str, frame: Sequence[int], low: int, high: int) -> Stream:
        name = f"#{len(self.hints)}"
        self.hints[name] = f"{self.subject}_{role}"
        height, width, channels = (int(extent) for extent in frame)
        return Stream(name, height, width, channels, int(low), int(high))

    def add(self, layer: Layer) -> Stream:
        """Adds a layer whose inputs must be exact, unless it only moves codes."""
        inexact = [self.slack[s.name] for s in layer.inputs if s.name in self.slack]
        if inexact and not isinstance(layer, _MOVERS):
            raise NeedsFormat
        if inexact:
            self.slack[layer.name] = max(inexact, key=lambda slack: slack.codes)
        self.layers[layer.name] = layer
        return layer.output

    def shared(self, key: Hashable, make: Callable[[], Stream]) -> Stream:
        """The stream that `make` gives, made only once for each key."""
        if key not in self._shared:
            self._shared[key] = make()
        return self._shared[key]

    def accumulate(
        self, kind: type[Layer], inputs: Sequence[Stream], frame: Sequence[int], **fields: Any
    ) -> Stream:
        """Adds a layer that sends its accumulators as they are."""
        output = self.stream(kind.__name__.lower(), frame, 0, 0)
        layer = kind(tuple(inputs), output, **fields, **{"rounding": None})
        low, high = accumulator_bounds(layer)
        output = replace(output, low=int(low.min()), high=int(high.max()))
        return self.add(replace(layer, output=output))

    def requantize(self, source: Stream, rounding: net.Rounding, low: int, high: int) -> Stream:
        """Adds a rounding on its own, which may later join the layer before it."""
        output = self.stream("codes", frame_of(source), low, high)
        ones = np.ones((1, source.channels), np.int64)
        self.layers[output.name] = net.Add((source,), output, ones, rounding)
        return output

    def approximated(self, stream: Stream, codes: float) -> None:
        """Records that a stream's codes may be off by so much."""
        if codes:
            self.slack[stream.name] = Slack(codes, self.node)
            self.notes[self.node] = (
                f"{self.subject} may differ from the specification by one code: "
                "a min/max format's zero point is not a whole number."
            )


def check_width(bound: Any) -> None:
    """Refuses an accumulator that can reach `bound`, if that is too wide."""
    if bound >= ACCUMULATOR_LIMIT:
        raise NeedsFormat
