"""Branches of one source that meet again at about the same time keep their planned rate."""

import pytest
from tiny_models import write_model

from nnef_fpga.flow import build, simulate

HALVES = {"a": "slice(x, axes = [1], begin = [0], end = [2])"}
HALVES["b"] = "slice(x, axes = [1], begin = [2], end = [4])"


@pytest.mark.slow
@pytest.mark.parametrize(
    "body",
    [
        HALVES | {"s": "add(a, b)", "c": "conv(a, f)", "y": "mul(s, c)"},
        HALVES | {"t": "tanh(a)", "u": "sigmoid(b)", "s": "mul(t, u)", "y": "add(s, t)"},
    ],
    ids=["one is read again", "gated"],
)
def test_tied_branches(tmp_path, body):
    model = write_model(tmp_path / "model", (1, 4, 6, 8), {"f": (2, 2, 1, 1)}, body)
    built = build(model, tmp_path / "build", board="pynq-z2")
    result = simulate(built)
    assert (result.mismatches, result.interval_cycles) == (0, built.summary.interval_cycles)
