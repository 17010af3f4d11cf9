"""Convolutions whose weights are tables, and whose codes come a few bits a cycle."""

from dataclasses import replace

import numpy as np
import pytest
from block_bench import check_circuit
from hypothesis import given, settings
from hypothesis import strategies as st
from random_layers import draw_serial_fold, draw_stream, draw_windowed, with_rounding

from nnef_fpga.hw.emit.verilog import emit
from nnef_fpga.hw.engine.choice import ConvCircuit
from nnef_fpga.hw.plan import Fold
from nnef_fpga.quant.network import Conv, Stream, Window
from nnef_fpga.sim.synthesis.synth import count


def convolution(weights, codes=(-128, 127), side=4):
    outputs, rows, columns, inputs = weights.shape
    source, output = (
        Stream("x", side, side, inputs, *codes),
        Stream("y", side, side, outputs, 0, 255),
    )
    window = Window((rows, columns), before=(rows // 2, columns // 2))
    layer = Conv((source,), output, window, np.full(inputs, codes[0]), None, weights)
    return ConvCircuit(with_rounding(np.random.default_rng(0), layer))


def bell(*shape):
    return np.random.default_rng(0).normal(0, 40, shape).clip(-127, 127).astype(np.int64)


@settings(max_examples=25)
@given(st.integers(0, 2**32))
def test_any_convolution_equals_the_reference_at_its_stated_rate(seed):
    rng, layer = np.random.default_rng(seed), None
    while not isinstance(layer, Conv):
        layer = draw_windowed(rng, draw_stream(rng, "x"), "y")
    weights = layer.weights * (rng.random(layer.weights.shape) < rng.choice([0.1, 0.8, 1]))
    circuit = ConvCircuit(with_rounding(rng, replace(layer, weights=weights)))
    check_circuit(circuit, draw_serial_fold(rng, circuit.layer), seed=seed)


@pytest.mark.slow
@pytest.mark.parametrize(("planes", "pe"), [(1, 3), (3, 1)])
def test_long_sums_of_extreme_weights_pass_the_counters(planes, pe):
    weights = np.stack([bell(3, 3, 8), np.full((3, 3, 8), -128), np.full((3, 3, 8), 127)])
    fold = Fold(planes=planes, pe=pe, simd=4, taps=3, buffer_pixels=20)
    check_circuit(convolution(weights, side=2), fold, frames=2)


@pytest.mark.parametrize("planes", [1, 3, 4, 8])
def test_a_channel_of_zeros_and_one_that_does_not_exist_take_any_planes(planes):
    weights = bell(3, 1, 1, 2) * np.array([1, 0, 1]).reshape(3, 1, 1, 1)
    fold = Fold(planes=planes, pe=4, lanes=2, simd=2, buffer_pixels=8)
    check_circuit(convolution(weights, side=2), fold)


def test_every_fold_on_offer_is_valid_and_fast_enough():
    circuit = convolution(bell(10, 3, 3, 5))
    offered = {
        cycles: [fold for fold in circuit.folds(16 * cycles) if fold.planes]
        for cycles in (1, 2, 3, 8, 13, 40, 64, 200)
    }
    assert [cycles for cycles, folds in offered.items() if not folds] == [1, 200]
    for cycles, folds in offered.items():
        for fold in folds:
            circuit.check(fold)
            assert circuit.cycles(fold) <= 16 * cycles


def test_zero_and_narrow_weights_cost_less():
    weights, fold = bell(8, 3, 3, 16), Fold(planes=1, pe=8, simd=16, taps=3, requantizer="dsp")
    sparse = weights * (np.random.default_rng(1).random(weights.shape) < 0.25)
    full, *less = (
        convolution(w).resources(fold).lut_sites for w in (weights, sparse, weights // 64)
    )
    assert max(less) < 0.65 * full


@pytest.mark.parametrize(
    ("fields", "advice"),
    [
        ({"planes": 9}, "planes can be at most 8"),
        ({"pe": 1}, "pe must be at least 2"),
        ({"pixels": 2}, "pixels and tile must be 1"),
        ({"weights": "ddr"}, "wired in"),
    ],
)
def test_a_fold_that_cannot_be_built_says_why(fields, advice):
    with pytest.raises(ValueError, match=advice):
        convolution(bell(10, 1, 1, 5)).check(Fold(**{"planes": 1, "pe": 10} | fields))


@pytest.mark.slow
def test_yosys_counts_what_the_model_says():
    circuit, fold = convolution(bell(8, 3, 3, 8)), Fold(planes=1, pe=4, simd=8, taps=1)
    counts, predicted = count(emit(circuit.block(fold), "top"), "top"), circuit.resources(fold)
    assert counts.lut_sites == pytest.approx(predicted.lut_sites, rel=0.08)
    assert counts.carry4 == pytest.approx(predicted.carry4, rel=0.08)
