"""Windows over a batch, or over three axes, against the evaluator in exact rationals."""

import random

import numpy as np
from exact_graphs import BORDERS, Sketch, over_all_axes, window
from hypothesis import given, settings
from hypothesis import strategies as st

from nnef_fpga.quant import graph as g
from nnef_fpga.quant.lower import lower
from nnef_fpga.quant.reference import evaluate, from_frames

RANDOMS = st.integers(0, 2**32).map(random.Random)


def check(s, y):
    case = s.case([y])
    network = lower(case.graph)
    (view,) = network.outputs
    codes = from_frames(view, evaluate(network, case.inputs)[view.stream.name])
    assert np.array_equal(codes, case.expected[y])


@settings(max_examples=40)
@given(RANDOMS, st.sampled_from([(2, 1), (3, 2), (1, 3), (2, 3)]), st.sampled_from([1, 2]))
def test_convolutions_are_exact(rng, form, groups):
    (batch, axes), s = form, Sketch(rng)
    extents = [rng.randint(3, 4) for _ in range(axes)]
    x = s.input((batch, 2, *extents))
    sliding, outs = window(rng, extents, BORDERS)
    weights = s.constant((2, 2 // groups, *sliding.size), axis=0)
    check(s, s.node(g.Conv(sliding, groups), [x, weights], (batch, 2, *outs)))


@settings(max_examples=30)
@given(RANDOMS, st.sampled_from(["max", "sum", "mean"]))
def test_pools_over_three_axes_are_exact(rng, function):
    s, extents = Sketch(rng), [rng.randint(3, 4) for _ in range(3)]
    x = s.input((1, 2, *extents))
    sliding, outs = window(
        rng, extents, BORDERS if function == "sum" else ["constant", "replicate"]
    )
    check(s, s.node(g.Pool(function, over_all_axes(sliding, 2, 5)), [x], (1, 2, *outs)))
