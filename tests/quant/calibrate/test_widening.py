"""`quantize` widens what must be wider and no more, and its figures hold on new samples."""

import numpy as np
import pytest
from cases import FAULTS
from command_line import cli
from nnef_text import model

from nnef_fpga import flow
from nnef_fpga.flow import nnef
from nnef_fpga.quant import real
from nnef_fpga.quant.calibrate.comparison import decibels

DIGITS = FAULTS / "bad-calibration"


def noise(count, shape=(1, 8), seed=0):
    return np.random.default_rng(seed).normal(size=(count, *shape))


def dense(folder, body, *, outputs="y", **shapes):
    """A model of 8 inputs, with a random variable of each given shape."""
    rng = np.random.default_rng(1)
    tensors = {name: rng.normal(0, 0.3, shape).astype("f4") for name, shape in shapes.items()}
    head = "".join(
        f"{name} = variable(shape = {list(shape)}, label = '{name}');"
        for name, shape in shapes.items()
    )
    return model(folder, head + body, shape=(1, 8), tensors=tensors, outputs=outputs)


def fresh_db(source, quantized, samples, output="y", each_along=None):
    """The integer reference against float, on samples that calibration has not seen."""
    wanted = real.evaluate(nnef.read(source), {"x": samples})[output][:, 0]
    found = flow.run(quantized, samples).outputs[output]
    axes = tuple(axis for axis in range(wanted.ndim) if axis != each_along)
    signal = np.square(wanted - wanted.mean(axis=0)).sum(axes)
    return np.min(10 * np.log10(signal / np.square(found - wanted).sum(axes)))


def test_a_model_that_is_accurate_enough_stays_at_8_bits(tmp_path):
    result = flow.quantize(DIGITS / "m", DIGITS / "x.npy", tmp_path)
    assert result.widened == {} and result.held_out == 75
    assert {x.format.bits for x in nnef.read(tmp_path).tensors.values() if x.format} == {8}


@pytest.mark.parametrize(("bits", "min_db"), [(None, 45), (None, 70), (2, 25), (4, 30), (12, 10)])
def test_the_figure_is_reached_and_not_by_far(bits, min_db, tmp_path):
    samples = np.load(DIGITS / "x.npy")
    result = flow.quantize(DIGITS / "m", samples[:200], tmp_path, bits=bits, min_db=min_db)
    widths = {x.format.bits for x in nnef.read(tmp_path).tensors.values() if x.format}
    (figure,) = result.outputs.values()
    assert min(widths) >= (bits or 8) and max(widths) <= 16
    assert min_db <= figure and (figure < min_db + 2 or not result.widened)
    (wanted,) = real.evaluate(nnef.read(DIGITS / "m"), {"input": samples[200:]}).values()
    (found,) = flow.run(tmp_path, samples[200:]).outputs.values()
    assert decibels(wanted.var(axis=0).mean(), np.square(found - wanted[:, 0]).mean()) > min_db - 2


def test_only_the_branch_that_needs_it_is_widened(tmp_path):
    body = "h = relu(linear(x, a)); y = linear(h, b, 300.0); z = linear(relu(linear(x, c)), d);"
    source = dense(tmp_path / "m", body, outputs="y, z", a=(8, 8), b=(4, 8), c=(8, 8), d=(4, 8))
    result = flow.quantize(source, noise(100, seed=1), tmp_path / "q")
    assert list(result.widened) == ["y"]
    assert fresh_db(source, result, noise(100)) > 21


def test_an_offset_is_no_signal(tmp_path):
    source = dense(tmp_path / "m", "y = linear(x, a, 1000.0);", a=(4, 8))
    result = flow.quantize(source, noise(100), tmp_path / "q", bits=8)
    assert result.outputs["y"] < 3 and result.layers[-1].signal_to_error_db < 3


JOINS = {
    "concat": "y = concat([linear(x, a) * 640.0, sigmoid(linear(x, b) - 4.0)], axis = 1);",
    "softmax": "y = concat([softmax(linear(x, b)), tanh(linear(x, a)) * 900.0], axis = 1);",
    "units": "y = linear(x, a) * constant(shape = [1, 4], value = [5000.0, 4000.0, 0.1, 0.1]);",
    "same size": "y = concat([tanh(linear(x, a)), linear(x, b) * 0.01 + 0.9], axis = 1);",
    "split": "s = sigmoid(linear(x, c)); [p, q] = split(s, axis = 1, ratios = [1, 1]);"
    "y = concat([sqr(p) * 4000.0, q], axis = 1);",
}


@pytest.mark.parametrize("body", JOINS.values(), ids=JOINS)
def test_an_output_that_joins_two_quantities_keeps_both(body, tmp_path):
    source = dense(tmp_path / "m", body, a=(4, 8), b=(3, 8), c=(8, 8))
    result = flow.quantize(source, noise(400), tmp_path / "q")
    assert len(result.outputs) == 2 and min(result.outputs.values()) >= 22
    assert fresh_db(source, result, noise(100, seed=1), each_along=1) > 18


def test_heads_that_are_joined_and_reordered_share_a_scale_for_each_quantity(tmp_path):
    body = """
        p = concat([reshape(linear(x, a), shape = [1, 2, 2]) * 500.0,
                    reshape(sigmoid(linear(x, b)), shape = [1, 1, 2])], axis = 1);
        q = concat([reshape(linear(x, c), shape = [1, 2, 4]) * 900.0,
                    reshape(sigmoid(linear(x, a)), shape = [1, 1, 4])], axis = 1);
        y = transpose(concat([p, q], axis = 2), axes = [0, 2, 1]);"""
    source = dense(tmp_path / "m", body, a=(4, 8), b=(2, 8), c=(8, 8))
    result = flow.quantize(source, noise(200), tmp_path / "q")
    assert list(result.outputs) == ["y[:, :, 0:2]", "y[:, :, 2]"] and not result.widened
    assert nnef.read(result).tensors["y"].format.scale.shape == (1, 1, 3)
    assert fresh_db(source, result, noise(100, seed=1), each_along=2) > 22


def test_a_class_that_no_sample_has_keeps_the_scale_of_the_others(tmp_path):
    body = "y = softmax(linear(x, a) + constant(shape = [1, 4], value = [0.0, 0.0, 0.0, -20.0]));"
    result = flow.quantize(dense(tmp_path / "m", body, a=(4, 8)), noise(50), tmp_path / "q")
    assert list(result.outputs) == ["y"] and not result.widened


def test_state_is_widened_where_errors_pile_up(tmp_path):
    body = """s = variable(shape = [1, 4], label = 's');
        y = 0.98 * s + 0.02 * linear(x, a); next = update(s, y);"""
    source = dense(tmp_path / "m", body, a=(4, 8))
    (source / "s.dat").write_bytes(nnef.files.dat.encode(np.zeros((1, 4), np.float32)))
    result = flow.quantize(source, noise(300), tmp_path / "q", min_db=35)
    assert "s" in result.widened and "x" not in result.widened
    assert fresh_db(source, result, noise(300)) > 34


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = linear(x, a, 100000.0);", r"y reaches -?\d+\.\d dB, short of 22 dB"),
        ("y = relu(linear(x, a, -100.0));", "y is the same for all"),
    ],
)
def test_a_figure_out_of_reach_fails_and_writes_nothing(body, message, tmp_path):
    source = dense(tmp_path / "m", body, a=(4, 8))
    np.save(tmp_path / "x.npy", noise(40))
    with pytest.raises(flow.CheckError, match=message):
        flow.quantize(source, tmp_path / "x.npy", tmp_path / "q")
    cli("quantize", source, "--calibration", tmp_path / "x.npy", "-o", tmp_path / "q", status=1)
    assert not (tmp_path / "q").exists()
    assert flow.quantize(source, tmp_path / "x.npy", tmp_path / "q", bits=8).outputs["y"] <= 0


def test_samples_that_cover_too_little_lower_the_figure(tmp_path):
    """Every sample alone lights one input, and so alone reaches far in one layer."""
    body = "".join(
        f"h{n} = relu(slice(x, axes = [1], begin = [{n}], end = [{n + 1}]) - 0.5) * 2.0;"
        for n in range(8)
    )
    source = dense(tmp_path / "m", body + "y = add_n([h0, h1, h2, h3, h4, h5, h6, h7]);")
    samples = np.eye(8) * np.linspace(2, 5, 8)
    once = flow.quantize(source, samples, tmp_path / "q", bits=8)
    often = flow.quantize(source, np.tile(samples, (8, 1)), tmp_path / "q", bits=8)
    assert once.outputs["y"] < 10 and often.outputs["y"] > 30


@pytest.mark.parametrize("min_db", [float("nan"), float("inf"), -1, "22"])
def test_a_figure_that_is_no_number_of_decibels_is_refused(min_db, tmp_path):
    with pytest.raises(flow.InputError, match=r"min.db"):
        flow.quantize(DIGITS / "m", DIGITS / "x.npy", tmp_path, min_db=min_db)


def test_few_samples_leave_room_for_new_ones(tmp_path):
    source = dense(tmp_path / "m", "y = linear(relu(linear(tanh(x), a)), b);", a=(8, 8), b=(4, 8))
    figures = [
        fresh_db(
            source, flow.quantize(source, noise(12, seed=n), tmp_path / "q", bits=8), noise(99)
        )
        for n in range(1, 6)
    ]
    assert np.mean(figures) > 25
