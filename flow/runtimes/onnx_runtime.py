"""An ONNX model in ONNX Runtime, operator by operator, or, with QONNX's operators, in `qonnx`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray

from nnef_fpga.flow.readers.onnx import storage, walk
from nnef_fpga.flow.runtimes.source import Request, Source, Trace, blaming
from nnef_fpga.quant.formats import Reals
from nnef_fpga.quant.graph import Shape

Arrays = Mapping[str, NDArray[Any]]

_QONNX = {"Quant", "IntQuant", "BipolarQuant", "Trunc", "MultiThreshold"}
_ROUNDING = {"QuantizeLinear", "DequantizeLinear", "QGemm", *_QONNX}
_INTEGER_PRODUCTS = {"QLinearConv", "QLinearMatMul", "QGemm", "ConvInteger", "MatMulInteger"}
_ONLY_FATAL = 4


def open_source(request: Request) -> Source:
    model = storage.load(request.path)
    stored = {tensor.name for tensor in model.graph.initializer}
    ports = {port.name: port.type.tensor_type for port in model.graph.input}
    inputs = {name: port for name, port in ports.items() if name not in stored}
    request.require_ports(inputs, {name for node in model.graph.node for name in node.output})
    nodes = _needed(model.graph.node, tuple(request.outputs))
    names = [name for node in nodes for name in node.output if name in request.names]
    quantized = {
        name
        for node in nodes
        for name in node.output
        if node.op_type in _ROUNDING or node.op_type.startswith("QLinear")
    }
    is_qonnx = any(node.op_type in _QONNX for node in nodes)
    runtime = "qonnx" if is_qonnx else "ONNX Runtime"
    with blaming(request.path, runtime):
        for tensor in model.graph.initializer:
            for entry in tensor.external_data:  # A model from Windows has its separator.
                entry.value = entry.value.replace("\\", "/")
        onnx.load_external_data_for_model(model, str(request.path.parent))
        # The runtime infers all shapes again, from those of the inputs.
        for field in ("node", "output", "value_info"):
            model.graph.ClearField(field)
        model.graph.node.extend(nodes)
        types = {n: onnx.helper.tensor_dtype_to_np_dtype(p.elem_type) for n, p in inputs.items()}
        for name, port in inputs.items():
            fixed = onnx.helper.make_tensor_type_proto(port.elem_type, request.inputs[name])
            port.CopyFrom(fixed.tensor_type)
        run = _in_qonnx(model, request.outputs) if is_qonnx else _in_session(model, names)

    def step(sample: Trace) -> Trace:
        given = {name: _items(sample[name], kind) for name, kind in types.items()}
        found = {**given, **run(given)}
        return {name: np.asarray(found[name], np.float64) for name in (*inputs, *names)}

    return Source(request, runtime, quantized, lambda: step)


def _needed(nodes: Sequence[onnx.NodeProto], outputs: Sequence[str]) -> list[onnx.NodeProto]:
    """Copies of the nodes that the outputs need, each after those that it reads."""
    needed, kept = set(outputs), []
    for _, node in reversed(list(walk.in_order(nodes))):
        if needed.intersection(node.output):
            needed.update(filter(None, walk.names_read(node)))
            kept.append(onnx.NodeProto.FromString(node.SerializeToString()))
    return kept[::-1]


def _items(reals: Reals, kind: np.dtype[Any]) -> NDArray[Any]:
    if np.issubdtype(kind, np.integer):
        reals = np.clip(np.floor(reals + 0.5), np.iinfo(kind).min, np.iinfo(kind).max)
    return reals.astype(kind)


def _in_session(model: onnx.ModelProto, names: Sequence[str]) -> Callable[[Arrays], Arrays]:
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    if any(node.op_type in _INTEGER_PRODUCTS for node in model.graph.node):
        # On x86 without VNNI, its sums of uint8 times int8 saturate at 16 bits. The pass that
        # avoids this, by making the weights unsigned, runs only at this level.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.add_session_config_entry("session.x64quantprecision", "1")
        options.add_session_config_entry("session.disable_quant_qdq", "1")
    options.log_severity_level = _ONLY_FATAL
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    return lambda given: dict(zip(names, session.run(names, given), strict=True))


def _in_qonnx(model: onnx.ModelProto, outputs: Mapping[str, Shape]) -> Callable[[Arrays], Arrays]:
    from qonnx.core.modelwrapper import ModelWrapper
    from qonnx.core.onnx_exec import execute_onnx
    from qonnx.transformation.fold_constants import FoldConstants
    from qonnx.transformation.infer_shapes import InferShapes

    model.graph.output.extend(
        onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)
        for name, shape in outputs.items()
    )
    # Its executor needs every shape, also of a reshape whose target the graph computes.
    shaped = ModelWrapper(model).transform(InferShapes()).transform(FoldConstants())
    return lambda given: execute_onnx(shaped, dict(given), return_full_exec_context=True)
