"""Calibration gives any float graph formats that can be lowered, and loses little."""

from dataclasses import replace

import numpy as np
import pytest
from cases import arrays, folders, shared
from nnef_text import model

from nnef_fpga.flow import nnef
from nnef_fpga.quant import formats, real, reference
from nnef_fpga.quant import graph as g
from nnef_fpga.quant import network as net
from nnef_fpga.quant.calibrate import calibrate
from nnef_fpga.quant.calibrate.clipping import activation_format, least_error_range, weight_format
from nnef_fpga.quant.calibrate.comparison import decibels
from nnef_fpga.quant.calibrate.folding import fold_batch_norm, fold_constants
from nnef_fpga.quant.calibrate.observation import EMPTY
from nnef_fpga.quant.errors import InputError
from nnef_fpga.quant.lower import lower


def without_formats(case):
    """A shared case as a float graph, and its inputs as real values."""
    folder = shared(case)
    graph = nnef.read(folder)
    inputs = {
        name: formats.dequantize(graph.tensors[name].format, codes[:, None])
        for name, codes in arrays(folder / "input.npz").items()
    }
    tensors = {
        name: replace(x, format=None, data=real.constant(x) if x.constant else None)
        for name, x in graph.tensors.items()
    }
    return replace(graph, tensors=tensors), inputs


def exported(model):
    folder = shared(f"models/exporters/{model}")
    return nnef.read(folder), arrays(folder / "input.npz")


def check_calibration(graph, inputs, folder, least_db, **options):
    """Calibrates, writes, reads and lowers the graph, and compares its integers with float."""
    for name, content in nnef.write_files(calibrate(graph, inputs, **options).graph).items():
        (folder / name).write_bytes(content)
    network = lower(nnef.read(folder))
    codes = {view.name: formats.quantize(view.format, inputs[view.name]) for view in network.inputs}
    frames, wanted = reference.evaluate(network, codes), real.evaluate(graph, inputs)
    for view in network.outputs:
        found = reference.from_frames(view, frames[view.stream.name])
        exact = wanted[view.name]
        found = found.reshape(exact.shape)
        error = (formats.dequantize(view.format, found) if view.format else found) - exact
        assert decibels(np.square(exact).sum(), np.square(error).sum()) > least_db


@pytest.mark.parametrize("case", folders("conformance/core") + folders("conformance/wide"))
def test_every_operation_can_be_calibrated_written_and_lowered(case, tmp_path):
    check_calibration(*without_formats(case), tmp_path, 25)


@pytest.mark.parametrize("model", ["torch-rescat", "onnx-dwse", "tract-encdec"])
def test_no_layer_needs_a_search_of_thresholds(model):
    layers = lower(calibrate(*exported(model)).graph).layers
    assert not any(isinstance(getattr(layer, "rounding", None), net.Staircase) for layer in layers)


def test_batch_norm_after_a_convolution_becomes_its_bias():
    graph, inputs = exported("torch-rescat")
    folded = fold_batch_norm(fold_constants(graph))
    for node, following in zip(folded.nodes, folded.nodes[1:], strict=False):
        if isinstance(node.operation, g.Conv):
            assert following.operation == g.Elementwise("add")
            assert following.inputs[0] == node.output
    found, wanted = (real.evaluate(each, inputs)["output"] for each in (folded, graph))
    assert np.allclose(found, wanted, atol=1e-4)


def test_formats_stay_and_cross_the_casts():
    graph, inputs = exported("torch-plain-int8-qnnpack")
    quantized = calibrate(graph, {"input": inputs["input"][:1] / 7}, bits=4).graph
    for name, tensor in graph.tensors.items():
        assert tensor.format is None or quantized.tensors[name].format is tensor.format
    found, wanted = (real.evaluate(each, inputs)["output"] for each in (quantized, graph))
    assert np.array_equal(found, wanted)


def test_the_bias_makes_up_for_the_mean_error_of_the_weights():
    graph, inputs = exported("onnx-plain")
    quantized = calibrate(graph, inputs, bits=3).graph
    conv, add = quantized.nodes[:2]
    tensors = {
        name: x if x.constant else replace(x, format=None) for name, x in quantized.tensors.items()
    }
    first = replace(quantized, tensors=tensors, nodes=(conv, add), outputs=(add.output,))
    found = real.evaluate(first, inputs)[add.output]
    wanted = real.evaluate(replace(graph, outputs=first.outputs), inputs)[add.output]
    assert np.abs(found - wanted).max() > 0.01
    assert np.abs((found - wanted).mean(axis=(0, 1, 3, 4))).max() < 1e-5


def test_clipping_lowers_the_error_of_narrow_formats():
    values = np.random.default_rng(0).laplace(size=(2, 20000))
    histogram = EMPTY.including(values)

    def error(format):
        return np.square(
            formats.dequantize(format, formats.quantize(format, values)) - values
        ).sum()

    whole = error(activation_format(values.min(), values.max(), 4))
    assert error(activation_format(*least_error_range([histogram], 4), 4)) < whole / 2
    assert error(weight_format(values, 0, 4)) < whole / 2


@pytest.mark.parametrize("value", [0.0, 1e-44])
def test_samples_of_nothing_still_give_usable_scales(value):
    graph, inputs = exported("onnx-plain")
    quantized = calibrate(graph, {"input": np.full(inputs["input"][:2].shape, value)}).graph
    assert all((x.format.scale > 0).all() for x in quantized.tensors.values() if x.format)


def test_a_tensor_that_overflows_is_named():
    graph, inputs = exported("onnx-plain")
    with pytest.raises(InputError, match=r"graph.nnef:\d+: \w+ is infinite"):
        calibrate(graph, {"input": inputs["input"].astype(np.float64) * 3e38})


@pytest.mark.parametrize(
    "body",
    [
        "y = argmax_reduce(c, axes = [1]);",
        "y = add(c, image);",
        "y = concat([relu(c), image, x], axis = 1);",
        "y = select(gt(c, mul(x, 0.5)), c, mul(x, 0.5));",
        "y = max(c, x);",
        "y = add(add(c, x), relu(c));",
        "y = mul(c, sigmoid(c));",
        "y = mul(c, c);",
        "y = conv(relu(c), filter);",
        "y = deconv(c, grouped, stride = [2, 2], groups = 2);",
        "y = deconv(c, filter, bias, stride = [2, 2]);",
        "y = multilinear_upsample(c, factor = [2, 2]);",
        "y = softmax(mean_reduce(c, axes = [2, 3]));",
        "y = pad(relu(c), padding = [(0, 0), (0, 0), (1, 1), (1, 1)], value = -9.0);",
        "y = conv(div(sub(x, bias), 3.0), filter, bias);",
        "y = max_pool(c, size = [1, 1, 2, 2], border = 'constant');",
        "y = add(tanh(reshape(c, shape = [1, 4, 36])), 1.0);",
        "y = copy(x);",
        "y = prelu(c, bias);",
        "y = conv(max_pool(sign(c), size = [1, 1, 2, 2]), filter);",
        "y = conv(select(gt(c, 0.1), 1.0, -1.0), filter);",
        "y = div(c, add(abs(x), 1.0));",
        "y = concat([mul(c, 300.0), softmax(c), sigmoid(x)], axis = 1);",
    ],
)
@pytest.mark.parametrize(("least_db", "options"), [(15, {}), (44, {"min_db": 45})])
def test_formats_are_placed_around(body, least_db, options, tmp_path):
    rng = np.random.default_rng(0)
    shapes = {
        "filter": [4, 4, 1, 1],
        "grouped": [4, 3, 2, 2],
        "bias": [1, 4],
        "image": [1, 4, 6, 6],
    }
    constants = ""
    for name, shape in shapes.items():
        values = rng.normal(size=shape).ravel().round(3).tolist()
        constants += f"{name} = constant(shape = {shape}, value = {values});"
    (tmp_path / "graph.nnef").write_text(
        "version 1.0; extension KHR_enable_operator_expressions; graph net(x) -> (y) {"
        f"x = external(shape = [1, 4, 6, 6]); {constants} c = conv(x, filter, bias); {body} }}"
    )
    inputs = {"x": rng.normal(size=(8, 1, 4, 6, 6))}
    check_calibration(nnef.read(tmp_path), inputs, tmp_path, least_db, **options)


@pytest.mark.parametrize("step", ["sign(c)", "select(ge(c, 0.25), 2.0, -1.0)"])
def test_a_step_is_taken_on_the_accumulator_and_held_exactly(step, tmp_path):
    weights = np.array([[1, -1, 1, 1], [-1, -1, 1, -1]], np.float32)
    body = f"w = variable(shape = [2, 4], label = 'w'); c = linear(x, w, 0.01); y = {step};"
    graph = nnef.read(model(tmp_path, body, tensors={"w": weights}))
    inputs = {"x": np.random.default_rng(0).integers(0, 256, (500, 1, 4)) / 255}
    done = calibrate(graph, inputs, min_db=60)
    assert done.graph.tensors["c"].format is None and not done.widened
    assert done.outputs == {"y": np.inf}


SMOOTH = np.cumsum(np.random.default_rng(0).normal(size=(400, 1, 4, 6, 6)), axis=-1)


@pytest.mark.parametrize(
    ("body", "shape"),
    [
        ("y = conv(x, w);", (5, 4, 3, 3)),
        ("y = conv(x, w, groups = 2, stride = [2, 1], dilation = [1, 2]);", (6, 2, 2, 3)),
        ("y = conv(x, w, groups = 0);", (8, 1, 3, 5)),
        ("y = conv(tile(x, repeats = [1, 9, 1, 1]), w);", (3, 36, 3, 3)),
        ("y = linear(reshape(x, shape = [1, 144]), w);", (7, 144)),
        ("y = matmul(reshape(x, shape = [24, 6]), w);", (6, 90)),
        ("y = matmul(w, reshape(x, shape = [24, 6]), transposeB = true);", (90, 6)),
    ],
)
def test_weights_make_up_for_each_others_rounding(body, shape, tmp_path):
    weights = np.random.default_rng(1).normal(size=shape).astype(np.float32)
    weights.flat[::11] = 0
    body = f"w = variable(shape = {list(shape)}, label = 'w'); {body}"
    graph = nnef.read(model(tmp_path, body, shape=(1, 4, 6, 6), tensors={"w": weights}))
    rounded = calibrate(graph, {"x": SMOOTH[:300]}, bits=5).graph.tensors["w"]
    nearest = replace(rounded, data=formats.quantize(rounded.format, weights))

    def error(filter):
        changed = replace(graph, tensors={**graph.tensors, "w": filter})
        found, wanted = (real.evaluate(each, {"x": SMOOTH[300:]})["y"] for each in (changed, graph))
        return np.square(found - wanted).sum()

    assert error(rounded) < 0.8 * error(nearest)
    assert not rounded.data[weights == 0].any()


@pytest.mark.parametrize(("tail", "hidden"), [("relu(s)", True), ("clamp(s, -9.0, 6.0)", False)])
def test_what_a_relu_hides_of_a_term_takes_no_codes(tail, hidden, tmp_path):
    body = f"t = min(x * 50.0, 1.0); s = t + tanh(linear(x, w)); y = {tail};"
    body = "w = variable(shape = [4, 4], label = 'w');" + body
    graph = nnef.read(model(tmp_path, body, tensors={"w": np.eye(4, dtype="f4")[::-1].copy()}))
    done = calibrate(graph, {"x": np.random.default_rng(0).normal(size=(200, 1, 4))})
    format = done.graph.tensors["t"].format
    assert (formats.dequantize(format, -128).item() > -2) == hidden
