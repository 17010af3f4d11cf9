"""Evaluates expressions and expands fragments, down to the primitives."""

import math
from collections import ChainMap
from collections.abc import Iterator, Mapping, MutableMapping, Sequence

from nnef_fpga.flow.nnef.files import limits
from nnef_fpga.flow.nnef.meaning import arithmetic, custom, standard, tract_loops, values
from nnef_fpga.flow.nnef.meaning.builder import Builder
from nnef_fpga.flow.nnef.meaning.call import Call
from nnef_fpga.flow.nnef.meaning.values import Draft, Fault, LimitFault, Value, describe
from nnef_fpga.flow.nnef.syntax import tree as syntax
from nnef_fpga.flow.nnef.syntax.tree import Expression, Fragment
from nnef_fpga.quant.plugins import Plugin

Scope = MutableMapping[str, Value]
Arguments = Sequence[tuple[str | None, Value]]

_UNARY = {"+": "copy", "-": "neg", "!": "not"}
_BINARY = {
    "+": "add", "-": "sub", "*": "mul", "/": "div", "^": "pow", "<": "lt", ">": "gt", "<=": "le",
    ">=": "ge", "==": "eq", "!=": "ne", "&&": "and", "||": "or",
}  # fmt: skip
_STEPS_PER_INVOCATION = 4


class Evaluator:
    """`fragments` are the model's own; they hide standard operations of the same name."""

    def __init__(
        self, builder: Builder, fragments: Mapping[str, Fragment], symbols: Mapping[str, int | None]
    ) -> None:
        self._builder = builder
        self._budget = builder.budget
        self._fragments = fragments
        self._globals = {"inf": math.inf, **symbols}
        self._stack: list[tuple[Fragment, str | None]] = []
        self._depth = 0
        self._plugins: dict[str, Plugin | None] = {}
        self.within = ""
        """After a `Fault`: which of the model's fragments it arose in, and on which line."""

    def evaluate(self, expression: Expression, scope: Scope) -> Value:
        self._budget.spend(1)
        if self._depth >= limits.EXPRESSION_DEPTH:
            raise LimitFault(
                f"expressions are deeper than the limit of {limits.EXPRESSION_DEPTH:,}"
            )
        self._depth += 1
        try:
            return self._evaluate(expression, scope)
        finally:
            self._depth -= 1

    def _evaluate(self, expression: Expression, scope: Scope) -> Value:
        match expression:
            case syntax.Literal(value):
                return value
            case syntax.Name(name):
                return scope[name] if name in scope else self._global(name)
            case syntax.Invocation(name, generic, arguments):
                given = [(key, self.evaluate(value, scope)) for key, value in arguments]
                if generic == "?":
                    generic = self._stack[-1][1] if self._stack else None
                return self._invoke(name, generic, self._budget.weigh(given))
            case syntax.Items(kind, items):
                return self._budget.weigh(kind([self.evaluate(item, scope) for item in items]))
            case syntax.Operator(symbol, operands):
                return self._operate(symbol, [self.evaluate(each, scope) for each in operands])
            case syntax.Choice(then, condition, otherwise):
                return self.evaluate(then if self._holds(condition, scope) else otherwise, scope)
            case syntax.Index(sequence, index):
                items = self._sequence(sequence, scope)
                return items[self._index(index, scope, len(items) - 1)]
            case syntax.Span(sequence, begin, end):
                items = self._sequence(sequence, scope)
                first = self._index(begin, scope, len(items)) if begin else 0
                last = self._index(end, scope, len(items)) if end else len(items)
                return self._budget.weigh(items[first:last])
            case syntax.Comprehension():
                return self._budget.weigh(self._comprehend(expression, scope))

    def _global(self, name: str) -> Value:
        if name not in self._globals:
            raise Fault(f"{name} is not defined")
        if self._globals[name] is None:
            raise Fault(f"the extent {name} is symbolic. Export the model with fixed shapes")
        return self._globals[name]

    def _holds(self, condition: Expression, scope: Scope) -> bool:
        value = self.evaluate(condition, scope)
        if not isinstance(value, bool):
            raise Fault(f"a condition must be true or false, not {describe(value)}. Use select")
        return value

    def _sequence(self, expression: Expression, scope: Scope) -> Value:
        value = self.evaluate(expression, scope)
        if not isinstance(value, list | tuple | str):
            raise Fault(f"{describe(value)} is not an array, a tuple or a string")
        return value

    def _index(self, expression: Expression, scope: Scope, last: int) -> int:
        value = self.evaluate(expression, scope)
        if type(value) is not int or not 0 <= value <= last:
            raise Fault(f"the index {describe(value)} is not an integer from 0 to {last}")
        return value

    def _comprehend(self, expression: syntax.Comprehension, scope: Scope) -> list[Value]:
        columns = [self._sequence(items, scope) for _, items in expression.loops]
        if len({len(column) for column in columns}) != 1:
            raise Fault("the arrays of a comprehension must have one length")
        inner = scope.new_child() if isinstance(scope, ChainMap) else ChainMap({}, scope)
        result = []
        for row in zip(*columns, strict=True):
            self._budget.spend(len(inner.maps))
            for (target, _), item in zip(expression.loops, row, strict=True):
                inner.update(self.unpack(target, item))
            if expression.condition is None or self._holds(expression.condition, inner):
                result.append(self.evaluate(expression.item, inner))
        return result

    def unpack(self, target: Expression, value: Value) -> Iterator[tuple[str, Value]]:
        """Pairs each name on the left of an assignment with its part of `value`."""
        self._budget.spend(1)
        if isinstance(target, syntax.Name):
            yield target.name, value
            return
        if not isinstance(target, syntax.Items):
            raise Fault("true and false cannot be assigned to")
        count = len(target.items)
        if isinstance(value, Draft) and value.guessed:  # Nothing says how many results it has.
            value = [value] * count
        if not isinstance(value, list | tuple) or len(value) != count:
            raise Fault(f"{describe(value)} cannot be assigned to {count} names")
        for item, part in zip(target.items, value, strict=True):
            yield from self.unpack(item, part)

    def _operate(self, symbol: str, operands: list[Value]) -> Value:
        table = _UNARY if len(operands) == 1 else _BINARY
        if symbol in table and any(isinstance(operand, Draft) for operand in operands):
            return self._invoke(table[symbol], None, [(None, x) for x in operands], own=False)
        if len(operands) == 1:
            return values.unary(symbol, operands[0])
        return values.binary(symbol, operands[0], operands[1], self._budget)

    def _is_own(self, fragment: Fragment) -> bool:
        return self._fragments.get(fragment.name) is fragment

    def _find(self, name: str, own: bool) -> Fragment | None:
        built_in = standard.fragments().get(name)
        in_model = own and (not self._stack or self._is_own(self._stack[-1][0]))
        defined = self._fragments.get(name) if in_model else None
        # A mere declaration of an operation that we know hides nothing.
        return defined if defined and (defined.body is not None or not built_in) else built_in

    def _invoke(self, name: str, generic: str | None, given: Arguments, own: bool = True) -> Value:
        if name in values.BUILTINS:
            if len(given) != 1:
                raise Fault(f"{name} takes one argument")
            return values.builtin(name, given[0][1])
        self._budget.spend(_STEPS_PER_INVOCATION)
        builder, fragment = self._builder, self._find(name, own)
        if not self._stack:
            builder.spelling = name
        if fragment is None:
            arguments = {str(index): value for index, (_, value) in enumerate(given)}
            return custom.unknown(Call(builder, name, generic, arguments), nested=bool(self._stack))
        call = Call(builder, name, generic or fragment.generic_default, self.bind(fragment, given))
        if name == "batch_normalization" and not self._is_own(fragment):
            arithmetic.check_batch_normalization(call)
        if fragment.body is not None:
            return self._expand(fragment, call)
        try:
            if self._is_own(fragment):
                return custom.declared(call, fragment, self._plugins)
            if name in tract_loops.WITH_CELLS:
                return tract_loops.WITH_CELLS[name](call, self._fragments.get, self._invoke_cell)
            return standard.PRIMITIVES[name](call)
        except Fault as fault:
            inputs = call.given_tensors()
            if isinstance(fault, LimitFault) or not any(each.guessed for each in inputs):
                raise
            reason = "it cannot be checked, since it follows an operation of unknown shape"
            return builder.unsupported(reason, inputs)

    def _invoke_cell(self, name: str, given: Arguments) -> Value:
        fragment = self._fragments.get(name) or standard.fragments()[name]
        return self._expand(fragment, Call(self._builder, name, None, self.bind(fragment, given)))

    def bind(self, fragment: Fragment, given: Arguments) -> dict[str, Value]:
        """The arguments by name, in the order of the parameters, with defaults filled in."""
        self._budget.spend(len(fragment.parameters) // 2)
        parameters = {parameter.name: parameter for parameter in fragment.parameters}
        if len(given) > len(parameters):
            raise Fault(f"{fragment.name} takes {len(parameters)} arguments, not {len(given)}")
        named: dict[str, Value] = {}
        for (key, value), parameter in zip(given, fragment.parameters, strict=False):
            key = key or parameter.name
            if key not in parameters:
                raise Fault(f"{fragment.name} has no parameter {key}, only {', '.join(parameters)}")
            if key in named:
                raise Fault(f"{key} of {fragment.name} is given twice")
            named[key] = value
        for key, parameter in parameters.items():
            if key not in named:
                if parameter.default is None:
                    raise Fault(f"{fragment.name} needs the argument {key}")
                named[key] = self.evaluate(parameter.default, {})
        return {key: named[key] for key in parameters}

    def _coerce(self, type: str, value: Value) -> Value:
        """Gives an argument its parameter's type, which decides what operators mean."""
        if type == "tensor":
            return self._builder.tensor(value)
        if type == "scalar" and values.is_number(value):
            return values.builtin("scalar", value)
        if type in ("tensor[]", "scalar[]") and isinstance(value, list):
            self._budget.spend(len(value))
            return [self._coerce(type[:-2], item) for item in value]
        return value

    def _expand(self, fragment: Fragment, call: Call) -> Value:
        if len(self._stack) >= limits.RECURSION:
            raise LimitFault(f"fragments recurse deeper than the limit of {limits.RECURSION}")
        scope = dict(call.arguments)
        for parameter in fragment.parameters:
            # A standard operation passes its bias on as it is, so that a literal 0 adds nothing.
            if parameter.name != "bias" or self._is_own(fragment):
                scope[parameter.name] = self._coerce(parameter.type, scope[parameter.name])
        self._stack.append((fragment, call.generic))
        for statement in fragment.body or ():
            try:
                value = self.evaluate(statement.value, scope)
                scope.update(self.unpack(statement.target, value))
            except Fault:
                if self._is_own(fragment) and not self.within:
                    self.within = f" (in the fragment {fragment.name}, line {statement.line})"
                raise
        self._stack.pop()
        results = []
        for result in fragment.results:
            if result.name not in scope:
                raise Fault(
                    f"the fragment {fragment.name} does not assign its result {result.name}"
                )
            results.append(self._coerce(result.type, scope[result.name]))
        return results[0] if len(results) == 1 else self._budget.weigh(tuple(results))
