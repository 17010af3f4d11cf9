"""Convolutions, dense layers, pools and resizes. TFLite's images have their channels last."""

import math
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from functools import partial
from typing import Any, Literal

import tflite

from nnef_fpga.flow.readers import formulas, ops, resizing, windows
from nnef_fpga.flow.readers.builder import COPY, Builder
from nnef_fpga.flow.readers.handles import Handle, Operand
from nnef_fpga.flow.readers.refusals import Malformed, Unsupported
from nnef_fpga.flow.readers.tflite import layout
from nnef_fpga.flow.readers.tflite.call import Call, Rule
from nnef_fpga.quant.graph import Border, Reshape, Shape, Sliding


def _channels_first(b: Builder, x: Operand) -> Operand:
    return ops.transpose(b, x, (0, x.ndim - 1, *range(1, x.ndim - 1)))


def _channels_last(b: Builder, x: Operand) -> Operand:
    return ops.transpose(b, x, (0, *range(2, x.ndim), 1))


def _window(
    options: Any, extents: Sequence[int], size: Sequence[int], border: Border = "constant"
) -> Sliding:
    axes = "DHW"[-len(size) :]
    stride = [getattr(options, f"Stride{axis}")() for axis in axes]
    dilation = [getattr(options, f"Dilation{axis}Factor", lambda: 1)() for axis in axes]
    if options.Padding() == tflite.Padding.SAME:
        return windows.sliding(extents, size, stride, dilation, "same", border)
    return windows.sliding(extents, size, stride, dilation, "valid", border)


def _convolve(call: Call, options: Any, filter: Operand) -> Operand:
    """The filter is `[out, in / groups, ...]`."""
    b, x = call.b, call[0]
    window = _window(options, x.shape[1:-1], filter.shape[2:])
    block = _interleaving(call, window)
    if block:
        x = layout.to_space(b, x, block)
        window = replace(
            window,
            dilation=tuple(step * n for step, n in zip(window.dilation, block, strict=True)),
            padding=tuple((i * n, j * n) for (i, j), n in zip(window.padding, block, strict=True)),
        )
    groups, bias = x.shape[-1] // filter.shape[1], call.bias(2, 0, 1)
    sums = windows.conv(b, _channels_first(b, x), filter, bias, window, groups)
    result = _channels_last(b, call.activate(sums, options))
    return layout.to_batch(b, result, block) if block else result


def _interleaving(call: Call, window: Sliding) -> Shape:
    """How to weave a batch into one image, over which a dilated window gives the same results.

    TensorFlow writes a dilated convolution as a plain one over the batch of its phases. Weaving
    them as they were taken apart leaves the stream in its own order.
    """
    x = source = call[0]
    if x.shape[0] == 1 or set(window.stride) != {1} or not isinstance(source, Handle):
        return ()
    while source not in call.blocks and source.operation in (COPY, Reshape()):
        source = source.inputs[0]
    block = call.blocks.get(source, ())
    if len(block) == len(window.size) and math.prod(block) == x.shape[0]:
        return block
    along = next((axis for axis, extent in enumerate(x.shape[1:-1]) if extent > 1), 0)
    return tuple(x.shape[0] if axis == along else 1 for axis in range(len(window.size)))


def _conv_2d(call: Call) -> Operand:
    return _convolve(call, call.options(tflite.Conv2DOptions), _channels_first(call.b, call[1]))


def _depthwise_conv_2d(call: Call) -> Operand:
    filter = ops.transpose(call.b, call[1], (3, 0, 1, 2))
    return _convolve(call, call.options(tflite.DepthwiseConv2DOptions), filter)


def _conv_3d(call: Call) -> Operand:
    filter = ops.transpose(call.b, call[1], (4, 3, 0, 1, 2))
    return _convolve(call, call.options(tflite.Conv3DOptions), filter)


def _transpose_conv(call: Call) -> Operand:
    b, options = call.b, call.options(tflite.TransposeConvOptions)
    extents = call.integers(0, "the shape of its result")[1:3]
    filter = ops.transpose(b, call[1], (3, 0, 1, 2))
    window = _window(options, extents, filter.shape[2:])
    x, bias = _channels_first(b, call[2]), call.bias(3, 2, 1)
    sums = windows.deconv(b, x, filter, bias, window, extents=extents)
    return _channels_last(b, call.activate(sums, options))


def _fully_connected(call: Call) -> Operand:
    b, options, x, weights = call.b, call.options(tflite.FullyConnectedOptions), call[0], call[1]
    if options.WeightsFormat() != tflite.FullyConnectedOptionsWeightsFormat.DEFAULT:
        raise Unsupported("its weights are shuffled for one processor's kernel")
    if weights.ndim != 2:
        raise Malformed(f"its weights of the shape {list(weights.shape)} are no matrix")
    rows = ops.reshape(b, x, (-1, weights.shape[1]))
    sums = windows.add_bias(b, ops.matmul(b, rows, weights, transpose_y=True), call.bias(2, 0, 1))
    result = call.activate(sums, options)
    return ops.reshape(b, result, (*x.shape[:-1], -1)) if options.KeepNumDims() else result


def _batch_matmul(call: Call) -> Operand:
    options = call.options(tflite.BatchMatMulOptions)
    return ops.matmul(call.b, call[0], call[1], options.AdjX(), options.AdjY())


def _pool(function: Literal["mean", "max", "rms"], call: Call) -> Operand:
    b, options = call.b, call.options(tflite.Pool2DOptions)
    x = _channels_first(b, call[0])
    window = _window(
        options, x.shape[2:], (options.FilterHeight(), options.FilterWidth()), "ignore"
    )
    if function == "rms":
        pooled = call.apply("pow", windows.pool(b, "mean", formulas.square(b, x), window), 0.5)
    else:
        pooled = windows.pool(b, function, x, window)
    return _channels_last(b, call.activate(pooled, options))


def _sampling(call: Call, options: Any) -> dict[int, list[Fraction]]:
    """The positions that a resize samples, for each spatial axis once channels are first."""
    method: resizing.Method = "symmetric" if options.HalfPixelCenters() else "asymmetric"
    method = "aligned" if options.AlignCorners() else method
    sizes = zip(call[0].shape[1:-1], call.integers(1, "its size"), strict=True)
    return {axis: resizing.places(method, *pair) for axis, pair in enumerate(sizes, 2)}


def _resize_bilinear(call: Call) -> Operand:
    places = _sampling(call, call.options(tflite.ResizeBilinearOptions))
    return _channels_last(call.b, resizing.linear(call.b, _channels_first(call.b, call[0]), places))


def _resize_nearest(call: Call) -> Operand:
    options = call.options(tflite.ResizeNearestNeighborOptions)
    shift = Fraction(int(options.AlignCorners() or options.HalfPixelCenters()), 2)
    sources = {
        axis: [math.floor(place + shift) for place in places]
        for axis, places in _sampling(call, options).items()
    }
    x = _channels_first(call.b, call[0])
    return _channels_last(call.b, resizing.nearest(call.b, x, sources))


ON_CODES: dict[str, Rule] = {
    "AVERAGE_POOL_2D": partial(_pool, "mean"),
    "MAX_POOL_2D": partial(_pool, "max"),
    "RESIZE_BILINEAR": _resize_bilinear,
    "RESIZE_NEAREST_NEIGHBOR": _resize_nearest,
}
"""The operators whose kernels work on the codes of their first input, whatever its scale."""

RULES: dict[str, Rule] = {
    **ON_CODES,
    "BATCH_MATMUL": _batch_matmul,
    "CONV_2D": _conv_2d,
    "CONV_3D": _conv_3d,
    "DEPTHWISE_CONV_2D": _depthwise_conv_2d,
    "FULLY_CONNECTED": _fully_connected,
    "L2_POOL_2D": partial(_pool, "rms"),
    "TRANSPOSE_CONV": _transpose_conv,
}
