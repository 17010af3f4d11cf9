"""Normalizations and masks on the samples that real sequences have: padded, loud and quiet."""

import numpy as np
import pytest
from onnx_text import decibels, in_float, save
from transformer_models import NORMALIZATIONS, write

from nnef_fpga import flow
from nnef_fpga.flow import readers
from nnef_fpga.quant import real
from nnef_fpga.quant.calibrate.folding import multiply_by_reciprocals
from nnef_fpga.quant.calibrate.normalizing import normalize_twice, respell_normalizations
from nnef_fpga.quant.cutting import cut


def reached(folder, source, x, **options):
    flow.quantize(source, x, folder / "model", **options)
    return decibels(flow.run(folder / "model", x).outputs["y"], in_float(source, x))


def layer_normalization(folder):
    """The model, and samples for it."""
    text = "one (float[1,6,32] x) => (float[] y) { y = LayerNormalization(x, scale) }"
    samples = np.random.default_rng(0).normal(size=(32, 6, 32))
    return save(folder, text, 17, scale=np.linspace(0.5, 1.5, 32)), samples


def test_tokens_of_zeros_cost_the_others_no_accuracy(tmp_path):
    source, x = layer_normalization(tmp_path)
    x[:, 4:] = 0
    assert reached(tmp_path, source, x, bits=8) > 30


def test_tokens_may_differ_in_size_three_hundredfold(tmp_path):
    source, x = layer_normalization(tmp_path)
    assert reached(tmp_path, source, x * np.geomspace(0.1, 30, 6)[:, None]) >= 22


@pytest.mark.parametrize("spelling", NORMALIZATIONS)
def test_normalizing_twice_keeps_the_function(tmp_path, spelling):
    path, samples = write(tmp_path, np.random.default_rng(0), *NORMALIZATIONS[spelling])
    once = multiply_by_reciprocals(respell_normalizations(cut(readers.read(path))))
    twice = normalize_twice(once)
    assert len(twice.nodes) > len(once.nodes)
    # The smallest rows are those in which epsilon counts.
    x = {"x": samples["x"] * np.geomspace(1e-4, 10, 6)[:, None]}
    np.testing.assert_allclose(*(real.evaluate(each, x)["y"] for each in (twice, once)), atol=1e-9)


def test_an_input_may_hold_the_huge_numbers_of_a_mask(tmp_path):
    text = "one (float[1,8] x) => (float[] y) { y = Softmax(x) }"
    x = -np.random.default_rng(0).exponential(size=(32, 8))
    x[:, 5:] = -1e9
    source = save(tmp_path, text)
    assert reached(tmp_path, source, x) >= 22
    with pytest.raises(flow.InputError, match="far outside"):
        flow.run(tmp_path / "model", np.maximum(x, -1000))
