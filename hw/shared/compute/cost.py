"""What the compute unit takes of a chip.

The array's adders follow its structure. The constants are Yosys's counts of the other parts, which
are the same for each lane, slot or row of any engine; a test holds their sum to Yosys.
"""

from functools import lru_cache

from nnef_fpga.hw.arithmetic.tree import Extent, sum_resources
from nnef_fpga.hw.block import Resources
from nnef_fpga.hw.costs import adder
from nnef_fpga.hw.parts.memory import ram_resources
from nnef_fpga.hw.shared.compute.accumulators import storage
from nnef_fpga.hw.shared.compute.array import CASCADE_BITS, ArrayShape
from nnef_fpga.hw.shared.config import SUM_BITS, Engine
from nnef_fpga.hw.shared.passes import TABLE_WORDS

_CONTROL = Resources(lut=500, lutram=100, carry4=55, carry_sites=70)
_SLOT = Resources(lut=60, carry4=15, carry_sites=12)
_ROW = Resources(lut=18)
"""Chooses its bank or the fill."""
_DSP_ROW = Resources(lut=5, lutram=5)
"""The skew of its codes."""
_DSP = Resources(lut=3, dsp=1, carry4=0.3, carry_sites=0.6)
"""With its share of the check that parts its two sums."""
_LANE = Resources(lut=255, lutram=11, carry4=24, dsp=2)
"""Its accumulator and its requantizer."""
_SECOND_SLOPE = Resources(lut=75)
_PRODUCT = Resources(lut=32, dsp=1)


@lru_cache(maxsize=1 << 10)
def compute_resources(engine: Engine) -> Resources:
    shape = ArrayShape(engine)
    terms = [Extent(len(cascade) + 2, 0, CASCADE_BITS) for cascade in shape.cascades]
    terms += [*shape.booth.extents, Extent(shape.correction_cycle, 0, shape.sum_bits)]
    lane = _LANE + _SECOND_SLOPE * (engine.slopes - 1) + _PRODUCT * engine.products
    lane += ram_resources(TABLE_WORDS, 8, "lut") + sum_resources(terms, shape.sum_bits)
    if shape.booth.count:
        lane += shape.booth.resources + adder(shape.sum_bits)
    return (
        _CONTROL
        + _SLOT * engine.slots
        + _ROW * engine.rows
        + (_DSP_ROW + _DSP * (engine.lanes // 2)) * engine.dsp_rows
        + lane * engine.lanes
        + ram_resources(engine.tile_pixels, engine.lanes * SUM_BITS, storage(engine))
    )
