"""NNEF's formulas, element by element, in exact rationals. Shares nothing with lowering."""

import math
import operator
from fractions import Fraction

import mpmath
import numpy as np

from nnef_fpga.quant import graph as g
from nnef_fpga.quant.formats import MinMax, ZeroPoint

HALF = Fraction(1, 2)


def precisely(function):
    def evaluate(x):
        with mpmath.workdps(70):
            result = function(mpmath.mpf(x.numerator) / x.denominator)
            return Fraction(int(mpmath.nint(mpmath.ldexp(result, 220))), 2**220)

    return evaluate


OPERATORS = ["add", "sub", "mul", "neg", "abs", "lt", "le", "gt", "ge", "eq", "ne"]
TRANSCENDENTAL = ["sigmoid", "tanh", "sin", "cos", "atan"]
FUNCTIONS = {
    **{name: getattr(operator, name) for name in OPERATORS},
    **{name: precisely(getattr(mpmath, name)) for name in TRANSCENDENTAL},
    "copy": lambda x: x,
    "div": operator.truediv,
    "min": min,
    "max": max,
    "floor": math.floor,
    "ceil": math.ceil,
    "round": lambda x: math.floor(x + HALF),
    "sign": lambda x: (x > 0) - (x < 0),
    "select": lambda condition, yes, no: yes if condition else no,
}


def each(function, *arrays):
    rank = max(np.ndim(array) for array in arrays)
    aligned = [
        np.reshape(a, np.shape(a) + (1,) * (rank - np.ndim(a))).astype(object) for a in arrays
    ]
    mapped = np.frompyfunc(lambda *xs: Fraction(function(*map(Fraction, xs))), len(arrays), 1)
    return np.asarray(mapped(*aligned), dtype=object)


def limits(format):
    if not format.signed:
        return 0, 2**format.bits - 1
    return -(2 ** (format.bits - 1)) + format.symmetric, 2 ** (format.bits - 1) - 1


def encode(format, reals):
    if isinstance(format, ZeroPoint):
        low, high = limits(format)
        nearest = {
            "up": lambda x: math.floor(x + HALF),
            "even": round,
            "odd": lambda x: round(x + 1) - 1,
        }[format.ties]
        codes = each(lambda x, s, z: nearest(x / s) + z, reals, format.scale, format.zero_point)
        return np.clip(codes, low, high).astype(np.int64)
    if isinstance(format, MinMax):
        low, high = limits(format)

        def code(x, a, b):
            return math.floor((min(max(x, a), b) - a) / (b - a) * (high - low) + HALF) + low

        return each(code, reals, format.min, format.max).astype(np.int64)

    def rank(x, largest):
        least = math.ceil(math.log2(largest)) - 2**format.bits + 1
        passed = sum(
            x * x >= Fraction(2) ** (2 * (least + n) - 1) for n in range(1, 2**format.bits)
        )
        return FUNCTIONS["sign"](x) * (1 + passed)

    return each(rank, reals, format.max).astype(np.int64)


def decode(format, codes):
    if isinstance(format, ZeroPoint):
        return each(lambda q, s, z: (q - z) * s, codes, format.scale, format.zero_point)
    if isinstance(format, MinMax):
        low, high = limits(format)
        return each(
            lambda q, a, b: (q - low) / (high - low) * (b - a) + a, codes, format.min, format.max
        )

    def power(q, largest):
        exponent = math.ceil(math.log2(largest)) - 2**format.bits + abs(q)
        return FUNCTIONS["sign"](q) * Fraction(2) ** exponent

    return each(power, codes, format.max)


def read(x, position, border, value=0):
    """The element at a position that may lie outside; None if the border ignores it."""
    inside = []
    for i, n in zip(position, x.shape, strict=True):
        while not 0 <= i < n:
            if border in ("constant", "ignore"):
                return Fraction(value) if border == "constant" else None
            if border == "replicate" or n == 1:
                i = min(max(i, 0), n - 1)
            elif border == "reflect":
                i = -i if i < 0 else 2 * (n - 1) - i
            else:
                i = -i - 1 if i < 0 else 2 * n - 1 - i
        inside.append(i)
    return x[tuple(inside)]


def taps(window, at):
    """Each tap of the window at `at`, and the position that it reads."""
    for tap in np.ndindex(window.size):
        axes = zip(at, tap, window.stride, window.dilation, window.padding, strict=True)
        yield tap, tuple(i * s + k * d - p for i, k, s, d, (p, _) in axes)


def within(position, shape):
    return all(0 <= i < n for i, n in zip(position, shape, strict=True))


def conv(operation, shape, x, w):
    y = np.full(shape, Fraction(0))
    for n, out, *at in np.ndindex(shape):
        first = out // (shape[1] // operation.groups) * w.shape[1]
        for tap, position in taps(operation.window, at):
            for c in range(w.shape[1]):
                element = read(x[n, first + c], position, operation.window.border)
                y[n, out, *at] += (element or 0) * w[out, c, *tap]
    return y


def deconv(operation, shape, x, w):
    y = np.full(shape, Fraction(0))
    for _, c, *at in np.ndindex(x.shape):
        first = c // (x.shape[1] // operation.groups) * w.shape[1]
        for tap, position in taps(operation.window, at):
            if within(position, shape[2:]):
                y[0, first : first + w.shape[1], *position] += x[0, c, *at] * w[c, :, *tap]
    return y


def debox(operation, shape, x):
    y = np.full(shape, Fraction(0))
    for at in np.ndindex(x.shape):
        for _, position in taps(operation.window, at):
            if within(position, shape):
                y[position] += x[at]
    return y / math.prod(operation.window.size) if operation.normalize else y


def pool(operation, shape, x):
    y = np.empty(shape, object)
    for at in np.ndindex(shape):
        seen = [read(x, p, operation.window.border) for _, p in taps(operation.window, at)]
        seen = [element for element in seen if element is not None]
        y[at] = max(seen) if operation.function == "max" else sum(seen, Fraction(0))
        y[at] /= len(seen) if operation.function == "mean" else 1
    return y


def linear_upsample(operation, shape, x):
    def place(i, factor, n):
        if operation.method == "aligned":
            return Fraction(i * (n - 1), max(n * factor - 1, 1))
        return (
            (i + HALF) / factor - HALF if operation.method == "symmetric" else Fraction(i, factor)
        )

    y = np.full(shape, Fraction(0))
    for _, c, *at in np.ndindex(shape):
        places = list(map(place, at, operation.factor, x.shape[2:]))
        for corner in np.ndindex((2,) * len(at)):
            position = [math.floor(p) + step for p, step in zip(places, corner, strict=True)]
            weight = math.prod(1 - abs(p - i) for p, i in zip(places, position, strict=True))
            y[0, c, *at] += weight * read(x[0, c], position, operation.border)
    return y


def reduce(operation, shape, x):
    y = np.empty(shape, object)
    for at in np.ndindex(shape):
        seen = x[tuple(slice(None) if a in operation.axes else i for a, i in enumerate(at))]
        seen = list(np.ravel(seen))
        results = {
            "sum": sum(seen),
            "mean": sum(seen) / len(seen),
            "max": max(seen),
            "min": min(seen),
        }
        results |= {"argmax": seen.index(max(seen)), "argmin": seen.index(min(seen))}
        y[at] = Fraction(results[operation.function])
    return y


def pad(operation, shape, x):
    y = np.empty(shape, object)
    for at in np.ndindex(shape):
        position = [i - before for i, (before, _) in zip(at, operation.padding, strict=True)]
        y[at] = read(x, position, operation.border, operation.value)
    return y


def matmul(operation, shape, a, b):
    a = a.swapaxes(-1, -2) if operation.transpose_a else a
    return a @ (b.swapaxes(-1, -2) if operation.transpose_b else b)


OPERATIONS = {
    g.Elementwise: lambda operation, shape, *xs: each(FUNCTIONS[operation.function], *xs),
    g.Conv: conv,
    g.Deconv: deconv,
    g.Debox: debox,
    g.Pool: pool,
    g.LinearUpsample: linear_upsample,
    g.Reduce: reduce,
    g.Pad: pad,
    g.MatMul: matmul,
    g.Reshape: lambda operation, shape, x: x.reshape(shape),
    g.Transpose: lambda operation, shape, x: x.transpose(operation.axes),
    g.Slice: lambda operation, shape, x: x[np.ix_(*operation.ranges)],
    g.Tile: lambda operation, shape, x: np.tile(x, operation.repeats),
    g.Concat: lambda operation, shape, *xs: np.concatenate(xs, operation.axis),
}


def apply(operation, shape, *arguments):
    """The operation's exact result on one sample."""
    return OPERATIONS[type(operation)](operation, shape, *arguments)
