"""Which lanes a layer that only moves codes offers to the planner."""

from collections.abc import Iterable
from math import isqrt

from nnef_fpga.hw.block import ceil_div, useful_folds
from nnef_fpga.quant.network import Stream

_MOST_LANES = 256
"""Wider beats are offered only where nothing narrower is fast enough."""
_MOST_ODD_CHOICES = 16


def codes_of(stream: Stream) -> int:
    """A frame."""
    return stream.pixels * stream.channels


def divisors(count: int) -> set[int]:
    small = [n for n in range(1, isqrt(count) + 1) if count % n == 0]
    return {*small, *(count // n for n in small)}


def _powers(count: int) -> set[int]:
    return {1 << n for n in range(count.bit_length())}


def is_gapless(stream: Stream, lanes: int) -> bool:
    """Whether only a frame's last beat has spare lanes."""
    return stream.pixels == 1 or stream.channels % lanes == 0


def gapless_lanes(stream: Stream) -> list[int]:
    """Ascending: the divisors of the channels, and for a single pixel the powers of two."""
    powers = _powers(stream.channels) if stream.pixels == 1 else set()
    return sorted(divisors(stream.channels) | powers)


def require_gapless(stream: Stream, lanes: int, field: str) -> None:
    if not is_gapless(stream, lanes):
        raise ValueError(f"{field} must divide {stream.channels} channels, but is {lanes}")


def fast_enough(lanes: Iterable[int], codes: int, cycles: int) -> list[int]:
    """Ascending, those of `lanes` that move `codes` in `cycles`, within reason."""
    fast = sorted(n for n in lanes if ceil_div(codes, n) <= cycles)
    return [n for n in fast if n <= max(_MOST_LANES, fast[0])]


def any_lanes(channels: int, pixel_cycles: int) -> list[int]:
    """For a block that takes any lanes: the narrowest few, and those that neighbours often have."""
    usual = _powers(channels) | divisors(channels)
    fast = fast_enough(usual | set(useful_folds(channels)), channels, max(pixel_cycles, 1))
    return [n for rank, n in enumerate(fast) if rank < _MOST_ODD_CHOICES or n in usual]
