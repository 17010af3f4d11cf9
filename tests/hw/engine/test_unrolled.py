"""Layers with their weights wired in."""

import numpy as np
import pytest
from block_bench import check_circuit
from hypothesis import given, settings
from hypothesis import strategies as st
from random_layers import with_rounding

from nnef_fpga.hw.arithmetic.sharing import share
from nnef_fpga.hw.emit.verilog import emit
from nnef_fpga.hw.engine.choice import ConvCircuit
from nnef_fpga.hw.plan import Fold
from nnef_fpga.quant.accumulators import accumulator_bounds
from nnef_fpga.quant.network import Conv, Stream, Window
from nnef_fpga.sim.synthesis.synth import count

CODES = [(-128, 127), (0, 127), (0, 1), (-1, 1), (3, 300), (-32768, 32767)]
WEIGHTS = [(-128, 127), (-1, 1), (0, 3), (-255, -200), (0, 0), (-32768, 32767)]


def dense(weights, codes=(-128, 127), width=2, window=Window()):  # noqa: B008
    """Its output is the accumulator."""
    outputs, inputs = weights.shape

    def layer(low, high):
        source, output = (
            Stream("x", 1, width, inputs, *codes),
            Stream("y", 1, width, outputs, low, high),
        )
        fill = np.full(inputs, codes[0])
        return Conv((source,), output, window, fill, None, weights[:, None, None])

    low, high = accumulator_bounds(layer(0, 1))
    return layer(int(low.min()), int(high.max()))


@settings(max_examples=60)
@given(st.integers(0, 2**32), st.sampled_from(WEIGHTS))
def test_shared_sums_make_the_matrix(seed, limits):
    rng = np.random.default_rng(seed)
    weights = rng.integers(*limits, rng.integers(1, 12, 2), endpoint=True)
    shared, nodes = share(weights), list(np.eye(weights.shape[1], dtype=int))

    def total(terms):
        return sum((nodes[node] << shift) * (-1) ** negated for node, shift, negated in terms)

    for pair in shared.sums:
        nodes.append(total(pair))
    for terms, row in zip(shared.outputs, weights, strict=True):
        assert (total(terms) == row).all()


def test_sharing_halves_the_adders():
    weights = np.random.default_rng(0).integers(-127, 128, (32, 32))
    shared = share(weights)
    assert len(shared.sums) + sum(map(len, shared.outputs)) < 1.45 * weights.size


@pytest.mark.slow
@settings(max_examples=25)
@given(st.integers(0, 2**32), st.sampled_from(CODES), st.sampled_from(WEIGHTS), st.booleans())
def test_unrolled_layers_equal_the_reference_at_a_pixel_a_cycle(seed, codes, limits, rounded):
    rng = np.random.default_rng(seed)
    weights = rng.integers(*limits, rng.integers(1, [4, 7]), endpoint=True)
    layer = dense(weights * (rng.random(weights.shape) < 0.85), codes)
    circuit = ConvCircuit(with_rounding(rng, layer) if rounded else layer)
    fold = Fold(lanes=len(weights), unrolled=True, requantizer=rng.choice(["dsp", "lut"]).item())
    assert check_circuit(circuit, fold, seed=seed).interval == 2


def test_it_is_offered_only_for_plain_pixels_and_few_cycles():
    weights = np.arange(12).reshape(3, 4)

    def offered(layer, cycles):
        return any(fold.unrolled for fold in ConvCircuit(layer).folds(cycles))

    assert [cycles for cycles in range(1, 20) if offered(dense(weights), cycles)] == [2, 3, 4, 5, 6]
    assert not offered(dense(weights, window=Window(before=(0, 1))), 2)
    with pytest.raises(ValueError, match="lanes must be 3"):
        ConvCircuit(dense(weights)).check(Fold(unrolled=True))


@pytest.mark.slow
def test_yosys_counts_what_the_model_says():
    circuit = ConvCircuit(dense(np.random.default_rng(0).integers(-127, 128, (6, 10))))
    fold = Fold(lanes=6, unrolled=True)
    counts, predicted = count(emit(circuit.block(fold), "top"), "top"), circuit.resources(fold)
    assert counts.lut_sites == pytest.approx(predicted.lut_sites, rel=0.08)
    assert counts.carry4 == pytest.approx(predicted.carry4, rel=0.08)
