from fractions import Fraction

import numpy as np
import pytest
from block_bench import check_circuit
from hypothesis import given, settings
from hypothesis import strategies as st
from random_layers import draw_fold, draw_stream, draw_windowed, with_rounding

from nnef_fpga.hw.engine.matrix import MatrixCircuit
from nnef_fpga.hw.engine.pool import PoolCircuit
from nnef_fpga.hw.plan import Fold
from nnef_fpga.quant.network import Conv, Linear, Pool, Stream, Window


@settings(max_examples=30)
@given(st.integers(0, 2**32))
def test_windowed_layers_equal_the_reference_at_their_stated_rate(seed):
    rng = np.random.default_rng(seed)
    layer = draw_windowed(rng, draw_stream(rng, "x"), "y")
    circuit = (PoolCircuit if isinstance(layer, Pool) else MatrixCircuit)(layer)
    check_circuit(circuit, draw_fold(rng, circuit), seed=seed)


def test_packed_sums_hold_the_extreme_products():
    source, output = Stream("x", 1, 4, 8, -128, 127), Stream("y", 1, 4, 4, -128, 127)
    inputs = np.array([-128, 127, -128, 0]).reshape(1, 1, 4, 1).repeat(8, axis=3)
    rounding = Linear((Fraction(1, 1031),) * 4, (Fraction(1, 2),) * 4, (-128,) * 4, (127,) * 4)
    for least in (-127, -128):
        weights = np.array([least, least, 127, least]).reshape(4, 1, 1, 1).repeat(8, axis=3)
        layer = Conv((source,), output, Window(), np.zeros(8, np.int64), rounding, weights)
        fold = Fold(pe=4, simd=8, dsps=16, buffer_pixels=4)
        check_circuit(MatrixCircuit(layer), fold, inputs={"x": inputs.repeat(3, axis=0)})


@pytest.mark.slow
@pytest.mark.parametrize(("pe", "simd", "tile"), [(4, 4, 2), (4, 8, 6), (3, 3, 2), (1, 2, 3)])
def test_streamed_words_of_any_width_are_ready_when_a_tile_ends(pe, simd, tile):
    rng = np.random.default_rng(0)
    source, output = Stream("x", 2, 3, 16, -128, 127), Stream("y", 2, 3, 4, -128, 127)
    weights = rng.integers(-127, 128, (4, 1, 1, 16))
    layer = Conv((source,), output, Window(), np.zeros(16, np.int64), None, weights)
    fold = Fold(pe=pe, simd=simd, lanes=pe, tile=tile, weights="ddr", buffer_pixels=18)
    check_circuit(MatrixCircuit(with_rounding(rng, layer)), fold, slack=None)


@pytest.mark.parametrize(
    ("pe", "simd", "tile", "least"),
    [(4, 4, 6, -127), (2, 2, 3, -128), (3, 3, 3, -127), (1, 3, 2, -8), (1, 1, 1, -127)],
)
def test_compressed_weights_never_hold_the_engine_back(pe, simd, tile, least):
    rng = np.random.default_rng(0)
    source, output = Stream("x", 2, 3, 16, -128, 127), Stream("y", 2, 3, 4, -128, 127)
    weights = np.clip(rng.normal(0, -least / 3, (4, 1, 1, 16)).astype(np.int64), least, 127)
    weights[0, 0, 0, 0] = least
    layer = Conv((source,), output, Window(), np.zeros(16, np.int64), None, weights)
    fold = Fold(pe=pe, simd=simd, lanes=pe, tile=tile, weights="ddr", buffer_pixels=18)
    circuit = MatrixCircuit(with_rounding(rng, layer))
    changes = {"compressed": True, "dsps": circuit.products(fold).most_dsps}
    check_circuit(circuit, fold.model_copy(update=changes), slack=None)


def streamed(values, channels=64):
    rng = np.random.default_rng(0)
    source, output = Stream("x", 8, 8, 256, -128, 127), Stream("y", 8, 8, channels, -128, 127)
    weights = rng.choice(values, (channels, 1, 1, 256))
    layer = Conv((source,), output, Window(), np.zeros(256, np.int64), None, weights)
    return MatrixCircuit(with_rounding(rng, layer))


@pytest.mark.parametrize("values", [(-1, 1), (-1, 0, 1), (0,) * 9 + (-16, 15), range(-60, 90)])
@pytest.mark.parametrize("dsps", [0, 2, 4])
def test_no_compressed_image_outgrows_its_estimate(values, dsps):
    circuit = streamed(values)
    fold = Fold(pe=2, simd=4, tile=64, dsps=dsps, weights="ddr", compressed=True)
    assert len(circuit.weight_image(fold)) <= circuit.ddr_bytes(fold) * 1.02


@pytest.mark.parametrize(("pe", "simd", "tile"), [(2, 8, 4), (9, 14, 31), (1, 127, 32), (4, 4, 2)])
def test_the_tile_that_is_advised_for_a_decoder_is_the_least(pe, simd, tile):
    circuit = streamed(range(-127, 128), channels=9)
    fields = {"pe": pe, "simd": simd, "weights": "ddr", "compressed": True}
    with pytest.raises(ValueError, match="decoder") as refusal:
        circuit.check(Fold(tile=tile, **fields))
    advised = int(str(refusal.value).split()[-1])
    circuit.check(Fold(tile=advised, **fields))
    with pytest.raises(ValueError, match="decoder"):
        circuit.check(Fold(tile=advised - 1, **fields))


@pytest.mark.parametrize(("pe", "simd", "weights"), [(6, 1, "lut"), (3, 5, "bram"), (2, 2, "ddr")])
def test_a_dense_layer_makes_its_first_pass_while_its_input_comes(pe, simd, weights):
    rng = np.random.default_rng(0)
    source, output = Stream("x", 1, 1, 48, -128, 127), Stream("y", 1, 1, 6, -128, 127)
    layer = Conv(
        (source,), output, Window(), np.zeros(48, int), None, rng.integers(-9, 9, (6, 1, 1, 48))
    )
    circuit = MatrixCircuit(with_rounding(rng, layer))
    fold = Fold(pe=pe, simd=simd, weights=weights, buffer_pixels=2)
    timing = circuit.timing(fold)
    assert timing.head_start == -(-48 // simd) - 1
    measured = check_circuit(circuit, fold, slack=None)
    assert abs(measured.first_end - circuit.cycles(fold) - timing.last_delay[-1]) <= 3
