"""Operations that move elements and compute nothing."""

import math
from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from fractions import Fraction
from typing import Any

import numpy as np

from nnef_fpga.quant import graph as g
from nnef_fpga.quant.formats import Format, ZeroPoint
from nnef_fpga.quant.lower.values import constants, layout
from nnef_fpga.quant.lower.values.builder import Builder
from nnef_fpga.quant.lower.values.carrying import carry
from nnef_fpga.quant.lower.values.constants import Known
from nnef_fpga.quant.lower.values.expression import Ramp
from nnef_fpga.quant.lower.values.formatting import apply_format, from_stream, send, stream_of
from nnef_fpga.quant.lower.values.layout import Index
from nnef_fpga.quant.lower.values.rationals import compact, spread
from nnef_fpga.quant.lower.values.routing import concatenate, route
from nnef_fpga.quant.lower.values.value import Operand, Value, arrange, settle_naturally


def moved(operand: Operand, move: Callable[[Index], Index]) -> Operand:
    return operand.moved(move) if isinstance(operand, Known) else operand.at(move(operand.index))


def reshape(_: Builder, __: g.Reshape, operands: Sequence[Operand], result: g.Tensor) -> Operand:
    return moved(operands[0], lambda x: x.reshape(result.shape))


def transpose(
    _: Builder, operation: g.Transpose, operands: Sequence[Operand], __: g.Tensor
) -> Operand:
    return moved(operands[0], lambda x: x.transpose(operation.axes))


def slice_(_: Builder, operation: g.Slice, operands: Sequence[Operand], __: g.Tensor) -> Operand:
    return moved(operands[0], lambda x: x[np.ix_(*operation.ranges)])


def tile(_: Builder, operation: g.Tile, operands: Sequence[Operand], __: g.Tensor) -> Operand:
    return moved(operands[0], lambda x: np.tile(x, operation.repeats))


def pad(builder: Builder, operation: g.Pad, operands: Sequence[Operand], _: g.Tensor) -> Operand:
    (operand,) = operands
    if isinstance(operand, Known):
        places = layout.pad(layout.positions(operand.shape), operation.padding, operation.border)
        parts = [operand.moved(np.ravel), constants.from_reals(np.array([operation.value]))]
        return constants.concatenate(parts, 0).moved(lambda x: x[places])
    if operation.border in ("constant", "ignore"):
        real = Fraction(np.nan_to_num(operation.value))
        operand = with_padding(builder, operand, real)
    return operand.at(layout.pad(operand.index, operation.padding, operation.border))


def with_padding(builder: Builder, value: Value, real: Fraction) -> Value:
    """The same tensor, ready to be padded with `real`."""
    if value.padded and value.padding != real:
        value = settle_naturally(builder, value)
    return replace(value, padding=real)


def concat(
    builder: Builder, operation: g.Concat, operands: Sequence[Operand], result: g.Tensor
) -> Operand:
    axis = operation.axis
    if result.format is not None:
        # Rounding the parts leaves codes that only need joining.
        ends = np.cumsum([operand.shape[axis] for operand in operands])
        operands = [
            apply_format(builder, part, _part_of(result.format, axis, end - part.shape[axis], end))
            for part, end in zip(operands, ends, strict=True)
        ]
    values = [operand for operand in operands if isinstance(operand, Value)]
    if not values:
        return constants.concatenate([o for o in operands if isinstance(o, Known)], axis)
    guide = max(values, key=lambda value: value.shape[axis])
    if result.format and (joined_token := _with_token(builder, operands, axis, result.format)):
        return joined_token
    # Axes that are sent outside the joined one become pixels, and the others channels.
    order = layout.outermost_first(guide.index, range(len(result.shape)))
    outer = [a for a in order[: order.index(axis)] if result.shape[a] > 1]
    inner = [axis, *(a for a in order if a != axis and a not in outer)]
    order = outer + inner
    height, width, _ = guide.pixels_as(layout.frame_for(result.shape, outer, inner))
    ramps, indices, depth = [], [], 0
    for part in operands:
        index = layout.ordered(part.shape, order)
        frame = height, width, index.size // (height * width)
        value = send(builder, part, frame, index) if isinstance(part, Known) else part
        wanted = value.index.transpose(order).reshape(frame)
        channels = layout.channel_order(wanted)
        ramps.append(carry(builder, arrange(builder, value, wanted[..., channels])))
        indices.append((index // frame[2], depth + np.argsort(channels)[index % frame[2]]))
        depth += frame[2]
    joined = np.concatenate([pixel * depth + channel for pixel, channel in indices], axis)
    return Value(_side_by_side(builder, ramps), joined.astype(np.int32))


def _with_token(
    builder: Builder, parts: Sequence[Operand], axis: int, format: Format
) -> Value | None:
    """Pixels and one constant pixel, such as a transformer's class token, which then pads them."""
    token, value = parts[0], parts[-1]
    token, value = (value, token) if isinstance(token, Value) else (token, value)
    if len(parts) != 2 or not isinstance(token, Known) or not isinstance(value, Value):
        return None
    if not isinstance(format, ZeroPoint) or format.scale.size * format.zero_point.size > 1:
        return None
    pixels = np.moveaxis(value.index, axis, 0).reshape(value.shape[axis], -1)
    one_pixel = token.shape[axis] == 1 and 1 < token.codes.size == value.frame[2]
    if not (one_pixel and len(pixels) > 1 and layout.is_identity(pixels, math.prod(value.frame))):
        return None
    padding = [(1, 0) if parts[0] is token else (0, 1), (0, 0)]
    wanted = layout.pad(pixels, padding, "constant")[None]
    stream = route(builder, stream_of(value), wanted, constants.codes_in(format, token).ravel())
    shape = (*value.shape[:axis], len(pixels) + 1, *value.shape[axis + 1 :])
    order = [axis, *(other for other in range(len(shape)) if other != axis)]
    return from_stream(builder, stream, layout.ordered(shape, order), format)


def _side_by_side(builder: Builder, ramps: list[Ramp]) -> Ramp:
    slope = np.concatenate([spread(ramp.slope, ramp.stream.channels) for ramp in ramps])
    offset = np.concatenate([spread(ramp.offset, ramp.stream.channels) for ramp in ramps])
    stream = concatenate(builder, [ramp.stream for ramp in ramps])
    return Ramp(stream, compact(slope), compact(offset), min_max=any(r.min_max for r in ramps))


def _part_of(format: Format, axis: int, start: int, end: int) -> Format:
    cut: dict[str, Any] = {}
    for field in fields(format):
        parameter = getattr(format, field.name)
        if np.ndim(parameter) and parameter.shape[axis] > 1:
            cut[field.name] = parameter.take(range(start, end), axis)
    return replace(format, **cut)
