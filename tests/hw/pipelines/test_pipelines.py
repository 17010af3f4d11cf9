"""The layers that are free-running pipelines, on random shapes, formats and folds."""

from fractions import Fraction

import numpy as np
import pytest
from block_bench import check_circuit

from nnef_fpga.hw.pipelines.add import AddCircuit
from nnef_fpga.hw.pipelines.channel_reduce import ChannelReduceCircuit
from nnef_fpga.hw.pipelines.extremum import ExtremumCircuit
from nnef_fpga.hw.pipelines.global_pool import GlobalPoolCircuit
from nnef_fpga.hw.pipelines.multiply import MultiplyCircuit
from nnef_fpga.hw.pipelines.position_scale import PositionScaleCircuit
from nnef_fpga.hw.pipelines.softmax import SoftmaxCircuit
from nnef_fpga.hw.pipelines.table import TableCircuit
from nnef_fpga.hw.plan import Fold
from nnef_fpga.quant import network as net
from nnef_fpga.quant.accumulators import accumulator_bounds

NARROW = [(-8, 7), (0, 3), (-7, 7), (5, 13), (0, 1)]
RANGES = [(-128, 127), (-128, 127), (0, 255), (-32768, 32767), *NARROW[:3]]


def pick(rng, options):
    return options[rng.integers(len(options))]


def streams(rng, count, ranges=RANGES):
    shape = [int(rng.integers(1, most)) for most in (4, 4, 8)]
    return tuple(net.Stream(f"x{n}", *shape, *pick(rng, ranges)) for n in range(count))


def per_channel(rng, draw, channels):
    """Half of the time, one value for all channels."""
    return np.resize(draw(pick(rng, [1, channels])), channels)


def rounded(rng, make, shape):
    """`make(output, rounding)`, with a rounding that spreads its accumulators over the codes."""
    output = net.Stream("y", *shape, *pick(rng, RANGES))
    low, high = accumulator_bounds(make(output, None))
    low, high, channels = int(low.min()), int(high.max()), output.channels
    kind = rng.integers(6)
    if kind == 0:
        return make(net.Stream("y", *shape, low, high), None)
    if kind == 1:
        thresholds = np.sort(rng.integers(low, high + 1, (channels, 9)))
        codes = rng.integers(output.low, output.high + 1, (channels, 10))
        return make(output, net.Staircase(thresholds, codes))
    gains = per_channel(rng, lambda n: rng.uniform(0.7, 3, n) * rng.choice([1, 1, -1], n), channels)
    slopes = np.float32(gains * (output.high - output.low) / max(high - low, 1)).astype(float)
    offsets = (output.low + output.high) / 2 - slopes * (low + high) / 2
    exact = (tuple(map(Fraction, values)) for values in (slopes, offsets))
    return make(output, net.Linear(*exact, (output.low,) * channels, (output.high,) * channels))


def shape_of(stream):
    return stream.height, stream.width, stream.channels


def zero_points(rng, stream):
    return per_channel(rng, lambda n: rng.integers(stream.low, stream.high + 1, n), stream.channels)


def add(rng):
    inputs, most = streams(rng, pick(rng, [1, 2, 2, 3])), pick(rng, [4, 2**24])
    factors = np.array(
        [per_channel(rng, lambda n: rng.integers(-most, most, n), s.channels) for s in inputs]
    )
    return AddCircuit(
        rounded(rng, lambda y, r: net.Add(inputs, y, factors, r), shape_of(inputs[0]))
    )


def multiply(rng):
    inputs = streams(rng, 2)
    zeros = np.array([zero_points(rng, stream) for stream in inputs])
    return MultiplyCircuit(
        rounded(rng, lambda y, r: net.Multiply(inputs, y, zeros, r), shape_of(inputs[0]))
    )


def position_scale(rng):
    (x,) = streams(rng, 1)
    fields = zero_points(rng, x), rng.integers(1, 30, x.height), rng.integers(1, 30, x.width)
    return PositionScaleCircuit(
        rounded(rng, lambda y, r: net.PositionScale((x,), y, *fields, r), shape_of(x))
    )


def global_pool(rng):
    (x,), function = streams(rng, 1), pick(rng, ["sum", "sum", "max", "min"])
    return GlobalPoolCircuit(
        rounded(rng, lambda y, r: net.GlobalPool((x,), y, function, r), (1, 1, x.channels))
    )


def channel_reduce(rng):
    (x,), function = streams(rng, 1), pick(rng, ["sum", "max", "min", "argmax", "argmin"])
    return ChannelReduceCircuit(
        rounded(rng, lambda y, r: net.ChannelReduce((x,), y, function, r), (x.height, x.width, 1))
    )


def extremum(rng):
    a, b = streams(rng, 2)
    function = pick(rng, [max, min])
    output = net.Stream("y", *shape_of(a), function(a.low, b.low), function(a.high, b.high))
    return ExtremumCircuit(net.Extremum((a, b), output, function.__name__))


def table(rng):
    inputs = streams(rng, 2, NARROW) if rng.integers(2) else streams(rng, 1, RANGES[:3] + NARROW)
    output = net.Stream("y", *shape_of(inputs[0]), *pick(rng, RANGES))
    shape = (pick(rng, [1, output.channels]), *(s.high - s.low + 1 for s in inputs))
    return TableCircuit(net.Table(inputs, output, rng.integers(output.low, output.high + 1, shape)))


def softmax(rng):
    (x,) = streams(rng, 1, RANGES[:3] + NARROW)
    output = net.Stream("y", *shape_of(x), *pick(rng, RANGES[:5]))
    steps = np.arange(x.high - x.low + 1)
    powers = np.round(2**14 * np.exp(-steps * rng.uniform(1, 20) / len(steps))).astype(np.int64)
    gain = (output.high - output.low + 1) * pick(rng, [Fraction(1), Fraction(rng.uniform(0.5, 2))])
    zero_point = output.low + pick(rng, [0, 0, -2, 3])
    return SoftmaxCircuit(net.Softmax((x,), output, powers, gain, zero_point))


KINDS = [add, multiply, position_scale, global_pool, channel_reduce, extremum, table, softmax]


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("kind", KINDS)
def test_a_block_equals_the_reference_and_its_model(kind, seed):
    rng = np.random.default_rng(seed)
    circuit = kind(rng)
    fold = pick(rng, list(circuit.folds(10**6)))
    fold = fold.model_copy(update={"buffer": pick(rng, ["lut", "lut", "bram"])})
    assert circuit.resources(fold).lut > 0
    check_circuit(circuit, fold, seed=seed, slack=1)


@pytest.mark.parametrize("style", ["dsp", "lut"])
@pytest.mark.parametrize("code", [0, 64, 86, -75])
def test_a_factor_may_have_a_single_code(code, style):
    a, b = net.Stream("a", 1, 2, 2, -32768, 32767), net.Stream("b", 1, 2, 2, code, code)
    output = net.Stream("y", 1, 2, 2, -(2**23), 2**23 - 1)
    for inputs in (a, b), (b, a):
        layer = net.Multiply(inputs, output, np.zeros((2, 2), np.int64), None)
        check_circuit(MultiplyCircuit(layer), Fold(requantizer=style), frames=2)


def test_softmax_keeps_its_rate_over_many_long_pixels():
    x, y = (net.Stream(name, 2, 3, 27, -128, 127) for name in "xy")
    powers = np.round(2**16 * np.exp(-0.05 * np.arange(256))).astype(np.int64)
    check_circuit(SoftmaxCircuit(net.Softmax((x,), y, powers, Fraction(256), -128)), Fold())


@pytest.mark.parametrize("kind", KINDS)
def test_more_lanes_than_channels_are_refused(kind):
    with pytest.raises(ValueError, match="lanes"):
        kind(np.random.default_rng(0)).check(Fold(lanes=100))


@pytest.mark.parametrize(("cycles", "widest"), [(1, 1100), (2, 1024), (3, 512), (9999, 256)])
@pytest.mark.parametrize("circuit", [AddCircuit, ExtremumCircuit])
def test_hundreds_of_lanes_are_offered_only_where_fewer_are_too_slow(circuit, cycles, widest):
    a, b, y = (net.Stream(name, 1, 1, 1100, 0, 3) for name in "aby")
    total = net.Add((a, b), net.Stream("y", 1, 1, 1100, 0, 6), np.ones((2, 1100), int), None)
    layer = total if circuit is AddCircuit else net.Extremum((a, b), y, "max")
    assert max(fold.lanes for fold in circuit(layer).folds(cycles)) == widest
