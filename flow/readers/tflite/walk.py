"""Walks a model's operators in order, and follows those that call other subgraphs."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import tflite

from nnef_fpga.flow.nnef.files import limits
from nnef_fpga.flow.readers import ops
from nnef_fpga.flow.readers.builder import NO_COUNTERPART, Builder, Result
from nnef_fpga.flow.readers.handles import Handle, Operand
from nnef_fpga.flow.readers.refusals import Malformed, Unsupported
from nnef_fpga.flow.readers.shapes import Declared
from nnef_fpga.flow.readers.state import Variables
from nnef_fpga.flow.readers.tflite import arithmetic, layers, layout, recurrent, tensors
from nnef_fpga.flow.readers.tflite.call import Call, Rule
from nnef_fpga.flow.readers.tflite.file import Operator, Subgraph, Tensor, load
from nnef_fpga.quant.errors import InputError
from nnef_fpga.quant.graph import Graph, Shape

_RULES = layers.RULES | arithmetic.RULES | layout.RULES | recurrent.RULES
_CALLS = ("CALL_ONCE", "IF", "STABLEHLO_COMPOSITE", "WHILE")
OPERATORS = tuple(sorted([*_RULES, *_CALLS]))
FAMILIES = (
    ("Layers", layers.RULES, "Filters are constant. Resizes take any ratio."),
    ("Arithmetic", arithmetic.RULES, "`REDUCE_PROD` only of constants and shapes."),
    ("Layout", layout.RULES, "Shapes, axes and indices are constant, or computed from shapes."),
    (
        "State",
        recurrent.RULES,
        "One cell serves all steps. Layer normalization only in a float LSTM.",
    ),
    ("Subgraphs", _CALLS, "Inlined. Conditions must not depend on the data."),
)
"""For the manual: each family's title, operators and limits."""

_ON_CODES = {*layout.MOVES, *layers.ON_CODES}
_MOST_CALLED_OPERATORS = 50_000
_DEEPEST_CALL = 16
_SURPRISING_ITEMS = 1 << 18
"""Old files declare stale shapes, but a large tensor far beyond its own is a sign of damage."""
_COMPILED = {"edgetpu-custom-op": "the Edge TPU", "ethos-u": "the Ethos-U"}


def read(path: Path, shapes: Mapping[str, Sequence[int]], data: bool = True) -> Graph:
    """The whole model. `shapes` fixes the open extents of its inputs."""
    return _Walk(path, shapes, data).graph()


def tensor_names(path: Path) -> list[str]:
    """The graph's name for each tensor, by its index in the file and in LiteRT's interpreter."""
    return [tensor.name for tensor in load(path)[0].tensors]


def _declared(tensor: Tensor, given: bool) -> Declared:
    """An open extent that the file also stores as more than 1 has that as its default."""
    if len(tensor.signature) != len(tensor.shape):
        return tensor.shape
    pairs = zip(tensor.signature, tensor.shape, strict=True)
    return [None if mark < 0 and (given or extent <= 1) else extent for mark, extent in pairs]


class _Walk:
    def __init__(self, path: Path, shapes: Mapping[str, Sequence[int]], data: bool) -> None:
        self._path, self._shapes = path, shapes
        self._subgraphs = load(path, data)
        self._b = Builder(path)
        self._variables = Variables(self._b)
        self._blocks: dict[Handle, Shape] = {}
        self._constants: dict[Tensor, Operand] = {}
        calls = (self._call_once, self._if, self._stablehlo_composite, self._while)
        self._rules: dict[str, Rule] = _RULES | dict(zip(_CALLS, calls, strict=True))
        self._constant_items = 0
        self._called = 0
        self._depth = 0

    def graph(self) -> Graph:
        b, main = self._b, self._subgraphs[0]
        for operator in main.operators:
            if operator.custom_name in _COMPILED:
                raise InputError(
                    f"{self._path}: was compiled for {_COMPILED[operator.custom_name]}, which "
                    "hides its layers. Pass the file that the compiler was given."
                )
        for tensor in main.inputs:
            with b.at(f"the input {tensor.name}"):
                tensors.check_type(tensor)
                format = tensors.format_of(tensor, len(tensor.shape), port=True)
            b.input(
                tensor.name, _declared(tensor, tensor.name in self._shapes), self._shapes, format
            )
        for number, operator in enumerate(main.operators):
            spelling, place = _spelling(operator), f"operator {number}"
            made = [x.name if x and x.name in b.values else None for x in operator.inputs]
            results = [self._result(each) for each in operator.outputs]
            known = operator.kind in OPERATORS
            rule = partial(self._apply, operator) if known else None
            b.convert(spelling, place, made, results, rule, _why_unknown(operator))
        with b.at("the graph"):
            self._variables.close()
            for tensor in main.outputs:
                if tensor.name not in b.values:
                    self._stored(tensor)
        return b.finish(self._path.stem, [tensor.name for tensor in main.outputs])

    def _result(self, tensor: Tensor) -> Result:
        """What stands in if the operator is unsupported. An empty shape may be an unknown one."""
        known = tensor.shape and min(tensor.signature[1:], default=0) >= 0 and not self._shapes
        return Result(tensor.name, tensor.shape if known else None)

    def _apply(self, operator: Operator, given: Sequence[Operand | None]) -> list[Operand]:
        """The operator's results, rounded to their formats. Constants are not among the `given`."""
        rule = self._rules.get(operator.kind)
        if rule is None:
            raise Unsupported(_why_unknown(operator))
        operands = [
            self._stored(tensor) if value is None and tensor is not None else value
            for tensor, value in zip(operator.inputs, given, strict=True)
        ]
        call = Call(self._b, operator, operands, self._variables, self._blocks)
        made = rule(call)
        made = [made] if isinstance(made, Handle | np.ndarray) else made
        if len(made) != len(operator.outputs):
            raise Malformed(f"it has {len(operator.outputs)} outputs, not {len(made)}")
        return [self._typed(call, *pair) for pair in zip(operator.outputs, made, strict=True)]

    def _stored(self, tensor: Tensor) -> Operand:
        """A tensor that no operator makes: a constant, or the state of a recurrent layer."""
        tensors.check_type(tensor)
        if tensor.variable:
            format = tensors.format_of(tensor, len(tensor.shape))
            return self._variables.read(tensor, tensor.shape, format)
        if tensor.content is None and 0 not in tensor.shape:
            raise Malformed(f"nothing makes {tensor.name}")
        if tensor not in self._constants:
            self._constant_items += abs(math.prod(tensor.shape[:64]))
            if self._constant_items > limits.TENSOR_ITEMS:
                raise Malformed(
                    f"the constants have over the limit of {limits.TENSOR_ITEMS:,} items"
                )
            self._constants[tensor] = tensors.constant(self._b, tensor)
            if not self._depth:
                self._b.define(tensor.name, self._constants[tensor])
        return self._constants[tensor]

    def _typed(self, call: Call, tensor: Tensor, value: Operand) -> Operand:
        """The value as `tensor` holds it."""
        tensors.check_type(tensor)
        declared = None if self._depth else self._result(tensor).shape
        if declared and value.size > max(16 * math.prod(declared[:64]), _SURPRISING_ITEMS):
            raise Malformed(f"it makes {list(value.shape)}, not the declared {list(tensor.shape)}")
        if call.operator.kind in _ON_CODES:
            value = arithmetic.as_copied(call, value, 0, call.operator.outputs.index(tensor))
        if not isinstance(value, Handle) and not tensors.is_quantized(tensor):
            return value.astype(tensors.DTYPES.get(tensor.type, value.dtype), copy=False)
        format = tensors.format_of(tensor, value.ndim)
        if format is None:
            return value
        if self._b.is_unread(value) and not any(value is each for each in call.operands):
            assert isinstance(value, Handle)
            value.format = format  # This spares the stored model a `copy` for each layer.
        return ops.quantize(self._b, value, format)

    def _run(self, index: int, operands: Sequence[Operand]) -> list[Operand]:
        """The results of a subgraph. Its tensors become inner ones of the calling operator."""
        if not 0 < index < len(self._subgraphs) or self._depth == _DEEPEST_CALL:
            raise Malformed(f"it calls the subgraph {index}, which is absent or calls itself")
        subgraph: Subgraph = self._subgraphs[index]
        self._called += len(subgraph.operators) + 1
        if self._called > _MOST_CALLED_OPERATORS:
            raise Unsupported(f"it unrolls to more than {_MOST_CALLED_OPERATORS:,} operators")
        values: dict[Tensor | None, Operand] = dict(zip(subgraph.inputs, operands, strict=True))
        self._depth += 1
        try:
            for operator in subgraph.operators:
                try:
                    made = self._apply(operator, [values.get(each) for each in operator.inputs])
                except Unsupported as reason:
                    raise Unsupported(f"inside it, {_spelling(operator)}: {reason}") from None
                values.update(zip(operator.outputs, made, strict=True))
        finally:
            self._depth -= 1
        return [values[each] if each in values else self._stored(each) for each in subgraph.outputs]

    def _call_once(self, call: Call) -> list[Operand]:
        self._run(call.options(tflite.CallOnceOptions).InitSubgraphIndex(), [])
        self._variables.keep_as_initial()
        return []

    def _if(self, call: Call) -> list[Operand]:
        options = call.options(tflite.IfOptions)
        taken = self._b.require(call[0], "its condition").item()
        index = options.ThenSubgraphIndex() if taken else options.ElseSubgraphIndex()
        return self._run(index, call.all()[1:])

    def _stablehlo_composite(self, call: Call) -> list[Operand]:
        options = call.options(tflite.StableHLOCompositeOptions)
        return self._run(options.DecompositionSubgraphIndex(), call.all())

    def _while(self, call: Call) -> list[Operand]:
        """Unrolls a loop whose count does not depend on the data."""
        options, values = call.options(tflite.WhileOptions), call.all()
        while True:
            (condition,) = self._run(options.CondSubgraphIndex(), values)
            if not self._b.require(condition, "its condition").item():
                return values
            values = self._run(options.BodySubgraphIndex(), values)


def _spelling(operator: Operator) -> str:
    return operator.custom_name or "CUSTOM" if operator.kind == "CUSTOM" else operator.kind


def _why_unknown(operator: Operator) -> str:
    if operator.kind == "CUSTOM":
        return "it is a custom operator, whose code is not in the file"
    return NO_COUNTERPART
