"""Each primitive as an invocation of a standard operation, and values as NNEF text."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnef_fpga.flow.nnef.meaning import loops
from nnef_fpga.quant import graph as ir
from nnef_fpga.quant.formats import Format, Logarithmic, ZeroPoint
from nnef_fpga.quant.graph import Shape

Spelling = tuple[str, Mapping[str, Any]]
"""An operation's name and its attributes."""

_POOLS = {"sum": "box", "mean": "avg_pool", "max": "max_pool"}
_LOOP_ENDS = {ir.Step: loops.STEP, ir.Carry: loops.CARRY, ir.Collect: loops.COLLECT}


def literal(value: Any) -> str:
    if isinstance(value, list | tuple):
        items = ", ".join(map(literal, value))
        return f"[{items}]" if isinstance(value, list) else f"({items})"
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, str):
        quote = '"' if "'" in value else "'"
        return quote + value.replace("\\", "\\\\").replace(quote, "\\" + quote) + quote
    if isinstance(value, float) and math.isinf(value):
        return repr(math.copysign(1e39, value))  # Beyond float32, so it reads as infinity.
    return str(value)


def invocation(name: str, operands: Sequence[str], attributes: Mapping[str, Any]) -> str:
    named = (f"{key} = {literal(value)}" for key, value in attributes.items())
    return f"{name}({', '.join([*operands, *named])})"


def _window(window: ir.Sliding) -> dict[str, Any]:
    return {
        "stride": list(window.stride),
        "dilation": list(window.dilation),
        "padding": [tuple(pair) for pair in window.padding],
        "border": window.border,
    }


def _to_extents(window: ir.Sliding, before: Shape, after: Shape) -> dict[str, Any]:
    """The attributes of a transposed window, with the padding that gives the extents `after`."""
    axes = zip(before, after, window.size, window.stride, window.dilation, strict=True)
    cuts = [(n - 1) * stride + (size - 1) * step + 1 - m for n, m, size, stride, step in axes]
    padding = [(pair[0], cut - pair[0]) for pair, cut in zip(window.padding, cuts, strict=True)]
    return _window(window) | {"padding": padding}


def _debox(operation: ir.Debox, before: Shape, after: Shape) -> Spelling:
    window = operation.window
    attributes = _to_extents(window, before, after)
    repeats = window.size == window.stride and set(window.dilation) == {1}
    whole = set(attributes["padding"]) == {(0, 0)} and not operation.normalize
    if repeats and whole and window.size[:2] == (1, 1) and window.size[2:]:
        return "nearest_upsample", {"factor": list(window.size[2:])}
    return "debox", {"size": list(window.size), **attributes, "normalize": operation.normalize}


def _slice(ranges: Sequence[range], shape: Shape) -> Spelling:
    cut = {axis: kept for axis, kept in enumerate(ranges) if kept != range(shape[axis])}
    if not cut:
        return "copy", {}
    ends = {axis: kept[-1] + (1 if kept.step > 0 else -1) for axis, kept in cut.items()}
    return "slice", {
        "axes": list(cut),
        "begin": [kept.start for kept in cut.values()],
        # Negative ends count from the back, so "before the first" is one past the extent.
        "end": [end if end >= 0 else -shape[axis] - 1 for axis, end in ends.items()],
        "stride": [kept.step for kept in cut.values()],
    }


def spell(operation: ir.Operation, before: Shape, after: Shape) -> Spelling:
    """`before` is the shape of the first input, and `after` that of the output."""
    match operation:
        case ir.Elementwise(function):
            return function, {}
        case ir.Conv(window, groups):
            return "conv", _window(window) | {"groups": groups}
        case ir.Deconv(window, groups):
            return "deconv", _to_extents(window, before[2:], after[2:]) | {"groups": groups}
        case ir.Pool(function, window):
            return _POOLS[function], {"size": list(window.size), **_window(window)}
        case ir.Debox():
            return _debox(operation, before, after)
        case ir.LinearUpsample(factor, method, border):
            return "multilinear_upsample", dict(factor=list(factor), method=method, border=border)
        case ir.Reduce(function, axes):
            return f"{function}_reduce", {"axes": list(axes)}
        case ir.MatMul(False, True) if len(after) == 2:
            return "linear", {}
        case ir.MatMul(transpose_a, transpose_b):
            return "matmul", {"transposeA": transpose_a, "transposeB": transpose_b}
        case ir.Reshape():
            return "reshape", {"shape": list(after)}
        case ir.Transpose(axes):
            return "transpose", {"axes": list(axes)}
        case ir.Slice(ranges):
            return _slice(ranges, before)
        case ir.Gather(axis):
            return "gather", {"axis": axis}
        case ir.Concat(axis):
            return "concat", {"axis": axis}
        case ir.Pad(padding, border, value):
            return "pad", {"padding": list(padding), "border": border, "value": float(value)}
        case ir.Tile(repeats):
            return "tile", {"repeats": list(repeats)}
        case ir.Softmax(axes):
            return "softmax", {"axes": list(axes)}
        case ir.Update():
            return "update", {}
        case ir.Step(steps) | ir.Carry(steps) | ir.Collect(steps):
            return _LOOP_ENDS[type(operation)], {"steps": steps}
        case ir.Custom(name, attributes):
            return name, attributes
    raise ValueError(f"{operation} has no spelling")


def _parameter(values: NDArray[Any]) -> Any:
    """Nested lists without the trailing axes of extent 1, which broadcasting supplies."""
    shape = list(values.shape)
    while shape[-1:] == [1]:
        shape.pop()
    return values.reshape(shape).tolist()


def spell_format(format: Format) -> Spelling:
    if isinstance(format, Logarithmic):
        return "logarithmic_quantize", {"max": _parameter(format.max), "bits": format.bits}
    codes = {"bits": format.bits, "signed": format.signed, "symmetric": format.symmetric}
    if isinstance(format, ZeroPoint):
        grid = {"zero_point": _parameter(format.zero_point), "scale": _parameter(format.scale)}
        return "zero_point_linear_quantize", grid | codes
    span = {"min": _parameter(format.min), "max": _parameter(format.max)}
    return "min_max_linear_quantize", span | codes


def type_of(value: Any) -> str:
    """The NNEF type of an attribute's value."""
    if isinstance(value, list):
        return f"{type_of(value[0] if value else 0)}[]"
    if isinstance(value, tuple):
        return f"({', '.join(map(type_of, value))})"
    return {bool: "logical", int: "integer", str: "string"}.get(type(value), "scalar")
