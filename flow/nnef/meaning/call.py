"""The arguments of one invocation, checked as a primitive takes them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from nnef_fpga.flow.nnef.meaning.builder import Builder
from nnef_fpga.flow.nnef.meaning.values import Draft, Fault, Value, describe, is_number
from nnef_fpga.quant.graph import Shape

Word = TypeVar("Word", bound=str)


@dataclass(frozen=True)
class Call:
    """Each accessor takes a parameter's name, and raises `Fault` if the argument does not fit."""

    builder: Builder
    name: str
    generic: str | None
    arguments: Mapping[str, Value]

    def wrong(self, parameter: str, wanted: str) -> Fault:
        given = describe(self.arguments[parameter])
        return Fault(f"{parameter} of {self.name} must be {wanted}, not {given}")

    def tensor(self, parameter: str) -> Draft:
        return self.builder.tensor(self.arguments[parameter])

    def tensors(self, parameter: str) -> list[Draft]:
        items = self.arguments[parameter]
        if not isinstance(items, list) or not items:
            raise self.wrong(parameter, "an array of tensors")
        return [self.builder.tensor(item) for item in items]

    def given_tensors(self) -> list[Draft]:
        """All arguments that are tensors, also within arrays."""
        return tensors_in(list(self.arguments.values()))

    def integer(self, parameter: str, low: int | None = None, high: int | None = None) -> int:
        value = self._whole(self.arguments[parameter])
        if type(value) is not int:
            raise self.wrong(parameter, "an integer")
        if (low is not None and value < low) or (high is not None and value > high):
            raise self.wrong(parameter, f"at least {low}" if high is None else f"{low} to {high}")
        return value

    def scalar(self, parameter: str) -> float:
        value = self.arguments[parameter]
        if is_number(value):
            return float(value)
        reals = self.builder.known(value) if isinstance(value, Draft | list) else None
        if reals is None or reals.size != 1:
            raise self.wrong(parameter, "a number")
        return float(reals.item())

    def logical(self, parameter: str) -> bool:
        if not isinstance(self.arguments[parameter], bool):
            raise self.wrong(parameter, "true or false")
        return bool(self.arguments[parameter])

    def string(self, parameter: str) -> str:
        if not isinstance(self.arguments[parameter], str):
            raise self.wrong(parameter, "a string")
        return str(self.arguments[parameter])

    def word(self, parameter: str, words: Sequence[Word]) -> Word:
        if self.arguments[parameter] not in words:
            raise self.wrong(parameter, "one of " + ", ".join(map(repr, words)))
        return words[words.index(self.arguments[parameter])]

    def integers(self, parameter: str) -> Shape:
        given = self.arguments[parameter]
        items = [self._whole(item) for item in given] if isinstance(given, list) else []
        if not isinstance(given, list) or any(type(item) is not int for item in items):
            raise self.wrong(parameter, "an array of integers")
        return tuple(items)

    def _whole(self, value: Value) -> Value:
        """torch-to-nnef cuts extents out of a shape, and so passes them as tensors."""
        reals = self.builder.known(value) if isinstance(value, Draft) else None
        if reals is not None and reals.size == 1 and float(reals.item()).is_integer():
            return int(reals.item())
        return value

    def factors(self, parameter: str, count: int) -> Shape:
        """`count` positive integers, or ones for an empty array."""
        items = self.integers(parameter) or (1,) * count
        if len(items) != count or any(item < 1 for item in items):
            raise self.wrong(parameter, f"{count} positive integers")
        return items

    def axes(self, parameter: str, rank: int) -> Shape:
        items = self.integers(parameter)
        if len(set(items)) != len(items) or not all(0 <= item < rank for item in items):
            raise self.wrong(parameter, f"distinct axes from 0 to {rank - 1}")
        return items

    def padding(self, count: int) -> tuple[tuple[int, int], ...]:
        """`count` pairs, or none. torch-to-nnef writes the pairs as arrays."""
        pairs = self.arguments["padding"]
        if not (
            isinstance(pairs, list)
            and len(pairs) in (0, count)
            and all(isinstance(pair, list | tuple) for pair in pairs)
            and all([type(side) for side in pair] == [int, int] for pair in pairs)
        ):
            raise self.wrong("padding", f"{count} pairs of integers")
        return tuple((before, after) for before, after in pairs)


Primitive = Callable[[Call], Value]


def tensors_in(value: Value) -> list[Draft]:
    if isinstance(value, list | tuple):
        return [draft for item in value for draft in tensors_in(item)]
    return [value] if isinstance(value, Draft) else []
