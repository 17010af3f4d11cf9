"""Holds the requantizer's cost model to Yosys, where constants tempt it to drop multipliers."""

from fractions import Fraction

import numpy as np
import pytest
from side_by_side import SideBySide

from nnef_fpga.hw.arithmetic.requantizer import Requantization
from nnef_fpga.hw.block import Resources
from nnef_fpga.hw.emit.verilog import emit
from nnef_fpga.hw.plan import Fold
from nnef_fpga.quant.network import Linear, Stream
from nnef_fpga.sim.synthesis.synth import count

RANDOM = np.random.default_rng(0).uniform(0.0004, 0.003, 24).tolist()
CASES = [
    (RANDOM, Fold(lanes=2)),
    (RANDOM, Fold(requantizer="lut")),
    ([RANDOM[0]] * 8, Fold()),
    ([0, 2**-9, 3 / 1024, -RANDOM[1], 1 / 125], Fold(lanes=5)),
    ([0, 2**-9, 2**-7, 2**-8] * 2, Fold()),
]


def requantization(slopes):
    channels = len(slopes)
    offsets = np.random.default_rng(1).uniform(-100, 100, channels)
    exact = (tuple(map(Fraction, values)) for values in (slopes, offsets))
    rounding = Linear(*exact, (-128,) * channels, (127,) * channels)
    reach = np.full(channels, 2**21)
    return Requantization(rounding, -reach, reach, Stream("y", 1, 1, channels, -128, 127))


@pytest.mark.slow
def test_yosys_counts_what_the_model_says():
    built = [(requantization(slopes), fold) for slopes, fold in CASES]
    predicted = sum((each.resources(fold) for each, fold in built), Resources())
    counts = count(emit(SideBySide([each.block(fold) for each, fold in built]), "top"), "top")
    assert counts.dsp == predicted.dsp > 0
    assert counts.lut == pytest.approx(predicted.lut, rel=0.15)
    assert counts.logic_delay_ns <= 3.6
