"""The order in which each input is sent, and the formats that outputs inherit."""

import math
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from nnef_fpga.quant import graph as g
from nnef_fpga.quant.formats import ZeroPoint, code_range
from nnef_fpga.quant.lower.operations.interpolation import taps_of
from nnef_fpga.quant.lower.values import layout
from nnef_fpga.quant.lower.values.builder import Frame
from nnef_fpga.quant.lower.values.functions import LOGICAL
from nnef_fpga.quant.lower.values.layout import Index

_SAME_AXES = (g.Elementwise, g.Pad, g.Slice, g.Tile, g.Concat, g.Pool, g.Debox)


def input_layout(
    graph: g.Graph, readers: Mapping[str, Sequence[g.Node]], name: str
) -> tuple[Frame, Index]:
    """The frame and index that suit the nearest operation that has a channel axis of its own."""
    shape = graph.tensors[name].shape
    came_from: dict[str, tuple[g.Operation, str]] = {}
    queue = deque([name])
    while queue:
        tensor = queue.popleft()
        for node in readers.get(tensor, ()):
            axes = _channel_axes(graph, node, tensor)
            if axes is not None:
                frame, index = layout.place(graph.tensors[tensor].shape, axes)
                while tensor != name:
                    step, tensor = came_from[tensor]
                    frame, index = _backward(step, graph.tensors[tensor].shape, frame, index)
                sendable = layout.as_transposition(index, index.size) is not None
                return (frame, index) if sendable else layout.place(shape)
            if node.output not in came_from and _keeps_order(graph, node, tensor):
                came_from[node.output] = node.operation, tensor
                queue.append(node.output)
    return layout.place(shape)


def _keeps_order(graph: g.Graph, node: g.Node, tensor: str) -> bool:
    """Whether an order of the node's result suggests one of its input `tensor`."""
    shape = graph.tensors[node.output].shape
    if not 0 < math.prod(shape) <= layout.MAX_ELEMENTS:
        return False
    same_rank = len(shape) == len(graph.tensors[tensor].shape)
    return isinstance(node.operation, g.Reshape | g.Transpose) or (
        same_rank and isinstance(node.operation, _SAME_AXES)
    )


def _channel_axes(graph: g.Graph, node: g.Node, tensor: str) -> Sequence[int] | None:
    shape = graph.tensors[tensor].shape
    last = len(shape) - 1
    match node.operation:
        case g.Conv() | g.Deconv() | g.LinearUpsample():
            return [1]
        case g.Pool(window=window) if last > 2 and window.size[1] > 1 and window.size[last] == 1:
            return [last]
        case g.Pool(window=window) if last > 1 and window.size[1] == 1 and window.size[last] > 1:
            return [1]
        case g.MatMul(False, True) if last > 2 and _resizes(graph.tensors[node.inputs[1]]):
            return [1]
        case g.MatMul(transpose_a=a, transpose_b=b):
            axis = last - (a if tensor == node.inputs[0] else not b)
            # A single vector suits a product in any order, so other operations may choose.
            return [axis] if shape[axis] < np.prod(shape) else None
        case g.Step() if max(shape[1:], default=1) == math.prod(shape[1:]):
            return range(1, len(shape))
        case g.Softmax(axes=axes) | g.Reduce(function="argmax" | "argmin", axes=axes):
            return sorted(axes)
    return None


def _resizes(weights: g.Tensor) -> bool:
    if weights.data is None or weights.format is None or math.prod(weights.shape[:-2]) > 1:
        return False
    return taps_of(np.asarray(weights.data, np.int64).reshape(weights.shape[-2:])) is not None


def _backward(
    operation: g.Operation, shape: g.Shape, frame: Frame, index: Index
) -> tuple[Frame, Index]:
    """The layout of an operation's input, of `shape`, that gives its result the given one."""
    if isinstance(operation, g.Reshape):
        return frame, index.reshape(shape)
    if isinstance(operation, g.Transpose):
        return frame, index.transpose(np.argsort(operation.axes))
    if shape == index.shape:
        return frame, index
    steps = layout.strides(index)
    order = layout.outermost_first(index, range(len(shape)))
    channels = [axis for axis in order if 0 < steps[axis] < frame[2]]
    pixels = [axis for axis in order if axis not in channels and shape[axis] > 1]
    rest = [axis for axis in order if axis not in channels and axis not in pixels]
    return layout.frame_for(shape, pixels, channels), layout.ordered(
        shape, rest + pixels + channels
    )


def _origin(graph: g.Graph, producers: Mapping[str, g.Node], name: str) -> str:
    """The nearest tensor upstream that has a format, or whose elements are not mere copies."""
    while graph.tensors[name].format is None and name in producers:
        node = producers[name]
        match node.operation:
            case g.Reshape() | g.Transpose() | g.Slice() | g.Tile() | g.Elementwise("copy"):
                name = node.inputs[0]
            case g.Pool(function="max") | g.Reduce(function="max" | "min") | g.Gather():
                name = node.inputs[0]
            case g.Debox(window, False) if (
                window.size == window.stride and max(window.dilation) == 1
            ):
                name = node.inputs[0]
            case g.Step() | g.Collect():
                name = node.inputs[0]
            case g.Update():
                name = node.inputs[1]
            case _:
                break
    return name


def inherited_format(
    graph: g.Graph, producers: Mapping[str, g.Node], name: str
) -> ZeroPoint | None:
    """A format that holds a tensor without one exactly, as it only copies another's elements."""
    format = graph.tensors[_origin(graph, producers, name)].format
    if not isinstance(format, ZeroPoint) or format.scale.size > 1 or format.zero_point.size > 1:
        return None
    low, high = code_range(format)
    if not low <= format.zero_point.item() <= high:
        return None
    ones = (1,) * len(graph.tensors[name].shape)
    return replace(
        format, zero_point=format.zero_point.reshape(ones), scale=format.scale.reshape(ones)
    )


def whole_range(
    graph: g.Graph, producers: Mapping[str, g.Node], name: str
) -> tuple[int, int] | None:
    """The range of a tensor of indices or truth values, which needs no format."""
    node = producers.get(_origin(graph, producers, name))
    if node is not None and isinstance(node.operation, g.Elementwise):
        return (0, 1) if node.operation.function in LOGICAL else None
    if (
        node is not None
        and isinstance(node.operation, g.Reduce)
        and "arg" in node.operation.function
    ):
        shape = graph.tensors[node.inputs[0]].shape
        return 0, int(np.prod([shape[axis] for axis in node.operation.axes])) - 1
    return None
