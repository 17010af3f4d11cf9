"""Padding, convolutions and pools, on hls4ml's own layers wherever those are exact."""

from functools import reduce
from math import isqrt

import numpy as np

from nnef_fpga.hw.hls.chain import Chain
from nnef_fpga.hw.hls.node import Node, Range, Unsupported, beat_slices, range_of
from nnef_fpga.quant import network as net
from nnef_fpga.quant.accumulators import accumulator_bounds
from nnef_fpga.quant.network import Ints

_READ, _WRITE = 1, 2  # The bits of a step in `nnef::pad`.
_NO_PADDING = dict.fromkeys(("pad_top", "pad_bottom", "pad_left", "pad_right"), 0)


def windowed(chain: Chain, layer: net.Windowed, source: Node) -> Node:
    """The layer's accumulators.

    hls4ml pads only with code 0, and its one-row windows ignore the stride between rows. So it is
    handed a padded frame, less the rows and columns that no window covers.
    """
    window, stream, out = layer.window, layer.inputs[0], layer.output
    size = [(n - 1) * gap + 1 for n, gap in zip(window.size, window.dilation, strict=True)]
    rows, columns = (
        _covered(extent, count, size[axis], window.stride[axis], window.before[axis])
        for axis, (extent, count) in enumerate(
            ((stream.height, out.height), (stream.width, out.width))
        )
    )
    whole = _is_whole(rows, stream.height) and _is_whole(columns, stream.width)
    sums = range_of(*accumulator_bounds(layer))
    if whole and len(source.shape) == 1 and isinstance(layer, net.Conv):
        return _dense(chain, layer, source, sums)
    if not whole or len(source.shape) == 1:
        source = resample(chain, stream, source, rows, columns, layer.fill)
    geometry = {
        "in_height": len(rows),
        "in_width": len(columns),
        "out_height": out.height,
        "out_width": out.width,
        "filt_height": size[0],
        "filt_width": size[1],
        "stride_height": min(window.stride[0], size[0]) if out.height > 1 else size[0],
        "stride_width": min(window.stride[1], size[1]) if out.width > 1 else size[1],
        **_NO_PADDING,
    }
    if isinstance(layer, net.Pool) and layer.function == "max":
        parts = chain.split(source, beat_slices(stream.channels, source.range))
        return chain.concat([_max_pool(chain, layer, p, geometry) for p in parts], source.range)
    return _convolution(chain, layer, source, geometry, sums)


def resample(
    chain: Chain, stream: net.Stream, source: Node, rows: Ints, columns: Ints, fill: Ints
) -> Node:
    """The pixels of `stream` at `rows` and `columns`, or `fill` where either is -1."""
    filled = min(rows.min(), columns.min()) < 0
    fill = fill if filled else np.full_like(fill, source.range[0])
    values = range_of(np.array(source.range), fill)
    shape = len(rows), len(columns), stream.channels
    if all((np.diff(axis[axis >= 0]) > 0).all() for axis in (rows, columns)):
        down, across = _steps(rows, stream.height), _steps(columns, stream.width)
        return chain.kernel(
            "pad",
            [source],
            values,
            shape=shape,
            constants={"row_steps": len(down), "column_steps": len(across)},
            tables={"rows": down, "columns": across, "fill": fill},
        )
    behind = (np.maximum.accumulate(rows) - rows)[rows >= 0]
    constants = {
        "in_height": stream.height,
        "in_width": stream.width,
        "out_height": len(rows),
        "out_width": len(columns),
        "held_rows": int(behind.max(initial=0)) + 1,
    }
    tables = {"rows": rows, "columns": columns, "fill": fill}
    return chain.kernel("replay", [source], values, shape=shape, constants=constants, tables=tables)


def _covered(extent: int, count: int, size: int, stride: int, before: int) -> Ints:
    """The places along an axis that `count` windows cover; -1 for those outside the frame."""
    places = np.unique(np.add.outer(np.arange(count) * stride, np.arange(size))) - before
    return np.where((places >= 0) & (places < extent), places, -1)


def _is_whole(places: Ints, extent: int) -> bool:
    return np.array_equal(places, np.arange(extent))


def _steps(places: Ints, extent: int) -> list[int]:
    """The reads and writes along one axis that take it from `0..extent` to ascending `places`."""
    steps, read = [], 0
    for place in places.tolist():
        if place < 0:
            steps.append(_WRITE)
        else:
            steps += [_READ] * (place - read) + [_READ | _WRITE]
            read = place + 1
    return steps + [_READ] * (extent - read)


def _dense(chain: Chain, layer: net.Conv, source: Node, sums: Range) -> Node:
    weights = layer.weights[:, 0, 0].T
    n_in, n_out = weights.shape
    return chain.layer(
        "Dense",
        source,
        (n_out,),
        sums,
        constants={"n_in": n_in, "n_out": n_out},
        tables={"weight": weights},
        reuse_factor=_reuse_factor(chain, n_in, n_out, weights.size),
    )


def _convolution(
    chain: Chain, layer: net.Windowed, source: Node, geometry: dict[str, int], sums: Range
) -> Node:
    """A sum over a window is a depthwise filter of ones; a dilation, a filter with gaps of 0.

    hls4ml's windows take and give a pixel a beat. A layer whose pixels are too wide for that is
    built in parts, each for a run of its channels.
    """
    out = layer.output
    if isinstance(layer, net.Conv):
        operation, taps = "Conv2D", layer.weights.transpose(1, 2, 3, 0)
    elif isinstance(layer, net.Depthwise):
        operation, taps = "DepthwiseConv2D", layer.weights.transpose(1, 2, 0)[..., None]
    else:
        operation, taps = (
            "DepthwiseConv2D",
            np.ones((*layer.window.size, out.channels, 1), np.int64),
        )
    weights = np.zeros((geometry["filt_height"], geometry["filt_width"], *taps.shape[2:]), np.int64)
    weights[:: layer.window.dilation[0], :: layer.window.dilation[1]] = taps

    def part(source: Node, own: Ints) -> Node:
        n_chan, n_out = own.shape[2:]
        n_filt = n_out if isinstance(layer, net.Conv) else n_chan
        return chain.layer(
            operation,
            source,
            (out.height, out.width, n_filt),
            sums,
            constants=geometry | {"n_chan": n_chan, "n_filt": n_filt},
            tables={"weight": own},
            reuse_factor=_reuse_factor(chain, own.size // n_out, n_out, weights.size),
        )

    if not isinstance(layer, net.Conv):
        runs = beat_slices(out.channels, source.range, sums)
        pairs = zip(chain.split(source, runs), runs, strict=True)
        return chain.concat([part(each, weights[:, :, run]) for each, run in pairs], sums)
    reads, gives = beat_slices(source.shape[-1], source.range), beat_slices(out.channels, sums)
    totals = []
    for each, read in zip(chain.split(source, reads), reads, strict=True):
        pairs = zip(chain.copies(each, len(gives)), gives, strict=True)
        totals.append(chain.concat([part(x, weights[:, :, read, run]) for x, run in pairs], sums))
    # A partial sum may wrap around in the type of the whole, which it still adds up to.
    ones = dict.fromkeys(("factor_a", "factor_b"), np.ones(out.channels, np.int64))
    return reduce(lambda a, b: chain.kernel("add", [a, b], sums, tables=ones), totals)


def _max_pool(chain: Chain, layer: net.Pool, source: Node, geometry: dict[str, int]) -> Node:
    size = geometry["filt_height"], geometry["filt_width"]
    if size != layer.window.size:
        raise Unsupported("a dilated max pool")
    channels = source.shape[-1]
    geometry = geometry | {"pool_height": size[0], "pool_width": size[1]}
    geometry |= {"n_chan": channels, "n_filt": channels}
    shape = layer.output.height, layer.output.width, channels
    if size == (geometry["stride_height"], geometry["stride_width"]):
        return chain.layer("MaxPooling2D", source, shape, source.range, constants=geometry)
    return chain.kernel(
        "overlapping_max_pool",
        [source],
        source.range,
        shape=shape,
        constants=geometry,
        types={"accum": source.range},
    )


def _reuse_factor(chain: Chain, n_in: int, n_out: int, weights: int) -> int:
    """Of those that hls4ml allows, the nearest to the fold's cycles for all the layer's weights."""
    fold = chain.fold
    wanted = weights / (fold.pe * fold.simd * fold.taps * fold.pixels)
    allowed = {*_divisors(n_in), *(n_in * part for part in _divisors(n_out))}
    return min(sorted(allowed), key=lambda factor: max(factor / wanted, wanted / factor))


def _divisors(n: int) -> list[int]:
    return [d for small in range(1, isqrt(n) + 1) if n % small == 0 for d in (small, n // small)]
