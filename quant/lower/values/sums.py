"""Exact sums of lines, each of which reads a stream."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nnef_fpga.quant import network as net
from nnef_fpga.quant.lower.values.builder import (
    ACCUMULATOR_LIMIT,
    WIDE_LIMIT,
    Builder,
    check_width,
    frame_of,
    is_wide,
    magnitude,
)
from nnef_fpga.quant.lower.values.expression import Ramp
from nnef_fpga.quant.lower.values.rationals import Column, common_units, spread


def total(builder: Builder, terms: Sequence[Ramp], *, wide: bool = False) -> Ramp:
    """The exact sum of lines without clamps.

    With `wide`, or with a term that is wide already, it may outgrow int64. The zero point of a
    min/max format has a denominator of about 25 bits, and a product has two of them.
    """
    sources: list[net.Stream] = []
    slopes: list[Column] = []
    for term in terms:
        wide |= is_wide(term.stream)
        parts = builder.sum_of(term.stream)
        sources += parts.inputs
        slopes += (
            [term.slope * row for row in parts.multipliers]
            if is_wide(term.stream)
            else [term.slope]
        )
    unit = common_units(*slopes)
    multipliers = [slope // unit for slope in slopes]
    bound = sum(max(abs(m)) * magnitude(s) for m, s in zip(multipliers, sources, strict=True))
    check_width(bound, WIDE_LIMIT if wide else ACCUMULATOR_LIMIT)
    kind: Any = np.int64 if bound < ACCUMULATOR_LIMIT else object
    rows = np.array([spread(row, sources[0].channels) for row in multipliers], dtype=kind)
    stream = builder.accumulate(net.Add, sources, frame_of(sources[0]), multipliers=rows)
    return Ramp(stream, unit, sum((term.offset for term in terms[1:]), terms[0].offset))
