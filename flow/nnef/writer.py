"""Writes a graph as standard NNEF: flat, with no exporter's quirk, and meaning the same."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnef_fpga.flow.nnef import names, ties, unrolling
from nnef_fpga.flow.nnef.files import dat, limits
from nnef_fpga.flow.nnef.files.source import GRAPH, QUANT
from nnef_fpga.flow.nnef.meaning import loops
from nnef_fpga.flow.nnef.meaning.quantizers import same_format
from nnef_fpga.flow.nnef.meaning.values import BUILTINS
from nnef_fpga.flow.nnef.spelling import invocation, literal, spell, spell_format, type_of
from nnef_fpga.quant import formats
from nnef_fpga.quant import graph as ir
from nnef_fpga.quant.errors import InputError
from nnef_fpga.quant.indices import unformatted_index_inputs
from nnef_fpga.quant.loops import Loop, steps_of, with_loops

_KEYWORDS = {
    *BUILTINS, "version", "extension", "fragment", "graph", "tensor", "true", "false", "for", "in",
    "if", "else", "yield",
}  # fmt: skip
_LOGIC = ("and", "or", "not")
_COMPARISONS = ("lt", "gt", "le", "ge", "eq", "ne")
_GENERIC = ("copy", "reshape", "transpose", "slice", "tile")
_WITH_BIAS = ("conv", "deconv", "linear")
_LABEL_CHARACTERS = 120
_SHARE_FOR_LOOPS = 0.8  # Of a text's limit. The numbers of later steps have more digits.


def write_files(graph: ir.Graph) -> dict[str, bytes]:
    """The files of an NNEF folder, by name. Read again, tensors have the names that they had."""
    return _Writer(ties.spelled_out(graph)).files()


def _is_identifier(name: str) -> bool:
    plain = re.fullmatch("[A-Za-z_][A-Za-z0-9_]*", name) is not None
    return plain and name not in _KEYWORDS and len(name) <= limits.NAME_CHARACTERS


class _Names:
    """Hands out names that differ from all earlier ones under `key`."""

    def __init__(self, taken: Iterable[str], key: Callable[[str], str] = str) -> None:
        self._taken = {key(name) for name in taken}
        self._key = key
        self._tries: Counter[str] = Counter()

    def fresh(self, wish: str) -> str:
        stem = re.sub("[^A-Za-z0-9_]", "_", wish.lstrip("%")[-_LABEL_CHARACTERS:])
        name = stem = stem if _is_identifier(stem) else f"_{stem}"
        while self._key(name) in self._taken:
            self._tries[stem] += 1
            name = f"{stem}_{self._tries[stem]}"
        self._taken.add(self._key(name))
        return name


def _narrowest(reals: NDArray[Any]) -> NDArray[Any]:
    """float32 wherever that loses nothing."""
    with np.errstate(over="ignore"):
        single = reals.astype(np.float32)
    return single if np.array_equal(single, reals) else reals.astype(np.float64)


def _tensor_file(tensor: ir.Tensor) -> bytes:
    if tensor.data is None:
        raise InputError(f"{tensor.position}: {tensor.name} was read without its data.")
    items, format = np.asarray(tensor.data), tensor.format
    if format is None:
        return dat.encode(_narrowest(items))
    if isinstance(format, formats.Logarithmic):  # The specification fixes no codes for it.
        return dat.encode(_narrowest(formats.dequantize(format, items)))
    octets = next(size for size in (1, 2, 4, 8) if 8 * size >= format.bits)
    return dat.encode(items.astype(f"{'i' if format.signed else 'u'}{octets}"), codes=True)


class _Writer:
    def __init__(self, graph: ir.Graph) -> None:
        self._graph = graph
        self._readers = Counter(name for node in graph.nodes for name in node.inputs)
        self._readers.update(graph.outputs)
        self._states = {n.inputs[0] for n in graph.nodes if isinstance(n.operation, ir.Update)}
        self._names = _Names(filter(_is_identifier, graph.tensors))
        # File names must differ on systems that ignore case, and Windows keeps some for devices.
        devices = [f"{port}{n}" for port in ("com", "lpt") for n in range(10)]
        self._labels = _Names(["con", "prn", "aux", "nul", *devices], str.lower)
        self._texts: dict[str, str] = {}
        self._own_names: dict[str, str] = {}
        self._types: dict[str, str] = {}
        self._declarations: dict[str, str] = {}
        self._statements: list[str] = []
        self._quantizations: list[str] = []
        self._tensor_files: dict[str, bytes] = {}
        self._steps = steps_of(graph.nodes)
        self._cell: Iterator[str] | None = None
        """While a loop's cell is written, the identifiers for its tensors."""
        self._unrolled_bytes = 0
        # A cell's identifiers must be like no other, whatever becomes of the model's names.
        plain = " ".join(re.sub("[^A-Za-z0-9_]", "_", name) for name in graph.tensors)
        self._loop_names = (f"loop{n}" for n in count(1) if f"loop{n}" not in plain)

    def files(self) -> dict[str, bytes]:
        graph = self._graph
        indices = unformatted_index_inputs(graph)
        for name in graph.inputs:
            shape, type = (
                list(graph.tensors[name].shape),
                "integer" if name in indices else "scalar",
            )
            self._define(name, invocation(f"external<{type}>", [], {"shape": shape}), type)
        for tensor in graph.tensors.values():
            if tensor.constant and (self._readers[tensor.name] or _is_identifier(tensor.name)):
                self._constant(tensor)
        makers = {node.output: node for node in graph.nodes}
        fused = {node.output: pair for node in graph.nodes if (pair := self._biased(node, makers))}
        products = {product.output for product, _ in fused.values()}

        def write(node: ir.Node) -> None:
            if node.output in fused:
                product, bias = fused[node.output]
                self._node(product, node.output, bias)
            elif node.output not in products:
                self._node(node, node.output)

        for item in with_loops(graph.nodes):
            if isinstance(item, Loop):
                self._loop(item, write)
            else:
                write(item)
        texts = {GRAPH: self._document()}
        if self._quantizations:
            texts[QUANT] = "".join(self._quantizations)
        return {name: text.encode() for name, text in texts.items()} | self._tensor_files

    def _document(self) -> str:
        graph = self._graph
        inputs, outputs = (
            ", ".join(self._texts[name] for name in port) for port in (graph.inputs, graph.outputs)
        )
        parts = ["version 1.0;"]
        if self._declarations:
            parts += ["extension KHR_enable_fragment_definitions;", *self._declarations.values()]
        body = "".join(self._statements)
        name = _Names(()).fresh(graph.name)
        parts.append(f"graph {name}({inputs}) -> ({outputs})\n{{\n{body}}}")
        comments = names.comments(self._own_names)
        return "\n\n".join([*parts, comments]) if comments else "\n\n".join(parts) + "\n"

    def _define(self, name: str, value: str, type: str = "scalar") -> None:
        text = name if _is_identifier(name) and not self._cell else self._fresh(name)
        self._texts[name], self._types[name] = text, type
        self._statements.append(f"    {text} = {value};\n")
        format = self._graph.tensors[name].format
        # An inner tensor with a format takes the identifier as its name, which a user can refer to.
        if text != name and not (name.startswith("%") and format is not None) and not self._cell:
            self._own_names[text] = name
        if format is not None:
            quantizer, attributes = spell_format(format)
            self._quantizations.append(f'"{text}": {invocation(quantizer, [], attributes)};\n')

    def _fresh(self, wish: str) -> str:
        return next(self._cell) if self._cell else self._names.fresh(wish)

    def _is_inner(self, name: str) -> bool:
        """Whether the tensor can go without a statement of its own."""
        needed = name in self._graph.outputs or name in self._states
        return name.startswith("%") and self._graph.tensors[name].format is None and not needed

    def _constant(self, tensor: ir.Tensor) -> None:
        if tensor.shape == () and tensor.data is not None and self._is_inner(tensor.name):
            value = _narrowest(np.asarray(tensor.data))
            if value.dtype == np.float32:
                self._texts[tensor.name], self._types[tensor.name] = literal(float(value)), "scalar"
                return
        label = self._labels.fresh(tensor.name)
        self._tensor_files[f"{label}.dat"] = _tensor_file(tensor)
        attributes = {"shape": list(tensor.shape), "label": label}
        self._define(tensor.name, invocation("variable<scalar>", [], attributes))

    def _biased(self, node: ir.Node, makers: dict[str, ir.Node]) -> tuple[ir.Node, str] | None:
        """The product and the bias, if `node` adds them and one invocation can do both."""
        if node.operation != ir.Elementwise("add"):
            return None
        tensors = self._graph.tensors
        for name, bias in (node.inputs, node.inputs[::-1]):
            product, shape = makers.get(name), tensors[name].shape
            if (
                product is not None
                and self._is_inner(name)
                and self._readers[name] == 1
                and (name in self._steps) == (node.output in self._steps)
                and isinstance(product.operation, ir.Conv | ir.Deconv | ir.MatMul)
                and spell(product.operation, tensors[product.inputs[0]].shape, shape)[0]
                in _WITH_BIAS
                and tensors[bias].shape in ((), (1, shape[1]))
            ):
                return product, bias
        return None

    def _operand(self, name: str, type: str) -> str:
        """The tensor's text, after a cast if the operation takes another item type."""
        if self._types[name] == type:
            return self._texts[name]
        cast = self._fresh(f"{name}_{type}")
        self._statements.append(f"    {cast} = cast<{type}>({self._texts[name]});\n")
        return cast

    def _node(self, node: ir.Node, output: str, *bias: str) -> None:
        operation, tensors = node.operation, self._graph.tensors
        if isinstance(operation, ir.Unsupported):
            raise InputError(
                f"{node.position}: {node.spelling} is unsupported: {operation.reason}."
            )
        before = tensors[node.inputs[0]].shape if node.inputs else ()
        name, attributes = spell(operation, before, tensors[output].shape)
        inputs = (*node.inputs, *bias)
        types = ["logical" if name in _LOGIC else "scalar"] * len(inputs)
        result = "logical" if name in _LOGIC + _COMPARISONS else "scalar"
        if name in _GENERIC:
            result = types[0] = self._types[inputs[0]]
        elif name == "gather":
            types[1] = "integer"
        elif name == "select":
            types[0] = "logical"
        elif isinstance(operation, ir.Reduce) and name.startswith("arg"):
            result = "integer"
        operands = list(map(self._operand, inputs, types))
        if isinstance(operation, ir.Custom):
            self._declare(operation)
        if isinstance(operation, ir.Concat | ir.Custom):
            operands = [f"[{', '.join(operands)}]"] if operands else []
        if name == "max" and operands[1] == "0.0":
            name, operands = "relu", operands[:1]
        self._define(output, invocation(name, operands, attributes), result)

    def _loop(self, loop: Loop, write: Callable[[ir.Node], None]) -> None:
        """Writes one step, each node of it with `write`, and then repeats that text."""
        tensors, name = self._graph.tensors, next(self._loop_names)
        entries, collects = loop.of_kind(ir.Step) + loop.of_kind(ir.Carry), loop.of_kind(ir.Collect)
        firsts = [self._operand(node.inputs[0], "scalar") for node in entries]
        start, first_format = len(self._statements), len(self._quantizations)

        def end(node: ir.Node, operand: str) -> None:
            operation, attributes = spell(node.operation, (), ())
            self._define(node.output, invocation(operation, [operand], attributes))

        self._cell = (f"{name}_{number}_0" for number in count(1))
        for node, first in zip(entries, firsts, strict=True):
            end(node, first)
        for node in loop.nodes:
            if not isinstance(node.operation, ir.LoopEnd):
                write(node)
        for node in loop.of_kind(ir.Next):
            state, value = self._texts[node.inputs[0]], self._operand(node.inputs[1], "scalar")
            format = tensors[node.output].format
            if format and not same_format(format, tensors[node.inputs[0]].format):
                self._define(node.output, f"copy({value})")
                value = self._texts[node.output]
            self._statements.append(f"    {state[:-1]}1 = {loops.NEXT}({state}, {value});\n")
        results = [self._operand(node.inputs[0], "scalar") for node in collects]
        self._cell, cell_formats = None, self._quantizations[first_format:]
        for node, result in zip(collects, results, strict=True):
            end(node, result)

        rolled = unrolling.Rolled(name, loop.steps, self._statements[start:], cell_formats)
        self._unrolled_bytes += rolled.unrolled_bytes
        if self._unrolled_bytes > limits.TEXT_BYTES * _SHARE_FOR_LOOPS:
            raise InputError(
                f"{loop.nodes[0].position}: with these {loop.steps:,} steps, the model is too long "
                "to be stored as NNEF. Export it for shorter sequences, and keep its state between "
                "them with --state."
            )
        text, formats = unrolling.unrolled(rolled)
        self._statements[start:] = [text]
        self._quantizations[first_format : first_format + len(cell_formats)] = [formats]

    def _declare(self, operation: ir.Custom) -> None:
        """A plug-in takes its tensors as one list, so one parameter stands for them all."""
        inputs = _Names(operation.attributes).fresh("inputs")
        attributes = (f"{key}: {type_of(value)}" for key, value in operation.attributes.items())
        parameters = ", ".join([f"{inputs}: tensor<scalar>[]", *attributes])
        result = _Names(operation.attributes).fresh("output")
        declaration = f"fragment {operation.name}({parameters}) -> ({result}: tensor<scalar>);"
        self._declarations.setdefault(operation.name, declaration)
