"""Lowers a loop's cell once, on the frames of one step, and then makes its layers run each step."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nnef_fpga.quant import graph as g
from nnef_fpga.quant import network as net
from nnef_fpga.quant.formats import code_range
from nnef_fpga.quant.loops import layer_groups, steps_of
from nnef_fpga.quant.lower import ports
from nnef_fpga.quant.lower.structure import Structure
from nnef_fpga.quant.lower.values import expression as ex
from nnef_fpga.quant.lower.values import layout
from nnef_fpga.quant.lower.values.builder import Builder, Frame, frame_of
from nnef_fpga.quant.lower.values.formatting import (
    apply_format,
    codes_of,
    from_stream,
    stream_of,
    streamed,
)
from nnef_fpga.quant.lower.values.layout import Index
from nnef_fpga.quant.lower.values.problems import NeedsFormat
from nnef_fpga.quant.lower.values.routing import constant
from nnef_fpga.quant.lower.values.value import Operand, Value, settle, settle_naturally
from nnef_fpga.quant.network import IntegerNetwork, Layer, Stream, View


@dataclass(frozen=True, eq=False)
class _Boundary(Layer):
    """One stream, seen as a sequence on one side and as a step on the other. It is no hardware."""

    steps: int
    inward: bool


def _repeated(frame: Frame, steps: int) -> Frame:
    height, width, channels = frame
    return (1, width * steps, channels) if height == 1 else (height * steps, width, channels)


def _in_turn(index: Index, size: int, steps: int) -> Index:
    """The index of a sequence whose steps each have `index`, in frames of `size` codes."""
    return np.add.outer(np.arange(steps, dtype=np.int32) * size, index)


class Loops:
    """The rules for the nodes at the ends of a graph's loops."""

    def __init__(self, graph: g.Graph, structure: Structure, builder: Builder) -> None:
        self._graph, self._structure, self._builder = graph, structure, builder
        self.steps = steps_of(structure.nodes)
        self._delays: dict[str, net.Delay] = {}

    def seen_by(self, node: g.Node, name: str, operand: Operand) -> Operand:
        """An operand as `node` reads it: a stream from outside its loop is sent each step."""
        inside = node.output in self.steps and not isinstance(node.operation, g.Step | g.Carry)
        if not inside or name in self.steps or not isinstance(operand, Value):
            return operand
        index = np.broadcast_to(operand.index, (self.steps[node.output], *operand.shape))
        return self._enter(operand.at(index), *self._layout(name))

    def lower(self, node: g.Node, operands: Sequence[Operand]) -> Operand:
        builder, operation = self._builder, node.operation
        if isinstance(operation, g.Step):
            return self._enter(streamed(builder, operands[0]), *self._layout(node.output))
        if isinstance(operation, g.Carry):
            return self._open(self._graph.tensors[node.output], operands[0], operation.steps)
        if isinstance(operation, g.Next):
            self._close(node.inputs[0], operands[1], self._graph.tensors[node.output])
            return operands[1]
        assert isinstance(operation, g.Collect)
        value = streamed(builder, operands[0])
        if node.inputs[0] not in self.steps:
            return value.at(np.broadcast_to(value.index, (operation.steps, *value.shape)))
        value = settle_naturally(builder, value)
        frame = _repeated(value.frame, operation.steps)
        index = _in_turn(value.index, math.prod(value.frame), operation.steps)
        return Value(self._across(value, frame, operation.steps, inward=False), index)

    def _layout(self, name: str) -> tuple[Frame, Index]:
        """How one step of a tensor is sent. A vector is one pixel, whatever its rank."""
        shape = self._graph.tensors[name].shape
        if max(shape, default=1) == math.prod(shape):
            return layout.place(shape, range(len(shape)))
        return ports.input_layout(self._graph, self._structure.readers, name)

    def _enter(self, sequence: Value, frame: Frame, index: Index) -> Value:
        steps = sequence.shape[0]
        whole = sequence.pixels_as(_repeated(frame, steps))
        sequence = settle(self._builder, sequence, whole, _in_turn(index, index.size, steps))
        return Value(self._across(sequence, frame, steps, inward=True), index)

    def _across(self, value: Value, frame: Frame, steps: int, *, inward: bool) -> ex.Expression:
        def cross(source: Stream) -> Stream:
            output = self._builder.stream("steps", frame, source.low, source.high)
            return self._builder.add(_Boundary((source,), output, steps, inward))

        crossed = {source: cross(source) for source in ex.streams(value.expression)}
        return ex.rebuild(value.expression, crossed.__getitem__, np.arange(frame[2]))

    def _codes(self, state: g.Tensor, operand: Operand) -> Stream:
        """The operand in the state's format and order."""
        assert state.format is not None
        builder, (frame, index) = self._builder, self._layout(state.name)
        codes = codes_of(builder, operand, state.format)
        known = builder.layers.get(stream_of(codes).name)
        if isinstance(known, net.Constant):
            arranged = np.empty(index.size, np.int64)
            arranged[index] = known.codes.ravel()[codes.index]
            return constant(builder, arranged.reshape(frame), *code_range(state.format))
        return stream_of(settle(builder, codes, frame, index))

    def _open(self, state: g.Tensor, first: Operand, steps: int) -> Value:
        if state.format is None:
            raise NeedsFormat(1)
        builder, (frame, index) = self._builder, self._layout(state.name)
        stream = builder.stream("state", frame, *code_range(state.format))
        self._delays[state.name] = net.Delay((self._codes(state, first),), stream, steps)
        builder.add(self._delays[state.name])
        return from_stream(builder, stream, index, state.format)

    def _close(self, name: str, operand: Operand, result: g.Tensor) -> None:
        if name in self._delays:
            if result.format is not None:
                operand = apply_format(self._builder, operand, result.format)
            delay, source = self._delays[name], self._codes(self._graph.tensors[name], operand)
            self._builder.add(replace(delay, inputs=(delay.inputs[0], source)))


def stepped(network: IntegerNetwork) -> IntegerNetwork:
    """The network with all steps of each stream in its frames, and no boundaries."""
    steps = _steps_of_streams(network.layers)
    if not steps:
        return network
    same = {each.name: each.inputs[0] for each in network.layers if isinstance(each, _Boundary)}

    def whole(stream: Stream) -> Stream:
        while stream.name in same:
            stream = same[stream.name]
        height, width, _ = _repeated(frame_of(stream), steps.get(stream.name, 1))
        return replace(stream, height=height, width=width)

    def rebuilt(layer: Layer) -> Layer:
        inputs, output = tuple(map(whole, layer.inputs)), whole(layer.output)
        if layer.name in steps and not isinstance(layer, net.Delay):
            return net.Stepped(inputs, output, layer, steps[layer.name])
        return replace(layer, inputs=inputs, output=output)

    def viewed(view: View) -> View:
        return replace(view, stream=whole(view.stream))

    layers = [rebuilt(layer) for layer in network.layers if layer.name not in same]
    return replace(
        network,
        outputs=tuple(map(viewed, network.outputs)),
        layers=tuple(layer for group in layer_groups(layers) for layer in group),
        views={name: viewed(view) for name, view in network.views.items()},
    )


def _steps_of_streams(layers: Sequence[Layer]) -> Mapping[str, int]:
    """Spreads each loop's steps from its boundaries over all streams that layers join to those."""
    steps: dict[str, int] = {}
    joined = defaultdict(list)
    for layer in layers:
        if isinstance(layer, _Boundary):
            steps[layer.name if layer.inward else layer.inputs[0].name] = layer.steps
            continue
        if isinstance(layer, net.Delay):
            steps[layer.name] = layer.steps
        for source in layer.inputs[isinstance(layer, net.Delay) :]:
            joined[layer.name].append(source.name)
            joined[source.name].append(layer.name)
    waiting = list(steps)
    for name in waiting:
        fresh = dict.fromkeys((x for x in joined[name] if x not in steps), steps[name])
        steps |= fresh
        waiting += fresh
    return steps
