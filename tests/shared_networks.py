"""Random integer networks that a shared engine can run, and random engines to run them."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
from random_layers import WEIGHTS, draw_window, pick, upto

from nnef_fpga.boards.board import DdrTiming
from nnef_fpga.hw.shared.config import Engine
from nnef_fpga.quant import network as net
from nnef_fpga.quant.reference import accumulate, evaluate_layer

DDR = DdrTiming(bytes_per_cycle=14, latency_cycles=40)
CODES = [(-128, 127)] * 4 + [(0, 255), (0, 255), (0, 15), (-2, 1)]


def draw_engine(rng, **fixed):
    """With so little memory that most networks are cut into parts."""
    drawn = {
        "lanes": pick(rng, [8, 8, 16, 32]),
        "slots": pick(rng, [1, 2, 3, 3, 3]),
        "tile_pixels": pick(rng, [8, 32, 100, 512]),
        "memory_words": pick(rng, [512, 640, 1024, 4096]),
        "products": True,
    }
    return Engine(**drawn | fixed)


class Sketch:
    """A network under way, with one frame of every stream, to which its roundings are scaled."""

    def __init__(self, rng, height, width, channels, codes=CODES[0]):
        self.rng, self.layers = rng, []
        self.input = net.Stream("input", height, width, channels, *codes)
        self.frames = {"input": self.codes(self.input, (1, height, width, channels))}

    def codes(self, stream, shape):
        return self.rng.integers(stream.low, stream.high + 1, shape)

    def like(self, source, **changes):
        return replace(source, name=f"layer{len(self.layers)}", **changes)

    def recoded(self, source, **changes):
        low, high = pick(self.rng, CODES)
        return self.like(source, low=low, high=high, **changes)

    def add(self, layer):
        self.layers.append(layer)
        inputs = [self.frames[stream.name] for stream in layer.inputs]
        self.frames[layer.name] = evaluate_layer(layer, inputs)
        return layer.output

    def rounded(self, layer, alike=False):
        sums, out = accumulate(layer, [self.frames[s.name] for s in layer.inputs]), layer.output
        spread = max(int(np.ptp(sums)), 40)
        gains = np.resize(self.rng.integers(900, 2000, 1 if alike else out.channels), out.channels)
        slopes = [Fraction(int(gain) * (out.high - out.low), 1000 * spread) for gain in gains]
        offsets = [Fraction(out.high + out.low, 2) - s * int(sums.mean()) for s in slopes]
        bounds = (out.low,) * out.channels, (out.high,) * out.channels
        return self.add(replace(layer, rounding=net.Linear(tuple(slopes), tuple(offsets), *bounds)))

    def filter(self, x, channels, size=1, stride=1, weights=(-128, 127)):
        """A convolution with even padding; a depthwise one if `channels` is None."""
        window = net.Window((size, size), (stride, stride), (1, 1), (size // 2, size // 2))
        height, width = (-(-extent // stride) for extent in (x.height, x.width))
        output = self.like(x, height=height, width=width, channels=channels or x.channels)
        shape = (output.channels, size, size, *[x.channels] * bool(channels))
        drawn = self.rng.integers(weights[0], weights[1] + 1, shape)
        fill = np.full(x.channels, self.codes(x, ()))
        kind = net.Conv if channels else net.Depthwise
        return self.rounded(kind((x,), output, window, fill, None, drawn))

    def sum(self, *inputs):
        most = pick(self.rng, [100, 1 << 24])
        multipliers = self.rng.integers(most // 3, most, (len(inputs), 1))
        spread = np.repeat(multipliers, inputs[0].channels, axis=1)
        return self.rounded(net.Add(inputs, self.recoded(inputs[0]), spread, None), alike=True)

    def network(self, *outputs):
        def view(stream):
            shape = stream.height, stream.width, stream.channels
            return net.View(stream.name, (1, *shape), None, stream, shape, (0, 1, 2))

        return net.IntegerNetwork(
            (view(self.input),), tuple(map(view, outputs)), tuple(self.layers)
        )


def _windowed(s, x):
    rng = s.rng
    window, (height, width) = draw_window(rng, x)
    kind = pick(rng, ["conv", "conv", "conv", "depthwise", "depthwise", "sum", "max"])
    channels = upto(rng, 40) if kind == "conv" else x.channels
    output = s.recoded(x, height=height, width=width, channels=channels)
    fill = np.resize(s.codes(x, pick(rng, [1, 1, 1, x.channels])), x.channels)
    common = (x,), output, window, fill, None
    if kind == "max":
        return s.add(
            replace(net.Pool(*common, kind), output=replace(output, low=x.low, high=x.high))
        )
    if kind == "sum":
        return s.rounded(net.Pool(*common, kind))
    least, most = pick(rng, [*WEIGHTS, (-1000, 1000)])
    shape = (channels, *window.size, *[x.channels] * (kind == "conv"))
    weights = rng.integers(least, most + 1, shape)
    return s.rounded((net.Conv if kind == "conv" else net.Depthwise)(*common, weights))


def _branch(s, x):
    """Another stream of the same shape and codes."""
    if s.rng.random() < 0.15:
        return s.add(net.Constant((), s.like(x), s.codes(x, (x.height, x.width, x.channels))))
    wide = s.filter(x, upto(s.rng, 40))
    return s.filter(s.filter(wide, None, 3), x.channels)


def _junction(s, x):
    other, kind = _branch(s, x), pick(s.rng, ["sum", "sum", "sum", "product", "max", "min"])
    if kind == "sum":
        return s.sum(*[x, pick(s.rng, [other, _table(s, other)]), other][: pick(s.rng, [2, 2, 3])])
    if kind == "product":
        zeros = s.codes(x, (2, x.channels))
        return s.rounded(net.Multiply((x, other), s.recoded(x), zeros, None))
    return s.add(net.Extremum((x, other), s.like(x), kind))


def _table(s, x):
    output = s.recoded(x)
    entries = s.codes(output, (pick(s.rng, [1, 1, x.channels]), x.high - x.low + 1))
    return s.add(net.Table((x,), output, entries))


def _concat(s, x):
    other = s.filter(x, upto(s.rng, 20), 3)
    return s.add(net.Concat((other, x), s.like(x, channels=other.channels + x.channels)))


def _select(s, x):
    indices = s.rng.integers(x.channels, size=upto(s.rng, 20))
    return s.add(net.SelectChannels((x,), s.like(x, channels=len(indices)), indices))


def _resample(s, x):
    def axis(extent):
        plain = np.arange(extent)
        padded = np.pad(plain, (1, 2), constant_values=-1)
        return pick(
            s.rng, [plain.repeat(2)[:30], padded, np.pad(plain, 2, "symmetric"), plain[::2]]
        )

    rows, columns = axis(x.height), axis(x.width)
    output = s.like(x, height=len(rows), width=len(columns))
    return s.add(net.Resample((x,), output, rows, columns, s.codes(x, x.channels)))


def _reshape(s, x):
    def factor(number, most):
        return pick(s.rng, [n for n in range(1, most + 1) if number % n == 0][-3:])

    channels = factor(x.pixels * x.channels, 50)
    height = factor(x.pixels * x.channels // channels, 12)
    width = x.pixels * x.channels // channels // height
    return s.add(net.Reshape((x,), s.like(x, height=height, width=width, channels=channels)))


def _reduce(s, x):
    if x.pixels > 200 or s.rng.random() < 0.3:
        return s.rounded(net.ChannelReduce((x,), s.recoded(x, channels=1), "sum", None))
    function = pick(s.rng, ["sum", "max", "min"])
    return s.rounded(net.GlobalPool((x,), s.recoded(x, height=1, width=1), function, None))


_STEPS = [_windowed] * 6 + [_junction] * 3 + [_table, _table, _concat, _select, _resample]
_STEPS += [_reshape, _reduce]


def draw_network(rng):
    """A network, and one frame `[1, height, width, channels]` of each of its streams, by name."""
    channels = pick(rng, [1, 3, 3, upto(rng, 40)])
    s = Sketch(rng, upto(rng, 20), upto(rng, 24), channels, pick(rng, CODES))
    streams = [s.input]
    for _ in range(upto(rng, 5)):
        streams.append(pick(rng, _STEPS)(s, streams[-1]))
    return s.network(*dict.fromkeys([streams[-1], pick(rng, [streams[-1], *streams])])), s.frames
