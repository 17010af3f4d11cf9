import random
from itertools import pairwise

import pytest
from amaranth import Module
from amaranth.lib import wiring
from hypothesis import example, given, settings
from hypothesis import strategies as st
from stream_bench import pump

from nnef_fpga.hw.block import ceil_div
from nnef_fpga.hw.parts.converter import Converter, converter_resources

BITS = 5
PIXELS = 4


def to_beats(pixel, lanes, rng):
    padded = pixel + [rng.getrandbits(BITS) for _ in range(-len(pixel) % lanes)]
    return [
        sum(code << BITS * lane for lane, code in enumerate(padded[at : at + lanes]))
        for at in range(0, len(padded), lanes)
    ]


@pytest.mark.slow
@settings(max_examples=120)
@given(st.integers(1, 60), st.integers(1, 17), st.integers(1, 17))
@example(5, 3, 4)
@example(5, 4, 3)
@example(32, 11, 16)
@example(200, 13, 16)
@example(200, 17, 7)
def test_any_lanes_keep_the_codes_with_no_bubble(channels, lanes_in, lanes_out):
    rng = random.Random(channels)
    pixels = [[rng.getrandbits(BITS) for _ in range(channels)] for _ in range(PIXELS)]
    beats = [beat for pixel in pixels for beat in to_beats(pixel, lanes_in, rng)]
    each = ceil_div(channels, lanes_out)
    for stalls in ((0.5, 0.5), (0, 0)):
        converter = Converter(channels=channels, bits=BITS, lanes_in=lanes_in, lanes_out=lanes_out)
        seen = pump(converter, beats, PIXELS * each, stalls=stalls)
        codes = [beat >> BITS * lane & 31 for _, beat in seen for lane in range(lanes_out)]
        step = each * lanes_out
        assert [codes[at : at + channels] for at in range(0, len(codes), step)] == pixels
    assert seen[-1][0] - seen[-1 - each][0] == max(each, len(beats) // PIXELS)


@pytest.mark.parametrize("lanes", [(1, 12, 1), (1, 12, 2), (3, 12, 1), (2, 6, 4), (5, 12, 5)])
def test_gathering_overlaps_with_the_splitting_after_it(lanes):
    first, second = (
        Converter(channels=12, bits=BITS, lanes_in=a, lanes_out=b) for a, b in pairwise(lanes)
    )
    m = Module()
    m.submodules += [first, second]
    wiring.connect(m, first.o, second.i)
    m.i, m.o = first.i, second.o
    taken, given = ceil_div(12, lanes[0]), ceil_div(12, lanes[2])
    seen = pump(m, [0] * taken * PIXELS, given * PIXELS)
    assert seen[-1][0] - seen[-1 - given][0] == max(taken, given)


def test_gathering_to_a_multiple_costs_no_lut_a_bit():
    assert converter_resources(10**7 + 1, 8, 8, 512).lut < 20
