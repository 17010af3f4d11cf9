"""The layers that bring a stream's codes into any other order."""

import math
from collections.abc import Iterator

import numpy as np

from nnef_fpga.quant import network as net
from nnef_fpga.quant.lower.values.builder import Builder, Frame, frame_of, is_wide
from nnef_fpga.quant.lower.values.layout import PADDING, Index, is_identity
from nnef_fpga.quant.lower.values.problems import NeedsFormat, Refusal
from nnef_fpga.quant.network import Ints, Stream


def route(builder: Builder, source: Stream, wanted: Index, fill: Ints | None = None) -> Stream:
    """A stream whose frame holds the source's codes at the positions `wanted[y, x, channel]`.

    Padding takes `fill`, which has one code for each wanted channel.
    """
    frame = (wanted.shape[0], wanted.shape[1], wanted.shape[2])
    if is_wide(source):
        return _route_terms(builder, builder.sum_of(source), wanted)
    if is_identity(wanted, source.pixels * source.channels):
        return _reshape(builder, source, frame)
    fill = np.full(frame[2], source.low) if fill is None else fill
    empty = np.asarray((wanted < 0).all(axis=(0, 1)))
    if empty.any():
        return _with_constant_channels(builder, source, wanted, fill, empty)
    for before, after in _cuts(frame_of(source), frame):
        fills = np.resize(fill, math.lcm(frame[2], after[2])).reshape(-1, after[2])
        parts = _separate(wanted.reshape(after), before)
        if parts is not None and (fills == fills[0]).all():
            rows, columns, channels = parts
            stream = _select(builder, _reshape(builder, source, before), channels)
            return _reshape(builder, _resample(builder, stream, rows, columns, fills[0]), frame)
    raise Refusal("pads a tensor whose format varies along an axis that is not sent last")


def _route_terms(builder: Builder, total: net.Add, wanted: Index) -> Stream:
    """A sum that is too wide to send is taken again, after each of its terms has been moved."""
    multipliers = total.multipliers[:, wanted % total.output.channels]
    if wanted.min() < 0 or (multipliers != multipliers[:, :1, :1]).any():
        raise NeedsFormat
    terms = [route(builder, stream, wanted) for stream in total.inputs]
    return builder.accumulate(net.Add, terms, wanted.shape, multipliers=multipliers[:, 0, 0])


def _cuts(source: Frame, target: Frame) -> Iterator[tuple[Frame, Frame]]:
    """Ways to cut both frames into pixels, the cheapest first. The last fits every order."""
    have, want = math.prod(source), math.prod(target)
    yield source, target
    for height, width, _ in (source, target):
        if have % (height * width) == want % (height * width) == 0:
            yield (
                (height, width, have // (height * width)),
                (height, width, want // (height * width)),
            )
    shared = math.gcd(source[2], target[2])
    for block in (n for n in range(shared, 0, -1) if shared % n == 0):
        for height in dict.fromkeys([math.gcd(source[0], target[0]), 1]):
            yield (height, have // height // block, block), (height, want // height // block, block)


def _separate(wanted: Index, source: Frame) -> tuple[Ints, Ints, Ints] | None:
    """The source's row for each row, and likewise columns and channels, if that says it all."""
    y, x, _ = np.unravel_index(wanted.argmax(), wanted.shape)
    _, width, depth = source
    down, across = wanted[:, x, 0].astype(np.int64), wanted[y, :, 0].astype(np.int64)
    rows = np.where(down < 0, PADDING, down // (width * depth))
    columns = np.where(across < 0, PADDING, across // depth % width)
    channels = wanted[y, x].astype(np.int64) % depth
    for row, line in zip(rows, wanted, strict=True):
        expected = (row * width + columns[:, None]) * depth + channels
        if not np.array_equal(
            line, np.where((row < 0) | (columns[:, None] < 0), PADDING, expected)
        ):
            return None
    return rows, columns, channels


def _with_constant_channels(
    builder: Builder, source: Stream, wanted: Index, fill: Ints, empty: Index
) -> Stream:
    codes = np.broadcast_to(fill[empty], (*wanted.shape[:2], int(empty.sum())))
    padding = constant(builder, codes, source.low, source.high)
    if empty.all():
        return padding
    joined = concatenate(
        builder, [route(builder, source, wanted[..., ~empty], fill[~empty]), padding]
    )
    return _select(builder, joined, np.argsort(np.argsort(empty, kind="stable")))


def constant(builder: Builder, codes: Ints, low: int, high: int) -> Stream:
    output = builder.stream("constant", codes.shape, low, high)
    return builder.add(net.Constant((), output, np.array(codes, dtype=np.int64)))


def concatenate(builder: Builder, parts: list[Stream]) -> Stream:
    if len(parts) == 1:
        return parts[0]
    frame = parts[0].height, parts[0].width, sum(part.channels for part in parts)
    low, high = min(part.low for part in parts), max(part.high for part in parts)
    return builder.add(net.Concat(tuple(parts), builder.stream("concat", frame, low, high)))


def _reshape(builder: Builder, source: Stream, frame: Frame) -> Stream:
    producer = builder.layers.get(source.name)
    if frame_of(source) != frame and isinstance(producer, net.Reshape):
        source = producer.inputs[0]
    if frame_of(source) == frame:
        return source

    def make() -> Stream:
        output = builder.stream("reshape", frame, source.low, source.high)
        return builder.add(net.Reshape((source,), output))

    return builder.shared((source, frame), make)


def _select(builder: Builder, source: Stream, channels: Ints) -> Stream:
    if is_identity(channels, source.channels):
        return source

    def make() -> Stream:
        frame = source.height, source.width, len(channels)
        output = builder.stream("channels", frame, source.low, source.high)
        return builder.add(net.SelectChannels((source,), output, channels))

    return builder.shared((source, channels.tobytes()), make)


def _resample(builder: Builder, source: Stream, rows: Ints, columns: Ints, fill: Ints) -> Stream:
    if is_identity(rows, source.height) and is_identity(columns, source.width):
        return source

    def make() -> Stream:
        frame = len(rows), len(columns), source.channels
        output = builder.stream("resample", frame, source.low, source.high)
        return builder.add(net.Resample((source,), output, rows, columns, fill))

    return builder.shared((source, rows.tobytes(), columns.tobytes(), fill.tobytes()), make)
