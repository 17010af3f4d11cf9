"""Calibration follows a state through time, so the error that builds up there counts."""

import numpy as np
import pytest
from onnx_text import decibels, in_float, save

from nnef_fpga import flow

pytestmark = pytest.mark.slow

RANDOM = np.random.default_rng(0)
# It forgets so slowly that a state of 8 bits loses most of each step's change.
SMOOTH = "kept = Mul(s, keep)  new = Mul(v, take)  n = Add(kept, new)  o = Identity(n)"
RATES = {"keep": [0.995], "take": [0.005]}


def drifting(*shape):
    """Along the axis before the last."""
    return RANDOM.normal(size=shape).cumsum(axis=-2) / 20


@pytest.mark.parametrize("streams", [False, True], ids=["within a frame", "between frames"])
def test_a_slow_state_gets_the_bits_that_it_needs(tmp_path, streams):
    if streams:
        text = f"one (float[1,4] v, float[1,4] s) => (float[1,4] o, float[1,4] n) {{ {SMOOTH} }}"
        source, options, x = save(tmp_path, text, **RATES), {"state": {"s": "n"}}, drifting(300, 4)
    else:
        text = f"""one (float[300,4] x) => (float[4] y) {{ y, all = Scan<num_scan_inputs = 1, body =
            cell (float[4] s, float[4] v) => (float[4] n, float[4] o) {{ {SMOOTH} }}>(zero, x) }}"""
        source, options = save(tmp_path, text, zero=np.zeros(4), **RATES), {}
        x = drifting(16, 300, 4)

    def reached(**widths):
        flow.quantize(source, x, tmp_path / "model", **options, **widths)
        (y,) = flow.run(tmp_path / "model", x).outputs.values()
        return decibels(y, in_float(source, x, **options))

    assert reached(bits=8) < 20 and reached() >= 22


def test_a_term_from_outside_a_cell_may_join_a_rectified_sum(tmp_path):
    text = """one (float[5,3] x) => (float[3] y) {
        m = ReduceMean<axes = [0], keepdims = 0>(x)  context = MatMul(m, w)
        y = Scan<num_scan_inputs = 1, body = cell (float[3] s, float[3] v) => (float[3] n) {
            a = MatMul(s, w)  b = Add(a, v)  c = Add(b, context)  n = Relu(c) }>(zero, x) }"""
    source = save(tmp_path, text, zero=np.zeros(3), w=RANDOM.normal(size=(3, 3)) / 4)
    x = RANDOM.normal(size=(24, 5, 3))
    flow.quantize(source, x, tmp_path / "model")
    assert decibels(flow.run(tmp_path / "model", x).outputs["y"], in_float(source, x)) >= 22
