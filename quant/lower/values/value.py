"""A tensor of the model as a function of streams, and its place in their frames."""

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property

import numpy as np

from nnef_fpga.quant.graph import Shape
from nnef_fpga.quant.lower.values import expression as ex
from nnef_fpga.quant.lower.values import layout
from nnef_fpga.quant.lower.values.builder import Builder, Frame, frame_of
from nnef_fpga.quant.lower.values.carrying import carry, carry_with_fill
from nnef_fpga.quant.lower.values.constants import Known
from nnef_fpga.quant.lower.values.expression import Expression
from nnef_fpga.quant.lower.values.layout import Index
from nnef_fpga.quant.lower.values.rationals import take
from nnef_fpga.quant.lower.values.routing import route

FLAT_CHANNELS = 256
"""Up to so many elements, parameters for each cost less than a transposition."""


@dataclass(frozen=True, eq=False)
class Value:
    """Each element is the expression at its position in `index`, or else `padding`.

    `detour` is an order of the whole frame from which other orders are cheaper to reach.
    """

    expression: Expression
    index: Index
    padding: Fraction = Fraction(0)
    detour: Index | None = None

    @property
    def shape(self) -> Shape:
        return self.index.shape

    @cached_property
    def frame(self) -> Frame:
        return frame_of(ex.streams(self.expression)[0])

    @cached_property
    def padded(self) -> bool:
        return bool(self.index.min() < 0)

    @cached_property
    def whole(self) -> bool:
        """Whether the tensor and the frame have the same elements, each once."""
        return layout.is_permutation(self.index, math.prod(self.frame))

    @cached_property
    def channels(self) -> Index:
        """Each element's channel, with an extent of 1 on the axes along which it stays."""
        channels = np.asarray(self.index % self.frame[2])
        for axis in np.argsort(self.shape)[::-1]:
            first = channels[(slice(None),) * axis + (slice(1),)]
            channels = first if (channels == first).all() else channels
        return channels.copy()

    def at(self, index: Index) -> "Value":
        return replace(self, index=index)

    def pixels_as(self, frame: Frame) -> Frame:
        """`frame`, but with this value's own rows and columns if it has as many pixels."""
        height, width, _ = self.frame
        return (height, width, frame[2]) if height * width == frame[0] * frame[1] else frame


Operand = Value | Known


def arrange(builder: Builder, value: Value, wanted: Index) -> Expression:
    """The value's function on streams that hold the positions `wanted[y, x, channel]`."""
    expression, size = value.expression, math.prod(value.frame)
    if wanted.shape == value.frame and layout.is_identity(wanted, size):
        return expression
    if value.detour is not None:
        halfway = arrange(builder, replace(value, detour=None), value.detour)
        wanted = np.where(wanted < 0, layout.PADDING, layout.inverse(value.detour)[wanted])
        return arrange(builder, Value(halfway, wanted, value.padding), wanted)
    channels = wanted.max(axis=(0, 1)) % value.frame[2]
    kinds = ex.kinds(ex.columns(expression))
    if len(kinds) > 1 and ((kinds[wanted % len(kinds)] != kinds[channels]) & (wanted >= 0)).any():
        expression = carry(builder, expression, common=True)
    if wanted.min() >= 0:
        return ex.rebuild(expression, lambda stream: route(builder, stream, wanted), channels)
    ramp, fill = carry_with_fill(builder, expression, value.padding)
    stream = route(builder, ramp.stream, wanted, fill[channels])
    return ex.rebuild(ramp, lambda _: stream, channels)


def settle(builder: Builder, value: Value, frame: Frame, index: Index) -> Value:
    """The same tensor in streams where it has this frame and index, which is a permutation."""
    wanted = np.empty(index.size, np.int32)
    wanted[index] = value.index
    return Value(arrange(builder, value, wanted.reshape(frame)), index)


def settle_naturally(builder: Builder, value: Value) -> Value:
    """The same tensor in streams that hold all of it and nothing else."""
    if value.whole:
        return value
    steps = layout.strides(value.index)
    axes = [axis for axis, step in enumerate(steps) if 0 < step < value.frame[2]]
    frame, index = layout.place(value.shape, axes or (None if len(steps) < 3 else [1]))
    return settle(builder, value, frame, index)


def by_channel(value: Value, labels: Index) -> Index | None:
    """Each channel's label, if `labels`, which broadcast against the tensor, follow channels."""
    if (labels == labels.flat[0]).all():
        return labels.reshape(-1)[:1]
    if value.padded:
        return None
    channels, labels = np.broadcast_arrays(value.channels, labels)
    found = np.full(value.frame[2], labels.flat[0])
    found[channels] = labels
    return found if (take(found, channels) == labels).all() else None


def align_with(builder: Builder, value: Value, labels: Index) -> tuple[Value, Index]:
    """The value in an order in which `labels` follow the channels, and each channel's label."""
    found = by_channel(value, labels)
    if found is None:
        value = settle_naturally(builder, value)
        found = by_channel(value, labels)
    if found is None:
        axes = [axis for axis, extent in enumerate(labels.shape) if extent > 1]
        uniform = len(ex.kinds(ex.columns(value.expression))) == 1
        if uniform and value.index.size > max(labels.size, FLAT_CHANNELS):
            value = settle(builder, value, *layout.place(value.shape, axes))
        else:
            # In a frame of one pixel, every element has a channel of its own.
            value = settle(builder, value, (1, 1, value.index.size), value.index)
        found = by_channel(value, labels)
    assert found is not None
    return value, found
