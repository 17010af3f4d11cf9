"""Operations that a plug-in implements."""

from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np

from nnef_fpga.quant import graph as g
from nnef_fpga.quant import plugins
from nnef_fpga.quant.formats import Format, code_range
from nnef_fpga.quant.lower.values import layout
from nnef_fpga.quant.lower.values.builder import Builder
from nnef_fpga.quant.lower.values.formatting import codes_of, from_stream, stream_of
from nnef_fpga.quant.lower.values.problems import NeedsFormat, Refusal
from nnef_fpga.quant.lower.values.value import Operand, Value, settle
from nnef_fpga.quant.network import CustomLayer


def require_plugin(operation: g.Custom) -> None:
    if plugins.find(operation.name) is None:
        raise Refusal("has no body, and no installed plug-in implements it")


def custom(
    builder: Builder,
    operation: g.Custom,
    operands: Sequence[Operand],
    tensors: Sequence[g.Tensor],
) -> Value:
    """`tensors` are the inputs and then the result. All are sent with axis 1 as the channels."""
    require_plugin(operation)
    formats = []
    for number, tensor in enumerate(tensors):
        if tensor.format is None:
            raise NeedsFormat(number)
        formats.append(tensor.format)
    inputs = tuple(
        stream_of(settle(builder, codes_of(builder, operand, format), *layout.place(operand.shape)))
        for operand, format in zip(operands, formats, strict=False)
    )
    frame, index = layout.place(tensors[-1].shape)
    output = builder.stream("codes", frame, *code_range(formats[-1]))
    *given, produced = map(_per_channel, formats, [s.channels for s in (*inputs, output)])
    builder.add(
        CustomLayer(inputs, output, operation.name, operation.attributes, tuple(given), produced)
    )
    return from_stream(builder, output, index, formats[-1])


def _per_channel(format: Format, channels: int) -> Format:
    flat: dict[str, Any] = {}
    for field in fields(format):
        parameter = getattr(format, field.name)
        if isinstance(parameter, np.ndarray):
            if parameter.size > 1 and parameter.size != parameter.shape[min(parameter.ndim - 1, 1)]:
                raise Refusal("needs formats that vary only from channel to channel")
            flat[field.name] = np.broadcast_to(parameter.ravel(), (channels,))
    return replace(format, **flat)
