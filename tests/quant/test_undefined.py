"""A result without a value is refused, by its tensor and its cause."""

from contextlib import nullcontext
from itertools import count

import numpy as np
import pytest
from cases import FAULTS
from command_line import cli
from nnef_text import INT8, model

from nnef_fpga import flow
from nnef_fpga.quant.lower.values import expression

FORMATS = {"x": INT8.format(1 / 32), "y": INT8.format(1 / 16)}
WIDE = "zero_point_linear_quantize(zero_point = 0, scale = 1e-6, bits = 24, signed = true, symmetric = false)"  # noqa: E501


def run(folder, body, x, **options):
    options = {"formats": FORMATS} | options
    return flow.run(model(folder, body, **options), np.float32(x)).outputs["y"]


@pytest.mark.parametrize("format", [FORMATS["x"], WIDE], ids=["table", "thresholds"])
@pytest.mark.parametrize(
    ("formula", "good", "bad", "cause"),
    [
        ("sqrt(x) + 1.0", 1, -1, "root of a negative"),
        ("max(rsqrt(x), 0.5)", 1, -1, "root of a negative"),
        ("log(x)", 1, -0.5, "logarithm of a negative"),
        ("select(log2(x) > 0.0, x, 0.0)", 1, -0.5, "logarithm of a negative"),
        ("asin(x)", 0.5, 2, "asin"),
        ("acosh(x)", 2, 0.5, "acosh"),
        ("x ^ 0.5", 1, -1, "root of a negative"),
        ("relu(x) / min(relu(x), 1.0)", 2, -1, "zero divided by zero"),
    ],
)
def test_the_first_sample_without_a_value_is_named(tmp_path, format, formula, good, bad, cause):
    samples, formats = np.full((3, 4), float(good)), FORMATS | {"x": format}
    assert np.isfinite(run(tmp_path, f"y = {formula};", samples, formats=formats)).all()
    samples[1:, 2] = bad
    with pytest.raises(flow.InputError, match=f"y is undefined.*{cause}.* sample 1 "):
        run(tmp_path, f"y = {formula};", samples, formats=formats)


@pytest.mark.parametrize("format", [FORMATS["x"], WIDE], ids=["table", "thresholds"])
@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("y = select(x > 0.0, sqrt(x), 0.0);", [1, 2, 0, 0]),
        ("y = sqrt(slice(x, axes = [1], begin = [0], end = [2]));", [1, 2]),
        ("y = 1.0 / relu(x);", [1, 0.25, 127 / 16, 127 / 16]),
    ],
)
def test_what_is_passed_by_or_infinite_is_no_fault(tmp_path, format, body, expected):
    found = run(tmp_path, body, [[1, 3.97, -1, -2]], formats=FORMATS | {"x": format})
    assert found.tolist() == [expected]


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        ("x / 0.0", "divides by a constant that is zero"),
        ("relu(x) / v", "divides by a constant that is zero"),
        ("x + sqrt(v)", "constant without a value"),
        ("batch_normalization(x, 0.0, v, 0.0, 1.0, epsilon = 0.001)", "variance v .* -1"),
        ("batch_normalization(x, 0.0, 0.5, 0.0, 1.0, epsilon = -1.0)", "epsilon is -1"),
    ],
)
def test_constants_without_a_value_are_refused_for_any_input(tmp_path, formula, cause):
    body = f"v = variable(shape = [1, 4], label = 'v');\ny = {formula};"
    with pytest.raises(flow.InputError, match=cause):
        run(tmp_path, body, np.ones((1, 4)), tensors={"v": np.float32([[1, 0, -1, 2]])})


@pytest.mark.parametrize("formula", ["x / relu(x)", "x / -relu(x)", "(x - 9.0) / (x - x)"])
def test_a_stretch_of_infinite_quotients_is_not_tried_code_by_code(tmp_path, monkeypatch, formula):
    samples, body = [[1, 3, -1, -2]], f"y = {formula};"
    narrow = run(tmp_path, body, samples)
    calls, evaluate = count(), expression.evaluate

    def counted(*arguments):
        assert next(calls) < 1000
        return evaluate(*arguments)

    monkeypatch.setattr(expression, "evaluate", counted)
    assert (run(tmp_path, body, samples, formats=FORMATS | {"x": WIDE}) == narrow).all()


@pytest.mark.parametrize("formats", [{}, FORMATS], ids=["float", "quantized"])
@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        ("relu(sqrt(x)) + 1.0", "root of a negative"),
        ("log(x + 0.5)", "logarithm of a negative"),
        ("relu(x) / 0.0", "zero divided by zero"),
        ("select(x > 0.0, sqrt(x), 0.0)", None),
    ],
)
def test_quantize_names_the_cause(tmp_path, formats, formula, cause):
    folder = model(tmp_path / "m", f"y = {formula};", formats=formats)
    samples = np.random.default_rng(0).normal(size=(40, 4))
    with (
        pytest.raises(flow.InputError, match=f"y is undefined.*{cause}") if cause else nullcontext()
    ):
        flow.quantize(folder, samples, tmp_path / "q", bits=8)
    assert (tmp_path / "q").exists() == (not cause)


@pytest.mark.parametrize("formula", ["x / v", "x * sqrt(v)", "x + log(v)"])
@pytest.mark.parametrize(
    "format",
    [
        *(FORMATS["x"].replace("point = 0", f"point = {zero}") for zero in (1, 9, [[0, 1, 2, -3]])),
        "linear_quantize(min = -1.1, max = 1.6, bits = 8)",
    ],
)
def test_inspect_blames_no_constant_that_it_has_not_read(tmp_path, formula, format):
    body = f"v = variable(shape = [1, 4], label = 'v');\ny = {formula};"
    assert not flow.inspect(model(tmp_path, body, formats=FORMATS | {"v": format})).survey.problems


@pytest.mark.slow
def test_the_reported_cases(tmp_path):
    folder = FAULTS / "undefined"
    samples = "--input", folder / "x.npy"
    assert "sample" in cli("run", folder / "m", *samples, status=2).output
    assert "variance v" in cli("run", folder / "negvar", *samples, status=2).output
    cli("build", folder / "m", "--board", "pynq-z2", "--fps", 1000, "-o", tmp_path)
    assert "y is undefined" in cli("simulate", tmp_path, *samples, status=2).output
