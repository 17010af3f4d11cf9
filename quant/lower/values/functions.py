"""NNEF's elementwise functions, twice: exactly on one number, and as bounds on float intervals.

The bounds are fast and settle nearly every code; the exact form settles the rest.
"""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import mpmath
import numpy as np

from nnef_fpga.quant.formats import Reals
from nnef_fpga.quant.lower.values.rationals import Number, column, floats, number

DIGITS = 60
ERROR = 2.0**-48
"""A relative error well above that of any NumPy function of a float64."""

_TINY = 1e-300
_LARGEST_EXPONENT = 4096

Interval = tuple[Reals, Reals]


@dataclass(frozen=True)
class Function:
    exact: Callable[..., Any]
    approximate: Callable[..., Any]
    bounds: Callable[..., Interval]


def compute(name: str, *arguments: Number) -> Number:
    """The exact result. At a pole or outside the domain, it is what floating point gives.

    Whatever is computed from an undefined number is undefined, but for a choice that passes it by.
    """
    function = FUNCTIONS[name]
    if any(argument != argument for argument in arguments[: 1 if name == "select" else None]):
        return math.nan
    if name == "select" or not any(isinstance(argument, float) for argument in arguments):
        try:
            return number(function.exact(*arguments))
        except (ZeroDivisionError, ValueError, OverflowError):
            pass
    with np.errstate(all="ignore"):
        return number(float(function.approximate(*floats(column(arguments)))))


def enclose(name: str, *arguments: Interval) -> Interval:
    """Bounds on the result, for any arguments within the given bounds."""
    with np.errstate(all="ignore"):
        low, high = FUNCTIONS[name].bounds(*arguments)
    return _unless(np.isnan(low) | np.isnan(high), (low, high))


def outside_domain(name: str, *arguments: Interval) -> Any:
    """Where the function is undefined for all arguments within the given bounds."""
    (low, high), (least, most) = arguments[0], arguments[-1]
    match name:
        case "sqrt" | "rsqrt" | "log" | "log2":
            return high < 0
        case "asin" | "acos" | "atanh":
            return (high < -1) | (low > 1)
        case "acosh":
            return high < 1
        case "pow":
            return (high < 0) & (least == most) & (least != np.floor(least))
        case "div":
            return (low == 0) & (high == 0) & (least == 0) & (most == 0)
    return False


def widen(low: Reals, high: Reals) -> Interval:
    """Makes room for the rounding error of the operation that gave the bounds."""
    largest = np.finfo(np.float64).max
    low, high = np.minimum(low, largest), np.maximum(high, -largest)
    with np.errstate(over="ignore"):
        return low - np.abs(low) * ERROR, high + np.abs(high) * ERROR


def _unless(unknown: Any, bounds: Interval) -> Interval:
    return np.where(unknown, -np.inf, bounds[0]), np.where(unknown, np.inf, bounds[1])


def _precisely(function: Callable[..., Any]) -> Callable[..., Fraction]:
    def evaluate(*arguments: Fraction) -> Fraction:
        with mpmath.workdps(DIGITS):
            result = function(*(mpmath.mpf(x.numerator) / x.denominator for x in arguments))
            if not isinstance(result, mpmath.mpf) or not mpmath.isfinite(result):
                raise ValueError("outside the domain")
            mantissa, exponent = result.man_exp
            if abs(exponent) > _LARGEST_EXPONENT:
                raise OverflowError
            return int(mpmath.sign(result)) * abs(int(mantissa)) * Fraction(2) ** int(exponent)

    return evaluate


def _root(x: Fraction) -> Fraction:
    root = Fraction(math.isqrt(x.numerator), math.isqrt(x.denominator))
    return root if root * root == x else _precisely(mpmath.sqrt)(x)


def _power(base: Fraction, exponent: Fraction) -> Fraction:
    if exponent.denominator <= 2 and abs(exponent) <= 256:
        return (base if exponent.denominator == 1 else _root(base)) ** exponent.numerator
    return _precisely(mpmath.power)(base, exponent)


def _corners(function: Callable[[Reals, Reals], Reals], x: Interval, y: Interval) -> Interval:
    corners = np.array(np.broadcast_arrays(*(function(a, b) for a in x for b in y)))
    return widen(corners.min(axis=0), corners.max(axis=0))


def _holds_zero(x: Interval) -> Any:
    return (x[0] <= 0) & (x[1] >= 0)


def _magnitude(x: Interval) -> Interval:
    return np.maximum(np.maximum(x[0], -x[1]), 0), np.maximum(-x[0], x[1])


def _quotient(x: Interval, y: Interval) -> Interval:
    # Over a divisor that is zero throughout, as after a ReLU, it is the infinity of the sign of x.
    infinite = (y[0] == 0) & (y[1] == 0) & ~_holds_zero(x)
    divisor = np.where(infinite, 0.0, y[0]), np.where(infinite, 0.0, y[1])  # Never -0.
    return _unless(_holds_zero(y) & ~infinite, _corners(np.divide, x, divisor))


def _power_bounds(x: Interval, y: Interval) -> Interval:
    low, high = _corners(np.power, x, y)
    fixed = y[0] == y[1]
    low = np.where(_holds_zero(x), np.minimum(low, 0), low)
    return _unless(((x[0] < 0) & ~fixed) | (_holds_zero(x) & (y[0] < 0)), (low, high))


def _tangent_bounds(x: Interval) -> Interval:
    low, high = np.tan(x[0]), np.tan(x[1])
    return _unless((x[1] - x[0] > 1) | (low > high), widen(low, high))


def _select_bounds(condition: Interval, yes: Interval, no: Interval) -> Interval:
    never, always = condition[1] == 0, condition[0] > 0
    low = np.where(always, yes[0], np.where(never, no[0], np.minimum(yes[0], no[0])))
    high = np.where(always, yes[1], np.where(never, no[1], np.maximum(yes[1], no[1])))
    return low, high


def _equal_bounds(x: Interval, y: Interval) -> Interval:
    always = (x[0] == y[1]) & (x[1] == y[0])
    return always.astype(float), ((x[0] <= y[1]) & (y[0] <= x[1])).astype(float)


def _negation(x: Interval) -> Interval:
    return 1 - x[1], 1 - x[0]


def _monotone(exact: Callable[..., Any], approximate: Callable[..., Any]) -> Function:
    """A function that only rises or only falls, and that floats compute with an error."""

    def bounds(x: Interval) -> Interval:
        ends = approximate(x[0]), approximate(x[1])
        low, high = widen(np.minimum(*ends), np.maximum(*ends))
        # A result of zero may have underflowed, unless the argument was zero too.
        margin = np.where((x[0] == 0) & (x[1] == 0), 0, _TINY)
        return low - margin, high + margin

    return Function(exact, approximate, bounds)


def _rising(exact: Callable[..., Any], approximate: Callable[..., Any]) -> Function:
    """A function that rises with every argument, and that floats compute exactly."""

    def bounds(*arguments: Interval) -> Interval:
        low, high = zip(*arguments, strict=True)
        return approximate(*low) * 1.0, approximate(*high) * 1.0

    return Function(exact, approximate, bounds)


def _even(function: Function) -> Function:
    return Function(function.exact, function.approximate, lambda x: function.bounds(_magnitude(x)))


def _wave(exact: Callable[..., Any], approximate: Callable[..., Any]) -> Function:
    """A sine or cosine, whose slope is at most 1."""

    def bounds(x: Interval) -> Interval:
        centre, reach = approximate(x[0]), x[1] - x[0] + ERROR
        return centre - reach, centre + reach

    return Function(_precisely(exact), approximate, bounds)


def _comparison(compare: Callable[[Any, Any], Any]) -> Function:
    def bounds(x: Interval, y: Interval) -> Interval:
        ends = compare(x[0], y[1]), compare(x[1], y[0])
        return (ends[0] & ends[1]) * 1.0, (ends[0] | ends[1]) * 1.0

    return Function(compare, compare, bounds)


def _round(x: Any) -> Any:
    return np.floor(x) + (x - np.floor(x) >= 0.5)


_ONE: Interval = (np.ones(1), np.ones(1))

FUNCTIONS: dict[str, Function] = {
    "copy": _rising(lambda x: x, lambda x: x),
    "neg": Function(operator.neg, np.negative, lambda x: (-x[1], -x[0])),
    "abs": Function(abs, np.abs, _magnitude),
    "sign": _rising(lambda x: (x > 0) - (x < 0), np.sign),
    "floor": _rising(math.floor, np.floor),
    "ceil": _rising(math.ceil, np.ceil),
    "round": _rising(lambda x: math.floor(x + Fraction(1, 2)), _round),
    "rcp": Function(lambda x: 1 / x, np.reciprocal, lambda x: _quotient(_ONE, x)),
    "sqr": _even(_monotone(lambda x: x * x, np.square)),
    "sqrt": _monotone(_root, np.sqrt),
    "rsqrt": _monotone(lambda x: 1 / _root(x), lambda x: 1 / np.sqrt(x)),
    "exp": _monotone(_precisely(mpmath.exp), np.exp),
    "log": _monotone(_precisely(mpmath.log), np.log),
    "log2": _monotone(_precisely(lambda x: mpmath.log(x, 2)), np.log2),
    "sigmoid": _monotone(_precisely(mpmath.sigmoid), lambda x: 1 / (1 + np.exp(-x))),
    "sin": _wave(mpmath.sin, np.sin),
    "cos": _wave(mpmath.cos, np.cos),
    "tan": Function(_precisely(mpmath.tan), np.tan, _tangent_bounds),
    "sinh": _monotone(_precisely(mpmath.sinh), np.sinh),
    "cosh": _even(_monotone(_precisely(mpmath.cosh), np.cosh)),
    "tanh": _monotone(_precisely(mpmath.tanh), np.tanh),
    "asin": _monotone(_precisely(mpmath.asin), np.arcsin),
    "acos": _monotone(_precisely(mpmath.acos), np.arccos),
    "atan": _monotone(_precisely(mpmath.atan), np.arctan),
    "asinh": _monotone(_precisely(mpmath.asinh), np.arcsinh),
    "acosh": _monotone(_precisely(mpmath.acosh), np.arccosh),
    "atanh": _monotone(_precisely(mpmath.atanh), np.arctanh),
    "add": Function(operator.add, np.add, lambda x, y: widen(x[0] + y[0], x[1] + y[1])),
    "sub": Function(operator.sub, np.subtract, lambda x, y: widen(x[0] - y[1], x[1] - y[0])),
    "mul": Function(operator.mul, np.multiply, lambda x, y: _corners(np.multiply, x, y)),
    "div": Function(operator.truediv, np.divide, _quotient),
    "pow": Function(_power, np.power, _power_bounds),
    "min": _rising(min, np.minimum),
    "max": _rising(max, np.maximum),
    "lt": _comparison(operator.lt),
    "le": _comparison(operator.le),
    "gt": _comparison(operator.gt),
    "ge": _comparison(operator.ge),
    "eq": Function(operator.eq, np.equal, _equal_bounds),
    "ne": Function(operator.ne, np.not_equal, lambda x, y: _negation(_equal_bounds(x, y))),
    "and": _rising(min, np.minimum),
    "or": _rising(max, np.maximum),
    "not": Function(lambda x: 1 - x, lambda x: 1 - x, _negation),
    "select": Function(lambda c, x, y: x if c else y, np.where, _select_bounds),
}

DOMAINS = {
    **dict.fromkeys(("sqrt", "rsqrt", "pow"), "the root of a negative number"),
    **dict.fromkeys(("log", "log2"), "the logarithm of a negative number"),
    **{name: f"{name} of a number beyond -1 to 1" for name in ("asin", "acos", "atanh")},
    "acosh": "acosh of a number below 1",
    "div": "zero divided by zero",
}
"""How each function can come to have no value. Any other can only from an infinity."""

LOGICAL = frozenset({"lt", "le", "gt", "ge", "eq", "ne", "and", "or", "not"})
