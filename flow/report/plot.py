"""Frames a second against each resource, as one SVG picture."""

import math
from collections.abc import Mapping, Sequence

from nnef_fpga.flow.report.rendering import render

Figures = Mapping[str, float]
_PANELS = {"dsp": "DSPs", "lut_sites": "LUT sites", "bram36": "BRAM36"}


def speed_plot(predicted: Sequence[Figures], measured: Sequence[Figures]) -> str:
    ticks = {
        key: _ticks(max(point[key] for point in (*predicted, *measured)))
        for key in ("fps", *_PANELS)
    }
    ordered = sorted(predicted, key=lambda point: point["fps"])
    return str(
        render("plot.svg", panels=_PANELS, ticks=ticks, predicted=ordered, measured=measured)
    )


def _ticks(largest: float) -> list[float]:
    """At most six round numbers, from 0 to `largest` or just beyond."""
    largest = largest or 1
    decade = 10.0 ** math.floor(math.log10(largest / 5))
    step = next(decade * factor for factor in (1, 2, 5, 10) if decade * factor * 5 >= largest)
    return [step * index for index in range(math.ceil(largest / step) + 1)]
