"""Drops or joins pixels before a line buffer would have to store them."""

from dataclasses import replace

from nnef_fpga.hw.engine.sweep import Sweep
from nnef_fpga.quant.network import Layer, Pool, Resample, Window, Windowed

LEAST_ROW_BITS = 16_384
"""Half a block RAM. For shorter rows, one more block would not pay."""


def thin_first(layer: Windowed) -> list[Layer]:
    """The layer, or one that leaves fewer pixels and then the rest."""
    source, window = layer.inputs[0], layer.window
    if source.height == 1 or source.width * source.channels * source.bits < LEAST_ROW_BITS:
        return [layer]
    if window.taps == 1 and window.stride != (1, 1):
        return _skip_unread(layer)
    separable = min(*window.size, window.stride[1]) > 1
    if separable and isinstance(layer, Pool) and layer.function == "max":
        return _along_rows_first(layer)
    return [layer]


def _skip_unread(layer: Windowed) -> list[Layer]:
    source, output = layer.inputs[0], layer.output
    sweep = Sweep(layer.window, (source.height, source.width), (output.height, output.width), 1)
    if sweep.outside(0).any() or sweep.outside(1).any():
        return [layer]
    rows, columns = (sweep.coordinates(axis)[:, 0] for axis in (0, 1))
    read = replace(source, name=f"%read.{layer.name}", height=output.height, width=output.width)
    return [
        Resample((source,), read, rows, columns, layer.fill),
        replace(layer, inputs=(read,), window=Window()),
    ]


def _along_rows_first(layer: Pool) -> list[Layer]:
    source, window = layer.inputs[0], layer.window
    (height, width), (down, across) = window.size, window.stride
    rows = replace(
        source,
        name=f"%rows.{layer.name}",
        width=layer.output.width,
        low=min(source.low, int(layer.fill.min())),
        high=max(source.high, int(layer.fill.max())),
    )
    along = Window((1, width), (1, across), (1, window.dilation[1]), (0, window.before[1]))
    downward = Window((height, 1), (down, 1), (window.dilation[0], 1), (window.before[0], 0))
    return [
        replace(layer, output=rows, window=along, rounding=None),
        replace(layer, inputs=(rows,), window=downward),
    ]
