"""What a filter adds at the borders where no code stands for the padding."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnef_fpga.quant.lower.operations.windows import Sweep
from nnef_fpga.quant.lower.values import layout
from nnef_fpga.quant.lower.values.builder import Builder
from nnef_fpga.quant.lower.values.expression import Ramp
from nnef_fpga.quant.lower.values.rationals import common_units
from nnef_fpga.quant.lower.values.routing import constant, route

_DIGIT = 2**48


def border_terms(builder: Builder, over: Sweep, missing: NDArray[Any]) -> list[Ramp]:
    """Lines whose sum is that of the reals `missing[output, row, column]` over the taps outside.

    Only the few kinds of edges and corners are stored, and each is repeated where it applies.
    """
    rows, row_kinds = np.unique(over.taps_outside(0), axis=0, return_inverse=True)
    columns, column_kinds = np.unique(over.taps_outside(1), axis=0, return_inverse=True)
    unit = common_units(*missing.reshape(len(missing), -1).T)
    outside = rows[:, None, :, None] | columns[None, :, None, :]
    counts = (missing // unit[:, None, None]).reshape(len(missing), -1)
    rest = outside.reshape(len(rows), len(columns), -1).astype(object) @ counts.T
    wanted = layout.positions(rest.shape)[np.ix_(row_kinds.ravel(), column_kinds.ravel())]
    terms = []
    while rest.any():
        digit = (rest + _DIGIT // 2) % _DIGIT - _DIGIT // 2
        stored = constant(builder, digit, digit.min(), digit.max())
        terms.append(Ramp(route(builder, stored, wanted), unit))
        rest, unit = (rest - digit) // _DIGIT, unit * _DIGIT
    return terms
