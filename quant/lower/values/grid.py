"""The linear formats in exact numbers."""

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnef_fpga.quant.formats import MinMax, Ties, ZeroPoint, code_range
from nnef_fpga.quant.lower.values import functions
from nnef_fpga.quant.lower.values.expression import Ramp
from nnef_fpga.quant.lower.values.functions import Interval
from nnef_fpga.quant.lower.values.problems import Refusal
from nnef_fpga.quant.lower.values.rationals import Column, Number, column, compact, floats, take
from nnef_fpga.quant.network import Ints, Stream


@dataclass(frozen=True, eq=False)
class Grid:
    """Codes `low..high` that stand for `(code - zero) * scale`, channel by channel."""

    scale: Column
    zero: Column
    low: int
    high: int
    min_max: bool = False
    ties: Ties = "up"

    @staticmethod
    def whole(low: int, high: int) -> "Grid":
        """Whole numbers that stand for themselves."""
        return Grid(column(1), column(0), low, high)

    def select(self, channels: NDArray[Any]) -> "Grid":
        scale, zero = compact(take(self.scale, channels)), compact(take(self.zero, channels))
        return replace(self, scale=scale, zero=zero)

    def meaning(self, stream: Stream) -> Ramp:
        """The real values of a stream of these codes."""
        return Ramp(stream, self.scale, -self.zero * self.scale, min_max=self.min_max)

    def code(self, real: Number, channel: int = 0) -> int:
        """The exact code. What is undefined counts as zero."""
        if isinstance(real, float) and math.isinf(real):
            return self.high if real > 0 else self.low
        scale, zero = take(self.scale, [channel])[0], take(self.zero, [channel])[0]
        position = (0 if isinstance(real, float) else real) / scale + zero
        code = math.floor(position + Fraction(1, 2))
        if code - position == Fraction(1, 2) and not self.takes_tie(code - zero):
            code -= 1
        return min(max(code, self.low), self.high)

    def takes_tie(self, steps: Number) -> bool:
        """Whether the code so many steps from zero gets the real that lies halfway below it."""
        return self.ties == "up" or steps % 2 == (self.ties == "odd")

    def enclose(self, reals: Interval, channels: NDArray[Any]) -> tuple[Ints, Ints]:
        """The least and the greatest code of the reals within bounds."""
        scale, zero = take(floats(self.scale), channels), take(floats(self.zero), channels) + 0.5
        with np.errstate(over="ignore"):
            low, high = functions.widen(reals[0] / scale, reals[1] / scale)
        margin = (np.abs(zero) + 1) * functions.ERROR
        least = np.clip(np.floor(low + zero - margin), self.low, self.high)
        most = np.clip(np.floor(high + zero + margin), self.low, self.high)
        return least.astype(np.int64), most.astype(np.int64)


def grid_of(format: ZeroPoint | MinMax) -> tuple[Grid, Ints]:
    """The format's grid, and the "channel" of it that each of the tensor's elements has.

    The second array broadcasts against the tensor.
    """
    low, high = code_range(format)
    if isinstance(format, ZeroPoint):
        first, second = np.broadcast_arrays(format.scale, format.zero_point)
        scale, zero = column(compact(first.ravel())), column(compact(second.ravel()))
    else:
        first, second = np.broadcast_arrays(format.min, format.max)
        scale = (column(second) - column(first)) / max(high - low, 1)
    if not (scale > 0).all():
        raise Refusal("has a format whose steps are not positive. Correct its parameters")
    if isinstance(format, MinMax):
        zero = low - column(first) / scale
    grid = Grid(compact(scale), compact(zero), low, high, isinstance(format, MinMax))
    if isinstance(format, ZeroPoint):
        grid = replace(grid, ties=format.ties)
    uniform = len(grid.scale) == len(grid.zero) == 1
    places = (
        np.zeros([1] * first.ndim, np.int64)
        if uniform
        else np.arange(first.size).reshape(first.shape)
    )
    return grid, places
