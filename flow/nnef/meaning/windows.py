"""The sliding-window operations, with automatic padding and output shapes resolved."""

from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any, Literal, get_args

import numpy as np

from nnef_fpga.flow.nnef.meaning.bias import add_bias
from nnef_fpga.flow.nnef.meaning.builder import Builder, padded
from nnef_fpga.flow.nnef.meaning.call import Call, Primitive
from nnef_fpga.flow.nnef.meaning.values import Draft, Fault
from nnef_fpga.quant import graph as ir
from nnef_fpga.quant.graph import Border, Shape, Sliding

_METHODS: tuple[Literal["symmetric", "asymmetric", "aligned"], ...] = (
    "symmetric", "asymmetric", "aligned",
)  # fmt: skip


def border_of(call: Call) -> Border:
    if call.builder.tract and call.arguments["border"] == "replicated":
        return "replicate"
    borders: tuple[Border, ...] = get_args(Border)
    return call.word("border", borders)


def check_reflection(extents: Shape, padding: Sequence[tuple[int, int]], border: Border) -> None:
    if border.startswith("reflect"):
        for extent, pair in zip(extents, padding, strict=True):
            if max(pair) > extent - (border == "reflect"):
                raise Fault(f"a padding of {max(pair)} is more than {extent} items can reflect")


def _spans(window: Sliding) -> list[int]:
    return [(size - 1) * step + 1 for size, step in zip(window.size, window.dilation, strict=True)]


def _size(call: Call, rank: int) -> Shape:
    """Unlike a stride, a size has no default."""
    if rank and not call.integers("size"):
        raise call.wrong("size", f"{rank} positive integers")
    return call.factors("size", rank)


def _window(call: Call, size: Shape) -> Sliding:
    """The window as written: its padding may be empty."""
    count = len(size)
    stride, dilation = call.factors("stride", count), call.factors("dilation", count)
    return Sliding(size, stride, dilation, call.padding(count), border_of(call))


def _downward(window: Sliding, extents: Shape) -> tuple[Sliding, Shape]:
    """The window with its padding, and the number of its positions over `extents`."""
    padding, positions = [], []
    for axis, (extent, span) in enumerate(zip(extents, _spans(window), strict=True)):
        stride = window.stride[axis]
        total = max((-(-extent // stride) - 1) * stride + span - extent, 0)
        pair = window.padding[axis] if window.padding else (total // 2, total - total // 2)
        if extent + sum(pair) < span:
            raise Fault(f"a window of {span} does not fit an extent of {extent} padded by {pair}")
        padding.append(pair)
        positions.append((extent + sum(pair) - span) // stride + 1)
    return replace(window, padding=tuple(padding)), tuple(positions)


def _upward(window: Sliding, extents: Shape, wanted: Shape) -> tuple[Sliding, Shape]:
    """The transpose of `_downward`. The padding returned is what is cut from the full result."""
    reach = [
        (extent - 1) * stride + span
        for extent, stride, span in zip(extents, window.stride, _spans(window), strict=True)
    ]
    if not wanted and window.padding:
        return window, tuple(n - sum(pair) for n, pair in zip(reach, window.padding, strict=True))
    wanted = wanted or tuple(n * stride for n, stride in zip(extents, window.stride, strict=True))
    window, positions = _downward(window, wanted)
    if positions != extents:
        raise Fault(f"an output of {list(wanted)} needs {list(positions)}, not {list(extents)}")
    return _cut_to(window, reach, wanted), wanted


def _cut_to(window: Sliding, reach: Sequence[int], wanted: Shape) -> Sliding:
    sides = zip(window.padding, reach, wanted, strict=True)
    return replace(window, padding=tuple((pair[0], full - n - pair[0]) for pair, full, n in sides))


def _operands(call: Call) -> tuple[Draft, Draft]:
    x, weights = call.tensor("input"), call.tensor("filter")
    if len(x.shape) < 2 or len(x.shape) != len(weights.shape):
        raise Fault(
            f"{call.name} needs an input and a filter of one rank, at least 2, "
            f"not {list(x.shape)} and {list(weights.shape)}"
        )
    return x, weights


def _mismatch(x: Draft, weights: Draft, groups: int) -> Fault:
    return Fault(
        f"a filter of shape {list(weights.shape)} with groups = {groups} "
        f"does not fit the {x.shape[1]} channels of an input of shape {list(x.shape)}"
    )


def conv(call: Call) -> Draft:
    x, weights = _operands(call)
    groups = call.integer("groups", 0) or x.shape[1]
    if weights.shape[1] * groups != x.shape[1] or weights.shape[0] % groups:
        raise _mismatch(x, weights, groups)
    window, extents = _downward(_window(call, weights.shape[2:]), x.shape[2:])
    check_reflection(x.shape[2:], window.padding, window.border)
    shape = (x.shape[0], weights.shape[0], *extents)
    return add_bias(call, call.builder.emit(ir.Conv(window, groups), [x, weights], shape), 1)


def _standard_filter(call: Call, x: Draft, weights: Draft, groups: int) -> Draft:
    """tract's `[out, in / groups, ...]` as the specification's `[in, out / groups, ...]`."""
    builder, (outputs, inputs, *size) = call.builder, weights.shape
    if inputs * groups != x.shape[1] or outputs % groups:
        raise _mismatch(x, weights, groups)
    if groups == 1:
        return builder.transpose(weights, (1, 0, *range(2, len(x.shape))))
    if inputs == 1 and outputs == groups:
        return weights
    apart = builder.reshape(weights, (groups, outputs // groups, inputs, *size))
    swapped = builder.transpose(apart, (0, 2, 1, *range(3, len(apart.shape))))
    return builder.reshape(swapped, (x.shape[1], outputs // groups, *size))


def _format_by_output(builder: Builder, weights: Draft) -> None:
    """NNEF-Tools keeps TFLite's flat list of scales, which in a square filter fits both axes."""
    format, rank = weights.format, len(weights.shape)
    if format is None or weights not in builder.flat_lists or weights.shape[0] != weights.shape[1]:
        return
    if not builder.lists_are_outputs:
        raise Fault(
            f"the format of {weights.name or 'the filter'} has a flat list of {weights.shape[0]} "
            "values, which can be read in two ways: one for each input channel, as the "
            "specification says, or one for each output channel, as NNEF-Tools means it. "
            "Write [[a], [b], ...] for the inputs, or [[a, b, ...]] for the outputs"
        )
    if weights.constant:
        arrays = {f.name: getattr(format, f.name) for f in fields(format)}
        moved: dict[str, Any] = {
            name: array.reshape(padded((1, -1), rank))
            for name, array in arrays.items()
            if isinstance(array, np.ndarray)
        }
        weights.format = replace(format, **moved)


def deconv(call: Call) -> Draft:
    x, weights = _operands(call)
    rank, wanted = len(x.shape), call.integers("output_shape")
    if len(wanted) not in (0, rank - 2, rank):
        raise call.wrong("output_shape", f"{rank} extents")
    channels = wanted[1] if len(wanted) == rank and wanted[1] > 0 else x.shape[1]
    groups = call.integer("groups", 0) or channels
    if call.builder.tract:
        oriented = _standard_filter(call, x, weights, groups)
    else:
        oriented = weights
        _format_by_output(call.builder, weights)
    if oriented.shape[0] != x.shape[1] or x.shape[1] % groups:
        raise _mismatch(x, weights, groups)
    head = (x.shape[0], oriented.shape[1] * groups)
    window = _window(call, weights.shape[2:])
    if len(wanted) == rank - 2 and wanted and window.padding:
        # tract gives the spatial extents alone, and they override the padding at the end.
        _, reach = _upward(replace(window, padding=((0, 0),) * len(wanted)), x.shape[2:], ())
        window, extents = _cut_to(window, reach, wanted), wanted
    elif len(wanted) == rank and wanted[:2] != head:
        raise call.wrong("output_shape", f"extents that start with {list(head)}")
    else:
        window, extents = _upward(
            window, x.shape[2:], wanted[2:] if len(wanted) == rank else wanted
        )
    product = call.builder.emit(ir.Deconv(window, groups), [x, oriented], head + extents)
    return add_bias(call, product, 1, weights)


def _pool_window(call: Call) -> tuple[Draft, Sliding, Shape]:
    x = call.tensor("input")
    window, shape = _downward(_window(call, _size(call, len(x.shape))), x.shape)
    check_reflection(x.shape, window.padding, window.border)
    return x, window, shape


def box(call: Call) -> Draft:
    x, window, shape = _pool_window(call)
    pool = ir.Pool("mean" if call.logical("normalize") else "sum", window)
    return call.builder.emit(pool, [x], shape)


def max_pool(call: Call) -> Draft:
    x, window, shape = _pool_window(call)
    if call.builder.tract and window.border == "constant" and any(map(any, window.padding)):
        window = replace(window, border="ignore")  # What tract and PyTorch compute for it.
    return call.builder.emit(ir.Pool("max", window), [x], shape)


def debox(call: Call) -> Draft:
    x = call.tensor("input")
    rank = len(x.shape)
    wanted = call.integers("output_shape") and call.factors("output_shape", rank)
    window, shape = _upward(_window(call, _size(call, rank)), x.shape, wanted)
    if call.name == "desample":
        return call.builder.unsupported(_BY_INDEX, call.given_tensors(), shape)
    return call.builder.emit(ir.Debox(window, call.logical("normalize")), [x], shape)


_BY_INDEX = "positions within a window are not carried in hardware"


def by_index(call: Call) -> Draft:
    _, _, shape = _pool_window(call)
    return call.builder.unsupported(_BY_INDEX, call.given_tensors(), shape)


def multilinear_upsample(call: Call) -> Draft:
    x = call.tensor("input")
    if len(x.shape) < 3:
        raise call.wrong("input", "of rank 3 or more")
    factor = call.factors("factor", len(x.shape) - 2)
    extents = (extent * times for extent, times in zip(x.shape[2:], factor, strict=True))
    operation = ir.LinearUpsample(factor, call.word("method", _METHODS), border_of(call))
    return call.builder.emit(operation, [x], (*x.shape[:2], *extents))


def region(call: Call) -> Draft:
    x, regions = call.tensor("input"), call.tensor("rois")
    shape = (*regions.shape[:1], *x.shape[1:2], *call.integers("output_size"))
    return call.builder.unsupported("regions of interest need random access", [x, regions], shape)


PRIMITIVES: dict[str, Primitive] = {
    "conv": conv,
    "deconv": deconv,
    "box": box,
    "max_pool": max_pool,
    "debox": debox,
    "desample": debox,
    "argmax_pool": by_index,
    "sample": by_index,
    "multilinear_upsample": multilinear_upsample,
    **dict.fromkeys(
        ("avg_roi_pool", "max_roi_pool", "roi_resample", "avg_roi_align", "max_roi_align"), region
    ),
}
