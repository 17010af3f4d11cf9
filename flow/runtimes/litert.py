"""A TFLite model in LiteRT's reference kernels."""

from collections.abc import Mapping
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from numpy.typing import NDArray

from nnef_fpga.flow.readers.tflite import tensor_names
from nnef_fpga.flow.runtimes.source import Request, Source, Step, Trace, blaming
from nnef_fpga.quant.formats import Reals

_NAME = "LiteRT"
_FLOATS = schema.TensorType.FLOAT16, schema.TensorType.FLOAT32, schema.TensorType.FLOAT64


def open_source(request: Request) -> Source:
    names = tensor_names(request.path)
    with blaming(request.path, _NAME):
        model = schema.ModelT.InitFromPackedBuf(request.path.read_bytes(), 0)
        main = model.subgraphs[0]
        inputs = {names[index]: int(index) for index in main.inputs}
        request.require_ports(inputs, [names[index] for index in _made(main)])
        _cut(model, [names.index(name) for name in request.outputs])
        _refuse_narrow_svdf(model)
        content = _packed(model)
    wanted = inputs | {names[i]: i for i in _made(main) if names[i] in request.names}

    def start() -> Step:
        interpreter = Interpreter(
            model_content=content,
            experimental_op_resolver_type=OpResolverType.BUILTIN_REF,
            experimental_preserve_all_tensors=True,
        )
        for name, index in inputs.items():
            interpreter.resize_tensor_input(index, request.inputs[name])
        interpreter.allocate_tensors()
        details = {each["index"]: each for each in interpreter.get_tensor_details()}

        def step(sample: Trace) -> Trace:
            for name, index in inputs.items():
                interpreter.set_tensor(index, _items(details[index], sample[name]))
            interpreter.invoke()
            return {n: _reals(details[i], interpreter.get_tensor(i)) for n, i in wanted.items()}

        return step

    quantized = {name for name, index in wanted.items() if main.tensors[index].type not in _FLOATS}
    return Source(request, _NAME, quantized, start)


def _made(subgraph: Any) -> list[int]:
    return [int(index) for operator in subgraph.operators or () for index in operator.outputs]


def _cut(model: Any, outputs: list[int]) -> None:
    """Drops the operators that no output needs, such as a custom one that LiteRT lacks."""
    main = model.subgraphs[0]
    if set(outputs) == set(main.outputs):
        return
    handles = {
        operator.outputs[0]: operator.builtinOptions.sharedName
        for operator in main.operators
        if _kind(model, operator) == schema.BuiltinOperator.VAR_HANDLE
    }
    needed, kept, before = set(outputs), set[int](), -1
    while len(kept) > before:  # An assignment comes after the reading that makes it needed.
        before = len(kept)
        variables = {name for index, name in handles.items() if index in needed}
        for number, operator in reversed(list(enumerate(main.operators))):
            kind = _kind(model, operator)
            assigns = kind == schema.BuiltinOperator.ASSIGN_VARIABLE
            if (
                kind == schema.BuiltinOperator.CALL_ONCE
                or (assigns and handles.get(operator.inputs[0]) in variables)
                or needed.intersection(operator.outputs)
            ):
                needed.update(operator.inputs)
                kept.add(number)
    main.operators = [main.operators[number] for number in sorted(kept)]
    main.outputs, model.signatureDefs = outputs, None


def _kind(model: Any, operator: Any) -> int:
    code = model.operatorCodes[operator.opcodeIndex]
    return int(max(code.builtinCode, code.deprecatedBuiltinCode))


def _refuse_narrow_svdf(model: Any) -> None:
    """LiteRT takes such a state for int16, writes past its end, and so crashes the process."""
    main = model.subgraphs[0]
    for operator in main.operators or ():
        svdf = _kind(model, operator) == schema.BuiltinOperator.SVDF
        if svdf and main.tensors[operator.inputs[-1]].type == schema.TensorType.INT8:
            raise ValueError("only TFLite Micro has an SVDF with an int8 state.")


def _packed(model: Any) -> bytes:
    for tensor in model.subgraphs[0].tensors:
        # Old converters give a bias its filter's axis, which TFLite Micro ignores.
        if tensor.quantization and tensor.shape is not None and len(tensor.shape) == 1:
            tensor.quantization.quantizedDimension = 0
    builder = flatbuffers.Builder(0)
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def _grid(detail: Mapping[str, Any]) -> tuple[float, int]:
    """A tensor's scale and zero point. Floats and plain integers stand for themselves."""
    scale, zero_point = detail["quantization"]
    return (scale, zero_point) if scale and np.issubdtype(detail["dtype"], np.integer) else (1.0, 0)


def _items(detail: Mapping[str, Any], reals: Reals) -> NDArray[Any]:
    if np.issubdtype(detail["dtype"], np.integer):
        (scale, zero_point), limits = _grid(detail), np.iinfo(detail["dtype"])
        reals = np.clip(np.floor(reals / scale + 0.5) + zero_point, limits.min, limits.max)
    return np.ascontiguousarray(reals, detail["dtype"])


def _reals(detail: Mapping[str, Any], items: NDArray[Any]) -> Reals:
    scale, zero_point = _grid(detail)
    return (items.astype(np.float64) - zero_point) * scale
