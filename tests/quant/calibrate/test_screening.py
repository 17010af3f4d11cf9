"""Calibration data that would mislead is refused, or the sample at fault is named and left out."""

import numpy as np
import pytest
from cases import FAULTS
from command_line import SMALL, cli
from nnef_text import INT8, model

from nnef_fpga import flow

CASE = FAULTS / "bad-calibration"
DIGITS, LABELS = np.load(CASE / "x.npy"), np.load(CASE / "l.npy")


def scaled(factor, *samples, count=None):
    x = DIGITS[:count].copy()
    x[list(samples)] *= factor
    return x


def with_a_pixel(value):
    x = DIGITS.copy()
    x[17, 0, 3, 3] = value
    return x


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        (CASE / "u8.npy", r"u8.npy: input holds integers \(uint8, 0 to 255\)"),
        ((DIGITS * 16).astype(np.int64), "integers"),
        ((DIGITS * 255 - 128).astype(np.int8).tolist(), "integers"),
        (CASE / "zeros.npy", "zeros.npy: input is constant"),
        (np.full((8, 1, 8, 8), 0.5), "constant"),
        (DIGITS[[3] * 20], "constant"),
        (np.ones((8, 1, 8, 8)) * np.arange(8).reshape(8, 1, 1, 1), "constant"),
        (np.concatenate([DIGITS[[3] * 20], 255 * DIGITS[:1]]), "constant"),
        (DIGITS[:1], "one sample"),
        (scaled(255, *range(0, 300, 10)), r"samples 0, 10, .* reach 255.*alike"),
        (scaled(255, 2, count=3), "sample 2 reaches"),
    ],
)
def test_misleading_data_is_refused(samples, message, tmp_path):
    with pytest.raises(flow.InputError, match=message):
        flow.quantize(CASE / "m", samples, tmp_path / "q")
    assert not (tmp_path / "q").exists()


def test_build_refuses_it_too(tmp_path):
    words = "build", CASE / "m", "--calibration", CASE / "u8.npy", "-o", tmp_path / "b", *SMALL
    assert "integers" in cli(*words, status=2).output


@pytest.mark.parametrize("bits", [None, 8])
@pytest.mark.parametrize(
    ("samples", "named"),
    [
        (scaled(255, 0), "sample 0 "),
        (scaled(-10, 299), "sample 299 "),
        (scaled(255, 5, 6, 250), "samples 5, 6, 250 "),
        (scaled(1e30, 9, count=24), "sample 9 "),
        (with_a_pixel(9999), "sample 17 "),
        (scaled(3, 40), None),
        (scaled(0, 1, 2, 3), None),
        (scaled(1 / 255, 7), None),
    ],
)
def test_strays_do_not_set_the_ranges(samples, named, bits, tmp_path):
    result = flow.quantize(CASE / "m", samples, tmp_path, bits=bits)
    assert [named in note for note in result.notes] == [True] * bool(named)
    assert flow.run(result, DIGITS, labels=LABELS).accuracy >= 0.98
    assert not result.widened


def test_samples_that_differ_in_size_by_degrees_all_count(tmp_path):
    samples = DIGITS * np.geomspace(1e-3, 1, len(DIGITS)).reshape(-1, 1, 1, 1)
    assert flow.quantize(CASE / "m", samples, tmp_path).notes == ()


def test_an_input_of_whole_numbers_takes_integers(tmp_path):
    source = model(tmp_path / "m", "y = tanh(x * 0.02);", formats={"x": INT8.format(1.0)})
    samples = np.random.default_rng(0).integers(-100, 100, (20, 4))
    assert flow.quantize(source, samples, tmp_path / "q").outputs["y"] > 40
