"""Collects the primitives that a foreign model's nodes stand for, and freezes them into a `Graph`.

Operations on plain arrays are done at once, which folds the shapes that a model computes.
"""

import math
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nnef_fpga.flow.nnef.files import limits
from nnef_fpga.flow.nnef.meaning.quantizers import same_format
from nnef_fpga.flow.readers.handles import Handle, Operand, frozen, name_the_rest
from nnef_fpga.flow.readers.refusals import Malformed, Unsupported, check_folding, check_shape
from nnef_fpga.flow.readers.shapes import Declared, check_names, input_shape
from nnef_fpga.flow.readers.stand_ins import distinct, once_each
from nnef_fpga.quant import formats, real
from nnef_fpga.quant import graph as ir
from nnef_fpga.quant.errors import InputError
from nnef_fpga.quant.formats import Format
from nnef_fpga.quant.graph import Position, Shape

COPY = ir.Elementwise("copy")
NO_COUNTERPART = "it has no counterpart in NNEF"

_SIGNS_OF_DAMAGE = (
    ValueError,
    LookupError,
    TypeError,
    ArithmeticError,
    AttributeError,
    struct.error,
)


Rule = Callable[[list[Any]], Operand | Sequence[Operand]]
"""From a node's operands, None for each absent one, to its result or results."""


@dataclass(frozen=True)
class Result:
    """A node's output as the file declares it. `shape` is only used if the node is unsupported."""

    name: str
    shape: Shape | None = None
    format: Format | None = None


def own_name(name: str) -> str:
    """A model's name for a tensor, as the graph has it: only inner tensors start with `%`."""
    return f"_{name[1:]}" if name.startswith("%") else name


class Builder:
    """One model being read. `values` holds its tensors so far, by their names in the file."""

    def __init__(self, path: Path) -> None:
        self.values: dict[str, Operand] = {}
        self._path = path
        self._position = Position(path.name)
        self._spelling = ""
        self._handles: list[Handle] = []
        self._inputs: dict[str, Handle] = {}
        self._shapes_given: set[str] = set()
        self._array_names: dict[int, str] = {}
        self._arrays: dict[int, tuple[NDArray[Any], Handle]] = {}
        self._looping = False

    @contextmanager
    def at(self, place: str, spelling: str = "") -> Iterator[None]:
        """Turns what goes wrong inside into a message about this part of the file."""
        self._position, self._spelling = Position(self._path.name, place=place), spelling
        subject = f"{self._position}{f' ({spelling})' if spelling else ''}"
        try:
            with np.errstate(all="ignore"):
                yield
        except Unsupported as reason:
            raise InputError(f"{subject}: is not supported: {reason}.") from None
        except (Malformed, *_SIGNS_OF_DAMAGE) as fault:
            cause = str(fault) if isinstance(fault, Malformed) else f"it cannot be read ({fault})"
            remedy = "The file may be damaged: export or copy it again."
            if self._shapes_given:
                remedy = "Check that --shape gives a size that the model was made for."
            raise InputError(f"{subject}: {cause}. {remedy}") from fault

    @contextmanager
    def loop(self) -> Iterator[None]:
        """What is computed inside is a cell's, and keeps no name: it has a value for each step."""
        if self._looping:
            raise Unsupported("it is a loop within a loop")
        first, place, self._looping = len(self._handles), (self._position, self._spelling), True
        try:
            yield
        finally:
            (self._position, self._spelling), self._looping = place, False
        for handle in self._handles[first:]:
            handle.name = "" if handle.operation else handle.name

    def input(
        self,
        name: str,
        declared: Declared,
        shapes: Mapping[str, Sequence[int]],
        format: Format | None = None,
    ) -> Handle:
        """Adds an input. `shapes` is all that the user gave."""
        self._shapes_given |= set(shapes)
        if len(shapes) == 1 and own_name(name) not in shapes and None in (declared or [None])[1:]:
            # A misspelt name explains an open extent better than the extent does.
            (given,) = shapes
            if given not in self._inputs:
                raise InputError(
                    f"{self._path}: the input {name} has open extents, but --shape only names "
                    f"{given}. Give a shape for {name}."
                )
        shape = input_shape(self._path, own_name(name), declared, shapes.get(own_name(name)))
        with self.at(f"the input {name}"):
            handle = self._add(shape)
            handle.format = format
            self.define(name, handle)
        self._inputs[handle.name] = handle
        return handle

    def define(self, name: str, value: Operand) -> None:
        """Gives the file's name to a value, usually a stored constant."""
        if name in self.values:
            raise Malformed(f"{name} is assigned twice")
        self.values[name] = value
        if isinstance(value, Handle):
            value.name = value.name or own_name(name)
        else:
            self._array_names.setdefault(id(value), own_name(name))

    def codes(self, codes: ArrayLike, format: Format) -> Handle:
        """A constant that is stored as the codes of `format`."""
        handle = self._add(np.shape(codes))
        handle.data, handle.format = np.asarray(codes), format
        return handle

    def variable(self, initial: NDArray[Any], format: Format | None = None) -> Handle:
        """A tensor that starts as the reals `initial`, for an `Update` to carry between frames."""
        handle = self._add(initial.shape)
        handle.data = np.asarray(initial if format is None else formats.quantize(format, initial))
        handle.format, handle.varies = format, True
        return handle

    def is_constant(self, value: Operand) -> bool:
        return not isinstance(value, Handle) or (value.data is not None and not value.varies)

    def is_unread(self, value: Operand) -> bool:
        """Whether the value is the result of the latest primitive, and has no format yet."""
        latest = self._handles[-1] if self._handles else None
        return value is latest and latest.operation is not None and latest.format is None

    def known(self, value: Operand | None) -> NDArray[Any] | None:
        """The real values of a constant; None for anything else."""
        if not isinstance(value, Handle):
            return value
        if value.data is None or not self.is_constant(value):
            return None
        if value.format is None:
            return value.data
        return once_each(partial(formats.dequantize, value.format), value.data)

    def require(self, value: Operand | None, what: str) -> NDArray[Any]:
        """The values of an operand that must be a constant. `what` is, say, "its axes"."""
        if value is None:
            raise Malformed(f"it lacks {what}")
        known = self.known(value)
        if known is None:
            raise Unsupported(f"{what} must be constant, not computed at run time")
        return known

    def tensor(self, value: Operand | float) -> Handle:
        """The value as a tensor of the graph. Reals become float32, as the runtimes have them."""
        if isinstance(value, Handle):
            return value
        array = np.asarray(value)
        if id(array) not in self._arrays:
            handle = self._add(array.shape)
            kind = np.float32 if array.dtype.kind == "f" else np.float64
            handle.data = once_each(lambda items: items.astype(kind), array)
            if np.isnan(distinct(handle.data)).any():
                raise Unsupported("one of its constants is not a number")
            handle.name = self._array_names.get(id(array), "") if array.ndim else ""
            self._arrays[id(array)] = array, handle
        return self._arrays[id(array)][1]

    def emit(
        self, operation: ir.Operation, inputs: Sequence[Operand | float], shape: Sequence[int]
    ) -> Operand:
        """One primitive, by NNEF's rules. It is folded if all its inputs are plain constants."""
        if inputs and not any(isinstance(each, Handle) for each in inputs):
            arrays = [np.asarray(each) for each in inputs]
            node = ir.Node(operation, (), "", self._spelling, self._position)
            reals = (array.astype(np.float64)[None] for array in arrays)
            return real.apply(node, check_folding(shape, arrays), *reals)[0, ...]
        return self.node(operation, inputs, shape)

    def node(
        self, operation: ir.Operation, inputs: Sequence[Operand | float], shape: Sequence[int]
    ) -> Handle:
        """One primitive that is never folded."""
        operands = tuple(map(self.tensor, inputs))
        handle = self._add(shape)
        handle.operation, handle.inputs = operation, operands
        return handle

    def convert(
        self,
        spelling: str,
        place: str,
        inputs: Sequence[str | None],
        results: Sequence[Result],
        rule: Rule | None,
        why_no_rule: str = NO_COUNTERPART,
    ) -> None:
        """Reads one node. `place` is how a message finds it, and `spelling` names its operator.

        Without a rule, or if the rule raises `Unsupported`, the node is kept as unsupported and
        reading goes on, so that all such nodes can be listed at once. A result whose name is empty
        is dropped.
        """
        with self.at(place, spelling):
            for name in inputs:
                if name is not None and name not in self.values:
                    raise Malformed(f"it reads {name}, which nothing before it makes")
            operands = [None if name is None else self.values[name] for name in inputs]
            first = len(self._handles)
            made = self._apply(rule or why_no_rule, operands, results)
            fresh = set(self._handles[first:])
            read = {each for handle in fresh for each in handle.inputs}
            for result, value in zip(results, made, strict=False):
                if result.name:
                    free = isinstance(value, Handle) and not value.name
                    shared = free and (value in read or value not in fresh)
                    self.define(result.name, self._as(result, value, free, shared))

    def finish(self, name: str, outputs: Sequence[str]) -> ir.Graph:
        check_names(self._path, self._inputs, self._shapes_given)
        with self.at("the graph"):
            if not self._inputs or not outputs:
                raise Malformed(f"it has no {'outputs' if self._inputs else 'inputs'}")
            ends = [self._output(each) for each in dict.fromkeys(outputs)]
        used = {*ends, *(each for handle in self._handles for each in handle.inputs)}
        handles = [each for each in self._handles if each.data is None or each in used]
        name_the_rest(handles)
        tensors = {each.name: frozen(each) for each in handles}
        nodes = tuple(
            ir.Node(h.operation, tuple(x.name for x in h.inputs), h.name, h.spelling, h.position)
            for h in handles
            if h.operation is not None
        )
        return ir.Graph(name, tuple(self._inputs), tuple(end.name for end in ends), tensors, nodes)

    def _add(self, shape: Sequence[int]) -> Handle:
        shape = check_shape(shape)
        if 0 in shape:
            raise Unsupported(f"a tensor of the shape {list(shape)} has no items")
        self._handles.append(Handle(shape, self._position, self._spelling))
        return self._handles[-1]

    def _apply(
        self, rule: Rule | str, operands: list[Operand | None], results: Sequence[Result]
    ) -> Sequence[Operand]:
        flowing = [x for x in operands if isinstance(x, Handle) and not self.is_constant(x)]
        reason = None
        if isinstance(rule, str):
            reason = rule
        elif not any(each.guessed for each in flowing):
            try:
                made = rule(operands)
                made = [made] if isinstance(made, Handle | np.ndarray | np.generic) else made
                if any(result.name for result in results[len(made) :]):
                    raise Unsupported(f"only {len(made)} of its outputs can be computed")
                return [each if isinstance(each, Handle) else np.asarray(each) for each in made]
            except Unsupported as refusal:
                reason = str(refusal)
        return [self._unsupported(reason, flowing, result) for result in results]

    def _unsupported(self, reason: str | None, inputs: list[Handle], result: Result) -> Handle:
        shape = result.shape
        if shape and (
            len(shape) > limits.RANK or min(shape) < 1 or math.prod(shape) > limits.TENSOR_ITEMS
        ):
            shape = None
        handle = self.node(ir.Unsupported(reason), inputs, shape or ())
        handle.guessed = shape is None
        return handle

    def _as(self, result: Result, value: Operand, free: bool, shared: bool) -> Operand:
        """`value` with the result's format. A `free` handle may be changed in place."""
        format = None if isinstance(value, Handle) and value.guessed else result.format
        own = value.format if isinstance(value, Handle) else None
        rounds = format is not None and not same_format(format, own)
        if self.is_constant(value):
            if format is None or not rounds:
                return value
            return self.codes(formats.quantize(format, self.require(value, "its value")), format)
        assert isinstance(value, Handle)
        if not free or (rounds and (shared or own is not None)):
            value = self.node(COPY, [value], value.shape)
        value.format = format or own
        return value

    def _output(self, name: str) -> Handle:
        if name not in self.values:
            raise Malformed(f"nothing makes the output {name}")
        value = self.values[name]
        handle = self.tensor(value)
        if handle.data is not None:
            handle.name = "" if handle.name == own_name(name) else handle.name
            constant, handle = handle, self.node(COPY, [handle], handle.shape)
            handle.name, handle.format = own_name(name), constant.format
        return handle
