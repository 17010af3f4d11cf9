"""Convolutions, matrix products and pools."""

from dataclasses import replace
from functools import partial
from typing import Literal

from nnef_fpga.flow.readers import ops, windows
from nnef_fpga.flow.readers.handles import Operand
from nnef_fpga.flow.readers.onnx.node import Node, Rule
from nnef_fpga.flow.readers.refusals import Malformed, Unsupported
from nnef_fpga.quant.graph import Border, Shape, Sliding

_AUTOMATIC = {"NOTSET": None, "VALID": "valid", "SAME_UPPER": "same", "SAME_LOWER": "same-lower"}


def _window(n: Node, extents: Shape, size: Shape | list[int], border: Border) -> Sliding:
    amounts = n.integers("pads", []) or [0] * 2 * len(extents)
    pairs = list(zip(amounts[: len(extents)], amounts[len(extents) :], strict=True))
    padding = n.choice("auto_pad", "NOTSET", _AUTOMATIC) or pairs
    strides, dilations = n.integers("strides", []), n.integers("dilations", [])
    return windows.sliding(extents, size, strides, dilations, padding, border)


def convolve(n: Node, x: Operand, filter: Operand, bias: Operand | None) -> Operand:
    window = _window(n, x.shape[2:], n.integers("kernel_shape", filter.shape[2:]), "constant")
    return windows.conv(n.b, x, filter, bias, window, n.integer("group", 1))


def _conv_transpose(n: Node) -> Operand:
    x, filter = n[0], n[1]
    given = x.shape[2:]
    window = _window(n, given, n.integers("kernel_shape", filter.shape[2:]), "constant")
    more = n.integers("output_padding", []) or [0] * len(given)
    axes = zip(given, window.stride, windows.spans(window), more, strict=True)
    full = [(extent - 1) * stride + span + extra for extent, stride, span, extra in axes]
    automatic, extents = n.text("auto_pad", "NOTSET"), n.integers("output_shape", [])[-len(given) :]
    if not extents and automatic.startswith("SAME"):
        extents = [extent * stride for extent, stride in zip(given, window.stride, strict=True)]
    if extents:
        cuts = [max(whole - extent, 0) for whole, extent in zip(full, extents, strict=True)]
        before = [(cut + (automatic != "SAME_UPPER")) // 2 for cut in cuts]
        window = replace(window, padding=tuple((cut, 0) for cut in before))
    else:
        extents = [whole - sum(pair) for whole, pair in zip(full, window.padding, strict=True)]
    return windows.deconv(n.b, x, filter, n.optional(2), window, n.integer("group", 1), extents)


def gemm(n: Node, x: Operand, y: Operand, bias: Operand | None) -> Operand:
    transpose_x = bool(n.integer("transA", 0)) and x.ndim > 1
    product = ops.matmul(n.b, x, y, transpose_x, bool(n.integer("transB", 0)))
    alpha, beta = n.real("alpha", 1.0), n.real("beta", 1.0)
    product = product if alpha == 1 else n.apply("mul", product, alpha)
    if bias is None or beta == 0:
        return product
    return n.apply("add", product, bias if beta == 1 else n.apply("mul", bias, beta))


def _pool_window(n: Node, x: Operand) -> tuple[Sliding, Sliding]:
    """The window as it is declared, and with the further padding that `ceil_mode` needs."""
    window = _window(n, x.shape[2:], n.integers("kernel_shape"), "ignore")
    if not n.integer("ceil_mode", 0) or n.text("auto_pad", "NOTSET") != "NOTSET":
        return window, window
    padding = []
    for extent, span, stride, (before, after) in zip(
        x.shape[2:], windows.spans(window), window.stride, window.padding, strict=True
    ):
        last = -((span - extent - before - after) // stride) * stride
        # A last window that would start in the padding is left out.
        last -= stride * (last >= extent + before)
        padding.append((before, max(last + span - extent - before, min(after, 0))))
    return window, replace(window, padding=tuple(padding))


def _max_pool(n: Node) -> Operand:
    return windows.pool(n.b, "max", n[0], _pool_window(n, n[0])[1])


def average_pool(n: Node, x: Operand) -> Operand:
    declared, window = _pool_window(n, x)
    if not n.integer("count_include_pad", 0):
        return windows.pool(n.b, "mean", x, window)
    beyond = [
        (0, new[1] - old[1]) for new, old in zip(window.padding, declared.padding, strict=True)
    ]
    if all(after <= 0 for _, after in beyond):
        return windows.pool(n.b, "mean", x, replace(window, border="constant"))
    if max(window.dilation) > 1:
        # The `onnx` package and ONNX Runtime divide the last windows by different counts.
        raise Unsupported("ONNX leaves open what dilations, ceil_mode and count_include_pad give")
    # The declared padding counts, but not what `ceil_mode` adds to it.
    padded = ops.pad(n.b, x, [(0, 0), (0, 0), *declared.padding])
    return windows.pool(n.b, "mean", padded, replace(window, padding=tuple(beyond)))


def _lp_pool(n: Node) -> Operand:
    power = float(n.integer("p", 2))
    terms = n.apply("pow", n.apply("abs", n[0]), power)
    if n.operator == "GlobalLpPool":
        total = global_pool("sum", n, terms)
    else:
        total = windows.pool(
            n.b, "sum", terms, replace(_pool_window(n, terms)[1], border="constant")
        )
    return n.apply("pow", total, 1 / power)


def global_pool(
    function: Literal["sum", "mean", "max"], n: Node, x: Operand | None = None
) -> Operand:
    x = n[0] if x is None else x
    if x.ndim < 2:
        raise Malformed(f"{list(x.shape)} has no channels")
    return ops.reduce(n.b, function, x, range(2, x.ndim))


PRODUCTS: dict[str, Rule] = {
    "Conv": lambda n: convolve(n, n[0], n[1], n.optional(2)),
    "ConvTranspose": _conv_transpose,
    "Gemm": lambda n: gemm(n, n[0], n[1], n.optional(2)),
    "MatMul": lambda n: ops.matmul(n.b, n[0], n[1]),
}

POOLS: dict[str, Rule] = {
    "MaxPool": _max_pool,
    "AveragePool": lambda n: average_pool(n, n[0]),
    "LpPool": _lp_pool,
    "GlobalMaxPool": partial(global_pool, "max"),
    "GlobalAveragePool": partial(global_pool, "mean"),
    "GlobalLpPool": _lp_pool,
}
