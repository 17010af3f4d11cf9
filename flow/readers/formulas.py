"""Functions that several formats have and NNEF lacks, written in its primitives.

Between two formats, any of these becomes one table or one requantizer, however long its formula.
"""

import math
from collections.abc import Sequence
from functools import partial

from nnef_fpga.flow.readers import ops
from nnef_fpga.flow.readers.builder import Builder
from nnef_fpga.flow.readers.handles import Handle, Operand
from nnef_fpga.quant.formats import ZeroPoint, with_rank

# Formula 7.1.26 of Abramowitz and Stegun's Handbook of Mathematical Functions.
_ERF_SCALE = 0.3275911
_ERF_COEFFICIENTS = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)


def square(b: Builder, x: Operand) -> Operand:
    return ops.elementwise(b, "mul", x, x)


def leaky_relu(b: Builder, x: Operand, slope: Operand | float) -> Operand:
    f = partial(ops.elementwise, b)
    return f("select", f("lt", x, 0.0), f("mul", slope, x), x)


def elu(b: Builder, x: Operand, alpha: float = 1.0) -> Operand:
    f = partial(ops.elementwise, b)
    below = f("sub", f("exp", x), 1.0)
    return f("select", f("lt", x, 0.0), below if alpha == 1 else f("mul", below, alpha), x)


def hard_sigmoid(b: Builder, x: Operand, slope: float, offset: float) -> Operand:
    line = ops.elementwise(b, "add", ops.elementwise(b, "mul", x, slope), offset)
    return ops.clamp(b, line, 0.0, 1.0)


def hard_swish(b: Builder, x: Operand) -> Operand:
    f = partial(ops.elementwise, b)
    return f("div", f("mul", x, ops.clamp(b, f("add", x, 3.0), 0.0, 6.0)), 6.0)


def erf(b: Builder, x: Operand) -> Operand:
    """The error function, within 1e-6."""
    f = partial(ops.elementwise, b)
    t = f("rcp", f("add", f("mul", f("abs", x), _ERF_SCALE), 1.0))
    series = f("mul", t, _ERF_COEFFICIENTS[0])
    for coefficient in _ERF_COEFFICIENTS[1:]:
        series = f("mul", f("add", series, coefficient), t)
    return f("mul", f("sign", x), f("sub", 1.0, f("mul", series, f("exp", f("neg", square(b, x))))))


def gelu(b: Builder, x: Operand, approximate: bool = False) -> Operand:
    """With `erf` or, if `approximate`, with `tanh`. NNEF's own `gelu` is a third function."""
    f = partial(ops.elementwise, b)
    if approximate:
        cubic = f("add", x, f("mul", f("mul", square(b, x), x), 0.044715))
        step = f("tanh", f("mul", cubic, math.sqrt(2 / math.pi)))
    else:
        step = erf(b, f("mul", x, math.sqrt(0.5)))
    return f("mul", f("mul", x, 0.5), f("add", step, 1.0))


def round_even(b: Builder, x: Operand) -> Operand:
    """The nearest whole number, with ties going to the even one."""
    f = partial(ops.elementwise, b)
    up = f("round", x)
    tie = f("eq", f("sub", up, x), 0.5)
    return f("select", tie, f("mul", f("floor", f("mul", up, 0.5)), 2.0), up)


def truncate(b: Builder, x: Operand) -> Operand:
    """The whole part, as a cast to an integer type takes it."""
    f = partial(ops.elementwise, b)
    return f("mul", f("sign", x), f("floor", f("abs", x)))


def _codes_of(x: Operand) -> ZeroPoint | None:
    """The format of a quantized tensor, if one scale serves all of it."""
    format = with_rank(x.format, 0) if isinstance(x, Handle) else None
    return format if isinstance(format, ZeroPoint) else None


def _fixed_point(b: Builder, x: Operand, fraction_bits: int, largest: float) -> Operand:
    """Rounds a value from 0 to `largest` inside an operator, where the file has no format."""
    bits = math.ceil(max(largest, 1) * 2**fraction_bits).bit_length()
    return ops.quantize(b, x, ops.zero_point(2.0**-fraction_bits, 0, x.ndim, 0, bits, signed=False))


def log_softmax(b: Builder, x: Operand, axes: Sequence[int]) -> Operand:
    """Of a quantized tensor, it has inner formats, so that the model needs no calibration."""
    f = partial(ops.elementwise, b)
    shifted = f("sub", x, ops.reduce(b, "max", x, axes))
    if _codes_of(x) is None:
        return f("sub", shifted, f("log", ops.reduce(b, "sum", f("exp", shifted), axes)))
    total = ops.reduce(b, "sum", _fixed_point(b, f("exp", shifted), 16, 1), axes)
    logarithm = f("log", f("max", total, 1.0))
    return f("sub", shifted, _fixed_point(b, logarithm, 8, math.log(x.size // total.size)))


def l2_normalize(b: Builder, x: Operand, axes: Sequence[int], least_norm: float = 0.0) -> Operand:
    """Of a tensor of up to eight bits, it has inner formats, as `log_softmax` has."""
    f, format = partial(ops.elementwise, b), _codes_of(x)
    if format is None or format.bits > 8:
        norm = f("pow", ops.reduce(b, "sum", square(b, x), axes), 0.5)
        return f("div", x, f("max", norm, least_norm) if least_norm else norm)
    # By way of its logarithm, the norm keeps eight bits over its whole range with small tables.
    steps = f("div", x, format.scale.item())
    energy = f("max", ops.reduce(b, "sum", square(b, steps), axes), 1.0)
    longest = 2**format.bits * math.sqrt(x.size // energy.size)
    logarithm = _fixed_point(b, f("mul", f("log", energy), 0.5), 8, math.log(longest))
    inverse = _fixed_point(b, f("exp", f("neg", logarithm)), 9 + int(longest).bit_length(), 1)
    return ops.clamp(b, f("mul", steps, inverse), -1.0, 1.0)  # This bounds a float output's format.
