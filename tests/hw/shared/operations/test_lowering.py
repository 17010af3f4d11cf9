"""Which layers become operations, and how the others are refused."""

import random
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from exact_graphs import convolution, junction, movement, pooling, random_case, upsampling
from shared_networks import DDR, Sketch

from nnef_fpga.hw.mixed.split import layer_products
from nnef_fpga.hw.shared.compiler import compile_network, interpret, unsupported
from nnef_fpga.hw.shared.config import Engine
from nnef_fpga.hw.shared.operations.lowering import lower
from nnef_fpga.quant import lower as lowering
from nnef_fpga.quant import network as net
from nnef_fpga.quant import reference
from nnef_fpga.quant.errors import InputError


def sketch(height=5, width=6, channels=9, codes=(-128, 127)):
    return Sketch(np.random.default_rng(0), height, width, channels, codes)


def check(s, output, engine=None):
    compiled = compile_network(s.network(output), engine or Engine(), DDR)
    np.testing.assert_equal(interpret(compiled, s.frames), {output.name: s.frames[output.name][0]})
    return compiled


def wide(s, x, **changes):
    return s.like(x, low=-(1 << 18), high=1 << 18, **changes)


def interpolated(s, x, axis, last=False):
    """Twice as many pixels on an axis, each of two neighbours."""
    extents = [x.height, x.width]
    places, terms = np.arange(2 * extents[axis]), []
    for sources, weights in (
        (places // 2, 3 - places % 2 * 2),
        (places // 2 + 1, 1 + places % 2 * 2),
    ):
        indices, factors = [np.arange(n) for n in extents], [np.ones(n, int) for n in extents]
        indices[axis], factors[axis] = np.minimum(sources, extents[axis] - 1), weights
        shape = s.like(x, height=len(indices[0]), width=len(indices[1]))
        moved = s.add(net.Resample((x,), shape, *indices, np.zeros(x.channels, int)))
        zeros = np.full(x.channels, 7)
        terms.append(s.add(net.PositionScale((moved,), wide(s, moved), zeros, *factors, None)))
    total = net.Add(tuple(terms), wide(s, terms[0]), np.ones((2, x.channels), int), None)
    return s.rounded(replace(total, output=s.recoded(terms[0]))) if last else s.add(total)


def resized(s):
    return interpolated(s, interpolated(s, s.input, 0), 1, last=True)


def test_a_linear_resize_keeps_its_wide_sums_in_the_accumulators():
    s = sketch(codes=(0, 255))
    output = resized(s)
    assert unsupported(s.network(output)) == {}
    check(s, output)


def test_a_resize_is_left_to_the_circuit_that_must_take_its_reader():
    s = sketch()
    x = resized(s)
    best = s.add(net.ChannelReduce((x,), s.like(x, channels=1, low=0, high=8), "argmax", None))
    reasons = unsupported(s.network(best))
    assert reasons[best.name] == "the engine has no argmax over channels"
    assert {layer.name for layer in s.layers if layer.output.bits > 8} | {x.name} < set(reasons)


def test_an_average_may_have_another_divisor_at_the_border():
    s = sketch()
    window, zeros = net.Window((3, 3), before=(1, 1)), np.full(9, -5)
    sums = s.add(net.Pool((s.input,), wide(s, s.input), window, zeros, None, "sum"))
    rows, columns = np.array([3, 2, 2, 2, 3]), np.array([3, 2, 2, 2, 2, 3])
    check(s, s.rounded(net.PositionScale((sums,), s.like(s.input), 9 * zeros, rows, columns, None)))


@pytest.mark.parametrize("function", ["max", "min"])
def test_the_extreme_of_a_pixels_channels(function):
    s = sketch(codes=(0, 255))
    check(s, s.add(net.ChannelReduce((s.input,), s.like(s.input, channels=1), function, None)))


def test_a_first_layer_reads_several_pixels_a_word_also_through_a_table():
    s = sketch(40, 67, 3, (0, 255))
    signed = s.like(s.input, low=-128, high=127)
    x = s.add(net.Table((s.input,), signed, np.arange(-128, 128)[None]))
    compiled = check(s, s.filter(x, 16, 7, 2), Engine(lanes=16))
    use = layer_products(s.layers[1]) / (compiled.layers[1].cycles * 3 * 16 * 16)
    assert compiled.inputs["input"].pixel == 3 and use > 0.3


def test_tables_join_the_layer_before_unless_its_codes_are_wanted():
    s = sketch()
    x = y = s.filter(s.input, 4)
    for _ in range(2):
        y = s.add(net.Table((y,), s.like(y), s.codes(y, (1, 256))))
    assert set(check(s, y).owners) == {x.name}
    assert len(lower(s.network(x, y), Engine()).operations) == 2


def test_codes_that_are_spread_over_a_very_wide_accumulator():
    s = sketch(1, 24, 2400)
    s.frames["input"] = np.linspace(-128, 127, 24).astype(int)[None, None, :, None].repeat(2400, 3)
    weights = np.array([127, -128, 90])[:, None, None, None].repeat(2400, 3)
    slopes = Fraction(1, 333_331), Fraction(-1, 20_000_003), Fraction(1, 1000)
    line = net.Linear(slopes, (Fraction(1, 3),) * 3, (-128,) * 3, (127,) * 3)
    fill, output = np.zeros(2400, int), s.like(s.input, channels=3)
    s.add(net.Conv((s.input,), output, net.Window(), fill, line, weights))
    owners = check(s, output, Engine(lanes=32)).owners
    assert set(owners) == {"layer0"} and len(owners) > 2


def test_a_width_or_an_operation_that_the_engine_lacks_is_refused_by_name():
    s = sketch()
    square = net.Multiply((s.input, s.input), s.like(s.input), np.zeros((2, 9), int), None)
    with pytest.raises(InputError, match=r"layer0 cannot run .* multiplies two tensors"):
        lower(s.network(s.rounded(square)), Engine())
    s = sketch()
    doubled = s.add(
        net.Add((s.input,), s.like(s.input, low=-256, high=254), np.full((1, 9), 2), None)
    )
    assert "9 bits" in unsupported(s.network(doubled))["layer0"]


@pytest.mark.slow
def test_lowered_graphs_give_their_exact_codes():
    engine, checked = Engine(slopes=2, products=True), 0
    for seed in range(24):
        steps = [convolution, junction, movement, pooling, upsampling]
        case = random_case(random.Random(seed), steps=steps)
        network = lowering.lower(case.graph)
        if not unsupported(network):
            compiled, checked = compile_network(network, engine, DDR), checked + 1
            views = {view.stream.name: view for view in network.inputs}
            frames = {n: reference.to_frames(v, case.inputs[v.name])[0] for n, v in views.items()}
            found = interpret(compiled, frames)
            for view in network.outputs:
                expected = reference.to_frames(view, case.expected[view.name])[0]
                np.testing.assert_equal(found[view.stream.name], expected)
    assert checked > 8
