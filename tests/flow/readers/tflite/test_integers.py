"""Quantized operators in the integer reference, against LiteRT's reference kernels."""

import numpy as np
import pytest
from tflite_files import Net, litert, schema

from nnef_fpga import flow
from nnef_fpga.flow import readers
from nnef_fpga.quant import formats
from nnef_fpga.quant import network as layers
from nnef_fpga.quant.lower import lower

IMAGE = (1, 6, 8, 4)
SAME, VALID = schema.Padding.SAME, schema.Padding.VALID
RELU6 = schema.ActivationFunctionType.RELU6
ONES = {"strideH": 1, "strideW": 1}


class Quantized(Net):
    """A net whose activations have one integer type, and cover about `-reach` to `reach`."""

    def __init__(self, dtype):
        super().__init__()
        self.dtype, self.rng = dtype, np.random.default_rng(0)

    def format(self, reach=4):
        steps, zero = {"i1": (128, -5), "u1": (128, 120), "i2": (32768, 0)}[self.dtype]
        return {"dtype": self.dtype, "scale": reach / steps, "zero": zero}

    def x(self, shape=IMAGE):
        return self.input(shape, **self.format())

    def y(self, reach=4):
        return [self.tensor(**self.format(reach))]

    def parameters(self, shape, axis=0):
        """Weights, and the bias that goes with them and with `x`."""
        count = shape[axis]
        if self.dtype == "u1":
            scale, codes = np.float32([0.002]), self.rng.integers(0, 256, shape, "u1")
        else:
            scale = self.rng.uniform(0.001, 0.003, count).astype("f4")
            codes = self.rng.integers(-127, 128, shape, "i1")
        weights = self.constant(codes, scale=scale, zero=131 * (self.dtype == "u1"), axis=axis)
        bias = self.rng.integers(-9000, 9000, count, "i8" if self.dtype == "i2" else "i4")
        return weights, self.constant(bias, scale=scale * self.format()["scale"])


def conv(net):
    given = {"padding": SAME, "strideH": 2, "strideW": 1, "fusedActivationFunction": RELU6}
    net.op("CONV_2D", [net.x(), *net.parameters((5, 3, 3, 4))], net.y(), "Conv2D", **given)


def depthwise(net):
    inputs = [net.x(), *net.parameters((1, 3, 3, 8), 3)]
    net.op("DEPTHWISE_CONV_2D", inputs, net.y(), "DepthwiseConv2D", depthMultiplier=2, **ONES)


def dense_of_an_image(net):
    net.op("FULLY_CONNECTED", [net.x(), *net.parameters((5, 192))], net.y(9), "FullyConnected")


def transposed_conv(net):
    weights, bias = net.parameters((3, 3, 3, 4))
    inputs = [[1, 12, 16, 3], weights, net.x(), bias]
    net.op("TRANSPOSE_CONV", inputs, net.y(), "TransposeConv", strideH=2, strideW=2)


def average(net):
    window = {"filterHeight": 3, "filterWidth": 3, "padding": SAME, **ONES}
    net.op("AVERAGE_POOL_2D", [net.x()], net.y(), "Pool2D", **window)


def mean(net):
    net.op("MEAN", [net.x(), [1, 2]], net.y(1), "Reducer")


def add(net):
    other = net.input(IMAGE, **net.format(2.3))
    net.op("ADD", [net.x(), other], net.y(5), "Add", potScaleInt16=False)


def excitation(net):
    net.op("MUL", [net.x(), net.input((1, 1, 1, 4), **net.format(1))], net.y(), "Mul")


def leaky(net):
    net.op("LEAKY_RELU", [net.x()], net.y(3), "LeakyRelu", alpha=0.1)


def padded(net):
    net.op("PAD", [net.x(), [[0, 0], [1, 0], [0, 2], [0, 3]]], net.y())


def bilinear(net):
    net.op("RESIZE_BILINEAR", [net.x(), [11, 29]], net.y(), "ResizeBilinear", alignCorners=True)


def nearest(net):
    given = {"halfPixelCenters": True}
    net.op("RESIZE_NEAREST_NEIGHBOR", [net.x(), [9, 13]], net.y(), "ResizeNearestNeighbor", **given)


def reshape_to_another_scale(net):
    net.op("RESHAPE", [net.x(), [1, -1]], net.y(1))


def hard_swish(net):
    net.op("HARD_SWISH", [net.x()], net.y())


def dilated_by_batches(net):
    batches = net.op("SPACE_TO_BATCH_ND", [net.x(), [2, 2], [[2, 2], [2, 2]]], net.y())
    inputs = [batches, *net.parameters((5, 3, 3, 4))]
    sums = net.op("CONV_2D", inputs, net.y(), "Conv2D", padding=VALID, **ONES)
    net.op("BATCH_TO_SPACE_ND", [sums, [2, 2], [[0, 0], [0, 0]]], net.y())


def causal_by_batches(net):
    batches = net.op("SPACE_TO_BATCH_ND", [net.x((1, 12, 4)), [4], [[8, 0]]], net.y())
    inputs = [net.op("EXPAND_DIMS", [batches, [-3]], net.y()), *net.parameters((5, 1, 3, 4))]
    sums = net.op("CONV_2D", inputs, net.y(), "Conv2D", padding=VALID, **ONES)
    rows = net.op("RESHAPE", [sums, [4, 3, 5]], net.y())
    net.op("BATCH_TO_SPACE_ND", [rows, [4], [[0, 0]]], net.y())


def unary(kind, *constants, result=(4 / 128, -5), **settings):
    def make(net):
        scale, zero = (2**-15, 0) if net.dtype == "i2" else result
        net.op(kind, [net.x(), *constants], [net.tensor((), net.dtype, scale, zero)], **settings)

    make.__name__ = kind
    return make


def binary(kind, reach, shape=IMAGE, **settings):
    def make(net):
        net.op(kind, [net.x(), net.input(shape, **net.format())], net.y(reach), **settings)

    make.__name__ = kind
    return make


def prelu(net):
    slopes = net.constant(net.rng.integers(-50, 90, (6, 8, 4), "i1"), scale=0.01)
    net.op("PRELU", [net.x(), slopes], net.y())


def position_embedding(net):
    table = net.constant(net.rng.integers(-99, 99, IMAGE, "i1"), scale=0.013, zero=3)
    net.op("ADD", [net.x(), table], net.y(5), "Add")


def product_with_a_constant(net):
    weights = net.constant(net.rng.integers(-99, 99, (4, 5), "i1"), scale=0.005)
    net.op("BATCH_MATMUL", [net.x(), weights], net.y(), "BatchMatMul")


SQUASHING = [
    unary("SOFTMAX", result=(1 / 256, -128), options="Softmax", beta=0.7),
    unary("LOGISTIC", result=(1 / 256, -128)),
    unary("TANH", result=(1 / 128, 0)),
]
OTHERS = [
    *SQUASHING,
    unary("LOG_SOFTMAX", result=(1 / 16, 127)),
    unary("L2_NORMALIZATION", result=(1 / 128, 0), options="L2Norm"),
    unary("GELU", options="Gelu"),
    *map(unary, ("ABS", "ELU", "EXP", "RELU_N1_TO_1")),
    unary("SUM", [2], result=(0.2, 0), options="Reducer"),
    unary("REDUCE_MAX", [3], options="Reducer"),
    unary("MIRROR_PAD", [[0, 0], [1, 2], [2, 1], [0, 0]], options="MirrorPad"),
    unary("DEPTH_TO_SPACE", options="DepthToSpace", blockSize=2),
    binary("SQUARED_DIFFERENCE", 40, (1, 6, 8, 1)),
    binary("MAXIMUM", 4),
    binary("CONCATENATION", 4, options="Concatenation", axis=1),
    prelu, position_embedding, product_with_a_constant, bilinear, hard_swish, dilated_by_batches,
    causal_by_batches,
]  # fmt: skip


def saved(folder, make, dtype="i1"):
    make(net := Quantized(dtype))
    return net.save(folder)


def random_inputs(graph, frames=3):
    rng, inputs = np.random.default_rng(1), {}
    for name in graph.inputs:
        format, shape = graph.tensors[name].format, (frames, *graph.tensors[name].shape[1:])
        codes = rng.integers(*formats.code_range(format), shape, endpoint=True)
        inputs[name] = formats.dequantize(format, codes)
    return inputs


def codes_apart(path, expected_from=None):
    graph = readers.read(path)
    inputs, (name,) = random_inputs(graph), graph.outputs
    expected = litert(expected_from or path, inputs)[name][:, 0]
    assert len(np.unique(expected)) > 4
    found = flow.run(path, inputs).outputs[name]
    return round(np.abs(found - expected).max() / graph.tensors[name].format.scale.item())


EVERY_TYPE = [
    conv, depthwise, dense_of_an_image, transposed_conv, average, mean, add, excitation, leaky,
    padded, nearest, reshape_to_another_scale,
]  # fmt: skip


@pytest.mark.parametrize(
    ("make", "dtype"),
    [
        *((make, dtype) for make in EVERY_TYPE for dtype in ("i1", "u1", "i2")),
        *((make, "i1") for make in OTHERS),
    ],
)
def test_an_operator_is_within_one_code_of_litert(tmp_path, make, dtype):
    assert codes_apart(saved(tmp_path, make, dtype)) <= 1


@pytest.mark.parametrize("make", [conv, dense_of_an_image, dilated_by_batches, causal_by_batches])
def test_layouts_and_batches_of_phases_move_no_data(tmp_path, make):
    network = lower(readers.read(saved(tmp_path, make)))
    computing = [layer for layer in network.layers if not isinstance(layer, layers.Reshape)]
    assert [type(layer) for layer in computing] == [layers.Conv]


@pytest.mark.slow
@pytest.mark.parametrize("make", SQUASHING)
def test_a_function_of_sixteen_bits_is_as_near_as_literts_tables_are(tmp_path, make):
    assert codes_apart(saved(tmp_path, make, "i2")) <= 8


def test_a_resize_at_any_ratio_needs_no_matrix_engine(tmp_path):
    network = lower(readers.read(saved(tmp_path, bilinear)))
    assert {type(layer) for layer in network.layers} == {
        layers.Resample, layers.PositionScale, layers.Add,
    }  # fmt: skip


@pytest.mark.parametrize(
    "change",
    [{"scale": None}, {"scale": np.float32([3.0])}, {"quantizedDimension": 3}],
    ids=["none", "wrong", "axis of the filter"],
)
def test_a_bias_counts_in_the_units_that_the_kernels_assume(tmp_path, change):
    (tmp_path / "changed").mkdir()
    conv(net := Quantized("i1"))
    path = net.save(tmp_path)
    bias = net.graph.tensors[net.graph.operators[0].inputs[2]]
    vars(bias.quantization).update(change)
    bias.quantization.zeroPoint = None
    assert codes_apart(net.save(tmp_path / "changed"), path) <= 1


def test_a_channel_whose_scale_is_zero_gives_zero(tmp_path):
    conv(net := Quantized("i1"))
    for index in net.graph.operators[0].inputs[1:]:
        net.graph.tensors[index].quantization.scale[2] = 0
    assert codes_apart(net.save(tmp_path)) <= 1


def test_weights_of_four_bits_are_unpacked(tmp_path):
    net = Quantized("i1")
    packed = net.rng.integers(0, 256, 5 * 96, "u1")
    weights = net.constant(packed, shape=(5, 192), dtype="INT4", scale=0.03)
    net.op("FULLY_CONNECTED", [net.x(), weights, -1], net.y(12), "FullyConnected")
    assert codes_apart(net.save(tmp_path)) <= 1


def test_float_ports_take_the_formats_of_their_quantizers(tmp_path):
    net = Quantized("i1")
    codes = net.op("QUANTIZE", [net.input(IMAGE, name="in")], net.y())
    net.op("DEQUANTIZE", [net.op("HARD_SWISH", [codes], net.y(3))], [net.tensor(name="out")])
    path = net.save(tmp_path)
    assert codes_apart(path) <= 1
    assert len(lower(readers.read(path)).layers) == 1


def test_dynamic_range_weights_keep_their_codes_through_quantize(tmp_path):
    net = Quantized("i1")
    weights, _ = net.parameters((5, 3, 3, 4))
    inputs = [net.input(IMAGE, name="in"), weights, np.ones(5, "f4")]
    net.op("CONV_2D", inputs, [net.tensor(name="out")], "Conv2D", **ONES)
    path, x = net.save(tmp_path), net.rng.normal(size=(40, *IMAGE[1:]))
    quantized = flow.quantize(path, x, tmp_path / "int8")
    before, after = (
        next(each for each in readers.read(model).tensors.values() if each.shape == (5, 4, 3, 3))
        for model in (path, quantized)
    )
    assert np.array_equal(before.data, after.data)
    assert np.array_equal(before.format.scale, after.format.scale)
    expected = litert(path, {"in": x})["out"][:, 0]
    error = flow.run(quantized, x).outputs["out"] - expected
    assert np.square(error).sum() < 1e-3 * np.square(expected).sum()


@pytest.mark.parametrize("kind", ["LOG_SOFTMAX", "L2_NORMALIZATION", "SOFTMAX", "LOGISTIC"])
def test_a_float_tail_needs_no_calibration(tmp_path, kind):
    net = Quantized("i1")
    options = {"SOFTMAX": {"options": "Softmax", "beta": 1.0}}.get(kind, {})
    net.op(kind, [net.op("DEQUANTIZE", [net.x((1, 10))])], [net.tensor(name="y")], **options)
    path = net.save(tmp_path)
    inputs = random_inputs(readers.read(path), 20)
    expected = litert(path, inputs)["y"][:, 0]
    np.testing.assert_allclose(flow.run(path, inputs).outputs["y"], expected, atol=0.004)


def test_an_integer_svdf_follows_litert_through_time(tmp_path):
    net = Quantized("i1")
    features = net.constant(net.rng.integers(-127, 128, (6, 4), "i1"), scale=0.004)
    time = net.constant(net.rng.integers(-9000, 9000, (6, 3), "i2"), scale=5e-5)
    bias = net.constant(net.rng.integers(-(10**7), 10**7, 3, "i4"), scale=5e-5 * 2e-4)
    state = net.tensor((1, 18), "i2", 2e-4, isVariable=True)
    given = {"rank": 2, "fusedActivationFunction": schema.ActivationFunctionType.RELU}
    net.op("SVDF", [net.x((1, 4)), features, time, bias, state], net.y(2), "SVDF", **given)
    assert codes_apart(net.save(tmp_path)) <= 1


@pytest.mark.parametrize("kind", ["PAD", "SPLIT", "MAXIMUM", "MINIMUM", "RESHAPE"])
def test_an_operator_that_copies_codes_ignores_a_change_of_scale(tmp_path, kind):
    net = Net()
    x, y = net.input((1, 4, 4, 4), "i1", 1 / 32, name="x"), net.tensor((), "i1", 0.07, 5, name="y")
    if kind == "SPLIT":
        net.op(kind, [np.int32(3), x], [net.tensor((), "i1", 1 / 32), y], "Split", numSplits=2)
    else:
        others = {"PAD": [[0, 0], [1, 0], [0, 2], [0, 0]], "RESHAPE": [1, 64]}
        net.op(kind, [x, others.get(kind) or net.constant(np.int8([10]), scale=0.125)], [y])
    path, x = net.save(tmp_path), np.arange(-128, 128).reshape(4, 1, 4, 4, 4) / 32
    assert np.allclose(flow.run(path, x).outputs["y"], litert(path, {"x": x})["y"][:, 0])


@pytest.mark.parametrize(
    ("before", "after"), [("u1", "i1"), ("i1", "u1"), ("i2", "u1"), ("i2", "i1"), ("u1", "i2")]
)
def test_a_cast_between_narrow_integers_wraps_around(tmp_path, before, after):
    net = Net()
    net.op("CAST", [net.input((1, 256), before, name="x")], [net.tensor((1, 256), after, name="y")])
    x = np.arange(-512, 512).astype(before).reshape(4, 256)
    assert np.array_equal(flow.run(net.save(tmp_path), x).outputs["y"], x.astype(after))
