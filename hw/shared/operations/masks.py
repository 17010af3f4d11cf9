"""A table of two tensors that is a mask, as layers that the engine has."""

from dataclasses import replace

import numpy as np

from nnef_fpga.quant import network as net


def without_pair_table(layer: net.Layer) -> list[net.Layer]:
    """The lesser of two tables of one tensor each, if that gives a table of two. Else the layer.

    So it is where one tensor chooses between a function of the other and the least code.
    """
    if not isinstance(layer, net.Table) or len(layer.inputs) != 2:
        return [layer]
    if max(stream.bits for stream in (*layer.inputs, layer.output)) > 8:
        return [layer]
    first, second = layer.entries.max(axis=2), layer.entries.max(axis=1)
    if (np.minimum(first[:, :, None], second[:, None]) != layer.entries).any():
        return [layer]
    tables = [
        net.Table((source,), replace(layer.output, name=f"%side{n}.{layer.name}"), entries)
        for n, (source, entries) in enumerate(zip(layer.inputs, (first, second), strict=True))
    ]
    return [*tables, net.Extremum(tuple(each.output for each in tables), layer.output, "min")]
