"""Operations over sliding windows, in real numbers. Each array's first axis counts samples."""

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import product
from math import prod
from typing import Any, Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nnef_fpga.quant import graph as g
from nnef_fpga.quant.formats import Reals

_Index = tuple[Any, ...]

_CACHED_ELEMENTS = 1 << 16
"""A convolution unrolls about so many elements at once, so that they stay in the cache."""

_MODES: dict[g.Border, Literal["edge", "reflect", "symmetric"]] = {
    "replicate": "edge",
    "reflect": "reflect",
    "reflect-even": "symmetric",
}


def pad(x: Reals, padding: Sequence[tuple[int, int]], border: g.Border, value: float) -> Reals:
    """Pads the last axes, or crops them where the padding is negative."""
    amounts = [(0, 0)] * (x.ndim - len(padding)) + list(padding)
    grow = np.maximum(amounts, 0)
    if border in _MODES:
        x = np.pad(x, grow, _MODES[border])
    elif grow.any():
        x = np.pad(x, grow, constant_values=value)
    crop = np.maximum(np.negative(amounts), 0)
    return x[tuple(slice(a, n - b) for (a, b), n in zip(crop, x.shape, strict=True))]


def unrolled(op: g.Conv, shape: g.Shape, x: Reals) -> Reals:
    """What a convolution reads, as a view `[sample, batch, group, channel, *tap, *position]`."""
    x = pad(x, op.window.padding, op.window.border, 0.0)
    spatial = tuple(range(3, x.ndim))
    spans = [(k - 1) * d + 1 for k, d in zip(op.window.size, op.window.dilation, strict=True)]
    kept: _Index = (
        ...,
        *(slice(0, n * s, s) for n, s in zip(shape[2:], op.window.stride, strict=True)),
        *(slice(None, None, d) for d in op.window.dilation),
    )
    windows = sliding_window_view(x, spans, spatial)[kept]
    windows = np.moveaxis(windows, spatial, range(-len(spatial), 0))
    return windows.reshape(*x.shape[:2], op.groups, -1, *windows.shape[3:])


def conv(op: g.Conv, shape: g.Shape, x: Reals, filters: Reals) -> Reals:
    windows = unrolled(op, shape, x)
    matrices = filters.reshape(len(filters), op.groups, shape[1] // op.groups, -1)
    depth, positions = matrices.shape[-1], prod(shape[2:])
    count = max(len(x), len(filters))
    result = np.empty((count, shape[0], *matrices.shape[1:3], positions))
    step = max(_CACHED_ELEMENTS // (depth * positions), 1)
    for sample, batch, first in product(range(count), range(shape[0]), range(0, op.groups, step)):
        groups = slice(first, first + step)
        columns = windows[sample % len(x), batch, groups].reshape(-1, depth, positions)
        np.matmul(matrices[sample % len(filters), groups], columns, result[sample, batch, groups])
    return result.reshape(-1, *shape)


def deconv(op: g.Deconv, shape: g.Shape, x: Reals, filters: Reals) -> Reals:
    grouped = filters.reshape(len(filters), 1, op.groups, -1, *filters.shape[2:])
    columns = x.reshape(*x.shape[:2], op.groups, -1, prod(x.shape[3:]))
    parts = (
        (grouped[tap].swapaxes(-1, -2) @ columns).reshape(-1, *shape[:2], *x.shape[3:])
        for tap, _ in _taps(op.window, x.shape[3:])
    )
    return _scatter(parts, op.window, x.shape[3:], (max(len(x), len(filters)), *shape))


def pool(op: g.Pool, shape: g.Shape, x: Reals) -> Reals:
    window = op.window
    ignore = window.border == "ignore"

    def over_windows(values: Reals, combine: np.ufunc, fill: float) -> Reals:
        padded = pad(values, window.padding, window.border, fill)
        return reduce(combine, (padded[reach] for _, reach in _taps(window, shape)))

    if op.function == "max":
        return over_windows(x, np.maximum, -np.inf if ignore else 0.0)
    total = over_windows(x, np.add, 0.0)
    if op.function == "sum":
        return total
    return total / (over_windows(np.ones_like(x[:1]), np.add, 0.0) if ignore else prod(window.size))


def debox(op: g.Debox, shape: g.Shape, x: Reals) -> Reals:
    taps = prod(op.window.size)
    total = _scatter((x for _ in range(taps)), op.window, x.shape[1:], (len(x), *shape))
    return total / taps if op.normalize else total


def linear_upsample(op: g.LinearUpsample, shape: g.Shape, x: Reals) -> Reals:
    for axis, factor in enumerate(op.factor, start=3):
        extent = x.shape[axis]
        index = np.arange(extent * factor)
        source = {
            "symmetric": (index + 0.5) / factor - 0.5,
            "asymmetric": index / factor,
            "aligned": index * (extent - 1) / max(extent * factor - 1, 1),
        }[op.method]
        left = np.floor(source).astype(np.int64)
        share = source - left
        padded = pad(np.moveaxis(x, axis, -1), [(1, 1)], op.border, 0.0)
        mixed = padded[..., left + 1] * (1 - share) + padded[..., left + 2] * share
        x = np.moveaxis(mixed, -1, axis)
    return x


def _taps(window: g.Sliding, counts: g.Shape) -> Iterator[tuple[_Index, _Index]]:
    """Each tap, with the positions that it meets in a padded tensor over `counts` windows."""
    for tap in np.ndindex(window.size):
        axes = zip(tap, window.dilation, window.stride, counts, strict=True)
        yield (..., *tap), (..., *(slice(t * d, t * d + (n - 1) * s + 1, s) for t, d, s, n in axes))


def _scatter(parts: Iterator[Reals], window: g.Sliding, counts: g.Shape, shape: g.Shape) -> Reals:
    """Adds each tap's part where that tap would read, then takes the padding off."""
    lead = len(shape) - len(counts)
    axes = zip(counts, window.stride, window.size, window.dilation, strict=True)
    extents = [(n - 1) * s + (k - 1) * d + 1 for n, s, k, d in axes]
    total = np.zeros((*shape[:lead], *extents))
    for part, (_, reach) in zip(parts, _taps(window, counts), strict=True):
        total[reach] += part
    ends = zip(window.padding, shape[lead:], extents, strict=True)
    return pad(total, [(-a, want + a - have) for (a, _), want, have in ends], "constant", 0.0)
