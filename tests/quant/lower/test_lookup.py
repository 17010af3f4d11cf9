"""Rows of a table, by indices that come from an input or from an `argmax`."""

import numpy as np
import pytest
from onnx_text import save

from nnef_fpga import flow
from nnef_fpga.quant.errors import InputError

RANDOM = np.random.default_rng(0)
CODES = RANDOM.integers(-128, 128, (5, 6, 3)).astype(np.int8)
TABLE = "t = DequantizeLinear(codes, s)"


def lookup(folder, inputs, lines):
    text = f"g ({inputs}) => (float[] y) {{ {TABLE} {lines} }}"
    return save(folder, text, codes=CODES, s=0.5, one=1)


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_rows_along_any_axis_are_exact_and_stay_so_as_nnef(tmp_path, axis):
    lines = f"i = Transpose<perm = [0, 2, 1]>(x) y = Gather<axis = {axis}>(t, i)"
    path = lookup(tmp_path, "int64[1,2,4] x", lines)
    x = RANDOM.integers(0, CODES.shape[axis], (6, 2, 4))
    expected = np.array([CODES.take(sample.T[None], axis) for sample in x]) / 2
    flow.convert(path, tmp_path / "nnef")
    for model in (path, tmp_path / "nnef"):
        assert np.array_equal(flow.run(model, x).outputs["y"].reshape(expected.shape), expected)
    khronos = pytest.importorskip("nnef")
    khronos.infer_shapes(khronos.load_graph(str(tmp_path / "nnef")))


@pytest.mark.parametrize("wrong", [5, -1, 0.5])
def test_an_index_beyond_the_table_is_an_error(tmp_path, wrong):
    path = lookup(tmp_path, "int32[1,2] x", "y = Gather(t, x)")
    with pytest.raises(InputError, match=f"x holds {wrong}, .* from 0 to 4"):
        flow.run(path, np.array([[0, wrong]]), saturate=True)


def test_computed_indices_must_provably_fit(tmp_path):
    lines = "f = Cast<to = 1>(x) i = ArgMax<axis = 1, keepdims = 0>(f) %s y = Gather(t, j)"
    x = RANDOM.integers(0, 256, (9, 4))
    path = lookup(tmp_path, "uint8[1,4] x", lines % "j = Add(i, one)")
    assert np.array_equal(flow.run(path, x).outputs["y"], CODES[x.argmax(1) + 1] / 2)
    (problem,) = flow.inspect(
        lookup(tmp_path, "uint8[1,4] x", lines % "j = Sub(i, one)")
    ).unsupported
    assert "other than 0 to 4" in problem
