"""Decides which inputs stay dense rows of bytes. A word a pixel would waste most lanes of RGB."""

from collections.abc import Collection, Mapping, Sequence
from math import inf

import numpy as np

from nnef_fpga.hw.shared.config import Engine
from nnef_fpga.hw.shared.operations.kernels import Site, convolution
from nnef_fpga.hw.shared.operations.operation import Order, Tensor
from nnef_fpga.hw.shared.operations.padding import is_checkable, overhangs, pads_in_passing
from nnef_fpga.hw.shared.operations.tiles import effort
from nnef_fpga.quant import network as net
from nnef_fpga.quant.network import Stream


def dense_padding(
    engine: Engine,
    stream: Stream,
    readers: Mapping[str, Sequence[net.Layer]],
    outputs: Collection[str],
) -> int | None:
    """The byte after each row, if the input `stream` is best kept as dense rows.

    It must go through nothing but tables to convolutions, and arrive there as their fill.
    """
    codes = arrived = np.arange(stream.low, stream.high + 1)
    while stream.name not in outputs:
        match readers[stream.name]:
            case [net.Table(inputs=[_]) as table] if len(table.entries) == 1:
                arrived, stream = table.entries[0, arrived - stream.low], table.output
            case layers:
                convs = [each for each in layers if isinstance(each, net.Conv)]
                if len(convs) < len(layers) or not all(map(pads_in_passing, convs)):
                    return None
                if _cycles(engine, convs, "dense") >= _cycles(engine, convs, "planes"):
                    return None
                suits = np.ones(len(codes), bool)
                for conv in filter(overhangs, convs):
                    suits &= arrived == conv.fill[0]
                return int(codes[suits][0]) % 256 if suits.any() else None
    return None


def _cycles(engine: Engine, convs: Sequence[net.Conv], order: Order) -> float:
    """To load the input and compute."""
    total = 0.0
    for conv in convs:
        source = Tensor.of(conv.inputs[0], engine.lanes, order)
        output = Tensor.of(conv.output, engine.lanes)
        sweeps = convolution(Site(engine, conv.name, (source,), output, False, (0,)), conv).sweeps
        if order == "dense" and not all(is_checkable(sweep.columns) for sweep in sweeps):
            return inf
        total += effort(engine, sweeps, output.blocks).cycles + source.whole.words
    return total
