"""The reference of a lowered graph against a naive evaluator in exact rationals."""

import random
import re
from fractions import Fraction

import numpy as np
import pytest
from exact_evaluator import precisely
from exact_graphs import STEPS, MinMaxSketch, Sketch, convolution, random_case
from hypothesis import given, reject, settings
from hypothesis import strategies as st
from mpmath import exp

from nnef_fpga.quant import graph as g
from nnef_fpga.quant import network as net
from nnef_fpga.quant.errors import InputError
from nnef_fpga.quant.formats import Logarithmic, MinMax, ZeroPoint
from nnef_fpga.quant.lower import lower
from nnef_fpga.quant.reference import evaluate, from_frames

RANDOMS = st.integers(0, 2**32).map(random.Random)
SAME = g.Sliding((3, 3), (1, 1), (1, 1), ((1, 1), (1, 1)), "constant")


def check(case, allowed=0):
    network = lower(case.graph)
    streams = evaluate(network, case.inputs)
    for layer in network.layers:
        out, codes = layer.output, streams[layer.name]
        assert codes.shape[1:] == (out.height, out.width, out.channels)
        assert out.low <= codes.min() and codes.max() <= out.high
        if isinstance(layer, net.Windowed | net.Resample):
            assert (
                layer.inputs[0].low <= layer.fill.min() and layer.fill.max() <= layer.inputs[0].high
            )
    for view in network.outputs:
        codes = from_frames(view, streams[view.stream.name])
        assert codes.shape == case.expected[view.name].shape
        assert np.abs(codes - case.expected[view.name]).max() <= allowed
    return network


def kinds(network):
    return [type(layer) for layer in network.layers]


def linear(scale, zero=0, bits=8, rank=4):
    ones = (1,) * rank
    return ZeroPoint(
        np.full(ones, zero), np.full(ones, float(np.float32(scale))), bits, True, False
    )


def min_max(least, most, bits, rank=4):
    bounds = (np.full((1,) * rank, float(np.float32(bound))) for bound in (least, most))
    return MinMax(*bounds, bits, False, False)


@pytest.mark.slow
@settings(max_examples=200)
@given(RANDOMS)
def test_formatted_graphs_are_exact(rng):
    check(random_case(rng))


@pytest.mark.slow
@settings(max_examples=80)
@given(RANDOMS)
def test_partly_formatted_graphs_are_exact_or_refused(rng):
    case = random_case(rng, formatted=0.5)
    try:
        check(case)
    except InputError as error:
        line, name, reason = re.match(r"graph.nnef:(\d+): (\w+) (.*)", str(error)).groups()
        assert case.graph.tensors[name].position.line == int(line)
        assert "too wide" in reason or case.graph.tensors[name].format is None
        reject()


@pytest.mark.slow
@settings(max_examples=60)
@given(RANDOMS)
def test_graphs_with_min_max_formats_are_exact(rng):
    check(random_case(rng, steps=[*STEPS, convolution], sketch=MinMaxSketch))


@pytest.mark.parametrize("step", STEPS, ids=lambda step: step.__name__)
def test_whatever_reads_an_unformatted_min_max_sum_is_exact_or_asks_for_a_format(step):
    for seed in range(5):
        s = MinMaxSketch(random.Random(seed))
        x = s.input((1, 2, 3, 3), min_max(-1.37, 2.1, 8))
        weights = s.constant((2, 2, 3, 3), format=min_max(-1.1, 1.63, 8))
        sums = s.node(g.Conv(SAME, 1), [x, weights], (1, 2, 3, 3), inner=True)
        y = step(s, sums) or sums
        try:
            check(s.case([s.call("copy", y)]))
        except InputError as error:
            assert "no format" in str(error)


@pytest.mark.parametrize("function", ["copy", "abs", "tanh"])
@pytest.mark.parametrize(("bits", "least"), [(2, -1.37), (8, -1.37), (8, -1e-6), (8, 0.3)])
def test_zero_points_between_codes_are_exact_in_filters_and_padding(bits, least, function):
    s = Sketch(random.Random(bits))
    x = s.input((1, 3, 4, 4), min_max(least, 2.1, bits))
    weights = s.constant((2, 3, 3, 3), format=min_max(-1.1, 1.63, bits))
    y = s.node(g.Conv(SAME, 1), [x, weights], (1, 2, 4, 4), inner=True)
    format = linear(2**-12, bits=16) if function == "copy" else linear(0.2, bits=5)
    network = check(s.case([s.call(function, y, format=format)]))
    assert not network.notes
    convolutions = [layer for layer in network.layers if isinstance(layer, net.Conv)]
    assert all(layer.inputs[0].bits == bits for layer in convolutions)
    assert all(np.abs(layer.weights).max() < 2**bits for layer in convolutions)


@pytest.mark.parametrize("bits", [1, 2, 3])
def test_logarithmic_activations_are_exact(bits):
    s = Sketch(random.Random(bits))
    powers = Logarithmic(np.full((1, 1, 1, 1), 3.0), bits)
    x = s.input((1, 2, 3, 3), powers)
    weights = s.constant((2, 2, 3, 3), format=powers)
    y = s.node(g.Conv(SAME, 1), [x, weights], (1, 2, 3, 3), format=powers)
    check(s.case([y, s.call("add", x, y)]))


@pytest.mark.parametrize("function", ["sin", "cos", "abs", "sigmoid", "floor", "sign"])
def test_a_staircase_is_exact_on_every_accumulator(function):
    s = Sketch(random.Random(0))
    every = np.arange(-2048, 2048).reshape(1, 1, 64, 64).astype(object)
    s.inputs.append(s.define([every * Fraction(1, 256)] * 2, linear(1 / 256, bits=12)))
    network = check(s.case([s.call(function, s.inputs[0], format=linear(1 / 16, 3, bits=6))]))
    assert isinstance(network.layers[0].rounding, net.Staircase)


def test_a_stretch_that_lies_flat_on_a_tie_is_settled():
    s = Sketch(random.Random(0))
    x = s.input((1, 1, 8, 8), linear(2**-22, bits=26))
    capped = s.call("min", s.call("abs", x, inner=True), s.literal(0.75), inner=True)
    check(s.case([s.call("mul", capped, s.literal(3), format=linear(0.5))]))


@pytest.mark.parametrize("slope", [0.125, -0.5, 3.0])
def test_a_leaky_relu_of_wide_codes_needs_no_table(slope):
    s = Sketch(random.Random(0))
    x = s.input((1, 2, 4, 4), linear(1e-4, bits=16))
    negative, scaled = (
        s.call("lt", x, s.literal(0), inner=True),
        s.call("mul", x, s.literal(slope), inner=True),
    )
    y = s.call("select", negative, scaled, x, format=linear(2e-4, bits=16))
    assert kinds(check(s.case([y]))) == [net.Add, net.Add, net.Extremum]


def test_any_function_of_two_narrow_tensors_is_a_table():
    s = Sketch(random.Random(0))
    a, b = (s.input((1, 2, 4, 4), linear(0.2, bits=5)) for _ in range(2))
    y = s.call("mul", a, s.call("tanh", b, inner=True))
    assert kinds(check(s.case([y]))) == [net.Table]


def test_large_groups_get_layers_of_their_own():
    s = Sketch(random.Random(0))
    x, weights = s.input((1, 32, 2, 2)), s.constant((32, 16, 3, 3), axis=0)
    network = check(s.case([s.node(g.Conv(SAME, 2), [x, weights], (1, 32, 2, 2))]))
    assert kinds(network) == [net.SelectChannels] * 2 + [net.Conv] * 2 + [net.Concat]
    assert max(layer.output.bits for layer in network.layers) <= 12


def test_a_clamp_after_a_join_moves_into_its_parts():
    s, format = Sketch(random.Random(0)), linear(0.1, 5)
    x = s.input((1, 2, 3, 3))
    parts = [
        s.node(g.Conv(SAME, 1), [x, s.constant((2, 2, 3, 3))], (1, 2, 3, 3), format=format)
        for _ in range(2)
    ]
    y = s.call("max", s.node(g.Concat(1), parts, format=format), s.literal(0), format=format)
    network = check(s.case([y]))
    assert kinds(network) == [net.Conv, net.Conv, net.Concat]
    assert not {layer.name for layer in network.layers} & set(parts)


@pytest.mark.parametrize("axes", [(1,), (2,), (3,), (1, 3)])
def test_constants_may_vary_along_any_axis_of_a_large_tensor(axes):
    s = Sketch(random.Random(0))
    x = s.input((1, 5, 8, 8))
    shape = [n if axis in axes else 1 for axis, n in enumerate(s.shape(x))]
    check(s.case([s.call("mul", x, s.constant(shape, formatted=False))]))


def test_constant_subgraphs_fold_exactly():
    s = Sketch(random.Random(0))
    halves = [s.constant((1, 2, 2, 3), axis=0) for _ in range(2)]
    weights = s.node(g.Concat(0), halves, inner=True)
    weights = s.node(
        g.Pad(((0, 0), (0, 0), (1, 0), (0, 0)), "constant", 0.5),
        [weights],
        (2, 2, 3, 3),
        inner=True,
    )
    weights = s.call("mul", weights, s.constant((2,), formatted=False), inner=True)
    bias = s.node(
        g.Reduce("mean", (2,)),
        [s.call("tanh", s.constant((1, 2, 3)), inner=True)],
        (1, 2, 1),
        inner=True,
    )
    y = s.node(g.Conv(SAME, 1), [s.input((1, 2, 3, 3)), weights], (1, 2, 3, 3), inner=True)
    assert kinds(check(s.case([s.call("add", y, bias)]))) == [net.Conv]


@settings(max_examples=40)
@given(RANDOMS, st.sampled_from([2, 10, 200]), st.sampled_from([4, 8, 12]), st.booleans())
def test_softmax_is_within_one_code(rng, classes, bits, whole_zero):
    s = Sketch(rng)
    x = s.input((1, classes, 2), linear(rng.choice([0.02, 0.3]), rank=3))
    format = (
        linear(2**-bits, -(2 ** (bits - 1)), bits, 3) if whole_zero else min_max(-0.013, 1, bits, 3)
    )
    powers = [np.vectorize(precisely(exp))(reals) for reals in s.reals[x]]
    y = s.define([p / p.sum(axis=1, keepdims=True) for p in powers], format)
    s.nodes.append(g.Node(g.Softmax((1,)), (x,), y, "softmax", s.tensors[y].position))
    (layer,) = check(s.case([y]), allowed=1).layers
    assert int(layer.exponentials.max()).bit_length() <= bits + classes.bit_length() + 2


@pytest.mark.parametrize("function", ["lt", "le", "gt", "ge", "eq", "ne"])
def test_truth_values_need_no_format(function):
    s = Sketch(random.Random(0))
    a, b = (s.input((1, 2, 4, 4), linear(scale, bits=3)) for scale in (0.5, 1.0))
    (view,) = check(s.case([s.call(function, a, b, inner=True)])).outputs
    assert (view.format, view.stream.low, view.stream.high) == (None, 0, 1)


def test_a_choice_between_three_tensors_is_exact():
    s = Sketch(random.Random(0))
    a, b, c = (s.input((1, 2, 4, 4), linear(scale)) for scale in (0.02, 0.03, 0.05))
    check(s.case([s.call("select", s.call("gt", a, s.literal(0.25), inner=True), b, c)]))
