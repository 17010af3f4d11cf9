"""The integer reference: what every stream of a network must carry, code for code."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnef_fpga.quant import network as net
from nnef_fpga.quant import plugins
from nnef_fpga.quant.accumulators import accumulator_bounds, apply_rounding
from nnef_fpga.quant.loops import layer_groups
from nnef_fpga.quant.network import IntegerNetwork, Ints, View

_REDUCTIONS: dict[str, Callable[..., Ints]] = {"sum": np.sum, "max": np.max, "min": np.min}


def to_frames(view: View, samples: Ints) -> Ints:
    """Samples in the model's layout, as `[samples, height, width, channels]`."""
    stream = view.stream
    split = np.asarray(samples).reshape(-1, *view.split)
    ordered = split.transpose(0, *(axis + 1 for axis in view.axes))
    return ordered.reshape(-1, stream.height, stream.width, stream.channels)


def from_frames(view: View, frames: Ints) -> Ints:
    """Frames in the model's layout. The first axis counts samples, in place of a batch of 1."""
    ordered = np.asarray(frames).reshape(-1, *(view.split[axis] for axis in view.axes))
    split = ordered.transpose(0, *(np.argsort(view.axes) + 1))
    shape = view.shape[1:] if view.shape[:1] == (1,) else view.shape
    return split.reshape(-1, *shape)


def evaluate(
    network: IntegerNetwork, codes: Mapping[str, Ints], *, outputs_only: bool = False
) -> dict[str, Ints]:
    """Every stream's frames, by name. With state, the samples are time steps after a reset.

    `outputs_only` saves memory: it takes a sample at a time, and drops each other stream after its
    last reader.
    """
    inputs = {
        view.stream.name: to_frames(view, np.asarray(codes[view.name], dtype=np.int64))
        for view in network.inputs
    }
    count = len(next(iter(inputs.values())))
    states = [layer for layer in network.layers if isinstance(layer, net.State)]
    groups = layer_groups(network.layers)
    if not (states or outputs_only) or not count:
        return _evaluate_layers(groups, inputs, count, {})
    last_readers = {}
    if outputs_only:
        last_readers = {s.name: group for group in groups for each in group for s in each.inputs}
        for stream in (*(v.stream for v in network.outputs), *(s.inputs[0] for s in states)):
            last_readers.pop(stream.name, None)
    held = {state.name: state.initial[None] for state in states}
    steps = []
    for step in range(count):
        given = {name: frames[step : step + 1] for name, frames in inputs.items()}
        steps.append(_evaluate_layers(groups, given | held, 1, last_readers))
        held = {state.name: steps[-1][state.inputs[0].name] for state in states}
    return {name: np.concatenate([step[name] for step in steps]) for name in steps[0]}


def _evaluate_layers(
    groups: Sequence[Sequence[net.Layer]],
    given: dict[str, Ints],
    count: int,
    last_readers: Mapping[str, Sequence[net.Layer]],
) -> dict[str, Ints]:
    streams = dict(given)
    for group in groups:
        layer = group[0]
        if not count:
            streams |= {each.name: _empty(each.output, 0) for each in group}
        elif isinstance(layer, net.Delay):
            streams |= _evaluate_cycle(group, layer.steps, streams, count)
        elif not isinstance(layer, net.State):
            frames = [streams[stream.name] for stream in layer.inputs]
            streams[layer.name] = evaluate_layer(layer, frames, count)
        read = {stream.name for each in group for stream in each.inputs}
        for name in (name for name in read if last_readers.get(name) is group):
            streams.pop(name, None)
    return streams


def _empty(stream: net.Stream, count: int) -> Ints:
    return np.zeros((count, stream.height, stream.width, stream.channels), np.int64)


def _as_frames(stream: net.Stream, codes: Ints) -> Ints:
    return codes.reshape(-1, stream.height, stream.width, stream.channels)


def _evaluate_cycle(
    layers: Sequence[net.Layer], steps: int, given: Mapping[str, Ints], count: int
) -> dict[str, Ints]:
    """The frames of layers that read each other's results of the step before."""
    made = {layer.name: _empty(layer.output, count) for layer in layers}
    streams = {**given, **made}
    cells = [layer.step if isinstance(layer, net.Stepped) else layer for layer in layers]

    def part(name: str, step: int) -> Ints:
        return streams[name].reshape(count, steps, -1)[:, step]

    for step in range(steps):
        for cell in cells:
            if isinstance(cell, net.Delay):
                first, later = cell.inputs
                codes = part(later.name, step - 1) if step else streams[first.name]
            else:
                frames = [_as_frames(stream, part(stream.name, step)) for stream in cell.inputs]
                codes = evaluate_layer(cell, frames, count)
            part(cell.name, step)[:] = codes.reshape(count, -1)
    return made


def evaluate_layer(layer: net.Layer, inputs: Sequence[Ints], count: int = 1) -> Ints:
    """One layer's frames from its inputs'. `count` matters only to a layer without inputs."""
    out = layer.output
    match layer:
        case (
            net.Windowed()
            | net.GlobalPool()
            | net.ChannelReduce()
            | net.Add()
            | net.Multiply()
            | net.MatMul()
            | net.PositionScale()
        ):
            return apply_rounding(layer.rounding, accumulate(layer, inputs))
        case net.Extremum():
            return (np.maximum if layer.function == "max" else np.minimum)(inputs[0], inputs[1])
        case net.Table():
            rows = np.arange(out.channels) if len(layer.entries) > 1 else 0
            offsets = (x - stream.low for x, stream in zip(inputs, layer.inputs, strict=True))
            return layer.entries[(rows, *offsets)]
        case net.Softmax():
            return _softmax(layer, inputs[0])
        case net.Resample():
            return _gather(inputs[0], layer.rows, layer.columns, layer.fill)
        case net.SelectChannels():
            return inputs[0][..., layer.indices]
        case net.Concat():
            return np.concatenate(inputs, axis=-1)
        case net.Reshape():
            return inputs[0].reshape(-1, out.height, out.width, out.channels)
        case net.Constant():
            return np.repeat(layer.codes[None], count, axis=0)
        case net.State():
            return np.concatenate([layer.initial[None], inputs[0][:-1]])
        case net.Stepped(cell=cell, steps=steps):
            parts = [_as_frames(stream, x) for stream, x in zip(cell.inputs, inputs, strict=True)]
            return _as_frames(out, evaluate_layer(cell, parts, count * steps))
        case net.Delay():
            first, later = (x.reshape(len(x), -1) for x in inputs)
            return _as_frames(out, np.hstack([first, later[:, : -first.shape[1]]]))
        case net.CustomLayer():
            codes = plugins.require(layer.operation).reference(layer, inputs)
            return np.asarray(codes, dtype=np.int64)
    raise TypeError(f"{type(layer).__name__} has no reference")


def accumulate(layer: net.Layer, inputs: Sequence[Ints]) -> Ints:
    """A layer's accumulators, before its rounding."""
    x = inputs[0]
    match layer:
        case net.Conv():
            return _convolve(layer, x)
        case net.Depthwise():
            return _convolve_depthwise(layer, x)
        case net.Pool(function="sum"):
            return _total(tap for _, _, tap in _taps(layer, x))
        case net.Pool():
            return reduce(np.maximum, (tap for _, _, tap in _taps(layer, x))).copy()
        case net.GlobalPool():
            return _REDUCTIONS[layer.function](x, axis=(1, 2), keepdims=True)
        case net.ChannelReduce(function="argmax"):
            return np.argmax(x, axis=-1, keepdims=True)
        case net.ChannelReduce(function="argmin"):
            return np.argmin(x, axis=-1, keepdims=True)
        case net.ChannelReduce():
            return _REDUCTIONS[layer.function](x, axis=-1, keepdims=True)
        case net.Add():
            return _total(x * m for x, m in zip(inputs, layer.multipliers, strict=True))
        case net.Multiply():
            return (x - layer.zero_points[0]) * (inputs[1] - layer.zero_points[1])
        case net.MatMul():
            return _multiply_matrices(layer, inputs)
        case net.PositionScale():
            return (x - layer.zero_points) * np.outer(layer.rows, layer.columns)[..., None]
    raise TypeError(f"{type(layer).__name__} has no accumulator")


def _total(terms: Iterator[Ints]) -> Ints:
    total = next(terms).copy()
    for term in terms:
        total += term
    return total


def _gather(frames: Ints, rows: Ints, columns: Ints, fill: Ints) -> Ints:
    """The pixels at `rows` and `columns`; those outside the frame are `fill`."""
    _, height, width, _ = frames.shape
    result = frames[:, np.clip(rows, 0, height - 1)[:, None], np.clip(columns, 0, width - 1)]
    result[:, (rows < 0) | (rows >= height)] = fill
    result[:, :, (columns < 0) | (columns >= width)] = fill
    return result


def _taps(
    layer: net.Windowed, frames: Ints, number: type = np.int64
) -> Iterator[tuple[int, int, NDArray[Any]]]:
    """Each tap's row and column, and the codes that it reads, as a view of the padded frames."""
    window, out = layer.window, layer.output
    count, height, width, channels = frames.shape
    (above, below, rows), (left, right, columns) = (
        _reaches(window, axis, extent, outputs)
        for axis, (extent, outputs) in enumerate([(height, out.height), (width, out.width)])
    )
    shape = count, above + height + below, left + width + right, channels
    padded: NDArray[Any] = np.empty(shape, number)
    if shape != frames.shape:
        padded[...] = layer.fill
    padded[:, above : above + height, left : left + width] = frames
    for row, column in np.ndindex(window.size):
        yield row, column, padded[:, rows[row], columns[column]]


def _reaches(
    window: net.Window, axis: int, extent: int, outputs: int
) -> tuple[int, int, list[slice]]:
    """The padding before and after an axis, and what each tap reads of the padded axis."""
    stride = window.stride[axis]
    span = (outputs - 1) * stride + 1
    # A tap that reads only padding may as well read the nearest, however wide the dilation.
    starts = [
        min(max(tap * window.dilation[axis] - window.before[axis], -span), extent)
        for tap in range(window.size[axis])
    ]
    before, after = max(-starts[0], 0), max(starts[-1] + span - extent, 0)
    return before, after, [slice(before + at, before + at + span, stride) for at in starts]


def _exact_type(layer: net.Conv | net.Depthwise) -> type:
    """The fastest type in which the layer's sums are exact, in whatever order they are added.

    Whole numbers add and multiply exactly as floats while they fit the significand, and BLAS does
    that far faster than NumPy does integers.
    """
    source = layer.inputs[0]
    largest = max(-source.low, source.high, int(np.abs(layer.fill).max()))
    bound = largest * int(np.abs(layer.weights).reshape(len(layer.weights), -1).sum(axis=1).max())
    return np.float32 if bound < 2**24 else np.float64 if bound < 2**53 else np.int64


def _convolve(layer: net.Conv, frames: Ints) -> Ints:
    number, channels = _exact_type(layer), frames.shape[-1]
    weights: NDArray[Any] = layer.weights.astype(number)
    products = (
        tap.reshape(-1, channels) @ weights[:, row, column].T
        for row, column, tap in _taps(layer, frames, number)
    )
    out = layer.output
    return _total(products).astype(np.int64).reshape(-1, out.height, out.width, out.channels)


def _convolve_depthwise(layer: net.Depthwise, frames: Ints) -> Ints:
    number = _exact_type(layer)
    weights: NDArray[Any] = np.ascontiguousarray(layer.weights.transpose(1, 2, 0), number)
    products = (tap * weights[row, column] for row, column, tap in _taps(layer, frames, number))
    return _total(products).astype(np.int64)


def _multiply_matrices(layer: net.MatMul, inputs: Sequence[Ints]) -> Ints:
    out = layer.output
    number = np.float64 if np.abs(accumulator_bounds(layer)).max() < 2**53 else np.int64
    first, second = (
        (x - zero).astype(number).reshape(len(x), -1, layer.heads, x.shape[-1]).swapaxes(1, 2)
        for x, zero in zip(inputs, layer.zero_points, strict=True)
    )
    sums: NDArray[Any] = first @ (second.swapaxes(2, 3) if layer.transposed else second)
    return sums.swapaxes(1, 2).astype(np.int64).reshape(-1, out.height, out.width, out.channels)


def _softmax(layer: net.Softmax, frames: Ints) -> Ints:
    powers = layer.exponentials[frames.max(axis=-1, keepdims=True) - frames]
    factor = 2 * layer.gain.numerator + 2 * frames.shape[-1] * layer.gain.denominator
    if int(layer.exponentials.max()) * factor >= 2**63:
        powers = powers.astype(object)
    divisor = powers.sum(axis=-1, keepdims=True) * layer.gain.denominator
    codes = (2 * layer.gain.numerator * powers + divisor) // (2 * divisor) + layer.zero_point
    return np.clip(codes, layer.output.low, layer.output.high).astype(np.int64)
