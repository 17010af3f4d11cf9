import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from side_by_side import SideBySide
from stream_bench import pump

from nnef_fpga.hw.block import Resources
from nnef_fpga.hw.ddr.decompressor import LANES, MOST_FIELD_BITS, Compression, Decompressor
from nnef_fpga.hw.ddr.prefix_code import PrefixCode
from nnef_fpga.hw.emit.verilog import emit
from nnef_fpga.sim.synthesis.synth import count

IMAGES = 3


def bell(bits, spread, size):
    half = 1 << bits - 1
    drawn = np.random.default_rng(size).normal(0, spread * half, size).round()
    return np.clip(drawn, -half, half - 1).astype(np.int64)


def check(fields, code, lanes):
    compression = Compression(len(fields), code.bits, lanes)
    beats = np.frombuffer(compression.image(code, fields), "<u8").tolist()
    for stalls in ((0.8, 0.1), (0.1, 0.7), (0, 0)):
        block = Decompressor(compression, code)
        seen = pump(block, beats * IMAGES, compression.steps * IMAGES, stalls=stalls)
        cycles, payloads = np.array(seen).T
        read = (payloads[:, None] >> np.arange(lanes) * code.bits).reshape(IMAGES, -1)
        assert ((read[:, : len(fields)] - fields) % (1 << code.bits) == 0).all()
    assert cycles[-1] - cycles[-1 - compression.steps] == compression.cycles


@pytest.mark.slow
@settings(max_examples=25)
@given(
    st.integers(2, MOST_FIELD_BITS),
    st.sampled_from([0, 0.02, 0.2, 1]),
    st.integers(1, 200),
    st.sampled_from(LANES),
)
@example(8, 0.2, 1, 4)
def test_images_follow_each_other_at_their_stated_rate(bits, spread, size, lanes):
    fields = bell(bits, spread, size)
    check(fields, PrefixCode.of(fields, bits), lanes)


@pytest.mark.slow
@pytest.mark.parametrize("lanes", LANES)
def test_no_lane_runs_dry_in_a_run_of_the_longest_words(lanes):
    every = np.arange(-256, 256)
    code = PrefixCode.of(np.append(bell(9, 0.1, 100_000), every), MOST_FIELD_BITS)
    rarest = every[code.sizes(every) == 12]
    check(np.concatenate([np.zeros(5, np.int64), rarest[::-1], rarest[:99]]), code, lanes)


def test_the_size_of_an_image_is_foreseen():
    fields = bell(8, 0.18, 40_000)
    code, compression = PrefixCode.of(fields, 8), Compression(len(fields), 8, 4)
    expected = compression.expected_bytes(code.sizes(fields).mean())
    assert len(compression.image(code, fields)) == pytest.approx(expected, abs=32)
    assert expected < 0.84 * len(fields)


@pytest.mark.slow
def test_yosys_counts_what_the_model_says():
    cases = [(Compression(50_000, b, lanes), b) for b, lanes in ((8, 1), (9, 2), (8, 4), (4, 2))]
    blocks = [Decompressor(each, PrefixCode.of(bell(b, 0.2, 50_000), b)) for each, b in cases]
    counts = count(emit(SideBySide(blocks), "top"), "top")
    predicted = sum((each.resources() for each, _ in cases), Resources())
    assert counts.lut == pytest.approx(predicted.lut, rel=0.15)
    assert counts.logic_delay_ns <= 3.6
