"""The compute unit's cycles, while its parameters come as fast as it takes them.

It has two stages. One takes a pass's parameters, while the other walks the tile for the pass
before. So a pass starts `max(walk_cycles(that one), setup_cycles(this one))` after the one before,
within an instruction or across two.
"""

from nnef_fpga.hw.shared.config import Engine
from nnef_fpga.hw.shared.passes import TABLE_WORDS, header_words, rescale_words

LEAST_WALK_CYCLES = 6
"""An accumulator must be written before the next pass reads it."""
RESCALE_WAIT_CYCLES = 20
"""Requantizers are not set up until those of the pass before have been taken over."""
FINISH_CYCLES = 40
"""From the end of an instruction's last walk until it counts as finished."""


def walk_cycles(pixels: int) -> int:
    return max(pixels, LEAST_WALK_CYCLES)


def setup_cycles(engine: Engine, *, weights: bool, rescales: bool, tables: bool = False) -> int:
    """Any new matrix takes a cycle for each of the array's rows, however few words it has.

    Tables come on top of the walk before and its `FINISH_CYCLES`, which they wait for.
    """
    cycles = engine.rows * weights
    if rescales:
        cycles = max(cycles, RESCALE_WAIT_CYCLES) + rescale_words(engine)
    return header_words(engine) + 1 + cycles + TABLE_WORDS * tables
