"""Elementwise operations, reductions and matrix products."""

from functools import partial, reduce
from typing import Literal

from nnef_fpga.flow.nnef.meaning.bias import add_bias
from nnef_fpga.flow.nnef.meaning.builder import Builder, broadcast, padded
from nnef_fpga.flow.nnef.meaning.call import Call, Primitive
from nnef_fpga.flow.nnef.meaning.values import Draft, Fault
from nnef_fpga.quant import graph as ir
from nnef_fpga.quant.graph import Shape

UNARY = (
    "copy", "neg", "rcp", "abs", "sign", "floor", "ceil", "round", "exp", "log", "sin", "cos",
    "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh", "sigmoid",
    "not",
)  # fmt: skip
BINARY = (
    "add", "sub", "mul", "div", "pow", "min", "max", "lt", "gt", "le", "ge", "eq", "ne",
    "and", "or",
)  # fmt: skip


def elementwise(call: Call) -> Draft:
    return call.builder.elementwise(call.name, *call.arguments.values())


def add_n(call: Call) -> Draft:
    if call.arguments["x"] == []:
        return call.builder.tensor(0.0)
    return reduce(partial(call.builder.elementwise, "add"), call.tensors("x"))


def convert(builder: Builder, x: Draft, type: str | None) -> Draft:
    """`x` as a tensor of another item type. Integers are reached by rounding towards zero."""
    if type == "logical":
        return builder.elementwise("ne", x, 0.0)
    if type != "integer" or x.integer:
        return builder.cast(x)
    whole = builder.elementwise("floor", builder.elementwise("abs", x))
    return builder.elementwise("mul", builder.elementwise("sign", x), whole)


def cast(call: Call) -> Draft:
    return convert(call.builder, call.tensor("input"), call.generic)


def _along_axes(call: Call, parameter: str) -> tuple[Draft, Shape]:
    x = call.tensor(parameter)
    return x, tuple(sorted(call.axes("axes", len(x.shape))))


def _reduce(
    function: Literal["sum", "mean", "max", "min", "argmax", "argmin"], call: Call
) -> Draft:
    x, axes = _along_axes(call, "input")
    if function == "sum" and call.logical("normalize"):
        function = "mean"
    shape = [1 if axis in axes else extent for axis, extent in enumerate(x.shape)]
    result = call.builder.emit(ir.Reduce(function, axes), [x], shape)
    result.integer = function.startswith("arg")
    return result


def softmax(call: Call) -> Draft:
    x, axes = _along_axes(call, "x")
    return call.builder.emit(ir.Softmax(axes), [x], x.shape)


def check_batch_normalization(call: Call) -> None:
    """Refuses a variance without a root, and parameters that may lie along the wrong axis."""
    builder, arguments = call.builder, call.arguments
    variance, epsilon = (builder.known(arguments[name]) for name in ("variance", "epsilon"))
    if variance is not None and epsilon is not None and variance.min() + epsilon.max() <= 0:
        name = getattr(arguments["variance"], "name", "")
        raise Fault(
            f"the variance {name + ' ' if name else ''}of batch_normalization holds "
            f"{variance.min():g} and epsilon is {epsilon.max():g}, so the result is undefined. "
            "Their sum must be above 0"
        )
    shape: ir.Shape = getattr(arguments["input"], "shape", ())
    if len(shape) < 3 or not 1 < shape[1] == shape[-1]:
        return
    for name in ("mean", "variance", "offset", "scale"):
        given = arguments[name]
        if isinstance(given, Draft) and given.shape == (1,) * (len(shape) - 1) + shape[-1:]:
            raise Fault(
                f"the {name} of batch_normalization has the shape {list(given.shape)}, so it runs "
                f"along the last axis of {list(shape)}, and would fit its channels, axis 1, too. "
                "torch-to-nnef's KhronosNNEF target writes it so by mistake: export to ONNX "
                "instead. If the last axis is meant, write the operation with sub, mul and add"
            )


def _product(builder: Builder, a: Draft, b: Draft, operation: ir.MatMul) -> Draft:
    rank = max(len(a.shape), len(b.shape), 2)
    # The specification wants equal ranks. tract adds leading batch axes, as NumPy does.
    a, b = (
        builder.reshape(x, (1,) * (rank - max(len(x.shape), 2)) + padded(x.shape, 2))
        for x in (a, b)
    )
    rows, inner = a.shape[-2:][:: -1 if operation.transpose_a else 1]
    other, columns = b.shape[-2:][:: -1 if operation.transpose_b else 1]
    if inner != other:
        raise Fault(
            f"{list(a.shape)} and {list(b.shape)} cannot be multiplied: "
            f"their inner extents are {inner} and {other}"
        )
    return builder.emit(
        operation, [a, b], (*broadcast([a.shape[:-2], b.shape[:-2]]), rows, columns)
    )


def matmul(call: Call) -> Draft:
    operation = ir.MatMul(call.logical("transposeA"), call.logical("transposeB"))
    return _product(call.builder, call.tensor("A"), call.tensor("B"), operation)


def linear(call: Call) -> Draft:
    x, weights = call.tensor("input"), call.tensor("filter")
    product = _product(call.builder, x, weights, ir.MatMul(False, True))
    return add_bias(call, product, len(product.shape) - 1)


PRIMITIVES: dict[str, Primitive] = {
    **dict.fromkeys((*UNARY, *BINARY, "select"), elementwise),
    "add_n": add_n,
    "cast": cast,
    "sum_reduce": partial(_reduce, "sum"),
    "max_reduce": partial(_reduce, "max"),
    "min_reduce": partial(_reduce, "min"),
    "any_reduce": partial(_reduce, "max"),
    "all_reduce": partial(_reduce, "min"),
    "argmax_reduce": partial(_reduce, "argmax"),
    "argmin_reduce": partial(_reduce, "argmin"),
    "softmax": softmax,
    "matmul": matmul,
    "linear": linear,
}
