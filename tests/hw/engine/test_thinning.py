"""Layers whose pixels are dropped or joined before their line buffer."""

from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tiny_models import write_model

from nnef_fpga.flow import build, simulate, simulate_layers
from nnef_fpga.hw.engine import thinning
from nnef_fpga.quant.network import Pool, Stream, Window
from nnef_fpga.quant.reference import evaluate_layer


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@settings(max_examples=200)
@given(
    st.builds(Window, pairs(1, 3), pairs(1, 3), pairs(1, 2), pairs(-1, 2)),
    pairs(1, 9),
    pairs(1, 5),
    st.sampled_from(["max", "sum"]),
    st.integers(0, 2**32),
)
def test_the_stages_give_the_layers_codes(window, extent, target, function, seed):
    rng = np.random.default_rng(seed)
    source = Stream("x", *extent, 3, -100, 100)
    output = replace(source, name="y", height=target[0], width=target[1], low=-2000, high=2000)
    layer = Pool((source,), output, window, rng.integers(-128, 128, 3), None, function)
    codes = rng.integers(-100, 101, (2, *extent, 3))
    expected = evaluate_layer(layer, [codes])
    with patch.object(thinning, "LEAST_ROW_BITS", 0):
        for stage in thinning.thin_first(layer):
            codes = evaluate_layer(stage, [codes])
            assert stage.output.low <= codes.min() <= codes.max() <= stage.output.high
    np.testing.assert_array_equal(codes, expected)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("thinned")
    body = {
        "a": "max_pool(x, size = [1, 1, 3, 3], stride = [1, 1, 2, 2], border = 'ignore')",
        "b": "conv(a, f, stride = [2, 2])",
        "c": "conv(b, g)",
        "skip": "conv(a, h, stride = [2, 2])",
        "y": "add(c, skip)",
    }
    filters = {"f": (2, 16, 3, 3), "g": (32, 2, 3, 3), "h": (32, 16, 1, 1)}
    model = write_model(folder / "model", (1, 16, 17, 257), filters, body)
    return build(model, folder / "build", board="pynq-z2", fps=10_000)


@pytest.mark.slow
def test_long_rows_are_stored_thinned_and_a_skip_waits_before_it_grows(built):
    layers = built.plan.layers
    assert {"%rows.a", "%read.skip"} <= set(layers)
    assert layers["a"].buffer_pixels < 2 * 257
    waiting = layers["y"].fifos[1].depth * layers["y"].lanes // 32
    assert waiting < 65 <= layers["skip"].buffer_pixels


@pytest.mark.slow
def test_thinned_layers_are_exact_at_the_predicted_rate(built):
    stalled, free = simulate(built.path, stall=0.5), simulate(built.path)
    assert stalled.mismatches == free.mismatches == 0
    assert free.interval_cycles == pytest.approx(built.summary.interval_cycles, rel=0.01)


@pytest.mark.slow
def test_a_thinned_layer_can_be_simulated_alone(built):
    (check,) = simulate_layers(built.path, "skip")
    assert check.beats and check.failure is None
