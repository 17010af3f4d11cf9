from itertools import product

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from nnef_fpga.hw.ddr.prefix_code import LONGEST_WORD, PrefixCode


@given(st.integers(2, 9), st.floats(0.01, 200), st.integers(1, 3000))
def test_a_field_is_read_back_whatever_follows_it(bits, spread, count):
    rng, half = np.random.default_rng(count), 1 << bits - 1
    fields = np.clip(rng.laplace(0, spread, count).round(), -half, half - 1).astype(np.int64)
    code = PrefixCode.of(fields, bits)
    seen = code.encode(fields) | rng.integers(0, 128, count) << code.sizes(fields)
    symbols = np.array(code.table())[(seen >> code.low_bits) % (1 << LONGEST_WORD)]
    read = symbols << code.low_bits | seen % (1 << code.low_bits)
    np.testing.assert_array_equal(read, fields % (1 << bits))
    assert code.sizes(fields).sum() <= count * bits


@given(st.lists(st.integers(1, 5000), min_size=4, max_size=4))
def test_no_prefix_code_is_shorter(counts):
    fields = np.repeat(np.arange(4), counts)
    possible = (n for n in product(range(1, 4), repeat=4) if sum(0.5**k for k in n) <= 1)
    assert PrefixCode.of(fields, 2).sizes(fields).sum() == min(np.dot(n, counts) for n in possible)


def test_the_rarest_symbols_stay_within_the_table():
    code = PrefixCode.of(np.repeat(np.arange(16), 2 ** np.arange(16)), 4)
    assert max(code.lengths) == LONGEST_WORD
    assert sum(0.5**length for length in code.lengths) == 1
