"""Formats whose ties go to even or odd codes: exact in the lowering, and the same as NNEF."""

import itertools
import random
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from exact_evaluator import each
from exact_graphs import Sketch, activation, junction, product, reduction
from hypothesis import given, settings
from hypothesis import strategies as st
from nnef_text import save

from nnef_fpga.flow import nnef
from nnef_fpga.flow.nnef import ties
from nnef_fpga.quant import formats, real
from nnef_fpga.quant import graph as g
from nnef_fpga.quant import network as net
from nnef_fpga.quant.lower import lower
from nnef_fpga.quant.reference import evaluate, from_frames


class TiedSketch(Sketch):
    def fitted(self, reals, axis=None):
        format = super().fitted(reals, axis)
        scale = 2 ** np.round(np.log2(format.scale))
        return replace(format, scale=scale, ties=self.random.choice(["even", "odd"]))

    def noise(self, shape):
        return each(Fraction, self.numbers.integers(-8, 9, shape) / 4)


def tied_case(rng):
    s = TiedSketch(rng)
    x = s.input((1, *(rng.randint(1, 4) for _ in range(3))))
    for _ in range(rng.randint(1, 3)):
        x = rng.choice([activation, junction, product, reduction])(s, x) or x
    if s.tensors[x].format is None:
        x = s.call("copy", x, format=s.fitted(s.reals[x]))
    return s.case([x])


def codes_of(graph, inputs):
    network = lower(graph)
    (view,) = network.outputs
    return from_frames(view, evaluate(network, inputs)[view.stream.name])


def linear(scale, zero=0, bits=8, ties="up"):
    ones = (1, 1)
    return formats.ZeroPoint(np.full(ones, zero), np.full(ones, scale), bits, True, False, ties)


def requantizer(given, wanted, factor=1.0):
    """A graph of all the codes of one format, times a factor, in another."""
    low, high = formats.code_range(given)
    at, shape = g.Position("graph.nnef", 1), (1, high - low + 1)
    tensors = [
        g.Tensor("x", shape, at, given),
        g.Tensor("%factor", (), at, None, True, np.array(factor)),
        g.Tensor("y", shape, at, wanted),
    ]
    node = g.Node(g.Elementwise("mul"), ("x", "%factor"), "y", "mul", at)
    return g.Graph("ties", ("x",), ("y",), {t.name: t for t in tensors}, (node,))


@settings(max_examples=30)
@given(st.integers(0, 2**32).map(random.Random))
def test_random_graphs_are_exact(rng):
    case = tied_case(rng)
    assert np.array_equal(codes_of(case.graph, case.inputs), *case.expected.values())


@pytest.mark.parametrize("rule", ["even", "odd"])
def test_every_accumulator_rounds_as_numpy_does(rule):
    x = np.arange(-1024, 1024)[None]
    factors = [1 / 2, -1 / 4, 3 / 8, 1 / 1024, 0.0, 5 / 2]
    for factor, zero, bits in itertools.product(factors, [0, -3], [3, 8]):
        graph = requantizer(linear(1.0, bits=11), linear(1.0, zero, bits, rule), factor)
        tensors = {n: replace(t, shape=t.shape and (1, 1)) for n, t in graph.tensors.items()}
        rounded = np.rint(x * factor) if rule == "even" else np.rint(x * factor + 1) - 1
        expected = np.clip(rounded + zero, *formats.code_range(graph.tensors["y"].format))
        assert np.array_equal(codes_of(replace(graph, tensors=tensors), {"x": x.T}), expected.T)
        assert np.array_equal(formats.quantize(graph.tensors["y"].format, x * factor), expected)


def test_a_line_that_meets_no_tie_costs_nothing_more():
    wanted = linear(float(np.float32(5.3)), ties="even")
    (layer,) = lower(requantizer(linear(1.0, bits=11), wanted)).layers
    assert isinstance(layer.rounding, net.Linear)


@pytest.mark.parametrize("seed", range(8))
def test_the_spelling_in_nnef_means_the_same_and_reads_back(tmp_path, seed):
    case = tied_case(random.Random(seed))
    graph, plain = case.graph, ties.spelled_out(case.graph)
    assert {getattr(t.format, "ties", "up") for t in plain.tensors.values()} == {"up"}
    rng = np.random.default_rng(seed)
    inputs = {
        name: rng.integers(-64, 64, (4, *graph.tensors[name].shape))
        * (graph.tensors[name].format.scale / 2)
        for name in graph.inputs
    }
    (output,) = graph.outputs
    assert np.array_equal(*(real.evaluate(each, inputs)[output] for each in (graph, plain)))

    again = nnef.read(save(tmp_path, nnef.write_files(graph)))
    for name in (*graph.inputs, output):
        assert again.tensors[name].format.ties == graph.tensors[name].format.ties
    assert np.array_equal(codes_of(again, case.inputs), case.expected[output])
    assert len(lower(again).layers) == len(lower(graph).layers)
    pytest.importorskip("nnef").load_graph(str(tmp_path))
