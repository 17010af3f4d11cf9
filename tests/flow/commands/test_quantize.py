"""`quantize` on the files of real exporters."""

import shutil
from importlib.resources import files

import numpy as np
import pytest
from cases import arrays, shared

from nnef_fpga.flow import nnef
from nnef_fpga.flow.commands.quantize import quantize
from nnef_fpga.flow.inputs import accuracy, load_codes
from nnef_fpga.quant import formats, reference
from nnef_fpga.quant.calibrate.comparison import decibels
from nnef_fpga.quant.errors import InputError
from nnef_fpga.quant.lower import lower

MODELS = [
    *(f"onnx-{name}" for name in ("conv1d", "dwse", "encdec", "plain", "rescat")),
    *(f"torch-{name}" for name in ("conv1d", "encdec", "plain", "rescat")),
    *(f"tract-{name}" for name in ("dwse", "encdec", "plain", "rescat")),
    "torch-plain/model.nnef.tgz",
    "torch-plain-int8-fbgemm",
    "torch-plain-int8-qnnpack",
    "tflite-mix-dynrange",
]


def exporters(name):
    return shared(f"models/exporters/{name}")


def integer_results(model, inputs):
    """The only output, from the integer reference, as real values."""
    network = lower(nnef.read(model))
    (view,) = network.outputs
    frames = reference.evaluate(network, load_codes(inputs, network.inputs, codes=False))
    return formats.dequantize(view.format, reference.from_frames(view, frames[view.stream.name]))


@pytest.mark.parametrize("model", MODELS)
def test_the_result_agrees_with_the_source_framework(model, tmp_path):
    case = exporters(model.split("/")[0])
    quantize(exporters(model), exporters("calibration.npy"), tmp_path)
    before, after = nnef.read(exporters(model)), nnef.read(tmp_path)
    assert (after.inputs, after.outputs) == (before.inputs, before.outputs)

    (wanted,) = arrays(case / "expected.npz").values()
    found = integer_results(tmp_path, case / "input.npz").reshape(wanted.shape)
    if "encdec" in model:
        assert decibels(np.square(wanted).sum(), np.square(found - wanted).sum()) >= 25
    else:
        assert np.mean(found.argmax(axis=1) == wanted.argmax(axis=1)) >= 0.97


@pytest.mark.parametrize("model", MODELS)
def test_khronos_parser_reads_the_result(model, tmp_path):
    khronos = pytest.importorskip("nnef")
    quantize(exporters(model), np.load(exporters("calibration.npy"))[:4], tmp_path)
    graph = khronos.load_graph(str(tmp_path))
    khronos.infer_shapes(graph)
    assert all(graph.tensors[name].quantization for name in (*graph.inputs, *graph.outputs))


@pytest.mark.parametrize("bits", [2, 5, 16])
def test_the_reported_figures_are_those_of_the_integer_reference(bits, tmp_path):
    model, labels = exporters("onnx-plain"), exporters("labels.npy")
    result = quantize(model, model / "input.npz", tmp_path, bits=bits, labels=labels)
    found = integer_results(tmp_path, model / "input.npz")
    (wanted,) = arrays(model / "expected.npz").values()
    assert result.float_accuracy == accuracy(wanted, np.load(labels))
    assert result.quantized_accuracy == accuracy(found, np.load(labels))
    ratio = decibels(wanted.var(axis=0).mean(), np.square(found - wanted).mean())
    assert ratio - 1 < result.outputs["output"] < ratio + 0.1
    assert result.layers[-1].signal_to_error_db == pytest.approx(result.outputs["output"])
    assert {layer.format for layer in result.layers} == {f"int{bits}"}


@pytest.mark.parametrize(
    ("model", "bits", "message"),
    [
        ("nnef-tools-quantize-plain-u8", 8, "inverted"),
        ("onnx-plain", 1, "2 to 16"),
        ("onnx-plain", 17, "2 to 16"),
        ("onnx-plain", 8.0, "bits"),
        ("onnx-plain", "8", "bits"),
    ],
)
def test_a_refusal_writes_nothing(model, bits, message, tmp_path):
    with pytest.raises(InputError, match=message):
        quantize(exporters(model), exporters("calibration.npy"), tmp_path / "out", bits=bits)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("inside", ["", "graph.nnef"])
def test_the_float_model_is_not_overwritten(inside, tmp_path):
    model = shutil.copytree(exporters("onnx-plain"), tmp_path / "model")
    with pytest.raises(InputError, match="own folder"):
        quantize(model / inside, exporters("calibration.npy"), model)


def test_the_demo_model_reads_held_out_digits():
    demo = files("nnef_fpga.flow") / "demo_model"
    test = arrays(demo / "test.npz")
    assert accuracy(integer_results(demo, test["input"]), test["labels"]) >= 0.97
