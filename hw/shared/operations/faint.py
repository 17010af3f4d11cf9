"""Splits a convolution whose codes are spread over more of the accumulator than a requantizer sees.

That takes a long filter, and a channel whose scale is far below its result's. The convolution is
then computed once for each share of the codes, clamped to that share, and the shares are added.
"""

from dataclasses import replace
from fractions import Fraction

import numpy as np

from nnef_fpga.hw.shared.fitting import Unfit, fit_rounding
from nnef_fpga.hw.shared.passes import DISTANCE_BITS
from nnef_fpga.quant import network as net
from nnef_fpga.quant.accumulators import accumulator_bounds, apply_rounding

_REACH = (1 << (DISTANCE_BITS - 1)) - 2


def in_shares(layer: net.Layer) -> list[net.Layer]:
    """Layers whose last has this one's codes: nearly always just itself."""
    if not isinstance(layer, net.Conv) or not isinstance(layer.rounding, net.Linear):
        return [layer]
    line, output = layer.rounding, layer.output
    slopes = np.abs(np.array(line.slope, float))
    if not (slopes * _REACH < output.high - output.low).any():
        return [layer]
    low, high = accumulator_bounds(layer)
    ends = np.sort(apply_rounding(line, np.stack([low, high])), axis=0)
    steps = ends[1] - ends[0]
    spans = np.divide(steps - 1, slopes, out=np.zeros(len(steps)), where=steps > 1)
    far = np.flatnonzero(spans > _REACH)
    if not len(far) or _fits(line, far, low, high):
        return [layer]
    count = int(spans.max() // _REACH) + 1
    edges = [tuple((ends[0] + steps * n // count).tolist()) for n in range(count + 1)]
    shares = [
        replace(
            layer,
            output=replace(output, name=f"{layer.name} (share {n + 1})"),
            rounding=replace(line, low=edges[n], high=edges[n + 1]),
        )
        for n in range(count)
    ]
    excess = tuple(Fraction(-sum(inner)) for inner in zip(*edges[1:-1], strict=True))
    joined = replace(line, slope=(Fraction(1),) * len(steps), offset=excess)
    ones = np.ones((count, len(steps)), np.int64)
    return [*shares, net.Add(tuple(share.output for share in shares), output, ones, joined)]


def _fits(line: net.Linear, channels: net.Ints, low: net.Ints, high: net.Ints) -> bool:
    chosen = net.Linear(*(tuple(column[c] for c in channels) for column in vars(line).values()))
    try:
        fit_rounding(chosen, low[channels], high[channels])
    except Unfit:
        return False
    return True
