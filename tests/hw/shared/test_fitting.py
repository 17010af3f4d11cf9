from fractions import Fraction

import numpy as np
import pytest

from nnef_fpga.hw.shared.config import Engine
from nnef_fpga.hw.shared.fitting import Unfit, fit_rounding
from nnef_fpga.hw.shared.meaning import requantize
from nnef_fpga.hw.shared.passes import Mode, Pass, Tap, decode_pass, encode_pass
from nnef_fpga.hw.shared.sums import fit_add
from nnef_fpga.quant.accumulators import apply_rounding
from nnef_fpga.quant.network import Add, Linear, Staircase, Stream
from nnef_fpga.quant.reference import evaluate_layer


def bytes_of(fitted, accumulators):
    """Of one channel, through the requantizer's bits in the queue."""
    engine = Engine(lanes=2, slopes=2)
    words = iter(encode_pass(engine, Pass(taps=(Tap(0),), rescales=[*fitted.rescales] * 2)))
    stored = decode_pass(engine, lambda count: np.array([next(words) for _ in range(count)]))
    found = requantize(stored.rescales[:1], accumulators)
    return found if fitted.tables is None else fitted.tables[0][found]


def check(rounding, low, high, places, slopes=1):
    fitted = fit_rounding(rounding, np.array([low]), np.array([high]), offset=77, slopes=slopes)
    near = np.add.outer(np.array([low, high, *places]), np.arange(-2, 3))
    accumulators = near.clip(low, high).reshape(-1, 1)
    expected = apply_rounding(rounding, accumulators) % 256
    assert (bytes_of(fitted, accumulators - 77) == expected).all()


def leaky(slope, below, kink):
    accumulators = np.arange(-200_000, 200_000)
    real = (accumulators - kink) * slope
    codes = np.floor(np.where(real < 0, real * below, real) - 90.5).clip(-128, 127).astype(int)
    changes = np.flatnonzero(np.diff(codes)) + 1
    return Staircase(accumulators[changes][None], codes[np.append(0, changes)][None])


def test_lines_of_any_slope_give_the_reference_on_both_sides_of_each_step():
    rng = np.random.default_rng(0)
    for _ in range(200):
        slope = Fraction(float(np.float32(2 ** rng.uniform(-15.5, 17)))) * int(rng.choice([1, -1]))
        offset = Fraction(rng.uniform(-300, 300))
        least, most = [(-128, 127), (0, 255), (-3, 40), (5, 5)][rng.integers(4)]
        steps = [int((code - offset) / slope) for code in range(least, most + 2)]
        reach = 1 << int(rng.integers(3, 29))
        check(Linear((slope,), (offset,), (least,), (most,)), -reach, reach, steps)


def test_a_layer_without_rounding_keeps_its_codes():
    check(None, -128, 127, range(-128, 128))
    check(None, 0, 255, range(256))


@pytest.mark.parametrize("below", [0.1, 0.01, 0.9, 3, -0.05])
@pytest.mark.parametrize("slope", [0.00731, 0.31, 2.7])
def test_a_leaky_relu_takes_two_slopes(slope, below):
    stairs = leaky(slope, below, 1234.3)
    high = int(1234 + 120 / slope)
    low = int(max(1234 - 100 / slope / abs(below), -200_000))
    check(stairs, low, high, stairs.thresholds[0], slopes=2)
    with pytest.raises(Unfit, match="two slopes"):
        check(stairs, low, high, ())


def test_what_does_not_fit_is_refused_with_a_reason():
    curve = Staircase(np.arange(1, 200)[None] ** 2, np.arange(200)[None])
    with pytest.raises(Unfit, match="straight lines"):
        check(curve, 0, 50_000, (), slopes=2)
    with pytest.raises(Unfit, match="8 bits"):
        check(Linear((Fraction(1, 3),), (Fraction(0),), (0,), (1023,)), 0, 5000, ())
    with pytest.raises(Unfit, match="spread"):
        check(Linear((Fraction(1, 1 << 20),), (Fraction(0),), (0,), (255,)), 0, 1 << 29, ())


@pytest.mark.parametrize("inputs", [1, 2, 3])
@pytest.mark.parametrize("bits", [3, 12, 25])
def test_sums_equal_the_reference(inputs, bits):
    rng = np.random.default_rng([inputs, bits])
    for _ in range(4):
        offsets = rng.choice([0, 128], inputs).tolist()
        streams = tuple(Stream("x", 1, 1, 1, n - 128, n + 127) for n in offsets)
        multipliers = rng.integers(1 << (bits - 2), 1 << bits, (inputs, 1))
        multipliers *= rng.choice([1, 1, -1], (inputs, 1))
        slope = Fraction(1, int(rng.integers(1 << (bits - 1), 1 << bits)))
        rounding = Linear((slope,), (Fraction(rng.uniform(-50, 50)),), (-128,), (127,))
        layer = Add(streams, Stream("y", 1, 1, 1, -128, 127), multipliers, rounding)
        read = rng.integers(-128, 128, (inputs, 100_000, 1))

        digits, fitted = fit_add(layer, offsets)
        total = 0
        for digit in digits:
            assert np.abs(digit.weights + 0.5).max() < 128
            held = {Mode.FIRST: 0, Mode.UP: total << 8, Mode.DOWN: total >> 8}[digit.mode]
            total = held + (read * digit.weights[:, None]).sum(axis=0) + digit.constant
        expected = evaluate_layer(layer, [x + n for x, n in zip(read, offsets, strict=True)])
        assert (bytes_of(fitted, total) == expected % 256).all()
        assert inputs > 2 or len(digits) <= 3
