"""`compare` passes what was read or quantized rightly, and finds the layer that was spoiled."""

import json
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnx_text
import pytest
from cases import FAULTS, arrays, shared
from command_line import SMALL, cli, cli_json
from nnef_text import model, save

from nnef_fpga import flow
from nnef_fpga.flow import nnef
from nnef_fpga.quant import graph as g

ONNX_MODELS = Path(__file__).parents[1] / "readers" / "onnx" / "models"
DIGITS = FAULTS / "bad-calibration"


def zoo(name, count=4):
    """A public model, and a few of its samples."""
    pytest.importorskip("qonnx")
    pytest.importorskip("ai_edge_litert")
    folder = shared(f"models/zoo/{name}")
    (path,) = folder.glob("model.*")
    return path, {name: x[:count] for name, x in arrays(folder / "input.npz").items()}


def spoil(folder, which, change):
    """Changes the codes of one product's weights."""
    graph = nnef.read(folder)
    products = [n for n in graph.nodes if isinstance(n.operation, g.Conv | g.MatMul)]
    producers = {node.output: node for node in graph.nodes}
    name = products[which].inputs[1]
    while name in producers:
        name = producers[name].inputs[0]
    weights = replace(graph.tensors[name], data=change(graph.tensors[name].data))
    save(folder, nnef.write_files(replace(graph, tensors={**graph.tensors, name: weights})))


def transposed(codes):
    return codes.T.reshape(codes.shape)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["micro-speech", "person-detect", "resnet8-qdq", "tfc-2w2a"])
def test_a_quantized_source_is_within_one_code_until_a_filter_is_transposed(name, tmp_path):
    source, samples = zoo(name)
    sound = flow.compare(source, samples)
    assert sound.departure is None and max(layer.codes_off for layer in sound.layers) <= 1
    assert [output.same_top_class for output in sound.outputs] == [1]

    flow.convert(source, tmp_path)
    assert flow.compare(tmp_path, samples, source=source).outputs == sound.outputs
    spoil(tmp_path, 1, transposed)
    layers = flow.compare(tmp_path, samples, source=source).layers
    products = [x for x in layers if x.operation in ("conv", "linear", "matmul")]
    assert [layer for layer in layers if layer.departs] == [products[1]]


@pytest.mark.slow
def test_a_custom_operator_at_the_end_is_cut_off():
    source, samples = zoo("posenet", 1)
    result = flow.compare(source, samples, until=["float_heatmaps"])
    assert result.departure is None and result.outputs[0].signal_to_error_db > 21


@pytest.mark.slow
@pytest.mark.parametrize("reset_state", [False, True])
def test_the_source_keeps_or_drops_its_state_as_we_do(reset_state):
    result = flow.compare(*zoo("dtln-int8", 6), reset_state=reset_state)
    assert result.departure is None and result.outputs[0].signal_to_error_db > 20


@pytest.mark.slow
@pytest.mark.parametrize("bits", [3, 8, 16])
@pytest.mark.parametrize("name", ["binary-cnn", "keras-dense", "yolo5-head"])
def test_rounding_a_float_source_is_no_departure(name, bits, tmp_path):
    pytest.importorskip("onnxruntime")
    case = ONNX_MODELS / name
    samples = {"input": arrays(case / "calibration.npz")["input"][:6]}
    flow.quantize(case / "model.onnx", samples, tmp_path, bits=bits)
    assert flow.compare(tmp_path, case / "input.npz", source=case / "model.onnx").departure is None


@pytest.mark.parametrize("change", [transposed, np.negative, lambda codes: codes // 2])
@pytest.mark.parametrize("which", range(3))
def test_the_command_names_the_spoiled_layer_of_a_float_source(which, change, tmp_path):
    flow.quantize(DIGITS / "m", DIGITS / "x.npy", tmp_path / "q")
    np.save(tmp_path / "x.npy", np.load(DIGITS / "x.npy")[:8])
    spoil(tmp_path / "q", which, change)
    words = "compare", tmp_path / "q", "--input", tmp_path / "x.npy", "--source", DIGITS / "m"
    found = cli_json(*words, status=1)
    products = [x["name"] for x in found["layers"] if x["operation"] in ("conv", "linear")]
    assert [x["name"] for x in found["layers"] if x["departs"]] == [found["departure"]]
    assert found["departure"] == products[which]
    assert f"{products[which]} (" in cli(*words, status=1).stderr


@pytest.mark.slow
def test_a_build_folder_is_compared_with_its_source(tmp_path):
    samples = DIGITS / "x.npy"
    cli("build", DIGITS / "m", "--calibration", samples, "-o", tmp_path, *SMALL)
    printed = cli("compare", tmp_path, "--input", samples, "--source", DIGITS / "m").stdout
    assert "within rounding" in printed and " dB" in printed
    assert "--source" in cli("compare", tmp_path, "--input", samples, status=2).stderr


def test_an_output_is_fed_back_in_the_source_too(tmp_path):
    text = """version 1.0; graph net(x, h) -> (y, k) {
        x = external(shape = [1, 4]); h = external(shape = [1, 4]);
        s = add(x, h); k = tanh(s); y = mul(k, 2.0); }"""
    source = save(tmp_path / "m", {"graph.nnef": text})
    samples, state = np.random.default_rng(0).normal(size=(40, 4)), {"h": "k"}
    flow.quantize(source, samples, tmp_path / "q", state=state)
    result = flow.compare(tmp_path / "q", samples, source=source, state=state)
    assert result.departure is None and result.outputs[0].signal_to_error_db > 22
    with pytest.raises(flow.InputError, match="another input, h"):
        flow.compare(tmp_path / "q", samples, source=source)


def test_codes_compare_as_their_real_values_do(tmp_path):
    flow.quantize(DIGITS / "m", DIGITS / "x.npy", tmp_path)
    pixels = np.load(DIGITS / "u8.npy")[:8].astype(int)
    as_codes = flow.compare(tmp_path, pixels - 128, source=DIGITS / "m", codes=True)
    (as_reals,) = flow.compare(tmp_path, pixels / 255, source=DIGITS / "m").outputs
    assert as_codes.outputs[0].largest_error == pytest.approx(as_reals.largest_error, rel=1e-3)


def test_an_exact_output_is_valid_json(tmp_path):
    flow.quantize(DIGITS / "m", DIGITS / "x.npy", tmp_path / "q")
    np.save(tmp_path / "x.npy", np.load(DIGITS / "x.npy")[:1])
    words = "compare", tmp_path / "q", "--input", tmp_path / "x.npy", "--source", tmp_path / "q"
    document = json.loads(cli(*words, "--json").stdout, parse_constant=pytest.fail)
    assert document["outputs"][0]["largest_error"] == 0 and document["departure"] is None


@pytest.mark.parametrize(
    ("body", "outputs", "message"),
    [
        ("z = tanh(x);", "z", "it has no tensor y"),
        ("y = concat([x, x], axis = 1);", "y", r"its y has the shape \[1, 8\]"),
    ],
)
def test_another_model_is_no_source(body, outputs, message, tmp_path):
    samples = np.random.default_rng(0).normal(size=(8, 4))
    flow.quantize(model(tmp_path / "m", "y = tanh(x);"), samples, tmp_path / "q")
    other = model(tmp_path / "other", body, outputs=outputs)
    with pytest.raises(flow.InputError, match=message):
        flow.compare(tmp_path / "q", samples, source=other)


def test_a_model_that_would_crash_litert_is_refused(tmp_path):
    from tflite_files import Net

    from nnef_fpga.flow.runtimes import Request, litert

    net = Net()
    x, state = net.input((1, 4), "i1", 0.1), net.tensor((1, 6), "i1", 0.1, isVariable=True)
    filters = (net.constant(np.ones(shape, "i1"), scale=0.1) for shape in ((2, 4), (2, 3)))
    y = net.tensor((1, 2), "i1", 0.1, name="y")
    net.op("SVDF", [x, *filters, -1, state], [y], "SVDF", rank=1)
    with pytest.raises(flow.InputError, match=r"LiteRT cannot run it.*int8 state"):
        litert.open_source(Request(net.save(tmp_path), {"t0": (1, 4)}, {"y": (1, 2)}, {"y"}))


def test_a_source_that_is_cut_short_keeps_the_variables_that_it_needs(tmp_path):
    from tflite_files import Net

    net, codes = Net(), {"dtype": "i1", "scale": 0.125}
    start = Net(net.model)

    def handle(graph, name):
        made = [graph.tensor(dtype="RESOURCE")]
        return graph.op("VAR_HANDLE", [], made, "VarHandle", sharedName=name)

    def read(name):
        floats = net.op("READ_VARIABLE", [handle(net, name)], [net.tensor((1, 4))])
        return net.op("QUANTIZE", [floats], [net.tensor(**codes)])

    for name in "abc":
        start.op("ASSIGN_VARIABLE", [handle(start, name), np.ones((1, 4), "f4")], [])
    start.graph.outputs = []
    net.op("CALL_ONCE", [], [], "CallOnce", initSubgraphIndex=start.index)
    x, last, older = net.input((1, 4), name="x", **codes), read("a"), read("b")
    for name, value in (("a", x), ("b", last)):
        net.op("ASSIGN_VARIABLE", [handle(net, name), net.op("DEQUANTIZE", [value])], [])
    y = net.op("SUB", [x, older], [net.tensor(name="y", **codes)], "Sub")
    net.op("ASSIGN_VARIABLE", [handle(net, "c"), net.op("Unknown", [y])], [])
    samples = np.random.default_rng(0).integers(-20, 20, (6, 4)) / 8
    result = flow.compare(net.save(tmp_path), samples, until=["y"])
    assert result.departure is None and result.outputs[0].largest_error == 0


@pytest.mark.parametrize("oddity", ["order", "branch", "separator"])
def test_an_onnx_file_that_is_read_can_also_be_compared(tmp_path, oddity):
    pytest.importorskip("onnxruntime")
    nodes = ["p = MatMul(x, w)", "t = Tanh(p)", "y = Relu(t)"]
    if oddity == "branch":
        branch = "() => (float[1,4] r) { r = Relu(t) }"
        nodes[2] = f"y = If<then_branch = a {branch}, else_branch = b {branch}>(yes)"
    body = " ".join(nodes[::-1] if oddity == "order" else nodes)
    random = np.random.default_rng(0)
    text = f"g (float[1,4] x) => (float[1,4] y) {{ {body} }}"
    source = onnx_text.model(text, w=random.normal(size=(4, 4)), yes=True)
    if oddity == "separator":
        weights = source.graph.initializer[0]
        (tmp_path / "data").mkdir()
        (tmp_path / "data/w.bin").write_bytes(weights.raw_data)
        onnx.external_data_helper.set_external_data(weights, "data\\w.bin")
        weights.ClearField("raw_data")
    path, samples = tmp_path / "model.onnx", random.normal(size=(20, 4))
    path.write_bytes(source.SerializeToString())
    result = flow.compare(flow.quantize(path, samples, tmp_path / "q"), samples, source=path)
    assert result.departure is None and result.outputs[0].signal_to_error_db > 22


def test_a_missing_runtime_names_the_extra(monkeypatch, tmp_path):
    case = ONNX_MODELS / "keras-dense"
    flow.quantize(case / "model.onnx", case / "calibration.npz", tmp_path)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    monkeypatch.delitem(sys.modules, "nnef_fpga.flow.runtimes.onnx_runtime", raising=False)
    with pytest.raises(flow.InputError, match=r"needs onnxruntime.*nnef-fpga\[compare\]"):
        flow.compare(tmp_path, case / "input.npz", source=case / "model.onnx")
