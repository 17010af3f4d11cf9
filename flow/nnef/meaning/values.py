"""What expressions evaluate to, and arithmetic on everything that is not a tensor."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnef_fpga.flow.nnef.files import limits
from nnef_fpga.flow.nnef.syntax.parser import single
from nnef_fpga.quant.formats import Format
from nnef_fpga.quant.graph import Operation, Position, Shape


class Fault(Exception):
    """Something wrong in a statement. Whoever evaluates the statement adds its position."""


class LimitFault(Fault):
    """The model is past one of the limits."""


@dataclass(eq=False, repr=False, slots=True)
class Draft:
    """A tensor of the graph that is being built, with the operation that makes it.

    It has a `name` once the graph assigns it to one. A constant has `reals` or a `file`. A shape is
    `guessed` downstream of an unknown operation.
    """

    shape: Shape
    position: Position
    spelling: str
    operation: Operation | None = None
    inputs: tuple[Draft, ...] = ()
    name: str = ""
    format: Format | None = None
    reals: NDArray[np.float64] | None = None
    file: str | None = None
    integer: bool = False
    guessed: bool = False

    @property
    def constant(self) -> bool:
        return self.reals is not None or self.file is not None


Value = Any
"""An int, float, bool, str or `Draft`, or a list or tuple of values."""


class Budget:
    """Counts the work of expansion, which a few lines of text can make exponential."""

    def __init__(self, tokens: int) -> None:
        self._limit = limits.EXPANSION_STEPS + limits.STEPS_PER_TOKEN * tokens
        self._spent = 0

    def spend(self, steps: int) -> None:
        self._spent += steps
        if self._spent > self._limit:
            raise LimitFault(
                f"expanding the graph takes more than the limit of {self._limit:,} steps"
            )

    def weigh(self, value: Value, depth: int = 0) -> Value:
        """Pays for going through all of `value` once, and returns it."""
        if isinstance(value, list | tuple):
            if depth > limits.NESTING:
                raise LimitFault(f"arrays are nested deeper than the limit of {limits.NESTING}")
            self.spend(1 + len(value) // 4)
            for item in value:
                if isinstance(item, list | tuple | str):
                    self.weigh(item, depth + 1)
        elif isinstance(value, str):
            self.spend(len(value) // 16)
        return value


def describe(value: Value) -> str:
    """A value, short enough for a message."""
    if isinstance(value, Draft):
        return f"the tensor {value.name}" if value.name else "a tensor"
    if isinstance(value, list | tuple):
        items = ["..." if isinstance(item, list) else describe(item) for item in value[:8]]
        text = ", ".join(items + ["..."] * (len(value) > 8))[:120]
        return f"[{text}]" if isinstance(value, list) else f"({text})"
    return str(value).lower() if isinstance(value, bool) else repr(value)[:60]


def is_number(value: Value) -> bool:
    return type(value) in (int, float)


def _divide(left: Any, right: Any) -> Any:
    if isinstance(left, int) and isinstance(right, int):
        return abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)
    return left / right


def _power(left: Any, right: Any) -> Any:
    real = math.pow(left, right)  # Overflows before the integers could grow without bound.
    if isinstance(left, int) and isinstance(right, int):
        return left**right if right >= 0 else int(real)
    return real


_ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "/": _divide, "^": _power,
}  # fmt: skip
_ORDER: dict[str, Callable[[Any, Any], Any]] = {
    "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge,
}  # fmt: skip


def _bounded(number: int | float) -> int | float:
    if math.isnan(number) or (isinstance(number, int) and number.bit_length() > 64):
        raise OverflowError
    return number if isinstance(number, int) else single(number)


def unary(symbol: str, operand: Value) -> Value:
    if symbol == "!" and isinstance(operand, bool):
        return not operand
    if symbol != "!" and is_number(operand):
        return -operand if symbol == "-" else operand
    raise Fault(f"{symbol} does not apply to {describe(operand)}")


def binary(symbol: str, left: Value, right: Value, budget: Budget) -> Value:
    budget.weigh((left, right))
    numbers = is_number(left) and is_number(right)
    alike = type(left) is type(right)
    if symbol in ("==", "!="):
        return (left == right) == (symbol == "==")
    if symbol == "in" and isinstance(right, list):
        return left in right
    if symbol in _ORDER and (numbers or (alike and isinstance(left, str))):
        return _ORDER[symbol](left, right)
    if symbol in ("&&", "||") and alike and isinstance(left, bool):
        return (left and right) if symbol == "&&" else (left or right)
    if symbol in _ARITHMETIC and numbers:
        try:
            return _bounded(_ARITHMETIC[symbol](left, right))
        except (ArithmeticError, ValueError):
            raise Fault(f"{left} {symbol} {right} is undefined or too large") from None
    if symbol == "+" and alike and isinstance(left, list | str):
        return left + right
    if symbol == "*" and isinstance(left, list | str) and type(right) is int and right >= 0:
        budget.spend(max(len(left), 1) * right // 4)
        return budget.weigh(left * right)
    raise Fault(f"{symbol} does not apply to {describe(left)} and {describe(right)}")


BUILTINS = ("length_of", "range_of", "shape_of", "integer", "scalar", "logical", "string")


def builtin(name: str, value: Value) -> Value:
    """One of `BUILTINS`."""
    sized = isinstance(value, list | str)
    plain = isinstance(value, int | float | str)
    try:
        if name == "length_of" and sized:
            return len(value)
        if name == "range_of" and sized:
            return list(range(len(value)))
        if name == "shape_of" and (plain or isinstance(value, Draft)):
            return [] if plain else list(value.shape)
        if name == "integer" and plain:
            return _bounded(int(value) if isinstance(value, str) else math.floor(value))
        if name == "scalar" and plain:
            return _bounded(float(value))
        if name == "logical" and plain:
            return bool(value)
        if name == "string" and plain:
            return str(value).lower() if isinstance(value, bool) else str(value)
    except (ArithmeticError, ValueError):
        pass
    raise Fault(f"{name} does not apply to {describe(value)}")


def as_array(value: Value) -> NDArray[np.float64]:
    """A number, or evenly nested arrays of numbers, as a tensor's items."""
    try:
        array = np.array(value)
    except (ValueError, OverflowError):
        array = np.array(None)
    if array.dtype.kind not in "biuf" or array.size == 0 or array.ndim > limits.RANK:
        raise Fault(f"{describe(value)} is not a tensor, a number or an even array of numbers")
    return array.astype(np.float64)
