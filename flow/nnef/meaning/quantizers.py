"""A quantizer's invocation as a tensor's format, from `graph.quant` or from the graph."""

import math
from dataclasses import fields

import numpy as np

from nnef_fpga.flow.nnef.meaning.builder import Builder, padded
from nnef_fpga.flow.nnef.meaning.call import Call, Primitive
from nnef_fpga.flow.nnef.meaning.values import Draft, Fault
from nnef_fpga.quant.formats import Format, Logarithmic, MinMax, Reals, ZeroPoint
from nnef_fpga.quant.graph import Shape

STANDARD = (
    "zero_point_linear_quantize", "min_max_linear_quantize", "linear_quantize",
    "logarithmic_quantize",
)  # fmt: skip
QUANTIZERS = (*STANDARD, "tflite_quantize")


class _NotConstant(Fault):
    """A quantizer's parameter is computed by the graph."""


def _channel_axis(builder: Builder, x: Draft, count: int) -> int | None:
    """The axis that a flat list of `count` parameters runs along.

    The specification says the first. NNEF-Tools also writes flat lists for a `[1, C]` bias, for
    the last axis of a `[1, H, W, C]` depthwise filter, and for the second of a `deconv` filter.
    torch-to-nnef writes them for the rows of a matrix, whatever its leading axes.
    """
    last = len(x.shape) - 1
    order = (0, last, 1) if x.constant and x.shape[:1] == (1,) else (0, 1, last)
    if builder.tract:
        order = (0, 1, last - 1)
    return next((axis for axis in order if x.shape[axis : axis + 1] == (count,)), None)


def _parameter(call: Call, name: str, x: Draft, placeholder: float) -> Reals:
    """The parameter with the rank of `x`. The `placeholder` stands in for an absent file."""
    builder, given = call.builder, call.arguments[name]
    reals = builder.known(given)
    if reals is None:
        if not builder.origin(given).constant:
            raise _NotConstant(f"its {name} is not a constant")
        reals = np.full((), placeholder)
    rank = len(x.shape)
    shape: Shape = padded(reals.shape, rank)
    if reals.ndim == 1 and (axis := _channel_axis(builder, x, reals.size)) is not None:
        shape = padded((1,) * axis + reals.shape, rank)
        varies = bool((reals != reals[0]).any())  # Equal values mean the same along any axis.
        if varies and axis == 1 and rank > 2 and not x.constant and reals.size == x.shape[-1]:
            raise Fault(
                f"{name} is a flat list of {reals.size} values, which fits both axis 1 and the "
                f"last axis of {list(x.shape)}. Nest it in brackets to the axis that is meant, "
                "such as [[a, b, ...]] for axis 1"
            )
        if varies:
            builder.flat_lists.add(x)
        builder.lists_are_outputs |= reals.size > 1 and axis > 0
    if math.prod(shape[rank:]) != 1 or any(
        n not in (1, extent) for n, extent in zip(shape, x.shape, strict=False)
    ):
        raise Fault(f"{name} has the shape {list(reals.shape)}, which does not fit {list(x.shape)}")
    if not np.isfinite(reals).all():
        raise call.wrong(name, "finite")
    return np.array(reals).reshape(shape[:rank])


def _zero_point(call: Call, x: Draft, signed: bool, symmetric: bool) -> ZeroPoint:
    zero_point, scale = _parameter(call, "zero_point", x, 0), _parameter(call, "scale", x, 1)
    if (zero_point != np.floor(zero_point)).any() or (np.abs(zero_point) > 2**32).any():
        raise call.wrong("zero_point", "an integer of at most 32 bits")
    if (scale <= 0).any():
        raise call.wrong("scale", "positive")
    bits = call.integer("bits", 1 + signed, 64)
    return ZeroPoint(zero_point.astype(np.int64), scale, bits, signed, symmetric)


def format_of(call: Call) -> Format | None:
    """The format that one of `QUANTIZERS` gives its argument `x`."""
    x = call.tensor("x")
    if call.name == "logarithmic_quantize":
        top = _parameter(call, "max", x, 1)
        if (top <= 0).any():
            raise call.wrong("max", "positive")
        return Logarithmic(top, call.integer("bits", 1, 8))
    if call.name == "tflite_quantize":
        if call.arguments["scale"] == 0:
            return None  # Old converters write all zeros for a float tensor.
        return _zero_point(call, x, signed=call.integer("bits") != 8, symmetric=False)
    plain = call.name == "linear_quantize"
    signed, symmetric = (not plain and call.logical(flag) for flag in ("signed", "symmetric"))
    if call.name == "zero_point_linear_quantize":
        return _zero_point(call, x, signed, symmetric)
    low, high = _parameter(call, "min", x, -1), _parameter(call, "max", x, 1)
    if (low >= high).any():
        raise call.wrong("max", "above min")
    return MinMax(low, high, call.integer("bits", 1 + signed, 32), signed, symmetric)


def quantize(call: Call) -> Draft:
    x = call.tensor("x")
    try:
        format = format_of(Call(call.builder, call.name, None, {**call.arguments, "x": x}))
    except _NotConstant as fault:
        return call.builder.unsupported(str(fault), call.given_tensors(), x.shape)
    result = call.builder.cast(x)
    result.integer = False
    result.format = format
    return result


def same_format(a: Format | None, b: Format | None) -> bool:
    if a is None or b is None or type(a) is not type(b):
        return a is b
    return all(np.array_equal(getattr(a, f.name), getattr(b, f.name)) for f in fields(a))


def carry_across_casts(builder: Builder) -> None:
    """Gives a format to inputs that are only cast to it, and to casts of what has one."""
    casts = set(builder.casts)
    readers: dict[Draft, list[Draft]] = {}
    for draft in builder.drafts:
        for each in draft.inputs:
            readers.setdefault(each, []).append(draft)
    from_input: set[Draft] = set()
    for draft in builder.drafts:
        external = draft.operation is None and not draft.constant
        if external or (draft in casts and draft.inputs[0] in from_input):
            from_input.add(draft)
    for draft in reversed(builder.drafts):
        users = readers.get(draft, [])
        open_input = draft in from_input and draft.format is None and users
        if open_input and all(u in casts and same_format(u.format, users[0].format) for u in users):
            draft.format = users[0].format
    for draft in builder.casts:
        if draft.format is None:
            draft.format = draft.inputs[0].format


PRIMITIVES: dict[str, Primitive] = dict.fromkeys(QUANTIZERS, quantize)
