"""Small random layers and folds, with every awkward size and padding."""

import contextlib
from dataclasses import replace
from fractions import Fraction

import numpy as np

from nnef_fpga.hw.engine.matrix import MatrixCircuit
from nnef_fpga.hw.plan import Fold
from nnef_fpga.quant import network as net
from nnef_fpga.quant.accumulators import accumulator_bounds

CODES = [(-128, 127)] * 4 + [(0, 255), (0, 15), (-2, 1), (-32768, 32767)]
WEIGHTS = [(-127, 127)] * 3 + [(-128, 127), (-151, 104), (-8, 7), (-2, 1), (0, 128)]


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def upto(rng, most):
    return int(rng.integers(1, most + 1))


def draw_stream(rng, name):
    return net.Stream(name, upto(rng, 5), upto(rng, 7), upto(rng, 6), *pick(rng, CODES))


def with_rounding(rng, layer):
    """`layer`, scaled so that its codes use their range."""
    low, high = accumulator_bounds(layer)
    output = layer.output
    slopes, offsets = [], []
    for least, most in zip(low.tolist(), high.tolist(), strict=True):
        gain = Fraction(int(rng.integers(900, 3000)), 1000) * pick(rng, [1, 1, -1])
        slopes.append(gain * Fraction(output.high - output.low, max(most - least, 1)))
        offsets.append(Fraction(output.high + output.low - slopes[-1] * (most + least), 2))
    bounds = (output.low,) * output.channels, (output.high,) * output.channels
    return replace(layer, rounding=net.Linear(tuple(slopes), tuple(offsets), *bounds))


def draw_window(rng, source, *, same=False):
    axes = []
    for extent in (source.height, source.width):
        size, stride, dilation = upto(rng, 3), pick(rng, [1, 1, 2, 3]), pick(rng, [1, 1, 2])
        reach = (size - 1) * dilation
        before, after = (int(n) for n in rng.integers(-1, 3, 2))
        count = max((extent + before + after - reach - 1) // stride + 1, 1)
        axes.append(
            (size, 1, dilation, reach // 2, extent)
            if same
            else (size, stride, dilation, before, count)
        )
    *fields, extents = zip(*axes, strict=True)
    return net.Window(*fields), extents


def draw_windowed(rng, source, name, *, same=False):
    window, extents = draw_window(rng, source, same=same)
    kind = pick(rng, ["conv", "conv", "conv", "depthwise", "depthwise", "sum", "max"])
    channels = upto(rng, 6) if kind == "conv" and not same else source.channels
    output = net.Stream(name, *extents, channels, *pick(rng, CODES[:-1]))
    fill = rng.integers(source.low, source.high + 1, pick(rng, [1, 1, source.channels]))
    common = ((source,), output, window, np.resize(fill, source.channels), None)
    least, most = pick(rng, WEIGHTS)
    if kind == "max":
        output = replace(output, low=source.low, high=source.high)
        return replace(net.Pool(*common, "max"), output=output)
    if kind == "sum":
        return with_rounding(rng, net.Pool(*common, "sum"))
    shape = (channels, *window.size, *([source.channels] if kind == "conv" else []))
    weights = np.clip(rng.integers(least * 3 // 2, most * 3 // 2 + 1, shape), least, most)
    return with_rounding(rng, (net.Conv if kind == "conv" else net.Depthwise)(*common, weights))


def draw_fold(rng, circuit):
    """Any fold of a windowed layer that can be built, with room for its full rate."""
    source, output, taps = circuit.source, circuit.layer.output, circuit.layer.window.taps
    pe = upto(rng, output.channels)
    fields = {
        "pe": pe,
        "lanes": pick(rng, [n for n in range(1, pe + 1) if pe % n == 0]),
        "taps": pick(rng, [n for n in range(1, taps + 1) if taps % n == 0]),
        "buffer": pick(rng, ["lut", "bram"]),
        "requantizer": pick(rng, ["lut", "dsp"]),
        "buffer_pixels": 4 * source.pixels + 16 + upto(rng, 9),
    }
    if not isinstance(circuit, MatrixCircuit):
        return Fold(**fields)
    fields |= {
        "taps": upto(rng, min(taps, 3)),
        "simd": 1 if circuit.depthwise else upto(rng, source.channels),
        "weights": pick(rng, ["lut", "bram", "ddr"]),
    }
    fields |= pick(
        rng, [{}, {"pixels": upto(rng, min(output.width, 4))}, {"tile": upto(rng, output.pixels)}]
    )
    if fields["weights"] == "ddr" and Fold(**fields).tile < circuit.least_tile(Fold(**fields)):
        fields["weights"] = "lut"
    if fields["weights"] == "ddr" and rng.random() < 0.7:
        with contextlib.suppress(ValueError):
            circuit.check(Fold(**fields, compressed=True))
            fields["compressed"] = True
    most = circuit.products(Fold(**fields)).most_dsps
    return Fold(**fields, dsps=pick(rng, [most, int(rng.integers(most + 1))]))


def draw_serial_fold(rng, layer):
    """Any fold with `planes` of a small convolution, with room for its full rate."""
    source, channels = layer.inputs[0], layer.output.channels
    pe = max(upto(rng, channels), -(-channels // 8))
    return Fold(
        planes=upto(rng, min(source.bits, pick(rng, [1, 3, 8]))),
        pe=pe,
        lanes=pick(rng, [n for n in range(1, pe + 1) if pe % n == 0]),
        taps=upto(rng, min(layer.window.taps, 3)),
        simd=upto(rng, source.channels),
        buffer=pick(rng, ["lut", "bram"]),
        requantizer=pick(rng, ["lut", "dsp"]),
        buffer_pixels=4 * source.pixels + 16,
    )
