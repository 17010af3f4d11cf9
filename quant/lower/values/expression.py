"""Real functions of the codes in streams, channel by channel, that are not yet rounded."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from nnef_fpga.quant.lower.values import functions
from nnef_fpga.quant.lower.values.functions import Interval
from nnef_fpga.quant.lower.values.rationals import (
    Column,
    Number,
    column,
    compact,
    floats,
    is_finite,
    take,
)
from nnef_fpga.quant.network import Ints, Stream


@dataclass(frozen=True, eq=False)
class Fixed:
    """A constant."""

    values: Column


@dataclass(frozen=True, eq=False)
class Ramp:
    """`clamp(code * slope + offset, low, high)`. `min_max` marks the codes of such a format."""

    stream: Stream
    slope: Column = field(default_factory=lambda: column(1))
    offset: Column = field(default_factory=lambda: column(0))
    low: Column = field(default_factory=lambda: column(-math.inf))
    high: Column = field(default_factory=lambda: column(math.inf))
    min_max: bool = False

    def ends(self) -> tuple[Column, Column]:
        """The least and greatest value, were there no clamp."""
        first = self.slope * self.stream.low + self.offset
        last = self.slope * self.stream.high + self.offset
        return np.minimum(first, last), np.maximum(first, last)

    @property
    def clamped(self) -> bool:
        least, most = self.ends()
        return bool((self.low > least).any() or (self.high < most).any())

    def code_of(self, real: Number) -> Column:
        """The code, whole or not, that stands for `real`. No slope may be zero."""
        return (real - self.offset) / self.slope


@dataclass(frozen=True, eq=False)
class Apply:
    """One of `functions.FUNCTIONS`."""

    function: str
    arguments: tuple["Expression", ...]
    sources: tuple[Stream, ...] = field(init=False)

    def __post_init__(self) -> None:
        # Kept, so that a long chain of operations is not walked again at each link.
        found = dict.fromkeys(stream for part in self.arguments for stream in streams(part))
        object.__setattr__(self, "sources", tuple(found))


Expression = Fixed | Ramp | Apply


def fixed(value: Any) -> Fixed:
    return Fixed(column(value))


def combine(function: str, *arguments: Expression) -> Expression:
    """The function of the arguments, as a `Ramp` wherever it is one."""
    if function == "copy":
        return arguments[0]
    if all(isinstance(argument, Fixed) for argument in arguments):
        compute = np.frompyfunc(lambda *xs: functions.compute(function, *xs), len(arguments), 1)
        with np.errstate(all="ignore"):
            return Fixed(compute(*(a.values for a in arguments if isinstance(a, Fixed))))
    match function, arguments:
        case "neg", (x,):
            return combine("mul", x, fixed(-1))
        case "sub", (x, y):
            return combine("add", x, combine("neg", y))
        case "div", (x, Fixed() as y) if (y.values != 0).all():
            return combine("mul", x, combine("rcp", y))
        case "add" | "mul" | "min" | "max", (Fixed() as x, Ramp() as y):
            return combine(function, y, x)
        case "add" | "mul" | "min" | "max", (Ramp() as x, Fixed() as y) if is_finite(y.values):
            return _with_constant(function, x, y.values)
        case "add", (Ramp() as x, Ramp() as y) if x.stream == y.stream:
            if not x.clamped and not y.clamped:
                return Ramp(x.stream, x.slope + y.slope, x.offset + y.offset)
        case "select", _:
            return _as_extremum(*arguments) or Apply(function, arguments)
    return Apply(function, arguments)


def _as_extremum(condition: Expression, yes: Expression, no: Expression) -> Expression | None:
    """A choice between two lines where they cross, such as a leaky ReLU, as a `max` or `min`."""
    if not isinstance(condition, Apply) or condition.function not in ("lt", "le", "gt", "ge"):
        return None
    test, gain = combine("sub", *condition.arguments), combine("sub", yes, no)
    if not isinstance(test, Ramp) or not isinstance(gain, Ramp) or test.stream != gain.stream:
        return None
    if test.clamped or gain.clamped or not test.slope.all():
        return None
    ratio = gain.slope / test.slope
    if (gain.offset != ratio * test.offset).any():
        return None
    if condition.function in ("lt", "le"):
        ratio = -ratio
    if (ratio >= 0).all() or (ratio <= 0).all():
        return Apply("max" if (ratio >= 0).all() else "min", (yes, no))
    return None


def _with_constant(function: str, x: Ramp, constant: Column) -> Ramp:
    if function == "add":
        low, high = (ends + constant if _clamps(ends) else ends for ends in (x.low, x.high))
        return replace(x, offset=x.offset + constant, low=low, high=high)
    if function == "mul":
        times = np.frompyfunc(lambda bound, factor: factor and bound * factor, 2, 1)
        ends = times(x.low, constant), times(x.high, constant)
        low, high = compact(np.minimum(*ends)), compact(np.maximum(*ends))
        return replace(x, slope=x.slope * constant, offset=x.offset * constant, low=low, high=high)
    limit = np.maximum if function == "max" else np.minimum
    return replace(x, low=limit(x.low, constant), high=limit(x.high, constant))


def _clamps(ends: Column) -> bool:
    """Whether these clamp any channel. An infinite end is the same after a shift."""
    return not all(isinstance(end, float) for end in ends)


def terms(expression: Expression) -> list[Expression]:
    """Every part once, arguments first. Long chains of operations rule out recursion."""
    ordered: dict[Expression, None] = {}
    stack = [expression]
    while stack:
        top = stack[-1]
        waiting = [a for a in top.arguments if a not in ordered] if isinstance(top, Apply) else []
        if waiting:
            stack += reversed(waiting)
        else:
            ordered[stack.pop()] = None
    return list(ordered)


def streams(expression: Expression) -> list[Stream]:
    if isinstance(expression, Apply):
        return list(expression.sources)
    return [expression.stream] if isinstance(expression, Ramp) else []


def columns(expression: Expression) -> list[Column]:
    """All parameters."""
    found = []
    for term in terms(expression):
        if isinstance(term, Fixed):
            found.append(term.values)
        elif isinstance(term, Ramp):
            found += [term.slope, term.offset, term.low, term.high]
    return found


def kinds(parameters: list[Column]) -> Ints:
    """Numbers the channels so that equal parameters have one number; a single 0 if all do."""
    seen: dict[tuple[Number, ...], int] = {}
    rows = zip(*np.broadcast_arrays(*parameters), strict=True)
    numbers = np.array([seen.setdefault(row, len(seen)) for row in rows])
    return numbers[:1] if len(seen) == 1 else numbers


def rebuild(
    expression: Expression, stream: Callable[[Stream], Stream], channels: NDArray[Any]
) -> Expression:
    """The same function on other streams, whose channels take the parameters of `channels`."""

    def pick(values: Column) -> Column:
        return compact(take(values, channels))

    new: dict[Expression, Expression] = {}
    for term in terms(expression):
        if isinstance(term, Fixed):
            new[term] = Fixed(pick(term.values))
        elif isinstance(term, Ramp):
            slope, offset, low, high = map(pick, columns(term))
            new[term] = Ramp(stream(term.stream), slope, offset, low, high, term.min_max)
        else:
            new[term] = Apply(term.function, tuple(new[a] for a in term.arguments))
    return new[expression]


def evaluate(expression: Expression, channel: int, codes: Mapping[Stream, int]) -> Number:
    """The exact value in one channel; NaN if it has none."""
    return _values(expression, channel, codes)[expression]


def why_undefined(expression: Expression, channel: int, codes: Mapping[Stream, int]) -> str:
    """What makes the value NaN, as a noun."""
    values = _values(expression, channel, codes)
    first = next(term for term, value in values.items() if value != value)
    name = first.function if isinstance(first, Apply) else ""
    return functions.DOMAINS.get(name, "an undefined combination of infinities")


def _values(
    expression: Expression, channel: int, codes: Mapping[Stream, int]
) -> dict[Expression, Number]:
    def of_channel(values: Column) -> Number:
        return cast(Number, values[channel if len(values) > 1 else 0])

    values: dict[Expression, Number] = {}
    for term in terms(expression):
        if isinstance(term, Apply):
            values[term] = functions.compute(term.function, *(values[a] for a in term.arguments))
        elif isinstance(term, Fixed):
            values[term] = of_channel(term.values)
        else:
            line = codes[term.stream] * of_channel(term.slope) + of_channel(term.offset)
            values[term] = min(max(line, of_channel(term.low)), of_channel(term.high))
    return values


@dataclass(frozen=True, eq=False)
class Enclosure:
    """What is known of a value over each of several ranges of codes."""

    bounds: Interval
    undefined: NDArray[np.bool_]
    """Where it is certain to have no value at any code of the range."""
    doubtful: NDArray[np.bool_]
    """Where it may have none at some."""
    steady: NDArray[np.bool_]
    """Where all its lines are clamped throughout, so that it is the same at every code."""


def enclose(
    expression: Expression, channels: Ints, codes: Mapping[Stream, tuple[Ints, Ints]]
) -> Enclosure:
    """Bounds on the value, for each entry of `channels` and its range of codes in each stream."""
    bounds: dict[Expression, Interval] = {}
    never = np.zeros(channels.shape, bool)
    undefined: dict[Expression, Any] = defaultdict(lambda: never)
    doubtful: dict[Expression, Any] = defaultdict(lambda: never)
    steady = ~never
    for term in terms(expression):
        if isinstance(term, Apply):
            arguments = [bounds[a] for a in term.arguments]
            low, high = bounds[term] = functions.enclose(term.function, *arguments)
            outside = functions.outside_domain(term.function, *arguments)
            undefined[term] = outside | _inherited(term, arguments[0], undefined, surely=True)
            unbounded = np.isneginf(low) & np.isposinf(high)
            doubtful[term] = unbounded | _inherited(term, arguments[0], doubtful, surely=False)
        elif isinstance(term, Fixed):
            bounds[term] = _constant_bounds(term.values, channels)
        else:
            slope, offset, floor, top = (_constant_bounds(c, channels) for c in columns(term))
            first, last = codes[term.stream]
            product = functions.enclose("mul", (first.astype(float), last.astype(float)), slope)
            line = functions.enclose("add", product, offset)
            bounds[term] = functions.enclose("min", functions.enclose("max", line, floor), top)
            steady = steady & ((line[1] <= floor[0]) | (line[0] >= top[1]) | ~np.any(slope, axis=0))
    least, most = (np.broadcast_to(end, channels.shape) for end in bounds[expression])
    return Enclosure((least, most), undefined[expression], doubtful[expression], steady)


def _inherited(term: Apply, first: Interval, marks: Mapping[Expression, Any], surely: bool) -> Any:
    """Where a mark on an argument is passed on. A choice passes on those of the side it takes."""
    marked = [marks[argument] for argument in term.arguments]
    if term.function != "select":
        return np.logical_or.reduce(marked)
    yes, no = (first[0] > 0, first[1] == 0) if surely else (first[1] > 0, first[0] == 0)
    return marked[0] | (yes & marked[1]) | (no & marked[2])


def _constant_bounds(values: Column, channels: Ints) -> Interval:
    near = floats(values)
    exact = values == near.astype(object)
    low, high = functions.widen(near, near)
    return take(np.where(exact, near, low), channels), take(np.where(exact, near, high), channels)
