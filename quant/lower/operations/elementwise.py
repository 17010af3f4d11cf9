"""Elementwise operations: they extend the pending function, and join streams where they must."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from functools import partial

import numpy as np

from nnef_fpga.quant import network as net
from nnef_fpga.quant.graph import Elementwise, Shape, Tensor
from nnef_fpga.quant.lower.values import constants
from nnef_fpga.quant.lower.values import expression as ex
from nnef_fpga.quant.lower.values.builder import Builder, check_width, frame_of, magnitude
from nnef_fpga.quant.lower.values.carrying import carry
from nnef_fpga.quant.lower.values.constants import Known
from nnef_fpga.quant.lower.values.expression import Expression, Fixed, Ramp
from nnef_fpga.quant.lower.values.formatting import send
from nnef_fpga.quant.lower.values.functions import FUNCTIONS
from nnef_fpga.quant.lower.values.grid import Grid
from nnef_fpga.quant.lower.values.layout import Index
from nnef_fpga.quant.lower.values.problems import NeedsFormat, Refusal
from nnef_fpga.quant.lower.values.rationals import compact, is_finite, spread
from nnef_fpga.quant.lower.values.rounding import round_to
from nnef_fpga.quant.lower.values.sums import total
from nnef_fpga.quant.lower.values.value import (
    Operand,
    Value,
    align_with,
    by_channel,
    settle,
    settle_naturally,
)


def elementwise(
    builder: Builder, operation: Elementwise, operands: Sequence[Operand], result: Tensor
) -> Operand:
    function, shape = operation.function, result.shape
    if function not in FUNCTIONS:
        raise Refusal("has no hardware")
    if function == "copy" and operands[0].shape == shape:
        return operands[0]
    if not any(isinstance(operand, Value) for operand in operands):
        return _fold(function, [o for o in operands if isinstance(o, Known)], shape)
    values = {
        n: operand.at(np.broadcast_to(_with_rank(operand.index, shape), shape))
        for n, operand in enumerate(operands)
        if isinstance(operand, Value)
    }
    known = {
        n: operand.moved(lambda x: _with_rank(x, shape))
        for n, operand in enumerate(operands)
        if isinstance(operand, Known)
    }
    guide = _guide(builder, list(values.values()))
    parameters: dict[int, Known] = {}
    for n, constant in known.items():
        if by_channel(guide, _labels(constant)) is None and constant.formatted and guide.whole:
            with suppress(NeedsFormat):
                spread_out = constant.moved(lambda x: np.broadcast_to(x, shape))
                values[n] = send(builder, spread_out, guide.frame, guide.index)
                continue
        guide, _ = align_with(builder, guide, _labels(constant))
        parameters[n] = constant
    arguments = {n: _follow(builder, value, guide) for n, value in values.items()}
    for n, constant in parameters.items():
        _, places = align_with(builder, guide, _labels(constant))
        arguments[n] = Fixed(compact(constant.moved(partial(np.take, indices=places)).exact()))
    ordered = [arguments[n] for n in range(len(operands))]
    _check_constants(function, ordered)
    if function == "select":
        return replace(guide, expression=_select(builder, *ordered))
    return replace(guide, expression=join(builder, function, ordered))


def _check_constants(function: str, arguments: Sequence[Expression]) -> None:
    """Refuses what has no value for any input, or only an infinite one."""
    values = [argument.values for argument in arguments if isinstance(argument, Fixed)]
    if function != "select" and any(value != value for part in values for value in part):
        raise Refusal(constants.UNDEFINED)
    if function == "div" and isinstance(arguments[1], Fixed) and not arguments[1].values.all():
        raise Refusal("is undefined: it divides by a constant that is zero. Correct the divisor")


def _with_rank(array: Index, shape: Shape) -> Index:
    """NNEF aligns shapes on the left."""
    return array.reshape((array.shape + (1,) * len(shape))[: len(shape)])


def _labels(known: Known) -> Index:
    """For each element, the number of the first that is equal to it."""
    pairs = [known.codes.ravel(), known.group.ravel()]
    _, first, places = np.unique(pairs, axis=1, return_index=True, return_inverse=True)
    return first[places].reshape(known.shape)


def _fold(function: str, operands: list[Known], shape: Shape) -> Known:
    if function == "mul":
        small, large = sorted(operands, key=lambda operand: operand.codes.size)
        if large.shape == shape and is_finite(small.scale) and is_finite(large.scale):
            return constants.scaled(large, _with_rank(small.exact(), shape))
    numbers = [np.broadcast_to(_with_rank(o.exact(), shape), shape).ravel() for o in operands]
    result = ex.combine(function, *map(Fixed, numbers))
    assert isinstance(result, Fixed)
    folded = constants.from_numbers(result.values.reshape(shape))
    return replace(folded, formatted=any(operand.formatted for operand in operands))


def _together(first: Value, second: Value) -> bool:
    return first.frame == second.frame and np.array_equal(first.index, second.index)


def _guide(builder: Builder, values: list[Value]) -> Value:
    """The value whose order the result takes."""
    if not values[0].padded and all(_together(values[0], value) for value in values[1:]):
        return values[0]
    whole = [value for value in values if value.whole]
    if whole:
        # Parameters that differ between channels tie a value to its order.
        return max(whole, key=lambda v: (len(ex.kinds(ex.columns(v.expression))), v.detour is None))
    return settle_naturally(builder, max(values, key=lambda value: np.prod(value.frame)))


def _follow(builder: Builder, value: Value, guide: Value) -> Expression:
    if _together(value, guide):
        return value.expression
    return settle(builder, value, guide.frame, guide.index).expression


def join(builder: Builder, function: str, arguments: Sequence[Expression]) -> Expression:
    """The function of the arguments. A sum or product of two streams becomes an accumulator."""
    result = ex.combine(function, *arguments)
    if function not in ("add", "sub", "mul") or any(isinstance(a, Fixed) for a in arguments):
        return result
    if len(ex.streams(result)) == 1:
        return result
    with suppress(NeedsFormat):
        if function == "mul":
            return _product(builder, [carry(builder, a, whole=Fraction(0)) for a in arguments])
        first, second = (_line(builder, argument) for argument in arguments)
        if function == "sub":
            second = Ramp(second.stream, -second.slope, -second.offset)
        return total(builder, [first, second])
    return result


def _select(builder: Builder, condition: Expression, yes: Expression, no: Expression) -> Expression:
    """A choice that reads too many streams for a table is a sum of masked terms."""
    result = ex.combine("select", condition, yes, no)
    if len(ex.streams(result)) <= 2:
        return result
    mask = condition
    if not isinstance(condition, Fixed):
        mask = Ramp(round_to(builder, condition, Grid.whole(0, 1)))
    rest = ex.combine("sub", ex.fixed(1), mask)
    return join(builder, "add", [join(builder, "mul", pair) for pair in ((mask, yes), (rest, no))])


def _line(builder: Builder, term: Expression) -> Ramp:
    return term if isinstance(term, Ramp) and not term.clamped else carry(builder, term)


def _product(builder: Builder, factors: Sequence[Ramp]) -> Ramp:
    sources = [factor.stream for factor in factors]
    zeros = [factor.code_of(Fraction(0)) // 1 for factor in factors]
    first, second = (max(abs(z)) + magnitude(s) for z, s in zip(zeros, sources, strict=True))
    check_width(first * second)
    rows = np.array([spread(zero, sources[0].channels) for zero in zeros], dtype=np.int64)
    stream = builder.accumulate(net.Multiply, sources, frame_of(sources[0]), zero_points=rows)
    return Ramp(stream, factors[0].slope * factors[1].slope)
