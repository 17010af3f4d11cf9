"""Applies a tensor's format to its value."""

from dataclasses import replace
from fractions import Fraction

import numpy as np

from nnef_fpga.quant.formats import Format, Logarithmic, code_range, least_exponent
from nnef_fpga.quant.lower.values import constants
from nnef_fpga.quant.lower.values.builder import Builder
from nnef_fpga.quant.lower.values.constants import Known
from nnef_fpga.quant.lower.values.expression import Expression, Fixed, Ramp, combine, fixed
from nnef_fpga.quant.lower.values.grid import Grid, grid_of
from nnef_fpga.quant.lower.values.layout import Index, place
from nnef_fpga.quant.lower.values.rounding import round_to
from nnef_fpga.quant.lower.values.routing import constant
from nnef_fpga.quant.lower.values.value import Operand, Value, align_with, settle_naturally
from nnef_fpga.quant.network import Stream, bits_for


def apply_format(builder: Builder, operand: Operand, format: Format) -> Operand:
    if isinstance(operand, Known):
        return constants.from_codes(format, constants.codes_in(format, operand))
    return format_value(builder, operand, format)


def format_value(builder: Builder, value: Value, format: Format) -> Value:
    """The value rounded and clamped. Its expression then reads one stream: the format's codes."""
    if isinstance(format, Logarithmic):
        return _format_logarithmically(builder, value, format)
    grid, places = grid_of(format)
    value, channels = align_with(builder, value, places)
    grid = grid.select(channels)
    padding = (grid.code(value.padding) - grid.zero[0]) * grid.scale[0]
    expression = grid.meaning(round_to(builder, value.expression, grid, value.index))
    return replace(value, expression=expression, padding=padding if value.padded else Fraction(0))


def _format_logarithmically(builder: Builder, value: Value, format: Logarithmic) -> Value:
    if value.padded:
        value = settle_naturally(builder, value)
    value, exponents = align_with(builder, value, least_exponent(format))
    x, least = value.expression, fixed(exponents)
    low, high = code_range(format)
    size = combine("max", combine("abs", x), combine("pow", fixed(2), least))
    rank = combine("add", combine("round", combine("log2", size)), fixed(1 - exponents))
    codes = round_to(builder, combine("mul", combine("sign", x), rank), Grid.whole(low, high))
    return replace(value, expression=_powers_of_two(codes, least))


def _powers_of_two(codes: Stream, least: Fixed) -> Expression:
    exponent = combine("add", combine("abs", Ramp(codes)), Fixed(least.values - 1))
    return combine("mul", combine("sign", Ramp(codes)), combine("pow", fixed(2), exponent))


def from_stream(builder: Builder, stream: Stream, index: Index, format: Format) -> Value:
    """The tensor whose codes in `format` a stream holds."""
    codes = Value(Ramp(stream), index)
    if isinstance(format, Logarithmic):
        codes, exponents = align_with(builder, codes, least_exponent(format))
        return replace(codes, expression=_powers_of_two(stream_of(codes), fixed(exponents)))
    grid, places = grid_of(format)
    codes, channels = align_with(builder, codes, places)
    return replace(codes, expression=grid.select(channels).meaning(stream_of(codes)))


def stream_of(value: Value) -> Stream:
    """The stream of a value that was just formatted."""
    term = value.expression
    while not isinstance(term, Ramp):
        assert not isinstance(term, Fixed)
        term = term.arguments[0]
    return term.stream


def codes_of(builder: Builder, operand: Operand, format: Format) -> Value:
    """A tensor's codes in `format`, as whole numbers, without padding."""
    if isinstance(operand, Known):
        frame, index = place(operand.shape)
        codes = np.empty(index.size, np.int64)
        codes[index] = constants.codes_in(format, operand)
        return Value(Ramp(constant(builder, codes.reshape(frame), *code_range(format))), index)
    value = format_value(builder, operand, format)
    if value.padded:
        value = format_value(builder, settle_naturally(builder, value), format)
    return replace(value, expression=Ramp(stream_of(value)))


def streamed(builder: Builder, operand: Operand) -> Value:
    """The operand as a value; a constant gets a layer that sends it."""
    if isinstance(operand, Value):
        return operand
    frame, index = place(operand.shape)
    return send(builder, operand, frame, index)


def send(builder: Builder, known: Known, frame: tuple[int, int, int], index: Index) -> Value:
    """A constant in a stream where it has this frame and index."""
    order = np.argsort(index, axis=None)
    rows = known.moved(lambda x: x.ravel()[order].reshape(-1, frame[2]).T)
    rows, shifts = constants.without_shifts(rows)
    integers, units = constants.integer_rows(rows)
    offset = units * 0 if shifts is None else shifts
    low, high = int(integers.min()), int(integers.max())
    # Counted from their zero point, a format's codes take a bit more than they need.
    if low < 0 and (high - low).bit_length() < bits_for(low, high):
        middle = (low + high + 1) // 2
        integers, offset = integers - middle, offset + middle * units
    stream = constant(builder, integers.T.reshape(frame), integers.min(), integers.max())
    return Value(Ramp(stream, units, offset), index)
