"""QONNX's quantizers against its own executor's functions, on values that are full of ties."""

import itertools

import numpy as np
import pytest
from onnx_text import save

from nnef_fpga import flow
from nnef_fpga.flow import readers
from nnef_fpga.quant import real

intquant = pytest.importorskip("qonnx.custom_op.general.intquant")
trunc = pytest.importorskip("qonnx.custom_op.general.trunc")

MODES = ["ROUND", "FLOOR", "CEIL", "UP", "DOWN", "HALF_UP", "HALF_DOWN"]
X = np.arange(-96, 96, dtype=np.float32).reshape(96, 2) / 16
FINE = "x2 = qonnx.custom_op.general.Quant<signed = 1, narrow = 0>(x, fine, none, wide)"
CONSTANTS = dict(fine=1 / 16, none=0.0, wide=12.0)


def quant(x, scale, zero, bits, signed=1, narrow=0, mode="ROUND"):
    numbers = (np.float32(each) for each in (scale, zero, bits))
    return intquant.int_quant(np.float32(x), *numbers, signed, narrow, mode)


def run(folder, lines, x=X, **constants):
    path = save(folder, f"g (float[1,2] x) => (float[1,2] y) {{ {lines} }}", **constants)
    return flow.run(path, x, saturate=True).outputs["y"]


@pytest.mark.parametrize("mode", MODES)
def test_activations_and_weights_are_exact_at_any_width(tmp_path, mode):
    kinds = itertools.product([1, 3], [0, 1], [0, 1])
    parameters = itertools.cycle([(0.5, 0.0), ([0.25, 0.5], 1.0), (0.5, [0.0, 1.0])])
    for (bits, signed, narrow), (scale, zero) in zip(kinds, parameters, strict=False):
        if bits == 1:
            zero, narrow = 0.0, 0
        call = f'qonnx.custom_op.general.Quant<signed = {signed}, narrow = {narrow}, rounding_mode = "{mode}">'  # noqa: E501
        constants = dict(CONSTANTS, s=scale, z=zero, b=float(bits), w=X)
        expected = quant(X, scale, zero, bits, signed, narrow, mode)
        assert np.array_equal(
            run(tmp_path, f"{FINE} y = {call}(x2, s, z, b)", **constants), expected
        )
        text = f"g (float[1,2] x) => (float[96,2] y) {{ q = {call}(w, s, z, b) y = Mul(x, q) }}"
        weights = readers.read(save(tmp_path, text, **constants)).tensors["q"]
        assert weights.format.bits == bits
        assert np.array_equal(real.constant(weights), expected)


@pytest.mark.parametrize("bits", [1, 2, 8])
def test_a_float_input_gets_the_codes_that_its_quantizer_would_give(tmp_path, bits):
    lines = """m = Mul(x, two) c = Sub(m, one)
        y = qonnx.custom_op.general.Quant<signed = 1, narrow = 1>(c, one, none, b)"""
    found = run(tmp_path, lines, two=2.0, one=1.0, none=0.0, b=float(bits))
    assert np.array_equal(found, quant(2 * X - 1, 1, 0, bits, narrow=1))
    assert readers.read(tmp_path / "model.onnx").tensors["x"].format.bits == bits


def test_binary_convolutions_with_padding_are_exact(tmp_path):
    text = """g (float[1,2,6] x) => (float[1,3,6] y) {
        a = qonnx.custom_op.general.BipolarQuant(x, one)
        f = qonnx.custom_op.general.BipolarQuant(w, half)
        c = Conv<pads = [1, 1]>(a, f)
        y = qonnx.custom_op.general.BipolarQuant(c, half)
    }"""
    random = np.random.default_rng(0)
    x, w = random.normal(size=(16, 2, 6)), random.normal(size=(3, 2, 3))
    path = save(tmp_path, text, one=1.0, half=0.5, w=w)
    padded = np.pad(np.sign(x), [(0, 0), (0, 0), (1, 1)])
    taps = np.lib.stride_tricks.sliding_window_view(padded, 3, axis=2)
    expected = np.where(np.einsum("ncxk,ock->nox", taps, np.sign(w)) >= 0, 0.5, -0.5)
    assert np.array_equal(flow.run(path, x, saturate=True).outputs["y"], expected)


@pytest.mark.parametrize("mode", ["FLOOR", "ROUND"])
def test_both_versions_of_trunc_are_exact(tmp_path, mode):
    call = f'qonnx.custom_op.general.Trunc<rounding_mode = "{mode}">'
    constants = dict(CONSTANTS, s=1 / 8, eight=8.0, six=6.0, three=3.0, t=0.5)
    s, zero, t, three = map(np.float32, (1 / 8, 0, 0.5, 3))
    first = run(tmp_path, f"{FINE} y = {call}(x2, s, none, eight, six)", **constants)
    assert np.array_equal(first, trunc.trunc_v1(X, s, zero, 8, 6, mode))
    second = run(tmp_path, f"{FINE} y = {call}(x2, s, none, eight, t, three)", **constants)
    assert np.array_equal(second, trunc.trunc_v2(X, s, zero, 8, 0, 1, t, three, mode))
