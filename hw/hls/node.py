"""One process of the HLS dataflow: a layer of hls4ml's own, or a kernel of our headers."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from nnef_fpga.quant.network import Ints, bits_for

Range = tuple[int, int]
"""The least and the greatest value."""

_LEAST_BITS = 3  # hls4ml takes narrower types for binary or ternary codes.
_MOST_STREAM_BITS = 4096  # Vitis HLS refuses more, with message HLS 214-256.

MOST_READERS = 7
"""Of one stream, as `nnet::clone_stream` allows."""


class Unsupported(Exception):
    """What a layer has or is that this back end cannot build exactly, as a noun phrase."""


@dataclass(frozen=True, eq=False)
class Node:
    """`operation` is the name of an hls4ml layer class, or with `kernel` that of a C++ function.

    `shape` is `(height, width, channels)`, or `(channels,)` for one pixel. `constants` become the
    layer's attributes, `tables` its weights, and `types` its further precisions.
    """

    name: str
    operation: str
    inputs: tuple["Node", ...]
    shape: tuple[int, ...]
    range: Range
    kernel: bool = False
    reuse_factor: int = 1
    constants: Mapping[str, int] = field(default_factory=dict)
    tables: Mapping[str, Ints] = field(default_factory=dict)
    types: Mapping[str, Range] = field(default_factory=dict)

    @property
    def lanes(self) -> int:
        return beat_lanes(self.shape[-1], _bits(*self.range))


def beat_lanes(channels: int, bits: int) -> int:
    """The channels in one beat: all, or else the largest even share that a stream can carry."""
    most = min(channels, _MOST_STREAM_BITS // bits)
    return next(lanes for lanes in range(most, 0, -1) if channels % lanes == 0)


def beat_slices(channels: int, *values: Range) -> list[slice]:
    """Few runs of channels, each of which fits one beat in any of these ranges."""
    most = _MOST_STREAM_BITS // max(_bits(*each) for each in values)
    count = -(-channels // most)
    return [slice(channels * n // count, channels * (n + 1) // count) for n in range(count)]


def range_of(*values: Ints) -> Range:
    return min(int(each.min()) for each in values), max(int(each.max()) for each in values)


def precision(low: int, high: int) -> str:
    return f"ap_{'' if low < 0 else 'u'}int<{_bits(low, high)}>"


def _bits(low: int, high: int) -> int:
    return max(bits_for(low, high), _LEAST_BITS)
