"""The order in which a window walks over an image, and which input pixels it needs when."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from cachetools import LRUCache, cached
from numpy.typing import NDArray

from nnef_fpga.hw.block import Span, ceil_div
from nnef_fpga.quant.network import Ints, Window

_NEVER = 1 << 40
# These arrays have an entry a pixel, so for large images only the latest few are kept.
_KEPT_BYTES = 96 << 20
_positions: LRUCache[object, Ints] = LRUCache(_KEPT_BYTES, getsizeof=lambda array: array.nbytes)
_spans: LRUCache[object, Span] = LRUCache(_KEPT_BYTES, getsizeof=lambda span: 2 * span.first.nbytes)


@dataclass(frozen=True)
class Sweep:
    """Output pixels in raster order, `group` at a time; groups run on across the ends of rows.

    A group's *position* is the raster index of its first window's corner, which may lie in the
    padding. The group reads only pixels from `position - back` to below `position + ahead`, and
    so does no later group read earlier ones. One counter can thus guard a ring of pixels.
    """

    window: Window
    source: tuple[int, int]
    target: tuple[int, int]
    group: int

    @property
    def pixels(self) -> int:
        return self.source[0] * self.source[1]

    @property
    def groups(self) -> int:
        return ceil_div(self.target[0] * self.target[1], self.group)

    @property
    def row_jump(self) -> int:
        """What the position gains, beyond one stride, from a row's last window to the next."""
        return self.window.stride[0] * self.source[1] - self.window.stride[1] * self.target[1]

    def coordinates(self, axis: int) -> Ints:
        """The input row or column at `[output, tap]`."""
        window = self.window
        corners = np.arange(self.target[axis]) * window.stride[axis] - window.before[axis]
        return corners[:, None] + np.arange(window.size[axis]) * window.dilation[axis]

    def outside(self, axis: int) -> NDArray[np.bool_]:
        """Whether `[output, tap]` lies in the padding."""
        coordinates = self.coordinates(axis)
        return (coordinates < 0) | (coordinates >= self.source[axis])

    def tap_offset(self, tap: int) -> int:
        row, column = divmod(tap, self.window.size[1])
        return row * self.window.dilation[0] * self.source[1] + column * self.window.dilation[1]

    @property
    @cached(_positions)
    def positions(self) -> Ints:
        """Of each group, and of the next frame's first."""
        rows, columns = np.divmod(np.arange(self.groups) * self.group, self.target[1])
        corners = self.coordinates(0)[rows, 0] * self.source[1] + self.coordinates(1)[columns, 0]
        return np.append(corners, corners[0] + self.pixels)

    @cached_property
    def ahead(self) -> int:
        needs = self._extreme(np.maximum, -_NEVER) + 1
        # Waiting for a frame's first pixel keeps an idle block from emitting padding.
        return int(max((needs - self.positions[:-1]).max(), 1 - self.positions[0]))

    @cached_property
    def back(self) -> int:
        lowest = self._extreme(np.minimum, _NEVER)
        lowest = np.append(lowest, min(lowest.min(), self.pixels - 1) + self.pixels)
        kept = np.minimum.accumulate(lowest[::-1])[::-1]
        return int(max((self.positions - kept).max(), 1 - self.ahead))

    @property
    def least_pixels(self) -> int:
        """The smallest ring that cannot deadlock."""
        return self.back + self.ahead

    @property
    @cached(_spans)
    def span(self) -> Span:
        """The groups between which each input pixel occupies the ring."""
        pixels = np.arange(self.pixels)
        needs = np.maximum.accumulate(self.positions[:-1] + self.ahead)
        before = self.least_pixels // self.pixels + 2
        frames = np.arange(-before, before + 1)[:, None] * self.pixels
        keeps = (self.positions[:-1] - self.back + frames).ravel()
        keeps = np.minimum.accumulate(keeps[::-1])[::-1]
        last = np.searchsorted(keeps, pixels, "right") - 1 - before * self.groups
        return Span(np.searchsorted(needs, pixels, "right"), last)

    def _extreme(self, function: np.ufunc, neutral: int) -> Ints:
        """The lowest or highest pixel that each group reads."""
        rows, columns = (
            function.reduce(np.where(self.outside(axis), neutral, self.coordinates(axis)), axis=1)
            for axis in (0, 1)
        )
        indices = (rows[:, None] * self.source[1] + columns).ravel()
        return function.reduceat(indices, np.arange(self.groups) * self.group)
