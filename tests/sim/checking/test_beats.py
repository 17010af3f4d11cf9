import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from nnef_fpga.hw.manifest import Beats
from nnef_fpga.quant.network import Stream
from nnef_fpga.sim.checking.beats import from_beats, to_beats


@given(st.integers(1, 48), st.booleans(), st.integers(1, 9), st.integers(1, 11))
def test_the_lowest_channel_lies_in_the_lowest_bits(bits, signed, channels, lanes):
    low = -(2 ** (bits - 1)) * signed
    layout = Beats.of(Stream("x", 3, 1, channels, low, low + 2**bits - 1), lanes)
    rng = np.random.default_rng(0)
    codes = rng.integers(low, low + 2**bits, (3, channels))
    payloads = to_beats(layout, codes, rng)
    for (pixel, channel), code in np.ndenumerate(codes):
        beat, lane = divmod(channel, lanes)
        payload = payloads[pixel * layout.per_pixel + beat]
        assert (payload >> lane * bits) % 2**bits == int(code) % 2**bits
    np.testing.assert_array_equal(from_beats(layout, payloads), codes)
