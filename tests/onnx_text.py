"""Small ONNX models from the `onnx` package's own text form."""

from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from nnef_fpga.flow import readers
from nnef_fpga.quant import real
from nnef_fpga.quant.cutting import cut

MODELS = Path(__file__).resolve().parent / "flow/readers/onnx/models"


def model(text, opset=13, **constants):
    """`text` is a graph, and any functions after it. Floats among the constants become float32."""
    imports = f'"": {opset}, "com.microsoft": 1, "qonnx.custom_op.general": 1, "own": 1'
    parsed = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]> {text}")
    for name, value in constants.items():
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        parsed.graph.initializer.append(numpy_helper.from_array(array, name))
    return parsed


def save(folder, text, opset=13, **constants):
    path = folder / "model.onnx"
    onnx.save(model(text, opset, **constants), path)
    return path


def in_float(path, x, **options):
    """The model's only output, for the samples `x` of its only input."""
    graph = cut(readers.read(path, **options))
    (y,) = real.evaluate(graph, {graph.inputs[0]: np.asarray(x, float)}).values()
    return y


def by_runtime(runtime, path, x):
    """The same from ONNX Runtime, without its optimizations."""
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    if any(node.op_type == "QLinearConv" for node in onnx.load(path).graph.node):
        # Otherwise its sums saturate on x86 without VNNI.
        options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.add_session_config_entry("session.x64quantprecision", "1")
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = runtime.InferenceSession(str(path), options)
    name = session.get_inputs()[0].name
    return np.array([session.run(None, {name: sample})[0] for sample in x])


def decibels(found, expected):
    """The signal to error, where signal is what varies between samples."""
    error = np.square(np.reshape(found, expected.shape) - expected).sum()
    return 10 * np.log10(np.square(expected - expected.mean(axis=0)).sum() / max(error, 1e-30))
