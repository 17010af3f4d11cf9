"""What the compute unit takes of a chip."""

from functools import lru_cache

from nnef_fpga.hw.arithmetic.tree import Extent, sum_resources
from nnef_fpga.hw.block import Resources
from nnef_fpga.hw.costs import adder
from nnef_fpga.hw.parts.memory import ram_resources
from nnef_fpga.hw.shared.compute.accumulators import storage
from nnef_fpga.hw.shared.compute.array import ArrayShape
from nnef_fpga.hw.shared.config import SUM_BITS, Engine
from nnef_fpga.hw.shared.passes import TABLE_WORDS


@lru_cache(maxsize=1 << 10)
def compute_resources(engine: Engine) -> Resources:
    shape = ArrayShape(engine)
    terms = [Extent(len(cascade) + 2, 0, 18) for cascade in shape.cascades]
    terms += [*shape.booth.extents, Extent(shape.correction_cycle, 0, shape.sum_bits)]
    lane = shape.booth.resources + sum_resources(terms, shape.sum_bits) + adder(shape.sum_bits)
    lane += ram_resources(TABLE_WORDS, 8, "lut")
    lane += Resources(lut=350 + 75 * (engine.slopes - 1), carry4=22, dsp=2 + engine.products)
    return (
        lane * engine.lanes
        + Resources(lut=3, dsp=1) * (engine.dsp_rows * engine.lanes // 2)
        + Resources(lut=20) * engine.rows
        + ram_resources(engine.tile_pixels, engine.lanes * SUM_BITS, storage(engine))
        + Resources(lut=900, carry4=100)
    )
