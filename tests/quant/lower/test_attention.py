"""Products of two changing matrices, against the naive evaluator in exact rationals."""

import random as randomness

import numpy as np
import pytest
from exact_graphs import Sketch

from nnef_fpga.quant import graph as g
from nnef_fpga.quant import network as net
from nnef_fpga.quant.lower import lower
from nnef_fpga.quant.reference import evaluate, from_frames


def exact_network(case):
    network = lower(case.graph)
    (view,), streams = network.outputs, evaluate(network, case.inputs)
    np.testing.assert_equal(from_frames(view, streams[view.stream.name]), case.expected[view.name])
    return network


def operand(s, shape):
    """A tensor of this shape that is sent in any order, perhaps backwards or with padding."""
    random = s.random
    axes = [0, *random.sample(range(1, len(shape)), len(shape) - 1)]
    x = s.input([shape[axis] for axis in axes])
    x = s.node(g.Transpose(tuple(np.argsort(axes))), [x], inner=True)
    match random.randrange(5):
        case 0:
            return s.node(g.Slice(tuple(range(n)[::-1] for n in shape)), [x], inner=True)
        case 1:
            padding = (*[(0, 0)] * (len(shape) - 1), (1, -1))
            return s.node(g.Pad(padding, "constant", 0.0), [x], shape, inner=True)
        case 2:
            return s.call("mul", x, s.literal(random.choice([0.25, -3])), inner=True)
    return x


@pytest.mark.parametrize("seed", range(24))
def test_any_product_is_exact(seed):
    s = Sketch(random := randomness.Random(seed))
    rows, depth, columns, *batch = (random.randint(2, 4) for _ in range(random.randint(3, 5)))
    swaps = random.random() < 0.5, random.random() < 0.5
    factors = [
        operand(s, (1, *(random.choice([n, n, 1]) for n in batch), *matrix[:: -1 if swap else 1]))
        for matrix, swap in zip([(rows, depth), (depth, columns)], swaps, strict=True)
    ]
    exact_network(s.case([s.node(g.MatMul(*swaps), factors)]))


def test_a_tensor_may_multiply_itself():
    s = Sketch(randomness.Random(0))
    x = s.input((1, 3, 4))
    exact_network(s.case([s.node(g.MatMul(False, True), [x, x])]))


def test_heads_are_split_and_joined_without_moving_a_code():
    s = Sketch(randomness.Random(1))
    x = s.input((1, 5, 6))
    x = s.node(g.MatMul(False, False), [x, s.constant((1, 6, 6))])
    heads = s.node(g.Reshape(), [x], (1, 5, 2, 3), inner=True)
    heads = s.node(g.Transpose((0, 2, 1, 3)), [heads], inner=True)
    scores = s.node(g.MatMul(False, True), [heads, heads])
    mixed = s.node(g.Transpose((0, 2, 1, 3)), [s.node(g.MatMul(False, False), [scores, heads])])
    joined = s.node(g.Reshape(), [mixed], (1, 5, 6), inner=True)
    network = exact_network(
        s.case([s.node(g.MatMul(False, False), [joined, s.constant((1, 6, 2))])])
    )
    assert not any(isinstance(each, net.Resample | net.SelectChannels) for each in network.layers)


@pytest.mark.parametrize("order", [1, -1])
def test_a_class_token_is_padding(order):
    s = Sketch(randomness.Random(2))
    x = s.node(g.MatMul(False, False), [s.input((1, 5, 3)), s.constant((1, 3, 4))])
    parts = [s.constant((1, 1, 4)), x][::order]
    joined = s.node(g.Concat(1), parts, format=s.tensors[x].format)
    network = exact_network(s.case([joined]))
    assert [type(layer) for layer in network.layers] == [net.Conv, net.Resample]
