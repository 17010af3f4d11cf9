import math
from fractions import Fraction

import numpy as np
import pytest

from nnef_fpga.quant.lower.values.functions import FUNCTIONS, LOGICAL, compute, enclose

BINARY = {"add", "sub", "mul", "div", "pow", "min", "max"} | LOGICAL - {"not"}
POINTS = [-700, -3, -1.5, -1, -0.5, -(2.0**-40), 0, 0.25, 0.5, 1, 1.5625, 2, 40]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_bounds_hold_the_exact_result(name):
    rng = np.random.default_rng(0)
    count = 3 if name == "select" else 2 if name in BINARY else 1
    for _ in range(200):
        triples = np.sort(rng.choice(POINTS, (count, 3)))
        if name in ("and", "or", "not", "select"):
            triples[: 1 if name == "select" else 2] = np.sort(rng.integers(0, 2, 3))
        for triple in triples:
            if rng.random() < 0.4:
                triple[:] = triple[1]
        low, high = enclose(name, *((triple[:1], triple[2:]) for triple in triples))
        exact = compute(name, *(Fraction(triple[1]) for triple in triples))
        least, most = float(low[0]), float(high[0])
        if exact != exact:
            assert (least, most) == (-math.inf, math.inf), triples
        else:
            assert least <= exact <= most, triples


def test_rational_roots_and_powers_are_exact():
    assert compute("pow", Fraction(9, 49), Fraction(-1, 2)) == Fraction(7, 3)
    assert compute("pow", Fraction(-2, 3), Fraction(3)) == Fraction(-8, 27)


def test_other_roots_have_sixty_digits():
    assert abs(compute("pow", Fraction(2), Fraction(1, 2)) ** 2 - 2) < Fraction(1, 10**59)


def test_poles_are_infinite_and_the_rest_undefined():
    assert compute("div", Fraction(-1), Fraction(0)) == compute("log", Fraction(0)) == -math.inf
    assert math.isnan(compute("log", Fraction(-1)))
    assert math.isnan(compute("pow", Fraction(-2), Fraction(1, 2)))
