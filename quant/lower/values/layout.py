"""Where a tensor's elements lie in a stream's frame.

An index is an array of the tensor's shape that holds each element's position in the frame, counted
in the order of sending. Reshaping, transposing, slicing and repeating a tensor do the same to its
index, and cost nothing until a layer needs the codes in another order. Padding is `PADDING`.
"""

import math
from collections.abc import Sequence
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from nnef_fpga.quant.graph import Border, Shape
from nnef_fpga.quant.lower.values.builder import Frame

Index = NDArray[Any]

PADDING = -1
MAX_ELEMENTS = 1 << 28

_counted: WeakValueDictionary[int, Index] = WeakValueDictionary()


def positions(shape: Sequence[int]) -> Index:
    """Read-only: tensors of one size share it, since a large image's takes much memory."""
    size = math.prod(shape)
    if (counted := _counted.get(size)) is None:
        _counted[size] = counted = np.arange(size, dtype=np.int32)
        counted.flags.writeable = False
    return counted.reshape(shape)


def frame_for(shape: Shape, pixel_axes: Sequence[int], channel_axes: Sequence[int]) -> Frame:
    """The last pixel axis runs along the width, and all others along the height."""
    extents = [shape[axis] for axis in pixel_axes] or [1]
    return math.prod(extents[:-1]), extents[-1], math.prod(shape[axis] for axis in channel_axes)


def place(shape: Shape, channel_axes: Sequence[int] | None = None) -> tuple[Frame, Index]:
    """The frame and index of a tensor that is sent with these axes last; by default NNEF's own."""
    if channel_axes is None:
        channel_axes = [1] if len(shape) > 1 else range(len(shape))
    pixel_axes = [axis for axis in range(len(shape)) if axis not in channel_axes]
    return frame_for(shape, pixel_axes, channel_axes), ordered(shape, [*pixel_axes, *channel_axes])


def ordered(shape: Shape, axes: Sequence[int]) -> Index:
    """The index of a tensor that is sent with its axes in this order."""
    return positions([shape[axis] for axis in axes]).transpose(np.argsort(axes))


def is_identity(index: Index, size: int) -> bool:
    return index.size == size and np.array_equal(index, positions(index.shape))


def is_permutation(index: Index, size: int) -> bool:
    if index.size != size or index.min() < 0:
        return False
    seen = np.zeros(size, bool)
    seen[index] = True
    return bool(seen.all())


def inverse(index: Index) -> Index:
    """For each position of a permutation, the number of the element that lies there."""
    elements = np.empty(index.size, np.int32)
    elements[index.ravel()] = positions([index.size])
    return elements


def strides(index: Index) -> list[float]:
    """How far neighbours along each axis lie apart: a guide to cheap orders, and no more."""
    centre = [extent // 2 for extent in index.shape]
    found = []
    for axis, extent in enumerate(index.shape):
        line = index[(*centre[:axis], slice(None), *centre[axis + 1 :])]
        step = float(np.abs(np.diff(line[line >= 0])).max(initial=0))
        found.append(step if step or extent == 1 else math.inf)
    return found


def outermost_first(index: Index, axes: Sequence[int]) -> list[int]:
    steps = strides(index)
    return sorted(axes, key=lambda axis: -steps[axis])


def channel_order(planes: Index) -> Index:
    """The order of the last axis in which the stream already has it."""
    pixels = planes.reshape(-1, planes.shape[-1]) if planes.min() < 0 else None
    first = planes[(0,) * (planes.ndim - 1)] if pixels is None else pixels.max(axis=0)
    return np.argsort(first, kind="stable")


def pad(index: Index, padding: Sequence[tuple[int, int]], border: Border) -> Index:
    """Extends each axis by a border, or crops it where the padding is negative."""
    grown = [(max(before, 0), max(after, 0)) for before, after in padding]
    if border in ("constant", "ignore"):
        index = np.pad(index, grown, constant_values=PADDING)
    elif border == "replicate":
        index = np.pad(index, grown, "edge")
    else:
        index = np.pad(index, grown, "reflect" if border == "reflect" else "symmetric")
    ends = zip(padding, index.shape, strict=True)
    return index[tuple(slice(max(-a, 0), extent - max(-b, 0)) for (a, b), extent in ends)]


def as_transposition(index: Index, size: int) -> tuple[Shape, Shape] | None:
    """The `split` and `axes` of a view with this index, if there are any."""
    if index.size != size:
        return None
    axes = range(index.ndim)
    channels_last = [*axes[:1], *axes[2:], *axes[1:2]]
    for order in (channels_last, list(axes), outermost_first(index, axes)):
        if is_identity(index.transpose(order), size):
            return index.shape, tuple(order)
    extents: list[int] = []
    rest = index.ravel()
    while len(rest) > 1:
        breaks = np.flatnonzero(np.diff(rest) != rest[1] - rest[0])
        run = int(breaks[0]) + 1 if len(breaks) else len(rest)
        if len(rest) % run:
            return None
        extents.insert(0, run)
        rest = rest[::run]
    split = index.reshape(extents)
    order = outermost_first(split, range(split.ndim))
    return (split.shape, tuple(order)) if is_identity(split.transpose(order), size) else None
