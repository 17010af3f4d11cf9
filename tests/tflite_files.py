"""Writes small `.tflite` files for tests, and runs them in LiteRT's reference kernels."""

import flatbuffers
import numpy as np
import pytest

schema = pytest.importorskip("ai_edge_litert.schema_py_generated")
interpreter = pytest.importorskip("ai_edge_litert.interpreter")


def _type(dtype):
    name = dtype if isinstance(dtype, str) and dtype.isupper() else np.dtype(dtype).name.upper()
    return getattr(schema.TensorType, name)


class Net:
    """One subgraph. Tensors are their indices, and arrays given as inputs become constants."""

    def __init__(self, model=None):
        if model is None:
            model = schema.ModelT(version=3, operatorCodes=[], subgraphs=[])
            model.buffers = [schema.BufferT()]
        self.model, self.index = model, len(model.subgraphs)
        self.graph = schema.SubGraphT(tensors=[], inputs=[], outputs=[], operators=[])
        model.subgraphs.append(self.graph)

    def tensor(self, shape=(), dtype="f4", scale=None, zero=0, axis=0, name=None, **fields):
        index = len(self.graph.tensors)
        name = f"t{index}" if name is None else name
        tensor = schema.TensorT(shape=list(shape), type=_type(dtype), name=name, **fields)
        if scale is not None:
            scale = np.atleast_1d(scale).astype("f4")
            tensor.quantization = schema.QuantizationParametersT(
                scale=scale, zeroPoint=np.full(scale.shape, zero, "i8"), quantizedDimension=axis
            )
        self.graph.tensors.append(tensor)
        return index

    def input(self, *args, **fields):
        self.graph.inputs.append(self.tensor(*args, **fields))
        return self.graph.inputs[-1]

    def constant(self, items, **fields):
        items = np.asarray(items, None if isinstance(items, np.ndarray | np.generic) else "i4")
        self.model.buffers.append(schema.BufferT(data=np.frombuffer(items.tobytes(), "u1")))
        fields = {"shape": items.shape, "dtype": items.dtype} | fields
        return self.tensor(buffer=len(self.model.buffers) - 1, **fields)

    def op(self, kind, inputs, outputs=None, options=None, intermediates=None, **settings):
        """`options` names a table of the schema, without "Options"; `settings` are its fields."""
        number = getattr(schema.BuiltinOperator, kind, schema.BuiltinOperator.CUSTOM)
        code = schema.OperatorCodeT(deprecatedBuiltinCode=min(number, 127), builtinCode=number)
        code.customCode = kind if number == schema.BuiltinOperator.CUSTOM else None
        code.version = 2 if kind == "BROADCAST_TO" else 1
        self.model.operatorCodes.append(code)
        outputs = [self.tensor()] if outputs is None else outputs
        operator = schema.OperatorT(
            opcodeIndex=len(self.model.operatorCodes) - 1,
            inputs=[x if type(x) is int else self.constant(x) for x in inputs],
            outputs=outputs,
            intermediates=intermediates,
        )
        if options:
            table = getattr(schema, f"{options}OptionsT")(**settings)
            if hasattr(schema.BuiltinOptions, f"{options}Options"):
                operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options}Options")
                operator.builtinOptions = table
            else:
                operator.builtinOptions2Type = getattr(schema.BuiltinOptions2, f"{options}Options")
                operator.builtinOptions2 = table
        self.graph.operators.append(operator)
        self.graph.outputs = list(outputs) or self.graph.outputs
        return outputs[0] if outputs else None

    def save(self, folder):
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        path = folder / "model.tflite"
        path.write_bytes(builder.Output())
        return path


def litert(path, inputs, kernels="BUILTIN_REF"):
    """Real outputs by name, for real `inputs` by name. The first axis of each counts frames."""
    resolver = getattr(interpreter.OpResolverType, kernels)
    runtime = interpreter.Interpreter(str(path), experimental_op_resolver_type=resolver)
    runtime.allocate_tensors()
    outputs = {port["name"]: [] for port in runtime.get_output_details()}
    for frame in range(len(next(iter(inputs.values())))):
        for port in runtime.get_input_details():
            x, (scale, zero) = inputs[port["name"]][frame], port["quantization"]
            x = np.round(x / scale) + zero if scale else x
            runtime.set_tensor(port["index"], x.astype(port["dtype"]).reshape(port["shape"]))
        runtime.invoke()
        for port in runtime.get_output_details():
            y, (scale, zero) = runtime.get_tensor(port["index"]), port["quantization"]
            outputs[port["name"]].append((y.astype(float) - zero) * (scale or 1))
    return {name: np.array(frames) for name, frames in outputs.items()}
