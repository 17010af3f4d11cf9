"""tract's `einsum` of two tensors, as a matrix product."""

import math
import re

from nnef_fpga.flow.nnef.meaning.builder import Builder, broadcast
from nnef_fpga.flow.nnef.meaning.call import Call
from nnef_fpga.flow.nnef.meaning.values import Draft
from nnef_fpga.quant import graph as ir

_TWO_OPERANDS = re.compile(r"([A-Za-z]*),([A-Za-z]*)->([A-Za-z]*)")


def _ordered(builder: Builder, x: Draft, own: str, wanted: str) -> Draft:
    """`x`, whose axes have the letters `own`, with its codes in the order of `wanted`."""
    long = [letter for letter, extent in zip(own, x.shape, strict=True) if extent > 1]
    order = [long.index(letter) for letter in wanted if letter in long]
    if order == sorted(order):
        return x
    return builder.transpose(builder.reshape(x, [n for n in x.shape if n > 1]), order)


def einsum(call: Call) -> Draft:
    builder, operands = call.builder, call.tensors("inputs")
    match = _TWO_OPERANDS.fullmatch(call.string("expr").replace(" ", ""))
    if match is None or len(operands) != 2 or call.string("output"):
        return builder.unsupported("only a product of two float tensors is read", operands)
    *sides, result = match.groups()
    if [len(set(side)) for side in sides] != [len(x.shape) for x in operands]:
        raise call.wrong("expr", "a different letter for each axis of its inputs")
    first, second = (
        dict(zip(s, x.shape, strict=True)) for s, x in zip(sides, operands, strict=True)
    )
    extents = {c: max(first.get(c, 1), second.get(c, 1)) for c in "".join(match.groups())}
    summed = "".join(c for c in extents if c not in result)
    if any(first.get(c, 1) != second.get(c, 1) for c in summed):
        return builder.unsupported("it sums over an axis that only one input has", operands)
    batch = "".join(c for c in result if min(first.get(c, 1), second.get(c, 1)) > 1)
    rows, columns = (
        "".join(c for c in result if c not in batch and own.get(c, 1) > 1)
        for own in (first, second)
    )
    factors = []
    for x, side, own, kept in zip(operands, sides, (first, second), (rows, columns), strict=True):
        matrix = [math.prod(extents[c] for c in letters) for letters in (kept, summed)]
        ordered = _ordered(builder, x, side, batch + kept + summed)
        factors.append(builder.reshape(ordered, [*(own[c] for c in batch), *matrix]))
    shape = (*broadcast([x.shape[:-2] for x in factors]), *(x.shape[-2] for x in factors))
    product = builder.emit(ir.MatMul(False, True), factors, shape)
    letters = batch + rows + columns
    product = builder.reshape(product, [extents[c] for c in letters])
    return builder.reshape(
        _ordered(builder, product, letters, result), [extents[c] for c in result]
    )
