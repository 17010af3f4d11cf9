"""Walks a graph in order, giving each tensor its exact value and each format its rounding."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from nnef_fpga.quant import graph as g
from nnef_fpga.quant import network as net
from nnef_fpga.quant.formats import code_range
from nnef_fpga.quant.indices import index_inputs
from nnef_fpga.quant.lower import finishing, ports
from nnef_fpga.quant.lower.loops import Loops, stepped
from nnef_fpga.quant.lower.operations import lookup, pooling, products, shapes, stacking, upsampling
from nnef_fpga.quant.lower.operations.custom import custom
from nnef_fpga.quant.lower.operations.elementwise import elementwise
from nnef_fpga.quant.lower.structure import Structure
from nnef_fpga.quant.lower.values import constants, layout
from nnef_fpga.quant.lower.values.builder import Builder
from nnef_fpga.quant.lower.values.expression import Ramp
from nnef_fpga.quant.lower.values.formatting import (
    apply_format,
    codes_of,
    from_stream,
    stream_of,
    streamed,
)
from nnef_fpga.quant.lower.values.grid import Grid
from nnef_fpga.quant.lower.values.problems import NeedsFormat, Problem, Refusal
from nnef_fpga.quant.lower.values.rounding import round_to
from nnef_fpga.quant.lower.values.value import Operand, Value, settle, settle_naturally
from nnef_fpga.quant.network import IntegerNetwork, View

Rule = Callable[[Builder, Any, Sequence[Operand], g.Tensor], Operand]

RULES: dict[type, Rule] = {
    g.Elementwise: elementwise,
    g.Conv: stacking.conv,
    g.MatMul: products.matmul,
    g.Deconv: upsampling.deconv,
    g.Debox: upsampling.debox,
    g.LinearUpsample: upsampling.linear_upsample,
    g.Pool: stacking.pool,
    g.Reduce: pooling.reduce,
    g.Softmax: pooling.softmax,
    g.Reshape: shapes.reshape,
    g.Transpose: shapes.transpose,
    g.Slice: shapes.slice_,
    g.Gather: lookup.gather,
    g.Tile: shapes.tile,
    g.Pad: shapes.pad,
    g.Concat: shapes.concat,
}


class Walk:
    """Lowers what the given outputs need. After a problem it goes on with a stand-in."""

    MOST_ELEMENTS = layout.MAX_ELEMENTS

    def __init__(
        self, graph: g.Graph, outputs: Sequence[str], report: Callable[[Problem], None]
    ) -> None:
        self._graph = graph
        self._structure = Structure(graph, outputs)
        self._report = report
        self._builder = Builder()
        self._loops = Loops(graph, self._structure, self._builder)
        self._values: dict[str, Operand] = {}
        self._views: dict[str, View] = {}
        self._states: dict[str, net.Stream] = {}
        self._failed: set[str] = set()

    def run(self) -> IntegerNetwork:
        return self._finish(*self._visit())

    def _visit(self) -> tuple[tuple[View, ...], tuple[View, ...]]:
        """Lowers every node. Returns the views of the inputs and of the outputs."""
        builder, structure = self._builder, self._structure
        for name in self._graph.inputs:
            with self._blaming(name):
                self._open_input(self._graph.tensors[name])
        inputs = tuple(self._views[name] for name in self._graph.inputs if name in self._views)
        for name in structure.variables:
            with self._blaming(name):
                self._open_state(self._graph.tensors[name])
        for builder.node, node in enumerate(structure.nodes):
            with self._blaming(node.output, node):
                self._lower(node)
            for name in node.inputs:
                if structure.readers[name][-1] is node and name not in structure.outputs:
                    self._values.pop(name, None)
        outputs: list[View] = []
        for name in structure.outputs:
            if name not in self._failed:
                with self._blaming(name):
                    outputs += filter(None, [self._close_output(self._with_format(name))])
        return inputs, tuple(outputs)

    @contextmanager
    def _blaming(self, name: str, node: g.Node | None = None) -> Iterator[None]:
        self._builder.subject = self._structure.label(name)
        try:
            yield
        except (NeedsFormat, Refusal) as cause:
            self._report(self._structure.problem(name, node, cause))
            self._fail(name)

    def _fail(self, name: str) -> None:
        self._failed.add(name)
        self._values[name] = self._stand_in(self._graph.tensors[name].shape)

    def _stand_in(self, shape: g.Shape) -> Value:
        """Any tensor of int8 codes. One that is too large to lay out repeats a single code."""
        if 0 < math.prod(shape) <= self.MOST_ELEMENTS:
            frame, index = layout.place(shape)
        else:
            frame, index = (1, 1, 1), np.broadcast_to(np.int32(0), shape)
        return Value(Ramp(self._builder.stream("stand_in", frame, -128, 127)), index)

    def _operand(self, name: str) -> Operand:
        if name not in self._values:
            self._values[name] = constants.from_tensor(self._graph.tensors[name])
        return self._values[name]

    def _with_format(self, name: str) -> g.Tensor:
        """The tensor with its own format, or else with one that it inherits."""
        tensor = self._graph.tensors[name]
        inherited = ports.inherited_format(self._graph, self._structure.producers, name)
        return replace(tensor, format=tensor.format or inherited)

    def _open_input(self, tensor: g.Tensor) -> None:
        check_size(tensor)
        format, rows = tensor.format, index_inputs(self._graph).get(tensor.name, 0)
        if format is None and not rows:
            raise NeedsFormat
        frame, index = ports.input_layout(self._graph, self._structure.readers, tensor.name)
        stream = self._builder.stream(
            "input", frame, *(code_range(format) if format else (0, rows - 1))
        )
        codes = Value(Ramp(stream), index)
        self._record(tensor, codes)
        self._values[tensor.name] = (
            from_stream(self._builder, stream, index, format) if format else codes
        )

    def _open_state(self, tensor: g.Tensor) -> None:
        check_size(tensor)
        if tensor.format is None:
            raise NeedsFormat
        frame, index = layout.place(tensor.shape)
        initial = np.empty(index.size, np.int64)
        initial[index] = constants.codes_in(tensor.format, constants.from_tensor(tensor))
        stream = self._builder.stream("state", frame, *code_range(tensor.format))
        self._states[tensor.name] = self._builder.add(net.State((), stream, initial.reshape(frame)))
        self._record(tensor, Value(Ramp(stream), index))
        self._values[tensor.name] = from_stream(self._builder, stream, index, tensor.format)

    def _close_state(self, variable: g.Tensor, operand: Operand) -> None:
        if variable.name in self._states and variable.format is not None:
            builder, name = self._builder, self._states[variable.name].name
            codes = codes_of(builder, operand, variable.format)
            source = stream_of(settle(builder, codes, *layout.place(variable.shape)))
            builder.layers[name] = replace(builder.layers[name], inputs=(source,))

    def _lower(self, node: g.Node) -> None:
        builder, operation = self._builder, node.operation
        result = self._graph.tensors[node.output]
        if operation == g.Unsupported(None):
            self._fail(node.output)
            return
        if isinstance(operation, g.Unsupported):
            raise Refusal(f"is not supported: {operation.reason}")
        for name in (node.output, *node.inputs):
            check_size(self._graph.tensors[name])
        operands = [self._loops.seen_by(node, name, self._operand(name)) for name in node.inputs]
        if isinstance(operation, g.Update):
            self._close_state(self._graph.tensors[node.inputs[0]], operands[1])
            value = operands[1]
        elif isinstance(operation, g.LoopEnd):
            value = self._loops.lower(node, operands)
        elif isinstance(operation, g.Custom):
            tensors = [*map(self._with_format, node.inputs), result]
            value = custom(builder, operation, operands, tensors)
        else:
            target = result
            if isinstance(operation, g.Concat | g.Softmax):
                target = replace(result, format=self._structure.coming_format(node.output))
            value = RULES[type(operation)](builder, operation, operands, target)
        if result.format is not None:
            value = apply_format(builder, value, result.format)
            if isinstance(value, Value):
                self._record(result, value)
        self._values[node.output] = value

    def _record(self, tensor: g.Tensor, codes: Value) -> None:
        """Keeps a view of a formatted tensor, if its stream holds just that."""
        view = _view(tensor, codes)
        if view is not None and not tensor.name.startswith("%"):
            self._views[tensor.name] = view

    def _close_output(self, tensor: g.Tensor) -> View | None:
        builder, operand = self._builder, self._operand(tensor.name)
        whole = ports.whole_range(self._graph, self._structure.producers, tensor.name)
        if tensor.format is not None:
            codes = codes_of(builder, operand, tensor.format)
        elif whole is not None:
            value = settle_naturally(builder, streamed(builder, operand))
            codes = replace(
                value, expression=Ramp(round_to(builder, value.expression, Grid.whole(*whole)))
            )
        else:
            raise NeedsFormat
        view = _view(tensor, codes) if codes.detour is None else None
        if view is None:
            view = _view(tensor, settle(builder, codes, *layout.place(tensor.shape)))
        assert view is not None
        self._views[tensor.name] = view
        return view

    def _finish(self, inputs: tuple[View, ...], outputs: tuple[View, ...]) -> IntegerNetwork:
        builder = self._builder
        ends = [view.stream.name for view in outputs]
        layers = finishing.fuse_roundings(finishing.live_layers(builder.layers, ends), ends)
        notes = tuple(builder.notes.values())
        network = IntegerNetwork(inputs, outputs, tuple(layers.values()), self._views, notes)
        if self._failed:
            return network
        network = stepped(network)
        carried = {view.stream.name: name for name, view in [*network.views.items()][::-1]}
        return finishing.give_names(network, carried, builder.hints, self._graph.tensors)


def _view(tensor: g.Tensor, codes: Value) -> View | None:
    found = layout.as_transposition(codes.index, math.prod(codes.frame))
    return found and View(tensor.name, tensor.shape, tensor.format, stream_of(codes), *found)


def check_size(tensor: g.Tensor) -> None:
    if not 0 < math.prod(tensor.shape) <= layout.MAX_ELEMENTS:
        raise Refusal(
            f"has a tensor of shape {list(tensor.shape)}. "
            f"The hardware takes 1 to {layout.MAX_ELEMENTS:,} elements a tensor"
        )
