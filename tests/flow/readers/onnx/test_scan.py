import numpy as np
import pytest
from onnx_text import by_runtime, in_float, save

from nnef_fpga import flow
from nnef_fpga.flow import readers
from nnef_fpga.quant.lower import check_meaning

RANDOM = np.random.default_rng(0)


def scan(folder, options="", step="n = Tanh(b)", opset=13):
    text = f"""one (float[3,3,3] x) => (float[] y) {{
        last, all = Scan<num_scan_inputs = 2, {options} body = cell (
            float[3,3] s, float[3,3] u, float[3,3] v) => (float[3,3] n, float[3,3] o) {{
            a = MatMul(s, w)  b = Add(a, u)  {step}  o = Mul(n, v)
        }}>(first, x, x)
        y = Add(all, last)
    }}"""
    return save(folder, text, opset, w=RANDOM.normal(size=(3, 3)), first=RANDOM.normal(size=(3, 3)))


@pytest.mark.parametrize(
    "options",
    [
        "",
        "scan_input_axes = [1, -1], scan_input_directions = [1, 0],",
        "scan_output_axes = [-1], scan_output_directions = [1],",
    ],
)
def test_a_scan_means_what_onnx_runtime_computes_also_once_it_is_stored(tmp_path, options):
    path, x = scan(tmp_path, options), RANDOM.normal(size=(2, 3, 3, 3)).astype("f4")
    expected = by_runtime(pytest.importorskip("onnxruntime"), path, x)
    flow.convert(path, tmp_path / "stored")
    for model in (path, tmp_path / "stored"):
        np.testing.assert_allclose(in_float(model, x), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"step": "n = Det(b)"}, r"\(Det\) is not supported"),
        ({"step": "n = Concat<axis = 0>(b, v)  p = Neg(b)"}, "do not broadcast"),
        ({"opset": 8}, "opset 9 or later"),
        (
            {
                "step": """n = Scan<num_scan_inputs = 1, body = inner (float[3,3] p, float[3] q)
                    => (float[3,3] r) { r = Add(p, q) }>(b, v)"""
            },
            "a loop within a loop",
        ),
    ],
)
def test_what_cannot_be_built_is_named(tmp_path, options, message):
    with pytest.raises(flow.InputError, match=message):
        check_meaning(readers.read(scan(tmp_path, **options)))
