"""The syntax tree of `graph.nnef` and `graph.quant`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class Literal:
    """A number, a string, a truth value, or a whole array of numbers."""

    value: Any


@dataclass(frozen=True, slots=True)
class Name:
    name: str


@dataclass(frozen=True, slots=True)
class Items:
    """An array or a tuple, as a value or as the left side of an assignment."""

    kind: type[list[Any]] | type[tuple[Any, ...]]
    items: tuple[Expression, ...]


@dataclass(frozen=True, slots=True)
class Operator:
    symbol: str
    operands: tuple[Expression, ...]


@dataclass(frozen=True, slots=True)
class Choice:
    """`then if condition else otherwise`. Only one branch is evaluated."""

    then: Expression
    condition: Expression
    otherwise: Expression


@dataclass(frozen=True, slots=True)
class Index:
    sequence: Expression
    index: Expression


@dataclass(frozen=True, slots=True)
class Span:
    """`sequence[begin:end]`."""

    sequence: Expression
    begin: Expression | None
    end: Expression | None


@dataclass(frozen=True, slots=True)
class Comprehension:
    """Its loops advance together, and are not nested."""

    loops: tuple[tuple[Expression, Expression], ...]
    condition: Expression | None
    item: Expression


@dataclass(frozen=True, slots=True)
class Invocation:
    """An argument's name is None where it is given by position."""

    name: str
    generic: str | None
    arguments: tuple[tuple[str | None, Expression], ...]


Expression = Literal | Name | Items | Operator | Choice | Index | Span | Comprehension | Invocation


@dataclass(frozen=True, slots=True)
class Assignment:
    target: Expression
    value: Expression
    line: int


@dataclass(frozen=True, slots=True)
class Parameter:
    """`type` has no spaces and no item type: `scalar`, `tensor[]`, `(integer,integer)[]`."""

    name: str
    type: str
    default: Expression | None


@dataclass(frozen=True, slots=True)
class Fragment:
    name: str
    generic_default: str | None
    parameters: tuple[Parameter, ...]
    results: tuple[Parameter, ...]
    body: tuple[Assignment, ...] | None
    line: int


@dataclass(frozen=True, slots=True)
class GraphDefinition:
    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    body: tuple[Assignment, ...]
    line: int


@dataclass(frozen=True, slots=True)
class Document:
    """Each extension is the list of its words."""

    extensions: tuple[tuple[str, ...], ...]
    fragments: tuple[Fragment, ...]
    graph: GraphDefinition
    tokens: int


@dataclass(frozen=True, slots=True)
class Quantization:
    """One entry of `graph.quant`."""

    tensor: str
    quantizer: Invocation
    line: int
