"""The formats that a quantized model's float ends get without calibration."""

import numpy as np
import pytest
from onnx_text import MODELS, decibels, in_float, save

from nnef_fpga import flow
from nnef_fpga.boards.driver import Codec
from nnef_fpga.flow import readers
from nnef_fpga.flow.folder.deploy import ports
from nnef_fpga.quant.lower import lower

RANDOM = np.random.default_rng(0)
CODES = RANDOM.integers(-127, 128, (4, 3)).astype(np.int8)
CONSTANTS = dict(s=1 / 32, z=np.int8(0), codes=CODES, mean=[0.1, 0.2, 0.3, 0.4], three=3.0)
LAYER = """q = QuantizeLinear(n, s, z) d = DequantizeLinear(q, s, z)
    w = DequantizeLinear(codes, s, z) p = MatMul(d, w)"""


def layer(folder, before="n = Identity(x)", after="y = Identity(p)"):
    text = f"g (float[1,4] x) => (float[] y) {{ {before} {LAYER} {after} }}"
    return save(folder, text, **CONSTANTS)


@pytest.mark.parametrize(
    ("after", "function"),
    [
        ("y = Relu(p)", lambda p: np.maximum(p, 0)),
        ("y = Sigmoid(p)", lambda p: 1 / (1 + np.exp(-p))),
        ("y = Softmax(p)", lambda p: np.exp(p) / np.exp(p).sum(axis=1, keepdims=True)),
        ("m = Mul(p, three) y = Concat<axis = 1>(m, p)", lambda p: np.hstack([3 * p, p])),
    ],
)
def test_a_float_tail_holds_every_value_that_it_can_reach(tmp_path, after, function):
    extremes = np.where(np.vstack([CODES.T, -CODES.T]) > 0, 127, -128)
    x = np.vstack([extremes, RANDOM.integers(-9, 9, (8, 4))]) / 32
    expected = function(x @ CODES / 32)
    found = flow.run(layer(tmp_path, after=after), x).outputs["y"]
    assert np.abs(found - expected).max() < 1e-3 * np.abs(expected).max()


def quantized_ends(folder, tail, step=1 / 32):
    """A float tail after an int8 tensor `d`."""
    body = f"q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) {tail}"
    text = f"g (float[1,6,4] x) => (float[] y) {{ {body} }}"
    return save(folder, text, s=step, z=np.int8(0), tiny=1e-12, one=1.0, side=640.0, last=[2])


@pytest.mark.parametrize(
    ("tail", "step"),
    [
        ("n = ReduceL2<axes = [2]>(d) k = Max(n, tiny) y = Div(d, k)", 1 / 32),
        ("a = Abs(d) n = ReduceSum(a, last) k = Add(n, tiny) y = Div(d, k)", 1 / 32),
        ("e = Exp(d) n = ReduceSum(e, last) y = Div(e, n)", 1 / 16),
        ("y = Exp(d)", 1 / 8),
    ],
)
def test_a_tail_whose_bounds_are_far_too_wide_is_left_to_calibration(tmp_path, tail, step):
    path = quantized_ends(tmp_path, tail, step)
    x = RANDOM.integers(-20, 20, (40, 1, 6, 4)) * step
    with pytest.raises(flow.InputError, match="quantize"):
        flow.run(path, x)
    found = flow.run(flow.quantize(path, x, tmp_path / "q"), x).outputs["y"]
    assert decibels(found, in_float(path, x)) > 22


@pytest.mark.parametrize(
    "tail", ["y = Exp(d)", "n = Neg(d) e = Exp(n) a = Add(e, one) y = Div(one, a)"]
)
def test_a_steep_tail_whose_bounds_are_near_needs_no_calibration(tmp_path, tail):
    assert readers.read(quantized_ends(tmp_path, tail)).tensors["y"].format


@pytest.mark.parametrize(
    "join",
    [
        "y = Concat<axis = 2>(boxes, scores)",
        "y = Concat<axis = 1>(boxes, scores)",
        "j = Concat<axis = 2>(boxes, scores) y = Transpose<perm = [0, 2, 1]>(j)",
        """j = Concat<axis = 2>(boxes, scores) wide = Mul(d, side) t = Tanh(d)
        k = Concat<axis = 2>(wide, t) y = Concat<axis = 1>(j, k)""",
    ],
)
def test_a_tail_that_joins_boxes_with_scores_keeps_both(tmp_path, join):
    path = quantized_ends(tmp_path, f"scores = Sigmoid(d) boxes = Mul(scores, side) {join}")
    x = RANDOM.integers(-128, 128, (8, 6, 4)) / 32
    scores = 1 / (1 + np.exp(-x))
    found = flow.run(path, x).outputs["y"]
    assert np.array_equal(flow.run(flow.convert(path, tmp_path / "n"), x).outputs["y"], found)
    found = found.transpose(0, 2, 1) if "Transpose" in join else found
    boxes, ours = np.split(found[:, :6], 2, 2) if "= 2" in join else np.split(found, 2, 1)
    assert np.abs(ours - scores).max() < 1e-4 and np.abs(boxes - 640 * scores).max() < 0.1


def test_an_input_that_is_normalized_by_channel_gets_16_bits_over_what_counts(tmp_path):
    path = layer(tmp_path, before="c = Sub(x, mean) n = Mul(c, three)")
    assert readers.read(path).tensors["x"].format.bits == 16
    codes = np.array([[-128] * 4, [127] * 4, [5, -9, 0, 77]])
    x = codes / 32 / 3 + CONSTANTS["mean"]
    assert np.array_equal(flow.run(path, x, until=["d"]).outputs["d"], codes / 32)


def test_an_input_takes_its_quantizers_format_across_a_clamp(tmp_path):
    path = layer(tmp_path, before="n = Relu(x)")
    assert readers.read(path).tensors["x"].format.scale.item() == 1 / 32


def test_an_input_that_something_reads_unrounded_is_left_to_calibration(tmp_path):
    path = layer(tmp_path, after="m = ReduceMax(x) y = Add(p, m)")
    assert readers.read(path).tensors["x"].format is None


def test_a_float_model_gets_no_format():
    graph = readers.read(MODELS / "keras-dense/model.onnx")
    assert not any(tensor.format for tensor in graph.tensors.values())


def driver_input(path):
    network = lower(readers.read(path))
    return Codec(ports(network, network) | {"strips": None}).inputs["x"]


@pytest.mark.parametrize(("before", "shift"), [("n = Identity(x)", 0), ("n = Add(x, s)", 1)])
def test_the_driver_rounds_an_inputs_ties_as_the_model_does(tmp_path, before, shift):
    steps = np.arange(-16, 16).reshape(8, 4) / 2
    codes = driver_input(layer(tmp_path, before=before)).quantize(steps / 32)
    assert np.array_equal(codes, np.rint(steps + shift))


def test_the_driver_refuses_an_index_beyond_the_table(tmp_path):
    text = "g (int64[1,2] x) => (float[] y) { w = DequantizeLinear(codes, s) y = Gather(w, x) }"
    x = driver_input(save(tmp_path, text, **CONSTANTS))
    x.check(np.array([0, 3]), codes=False)
    with pytest.raises(ValueError, match=r"0\.\.3"):
        x.check(np.array([0, 4]), codes=False, saturate=True)
