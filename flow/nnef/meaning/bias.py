"""The bias of `conv`, `deconv` and `linear`, in the forms that exporters give it."""

import math

import numpy as np

from nnef_fpga.flow.nnef.meaning.builder import Builder
from nnef_fpga.flow.nnef.meaning.call import Call
from nnef_fpga.flow.nnef.meaning.values import Draft, Fault, is_number
from nnef_fpga.quant import graph as ir
from nnef_fpga.quant.formats import ZeroPoint

_MOVES = (ir.Reshape, ir.Transpose, ir.Slice, ir.Pad)


def add_bias(call: Call, product: Draft, axis: int, weights: Draft | None = None) -> Draft:
    """Adds the call's bias to `product`, whose channels lie along `axis`."""
    builder, given = call.builder, call.arguments["bias"]
    if is_number(given) and given == 0:
        return product
    bias, channels = call.tensor("bias"), product.shape[axis]
    stored = builder.origin(bias)
    if bias.integer or stored.integer:
        _imply_format(builder, stored, product.inputs[0], weights or product.inputs[1])
    if bias.shape == (channels,) and channels > 1:
        # By the specification this would run along the batch. Exporters mean the channels.
        bias = builder.reshape(bias, (1,) * axis + (channels,))
    result = builder.elementwise("add", product, bias)
    if result.shape != product.shape:
        raise Fault(f"a bias of shape {list(bias.shape)} does not fit {list(product.shape)}")
    return result


def _scale(builder: Builder, draft: Draft) -> np.ndarray | None:
    """The scale of a tensor, or of the one that it only rearranges."""
    draft = builder.origin(draft)
    while draft.format is None and isinstance(draft.operation, _MOVES):
        builder.budget.spend(1)
        draft = builder.origin(draft.inputs[0])
    return draft.format.scale if isinstance(draft.format, ZeroPoint) else None


def _imply_format(builder: Builder, bias: Draft, x: Draft, weights: Draft) -> None:
    """An integer bias without a format counts in units of the input's scale times the weights'."""
    if bias.format is not None or not bias.constant:
        return
    first, second = _scale(builder, x), _scale(builder, weights)
    if first is None or second is None or first.size != 1:
        raise Fault(
            f"the integer bias {bias.name} has no format, and none follows from those of the input "
            "and the filter. Restore their entries in graph.quant"
        )
    if second.size not in (1, math.prod(bias.shape)):
        raise Fault(f"the integer bias {bias.name} does not have one item for each filter's scale")
    shape = bias.shape if second.size > 1 else (1,) * len(bias.shape)
    with np.errstate(over="ignore"):
        scale = (first.item() * second).astype(np.float32).astype(np.float64).reshape(shape)
    if not (np.isfinite(scale) & (scale > 0)).all():
        raise Fault(f"the scale of the integer bias {bias.name} is outside the range of float32")
    bias.format = ZeroPoint(np.zeros(shape, np.int64), scale, 32, signed=True, symmetric=False)
    bias.integer = True
