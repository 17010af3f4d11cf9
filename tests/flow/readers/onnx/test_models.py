"""Models from real exporters: their accuracy, and their conversion to NNEF."""

import json

import numpy as np
import pytest
from cases import arrays, shared
from onnx_text import MODELS, in_float

from nnef_fpga import flow
from nnef_fpga.flow import readers
from nnef_fpga.quant import network as net
from nnef_fpga.quant.lower import lower

pytestmark = pytest.mark.slow

SMALL = [
    "binary-cnn", "causal-tcn", "conv-3d", "group-norm", "keras-dense", "layer-norm",
    "mobilenet-v3-block", "reshaped-batch", "yolo5-head", "embedding", "gru", "crnn-lstm",
]  # fmt: skip
QUANTIZED = ["resnet8-qdq", "tfc-2w2a"]


def decibels(found, expected):
    return 10 * np.log10(np.square(expected).sum() / np.square(found - expected).sum())


def check_accuracy(folder, model):
    case = json.loads((folder / "case.json").read_text())
    found, expected = flow.run(model, folder / "input.npz").outputs, arrays(folder / "expected.npz")
    for name, least in case["least_db"].items():
        assert found[name].shape == expected[name].shape
        assert decibels(found[name], expected[name]) >= least
        if "each_along" in case:
            pairs = (np.moveaxis(x[name], case["each_along"], 0) for x in (found, expected))
            assert min(map(decibels, *pairs)) >= least


@pytest.mark.parametrize("name", [*SMALL, "keyword-transformer", "fastestdet", "ultraface"])
def test_float_models_mean_what_they_mean_to_their_runtime(name):
    folder = MODELS / name if (MODELS / name).exists() else shared(f"models/zoo/{name}")
    (x,) = arrays(folder / "input.npz").values()
    for output, expected in arrays(folder / "expected.npz").items():
        found = in_float(folder / "model.onnx", x[:1], until=[output])[0]
        np.testing.assert_allclose(found, expected[:1], atol=2e-5 * np.abs(expected).max())


@pytest.mark.parametrize("name", SMALL)
def test_float_models_keep_their_accuracy_and_khronos_reads_them(tmp_path, name):
    folder = MODELS / name
    flow.quantize(folder / "model.onnx", folder / "calibration.npz", tmp_path / "quantized")
    check_accuracy(folder, tmp_path / "quantized")
    flow.convert(folder / "model.onnx", tmp_path / "float")
    khronos = pytest.importorskip("nnef")
    for written in ("float", "quantized"):
        khronos.infer_shapes(khronos.load_graph(str(tmp_path / written)))


@pytest.mark.parametrize("name", QUANTIZED)
def test_quantized_models_run_as_they_are_and_convert_to_the_same_codes(tmp_path, name):
    folder = shared(f"models/zoo/{name}")
    check_accuracy(folder, folder / "model.onnx")
    flow.convert(folder / "model.onnx", tmp_path / "nnef")
    source, converted = (
        flow.run(model, folder / "input.npz", dump=True).tensors
        for model in (folder / "model.onnx", tmp_path / "nnef")
    )
    assert len(converted) > 2
    assert all(np.array_equal(values, source[tensor]) for tensor, values in converted.items())
    khronos = pytest.importorskip("nnef")
    khronos.infer_shapes(khronos.load_graph(str(tmp_path / "nnef")))


@pytest.mark.parametrize("name", ["layer-norm", "group-norm"])
def test_normalizations_need_no_table_of_pairs(tmp_path, name):
    folder = MODELS / name
    flow.quantize(folder / "model.onnx", folder / "calibration.npz", tmp_path / "nnef", bits=8)
    layers = lower(readers.read(tmp_path / "nnef")).layers
    assert max(layer.entries.size for layer in layers if isinstance(layer, net.Table)) == 256
