"""Visits a model's nodes in order, through its own functions and its constant conditions."""

import heapq
from collections import ChainMap, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import onnx
from onnx import AttributeProto, NodeProto

from nnef_fpga.flow.readers.builder import Builder, Result
from nnef_fpga.flow.readers.handles import Handle, Operand
from nnef_fpga.flow.readers.onnx import item_types, operators, storage
from nnef_fpga.flow.readers.onnx.node import Node, Reading, Rule
from nnef_fpga.flow.readers.refusals import Malformed, Unsupported
from nnef_fpga.quant import graph as ir
from nnef_fpga.quant.errors import InputError

MOST_NODES = 100_000
"""With each function counted as often as it is called."""
DEEPEST_NESTING = 32


def read(path: Path, shapes: Mapping[str, Sequence[int]], data: bool = True) -> ir.Graph:
    return _Walk(path, storage.load(path, data), data).read(shapes)


@dataclass(frozen=True)
class _Scope:
    """A graph, or one call of a function. Its own tensors' names start with `prefix`."""

    opsets: Mapping[str, int]
    prefix: str = ""
    names: ChainMap[str, str] = field(default_factory=ChainMap)
    arguments: Mapping[str, AttributeProto] = field(default_factory=dict)
    depth: int = 0

    def name(self, local: str) -> str:
        return local and self.names.get(local, self.prefix + local)


def _opsets(imports: Sequence[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {operators.domain_of(each.domain): each.version for each in imports}


def names_read(node: NodeProto, depth: int = 0) -> Iterator[str]:
    """The node's inputs, and the names that its subgraphs read, their own among them."""
    yield from node.input
    for attribute in node.attribute if depth < DEEPEST_NESTING else ():
        yield from (output.name for output in attribute.g.output)
        for inner in attribute.g.node:
            yield from names_read(inner, depth + 1)


def in_order(nodes: Sequence[NodeProto]) -> Iterator[tuple[int, NodeProto]]:
    """Each node with its number, after those that it reads. Runtimes take any order."""
    makers = {name: number for number, node in enumerate(nodes) for name in node.output if name}
    waits = [{makers[name] for name in names_read(node) if name in makers} for node in nodes]
    followers = defaultdict(list)
    for number, earlier in enumerate(waits):
        for each in earlier:
            followers[each].append(number)
    ready = [number for number, earlier in enumerate(waits) if not earlier]
    while ready:
        number = heapq.heappop(ready)
        yield number, nodes[number]
        for follower in followers[number]:
            waits[follower].remove(number)
            if not waits[follower]:
                heapq.heappush(ready, follower)
    # Nodes in a cycle are left. The first of them gets the message that its input is missing.
    yield from ((number, node) for number, node in enumerate(nodes) if waits[number])


class _Walk:
    def __init__(self, path: Path, model: onnx.ModelProto, data: bool) -> None:
        self._path, self._model = path, model
        self._builder = Builder(path)
        self._reading = Reading(self._builder, storage.Tensors(path, data))
        self._functions = {(f.domain, f.name, f.overload): f for f in model.functions}
        graph = model.graph
        self._declared = {v.name: v.type.tensor_type for v in (*graph.value_info, *graph.output)}
        self._outputs = {output.name for output in graph.output}
        self._types: dict[str, int] = {}
        self._symbols: dict[str, int] = {}
        self._nodes_left = MOST_NODES

    def read(self, shapes: Mapping[str, Sequence[int]]) -> ir.Graph:
        graph, scope = self._model.graph, _Scope(_opsets(self._model.opset_import))
        with self._builder.at("the graph"):
            self._constants(graph, scope)
            for declared in graph.input:
                # Old exporters list their weights among the inputs.
                if declared.name not in self._builder.values:
                    self._input(declared, shapes)
            self._nodes(graph.node, scope, [output.name for output in graph.output])
            return self._builder.finish(self._path.stem, [output.name for output in graph.output])

    def _input(self, declared: onnx.ValueInfoProto, shapes: Mapping[str, Sequence[int]]) -> None:
        tensor = declared.type.tensor_type
        if not declared.name:
            raise Malformed("one of its inputs has no name")
        if tensor.elem_type not in item_types.READABLE:
            kind = item_types.name_of(tensor.elem_type) if tensor.elem_type else "no tensor"
            raise InputError(
                f"{self._path}: the input {declared.name} is {kind}. "
                "Only tensors of floats, integers or truth values are supported."
            )
        extents = [each.dim_value if each.dim_value > 0 else None for each in tensor.shape.dim]
        handle = self._builder.input(
            declared.name, extents if tensor.HasField("shape") else None, shapes
        )
        handle.format = item_types.whole_format(tensor.elem_type, handle.ndim)
        self._types[declared.name] = tensor.elem_type
        for dimension, extent in zip(tensor.shape.dim, handle.shape, strict=False):
            if dimension.dim_param:
                self._symbols.setdefault(dimension.dim_param, extent)

    def _constants(self, graph: onnx.GraphProto, scope: _Scope) -> None:
        for tensor in graph.initializer:
            name = scope.name(tensor.name)
            self._types[name] = tensor.data_type
            self._builder.convert(
                "initializer",
                f"the constant {tensor.name}",
                [],
                [Result(name, tuple(tensor.dims))],
                lambda _, tensor=tensor: self._reading.tensors.array(tensor),  # type: ignore[misc]
            )
        for sparse in graph.sparse_initializer:
            result = Result(scope.name(sparse.values.name), tuple(sparse.dims))
            self._builder.convert(
                "initializer",
                f"the constant {result.name}",
                [],
                [result],
                None,
                "it is a sparse tensor",
            )

    def _nodes(self, nodes: Sequence[NodeProto], scope: _Scope, outputs: Sequence[str]) -> None:
        self._nodes_left -= len(nodes) + 1
        if self._nodes_left < 0 or scope.depth > DEEPEST_NESTING:
            raise InputError(
                f"{self._path}: has more than the limit of {MOST_NODES:,} nodes, or of "
                f"{DEEPEST_NESTING} functions and branches within each other."
            )
        readers = defaultdict(list, {name: [""] for name in outputs})
        for node in nodes:
            for name in names_read(node):
                readers[name].append(node.op_type)
        for number, node in in_order(nodes):
            label = scope.prefix + (node.name or f"number {number}")
            function = self._functions.get((node.domain, node.op_type, node.overload))
            if function is not None and operators.find(node.domain, node.op_type) is None:
                self._call(function, node, scope, label)
            elif (branch := self._chosen_branch(node, scope)) is not None:
                self._branch(branch, node, scope, label)
            else:
                self._node(node, scope, label, readers[node.output[0]] if node.output else [])

    def _attributes(self, node: NodeProto, scope: _Scope) -> dict[str, AttributeProto]:
        found = {
            each.name: scope.arguments.get(each.ref_attr_name) if each.ref_attr_name else each
            for each in node.attribute
        }
        return {name: each for name, each in found.items() if each is not None}

    def _call(
        self, function: onnx.FunctionProto, node: NodeProto, scope: _Scope, label: str
    ) -> None:
        given = dict(zip(function.input, map(scope.name, node.input), strict=False))
        defaults = {each.name: each for each in function.attribute_proto}
        inner = _Scope(
            {**scope.opsets, **_opsets(function.opset_import)},
            self._prefix(node, scope),
            ChainMap(given, dict.fromkeys(function.input, "")),
            defaults | self._attributes(node, scope),
            scope.depth + 1,
        )
        self._nodes(function.node, inner, function.output)
        self._hand_over([inner.name(name) for name in function.output], node, scope, label)

    def _prefix(self, node: NodeProto, scope: _Scope) -> str:
        """Nodes need no names, nor different ones, but their results do."""
        return f"{scope.name(next(filter(None, node.output), 'unused'))}/"

    def _chosen_branch(self, node: NodeProto, scope: _Scope) -> onnx.GraphProto | None:
        if node.op_type != "If" or operators.domain_of(node.domain) or len(node.input) != 1:
            return None
        condition = self._builder.known(self._builder.values.get(scope.name(node.input[0])))
        if condition is None:
            return None
        return self._attributes(node, scope)["then_branch" if condition.item() else "else_branch"].g

    def _branch(self, graph: onnx.GraphProto, node: NodeProto, scope: _Scope, label: str) -> None:
        self._hand_over(self._subgraph(graph, self._within(graph, node, scope)), node, scope, label)

    def _cell(
        self, graph: onnx.GraphProto, given: Sequence[Operand], node: NodeProto, scope: _Scope
    ) -> list[Operand]:
        inner = self._within(graph, node, scope)
        for declared, value in zip(graph.input, given, strict=True):
            self._builder.define(inner.name(declared.name), value)
            self._types[inner.name(declared.name)] = declared.type.tensor_type.elem_type
        return [self._builder.values[name] for name in self._subgraph(graph, inner)]

    def _within(self, graph: onnx.GraphProto, node: NodeProto, scope: _Scope) -> _Scope:
        own = [tensor.name for tensor in (*graph.input, *graph.initializer)]
        own += [name for each in graph.node for name in each.output]
        names = scope.names.new_child({name: self._prefix(node, scope) + name for name in own})
        return replace(scope, names=names, depth=scope.depth + 1)

    def _subgraph(self, graph: onnx.GraphProto, inner: _Scope) -> list[str]:
        """Reads it, and gives the names that its outputs have in the whole model."""
        outputs = [output.name for output in graph.output]
        self._constants(graph, inner)
        self._nodes(graph.node, inner, outputs)
        return [inner.name(name) for name in outputs]

    def _hand_over(self, made: Sequence[str], node: NodeProto, scope: _Scope, label: str) -> None:
        """Gives what a function or a branch made the names of the node's results."""
        results = [self._result(scope.name(name)) for name in node.output]
        self._builder.convert(node.op_type, f"node {label}", made, results, list)
        for name, result in zip(made, results, strict=False):
            self._types[result.name] = self._types.get(name, 0)

    def _result(self, name: str) -> Result:
        declared = self._declared.get(name)
        if declared is None or not declared.HasField("shape"):
            return Result(name)
        extents = (d.dim_value or self._symbols.get(d.dim_param, 0) for d in declared.shape.dim)
        return Result(name, tuple(extents))

    def _node(self, proto: NodeProto, scope: _Scope, label: str, readers: Sequence[str]) -> None:
        builder, rule = self._builder, operators.find(proto.domain, proto.op_type)
        inputs = [scope.name(name) or None for name in proto.input]
        results = [self._result(scope.name(name)) for name in proto.output]
        if rule is None:
            captured = dict.fromkeys(map(scope.name, names_read(proto)))
            inputs += [name for name in captured if name in builder.values and name not in inputs]
        for result in results:
            declared = self._declared.get(result.name)
            self._types[result.name] = declared.elem_type if declared else 0

        def convert(operands: list[Operand | None]) -> list[Operand]:
            assert rule is not None
            node = Node(
                self._reading,
                proto.op_type,
                scope.opsets.get(operators.domain_of(proto.domain), 1),
                operands,
                [self._types.get(name or "", 0) for name in inputs],
                self._attributes(proto, scope),
                len(results),
                readers,
                lambda graph, given: self._cell(graph, given, proto, scope),
            )
            operators.check_opset(proto.domain, node.operator, node.opset)
            return self._results(node, rule, [result.name for result in results])

        why_not = "" if rule else operators.why_not(proto.domain, proto.op_type)
        builder.convert(proto.op_type, f"node {label}", inputs, results, rule and convert, why_not)

    def _results(self, node: Node, rule: Rule, names: Sequence[str]) -> list[Operand]:
        made = rule(node)
        values = [made] if isinstance(made, Handle | np.ndarray | np.generic) else list(made)
        # An attribute that no rule knows may change what the operator means.
        if unknown := node.attributes.keys() - node.consulted - operators.WITHOUT_EFFECT:
            raise Unsupported(f"its attribute {min(unknown)} is not known")
        types = node.result_types or node.types[:1]
        for number, (name, value) in enumerate(zip(names, values, strict=False)):
            self._types[name] = item_type = types[min(number, len(types) - 1)]
            if not isinstance(value, Handle):
                values[number] = item_types.held(np.asarray(value), item_type)
        flowing = [each for each in node.operands if isinstance(each, Handle)]
        for number in range(len(values), len(names)):
            # This only stands in the way if something reads it.
            reason = f"its output number {number + 1} cannot be computed"
            values.append(missing := self._builder.node(ir.Unsupported(reason), flowing, ()))
            missing.guessed = True
        return values
