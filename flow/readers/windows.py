"""Convolutions and pools on the values of a `Builder`, whose channels are the second axis."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from nnef_fpga.flow.readers import ops
from nnef_fpga.flow.readers.builder import Builder
from nnef_fpga.flow.readers.handles import Handle, Operand
from nnef_fpga.flow.readers.refusals import Malformed, check_shape
from nnef_fpga.quant import graph as ir
from nnef_fpga.quant.graph import Border, Shape, Sliding

Padding = Sequence[Sequence[int]] | Literal["valid", "same", "same-lower"]
"""Pairs, or a rule. `same` puts the odd item at the end, and `same-lower` at the start."""

_BELOW_ALL = -3e38
"""Exporters pad a max pool's input with the least float32, or with minus infinity."""


def sliding(
    extents: Sequence[int],
    size: Sequence[int],
    stride: Sequence[int] | None = None,
    dilation: Sequence[int] | None = None,
    padding: Padding = "valid",
    border: Border = "constant",
) -> Sliding:
    """A window over the spatial `extents` of an input or, for `deconv`, of the result."""
    size, stride, dilation = (
        tuple(map(int, each or (1,) * len(extents))) for each in (size, stride, dilation)
    )
    if any(len(each) != len(extents) or min(each) < 1 for each in (size, stride, dilation)):
        raise Malformed(f"its window needs {len(extents)} positive sizes, strides and dilations")
    window = Sliding(size, stride, dilation, ((0, 0),) * len(size), border)
    if not isinstance(padding, str):
        pairs = tuple((int(x), int(y)) for (x, y), _ in zip(padding, size, strict=True))
        return replace(window, padding=pairs)
    if padding == "valid":
        return window
    totals = [
        max((-(-extent // step) - 1) * step + span - extent, 0)
        for extent, step, span in zip(extents, stride, spans(window), strict=True)
    ]
    before = [(total + (padding == "same-lower")) // 2 for total in totals]
    return replace(window, padding=tuple((x, n - x) for x, n in zip(before, totals, strict=True)))


def spans(window: Sliding) -> list[int]:
    """How many items a window reaches across on each axis."""
    return [(size - 1) * step + 1 for size, step in zip(window.size, window.dilation, strict=True)]


def positions(window: Sliding, extents: Sequence[int]) -> Shape:
    """How often a window fits along each axis."""
    padded = check_shape([n + sum(pair) for n, pair in zip(extents, window.padding, strict=True)])
    ops.check_reflection(extents, window.padding, window.border)
    if any(span > extent for span, extent in zip(spans(window), padded, strict=True)):
        raise Malformed(f"a window of {spans(window)} does not fit extents of {list(padded)}")
    axes = zip(padded, spans(window), window.stride, strict=True)
    return tuple((extent - span) // stride + 1 for extent, span, stride in axes)


def add_bias(b: Builder, x: Operand, bias: Operand | None) -> Operand:
    """Adds one item for each channel, in the shape that NNEF's own products take."""
    if bias is None:
        return x
    if bias.size not in (1, x.shape[1]):
        raise Malformed(f"a bias of {bias.size} items does not fit {x.shape[1]} channels")
    return b.emit(ir.Elementwise("add"), [x, ops.reshape(b, bias, (1, bias.size))], x.shape)


def conv(
    b: Builder, x: Operand, filter: Operand, bias: Operand | None, window: Sliding, groups: int = 1
) -> Operand:
    """The filter is `[out, in / groups, ...]`."""
    fits = groups > 0 and x.ndim == filter.ndim > 2 and filter.shape[2:] == window.size
    if not fits or filter.shape[1] * groups != x.shape[1] or filter.shape[0] % groups:
        raise _mismatch(x, filter, groups)
    shape = (x.shape[0], filter.shape[0], *positions(window, x.shape[2:]))
    return add_bias(b, b.emit(ir.Conv(window, groups), [x, filter], shape), bias)


def deconv(
    b: Builder,
    x: Operand,
    filter: Operand,
    bias: Operand | None,
    window: Sliding,
    groups: int = 1,
    extents: Sequence[int] | None = None,
) -> Operand:
    """The filter is `[in, out / groups, ...]`, and the padding is what is cut from the full result.

    With `extents`, the result has those, and they override the padding at the end.
    """
    fits = groups > 0 and x.ndim == filter.ndim > 2 and filter.shape[2:] == window.size
    if not fits or filter.shape[0] != x.shape[1] or x.shape[1] % groups:
        raise _mismatch(x, filter, groups)
    axes = zip(x.shape[2:], window.stride, spans(window), strict=True)
    full = check_shape([(extent - 1) * stride + span for extent, stride, span in axes])
    if extents is None:
        extents = [n - sum(pair) for n, pair in zip(full, window.padding, strict=True)]
    sides = zip(window.padding, full, map(int, extents), strict=True)
    window = replace(window, padding=tuple((pair[0], n - m - pair[0]) for pair, n, m in sides))
    shape = (x.shape[0], filter.shape[1] * groups, *extents)
    return add_bias(b, b.emit(ir.Deconv(window, groups), [x, filter], shape), bias)


def pool(
    b: Builder, function: Literal["sum", "mean", "max"], x: Operand, window: Sliding
) -> Operand:
    """The window spans the last axes. The border `ignore` leaves the padding out of the result."""
    lead = x.ndim - len(window.size)
    ones = (1,) * lead
    whole = Sliding(
        ones + window.size,
        ones + window.stride,
        ones + window.dilation,
        ((0, 0),) * lead + window.padding,
        window.border,
    )
    if function == "max" and window.border == "ignore" and isinstance(x, Handle):
        x, whole = _with_own_padding(b, x, whole)
    return b.emit(ir.Pool(function, whole), [x], positions(whole, x.shape))


def _with_own_padding(b: Builder, x: Handle, window: Sliding) -> tuple[Operand, Sliding]:
    """Moves a padding that can never be the maximum into the window, since no format holds it."""
    padded, order = x, tuple(range(x.ndim))
    while padded.format is None and isinstance(move := padded.operation, ir.Transpose):
        padded, order = padded.inputs[0], tuple(move.axes[axis] for axis in order)
    pad = padded.operation
    if padded.format or not isinstance(pad, ir.Pad) or pad.border != "constant":
        return x, window
    pairs = tuple(
        (own[0] + pad.padding[axis][0], own[1] + pad.padding[axis][1])
        for own, axis in zip(window.padding, order, strict=True)
    )
    # Each window must still hold an item of the input.
    reached = all(max(pair) < size for pair, size in zip(pairs, window.size, strict=True))
    crops = min(map(min, (*pad.padding, *window.padding))) < 0
    if pad.value > _BELOW_ALL or crops or not reached or max(window.dilation) > 1:
        return x, window
    return ops.transpose(b, padded.inputs[0], order), replace(window, padding=pairs)


def _mismatch(x: Operand, filter: Operand, groups: int) -> Malformed:
    return Malformed(
        f"a filter of the shape {list(filter.shape)} in {groups} groups does not fit an input of "
        f"the shape {list(x.shape)}"
    )
