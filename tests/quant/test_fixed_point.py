from fractions import Fraction
from math import floor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nnef_fpga.quant.fixed_point import fit_channel, largest_on_stairs, roundest, share_shifts

numbers = st.integers(-60, 60)
slopes = st.fractions(-3, 3, max_denominator=5000) | st.fractions(-1, 1, max_denominator=8)
offsets = st.fractions(-40, 40, max_denominator=1000) | st.just(Fraction(1, 2))


def exact(accumulator, slope, offset, least, most):
    return min(max(floor(accumulator * slope + offset), least), most)


@settings(max_examples=300)
@given(st.integers(0, 50), numbers, numbers, numbers, numbers, st.integers(1, 60))
def test_largest_on_stairs_equals_a_scan(n, a, b, p, r, q):
    scan = max(a * x + b * ((p * x + r) // q) for x in range(n + 1))
    assert largest_on_stairs(n, a, b, p, r, q) == scan


@given(numbers, st.integers(0, 40))
def test_roundest_has_the_most_trailing_zeros(low, more):
    best = max(range(low, low + more + 1), key=lambda n: n & -n or 1 << 30)
    assert roundest(low, low + more) == best


@pytest.mark.slow
@settings(max_examples=200)
@given(slopes, offsets, numbers, st.integers(0, 80), st.integers(-200, 50), st.integers(0, 300))
def test_a_ramp_is_exact_on_every_accumulator(slope, offset, least, codes, low, count):
    ramp = fit_channel(slope, offset, least, least + codes, low, low + count)
    for accumulator in range(low, low + count + 1):
        expected = exact(accumulator, slope, offset, least, least + codes)
        assert ramp.code(accumulator) == expected
        assert ramp.at_shift(ramp.shift + 3).code(accumulator) == expected


def test_sixteen_bit_codes_are_exact_on_both_sides_of_thresholds():
    slope, offset = Fraction(0.00123456789), Fraction(0.3217)
    ramp = fit_channel(slope, offset, -32768, 32767, -(2**31), 2**31)
    for code in range(-32768, 32769, 7):
        threshold = -floor((offset - code) / slope)
        for accumulator in threshold - 1, threshold:
            assert ramp.code(accumulator) == exact(accumulator, slope, offset, -32768, 32767)


def test_a_power_of_two_needs_no_multiplier():
    ramp = fit_channel(Fraction(1, 64), Fraction(1, 2), -128, 127, -(10**5), 10**5)
    assert (ramp.multiplier, ramp.shift) == (1, 6)


def test_shared_shifts_keep_multipliers_within_the_width():
    ramps = [
        fit_channel(Fraction(0.7 / 3**n), Fraction(1, 3), 0, 255, 0, 10**7) for n in range(2, 9)
    ]
    bits = max(ramp.multiplier.bit_length() for ramp in ramps) + 2
    shared = share_shifts(ramps, bits)
    assert max(ramp.multiplier.bit_length() for ramp in shared) <= bits
    assert len({ramp.shift for ramp in shared}) < len({ramp.shift for ramp in ramps})
