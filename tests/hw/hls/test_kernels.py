"""Every kind of layer against the reference. They share one network, as a compile takes seconds."""

import re
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from random_layers import with_rounding

from nnef_fpga.flow.files import write_files
from nnef_fpga.hw.hls import project
from nnef_fpga.hw.plan import Fold
from nnef_fpga.quant import network as net
from nnef_fpga.quant.accumulators import accumulator_bounds
from nnef_fpga.quant.errors import InputError
from nnef_fpga.sim.rtl import hls

pytest.importorskip("hls4ml")

X = net.Stream("x", 5, 6, 3, -128, 127)
Y = net.Stream("y", 5, 6, 3, 0, 3)


def view(stream, name=None):
    shape = stream.height, stream.width, stream.channels
    return net.View(name or stream.name, (1, *shape), None, stream, shape, (0, 1, 2))


def network(inputs, layers):
    """Whatever no layer reads is an output."""
    read = {stream.name for layer in layers for stream in layer.inputs}
    ends = [view(layer.output) for layer in layers if layer.name not in read]
    return net.IntegerNetwork(tuple(map(view, inputs)), tuple(ends), tuple(layers))


def generate(network, folds=None):
    return project.generate(network, folds or {}, part="xc7z020clg400-1", clock_mhz=100)


def every_layer(rng):
    layers = []

    def add(layer):
        layers.append(layer)
        return layer.output

    def rounded(layer):
        return add(with_rounding(rng, layer))

    def like(name, source=X, **changes):
        return replace(source, name=name, **changes)

    def ints(low, high, *shape):
        return rng.integers(low, high + 1, shape)

    def windowed(kind, name, source, extents, last, **window):
        output = like(name, height=extents[0], width=extents[1])
        return kind((source,), output, net.Window(**window), ints(-128, 127, 3), None, last)

    same = {"size": (3, 3), "before": (1, 1)}
    weights = ints(-127, 127, 3, 2, 3, 3)
    gaps = {"size": (2, 3), "dilation": (2, 1), "before": (1, 1)}
    a = rounded(windowed(net.Conv, "a", X, (5, 6), weights, **gaps))
    b = rounded(windowed(net.Depthwise, "b", a, (5, 6), ints(-2, 1, 3, 3, 3), **same))
    one_row = {"size": (1, 2), "stride": (2, 3), "before": (0, -1)}
    rounded(windowed(net.Conv, "one row", a, (3, 2), ints(-9, 9, 3, 1, 2, 3), **one_row))
    rounded(windowed(net.Pool, "mean", a, (3, 2), "sum", size=(1, 3), stride=(2, 2)))
    add(windowed(net.Pool, "overlap", a, (3, 3), "max", stride=(2, 2), **same))
    add(windowed(net.Pool, "apart", a, (2, 2), "max", size=(2, 2), stride=(3, 3)))

    c = rounded(net.Add((X, b, Y), like("c"), ints(-(2**26), 2**26, 3, 3), None))
    d = rounded(net.Multiply((c, c), like("d"), ints(-20, 20, 2, 3), None))
    e = add(net.Extremum((b, Y), like("e", high=3), "min"))
    add(net.Table((e, Y), like("pairs"), ints(-128, 127, 3, 132, 4)))
    f = add(net.Table((d,), like("f"), ints(-128, 127, 1, 256)))
    stairs = net.Staircase(np.sort(ints(-500, 500, 3, 6)), ints(-128, 127, 3, 7))
    add(net.Add((f,), like("stairs"), ints(2, 3, 1, 3), stairs))
    factors = ints(-5, 5, 3), ints(1, 3, 5), ints(1, 3, 6)
    rounded(net.PositionScale((f,), like("position"), *factors, None))
    powers = np.round(2**16 * np.exp(-np.arange(256) / 40)).astype(np.int64)
    add(net.Softmax((f,), like("softmax"), powers, Fraction(2561, 10), -128))

    rows, columns = np.array([2, 1, 0, -1, 1, 3, 3]), np.array([5, -1, 0, 0, 2])
    g = add(net.Resample((b,), like("g", height=7, width=5), rows, columns, ints(-9, 9, 3)))
    h = add(net.SelectChannels((g,), like("h", g, channels=4), np.array([2, 0, 0, 1])))
    i = add(net.Concat((g, h, g), like("i", g, channels=10)))
    j = add(net.Reshape((i,), like("j", height=5, width=5, channels=14)))
    for function, high in (("argmax", 13), ("argmin", 13)):
        add(
            net.ChannelReduce((j,), like(function, j, channels=1, low=0, high=high), function, None)
        )
    rounded(net.ChannelReduce((j,), like("total", j, channels=1), "sum", None))
    k = add(net.GlobalPool((c,), like("k", height=1, width=1), "max", None))
    rounded(net.GlobalPool((c,), like("average", k), "sum", None))
    dense = windowed(net.Conv, "accumulators", k, (1, 1), ints(-(2**30), 2**30, 3, 1, 1, 3))
    low, high = accumulator_bounds(dense)
    add(replace(dense, output=like(dense.name, k, low=int(low.min()), high=int(high.max()))))
    return network([X, Y], layers)


@pytest.mark.slow
def test_every_kind_of_layer_is_exact(tmp_path):
    rng = np.random.default_rng(0)
    whole = every_layer(rng)
    twice = view(whole.outputs[0].stream, "twice")
    whole = replace(whole, outputs=(*whole.outputs, twice, view(Y, "through")))
    made = generate(whole, {"a": Fold(pe=3, simd=3), "b": Fold(taps=3), "mean": Fold(pe=9)})
    write_files(tmp_path, made.files)
    codes = {s.name: rng.integers(s.low, s.high + 1, (20, 5, 6, 3)) for s in (X, Y)}
    outcome = hls.simulate(tmp_path, made.record, whole, codes, print)
    assert (outcome.mismatches, outcome.first_mismatch) == (0, None)
    assert np.array_equal(outcome.outputs["through"], codes["y"])
    assert all(len(np.unique(frames)) > 2 for frames in outcome.outputs.values())


@pytest.mark.parametrize(
    ("fold", "reuse_factor"),
    [
        (Fold(), 108),
        (Fold(simd=3), 27),
        (Fold(pe=2), 54),
        (Fold(pe=4, simd=3), 9),
        (Fold(pe=4, simd=3, taps=9, pixels=2), 1),
    ],
)
def test_the_reuse_factor_follows_the_fold(fold, reuse_factor):
    output = net.Stream("c", 3, 4, 4, -(2**15), 2**15)
    fill, weights = np.zeros(3, np.int64), np.ones((4, 3, 3, 3), np.int64)
    conv = net.Conv((X,), output, net.Window((3, 3)), fill, None, weights)
    made = generate(network([X], [conv]), {"c": fold})
    assert made.record.layers["c"].reuse_factor == reuse_factor
    assert f"reuse_factor = {reuse_factor};".encode() in made.files["firmware/parameters.h"]


def test_names_stay_out_of_the_code():
    names = 'a"); evil(\n', "A", "a", "ü"
    made = generate(network([X], [net.Reshape((X,), replace(X, name=name)) for name in names]))
    ports = [port.name for port in made.record.outputs.values()]
    assert ports == ["out0_a_evil", "out1_A", "out2_a", "out3"]
    assert not any(b"; evil" in content for content in made.files.values())


def refused_networks():
    out, zeros = replace(X, name="it"), np.zeros((5, 6, 3), np.int64)
    dilated = net.Window((3, 3), dilation=(2, 2), before=(2, 2))
    copies = [net.Reshape((out,), replace(X, name=f"copy{n}")) for n in range(8)]
    wide = replace(out, high=2**30)
    return {
        "recurrent state": network([X], [net.State((X,), out, zeros)]),
        "a dilated max pool": network(
            [X], [net.Pool((X,), out, dilated, zeros[0, 0], None, "max")]
        ),
        "a constant": network([], [net.Constant((), out, zeros)]),
        "the plug-in operation f": network([X], [net.CustomLayer((X,), out, "f", {}, (), None)]),
        "a tensor with more than 7": network([out], copies),
        "an input that no output": network([X, out], [net.Reshape((X,), copies[0].output)]),
        "an input of more than 24": network(
            [wide], [net.Reshape((wide,), replace(wide, name="y"))]
        ),
    }


@pytest.mark.parametrize("what", refused_networks())
def test_the_rest_is_refused_by_name(what):
    with pytest.raises(InputError, match=f"^it: the hls4ml back end cannot build {what}"):
        project.check(refused_networks()[what])


@pytest.mark.slow
def test_no_stream_is_wider_than_vitis_allows(tmp_path):
    rng = np.random.default_rng(0)
    x = net.Stream("x", 2, 2, 260, -32768, 32767)
    single = net.Window((1, 1))

    def windowed(kind, name, source, shape, last, window=single):
        output = net.Stream(name, shape[0], *shape, x.low, x.high)
        return kind((source,), output, window, np.zeros(source.channels, np.int64), None, last)

    def weighted(kind, name, source, shape, *sizes):
        weights = rng.integers(-127, 128, (shape[1], 1, 1, *sizes))
        layer = windowed(kind, name, source, shape, weights)
        each = Fraction(1, 2**21), Fraction(0), -128, 127
        return replace(layer, rounding=net.Linear(*((value,) * shape[1] for value in each)))

    pool = windowed(net.Pool, "pool", x, (1, 260), "max", net.Window((2, 2), stride=(2, 2)))
    layers = [
        weighted(net.Conv, "conv", x, (2, 140), 260),
        weighted(net.Depthwise, "depthwise", x, (2, 260)),
        pool,
        weighted(net.Conv, "dense", pool.output, (1, 258), 260),
    ]
    whole = network([x], layers)
    made = generate(whole)
    types = re.findall(
        r"array<ap_u?int<(\d+)>, (\d+)\*1>", made.files["firmware/defines.h"].decode()
    )
    assert 3000 < max(int(bits) * int(lanes) for bits, lanes in types) <= 4096
    assert made.record.inputs["x"].lanes == 130
    write_files(tmp_path, made.files)
    codes = {"x": rng.integers(x.low, x.high + 1, (2, 2, 2, 260))}
    assert hls.simulate(tmp_path, made.record, whole, codes, print).mismatches == 0
