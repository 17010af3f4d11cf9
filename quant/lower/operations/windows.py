"""Brings a value under a sliding window, with as much of the padding in the window as can be."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from nnef_fpga.quant.graph import Border, Sliding
from nnef_fpga.quant.lower.values import layout
from nnef_fpga.quant.lower.values.builder import Builder, check_narrow
from nnef_fpga.quant.lower.values.carrying import carry, carry_with_fill
from nnef_fpga.quant.lower.values.expression import Expression, Ramp, streams
from nnef_fpga.quant.lower.values.layout import Index
from nnef_fpga.quant.lower.values.problems import Refusal
from nnef_fpga.quant.lower.values.rationals import nearest, spread
from nnef_fpga.quant.lower.values.value import Value, arrange
from nnef_fpga.quant.network import Ints, Window

Pair = tuple[int, int]


@dataclass(frozen=True, eq=False)
class Sweep:
    """A window that moves over `planes[y, x, channel]` of a value, to `extent` outputs.

    Outside the planes it reads the real number `outside`, or nothing if that is None.
    """

    value: Value
    planes: Index
    window: Window
    extent: Pair
    outside: Fraction | None

    def margins(self) -> list[Pair]:
        """For rows and columns, how far the window reaches before and after the planes."""
        w = self.window
        return [
            (
                w.before[a],
                (self.extent[a] - 1) * w.stride[a]
                + (w.size[a] - 1) * w.dilation[a]
                + 1
                - w.before[a]
                - self.planes.shape[a],
            )
            for a in (0, 1)
        ]

    @property
    def overhangs(self) -> bool:
        return max(max(pair) for pair in self.margins()) > 0

    def arranged(self, builder: Builder, channels: Index) -> Expression:
        check_narrow(streams(self.value.expression))
        return arrange(builder, self.value, self.planes[..., channels])

    def carried(self, builder: Builder, channels: Index) -> tuple[Ramp, Ints]:
        """The given channels as a line, and the codes to read outside."""
        return self._filled(builder, self.arranged(builder, channels), exactly=True)

    def carried_narrow(self, builder: Builder, channels: Index) -> tuple[Ramp, Ints]:
        """As `carried`, but the codes of a min/max format stay as they are.

        None of them need stand for `outside`, so the caller must make up for the difference.
        """
        expression = self.arranged(builder, channels)
        min_max = isinstance(expression, Ramp) and expression.min_max
        return self._filled(builder, expression, exactly=not min_max)

    def _filled(self, builder: Builder, expression: Expression, exactly: bool) -> tuple[Ramp, Ints]:
        pads = self.overhangs and self.outside is not None
        if pads and exactly:
            return carry_with_fill(builder, expression, self.outside or Fraction(0))
        ramp = carry(builder, expression)
        wanted = nearest(ramp.code_of(self.outside or Fraction(0))) if pads else 0
        fill = np.clip(wanted, ramp.stream.low, ramp.stream.high)
        return ramp, spread(fill, ramp.stream.channels).astype(np.int64)

    def taps_outside(self, axis: int) -> NDArray[np.bool_]:
        """`[output, tap]` along rows or columns: where the window reads beyond the planes."""
        window = self.window
        starts = np.arange(self.extent[axis]) * window.stride[axis] - window.before[axis]
        taps = starts[:, None] + np.arange(window.size[axis]) * window.dilation[axis]
        return np.asarray((taps < 0) | (taps >= self.planes.shape[axis]))


def pair(values: Sequence[int], default: int) -> Pair:
    """One or two spatial axes as rows and columns. A single axis runs along the width."""
    if len(values) > 2:
        raise Refusal(f"slides over {len(values)} axes, and the hardware over at most two")
    padded = [default, default, *values]
    return int(padded[-2]), int(padded[-1])


def window_of(sliding: Sliding, axes: Sequence[int]) -> Window:
    size, stride, dilation = (
        pair([values[axis] for axis in axes], 1)
        for values in (sliding.size, sliding.stride, sliding.dilation)
    )
    return Window(size, stride, dilation, pair([sliding.padding[axis][0] for axis in axes], 0))


def sweep(value: Value, planes: Index, window: Window, extent: Pair, border: Border) -> Sweep:
    found = Sweep(value, planes, window, extent, None if border == "ignore" else Fraction(0))
    if border not in ("constant", "ignore") and found.overhangs:
        margins = [(max(before, 0), max(after, 0)) for before, after in found.margins()]
        before = min(window.before[0], 0), min(window.before[1], 0)
        planes = layout.pad(planes, [*margins, (0, 0)], border)
        found = replace(found, planes=planes, window=replace(window, before=before))
    if value.padded and (not found.overhangs or found.outside == value.padding):
        return _absorb_padding(found)
    return found


def _absorb_padding(found: Sweep) -> Sweep:
    """Moves whole rows and columns of padding at the edges into the window."""
    real = found.planes >= 0
    if not real.any():
        return found
    rows, columns = np.flatnonzero(real.any(axis=(1, 2))), np.flatnonzero(real.any(axis=(0, 2)))
    planes = found.planes[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    before = found.window.before[0] + int(rows[0]), found.window.before[1] + int(columns[0])
    window = replace(found.window, before=before)
    return Sweep(found.value, planes, window, found.extent, found.value.padding)


def sliding_axes(value: Value, sliding: Sliding) -> tuple[list[int], list[int]]:
    """For a window over all axes: those that become rows and columns, and those of channels."""
    axes = range(len(value.shape))
    spatial = [
        axis
        for axis in axes
        if sliding.size[axis] > 1 or sliding.stride[axis] > 1 or any(sliding.padding[axis])
    ]
    steps = layout.strides(value.index)
    for axis in layout.outermost_first(value.index, axes):
        if len(spatial) < 2 and axis not in spatial and steps[axis] >= value.frame[2]:
            spatial.append(axis)
    if len(spatial) == 1 and value.frame[0] > 1:
        # A single column stays a column.
        spatial += [axis for axis in axes if axis > spatial[0] and value.shape[axis] == 1][:1]
    return sorted(set(spatial)), [axis for axis in axes if axis not in spatial]


def planes_of(value: Value, spatial: Sequence[int], others: Sequence[int]) -> Index:
    height, width = pair([value.shape[axis] for axis in spatial], 1)
    return value.index.transpose([*spatial, *others]).reshape(height, width, -1)


def index_from(
    planes: Index, shape: Sequence[int], spatial: Sequence[int], others: Sequence[int]
) -> Index:
    """The inverse of `planes_of`, for a tensor of `shape`."""
    axes = [*spatial, *others]
    return planes.reshape([shape[axis] for axis in axes]).transpose(np.argsort(axes))


def planes_in(frame: Sequence[int], channels: Index) -> Index:
    """The planes of a result whose stream has the channels in the order `channels`."""
    planes = layout.positions(frame)
    return planes if layout.is_identity(channels, frame[2]) else planes[..., np.argsort(channels)]
