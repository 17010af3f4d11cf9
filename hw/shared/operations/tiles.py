"""Cuts a sweep into tiles that fit the accumulators, and estimates what those take."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from nnef_fpga.hw.block import ceil_div
from nnef_fpga.hw.shared.config import Engine
from nnef_fpga.hw.shared.cycles import setup_cycles, walk_cycles
from nnef_fpga.hw.shared.instructions import AXIS
from nnef_fpga.hw.shared.operations.operation import Run, Sweep
from nnef_fpga.hw.shared.passes import OUTSIDE, Matrix, header_words, rescale_words

MOST_STRIDE = (1 << AXIS["stride"].width) - 1
MOST_PADDING = min((1 << AXIS["low"].width) - 1, OUTSIDE - 1)
"""Also the farthest tap of a window that leaves its tensor."""
_FARTHEST = (1 << AXIS["high"].width) - 1


class Effort(NamedTuple):
    cycles: float
    parameter_words: float


def _longest(run: Run) -> int:
    """The most positions whose bounds an instruction can check."""
    return (_FARTHEST - OUTSIDE) // min(max(run.source_step, 1), MOST_STRIDE)


def _counts(engine: Engine, sweep: Sweep) -> tuple[int, int]:
    across = ceil_div(sweep.columns.length, min(engine.tile_pixels, _longest(sweep.columns)))
    rows = engine.tile_pixels // ceil_div(sweep.columns.length, across)
    return ceil_div(sweep.rows.length, min(rows, _longest(sweep.rows))), across


def _cut(run: Run, count: int) -> list[Run]:
    return [run.part(*ends) for ends in pairwise(run.length * n // count for n in range(count + 1))]


def tiles(engine: Engine, sweep: Sweep) -> list[Sweep]:
    """Of nearly equal size, since a small one would wait for its weights."""
    down, across = _counts(engine, sweep)
    return [
        Sweep(rows, columns, sweep.kernel)
        for rows in _cut(sweep.rows, down)
        for columns in _cut(sweep.columns, across)
    ]


def effort(engine: Engine, sweeps: Sequence[Sweep], blocks: int) -> Effort:
    """For so many blocks of the result, if nothing waits for DDR."""
    cycles = words = 0.0
    for sweep in sweeps:
        down, across = _counts(engine, sweep)
        count, passes, matrix = down * across, sweep.kernel.passes, sweep.kernel.matrix
        walk = walk_cycles(ceil_div(sweep.rows.length * sweep.columns.length, count))
        new = matrix != Matrix.KEPT
        usual, last = (setup_cycles(engine, weights=new, rescales=r) for r in (False, new))
        cycles += count * blocks * ((passes - 1) * max(walk, usual) + max(walk, last))
        weights = engine.rows if matrix == Matrix.DENSE else engine.slots * new
        each = passes * (header_words(engine) + weights) + rescale_words(engine) * new
        words += count * blocks * each
    return Effort(cycles, words)
