"""What ONNX Runtime's quantizer writes, and what the node tests leave out, against that runtime."""

import logging

import numpy as np
import onnx
import pytest
from onnx_text import by_runtime, decibels, in_float, save

from nnef_fpga import flow
from nnef_fpga.flow.readers import onnx as reader

runtime = pytest.importorskip("onnxruntime")
quantization = pytest.importorskip("onnxruntime.quantization")

RANDOM = np.random.default_rng(0)
SAMPLES = RANDOM.normal(size=(24, 1, 3, 8, 8)).astype(np.float32)
WEIGHTS = {
    name: RANDOM.normal(size=shape) / 3
    for name, shape in dict(
        w1=(4, 3, 3, 3), b1=4, w2=(4, 1, 3, 3), w3=(6, 8), b3=6, w4=(6, 5)
    ).items()
}
NETWORK = """net (float[1,3,8,8] x) => (float[1,5] y) {
    c1 = Conv<pads = [1, 1, 1, 1]>(x, w1, b1)
    r1 = Relu(c1)
    p1 = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(r1)
    c2 = Conv<pads = [1, 1, 1, 1], group = 4>(p1, w2)
    s2 = Sigmoid(c2)
    m2 = Mul(c2, s2)
    a2 = Add(m2, p1)
    l2 = LeakyRelu<alpha = 0.1>(c2)
    j2 = Concat<axis = 1>(a2, l2)
    p2 = AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(j2)
    g2 = GlobalAveragePool(p2)
    f2 = Flatten(g2)
    d3 = Gemm<transB = 1>(f2, w3, b3)
    d4 = MatMul(d3, w4)
    y = Softmax<axis = 1>(d4)
}"""
TYPES = quantization.QuantType
STATIC = {
    "qdq": {},
    "qdq-by-channel": dict(per_channel=True, activation_type=TYPES.QUInt8),
    "qdq-float-weights": dict(extra_options=dict(AddQDQPairToWeight=True, DedicatedQDQPair=True)),
    "qdq-16-and-4-bits": dict(
        activation_type=TYPES.QUInt16,
        weight_type=TYPES.QInt4,
        extra_options=dict(UseQDQContribOps=True),
    ),
    "operators": dict(
        quant_format=quantization.QuantFormat.QOperator,
        activation_type=TYPES.QUInt8,
        per_channel=True,
    ),
}


class Samples(quantization.CalibrationDataReader):
    def __init__(self):
        self._samples = iter({"x": sample} for sample in SAMPLES)

    def get_next(self):
        return next(self._samples, None)


@pytest.fixture
def network(tmp_path, caplog):
    caplog.set_level(logging.ERROR)
    return save(tmp_path, NETWORK, **WEIGHTS)


@pytest.mark.slow
@pytest.mark.parametrize("kind", STATIC)
def test_statically_quantized_models_run_as_they_are(tmp_path, network, kind):
    path = tmp_path / "quantized.onnx"
    quantization.quantize_static(network, path, Samples(), **STATIC[kind])
    if kind == "operators":
        written = {node.op_type for node in onnx.load(path).graph.node}
        assert {name for name in reader.OPERATORS if name.startswith("QL")} - written == {
            "QLinearWhere"
        }
    found = flow.run(path, SAMPLES[:, 0]).outputs["y"]
    assert decibels(found, by_runtime(runtime, path, SAMPLES)) > 30
    assert flow.compare(path, SAMPLES[:, 0]).departure is None
    flow.convert(path, tmp_path / "nnef")
    assert np.array_equal(flow.run(tmp_path / "nnef", SAMPLES[:, 0]).outputs["y"], found)
    pytest.importorskip("nnef").load_graph(str(tmp_path / "nnef"))


@pytest.mark.slow
def test_dynamically_quantized_models_keep_their_weights_and_get_calibrated(tmp_path, network):
    path = tmp_path / "quantized.onnx"
    quantization.quantize_dynamic(network, path, weight_type=TYPES.QUInt8)
    expected = by_runtime(runtime, path, SAMPLES)
    assert decibels(in_float(path, SAMPLES), expected) > 25
    flow.quantize(path, SAMPLES[:, 0], tmp_path / "nnef")
    assert decibels(flow.run(tmp_path / "nnef", SAMPLES[:, 0]).outputs["y"], expected) > 20


def test_ties_go_to_even_at_the_input_and_inside(tmp_path):
    text = """ties (float[1,64] x) => (int8[1,64] y) {
        q = QuantizeLinear(x, quarter, odd)
        d = DequantizeLinear(q, quarter, odd)
        y = QuantizeLinear(d, one, odd)
    }"""
    path = save(tmp_path, text, quarter=0.25, one=1.0, odd=np.int8(3))
    x = np.arange(-128, 128, dtype=np.float32).reshape(4, 1, 64) / 8
    assert np.array_equal(flow.run(path, x[:, 0]).outputs["y"], by_runtime(runtime, path, x)[:, 0])


LINES = {
    "softmax of all later axes": (11, "y = Softmax<axis = 2>(x)"),
    "log softmax of all later axes": (9, "y = LogSoftmax(x)"),
    "clip by attributes": (9, "y = Clip<min = -0.5>(x)"),
    "pad by attributes": (9, "y = Pad<pads = [0, 1, 0, 2, 0, 0, -1, 1], value = 2.0>(x)"),
    "slice by attributes": (9, "y = Slice<starts = [1, -5], ends = [9, -1], axes = [1, 3]>(x)"),
    "backward slice": (13, "y = Slice(x, far, farther, last, last)"),
    "split by attributes": (11, "z, y = Split<axis = 1, split = [1, 2]>(x)"),
    "unsqueeze": (11, "z = Unsqueeze<axes = [-1, 0]>(x) y = Squeeze<axes = [0]>(z)"),
    "reduce by attributes": (11, "y = ReduceSum<axes = [-1, 1], keepdims = 0>(x)"),
    "dropout with its mask": (9, "y, mask = Dropout<ratio = 0.5>(x)"),
    "pool with unread indices": (11, "y, where = MaxPool<kernel_shape = [3, 2]>(x)"),
    "upsample by attributes": (7, "y = Upsample<scales = [1.0, 1.0, 2.0, 3.0]>(x)"),
    "linear upsample": (9, 'y = Upsample<mode = "linear">(x, up)'),
    "nearest upsample": (9, "y = Upsample(x, up)"),
    "early shrinking": (10, "y = Resize(x, down)"),
    "tensorflow's resize": (
        11,
        """y = Resize<coordinate_transformation_mode = "tf_half_pixel_for_nn",
            nearest_mode = "floor">(x, none, up)""",
    ),
    "pytorch's resize": (
        13,
        """y = Resize<coordinate_transformation_mode = "pytorch_half_pixel",
            mode = "linear">(x, , down)""",
    ),
    "even local response": (13, "y = LRN<size = 3, alpha = 0.5>(x)"),
    "groups with a parameter each": (18, "y = GroupNormalization<num_groups = 1>(x, two, two)"),
    "gelu with a bias": (13, "y = com.microsoft.BiasGelu(x, row)"),
    "fast gelu": (13, "y = com.microsoft.FastGelu(x, row)"),
    "quick gelu": (13, "z = com.microsoft.QuickGelu(x) y = com.microsoft.Gelu(z)"),
    "choice of codes": (
        13,
        """q = QuantizeLinear(x, step, zero) c = Greater(x, step)
        w = com.microsoft.QLinearWhere(c, q, step, zero, q, twice, zero, step, zero)
        y = DequantizeLinear(w, step, zero)""",
    ),
}


@pytest.mark.parametrize("case", LINES)
def test_earlier_opsets_and_the_runtimes_own_operators(tmp_path, case):
    opset, lines = LINES[case]
    constants = dict(
        far=[-99], farther=[-100], last=[-1], up=[1, 1, 2, 1.5], down=[1, 1, 0.5, 0.7],
        none=np.zeros(0), two=[2.0], row=np.arange(8.0), step=1 / 16, twice=1 / 8,
        zero=np.uint8(128),
    )  # fmt: skip
    text = f"one (float[1,3,8,8] x) => (float[] y) {{ {lines} }}"
    path = save(tmp_path, text, opset, **constants)
    expected = by_runtime(runtime, path, SAMPLES[:2])
    np.testing.assert_allclose(in_float(path, SAMPLES[:2]), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("operator", "gates", "options", "more"),
    [
        ("RNN", 1, 'activations = ["Relu", "Tanh"]', ""),
        ("GRU", 3, "linear_before_reset = 0", ""),
        ("GRU", 3, "linear_before_reset = 1", ""),
        ("GRU", 3, 'activations = ["HardSigmoid", "Tanh", "HardSigmoid", "Relu"]', ""),
        (
            "RNN",
            1,
            'activations = ["Tanh", "HardSigmoid"], activation_alpha = [0.3], '
            "activation_beta = [0.4]",
            "",
        ),
        ("LSTM", 4, "clip = 0.8", ", h, p"),
        ("LSTM", 4, "input_forget = 1", ""),
    ],
)
def test_recurrent_layers_in_both_directions(tmp_path, operator, gates, options, more):
    shapes = dict(w=(2, 3 * gates, 8), r=(2, 3 * gates, 3), b=(2, 6 * gates), h=(2, 8, 3), p=(2, 9))
    constants = {name: RANDOM.normal(size=shape) / 2 for name, shape in shapes.items()}
    text = f"""one (float[3,8,8] x) => (float[] y) {{
        all, last = {operator}<hidden_size = 3, direction = "bidirectional", {options}>(
            x, w, r, b, , h{more})
        y = Add(all, last)
    }}"""
    path, x = save(tmp_path, text, **constants), SAMPLES[:2, 0]
    np.testing.assert_allclose(in_float(path, x), by_runtime(runtime, path, x), atol=1e-5)
