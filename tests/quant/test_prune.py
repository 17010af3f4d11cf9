"""Pruning changes no code, and removes what it should."""

from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nnef_fpga.quant import network as net
from nnef_fpga.quant.prune import prune
from nnef_fpga.quant.ranges import channel_ranges
from nnef_fpga.quant.reference import evaluate

LOW, HIGH = -4, 3


def view(stream):
    shape = (stream.height, stream.width, stream.channels)
    return net.View(stream.name, (1, *shape), None, stream, shape, (0, 1, 2))


class RandomLayers:
    """Grows a network that is rich in zero weights, saturated channels and forks."""

    def __init__(self, rng):
        self.rng = rng
        self.input = net.Stream("x", 4, 4, 3, LOW, HIGH)
        self.layers = []

    def codes(self, *shape):
        return self.rng.integers(LOW, HIGH + 1, shape)

    def sparse(self, *shape):
        """Weights of which whole filters and whole input channels are zero."""
        weights = self.rng.integers(-2, 3, shape)
        weights[self.rng.random(shape[0]) < 0.3] = 0
        weights[..., self.rng.random(shape[-1]) < 0.2] = 0
        return weights

    def rounding(self, channels):
        if self.rng.random() < 0.3:
            thresholds = np.sort(self.rng.integers(-12, 12, (channels, 3)))
            return net.Staircase(thresholds, self.codes(channels, 4))
        slopes = self.rng.choice([-3, -1, 1, 2, 5], channels).tolist()
        offsets = self.rng.choice([-9000, -7, 0, 1, 5, 9000], channels).tolist()
        return net.Linear(
            tuple(Fraction(slope, 7) for slope in slopes),
            tuple(Fraction(offset, 3) for offset in offsets),
            (LOW,) * channels,
            (HIGH,) * channels,
        )

    def window(self, x):
        size, before = int(self.rng.integers(1, 4)), int(self.rng.integers(0, 2))
        dilation = (1, int(self.rng.integers(1, 3)))
        return net.Window((size, size), (1, 1), dilation, (before, before)), self.codes(x.channels)

    def put(self, kind, inputs, *fields, like=None, **changes):
        output = replace(like or inputs[0], name=f"t{len(self.layers)}", **changes)
        self.layers.append(kind(tuple(inputs), output, *fields))
        return output

    def conv(self, x, channels=None):
        channels = channels or int(self.rng.integers(1, 6))
        window, fill = self.window(x)
        weights = self.sparse(channels, *window.size, x.channels)
        return self.put(
            net.Conv, [x], window, fill, self.rounding(channels), weights, channels=channels
        )

    def exact_conv(self, x):
        weights = self.sparse(3, 1, 1, x.channels)
        wide = {"channels": 3, "low": -8 * x.channels, "high": 8 * x.channels}
        sums = self.put(net.Conv, [x], net.Window(), self.codes(x.channels), None, weights, **wide)
        return self.put(net.Add, [sums], self.codes(1, 3), self.rounding(3), low=LOW, high=HIGH)

    def grow(self, x):
        c, rng = x.channels, self.rng
        window, fill = self.window(x)
        rounding = self.rounding(c)
        rows, columns = rng.integers(-1, x.height, x.height), rng.integers(0, x.width, x.width)

        def pair():
            return [x, self.conv(x, c)]

        def concat():
            other = self.conv(x)
            return self.put(net.Concat, [x, other], channels=c + other.channels)

        steps = [
            lambda: self.conv(x),
            lambda: self.exact_conv(x),
            lambda: self.put(
                net.Depthwise, [x], window, fill, rounding, self.sparse(c, *window.size)
            ),
            lambda: self.put(net.Pool, [x], window, fill, rounding, "sum"),
            lambda: self.put(net.Pool, [x], window, fill, None, "max"),
            lambda: self.put(net.GlobalPool, [x], "sum", rounding, height=1, width=1),
            lambda: self.put(net.GlobalPool, [x], "min", None, height=1, width=1),
            lambda: self.put(net.ChannelReduce, [x], "max", None, channels=1),
            lambda: self.put(net.Add, pair(), self.codes(2, c), rounding),
            lambda: self.put(net.Multiply, pair(), self.codes(2, c), rounding),
            lambda: self.put(net.Extremum, pair(), str(rng.choice(["max", "min"]))),
            lambda: self.put(net.PositionScale, [x], fill, rows + 2, columns + 1, rounding),
            lambda: self.put(net.Table, [x], self.codes(rng.choice([1, c]), 8)),
            lambda: self.put(net.Table, pair(), self.codes(rng.choice([1, c]), 8, 8)),
            lambda: self.put(net.Resample, [x], rows, columns, fill),
            lambda: self.put(net.SelectChannels, [x], rng.integers(0, c, 3), channels=3),
            lambda: self.put(net.Reshape, [x], width=1, channels=c * x.width),
            lambda: self.put(net.Reshape, [x], width=c, channels=x.width),
            lambda: self.put(net.State, [x], self.codes(x.height, x.width, c)),
            lambda: self.put(
                net.Extremum,
                [x, self.put(net.Constant, [], self.codes(x.height, x.width, c), like=x)],
                "max",
            ),
            concat,
        ]
        return steps[rng.integers(len(steps))]()


@pytest.mark.slow
@settings(max_examples=300)
@given(st.integers(0, 2**32), st.integers(1, 6))
def test_pruning_changes_no_code(seed, depth):
    random = RandomLayers(np.random.default_rng(seed))
    x = random.conv(random.input)
    for _ in range(depth):
        x = random.grow(x)
    output = random.conv(x)
    network = net.IntegerNetwork((view(random.input),), (view(output),), tuple(random.layers))
    codes = {"x": random.codes(6, 4, 4, 3)}

    expected = evaluate(network, codes)
    for name, (low, high) in channel_ranges(network).items():
        assert ((low <= expected[name]) & (expected[name] <= high)).all()
    once = prune(network)
    for pruned in (once, prune(once)):
        found = evaluate(pruned, codes)
        assert pruned.layers[-1].output == output
        for stream in (layer.output for layer in pruned.layers):
            kept = list(stream.kept or range(stream.channels))
            assert len(kept) == stream.channels > 0
            assert np.array_equal(found[stream.name], expected[stream.name][..., kept])


def two_convolutions(*, fill, before):
    """The middle stream has a live channel, one stuck at 2, and one that is not read."""
    x = net.Stream("x", 3, 3, 1, LOW, HIGH)
    middle = replace(x, name="middle", channels=3)
    y = net.Stream("y", 1 + 2 * before, 1 + 2 * before, 1, -72, 72)
    rounding = net.Linear((Fraction(1),) * 3, (Fraction(2),) * 3, (LOW,) * 3, (HIGH,) * 3)
    weights = np.array([1, 0, 1]).reshape(3, 1, 1, 1)
    first = net.Conv((x,), middle, net.Window(), np.array([0]), rounding, weights)
    window = net.Window((3, 3), before=(before, before))
    second = net.Conv(
        (middle,), y, window, np.full(3, fill), None, np.tile([1, 1, 0], (1, 3, 3, 1))
    )
    return net.IntegerNetwork((view(x),), (view(y),), (first, second), {"middle": view(middle)})


@pytest.mark.parametrize(("fill", "before", "kept"), [(0, 0, (0,)), (2, 1, (0,)), (0, 1, (0, 1))])
def test_a_constant_stays_only_beside_other_padding(fill, before, kept):
    pruned = prune(two_convolutions(fill=fill, before=before))
    assert pruned.layers[0].output.kept == kept
    assert not pruned.views


def test_an_unknown_layer_keeps_its_channels():
    @dataclass(frozen=True, eq=False)
    class Unknown(net.Layer):
        pass

    network = two_convolutions(fill=0, before=0)
    first, second = network.layers
    network = replace(network, layers=(first, Unknown(second.inputs, second.output)))
    assert prune(network).layers == network.layers
